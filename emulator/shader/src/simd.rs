//! Picks AVX2 and FMA at run time.
#![allow(unsafe_code)]

use std::arch::x86_64::{__m256, _mm256_shuffle_ps, _mm256_unpackhi_epi32, _mm256_unpacklo_epi32};

use bytemuck::cast;

/// Proof that this processor has AVX2, FMA and the bit instructions that come with them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("lzcnt");
        present.then_some(Self(()))
    }

    /// Calls `body`, compiled for these instructions as far as it is inlined.
    #[inline(always)]
    pub fn run<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: only `detect` makes a `Self`, and it has seen every feature enabled above.
        unsafe { enabled(body) }
    }

    /// Eight 64-bit values from their low and high words, in an order that only [`Self::split`] knows.
    /// Keeping the lanes' order, as the compiler must, takes shuffles across the halves of a register.
    #[inline(always)]
    pub fn join(self, low: [u32; 8], high: [u32; 8]) -> [u64; 8] {
        let (low, high) = (cast(low), cast(high));
        // SAFETY: `self` proves AVX2.
        cast(unsafe { [_mm256_unpacklo_epi32(low, high), _mm256_unpackhi_epi32(low, high)] })
    }

    #[inline(always)]
    pub fn split(self, values: [u64; 8]) -> [[u32; 8]; 2] {
        let [first, second]: [__m256; 2] = cast(values);
        // SAFETY: `self` proves AVX2.
        cast(unsafe { [_mm256_shuffle_ps::<0x88>(first, second), _mm256_shuffle_ps::<0xdd>(first, second)] })
    }
}

/// Calls `body`, which is compiled twice: for any processor, and for one with AVX2.
#[inline(always)]
pub(crate) fn accelerated<R>(simd: Option<Avx2>, body: impl FnOnce() -> R) -> R {
    match simd {
        Some(simd) => simd.run(body),
        None => body(),
    }
}

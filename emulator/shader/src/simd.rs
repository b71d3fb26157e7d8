//! Picks AVX2 and FMA at run time.
#![allow(unsafe_code)]

use std::arch::x86_64::{
    __m256, _mm256_blend_epi32, _mm256_broadcastd_epi32, _mm256_castsi256_si128, _mm256_cmpeq_epi32,
    _mm256_min_epu32, _mm256_movemask_ps, _mm256_or_si256, _mm256_permutevar8x32_epi32, _mm256_set1_epi32,
    _mm256_shuffle_ps, _mm256_slli_epi32, _mm256_srli_epi32, _mm256_sub_epi32, _mm256_testz_si256,
    _mm256_unpackhi_epi32, _mm256_unpacklo_epi32,
};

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

    /// For eight byte addresses, the index of each one's dword among the eight dwords from the first address on. An
    /// address that is none of those gives an index above 7.
    #[inline(always)]
    pub fn indices(self, addresses: &[u32; 8]) -> [u32; 8] {
        // SAFETY: `self` proves AVX2.
        unsafe {
            let addresses = cast(*addresses);
            let distances =
                _mm256_sub_epi32(addresses, _mm256_broadcastd_epi32(_mm256_castsi256_si128(addresses)));
            cast(_mm256_or_si256(_mm256_srli_epi32::<2>(distances), _mm256_slli_epi32::<30>(distances)))
        }
    }

    /// Whether no value has any of the bits of `mask`.
    #[inline(always)]
    pub fn all_lack(self, mask: u32, values: &[[u32; 8]]) -> bool {
        // SAFETY: `self` proves AVX2.
        unsafe {
            let mut bits = cast([0u32; 8]);
            for &eight in values {
                bits = _mm256_or_si256(bits, cast(eight));
            }
            _mm256_testz_si256(bits, _mm256_set1_epi32(mask.cast_signed())) != 0
        }
    }

    /// The value of `window` at each index.
    #[inline(always)]
    pub fn pick(self, window: [u32; 8], indices: [u32; 8]) -> [u32; 8] {
        // SAFETY: `self` proves AVX2.
        cast(unsafe { _mm256_permutevar8x32_epi32(cast(window), cast(indices)) })
    }

    /// Two masks with a bit for each value: whether the step up to the one after it is exactly `step`, and whether it
    /// is at most that. `next` comes after the last, and a step down wraps.
    #[inline(always)]
    pub fn steps_of(self, step: u32, values: [u32; 8], next: u32) -> [u8; 2] {
        // SAFETY: `self` proves AVX2.
        unsafe {
            let later = _mm256_permutevar8x32_epi32(cast(values), cast([1, 2, 3, 4, 5, 6, 7, 7]));
            let later = _mm256_blend_epi32::<0x80>(later, _mm256_set1_epi32(next.cast_signed()));
            let (steps, limit) =
                (_mm256_sub_epi32(later, cast(values)), _mm256_set1_epi32(step.cast_signed()));
            let exactly = _mm256_cmpeq_epi32(steps, limit);
            let at_most = _mm256_cmpeq_epi32(steps, _mm256_min_epu32(steps, limit));
            [_mm256_movemask_ps(cast(exactly)) as u8, _mm256_movemask_ps(cast(at_most)) as u8]
        }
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

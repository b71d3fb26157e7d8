//! Picks AVX2 and FMA at run time.
#![allow(unsafe_code)]

/// Proof that this processor has AVX2, FMA and the bit instructions that come with them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx2(());

#[cfg(target_arch = "x86_64")]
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
}

#[cfg(not(target_arch = "x86_64"))]
impl Avx2 {
    pub fn detect() -> Option<Self> {
        None
    }

    pub fn run<R>(self, body: impl FnOnce() -> R) -> R {
        body()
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

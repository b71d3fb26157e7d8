//! Picks AVX2 or AVX-512 at run time.
#![allow(unsafe_code)]

mod operations;

use std::sync::LazyLock;

/// Proof that this processor has AVX2, FMA, F16C and the bit instructions that come with them, and perhaps AVX-512.
///
/// Code that is compiled for one of the two gets a constant, so that only its own side of each choice remains.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Simd {
    has_avx512: bool,
}

/// Compiles a function for the features that a [`Simd`] proves.
macro_rules! with_features {
    (false, $function:item) => {
        #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
        $function
    };
    (true, $function:item) => {
        #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi2")]
        $function
    };
}
pub(crate) use with_features;

macro_rules! has {
    ($($feature:tt),*) => { $(is_x86_feature_detected!($feature))&&* };
}

impl Simd {
    #[inline(always)]
    pub fn detect() -> Option<Self> {
        static FOUND: LazyLock<Option<Simd>> = LazyLock::new(|| {
            // The processors before VBMI2 slow their clocks for AVX-512.
            let has_avx512 = has!("avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vbmi2")
                && std::env::var_os("AQLRT_EMULATE_NO_AVX512").is_none_or(|value| value != "1");
            has!("avx2", "fma", "f16c", "bmi1", "bmi2", "lzcnt", "popcnt").then_some(Simd { has_avx512 })
        });
        *FOUND
    }

    /// Each kind that this processor can run.
    #[cfg(test)]
    pub fn all() -> Vec<Self> {
        let widest = Self::detect().expect("the steps cannot be tested without AVX2");
        [Self { has_avx512: false }].into_iter().chain(widest.has_avx512.then_some(widest)).collect()
    }

    /// # Safety
    /// The processor has the features.
    #[inline(always)]
    pub unsafe fn assume(has_avx512: bool) -> Self {
        Self { has_avx512 }
    }

    #[inline(always)]
    pub fn has_avx512(self) -> bool {
        self.has_avx512
    }

    /// Calls `body` in a function of its own, which is compiled for each kind as far as `body` is inlined.
    ///
    /// The `operands` are passed in registers, unlike what `body` captures.
    #[inline(always)]
    pub fn run<A, B, C, R>(self, operands: (A, B, C), body: impl FnOnce(Self, A, B, C) -> R) -> R {
        with_features!(
            false,
            #[inline(never)]
            fn avx2<A, B, C, R>(a: A, b: B, c: C, body: impl FnOnce(Simd, A, B, C) -> R) -> R {
                body(Simd { has_avx512: false }, a, b, c)
            }
        );
        with_features!(
            true,
            #[inline(never)]
            fn avx512<A, B, C, R>(a: A, b: B, c: C, body: impl FnOnce(Simd, A, B, C) -> R) -> R {
                body(Simd { has_avx512: true }, a, b, c)
            }
        );
        let (a, b, c) = operands;
        // SAFETY: `self` proves the features.
        unsafe { if self.has_avx512 { avx512(a, b, c, body) } else { avx2(a, b, c, body) } }
    }
}

/// Calls `body`, which is compiled twice: for any processor, and for one with AVX2.
#[inline(always)]
pub(crate) fn accelerated<R>(simd: Option<Simd>, body: impl FnOnce() -> R) -> R {
    with_features!(
        false,
        fn avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
    );
    match simd {
        // SAFETY: any `Simd` proves the features.
        Some(_) => unsafe { avx2(body) },
        None => body(),
    }
}

/// Calls `body`, which is compiled for any processor and for each kind of [`Simd`].
#[inline(always)]
pub(crate) fn widest<R>(simd: Option<Simd>, body: impl FnOnce() -> R) -> R {
    match simd {
        Some(simd) => simd.run(
            ((), (), ()),
            #[inline(always)]
            |_, (), (), ()| body(),
        ),
        None => body(),
    }
}

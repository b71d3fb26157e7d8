//! Steps: closures that are stored side by side, each of which ends by jumping to the next.
//!
//! A step has its operands worked out in advance, so running one costs little more than its own work.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use crate::execute::Machine;
use crate::simd::{Simd, with_features};
use crate::wave::Wave;

/// What is to happen after a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    Next,
    /// Its instruction has changed nothing so far, and must take the general path.
    General,
    /// The bus has refused its instruction.
    Vetoed,
}

/// How some steps ended. It is one word, since a call that returns more is not made into a jump.
#[derive(Clone, Copy)]
pub(crate) struct Stop(usize);

impl Stop {
    #[inline(always)]
    fn new(flow: Flow, left: &[Step]) -> Self {
        Self(2 * left.len() + usize::from(flow == Flow::Vetoed))
    }

    #[inline(always)]
    pub fn flow(self) -> Flow {
        match self.0 {
            0 => Flow::Next,
            word if word % 2 == 0 => Flow::General,
            _ => Flow::Vetoed,
        }
    }

    /// How many steps were not completed.
    pub fn left(self) -> usize {
        self.0 / 2
    }
}

/// What a step does. To be compiled for vector instructions, a closure must be marked `#[inline(always)]`.
pub(crate) trait Work:
    Fn(Simd, &mut Wave, &mut Machine) -> Flow + Copy + Send + Sync + 'static
{
}
impl<W: Fn(Simd, &mut Wave, &mut Machine) -> Flow + Copy + Send + Sync + 'static> Work for W {}

type Captures = MaybeUninit<[u64; 4]>;

#[derive(Clone, Copy)]
pub(crate) struct Step {
    /// It may be called only with steps of which this one is the first.
    enter: unsafe fn(&mut Wave, &mut Machine, &[Step]) -> Stop,
    closure: Captures,
}

impl Step {
    /// Always asks for the general path.
    pub const GENERAL: Self =
        Self { enter: |_, _, steps| Stop::new(Flow::General, steps), closure: MaybeUninit::uninit() };

    #[inline(always)]
    pub fn new<W: Work>(simd: Simd, work: W) -> Self {
        let step = Self::without_avx512(simd, work);
        if simd.has_avx512() { Self { enter: enter_avx512::<W>, ..step } } else { step }
    }

    /// For work that gains nothing from AVX-512, and so is compiled only once.
    #[inline(always)]
    pub fn without_avx512<W: Work>(_: Simd, work: W) -> Self {
        const { assert!(size_of::<W>() <= size_of::<Captures>() && align_of::<W>() <= align_of::<Captures>()) };
        let mut closure = Captures::uninit();
        // SAFETY: the assertion shows that it fits.
        unsafe { closure.as_mut_ptr().cast::<W>().write(work) };
        Self { enter: enter_avx2::<W>, closure }
    }

    /// Runs steps until one of them says otherwise.
    #[inline(always)]
    pub fn run(wave: &mut Wave, machine: &mut Machine, steps: &[Self]) -> Stop {
        match steps.first() {
            // SAFETY: the step is the first. Unless it is `GENERAL`, it was made with a proof of the features that
            // its function needs, and with the closure that this expects.
            Some(step) => unsafe { (step.enter)(wave, machine, steps) },
            None => Stop(0),
        }
    }
}

with_features!(
    false,
    unsafe fn enter_avx2<W: Work>(wave: &mut Wave, machine: &mut Machine, steps: &[Step]) -> Stop {
        // SAFETY: the caller vouches for the features and the steps.
        unsafe { enter::<W>(Simd::assume(false), wave, machine, steps) }
    }
);

with_features!(
    true,
    unsafe fn enter_avx512<W: Work>(wave: &mut Wave, machine: &mut Machine, steps: &[Step]) -> Stop {
        // SAFETY: the caller vouches for the features and the steps.
        unsafe { enter::<W>(Simd::assume(true), wave, machine, steps) }
    }
);

/// An optimising compiler makes the last call a jump, unless the work lends a local variable to a call. Such work
/// belongs in [`Simd::run`]. Without the jumps, a block's length bounds the depth of the stack.
///
/// # Safety
/// There is a first step, and it holds a `W`.
#[inline(always)]
unsafe fn enter<W: Work>(simd: Simd, wave: &mut Wave, machine: &mut Machine, steps: &[Step]) -> Stop {
    // SAFETY: the caller vouches for it.
    let (work, rest) =
        unsafe { (&*steps.get_unchecked(0).closure.as_ptr().cast::<W>(), steps.get_unchecked(1..)) };
    match work(simd, wave, machine) {
        Flow::Next => Step::run(wave, machine, rest),
        flow => {
            std::hint::cold_path();
            Stop::new(flow, steps)
        }
    }
}

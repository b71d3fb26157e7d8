//! What each ALU instruction computes, written once as a function of one lane.
//!
//! A function's Rust signature gives its operand types. Everything around it (fetching operands, modifiers,
//! denormal modes, masks) is shared, in `execute`.

mod atomic;
mod compare;
mod convert;
mod division;
mod dot;
mod float;
mod integer;
mod rounding;
mod scalar;
mod steps;
mod value;

use std::marker::PhantomData;

pub(crate) use atomic::atomic;
pub(crate) use compare::comparison;
pub(crate) use convert::Float8;
pub(crate) use dot::{integer_dot, without_denormal};
pub(crate) use integer::truth_table;
use rounding::Rounds;
pub(crate) use scalar::scalar;
pub(crate) use steps::{HalfPlaces, HalfResult, Input, LongSum, ScalarOperands, VectorOperands};
use value::Value;
pub(crate) use value::{Type, narrow_bf16, narrow_f16, round_to_odd, widen_bf16, widen_f16};

use crate::isa::Isa;
use crate::simd::Simd;
use crate::step::Step;

/// The function of a vector instruction, by its mnemonic without `v_`.
///
/// With `clamp`, integer additions saturate.
pub(crate) fn vector(isa: &Isa, name: &str, clamp: bool) -> Option<Function> {
    let function = clamp
        .then(|| integer::saturating(name))
        .flatten()
        .or_else(|| integer::wrapping(name))
        .or_else(|| convert::conversion(isa, name))
        .or_else(|| dot::float_dot(isa, name))
        .or_else(|| float::arithmetic(name))?;
    Some(Function { rounds: Rounds::of(name), ..function })
}

/// An ALU function and its signature.
pub(crate) struct Function {
    body: Box<dyn Body>,
    rounds: Rounds,
    pub sources: [Type; 3],
    pub result: Type,
    pub reads_flag: bool,
    pub writes_flag: bool,
    /// Whether the flag is to be set to "the result is not zero", as many scalar instructions do.
    pub flags_nonzero: bool,
    /// Whether denormal inputs are read as they are in every mode.
    pub keeps_denormals: bool,
    /// Whether it is `add_with_carry`. If it reads no flag, that is with no carry.
    pub is_adder: bool,
}

impl Function {
    #[inline(always)]
    pub fn call(&self, sources: [u64; 3], flag: bool) -> (u64, bool) {
        self.body.lane(sources[0], sources[1], sources[2], flag)
    }

    /// The step that applies it to 32 lanes.
    pub fn vector_step(&self, simd: Simd, operands: VectorOperands) -> Step {
        self.body.vector_step(simd, operands)
    }

    /// The step that also converts its f16 operands, if it was written for those.
    pub fn step_on_halves(&self, simd: Simd, operands: VectorOperands, places: HalfPlaces) -> Option<Step> {
        self.body.step_on_halves(simd, operands, places)
    }

    /// The step that applies it to scalar registers. A function of floats has none.
    pub fn scalar_step(&self, simd: Simd, operands: ScalarOperands) -> Step {
        self.body.scalar_step(simd, operands)
    }

    /// The same function with operands of type `from` declared as `to`.
    fn retyped(mut self, from: Type, to: Type) -> Self {
        for operand in self.sources.iter_mut().chain([&mut self.result]).filter(|kind| **kind == from) {
            *operand = to;
        }
        self
    }

    /// The f16 form of an f32 function. An f32 has enough bits that rounding twice does no harm.
    fn halved(self) -> Self {
        self.retyped(Type::F32, Type::F16)
    }

    fn adder(self) -> Self {
        Self { is_adder: true, ..self }
    }

    fn keeping_denormals(self) -> Self {
        Self { keeps_denormals: true, ..self }
    }
}

/// A function that is compiled into a vector loop too: for those that are common and vectorise.
fn simd<A: 'static, F: Signature<A>>(function: F) -> Function {
    F::describe(Box::new(Closure::<F, A, true>(function, PhantomData)))
}

/// A function that is called for each active lane, which costs little compile time.
fn each<A: 'static, F: Signature<A>>(function: F) -> Function {
    F::describe(Box::new(Closure::<F, A, false>(function, PhantomData)))
}

trait Body: Send + Sync {
    fn lane(&self, a: u64, b: u64, c: u64, flag: bool) -> (u64, bool);
    fn vector_step(&self, simd: Simd, operands: VectorOperands) -> Step;
    fn step_on_halves(&self, simd: Simd, operands: VectorOperands, places: HalfPlaces) -> Option<Step>;
    fn scalar_step(&self, simd: Simd, operands: ScalarOperands) -> Step;
}

struct Closure<F, A, const VECTORISED: bool>(F, PhantomData<fn(A)>);

impl<F: Copy, A, const VECTORISED: bool> Clone for Closure<F, A, VECTORISED> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<F: Copy, A, const VECTORISED: bool> Copy for Closure<F, A, VECTORISED> {}

impl<A: 'static, F: Signature<A>, const VECTORISED: bool> Body for Closure<F, A, VECTORISED> {
    fn lane(&self, a: u64, b: u64, c: u64, flag: bool) -> (u64, bool) {
        self.0.apply([a, b, c, 0], flag)
    }

    fn vector_step(&self, simd: Simd, operands: VectorOperands) -> Step {
        if !VECTORISED {
            steps::lane_by_lane(simd, self.0, operands)
        } else if F::HAS_FLAG && !operands.discards_flags() {
            steps::vectorised::<A, F, true>(simd, self.0, operands)
        } else {
            steps::vectorised::<A, F, false>(simd, self.0, operands)
        }
    }

    fn step_on_halves(&self, simd: Simd, operands: VectorOperands, places: HalfPlaces) -> Option<Step> {
        if const { VECTORISED && F::HAS_HALVES && !F::HAS_FLAG } {
            Some(steps::on_halves(simd, self.0, operands, places))
        } else {
            None
        }
    }

    fn scalar_step(&self, simd: Simd, operands: ScalarOperands) -> Step {
        if F::HAS_FLOATS {
            Step::GENERAL
        } else if F::HAS_WIDE_OPERAND && operands.has_high_words() {
            steps::scalar::<A, F, true>(simd, self.0, operands)
        } else {
            steps::scalar::<A, F, false>(simd, self.0, operands)
        }
    }
}

/// A closure over [`Value`]s, whose argument types are the tuple `A`.
trait Signature<A>: Copy + Send + Sync + 'static {
    const SOURCES: &[Type];
    const RESULT: Type;
    const HAS_HALVES: bool;
    /// Whether the result has a flag.
    const HAS_FLAG: bool;
    const HAS_WIDE_OPERAND: bool;
    const HAS_FLOATS: bool;
    fn apply(&self, sources: [u64; 4], flag: bool) -> (u64, bool);
    fn describe(body: Box<dyn Body>) -> Function;
}

macro_rules! signature {
    ($($argument:ident $index:literal),*) => {
        impl<F, R: Value, $($argument: Value),*> Signature<($($argument,)*)> for F
        where
            F: Fn($($argument),*) -> R + Copy + Send + Sync + 'static,
        {
            const SOURCES: &[Type] = &[$($argument::TYPE),*];
            const RESULT: Type = R::TYPE;
            const HAS_HALVES: bool = matches!(R::TYPE, Type::F16) $(|| matches!($argument::TYPE, Type::F16))*;
            const HAS_FLAG: bool = R::HAS_FLAG;
            const HAS_WIDE_OPERAND: bool = R::TYPE.is_wide() $(|| $argument::TYPE.is_wide())*;
            const HAS_FLOATS: bool = R::TYPE.is_float() $(|| $argument::TYPE.is_float())*;

            #[inline(always)]
            fn apply(&self, sources: [u64; 4], flag: bool) -> (u64, bool) {
                self($($argument::unpack(sources[$index], flag)),*).pack()
            }

            fn describe(body: Box<dyn Body>) -> Function {
                let reads_flag = $($argument::HAS_FLAG)||*;
                describe(body, &[$($argument::TYPE),*], R::TYPE, reads_flag, R::HAS_FLAG)
            }
        }
    };
}

signature!(A 0);
signature!(A 0, B 1);
signature!(A 0, B 1, C 2);
signature!(A 0, B 1, C 2, D 3);

#[inline(never)]
fn describe(
    body: Box<dyn Body>,
    types: &[Type],
    result: Type,
    reads_flag: bool,
    writes_flag: bool,
) -> Function {
    let sources = std::array::from_fn(|index| types.get(index).copied().unwrap_or(Type::None));
    Function {
        body,
        rounds: Rounds::Nothing,
        sources,
        result,
        reads_flag,
        writes_flag,
        flags_nonzero: false,
        keeps_denormals: false,
        is_adder: false,
    }
}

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
mod value;

use std::marker::PhantomData;

pub(crate) use atomic::atomic;
pub(crate) use compare::comparison;
pub(crate) use convert::Float8;
pub(crate) use dot::{integer_dot, without_denormal};
pub(crate) use integer::truth_table;
use rounding::Rounds;
pub(crate) use scalar::scalar;
use value::Value;
pub(crate) use value::{Type, narrow_bf16, narrow_f16, round_to_odd, widen_bf16, widen_f16};

use crate::isa::Isa;
use crate::lanes::{Register, RegisterFile, join, lanes_in};
use crate::simd::Avx2;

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

/// The operands of a function for a whole wave. A 64-bit one continues in the next register.
pub(crate) struct Lanes<'a> {
    pub file: &'a mut RegisterFile,
    pub sources: &'a [u16; 3],
    /// It may be a source too. What inactive lanes then hold is unspecified.
    pub destination: u16,
    pub flags: u64,
    pub active: u64,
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
}

impl Function {
    #[inline(always)]
    pub fn call(&self, sources: [u64; 3], flag: bool) -> (u64, bool) {
        self.body.lane(sources[0], sources[1], sources[2], flag)
    }

    /// Returns each active lane's flag.
    #[inline(always)]
    pub fn call_wave(&self, simd: Option<Avx2>, lanes: &mut Lanes) -> u64 {
        match simd {
            Some(simd) => self.body.wave(simd, lanes),
            None => lane_by_lane(&*self.body, self.result, lanes),
        }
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
    fn wave(&self, simd: Avx2, lanes: &mut Lanes) -> u64;
}

struct Closure<F, A, const VECTORISED: bool>(F, PhantomData<fn(A)>);

impl<A, F: Signature<A>, const VECTORISED: bool> Body for Closure<F, A, VECTORISED> {
    fn lane(&self, a: u64, b: u64, c: u64, flag: bool) -> (u64, bool) {
        self.0.apply([a, b, c, 0], flag)
    }

    fn wave(&self, simd: Avx2, lanes: &mut Lanes) -> u64 {
        if !VECTORISED {
            return lane_by_lane(self, F::RESULT, lanes);
        }
        simd.run(
            #[inline(always)]
            move || {
                let (mut flags, mut left) = (0, lanes.active);
                while left != 0 {
                    let first = left.trailing_zeros() as usize & 32;
                    if F::IS_ALL_WIDE {
                        wide_half_wave(&self.0, simd, lanes, first);
                    } else {
                        flags |= u64::from(half_wave(&self.0, lanes, first)) << first;
                    }
                    left &= !(u64::from(u32::MAX) << first);
                }
                flags
            },
        )
    }
}

/// The 32 lanes from `first`: the loop that the compiler vectorises.
#[inline(always)]
fn half_wave<A, F: Signature<A>>(function: &F, lanes: &mut Lanes, first: usize) -> u32 {
    let (file, &[a, b, c]) = (&*lanes.file, lanes.sources);
    let (a, b, c) = (file.pair(a), file.pair(b), file.pair(c));
    let (mut low, mut high, flags_in, mut flags_out) = ([0; 32], [0; 32], (lanes.flags >> first) as u32, 0);
    for index in 0..32 {
        let lane = first + index;
        let sources = [
            join(a[0].0[lane], a[1].0[lane]),
            join(b[0].0[lane], b[1].0[lane]),
            join(c[0].0[lane], c[1].0[lane]),
            0,
        ];
        let (value, flag) = function.apply(sources, flags_in & 1 << index != 0);
        (low[index], high[index]) = (value as u32, (value >> 32) as u32);
        flags_out |= u32::from(flag) << index;
    }
    let destination = lanes.file.pair_mut(lanes.destination);
    if F::RESULT != Type::None {
        destination[0].0[first..first + 32].copy_from_slice(&low);
    }
    if F::RESULT.is_wide() {
        destination[1].0[first..first + 32].copy_from_slice(&high);
    }
    flags_out
}

/// [`half_wave`] for a function of 64-bit values alone. It has no flags, so the lanes may be in any order.
#[inline(always)]
fn wide_half_wave<A, F: Signature<A>>(function: &F, simd: Avx2, lanes: &mut Lanes, first: usize) {
    let &[a, b, c] = lanes.sources;
    for eight in first / 8..first / 8 + 4 {
        if (lanes.active >> (8 * eight)) as u8 == 0 {
            continue;
        }
        let part = |register: &Register| register.0.as_chunks().0[eight];
        let [a, b, c] = [lanes.file.pair(a), lanes.file.pair(b), lanes.file.pair(c)];
        let (a, b, c) = (
            simd.join(part(&a[0]), part(&a[1])),
            simd.join(part(&b[0]), part(&b[1])),
            simd.join(part(&c[0]), part(&c[1])),
        );
        let mut values = [0; 8];
        for index in 0..8 {
            values[index] = function.apply([a[index], b[index], c[index], 0], false).0;
        }
        for (register, words) in lanes.file.pair_mut(lanes.destination).iter_mut().zip(simd.split(values)) {
            register.0.as_chunks_mut().0[eight] = words;
        }
    }
}

#[inline(never)]
fn lane_by_lane(body: &dyn Body, result: Type, lanes: &mut Lanes) -> u64 {
    let mut flags = 0;
    for lane in lanes_in(lanes.active) {
        let source = |index: usize| lanes.file.lane(lanes.sources[index], lane, true);
        let (value, flag) = body.lane(source(0), source(1), source(2), lanes.flags >> lane & 1 != 0);
        if result != Type::None {
            lanes.file.set_lane(lanes.destination, lane, value, result.is_wide());
        }
        flags |= u64::from(flag) << lane;
    }
    flags
}

/// A closure over [`Value`]s, whose argument types are the tuple `A`.
trait Signature<A>: Send + Sync + 'static {
    const RESULT: Type;
    const IS_ALL_WIDE: bool;
    fn apply(&self, sources: [u64; 4], flag: bool) -> (u64, bool);
    fn describe(body: Box<dyn Body>) -> Function;
}

macro_rules! signature {
    ($($argument:ident $index:literal),*) => {
        impl<F, R: Value, $($argument: Value),*> Signature<($($argument,)*)> for F
        where
            F: Fn($($argument),*) -> R + Send + Sync + 'static,
        {
            const RESULT: Type = R::TYPE;
            const IS_ALL_WIDE: bool = R::TYPE.is_wide() && !R::HAS_FLAG $(&& $argument::TYPE.is_wide())*;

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
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lanes::Width;

    /// Also runs the path of a processor without AVX2, which no other test reaches on one with it.
    #[test]
    fn whole_wave_and_single_lane_forms_agree() {
        let isa = Isa::of(110000).unwrap();
        let names = include_str!("../../tables/gfx11.txt")
            .split_whitespace()
            .filter_map(|word| word.strip_prefix("v_"));
        let functions = names.filter_map(|name| {
            Some((name, name.strip_prefix("cmp_").map_or_else(|| vector(isa, name, false), comparison)?))
        });
        let mut file = RegisterFile::filled(0);
        for (register, seed) in file.iter_mut().zip(1..=6) {
            register.update(Width::Wave64, |lane, _| {
                (seed * 64 + lane as u32).wrapping_mul(0x9e37_79b9).rotate_left(lane as u32)
            });
        }
        let mut lanes = Lanes {
            file: &mut file,
            sources: &[0, 2, 4],
            destination: 6,
            flags: 0x0123_4567_89ab_cdef,
            active: u64::MAX,
        };
        let mut count = 0;
        for (name, function) in functions {
            let [plain, accelerated] = [None, Avx2::detect()].map(|simd| {
                lanes.file[6..8].fill(Register::ZERO);
                let flags = function.call_wave(simd, &mut lanes);
                let lane = |lane: usize| match (function.result, lanes.file.lane(6, lane, true)) {
                    (Type::F64, bits) if f64::from_bits(bits).is_nan() => None,
                    (Type::F32 | Type::F16, bits) if f32::from_bits(bits as u32).is_nan() => None,
                    (_, bits) => Some(bits),
                };
                ((0..64).map(lane).collect::<Vec<_>>(), flags)
            });
            assert_eq!(plain, accelerated, "{name}");
            count += 1;
        }
        assert!(count > 300, "only {count} functions were found");
    }
}

//! Comparisons, scalar and vector.

use super::value::{Half, Type, Value, widen_f16};
use super::{Function, simd};
use crate::lanes::bit;

/// The outcomes for which a comparison holds: a bit each for less, equal, greater and unordered.
#[derive(Clone, Copy)]
struct Predicate(u32);

impl Predicate {
    fn parse(name: &str) -> Option<Self> {
        let outcomes = match name {
            "f" => 0,
            "lt" => 1,
            "eq" => 2,
            "le" => 3,
            "gt" => 4,
            "lg" | "ne" => 5,
            "ge" => 6,
            "o" => 7,
            "u" => 8,
            "nge" => 9,
            "nlg" => 10,
            "ngt" => 11,
            "nle" => 12,
            "neq" => 13,
            "nlt" => 14,
            "t" | "tru" => 15,
            _ => return None,
        };
        Some(Self(outcomes))
    }

    #[inline(always)]
    fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        let (less, equal, greater) = (a < b, a == b, a > b);
        less & bit(self.0, 0)
            | equal & bit(self.0, 1)
            | greater & bit(self.0, 2)
            | !(less | equal | greater) & bit(self.0, 3)
    }

    /// For the commonest types, each of the commonest predicates is compiled by itself.
    fn specialised<T: Value + PartialOrd>(self) -> Function {
        match self.0 {
            1 => simd(|a: T, b: T| Self(1).holds(a, b)),
            2 => simd(|a: T, b: T| Self(2).holds(a, b)),
            3 => simd(|a: T, b: T| Self(3).holds(a, b)),
            4 => simd(|a: T, b: T| Self(4).holds(a, b)),
            5 => simd(|a: T, b: T| Self(5).holds(a, b)),
            6 => simd(|a: T, b: T| Self(6).holds(a, b)),
            _ => simd(move |a: T, b: T| self.holds(a, b)),
        }
    }
}

/// Whether `mask` has the bit of a float's class: NaNs first, then from minus to plus infinity.
///
/// `high` is the float's most significant word, and `low` any other.
#[inline(always)]
fn in_class(kind: Type, high: u32, low: u32, least_normal: u32, mask: u32) -> bool {
    let (magnitude, infinity) = (high & !kind.sign() | u32::from(low != 0), kind.exponent());
    let rank =
        u32::from(magnitude != 0) + u32::from(magnitude >= least_normal) + u32::from(magnitude == infinity);
    let quiet = high & !infinity & infinity >> 1 != 0;
    bit(
        mask,
        if magnitude > infinity {
            quiet.into()
        } else if high & kind.sign() != 0 {
            5 - rank
        } else {
            6 + rank
        },
    )
}

/// The comparison whose mnemonic ends in `name`, such as `lt_f32`.
pub(crate) fn comparison(name: &str) -> Option<Function> {
    let (predicate, operands) = name.split_once('_')?;
    if predicate == "class" {
        return class_test(operands).map(Function::keeping_denormals);
    }
    let predicate = Predicate::parse(predicate)?;
    Some(match operands {
        "u16" => simd(move |a: u16, b: u16| predicate.holds(a, b)),
        "i16" => simd(move |a: i16, b: i16| predicate.holds(a, b)),
        "u32" => predicate.specialised::<u32>(),
        "i32" => predicate.specialised::<i32>(),
        "u64" => simd(move |a: u64, b: u64| predicate.holds(a, b)),
        "i64" => simd(move |a: i64, b: i64| predicate.holds(a, b)),
        "f16" => comparison(&name.replace("f16", "f32"))?.halved(),
        "f32" => simd(move |a: f32, b: f32| predicate.holds(a, b)),
        "f64" => simd(move |a: f64, b: f64| predicate.holds(a, b)),
        _ => return None,
    })
}

fn class_test(operand: &str) -> Option<Function> {
    Some(match operand {
        "f16" => simd(|Half(a), mask: u16| {
            in_class(Type::F32, a.to_bits(), 0, widen_f16(1 << 10).to_bits(), mask.into())
        }),
        "f32" => simd(|a: f32, mask| in_class(Type::F32, a.to_bits(), 0, 1 << 23, mask)),
        "f64" => simd(|a: f64, mask| {
            in_class(Type::F64, (a.to_bits() >> 32) as u32, a.to_bits() as u32, 1 << 20, mask)
        }),
        _ => return None,
    })
}

//! The directed rounding modes: a result rounded to nearest moves one step if it lies on the wrong side.

use super::{Function, Type, narrow_f16, widen_f16};

/// The exact value that a function with a float result rounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rounds {
    /// Its result is exact or only approximate, so the mode has no effect.
    Nothing,
    Sum,
    Difference,
    Product,
    ProductAndSum,
    Source {
        signed: bool,
    },
    /// It can only round to nearest here.
    Unsupported,
}

const UPWARD: u32 = 1;
const DOWNWARD: u32 = 2;

impl Rounds {
    pub(super) fn of(name: &str) -> Self {
        match name.split('_').next() {
            Some("add") => Self::Sum,
            Some("sub") => Self::Difference,
            Some("mul") => Self::Product,
            Some("fma") => Self::ProductAndSum,
            Some("cvt")
                if matches!(&name[4..], "f32_i32" | "f32_u32" | "f32_f64") || name.starts_with("cvt_f16") =>
            {
                Self::Source { signed: name.contains("_i") }
            }
            Some("mad" | "ldexp" | "div") => Self::Unsupported,
            _ => Self::Nothing,
        }
    }
}

fn value(kind: Type, bits: u64, signed: bool) -> f64 {
    match (kind, signed) {
        (Type::F64, _) => f64::from_bits(bits),
        (Type::F32 | Type::F16, _) => f32::from_bits(bits as u32).into(),
        (Type::Int16, true) => (bits as i16).into(),
        (Type::Int16, false) => (bits as u16).into(),
        (_, true) => (bits as i32).into(),
        (_, false) => (bits as u32).into(),
    }
}

/// A number with the sign of the exact sum: the largest part of its expansion by error-free additions.
fn sign_of_sum(mut terms: [f64; 4]) -> f64 {
    for last in 1..terms.len() {
        for index in 0..last {
            let (a, b) = (terms[index], terms[last]);
            let sum = a + b;
            (terms[index], terms[last]) = ((a - (sum - (sum - a))) + (b - (sum - a)), sum);
        }
    }
    terms.into_iter().rfind(|&term| term != 0.0).unwrap_or(0.0)
}

impl Function {
    /// Corrects `result`, which the function gave for `sources`, to the rounding that `MODE` asks for.
    #[cold]
    pub fn round(&self, sources: [u64; 3], result: u64, mode: u32) -> Option<u64> {
        let (kind, field) = (self.result, self.result.rounding_mode());
        let direction = (mode & field) >> field.trailing_zeros();
        let signed = self.rounds == Rounds::Source { signed: true };
        let [a, b, c] = [0, 1, 2].map(|index| value(self.sources[index], sources[index], signed));
        let (a, b, addend) = match self.rounds {
            Rounds::Nothing => return Some(result),
            Rounds::Unsupported => return None,
            Rounds::Sum => (a, 1.0, Some(b)),
            Rounds::Difference => (a, 1.0, Some(-b)),
            Rounds::Product => (a, b, None),
            Rounds::ProductAndSum => (a, b, Some(c)),
            Rounds::Source { .. } => (a, 1.0, None),
        };
        let (product, c) = (a * b, addend.unwrap_or(0.0));
        if ![a, b, c].iter().all(|operand| operand.is_finite()) {
            return Some(result);
        }
        // Work on the result's own encoding, in which a neighbour is one away.
        let bits = if kind == Type::F16 { narrow_f16(f32::from_bits(result as u32)).into() } else { result };
        let held = |bits: u64| if kind == Type::F16 { widen_f16(bits as u32).to_bits().into() } else { bits };
        let nearest = value(kind, held(bits), false);
        let error = if nearest.is_infinite() {
            -nearest
        } else {
            sign_of_sum([a.mul_add(b, -product), product, c, -nearest])
        };
        if error == 0.0 || error.is_nan() {
            let cancels =
                nearest == 0.0 && addend.is_some() && product.is_sign_negative() != c.is_sign_negative();
            let sign = u64::from(kind.sign()) << if kind.is_wide() { 32 } else { 0 };
            return Some(held(if cancels && direction == DOWNWARD { bits | sign } else { bits }));
        }
        let exact_is_larger = (error < 0.0) == nearest.is_sign_negative();
        let rounds_outward = direction == if nearest.is_sign_negative() { DOWNWARD } else { UPWARD };
        Some(held(match (exact_is_larger, rounds_outward) {
            (true, true) => bits + 1,
            (false, false) => bits.saturating_sub(1),
            _ => bits,
        }))
    }
}

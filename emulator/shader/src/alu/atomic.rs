//! Atomic updates: the new value, from the old one and one or two operands.

use super::value::{Brains, Halves};
use super::{Function, Type, each, float};

/// The update of the atomic `operation` on a value of type `kind`, such as `add` and `u32`.
pub(crate) fn atomic(operation: &str, kind: &str) -> Option<Function> {
    Some(match (operation, kind) {
        ("pk_add", "f16") => each(|Halves(a, b), Halves(x, y)| Halves(a + x, b + y)),
        ("pk_add", "bf16") => each(|Brains(a, b), Brains(x, y)| Brains(a + x, b + y)),
        ("add", "f32" | "f64") => float::arithmetic(&format!("add_{kind}"))?,
        ("min" | "max", "f32" | "f64") => float::arithmetic(&format!("{operation}_num_{kind}"))?,
        ("cmpswap", "f32") => {
            each(|old: f32, new: f32, expected: f32| if old == expected { new } else { old })
        }
        ("cmpswap", "f64") => {
            each(|old: f64, new: f64, expected: f64| if old == expected { new } else { old })
        }
        ("min", "i32") => each(i32::min),
        ("max", "i32") => each(i32::max),
        ("min", "i64") => each(i64::min),
        ("max", "i64") => each(i64::max),
        (_, "u32" | "b32") => unsigned(operation)?.retyped(Type::Unsigned64, Type::Int32),
        (_, "u64" | "b64") => unsigned(operation)?,
        _ => return None,
    })
}

/// Written for 64 bits; the 32-bit forms get zero-extended operands and drop the high word.
fn unsigned(operation: &str) -> Option<Function> {
    Some(match operation {
        "swap" => each(|_: u64, new: u64| new),
        "cmpswap" => each(|old: u64, new: u64, expected: u64| if old == expected { new } else { old }),
        "add" => each(u64::wrapping_add),
        "sub" => each(u64::wrapping_sub),
        "rsub" => each(|old: u64, data: u64| data.wrapping_sub(old)),
        "csub" | "sub_clamp" => each(u64::saturating_sub),
        "cond_sub" => each(|old: u64, data: u64| old.checked_sub(data).unwrap_or(old)),
        "wrap" => each(|old: u64, less: u64, more: u64| old.checked_sub(less).unwrap_or(old + more)),
        "min" => each(u64::min),
        "max" => each(u64::max),
        "and" => each(|old: u64, data: u64| old & data),
        "or" => each(|old: u64, data: u64| old | data),
        "xor" => each(|old: u64, data: u64| old ^ data),
        "mskor" => each(|old: u64, cleared: u64, set: u64| old & !cleared | set),
        "inc" => each(|old: u64, limit: u64| if old >= limit { 0 } else { old + 1 }),
        "dec" => each(|old: u64, limit: u64| if old == 0 || old > limit { limit } else { old - 1 }),
        _ => return None,
    })
}

//! Scalar instructions. Their flag is SCC.

use super::integer::{add_with_carry, found, subtract_with_borrow};
use super::value::{Type, widen_f16};
use super::{Function, comparison, each, vector};
use crate::isa::Isa;
use crate::lanes::{bit, bits};

/// The function of a scalar instruction, by its mnemonic without `s_`.
pub(crate) fn scalar(isa: &Isa, name: &str) -> Option<Function> {
    if let Some(function) = logical(name).or_else(|| counting(name)) {
        return Some(Function { flags_nonzero: true, ..function });
    }
    match name.strip_prefix("cmp_") {
        Some(predicate) => comparison(predicate),
        // What is left, such as the float instructions, means what its vector namesake does.
        None => arithmetic(name).or_else(|| moves(name)).or_else(|| vector(isa, name, false)),
    }
}

/// Splits off `_b32` or `_b64`, and gives a function written for 64 bits that width.
fn either_width(name: &str, function: fn(&str, u32) -> Option<Function>) -> Option<Function> {
    match name.rsplit_once('_')? {
        (operation, "b32" | "u32") => Some(function(operation, 32)?.retyped(Type::Unsigned64, Type::Int32)),
        (operation, "b64" | "u64") => function(operation, 64),
        _ => None,
    }
}

fn logical(name: &str) -> Option<Function> {
    either_width(name, |operation, width| {
        let quads = |a: u64| (0..16).filter(move |quad| a >> (4 * quad) & 15 != 0);
        Some(match operation {
            "not" => each(|a: u64| !a),
            "and" => each(|a: u64, b: u64| a & b),
            "or" => each(|a: u64, b: u64| a | b),
            "xor" => each(|a: u64, b: u64| a ^ b),
            "nand" => each(|a: u64, b: u64| !(a & b)),
            "nor" => each(|a: u64, b: u64| !(a | b)),
            "xnor" => each(|a: u64, b: u64| !(a ^ b)),
            "andn1" | "and_not0" => each(|a: u64, b: u64| !a & b),
            "andn2" | "and_not1" => each(|a: u64, b: u64| a & !b),
            "orn1" | "or_not0" => each(|a: u64, b: u64| !a | b),
            "orn2" | "or_not1" => each(|a: u64, b: u64| a | !b),
            "lshl" => each(move |a: u64, count: u32| a << (count & (width - 1))),
            "lshr" => each(move |a: u64, count: u32| a >> (count & (width - 1))),
            "bfe" => each(move |a: u64, field: u32| {
                a >> (field & (width - 1)) & !u64::MAX.unbounded_shl(bits(field, 16, 7))
            }),
            "bcnt0_i32" => each(move |a: u64| width - a.count_ones()),
            "bcnt1_i32" => each(u64::count_ones),
            "wqm" => each(move |a: u64| quads(a).map(|quad| 15 << (4 * quad)).sum::<u64>()),
            "quadmask" => each(move |a: u64| quads(a).map(|quad| 1 << quad).sum::<u64>()),
            _ => return None,
        })
    })
}

/// The signed instructions that set SCC if their result is not zero.
fn counting(name: &str) -> Option<Function> {
    fn extract(shifted: i64, field: u32) -> i64 {
        let unused = 64u32.saturating_sub(bits(field, 16, 7));
        shifted.unbounded_shl(unused).unbounded_shr(unused)
    }
    Some(match name {
        "ashr_i32" => each(i32::wrapping_shr),
        "ashr_i64" => each(i64::wrapping_shr),
        "bfe_i32" => each(|a: i32, field: u32| extract(a.wrapping_shr(field).into(), field) as i32),
        "bfe_i64" => each(|a: i64, field: u32| extract(a.wrapping_shr(field), field)),
        "abs_i32" => each(i32::wrapping_abs),
        "absdiff_i32" => each(|a: i32, b: i32| a.wrapping_sub(b).wrapping_abs()),
        _ => return None,
    })
}

fn arithmetic(name: &str) -> Option<Function> {
    Some(match name {
        "add_u32" | "add_co_u32" => each(u32::overflowing_add),
        "sub_u32" | "sub_co_u32" => each(u32::overflowing_sub),
        "add_i32" | "add_co_i32" => each(i32::overflowing_add),
        "sub_i32" | "sub_co_i32" => each(i32::overflowing_sub),
        "addc_u32" | "add_co_ci_u32" => each(add_with_carry),
        "subb_u32" | "sub_co_ci_u32" => each(subtract_with_borrow),
        "add_nc_u64" => each(u64::wrapping_add),
        "sub_nc_u64" => each(u64::wrapping_sub),
        "mul_i32" => each(i32::wrapping_mul),
        "mul_u64" => each(u64::wrapping_mul),
        "min_i32" => each(|a: i32, b: i32| (a.min(b), a < b)),
        "min_u32" => each(|a: u32, b: u32| (a.min(b), a < b)),
        "max_i32" => each(|a: i32, b: i32| (a.max(b), a >= b)),
        "max_u32" => each(|a: u32, b: u32| (a.max(b), a >= b)),
        "lshl1_add_u32" | "lshl2_add_u32" | "lshl3_add_u32" | "lshl4_add_u32" => {
            let count = name.as_bytes()[4] - b'0';
            each(move |a: u32, b: u32| {
                let sum = (u64::from(a) << count) + u64::from(b);
                (sum as u32, sum >> 32 != 0)
            })
        }
        "flbit_i32" | "cls_i32" => each(|a: i32| found((a ^ a >> 31).leading_zeros(), 32)),
        "flbit_i32_i64" | "cls_i32_i64" => each(|a: i64| found((a ^ a >> 63).leading_zeros(), 64)),
        "sext_i32_i8" => each(|a: u32| i32::from(a as i8)),
        "sext_i32_i16" => each(|a: u32| i32::from(a as i16)),
        "pack_ll_b32_b16" => each(|a: u32, b: u32| a & 0xffff | b << 16),
        "pack_lh_b32_b16" => each(|a: u32, b: u32| a & 0xffff | b & !0xffff),
        "pack_hl_b32_b16" => each(|a: u32, b: u32| a >> 16 | b << 16),
        "pack_hh_b32_b16" => each(|a: u32, b: u32| a >> 16 | b & !0xffff),
        "bitreplicate_b64_b32" => {
            each(|a: u32| (0..32).filter(|&index| bit(a, index)).map(|index| 3 << (2 * index)).sum::<u64>())
        }
        "cvt_hi_f32_f16" => each(|a: u32| widen_f16(a >> 16)),
        _ => return None,
    })
}

fn moves(name: &str) -> Option<Function> {
    either_width(name, |operation, width| {
        let single = move |index: u32| 1u64 << (index & (width - 1));
        Some(match operation {
            "cselect" | "cmov" => each(|a: u64, b: u64, condition: bool| if condition { a } else { b }),
            "brev" => each(move |a: u64| a.reverse_bits() >> (64 - width)),
            "bfm" => each(move |count: u32, first: u32| {
                !(u64::MAX << (count & (width - 1))) << (first & (width - 1))
            }),
            "bitset0" => each(move |index: u32, a: u64| a & !single(index)),
            "bitset1" => each(move |index: u32, a: u64| a | single(index)),
            "bitcmp0" => each(move |a: u64, index: u32| a & single(index) == 0),
            "bitcmp1" => each(move |a: u64, index: u32| a & single(index) != 0),
            "ff0_i32" => each(move |a: u64| found(a.trailing_ones(), width)),
            "ff1_i32" | "ctz_i32" => each(|a: u64| found(a.trailing_zeros(), 64)),
            "flbit_i32" | "clz_i32" => each(move |a: u64| found(a.leading_zeros() - (64 - width), width)),
            _ => return None,
        })
    })
}

//! Vector integer and bit instructions.

use super::{Function, Type, each, simd};
use crate::lanes::{bit, bits, join, signed_bits};

fn u24(value: u32) -> u32 {
    bits(value, 0, 24)
}

fn i24(value: u32) -> i32 {
    signed_bits(value, 0, 24)
}

fn median<T: Ord + Copy>(a: T, b: T, c: T) -> T {
    a.min(b).max(a.max(b).min(c))
}

pub(super) fn add_with_carry(a: u32, b: u32, carry: bool) -> (u32, bool) {
    let partial = a.wrapping_add(b);
    let sum = partial.wrapping_add(carry.into());
    (sum, (partial < a) | (sum < partial))
}

pub(super) fn subtract_with_borrow(a: u32, b: u32, borrow: bool) -> (u32, bool) {
    (a.wrapping_sub(b).wrapping_sub(borrow.into()), (a < b) | (a == b) & borrow)
}

/// A count of leading or trailing bits, which is -1 if it reached the other end.
pub(super) fn found(count: u32, width: u32) -> u32 {
    if count == width { u32::MAX } else { count }
}

fn permute_bytes(a: u32, b: u32, selectors: u32) -> u32 {
    let byte = |index: u32| {
        let selector = bits(selectors, index * 8, 8);
        let word = if selector & (if selector < 8 { 4 } else { 2 }) != 0 { a } else { b };
        let value = match selector {
            0..8 => word >> (selector % 4 * 8),
            8..12 => (word >> (selector % 2 * 16 + 15) & 1).wrapping_neg(),
            12 => 0,
            _ => 0xff,
        };
        (value & 0xff) << (index * 8)
    };
    byte(0) | byte(1) | byte(2) | byte(3)
}

/// The sum of the absolute differences of the `size`-bit parts; `masked` skips those that are 0 in `b`.
fn difference_sum(a: u32, b: u32, size: u32, masked: bool) -> u32 {
    let parts = (0..32).step_by(size as usize).map(|first| (bits(a, first, size), bits(b, first, size)));
    parts.filter(|&(_, b)| !masked || b != 0).map(|(a, b)| a.abs_diff(b)).sum()
}

fn sliding_difference_sums(a: u64, b: u32, sums: u64, masked: bool) -> u64 {
    (0..4).fold(0, |packed, index| {
        let sum = difference_sum((a >> (8 * index)) as u32, b, 8, masked) as u16;
        packed | u64::from(sum.wrapping_add((sums >> (16 * index)) as u16)) << (16 * index)
    })
}

/// `v_bitop3`: any function of three bits, applied to each bit position.
pub(crate) fn truth_table(table: u32, narrow: bool) -> Function {
    let function = each(move |a: u32, b: u32, c: u32| {
        let literal = |value: u32, plain: bool| if plain { value } else { !value };
        let rows = (0..8).filter(|&row| bit(table, row));
        rows.fold(0, |sum, row| {
            sum | literal(a, bit(row, 2)) & literal(b, bit(row, 1)) & literal(c, bit(row, 0))
        })
    });
    if narrow { function.retyped(Type::Int32, Type::Int16) } else { function }
}

pub(super) fn wrapping(name: &str) -> Option<Function> {
    bitwise(name).or_else(|| arithmetic(name)).or_else(|| ordering(name)).or_else(|| media(name))
}

fn bitwise(name: &str) -> Option<Function> {
    Some(match name {
        "mov_b32" => simd(|a: u32| a),
        "mov_b64" => simd(|a: u64| a),
        "cndmask_b32" => simd(|a: u32, b: u32, condition: bool| if condition { b } else { a }),
        "not_b32" => simd(|a: u32| !a),
        "and_b32" => simd(|a: u32, b: u32| a & b),
        "or_b32" => simd(|a: u32, b: u32| a | b),
        "xor_b32" => simd(|a: u32, b: u32| a ^ b),
        "xnor_b32" => simd(|a: u32, b: u32| !(a ^ b)),
        "mov_b16" | "cndmask_b16" | "not_b16" | "and_b16" | "or_b16" | "xor_b16" => {
            bitwise(&name.replace("16", "32"))?.retyped(Type::Int32, Type::Int16)
        }
        "or3_b32" => simd(|a: u32, b: u32, c: u32| a | b | c),
        "xor3_b32" => simd(|a: u32, b: u32, c: u32| a ^ b ^ c),
        "and_or_b32" => simd(|a: u32, b: u32, c: u32| a & b | c),
        "bfi_b32" => simd(|mask: u32, a: u32, b: u32| mask & a | !mask & b),
        "lshlrev_b16" => simd(|count: u16, a: u16| a << (count % 16)),
        "lshrrev_b16" => simd(|count: u16, a: u16| a >> (count % 16)),
        "ashrrev_i16" => simd(|count: u16, a: i16| a >> (count % 16)),
        "lshlrev_b32" => simd(|count: u32, a: u32| a.wrapping_shl(count)),
        "lshrrev_b32" => simd(|count: u32, a: u32| a.wrapping_shr(count)),
        "ashrrev_i32" => simd(|count: u32, a: i32| a.wrapping_shr(count)),
        "lshlrev_b64" => simd(|count: u32, a: u64| a.wrapping_shl(count)),
        "lshrrev_b64" => simd(|count: u32, a: u64| a.wrapping_shr(count)),
        "ashrrev_i64" => simd(|count: u32, a: i64| a.wrapping_shr(count)),
        "lshl_or_b32" => simd(|a: u32, count: u32, c: u32| a.wrapping_shl(count) | c),
        "alignbit_b32" => {
            simd(|high: u32, low: u32, count: u32| low.wrapping_shr(count) | (high << 1).wrapping_shl(!count))
        }
        "alignbyte_b32" => {
            each(|high: u32, low: u32, count: u32| (join(low, high) >> (count % 4 * 8)) as u32)
        }
        "bfe_u32" => {
            simd(|a: u32, first: u32, count: u32| a.wrapping_shr(first) & !u32::MAX.wrapping_shl(count))
        }
        "bfe_i32" => simd(|a: i32, first: u32, count: u32| {
            let unused = count.wrapping_neg();
            if count.is_multiple_of(32) {
                0
            } else {
                a.wrapping_shr(first).wrapping_shl(unused).wrapping_shr(unused)
            }
        }),
        "bfm_b32" => each(|count: u32, first: u32| (!u32::MAX.wrapping_shl(count)).wrapping_shl(first)),
        "prng_b32" => each(|a: u32| a << 1 ^ ((a >> 31) * 197)),
        "bfrev_b32" => simd(u32::reverse_bits),
        "perm_b32" => simd(permute_bytes),
        "bcnt_u32_b32" => simd(|a: u32, b: u32| a.count_ones().wrapping_add(b)),
        // The decoder supplies the third operand.
        "mbcnt_lo_u32_b32" | "mbcnt_hi_u32_b32" => {
            simd(|a: u32, b: u32, lanes_below: u32| (a & lanes_below).count_ones().wrapping_add(b))
        }
        "ffbh_u32" | "clz_i32_u32" => simd(|a: u32| found(a.leading_zeros(), 32)),
        "ffbl_b32" | "ctz_i32_b32" => simd(|a: u32| found(a.trailing_zeros(), 32)),
        "ffbh_i32" | "cls_i32" => each(|a: i32| found((a ^ a >> 31).leading_zeros(), 32)),
        _ => return None,
    })
}

fn arithmetic(name: &str) -> Option<Function> {
    Some(match name {
        "add_u16" | "add_i16" => simd(u16::wrapping_add),
        "sub_u16" | "sub_i16" => simd(u16::wrapping_sub),
        "mul_lo_u16" => simd(u16::wrapping_mul),
        "mad_u16" | "mad_i16" | "mad_legacy_u16" | "mad_legacy_i16" => {
            simd(|a: u16, b: u16, c: u16| a.wrapping_mul(b).wrapping_add(c))
        }
        "mad_u32_u16" => each(|a: u16, b: u16, c: u32| (u32::from(a) * u32::from(b)).wrapping_add(c)),
        "mad_i32_i16" => each(|a: i16, b: i16, c: i32| (i32::from(a) * i32::from(b)).wrapping_add(c)),
        "add_u32" | "add_i32" => simd(u32::wrapping_add),
        "sub_u32" | "sub_i32" => simd(u32::wrapping_sub),
        "add_co_u32" => simd(|a: u32, b: u32| add_with_carry(a, b, false)).adder(),
        "sub_co_u32" => simd(|a: u32, b: u32| subtract_with_borrow(a, b, false)),
        "addc_co_u32" | "add_co_ci_u32" => simd(add_with_carry).adder(),
        "subb_co_u32" | "sub_co_ci_u32" => simd(subtract_with_borrow),
        "add3_u32" => simd(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c)),
        "xad_u32" => simd(|a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c)),
        "add_lshl_u32" => simd(|a: u32, b: u32, count: u32| a.wrapping_add(b).wrapping_shl(count)),
        "lshl_add_u32" => simd(|a: u32, count: u32, c: u32| a.wrapping_shl(count).wrapping_add(c)),
        "lshl_add_u64" => simd(|a: u64, count: u32, c: u64| (a << (count % 8)).wrapping_add(c)),
        "mul_lo_u32" => simd(u32::wrapping_mul),
        "mul_hi_u32" => simd(|a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32),
        "mul_hi_i32" => simd(|a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32),
        "mul_u32_u24" => simd(|a: u32, b: u32| u24(a).wrapping_mul(u24(b))),
        "mul_i32_i24" => simd(|a: u32, b: u32| i24(a).wrapping_mul(i24(b))),
        "mul_hi_u32_u24" => each(|a: u32, b: u32| ((u64::from(u24(a)) * u64::from(u24(b))) >> 32) as u32),
        "mul_hi_i32_i24" => each(|a: u32, b: u32| ((i64::from(i24(a)) * i64::from(i24(b))) >> 32) as i32),
        "mad_u32_u24" => simd(|a: u32, b: u32, c: u32| u24(a).wrapping_mul(u24(b)).wrapping_add(c)),
        "mad_i32_i24" => simd(|a: u32, b: u32, c: i32| i24(a).wrapping_mul(i24(b)).wrapping_add(c)),
        "mad_u64_u32" | "mad_co_u64_u32" => simd(|a: u32, b: u32, c: u64| {
            let sum = (u64::from(a) * u64::from(b)).wrapping_add(c);
            (sum, sum < c)
        }),
        "mad_i64_i32" | "mad_co_i64_i32" => simd(|a: i32, b: i32, c: i64| {
            let product = i64::from(a) * i64::from(b);
            // The flag is the sign of the exact sum.
            (product.wrapping_add(c), c < -product)
        }),
        _ => return None,
    })
}

fn ordering(name: &str) -> Option<Function> {
    macro_rules! over {
        ($operation:expr, $integer:ty, $common:ident) => {
            match $operation {
                "min" => $common(<$integer>::min),
                "max" => $common(<$integer>::max),
                "min3" => $common(|a: $integer, b: $integer, c: $integer| a.min(b).min(c)),
                "max3" => $common(|a: $integer, b: $integer, c: $integer| a.max(b).max(c)),
                "med3" => $common(median::<$integer>),
                "minmax" => $common(|a: $integer, b: $integer, c: $integer| a.min(b).max(c)),
                "maxmin" => $common(|a: $integer, b: $integer, c: $integer| a.max(b).min(c)),
                _ => return None,
            }
        };
    }
    Some(match name.split_once('_')? {
        (operation, "u16") => over!(operation, u16, each),
        (operation, "i16") => over!(operation, i16, each),
        (operation, "u32") => over!(operation, u32, simd),
        (operation, "i32") => over!(operation, i32, simd),
        _ => return None,
    })
}

fn media(name: &str) -> Option<Function> {
    fn byte(value: i32, least: i32) -> u16 {
        u16::from(value.clamp(least, least + 255) as u8)
    }
    let masked = name.starts_with('m');
    Some(match name {
        "sad_u8" | "msad_u8" => {
            each(move |a: u32, b: u32, c: u32| difference_sum(a, b, 8, masked).wrapping_add(c))
        }
        "sad_hi_u8" => each(|a: u32, b: u32, c: u32| (difference_sum(a, b, 8, false) << 16).wrapping_add(c)),
        "sad_u16" => each(|a: u32, b: u32, c: u32| difference_sum(a, b, 16, false).wrapping_add(c)),
        "sad_u32" => each(|a: u32, b: u32, c: u32| a.abs_diff(b).wrapping_add(c)),
        "qsad_pk_u16_u8" | "mqsad_pk_u16_u8" => {
            each(move |a: u64, b: u32, c: u64| sliding_difference_sums(a, b, c, masked))
        }
        "lerp_u8" => each(|a: u32, b: u32, c: u32| {
            let mean = |first| ((bits(a, first, 8) + bits(b, first, 8) + bits(c, first, 1)) / 2) << first;
            mean(0) | mean(8) | mean(16) | mean(24)
        }),
        "sat_pk_u8_i16" => {
            each(|a: u32| byte(signed_bits(a, 0, 16), 0) | byte(signed_bits(a, 16, 16), 0) << 8)
        }
        "ashr_pk_i8_i32" | "ashr_pk_u8_i32" => {
            let least = if name.contains("i8") { -128 } else { 0 };
            each(move |a: i32, b: i32, count: u32| {
                byte(a.wrapping_shr(count), least) | byte(b.wrapping_shr(count), least) << 8
            })
        }
        _ => return None,
    })
}

pub(super) fn saturating(name: &str) -> Option<Function> {
    fn unsigned(value: u64) -> u32 {
        value.min(u32::MAX.into()) as u32
    }
    fn signed(value: i64) -> i32 {
        value.clamp(i32::MIN.into(), i32::MAX.into()) as i32
    }
    fn limited((value, overflow): (u32, bool), limit: u32) -> (u32, bool) {
        (if overflow { limit } else { value }, overflow)
    }
    let masked = name.starts_with('m');
    Some(match name {
        "add_u16" => each(u16::saturating_add),
        "sub_u16" => each(u16::saturating_sub),
        "add_i16" => each(i16::saturating_add),
        "sub_i16" => each(i16::saturating_sub),
        "add_u32" => simd(u32::saturating_add),
        "sub_u32" => simd(u32::saturating_sub),
        "add_i32" => each(i32::saturating_add),
        "sub_i32" => each(i32::saturating_sub),
        "add_co_u32" => each(|a: u32, b: u32| limited(a.overflowing_add(b), u32::MAX)),
        "sub_co_u32" => each(|a: u32, b: u32| limited(a.overflowing_sub(b), 0)),
        "addc_co_u32" | "add_co_ci_u32" => each(|a, b, carry| limited(add_with_carry(a, b, carry), u32::MAX)),
        "subb_co_u32" | "sub_co_ci_u32" => {
            each(|a, b, borrow| limited(subtract_with_borrow(a, b, borrow), 0))
        }
        "mad_u16" | "mad_legacy_u16" => each(|a: u16, b: u16, c: u16| a.saturating_mul(b).saturating_add(c)),
        "mad_i16" | "mad_legacy_i16" => each(|a: i16, b: i16, c: i16| {
            (i32::from(a) * i32::from(b) + i32::from(c)).clamp(i16::MIN.into(), i16::MAX.into()) as i16
        }),
        "mad_u32_u16" => each(|a: u16, b: u16, c: u32| (u32::from(a) * u32::from(b)).saturating_add(c)),
        "mad_i32_i16" => each(|a: i16, b: i16, c: i32| (i32::from(a) * i32::from(b)).saturating_add(c)),
        "mul_u32_u24" => each(|a: u32, b: u32| u24(a).saturating_mul(u24(b))),
        "mul_i32_i24" => each(|a: u32, b: u32| i24(a).saturating_mul(i24(b))),
        "mad_u32_u24" => each(|a: u32, b: u32, c: u32| u24(a).saturating_mul(u24(b)).saturating_add(c)),
        "mad_i32_i24" => {
            each(|a: u32, b: u32, c: i32| signed(i64::from(i24(a)) * i64::from(i24(b)) + i64::from(c)))
        }
        "sad_u8" | "msad_u8" => {
            each(move |a: u32, b: u32, c: u32| difference_sum(a, b, 8, masked).saturating_add(c))
        }
        "sad_hi_u8" => {
            each(|a: u32, b: u32, c: u32| (difference_sum(a, b, 8, false) << 16).saturating_add(c))
        }
        "sad_u16" => each(|a: u32, b: u32, c: u32| difference_sum(a, b, 16, false).saturating_add(c)),
        "sad_u32" => each(|a: u32, b: u32, c: u32| unsigned(u64::from(a.abs_diff(b)) + u64::from(c))),
        _ => return None,
    })
}

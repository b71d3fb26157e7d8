//! Floating-point arithmetic.

use std::f64::consts::TAU;

use super::value::{Half, narrow_f16, power_of_two, sum_to_odd, widen_f16};
use super::{Function, Type, division, each, simd};

/// The instructions that exist alike for f32 and f64.
macro_rules! common {
    ($module:ident, $float:ident) => {
        mod $module {
            use super::*;

            const QUIET: $float = $float::from_bits(1 << ($float::MANTISSA_DIGITS - 2));

            fn is_signalling(a: $float) -> bool {
                a.is_nan() & (a.to_bits() & QUIET.to_bits() == 0)
            }

            /// IEEE 754 `minimum`: -0 is below +0, and a NaN wins.
            #[inline(always)]
            fn minimum(a: $float, b: $float) -> $float {
                if a == b {
                    $float::from_bits(a.to_bits() | b.to_bits())
                } else if a < b {
                    a
                } else if b < a {
                    b
                } else {
                    a + b
                }
            }

            /// `minimum`, but a quiet NaN loses; so does a signalling one with `number`.
            #[inline(always)]
            fn min(a: $float, b: $float, number: bool) -> $float {
                let loses = |x: $float| x.is_nan() & (number | !is_signalling(x));
                minimum(if loses(a) { b } else { a }, if loses(b) { a } else { b })
            }

            #[inline(always)]
            fn max(a: $float, b: $float, number: bool) -> $float {
                -min(-a, -b, number)
            }

            fn maximum(a: $float, b: $float) -> $float {
                -minimum(-a, -b)
            }

            fn median(a: $float, b: $float, c: $float, number: bool) -> $float {
                let least = min(a, b, number);
                if a.is_nan() | b.is_nan() | c.is_nan() {
                    min(least, c, number)
                } else {
                    max(least, min(max(a, b, number), c, number), number)
                }
            }

            pub(super) fn function(operation: &str) -> Option<Function> {
                let number = operation.ends_with("_num");
                Some(match operation.trim_end_matches("_num") {
                    "add" => simd(|a: $float, b: $float| a + b),
                    "sub" => simd(|a: $float, b: $float| a - b),
                    "mul" => simd(|a: $float, b: $float| a * b),
                    "fma" => simd($float::mul_add),
                    "floor" => simd($float::floor),
                    "ceil" => simd($float::ceil),
                    "trunc" => simd($float::trunc),
                    "rndne" => simd($float::round_ties_even),
                    "fract" => each(|a: $float| minimum(a - a.floor(), $float::next_down(1.0))),
                    "frexp_mant" => each(|a: $float| split_exponent(a.into()).0 as $float),
                    "frexp_exp_i32" => each(|a: $float| split_exponent(a.into()).1),
                    "min" => simd(move |a, b| min(a, b, number)),
                    "max" => simd(move |a, b| max(a, b, number)),
                    "min3" => each(move |a, b, c| min(min(a, b, number), c, number)),
                    "max3" => each(move |a, b, c| max(max(a, b, number), c, number)),
                    "minmax" => each(move |a, b, c| max(min(a, b, number), c, number)),
                    "maxmin" => each(move |a, b, c| min(max(a, b, number), c, number)),
                    "med3" => each(move |a, b, c| median(a, b, c, number)),
                    "minimum" => each(minimum),
                    "maximum" => each(maximum),
                    "minimum3" => each(|a, b, c| minimum(minimum(a, b), c)),
                    "maximum3" => each(|a, b, c| maximum(maximum(a, b), c)),
                    "minimummaximum" => each(|a, b, c| maximum(minimum(a, b), c)),
                    "maximumminimum" => each(|a, b, c| minimum(maximum(a, b), c)),
                    "div_scale" => simd(division::$module::scale),
                    "div_fmas" => simd(division::$module::fused_multiply_add).keeping_denormals(),
                    "div_fixup" => simd(division::$module::fix_up),
                    _ => return None,
                })
            }
        }
    };
}

common!(single, f32);
common!(double, f64);

/// C's `frexp`, with an exponent of 0 for infinities and NaNs.
fn split_exponent(value: f64) -> (f64, i32) {
    if value == 0.0 || !value.is_finite() {
        return (value, 0);
    }
    let boost = if value.is_normal() { 0 } else { 64 };
    let bits = (value * power_of_two(boost)).to_bits();
    (f64::from_bits(bits & !(0x7ff << 52) | 1022 << 52), (bits >> 52 & 0x7ff) as i32 - 1022 - boost)
}

/// C's `ldexp`.
fn scale(value: f64, exponent: i32) -> f64 {
    let (fraction, own) = split_exponent(value);
    let total = own.saturating_add(exponent).clamp(-1100, 1100);
    // The first product is exact, so a denormal result is rounded once.
    fraction * power_of_two(total / 2) * power_of_two(total - total / 2)
}

#[inline(always)]
fn flush(value: f32) -> f32 {
    if value.abs() < f32::MIN_POSITIVE { 0f32.copysign(value) } else { value }
}

/// DirectX 9 multiplication: zero times anything is zero.
fn zero_wins(a: f32, b: f32) -> (f32, f32) {
    if a == 0.0 || b == 0.0 { (0.0, 0.0) } else { (a, b) }
}

/// The sine of an angle given in turns, exact at the multiples of a quarter.
fn sine(turns: f64) -> f64 {
    if turns == 0.0 {
        return turns;
    }
    let near = turns - turns.round();
    let folded = if near.abs() > 0.25 { 0.5f64.copysign(near) - near } else { near };
    (folded * TAU).sin()
}

/// The cube map face that a direction points at, its two coordinates on it, and twice the major axis.
fn cube(x: f32, y: f32, z: f32) -> [f32; 4] {
    if z.abs() >= x.abs() && z.abs() >= y.abs() {
        if z < 0.0 { [5.0, -x, -y, 2.0 * z] } else { [4.0, x, -y, 2.0 * z] }
    } else if y.abs() >= x.abs() {
        if y < 0.0 { [3.0, x, -z, 2.0 * y] } else { [2.0, x, z, 2.0 * y] }
    } else if x < 0.0 {
        [1.0, z, -y, 2.0 * x]
    } else {
        [0.0, -z, -y, 2.0 * x]
    }
}

pub(super) fn arithmetic(name: &str) -> Option<Function> {
    match name.rsplit_once('_')? {
        (operation, "f16") => of_f16(operation),
        (operation, "f32") => of_f32(operation),
        (operation, "f64") => of_f64(operation),
        _ => None,
    }
}

fn of_f16(operation: &str) -> Option<Function> {
    fn flush_f16(value: f32) -> f32 {
        let rounded = narrow_f16(value);
        widen_f16(if rounded & Type::F16.exponent() == 0 { rounded & Type::F16.sign() } else { rounded })
    }
    Some(match operation {
        // An f32 holds the product of two f16 exactly.
        "fma" | "fma_legacy" => simd(|Half(a), Half(b), Half(c)| Half(sum_to_odd(a * b, c))),
        "mad" | "mad_legacy" => each(|Half(a), Half(b), Half(c)| {
            Half(flush_f16(flush_f16(flush_f16(a) * flush_f16(b)) + flush_f16(c)))
        }),
        "fract" => each(|Half(a)| Half((a - a.floor()).clamp(0.0, widen_f16(0x3bff)))),
        "ldexp" => each(|Half(a), exponent: i16| Half(scale(a.into(), exponent.into()) as f32)),
        "frexp_exp_i16" => each(|Half(a)| split_exponent(a.into()).1 as i16),
        "div_fixup_legacy" => of_f32("div_fixup")?.halved(),
        _ => of_f32(operation)?.halved(),
    })
}

/// The transcendental unit and `v_mad_f32` flush f32 denormals in every mode.
fn of_f32(operation: &str) -> Option<Function> {
    Some(match operation {
        "mad" => simd(|a: f32, b: f32, c: f32| flush(flush(flush(a) * flush(b)) + flush(c))),
        "mul_legacy" | "mul_dx9_zero" => each(|a, b| {
            let (a, b) = zero_wins(a, b);
            a * b
        }),
        "fma_legacy" | "fma_dx9_zero" => {
            each(|a: f32, b: f32, c: f32| if a == 0.0 || b == 0.0 { c } else { a.mul_add(b, c) })
        }
        "mad_legacy" => each(|a, b, c| {
            let (a, b) = zero_wins(flush(a), flush(b));
            flush(flush(a * b) + flush(c))
        }),
        "ldexp" => {
            simd(|a: f32, exponent: i32| (f64::from(a) * power_of_two(exponent.clamp(-400, 400))) as f32)
        }
        "rcp" | "rcp_iflag" => simd(|a: f32| flush(1.0 / flush(a))),
        "sqrt" => simd(|a: f32| flush(a).sqrt()),
        "rsq" => simd(|a: f32| (1.0 / f64::from(flush(a)).sqrt()) as f32),
        "exp" | "exp_legacy" => each(|a: f32| flush(a.exp2())),
        "log" | "log_legacy" => each(|a: f32| flush(a).log2()),
        "sin" => each(|a: f32| sine(a.into()) as f32),
        "cos" => each(|a: f32| sine(f64::from(a.fract()) + 0.25) as f32),
        "cubeid" | "cubesc" | "cubetc" | "cubema" => {
            let part =
                ["cubeid", "cubesc", "cubetc", "cubema"].iter().position(|name| *name == operation)? as u8;
            each(move |x, y, z| cube(x, y, z)[usize::from(part)])
        }
        _ => single::function(operation)?,
    })
}

fn of_f64(operation: &str) -> Option<Function> {
    Some(match operation {
        "ldexp" => each(scale),
        "rcp" => simd(|a: f64| 1.0 / a),
        "sqrt" => simd(f64::sqrt),
        "rsq" => simd(|a: f64| 1.0 / a.sqrt()),
        "trig_preop" => each(two_over_pi_segment),
        _ => double::function(operation)?,
    })
}

/// The 53 bits of 2/π that step `segment` of the argument reduction of `angle` needs.
fn two_over_pi_segment(angle: f64, segment: u32) -> f64 {
    /// The first 1201 bits after the point.
    const BITS: [u64; 19] = [
        0xa2f9836e4e441529,
        0xfc2757d1f534ddc0,
        0xdb6295993c439041,
        0xfe5163abdebbc561,
        0xb7246e3a424dd2e0,
        0x06492eea09d1921c,
        0xfe1deb1cb129a73e,
        0xe88235f52ebb4484,
        0xe99c7026b45f7e41,
        0x3991d639835339f4,
        0x9c845f8bbdf9283b,
        0x1ff897ffde05980f,
        0xef2f118b5a0a6d1f,
        0x6d367ecf27cb09b7,
        0x4f463f669e5fea2d,
        0x7527bac7ebe5f17b,
        0x3d0739f78a5292ea,
        0x6bfb5fb11f8d5d08,
        0x56033046fc7b0000,
    ];
    let exponent = (angle.to_bits() >> 52 & 0x7ff) as usize;
    let skipped = segment as usize % 32 * 53 + exponent.saturating_sub(1077);
    let word = |index| u128::from(BITS.get(skipped / 64 + index).copied().unwrap_or(0));
    let digits = (word(0) << 64 | word(1)) << (skipped % 64) >> (128 - 53);
    scale(digits as f64, if exponent >= 1968 { 128 } else { 0 } - 53 - skipped as i32)
}

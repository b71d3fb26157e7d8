//! Dot products of the parts of two words, plus an accumulator.

use super::value::{Brains, Half, Halves, narrow_bf16, power_of_two, round_to_odd, widen_bf16};
use super::{Float8, Function, Type, each, simd};
use crate::isa::Isa;
use crate::lanes::bits;

/// The dot product of `size`-bit integers; `signed` tells of each factor and of the accumulator.
pub(crate) fn integer_dot(size: u32, signed: [bool; 3], saturate: bool) -> Function {
    match size {
        4 => dot_of_parts::<4>(signed, saturate),
        8 => dot_of_parts::<8>(signed, saturate),
        _ => dot_of_parts::<16>(signed, saturate),
    }
}

fn dot_of_parts<const SIZE: u32>(signed: [bool; 3], saturate: bool) -> Function {
    // Flipping a part's sign bit and then taking that bit's weight away extends the sign, with no branch.
    let [a_sign, b_sign] = [signed[0], signed[1]].map(|signed| u16::from(signed) << (SIZE - 1));
    let part = |word, index: u32, sign: u16| {
        (bits(word, index * SIZE, SIZE) ^ u32::from(sign)) as i32 - i32::from(sign)
    };
    let product = move |a, b, index| i64::from(part(a, index, a_sign)) * i64::from(part(b, index, b_sign));
    if !saturate {
        return simd(
            #[inline(always)]
            move |a: u32, b: u32, c: u32| {
                (0..32 / SIZE).fold(c, |sum, index| sum.wrapping_add(product(a, b, index) as u32))
            },
        );
    }
    let is_sum_signed = signed[2];
    each(move |a: u32, b: u32, c: u32| {
        let (addend, least) =
            if is_sum_signed { (i64::from(c.cast_signed()), i32::MIN.into()) } else { (c.into(), 0) };
        let sum = (0..32 / SIZE).fold(addend, |sum, index| sum + product(a, b, index));
        sum.clamp(least, least + i64::from(u32::MAX)) as u32
    })
}

#[inline(always)]
fn dot(a: [f32; 2], b: [f32; 2], c: f32) -> f64 {
    f64::from(a[0]) * f64::from(b[0]) + f64::from(a[1]) * f64::from(b[1]) + f64::from(c)
}

/// Zero in place of a value that is denormal as an f16, or for any other `kind` as an f32.
pub(crate) fn without_denormal(kind: Type, value: f64) -> f64 {
    let least_normal = power_of_two(if kind == Type::F16 { -14 } else { -126 });
    if value.abs() < least_normal { 0f64.copysign(value) } else { value }
}

pub(super) fn float_dot(isa: &Isa, name: &str) -> Option<Function> {
    Some(match name {
        "dot2_f32_f16" if isa.flushes_products => simd(|Halves(a, b), Halves(x, y), c: f32| {
            let [a, b, x, y] = [a, b, x, y].map(|factor| without_denormal(Type::F16, factor.into()) as f32);
            // Products of normal halves are so large that no sum with them is denormal.
            dot([a, b], [x, y], without_denormal(Type::F32, c.into()) as f32) as f32
        }),
        "dot2_f32_f16" => simd(|Halves(a, b), Halves(x, y), c: f32| dot([a, b], [x, y], c) as f32),
        "dot2_f32_bf16" => simd(|Brains(a, b), Brains(x, y), c: f32| dot([a, b], [x, y], c) as f32),
        "dot2_f16_f16" => {
            each(|Halves(a, b), Halves(x, y), Half(c)| Half(round_to_odd(dot([a, b], [x, y], c))))
        }
        "dot2_bf16_bf16" => each(|Brains(a, b), Brains(x, y), c: u16| {
            narrow_bf16(round_to_odd(dot([a, b], [x, y], widen_bf16(c.into())))) as u16
        }),
        _ => {
            let (first, second) = name.strip_prefix("dot4_f32_")?.split_once('_')?;
            let (first, second) = (Float8::named(isa, first)?, Float8::named(isa, second)?);
            each(move |a: u32, b: u32, c: f32| {
                let product = |shift: u32| f64::from(first.widen(a >> shift) * second.widen(b >> shift));
                (product(0) + product(8) + product(16) + product(24) + f64::from(c)) as f32
            })
        }
    })
}

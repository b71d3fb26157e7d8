//! Conversions. Like Rust's `as`, those to integers saturate and turn NaN into 0.

use super::value::{Brains, Half, Halves, narrow_f16, power_of_two, widen_bf16, widen_f16};
use super::{Function, Type, each, simd};
use crate::isa::Isa;
use crate::lanes::{bits, join, signed_bits};

/// An 8-bit float format.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Float8 {
    fraction_bits: u8,
    /// gfx942's variant: no infinity, a NaN in place of -0, and a bias one higher than in the OCP formats.
    unsigned_zero: bool,
}

impl Float8 {
    /// The format that `isa` means by `fp8` or `bf8`.
    pub fn named(isa: &Isa, name: &str) -> Option<Self> {
        let fraction_bits = match name {
            "fp8" => 3,
            "bf8" => 2,
            _ => return None,
        };
        Some(Self { fraction_bits, unsigned_zero: isa.name == "gfx942" })
    }

    fn fraction_bits(self) -> u32 {
        self.fraction_bits.into()
    }

    /// The exponent of the smallest normal number.
    fn least_exponent(self) -> i32 {
        2 - (1 << (6 - self.fraction_bits())) - i32::from(self.unsigned_zero)
    }

    fn largest(self) -> u32 {
        match (self.unsigned_zero, self.fraction_bits()) {
            (true, _) => 0x7f,
            (false, 3) => 0x7e,
            (false, _) => 0x7b,
        }
    }

    /// The value of the low byte of `word`.
    pub fn widen(self, word: u32) -> f32 {
        let (magnitude, sign) = (word & 0x7f, if word & 0x80 == 0 { 1.0 } else { -1.0 });
        if magnitude > self.largest() || self.unsigned_zero && word & 0xff == 0x80 {
            return if magnitude == 0x7c { sign * f32::INFINITY } else { f32::NAN };
        }
        let binade = (magnitude >> self.fraction_bits()).saturating_sub(1);
        let units = magnitude - (binade << self.fraction_bits());
        let unit = power_of_two(self.least_exponent() + binade as i32 - self.fraction_bits() as i32);
        sign * units as f32 * unit as f32
    }

    /// The nearest value, ties to even.
    fn narrow(self, value: f32) -> u32 {
        self.narrow_by(value, f64::round_ties_even)
    }

    /// Adds the top bits of `random` to the bits of `value` that do not fit, and then drops those.
    fn narrow_stochastically(self, value: f32, random: u32) -> u32 {
        let dropped = f32::MANTISSA_DIGITS - 1 - self.fraction_bits();
        let noise = f64::from(random >> (32 - dropped)) / f64::from(1 << dropped);
        self.narrow_by(value, |units| (units + noise).floor())
    }

    /// `round` is given a magnitude in units of the last place. Too large a value becomes infinity, or NaN if
    /// there is none.
    fn narrow_by(self, value: f32, round: impl Fn(f64) -> f64) -> u32 {
        let exponent = (bits(value.to_bits(), 23, 8) as i32 - 127).max(self.least_exponent());
        let units = f64::from(value.abs()) * power_of_two(self.fraction_bits() as i32 - exponent);
        let binade = (exponent - self.least_exponent()) as u32;
        let magnitude = (binade << self.fraction_bits()) + round(units).min(255.0) as u32;
        let sign = value.to_bits() >> 31 << 7;
        match magnitude {
            0 if self.unsigned_zero => 0,
            _ if magnitude <= self.largest() => sign | magnitude,
            _ if self.unsigned_zero => 0x80,
            _ if value.is_nan() => sign | 0x7f,
            _ => sign | (self.largest() + 1),
        }
    }
}

fn f16_toward_zero(value: f32) -> u32 {
    let nearest = narrow_f16(value);
    nearest - u32::from(widen_f16(nearest).abs() > value.abs())
}

fn signed_norm(value: f32) -> u16 {
    (f64::from(value).clamp(-1.0, 1.0) * 32767.0).round_ties_even() as i16 as u16
}

fn unsigned_norm(value: f32) -> u16 {
    (f64::from(value) * 65535.0).round_ties_even() as u16
}

fn pack(low: u16, high: u16) -> u32 {
    u32::from(high) << 16 | u32::from(low)
}

pub(super) fn conversion(isa: &Isa, name: &str) -> Option<Function> {
    if name == "pack_b32_f16" {
        return Some(simd(|Half(a), Half(b)| Halves(a, b)));
    }
    let name = name.strip_prefix("cvt_")?;
    single(name).or_else(|| packed(name)).or_else(|| eight_bit(isa, name))
}

fn single(name: &str) -> Option<Function> {
    Some(match name {
        "f32_i32" => simd(|a: i32| a as f32),
        "f32_u32" => simd(|a: u32| a as f32),
        "f64_i32" => simd(|a: i32| f64::from(a)),
        "f64_u32" => simd(|a: u32| f64::from(a)),
        "f16_i16" => simd(|a: i16| Half(a.into())),
        "f16_u16" => simd(|a: u16| Half(a.into())),
        "i32_f32" => simd(|a: f32| a as i32),
        "u32_f32" => simd(|a: f32| a as u32),
        "i32_f64" => each(|a: f64| a as i32),
        "u32_f64" => each(|a: f64| a as u32),
        "i16_f16" => each(|Half(a)| a as i16),
        "u16_f16" => each(|Half(a)| a as u16),
        "f16_f32" => simd(Half),
        "f32_f16" => simd(|Half(a)| a),
        "f32_f64" => simd(|a: f64| a as f32),
        "f64_f32" => simd(|a: f32| f64::from(a)),
        "f32_bf16" => each(|a: u16| widen_bf16(a.into())),
        "i32_i16" => each(|a: i16| i32::from(a)),
        "u32_u16" => each(|a: u16| u32::from(a)),
        "flr_i32_f32" | "floor_i32_f32" => each(|a: f32| a.floor() as i32),
        "rpi_i32_f32" | "nearest_i32_f32" => each(|a: f32| (f64::from(a) + 0.5).floor() as i32),
        "off_f32_i4" => each(|a: u32| signed_bits(a, 0, 4) as f32 / 16.0),
        "norm_i16_f16" => each(|Half(a)| signed_norm(a)),
        "norm_u16_f16" => each(|Half(a)| unsigned_norm(a)),
        _ => {
            let byte: u32 = name.strip_prefix("f32_ubyte")?.parse().ok()?;
            simd(move |a: u32| bits(a, byte * 8, 8) as f32)
        }
    })
}

fn packed(name: &str) -> Option<Function> {
    Some(match name.strip_prefix("pk")?.trim_start_matches('_') {
        "rtz_f16_f32" => {
            Function { result: Type::F16Pair, ..each(|a, b| f16_toward_zero(a) | f16_toward_zero(b) << 16) }
        }
        "f16_f32" => simd(Halves),
        "bf16_f32" => simd(Brains),
        "norm_i16_f32" => each(|a, b| pack(signed_norm(a), signed_norm(b))),
        "norm_u16_f32" => each(|a, b| pack(unsigned_norm(a), unsigned_norm(b))),
        "norm_i16_f16" | "norm_u16_f16" => packed(&name.replace("f16", "f32"))?.halved(),
        "i16_f32" => each(|a: f32, b: f32| pack(a as i16 as u16, b as i16 as u16)),
        "u16_f32" => each(|a: f32, b: f32| pack(a as u16, b as u16)),
        "u16_u32" => each(|a: u32, b: u32| pack(a.min(0xffff) as u16, b.min(0xffff) as u16)),
        "i16_i32" => {
            each(|a: i32, b: i32| pack(a.clamp(-0x8000, 0x7fff) as u16, b.clamp(-0x8000, 0x7fff) as u16))
        }
        "u8_f32" => each(|a: f32, byte: u32, word: u32| {
            let mut bytes = word.to_le_bytes();
            bytes[byte as usize % 4] = a.round_ties_even() as u8;
            u32::from_le_bytes(bytes)
        }),
        _ => return None,
    })
}

fn eight_bit(isa: &Isa, name: &str) -> Option<Function> {
    let format = name.split('_').find_map(|part| Float8::named(isa, part))?;
    Some(match name.replace("bf8", "fp8").as_str() {
        "f32_fp8" => each(move |a: u32| format.widen(a)),
        "pk_f32_fp8" => each(move |a: u16| {
            join(format.widen(a.into()).to_bits(), format.widen(u32::from(a) >> 8).to_bits())
        }),
        "sr_fp8_f32" => each(move |a: f32, random: u32| format.narrow_stochastically(a, random)),
        "pk_fp8_f32" => each(move |a: f32, b: f32| (format.narrow(a) | format.narrow(b) << 8) as u16),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eight_bit_floats_have_their_specified_ranges_and_round_trip() {
        let formats = [(120001, "fp8", 448.0, -9), (120001, "bf8", 57344.0, -16)]
            .into_iter()
            .chain([(90402, "fp8", 240.0, -10), (90402, "bf8", 57344.0, -17)]);
        for (target, name, largest, least) in formats {
            let format = Float8::named(Isa::of(target).unwrap(), name).unwrap();
            assert_eq!(format.widen(format.largest()), largest);
            assert_eq!(format.widen(1), 2f32.powi(least));
            assert!(format.widen(format.narrow(f32::NAN)).is_nan());
            for byte in (0..256).filter(|&byte| !format.widen(byte).is_nan()) {
                assert_eq!(format.narrow(format.widen(byte)), byte);
            }
            for byte in 0..format.largest() {
                let midpoint = format.widen(byte).midpoint(format.widen(byte + 1));
                assert_eq!(format.narrow(midpoint), byte.next_multiple_of(2));
            }
        }
    }
}

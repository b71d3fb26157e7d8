//! The types that ALU functions take and return.

/// How an operand's bits are read. It decides widths, constants and which modifiers apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    /// No register operand: none at all, or only the flag.
    None,
    Int16,
    Int32,
    /// Functions see and return an `f32`; their caller converts.
    F16,
    F32,
    /// Two f16 in a word.
    F16Pair,
    /// Two bf16 in a word.
    Bf16Pair,
    // The wide types come together, so that one comparison finds them.
    Unsigned64,
    Signed64,
    F64,
}

impl Type {
    #[inline(always)]
    pub const fn is_wide(self) -> bool {
        matches!(self, Self::Unsigned64 | Self::Signed64 | Self::F64)
    }

    pub fn is_narrow(self) -> bool {
        matches!(self, Self::Int16 | Self::F16)
    }

    #[inline(always)]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    /// The sign bit, in the most significant word.
    #[inline(always)]
    pub fn sign(self) -> u32 {
        match self {
            Self::Int16 | Self::F16 | Self::F16Pair | Self::Bf16Pair => 1 << 15,
            _ => 1 << 31,
        }
    }

    /// A float's exponent field, in the most significant word.
    #[inline(always)]
    pub fn exponent(self) -> u32 {
        match self {
            Self::F16 => 0x7c00,
            Self::F32 => 0x7f80_0000,
            _ => 0x7ff0_0000,
        }
    }

    /// The bit of `MODE` that lets denormal inputs through; the next one up is for results.
    #[inline(always)]
    pub fn denormal_mode(self) -> u32 {
        match self {
            Self::F32 => 1 << 4,
            Self::F16 | Self::F64 => 1 << 6,
            _ => 0,
        }
    }

    /// The field of `MODE` that says how results are rounded.
    #[inline(always)]
    pub fn rounding_mode(self) -> u32 {
        (self.denormal_mode() >> 4) * 3
    }
}

/// An argument or result of an ALU function.
///
/// `bool` is the flag: SCC, or the lane's bit of a carry, condition or comparison mask.
pub(crate) trait Value: Copy + 'static {
    const TYPE: Type;
    const HAS_FLAG: bool = false;
    fn unpack(bits: u64, flag: bool) -> Self;
    fn pack(self) -> (u64, bool);
}

/// An f16 operand, held as an `f32`.
#[derive(Clone, Copy)]
pub(crate) struct Half(pub f32);

/// Two f16, held as `f32`.
#[derive(Clone, Copy)]
pub(crate) struct Halves(pub f32, pub f32);

/// Two bf16, held as `f32`.
#[derive(Clone, Copy)]
pub(crate) struct Brains(pub f32, pub f32);

macro_rules! values {
    ($($rust:ty: $kind:ident, $unpack:expr, $pack:expr;)*) => {$(
        impl Value for $rust {
            const TYPE: Type = Type::$kind;
            #[inline(always)]
            fn unpack(bits: u64, _: bool) -> Self {
                $unpack(bits)
            }
            #[inline(always)]
            fn pack(self) -> (u64, bool) {
                ($pack(self), false)
            }
        }
    )*};
}

values! {
    u16: Int16, |bits| bits as u16, u64::from;
    i16: Int16, |bits| bits as i16, |value| u64::from(value as u16);
    u32: Int32, |bits| bits as u32, u64::from;
    i32: Int32, |bits| bits as i32, |value| u64::from(value as u32);
    u64: Unsigned64, u64::from, u64::from;
    i64: Signed64, u64::cast_signed, i64::cast_unsigned;
    f32: F32, |bits| f32::from_bits(bits as u32), |value: f32| u64::from(value.to_bits());
    f64: F64, f64::from_bits, f64::to_bits;
    Half: F16, |bits| Half(f32::from_bits(bits as u32)), |value: Half| u64::from(value.0.to_bits());
    Halves: F16Pair, |bits| Halves(widen_f16(bits as u32), widen_f16(bits as u32 >> 16)),
        |pair: Halves| u64::from(narrow_f16(pair.0) | narrow_f16(pair.1) << 16);
    Brains: Bf16Pair, |bits| Brains(widen_bf16(bits as u32), widen_bf16(bits as u32 >> 16)),
        |pair: Brains| u64::from(narrow_bf16(pair.0) | narrow_bf16(pair.1) << 16);
}

impl Value for bool {
    const TYPE: Type = Type::None;
    const HAS_FLAG: bool = true;
    #[inline(always)]
    fn unpack(_: u64, flag: bool) -> Self {
        flag
    }
    #[inline(always)]
    fn pack(self) -> (u64, bool) {
        (0, self)
    }
}

impl<T: Value> Value for (T, bool) {
    const TYPE: Type = T::TYPE;
    const HAS_FLAG: bool = true;
    #[inline(always)]
    fn unpack(bits: u64, flag: bool) -> Self {
        (T::unpack(bits, flag), flag)
    }
    #[inline(always)]
    fn pack(self) -> (u64, bool) {
        (self.0.pack().0, self.1)
    }
}

/// 2 to the power of a normal exponent.
#[inline(always)]
pub(crate) const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

/// The f16 in the low half of `word`. Unlike the host's conversion, this keeps a NaN signalling.
#[inline(always)]
pub(crate) fn widen_f16(word: u32) -> f32 {
    let shifted = (word & 0x7fff) << 13;
    let magnitude = match word & 0x7c00 {
        0 => ((word & 0x3ff) as f32 * power_of_two(-24) as f32).to_bits(),
        0x7c00 => shifted | 0x7f80_0000,
        _ => shifted + (112 << 23),
    };
    f32::from_bits(magnitude | (word & 0x8000) << 16)
}

/// The nearest f16, ties to even.
#[inline(always)]
pub(crate) fn narrow_f16(value: f32) -> u32 {
    let magnitude = value.abs().to_bits();
    let narrowed = if value.is_nan() {
        0x7e00 | magnitude >> 13 & 0x3ff
    } else if value.abs() < power_of_two(-14) as f32 {
        // The last place of 0.5 is that of an f16 denormal, so the addition does the rounding.
        (value.abs() + 0.5).to_bits() - 0.5f32.to_bits()
    } else {
        ((magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13).min(0x7c00)
    };
    narrowed | value.to_bits() >> 16 & 0x8000
}

#[inline(always)]
pub(crate) fn widen_bf16(word: u32) -> f32 {
    f32::from_bits(word << 16)
}

/// The nearest bf16, ties to even.
#[inline(always)]
pub(crate) fn narrow_bf16(value: f32) -> u32 {
    let bits = value.to_bits();
    if value.is_nan() { bits >> 16 | 0x40 } else { (bits + 0x7fff + (bits >> 16 & 1)) >> 16 }
}

/// `value` as an `f32` whose last bit is set if anything was lost, so that it can be rounded again.
#[inline(always)]
pub(crate) fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    let too_big = f64::from(nearest).abs() > value.abs();
    let inexact = too_big | (f64::from(nearest).abs() < value.abs());
    f32::from_bits((nearest.to_bits() - u32::from(too_big)) | u32::from(inexact))
}

/// The sum, with its last bit set if anything was lost, so that it can be rounded again. It must not overflow.
#[inline(always)]
pub(super) fn sum_to_odd(a: f32, b: f32) -> f32 {
    let nearest = a + b;
    let part_of_b = nearest - a;
    let lost = (a - (nearest - part_of_b)) + (b - part_of_b);
    // With an infinite or NaN term `lost` is a NaN, which this comparison rejects.
    let is_inexact = lost.abs() > 0.0;
    let too_big = (lost.to_bits() ^ nearest.to_bits()) >> 31;
    if is_inexact { f32::from_bits(nearest.to_bits().wrapping_sub(too_big) | 1) } else { nearest }
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn every_f16_and_every_midpoint_converts_as_the_half_crate_says() {
        for bits in (0..=u16::MAX).filter(|&bits| !f16::from_bits(bits).is_nan()) {
            let value = widen_f16(bits.into());
            assert_eq!(value.to_bits(), f16::from_bits(bits).to_f32().to_bits());
            let midpoint = value.midpoint(widen_f16(u32::from(bits) + 1));
            for near in [value, midpoint.next_down(), midpoint, midpoint.next_up()] {
                assert_eq!(narrow_f16(near), u32::from(f16::from_f32(near).to_bits()), "{near}");
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4096, ..Default::default() })]
        #[test]
        fn a_product_and_a_sum_of_f16_are_rounded_once(halves: [[u16; 3]; 64]) {
            for [a, b, c] in halves.map(|three| three.map(|bits| widen_f16(bits.into()))) {
                let in_f64 = round_to_odd(f64::from(a) * f64::from(b) + f64::from(c));
                let found = sum_to_odd(a * b, c);
                prop_assert!(narrow_f16(found) == narrow_f16(in_f64) || found.is_nan() && in_f64.is_nan());
            }
        }

        #[test]
        fn any_f32_narrows_as_the_half_crate_says(bits: u32) {
            let value = f32::from_bits(bits);
            prop_assert_eq!(narrow_f16(value), u32::from(f16::from_f32(value).to_bits()));
            prop_assert_eq!(narrow_bf16(value), u32::from(bf16::from_f32(value).to_bits()));
        }
    }
}

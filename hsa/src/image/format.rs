//! The formats that images can have, which are ROCr's.

use aqlrt::kfd_sys::image::Select::{One, W, X, Y, Z, Zero};
use aqlrt::kfd_sys::image::{Format, Number};
use half::f16;

use super::{HSA_EXT_IMAGE_GEOMETRY_1DB, HSA_EXT_IMAGE_GEOMETRY_2DDEPTH};

const HSA_EXT_IMAGE_CHANNEL_ORDER_A: u32 = 0;
const HSA_EXT_IMAGE_CHANNEL_ORDER_R: u32 = 1;
const HSA_EXT_IMAGE_CHANNEL_ORDER_RG: u32 = 3;
const HSA_EXT_IMAGE_CHANNEL_ORDER_RA: u32 = 5;
const HSA_EXT_IMAGE_CHANNEL_ORDER_RGB: u32 = 6;
const HSA_EXT_IMAGE_CHANNEL_ORDER_RGBA: u32 = 8;
const HSA_EXT_IMAGE_CHANNEL_ORDER_BGRA: u32 = 9;
const HSA_EXT_IMAGE_CHANNEL_ORDER_ARGB: u32 = 10;
const HSA_EXT_IMAGE_CHANNEL_ORDER_SRGBA: u32 = 14;
const HSA_EXT_IMAGE_CHANNEL_ORDER_INTENSITY: u32 = 16;
const HSA_EXT_IMAGE_CHANNEL_ORDER_LUMINANCE: u32 = 17;
const HSA_EXT_IMAGE_CHANNEL_ORDER_DEPTH: u32 = 18;
const HSA_EXT_IMAGE_CHANNEL_TYPE_SNORM_INT8: u32 = 0;
const HSA_EXT_IMAGE_CHANNEL_TYPE_SNORM_INT16: u32 = 1;
const HSA_EXT_IMAGE_CHANNEL_TYPE_UNORM_INT8: u32 = 2;
const HSA_EXT_IMAGE_CHANNEL_TYPE_UNORM_INT16: u32 = 3;
const HSA_EXT_IMAGE_CHANNEL_TYPE_UNORM_SHORT_555: u32 = 5;
const HSA_EXT_IMAGE_CHANNEL_TYPE_UNORM_SHORT_565: u32 = 6;
const HSA_EXT_IMAGE_CHANNEL_TYPE_UNORM_SHORT_101010: u32 = 7;
const HSA_EXT_IMAGE_CHANNEL_TYPE_SIGNED_INT8: u32 = 8;
const HSA_EXT_IMAGE_CHANNEL_TYPE_SIGNED_INT16: u32 = 9;
const HSA_EXT_IMAGE_CHANNEL_TYPE_SIGNED_INT32: u32 = 10;
const HSA_EXT_IMAGE_CHANNEL_TYPE_UNSIGNED_INT8: u32 = 11;
const HSA_EXT_IMAGE_CHANNEL_TYPE_UNSIGNED_INT16: u32 = 12;
const HSA_EXT_IMAGE_CHANNEL_TYPE_UNSIGNED_INT32: u32 = 13;
const HSA_EXT_IMAGE_CHANNEL_TYPE_HALF_FLOAT: u32 = 14;
const HSA_EXT_IMAGE_CHANNEL_TYPE_FLOAT: u32 = 15;
const HSA_EXT_IMAGE_CAPABILITY_READ_ONLY: u32 = 1;
const HSA_EXT_IMAGE_CAPABILITY_WRITE_ONLY: u32 = 2;
const HSA_EXT_IMAGE_CAPABILITY_READ_WRITE: u32 = 4;

c_struct! {
    hsa_ext_image_format_t: 8 {
        0 channel_type: u32,
        4 channel_order: u32,
    }
}

impl hsa_ext_image_format_t {
    /// Four channels of its type, and their kind of number.
    fn channels(self) -> Option<(&'static [u32], Number)> {
        Some(match self.channel_type {
            HSA_EXT_IMAGE_CHANNEL_TYPE_SNORM_INT8 => (&[8; 4], Number::Snorm),
            HSA_EXT_IMAGE_CHANNEL_TYPE_SNORM_INT16 => (&[16; 4], Number::Snorm),
            HSA_EXT_IMAGE_CHANNEL_TYPE_UNORM_INT8 => (&[8; 4], Number::Unorm),
            HSA_EXT_IMAGE_CHANNEL_TYPE_UNORM_INT16 => (&[16; 4], Number::Unorm),
            HSA_EXT_IMAGE_CHANNEL_TYPE_SIGNED_INT8 => (&[8; 4], Number::Sint),
            HSA_EXT_IMAGE_CHANNEL_TYPE_SIGNED_INT16 => (&[16; 4], Number::Sint),
            HSA_EXT_IMAGE_CHANNEL_TYPE_SIGNED_INT32 => (&[32; 4], Number::Sint),
            HSA_EXT_IMAGE_CHANNEL_TYPE_UNSIGNED_INT8 => (&[8; 4], Number::Uint),
            HSA_EXT_IMAGE_CHANNEL_TYPE_UNSIGNED_INT16 => (&[16; 4], Number::Uint),
            HSA_EXT_IMAGE_CHANNEL_TYPE_UNSIGNED_INT32 => (&[32; 4], Number::Uint),
            HSA_EXT_IMAGE_CHANNEL_TYPE_HALF_FLOAT => (&[16; 4], Number::Float),
            HSA_EXT_IMAGE_CHANNEL_TYPE_FLOAT => (&[32; 4], Number::Float),
            _ => return None,
        })
    }

    /// A format whose three colours share one number.
    fn packed(self, is_buffer: bool) -> Option<Format> {
        let channels: &[u32] = match self.channel_type {
            HSA_EXT_IMAGE_CHANNEL_TYPE_UNORM_SHORT_555 if !is_buffer => &[5, 5, 5, 1],
            HSA_EXT_IMAGE_CHANNEL_TYPE_UNORM_SHORT_565 if !is_buffer => &[5, 6, 5],
            HSA_EXT_IMAGE_CHANNEL_TYPE_UNORM_SHORT_101010 => &[10, 10, 10, 2],
            _ => return None,
        };
        Some(Format { channels, number: Number::Unorm, selects: [Z, Y, X, One] })
    }

    /// What the GPU takes it for, if an image of that geometry can have it.
    pub fn in_hardware(self, geometry: u32) -> Option<Format> {
        let (order, is_buffer) = (self.channel_order, geometry == HSA_EXT_IMAGE_GEOMETRY_1DB);
        if geometry >= HSA_EXT_IMAGE_GEOMETRY_2DDEPTH && order != HSA_EXT_IMAGE_CHANNEL_ORDER_DEPTH {
            return None;
        }
        if order == HSA_EXT_IMAGE_CHANNEL_ORDER_RGB {
            return self.packed(is_buffer);
        }
        let (channels, mut number) = self.channels()?;
        let (bits, is_integer) = (channels[0], matches!(number, Number::Sint | Number::Uint));
        let (count, selects) = match order {
            HSA_EXT_IMAGE_CHANNEL_ORDER_A => (1, [Zero, Zero, Zero, X]),
            HSA_EXT_IMAGE_CHANNEL_ORDER_R => (1, [X, Zero, Zero, One]),
            HSA_EXT_IMAGE_CHANNEL_ORDER_RG => (2, [X, Y, Zero, One]),
            HSA_EXT_IMAGE_CHANNEL_ORDER_RA => (2, [X, Zero, Zero, Y]),
            HSA_EXT_IMAGE_CHANNEL_ORDER_RGBA => (4, [X, Y, Z, W]),
            HSA_EXT_IMAGE_CHANNEL_ORDER_BGRA if bits == 8 => (4, [Z, Y, X, W]),
            HSA_EXT_IMAGE_CHANNEL_ORDER_ARGB if bits == 8 => (4, [Y, Z, W, X]),
            HSA_EXT_IMAGE_CHANNEL_ORDER_SRGBA if (bits, number) == (8, Number::Unorm) && !is_buffer => {
                number = Number::Srgb;
                (4, [X, Y, Z, W])
            }
            HSA_EXT_IMAGE_CHANNEL_ORDER_INTENSITY if !is_integer => (1, [X; 4]),
            HSA_EXT_IMAGE_CHANNEL_ORDER_LUMINANCE if !is_integer => (1, [X, X, X, One]),
            HSA_EXT_IMAGE_CHANNEL_ORDER_DEPTH
                if matches!((bits, number), (16, Number::Unorm) | (32, Number::Float)) =>
            {
                (1, [X, Zero, Zero, Zero])
            }
            _ => return None,
        };
        Some(Format { channels: &channels[..count], number, selects })
    }

    pub fn capabilities(self, geometry: u32) -> u32 {
        let separate = HSA_EXT_IMAGE_CAPABILITY_READ_ONLY | HSA_EXT_IMAGE_CAPABILITY_WRITE_ONLY;
        match self.channel_order {
            _ if self.in_hardware(geometry).is_none() => 0,
            HSA_EXT_IMAGE_CHANNEL_ORDER_SRGBA => HSA_EXT_IMAGE_CAPABILITY_READ_ONLY,
            HSA_EXT_IMAGE_CHANNEL_ORDER_DEPTH => separate,
            _ => separate | HSA_EXT_IMAGE_CAPABILITY_READ_WRITE,
        }
    }

    /// How many components a colour for it has.
    pub fn components(self) -> usize {
        if self.channel_order == HSA_EXT_IMAGE_CHANNEL_ORDER_DEPTH { 1 } else { 4 }
    }
}

pub fn to_srgb(linear: f64) -> f64 {
    if linear < 0.0031308 { 12.92 * linear } else { 1.055 * linear.powf(1.0 / 2.4) - 0.055 }
}

pub fn from_srgb(value: f64) -> f64 {
    if value <= 0.04045 { value / 12.92 } else { ((value + 0.055) / 1.055).powf(2.4) }
}

/// The bytes of a texel of some colour, whose components are floats or integers as the format's are.
pub fn texel(format: Format, colour: &[u32]) -> Vec<u8> {
    let (mut texel, mut shift) = (0u128, 0);
    for (&bits, channel) in format.channels.iter().zip([X, Y, Z, W]) {
        let word = format
            .selects
            .iter()
            .zip(colour)
            .find(|(select, _)| **select == channel)
            .map_or(0, |(_, word)| *word);
        let (value, most) = (f64::from(f32::from_bits(word)), (1i64 << bits) - 1);
        let scaled =
            |value: f64, least, most: i64| (value.clamp(least, 1.0) * most as f64).round_ties_even() as i64;
        let field = match format.number {
            Number::Srgb if channel != W => scaled(to_srgb(value), 0.0, most),
            Number::Unorm | Number::Srgb => scaled(value, 0.0, most),
            Number::Snorm => scaled(value, -1.0, most / 2),
            Number::Uint => most.min(word.into()),
            Number::Sint => i64::from(word.cast_signed()).clamp(-most / 2 - 1, most / 2),
            Number::Float if bits == 16 => f16::from_f64(value).to_bits().into(),
            Number::Float => word.into(),
        };
        texel |= ((field & most) as u128) << shift;
        shift += bits;
    }
    texel.to_le_bytes()[..format.bytes() as usize].into()
}

//! The formats of texels in memory, and their conversion to and from registers.

use crate::alu::{narrow_f16, widen_f16};
use crate::isa::Family;
use crate::lanes::{bits, signed_bits};
use crate::memory::Exception;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Number {
    Unorm,
    Snorm,
    Uscaled,
    Sscaled,
    Uint,
    Sint,
    Float,
    Srgb,
}
use Number::*;

const FIXED: &[Number] = &[Unorm, Snorm, Uscaled, Sscaled, Uint, Sint];
const ANY: &[Number] = &[Unorm, Snorm, Uscaled, Sscaled, Uint, Sint, Float];
const WIDE: &[Number] = &[Uint, Sint, Float];

/// The bits of each channel from the lowest up, and the kinds of number. Then gfx9's data format, and the number of
/// the first kind on gfx10 and on later GPUs.
const FORMATS: &[(&[u32], &[Number], [u32; 3])] = &[
    (&[8], FIXED, [1, 1, 1]),
    (&[16], ANY, [2, 7, 7]),
    (&[8, 8], FIXED, [3, 14, 14]),
    (&[32], WIDE, [4, 20, 20]),
    (&[16, 16], ANY, [5, 23, 23]),
    (&[10, 10, 10, 2], FIXED, [9, 50, 36]),
    (&[8, 8, 8, 8], FIXED, [10, 56, 42]),
    (&[32, 32], WIDE, [11, 62, 48]),
    (&[16, 16, 16, 16], ANY, [12, 65, 51]),
    (&[32, 32, 32], WIDE, [13, 72, 58]),
    (&[32, 32, 32, 32], WIDE, [14, 75, 61]),
    (&[8, 8, 8, 8], &[Srgb], [10, 130, 66]),
    (&[5, 6, 5], &[Unorm], [16, 133, 68]),
    (&[5, 5, 5, 1], &[Unorm], [17, 134, 69]),
];

/// Where one of red, green, blue and alpha comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Selected {
    Zero,
    One,
    Channel(usize),
}

#[derive(Clone, Copy)]
pub(crate) struct Format {
    channels: &'static [u32],
    number: Number,
    pub selected: [Selected; 4],
}

impl Format {
    /// On gfx9 `code` has the data format in its low 6 bits and the kind of number above. `selectors` are the
    /// resource's four `DST_SEL` fields.
    pub fn new(family: Family, code: u32, selectors: u32) -> Result<Self, Exception> {
        let number_in = |numbers: &[Number], codes: [u32; 3]| match family {
            Family::Gfx9 => {
                let kind = [Unorm, Snorm, Uscaled, Sscaled, Uint, Sint, Float, Srgb]
                    .into_iter()
                    .zip([0, 1, 2, 3, 4, 5, 7, 9])
                    .find(|&(_, number)| codes[0] | number << 6 == code);
                kind.map(|(kind, _)| kind).filter(|kind| numbers.contains(kind))
            }
            _ => numbers.get(code.checked_sub(codes[(family as usize).min(2)])? as usize).copied(),
        };
        let (channels, number) = FORMATS
            .iter()
            .find_map(|&(channels, numbers, codes)| Some((channels, number_in(numbers, codes)?)))
            .ok_or(Exception::NotEmulated("a compressed, depth-stencil or unknown format of texel"))?;
        let mut selected = [Selected::Zero; 4];
        for (index, each) in (0..).zip(&mut selected) {
            *each = match bits(selectors, 3 * index, 3) as usize {
                0 => Selected::Zero,
                1 => Selected::One,
                code @ 4.. if code - 4 < channels.len() => Selected::Channel(code - 4),
                _ => return Err(Exception::NotEmulated("a channel that the image's format does not have")),
            };
        }
        Ok(Self { channels, number, selected })
    }

    pub fn bytes(self) -> u32 {
        self.channels.iter().sum::<u32>() / 8
    }

    pub fn is_integer(self) -> bool {
        matches!(self.number, Uint | Sint)
    }

    /// The hardware only reads these.
    pub fn is_srgb(self) -> bool {
        self.number == Srgb
    }

    fn first_bit(self, channel: usize) -> u32 {
        self.channels[..channel].iter().sum()
    }

    /// The bits of a texel that hold a channel.
    pub fn mask(self, channel: usize) -> u128 {
        !(u128::MAX << self.channels[channel]) << self.first_bit(channel)
    }

    /// For each channel in memory, the component that a store takes it from.
    pub fn stored(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.channels.len()).filter_map(move |channel| {
            Some((channel, self.selected.iter().position(|&each| each == Selected::Channel(channel))?))
        })
    }

    /// The red, green, blue and alpha of a texel, as registers hold them.
    pub fn decode(self, texel: u128) -> [u32; 4] {
        self.selected.map(|selected| match selected {
            Selected::Zero => 0,
            Selected::One if self.is_integer() => 1,
            Selected::One => 1f32.to_bits(),
            Selected::Channel(channel) => {
                self.decode_channel(channel, (texel >> self.first_bit(channel)) as u32)
            }
        })
    }

    fn decode_channel(self, channel: usize, word: u32) -> u32 {
        let width = self.channels[channel];
        let (unsigned, signed) = (bits(word, 0, width), signed_bits(word, 0, width));
        let most = f64::from(u32::MAX >> (32 - width));
        let fraction = f64::from(unsigned) / most;
        let value = match self.number {
            Uint => return unsigned,
            Sint => return signed as u32,
            Float if width == 32 => return unsigned,
            Float => return widen_f16(unsigned).to_bits(),
            Srgb if channel < 3 && fraction <= 0.04045 => fraction / 12.92,
            Srgb if channel < 3 => ((fraction + 0.055) / 1.055).powf(2.4),
            Unorm | Srgb => fraction,
            Snorm => (f64::from(signed) / (most / 2.0).floor()).max(-1.0),
            Uscaled => unsigned.into(),
            Sscaled => signed.into(),
        };
        (value as f32).to_bits()
    }

    /// The texel that a store makes of some components. Values that do not fit are limited.
    pub fn encode(self, components: [u32; 4]) -> u128 {
        self.stored().fold(0, |texel, (channel, component)| {
            let (word, width) = (components[component], self.channels[channel]);
            let (value, most) = (f64::from(f32::from_bits(word)), i64::from(u32::MAX >> (32 - width)));
            let encoded = match self.number {
                Uint => i64::from(word).min(most),
                Sint => i64::from(word.cast_signed()).clamp(!(most / 2), most / 2),
                Float if width == 32 => word.into(),
                Float => narrow_f16(f32::from_bits(word)).into(),
                Unorm | Srgb => (value.clamp(0.0, 1.0) * most as f64).round_ties_even() as i64,
                Snorm => (value.clamp(-1.0, 1.0) * (most / 2) as f64).round_ties_even() as i64,
                Uscaled => (value as i64).clamp(0, most),
                Sscaled => (value as i64).clamp(!(most / 2), most / 2),
            };
            texel | ((encoded & most) as u128) << self.first_bit(channel)
        })
    }

    /// A component as half a register holds it.
    pub fn narrow(self, word: u32) -> u32 {
        if self.is_integer() { word & 0xffff } else { narrow_f16(f32::from_bits(word)) }
    }

    pub fn widen(self, half: u32) -> u32 {
        match self.number {
            Uint => half,
            Sint => signed_bits(half, 0, 16) as u32,
            _ => widen_f16(half).to_bits(),
        }
    }
}

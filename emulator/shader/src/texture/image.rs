//! Image resources of one level in a linear layout. Any bit that asks for more is an error.

use super::format::Format;
use crate::isa::{Family, Isa};
use crate::lanes::bits;
use crate::memory::Exception;
use crate::operation::Shape;

const TYPE_1D: u32 = 8;
const TYPE_2D: u32 = 9;
const TYPE_3D: u32 = 10;
const TYPE_1D_ARRAY: u32 = 12;
const TYPE_2D_ARRAY: u32 = 13;
const TILED: &str = "a tiled image, as ROCr makes them and aqlrt's HSA library does not";

/// The bits of each word that are modelled or only tune a cache. The border's swizzle means nothing for a black one.
fn known_bits(family: Family) -> [u32; 8] {
    let (first, second, third, fourth, fifth) = match family {
        Family::Gfx9 => (0x3ff0_00ff, 0x7fff_ffff, 0xf000_0fff, u32::MAX, 0),
        Family::Gfx10 => (0xdff0_00ff, 0x8fff_cfff, 0xfe00_0fff, 0x3fff, 7 << 20),
        Family::Gfx11 => (0xcff0_60ff, 0x0fff_cfff, 0xfe00_0fff, 0x3fff, 7 << 20),
        Family::Gfx12 => (0xc1fe_00ff, 0x3fff_ffff, 0xfe00_0fff, 0xffff, 7 << 20),
    };
    [u32::MAX, first, second, third, fourth, fifth, 0, 0]
}

/// The coordinates that a gfx9 instruction has, by the fourth word of its resource.
pub(super) fn shape_of(word: u32, has_layer: bool) -> Shape {
    match (word >> 28, has_layer) {
        (TYPE_1D_ARRAY, true) => Shape::Lines,
        (TYPE_1D | TYPE_1D_ARRAY, _) => Shape::Line,
        (TYPE_3D, _) | (TYPE_2D_ARRAY, true) => Shape::Planes,
        _ => Shape::Plane,
    }
}

pub(super) struct Image {
    base: u64,
    pub format: Format,
    /// The width, the height, and the depth or number of layers.
    pub sizes: [u32; 3],
    /// How many of those axes a sampler filters along.
    pub axes: usize,
    row_bytes: u64,
    slice_bytes: u64,
}

impl Image {
    pub fn new(isa: &Isa, words: [u32; 8]) -> Result<Self, Exception> {
        let (family, kind) = (isa.family, words[3] >> 28);
        let (axes, is_layered) = match kind {
            TYPE_1D | TYPE_2D => (1 + usize::from(kind == TYPE_2D), false),
            TYPE_3D => (3, true),
            TYPE_1D_ARRAY | TYPE_2D_ARRAY => (1 + usize::from(kind == TYPE_2D_ARRAY), true),
            ..TYPE_1D => return Err(Exception::BadDescriptor("registers that hold no image resource")),
            _ => return Err(Exception::NotEmulated("a cube or multisampled image")),
        };
        if bits(words[3], 20, 5) != 0 {
            return Err(Exception::NotEmulated(TILED));
        }
        if words.iter().zip(known_bits(family)).any(|(word, known)| word & !known != 0) {
            return Err(Exception::NotEmulated(
                "an image with mipmaps, compression or a first layer other than 0",
            ));
        }
        if family == Family::Gfx10 && words[2] >> 31 == 0 {
            return Err(Exception::BadDescriptor("an image resource without RESOURCE_LEVEL"));
        }
        let split_width = |high_bits| bits(words[1], 30, 2) | bits(words[2], 0, high_bits) << 2;
        let (code, width, height, depth) = match family {
            Family::Gfx9 => (bits(words[1], 20, 10), bits(words[2], 0, 14), 14, bits(words[4], 0, 13)),
            Family::Gfx10 | Family::Gfx11 => (bits(words[1], 20, 9), split_width(12), 14, words[4]),
            Family::Gfx12 => (bits(words[1], 17, 8), split_width(14), 16, words[4]),
        };
        let format = Format::new(family, code, words[3])?;
        let height = if axes == 1 { 0 } else { bits(words[2], 14, height) };
        let sizes = [width, height, if is_layered { depth } else { 0 }].map(|last| last + 1);

        // From gfx10.3 an image of one layer has its pitch in place of the depth. The rest is from AMD's address
        // library: `HwlComputeSurfaceInfoLinear`, and `Gfx12Lib::GetMipOffset`.
        let stated = match family {
            Family::Gfx9 => Some(bits(words[4], 13, 16)),
            _ => (!is_layered && !isa.name.starts_with("gfx101") && depth > width).then_some(depth),
        };
        let (texel_bytes, unit) =
            (u64::from(format.bytes()), if family == Family::Gfx12 { 128 } else { 256 });
        let least = u64::from(sizes[0]) * texel_bytes;
        let row_bytes = stated.map_or(least.next_multiple_of(unit), |last| u64::from(last + 1) * texel_bytes);
        if row_bytes < least || !row_bytes.is_multiple_of(unit) || !texel_bytes.is_power_of_two() {
            return Err(Exception::BadDescriptor("an image whose rows are too short or not aligned"));
        }
        let base = u64::from(words[0]) << 8 | u64::from(bits(words[1], 0, 8)) << 40;
        let slice_bytes = row_bytes.next_multiple_of(256) * u64::from(sizes[1]);
        Ok(Self { base, format, sizes, axes, row_bytes, slice_bytes })
    }

    /// The address of a texel, unless it lies outside.
    pub fn locate(&self, position: [i64; 3]) -> Option<u64> {
        let [x, y, z] = position.map(i64::cast_unsigned);
        let is_inside = [x, y, z].into_iter().zip(self.sizes).all(|(index, size)| index < size.into());
        is_inside.then(|| {
            self.base + z * self.slice_bytes + y * self.row_bytes + x * u64::from(self.format.bytes())
        })
    }
}

//! The descriptors through which kernels use images and samplers, as ROCr's image managers fill them in.
//!
//! Every image here is linear, and has one level.

use crate::GfxVersion;

/// The alignment of an image's address. A row pitch that is a multiple of it suits every GPU.
pub const ALIGNMENT: u64 = 256;

/// Whether a GPU has image instructions.
pub const fn has_images(gfx: GfxVersion) -> bool {
    !gfx.is_multi_die_family()
}

/// How a channel's bits are read. The values are gfx9's `NUM_FORMAT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    /// From 0 to 1.
    Unorm = 0,
    /// From -1 to 1.
    Snorm = 1,
    /// An unsigned integer.
    Uint = 4,
    /// A signed integer.
    Sint = 5,
    /// A float of 16 or 32 bits.
    Float = 7,
    /// From 0 to 1, with sRGB's gamma in all but the fourth channel.
    Srgb = 9,
}

/// Where a kernel's red, green, blue or alpha comes from. The values are those of `DST_SEL`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Select {
    /// It is 0.
    Zero = 0,
    /// It is 1.
    One = 1,
    /// The channel in the lowest bits.
    X = 4,
    /// The second channel.
    Y = 5,
    /// The third.
    Z = 6,
    /// The fourth.
    W = 7,
}

/// The format of a texel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    /// The bits of each channel, from the lowest up.
    pub channels: &'static [u32],
    /// How they are read.
    pub number: Number,
    /// Red, green, blue and alpha.
    pub selects: [Select; 4],
}

impl Format {
    /// The size of a texel.
    pub fn bytes(self) -> u64 {
        u64::from(self.channels.iter().sum::<u32>() / 8)
    }

    /// gfx9's `DATA_FORMAT`, or a later GPU's `FORMAT`.
    fn code(self, gfx: GfxVersion) -> Option<u32> {
        // For gfx9, and then the first of a run of kinds of number on gfx10 and on later GPUs.
        let codes = match (self.channels, self.number) {
            ([8, 8, 8, 8], Number::Srgb) => [10, 130, 66],
            (_, Number::Srgb) => return None,
            ([8], _) => [1, 1, 1],
            ([16], _) => [2, 7, 7],
            ([8, 8], _) => [3, 14, 14],
            ([32], _) => [4, 20, 20],
            ([16, 16], _) => [5, 23, 23],
            ([10, 10, 10, 2], _) => [9, 50, 36],
            ([8, 8, 8, 8], _) => [10, 56, 42],
            ([32, 32], _) => [11, 62, 48],
            ([16, 16, 16, 16], _) => [12, 65, 51],
            ([32, 32, 32, 32], _) => [14, 75, 61],
            ([5, 6, 5], Number::Unorm) => [16, 133, 68],
            ([5, 5, 5, 1], Number::Unorm) => [17, 134, 69],
            _ => return None,
        };
        let place_in_run = match (self.number, self.channels[0]) {
            (Number::Srgb, _) => 0,
            (Number::Float, 32) => 2,
            (Number::Float, 16) => 6,
            (Number::Float, _) => return None,
            (number, 32) => (number as u32).checked_sub(Number::Uint as u32)?,
            (number, _) => number as u32,
        };
        Some(if gfx.major == 9 {
            codes[0]
        } else {
            codes[if gfx.major == 10 { 1 } else { 2 }] + place_in_run
        })
    }

    fn select_bits(self) -> u32 {
        self.selects.iter().rev().fold(0, |bits, &select| bits << 3 | select as u32)
    }

    /// `BC_SWIZZLE`, which puts the border's alpha where the format has it.
    fn border_swizzle(self) -> u32 {
        use Select::{X, Y};
        match self.selects {
            [X, X, X, X] | [X, Y, ..] => 0,
            [_, _, Y, X] => 2,
            [.., X] => 3,
            [X, ..] => 1,
            [_, X, ..] => 5,
            [_, _, X, _] => 4,
            _ => 0,
        }
    }
}

/// The kinds of image. The values are those of a descriptor's `TYPE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Geometry {
    /// A row that is used through buffer instructions, with no sampler.
    Buffer = 0,
    /// A row.
    Line = 8,
    /// Rows.
    Plane = 9,
    /// Planes, between which a sampler filters.
    Volume = 10,
    /// Layers of one row each.
    Lines = 12,
    /// Layers of one plane each.
    Planes = 13,
}

/// An image, wherever it lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Image {
    /// Its kind.
    pub geometry: Geometry,
    /// Its texels.
    pub format: Format,
    /// Its width, its height, and its depth or number of layers. An unused dimension is 1 or 0.
    pub sizes: [u32; 3],
    /// The bytes from one row to the next.
    pub row_bytes: u64,
}

impl Image {
    /// An image with the GPU's default row pitch.
    pub fn new(gfx: GfxVersion, geometry: Geometry, format: Format, sizes: [u32; 3]) -> Self {
        let mut image = Self { geometry, format, sizes, row_bytes: u64::from(sizes[0]) * format.bytes() };
        let unit = if image.states_pitch(gfx) { ALIGNMENT } else { image.row_unit(gfx) };
        image.row_bytes = image.row_bytes.next_multiple_of(unit);
        image
    }

    /// The same image with another row pitch, if this GPU's descriptor can express that pitch.
    pub fn with_rows(self, gfx: GfxVersion, row_bytes: u64) -> Option<Self> {
        let most_texels = if matches!(gfx.major, 10 | 11) { 1 << 14 } else { 1 << 16 };
        let texels = u64::from(self.sizes[0])..=most_texels;
        let can_be_stated = self.states_pitch(gfx)
            && row_bytes.is_multiple_of(self.row_unit(gfx))
            && texels.contains(&(row_bytes / self.format.bytes()));
        (can_be_stated || row_bytes == self.row_bytes).then_some(Self { row_bytes, ..self })
    }

    fn row_unit(self, gfx: GfxVersion) -> u64 {
        match self.geometry {
            Geometry::Buffer => 1,
            _ if gfx.major >= 12 => ALIGNMENT / 2,
            _ => ALIGNMENT,
        }
    }

    /// Whether it has a depth or layers.
    pub fn is_layered(self) -> bool {
        matches!(self.geometry, Geometry::Volume | Geometry::Lines | Geometry::Planes)
    }

    /// gfx10.1 has no field for the pitch, and later GPUs keep it in the depth field.
    fn states_pitch(self, gfx: GfxVersion) -> bool {
        self.geometry != Geometry::Buffer
            && (gfx.major == 9 || (gfx.major, gfx.minor) >= (10, 3) && !self.is_layered())
    }

    /// The bytes from one plane or layer to the next. On gfx12 they are as if rows were aligned as on the other GPUs
    /// (`Gfx12Lib::GetMipOffset` in AMD's address library).
    pub fn slice_bytes(self) -> u64 {
        let row = if self.is_layered() { self.row_bytes.next_multiple_of(ALIGNMENT) } else { self.row_bytes };
        row * u64::from(self.sizes[1].max(1))
    }

    /// Its size in memory.
    pub fn bytes(self) -> u64 {
        self.slice_bytes() * u64::from(self.sizes[2].max(1))
    }

    /// Its descriptor at an address, unless the GPU lacks its format.
    pub fn descriptor(self, gfx: GfxVersion, address: u64) -> Option<[u32; 8]> {
        let Self { geometry, format, sizes: [width, height, depth], row_bytes } = self;
        let (code, number, texel_bytes) = (format.code(gfx)?, format.number as u32, format.bytes() as u32);
        let resource_level = u32::from(gfx.major == 10);
        if geometry == Geometry::Buffer {
            let code = if gfx.major == 9 { number | code << 3 } else { code };
            // ROCr gives bytes where records are meant, so what lies past the last texel is not cut off.
            let records = width.saturating_mul(texel_bytes);
            let last = format.select_bits() | code << 12 | (texel_bytes & 3) << 21 | resource_level << 24;
            return Some([
                address as u32,
                (address >> 32) as u32 & 0xffff | texel_bytes << 16,
                records,
                last,
                0,
                0,
                0,
                0,
            ]);
        }
        let (low, high) = ((address >> 8) as u32, (address >> 40) as u32 & 0xff);
        let [last_column, last_row, last_slice] = [width, height.max(1), depth.max(1)].map(|size| size - 1);
        let (pitch, kind) =
            ((row_bytes / format.bytes()) as u32 - 1, format.select_bits() | (geometry as u32) << 28);
        if gfx.major == 9 {
            let sizes = last_column | (height.wrapping_sub(1) & 0x3fff) << 14;
            let rest = last_slice | pitch << 13 | format.border_swizzle() << 29;
            return Some([low, high | code << 20 | number << 26, sizes, kind, rest, 0, 0, 0]);
        }
        let second = high | code << if gfx.major >= 12 { 17 } else { 20 } | last_column << 30;
        let sizes = last_column >> 2 | last_row << 14 | resource_level << 31;
        let rest = if self.states_pitch(gfx) { pitch } else { last_slice };
        Some([low, second, sizes, kind | format.border_swizzle() << 25, rest, 0, 0, 0])
    }
}

/// What a sampler does past an image's edge. The values are those of `CLAMP_X`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    /// The image repeats.
    Wrap = 0,
    /// It repeats, every other time mirrored.
    Mirror = 1,
    /// Its last texel repeats.
    Clamp = 2,
    /// All is transparent black.
    Border = 6,
}

/// The descriptor of a sampler, whose coordinates run from 0 to 1 if it `is_normalised`.
pub fn sampler(gfx: GfxVersion, edges: [Edge; 3], is_normalised: bool, is_linear: bool) -> [u32; 4] {
    const HIGHEST_LEVEL: u32 = 4095;
    let edges = edges.iter().rev().fold(0, |bits, &edge| bits << 3 | edge as u32);
    let filters = u32::from(is_linear) << 20 | u32::from(is_linear) << 22;
    [
        edges | u32::from(!is_normalised) << 15,
        HIGHEST_LEVEL << if gfx.major >= 12 { 13 } else { 12 },
        filters,
        0,
    ]
}

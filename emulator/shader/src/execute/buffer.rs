//! Buffer resources: their addressing and range checks.

use super::memory::Location;
use crate::isa::Family;
use crate::lanes::{bit, bits, join};
use crate::wave::Wave;

/// What an access is checked against.
#[derive(Clone, Copy)]
enum Check {
    Never,
    Always,
    /// The offset and the scalar offset together, against the size in bytes.
    Bytes,
    /// The index, against the number of records.
    Index,
    /// The index, and the offset against the stride.
    IndexAndStride,
}

pub(crate) struct Buffer {
    pub base: u64,
    stride: u32,
    records: u32,
    /// The bytes that one index keeps together, and how many indices take turns, as powers of two.
    swizzle: Option<(u32, u32)>,
    adds_lane: bool,
    check: Check,
    scalar_offset: u32,
}

impl Buffer {
    /// The resource in the four scalar registers from `first`, as an instruction with these operands sees it.
    pub fn new(wave: &Wave, first: u8, family: Family, indexed: bool, scalar_offset: u32) -> Self {
        let words = [0, 1, 2, 3].map(|index| wave.scalar(first.wrapping_add(index)));
        let (stride, records, adds_lane) = (bits(words[1], 16, 14), words[2], bit(words[3], 23));
        let element = match family {
            Family::Gfx9 | Family::Gfx10 => 2 * bits(words[1], 31, 1),
            Family::Gfx11 | Family::Gfx12 => [0, 2, 3, 4][bits(words[1], 30, 2) as usize],
        };
        let swizzle = (element != 0).then_some((element, 3 + bits(words[3], 21, 2)));
        let check = match (family, bits(words[3], 28, 2)) {
            (Family::Gfx9, _) if adds_lane && !indexed => Check::Never,
            // With no data format, the resource is unbound.
            (Family::Gfx9, _) if !adds_lane && bits(words[3], 15, 4) == 0 => Check::Always,
            (Family::Gfx9, _) if stride == 0 || !indexed => Check::Bytes,
            (Family::Gfx9, _) if swizzle.is_none() => Check::Index,
            (Family::Gfx9, _) | (_, 0) => Check::IndexAndStride,
            (_, 1) => Check::Index,
            (_, 2) if records == 0 => Check::Always,
            (_, 2) => Check::Never,
            _ if swizzle.is_some() && stride != 0 => Check::IndexAndStride,
            _ => Check::Bytes,
        };
        Self {
            base: join(words[0], bits(words[1], 0, 16)),
            stride,
            records,
            swizzle,
            adds_lane,
            check,
            scalar_offset,
        }
    }

    /// The size that scalar loads are checked against.
    pub fn bytes(&self) -> u64 {
        u64::from(self.records) * u64::from(self.stride.max(1))
    }

    /// The address of offset 0, if the bytes before `end` are all in range and in a row, for an access with no index.
    #[inline(never)]
    pub fn start_of_plain_bytes(
        wave: &Wave,
        family: Family,
        (first, scalar_offset): (u8, u32),
        end: u64,
    ) -> Option<u64> {
        let buffer = Self::new(wave, first, family, false, scalar_offset);
        let is_plain = buffer.swizzle.is_none() && !buffer.adds_lane && end <= 1 << 32;
        match buffer.locate(0, 0, end - 1, 1) {
            Location::Global(last) if is_plain => Some(last - (end - 1)),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn locate(&self, lane: usize, index: u32, offset: u64, size: u32) -> Location {
        let index = index.wrapping_add(if self.adds_lane { lane as u32 } else { 0 });
        let end = offset + u64::from(size);
        let outside = match self.check {
            Check::Never => false,
            Check::Always => true,
            Check::Bytes => end + u64::from(self.scalar_offset) > self.records.into(),
            Check::Index => index >= self.records,
            Check::IndexAndStride => index >= self.records || end > self.stride.into(),
        };
        if outside {
            return Location::Nowhere;
        }
        let Some((element, indices)) = self.swizzle else {
            let record = u64::from(index) * u64::from(self.stride);
            return Location::Global(self.base + u64::from(self.scalar_offset) + record + offset);
        };
        let offset = offset as u32;
        let row = (index >> indices).wrapping_mul(self.stride).wrapping_add(offset >> element << element);
        let within = bits(index, 0, indices) << element | bits(offset, 0, element);
        let address =
            self.base + u64::from((row << indices).wrapping_add(within).wrapping_add(self.scalar_offset));
        if self.adds_lane { Location::Scratch(address) } else { Location::Global(address) }
    }
}

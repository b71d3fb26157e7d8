//! The commonest loads and stores, done for a whole wave at once.
//!
//! Each first checks that it applies. If not, it has changed nothing, and `memory` goes lane by lane. If so, it
//! announces the same ranges as that would, reads the same words in the same order, and leaves the same result.

mod lds;

use std::array::from_fn;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Machine;
use super::announce::include;
use super::memory::{Location, loaded};
use crate::Access;
use crate::lanes::{Register, Width, join, lanes_in};
use crate::memory::Exception;
use crate::operation::{Action, Address, MemoryOp, ScalarMemoryOp};
use crate::simd::Avx2;
use crate::wave::Wave;
use crate::wave::vector::SOURCES;

/// Lanes whose addresses are further apart than this take the general path, so that offsets fit 32 bits.
const MAX_SPREAD: u32 = 1 << 30;

impl Machine<'_> {
    /// Gives `None` if the access is not of a kind that is done here.
    #[inline(always)]
    pub(super) fn access_whole_wave(
        &mut self,
        wave: &mut Wave,
        op: &MemoryOp,
    ) -> Option<Result<(), Exception>> {
        let simd = self.simd.filter(|_| wave.exec() != 0)?;
        match wave.width {
            Width::Wave32 => self.access_lanes::<32>(simd, wave, op),
            Width::Wave64 => self.access_lanes::<64>(simd, wave, op),
        }
    }

    #[inline(always)]
    fn access_lanes<const LANES: usize>(
        &mut self,
        simd: Avx2,
        wave: &mut Wave,
        op: &MemoryOp,
    ) -> Option<Result<(), Exception>> {
        match (op.address, &op.action) {
            (
                Address::Lds { vector, scalar },
                Action::Load { bytes: 4.., .. } | Action::Store { bytes: 4.., .. },
            ) => {
                let base = wave.word(scalar) & 0xffff;
                simd.run(
                    #[inline(always)]
                    || lds::access::<LANES>(simd, self.lds, wave, op, (vector, base)).map(Ok),
                )
            }
            (Address::Global { .. } | Address::Flat(_), Action::Load { .. }) => simd.run(
                #[inline(always)]
                || self.load_global::<LANES>(simd, wave, op),
            ),
            _ => None,
        }
    }

    /// Gives the register with the low word of each lane's address, and what is added to it in every active lane.
    #[inline(always)]
    fn common_origin<const LANES: usize>(
        &self,
        simd: Avx2,
        wave: &mut Wave,
        op: &MemoryOp,
    ) -> Option<(u16, u64)> {
        let (vector, base, offset) = match op.address {
            Address::Global { vector, base: Some(base) } => (vector, wave.pair(base), op.offset),
            Address::Global { vector, base: None } => {
                (vector, join(0, uniform_word::<LANES>(simd, wave, vector + 1)?), op.offset)
            }
            Address::Flat(vector) if !self.launch.isa.ignores_flat_offset => {
                let (high, dispatch) =
                    (uniform_word::<LANES>(simd, wave, vector + 1)?, &self.launch.dispatch);
                let mut apertures = [dispatch.lds_aperture, dispatch.scratch_aperture].into_iter().flatten();
                if apertures.any(|base| base >> 32 == high.into()) {
                    return None;
                }
                (vector, join(0, high), op.offset)
            }
            _ => return None,
        };
        Some((vector, base.wrapping_add_signed(offset.into())))
    }

    /// A load whose lanes all read one mapping, so that none can fault.
    #[inline(always)]
    fn load_global<const LANES: usize>(
        &mut self,
        simd: Avx2,
        wave: &mut Wave,
        op: &MemoryOp,
    ) -> Option<Result<(), Exception>> {
        let Action::Load { bytes, signed, field } = op.action else { return None };
        let (vector, origin) = self.common_origin::<LANES>(simd, wave, op)?;
        let mut offsets = *active_words::<LANES>(wave, vector);
        let lowest = offsets.iter().fold(u32::MAX, |lowest, &offset| lowest.min(offset));
        let highest = offsets.iter().fold(0, |highest, &offset| offset.max(highest));
        if highest - lowest > MAX_SPREAD {
            return None;
        }
        let first_byte = origin.wrapping_add(lowest.into());
        let (start, skipped) = (first_byte & !7, first_byte as u32 % 8);
        let count = (skipped + (highest - lowest) + bytes).div_ceil(8);
        let words = self.memory.words(start, count as usize, Access::Read)?;
        offsets.iter_mut().for_each(|offset| *offset = *offset - lowest + skipped);

        // A bit for each lane that the next one follows directly, and for each that it follows or overlaps.
        let (mut adjoined, mut continued) = (0, 0);
        for (first, eight) in (0..).step_by(8).zip(offsets.as_chunks().0) {
            let next = offsets.get(first + 8).copied().unwrap_or(u32::MAX);
            let [exactly, at_most] = simd.steps_of(bytes, *eight, next);
            adjoined |= u64::from(exactly) << first;
            continued |= u64::from(at_most) << first;
        }
        if self.memory.is_observed {
            self.list_runs(start, &offsets, bytes, !continued & wave.width.mask());
            if let Err(veto) = self.announce_ranges(&op.action, op.coherence) {
                return Some(Err(veto));
            }
        }

        let (mut reader, exec) = (Reader { words, last: (usize::MAX, 0) }, wave.exec());
        let registers = &mut wave.vectors[op.destination.into()..];
        match bytes {
            4 => reader.load_dword(&offsets, (exec, adjoined), &mut registers[0]),
            8 => reader.load_dwords::<2, LANES>(&offsets, exec, registers),
            12 => reader.load_dwords::<3, LANES>(&offsets, exec, registers),
            16 => reader.load_dwords::<4, LANES>(&offsets, exec, registers),
            _ => {
                let (mut values, sram_ecc) = (registers[0].clone(), self.launch.dispatch.sram_ecc);
                let raw: [u32; LANES] = from_fn(
                    #[inline(always)]
                    |lane| reader.read(offsets[lane], bytes),
                );
                for (word, value) in values.0.iter_mut().zip(raw) {
                    *word = loaded(*word, value, (bytes, signed, field), sram_ecc);
                }
                registers[0].merge(wave.width, &values, exec, u32::MAX);
            }
        }
        Some(Ok(()))
    }

    /// A scalar load of whole dwords from one mapping.
    #[inline(always)]
    pub(super) fn load_scalars(
        &mut self,
        wave: &mut Wave,
        op: &ScalarMemoryOp,
        address: u64,
        bytes: u32,
    ) -> Option<Result<(), Exception>> {
        let skipped = address as u32 % 8;
        let words = self.memory.words(address & !7, (skipped + bytes).div_ceil(8) as usize, Access::Read)?;
        if let Err(veto) =
            self.announce_pieces((&op.action, op.coherence), [Location::Global(address)], bytes)
        {
            return Some(Err(veto));
        }
        let mut reader = Reader { words, last: (usize::MAX, 0) };
        for dword in 0..bytes / 4 {
            wave.set(op.data.wrapping_add(dword as u8), reader.read(skipped + 4 * dword, 4).into(), false);
        }
        self.memory.finish(false);
        Some(Ok(()))
    }

    /// Replaces `self.ranges`. A lane that starts within the bytes of the lane before, or at their end, always joins
    /// that lane's range, so each run of such lanes is added as one piece.
    #[inline(always)]
    fn list_runs<const LANES: usize>(
        &mut self,
        start: u64,
        offsets: &[u32; LANES],
        bytes: u32,
        last_lanes: u64,
    ) {
        self.ranges.clear();
        let mut first = 0;
        for last in lanes_in(last_lanes) {
            let (from, to) = (offsets[first % LANES], offsets[last % LANES] + bytes);
            include(self.ranges, Location::Global(start + u64::from(from)), to - from);
            first = last + 1;
        }
    }
}

/// A register in which each inactive lane repeats the active one before it, or else the first active one.
#[inline(always)]
fn active_words<const LANES: usize>(wave: &mut Wave, mut register: u16) -> &[u32; LANES] {
    if wave.exec() != u64::MAX >> (64 - LANES) {
        register = copy_active_words(wave, register);
    }
    wave.vector(register).0.first_chunk().expect("a register has every lane")
}

/// Gives the register that holds the copy.
#[inline(never)]
fn copy_active_words(wave: &mut Wave, register: u16) -> u16 {
    let (mut words, exec) = (wave.vector(register).clone(), wave.exec());
    let mut latest = words.0[usize::from(wave.first_lane())];
    for (lane, word) in words.0[..wave.width.lanes()].iter_mut().enumerate() {
        latest = std::hint::select_unpredictable(exec >> lane & 1 != 0, *word, latest);
        *word = latest;
    }
    *wave.vector_mut(SOURCES[0]) = words;
    SOURCES[0]
}

/// What every active lane of a register holds, if that is the same.
#[inline(always)]
fn uniform_word<const LANES: usize>(simd: Avx2, wave: &mut Wave, register: u16) -> Option<u32> {
    let first = wave.vector(register).0[usize::from(wave.first_lane())];
    let mut differences = *active_words::<LANES>(wave, register);
    differences.iter_mut().for_each(|word| *word ^= first);
    simd.all_lack(u32::MAX, differences.as_chunks().0).then_some(first)
}

/// Reads global memory. Like [`Memory`](crate::memory::Memory), it makes consecutive reads of one word into one.
struct Reader<'a> {
    words: &'a [AtomicU64],
    /// The index and value of the word that was last read.
    last: (usize, u64),
}

impl Reader<'_> {
    #[inline(always)]
    fn word(&mut self, index: usize) -> u64 {
        if self.last.0 != index {
            self.last = (index, self.words[index].load(Ordering::Acquire));
        }
        self.last.1
    }

    /// At least `size` bytes, with anything above them.
    #[inline(always)]
    fn read(&mut self, offset: u32, size: u32) -> u32 {
        let (index, shift) = (offset as usize / 8, offset % 8 * 8);
        let low = self.word(index) >> shift;
        (if shift + 8 * size > 64 { low | self.word(index + 1) << (64 - shift) } else { low }) as u32
    }

    /// Eight dwords in a row.
    #[inline(always)]
    fn read_row(&mut self, offset: u32) -> [u32; 8] {
        let (index, shift) = (offset as usize / 8, offset % 8 * 8);
        let first = self.word(index);
        let [b, c, d] = self.words[index + 1..].first_chunk().expect("the row lies within the words");
        let mut row =
            [first, b.load(Ordering::Acquire), c.load(Ordering::Acquire), d.load(Ordering::Acquire)];
        self.last = (index + 3, row[3]);
        if shift != 0 {
            let next = [row[1], row[2], row[3], self.word(index + 4)];
            for (word, next) in row.iter_mut().zip(next) {
                *word = *word >> shift | next << (64 - shift);
            }
        }
        bytemuck::cast(row)
    }

    #[inline(always)]
    fn load_dword<const LANES: usize>(
        &mut self,
        offsets: &[u32; LANES],
        (exec, adjoined): (u64, u64),
        register: &mut Register,
    ) {
        let eights = offsets.as_chunks::<8>().0.iter().zip(register.0.as_chunks_mut::<8>().0);
        for (index, (offsets, values)) in eights.enumerate() {
            let active = (exec >> (8 * index)) as u8;
            if active == u8::MAX && adjoined >> (8 * index) & 0x7f == 0x7f {
                *values = self.read_row(offsets[0]);
            } else {
                for lane in lanes_in(active.into()) {
                    values[lane % 8] = self.read(offsets[lane % 8], 4);
                }
            }
        }
    }

    #[inline(always)]
    fn load_dwords<const DWORDS: usize, const LANES: usize>(
        &mut self,
        offsets: &[u32; LANES],
        exec: u64,
        registers: &mut [Register],
    ) {
        let registers: &mut [Register; DWORDS] = registers.first_chunk_mut().expect("the file has room");
        for lane in lanes_in(exec) {
            let offset = offsets[lane % LANES];
            if offset.is_multiple_of(8) {
                for (pair, index) in registers.chunks_mut(2).zip(offset as usize / 8..) {
                    let word = self.word(index);
                    for (register, shift) in pair.iter_mut().zip([0, 32]) {
                        register.0[lane] = (word >> shift) as u32;
                    }
                }
            } else {
                for (dword, register) in (0..).zip(&mut *registers) {
                    register.0[lane] = self.read(offset + 4 * dword, 4);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests;

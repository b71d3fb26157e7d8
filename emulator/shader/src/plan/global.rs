//! Steps for vector loads from global memory whose lanes all read one mapping, so that none can fault.
//!
//! Each first checks that it applies. If so, the observer hears of the same bytes as on the general path. Lanes in a
//! row that read one address get one value.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Planner;
use super::transfer::{
    Halves, Narrow, active_words, all_words, are_all, are_in_rows, exec, extremes, gather, has_all_lanes,
    word_of,
};
use crate::bus::LINE_BYTES;
use crate::execute::{Buffer, Location, Machine, include};
use crate::lanes::{join, lanes_in};
use crate::operation::{Action, Address, MemoryOp};
use crate::simd::Simd;
use crate::slot::{Slot, Words};
use crate::step::Flow;
use crate::wave::{Uniform, Wave, vector};
use crate::{Access, Coherence, Effect, WaveEvent};

/// Lanes whose addresses are further apart than this take the general path, so that offsets fit 32 bits.
const MAX_SPREAD: u32 = 1 << 30;
/// A load that stays within so many lines copies them, and then reads the copy.
const NEAR_LINES: usize = 32;
/// Room for those, or for the bytes of each lane of any load.
pub(crate) type Staging = [[u32; 8]; 2 * NEAR_LINES];

/// What is added to each lane's 32 bits to give its address, apart from the constant offset.
#[derive(Clone, Copy)]
enum Base {
    Scalars(u8),
    /// The next vector register has the high word.
    Global,
    /// Likewise, but that may be an aperture's.
    Flat,
    Buffer {
        resource: u8,
        offset: Uniform,
    },
}

#[derive(Clone, Copy)]
struct Load {
    base: Base,
    address: Halves,
    offset: i32,
    destination: Halves,
    coherence: Coherence,
    bytes: u8,
}

impl Planner<'_> {
    pub(super) fn global_load<const LANES: usize>(&mut self, op: &MemoryOp) -> Option<()> {
        let Action::Load { bytes, signed, field } = op.action else { return None };
        let (address, base) = match op.address {
            Address::Global { vector, base } => (vector, base.map_or(Base::Global, Base::Scalars)),
            Address::Flat(vector) if !self.launch.isa.ignores_flat_offset => (vector, Base::Flat),
            Address::Buffer { resource, index: None, offset, scalar } if op.offset >= 0 => {
                (offset.unwrap_or(vector::ZERO), Base::Buffer { resource, offset: Uniform::of(scalar)? })
            }
            _ => return None,
        };
        let (offset, coherence) = (op.offset, op.coherence);
        let [address, destination] = [address, op.destination].map(Slot::halves);
        let load = Load { base, address, offset, destination, coherence, bytes: bytes as u8 };
        match bytes {
            4 => self.load_dwords::<LANES, 1>(load),
            8 => self.load_dwords::<LANES, 2>(load),
            12 => self.load_dwords::<LANES, 3>(load),
            16 => self.load_dwords::<LANES, 4>(load),
            _ => self.load_narrow::<LANES>(load, Narrow::new(bytes, signed, field)),
        }
        Some(())
    }

    fn load_narrow<const LANES: usize>(&mut self, load: Load, narrow: Narrow) {
        let both = (load, narrow);
        self.push(
            #[inline(always)]
            move |simd: Simd, wave: &mut Wave, machine: &mut Machine| {
                simd.run(
                    (wave, machine, &both),
                    #[inline(always)]
                    |simd, wave, machine, (load, narrow)| {
                        let mut offsets = [0; LANES];
                        let (flow, length) = load.stage(simd, wave, machine, &mut offsets);
                        if flow == Flow::Next {
                            let (staged, sram_ecc) = (
                                &bytemuck::bytes_of(machine.staging)[..length],
                                machine.launch.dispatch.sram_ecc,
                            );
                            narrow.gather(simd, (staged, &offsets), (wave, load.destination), sram_ecc);
                        }
                        flow
                    },
                )
            },
        );
    }

    fn load_dwords<const LANES: usize, const DWORDS: usize>(&mut self, load: Load) {
        self.push(
            #[inline(always)]
            move |simd: Simd, wave: &mut Wave, machine: &mut Machine| {
                let mut is_in_rows = has_all_lanes::<LANES>(wave);
                for &slot in &load.address[..LANES / 32] {
                    is_in_rows = is_in_rows && are_in_rows(simd, wave.vectors.at(slot, 0), 4 * DWORDS as u32);
                }
                if is_in_rows {
                    return simd.run(
                        (wave, machine, &load),
                        #[inline(always)]
                        |simd, wave, machine, load| {
                            load.rows::<LANES, DWORDS>(simd, wave, machine).unwrap_or(Flow::General)
                        },
                    );
                }
                simd.run(
                    (wave, machine, &load),
                    #[inline(always)]
                    |simd, wave, machine, load| {
                        let mut offsets = [0; LANES];
                        let (flow, length) = load.stage(simd, wave, machine, &mut offsets);
                        if flow == Flow::Next {
                            let staged = &bytemuck::bytes_of(machine.staging)[..length];
                            gather::<LANES, DWORDS>(simd, (staged, &offsets), (wave, load.destination, 0));
                        }
                        flow
                    },
                )
            },
        );
    }
}

impl Load {
    /// What is added to each lane's 32 bits, if that is the same for all. `end` is where those end for the highest lane.
    #[inline(always)]
    fn origin<const LANES: usize>(
        &self,
        simd: Simd,
        wave: &Wave,
        machine: &Machine,
        end: u64,
    ) -> Option<u64> {
        let base = match self.base {
            Base::Scalars(first) => wave.pair(first),
            Base::Global | Base::Flat => {
                let words = active_words::<LANES>(simd, wave, self.address, 1);
                let (high, dispatch) = (words[0], &machine.launch.dispatch);
                let is_in = |aperture: Option<u64>| aperture.is_some_and(|base| base >> 32 == high.into());
                let is_local = matches!(self.base, Base::Flat)
                    && (is_in(dispatch.lds_aperture) || is_in(dispatch.scratch_aperture));
                if is_local || !are_all(simd, &words, high) {
                    return None;
                }
                join(0, high)
            }
            Base::Buffer { resource, offset } => {
                let operands = (resource, offset.read(wave));
                Buffer::start_of_plain_bytes(
                    wave,
                    machine.launch.isa.family,
                    operands,
                    end + self.offset as u64,
                )?
            }
        };
        Some(base.wrapping_add_signed(self.offset.into()))
    }

    /// A load by every lane, in which each eight lanes read neighbouring bytes.
    #[inline(always)]
    fn rows<const LANES: usize, const DWORDS: usize>(
        &self,
        simd: Simd,
        wave: &mut Wave,
        machine: &mut Machine,
    ) -> Option<Flow> {
        let (row_bytes, mut starts) = (32 * DWORDS as u64, [0; 8]);
        let (starts, mut lowest, mut highest) = (&mut starts[..LANES / 8], u64::MAX, 0);
        for (eight, start) in starts.iter_mut().enumerate() {
            *start = wave.vectors.at(self.address[eight / 4], 0)[8 * eight % 32].into();
            (lowest, highest) = (lowest.min(*start), highest.max(*start));
        }
        // Otherwise the lanes of a row may have wrapped.
        let end = Some(highest + row_bytes).filter(|&end| end <= 1 << 32)?;
        let origin = self.origin::<LANES>(simd, wave, machine, end)?;
        let first_word = origin.wrapping_add(lowest) & !7;
        let count = origin.wrapping_add(end).wrapping_sub(first_word).div_ceil(8);
        let words = machine.memory.words(first_word, count as usize, Access::Read)?;

        let (mut from, mut passes) = (starts[0], true);
        for (eight, &start) in starts.iter().enumerate() {
            let next = starts.get(eight + 1).copied().unwrap_or(u64::MAX);
            if next != start + row_bytes {
                let run = origin.wrapping_add(from)..origin.wrapping_add(start + row_bytes);
                (from, passes) = (next, passes && machine.passes_run(self.coherence, &run));
            }
        }
        if !passes && self.announce(wave, machine, origin) != Flow::Next {
            return Some(Flow::Vetoed);
        }

        for (starts, slot) in starts.as_chunks::<4>().0.iter().zip(self.destination) {
            let mut values = [[[0; 8]; 4]; DWORDS];
            for (eight, &start) in starts.iter().enumerate() {
                let offset = origin.wrapping_add(start).wrapping_sub(first_word) as usize;
                let row = simd.load_shared::<DWORDS>(words, offset);
                let columns = simd.transpose::<DWORDS>(
                    #[inline(always)]
                    |lane| row.as_flattened().as_chunks().0[lane],
                );
                for (values, column) in values.iter_mut().zip(columns) {
                    values[eight] = column;
                }
            }
            for (later, values) in values.iter().enumerate() {
                *wave.vectors.at_mut(slot, later) = simd.whole(bytemuck::cast(*values));
            }
        }
        machine.memory.forget_untouched();
        Some(Flow::Next)
    }

    /// Copies what the lanes read to the machine's staging area, and sets their offsets into that. Also says how many
    /// of its bytes those can reach.
    #[inline(always)]
    fn stage<const LANES: usize>(
        &self,
        simd: Simd,
        wave: &Wave,
        machine: &mut Machine,
        offsets: &mut [u32; LANES],
    ) -> (Flow, usize) {
        // All sizes of load share this.
        simd.run(
            (self, wave, (machine, offsets)),
            #[inline(always)]
            |simd, load, wave, (machine, offsets)| {
                load.try_to_stage(simd, wave, machine, offsets).unwrap_or((Flow::General, 0))
            },
        )
    }

    #[inline(always)]
    fn try_to_stage<const LANES: usize>(
        &self,
        simd: Simd,
        wave: &Wave,
        machine: &mut Machine,
        offsets: &mut [u32; LANES],
    ) -> Option<(Flow, usize)> {
        let (bytes, exec) = (u32::from(self.bytes), exec::<LANES>(wave));
        let [first, last] = [exec.trailing_zeros(), exec.checked_ilog2()?];
        let guess =
            (word_of::<LANES>(wave, self.address, 0, first), word_of::<LANES>(wave, self.address, 0, last));
        let mut distances = active_words::<LANES>(simd, wave, self.address, 0);
        let (lowest, highest) = extremes(simd, &distances, guess);
        if highest - lowest > MAX_SPREAD {
            return None;
        }
        let origin = self.origin::<LANES>(simd, wave, machine, u64::from(highest) + u64::from(bytes))?;
        let (first_byte, line_bytes) = (origin.wrapping_add(lowest.into()), LINE_BYTES as u32);
        let (first_line, skipped) = (first_byte & !(LINE_BYTES - 1), first_byte as u32 % line_bytes);
        let line_count = (skipped + (highest - lowest) + bytes).div_ceil(line_bytes) as usize;
        let words = machine.memory.words(first_line, 8 * line_count, Access::Read)?;
        distances.iter_mut().for_each(|distance| *distance = *distance - lowest + skipped);
        *offsets = distances;
        machine.memory.forget_untouched();

        if line_count > NEAR_LINES {
            let flow = self.announce(wave, machine, origin);
            if flow == Flow::Next {
                stage_each_lane(words, (offsets, exec), bytes, machine.staging);
            }
            return Some((flow, size_of::<Staging>()));
        }
        let line_of = |distance: u32| 1u32.wrapping_shl(distance / line_bytes);
        let lines = distances
            .iter()
            .fold(0, |lines, &distance| lines | line_of(distance) | line_of(distance + bytes - 1));
        if !machine.passes(self.coherence, first_line, lines)
            && self.announce(wave, machine, origin) != Flow::Next
        {
            return Some((Flow::Vetoed, 0));
        }
        for (line, place) in machine.staging.as_chunks_mut().0[..line_count].iter_mut().enumerate() {
            *place = simd.load_shared::<2>(words, LINE_BYTES as usize * line);
        }
        Some((Flow::Next, (LINE_BYTES as usize * line_count).next_multiple_of(size_of::<Words>())))
    }

    /// Tells the observer the exact bytes.
    #[inline(never)]
    fn announce(&self, wave: &Wave, machine: &mut Machine, origin: u64) -> Flow {
        if !machine.memory.is_observed {
            return Flow::Next;
        }
        let (mut ranges, words) = (std::mem::take(machine.ranges), all_words::<64>(wave, self.address, 0));
        ranges.clear();
        for lane in lanes_in(wave.exec()) {
            include(
                &mut ranges,
                Location::Global(origin.wrapping_add(words[lane].into())),
                self.bytes.into(),
            );
        }
        let flow = machine.announce_load(self.coherence, &ranges);
        *machine.ranges = ranges;
        flow
    }
}

/// Gives each active lane two or three words of the staging area, and changes all the offsets to point there.
#[inline(never)]
fn stage_each_lane(
    words: &[AtomicU64],
    (offsets, exec): (&mut [u32], u64),
    bytes: u32,
    staging: &mut Staging,
) {
    let mut last = (usize::MAX, 0);
    for (lane, (offset, place)) in offsets.iter_mut().zip(staging).enumerate() {
        let (first, end) = (*offset as usize / 8, (*offset + bytes).div_ceil(8) as usize);
        *offset = 32 * lane as u32 + *offset % 8;
        if exec >> lane & 1 == 0 {
            continue;
        }
        for (index, place) in (first..end).zip(place.as_chunks_mut().0) {
            if last.0 != index {
                last = (index, words[index].load(Ordering::Acquire));
            }
            *place = [last.1 as u32, (last.1 >> 32) as u32];
        }
    }
}

impl Machine<'_> {
    /// Whether the observer needs to know no more of a load than the lines that it touches.
    #[inline(always)]
    fn passes(&self, coherence: Coherence, first_line: u64, lines: u32) -> bool {
        !self.memory.is_observed
            || coherence == Coherence::Workgroup && self.memory.bus.pass_load(first_line, lines)
    }

    /// [`passes`](Self::passes) for at most 1 KiB in a row.
    #[inline(always)]
    pub(super) fn passes_run(&self, coherence: Coherence, run: &Range<u64>) -> bool {
        let further_lines = (run.end - 1) / LINE_BYTES - run.start / LINE_BYTES;
        self.passes(coherence, run.start & !(LINE_BYTES - 1), (2 << further_lines) - 1)
    }

    #[inline(never)]
    pub(super) fn announce_load(&self, coherence: Coherence, ranges: &[Range<u64>]) -> Flow {
        let event = WaveEvent::Access { effect: Effect::Load, coherence, ranges };
        self.memory.announce(event).map_or(Flow::Vetoed, |()| Flow::Next)
    }
}

//! Moves between lanes.

use crate::isa::Family;
use crate::lanes::{Register, Width, bit, bits, join, lanes_in};
use crate::operation::{CrossLane, Pattern};
use crate::wave::Wave;

impl Family {
    /// gfx10 and gfx11 run a wave64 as two halves, and the LDS crossbar serves one at a time.
    pub(crate) fn crossbar_lanes(self, width: Width) -> usize {
        if matches!(self, Self::Gfx10 | Self::Gfx11) { 32 } else { width.lanes() }
    }
}

#[inline(never)]
pub(super) fn execute(wave: &mut Wave, op: &CrossLane, family: Family) {
    let (exec, lanes, reach) = (wave.exec(), wave.width.lanes(), family.crossbar_lanes(wave.width));
    let addressed = |wave: &Wave, address: u16, offset: u32, lane: usize| {
        lane & !(reach - 1) | (wave.vector(address).0[lane].wrapping_add(offset) as usize / 4) & (reach - 1)
    };
    match *op {
        CrossLane::Read { destination, source, lane } => {
            let lane = lane.map_or(exec.trailing_zeros(), |lane| wave.word(lane)) as usize % lanes;
            wave.set(destination, wave.vectors.lane(source, lane, false), false);
        }
        CrossLane::Write { destination, value, lane } => {
            let (lane, value) = (wave.word(lane) as usize % lanes, wave.word(value));
            wave.vector_mut(destination).0[lane] = value;
        }
        CrossLane::Gather { destination, source, pattern, fetch_inactive, zero_fill } => {
            let readable = if fetch_inactive { u64::MAX } else { exec };
            let moved = Gather { wave, destination, source, readable, zero_fill };
            let in_row = |lane: usize, selector: u64, other: bool| {
                (lane & !15 ^ usize::from(other) << 4) | selector as usize & 15
            };
            *wave.vector_mut(destination) = match pattern {
                Pattern::Addressed { address, offset } => {
                    moved.by(|lane| addressed(wave, address, offset, lane))
                }
                Pattern::Swizzle(control) => {
                    moved.by(|lane| lane & 32 | swizzle(control, lane as u32 % 32) as usize)
                }
                Pattern::Row { selectors: [low, high], other } => {
                    let selectors = join(wave.word(low), wave.word(high));
                    moved.by(|lane| in_row(lane, selectors >> (lane % 16 * 4), other))
                }
                Pattern::VariableRow { selectors, other } => {
                    moved.by(|lane| in_row(lane, wave.vectors.lane(selectors, lane, false), other))
                }
                Pattern::OtherHalf if lanes == 32 => return,
                Pattern::OtherHalf => moved.by(|lane| lane ^ 32),
            };
        }
        CrossLane::Scatter { destination, source, address, offset } => {
            let (mut result, width) = (Register::ZERO, wave.width);
            for lane in lanes_in(exec) {
                result.0[addressed(wave, address, offset, lane)] = wave.vector(source).0[lane];
            }
            wave.vector_mut(destination).merge(width, &result, exec, u32::MAX);
        }
        CrossLane::SwapRuns { registers: [first, second], run } => {
            let old = [first, second].map(|register| wave.vector(register).clone());
            for lane in lanes_in(exec) {
                let (to, from) = if lane & run == 0 { (second, &old[0]) } else { (first, &old[1]) };
                wave.vector_mut(to).0[lane] = from.0[lane ^ run];
            }
        }
    }
}

/// A move in which each active lane reads `source` in some other lane.
struct Gather<'a> {
    wave: &'a Wave,
    destination: u16,
    source: u16,
    /// The lanes that can be read.
    readable: u64,
    /// Whether a lane that addresses any other gets 0, instead of keeping its value.
    zero_fill: bool,
}

impl Gather<'_> {
    /// The destination's new value, where `origin` gives the lane that each lane reads.
    #[inline(always)]
    fn by(&self, origin: impl Fn(usize) -> usize) -> Register {
        let (mut result, source) =
            (self.wave.vector(self.destination).clone(), self.wave.vector(self.source));
        // With every lane active, every lane can be read.
        if self.wave.exec() == self.wave.width.mask() {
            result.update(self.wave.width, |lane, _| source.0[origin(lane) % 64]);
            return result;
        }
        for lane in lanes_in(self.wave.exec()) {
            let origin = origin(lane);
            if self.readable >> origin & 1 != 0 {
                result.0[lane] = source.0[origin];
            } else if self.zero_fill {
                result.0[lane] = 0;
            }
        }
        result
    }
}

/// Each 16 lanes hold, 64 bits at a time, a matrix with rows of 16 elements. Gives each lane a column.
pub(super) fn transpose(wave: &mut Wave, register: u16, size: usize) {
    let (rows, per_lane): ([u64; 64], _) =
        (std::array::from_fn(|lane| wave.vectors.lane(register, lane, true)), 64 / size);
    for lane in lanes_in(wave.exec()) {
        let element = |row: usize| {
            let index = 16 * row + lane % 16;
            rows[lane / 16 * 16 + index / per_lane] >> (index % per_lane * size) & !(u64::MAX << size)
        };
        let column = (0..per_lane).map(|row| element(row) << (row * size)).sum();
        wave.vectors.set_lane(register, lane, column, true);
    }
}

/// The lane, of 32, that `lane` reads under a `ds_swizzle_b32` control.
fn swizzle(control: u32, lane: u32) -> u32 {
    let (mask, amount) = (bits(control, 0, 5), bits(control, 5, 5));
    match control {
        0xe000.. => lane.reverse_bits() >> 27 >> mask.count_ones() | lane & mask,
        0xc000.. => {
            let rotated = if bit(control, 10) { lane + 32 - amount } else { lane + amount };
            lane & mask | rotated & !mask & 31
        }
        0x8000.. => lane & !3 | bits(control, lane % 4 * 2, 2),
        _ => (lane & mask | amount) ^ bits(control, 10, 5),
    }
}

//! Moves between lanes.

use crate::isa::Family;
use crate::lanes::{Register, bit, bits, join, lanes_in};
use crate::operation::{CrossLane, Pattern};
use crate::wave::Wave;

#[inline(never)]
pub(super) fn execute(wave: &mut Wave, op: &CrossLane, family: Family) {
    let (exec, lanes) = (wave.exec(), wave.width.lanes());
    // gfx10 and gfx11 run a wave64 as two halves, and the LDS crossbar serves one at a time.
    let reach = if matches!(family, Family::Gfx10 | Family::Gfx11) { 32 } else { lanes };
    let addressed = |wave: &Wave, address: u16, offset: u32, lane: usize| {
        lane / reach * reach + wave.vector(address).0[lane].wrapping_add(offset) as usize / 4 % reach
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
            let mut result = wave.vector(destination).clone();
            for lane in lanes_in(exec) {
                let in_row = |selector: u64, other: bool| {
                    (lane & !15 ^ usize::from(other) << 4) | selector as usize & 15
                };
                let origin = match pattern {
                    Pattern::Addressed { address, offset } => addressed(wave, address, offset, lane),
                    Pattern::Swizzle(control) => lane & 32 | swizzle(control, lane as u32 % 32) as usize,
                    Pattern::Row { selectors: [low, high], other } => {
                        in_row(join(wave.word(low), wave.word(high)) >> (lane % 16 * 4), other)
                    }
                    Pattern::VariableRow { selectors, other } => {
                        in_row(wave.vectors.lane(selectors, lane, false), other)
                    }
                    Pattern::OtherHalf if lanes == 32 => continue,
                    Pattern::OtherHalf => lane ^ 32,
                };
                if fetch_inactive || exec >> origin & 1 != 0 {
                    result.0[lane] = wave.vector(source).0[origin];
                } else if zero_fill {
                    result.0[lane] = 0;
                }
            }
            *wave.vector_mut(destination) = result;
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

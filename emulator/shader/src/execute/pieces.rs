//! Lists what each lane of a memory instruction touches, without touching it.

use super::Machine;
use super::memory::{Locate, Location};
use crate::inspect::FIRST_SCALAR;
use crate::lanes::lanes_in;
use crate::operation::{Action, Field, MemoryOp, Operation};
use crate::wave::Wave;
use crate::{Piece, Space};

/// The offset within a work-item's scratch of a byte of its wave's, in which the lanes' words take turns.
fn private_offset(wave: &Wave, address: u64) -> u64 {
    let (distance, lanes) = (address.wrapping_sub(wave.scratch.start), wave.width.lanes() as i64);
    // An offset below zero wraps at 32 bits, before or after it is spread out.
    let row = match i32::try_from(distance as i64).or(u32::try_from(distance).map(u32::cast_signed)) {
        Ok(distance) => i64::from(distance).div_euclid(4 * lanes) * 4,
        Err(_) => (distance / (4 * lanes as u64) * 4) as i32 as i64,
    };
    row as u64 | (distance % 4)
}

impl Machine<'_> {
    /// Replaces `self.pieces`.
    pub fn list_pieces(&mut self, wave: &mut Wave, operation: &Operation) {
        self.pieces.clear();
        match operation {
            Operation::Memory(op) => _ = self.with_addresses::<true>(wave, op),
            Operation::ScalarMemory(op) => {
                let (locate, bytes) = (self.scalar_addresses(wave, op), op.action.bytes());
                let lane = wave.first_lane();
                for byte in (0..bytes).step_by(4) {
                    let register = FIRST_SCALAR + u16::from(op.data.wrapping_add(byte as u8 / 4));
                    self.push_piece(
                        wave,
                        locate(byte, bytes.min(4)),
                        bytes.min(4),
                        (lane.into(), register, 0),
                    );
                }
            }
            Operation::Texture(op) => self.list_texels(wave, op),
            _ => {}
        }
    }

    #[inline(always)]
    pub(super) fn list_lanes(&mut self, wave: &Wave, op: &MemoryOp, locate: impl Locate) {
        let (bytes, words) = (op.action.bytes(), op.action.bytes().div_ceil(4) as u16);
        let (size, has_data) =
            (bytes.min(4), matches!(op.action, Action::Store { .. } | Action::Atomic { .. }));
        let shift = if let Action::Store { high_half, .. } = op.action {
            Field::half(high_half).first / 8
        } else {
            0
        };
        let is_for_all = matches!(op.action, Action::LoadTiles { .. }) && wave.exec() != 0;
        for (part, offset) in [Some(op.offset), op.second_offset].into_iter().flatten().enumerate() {
            let first = if has_data { op.data[part] } else { op.destination + part as u16 * words };
            for lane in lanes_in(if is_for_all { wave.width.mask() } else { wave.exec() }) {
                for word in 0..words {
                    let offset = offset + 4 * i32::from(word);
                    let location = locate(lane, offset, size);
                    if location.holds(size) {
                        self.push_piece(wave, location, size, (lane, first + word, shift));
                    } else {
                        for byte in 0..size {
                            let location = locate(lane, offset + byte as i32, 1);
                            self.push_piece(wave, location, 1, (lane, first + word, shift + byte));
                        }
                    }
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn push_piece(
        &mut self,
        wave: &Wave,
        location: Location,
        bytes: u32,
        (lane, register, first_byte): (usize, u16, u32),
    ) {
        let (space, address) = match location {
            Location::Global(address) => (Space::Global, address),
            Location::Lds(offset) => (Space::Lds, i64::from(offset.cast_signed()) as u64),
            Location::Scratch(address) => (Space::Scratch, private_offset(wave, address)),
            Location::Nowhere => return,
        };
        let (bytes, lane, first_byte) = (bytes as u8, lane as u8, first_byte as u8);
        self.pieces.push(Piece { address, value: 0, undefined: 0, space, bytes, lane, register, first_byte });
    }
}

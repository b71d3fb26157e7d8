//! DPP controls and the instructions that move data between lanes.

use super::Decoder;
use super::operand::VECTORS;
use super::vector::Fields;
use crate::alu::Type;
use crate::isa::Family;
use crate::lanes::{bit, bits};
use crate::operation::{CrossLane, Dpp, Pattern};

const DPP8: u32 = 233;
const DPP8_FETCH_INACTIVE: u32 = 234;
const DPP16: u32 = 250;

/// The lane that `lane` reads under a `dpp_ctrl` value. The outer `None` is for an undefined value.
fn origin(control: u32, lane: u32, family: Family) -> Option<Option<u32>> {
    let (row, column, amount) = (lane & !15, lane & 15, control & 15);
    Some(match (control, family) {
        (0x000..=0x0ff, _) => Some(lane & !3 | bits(control, lane % 4 * 2, 2)),
        (0x101..=0x10f, _) => (column + amount < 16).then(|| lane + amount),
        (0x111..=0x11f, _) => (column >= amount).then(|| lane - amount),
        (0x121..=0x12f, _) => Some(row | (column + 16 - amount) & 15),
        (0x130, Family::Gfx9) => (lane < 63).then(|| lane + 1),
        (0x134, Family::Gfx9) => Some((lane + 1) % 64),
        (0x138, Family::Gfx9) => lane.checked_sub(1),
        (0x13c, Family::Gfx9) => Some((lane + 63) % 64),
        (0x140, _) => Some(lane ^ 15),
        (0x141, _) => Some(lane ^ 7),
        (0x142, Family::Gfx9) => row.checked_sub(1),
        (0x143, Family::Gfx9) => (lane >= 32).then_some(31),
        (0x150..=0x15f, _) => Some(row | amount),
        (0x160..=0x16f, Family::Gfx10 | Family::Gfx11 | Family::Gfx12) => Some(lane ^ amount),
        _ => return None,
    })
}

impl Decoder {
    /// Reads the DPP word that follows `words` others, if the first source asks for one. Tells whether it
    /// is DPP16, whose word has source modifiers too.
    pub(super) fn add_dpp(&self, fields: &mut Fields, words: u8) -> Option<bool> {
        let (marker, word) = (fields.sources[0], self.words[usize::from(words)]);
        if !matches!(marker, DPP8 | DPP8_FETCH_INACTIVE | DPP16) {
            return Some(false);
        }
        self.sized(words + 1);
        let mut origins = Box::new([None; 64]);
        let mut enabled = 0;
        for (lane, slot) in (0..).zip(origins.iter_mut()) {
            let (from, on) = if marker == DPP16 {
                let on = bit(word, 28 + lane / 16) && bit(word, 24 + lane / 4 % 4);
                (origin(bits(word, 8, 9), lane, self.isa.family)?, on)
            } else {
                (Some(lane & !7 | bits(word, 8 + lane % 8 * 3, 3)), true)
            };
            *slot = from.map(|lane| lane as u8);
            enabled |= u64::from(on) << lane;
        }
        let (fetch_inactive, zero_fill) = if marker == DPP16 {
            (bit(word, 18), bit(word, 19))
        } else {
            (marker == DPP8_FETCH_INACTIVE, true)
        };
        fields.sources[0] = VECTORS + bits(word, 0, 8);
        fields.shuffle = Some(Dpp { source: 0, origins, enabled, fetch_inactive, zero_fill });
        Some(marker == DPP16)
    }

    pub(super) fn lane_move(&self, name: &str, fields: &Fields) -> Option<CrossLane> {
        let register = |index: usize| Some(fields.sources[index].checked_sub(VECTORS)? as u16);
        let word = |index: usize| self.operand(fields.sources[index], Type::Int32);
        let read = |lane| {
            Some(CrossLane::Read {
                destination: self.scalar_register(fields.destination),
                source: register(0)?,
                lane,
            })
        };
        let (destination, other) = (fields.destination as u16, name.contains('x'));
        let (pattern, controls) = match name {
            "readfirstlane_b32" => return read(None),
            "readlane_b32" => return read(Some(word(1)?)),
            "writelane_b32" => {
                return Some(CrossLane::Write { destination, value: word(0)?, lane: word(1)? });
            }
            "permlane16_swap_b32" | "permlane32_swap_b32" => {
                let run = if name.contains("16") { 16 } else { 32 };
                return Some(CrossLane::SwapRuns { registers: [destination, register(0)?], run });
            }
            "permlane16_b32" | "permlanex16_b32" => {
                (Pattern::Row { selectors: [word(1)?, word(2)?], other }, fields.op_sel)
            }
            "permlane16_var_b32" | "permlanex16_var_b32" => {
                (Pattern::VariableRow { selectors: register(1)?, other }, fields.op_sel)
            }
            "permlane64_b32" => (Pattern::OtherHalf, 1),
            _ => return None,
        };
        let (fetch_inactive, zero_fill) = (bit(controls, 0), bit(controls, 1));
        Some(CrossLane::Gather { destination, source: register(0)?, pattern, fetch_inactive, zero_fill })
    }
}

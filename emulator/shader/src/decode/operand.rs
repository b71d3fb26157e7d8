//! Operand numbers: registers, inline constants and literals.

use super::Decoder;
use crate::alu::{Type, narrow_f16};
use crate::isa::Family;
use crate::operation::{Condition, Operand};
use crate::wave::scalar;

pub(super) const LITERAL: u32 = 255;
/// The operand number of `v0`.
pub(super) const VECTORS: u32 = 256;

/// The last is 1/2π as the hardware has it.
const INLINE_FLOATS: [f64; 9] =
    [0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, f64::from_bits(0x3fc4_5f30_6dc9_c882)];

impl Decoder {
    /// The index of scalar register `number` as a destination.
    pub(super) fn scalar_register(&self, number: u32) -> u8 {
        match (number, self.isa.family) {
            (102 | 103, Family::Gfx9) => scalar::FLAT_SCRATCH + (number - 102) as u8,
            (124, Family::Gfx11 | Family::Gfx12) | (125, Family::Gfx9 | Family::Gfx10) | (128.., _) => {
                scalar::DISCARD
            }
            (125, _) => scalar::M0,
            _ => number as u8,
        }
    }

    /// Source operand `number`, for an instruction that reads it as `kind`.
    pub(super) fn operand(&self, number: u32, kind: Type) -> Option<Operand> {
        let integer =
            |value: i64| Operand::Constant(if kind.is_wide() { value as u64 } else { (value as u32).into() });
        Some(match number {
            _ if kind == Type::None => Operand::ZERO,
            0..128 => match self.scalar_register(number) {
                scalar::DISCARD => Operand::ZERO,
                register => Operand::Scalar(register),
            },
            128..=192 => integer(i64::from(number) - 128),
            193..=208 => integer(192 - i64::from(number)),
            235..=238 => Operand::Scalar(scalar::APERTURES + 2 * (number - 235) as u8),
            240..=248 => {
                let value = INLINE_FLOATS[number as usize - 240];
                match kind {
                    Type::F16 | Type::F16Pair => integer(narrow_f16(value as f32).into()),
                    Type::Bf16Pair => integer(((value as f32).to_bits() >> 16).into()),
                    _ if kind.is_wide() => Operand::Constant(value.to_bits()),
                    _ => integer((value as f32).to_bits().into()),
                }
            }
            251 => Operand::Condition(Condition::VccZero),
            252 => Operand::Condition(Condition::ExecZero),
            253 => Operand::Condition(Condition::Scc),
            LITERAL => {
                // Always the last word; `expect_literal` has counted it.
                let literal = self.words[usize::from(self.used.get()) - 1];
                match kind {
                    Type::F64 => Operand::Constant(u64::from(literal) << 32),
                    Type::Signed64 => integer(literal.cast_signed().into()),
                    _ => integer(literal.into()),
                }
            }
            VECTORS.. => Operand::Vector((number - VECTORS) as u16),
            _ => return None,
        })
    }

    /// Counts a literal after `words` words if any of the operand `numbers` asks for one.
    pub(super) fn expect_literal(&self, words: u8, numbers: &[u32]) {
        self.sized(words + u8::from(numbers.contains(&LITERAL)));
    }
}

//! The VOP3P encoding: packed maths, mixed precision and dot products.

use super::Decoder;
use super::operand::VECTORS;
use super::vector::Fields;
use crate::alu::{self, Type};
use crate::isa::Family;
use crate::lanes::bit;
use crate::operation::{Field, Operand, Operation, Source, VectorOp};
use crate::wave::vector;

/// For the low or the high result: which sources give it their high part, and which are negated.
#[derive(Clone, Copy)]
struct Selection {
    high: u32,
    negate: u32,
}

impl Decoder {
    pub(super) fn packed(&self) -> Option<Operation> {
        let name = self.name("vop3p", self.field(16, 7))?;
        let mut fields = self.long_fields()?;
        let low = Selection { high: self.field(11, 3), negate: self.field(61, 3) };
        let high = Selection { high: self.field(59, 2) | self.field(14, 1) << 2, negate: self.field(8, 3) };
        let op = match name.split_once('_')? {
            ("mfma" | "wmma", _) => {
                return self.matrix(name, &fields).map(|op| Operation::Matrix(Box::new(op)));
            }
            ("pk", name) => return self.both_halves(name, &fields, [low, high]).map(Operation::Pair),
            ("fma" | "mad", form) => self.mixed(&name[..3], form, fields, [low, high])?,
            ("accvgpr", direction) => {
                let number =
                    if direction == "read_b32" { &mut fields.sources[0] } else { &mut fields.destination };
                *number += u32::from(vector::ACCUMULATORS);
                let Fields { sources, destination, .. } = fields;
                self.vector_alu("mov_b32", Fields { sources, destination, ..Fields::default() }, 2)?
            }
            _ => self.dot(name, fields, [low, high])?,
        };
        Some(Operation::Vector(Box::new(op)))
    }

    /// `v_pk_fmac_f16`, which is in VOP2.
    pub(super) fn packed_accumulate(&self, mut fields: Fields) -> Option<Operation> {
        fields.sources[2] = VECTORS + fields.destination;
        // From gfx11 an inline constant serves both halves.
        let shared = self.isa.family >= Family::Gfx11 && (128..=248).contains(&fields.sources[0]);
        let selections = [0, 7 - u32::from(shared)].map(|high| Selection { high, negate: 0 });
        self.both_halves("fma_f16", &fields, selections).map(Operation::Pair)
    }

    fn both_halves(
        &self,
        name: &str,
        fields: &Fields,
        selections: [Selection; 2],
    ) -> Option<Box<[VectorOp; 2]>> {
        let [low, high] = [false, true].map(|upper| {
            let function = self.function(name, fields)?;
            let result = function.result;
            let [a, b, c] = [0, 1, 2].map(|index| {
                let kind = function.sources[index];
                // `v_pk_mov_b32` takes each result from its own source.
                let (index, selection) = if name == "mov_b32" {
                    (usize::from(upper), selections[0])
                } else {
                    (index, selections[usize::from(upper)])
                };
                let part = self.part(fields.sources[index], kind, bit(selection.high, index as u32))?;
                Some(part.with_signs(kind, false, bit(selection.negate, index as u32)))
            });
            let (step, field) =
                if result.is_narrow() { (0, Field::half(upper)) } else { (upper.into(), Field::WORD) };
            let op = VectorOp::new(function, [a?, b?, c?], Operand::Vector(fields.destination as u16 + step));
            let clamp = fields.clamp && result.is_float();
            Some(VectorOp { field, clamp, shuffle: fields.shuffle.clone(), ..op })
        });
        Some(Box::new([low?, high?]))
    }

    /// The low or the `high` part of a packed operand: half of a register, or one of two.
    fn part(&self, number: u32, kind: Type, high: bool) -> Option<Source> {
        let operand = self.operand(number, kind)?;
        Some(match operand {
            _ if !high => Source::plain(operand),
            _ if kind.is_narrow() => Source { field: Field::half(true), ..Source::plain(operand) },
            Operand::Vector(index) => Source::plain(Operand::Vector(index + 1)),
            Operand::Scalar(index) => Source::plain(Operand::Scalar(index + 1)),
            _ => Source::plain(Operand::ZERO),
        })
    }

    /// An f32 multiply-add whose operands may each be f16. The high selection says which, and holds `abs`.
    fn mixed(
        &self,
        operation: &str,
        form: &str,
        fields: Fields,
        [low, high]: [Selection; 2],
    ) -> Option<VectorOp> {
        let mut function = self.function(&format!("{operation}_f32"), &fields)?;
        let [a, b, c] = [0, 1, 2].map(|index| {
            let is_half = bit(high.high, index);
            let kind = if is_half { Type::F16 } else { Type::F32 };
            function.sources[index as usize] = kind;
            let part = self.part(fields.sources[index as usize], kind, is_half && bit(low.high, index))?;
            Some(part.with_signs(kind, bit(high.negate, index), bit(low.negate, index)))
        });
        let mut field = Field::WORD;
        if form != "mix_f32" {
            (function.result, field) = (Type::F16, Field::half(form == "mixhi_f16"));
        }
        let op = VectorOp::new(function, [a?, b?, c?], Operand::Vector(fields.destination as u16));
        Some(VectorOp { field, clamp: fields.clamp, shuffle: fields.shuffle, ..op })
    }

    fn dot(&self, name: &str, fields: Fields, [low, high]: [Selection; 2]) -> Option<VectorOp> {
        let function = match name {
            // The negation bits say which factors are signed.
            "dot4_i32_iu8" | "dot8_i32_iu4" => {
                let signed = [bit(low.negate, 0), bit(low.negate, 1), true];
                alu::integer_dot(if name.ends_with('8') { 8 } else { 4 }, signed, fields.clamp)
            }
            _ => self.function(name, &fields)?,
        };
        let is_float = function.result.is_float();
        let [a, b, c] = [0, 1, 2].map(|index| {
            let kind = function.sources[index as usize];
            let mut source = Source::plain(self.operand(fields.sources[index as usize], kind)?);
            let halves = [bit(low.high, index), bit(high.high, index)];
            if name.starts_with("dot2") && index < 2 && halves != [false, true] {
                source.halves = Some(halves);
            }
            if is_float {
                source = source.with_signs(kind, false, bit(low.negate, index));
                source.invert |= u32::from(index < 2 && bit(high.negate, index)) << 31;
            }
            Some(source)
        });
        let op = VectorOp::new(function, [a?, b?, c?], Operand::Vector(fields.destination as u16));
        Some(VectorOp { clamp: fields.clamp && is_float, shuffle: fields.shuffle, ..op })
    }
}

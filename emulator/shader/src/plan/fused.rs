//! Single steps for what would otherwise take several: operations on f16, and 64-bit sums.

use super::Planner;
use super::vector::Half;
use crate::alu::{HalfPlaces, HalfResult, Input, LongSum, Type, VectorOperands};
use crate::modifier::Selection;
use crate::operation::{Field, Operand, Unused, VectorOp};
use crate::wave::{Uniform, scalar};

impl Planner<'_> {
    /// The sources of an operation whose only modifiers pick halves of f16, and a bit for each that is a high one.
    fn halves_of(&self, op: &VectorOp, half: Half) -> Option<([Input; 3], u8)> {
        let (mut sources, mut high_sources) = ([Input::Uniform(Uniform::ZERO); 3], 0);
        for (index, (source, kind)) in op.sources.iter().zip(op.function.sources).enumerate() {
            match source.selection() {
                _ if source.clear | source.invert != 0 || op.flushes_source(kind, self.mode) => return None,
                Selection::WORD => {}
                Selection::Unsigned(Field { first, count: 16 }) if kind == Type::F16 => {
                    high_sources |= u8::from(first != 0) << index
                }
                _ => return None,
            }
            sources[index] = match source.operand {
                Operand::Vector(register) => Input::Lanes(half.of(register)),
                operand => Input::Uniform(Uniform::of(operand)?),
            };
        }
        let fills_field = match op.function.result {
            Type::F16 => op.field.count == 16 && op.unused != Unused::SignExtend,
            _ => op.field == Field::WORD,
        };
        let is_modified =
            op.shuffle.is_some() || op.flushes_result(self.mode) || op.adjustment(self.mode).is_some();
        (fills_field && !is_modified).then_some((sources, high_sources))
    }

    /// Does all of an operation on f16 in one step, if it can. Otherwise it adds no step.
    pub(super) fn compute_on_halves(&mut self, op: &VectorOp, half: Half, result: HalfResult) -> Option<()> {
        let (sources, high_sources) = self.halves_of(op, half)?;
        let (destination, flags) = (half.result(op, None), scalar::DISCARD);
        let operands =
            VectorOperands { sources, destination, exec: half.exec, flags_in: flags, flags_out: flags };
        self.steps.push(op.function.step_on_halves(
            self.simd,
            operands,
            HalfPlaces { high_sources, result },
        )?);
        Some(())
    }

    /// Likewise for packed maths. Nothing else pairs two results of f16, so both have the same function and registers.
    pub(super) fn compute_packed(&mut self, low: &VectorOp, high: &VectorOp, half: Half) -> Option<()> {
        let (_, high_sources) = self.halves_of(high, half).filter(|_| high.function.result == Type::F16)?;
        self.compute_on_halves(low, half, HalfResult::Packed(high_sources))
    }

    /// Plans two instructions as one step, if they are the halves of a 64-bit addition. Otherwise it adds no step.
    pub(super) fn long_sum(&mut self, low: &VectorOp, high: &VectorOp) -> Option<()> {
        let (halves, carry) = (self.launch.width.lanes() as u8 / 32, low.flags_out);
        let is_plain = |op: &VectorOp| {
            let changes_exec = (scalar::EXEC - 1..=scalar::EXEC + 1).contains(&op.flags_out);
            op.function.is_adder && self.covers(op, false) && !changes_exec
        };
        let is_chained =
            !low.function.reads_flag && high.function.reads_flag && high.flags_in == Operand::Scalar(carry);
        if !(is_plain(low) && is_plain(high) && is_chained) {
            return None;
        }
        // In a wave64 the first 32 lanes of both additions come first, which must not show in the scalar registers.
        let reads = |op: &VectorOp, register: u8| {
            op.sources.iter().any(|source| source.operand == Operand::Scalar(register))
        };
        let reads_too_late =
            [carry, high.flags_out].into_iter().any(|flags| reads(low, flags) || reads(high, flags));
        if halves == 2 && (reads_too_late || reads(high, carry + 1) || carry.abs_diff(high.flags_out) == 1) {
            return None;
        }
        let sums = (0..halves).map(|index| {
            let half = Half { index, exec: scalar::EXEC + index };
            let [([a, b, _], _), ([c, d, _], _)] = [self.halves_of(low, half)?, self.halves_of(high, half)?];
            let (destinations, carries_out) =
                ([low, high].map(|op| half.result(op, None)), [carry + index, high.flags_out + index]);
            Some(
                LongSum { terms: [[a, b], [c, d]], destinations, exec: half.exec, carries_out }
                    .step(self.simd),
            )
        });
        let sums: Vec<_> = sums.collect::<Option<_>>()?;
        self.steps.extend(sums);
        Some(())
    }
}

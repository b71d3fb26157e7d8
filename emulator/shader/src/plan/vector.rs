//! Steps for the vector ALU. They work on 32 lanes, so a wave64 has them twice.
//!
//! An operation with no modifiers is one step, which works on its registers in place. Each modifier adds a step before
//! or after that.

use super::Planner;
use crate::alu::{HalfResult, Input, Type, VectorOperands};
use crate::lanes::Width;
use crate::operation::{Field, Operand, Unused, VectorOp};
use crate::slot::Slot;
use crate::wave::vector::{RESULTS, SOURCES};
use crate::wave::{Uniform, mode, scalar};

/// The 32 lanes that are being planned.
#[derive(Clone, Copy)]
pub(super) struct Half {
    pub index: u8,
    /// The scalar register with the lanes that are written.
    pub exec: u8,
}

impl Half {
    pub fn of(self, register: u16) -> Slot {
        Slot::new(register, self.index)
    }

    /// A spare register, or else the operation's destination.
    pub fn result(self, op: &VectorOp, register: Option<u16>) -> Slot {
        register.map_or(self.of(registers(op.destination, Type::Int32).start), spare)
    }
}

/// The emulator's own registers hold a value only from one step to the next, so both halves use the same lanes.
pub(super) fn spare(register: u16) -> Slot {
    Slot::new(register, 0)
}

pub(super) fn registers(operand: Operand, kind: Type) -> std::ops::Range<u16> {
    match operand {
        Operand::Vector(first) if kind != Type::None => first..first + 1 + u16::from(kind.is_wide()),
        _ => 0..0,
    }
}

impl VectorOp {
    /// Whether it writes a vector register that `other` reads or writes.
    fn disturbs(&self, other: &Self) -> bool {
        let own = registers(self.destination, self.function.result);
        let read =
            other.sources.iter().zip(other.function.sources).map(|(source, kind)| (source.operand, kind));
        let mut used = read.chain([(other.destination, other.function.result)]);
        used.any(|(operand, kind)| registers(operand, kind).any(|register| own.contains(&register)))
    }

    /// Whether the second half of a wave64 may read a scalar register.
    fn reads_late(&self, register: u8) -> bool {
        let is_near = |operand| matches!(operand, Operand::Scalar(first) if register.wrapping_sub(first) < 2);
        self.sources.iter().any(|source| is_near(source.operand))
            || self.flags_in == Operand::Scalar(register.wrapping_sub(1))
            || register == scalar::EXEC + 1
    }
}

impl Planner<'_> {
    /// All the operations read before any writes.
    pub(super) fn vector(&mut self, ops: &[VectorOp]) -> Option<()> {
        if !ops.iter().all(|op| self.covers(op, ops.len() > 1)) {
            return None;
        }
        let is_wave64 = self.launch.width == Width::Wave64;
        let first = &ops[0];
        let flags_out = match first.flags_out {
            scalar::DISCARD if first.writes_exec => scalar::EXEC,
            register => register,
        };
        let holds_flags = first.function.writes_flag
            && (is_wave64 && first.reads_late(flags_out)
                || first.function.result != Type::None && flags_out & !1 == scalar::EXEC);
        let computed_flags = if holds_flags { scalar::HELD } else { flags_out };
        for index in 0..=u8::from(is_wave64) {
            let half = Half { index, exec: scalar::EXEC + index };
            match ops {
                [low, high] if self.compute_packed(low, high, half).is_some() => {}
                [first, second] if first.disturbs(second) && second.disturbs(first) => {
                    self.compute(first, half, Some(RESULTS[1]), scalar::DISCARD)?;
                    self.complete(second, half, scalar::DISCARD)?;
                    self.write(first, half, RESULTS[1]);
                }
                [first, second] if first.disturbs(second) => {
                    [second, first].into_iter().try_for_each(|op| self.complete(op, half, scalar::DISCARD))?
                }
                _ => ops.iter().try_for_each(|op| self.complete(op, half, computed_flags + index))?,
            }
        }
        let mask = |first: u8| [first, if is_wave64 { first + 1 } else { scalar::DISCARD }];
        if holds_flags {
            self.copy_scalars(mask(flags_out), mask(scalar::HELD));
        }
        if first.writes_exec && flags_out != scalar::EXEC {
            self.copy_scalars(mask(scalar::EXEC), mask(flags_out));
        }
        Some(())
    }

    pub(super) fn covers(&self, op: &VectorOp, is_paired: bool) -> bool {
        let (function, result) = (&op.function, op.function.result);
        let is_indexed = op.relative.is_some() || self.mode & mode::VGPR_INDEXING != 0;
        let has_modified_pair = result.is_wide()
            && (op.flushes_result(self.mode)
                || op.adjustment(self.mode).is_some()
                || op.field != Field::WORD);
        !is_indexed
            && self.mode & result.rounding_mode() == 0
            && !has_modified_pair
            && matches!(op.destination, Operand::Vector(_))
            && !(is_paired && (function.writes_flag || op.shuffle.is_some()))
    }

    fn complete(&mut self, op: &VectorOp, half: Half, flags_out: u8) -> Option<()> {
        let place = if op.unused == Unused::Preserve { HalfResult::Beside } else { HalfResult::Alone };
        if self.compute_on_halves(op, half, place(op.field.first as u8)).is_some() {
            return Some(());
        }
        let kind = op.function.result;
        let is_modified = kind == Type::F16
            || op.field != Field::WORD
            || op.flushes_result(self.mode)
            || op.adjustment(self.mode).is_some();
        let result = (is_modified && kind != Type::None).then_some(RESULTS[0]);
        let half = self.compute(op, half, result, flags_out)?;
        result.inspect(|&result| self.write(op, half, result));
        Some(())
    }

    /// Applies the function to the modified sources. The result goes to a spare register, or else to the destination.
    fn compute(&mut self, op: &VectorOp, mut half: Half, result: Option<u16>, flags_out: u8) -> Option<Half> {
        let mut sources = [Input::Uniform(Uniform::ZERO); 3];
        for (index, input) in sources.iter_mut().enumerate() {
            let (operand, kind, copy) =
                (op.sources[index].operand, op.function.sources[index], spare(SOURCES[index]));
            let unmodified = match (operand, &op.shuffle) {
                _ if kind == Type::None => continue,
                (Operand::Vector(register), Some(shuffle)) if shuffle.source == index => {
                    if kind.is_wide() {
                        return None;
                    }
                    self.shuffle(shuffle, half, half.of(register), copy)?;
                    half.exec = scalar::SHUFFLED_EXEC;
                    copy
                }
                (Operand::Vector(register), _) => half.of(register),
                _ => match Uniform::words_of(operand, kind.is_wide())? {
                    [low, high]
                        if (!kind.is_wide() || high == Uniform::ZERO) && !self.modifies(op, index) =>
                    {
                        *input = Input::Uniform(low);
                        continue;
                    }
                    words => self.spread(words, kind, copy),
                },
            };
            *input = Input::Lanes(if self.modifies(op, index) {
                self.modify(op, index, unmodified)?
            } else {
                unmodified
            });
        }
        let Operand::Scalar(flags_in) = op.flags_in else { return None };
        let (destination, flags_in) = (half.result(op, result), flags_in + half.index);
        let operands = VectorOperands { sources, destination, exec: half.exec, flags_in, flags_out };
        self.steps.push(op.function.vector_step(self.simd, operands));
        Some(half)
    }
}

//! Steps for the vector ALU. They work on 32 lanes, so a wave64 has them twice.
//!
//! An operation with no modifiers is one step, which works on its registers in place. Each modifier adds a step before
//! or after that.

use super::Planner;
use crate::alu::{HalfPlaces, Input, Type, VectorOperands};
use crate::execute::flush;
use crate::lanes::Width;
use crate::modifier::Selection;
use crate::operation::{Dpp, Field, Operand, Unused, VectorOp};
use crate::simd::Simd;
use crate::slot::{Slot, Words, each};
use crate::wave::vector::{RESULTS, SOURCES};
use crate::wave::{Uniform, Wave, mode, scalar};

/// The 32 lanes that are being planned.
#[derive(Clone, Copy)]
struct Half {
    index: u8,
    /// The scalar register with the lanes that are written.
    exec: u8,
}

impl Half {
    fn of(self, register: u16) -> Slot {
        Slot::new(register, self.index)
    }

    /// A spare register, or else the operation's destination.
    fn result(self, op: &VectorOp, register: Option<u16>) -> Slot {
        register.map_or(self.of(registers(op.destination, Type::Int32).start), spare)
    }
}

/// The emulator's own registers hold a value only from one step to the next, so both halves use the same lanes.
fn spare(register: u16) -> Slot {
    Slot::new(register, 0)
}

fn registers(operand: Operand, kind: Type) -> std::ops::Range<u16> {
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
                [first, second] if first.disturbs(second) && second.disturbs(first) => {
                    let is_narrowed = self.compute_on_halves(first, half, Some(RESULTS[1])).is_some();
                    if !is_narrowed {
                        self.compute(first, half, Some(RESULTS[1]), scalar::DISCARD)?;
                    }
                    self.complete(second, half, scalar::DISCARD)?;
                    self.write(first, half, RESULTS[1], is_narrowed);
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

    fn covers(&self, op: &VectorOp, is_paired: bool) -> bool {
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
        if self.compute_on_halves(op, half, None).is_some() {
            return Some(());
        }
        let kind = op.function.result;
        let is_modified = kind == Type::F16
            || op.field != Field::WORD
            || op.flushes_result(self.mode)
            || op.adjustment(self.mode).is_some();
        let result = (is_modified && kind != Type::None).then_some(RESULTS[0]);
        let half = self.compute(op, half, result, flags_out)?;
        result.inspect(|&result| self.write(op, half, result, false));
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

    /// Does all of an operation on f16 in one step, if its only modifiers pick halves. Otherwise it adds no step.
    fn compute_on_halves(&mut self, op: &VectorOp, half: Half, result: Option<u16>) -> Option<()> {
        let (mut sources, mut firsts) = ([Input::Uniform(Uniform::ZERO); 3], [0; 3]);
        for (index, (source, kind)) in op.sources.iter().zip(op.function.sources).enumerate() {
            firsts[index] = match source.selection() {
                _ if source.clear | source.invert != 0 || op.flushes_source(kind, self.mode) => return None,
                Selection::WORD => 0,
                Selection::Unsigned(Field { first, count: 16 }) if kind == Type::F16 => first as u8,
                _ => return None,
            };
            sources[index] = match source.operand {
                Operand::Vector(register) => Input::Lanes(half.of(register)),
                operand => Input::Uniform(Uniform::of(operand)?),
            };
        }
        let fills_field = match op.function.result {
            Type::F16 => op.field.count == 16 && op.unused != Unused::SignExtend,
            _ => op.field == Field::WORD,
        };
        if !fills_field
            || op.shuffle.is_some()
            || op.flushes_result(self.mode)
            || op.adjustment(self.mode).is_some()
        {
            return None;
        }
        let places = match result {
            Some(_) => HalfPlaces { sources: firsts, result: 0, keeps_rest: false },
            None => HalfPlaces {
                sources: firsts,
                result: op.field.first as u8,
                keeps_rest: op.unused == Unused::Preserve,
            },
        };
        let (destination, flags) = (half.result(op, result), scalar::DISCARD);
        let operands =
            VectorOperands { sources, destination, exec: half.exec, flags_in: flags, flags_out: flags };
        self.steps.push(op.function.step_on_halves(self.simd, operands, places)?);
        Some(())
    }

    fn spread(&mut self, [low, high]: [Uniform; 2], kind: Type, to: Slot) -> Slot {
        let is_wide = kind.is_wide();
        self.change(
            #[inline(always)]
            move |_, wave| {
                *wave.vectors.at_mut(to, 0) = [low.read(wave); 32];
                if is_wide {
                    *wave.vectors.at_mut(to, 1) = [high.read(wave); 32];
                }
            },
        );
        to
    }

    /// A DPP pattern that is the same in both rows of 16 lanes, and stays within them.
    fn shuffle(&mut self, shuffle: &Dpp, half: Half, from: Slot, to: Slot) -> Option<()> {
        let first = 32 * usize::from(half.index);
        let (mut columns, mut has_origin) = ([0u8; 16], 0u32);
        for (lane, origin) in shuffle.origins[first..first + 32].iter().enumerate() {
            let column = origin.map(|origin| origin.wrapping_sub((first + lane) as u8 & !15));
            let in_first_row = shuffle.origins[first + lane % 16].map(|origin| origin % 16);
            if column != in_first_row {
                return None;
            }
            columns[lane % 16] = column.unwrap_or(0);
            has_origin |= u32::from(column.is_some()) << lane;
        }
        let (exec, enabled) = (half.exec, (shuffle.enabled >> first) as u32);
        let Dpp { fetch_inactive, zero_fill, .. } = *shuffle;
        self.change(
            #[inline(always)]
            move |simd, wave| {
                let (exec, mut valid) = (wave.scalar(exec), has_origin);
                let mut origins = [0; 32];
                for lane in 0..32 {
                    origins[lane] = u32::from(columns[lane % 16]) | lane as u32 & 16;
                }
                if exec != u32::MAX && !fetch_inactive {
                    valid &=
                        simd.bits_of(each(&origins, |origin| (exec.wrapping_shr(origin) & 1).wrapping_neg()));
                }
                let moved = simd.look_up(*wave.vectors.at(from, 0), origins);
                *wave.vectors.at_mut(to, 0) = simd.select(valid, moved, [0; 32]);
                *wave.scalar_mut(scalar::SHUFFLED_EXEC) =
                    exec & enabled & if zero_fill { u32::MAX } else { valid };
            },
        );
        Some(())
    }

    fn modifies(&self, op: &VectorOp, index: usize) -> bool {
        let (source, kind) = (&op.sources[index], op.function.sources[index]);
        source.selection() != Selection::WORD
            || source.clear | source.invert != 0
            || kind == Type::F16
            || op.flushes_source(kind, self.mode)
    }

    /// Gives the slot that then holds the source.
    fn modify(&mut self, op: &VectorOp, index: usize, mut from: Slot) -> Option<Slot> {
        let (source, kind, to) = (&op.sources[index], op.function.sources[index], spare(SOURCES[index]));
        let (selection, clear, invert) = (source.selection(), source.clear, source.invert);
        let flushes = op.flushes_source(kind, self.mode);
        if kind.is_wide() {
            if flushes || selection != Selection::WORD {
                return None;
            }
            self.change(
                #[inline(always)]
                move |_, wave| {
                    *wave.vectors.at_mut(to, 0) = *wave.vectors.at(from, 0);
                    *wave.vectors.at_mut(to, 1) =
                        each(wave.vectors.at(from, 1), |word| word & !clear ^ invert);
                },
            );
            return Some(to);
        }
        // The conversion from f16 takes either half by itself.
        let mut shift = 0;
        match selection {
            Selection::WORD => {}
            Selection::Unsigned(Field { first, count: 16 })
                if kind == Type::F16 && clear | invert == 0 && !flushes =>
            {
                shift = first
            }
            Selection::Unsigned(field) => {
                from = self.map(from, to, move |word| Selection::Unsigned(field).of(word))
            }
            Selection::Signed(field) => {
                from = self.map(from, to, move |word| Selection::Signed(field).of(word))
            }
            Selection::Halves(halves) => {
                from = self.map(from, to, move |word| Selection::Halves(halves).of(word))
            }
        }
        if clear | invert != 0 {
            from = self.map(from, to, move |word| word & !clear ^ invert);
        }
        if flushes {
            from = self.flush(from, to, kind);
        }
        if kind == Type::F16 {
            self.change(
                #[inline(always)]
                move |simd, wave| {
                    *wave.vectors.at_mut(to, 0) =
                        simd.widen_f16(each(wave.vectors.at(from, 0), |word| word >> shift))
                },
            );
        }
        Some(to)
    }

    #[inline(always)]
    fn map(
        &mut self,
        from: Slot,
        to: Slot,
        change: impl Fn(u32) -> u32 + Copy + Send + Sync + 'static,
    ) -> Slot {
        self.change(
            #[inline(always)]
            move |_, wave| *wave.vectors.at_mut(to, 0) = each(wave.vectors.at(from, 0), change),
        );
        to
    }

    fn flush(&mut self, from: Slot, to: Slot, kind: Type) -> Slot {
        match kind {
            Type::F16 => self.map(from, to, |word| flush(Type::F16, word)),
            _ => self.map(from, to, |word| flush(Type::F32, word)),
        }
    }

    /// Modifies the result that is in a spare register, and writes it to the destination.
    fn write(&mut self, op: &VectorOp, half: Half, result: u16, is_narrowed: bool) {
        let (kind, slot) = (op.function.result, spare(result));
        if let Some(adjustment) = op.adjustment(self.mode) {
            self.map(slot, slot, move |word| adjustment.of_word(word));
        }
        let flushes = op.flushes_result(self.mode);
        if flushes {
            if kind == Type::F16 {
                self.change(
                    #[inline(always)]
                    move |simd, wave| {
                        *wave.vectors.at_mut(slot, 0) = simd.narrow_f16(*wave.vectors.at(slot, 0))
                    },
                );
            }
            self.flush(slot, slot, kind);
        }
        let (destination, exec, placement) = (registers(op.destination, kind), half.exec, op.placement());
        for (register, result) in destination.zip(result..) {
            let (from, to) = (spare(result), half.of(register));
            let place = {
                #[inline(always)]
                move |simd: Simd, wave: &mut Wave, results: Words| {
                    let (exec, old, mut new) = (wave.scalar(exec), wave.vectors.at_mut(to, 0), [0; 32]);
                    for lane in 0..32 {
                        new[lane] = old[lane] & !placement.written | placement.of(results[lane]);
                    }
                    simd.merge(old, new, exec);
                }
            };
            if kind == Type::F16 && !flushes && !is_narrowed {
                self.change(
                    #[inline(always)]
                    move |simd, wave| place(simd, wave, simd.narrow_f16(*wave.vectors.at(from, 0))),
                );
            } else {
                self.change(
                    #[inline(always)]
                    move |simd, wave| place(simd, wave, *wave.vectors.at(from, 0)),
                );
            }
        }
    }
}

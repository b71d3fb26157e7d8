//! The steps that prepare a vector operation's sources, and that modify and write its result.

use super::Planner;
use super::vector::{Half, registers, spare};
use crate::alu::Type;
use crate::execute::flush;
use crate::modifier::Selection;
use crate::operation::{Dpp, Field, VectorOp};
use crate::simd::Simd;
use crate::slot::{Slot, Words, each};
use crate::wave::vector::SOURCES;
use crate::wave::{Uniform, Wave, scalar};

impl Planner<'_> {
    pub(super) fn spread(&mut self, [low, high]: [Uniform; 2], kind: Type, to: Slot) -> Slot {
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
    pub(super) fn shuffle(&mut self, shuffle: &Dpp, half: Half, from: Slot, to: Slot) -> Option<()> {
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

    pub(super) fn modifies(&self, op: &VectorOp, index: usize) -> bool {
        let (source, kind) = (&op.sources[index], op.function.sources[index]);
        source.selection() != Selection::WORD
            || source.clear | source.invert != 0
            || kind == Type::F16
            || op.flushes_source(kind, self.mode)
    }

    /// Gives the slot that then holds the source.
    pub(super) fn modify(&mut self, op: &VectorOp, index: usize, mut from: Slot) -> Option<Slot> {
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
    pub(super) fn write(&mut self, op: &VectorOp, half: Half, result: u16) {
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
            if kind == Type::F16 && !flushes {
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

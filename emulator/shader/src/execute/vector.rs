//! The vector ALU: sources and their modifiers, the function, result modifiers, then the masked write.

use super::Machine;
use super::scalar::{flush, index_from_m0};
use crate::alu::{Input, Type, VectorOperands, narrow_f16, widen_f16};
use crate::lanes::{Register, Width, bits, join, lanes_in};
use crate::memory::Exception;
use crate::modifier::{Adjustment, Selection};
use crate::operation::{Dpp, Field, Operand, Source, VectorOp};
use crate::simd::accelerated;
use crate::slot::Slot;
use crate::step::Step;
use crate::wave::vector::{RESULTS, SOURCES};
use crate::wave::{Wave, mode, scalar};

/// What an operation has computed and not yet written.
#[derive(Clone, Copy, Default)]
struct Outcome {
    lanes: u64,
    flags: u64,
    /// How far indexing moves the destination.
    step: u32,
}

/// All the operations read before any writes.
#[inline(never)]
pub(super) fn execute(wave: &mut Wave, ops: &[VectorOp], machine: &mut Machine) -> Result<(), Exception> {
    accelerated(
        machine.simd,
        #[inline(always)]
        || {
            let mut outcomes = [Outcome::default(); 2];
            for ((op, result), outcome) in ops.iter().zip(RESULTS).zip(&mut outcomes) {
                *outcome = compute(wave, op, result, machine)?;
            }
            for ((op, result), outcome) in ops.iter().zip(RESULTS).zip(outcomes).rev() {
                write(wave, op, result, outcome);
            }
            Ok(())
        },
    )
}

/// Copies a source to its own pair of registers.
#[inline(always)]
fn copy_source(wave: &mut Wave, operand: Operand, kind: Type, index: usize) {
    let (width, copy) = (wave.width, SOURCES[index]);
    if let Operand::Vector(register) = operand {
        wave.vectors.merge(width, copy, register, u64::MAX, u32::MAX);
        if kind.is_wide() {
            wave.vectors.merge(width, copy + 1, register + 1, u64::MAX, u32::MAX);
        }
        return;
    }
    let value = wave.uniform(operand, kind.is_wide());
    let [low, high] = wave.vectors.pair_mut(copy);
    low.update(width, |_, _| value as u32);
    if kind.is_wide() {
        high.update(width, |_, _| (value >> 32) as u32);
    }
}

/// Applies the function to [`SOURCES`], and gives each active lane's flag.
#[inline(never)]
fn call(wave: &mut Wave, op: &VectorOp, destination: u16, active: u64, machine: &mut Machine) -> u64 {
    let (function, flags_in) = (&op.function, wave.uniform(op.flags_in, wave.width == Width::Wave64));
    let Some(simd) = machine.simd else {
        return lanes_in(active).fold(0, |flags, lane| {
            let sources = SOURCES.map(|register| wave.vectors.lane(register, lane, true));
            let (value, flag) = function.call(sources, flags_in >> lane & 1 != 0);
            wave.vectors.set_lane(destination, lane, value, true);
            flags | u64::from(flag) << lane
        });
    };
    wave.set(scalar::SHUFFLED_EXEC, active, true);
    wave.set(scalar::HELD, flags_in, true);
    for half in 0..wave.width.lanes() as u8 / 32 {
        let operands = VectorOperands {
            sources: SOURCES.map(|register| Input::Lanes(Slot::new(register, half))),
            destination: Slot::new(destination, half),
            exec: scalar::SHUFFLED_EXEC + half,
            flags_in: scalar::HELD + half,
            flags_out: scalar::HELD + half,
        };
        Step::run(wave, machine, &[function.vector_step(simd, operands)]);
    }
    wave.pair(scalar::HELD) & active
}

#[inline(always)]
pub(crate) fn indexed(register: u16, step: u32) -> u16 {
    if step == 0 { register } else { (u32::from(register).wrapping_add(step) % 512) as u16 }
}

/// How far M0 moves each source and the destination.
pub(crate) fn steps(wave: &Wave, op: &VectorOp) -> [u32; 4] {
    let m0 = wave.scalar(scalar::M0);
    match op.relative {
        Some(relative) => {
            [index_from_m0(wave, relative.source), 0, 0, index_from_m0(wave, relative.destination)]
        }
        None if wave.mode() & mode::VGPR_INDEXING != 0 => {
            [12, 13, 14, 15].map(|on| bits(m0, on, 1) * bits(m0, 0, 8))
        }
        None => [0; 4],
    }
}

#[inline(always)]
fn compute(wave: &mut Wave, op: &VectorOp, result: u16, machine: &mut Machine) -> Result<Outcome, Exception> {
    let (function, mode, width, steps) = (&op.function, wave.mode(), wave.width, steps(wave, op));
    let mut lanes = if let Operand::Scalar(_) = op.destination { 1 } else { wave.exec() };
    for (index, (source, &kind)) in op.sources.iter().zip(&function.sources).enumerate() {
        match (source.operand, &op.shuffle) {
            _ if kind == Type::None => continue,
            (Operand::Vector(register), Some(shuffle)) if shuffle.source == index => {
                lanes &= move_lanes(wave, shuffle, register, kind);
            }
            (Operand::Vector(register), _) => {
                copy_source(wave, Operand::Vector(indexed(register, steps[index])), kind, index)
            }
            (operand, _) => copy_source(wave, operand, kind, index),
        }
        modify_source(
            wave.vectors.pair_mut(SOURCES[index]),
            width,
            source,
            kind,
            op.flushes_source(kind, mode),
        );
    }
    let flags = call(wave, op, result, lanes, machine);
    if mode & function.result.rounding_mode() != 0 {
        round_lanes(wave, op, result, lanes)?;
    }
    if function.result.is_float() {
        modify_result(wave.vectors.pair_mut(result), width, op, mode);
    }
    Ok(Outcome { lanes, flags, step: steps[3] })
}

#[cold]
fn round_lanes(wave: &mut Wave, op: &VectorOp, result: u16, lanes: u64) -> Result<(), Exception> {
    let wide = op.function.result.is_wide();
    for lane in lanes_in(lanes) {
        let sources = SOURCES.map(|register| wave.vectors.lane(register, lane, true));
        let rounded = op.function.round(sources, wave.vectors.lane(result, lane, wide), wave.mode());
        wave.vectors.set_lane(result, lane, rounded.ok_or(Exception::Unsupported)?, wide);
    }
    Ok(())
}

/// Copies the shuffled source, and returns the lanes that are still to be written.
#[inline(never)]
fn move_lanes(wave: &mut Wave, shuffle: &Dpp, register: u16, kind: Type) -> u64 {
    let readable = if shuffle.fetch_inactive { u64::MAX } else { wave.exec() };
    let mut lanes = shuffle.enabled;
    for lane in lanes_in(wave.exec()) {
        let origin = shuffle.origins[lane].filter(|origin| readable >> origin & 1 != 0);
        if origin.is_none() && !shuffle.zero_fill {
            lanes &= !(1 << lane);
        }
        let value = origin.map_or(0, |origin| wave.vectors.lane(register, origin.into(), kind.is_wide()));
        wave.vectors.set_lane(SOURCES[shuffle.source], lane, value, kind.is_wide());
    }
    lanes
}

#[inline(always)]
fn flush_lanes([low, high]: &mut [Register; 2], width: Width, kind: Type) {
    if kind.is_wide() {
        low.update(width, |lane, word| if high.0[lane] & kind.exponent() == 0 { 0 } else { word });
    }
    if kind.is_wide() { high } else { low }.update(width, |_, word| flush(kind, word));
}

#[inline(always)]
fn modify_source(words: &mut [Register; 2], width: Width, source: &Source, kind: Type, flushes: bool) {
    let selection = source.selection();
    if selection != Selection::WORD {
        words[0].update(width, |_, word| selection.of(word));
    }
    if source.clear | source.invert != 0 {
        words[usize::from(kind.is_wide())].update(width, |_, word| word & !source.clear ^ source.invert);
    }
    if flushes {
        flush_lanes(words, width, kind);
    }
    if kind == Type::F16 {
        words[0].update(width, |_, word| widen_f16(word).to_bits());
    }
}

#[inline(always)]
fn modify_result(words: &mut [Register; 2], width: Width, op: &VectorOp, mode: u32) {
    let kind = op.function.result;
    if let Some(adjustment) = op.adjustment(mode) {
        adjust_lanes(words, width, kind, adjustment);
    }
    if kind == Type::F16 {
        words[0].update(width, |_, word| narrow_f16(f32::from_bits(word)));
    }
    if op.flushes_result(mode) {
        flush_lanes(words, width, kind);
    }
}

#[inline(never)]
fn adjust_lanes([low, high]: &mut [Register; 2], width: Width, kind: Type, adjustment: Adjustment) {
    for lane in 0..width.lanes() {
        if kind.is_wide() {
            let value = adjustment.of(f64::from_bits(join(low.0[lane], high.0[lane]))).to_bits();
            (low.0[lane], high.0[lane]) = (value as u32, (value >> 32) as u32);
        } else {
            low.0[lane] = adjustment.of_word(low.0[lane]);
        }
    }
}

#[inline(always)]
fn write(wave: &mut Wave, op: &VectorOp, result: u16, outcome: Outcome) {
    let (width, kind) = (wave.width, op.function.result);
    match op.destination {
        _ if kind == Type::None => {}
        Operand::Vector(register) => {
            let (register, placement) = (indexed(register, outcome.step), op.placement());
            if op.field != Field::WORD {
                wave.vector_mut(result).update(width, |_, word| placement.of(word));
            }
            wave.vectors.merge(width, register, result, outcome.lanes, placement.written);
            if kind.is_wide() {
                wave.vectors.merge(width, register + 1, result + 1, outcome.lanes, u32::MAX);
            }
        }
        Operand::Scalar(register) => wave.set(register, wave.vectors.lane(result, 0, false), false),
        Operand::Constant(_) | Operand::Condition(_) => {}
    }
    if op.function.writes_flag {
        wave.set_mask(op.flags_out, outcome.flags);
        if op.writes_exec {
            wave.set_mask(scalar::EXEC, outcome.flags);
        }
    }
}

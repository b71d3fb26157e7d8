//! The vector ALU: sources and their modifiers, the function, result modifiers, then the masked write.

use super::Machine;
use super::scalar::{flush, index_from_m0};
use crate::alu::{Inputs, Outputs, Type, narrow_f16, widen_f16};
use crate::lanes::{Register, Width, bits, join, lanes_in, signed_bits};
use crate::memory::Exception;
use crate::operation::{Dpp, Field, Operand, Source, Unused, VectorOp};
use crate::simd::Avx2;
use crate::wave::{Wave, mode, scalar, vector};

/// Which lanes an operation writes, and how far indexing moves its destination.
#[derive(Clone, Copy, Default)]
struct Target {
    lanes: u64,
    step: u32,
}

impl Machine<'_> {
    /// Runs one operation, or two that both read before either writes.
    #[inline(always)]
    pub(super) fn vector(&mut self, wave: &mut Wave, ops: &[VectorOp]) -> Result<(), Exception> {
        let mut targets = [Target::default(); 2];
        for ((op, outputs), target) in ops.iter().zip(&mut self.outputs).zip(&mut targets) {
            let lanes = if let Operand::Scalar(_) = op.destination { 1 } else { wave.exec() };
            *target = match (op.plain_mode, self.simd) {
                (Some((relevant, wanted)), _) if wave.mode() & relevant == wanted => {
                    let mut registers = [0; 3];
                    for (index, register) in registers.iter_mut().enumerate() {
                        *register = match (op.sources[index].operand, op.function.sources[index]) {
                            (_, Type::None) => 0,
                            (Operand::Vector(register), _) => register,
                            (operand, kind) => broadcast(wave, operand, kind, index),
                        };
                    }
                    call(wave, op, registers, lanes, self.simd, outputs);
                    Target { lanes, step: 0 }
                }
                (_, Some(simd)) => simd.run(
                    #[inline(always)]
                    || compute_modified(wave, op, lanes, Some(simd), outputs),
                )?,
                (_, None) => compute_modified(wave, op, lanes, None, outputs)?,
            };
        }
        for ((op, outputs), target) in ops.iter().zip(&mut self.outputs).zip(targets) {
            write(wave, op, outputs, target);
        }
        Ok(())
    }
}

#[inline(always)]
fn temporary(source: usize) -> u16 {
    vector::TEMPORARIES + 2 * source as u16
}

#[inline(always)]
fn pair_mut(wave: &mut Wave, index: u16) -> &mut [Register; 2] {
    wave.vectors[index.into()..].first_chunk_mut().expect("the file has spare registers at its end")
}

/// Copies a uniform operand to every lane of a source's temporary.
#[inline(always)]
fn broadcast(wave: &mut Wave, operand: Operand, kind: Type, source: usize) -> u16 {
    let (value, width) = (wave.uniform(operand, kind.is_wide()), wave.width);
    let [low, high] = pair_mut(wave, temporary(source));
    low.update(width, |_, _| value as u32);
    if kind.is_wide() {
        high.update(width, |_, _| (value >> 32) as u32);
    }
    temporary(source)
}

#[inline(always)]
fn call(
    wave: &Wave,
    op: &VectorOp,
    [a, b, c]: [u16; 3],
    active: u64,
    simd: Option<Avx2>,
    outputs: &mut Outputs,
) {
    let pair = |index: u16| {
        wave.vectors[index.into()..].first_chunk().expect("the file has spare registers at its end")
    };
    let flags = if op.function.reads_flag { wave.uniform(op.flags_in, true) } else { 0 };
    let inputs = Inputs { sources: [pair(a), pair(b), pair(c)], flags, active, width: wave.width };
    op.function.call_wave(simd, &inputs, outputs);
}

#[inline(always)]
fn indexed(register: u16, step: u32) -> u16 {
    if step == 0 { register } else { (u32::from(register).wrapping_add(step) % 512) as u16 }
}

/// How far M0 moves each source and the destination.
fn steps(wave: &Wave, op: &VectorOp) -> [u32; 4] {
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
fn compute_modified(
    wave: &mut Wave,
    op: &VectorOp,
    mut lanes: u64,
    simd: Option<Avx2>,
    outputs: &mut Outputs,
) -> Result<Target, Exception> {
    let (function, mode, width, steps) = (&op.function, wave.mode(), wave.width, steps(wave, op));

    let mut registers = [0; 3];
    for (index, register) in registers.iter_mut().enumerate() {
        let (source, kind) = (&op.sources[index], function.sources[index]);
        *register = match source.operand {
            _ if kind == Type::None => continue,
            Operand::Vector(register) => indexed(register, steps[index]),
            operand => broadcast(wave, operand, kind, index),
        };
        if let Some(shuffle) = op.shuffle.as_ref().filter(|shuffle| shuffle.source == index) {
            lanes &= move_lanes(wave, shuffle, *register, kind);
            *register = temporary(index);
        }
        let flushes = kind.denormal_mode() & !mode != 0 && !function.keeps_denormals;
        if flushes || kind == Type::F16 || *source != Source::plain(source.operand) {
            for word in 0..=u16::from(kind.is_wide()) {
                if let Ok([from, to]) = wave
                    .vectors
                    .get_disjoint_mut([*register + word, temporary(index) + word].map(usize::from))
                {
                    to.merge(width, from, u64::MAX, u32::MAX);
                }
            }
            *register = temporary(index);
            modify_source(pair_mut(wave, *register), width, source, kind, flushes);
        }
    }
    call(wave, op, registers, lanes, simd, outputs);
    if mode & function.result.rounding_mode() != 0 {
        round_lanes(wave, op, registers, lanes, &mut outputs.words)?;
    }
    if function.result.is_float() {
        modify_result(&mut outputs.words, width, op, mode);
    }
    Ok(Target { lanes, step: steps[3] })
}

#[cold]
fn round_lanes(
    wave: &Wave,
    op: &VectorOp,
    registers: [u16; 3],
    lanes: u64,
    [low, high]: &mut [Register; 2],
) -> Result<(), Exception> {
    for lane in lanes_in(lanes) {
        let sources = registers.map(|register| wave.lane(register, lane, true));
        let nearest = join(low.0[lane], if op.function.result.is_wide() { high.0[lane] } else { 0 });
        let value = op.function.round(sources, nearest, wave.mode()).ok_or(Exception::Unsupported)?;
        (low.0[lane], high.0[lane]) = (value as u32, (value >> 32) as u32);
    }
    Ok(())
}

/// Fills the shuffled source's temporary, and returns the lanes that are still to be written.
#[inline(never)]
fn move_lanes(wave: &mut Wave, shuffle: &Dpp, register: u16, kind: Type) -> u64 {
    let readable = if shuffle.fetch_inactive { u64::MAX } else { wave.exec() };
    let mut lanes = shuffle.enabled;
    for lane in lanes_in(wave.exec()) {
        let origin = shuffle.origins[lane].filter(|origin| readable >> origin & 1 != 0);
        if origin.is_none() && !shuffle.zero_fill {
            lanes &= !(1 << lane);
        }
        let value = origin.map_or(0, |origin| wave.lane(register, origin.into(), kind.is_wide()));
        let [low, high] = pair_mut(wave, temporary(shuffle.source));
        (low.0[lane], high.0[lane]) = (value as u32, (value >> 32) as u32);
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
    let Field { first, count } = source.field;
    if source.sign_extend {
        words[0].update(width, |_, word| signed_bits(word, first, count) as u32);
    } else if source.field != Field::WORD {
        words[0].update(width, |_, word| bits(word, first, count));
    }
    if let Some(halves) = source.halves {
        let [low, high] = halves.map(|high| Field::half(high).first);
        words[0].update(width, |_, word| bits(word, low, 16) | word >> high << 16);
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
    let flushes = kind.denormal_mode() << 1 & !mode != 0;
    // Hardware ignores the output modifier in IEEE mode and where denormal results are kept.
    let scale = if flushes && mode & mode::IEEE == 0 { op.scale } else { 1.0 };
    if scale != 1.0 || op.clamp {
        scale_and_clamp(words, width, op, scale, mode & mode::DX10_CLAMP != 0);
    }
    if kind == Type::F16 {
        words[0].update(width, |_, word| narrow_f16(f32::from_bits(word)));
    }
    if flushes {
        flush_lanes(words, width, kind);
    }
}

#[inline(never)]
fn scale_and_clamp(
    [low, high]: &mut [Register; 2],
    width: Width,
    op: &VectorOp,
    scale: f32,
    nan_to_zero: bool,
) {
    let adjust = |value: f64| match value * f64::from(scale) {
        value if !op.clamp => value,
        value if value <= 0.0 || value.is_nan() && nan_to_zero => 0.0,
        value => value.clamp(0.0, 1.0),
    };
    for lane in 0..width.lanes() {
        if op.function.result.is_wide() {
            let value = adjust(f64::from_bits(join(low.0[lane], high.0[lane]))).to_bits();
            (low.0[lane], high.0[lane]) = (value as u32, (value >> 32) as u32);
        } else {
            low.0[lane] = (adjust(f32::from_bits(low.0[lane]).into()) as f32).to_bits();
        }
    }
}

#[inline(always)]
fn write(wave: &mut Wave, op: &VectorOp, outputs: &mut Outputs, Target { lanes, step }: Target) {
    let (width, kind) = (wave.width, op.function.result);
    let [low, high] = &mut outputs.words;
    match op.destination {
        _ if kind == Type::None => {}
        Operand::Vector(register) => {
            let mut written = u32::MAX;
            if op.field != Field::WORD {
                let Field { first, count } = op.field;
                let extension = if op.unused == Unused::SignExtend { u32::MAX } else { op.field.mask() };
                low.update(width, |_, word| (signed_bits(word, 0, count) as u32) << first & extension);
                if op.unused == Unused::Preserve {
                    written = op.field.mask();
                }
            }
            let registers = pair_mut(wave, indexed(register, step));
            registers[0].merge(width, low, lanes, written);
            if kind.is_wide() {
                registers[1].merge(width, high, lanes, u32::MAX);
            }
        }
        Operand::Scalar(register) => wave.set(register, low.0[0].into(), false),
        Operand::Constant(_) | Operand::Condition(_) => {}
    }
    if op.function.writes_flag {
        wave.set_mask(op.flags_out, outputs.flags & lanes);
        if op.writes_exec {
            wave.set_mask(scalar::EXEC, outputs.flags & lanes);
        }
    }
}

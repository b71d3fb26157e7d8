//! The scalar ALU.

use crate::alu::{Type, narrow_f16, widen_f16};
use crate::lanes::bits;
use crate::memory::Exception;
use crate::operation::{ExecCopy, Field, Operand, ScalarOp};
use crate::wave::{Wave, scalar};

#[inline(always)]
pub(super) fn execute(wave: &mut Wave, op: &ScalarOp) -> Result<(), Exception> {
    let function = &op.function;
    let (mut a, mut destination) = (op.sources[0], op.destination);
    if let Some(relative) = &op.relative {
        std::hint::cold_path();
        if let Operand::Scalar(index) = &mut a {
            *index = index.wrapping_add(index_from_m0(wave, relative.source) as u8);
        }
        // The emulator's own registers lie past the null register.
        destination =
            destination.wrapping_add(index_from_m0(wave, relative.destination) as u8).min(scalar::DISCARD);
    }
    let (a, b) = (
        wave.uniform(a, function.sources[0].is_wide()),
        wave.uniform(op.sources[1], function.sources[1].is_wide()),
    );
    // Only a float instruction has a third source.
    let (value, flag) = if op.has_floats {
        call_on_floats(wave, op, [a, b, wave.uniform(op.sources[2], false)])?
    } else {
        function.call([a, b, 0], wave.scc)
    };
    let wide = function.result.is_wide();
    let mut value = if wide { value } else { value & 0xffff_ffff };
    if function.flags_nonzero {
        wave.scc = value != 0;
    } else if function.writes_flag {
        wave.scc = flag;
    }
    if let Some(copy) = op.exec {
        let old = wave.pair(scalar::EXEC);
        wave.set(scalar::EXEC, value, wide);
        if copy == ExecCopy::Old {
            value = old;
        }
    }
    if function.result != Type::None {
        wave.set(destination, value, wide);
    }
    Ok(())
}

pub(crate) fn index_from_m0(wave: &Wave, field: Option<Field>) -> u32 {
    field.map_or(0, |field| bits(wave.scalar(scalar::M0), field.first, field.count))
}

/// `word`, or a zero of its sign if it is a denormal. For an f64 it is the high word.
#[inline(always)]
pub(crate) fn flush(kind: Type, word: u32) -> u32 {
    if word & kind.exponent() == 0 { word & kind.sign() } else { word }
}

#[inline(never)]
fn call_on_floats(wave: &Wave, op: &ScalarOp, mut sources: [u64; 3]) -> Result<(u64, bool), Exception> {
    let (function, mode) = (&op.function, wave.mode());

    for (source, kind) in sources.iter_mut().zip(function.sources) {
        let word =
            if kind.denormal_mode() & !mode != 0 { flush(kind, *source as u32) } else { *source as u32 };
        *source = if kind == Type::F16 { widen_f16(word).to_bits() } else { word }.into();
    }
    let ((mut value, flag), kind) = (function.call(sources, wave.scc), function.result);
    if mode & kind.rounding_mode() != 0 {
        value = function.round(sources, value, mode).ok_or(Exception::Unsupported)?;
    }
    let word = if kind == Type::F16 { narrow_f16(f32::from_bits(value as u32)) } else { value as u32 };
    Ok((if kind.denormal_mode() << 1 & !mode != 0 { flush(kind, word) } else { word }.into(), flag))
}

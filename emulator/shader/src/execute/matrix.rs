//! Matrix multiply-accumulate. It uses every lane, whatever EXEC holds.

use crate::alu::{Type, narrow_bf16, narrow_f16, round_to_odd, widen_bf16, widen_f16, without_denormal};
use crate::lanes::{bits, signed_bits};
use crate::operation::{Element, Field, Matrix, MatrixOp, Operand};
use crate::simd::{Simd, accelerated};
use crate::wave::Wave;

#[inline(never)]
pub(super) fn execute(wave: &mut Wave, op: &MatrixOp, simd: Option<Simd>) {
    let [a, b, mut sums] = op.inputs.each_ref().map(|matrix| flushed(op, matrix, read(wave, matrix)));
    accelerated(
        simd,
        #[inline(always)]
        || accumulate(op, &a, &b, &mut sums),
    );
    let Matrix { element, places, .. } = &op.inputs[2];
    for (&(lane, first), sum) in places.iter().zip(flushed(op, &op.inputs[2], sums)) {
        let (lane, register) = (usize::from(lane), op.destination + first / 32);
        let value = match element {
            Element::F64 => {
                wave.vector_mut(register + 1).0[lane] = (sum.to_bits() >> 32) as u32;
                sum.to_bits() as u32
            }
            Element::F16 => narrow_f16(round_to_odd(sum)),
            Element::Bf16 => narrow_bf16(round_to_odd(sum)),
            Element::Integer { .. } if op.saturate => sum as i32 as u32,
            Element::Integer { .. } => sum as i64 as u32,
            Element::F32 | Element::Float8(_) => (sum as f32).to_bits(),
        };
        let field = Field { first: u32::from(first % 32), count: element.size().min(32) as u32 };
        let word = &mut wave.vector_mut(register).0[lane];
        *word = field.insert(*word, value);
    }
}

fn flushed(op: &MatrixOp, matrix: &Matrix, mut values: Vec<f64>) -> Vec<f64> {
    if op.flushes {
        let kind = if matches!(matrix.element, Element::F16) { Type::F16 } else { Type::F32 };
        values.iter_mut().for_each(|value| *value = without_denormal(kind, *value));
    }
    values
}

/// An f64 holds every integer sum exactly. Products of f32 are accumulated by a chain of f32 FMAs.
#[inline(always)]
fn accumulate(op: &MatrixOp, a: &[f64], b: &[f64], sums: &mut [f64]) {
    let rounds_each_step = matches!(op.inputs[0].element, Element::F32);
    // With B's rows side by side, the innermost loop is over neighbours and is vectorised.
    let mut rows = vec![0.0; b.len()];
    for (rows, columns) in rows.chunks_exact_mut(op.size * op.depth).zip(b.chunks_exact(op.size * op.depth)) {
        for (index, column) in columns.chunks_exact(op.depth).enumerate() {
            for (k, &value) in column.iter().enumerate() {
                rows[k * op.size + index] = value;
            }
        }
    }
    for (row, (sums, factors)) in sums.chunks_exact_mut(op.size).zip(a.chunks_exact(op.depth)).enumerate() {
        let rows = &rows[row / op.size * op.size * op.depth..];
        for (&factor, row) in factors.iter().zip(rows.chunks_exact(op.size)) {
            for (sum, &other) in sums.iter_mut().zip(row) {
                *sum = if rounds_each_step {
                    (factor as f32).mul_add(other as f32, *sum as f32).into()
                } else {
                    factor.mul_add(other, *sum)
                };
            }
        }
    }
}

fn read(wave: &Wave, matrix: &Matrix) -> Vec<f64> {
    let element = |&(lane, first): &(u8, u16)| {
        let wide = matches!(matrix.element, Element::F64);
        let (value, first) = match matrix.operand {
            Operand::Vector(register) => {
                (wave.vectors.lane(register + first / 32, lane.into(), wide), u32::from(first % 32))
            }
            constant => (wave.uniform(constant, wide), 0),
        };
        let word = value as u32 & !matrix.clear ^ matrix.invert;
        match matrix.element {
            Element::Integer { size, signed: true } => signed_bits(word, first, size).into(),
            Element::Integer { size, signed: false } => bits(word, first, size).into(),
            Element::Float8(format) => format.widen(word >> first).into(),
            Element::F16 => widen_f16(word >> first).into(),
            Element::Bf16 => widen_bf16(word >> first).into(),
            Element::F32 => f32::from_bits(word).into(),
            Element::F64 => f64::from_bits(value ^ u64::from(matrix.invert) << 32),
        }
    };
    matrix.places.iter().map(element).collect()
}

//! Matrix multiply-accumulate. It uses every lane, whatever EXEC holds.
//!
//! Elements are converted a register at a time, and stay in the order of the lanes. In every layout, a row of the
//! result lies in neighbouring lanes.

use bytemuck::Pod;

use crate::alu::{Type, narrow_bf16, narrow_f16, round_to_odd, widen_bf16, widen_f16, without_denormal};
use crate::lanes::{bits, join, signed_bits};
use crate::operation::{Element, Field, Matrix, MatrixOp, Operand};
use crate::simd::{Simd, widest};
use crate::slot::Words;
use crate::wave::Wave;

/// What sums are kept in. An f64 holds every integer sum exactly. Products of f32 are accumulated by a chain of f32 FMAs.
trait Sum: Pod {
    fn of(value: f64) -> Self;
    fn value(self) -> f64;
    fn plus_product(self, a: Self, b: Self) -> Self;
}

macro_rules! sums {
    ($($float:ty),*) => {$(
        impl Sum for $float {
            #[inline(always)]
            fn of(value: f64) -> Self {
                value as Self
            }
            #[inline(always)]
            fn value(self) -> f64 {
                self.into()
            }
            #[inline(always)]
            fn plus_product(self, a: Self, b: Self) -> Self {
                a.mul_add(b, self)
            }
        }
    )*};
}

sums!(f32, f64);

/// `room` keeps its allocation from one instruction to the next.
#[inline(never)]
pub(super) fn execute(wave: &mut Wave, op: &MatrixOp, room: &mut Vec<f64>, simd: Option<Simd>) {
    let length =
        op.inputs.iter().map(|matrix| 64 * matrix.parts.len()).sum::<usize>() + op.inputs[1].indices.len();
    // A vector that spans two of the host's cache lines is slow.
    room.resize(room.len().max(length + 8), 0.0);
    let unaligned = room.as_ptr().addr().wrapping_neg() % 64 / 8;
    let room = &mut room[unaligned..];
    match op.inputs[0].element {
        Element::F32 => multiply::<f32>(wave, op, bytemuck::cast_slice_mut(room), simd),
        _ => multiply::<f64>(wave, op, room, simd),
    }
}

fn multiply<T: Sum>(wave: &mut Wave, op: &MatrixOp, mut room: &mut [T], simd: Option<Simd>) {
    let [a, b, sums] = op.inputs.each_ref().map(|matrix| {
        let values = room.split_off_mut(..64 * matrix.parts.len()).expect("room has been made");
        widest(
            simd,
            #[inline(always)]
            || read(wave, (op, matrix), values),
        );
        values
    });
    widest(
        simd,
        #[inline(always)]
        || {
            match op.size {
                4 => accumulate::<T, 4>(op, [a, b], sums, room),
                16 => accumulate::<T, 16>(op, [a, b], sums, room),
                _ => accumulate::<T, 32>(op, [a, b], sums, room),
            }
            write(wave, op, sums);
        },
    );
}

#[inline(always)]
fn accumulate<T: Sum, const SIZE: usize>(op: &MatrixOp, [a, b]: [&[T]; 2], sums: &mut [T], room: &mut [T]) {
    let ([rows_of_a, columns_of_b, rows_of_sums], depth) =
        (op.inputs.each_ref().map(|matrix| &matrix.indices), op.depth);
    // With B's rows side by side, the innermost loop is over neighbours and is vectorised.
    let rows_of_b = &mut room.as_chunks_mut::<SIZE>().0[..depth];
    let blocks = rows_of_a.chunks_exact(SIZE * depth).zip(columns_of_b.chunks_exact(SIZE * depth));
    for ((rows_of_a, columns_of_b), rows_of_sums) in blocks.zip(rows_of_sums.chunks_exact(SIZE * SIZE)) {
        for (k, row) in rows_of_b.iter_mut().enumerate() {
            let (first, last) =
                (usize::from(columns_of_b[k]), usize::from(columns_of_b[(SIZE - 1) * depth + k]));
            // Unless the instruction rearranges B's lanes, they are neighbours already.
            if last == first + SIZE - 1 {
                row.copy_from_slice(&b[first..first + SIZE]);
            } else {
                row.iter_mut()
                    .zip(columns_of_b.chunks_exact(depth))
                    .for_each(|(value, column)| *value = b[usize::from(column[k])]);
            }
        }
        // Two rows at a time keep the processor busy while each sum waits for the one before.
        for (factors, places) in rows_of_a.chunks_exact(2 * depth).zip(rows_of_sums.chunks_exact(2 * SIZE)) {
            let firsts = [usize::from(places[0]), usize::from(places[SIZE])];
            let row =
                |first: usize| -> [T; SIZE] { *sums[first..].first_chunk().expect("a row is in one part") };
            let (mut upper, mut lower) = (row(firsts[0]), row(firsts[1]));
            for ((&above, &below), row) in factors[..depth].iter().zip(&factors[depth..]).zip(&*rows_of_b) {
                let (above, below) = (a[usize::from(above)], a[usize::from(below)]);
                for column in 0..SIZE {
                    upper[column] = upper[column].plus_product(above, row[column]);
                    lower[column] = lower[column].plus_product(below, row[column]);
                }
            }
            sums[firsts[0]..][..SIZE].copy_from_slice(&upper);
            sums[firsts[1]..][..SIZE].copy_from_slice(&lower);
        }
    }
}

#[inline(always)]
fn flush<T: Sum>(op: &MatrixOp, matrix: &Matrix, values: &mut [T; 32]) {
    if op.flushes {
        let kind = if matches!(matrix.element, Element::F16) { Type::F16 } else { Type::F32 };
        values.iter_mut().for_each(|value| *value = T::of(without_denormal(kind, value.value())));
    }
}

#[inline(always)]
fn convert<A: Copy, B>(to: &mut [B; 32], from: &[A; 32], convert: impl Fn(A) -> B) {
    for (to, &from) in to.iter_mut().zip(from) {
        *to = convert(from);
    }
}

#[inline(always)]
fn read<T: Sum>(wave: &Wave, (op, matrix): (&MatrixOp, &Matrix), values: &mut [T]) {
    let (is_wide, halves) = (matches!(matrix.element, Element::F64), wave.width.lanes() / 32);
    for (&part, values) in matrix.parts.iter().zip(values.as_chunks_mut::<64>().0) {
        for (half, values) in values.as_chunks_mut::<32>().0[..halves].iter_mut().enumerate() {
            let words = |later: u16| -> Words {
                match matrix.operand {
                    Operand::Vector(register) => {
                        wave.vector(register + part / 32 + later).0.as_chunks().0[half]
                    }
                    constant => [(wave.uniform(constant, is_wide) >> (32 * later)) as u32; 32],
                }
            };
            let first = if let Operand::Vector(_) = matrix.operand { u32::from(part % 32) } else { 0 };
            let (low, mut signed) = (words(0), [0; 32]);
            convert(&mut signed, &low, |word| word & !matrix.clear ^ matrix.invert);
            match matrix.element {
                Element::Integer { size, signed: true } => {
                    convert(values, &signed, |word| T::of(signed_bits(word, first, size).into()))
                }
                // These have at most 8 bits.
                Element::Integer { size, signed: false } => {
                    convert(values, &signed, |word| T::of(bits(word, first, size).cast_signed().into()))
                }
                Element::Float8(_) => convert(values, &signed, |word| {
                    T::of(matrix.byte_values[bits(word, first, 8) as usize].into())
                }),
                Element::F16 => convert(values, &signed, |word| T::of(widen_f16(word >> first).into())),
                Element::Bf16 => convert(values, &signed, |word| T::of(widen_bf16(word >> first).into())),
                Element::F32 => convert(values, &signed, |word| T::of(f32::from_bits(word).into())),
                Element::F64 => {
                    for ((value, low), high) in values.iter_mut().zip(low).zip(words(1)) {
                        *value = T::of(f64::from_bits(join(low, high ^ matrix.invert)));
                    }
                }
            }
            flush(op, matrix, values);
        }
    }
}

#[inline(always)]
fn write<T: Sum>(wave: &mut Wave, op: &MatrixOp, sums: &mut [T]) {
    let (matrix, halves) = (&op.inputs[2], wave.width.lanes() / 32);
    for (&part, sums) in matrix.parts.iter().zip(sums.as_chunks_mut::<64>().0) {
        for (half, sums) in sums.as_chunks_mut::<32>().0[..halves].iter_mut().enumerate() {
            flush(op, matrix, sums);
            let (register, mut words) = (op.destination + part / 32, [0; 32]);
            match matrix.element {
                Element::F64 => {
                    let high = &mut wave.vector_mut(register + 1).0.as_chunks_mut().0[half];
                    convert(high, sums, |sum| (sum.value().to_bits() >> 32) as u32);
                    convert(&mut words, sums, |sum| sum.value().to_bits() as u32);
                }
                Element::F16 => convert(&mut words, sums, |sum| narrow_f16(round_to_odd(sum.value()))),
                Element::Bf16 => convert(&mut words, sums, |sum| narrow_bf16(round_to_odd(sum.value()))),
                Element::Integer { .. } if op.saturate => convert(&mut words, sums, |sum| {
                    low_word(sum.value().clamp(i32::MIN.into(), i32::MAX.into()))
                }),
                Element::Integer { .. } => convert(&mut words, sums, |sum| low_word(sum.value())),
                Element::F32 | Element::Float8(_) => {
                    convert(&mut words, sums, |sum| (sum.value() as f32).to_bits())
                }
            }
            let field = Field { first: u32::from(part % 32), count: matrix.element.size().min(32) as u32 };
            for (old, word) in wave.vector_mut(register).0.as_chunks_mut::<32>().0[half].iter_mut().zip(words)
            {
                *old = field.insert(*old, word);
            }
        }
    }
}

/// The low 32 bits of a whole number. Unlike a cast, this is vectorised: the sum has its last place at 1.
#[inline(always)]
fn low_word(whole: f64) -> u32 {
    (whole + (3u64 << 51) as f64).to_bits() as u32
}

//! Seeded random encodings of matrix instructions, against a computation that goes element by element.

use std::collections::BTreeSet;

use half::{bf16, f16};

use super::alu::NoMemory;
use super::*;
use crate::alu::{narrow_bf16, narrow_f16, round_to_odd};
use crate::lanes::{bits, signed_bits};
use crate::operation::{Element, Matrix, MatrixOp, Operand};

/// The register, counted from the matrix's first, the lane and the first bit of each element.
fn places(matrix: &Matrix) -> impl Iterator<Item = (u16, usize, u32)> {
    matrix.indices.iter().map(|&index| {
        let part = matrix.parts[usize::from(index / 64)];
        (part / 32, usize::from(index % 64), u32::from(part % 32))
    })
}

fn flushed(op: &MatrixOp, element: Element, value: f64) -> f64 {
    let least =
        if let Element::F16 = element { f16::MIN_POSITIVE.to_f64() } else { f32::MIN_POSITIVE.into() };
    if op.flushes && value.abs() < least { 0f64.copysign(value) } else { value }
}

fn elements(wave: &Wave, op: &MatrixOp, matrix: &Matrix, operand: Operand) -> Vec<f64> {
    let element = |(later, lane, first)| {
        let (value, first) = match operand {
            Operand::Vector(register) => (wave.vectors.lane(register + later, lane, true), first),
            constant => (wave.uniform(constant, true), 0),
        };
        let word = value as u32 & !matrix.clear ^ matrix.invert;
        match matrix.element {
            Element::Integer { size, signed: true } => signed_bits(word, first, size).into(),
            Element::Integer { size, signed: false } => bits(word, first, size).into(),
            Element::Float8(format) => format.widen(word >> first).into(),
            Element::F16 => f16::from_bits((word >> first) as u16).to_f64(),
            Element::Bf16 => bf16::from_bits((word >> first) as u16).to_f64(),
            Element::F32 => f32::from_bits(word).into(),
            Element::F64 => f64::from_bits(value ^ u64::from(matrix.invert) << 32),
        }
    };
    places(matrix).map(|place| flushed(op, matrix.element, element(place))).collect()
}

/// The bits of each result, or `None` for a NaN.
fn product(wave: &Wave, op: &MatrixOp) -> Vec<Option<u64>> {
    let [a, b, c] = op.inputs.each_ref().map(|matrix| elements(wave, op, matrix, matrix.operand));
    let sum = |(index, &addend): (usize, &f64)| {
        let (row, column) = (index / op.size, index / op.size / op.size * op.size + index % op.size);
        let factors = a[row * op.depth..][..op.depth].iter().zip(&b[column * op.depth..]);
        let sum = factors.fold(addend, |sum, (&a, &b)| match op.inputs[0].element {
            Element::F32 => (a as f32).mul_add(b as f32, sum as f32).into(),
            _ => a.mul_add(b, sum),
        });
        let sum = Some(flushed(op, op.inputs[2].element, sum)).filter(|sum| !sum.is_nan())?;
        Some(match op.inputs[2].element {
            Element::F64 => sum.to_bits(),
            Element::F16 => narrow_f16(round_to_odd(sum)).into(),
            Element::Bf16 => narrow_bf16(round_to_odd(sum)).into(),
            Element::Integer { .. } if op.saturate => (sum as i32 as u32).into(),
            Element::Integer { .. } => (sum as i64 as u32).into(),
            _ => (sum as f32).to_bits().into(),
        })
    };
    c.iter().enumerate().map(sum).collect()
}

#[test]
fn matrix_instructions_give_the_sums_of_products() {
    let (mut seen, mut wave) = (BTreeSet::new(), Wave::new());
    let gfx9 = [90008, 90010, 90402, 90500].map(|target| (target, Width::Wave64, 0x1a7));
    let later =
        [110000, 120001].map(|target| [Width::Wave32, Width::Wave64].map(|width| (target, width, 0x198)));
    for (target, width, prefix) in gfx9.into_iter().chain(later.into_iter().flatten()) {
        let launch = launch(&NoMemory, target, width);
        for (opcode, trial) in (0..128).flat_map(|opcode| (0..6).map(move |trial| (opcode, trial))) {
            let seed = u64::from(target) << 32 | u64::from(opcode << 8 | trial) << 16;
            let addend = if trial == 5 { 242 } else { 256 + 32 };
            let sources = 256 | (256 + 16) << 9 | addend << 18;
            let words = [
                prefix << 23 | opcode << 16 | noise(seed) & 0xff00 | 32,
                noise(!seed) << 27 | sources,
                0,
                0,
                0,
            ];
            let Instruction { operation, mnemonic, .. } = &Instruction::decode(launch.isa, width, words);
            let Operation::Matrix(op) = operation else { continue };
            // Without the top bit of each half's exponent, few sums overflow.
            let mask = if trial % 2 == 0 { 0xbfff_bfff } else { u32::MAX };
            for simd in Simd::all().into_iter().map(Some).chain([None]) {
                wave.width = width;
                for register in (0..64).chain(256..320) {
                    wave.vector_mut(register).0 = std::array::from_fn(|lane| {
                        noise(seed + 64 * u64::from(register) + lane as u64) & mask
                    });
                }
                let expected = product(&wave, op);
                with_machine((&launch, &NoMemory, &mut []), simd, |machine| {
                    machine.general(&mut wave, operation)
                })
                .unwrap();
                let size = op.inputs[2].element.size();
                for ((later, lane, first), expected) in places(&op.inputs[2]).zip(expected) {
                    let found = wave.vectors.lane(op.destination + later, lane, true) >> first
                        & u64::MAX >> (64 - size);
                    assert!(expected.is_none_or(|expected| expected == found), "{mnemonic} {words:08x?}");
                }
            }
            seen.insert(*mnemonic);
        }
    }
    assert!(seen.len() > 60, "only {} instructions were found", seen.len());
}

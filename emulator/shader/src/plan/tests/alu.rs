//! Seeded random encodings of the instructions that leave memory alone.

use std::collections::BTreeSet;

use super::*;
use crate::Span;
use crate::alu::Type;
use crate::operation::{Unused, VectorOp};
use crate::slot::each;
use crate::wave::{hardware, scalar, vector};

const TRIALS: u64 = 40_000;
const TARGETS: [(u32, Width); 8] = [
    (90006, Width::Wave64),
    (90500, Width::Wave64),
    (100300, Width::Wave32),
    (100300, Width::Wave64),
    (110000, Width::Wave32),
    (110000, Width::Wave64),
    (120001, Width::Wave32),
    (120001, Width::Wave64),
];

pub(super) struct NoMemory;

impl Bus for NoMemory {
    fn translate(&self, _: u64) -> Option<Span<'_>> {
        None
    }

    fn interrupt(&self, _: u32) {}

    fn doorbell_id(&self) -> u32 {
        0
    }

    fn clock(&self) -> u64 {
        0
    }
}

struct Dice(u64);

impl Dice {
    fn word(&mut self) -> u32 {
        self.0 += 1;
        noise(self.0)
    }

    fn below(&mut self, count: u32) -> u32 {
        self.word() % count
    }

    fn one_of(&mut self, choices: &[u32]) -> u32 {
        choices[self.below(choices.len() as u32) as usize]
    }

    /// Any bits, or a small number, or halves that are special as f16 and as the top of an f32 or f64.
    fn value(&mut self) -> u32 {
        let halves = [0, 1, 0x3ff, 0x3c00, 0x3f80, 0x4000, 0x7bff, 0x7c00, 0x7c01, 0x7e00, 0x7f80, 0x7fff];
        match self.below(4) {
            0 => self.below(70),
            1 => self.one_of(&halves) << 16 | self.one_of(&halves) | self.word() & 0x8000_8000,
            _ => self.word(),
        }
    }

    /// Few registers are used, so that they overlap often.
    fn scalar(&mut self) -> u32 {
        self.one_of(&[0, 0, 1, 2, 2, 3, 106, 107, 124, 125, 126, 127])
    }

    fn source(&mut self) -> u32 {
        match self.below(8) {
            0 | 1 => self.scalar(),
            2 => self.one_of(&[128, 129, 160, 193, 242, 253, 255]),
            _ => 256 + self.below(4),
        }
    }

    /// Bits that are mostly clear, as modifiers are.
    fn sparse(&mut self) -> u32 {
        if self.below(2) == 0 { 0 } else { self.word() & self.word() }
    }

    /// A word for SDWA or DPP, or a literal.
    fn extension(&mut self) -> u32 {
        let control = self.one_of(&[0x1b, 0xb1, 0x101, 0x114, 0x128, 0x130, 0x140, 0x142, 0x153, 0x168]);
        match self.below(2) {
            0 => {
                !self.sparse() << 24 | self.word() & 0xfc_0000 & !self.sparse() | control << 8 | self.below(4)
            }
            _ => self.word() & 0xffff_ff03,
        }
    }

    fn encoding(&mut self, is_gfx9: bool) -> [u32; 5] {
        let first = if self.below(4) == 0 { self.one_of(&[233, 234, 249, 250, 250]) } else { self.source() };
        let sources = first | self.source() << 9 | self.source() << 18;
        let (half, register) = (self.one_of(&[0, 0, 0, 128]), self.below(4));
        let scalars = self.scalar() << 16 | (self.source() % 256) << 8 | (self.source() % 256);
        let [a, b] = match self.below(12) {
            0 => [
                self.below(62) << 25 | (register | half) << 17 | self.below(4) << 9 | first,
                self.extension(),
            ],
            1 => [0x3f << 25 | (register | half) << 17 | self.below(128) << 9 | first, self.extension()],
            2 => [0x3e << 25 | self.below(256) << 17 | register << 9 | first, self.extension()],
            3..7 => {
                let (prefix, opcode) = (if is_gfx9 { 0x34 } else { 0x35 }, self.below(0x3a0));
                let middle = if self.below(3) == 0 { self.scalar() } else { self.sparse() & 0xff };
                let destination = if opcode < 0x100 { self.scalar() } else { register };
                [prefix << 26 | opcode << 16 | middle << 8 | destination, self.sparse() << 27 | sources]
            }
            7 => {
                let prefix = if is_gfx9 { 0x1a7 } else { 0x198 };
                [
                    prefix << 23
                        | self.below(0x40) << 16
                        | self.word() & 0x7800
                        | self.sparse() & 0x8700
                        | register,
                    self.word() << 27 | sources,
                ]
            }
            8 => [
                0x32 << 26 | self.below(512) << 17 | self.below(4) << 9 | self.source(),
                register << 24 | self.below(2) << 17 | self.below(4) << 9 | self.source(),
            ],
            9 => [2 << 30 | self.below(128) << 23 | scalars, self.word()],
            10 => [0x17d << 23 | scalars & !0xff00 | self.below(128) << 8, self.word()],
            // `ds_bpermute_b32`
            _ => [
                0x36 << 26 | if is_gfx9 { 63 << 17 } else { 179 << 18 } | self.sparse() & 0xff,
                register << 24 | self.below(4) << 8 | self.below(4),
            ],
        };
        [a, b, self.extension(), 0, 0]
    }

    fn fill(&mut self, wave: &mut Wave) {
        for register in USED.into_iter().flatten() {
            wave.vector_mut(register).0.fill_with(|| self.value());
        }
        wave.scalars[..scalar::DISCARD.into()].fill_with(|| self.value());
        for half in 0..2 {
            let any = self.word();
            *wave.scalar_mut(scalar::EXEC + half) = self.one_of(&[!0, !0, !0, !0, 0, 0xffff, any, any]);
        }
        // Mostly denormals are kept, and results are rounded to nearest.
        let rounding = self.one_of(&[0, 0, 0, 0, 0, 0, 0, 5]);
        wave.hardware[hardware::MODE] = self.word() & 0x300 | !self.sparse() & 0xf0 | rounding;
        wave.scc = self.below(2) == 0;
    }
}

/// The vector registers that the encodings name.
const USED: [std::ops::Range<u16>; 3] = [0..6, 128..134, vector::ACCUMULATORS..vector::ACCUMULATORS + 6];

/// Which of two NaN operands a result takes its bits from is the compiler's choice.
fn differ_only_as_nans(op: &VectorOp, [one, other]: [&Wave; 2], (register, lane): (u16, usize)) -> bool {
    let is_nan = |wave: &Wave, shift: u32| {
        let word = wave.vector(register).0[lane];
        let is_wide_nan = |first: u16| f64::from_bits(wave.vectors.lane(first, lane, true)).is_nan();
        match op.function.result {
            Type::F64 => is_wide_nan(register) || is_wide_nan(register.saturating_sub(1)),
            // SDWA may keep only a part.
            Type::F16 | Type::F32 if op.field.count < 16 << u32::from(op.function.result == Type::F32) => {
                op.function.sources[1] != Type::None
            }
            Type::F32 => f32::from_bits(word).is_nan(),
            Type::F16 | Type::Int16 => word >> shift & 0x7fff > 0x7c00 || op.unused == Unused::SignExtend,
            _ => false,
        }
    };
    let changed = one.vector(register).0[lane] ^ other.vector(register).0[lane];
    [0, 16]
        .into_iter()
        .all(|shift| changed >> shift & 0xffff == 0 || is_nan(one, shift) && is_nan(other, shift))
}

fn assert_alike(instruction: &Instruction, waves @ [expected, found]: [&Wave; 2]) {
    let what =
        || format!("{} {:08x?} in mode {:#x}", instruction.mnemonic, instruction.words, expected.mode());
    let scalars = |wave: &Wave| (wave.scalars[..scalar::DISCARD.into()].to_vec(), wave.scc);
    assert_eq!(scalars(expected), scalars(found), "{}", what());
    assert_eq!(found.scalar(scalar::ZERO), 0, "{}", what());
    let op = match &instruction.operation {
        Operation::Vector(op) => Some(std::slice::from_ref(&**op)),
        Operation::Pair(ops) => Some(&ops[..]),
        _ => None,
    };
    for register in USED.into_iter().flatten() {
        for lane in 0..expected.width.lanes() {
            let [one, other] = waves.map(|wave| wave.vector(register).0[lane]);
            let is_excused =
                || op.into_iter().flatten().any(|op| differ_only_as_nans(op, waves, (register, lane)));
            assert!(
                one == other || is_excused(),
                "{}: v{register}[{lane}] is {other:#x}, not {one:#x}",
                what()
            );
        }
    }
}

#[test]
fn steps_leave_the_registers_as_the_general_path_does() {
    let (mut planned, [mut expected, mut found]) = (BTreeSet::new(), [Wave::new(), Wave::new()]);
    for (index, (target, width)) in (0..).zip(TARGETS) {
        let launch = launch(&NoMemory, target, width);
        (expected.width, found.width) = (width, width);
        for seed in (index * TRIALS..).take(TRIALS as usize).map(|trial| trial << 20) {
            let instruction =
                Instruction::decode(launch.isa, width, Dice(!seed >> 1).encoding(target < 100000));
            let operation = &instruction.operation;
            if !matches!(operation, Operation::Scalar(_) | Operation::Vector(_) | Operation::Pair(_) | Operation::CrossLane(_))
                // These have no steps, and may read registers that are not filled.
|| ["movrel", "v_s_"].iter().any(|part| instruction.mnemonic.contains(part))
            {
                continue;
            }
            let run = |wave: &mut Wave, simd| {
                Dice(seed).fill(wave);
                with_machine((&launch, &NoMemory, &mut []), simd, |machine| {
                    run_planned(machine, wave, operation)
                })
                .ok()
            };
            let outcome = run(&mut expected, None);
            for simd in Simd::all() {
                let was_planned = run(&mut found, Some(simd));
                assert_eq!(was_planned.is_some(), outcome.is_some(), "{}", instruction.mnemonic);
                assert_alike(&instruction, [&expected, &found]);
                planned.extend((was_planned == Some(true)).then_some(instruction.mnemonic));
            }
        }
    }
    assert!(planned.len() > 750, "only {} mnemonics had steps", planned.len());
    assert!(["ds_bpermute_b32", "v_dual_fmac_f32", "v_pk_fma_f16"].iter().all(|name| planned.contains(name)));
}

#[test]
fn the_halves_of_a_long_sum_give_together_what_they_give_apart() {
    let (mut joined, [mut expected, mut found]) = (0, [Wave::new(), Wave::new()]);
    // The prefix of VOP3, and the opcodes of the two additions.
    let targets = [(90006, Width::Wave64, 0x34, [0x119, 0x11c])].into_iter();
    for (target, width, prefix, opcodes) in
        targets.chain([Width::Wave32, Width::Wave64].map(|width| (110000, width, 0x35, [0x300, 0x120])))
    {
        let launch = launch(&NoMemory, target, width);
        (expected.width, found.width) = (width, width);
        for seed in (0..TRIALS / 4).map(|trial| trial << 20) {
            let mut dice = Dice(!seed >> 1);
            let carry = dice.scalar();
            let halves = [(opcodes[0], carry), (opcodes[1], dice.scalar())].map(|(opcode, flags)| {
                let (first, clamp) =
                    (prefix << 26 | opcode << 16 | flags << 8, dice.one_of(&[0, 0, 0, 1 << 15]));
                let words = [
                    first | clamp | dice.below(4),
                    carry << 18 | dice.source() << 9 | dice.source(),
                    dice.word(),
                    0,
                    0,
                ];
                Instruction::decode(launch.isa, width, words)
            });
            let operations = halves.each_ref().map(|half| &half.operation);
            for simd in Simd::all() {
                let mut steps = Vec::new();
                if plan_together(Some(simd), &launch, (operations, 0), &mut steps) {
                    [&mut expected, &mut found].into_iter().for_each(|wave| Dice(seed).fill(wave));
                    with_machine((&launch, &NoMemory, &mut []), None, |machine| {
                        operations
                            .iter()
                            .for_each(|operation| machine.general(&mut expected, operation).unwrap());
                        assert_eq!(Step::run(&mut found, machine, &steps).flow(), Flow::Next);
                    });
                    assert_alike(&halves[1], [&expected, &found]);
                    joined += 1;
                }
            }
        }
    }
    assert!(joined > 3000, "only {joined} were joined");
}

#[test]
fn the_processor_converts_every_f16_and_every_midpoint_as_the_software_does() {
    use crate::alu::{narrow_f16, widen_f16};
    for simd in Simd::all() {
        for first in (0..1 << 16).step_by(32) {
            let halves = std::array::from_fn(|lane| (first + lane as u32) | noise(lane as u64) << 16);
            let widened = each(&halves, |word| widen_f16(word).to_bits());
            assert_eq!(simd.widen_f16(halves), widened);
            for distance in [0, 1, 0xfff, 0x1000, 0x1001, 0x40_0000, noise(first.into())] {
                let near = each(&widened, |word| word.wrapping_add(distance));
                assert_eq!(simd.narrow_f16(near), each(&near, |word| narrow_f16(f32::from_bits(word))));
            }
        }
    }
}

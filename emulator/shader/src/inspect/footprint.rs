//! Which registers an instruction reads and writes.

use crate::alu::Type;
use crate::decode::Instruction;
use crate::execute::{index_from_m0, indexed, steps};
use crate::lanes::{RegisterFile, Width};
use crate::operation::*;
use crate::wave::{Wave, scalar};

/// Registers of all kinds have one numbering here: the vector ones, the scalar ones, then SCC.
pub(super) const FIRST_SCALAR: u16 = RegisterFile::LENGTH as u16;
pub(super) const SCC: u16 = FIRST_SCALAR + 256;
pub(super) const EXEC: u16 = FIRST_SCALAR + scalar::EXEC as u16;
pub(super) const REGISTERS: usize = SCC as usize + 1;

/// Parts of the names of instructions that only move bits about, as a copy of a struct may.
const MOVES: [&str; 15] = [
    "mov", "cndmask", "cselect", "perm", "pack", "_and", "_or", "lshl", "lshr", "bf", "align", "accvgpr",
    "swap", "lane", "swizzle",
];

/// Some bits of a register.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub register: u16,
    pub bits: u32,
}

#[derive(Default)]
pub(crate) struct Footprint {
    /// For a memory instruction, only what makes up its address.
    pub(super) reads: Vec<Part>,
    pub(super) writes: Vec<Part>,
    /// What a memory instruction stores.
    pub(super) data: Vec<Part>,
    /// Whether each lane uses only its own part of a vector register, and only if it is active.
    pub(super) is_lanewise: bool,
    pub(super) computes: bool,
    pub(super) writes_exec: bool,
    pub(super) polls: bool,
    /// Whether M0 or a descriptor picks its registers, so that this holds for one execution only.
    pub(super) is_relative: bool,
}

fn vectors(first: u16, count: u32) -> impl Iterator<Item = Part> {
    (first..first + count as u16).map(|register| Part { register, bits: u32::MAX })
}

fn scalars(first: u8, count: u32) -> impl Iterator<Item = Part> {
    let kept = if first == scalar::DISCARD { 0 } else { count.min(256 - u32::from(first)) };
    vectors(FIRST_SCALAR + u16::from(first), kept)
}

fn words(kind: Type) -> u32 {
    u32::from(kind != Type::None) << u32::from(kind.is_wide())
}

impl Footprint {
    pub(super) fn of(instruction: &Instruction, wave: &Wave) -> Self {
        let name = instruction.mnemonic;
        let computes =
            name.contains("add") || !MOVES.iter().any(|part| name.contains(part)) || name.contains("bf16");
        let mut footprint = Self { computes, ..Self::default() };
        match &instruction.operation {
            Operation::Scalar(op) => footprint.scalar(op, wave),
            Operation::Vector(op) => footprint.vector(op, wave),
            Operation::Pair(ops) => {
                ops.iter().for_each(|op| footprint.vector(op, wave));
                // The name is only that of the first half.
                footprint.computes &= !name.contains("dual");
                footprint.computes |=
                    ops.iter().any(|op| op.function.result.is_float()) && !name.contains("mov");
            }
            Operation::CrossLane(op) => footprint.cross_lane(op, wave.width),
            Operation::Matrix(op) => footprint.matrix(op, wave.width),
            Operation::Memory(op) => footprint.memory(op, wave.width),
            Operation::ScalarMemory(op) => footprint.scalar_memory(op),
            Operation::Texture(op) => footprint.texture(op, wave),
            &Operation::Count { destination, .. } => footprint.writes.extend(vectors(destination, 1)),
            Operation::Control(control) => footprint.control(control, wave.width),
            Operation::Nop | Operation::Wait(_) | Operation::CacheControl(_) | Operation::Unknown => {}
        }
        footprint.writes_exec = footprint.writes.iter().any(|part| part.register & !1 == EXEC);
        footprint
    }

    fn read(&mut self, operand: Operand, count: u32, width: Width) {
        let mask = width.lanes() as u32 / 32;
        match operand {
            Operand::Vector(first) => self.reads.extend(vectors(first, count)),
            Operand::Scalar(first) => self.reads.extend(scalars(first, count)),
            Operand::Condition(Condition::Scc) => self.reads.push(Part { register: SCC, bits: 1 }),
            Operand::Condition(Condition::VccZero) => self.reads.extend(scalars(scalar::VCC, mask)),
            Operand::Condition(Condition::ExecZero | Condition::Always) | Operand::Constant(_) => {}
        }
    }

    fn scalar(&mut self, op: &ScalarOp, wave: &Wave) {
        let (function, mut sources, mut destination) = (&op.function, op.sources, op.destination);
        if let Some(relative) = op.relative {
            if let Operand::Scalar(index) = &mut sources[0] {
                *index = index.wrapping_add(index_from_m0(wave, relative.source) as u8);
            }
            destination = destination.wrapping_add(index_from_m0(wave, relative.destination) as u8);
            self.is_relative = true;
        }
        for (source, kind) in sources.into_iter().zip(function.sources) {
            self.read(source, words(kind), wave.width);
        }
        self.reads.extend(function.reads_flag.then_some(Part { register: SCC, bits: 1 }));
        self.writes.extend(scalars(destination, words(function.result)));
        self.writes.extend(scalars(scalar::EXEC, if op.exec.is_some() { words(function.result) } else { 0 }));
        let sets_flag = function.writes_flag || function.flags_nonzero;
        self.writes.extend(sets_flag.then_some(Part { register: SCC, bits: 1 }));
    }

    fn vector(&mut self, op: &VectorOp, wave: &Wave) {
        let (function, steps, mask) = (&op.function, steps(wave, op), wave.width.lanes() as u32 / 32);
        for ((source, kind), step) in op.sources.iter().zip(function.sources).zip(steps) {
            let first = self.reads.len();
            match source.operand {
                Operand::Vector(register) => self.reads.extend(vectors(indexed(register, step), words(kind))),
                other => self.read(other, words(kind), wave.width),
            }
            let is_low_half = kind.is_narrow() && source.field == Field::WORD && source.halves.is_none();
            let field = if is_low_half { Field::half(false) } else { source.field };
            self.reads[first..].iter_mut().take(1).for_each(|part| part.bits &= field.mask());
        }
        if function.reads_flag {
            self.read(op.flags_in, mask, wave.width);
        }
        match op.destination {
            Operand::Vector(register) => {
                let bits = if op.unused == Unused::Preserve { op.field.mask() } else { u32::MAX };
                let written = vectors(indexed(register, steps[3]), words(function.result));
                self.writes.extend(written.map(|part| Part { bits, ..part }));
            }
            Operand::Scalar(register) => self.writes.extend(scalars(register, words(function.result).min(1))),
            Operand::Constant(_) | Operand::Condition(_) => {}
        }
        if function.writes_flag {
            self.writes.extend(scalars(op.flags_out, mask));
            self.writes.extend(scalars(scalar::EXEC, if op.writes_exec { mask } else { 0 }));
        }
        self.is_lanewise = op.shuffle.is_none() && !matches!(op.destination, Operand::Scalar(_));
        self.is_relative = op.relative.is_some();
    }

    fn cross_lane(&mut self, op: &CrossLane, width: Width) {
        match *op {
            CrossLane::Read { destination, source, lane } => {
                self.reads.extend(vectors(source, 1));
                self.read(lane.unwrap_or(Operand::ZERO), 1, width);
                self.writes.extend(scalars(destination, 1));
            }
            CrossLane::Write { destination, value, lane } => {
                [value, lane].into_iter().for_each(|operand| self.read(operand, 1, width));
                self.writes.extend(vectors(destination, 1));
            }
            CrossLane::Gather { destination, source, pattern, .. } => {
                self.reads.extend(vectors(source, 1));
                match pattern {
                    Pattern::Addressed { address: register, .. }
                    | Pattern::VariableRow { selectors: register, .. } => {
                        self.reads.extend(vectors(register, 1));
                    }
                    Pattern::Row { selectors, .. } => {
                        selectors.into_iter().for_each(|each| self.read(each, 1, width))
                    }
                    Pattern::Swizzle(_) | Pattern::OtherHalf => {}
                }
                self.writes.extend(vectors(destination, 1));
            }
            CrossLane::Scatter { destination, source, address, .. } => {
                self.reads.extend(vectors(source, 1).chain(vectors(address, 1)));
                self.writes.extend(vectors(destination, 1));
            }
            CrossLane::SwapRuns { registers, .. } => {
                self.reads.extend(registers.into_iter().flat_map(|register| vectors(register, 1)));
                self.writes.clone_from(&self.reads);
            }
        }
    }

    fn matrix(&mut self, op: &MatrixOp, width: Width) {
        let registers = |matrix: &Matrix| {
            let last_bit = matrix.parts.iter().map(|&first| u32::from(first)).max().unwrap_or(0);
            (last_bit + matrix.element.size() as u32).div_ceil(32)
        };
        for matrix in &op.inputs {
            let count = if let Operand::Vector(_) = matrix.operand { registers(matrix) } else { 1 };
            self.read(matrix.operand, count, width);
        }
        self.writes.extend(vectors(op.destination, registers(&op.inputs[2])));
    }

    fn memory(&mut self, op: &MemoryOp, width: Width) {
        match op.address {
            Address::Flat(vector) | Address::Global { vector, base: None } => {
                self.reads.extend(vectors(vector, 2))
            }
            Address::Global { vector, base: Some(base) } => {
                self.reads.extend(vectors(vector, 1).chain(scalars(base, 2)))
            }
            Address::Scratch { vector, scalar } => {
                self.reads.extend(vector.into_iter().flat_map(|vector| vectors(vector, 1)));
                self.read(scalar, 1, width);
            }
            Address::Lds { vector, scalar } => {
                self.reads.extend(vectors(vector, 1));
                self.read(scalar, 1, width);
            }
            Address::Buffer { resource, index, offset, scalar } => {
                self.reads.extend(scalars(resource, 4));
                self.reads
                    .extend([index, offset].into_iter().flatten().flat_map(|vector| vectors(vector, 1)));
                self.read(scalar, 1, width);
            }
        }
        let (parts, words) = (1 + u32::from(op.second_offset.is_some()), op.action.bytes().div_ceil(4));
        let data = op.data.into_iter().take(parts as usize).flat_map(|first| vectors(first, words));
        match op.action {
            Action::Load { field, .. } => {
                self.writes.extend(
                    vectors(op.destination, parts * words).map(|part| Part { bits: field.mask(), ..part }),
                );
            }
            Action::LoadTiles { .. } => self.writes.extend(vectors(op.destination, words)),
            Action::LoadToLds { .. } => self.reads.extend(scalars(scalar::M0, 1)),
            Action::Store { bytes, high_half } => {
                let bits = Field { first: Field::half(high_half).first, count: 8 * bytes.min(4) }.mask();
                self.data.extend(data.map(|part| Part { bits, ..part }));
            }
            Action::Atomic { returns, .. } => {
                self.data.extend(data);
                self.writes.extend(vectors(op.destination, if returns { parts * words } else { 0 }));
            }
        }
        self.is_lanewise = true;
    }

    fn texture(&mut self, op: &TextureOp, wave: &Wave) {
        let half = |(register, field): (u16, Field)| Part { register, bits: field.mask() };
        match &op.address {
            &TextureAddress::Buffer { resource, index, offset, scalar, .. } => {
                self.reads.extend(scalars(resource, 4));
                self.reads
                    .extend([index, offset].into_iter().flatten().flat_map(|vector| vectors(vector, 1)));
                self.read(scalar, 1, wave.width);
            }
            TextureAddress::Image(address) => {
                self.reads.extend(scalars(address.resource, 8));
                self.reads.extend(address.operands(op.action, wave).into_iter().flatten().map(half));
                self.is_relative = matches!(address.shape, Shape::OfResource { .. });
            }
        }
        if let TextureAction::Sample(sampler) | TextureAction::Gather(sampler) = op.action {
            self.reads.extend(scalars(sampler, 4));
        }
        let places = op.places().into_iter().flatten();
        match op.action {
            TextureAction::Store => self.data.extend(places.map(half)),
            _ => self.writes.extend(places.map(|(register, _)| Part { register, bits: u32::MAX })),
        }
        self.is_lanewise = true;
    }

    fn scalar_memory(&mut self, op: &ScalarMemoryOp) {
        self.reads.extend(scalars(op.base, if op.is_buffer { 4 } else { 2 }));
        self.read(op.scalar_offset, 1, Width::Wave32);
        let data = || scalars(op.data, op.action.bytes().div_ceil(4));
        if !matches!(op.action, Action::Load { .. }) {
            self.data.extend(data());
        }
        if matches!(op.action, Action::Load { .. } | Action::Atomic { returns: true, .. }) {
            self.writes.extend(data());
        }
    }

    fn control(&mut self, control: &Control, width: Width) {
        match *control {
            Control::Branch { condition, .. } => self.read(Operand::Condition(condition), 1, width),
            Control::Call { link, target, .. } => {
                self.read(target.unwrap_or(Operand::ZERO), 2, width);
                self.writes.extend(scalars(link, 2));
            }
            Control::Doorbell(destination) | Control::GetRegister { destination, .. } => {
                self.writes.extend(scalars(destination, 1));
            }
            Control::Clock { destination, wide } => {
                self.writes.extend(scalars(destination, 1 + u32::from(wide)))
            }
            Control::Indexing { .. } => self.writes.extend(scalars(scalar::M0, 1)),
            _ => {}
        }
    }
}

//! Turns a block's instructions into steps, for one value of `MODE`.
//!
//! Steps are put together from the same functions as the general path in `execute`, and leave the same state. An
//! instruction, or a case of one, that they do not cover takes that path.

mod control;
mod cross_lane;
mod fused;
mod global;
mod lds;
mod modifiers;
mod scalar;
mod scalar_load;
mod transfer;
mod vector;

use std::sync::OnceLock;

pub(crate) use self::global::Staging;
use crate::decode::Instruction;
use crate::execute::Machine;
use crate::lanes::Width;
use crate::launch::Launch;
use crate::operation::{Address, Operation};
use crate::simd::Simd;
use crate::step::{Flow, Step, Work};
use crate::wave::{Wave, mode};

/// The bits of `MODE` that steps depend on. Only a block's last instruction can change them.
pub(crate) const PLANNED_MODES: u32 =
    0xff | mode::DX10_CLAMP | mode::IEEE | mode::VGPR_INDEXING | mode::SKIP_VECTORS;
/// In place of a bit of `MODE`, this asks for a plan in which every instruction has steps of its own.
pub(crate) const ONE_BY_ONE: u32 = 1 << 31;

#[derive(Default)]
#[repr(C)]
pub(crate) struct Plan {
    mode: u32,
    pub steps: Vec<Step>,
    /// For each instruction, where its steps end.
    ends: Vec<u32>,
    /// The plan for some other mode.
    other: OnceLock<Box<Plan>>,
}

/// One instruction.
#[derive(Clone, Copy)]
pub(crate) struct Planned<'a> {
    pub operation: &'a Operation,
    pub steps: &'a [Step],
}

impl Plan {
    pub fn new(launch: &Launch, instructions: &[(u64, Instruction)], mode: u32, simd: Option<Simd>) -> Self {
        let mut plan = Self { mode, ..Self::default() };
        let mut operations = instructions.iter().map(|(_, instruction)| &instruction.operation).peekable();
        while let Some(operation) = operations.next() {
            let steps = &mut plan.steps;
            let joined =
                operations.next_if(|next| plan_together(simd, launch, ([operation, next], mode), steps));
            if joined.is_none() {
                plan_instruction(simd, launch, (operation, mode), steps);
            }
            plan.ends.extend(std::iter::repeat_n(steps.len() as u32, 1 + usize::from(joined.is_some())));
        }
        plan
    }

    #[inline(always)]
    pub fn suits(&self, mode: u32) -> bool {
        self.mode == mode
    }

    /// This plan, or one of the same instructions that suits `mode`.
    #[cold]
    #[inline(never)]
    pub fn for_mode(&self, launch: &Launch, instructions: &[(u64, Instruction)], mode: u32) -> &Self {
        let mut plan = self;
        while !plan.suits(mode) {
            plan = plan.other.get_or_init(|| Box::new(Self::new(launch, instructions, mode, Simd::detect())));
        }
        plan
    }

    /// The position of the instruction that a step belongs to, and the steps after that instruction.
    #[inline(always)]
    pub fn instruction_at(&self, step: usize) -> (usize, &[Step]) {
        let position = self.ends.partition_point(|&end| end as usize <= step);
        (position, &self.steps[self.ends[position] as usize..])
    }

    #[inline(always)]
    pub fn steps_of(&self, position: usize) -> &[Step] {
        let first = position.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.steps[first as usize..self.ends[position] as usize]
    }
}

/// Says whether two instructions share their steps, which then never ask for the general path.
fn plan_together(
    simd: Option<Simd>,
    launch: &Launch,
    (operations, mode): ([&Operation; 2], u32),
    steps: &mut Vec<Step>,
) -> bool {
    match (operations, simd) {
        ([Operation::Vector(low), Operation::Vector(high)], Some(simd))
            if mode & (ONE_BY_ONE | mode::SKIP_VECTORS) == 0 =>
        {
            Planner { simd, launch, mode, steps }.long_sum(low, high).is_some()
        }
        _ => false,
    }
}

fn plan_instruction(
    simd: Option<Simd>,
    launch: &Launch,
    (operation, mode): (&Operation, u32),
    steps: &mut Vec<Step>,
) {
    if mode & mode::SKIP_VECTORS != 0 && operation.is_vector() {
        return;
    }
    let first = steps.len();
    if simd.and_then(|simd| Planner { simd, launch, mode, steps }.operation(operation)).is_none() {
        steps.truncate(first);
        steps.push(Step::GENERAL);
    }
}

/// Plans one instruction. Its methods give `None` if that must take the general path.
struct Planner<'a> {
    simd: Simd,
    /// Only its instruction set and wave size count, which all the launches of a block share.
    launch: &'a Launch,
    mode: u32,
    steps: &'a mut Vec<Step>,
}

impl Planner<'_> {
    #[inline(always)]
    fn push(&mut self, work: impl Work) {
        self.steps.push(Step::new(self.simd, work));
    }

    /// Adds a step that has no use for wide vectors.
    #[inline(always)]
    fn push_scalar(&mut self, work: impl Fn(&mut Wave, &mut Machine) -> Flow + Copy + Send + Sync + 'static) {
        self.steps.push(Step::without_avx512(
            self.simd,
            #[inline(always)]
            move |_, wave, machine| work(wave, machine),
        ));
    }

    /// Adds a step that changes vector registers, and always completes.
    #[inline(always)]
    fn change(&mut self, change: impl Fn(Simd, &mut Wave) + Copy + Send + Sync + 'static) {
        self.push(
            #[inline(always)]
            move |simd: Simd, wave: &mut Wave, _: &mut Machine| {
                change(simd, wave);
                Flow::Next
            },
        );
    }

    fn operation(&mut self, operation: &Operation) -> Option<()> {
        match operation {
            Operation::Scalar(op) => self.scalar(op),
            Operation::Vector(op) => self.vector(std::slice::from_ref(op)),
            Operation::Pair(ops) => self.vector(&ops[..]),
            Operation::ScalarMemory(op) => self.scalar_load(op),
            Operation::Memory(op) => match (op.address, self.launch.width) {
                _ if op.transposed.is_some() => None,
                (Address::Lds { .. }, Width::Wave32) => self.lds_access::<32>(op),
                (Address::Lds { .. }, Width::Wave64) => self.lds_access::<64>(op),
                (_, Width::Wave32) => self.global_load::<32>(op),
                (_, Width::Wave64) => self.global_load::<64>(op),
            },
            Operation::CrossLane(op) => self.cross_lane(op),
            Operation::Control(control) => self.control(*control),
            &Operation::CacheControl(control) => self.cache_control(control),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests;

//! Turns a block's instructions into steps, for one value of `MODE`.
//!
//! Steps are put together from the same functions as the general path in `execute`, and leave the same state. An
//! instruction, or a case of one, that they do not cover takes that path.

mod global;
mod lds;
mod scalar;
mod transfer;
mod vector;

use std::sync::OnceLock;

pub(crate) use self::global::Staging;
use self::transfer::has_all_lanes;
use crate::decode::Instruction;
use crate::execute::Machine;
use crate::lanes::Width;
use crate::launch::Launch;
use crate::operation::{Address, Condition, Control, CrossLane, Operation, Pattern};
use crate::simd::Simd;
use crate::slot::{Slot, each};
use crate::step::{Flow, Step, Work};
use crate::wave::{Wave, mode};
use crate::{CacheControl, WaveEvent};

/// The bits of `MODE` that steps depend on. Only a block's last instruction can change them.
const PLANNED_MODES: u32 = 0xff | mode::DX10_CLAMP | mode::IEEE | mode::VGPR_INDEXING | mode::SKIP_VECTORS;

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
        let mut plan = Self { mode: mode & PLANNED_MODES, ..Self::default() };
        for (_, Instruction { operation, .. }) in instructions {
            plan_instruction(simd, launch, (operation, mode), &mut plan.steps);
            plan.ends.push(plan.steps.len() as u32);
        }
        plan
    }

    /// This plan, or one of the same instructions that suits `mode`.
    #[inline(always)]
    pub fn for_mode(&self, launch: &Launch, instructions: &[(u64, Instruction)], mode: u32) -> &Self {
        let mut plan = self;
        while plan.mode != mode & PLANNED_MODES {
            std::hint::cold_path();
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
            &Operation::CacheControl(control) => {
                self.push_scalar(move |_, machine| machine.announce_control(control));
                Some(())
            }
            _ => None,
        }
    }

    fn control(&mut self, control: Control) -> Option<()> {
        /// In each step, the kind of instruction is a constant.
        macro_rules! step {
            ($control:expr) => {
                self.push_scalar(
                    #[inline(always)]
                    move |wave, machine| {
                        machine.control(wave, &$control).map_or(Flow::Vetoed, |()| Flow::Next)
                    },
                )
            };
        }
        match control {
            Control::Branch { condition, expected, offset } => match condition {
                Condition::Always => {
                    step!(Control::Branch { condition: Condition::Always, expected, offset })
                }
                Condition::Scc => step!(Control::Branch { condition: Condition::Scc, expected, offset }),
                Condition::VccZero => {
                    step!(Control::Branch { condition: Condition::VccZero, expected, offset })
                }
                Condition::ExecZero => {
                    step!(Control::Branch { condition: Condition::ExecZero, expected, offset })
                }
            },
            Control::Barrier { signal, wait } => step!(Control::Barrier { signal, wait }),
            Control::End => step!(Control::End),
            _ => return None,
        }
        Some(())
    }

    /// `ds_bpermute_b32` with every lane active, which reductions are made of.
    fn cross_lane(&mut self, op: &CrossLane) -> Option<()> {
        let &CrossLane::Gather {
            destination, source, pattern: Pattern::Addressed { address, offset }, ..
        } = op
        else {
            return None;
        };
        let registers = [destination, source, address];
        match (self.launch.width, self.launch.isa.family.crossbar_lanes(self.launch.width)) {
            (Width::Wave32, _) => self.permute::<32, 32>(registers, offset),
            (Width::Wave64, 32) => self.permute::<64, 32>(registers, offset),
            (Width::Wave64, _) => self.permute::<64, 64>(registers, offset),
        }
        Some(())
    }

    fn permute<const LANES: usize, const REACH: usize>(
        &mut self,
        [destination, source, address]: [u16; 3],
        offset: u32,
    ) {
        let [destination, source, address] = [destination, source, address].map(Slot::halves);
        self.push(
            #[inline(always)]
            move |simd: Simd, wave: &mut Wave, _: &mut Machine| {
                if !has_all_lanes::<LANES>(wave) {
                    return Flow::General;
                }
                let (file, mut moved) = (&mut wave.vectors, [[0; 32]; 2]);
                for half in 0..LANES / 32 {
                    let origins = each(file.at(address[half], 0), |address| address.wrapping_add(offset) / 4);
                    moved[half] =
                        simd.look_up(*file.at(source[if REACH == 32 { half } else { 0 }], 0), origins);
                    if REACH == 64 {
                        let upper = simd.bits_of(each(&origins, |origin| (origin / 32 % 2).wrapping_neg()));
                        moved[half] =
                            simd.select(upper, simd.look_up(*file.at(source[1], 0), origins), moved[half]);
                    }
                }
                for half in 0..LANES / 32 {
                    *file.at_mut(destination[half], 0) = moved[half];
                }
                Flow::Next
            },
        );
    }
}

impl Machine<'_> {
    #[inline(never)]
    fn announce_control(&self, control: CacheControl) -> Flow {
        self.memory.announce(WaveEvent::CacheControl(control)).map_or(Flow::Vetoed, |()| Flow::Next)
    }
}

#[cfg(test)]
mod tests;

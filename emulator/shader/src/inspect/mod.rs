//! Runs waves one instruction at a time, and reports to an [`Inspector`].
//!
//! What concerns registers is worked out here, since it takes knowing every instruction. Memory and the order among
//! waves are the inspector's.

mod access;
mod counters;
mod event;
mod footprint;
mod polling;
mod texture;
mod undefined;

use self::counters::Counters;
pub use self::event::*;
pub(crate) use self::footprint::Footprint;
use self::footprint::{EXEC, Part};
use self::undefined::Undefined;
use crate::cache::{Block, Ending, Fetcher};
use crate::decode::Instruction;
use crate::execute::{Machine, TurnEnd};
use crate::lanes::Register;
use crate::memory::Exception;
use crate::operation::{Condition, Control, Counter, CrossLane, Operand, Operation};
use crate::plan::{ONE_BY_ONE, PLANNED_MODES, Planned};
use crate::simd::accelerated;
use crate::step::Step;
use crate::wave::{State, Wave, mode};
use crate::{Coherence, Error, Launch};

pub(crate) const FIRST_SCALAR: u16 = footprint::FIRST_SCALAR;

/// What is known of one wave besides its registers.
pub(crate) struct Shadow {
    undefined: Undefined,
    counters: Counters,
    is_at_barrier: bool,
}

impl Shadow {
    pub fn new() -> Self {
        Self { undefined: Undefined::new(), counters: Counters::new(), is_at_barrier: false }
    }

    pub fn start(&mut self, launch: &Launch, wave: &Wave) {
        self.undefined.start(wave);
        self.counters.start(launch.isa.family);
        self.is_at_barrier = false;
    }

    pub fn fingerprint(&self, wave: &Wave) -> u64 {
        self.undefined.fingerprint(wave)
    }
}

pub(crate) struct Inspection<'a> {
    pub inspector: &'a mut dyn Inspector,
    pub shadow: &'a mut Shadow,
}

impl Inspection<'_> {
    /// As [`Machine::run`].
    pub fn run(
        &mut self,
        machine: &mut Machine<'_>,
        wave: &mut Wave,
        fetcher: &mut Fetcher<'_>,
        limit: u64,
    ) -> Result<TurnEnd, Error> {
        if std::mem::take(&mut self.shadow.is_at_barrier) {
            self.inspector.synchronise(wave.number, SyncStep::Leave);
        }
        while wave.state == State::Running && machine.executed < limit {
            let block = fetcher.block(machine.launch, &mut machine.memory, wave, planned_mode(wave))?;
            (wave.pc, machine.executed) = (block.end, machine.executed + block.length);
            accelerated(
                machine.simd,
                #[inline(always)]
                || self.run_block(machine, wave, block),
            )?;
            match block.ending {
                Ending::Sleeps => return Ok(TurnEnd::Slept),
                Ending::InvalidatesInstructions => fetcher.invalidate(),
                Ending::Plain => {}
            }
        }
        Ok(TurnEnd::Worked)
    }

    #[inline(always)]
    fn run_block(&mut self, machine: &mut Machine<'_>, wave: &mut Wave, block: &Block) -> Result<(), Error> {
        let is_indexing = wave.mode() & mode::VGPR_INDEXING != 0;
        let mut all = || {
            let footprint = |(pc, instruction): &(u64, Instruction)| Footprint {
                polls: !is_indexing
                    && polling::polls(machine.launch, &mut machine.memory, wave, *pc, instruction),
                ..Footprint::of(instruction, wave)
            };
            block.instructions.iter().map(footprint).collect()
        };
        let once: Vec<_> = if is_indexing { all() } else { Vec::new() };
        let footprints = if is_indexing { &once } else { block.footprints.get_or_init(all) };
        let (plan, mut waits) =
            (block.plan(machine.launch, planned_mode(wave)), block.waits.iter().peekable());
        for (position, ((pc, instruction), footprint)) in
            block.instructions.iter().zip(footprints).enumerate()
        {
            while let Some(&(_, wait)) = waits.next_if(|(before, _)| *before == position) {
                self.shadow.counters.wait(wait);
            }
            let outcome = if wave.mode() & mode::SKIP_VECTORS != 0 && instruction.operation.is_vector() {
                Ok(())
            } else if wave.in_trap {
                machine.general(wave, &instruction.operation)
            } else if footprint.is_relative {
                self.step_relative(machine, wave, *pc, instruction)
            } else {
                self.step(machine, wave, *pc, (instruction, footprint, plan.steps_of(position)))
            };
            if let Err(exception) = outcome {
                return machine.raise(wave, *pc, instruction, exception);
            }
        }
        waits.for_each(|&(_, wait)| self.shadow.counters.wait(wait));
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn step_relative(
        &mut self,
        machine: &mut Machine<'_>,
        wave: &mut Wave,
        pc: u64,
        instruction: &Instruction,
    ) -> Result<(), Exception> {
        self.step(machine, wave, pc, (instruction, &Footprint::of(instruction, wave), &[Step::GENERAL]))
    }

    #[inline(always)]
    fn step(
        &mut self,
        machine: &mut Machine<'_>,
        wave: &mut Wave,
        pc: u64,
        (instruction, footprint, steps): (&Instruction, &Footprint, &[Step]),
    ) -> Result<(), Exception> {
        let (operation, exec) = (&instruction.operation, wave.exec());
        let planned = Planned { operation, steps };
        let lanes = if footprint.is_lanewise { exec } else { u64::MAX };
        let site = |wave: &Wave| wave.site(pc, instruction.mnemonic);
        let is_access =
            matches!(operation, Operation::Memory(_) | Operation::ScalarMemory(_) | Operation::Texture(_));
        let counters = &self.shadow.counters;
        if !counters.is_idle() {
            // Loads that share a counter fill their registers in order, so one may follow another without a wait.
            let overwritten = if is_access { &footprint.data } else { &footprint.writes };
            let is_due = |part: &Part| counters.is_due(part, lanes);
            if let Some(part) = footprint
                .reads
                .iter()
                .find(|part| is_due(part))
                .or_else(|| overwritten.iter().find(|part| is_due(part)))
            {
                self.use_early(operation, part.register, site(wave));
            }
        }
        let undefined = &mut self.shadow.undefined;
        match operation {
            Operation::Texture(op) => self.texture(machine, wave, (operation, op, footprint), site(wave)),
            _ if is_access => self.access(machine, wave, (planned, footprint), site(wave)),
            Operation::Scalar(_) | Operation::Vector(_) | Operation::Pair(_) | Operation::Matrix(_)
                if !footprint.reads.iter().any(|part| undefined.may_affect(part, lanes)) =>
            {
                let written = if let Operation::Matrix(_) = operation { u64::MAX } else { exec };
                footprint.writes.iter().for_each(|part| undefined.define(part, written));
                machine.step_apart(wave, planned)
            }
            _ => self.step_rare(machine, wave, (planned, footprint), site(wave)),
        }
    }

    #[cold]
    fn use_early(&mut self, operation: &Operation, register: u16, site: Site) {
        // Such a move names one lane of a register whose others a load may be filling.
        if !matches!(operation, Operation::CrossLane(CrossLane::Write { .. })) {
            self.inspector.misuse(site, self.shadow.counters.blame(register, site));
        }
    }

    #[inline(never)]
    fn step_rare(
        &mut self,
        machine: &mut Machine<'_>,
        wave: &mut Wave,
        (planned @ Planned { operation, .. }, footprint): (Planned, &Footprint),
        site: Site,
    ) -> Result<(), Exception> {
        let (exec, Shadow { undefined, counters, .. }) = (wave.exec(), &mut *self.shadow);
        let lanes = if footprint.is_lanewise { exec } else { u64::MAX };
        if site.mnemonic.starts_with("ds_") && wave.awaited_opening.is_none() {
            counters.issue(Counter::Lds);
            counters.expect(Counter::Lds, &footprint.writes, exec, site);
        }
        let is_affected = footprint.reads.iter().any(|part| undefined.may_affect(part, lanes));
        match operation {
            Operation::Control(Control::GlobalBarrier { waits: true, .. }) => {
                if wave.awaited_opening.is_none() {
                    self.inspector.synchronise(wave.number, SyncStep::ArriveInGrid(counters.tickets(0)));
                }
                machine.step_apart(wave, planned)?;
                if wave.awaited_opening.is_none() {
                    self.inspector.synchronise(wave.number, SyncStep::LeaveInGrid);
                }
                return Ok(());
            }
            Operation::Control(control) => self.control(wave, (control, footprint), site),
            Operation::CacheControl(control) => {
                counters.issue(if control.invalidate.is_some() {
                    Counter::Loads
                } else {
                    counters.for_stores()
                });
                if control.invalidate >= Some(Coherence::Agent) {
                    self.inspector.synchronise(wave.number, SyncStep::Invalidate);
                }
            }
            // Compilers keep scalar registers in the lanes of a vector one, whose other lanes are never set.
            &Operation::CrossLane(CrossLane::Read { source, lane, .. }) => {
                let lane =
                    lane.map_or(exec.trailing_zeros(), |lane| wave.word(lane)) as usize % wave.width.lanes();
                for part in &footprint.writes {
                    match undefined.in_lane(source, lane) {
                        bits if bits != 0 && exec != 0 => undefined.set(
                            part.register,
                            &Register([bits; 64]),
                            Some(undefined.origin(source)),
                        ),
                        _ => undefined.define(part, u64::MAX),
                    }
                }
            }
            &Operation::CrossLane(CrossLane::Write { lane, .. }) if !is_affected => {
                undefined.define(&footprint.writes[0], 1 << (wave.word(lane) as usize % wave.width.lanes()));
            }
            _ if !is_affected => footprint.writes.iter().for_each(|part| undefined.define(part, exec)),
            _ => {
                let likely_value = compared_value(operation, wave);
                undefined.run_trials(wave, (footprint, lanes), likely_value, |wave| {
                    machine.step_apart(wave, planned)
                })?;
                if footprint.writes_exec {
                    self.check_exec(wave, site);
                }
                return Ok(());
            }
        }
        machine.step_apart(wave, planned)
    }

    /// Reports lanes that run or not by an undefined value. The wave goes on as if that had been set.
    fn check_exec(&mut self, wave: &Wave, site: Site) {
        let undefined = &mut self.shadow.undefined;
        let [low, high] = [EXEC, EXEC + 1].map(|register| u64::from(undefined.in_lane(register, 0)));
        let lanes = (high << 32 | low) & wave.width.mask();
        if lanes != 0 {
            let origin = undefined.origin(if low != 0 { EXEC } else { EXEC + 1 });
            self.inspector
                .misuse(Site { lane: lanes.trailing_zeros() as u8, ..site }, Misuse::Branch(origin));
            undefined.define_scalars_from(origin);
        }
        [EXEC, EXEC + 1]
            .into_iter()
            .for_each(|register| undefined.define(&Part { register, bits: u32::MAX }, u64::MAX));
    }

    fn control(&mut self, wave: &Wave, (control, footprint): (&Control, &Footprint), site: Site) {
        let Shadow { undefined, counters, is_at_barrier } = &mut *self.shadow;
        if let Some(origin) = undefined.origin_of(&footprint.reads, u64::MAX) {
            // One lane that is known to be set settles whether a mask is empty.
            let is_settled = matches!(control, Control::Branch { condition: Condition::VccZero, .. })
                && footprint.reads.iter().any(|part| {
                    wave.scalar((part.register - FIRST_SCALAR) as u8) & !undefined.in_lane(part.register, 0)
                        != 0
                });
            if !is_settled {
                self.inspector.misuse(site, Misuse::Branch(origin));
                footprint.reads.iter().for_each(|part| undefined.define(part, u64::MAX));
            }
        }
        footprint.writes.iter().for_each(|part| undefined.define(part, u64::MAX));
        match *control {
            Control::Barrier { signal, wait } => {
                if signal {
                    self.inspector.synchronise(wave.number, SyncStep::Arrive(counters.tickets(0)));
                }
                *is_at_barrier = wait;
            }
            Control::Clock { .. } => {
                counters.issue(Counter::Scalar);
                counters.expect(Counter::Scalar, &footprint.writes, u64::MAX, site);
            }
            _ => {}
        }
    }
}

fn planned_mode(wave: &Wave) -> u32 {
    wave.mode() & PLANNED_MODES | ONE_BY_ONE
}

/// What a comparison's constant is, since trying other values would seldom show that it could be equal.
fn compared_value(operation: &Operation, wave: &Wave) -> Option<u32> {
    let (function, operands) = match operation {
        Operation::Scalar(op) => (&op.function, [op.sources[1], op.sources[0]]),
        Operation::Vector(op) => (&op.function, [op.sources[0].operand, op.sources[1].operand]),
        _ => return None,
    };
    let constant = operands.into_iter().find(|operand| matches!(operand, Operand::Constant(_)));
    function.writes_flag.then(|| wave.word(constant.unwrap_or(operands[0])))
}

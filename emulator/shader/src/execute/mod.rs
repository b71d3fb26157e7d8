//! Carries out decoded operations on a wave.

mod announce;
mod buffer;
mod control;
mod cross_lane;
mod matrix;
mod memory;
mod pieces;
mod scalar;
mod texture;
mod vector;

use std::ops::Range;

pub(crate) use self::announce::include;
pub(crate) use self::buffer::Buffer;
pub(crate) use self::memory::{Location, loaded};
pub(crate) use self::scalar::{flush, index_from_m0};
pub(crate) use self::vector::{indexed, steps};
use crate::cache::{Block, Ending, Fetcher};
use crate::decode::Instruction;
use crate::launch::Launch;
use crate::memory::{Exception, Memory, is_canonical};
use crate::operation::Operation;
use crate::plan::{PLANNED_MODES, Plan, Planned, Staging};
use crate::simd::Simd;
use crate::step::{Flow, Step, Stop};
use crate::trap::{Cause, Layout};
use crate::wave::{State, Wave};
use crate::{Error, Piece, Site, WaveEvent};

/// Everything but the wave that an instruction can touch.
pub(crate) struct Machine<'a> {
    pub launch: &'a Launch,
    pub memory: Memory<'a>,
    pub lds: &'a mut [u32],
    /// Room for the addresses of the access that is being announced.
    pub ranges: &'a mut Vec<Range<u64>>,
    /// Room for a copy of what a load reads.
    pub staging: &'a mut Staging,
    /// Room for the elements of matrices.
    pub elements: &'a mut Vec<f64>,
    /// What an inspected instruction touches, or the one that ended the workgroup.
    pub pieces: &'a mut Vec<Piece>,
    /// The instruction that ended the workgroup with an error.
    pub culprit: Option<Site>,
    pub simd: Option<Simd>,
    /// The workgroup's count of wave-instructions.
    pub executed: u64,
}

/// How a wave's turn ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TurnEnd {
    Worked,
    Slept,
}

impl Machine<'_> {
    /// Runs `wave` until it stops or sleeps, or `self.executed` reaches `limit`. If it is to run `ONLY_SCALAR`
    /// blocks, it also stops before any other.
    #[inline(never)]
    pub fn run<const ONLY_SCALAR: bool>(
        &mut self,
        wave: &mut Wave,
        fetcher: &mut Fetcher,
        limit: u64,
    ) -> Result<TurnEnd, Error> {
        while wave.state == State::Running && self.executed < limit {
            let mode = wave.mode() & PLANNED_MODES;
            let block = fetcher.block(self.launch, &mut self.memory, wave, mode)?;
            if ONLY_SCALAR && !block.is_scalar {
                break;
            }
            let plan = block.plan(self.launch, mode);
            // Only a block's last instruction looks at the program counter.
            wave.pc = block.end;
            self.executed += block.length;
            let stop = Step::run(wave, self, &plan.steps);
            if stop.flow() != Flow::Next {
                self.resume(wave, (block, plan), stop)?;
                match block.ending {
                    Ending::Sleeps => return Ok(TurnEnd::Slept),
                    Ending::InvalidatesInstructions => fetcher.invalidate(),
                    Ending::Plain => {}
                }
            }
        }
        Ok(TurnEnd::Worked)
    }

    /// Goes on with a block whose steps have stopped.
    #[inline(never)]
    fn resume(
        &mut self,
        wave: &mut Wave,
        (block, plan): (&Block, &Plan),
        mut stop: Stop,
    ) -> Result<(), Error> {
        while stop.flow() != Flow::Next {
            let (position, rest) = plan.instruction_at(plan.steps.len() - stop.left());
            let (pc, instruction) = &block.instructions[position];
            if let Err(exception) = self.complete(wave, &instruction.operation, stop.flow()) {
                return self.raise(wave, *pc, instruction, exception);
            }
            stop = Step::run(wave, self, rest);
        }
        Ok(())
    }

    /// Runs one instruction, for a caller outside the interpreter's loop.
    #[inline(always)]
    pub fn step_apart(
        &mut self,
        wave: &mut Wave,
        Planned { operation, steps }: Planned,
    ) -> Result<(), Exception> {
        let flow = Step::run(wave, self, steps).flow();
        self.complete(wave, operation, flow)
    }

    /// Does what an instruction's steps have left to do.
    #[inline(always)]
    fn complete(&mut self, wave: &mut Wave, operation: &Operation, flow: Flow) -> Result<(), Exception> {
        match flow {
            Flow::Next => Ok(()),
            Flow::General => self.general(wave, operation),
            Flow::Vetoed => Err(Exception::Vetoed),
        }
    }

    /// The path that every instruction can take.
    #[inline(never)]
    pub fn general(&mut self, wave: &mut Wave, operation: &Operation) -> Result<(), Exception> {
        match operation {
            Operation::Nop | Operation::Wait(_) => {}
            Operation::Scalar(op) => scalar::execute(wave, op)?,
            Operation::Vector(op) => vector::execute(wave, std::slice::from_ref(op), self)?,
            Operation::Pair(ops) => vector::execute(wave, &ops[..], self)?,
            Operation::CrossLane(op) => cross_lane::execute(wave, op, self.launch.isa.family),
            Operation::Matrix(op) => matrix::execute(wave, op, self.elements, self.simd),
            Operation::Memory(op) => self.vector_memory(wave, op)?,
            Operation::ScalarMemory(op) => self.scalar_memory(wave, op)?,
            Operation::Texture(op) => self.texture(wave, op)?,
            &Operation::Count { destination, offset, step } => self.count(wave, destination, offset, step),
            &Operation::CacheControl(control) => self.memory.announce(WaveEvent::CacheControl(control))?,
            Operation::Control(control) => self.control(wave, control)?,
            Operation::Unknown => return Err(Exception::Unsupported),
        }
        Ok(())
    }

    /// Traps, or gives the error that ends the dispatch.
    #[cold]
    pub fn raise(
        &mut self,
        wave: &mut Wave,
        pc: u64,
        instruction: &Instruction,
        exception: Exception,
    ) -> Result<(), Error> {
        self.memory.finish(true);
        self.list_pieces(wave, &instruction.operation);
        let site = wave.site(pc, instruction.mnemonic);
        // A fault in the trap handler is its way to report a trap.
        self.culprit = (!wave.in_trap).then_some(site);
        Err(match exception {
            Exception::MemoryViolation => {
                let wild = self.pieces.iter().find(|piece| !is_canonical(piece.address));
                let lane = wild.map_or(site.lane, |piece| piece.lane);
                self.trap(wave, Site { lane, ..site }, Cause::MemoryViolation);
                return Ok(());
            }
            Exception::PageFault { address, access, mapped } => {
                Error::PageFault { address, access, mapped, pc }
            }
            Exception::Unsupported => instruction.unknown(pc),
            Exception::NotEmulated(what) => Error::NotEmulated { pc, what },
            Exception::BadDescriptor(what) => Error::Violation { pc, what: format!("uses {what}") },
            Exception::Vetoed => {
                wave.pc = pc;
                Error::Vetoed { pc }
            }
            Exception::ScratchOverflow => {
                let per_lane = (wave.scratch.end - wave.scratch.start) / wave.width.lanes() as u64;
                let what = format!(
                    "stores outside its wave's scratch slot of {per_lane} bytes a lane; \
                     the dispatch needs a larger private segment or stack"
                );
                Error::Violation { pc, what }
            }
        })
    }

    fn trap(&self, wave: &mut Wave, site: Site, cause: Cause) {
        if !matches!(cause, Cause::Instruction(_)) {
            self.memory.bus.note_trap(site);
        }
        Layout::of(self.launch.isa.family).enter(wave, site.pc, cause, self.launch.dispatch.trap_handler);
    }
}

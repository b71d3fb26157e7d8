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
mod wave_access;

use std::hint::cold_path;
use std::ops::Range;

pub(crate) use self::buffer::Buffer;
pub(crate) use self::memory::Location;
pub(crate) use self::scalar::index_from_m0;
pub(crate) use self::vector::{indexed, steps};
use crate::cache::Fetcher;
use crate::decode::Instruction;
use crate::launch::Launch;
use crate::memory::{Exception, Memory};
use crate::operation::{Control, Operation};
use crate::simd::{Avx2, accelerated};
use crate::trap::{Cause, Layout};
use crate::wave::{State, Wave, mode};
use crate::{Error, Piece, Site, WaveEvent};

/// Everything but the wave that an instruction can touch.
pub(crate) struct Machine<'a> {
    pub launch: &'a Launch,
    pub memory: Memory<'a>,
    pub lds: &'a mut [u32],
    /// Room for the addresses of the access that is being announced.
    pub ranges: &'a mut Vec<Range<u64>>,
    /// What an inspected instruction touches, or the one that ended the workgroup.
    pub pieces: &'a mut Vec<Piece>,
    /// The instruction that ended the workgroup with an error.
    pub culprit: Option<Site>,
    pub simd: Option<Avx2>,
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
    /// Runs `wave` until it stops or sleeps, or `self.executed` reaches `limit`.
    pub fn run(&mut self, wave: &mut Wave, fetcher: &mut Fetcher, limit: u64) -> Result<TurnEnd, Error> {
        accelerated(
            self.simd,
            #[inline(always)]
            || {
                while wave.state == State::Running && self.executed < limit {
                    let block = fetcher.block(self.launch, &mut self.memory, wave.pc)?;
                    // Only a block's last instruction looks at the program counter.
                    wave.pc = block.end;
                    self.executed += block.length;
                    let skips_vectors = wave.mode() & mode::SKIP_VECTORS != 0;
                    for (pc, instruction) in &block.instructions {
                        if skips_vectors {
                            cold_path();
                            if instruction.operation.is_vector() {
                                continue;
                            }
                        }
                        if let Err(exception) = self.step(wave, &instruction.operation) {
                            self.raise(wave, *pc, instruction, exception)?;
                            break;
                        }
                    }
                    match block.instructions.last().map(|(_, instruction)| &instruction.operation) {
                        Some(Operation::Control(Control::Sleep | Control::GlobalBarrier { .. })) => {
                            return Ok(TurnEnd::Slept);
                        }
                        Some(Operation::Control(Control::InvalidateInstructions)) => {
                            fetcher.shared.invalidate()
                        }
                        _ => {}
                    }
                }
                Ok(TurnEnd::Worked)
            },
        )
    }

    /// Runs one instruction, for a caller outside the interpreter's loop.
    #[inline(never)]
    pub fn step_apart(&mut self, wave: &mut Wave, operation: &Operation) -> Result<(), Exception> {
        accelerated(
            self.simd,
            #[inline(always)]
            || self.step(wave, operation),
        )
    }

    #[inline(always)]
    fn step(&mut self, wave: &mut Wave, operation: &Operation) -> Result<(), Exception> {
        match operation {
            Operation::Nop | Operation::Wait(_) => {}
            Operation::Scalar(op) => scalar::execute(wave, op)?,
            Operation::Vector(op) => vector::execute(wave, op, self.simd)?,
            Operation::Pair(ops) => vector::execute_pair(wave, ops, self.simd)?,
            Operation::CrossLane(op) => cross_lane::execute(wave, op, self.launch.isa.family),
            Operation::Matrix(op) => matrix::execute(wave, op, self.simd),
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
                let wild = self.pieces.iter().find(|piece| !matches!(piece.address as i64 >> 47, 0 | -1));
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

//! The instruction cache: code is read and decoded once, and stays as it was until invalidated.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::decode::{Instruction, MAX_WORDS};
use crate::inspect::Footprint;
use crate::lanes::Width;
use crate::launch::Launch;
use crate::memory::{Exception, Memory};
use crate::operation::{Action, Control, Operation, Wait};
use crate::plan::Plan;
use crate::simd::Simd;
use crate::wave::Wave;
use crate::{Access, Coherence, Effect, Error};

/// Bounds how far a wave can overrun its budget.
const MAX_BLOCK_INSTRUCTIONS: u64 = 256;
const RECENT_BLOCKS: usize = 2048;

/// Instructions that run in a row; only the last can change the flow of control.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Block {
    /// The number of instructions.
    pub length: u64,
    /// The address after the last.
    pub end: u64,
    plan: Plan,
    pub ending: Ending,
    /// Whether waves with the same scalar registers would all make the same of it, and change nothing but those.
    pub is_scalar: bool,
    /// Each with its address. Those that do nothing are left out.
    pub instructions: Vec<(u64, Instruction)>,
    /// The waits, each with the position of the instruction that it comes before.
    pub waits: Vec<(usize, Wait)>,
    /// One for each instruction, once the block has been inspected.
    pub footprints: OnceLock<Vec<Footprint>>,
}

/// What a block's last instruction asks of the loop over blocks. One that asks anything takes the general path.
#[derive(Clone, Copy, Default)]
pub(crate) enum Ending {
    #[default]
    Plain,
    Sleeps,
    InvalidatesInstructions,
}

impl Block {
    #[inline(always)]
    pub fn plan(&self, launch: &Launch, mode: u32) -> &Plan {
        if self.plan.suits(mode) { &self.plan } else { self.plan.for_mode(launch, &self.instructions, mode) }
    }
}

/// One GPU's decoded instructions, shared by its threads. Stale until invalidated.
pub struct InstructionCache {
    /// By address, with bit 0 set for wave64.
    blocks: Mutex<HashMap<u64, Arc<Block>>>,
    /// Differs from that of every other cache, and from its own before any invalidation.
    generation: AtomicU64,
}

fn new_generation() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl InstructionCache {
    /// Forgets every instruction.
    pub fn invalidate(&self) {
        let mut blocks = self.lock();
        blocks.clear();
        self.generation.store(new_generation(), Ordering::Release);
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<u64, Arc<Block>>> {
        self.blocks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Default for InstructionCache {
    fn default() -> Self {
        Self { blocks: Mutex::default(), generation: AtomicU64::new(new_generation()) }
    }
}

impl fmt::Debug for InstructionCache {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("InstructionCache")
            .field("generation", &self.generation)
            .finish_non_exhaustive()
    }
}

type Slots = [Option<(u64, Arc<Block>)>; RECENT_BLOCKS];

/// One thread's direct-mapped copy of part of a cache, which it reads without locking.
#[derive(Default)]
pub(crate) struct RecentBlocks {
    generation: u64,
    slots: Option<Box<Slots>>,
}

/// Finds blocks for one run of a workgroup. An invalidation by another thread reaches it at the start of the next.
pub(crate) struct Fetcher<'a> {
    shared: &'a InstructionCache,
    slots: &'a mut Slots,
}

impl<'a> Fetcher<'a> {
    pub fn new(shared: &'a InstructionCache, recent: &'a mut RecentBlocks) -> Self {
        let generation = shared.generation.load(Ordering::Acquire);
        let slots = recent
            .slots
            .get_or_insert_with(|| vec![None; RECENT_BLOCKS].try_into().ok().expect("the length is right"));
        if std::mem::replace(&mut recent.generation, generation) != generation {
            slots.fill(None);
        }
        Self { shared, slots }
    }

    pub fn invalidate(&mut self) {
        self.shared.invalidate();
        self.slots.fill(None);
    }

    /// The block at a wave's program counter. If it is new, it is planned for `mode`.
    #[inline(always)]
    pub fn block(
        &mut self,
        launch: &Launch,
        memory: &mut Memory,
        wave: &Wave,
        mode: u32,
    ) -> Result<&Block, Error> {
        let pc = wave.pc;
        let key = pc | u64::from(wave.width == Width::Wave64);
        let slot = &mut self.slots[(pc / 4) as usize % RECENT_BLOCKS];
        match slot {
            Some((held, _)) if *held == key => {}
            _ => fill(slot, self.shared, (launch, memory), (key, mode))?,
        }
        Ok(&slot.as_ref().expect("it has been filled").1)
    }
}

#[cold]
#[inline(never)]
fn fill(
    slot: &mut Option<(u64, Arc<Block>)>,
    cache: &InstructionCache,
    (launch, memory): (&Launch, &mut Memory),
    (key, mode): (u64, u32),
) -> Result<(), Error> {
    *slot = Some((key, shared_block(cache, launch, memory, (key, mode))?));
    Ok(())
}

/// Decodes under the lock, so that an invalidation cannot come between reading code and caching it.
#[cold]
fn shared_block(
    cache: &InstructionCache,
    launch: &Launch,
    memory: &mut Memory,
    (key, mode): (u64, u32),
) -> Result<Arc<Block>, Error> {
    let mut blocks = cache.lock();
    if let Some(block) = blocks.get(&key) {
        return Ok(block.clone());
    }
    let mut block = Block { end: key & !1, ..Block::default() };
    let mut is_complete = false;
    while !is_complete && block.length < MAX_BLOCK_INSTRUCTIONS {
        let pc = block.end;
        let instruction = match fetch_instruction(launch, memory, pc) {
            Ok(instruction) => instruction,
            Err(error) if block.length == 0 => return Err(error),
            Err(_) => break,
        };
        (block.length, block.end) = (block.length + 1, pc.wrapping_add(instruction.length.into()));
        is_complete = matches!(instruction.operation, Operation::Control(_) | Operation::Unknown);
        match instruction.operation {
            Operation::Nop => {}
            Operation::Wait(wait) => block.waits.push((block.instructions.len(), wait)),
            _ => block.instructions.push((pc, instruction)),
        }
    }
    block.ending = match block.instructions.last().map(|(_, instruction)| &instruction.operation) {
        Some(Operation::Control(Control::Sleep | Control::GlobalBarrier { .. })) => Ending::Sleeps,
        Some(Operation::Control(Control::InvalidateInstructions)) => Ending::InvalidatesInstructions,
        _ => Ending::Plain,
    };
    block.is_scalar = block.instructions.iter().all(|(_, instruction)| match &instruction.operation {
        Operation::Scalar(_) | Operation::Control(Control::Branch { .. }) => true,
        Operation::ScalarMemory(op) => {
            matches!(op.action, Action::Load { .. }) && op.coherence == Coherence::Workgroup
        }
        _ => false,
    });
    block.plan = Plan::new(launch, &block.instructions, mode, Simd::detect());
    Ok(blocks.entry(key).or_insert(block.into()).clone())
}

fn fetch_instruction(launch: &Launch, memory: &mut Memory, pc: u64) -> Result<Instruction, Error> {
    // Only image instructions are longer than this.
    memory.announce_read(Effect::Fetch, pc, 12).or(Err(Error::Vetoed { pc }))?;
    let mut fetch = |offset: u64| {
        let address = pc.wrapping_add(offset);
        memory.fetch(address).map_err(|exception| {
            let mapped = matches!(exception, Exception::PageFault { mapped: true, .. });
            Error::PageFault { address, access: Access::Execute, mapped, pc }
        })
    };
    let words: [_; MAX_WORDS] = std::array::from_fn(|index| fetch(4 * index as u64).unwrap_or(0));
    let instruction = Instruction::decode(launch.isa, launch.width, words);
    for offset in [0, u64::from(instruction.length) - 4, launch.isa.prefetch_bytes] {
        fetch(offset)?;
    }
    Ok(instruction)
}

//! Pools of untracked memory, one for each kind.
//!
//! The driver grants access and exports dma-bufs only for whole allocations. So each block is an allocation of
//! its own, and what makes a warm heap fast is that it keeps them.

use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;
use kfd_sys::PAGE_SIZE;
use kfd_sys::ioctl::AllocFlags;

use super::RawMemory;
use super::memory::Block;
use crate::context::Context;
use crate::driver::{Allocation, Kind, Purpose, Reach};
use crate::error::invalid;
use crate::fork::LeakInChild;
use crate::sync::{Mutex, lock};
use crate::{Device, Error, Result};

/// The most memory that a heap keeps for reuse, in the host and on a GPU.
const KEPT_HOST_BYTES: u64 = 64 << 20;
const KEPT_DEVICE_BYTES: u64 = 256 << 20;
/// An allocation takes two of the 65,530 mappings that Linux allows a process by default. So while a heap has
/// this many blocks of VRAM in use, it cuts further small ones from slabs.
const SEPARATE_BLOCKS: usize = 8192;
const SLAB_SIZE: u64 = 2 << 20;

/// When one side sees what the other writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Grain {
    /// After a system-wide fence, such as at a kernel's end.
    Coarse,
    /// After a fence or an atomic operation within a running kernel.
    Fine,
    /// As `Fine`, with the GPUs of a gfx942 machine kept coherent among themselves.
    Extended,
    /// At once, since no GPU caches it. Kernargs in host memory need this.
    Uncached,
}

/// Where memory is, and who can use it from the start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// Zeroed host memory for the CPU and every GPU.
    Shared(Grain),
    /// Zeroed host memory for the CPU. On a machine with one GPU, that GPU may keep its access to a block
    /// that is reused.
    Host(Grain),
    /// VRAM with unspecified contents, for its GPU and, behind a large BAR, the CPU.
    Device(Grain),
}

impl MemoryKind {
    /// The flags that ROCr gives each.
    pub(super) fn for_driver(self, large_bar: bool) -> Kind {
        use AllocFlags as F;
        let (place, grain, reach) = match self {
            Self::Shared(grain) => (F::USERPTR, grain, Reach::Everybody),
            Self::Host(grain) => (F::USERPTR, grain, Reach::Nobody),
            Self::Device(grain) if large_bar => (F::VRAM | F::PUBLIC, grain, Reach::Owner),
            Self::Device(grain) => (F::VRAM, grain, Reach::Owner),
        };
        let caching = match grain {
            Grain::Coarse => F::empty(),
            Grain::Extended if place.contains(F::VRAM) => F::COHERENT | F::EXT_COHERENT,
            Grain::Fine | Grain::Extended => F::COHERENT,
            Grain::Uncached => F::COHERENT | F::UNCACHED,
        };
        Kind::Raw(place | caching | F::EXECUTABLE, reach)
    }

    pub(super) fn for_locking(self) -> Result<Kind> {
        match (self, self.for_driver(false)) {
            (Self::Device(_), _) => {
                Err(invalid!("host memory cannot be locked as VRAM; give a kind of host memory"))
            }
            // ROCr gives this flag to host memory that it locks, though not to what it allocates.
            (Self::Host(Grain::Extended) | Self::Shared(Grain::Extended), Kind::Raw(flags, reach)) => {
                Ok(Kind::Raw(flags | AllocFlags::EXT_COHERENT, reach))
            }
            (_, kind) => Ok(kind),
        }
    }
}

/// Allocates one kind of memory, and keeps some of what is dropped, so that a warm allocation makes no system
/// call. Threads share it by reference.
///
/// While 8,192 blocks of VRAM are in use, further ones of up to 512 KiB are cut from slabs, and cannot be exported.
pub struct Heap(LeakInChild<Arc<Store>>);

pub(super) struct Store {
    pub context: Arc<Context>,
    kind: Kind,
    limit: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    free: HashMap<u64, Vec<Block>>,
    kept_bytes: u64,
    blocks_in_use: usize,
    /// The slab that is being cut up, and how much of it is gone.
    slab: Option<(Arc<Allocation>, u64)>,
}

impl Device {
    /// An empty heap.
    pub fn heap(&self, kind: MemoryKind) -> Result<Heap> {
        let context = Arc::clone(self.context()?);
        let kind = kind.for_driver(context.vm.large_bar);
        let limit =
            if kind.is_vram() { KEPT_DEVICE_BYTES.min(context.vm.vram_size / 16) } else { KEPT_HOST_BYTES };
        let limit = if context.device_memory.guard_pages { 0 } else { limit };
        Ok(Heap(LeakInChild::new(Arc::new(Store { context, kind, limit, state: Mutex::default() }))))
    }
}

impl Heap {
    /// Whole pages. Once they are dropped they may be given out again at once, so no GPU may be using them then.
    #[inline]
    pub fn allocate(&self, bytes: u64) -> Result<RawMemory> {
        let store = self.0.get()?;
        let size = bytes.max(1).checked_next_multiple_of(PAGE_SIZE).unwrap_or(bytes);
        let block = match store.reuse(size) {
            Some(block) => block.wiped(),
            None => store.make(bytes, size)?,
        };
        Ok(RawMemory::of_heap(block, bytes, Arc::clone(store)))
    }

    /// The bytes that it keeps for reuse.
    pub fn kept_bytes(&self) -> u64 {
        self.0.get().map_or(0, |store| lock(&store.state).kept_bytes)
    }

    /// Gives what it keeps back to the driver, and says whether there was anything. An allocation that runs
    /// short does this by itself.
    pub fn trim(&self) -> bool {
        self.0.get().is_ok_and(|store| store.trim())
    }
}

impl Store {
    #[inline]
    fn reuse(&self, size: u64) -> Option<Block> {
        let mut state = lock(&self.state);
        let must_be_separate = state.blocks_in_use < SEPARATE_BLOCKS;
        let block = state.free.get_mut(&size)?.pop_if(|block| block.is_separate() || !must_be_separate)?;
        state.kept_bytes -= size;
        state.blocks_in_use += 1;
        Some(block)
    }

    #[cold]
    fn make(&self, bytes: u64, size: u64) -> Result<Block> {
        let allocate = |size, purpose| {
            let attempt = || Allocation::new(&self.context.vm, self.kind, size, purpose).map(Arc::new);
            attempt().or_else(|error| match error {
                Error::OutOfMemory { .. } if self.trim() | self.context.device_memory.trim() => attempt(),
                error => Err(error),
            })
        };
        let is_small = self.kind.is_vram() && size <= SLAB_SIZE / 4;
        loop {
            let mut state = lock(&self.state);
            if !is_small || state.blocks_in_use < SEPARATE_BLOCKS {
                drop(state);
                let allocation = allocate(bytes, Purpose::Buffer(bytes))?;
                lock(&self.state).blocks_in_use += 1;
                return Ok(Block::new(allocation, 0, size));
            }
            if let Some((slab, used)) = state.slab.as_mut().filter(|(_, used)| *used + size <= SLAB_SIZE) {
                let block = Block::new(Arc::clone(slab), std::mem::replace(used, *used + size), size);
                state.blocks_in_use += 1;
                return Ok(block);
            }
            drop(state);
            let slab = allocate(SLAB_SIZE, Purpose::Pool)?;
            let _full = lock(&self.state).slab.replace((slab, 0));
        }
    }

    #[inline]
    pub fn keeps(&self, block: &Block) -> bool {
        block.size <= self.limit / 4
    }

    #[inline]
    pub fn release(&self, mut block: Block) {
        let is_kept = self.keeps(&block) && block.revoke_access();
        let mut state = lock(&self.state);
        state.blocks_in_use -= 1;
        // Starting afresh also rids it of sizes that are no longer asked for.
        let stale = (is_kept && state.kept_bytes + block.size > self.limit).then(|| state.take_free());
        if is_kept {
            state.kept_bytes += block.size;
            state.free.entry(block.size).or_default().push(block);
        }
        drop(state);
        drop(stale);
    }

    fn trim(&self) -> bool {
        let free = lock(&self.state).take_free();
        free.values().any(|blocks| !blocks.is_empty())
    }
}

impl State {
    fn take_free(&mut self) -> HashMap<u64, Vec<Block>> {
        self.kept_bytes = 0;
        std::mem::take(&mut self.free)
    }
}

impl fmt::Debug for Heap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Heap({} bytes kept)", self.kept_bytes())
    }
}

//! One stream of events for whoever checks how GPUs use memory.
//!
//! The command processors and the shader core announce each event before it takes effect, on the thread where it
//! happens and with that GPU's page table locked.

mod pcie;

use std::fmt;
use std::ops::Range;

use aqlrt_shader::{CacheControl, Coherence, Effect};

use crate::cache::{Caches, Reader};
use crate::hardware::{Device, Stop};
use crate::memory::Mapping;

/// The part of a GPU that does something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Actor {
    pub gpu: u32,
    pub queue: u32,
    /// The index of an AQL packet, which also stands for its kernel. A copy engine has none.
    pub packet: Option<u64>,
}

impl fmt::Display for Actor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { gpu, queue, packet } = self;
        match packet {
            Some(packet) => write!(formatter, "the kernel of packet {packet} of queue {queue} on GPU {gpu}"),
            None => write!(formatter, "the copy engine of queue {queue} on GPU {gpu}"),
        }
    }
}

/// A use of some bytes of one mapping.
#[derive(Clone, Copy)]
pub(crate) struct MemoryAccess<'a> {
    pub actor: Actor,
    pub effect: Effect,
    pub coherence: Coherence,
    pub mapping: &'a Mapping,
    /// Each lies inside the mapping.
    pub ranges: &'a [Range<u64>],
}

/// What happens to the caches, other than an access.
pub(crate) enum Activity<'a> {
    /// A packet's acquire fence, or a kernel's cache instruction.
    Fence(CacheControl),
    /// A PM4 or SDMA command, which names caches and not scopes: the system's scope stands for L2.
    CacheCommand(CacheControl),
    /// A packet's work has ended. If it `signals`, the host is about to hear of that.
    Completion { actor: Actor, release: Option<Coherence>, signals: bool },
    /// A compute queue is gone, and its unfinished packets with it.
    QueueEnd { queue: u32 },
    /// The GPU is about to lose a mapping.
    Unmap(&'a Mapping),
}

/// The checks of the data caches and of the bus behind them, unless the machine has no caches.
#[derive(Default)]
pub(crate) struct Observers(Option<Caches>);

impl Observers {
    /// Those of a machine with so many GPUs.
    pub fn of_caches(gpus: usize) -> Self {
        Self(Some(Caches::new(gpus)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// One thread's quick way for a kernel's plain loads, if anything needs to hear of those.
    pub fn reader(&self, actor: Actor) -> Option<Reader<'_>> {
        self.0.as_ref().map(|caches| Reader::new(caches, actor))
    }

    /// An error stops the GPU.
    pub fn announce(&self, device: &Device, activity: &Activity<'_>) -> Result<(), Stop> {
        self.0.as_ref().map_or(Ok(()), |caches| caches.observe(device, activity))
    }

    /// An error stops the GPU.
    #[inline(always)]
    pub fn announce_access(&self, device: &Device, access: MemoryAccess<'_>) -> Result<(), Stop> {
        let Some(caches) = &self.0 else { return Ok(()) };
        if let Effect::Atomic { operation } = access.effect {
            pcie::check_atomic(device, access, operation)?;
        }
        caches.access(device, &access)
    }
}

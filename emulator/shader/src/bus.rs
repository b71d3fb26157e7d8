//! What the shader core needs from the rest of the GPU.

use std::ops::Range;
use std::sync::atomic::AtomicU64;

use crate::{Site, Veto, WaveEvent};

/// The shader core's view of one process's GPU, as seen from one queue.
pub trait Bus {
    /// The mapping that holds `address`, or `None` for a page fault.
    ///
    /// The core keeps spans until [`Workgroup::run`](crate::Workgroup::run) returns, and no longer.
    fn translate(&self, address: u64) -> Option<Span<'_>>;

    /// How the mapped memory from `address` on is backed at this moment.
    fn backing(&self, _address: u64) -> Backing {
        Backing::Present(0..u64::MAX)
    }

    /// Delivers `s_sendmsg sendmsg(MSG_INTERRUPT)`; `payload` is the wave's M0.
    ///
    /// A trap handler sends the doorbell id in bits 9:0 and an exception mask above it. Device code that
    /// has written an event's mailbox sends the event id.
    fn interrupt(&self, payload: u32);

    /// The 10-bit doorbell id of the queue that made the dispatch.
    fn doorbell_id(&self) -> u32;

    /// The GPU's real-time counter.
    fn clock(&self) -> u64;

    /// Takes a step at one of the GPU's global barriers, and gives how often that had opened before.
    fn global_barrier(&self, _resource: u32, _step: GridStep) -> Result<u64, Veto> {
        Err(Veto)
    }

    /// Hears where a wave is as it traps, before the trap handler runs.
    fn note_trap(&self, _site: Site) {}

    /// Whether [`observe`](Self::observe) is to be called. If not, no event is even worked out.
    fn is_observed(&self) -> bool {
        false
    }

    /// Hears of an event before it happens. A veto stops the workgroup with [`Error::Vetoed`](crate::Error::Vetoed).
    /// If it is run again, it goes on with that instruction.
    fn observe(&self, _event: WaveEvent<'_>) -> Result<(), Veto> {
        Ok(())
    }

    /// Offers a load of [`Coherence::Workgroup`](crate::Coherence::Workgroup) by the lines that it touches, all of
    /// which are mapped: a bit for each, from the one at `first_line` on. If the observer would allow a load of any of
    /// their bytes, it may take note and return `true`, and then gets no event.
    fn pass_load(&self, _first_line: u64, _lines: u32) -> bool {
        false
    }
}

/// The shortest cache line of any GPU here. A longer one would only go stale more often.
pub const LINE_BYTES: u64 = 64;

/// A contiguous piece of GPU address space and the host memory behind it.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    /// The GPU address of the first word: a multiple of 8.
    pub address: u64,
    /// The memory, which the host and other GPU threads use at the same time.
    pub words: &'a [AtomicU64],
    /// Whether stores and atomics are allowed.
    pub writable: bool,
    /// Whether instructions may be fetched.
    pub executable: bool,
}

/// Whether some GPU addresses take up memory of the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backing {
    /// Nothing has touched them. They hold zeroes, and even reading those would take up memory.
    Untouched(Range<u64>),
    /// They do, or it is not known.
    Present(Range<u64>),
}

/// The kind of a memory access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// A load.
    Read,
    /// A store or an atomic.
    Write,
    /// An instruction fetch.
    Execute,
}

/// What a wave does at a barrier of the global wave sync unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GridStep {
    /// `ds_gws_init`.
    Initialise {
        /// How many waves are to arrive before the one that opens it.
        others: u32,
    },
    /// `ds_gws_barrier`.
    Arrive {
        /// The same for the next time, if this wave opens it.
        others_next: u32,
    },
    /// It is still waiting there.
    Look,
}

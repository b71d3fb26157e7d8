//! The one way to reclaim memory: whoever runs short, for whatever purpose, gets all that any cache holds.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use super::Vm;
use crate::base::sync::{Lock, Rank};
use crate::base::{Error, Result, interrupt};

const FIRST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);
/// How often other threads may take the memory that a request has waited for, before it gives up.
const MOST_SETBACKS: u32 = 100;

/// Something that keeps memory for reuse.
pub(crate) trait Cache: Send + Sync {
    /// Frees all that nothing uses. In the same step it counts as [`retiring`](Self::retiring) does, so that no
    /// block is missed by both.
    fn empty(&self, vram_of: Option<&Vm>) -> u64;

    /// The most bytes that come free once submitted work has finished, in a GPU's VRAM or else in the host.
    fn retiring(&self, vram_of: Option<&Vm>) -> u64;
}

/// Whoever keeps hardware queues, with their save areas and scratch, for later work.
pub(crate) trait IdleQueues: Send + Sync {
    fn destroy_idle(&self);
}

/// How far a request goes before it fails.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effort {
    /// It empties the heaps. This is all that the holder of the schedule's lock may do.
    Heaps,
    /// It also destroys idle queues.
    Queues,
    /// It also waits for GPUs to finish with memory that has been dropped.
    Waiting,
}

pub(crate) struct Supply {
    /// Memory passes between the driver and the caches only under this lock, so none is ever on its way unseen.
    caches: Lock<Vec<Weak<dyn Cache>>>,
    pub queues: OnceLock<Weak<dyn IdleQueues>>,
}

impl Supply {
    pub(super) fn new() -> Self {
        Self { caches: Lock::new(Rank::Supply, Vec::new()), queues: OnceLock::new() }
    }

    pub fn register(&self, cache: &Arc<impl Cache + 'static>) {
        self.caches.lock().push(Arc::downgrade(cache) as _);
    }

    /// Runs `free`, in which a cache hands memory to the driver.
    pub fn give_back(&self, free: impl FnOnce()) {
        let _turn = self.caches.lock();
        free();
    }

    pub fn destroy_idle_queues(&self) {
        self.queues.get().and_then(Weak::upgrade).inspect(|queues| queues.destroy_idle());
    }

    /// Repeats an `attempt` to allocate, in a GPU's VRAM or else in the host, for as long as it runs short and
    /// there is something to reclaim.
    pub fn obtain<T>(
        &self,
        vram_of: Option<&Vm>,
        effort: Effort,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let turn = self.caches.lock();
        match attempt() {
            Err(error) if error.is_shortage() => drop(turn),
            result => return result,
        }
        let (mut setbacks, mut waited_for) = (0, u64::MAX);
        loop {
            if effort >= Effort::Queues {
                self.destroy_idle_queues();
            }
            let turn = self.caches.lock();
            let caches: Vec<_> = turn.iter().filter_map(Weak::upgrade).collect();
            let retiring: u64 = caches.iter().map(|cache| cache.empty(vram_of)).sum();
            let result = attempt();
            drop(turn);
            setbacks += u32::from(retiring >= waited_for);
            let may_wait = effort == Effort::Waiting && retiring > 0 && setbacks < MOST_SETBACKS;
            if !(may_wait && result.as_ref().is_err_and(|error| could_be_met(error, retiring))) {
                return result;
            }
            waited_for = retiring;
            let mut pause = FIRST_PAUSE;
            while caches.iter().map(|cache| cache.retiring(vram_of)).sum::<u64>() == retiring {
                std::thread::sleep(pause);
                interrupt::check()?;
                pause = LONGEST_PAUSE.min(2 * pause);
            }
        }
    }
}

/// A request that could not be met anyway does not wait for other people's kernels.
fn could_be_met(error: &Error, retiring: u64) -> bool {
    match *error {
        Error::OutOfMemory { requested, available: Some(available), .. } => requested <= available + retiring,
        _ => error.is_shortage(),
    }
}

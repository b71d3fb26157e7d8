//! Who waits for what. This file holds all the ordering that keeps a wake-up from being lost.

use std::collections::BTreeMap;
use std::task::Waker;

use crate::base::sync::{AtomicU32, Lock, Ordering, Rank, fence};

/// Says whether a wait is over. It runs under the list's lock, so it only reads.
pub type Ready = Box<dyn Fn() -> bool + Send>;

/// Threads and deferred releases that wait for signals.
pub struct Sleepers(Lock<SleeperList>);

impl Default for Sleepers {
    fn default() -> Self {
        Self(Lock::new(Rank::Sleepers, SleeperList::default()))
    }
}

#[derive(Default)]
struct SleeperList {
    entries: BTreeMap<u64, (Ready, Waker)>,
    next_key: u64,
    /// Whether the monitor listens to completion interrupts. With nobody waiting it does not, so that
    /// a stream of launches does not keep waking it.
    listening: bool,
    /// Whether it has swept yet. Until then it needs no alert.
    has_monitor: bool,
}

pub struct Registration {
    pub key: u64,
    /// The monitor is not listening, and the caller must wake it.
    pub alert_monitor: bool,
}

pub struct Sweep {
    pub woke_any: bool,
    pub listening: bool,
}

impl Sleepers {
    /// Arranges for one wake-up once `ready` holds, unless it holds now. Whatever makes it hold later
    /// is followed by a sweep, which takes the lock after this does.
    pub fn register(&self, ready: Ready, waker: Waker) -> Option<Registration> {
        let mut state = self.0.lock();
        if ready() {
            return None;
        }
        let key = state.next_key;
        state.next_key += 1;
        state.entries.insert(key, (ready, waker));
        Some(Registration {
            key,
            alert_monitor: !std::mem::replace(&mut state.listening, true) && state.has_monitor,
        })
    }

    pub fn cancel(&self, key: u64) {
        // Bound first, so that it is dropped after the lock is released.
        let _entry = self.0.lock().entries.remove(&key);
    }

    /// Wakes those whose wait is over.
    pub fn sweep(&self) {
        self.sweep_and(|_, _| ());
    }

    /// The monitor's sweep, which also decides whether it listens next. It listens once more after
    /// waking someone, who is likely to wait again, and at its start, for the slow first launch.
    pub fn sweep_for_monitor(&self) -> Sweep {
        self.sweep_and(|state, woke_any| {
            let is_first = !std::mem::replace(&mut state.has_monitor, true);
            state.listening = is_first || woke_any || !state.entries.is_empty();
            Sweep { woke_any, listening: state.listening }
        })
    }

    fn sweep_and<R>(&self, decide: impl FnOnce(&mut SleeperList, bool) -> R) -> R {
        let mut state = self.0.lock();
        let over: Vec<_> = state.entries.extract_if(.., |_, (ready, _)| ready()).collect();
        let decision = decide(&mut state, !over.is_empty());
        drop(state);
        for (_, (ready, waker)) in over {
            drop(ready);
            waker.wake();
        }
        decision
    }
}

/// Counts those who wait on one signal, so that a store from the host sweeps only if someone does.
#[derive(Default)]
#[repr(transparent)]
pub struct Interest(AtomicU32);

impl Interest {
    /// Call before registering.
    pub fn enter(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    pub fn leave(&self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }

    /// Call after changing the signal. Either this sees the waiter, or the waiter sees the change.
    #[inline]
    pub fn exists(&self) -> bool {
        fence(Ordering::SeqCst);
        self.0.load(Ordering::Relaxed) != 0
    }
}

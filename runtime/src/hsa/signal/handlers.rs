//! Host code that runs when a signal changes.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Condvar};
use std::task::Wake;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::raw::Watch;
use super::{Condition, RawSignal, Signals};
use crate::base::sync::{Lock, Rank};
use crate::base::{LeakInChild, Result};
use crate::wait::{Monitor, SPIN, Worker, join, spawn};

/// A thread that runs handlers, one at a time, and sleeps in between. Dropping it waits for the one that is
/// running and forgets the others.
pub struct Handlers(LeakInChild<Running>);

struct Running {
    shared: Arc<HandlerThread>,
    thread: JoinHandle<()>,
    signals: Signals,
}

struct HandlerThread {
    state: Lock<HandlerList>,
    has_work: Condvar,
}

#[derive(Default)]
struct HandlerList {
    entries: VecDeque<Handler>,
    /// Whether the monitor will wake the thread once it has work, or is about to be asked to.
    is_watched: bool,
    /// Otherwise it looks at the list again before it sleeps.
    is_asleep: bool,
    stop: bool,
}

impl HandlerList {
    /// Whether the caller must have the monitor watch the entries, since nobody else does.
    fn claim_watch(&mut self) -> bool {
        !self.entries.is_empty() && !std::mem::replace(&mut self.is_watched, true)
    }
}

struct Handler {
    /// What it waits for, if anything.
    watch: Option<Watch>,
    handler: Box<dyn FnMut(i64) -> bool + Send>,
}

impl Handler {
    fn is_due(&self) -> bool {
        self.watch.as_ref().is_none_or(|watch| watch.is_stale() || watch.value().is_some())
    }
}

impl Signals {
    /// Starts a thread for handlers.
    pub fn handlers(&self) -> Result<Handlers> {
        let shared = Arc::new(HandlerThread {
            state: Lock::new(Rank::Handlers, HandlerList::default()),
            has_work: Condvar::new(),
        });
        let (own, monitor) = (Arc::clone(&shared), Arc::clone(self.monitor()?));
        let thread = spawn("aqlrt-handlers", move || own.run(&monitor))?;
        let stop = |Running { shared, thread, signals }| {
            shared.state.lock().stop = true;
            shared.has_work.notify_one();
            signals.monitor().iter().for_each(|monitor| monitor.sleepers.sweep());
            join(thread);
        };
        Ok(Handlers(LeakInChild::disposed_by(Running { shared, thread, signals: self.clone() }, stop)))
    }
}

impl Handlers {
    /// Calls `handler` with the signal's value whenever that meets the condition, for as long as the handler
    /// returns true and the signal is not destroyed.
    pub fn when(
        &self,
        signal: RawSignal<'_>,
        condition: Condition,
        handler: impl FnMut(i64) -> bool + Send + 'static,
    ) -> Result<()> {
        let watch = Watch::new(&self.0.get()?.signals, signal, condition)?;
        self.add(Handler { watch: Some(watch), handler: Box::new(handler) })
    }

    /// Calls `function` soon.
    pub fn run(&self, function: impl FnOnce() + Send + 'static) -> Result<()> {
        let mut function = Some(function);
        let handler = move |_| {
            function.take().into_iter().for_each(|function| function());
            false
        };
        self.add(Handler { watch: None, handler: Box::new(handler) })
    }

    fn add(&self, entry: Handler) -> Result<()> {
        let Running { shared, signals, .. } = self.0.get()?;
        let (monitor, mut state) = (signals.monitor()?, shared.state.lock());
        // A change from here on is followed by a look at the list, which has to wait for this lock.
        let must_wake = state.is_asleep && entry.is_due();
        state.entries.push_back(entry);
        let must_watch = state.is_asleep && !must_wake && state.claim_watch();
        drop(state);
        if must_wake {
            shared.has_work.notify_one();
        } else if must_watch {
            shared.watch(monitor);
        }
        Ok(())
    }
}

impl Wake for HandlerThread {
    fn wake(self: Arc<Self>) {
        self.state.lock().is_watched = false;
        self.has_work.notify_one();
    }
}

impl HandlerThread {
    /// Has the monitor wake the thread. An empty list ends that too, or every completion would wake the monitor.
    fn watch(self: &Arc<Self>, monitor: &Monitor) {
        let shared = Arc::clone(self);
        let is_over = move || {
            let state = shared.state.lock();
            state.stop || state.entries.is_empty() || state.entries.iter().any(Handler::is_due)
        };
        if monitor.notify(is_over, Arc::clone(self).into()).is_none() {
            self.wake_by_ref();
        }
    }

    /// Blocks until a handler is due, unless the thread is to stop. It does not sleep before `poll_until`, and says
    /// whether it slept.
    fn next_due(self: &Arc<Self>, monitor: &Monitor, poll_until: Instant) -> Option<(Handler, bool)> {
        let (mut state, mut has_slept) = (self.state.lock(), false);
        while !state.stop {
            if let Some(position) = state.entries.iter().position(Handler::is_due) {
                return state.entries.remove(position).map(|entry| (entry, has_slept));
            }
            if Instant::now() < poll_until {
                drop(state);
                // No caller is waiting for this thread, so it must not keep a core from one.
                std::thread::yield_now();
            } else if state.claim_watch() {
                drop(state);
                self.watch(monitor);
            } else {
                (state.is_asleep, has_slept) = (true, true);
                state.sleep(&self.has_work, None).is_asleep = false;
            }
            state = self.state.lock();
        }
        None
    }

    fn run(self: &Arc<Self>, monitor: &Monitor) {
        let (mut idle_since, mut polling_time) = (Instant::now(), Duration::ZERO);
        while let Some((mut entry, has_slept)) = self.next_due(monitor, idle_since + polling_time) {
            // Being woken takes the monitor and four thread switches, so it polls while handlers come in quick succession.
            let is_quick = !has_slept || idle_since.elapsed() < SPIN;
            polling_time = if is_quick { SPIN } else { Duration::ZERO };
            let mut call = |value| Worker::contain(|| (entry.handler)(value)) == Some(true);
            let stays = match entry.watch.as_ref().map(|watch| (watch.value(), watch.is_stale())) {
                Some((_, true)) => false,
                Some((None, _)) => true,
                Some((Some(value), _)) => call(value),
                None => call(0),
            };
            if stays {
                self.state.lock().entries.push_back(entry);
            }
            idle_since = Instant::now();
        }
    }
}

impl fmt::Debug for Handlers {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Handlers")
    }
}

//! Host code that runs when a signal changes.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Condvar};
use std::thread::JoinHandle;

use super::raw::Watch;
use super::{Condition, RawSignal, Signals};
use crate::base::sync::{Lock, Rank};
use crate::base::{LeakInChild, Result};
use crate::wait::{Monitor, Worker, join, spawn};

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
    has_entries: Condvar,
}

#[derive(Default)]
struct HandlerList {
    entries: VecDeque<Handler>,
    stop: bool,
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
            has_entries: Condvar::new(),
        });
        let (own, monitor) = (Arc::clone(&shared), Arc::clone(self.monitor()?));
        let thread = spawn("aqlrt-handlers", move || own.run(&monitor))?;
        let stop = |Running { shared, thread, signals }| {
            shared.change(&signals, |state| state.stop = true);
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
        shared.change(signals, |state| state.entries.push_back(entry));
        Ok(())
    }
}

impl HandlerThread {
    fn change(&self, signals: &Signals, change: impl FnOnce(&mut HandlerList)) {
        change(&mut self.state.lock());
        self.has_entries.notify_one();
        signals.monitor().iter().for_each(|monitor| monitor.sleepers.sweep());
    }

    fn run(self: &Arc<Self>, monitor: &Monitor) {
        loop {
            // With nothing to watch it does not wait in the monitor, which every completion would then wake.
            let mut state = self.state.lock();
            while state.entries.is_empty() && !state.stop {
                state = state.sleep(&self.has_entries, None);
            }
            if state.stop {
                return;
            }
            let due = state
                .entries
                .iter()
                .position(Handler::is_due)
                .and_then(|position| state.entries.remove(position));
            drop(state);
            let Some(mut entry) = due else {
                let shared = Arc::clone(self);
                monitor.block(move || {
                    let state = shared.state.lock();
                    state.stop || state.entries.iter().any(Handler::is_due)
                });
                continue;
            };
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
        }
    }
}

impl fmt::Debug for Handlers {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Handlers")
    }
}

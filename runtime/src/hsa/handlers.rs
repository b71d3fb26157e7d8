//! Host code that runs when a signal changes or a GPU faults.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Condvar, OnceLock, PoisonError};
use std::thread::JoinHandle;

use super::raw_signal::Watch;
use super::{Condition, RawSignal, Signals};
use crate::fork::LeakInChild;
use crate::monitor::{Monitor, join, spawn};
use crate::sync::{Mutex, lock};
use crate::{Error, Fault, Result};

type OnFault = Box<dyn FnOnce(Arc<Fault>) + Send>;

/// What is to be told of the first fault of a queue or a GPU.
#[derive(Default)]
pub(crate) struct FaultHandler(Mutex<Option<OnFault>>);

impl FaultHandler {
    /// `failure` is set before [`report`](Self::report) is called, so one of the two sees the other.
    pub(super) fn set(&self, handler: OnFault, failure: &OnceLock<Error>) {
        *lock(&self.0) = Some(handler);
        failure.get().inspect(|error| self.report(error));
    }

    /// The caller holds the monitor's locks and the handler may do anything, hence the thread.
    pub fn report(&self, error: &Error) {
        if let (Error::Fault(fault), Some(handler)) = (error, lock(&self.0).take()) {
            let fault = Arc::clone(fault);
            if let Err(error) = spawn("aqlrt-fault", move || handler(fault)) {
                tracing::error!(%error, "a fault cannot be reported");
            }
        }
    }
}

/// A thread that runs handlers, one at a time, and sleeps in between. Dropping it waits for the one that is
/// running and forgets the others.
pub struct Handlers(LeakInChild<Running>);

struct Running {
    shared: Arc<Shared>,
    thread: JoinHandle<()>,
    signals: Signals,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_entries: Condvar,
}

#[derive(Default)]
struct State {
    entries: VecDeque<Entry>,
    stop: bool,
}

struct Entry {
    /// What it waits for, if anything.
    watch: Option<Watch>,
    handler: Box<dyn FnMut(i64) -> bool + Send>,
}

impl Entry {
    fn is_due(&self) -> bool {
        self.watch.as_ref().is_none_or(|watch| watch.is_stale() || watch.value().is_some())
    }
}

impl Signals {
    /// Starts a thread for handlers.
    pub fn handlers(&self) -> Result<Handlers> {
        let (shared, monitor) = (Arc::<Shared>::default(), Arc::clone(self.monitor()?));
        let own = Arc::clone(&shared);
        let thread = spawn("aqlrt-handlers", move || own.run(&monitor))?;
        let stop = |Running { shared, thread, signals }| {
            shared.change(&signals, |state| state.stop = true);
            join(Some(thread));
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
        self.add(Entry { watch: Some(watch), handler: Box::new(handler) })
    }

    /// Calls `function` soon.
    pub fn run(&self, function: impl FnOnce() + Send + 'static) -> Result<()> {
        let mut function = Some(function);
        let handler = move |_| {
            function.take().into_iter().for_each(|function| function());
            false
        };
        self.add(Entry { watch: None, handler: Box::new(handler) })
    }

    fn add(&self, entry: Entry) -> Result<()> {
        let Running { shared, signals, .. } = self.0.get()?;
        shared.change(signals, |state| state.entries.push_back(entry));
        Ok(())
    }
}

impl Shared {
    fn change(&self, signals: &Signals, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.has_entries.notify_one();
        signals.monitor().iter().for_each(|monitor| monitor.sleepers.sweep());
    }

    fn run(self: &Arc<Self>, monitor: &Monitor) {
        loop {
            // With nothing to watch it does not wait in the monitor, which every completion would then wake.
            let is_idle = |state: &mut State| state.entries.is_empty() && !state.stop;
            let mut state = self
                .has_entries
                .wait_while(lock(&self.state), is_idle)
                .unwrap_or_else(PoisonError::into_inner);
            if state.stop {
                return;
            }
            let due = state
                .entries
                .iter()
                .position(Entry::is_due)
                .and_then(|position| state.entries.remove(position));
            drop(state);
            let Some(mut entry) = due else {
                let shared = Arc::clone(self);
                monitor.block(None, move || {
                    let state = lock(&shared.state);
                    state.stop || state.entries.iter().any(Entry::is_due)
                });
                continue;
            };
            let stays = match entry.watch.as_ref().map(|watch| (watch.value(), watch.is_stale())) {
                Some((_, true)) => false,
                Some((None, _)) => true,
                Some((Some(value), _)) => (entry.handler)(value),
                None => (entry.handler)(0),
            };
            if stays {
                lock(&self.state).entries.push_back(entry);
            }
        }
    }
}

impl fmt::Debug for Handlers {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Handlers")
    }
}

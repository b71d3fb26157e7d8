//! Signals that the host and GPUs change and wait on.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::Duration;

use super::queue::Health;
use crate::context::Context;
use crate::fork::LeakInChild;
use crate::monitor::{Interest, SignalSlot};
use crate::queue::Client;
use crate::sync::{Mutex, lock};
use crate::{Device, Error, Result};

/// What a wait on a [`Signal`] waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// The value is this.
    Equal(i64),
    /// The value is any other.
    NotEqual(i64),
    /// The value is below this.
    Less(i64),
    /// The value is this or above.
    AtLeast(i64),
}

impl Condition {
    /// Whether a value meets it.
    pub fn holds_for(self, value: i64) -> bool {
        match self {
            Self::Equal(other) => value == other,
            Self::NotEqual(other) => value != other,
            Self::Less(bound) => value < bound,
            Self::AtLeast(bound) => value >= bound,
        }
    }
}

/// A 64-bit value that a packet decrements when it completes, and that every open GPU can wait on. There
/// is no limit on their number. Changes acquire and release, and make no system call unless a thread sleeps.
///
/// Where a PCIe slot carries no atomics, the host and a GPU must not change one at the same time.
pub struct Signal(LeakInChild<(Arc<State>, Arc<Context>)>);

struct State {
    slot: SignalSlot,
    interest: Interest,
    /// The queue that was last given it to complete, until the host stores to it.
    queue: Mutex<Option<Arc<Health>>>,
    has_queue: AtomicBool,
}

impl State {
    fn value(&self) -> i64 {
        self.slot.value().load(Ordering::Acquire)
    }

    fn queue_failure(&self) -> Option<Error> {
        self.has_queue.load(Ordering::Acquire).then(|| lock(&self.queue).as_ref()?.check().err())?
    }
}

impl Device {
    /// A signal with a first value. It makes a system call only for every 2,048th.
    pub fn signal(&self, value: i64) -> Result<Signal> {
        let context = self.context()?;
        let slot = context.monitor.signals.take(&context.vm, value)?;
        let state =
            State { slot, interest: Interest::default(), queue: Mutex::new(None), has_queue: false.into() };
        Ok(Signal(LeakInChild::disposed_by((Arc::new(state), Arc::clone(context)), release)))
    }
}

/// A signal that a packet has yet to bring down to 0 is kept until it does, or until its queue is gone.
fn release((state, context): (Arc<State>, Arc<Context>)) {
    if state.has_queue.load(Ordering::Acquire) && state.value() > 0 {
        let is_over =
            move || state.value() <= 0 || lock(&state.queue).as_ref().is_none_or(|queue| queue.has_failed());
        context.monitor.drop_when(is_over, ());
    }
}

impl Signal {
    /// The address of its `amd_signal_t`, by which packets and kernels name it.
    pub fn handle(&self) -> u64 {
        self.0.peek().0.slot.address()
    }

    /// Its value.
    pub fn load(&self) -> Result<i64> {
        Ok(self.0.get()?.0.value())
    }

    /// Sets its value, and wakes whoever waits for that.
    pub fn store(&self, value: i64) -> Result<()> {
        self.0.get()?.0.has_queue.store(false, Ordering::Release);
        self.update(|atomic| atomic.store(value, Ordering::Release))
    }

    /// Adds to its value, and returns the value before.
    pub fn add(&self, amount: i64) -> Result<i64> {
        self.update(|atomic| atomic.fetch_add(amount, Ordering::AcqRel))
    }

    /// Does any atomic operation on its value, and wakes whoever waits for the result.
    pub fn update<R>(&self, operation: impl FnOnce(&AtomicI64) -> R) -> Result<R> {
        let (state, context) = self.0.get()?;
        let result = operation(state.slot.value());
        if state.interest.exists() {
            context.monitor.sleepers.sweep();
        }
        Ok(result)
    }

    /// Blocks until the value meets a condition, and returns it. It spins for 100 µs and then sleeps.
    ///
    /// It fails if the device is lost, or if the queue that is to complete the signal fails or is dropped.
    pub fn wait(&self, condition: Condition, timeout: Option<Duration>) -> Result<i64> {
        Self::wait_any(&[(self, condition)], timeout).map(|(_, value)| value)
    }

    /// As [`wait`](Self::wait), until any of several signals of one system meets its condition. It returns that
    /// one's position and value.
    pub fn wait_any(waits: &[(&Self, Condition)], timeout: Option<Duration>) -> Result<(usize, i64)> {
        let mut watched = Vec::with_capacity(waits.len());
        for (signal, condition) in waits {
            let (state, context) = signal.0.get()?;
            watched.push((Arc::clone(state), Arc::clone(&context.vm), *condition));
        }
        let monitor = match waits {
            [(first, _), rest @ ..]
                if rest
                    .iter()
                    .all(|(other, _)| Arc::ptr_eq(&other.0.peek().1.monitor, &first.0.peek().1.monitor)) =>
            {
                &first.0.peek().1.monitor
            }
            _ => return Err(crate::error::invalid!("a wait takes one or more signals, all of one system")),
        };
        let watched: Arc<[_]> = watched.into();
        let outcome = Arc::new(std::sync::OnceLock::new());
        let (seen, looked_at) = (Arc::clone(&outcome), Arc::clone(&watched));
        // The first outcome is kept, since the value may change again before this thread runs.
        let is_over = move || {
            let found = looked_at.iter().enumerate().find_map(|(position, (state, vm, condition))| {
                let (failure, value) = (state.queue_failure(), state.value());
                let met = condition.holds_for(value).then_some(Ok((position, value)));
                vm.check().err().map(Err).or(met).or(failure.map(Err))
            });
            found.map(|found| seen.get_or_init(|| found)).or(seen.get()).is_some()
        };
        watched.iter().for_each(|(state, ..)| state.interest.enter());
        monitor.block(timeout, is_over);
        watched.iter().for_each(|(state, ..)| state.interest.leave());
        outcome.get().cloned().unwrap_or(Err(Error::Timeout(timeout.unwrap_or_default())))
    }

    /// Notes that a queue is to complete it, and returns its handle.
    pub(super) fn entrust(&self, queue: &Arc<Health>, context: &Context) -> Result<u64> {
        let (state, own) = self.0.get()?;
        if !Arc::ptr_eq(&own.monitor, &context.monitor) {
            return Err(crate::error::invalid!("the signal is of another system than the queue"));
        }
        *lock(&state.queue) = Some(Arc::clone(queue));
        state.has_queue.store(true, Ordering::Release);
        Ok(state.slot.address())
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Signal({:#x})", self.handle())
    }
}

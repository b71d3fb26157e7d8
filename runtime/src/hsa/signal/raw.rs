//! What can be done with any signal, and signals that are named by their handles, as in HSA's C API.
#![allow(unsafe_code)]

use std::fmt;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use kfd_sys::firmware::AMD_SIGNAL_KIND_DOORBELL;

use super::pool::{SignalFields, SignalPool, SignalSlot};
use crate::base::{Error, LeakInChild, Result, invalid};
use crate::driver::Effort;
use crate::hsa::gpu::Context;
use crate::hsa::queue::Doorbell;
use crate::wait::{ACTIVE_SPIN, Monitor, SPIN, spin};

/// The longest that a [`Wake::Polled`] wait overlooks a change.
const POLL_PERIOD: Duration = Duration::from_millis(10);

/// It was made by [`Signals::create`], and has not been destroyed.
pub(super) const NAMED: u32 = 1;
pub(super) const POLLED: u32 = 2;
const ABANDONED: u32 = 4;
/// Other processes may have it, and so its state too.
pub(super) const SHARED: u32 = 8;
/// The bits from here on say how many signals had been taken when it was made.
const BIRTH_SHIFT: u32 = 4;

/// What a wait on a signal waits for.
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

/// How a waiter learns that a signal has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    /// It is told by [`RawSignal::update`], by packets and copies, and by kernels that raise the interrupt.
    Announced,
    /// It also looks every few milliseconds, so that a plain store to the value is enough.
    Polled,
}

/// Makes and finds the [`RawSignal`]s of a whole system. Clones share them.
#[derive(Clone)]
pub struct Signals(LeakInChild<Arc<Context>>);

/// A signal that every open GPU can use, or a queue's doorbell. It does not cross a `fork`, since a child has none
/// of the memory that GPUs use.
#[derive(Clone, Copy)]
pub struct RawSignal<'a> {
    pub(super) fields: &'a SignalFields,
    signals: &'a Signals,
}

/// A handle, with a time at which the signal that is meant already existed. A later signal may have the same handle.
#[derive(Clone, Copy)]
pub(crate) struct Incarnation {
    pub handle: u64,
    /// How many signals had been taken by then, if that is known.
    pub taken: Option<u32>,
}

impl Signals {
    pub(crate) fn new(context: &Arc<Context>) -> Self {
        Self(LeakInChild::new(Arc::clone(context)))
    }

    #[inline]
    pub(crate) fn context(&self) -> Result<&Arc<Context>> {
        self.0.get()
    }

    #[inline]
    pub(super) fn monitor(&self) -> Result<&Arc<Monitor>> {
        Ok(&self.context()?.core.monitor)
    }

    /// A signal with a first value. It makes system calls only when the pool grows, by up to 2,048 signals.
    #[inline]
    pub fn create(&self, value: i64, wake: Wake) -> Result<RawSignal<'_>> {
        let context = self.context()?;
        let (handle, taken) = context.core.signals.take_address(&context.vm, Effort::Waiting)?;
        // SAFETY: it is a signal of this system.
        let signal = unsafe { self.get_unchecked(handle) };
        let SignalFields { value: first, time_stamps, state, .. } = signal.fields;
        context.core.signals.note_set(handle);
        first.store(value, Ordering::Relaxed);
        time_stamps.iter().for_each(|stamp| stamp.store(0, Ordering::Relaxed));
        let flags = if wake == Wake::Polled { NAMED | POLLED } else { NAMED };
        state.store(taken << BIRTH_SHIFT | flags, Ordering::Release);
        Ok(signal)
    }

    /// The signal with a handle, if [`create`](Self::create) made one that has not been destroyed.
    pub fn get(&self, handle: u64) -> Option<RawSignal<'_>> {
        let is_signal = self.context().ok()?.core.signals.contains(handle);
        // SAFETY: it is a signal of this system.
        is_signal.then(|| unsafe { self.get_unchecked(handle) }).filter(|signal| signal.has(NAMED))
    }

    /// The signal with a handle, at no cost.
    ///
    /// # Safety
    /// The handle is that of a signal from [`create`](Self::create), or the doorbell of a queue, which outlives
    /// the result.
    #[inline]
    pub unsafe fn get_unchecked(&self, handle: u64) -> RawSignal<'_> {
        // SAFETY: a system keeps its signals mapped, and the fields that change are atomics.
        RawSignal { fields: unsafe { &*(handle as *const SignalFields) }, signals: self }
    }

    pub(super) fn view<'a>(&'a self, slot: &'a SignalSlot) -> RawSignal<'a> {
        RawSignal { fields: slot.fields(), signals: self }
    }

    /// The signal that was meant, unless it has been destroyed since.
    pub(crate) fn find(&self, Incarnation { handle, taken }: Incarnation) -> Option<RawSignal<'_>> {
        let is_no_younger = |signal: &RawSignal<'_>, taken: u32| {
            let birth = signal.fields.state.load(Ordering::Acquire) >> BIRTH_SHIFT;
            (taken.wrapping_sub(birth) << BIRTH_SHIFT).cast_signed() >= 0
        };
        self.get(handle)
            .filter(|signal| signal.has(SHARED) || taken.is_none_or(|taken| is_no_younger(signal, taken)))
    }

    /// Hands a signal's memory to a later one, and says whether the handle was a signal's.
    ///
    /// # Safety
    /// No packet names the signal any more, and no copy of it is used again. Either would change the later signal,
    /// and so could tell its owner that a GPU has finished with some memory.
    ///
    /// ```compile_fail,E0133
    /// fn careless(signals: &aqlrt::hsa::Signals, signal: aqlrt::hsa::RawSignal<'_>) {
    ///     signals.destroy(signal.handle());
    /// }
    /// ```
    #[inline]
    pub unsafe fn destroy(&self, handle: u64) -> bool {
        let Ok(context) = self.context() else { return false };
        // SAFETY: it is used only once the pool has found it to be a signal.
        let signal = || unsafe { self.get_unchecked(handle) };
        let is_destroyed = context.core.signals.give_back_if(handle, || {
            let is_named = signal().has(NAMED);
            if is_named {
                signal().fields.state.store(0, Ordering::Relaxed);
            }
            is_named
        });
        if is_destroyed {
            signal().announce();
        }
        is_destroyed || context.core.signals.remove_shared(handle)
    }

    /// Blocks until one of the signals meets its condition, and returns its position and value. It returns
    /// nothing after the timeout, or if one of them is [abandoned](RawSignal::abandon).
    ///
    /// It spins for 100 µs, or for 1 ms if `wake` is [`Wake::Polled`], and then sleeps. `wake` holds in addition to
    /// each signal's own.
    pub fn wait_any(
        &self,
        waits: &[(RawSignal<'_>, Condition)],
        timeout: Option<Duration>,
        wake: Wake,
    ) -> Result<Option<(usize, i64)>> {
        self.wait_unless(waits, timeout, wake, || None)
    }

    /// The same, but it fails as soon as `failure` gives an error and no condition is met.
    pub(super) fn wait_unless(
        &self,
        waits: &[(RawSignal<'_>, Condition)],
        timeout: Option<Duration>,
        wake: Wake,
        failure: impl Fn() -> Option<Error> + Clone + Send + 'static,
    ) -> Result<Option<(usize, i64)>> {
        let met = || {
            let mut values = waits.iter().map(|(signal, _)| signal.peek()).enumerate();
            let found = values.find(|&(position, value)| waits[position].1.holds_for(value));
            found.inspect(|&(position, _)| waits[position].0.note_seen())
        };
        let monitor = self.monitor()?;
        if let found @ Some(_) = met() {
            return Ok(found);
        }
        let (start, longest_spin) = (Instant::now(), if wake == Wake::Polled { ACTIVE_SPIN } else { SPIN });
        // A watch allocates, and writes to the cache line that the GPU is about to, so a short wait has none.
        if let found @ Some(_) = spin(start, longest_spin, timeout, met) {
            return Ok(found);
        }
        let watch = |&(signal, condition): &(_, _)| Watch::new(self, signal, condition);
        let watches: Arc<[Watch]> = waits.iter().map(watch).collect::<Result<_>>()?;
        let is_polled = wake == Wake::Polled || waits.iter().any(|(signal, _)| signal.has(POLLED));
        // The first outcome is kept, since the value may change again before this thread runs.
        let outcome = Arc::new(OnceLock::new());
        let seen = Arc::clone(&outcome);
        let is_over = move || {
            let end = failure().map(Err).or(watches.iter().any(Watch::is_abandoned).then_some(Ok(None)));
            let met =
                watches.iter().enumerate().find_map(|(position, watch)| Some((position, watch.value()?)));
            met.map(|met| Ok(Some(met)))
                .or(end)
                .map(|found| seen.get_or_init(|| found))
                .or(seen.get())
                .is_some()
        };
        monitor.park(start, timeout, if is_polled { POLL_PERIOD } else { Duration::MAX }, is_over);
        outcome.get().cloned().unwrap_or(Ok(None))
    }
}

impl<'a> RawSignal<'a> {
    /// The address of its `amd_signal_t`, by which packets and kernels name it.
    #[inline]
    pub fn handle(self) -> u64 {
        std::ptr::from_ref(self.fields) as u64
    }

    pub(crate) fn incarnation(self) -> Incarnation {
        Incarnation { handle: self.handle(), taken: Some(self.pool().taken()) }
    }

    /// How it was made.
    pub fn wake(self) -> Wake {
        if self.has(POLLED) { Wake::Polled } else { Wake::Announced }
    }

    /// Its value, which for a doorbell is 0.
    #[inline]
    pub fn load(self) -> i64 {
        let value = self.peek();
        self.note_seen();
        value
    }

    /// Its value, for a caller who takes no work as finished because of it.
    #[inline]
    pub(crate) fn peek(self) -> i64 {
        self.value().map_or(0, |value| value.load(Ordering::Acquire))
    }

    #[inline]
    fn note_seen(self) {
        self.pool().note_seen(self.handle());
    }

    #[inline]
    fn value(self) -> Option<&'a AtomicI64> {
        (self.fields.kind != AMD_SIGNAL_KIND_DOORBELL).then_some(&self.fields.value)
    }

    /// Its value, to change without waking anyone. A doorbell has none. A checker takes this call for the
    /// change, and does not learn of reads through the result.
    #[inline]
    pub fn atomic(self) -> Option<&'a AtomicI64> {
        self.value().inspect(|_| self.pool().note_set(self.handle()))
    }

    /// Sets its value and wakes whoever waits for that, or rings a doorbell with a packet's index.
    #[inline]
    pub fn store(self, value: i64) {
        if self.has(ABANDONED) {
            self.fields.state.fetch_and(!ABANDONED, Ordering::Relaxed);
        }
        if let Some(atomic) = self.atomic() {
            atomic.store(value, Ordering::Release);
            self.announce();
        } else {
            // SAFETY: it is the doorbell of a queue that outlives this value.
            unsafe { Doorbell::at(self.handle()) }.ring(value as u64, self.pool().taken());
        }
    }

    /// Does any atomic operation on its value, and wakes whoever waits for the result. It makes no system call
    /// unless a thread sleeps, and does nothing to a doorbell.
    #[inline]
    pub fn update<R>(self, operation: impl FnOnce(&AtomicI64) -> R) -> Option<R> {
        self.atomic().map(operation).inspect(|_| {
            self.note_seen();
            self.announce();
        })
    }

    /// Ends every wait for it, now and until it is next stored to, since what was to complete it never will.
    pub fn abandon(self) {
        self.fields.state.fetch_or(ABANDONED, Ordering::Release);
        self.announce();
    }

    /// Whether it has been [abandoned](Self::abandon) short of 0.
    pub fn is_lost(self) -> bool {
        self.has(ABANDONED) && self.peek() != 0
    }

    /// The GPU's clock at the start and end of the last copy that completed it, or of the last packet of a
    /// profiling queue.
    pub fn time_stamps(self) -> (u64, u64) {
        self.fields.read_time_stamps()
    }

    /// Leaves the times of work that the host did.
    pub fn set_time_stamps(self, start: u64, end: u64) {
        for (stamp, time) in self.fields.time_stamps.iter().zip([start, end]) {
            stamp.store(time, Ordering::Release);
        }
    }

    #[inline]
    fn pool(self) -> &'a Arc<SignalPool> {
        &self.signals.0.peek().core.signals
    }

    #[inline]
    fn has(self, flag: u32) -> bool {
        self.fields.state.load(Ordering::Acquire) & flag != 0
    }

    #[inline]
    fn announce(self) {
        if self.fields.interest.exists() {
            self.signals.monitor().iter().for_each(|monitor| monitor.sleepers.sweep());
        }
    }
}

/// A condition on a signal, whose changes are announced for as long as this lives.
pub(super) struct Watch {
    pool: Arc<SignalPool>,
    handle: u64,
    condition: Condition,
    first_state: u32,
}

impl Watch {
    pub fn new(signals: &Signals, signal: RawSignal<'_>, condition: Condition) -> Result<Self> {
        let pool = &signals.context()?.core.signals;
        if signal.value().is_none() || !Arc::ptr_eq(pool, signal.pool()) {
            return Err(invalid!("a doorbell, or a signal from a different `System`, cannot be waited for"));
        }
        signal.fields.interest.enter();
        let first_state = signal.fields.state.load(Ordering::Acquire);
        Ok(Self { pool: Arc::clone(pool), handle: signal.handle(), condition, first_state })
    }

    fn fields(&self) -> &SignalFields {
        // SAFETY: the signal is of this pool.
        unsafe { self.pool.fields_at(self.handle) }
    }

    /// The value, if it meets the condition.
    pub fn value(&self) -> Option<i64> {
        Some(self.fields().value.load(Ordering::Acquire))
            .filter(|&value| self.condition.holds_for(value))
            .inspect(|_| self.pool.note_seen(self.handle))
    }

    /// Whether the signal has been destroyed.
    pub fn is_stale(&self) -> bool {
        (self.fields().state.load(Ordering::Acquire) ^ self.first_state) & !ABANDONED != 0
    }

    fn is_abandoned(&self) -> bool {
        self.fields().state.load(Ordering::Acquire) & ABANDONED != 0
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.fields().interest.leave();
    }
}

impl fmt::Debug for Signals {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Signals")
    }
}

impl fmt::Debug for RawSignal<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "RawSignal({:#x})", self.handle())
    }
}

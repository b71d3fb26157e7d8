//! Signals that are named by their handles and destroyed by hand, as in HSA's C API.
#![allow(unsafe_code)]

use std::fmt;
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use kfd_sys::firmware::{AMD_SIGNAL_KIND_DOORBELL, amd_signal_t};

use super::Condition;
use crate::context::Context;
use crate::error::invalid;
use crate::fork::LeakInChild;
use crate::monitor::{Interest, Monitor, spin};
use crate::queue::ring_doorbell;
use crate::{Device, Result};

/// The longest that a [`Wake::Polled`] wait overlooks a change.
const POLL_PERIOD: Duration = Duration::from_millis(10);

const LIVE: u32 = 1;
const POLLED: u32 = 2;
const ABANDONED: u32 = 4;
/// The bits from here on count how often the signal has been destroyed.
const GENERATION: u32 = 8;

/// An `amd_signal_t`. The host keeps its own state in the reserved words at the end.
#[repr(C)]
struct Fields {
    kind: i64,
    value: AtomicI64,
    event: [u64; 2],
    time_stamps: [AtomicU64; 2],
    queue: u64,
    interest: Interest,
    state: AtomicU32,
}

const _: () = assert!(
    offset_of!(Fields, time_stamps) == offset_of!(amd_signal_t, start_ts)
        && offset_of!(Fields, interest) == offset_of!(amd_signal_t, reserved3)
        && size_of::<Fields>() == size_of::<amd_signal_t>()
);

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
pub struct Signals(Arc<LeakInChild<Arc<Context>>>);

/// A signal that every open GPU can use, or a queue's doorbell.
///
/// After it is destroyed its memory serves another signal, so a stale copy does no harm to memory. It does not
/// cross a `fork`, since a child has none of the memory that GPUs use.
#[derive(Clone, Copy)]
pub struct RawSignal<'a> {
    fields: &'a Fields,
    signals: &'a Signals,
}

impl Device {
    /// The raw signals of this GPU's system.
    pub fn signals(&self) -> Result<Signals> {
        Ok(Signals(Arc::new(LeakInChild::new(Arc::clone(self.context()?)))))
    }
}

impl Signals {
    #[inline]
    pub(super) fn monitor(&self) -> Result<&Arc<Monitor>> {
        Ok(&self.0.get()?.monitor)
    }

    /// A signal with a first value. It makes system calls only when the pool grows, by up to 2,048 signals.
    #[inline]
    pub fn create(&self, value: i64, wake: Wake) -> Result<RawSignal<'_>> {
        let handle = self.monitor()?.signals.take_address(&self.0.peek().vm)?;
        // SAFETY: it is a signal of this system.
        let signal = unsafe { self.get_unchecked(handle) };
        let Fields { value: first, time_stamps, state, .. } = signal.fields;
        first.store(value, Ordering::Relaxed);
        time_stamps.iter().for_each(|stamp| stamp.store(0, Ordering::Relaxed));
        let flags = if wake == Wake::Polled { LIVE | POLLED } else { LIVE };
        state.store(state.load(Ordering::Relaxed) & !(GENERATION - 1) | flags, Ordering::Release);
        Ok(signal)
    }

    /// The signal with a handle, if [`create`](Self::create) made one that has not been destroyed.
    pub fn get(&self, handle: u64) -> Option<RawSignal<'_>> {
        // SAFETY: it is a signal of this system.
        let signal =
            self.monitor().ok()?.signals.contains(handle).then(|| unsafe { self.get_unchecked(handle) });
        signal.filter(|signal| signal.has(LIVE))
    }

    /// The signal with a handle, at no cost.
    ///
    /// # Safety
    /// The handle is that of any signal of this system, or the doorbell of a queue that outlives the result.
    #[inline]
    pub unsafe fn get_unchecked(&self, handle: u64) -> RawSignal<'_> {
        // SAFETY: a system keeps its signals mapped, and the fields that change are atomics.
        RawSignal { fields: unsafe { &*(handle as *const Fields) }, signals: self }
    }

    /// Hands a signal's memory to a later one, and says whether the handle was a signal's. No packet may name
    /// it any more.
    #[inline]
    pub fn destroy(&self, handle: u64) -> bool {
        let Ok(monitor) = self.monitor() else { return false };
        let mut ended = None;
        monitor.signals.give_back_if(handle, || {
            // SAFETY: it is a signal of this system.
            let signal = unsafe { self.get_unchecked(handle) };
            let state = signal.fields.state.load(Ordering::Relaxed);
            ended = (state & LIVE != 0).then_some(signal);
            ended
                .inspect(|signal| {
                    signal.fields.state.store((state | (GENERATION - 1)).wrapping_add(1), Ordering::Relaxed)
                })
                .is_some()
        });
        ended.inspect(|signal| signal.announce()).is_some()
    }

    /// Blocks until one of the signals meets its condition, and returns its position and value. It returns
    /// nothing after the timeout, or if one of them is [abandoned](RawSignal::abandon).
    ///
    /// It spins for 100 µs and then sleeps. `wake` holds in addition to each signal's own.
    pub fn wait_any(
        &self,
        waits: &[(RawSignal<'_>, Condition)],
        timeout: Option<Duration>,
        wake: Wake,
    ) -> Result<Option<(usize, i64)>> {
        let met = || {
            let mut values = waits.iter().map(|(signal, _)| signal.load()).enumerate();
            values.find(|&(position, value)| waits[position].1.holds_for(value))
        };
        let monitor = self.monitor()?;
        if let found @ Some(_) = met() {
            return Ok(found);
        }
        let start = Instant::now();
        // A watch allocates, and writes to the cache line that the GPU is about to, so a short wait has none.
        if let found @ Some(_) = spin(start, timeout, met) {
            return Ok(found);
        }
        let watch = |&(signal, condition): &(_, _)| Watch::new(self, signal, condition);
        let watches: Arc<[Watch]> = waits.iter().map(watch).collect::<Result<_>>()?;
        let is_polled = wake == Wake::Polled || waits.iter().any(|(signal, _)| signal.has(POLLED));
        loop {
            let watches = Arc::clone(&watches);
            let is_over = move || watches.iter().any(|watch| watch.value().is_some() || watch.is_abandoned());
            monitor.park(start, timeout, if is_polled { POLL_PERIOD } else { Duration::MAX }, is_over);
            let (is_late, found) = (timeout.is_some_and(|timeout| start.elapsed() >= timeout), met());
            if found.is_some() || is_late || waits.iter().any(|(signal, _)| signal.has(ABANDONED)) {
                return Ok(found);
            }
        }
    }
}

impl<'a> RawSignal<'a> {
    /// The address of its `amd_signal_t`, by which packets and kernels name it.
    #[inline]
    pub fn handle(self) -> u64 {
        std::ptr::from_ref(self.fields) as u64
    }

    /// How it was made.
    pub fn wake(self) -> Wake {
        if self.has(POLLED) { Wake::Polled } else { Wake::Announced }
    }

    /// Its value, which for a doorbell is 0.
    #[inline]
    pub fn load(self) -> i64 {
        self.atomic().map_or(0, |value| value.load(Ordering::Acquire))
    }

    /// Its value, to change without waking anyone. A doorbell has none.
    #[inline]
    pub fn atomic(self) -> Option<&'a AtomicI64> {
        (self.fields.kind != AMD_SIGNAL_KIND_DOORBELL).then_some(&self.fields.value)
    }

    /// Sets its value and wakes whoever waits for that, or rings a doorbell with a packet's index.
    #[inline]
    pub fn store(self, value: i64) {
        if self.has(ABANDONED) {
            self.fields.state.fetch_and(!ABANDONED, Ordering::Relaxed);
        }
        if self.update(|atomic| atomic.store(value, Ordering::Release)).is_none() {
            // SAFETY: a doorbell's value is the address of its register, which its queue keeps mapped.
            ring_doorbell(
                unsafe { &*(self.fields.value.load(Ordering::Relaxed) as *const AtomicU64) },
                value as u64,
            );
        }
    }

    /// Does any atomic operation on its value, and wakes whoever waits for the result. It makes no system call
    /// unless a thread sleeps, and does nothing to a doorbell.
    #[inline]
    pub fn update<R>(self, operation: impl FnOnce(&AtomicI64) -> R) -> Option<R> {
        self.atomic().map(operation).inspect(|_| self.announce())
    }

    /// Ends every wait for it, now and until it is next stored to, since what was to complete it never will.
    pub fn abandon(self) {
        self.fields.state.fetch_or(ABANDONED, Ordering::Release);
        self.announce();
    }

    /// The GPU's clock at the start and end of the last copy that completed it, or of the last packet of a
    /// profiling queue.
    pub fn time_stamps(self) -> (u64, u64) {
        self.fields.time_stamps.each_ref().map(|stamp| stamp.load(Ordering::Acquire)).into()
    }

    /// Leaves the times of work that the host did.
    pub fn set_time_stamps(self, start: u64, end: u64) {
        self.fields
            .time_stamps
            .iter()
            .zip([start, end])
            .for_each(|(stamp, time)| stamp.store(time, Ordering::Release));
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
    fields: &'static Fields,
    condition: Condition,
    generation: u32,
    /// Keeps the signal's memory mapped.
    _monitor: Arc<Monitor>,
}

impl Watch {
    pub fn new(signals: &Signals, signal: RawSignal<'_>, condition: Condition) -> Result<Self> {
        let monitor = signals.monitor()?;
        if signal.atomic().is_none() || !Arc::ptr_eq(monitor, signal.signals.monitor()?) {
            return Err(invalid!("a doorbell or a signal of another system cannot be waited for"));
        }
        // SAFETY: the monitor owns the memory, and the reference never leaves this value.
        let fields = unsafe { &*std::ptr::from_ref(signal.fields) };
        fields.interest.enter();
        let generation = fields.state.load(Ordering::Acquire) / GENERATION;
        Ok(Self { fields, condition, generation, _monitor: Arc::clone(monitor) })
    }

    /// The value, if it meets the condition.
    pub fn value(&self) -> Option<i64> {
        Some(self.fields.value.load(Ordering::Acquire)).filter(|&value| self.condition.holds_for(value))
    }

    /// Whether the signal has been destroyed.
    pub fn is_stale(&self) -> bool {
        self.fields.state.load(Ordering::Acquire) / GENERATION != self.generation
    }

    fn is_abandoned(&self) -> bool {
        self.fields.state.load(Ordering::Acquire) & ABANDONED != 0
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.fields.interest.leave();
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

//! How far one stream has got, as every thread and every other stream sees it.
//!
//! A stream's submissions are numbered from 1 and finish in order. Each ends with a packet that takes
//! a signal from 1 to 0. The signals form a ring, so the number is also a signal's generation.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize, Ordering, fence};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::driver::Vm;
use crate::monitor::{Monitor, SignalSlot};
use crate::queue::Client;
use crate::sync::{Mutex, lock};
use crate::system::OpenGpu;
use crate::{Error, Result};

/// How many submissions of one stream can be unfinished.
pub(super) const DEPTH: u64 = 1024;

/// Timelines of dropped streams. Reusing them bounds the list of users that a buffer keeps.
pub(crate) type SpareTimelines = Arc<Mutex<Vec<Arc<Timeline>>>>;

/// Host work that follows a submission, given the timeline and whether the submission finished.
pub(crate) type Epilogue = Box<dyn FnOnce(&Timeline, bool) + Send>;

/// Positions in a stream's two rings. They never wrap.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursor {
    pub packets: u64,
    pub kernargs: u64,
}

pub(crate) struct Timeline {
    /// Small, and unique in its system.
    pub id: usize,
    pub vm: Arc<Vm>,
    pub monitor: Arc<Monitor>,
    failure: OnceLock<Error>,
    slots: Box<[Slot; DEPTH as usize]>,
    signals: Mutex<Vec<Arc<SignalSlot>>>,
    dependencies: Mutex<VecDeque<Dependency>>,
    epilogues: Mutex<VecDeque<(u64, Epilogue)>>,
    /// The length of those two lists together, so that a stream with none takes no lock.
    chores: AtomicUsize,
    /// The last submission that is known to have finished. Its slot and all earlier ones may be reused.
    retired: AtomicU64,
    submitted: CachePadded<AtomicU64>,
}

#[derive(Default)]
struct Slot {
    signal: AtomicU64,
    /// Whether another stream's barrier may hold the signal's address.
    named: AtomicBool,
    first_packet: AtomicU64,
    first_kernarg: AtomicU64,
}

/// A barrier in this stream that waits for another's submission.
struct Dependency {
    waiter: u64,
    timeline: Arc<Timeline>,
    sequence: u64,
    _signal: Arc<SignalSlot>,
}

impl Timeline {
    pub(super) fn take(gpu: &OpenGpu) -> Result<Arc<Self>> {
        if let Some(spare) = lock(&gpu.timelines).pop() {
            return Ok(spare);
        }
        let take = |_| gpu.monitor.signals.take(&gpu.vm, 0).map(Arc::new);
        let signals: Vec<_> = (0..DEPTH).map(take).collect::<Result<_>>()?;
        let slot = |index: usize| Slot { signal: signals[index].address().into(), ..Default::default() };
        Ok(Arc::new(Self {
            id: gpu.monitor.timeline_count.fetch_add(1, Ordering::Relaxed),
            vm: Arc::clone(&gpu.vm),
            monitor: Arc::clone(&gpu.monitor),
            failure: OnceLock::new(),
            slots: Box::new(std::array::from_fn(slot)),
            signals: Mutex::new(signals),
            dependencies: Mutex::default(),
            epilogues: Mutex::default(),
            chores: 0.into(),
            retired: 0.into(),
            submitted: Default::default(),
        }))
    }

    #[inline]
    fn slot(&self, sequence: u64) -> &Slot {
        &self.slots[(sequence % DEPTH) as usize]
    }

    #[inline]
    pub(super) fn signal_address(&self, sequence: u64) -> u64 {
        self.slot(sequence).signal.load(Ordering::Relaxed)
    }

    #[inline]
    fn signal(&self, sequence: u64) -> &AtomicI64 {
        #[allow(unsafe_code)]
        // SAFETY: slots only ever hold addresses from this pool.
        unsafe {
            self.monitor.signals.value_at(self.signal_address(sequence))
        }
    }

    #[inline]
    pub fn submitted(&self) -> u64 {
        self.submitted.load(Ordering::Acquire)
    }

    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        match self.failure.get() {
            None => Ok(()),
            Some(error) => Err(error.clone()),
        }
    }

    /// Whether a submission has finished. Number 0 always has.
    #[inline]
    pub fn is_done(&self, sequence: u64) -> bool {
        let is_retired = || sequence <= self.retired.load(Ordering::Acquire);
        // A signal that is not 0 may already serve a later submission, hence the second look.
        is_retired()
            || sequence <= self.submitted()
                && (self.signal(sequence).load(Ordering::Acquire) == 0 || is_retired())
    }

    /// Whether the GPU will do nothing more for a submission.
    pub fn is_settled(&self, sequence: u64) -> bool {
        self.is_done(sequence) || self.has_failed()
    }

    /// Whether a submission has finished, or why it never will. If it is over, its epilogues have run.
    pub fn poll(&self, sequence: u64) -> Result<bool> {
        let (failure, done) = (self.check(), self.is_done(sequence));
        if failure.is_err() || done {
            self.do_chores(if done { sequence } else { u64::MAX });
        }
        self.vm.check()?;
        if done { Ok(true) } else { failure.map(|()| false) }
    }

    pub fn wait(self: &Arc<Self>, sequence: u64, timeout: Option<Duration>) -> Result<()> {
        if !self.is_settled(sequence) {
            if sequence > self.submitted() {
                return Err(Error::Unsubmitted);
            }
            let timeline = Arc::clone(self);
            self.monitor.block(timeout, move || timeline.is_settled(sequence));
        }
        if self.poll(sequence)? { Ok(()) } else { Err(Error::Timeout(timeout.unwrap_or_default())) }
    }

    /// For the producer: whether the slot of a new submission must first go through [`Self::renew`].
    #[inline]
    pub(super) fn is_named(&self, sequence: u64) -> bool {
        self.slot(sequence).named.load(Ordering::Relaxed)
    }

    /// For the producer: gives a slot another signal if a barrier still holds its own.
    pub(super) fn renew(&self, sequence: u64) -> Result<()> {
        let (slot, mut signals) = (self.slot(sequence), lock(&self.signals));
        let signal = &mut signals[(sequence % DEPTH) as usize];
        if Arc::get_mut(signal).is_none() {
            *signal = Arc::new(self.monitor.signals.take(&self.vm, 0)?);
            slot.signal.store(signal.address(), Ordering::Relaxed);
        }
        slot.named.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// For the producer, before it rings the doorbell.
    #[inline]
    pub(super) fn submit(&self, sequence: u64, start: Cursor) {
        let slot = self.slot(sequence);
        slot.first_packet.store(start.packets, Ordering::Relaxed);
        slot.first_kernarg.store(start.kernargs, Ordering::Relaxed);
        self.signal(sequence).store(1, Ordering::Release);
        self.submitted.store(sequence, Ordering::Release);
    }

    /// Where an unretired submission starts.
    pub(super) fn start(&self, sequence: u64) -> Cursor {
        let Slot { first_packet, first_kernarg, .. } = self.slot(sequence);
        Cursor {
            packets: first_packet.load(Ordering::Relaxed),
            kernargs: first_kernarg.load(Ordering::Relaxed),
        }
    }

    fn last_done(&self) -> u64 {
        let retired = self.retired.load(Ordering::Acquire);
        (retired + 1..=self.submitted())
            .take_while(|&sequence| self.is_done(sequence))
            .last()
            .unwrap_or(retired)
    }

    /// For the producer: frees the slots of finished submissions, and returns the last of them.
    pub(super) fn retire(&self) -> u64 {
        let retired = self.last_done();
        self.do_chores(retired);
        self.retired.store(retired, Ordering::Release);
        // Pairs with the fence in `hold_signal`: either that sees this, or the producer sees `named`.
        fence(Ordering::SeqCst);
        retired
    }

    /// The signal of a submission, kept from reuse, unless the submission has finished.
    fn hold_signal(&self, sequence: u64) -> Option<Arc<SignalSlot>> {
        self.slot(sequence).named.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        let signals = lock(&self.signals);
        (!self.is_done(sequence)).then(|| Arc::clone(&signals[(sequence % DEPTH) as usize]))
    }

    /// Notes that submission `waiter` waits for one of `other`. Returns the signal that reaches 0 when that
    /// finishes, or nothing if it has.
    pub(super) fn depend_on(&self, waiter: u64, other: &Arc<Self>, sequence: u64) -> Result<Option<u64>> {
        let Some(signal) = other.hold_signal(sequence) else { return Ok(None) };
        let address = signal.address();
        // Under the lock, so that a failure of the other is seen either here or by the monitor.
        let mut dependencies = lock(&self.dependencies);
        other.check()?;
        dependencies.push_back(Dependency { waiter, timeline: Arc::clone(other), sequence, _signal: signal });
        self.chores.fetch_add(1, Ordering::Release);
        Ok(Some(address))
    }

    /// Runs `epilogue` before any wait for the submission returns, and before its slot is reused.
    pub fn after(&self, sequence: u64, epilogue: Epilogue) {
        lock(&self.epilogues).push_back((sequence, epilogue));
        self.chores.fetch_add(1, Ordering::Release);
    }

    /// Submissions up to `settled` are over, one way or the other.
    pub(super) fn do_chores(&self, settled: u64) {
        if self.chores.load(Ordering::Acquire) == 0 {
            return;
        }
        // The lock is held throughout, which keeps output in order and makes other waiters wait for it.
        let mut epilogues = lock(&self.epilogues);
        while let Some((sequence, epilogue)) = epilogues.pop_front_if(|(sequence, _)| *sequence <= settled) {
            epilogue(self, self.is_done(sequence));
            self.chores.fetch_sub(1, Ordering::Release);
        }
        drop(epilogues);
        let over = || lock(&self.dependencies).pop_front_if(|dependency| dependency.waiter <= settled);
        while over().is_some() {
            self.chores.fetch_sub(1, Ordering::Release);
        }
    }

    /// The GPU's clock at the start and end of an unretired submission of a profiling stream.
    pub(super) fn time_stamps(&self, sequence: u64) -> (u64, u64) {
        lock(&self.signals)[(sequence % DEPTH) as usize].time_stamps()
    }
}

impl Client for Timeline {
    fn fail(&self, error: Error) {
        _ = self.failure.set(error);
    }

    fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    fn is_idle(&self) -> bool {
        self.is_done(self.submitted())
    }

    fn oldest_unfinished_packet(&self) -> Option<u64> {
        let oldest = self.last_done() + 1;
        Some(if oldest <= self.submitted() { self.start(oldest).packets } else { u64::MAX })
    }

    fn failed_dependency(&self) -> Option<Error> {
        lock(&self.dependencies).iter().find_map(|Dependency { timeline, sequence, .. }| {
            timeline.check().err().filter(|_| !timeline.is_done(*sequence))
        })
    }
}

//! A signal that has an owner, and knows which packet is to complete it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use super::{Condition, RawSignal, SignalSlot, Signals, Wake};
use crate::base::sync::Lock;
use crate::base::{Error, LeakInChild, Result, Unfinished, invalid};
use crate::driver::{Effort, Vm};
use crate::hsa::gpu::Context;
use crate::hsa::queue::Health;

/// A 64-bit value that a packet decrements when it completes, and that every open GPU can wait on. There
/// is no limit on their number. Changes acquire and release, and make no system call unless a thread sleeps.
///
/// Where a PCIe slot carries no atomics, the host and a GPU must not change one at the same time.
pub struct Signal(LeakInChild<(Arc<Entrusted>, Signals)>);

struct Entrusted {
    slot: SignalSlot,
    vm: Arc<Vm>,
    /// The queue and index of the packet that was last given it to complete, until the host stores to it.
    packet: Lock<Option<(Arc<Health>, u64)>>,
}

impl Entrusted {
    fn failure(&self) -> Option<Error> {
        let of_packet = || self.packet.lock().as_ref().and_then(|(queue, index)| queue.loss_of(*index));
        self.vm.check().err().or_else(of_packet)
    }

    /// Whether a packet may yet bring it down to 0.
    fn is_awaiting_packet(&self) -> bool {
        let has_queue = self.packet.lock().as_ref().is_some_and(|(queue, _)| queue.check().is_ok());
        has_queue && self.slot.fields().value.load(Ordering::Acquire) > 0
    }
}

impl Signal {
    pub(crate) fn new(context: &Arc<Context>, value: i64) -> Result<Self> {
        let slot = context.core.signals.take(&context.vm, value, Effort::Waiting)?;
        let own = Arc::new(Entrusted { slot, vm: Arc::clone(&context.vm), packet: Lock::default() });
        let release = |(own, signals): (Arc<Entrusted>, Signals)| {
            if let (true, Ok(monitor)) = (own.is_awaiting_packet(), signals.monitor()) {
                monitor.keep_until(move || !own.is_awaiting_packet());
            }
        };
        Ok(Self(LeakInChild::disposed_by((own, Signals::new(context)), release)))
    }

    fn raw(&self) -> Result<RawSignal<'_>> {
        self.0.get().map(|(own, signals)| signals.view(&own.slot))
    }

    /// The address of its `amd_signal_t`, by which packets and kernels name it.
    pub fn handle(&self) -> u64 {
        self.0.peek().0.slot.address()
    }

    /// Its value.
    pub fn load(&self) -> Result<i64> {
        Ok(self.raw()?.load())
    }

    /// Sets its value, and wakes whoever waits for that.
    pub fn store(&self, value: i64) -> Result<()> {
        *self.0.get()?.0.packet.lock() = None;
        self.raw().map(|signal| signal.store(value))
    }

    /// Adds to its value, and returns the value before.
    pub fn add(&self, amount: i64) -> Result<i64> {
        self.update(|atomic| atomic.fetch_add(amount, Ordering::AcqRel))
    }

    /// Does any atomic operation on its value, and wakes whoever waits for the result.
    pub fn update<R>(&self, operation: impl FnOnce(&AtomicI64) -> R) -> Result<R> {
        Ok(self.raw()?.update(operation).expect("it is no doorbell"))
    }

    /// Blocks until the value meets a condition, and returns it. It spins for 100 µs and then sleeps.
    ///
    /// It fails if the device is lost, or if the packet that is to complete the signal is lost with its queue.
    pub fn wait(&self, condition: Condition, timeout: Option<Duration>) -> Result<i64> {
        Self::wait_any(&[(self, condition)], timeout).map(|(_, value)| value)
    }

    /// As [`wait`](Self::wait), until any of several signals of one system meets its condition. It returns that
    /// one's position and value.
    pub fn wait_any(waits: &[(&Self, Condition)], timeout: Option<Duration>) -> Result<(usize, i64)> {
        let raw: Vec<_> =
            waits.iter().map(|(signal, condition)| Ok((signal.raw()?, *condition))).collect::<Result<_>>()?;
        let owned: Arc<[_]> = waits.iter().map(|(signal, _)| Arc::clone(&signal.0.peek().0)).collect();
        if waits.is_empty() || owned.iter().any(|own| !Arc::ptr_eq(&own.vm.driver, &owned[0].vm.driver)) {
            return Err(invalid!("a wait needs one or more signals, which all belong to one `System`"));
        }
        let watched = Arc::clone(&owned);
        let failure = move || watched.iter().find_map(|own| own.failure());
        let met = waits[0].0.0.peek().1.wait_unless(&raw, timeout, Wake::Announced, failure)?;
        let (position, value) = met.ok_or_else(|| {
            // Any queue may be the one that is to change the signals, so the question is about the whole GPU.
            let answer = owned[0].vm.driver.port().describe(owned[0].vm.gpu_id, None);
            let position = answer.map(|answer| answer.text().into());
            Error::Timeout(Unfinished { position, ..timeout.unwrap_or_default().into() })
        })?;
        // A kernel that faulted on a page may still have completed.
        owned[position].vm.check().map(|()| (position, value))
    }

    /// Has `submit` write a packet that is to complete it, given its handle. That returns the packet's index.
    pub(crate) fn entrust(
        &self,
        (queue, vm): (&Arc<Health>, &Vm),
        submit: impl FnOnce(u64) -> Option<u64>,
    ) -> Result<Option<u64>> {
        let own = &self.0.get()?.0;
        if !Arc::ptr_eq(&own.vm.driver, &vm.driver) {
            return Err(invalid!(
                "the signal and the queue belong to different `System`s; make both from one"
            ));
        }
        // The lock is held meanwhile, so that whoever learns of the packet's loss finds it noted here.
        let mut packet = own.packet.lock();
        Ok(submit(own.slot.address()).inspect(|&index| *packet = Some((Arc::clone(queue), index))))
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Signal({:#x})", self.handle())
    }
}

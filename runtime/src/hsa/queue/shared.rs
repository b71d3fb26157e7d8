//! An AQL queue that many threads may write.
#![allow(unsafe_code)]

use std::fmt;
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use kfd_sys::firmware::{AMD_QUEUE_PROPERTIES_ENABLE_PROFILING, amd_queue_t};
use kfd_sys::ioctl::KFD_MAX_QUEUE_PERCENTAGE;
use kfd_sys::scratch::wave_bytes;

use super::{AqlQueue, HardwareQueue, Packet, Priority, QueueOptions, QueueSetup};
use crate::base::sync::{Lock, Rank};
use crate::base::{Error, Fault, LeakInChild, Result, invalid};
use crate::hsa::gpu::Context;
use crate::hsa::schedule::OwnQueue;
use crate::hsa::signal::{Condition, Incarnation, Signal, Signals};

/// The sizes that ROCr allows.
const SIZES: std::ops::RangeInclusive<u32> = 64..=131_072;

/// A hardware queue. Threads share it by reference, and each reserves its slot atomically.
///
/// Dropping it ends whatever it is running, an endless kernel too, and every wait for its packets.
pub struct Queue(LeakInChild<SharedQueue>);

struct SharedQueue {
    queue: AqlQueue,
    priority: Lock<Priority>,
    _counted: OwnQueue,
    context: Arc<Context>,
}

impl SharedQueue {
    /// Takes the queue off the hardware and puts it back. It is called within [`HardwareQueue::change`].
    fn resume(&self, priority: Priority) -> Result<()> {
        let (kfd, created) = (&self.context.vm.driver.kfd, &self.queue.owned.shared.created);
        // SAFETY: the queue is this value's own and has not stopped, so its packets' memory is still there.
        Ok(unsafe { kfd.update_queue(created, KFD_MAX_QUEUE_PERCENTAGE, priority.level()) }?)
    }
}

impl Queue {
    pub(crate) fn new(context: &Arc<Context>, packets: u32, setup: &QueueSetup) -> Result<Self> {
        if !packets.is_power_of_two() || !SIZES.contains(&packets) {
            return Err(invalid!("a queue cannot have {packets} packets; use a power of two in {SIZES:?}"));
        }
        let counted = OwnQueue::admit(&context.station, setup.is_cooperative)?;
        let queue = AqlQueue::new(&context.vm, &context.core.queues, packets, setup)?;
        context.vm.open_doorbells_to_kernels();
        let destroy = |inner: SharedQueue| {
            inner.queue.owned.shared.destroy();
            inner.context.core.monitor.sleepers.sweep();
        };
        let priority = Lock::new(Rank::Leaf, setup.priority);
        let inner = SharedQueue { queue, priority, _counted: counted, context: Arc::clone(context) };
        Ok(Self(LeakInChild::disposed_by(inner, destroy)))
    }

    pub(crate) fn hardware(&self) -> Result<&HardwareQueue> {
        Ok(&self.0.get()?.queue.owned.shared)
    }

    /// Writes a packet, rings the doorbell and returns the packet's index. `completion` is decremented when the
    /// packet completes. It makes no system call unless the ring is full, when it sleeps until there is room.
    ///
    /// # Safety
    /// The GPU does whatever the packet says. Until it completes or the queue is dropped, the code, kernargs,
    /// signals and memory that it uses must stay alive, and the host must leave alone what it reads or writes,
    /// except through atomics.
    pub unsafe fn submit(&self, packet: Packet, completion: Option<&Signal>) -> Result<u64> {
        const LONGEST_PAUSE: Duration = Duration::from_millis(4);
        let (ring, HardwareQueue { health, vm, .. }) = (self.0.get()?.queue.ring(), self.hardware()?);
        if packet.0[0] as u8 == kfd_sys::aql::HSA_PACKET_TYPE_INVALID {
            return Err(invalid!(
                "a packet of the invalid type would stall the queue for ever; set its header"
            ));
        }
        let completing = |signal| {
            let mut words = packet.0;
            words[7] = signal;
            ring.try_submit(&words)
        };
        // No interrupt tells of a freed slot, so the ring is polled ever more rarely.
        let mut pause = Duration::from_micros(10);
        loop {
            health.check()?;
            let submitted = match completion {
                Some(signal) => signal.entrust((health, vm), completing)?,
                None => ring.try_submit(&packet.0),
            };
            if let Some(index) = submitted {
                return Ok(index);
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Blocks until every packet that was submitted before has completed.
    pub fn synchronize(&self) -> Result<()> {
        let done = Signal::new(&self.0.get()?.context, 1)?;
        // SAFETY: the packet names only the signal, which lives until it has completed or the queue has failed.
        unsafe { self.submit(Packet::barrier_and(&[])?, Some(&done)) }?;
        done.wait(Condition::Equal(0), None).map(drop)
    }

    /// Why the queue has stopped, if it has.
    pub fn status(&self) -> Result<()> {
        self.hardware()?.health.check()
    }

    /// Has `handler` called, on a thread of its own, if a fault stops the queue or its whole GPU.
    pub fn on_fault(&self, handler: impl FnOnce(Arc<Fault>) + Send + 'static) -> Result<()> {
        let (queue, worker) = (self.hardware()?, &self.0.peek().context.core.monitor.worker);
        queue.on_fault.set(Box::new(handler));
        queue.on_fault.report(queue.health.check(), worker);
        Ok(())
    }

    /// Ends whatever it is running, for good. Its memory stays, and packets that are written later never run.
    pub fn stop(&self) -> Result<()> {
        self.status()?;
        self.hardware()?.suspend(Error::QueueDropped)?;
        self.0.peek().context.core.monitor.sleepers.sweep();
        Ok(())
    }

    /// Changes its priority.
    pub fn set_priority(&self, priority: Priority) -> Result<()> {
        self.change(|inner| inner.resume(priority).map(|()| *inner.priority.lock() = priority))
    }

    /// Runs its kernels on these compute units only, chosen as for [`QueueOptions::compute_units`].
    pub fn set_compute_units(&self, indices: impl IntoIterator<Item = u32>) -> Result<()> {
        let options = QueueOptions::default().compute_units(indices);
        self.change(|SharedQueue { queue, context, .. }| {
            let mask = options.check(&context.vm.gpu)?.mask.unwrap_or_default();
            Ok(context.vm.driver.kfd.set_cu_mask(queue.owned.shared.created.queue_id, &mask)?)
        })
    }

    /// Sets whether later packets leave time stamps in their completion signals.
    pub fn set_profiling(&self, on: bool) -> Result<()> {
        const PROPERTIES: u64 = offset_of!(amd_queue_t, queue_properties) as u64;
        self.change(|inner| {
            let queue = &inner.queue.owned.shared;
            let properties = queue.control.atomic::<AtomicU32>(PROPERTIES);
            if on == (properties.load(Ordering::Acquire) & AMD_QUEUE_PROPERTIES_ENABLE_PROFILING != 0) {
                return Ok(());
            }
            properties.fetch_xor(AMD_QUEUE_PROPERTIES_ENABLE_PROFILING, Ordering::AcqRel);
            // The firmware keeps a copy of the descriptor of a queue that it has served.
            let priority = *inner.priority.lock();
            if self.write_index()? != 0 { inner.resume(priority) } else { Ok(()) }
        })
    }

    /// Sets scratch aside for hand-written packets whose work-items have this many private bytes. Without this
    /// it is allocated when a packet asks for it, and a shortage then stops the queue.
    pub fn reserve_scratch(&self, private_size: u32) -> Result<()> {
        let queue = self.hardware()?;
        let reserved = queue.reserve_scratch(wave_bytes(queue.vm.gpu.gfx, private_size, 64));
        reserved.map_err(|problem| Error::Launch { kernel: "a queue".into(), problem })
    }

    /// Once it has stopped, [abandons](crate::hsa::RawSignal::abandon) the completion signals of the packets that
    /// it has not completed.
    pub fn abandon_lost(&self) -> Result<()> {
        let (SharedQueue { queue, context, .. }, hardware) = (self.0.get()?, self.hardware()?);
        let (signals, first) = (Signals::new(context), hardware.read_pointer());
        let unfinished = (first..).zip(hardware.packets_from(first));
        for (index, packet) in unfinished.filter(|&(index, _)| hardware.health.loss_of(index).is_some()) {
            // Packets without the barrier bit may have completed out of turn, and their handles been reused.
            let taken = queue.doorbell().signals_taken_by(index);
            let signal = signals.find(Incarnation { handle: packet.completion_signal, taken });
            signal.filter(|signal| signal.load() != 0).inspect(|signal| signal.abandon());
        }
        Ok(())
    }

    fn change(&self, change: impl FnOnce(&SharedQueue) -> Result<()>) -> Result<()> {
        self.hardware()?.change(|| change(self.0.peek()))
    }

    /// The number of packets that its ring holds.
    pub fn size(&self) -> u32 {
        self.0.peek().queue.ring().slots.len() as u32
    }

    /// The index of the next packet to be submitted.
    pub fn write_index(&self) -> Result<u64> {
        Ok(self.0.get()?.queue.ring().write_index.load(Ordering::Acquire))
    }

    /// The index of the oldest packet whose slot is not free. It says nothing about completion.
    pub fn read_index(&self) -> Result<u64> {
        Ok(self.0.get()?.queue.ring().read_index.load(Ordering::Acquire))
    }

    /// The address of its `amd_queue_t`, through which its GPU's kernels can submit packets too.
    pub fn descriptor(&self) -> u64 {
        self.0.peek().queue.descriptor()
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Queue({} packets at {:#x})", self.size(), self.descriptor())
    }
}

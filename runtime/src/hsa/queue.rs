//! An AQL queue that many threads may write.
#![allow(unsafe_code)]

use std::fmt;
use std::mem::offset_of;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use kfd_sys::aql::HSA_PACKET_TYPE_KERNEL_DISPATCH;
use kfd_sys::firmware::{AMD_QUEUE_PROPERTIES_ENABLE_PROFILING, amd_queue_t};
use kfd_sys::ioctl::KFD_MAX_QUEUE_PERCENTAGE;
use kfd_sys::scratch::wave_bytes;

use super::{FaultHandler, Packet, RawMemory, Signal};
use crate::context::Context;
use crate::error::invalid;
use crate::fork::LeakInChild;
use crate::queue::{Client, ComputeQueue};
use crate::sync::{Mutex, lock};
use crate::{Args, Device, Error, Fault, Grid, Kernel, LaunchError, Priority, QueueOptions, Result};

/// The sizes that ROCr allows.
const SIZES: std::ops::RangeInclusive<u32> = 64..=131_072;

/// A hardware queue. Threads share it by reference, and each reserves its slot atomically.
///
/// Dropping it ends whatever it is running, an endless kernel too, and every wait for its packets.
pub struct Queue(LeakInChild<Inner>);

struct Inner {
    queue: ComputeQueue,
    health: Arc<Health>,
    priority: Mutex<Priority>,
    context: Arc<Context>,
}

/// Why a queue will complete no more packets.
#[derive(Default)]
pub(super) struct Health(OnceLock<Error>, FaultHandler);

impl Health {
    pub fn check(&self) -> Result<()> {
        self.0.get().cloned().map_or(Ok(()), Err)
    }
}

impl Client for Health {
    fn fail(&self, error: Error) {
        self.1.report(self.0.get_or_init(|| error));
    }

    fn has_failed(&self) -> bool {
        self.0.get().is_some()
    }
}

impl Inner {
    /// Takes the queue off the hardware and puts it back.
    fn resume(&self, priority: Priority) -> Result<()> {
        let created = &self.queue.owned.shared.created;
        Ok(self.context.vm.driver.kfd.update_queue(created, KFD_MAX_QUEUE_PERCENTAGE, priority.level())?)
    }
}

impl Device {
    /// A queue whose ring holds `packets` packets: a power of two from 64 to 131,072.
    pub fn queue(&self, packets: u32) -> Result<Queue> {
        self.queue_with(packets, &QueueOptions::default())
    }

    /// A queue with a priority, a share of the compute units or time stamps.
    pub fn queue_with(&self, packets: u32, options: &QueueOptions) -> Result<Queue> {
        if !packets.is_power_of_two() || !SIZES.contains(&packets) {
            return Err(invalid!("a queue cannot have {packets} packets; use a power of two in {SIZES:?}"));
        }
        let (context, health) = (self.context()?, Arc::new(Health::default()));
        let queue =
            ComputeQueue::new(&context.vm, &context.monitor, &(Arc::clone(&health) as _), packets, options)?;
        context.vm.open_doorbells_to_kernels();
        let destroy = |Inner { queue, context, .. }| {
            drop(queue);
            context.monitor.sleepers.sweep();
        };
        let inner = Inner { queue, health, priority: options.priority.into(), context: Arc::clone(context) };
        Ok(Queue(LeakInChild::disposed_by(inner, destroy)))
    }
}

impl Queue {
    /// Checks a launch as a stream would, sets scratch aside for it, writes its kernarg segment at `offset` of
    /// `kernargs`, and returns its packet. The packet may be submitted to this queue any number of times.
    pub fn prepare(
        &self,
        kernel: &Kernel,
        grid: Grid,
        args: &Args,
        kernargs: &mut RawMemory,
        offset: usize,
    ) -> Result<Packet> {
        let Inner { queue, context, .. } = self.0.get()?;
        let launch = kernel.check(&context.vm, &grid, args)?;
        if kernel.prints_to_buffer() {
            return Err(
                kernel.refuse(LaunchError::MissingService("a printf buffer (only streams have them)"))
            );
        }
        let (size, alignment, room) = (launch.layout.size(), launch.layout.alignment(), kernargs.size());
        let address = kernargs.address().wrapping_add(offset as u64);
        let segment = kernargs.bytes_mut()?.get_mut(offset..).and_then(|rest| rest.get_mut(..size));
        let Some(segment) = segment.filter(|_| offset.is_multiple_of(alignment)) else {
            let name = kernel.display_name();
            return Err(invalid!(
                "{name}: kernargs take {size} bytes aligned to {alignment}, got offset {offset} of {room}"
            ));
        };
        queue.reserve_scratch(launch.wave_scratch).map_err(|problem| kernel.refuse(problem))?;
        launch.write_kernargs(segment, kernel.constant_hidden(), queue.descriptor());
        Ok(Packet::new(HSA_PACKET_TYPE_KERNEL_DISPATCH, launch.packet(address)))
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
        let Inner { queue, health, context, .. } = self.0.get()?;
        let mut words = packet.0;
        if words[0] as u8 == kfd_sys::aql::HSA_PACKET_TYPE_INVALID {
            return Err(invalid!(
                "a packet of the invalid type would stall the queue for ever; set its header"
            ));
        }
        if let Some(signal) = completion {
            words[7] = signal.entrust(health, context)?;
        }
        // No interrupt tells of a freed slot, so the ring is polled ever more rarely.
        let mut pause = Duration::from_micros(10);
        loop {
            health.check()?;
            if let Some(index) = queue.ring().try_submit(&words) {
                return Ok(index);
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Blocks until every packet that was submitted before has completed.
    pub fn synchronize(&self) -> Result<()> {
        let done = Device::new(Arc::clone(&self.0.get()?.context), None).signal(1)?;
        // SAFETY: the packet names only the signal, which lives until it has completed or the queue has failed.
        unsafe { self.submit(Packet::barrier_and(&[])?, Some(&done)) }?;
        done.wait(super::Condition::Equal(0), None).map(drop)
    }

    /// Why the queue has stopped, if it has.
    pub fn status(&self) -> Result<()> {
        self.0.get()?.health.check()
    }

    /// Has `handler` called, on a thread of its own, if a fault stops the queue or its whole GPU.
    pub fn on_fault(&self, handler: impl FnOnce(Arc<Fault>) + Send + 'static) -> Result<()> {
        let Health(failure, slot) = &*self.0.get()?.health;
        slot.set(Box::new(handler), failure);
        Ok(())
    }

    /// Ends whatever it is running, for good. Its memory stays, and packets that are written later never run.
    pub fn stop(&self) -> Result<()> {
        self.change(|Inner { queue, health, .. }| {
            queue.owned.shared.suspend()?;
            health.fail(Error::QueueDropped);
            Ok(())
        })?;
        self.0.get()?.context.monitor.sleepers.sweep();
        Ok(())
    }

    /// Changes its priority.
    pub fn set_priority(&self, priority: Priority) -> Result<()> {
        self.change(|inner| inner.resume(priority).map(|()| *lock(&inner.priority) = priority))
    }

    /// Runs its kernels on these compute units only, chosen as for [`QueueOptions::compute_units`].
    pub fn set_compute_units(&self, indices: impl IntoIterator<Item = u32>) -> Result<()> {
        let options = QueueOptions::default().compute_units(indices);
        self.change(|Inner { queue, context, .. }| {
            let mask = options.mask(&context.vm.gpu)?.unwrap_or_default();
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
            if queue.has_run() { inner.resume(*lock(&inner.priority)) } else { Ok(()) }
        })
    }

    /// Sets scratch aside for hand-written packets whose work-items have this many private bytes. Without this
    /// it is allocated when a packet asks for it, and a shortage then stops the queue.
    pub fn reserve_scratch(&self, private_size: u32) -> Result<()> {
        let Inner { queue, context, .. } = self.0.get()?;
        let reserved = queue.reserve_scratch(wave_bytes(context.vm.gpu.gfx, private_size, 64));
        reserved.map_err(|problem| Error::Launch { kernel: "a queue".into(), problem })
    }

    /// The completion signals of the packets in its ring, finished or not.
    pub fn completion_signals(&self) -> Result<Vec<u64>> {
        let slots = self.0.get()?.queue.ring().slots;
        Ok(slots.iter().map(|slot| slot[7].load(Ordering::Acquire)).filter(|&handle| handle != 0).collect())
    }

    /// Changes a queue that runs. The monitor cannot stop it meanwhile, so no change sets a stopped one going.
    fn change(&self, change: impl FnOnce(&Inner) -> Result<()>) -> Result<()> {
        let inner = self.0.get()?;
        let _queues = lock(&inner.context.monitor.queues);
        inner.health.check().and_then(|()| change(inner))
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

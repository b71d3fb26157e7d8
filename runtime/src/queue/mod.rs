//! Queues as the driver and the firmware know them.

mod compute;
mod options;
mod ring;
mod scratch;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kfd_sys::ioctl::*;
use kfd_sys::{CallError, Errno};

use self::compute::Compute;
pub(crate) use self::compute::ComputeQueue;
pub use self::options::{Priority, QueueOptions};
pub(crate) use self::ring::{Ring, ring_doorbell};
use crate::driver::{Allocation, Vm, insist};
use crate::monitor::Monitor;
use crate::sync::{AtomicU64, lock};
use crate::{Error, FaultKind, Result};

/// The queue's producer, as the monitor sees it.
pub(crate) trait Client: Send + Sync {
    /// Ends every wait for the queue's work. The first error is kept.
    fn fail(&self, error: Error);

    fn has_failed(&self) -> bool;

    /// Whether all its work is known to have finished.
    fn is_idle(&self) -> bool {
        false
    }

    /// The index of the oldest packet that may not have finished, if the client keeps track.
    fn oldest_unfinished_packet(&self) -> Option<u64> {
        None
    }

    /// The failure of another queue for which this one would wait for ever.
    fn failed_dependency(&self) -> Option<Error> {
        None
    }
}

/// A queue with the memory that the driver holds for it.
pub(crate) struct DriverQueue {
    pub vm: Arc<Vm>,
    pub client: Arc<dyn Client>,
    pub created: kfd_ioctl_create_queue_args,
    destroyed: AtomicBool,
    pub ring: Allocation,
    /// The page with the read and write pointers.
    pub control: Allocation,
    compute: Option<Compute>,
}

impl DriverQueue {
    pub fn is_running(&self) -> bool {
        !self.client.has_failed()
    }

    /// Answers a stall, or says why the queue cannot go on.
    pub fn serve(&self) -> Result<(), FaultKind> {
        self.compute.as_ref().map_or(Ok(()), |compute| compute.serve(self))
    }

    /// The kernel objects of packets that may not have finished, oldest first.
    pub fn kernels_in_flight(&self) -> impl Iterator<Item = u64> {
        self.compute.iter().flat_map(|_| compute::unfinished_kernels(self))
    }

    /// Whether it is an AQL queue that has been given a packet.
    pub fn has_run(&self) -> bool {
        self.compute.is_some() && compute::has_packets(self)
    }

    /// Stops it for good. It keeps its doorbell, which its producer may be about to ring.
    pub fn suspend(&self) -> Result<(), CallError> {
        insist(|| self.vm.driver.kfd.suspend_queue(&self.created))
    }

    /// Ends whatever it runs. If the driver does not confirm that, its memory is never freed.
    pub fn destroy(&self) {
        if self.destroyed.swap(true, Ordering::AcqRel) {
            return;
        }
        if insist(|| self.vm.driver.kfd.destroy_queue(self.created.queue_id)).is_err() {
            self.ring.leak();
            self.control.leak();
            self.compute.iter().for_each(Compute::leak);
        }
        if !self.client.is_idle() {
            self.client.fail(Error::QueueDropped);
        }
    }
}

/// Owns a queue that the monitor watches, and destroys it on drop.
pub(crate) struct OwnedQueue {
    pub shared: Arc<DriverQueue>,
    pub monitor: Arc<Monitor>,
}

/// The parts of a queue that is yet to be made.
struct Blueprint {
    arguments: kfd_ioctl_create_queue_args,
    ring: Allocation,
    control: Allocation,
    compute: Option<Compute>,
}

impl OwnedQueue {
    /// A copy engine's queue. Its read and write pointers are the first two words of `control`.
    pub fn sdma(
        monitor: &Arc<Monitor>,
        client: Arc<dyn Client>,
        ring: Allocation,
        control: Allocation,
    ) -> Result<Self> {
        let engine = kfd_sys::sdma::Traits::of(ring.vm.gpu.gfx).engine;
        let arguments = kfd_ioctl_create_queue_args {
            queue_type: engine.map_or(KFD_IOC_QUEUE_TYPE_SDMA, |_| KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID),
            sdma_engine_id: engine.unwrap_or(0),
            queue_priority: KFD_MAX_QUEUE_PRIORITY,
            read_pointer_address: control.address(),
            write_pointer_address: control.address() + 8,
            ..Default::default()
        };
        Self::create(monitor, client, Blueprint { arguments, ring, control, compute: None })
    }

    fn create(monitor: &Arc<Monitor>, client: Arc<dyn Client>, blueprint: Blueprint) -> Result<Self> {
        let Blueprint { arguments, ring, control, compute } = blueprint;
        let vm = Arc::clone(&ring.vm);
        let arguments = kfd_ioctl_create_queue_args {
            gpu_id: vm.gpu_id,
            ring_base_address: ring.address(),
            ring_size: ring.size() as u32,
            queue_percentage: KFD_MAX_QUEUE_PERCENTAGE,
            ..arguments
        };
        // Under the lock, so that a fault either finds the queue or is seen here.
        let mut queues = lock(&monitor.queues);
        vm.check()?;
        #[allow(unsafe_code)]
        // SAFETY: the ring is empty, and `DriverQueue` keeps the buffers until the queue is destroyed.
        let created =
            unsafe { vm.driver.kfd.create_queue(arguments) }.map_err(|error| match error.errno {
                Errno::ENOSPC => Error::TooManyQueues {
                    open: queues.iter().filter(|queue| Arc::ptr_eq(&queue.vm, &vm)).count(),
                },
                _ => error.into(),
            })?;
        tracing::debug!(id = created.queue_id, kind = created.queue_type, gpu = vm.index, "created a queue");
        let shared =
            Arc::new(DriverQueue { vm, client, created, destroyed: false.into(), ring, control, compute });
        queues.push(Arc::clone(&shared));
        Ok(Self { shared, monitor: Arc::clone(monitor) })
    }

    pub fn doorbell(&self) -> Result<&AtomicU64> {
        self.shared.vm.doorbell(self.shared.created.doorbell_offset)
    }
}

impl Drop for OwnedQueue {
    fn drop(&mut self) {
        self.shared.vm.has_run.fetch_or(self.shared.has_run(), Ordering::AcqRel);
        lock(&self.monitor.queues).retain(|queue| !Arc::ptr_eq(queue, &self.shared));
        self.shared.destroy();
    }
}

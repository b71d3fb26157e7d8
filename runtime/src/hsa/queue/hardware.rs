//! Queues as the driver knows them.
#![allow(unsafe_code)]

use std::sync::{Arc, OnceLock, Weak};

use kfd_sys::ioctl::*;
use kfd_sys::{CallError, Errno};

use super::aql::AqlParts;
use crate::base::sync::{AtomicU64, Lock, Ordering, Rank};
use crate::base::{Error, Fault, Result};
use crate::driver::{Allocation, Driver, Vm, insist};
use crate::hsa::signal::SignalPool;
use crate::wait::{Monitor, Worker};

type OnFault = Box<dyn FnOnce(Arc<Fault>) + Send>;

/// What is to be told of the first fault of a queue or a GPU.
#[derive(Default)]
pub(crate) struct FaultHandler(Lock<Option<OnFault>>);

impl FaultHandler {
    /// The caller then reports the status, so that either it or the monitor sees a fault.
    pub fn set(&self, handler: OnFault) {
        let _earlier = self.0.lock().replace(handler);
    }

    pub fn report(&self, status: Result<()>, worker: &Arc<Worker>) {
        let Err(Error::Fault(fault)) = status else { return };
        let Some(handler) = self.0.lock().take() else { return };
        worker.run(move || handler(fault));
    }
}

/// Why a queue will complete no more packets, and the index of the first that it has not completed.
#[derive(Default)]
pub(crate) struct Health(OnceLock<(Error, u64)>);

impl Health {
    pub fn check(&self) -> Result<()> {
        self.loss_of(u64::MAX).map_or(Ok(()), Err)
    }

    pub fn loss_of(&self, packet: u64) -> Option<Error> {
        self.0.get().filter(|(_, first_lost)| packet >= *first_lost).map(|(error, _)| error.clone())
    }
}

/// A queue with the memory that the driver holds for it.
pub(crate) struct HardwareQueue {
    pub vm: Arc<Vm>,
    pub health: Arc<Health>,
    pub on_fault: FaultHandler,
    pub(super) created: kfd_ioctl_create_queue_args,
    /// Once it has been destroyed, whether the driver confirmed that.
    end: Lock<Option<bool>>,
    pub ring: Allocation,
    /// The page with the read and write pointers.
    pub control: Allocation,
    pub(super) aql: Option<AqlParts>,
}

impl HardwareQueue {
    /// How far the engine has read: packets of AQL, or bytes of SDMA.
    pub fn read_pointer(&self) -> u64 {
        let offset = self.created.read_pointer_address - self.control.address();
        self.control.atomic::<AtomicU64>(offset).load(Ordering::Acquire)
    }

    /// The driver's id for it.
    pub fn id(&self) -> u32 {
        self.created.queue_id
    }

    /// The index of its doorbell in the process's block, which is how its waves know it.
    pub fn doorbell_id(&self) -> u64 {
        self.created.doorbell_offset % DOORBELL_BLOCK_SIZE / size_of::<u64>() as u64
    }

    /// Notes why it has stopped. The first reason is kept.
    pub fn fail(&self, error: Error) {
        _ = self.health.0.set((error, self.read_pointer()));
    }

    /// Changes it if it runs. Nobody can stop it meanwhile, so no change sets a stopped queue going.
    pub(super) fn change(&self, change: impl FnOnce() -> Result<()>) -> Result<()> {
        let _end = self.end.lock();
        self.health.check().and_then(|()| change())
    }

    /// Stops it for good, and only then fails it, since waiters go on to free what it used. It keeps its doorbell,
    /// which its producer may be about to ring.
    pub fn suspend(&self, reason: Error) -> Result<(), CallError> {
        let end = self.end.lock();
        if end.is_none() {
            // SAFETY: the queue is this value's own, and still exists.
            insist(|| unsafe { self.vm.driver.kfd.suspend_queue(&self.created) })?;
        }
        self.fail(reason);
        Ok(())
    }

    /// Ends whatever it runs, and says whether the driver confirmed that. If not, its memory is never freed.
    pub fn destroy(&self) -> bool {
        let mut end = self.end.lock();
        let is_confirmed = *end.get_or_insert_with(|| {
            // SAFETY: the queue is this value's own, and only its producer destroys it.
            insist(|| unsafe { self.vm.driver.kfd.destroy_queue(self.created.queue_id) }).is_ok()
        });
        if !is_confirmed {
            self.ring.leak();
            self.control.leak();
            self.aql.iter().for_each(AqlParts::leak);
        }
        self.fail(Error::QueueDropped);
        is_confirmed
    }
}

/// Every queue of a system, for the monitor to watch.
pub(crate) struct QueueList {
    pub monitor: Arc<Monitor>,
    /// Whether the driver reports why a queue has stopped.
    pub has_exceptions: bool,
    /// The signals by which queues call for the monitor.
    pub signals: Arc<SignalPool>,
    queues: Lock<Vec<Arc<HardwareQueue>>>,
}

impl QueueList {
    pub fn new(driver: &Arc<Driver>, monitor: &Arc<Monitor>, has_exceptions: bool) -> Arc<Self> {
        let (signals, queues) =
            (SignalPool::new(driver, Some(monitor.events.service)), Lock::new(Rank::QueueList, Vec::new()));
        Arc::new(Self { monitor: Arc::clone(monitor), has_exceptions, signals, queues })
    }

    /// The queues that run, and of which `is_wanted` holds.
    pub fn running(&self, is_wanted: impl Fn(&HardwareQueue) -> bool) -> Vec<Arc<HardwareQueue>> {
        self.queues
            .lock()
            .iter()
            .filter(|queue| queue.health.0.get().is_none() && is_wanted(queue))
            .cloned()
            .collect()
    }

    /// The queues of which `is_wanted` holds, whether they run or not. The result keeps none of their memory.
    pub fn watch(&self, is_wanted: impl Fn(&HardwareQueue) -> bool) -> Vec<Weak<HardwareQueue>> {
        self.queues.lock().iter().filter(|queue| is_wanted(queue)).map(Arc::downgrade).collect()
    }

    pub fn count_on(&self, vm: &Arc<Vm>) -> usize {
        self.queues.lock().iter().filter(|queue| Arc::ptr_eq(&queue.vm, vm)).count()
    }
}

/// Owns a queue that the monitor watches, and destroys it on drop.
pub(crate) struct OwnedQueue {
    pub shared: Arc<HardwareQueue>,
    list: Arc<QueueList>,
}

/// The parts of a queue that is yet to be made.
pub(super) struct Blueprint {
    pub arguments: kfd_ioctl_create_queue_args,
    pub ring: Allocation,
    pub control: Allocation,
    pub aql: Option<AqlParts>,
}

impl OwnedQueue {
    /// A copy engine's queue, whose pointers lie at these offsets of `control`.
    pub fn sdma(
        list: &Arc<QueueList>,
        ring: Allocation,
        control: Allocation,
        [read, write]: [u64; 2],
    ) -> Result<Self> {
        let engine = kfd_sys::sdma::Traits::of(ring.vm.gpu.gfx).engine;
        let arguments = kfd_ioctl_create_queue_args {
            queue_type: engine.map_or(KFD_IOC_QUEUE_TYPE_SDMA, |_| KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID),
            sdma_engine_id: engine.unwrap_or(0),
            queue_priority: KFD_MAX_QUEUE_PRIORITY,
            read_pointer_address: control.address() + read,
            write_pointer_address: control.address() + write,
            ..Default::default()
        };
        Self::create(list, Blueprint { arguments, ring, control, aql: None })
    }

    pub(super) fn create(list: &Arc<QueueList>, blueprint: Blueprint) -> Result<Self> {
        let Blueprint { arguments, ring, control, aql } = blueprint;
        let vm = Arc::clone(&ring.vm);
        let arguments = kfd_ioctl_create_queue_args {
            gpu_id: vm.gpu_id,
            ring_base_address: ring.address(),
            ring_size: ring.size() as u32,
            queue_percentage: KFD_MAX_QUEUE_PERCENTAGE,
            ..arguments
        };
        vm.check()?;
        // SAFETY: the ring is empty, and `HardwareQueue` keeps the buffers until the queue is destroyed.
        let created =
            unsafe { vm.driver.kfd.create_queue(arguments) }.map_err(|error| match error.errno {
                Errno::ENOSPC => Error::TooManyQueues { open: list.count_on(&vm) },
                _ => error.into(),
            })?;
        tracing::debug!(id = created.queue_id, kind = created.queue_type, gpu = vm.index, "created a queue");
        let (health, on_fault, end) = (Arc::default(), FaultHandler::default(), Lock::new(Rank::Queue, None));
        let shared = Arc::new(HardwareQueue { vm, health, on_fault, created, end, ring, control, aql });
        list.queues.lock().push(Arc::clone(&shared));
        let queue = Self { shared, list: Arc::clone(list) };
        // The GPU's loss either finds the queue in the list or is seen here.
        queue.shared.vm.check().map(|()| queue)
    }

    pub fn doorbell(&self) -> Result<&AtomicU64> {
        self.shared.vm.doorbell(self.shared.created.doorbell_offset)
    }
}

impl Drop for OwnedQueue {
    fn drop(&mut self) {
        self.shared.destroy();
        self.list.queues.lock().retain(|queue| !Arc::ptr_eq(queue, &self.shared));
    }
}

//! One GPU as timelines see it, and the queues there that users own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::Scheduler;
use super::inbox::Inbox;
use super::pool::Pool;
use crate::base::{Error, Result, invalid};
use crate::hsa::channel::Materials;

pub(crate) struct Station {
    pub materials: Materials,
    pub scheduler: Arc<Scheduler>,
    /// Whether copies may go to its copy engines.
    pub has_sdma: bool,
    /// Its pool's position in the schedule.
    pub(super) index: usize,
    pub(super) inbox: Inbox,
    pub(super) own_queues: AtomicUsize,
    /// Whether one of those is the GPU's cooperative queue.
    owns_cooperative_queue: AtomicBool,
}

impl Station {
    pub fn new(scheduler: &Arc<Scheduler>, materials: Materials, has_sdma: bool) -> Arc<Self> {
        let mut schedule = scheduler.lock();
        let (scheduler, index) = (Arc::clone(scheduler), schedule.pools.len());
        let (inbox, own_queues, owns_cooperative_queue) = Default::default();
        let station = Arc::new(Self {
            materials,
            scheduler,
            has_sdma,
            index,
            inbox,
            own_queues,
            owns_cooperative_queue,
        });
        schedule.pools.push(Pool::new(&station));
        station
    }

    pub fn lends_no_cooperative_queue(&self) -> bool {
        self.owns_cooperative_queue.load(Ordering::Acquire)
    }
}

/// Counts a queue that a user owns against the driver's limit, until it is dropped.
pub(crate) struct OwnQueue {
    station: Arc<Station>,
    is_cooperative: bool,
}

impl OwnQueue {
    /// Idle channels give way to it, but it does not get the last queue, which is for loads and copies.
    pub fn admit(station: &Arc<Station>, is_cooperative: bool) -> Result<Self> {
        let Materials { vm, queues, .. } = &station.materials;
        let is_last = || queues.count_on(vm) + 1 >= vm.queue_limit();
        if is_last() || is_cooperative {
            vm.driver.supply.destroy_idle_queues();
        }
        if is_last() {
            return Err(Error::TooManyQueues { open: queues.count_on(vm) });
        }
        if is_cooperative && station.owns_cooperative_queue.swap(true, Ordering::AcqRel) {
            return Err(invalid!("the process already has a cooperative queue on this GPU; share that one"));
        }
        station.own_queues.fetch_add(1, Ordering::AcqRel);
        Ok(Self { station: Arc::clone(station), is_cooperative })
    }
}

impl Drop for OwnQueue {
    fn drop(&mut self) {
        self.station.own_queues.fetch_sub(1, Ordering::AcqRel);
        self.station.owns_cooperative_queue.fetch_and(!self.is_cooperative, Ordering::AcqRel);
    }
}

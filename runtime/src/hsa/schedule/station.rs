//! One GPU as timelines see it, and the queues there that users own.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Scheduler;
use super::pool::Pool;
use crate::base::{Error, Result};
use crate::hsa::channel::Materials;

pub(crate) struct Station {
    pub materials: Materials,
    pub scheduler: Arc<Scheduler>,
    /// Whether copies may go to its copy engines.
    pub has_sdma: bool,
    /// Its pool's position in the schedule.
    pub(super) index: usize,
    pub(super) own_queues: AtomicUsize,
}

impl Station {
    pub fn new(scheduler: &Arc<Scheduler>, materials: Materials, has_sdma: bool) -> Arc<Self> {
        let mut schedule = scheduler.lock();
        let (scheduler, index) = (Arc::clone(scheduler), schedule.pools.len());
        let station = Arc::new(Self { materials, scheduler, has_sdma, index, own_queues: 0.into() });
        schedule.pools.push(Pool::new(&station));
        station
    }
}

/// Counts a queue that a user owns against the driver's limit, until it is dropped.
pub(crate) struct OwnQueue(Arc<Station>);

impl OwnQueue {
    /// Idle channels give way to it, but it does not get the last queue, which is for loads and copies.
    pub fn admit(station: &Arc<Station>) -> Result<Self> {
        let Materials { vm, queues, .. } = &station.materials;
        let is_last = || queues.count_on(vm) + 1 >= vm.queue_limit();
        if is_last() {
            vm.driver.supply.destroy_idle_queues();
        }
        if is_last() {
            return Err(Error::TooManyQueues { open: queues.count_on(vm) });
        }
        station.own_queues.fetch_add(1, Ordering::AcqRel);
        Ok(Self(Arc::clone(station)))
    }
}

impl Drop for OwnQueue {
    fn drop(&mut self) {
        self.0.own_queues.fetch_sub(1, Ordering::AcqRel);
    }
}

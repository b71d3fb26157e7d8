//! Queues that several callers get: a GPU's cooperative one, and the counted ones.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use aqlrt::Priority;
use aqlrt::kfd_sys::firmware::HSA_QUEUE_TYPE_MULTI;

use super::{AnyQueue, HardwareQueue, QueueRequest, priority};
use crate::fault::QueueCallback;
use crate::ffi::{Address, Handle, Out, require};
use crate::runtime::Runtime;
use crate::status::{Result, Status};

/// The packets of ROCr's cooperative queue.
const COOPERATIVE_SIZE: u32 = 16384;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    None,
    /// It ends once each caller has destroyed it.
    Cooperative,
    /// It lasts as long as the runtime.
    Counted(Priority),
}

impl Runtime {
    fn shared_queues(&self, agent: Handle, sharing: Sharing) -> Vec<Arc<AnyQueue>> {
        let is_one = |own: &HardwareQueue| (own.agent, own.sharing) == (agent, sharing);
        self.queues
            .all()
            .into_iter()
            .map(|(_, entry)| entry)
            .filter(|entry| entry.hardware().is_ok_and(is_one))
            .collect()
    }

    /// As in ROCr it has no callback, since that would be only one caller's.
    pub(super) fn cooperative_queue(
        &self,
        request: QueueRequest,
        is_intercepted: bool,
    ) -> Result<Arc<AnyQueue>> {
        if !self.gpu(request.agent)?.properties.has_gws {
            return Err(Status::INVALID_QUEUE_CREATION.because("this GPU has no cooperative queue"));
        }
        let _sharing = self.sharing_queues.lock();
        let request = QueueRequest { size: COOPERATIVE_SIZE, callback: None, private_size: 0, ..request };
        let entry = match self.shared_queues(request.agent, Sharing::Cooperative).pop() {
            Some(entry) => entry,
            None => request.create_as(self, Sharing::Cooperative, is_intercepted)?,
        };
        entry.hardware()?.users.fetch_add(1, Relaxed);
        Ok(entry)
    }
}

api!(
    fn hsa_amd_counted_queue_acquire(
        runtime: &Runtime,
        agent: Handle,
        queue_type: u32,
        level: u32,
        callback: QueueCallback,
        data: Address,
        _flags: u64,
        result: Out<Address>,
    ) -> Result {
        let priority = result.check().and(runtime.gpu(agent)).and(priority(level))?;
        if queue_type != HSA_QUEUE_TYPE_MULTI {
            return Err(Status::INVALID_QUEUE_CREATION
                .because("a shared queue must have the type HSA_QUEUE_TYPE_MULTI"));
        }
        let (_sharing, (most, size)) = (runtime.sharing_queues.lock(), runtime.environment.counted_queues);
        let existing = runtime.shared_queues(agent, Sharing::Counted(priority));
        let users = |entry: &&Arc<AnyQueue>| entry.hardware().map_or(u32::MAX, |own| own.users.load(Relaxed));
        let entry = match existing.iter().min_by_key(users).filter(|_| existing.len() >= most as usize) {
            Some(entry) => Arc::clone(entry),
            None => {
                let request = QueueRequest { agent, size, queue_type, callback, data, private_size: 0 };
                let entry = request.create_as(runtime, Sharing::Counted(priority), false)?;
                entry.hardware()?.queue.set_priority(priority)?;
                entry.hardware()?.set_profiling(runtime, true)?;
                entry
            }
        };
        entry.hardware()?.users.fetch_add(1, Relaxed);
        result.set(entry.hardware()?.handle())
    }

    fn hsa_amd_counted_queue_release(runtime: &Runtime, queue: Address) -> Result {
        let entry = require(queue != 0).and(runtime.queues.get(queue).or(Err(Status::ERROR)))?;
        let own = entry.hardware().ok().filter(|own| own.is_counted()).ok_or(Status::ERROR)?;
        own.users.try_update(Relaxed, Relaxed, |users| users.checked_sub(1)).map(drop).or(Err(Status::ERROR))
    }
);

//! The driver's buffer objects, and their mappings on GPUs.
#![allow(unsafe_code)]

use std::sync::Arc;

use foldhash::HashMap;
use kfd_sys::{CallError, Kfd};

use super::insist;
use crate::base::sync::{Lock, Rank};

/// One buffer object, with the GPUs that map it. The driver has fixed its address.
pub(super) struct BufferObject {
    pub handle: u64,
    mapped_on: Lock<Vec<u32>>,
}

impl BufferObject {
    pub fn new(handle: u64) -> Self {
        Self { handle, mapped_on: Lock::default() }
    }

    pub fn is_mapped_on(&self, gpu_id: u32) -> bool {
        self.mapped_on.lock().contains(&gpu_id)
    }

    pub fn map_on(&self, kfd: &Kfd, gpu_id: u32) -> Result<(), CallError> {
        let mut mapped_on = self.mapped_on.lock();
        if !mapped_on.contains(&gpu_id) {
            kfd.map(self.handle, gpu_id)?;
            mapped_on.push(gpu_id);
        }
        Ok(())
    }

    /// Unmaps it from every GPU but these.
    pub fn unmap_except_on(&self, kfd: &Kfd, gpu_ids: &[u32]) -> Result<(), CallError> {
        let mut mapped_on = self.mapped_on.lock();
        while let Some(position) = mapped_on.iter().position(|id| !gpu_ids.contains(id)) {
            // SAFETY: the addresses stay reserved for this object, so a late access faults and harms nothing.
            insist(|| unsafe { kfd.unmap(self.handle, mapped_on[position]) })?;
            mapped_on.remove(position);
        }
        Ok(())
    }

    /// Ends it. Its addresses may be given up only if this succeeds.
    pub fn free(&self, kfd: &Kfd) -> Result<(), CallError> {
        self.unmap_except_on(kfd, &[])?;
        // SAFETY: the handle is this value's own, and no GPU maps it.
        insist(|| unsafe { kfd.free(self.handle) })
    }
}

/// The memory that every open GPU maps, and every GPU that is opened later.
pub(super) struct Everywhere(Lock<Members>);

#[derive(Default)]
struct Members {
    gpu_ids: Vec<u32>,
    objects: HashMap<u64, Arc<BufferObject>>,
}

impl Everywhere {
    pub fn new() -> Self {
        Self(Lock::new(Rank::Everywhere, Members::default()))
    }

    pub fn add_gpu(&self, kfd: &Kfd, gpu_id: u32) -> Result<(), CallError> {
        let mut members = self.0.lock();
        members.objects.values().try_for_each(|object| object.map_on(kfd, gpu_id))?;
        members.gpu_ids.push(gpu_id);
        Ok(())
    }

    pub fn add(&self, kfd: &Kfd, object: &Arc<BufferObject>) -> Result<(), CallError> {
        let mut members = self.0.lock();
        members.objects.insert(object.handle, Arc::clone(object));
        members.gpu_ids.iter().try_for_each(|&gpu_id| object.map_on(kfd, gpu_id))
    }

    pub fn remove(&self, object: &BufferObject) {
        self.0.lock().objects.remove(&object.handle);
    }
}

//! The driver's buffer objects, and their mappings on GPUs.
#![allow(unsafe_code)]

use std::sync::Arc;

use foldhash::HashMap;
use kfd_sys::ioctl::*;
use kfd_sys::{CallError, Kfd};

use super::insist;
use crate::base::sync::{Lock, Rank};

/// Memory that the driver knows of, with the GPUs that map it. Its address is fixed.
pub(super) struct BufferObject {
    backing: Backing,
    mapped_on: Lock<Vec<u32>>,
}

#[derive(Clone, Copy)]
enum Backing {
    Handle(u64),
    /// Pages of the process as shared virtual memory. As with ROCr, GPUs keep those until the CPU unmaps them.
    Shared {
        address: u64,
        size: u64,
        /// The attribute that lets a GPU in, which says whether its faults may move the pages.
        access: u32,
    },
}

impl BufferObject {
    pub fn new(handle: u64) -> Self {
        Self { backing: Backing::Handle(handle), mapped_on: Lock::default() }
    }

    /// Makes shared virtual memory of whole pages, as ROCr's `fmm_register_mem_svm_api` does.
    ///
    /// # Safety
    /// As for [`Kfd::set_svm_attributes`], for every GPU that it is then mapped on.
    pub unsafe fn share(kfd: &Kfd, address: u64, size: u64, flags: AllocFlags) -> Result<Self, CallError> {
        let switch = |like, flag| match flags.contains(like) {
            true => [KFD_IOCTL_SVM_ATTR_SET_FLAGS, flag],
            false => [KFD_IOCTL_SVM_ATTR_CLR_FLAGS, flag],
        };
        let attributes = [
            switch(AllocFlags::COHERENT, KFD_IOCTL_SVM_FLAG_COHERENT),
            switch(AllocFlags::EXT_COHERENT, KFD_IOCTL_SVM_FLAG_EXT_COHERENT),
        ];
        // SAFETY: no GPU gets access yet.
        unsafe { kfd.set_svm_attributes(address, size, &attributes) }?;
        Ok(Self::of_pages(address, size, KFD_IOCTL_SVM_ATTR_ACCESS_IN_PLACE))
    }

    /// Stands for whole pages that the driver may move to the GPUs that they are mapped on, as for HIP's managed memory.
    ///
    /// # Safety
    /// As for [`share`](Self::share).
    pub unsafe fn managed(address: u64, size: u64) -> Self {
        Self::of_pages(address, size, KFD_IOCTL_SVM_ATTR_ACCESS)
    }

    fn of_pages(address: u64, size: u64, access: u32) -> Self {
        Self { backing: Backing::Shared { address, size, access }, mapped_on: Lock::default() }
    }

    /// Makes a wave save area of whole pages and moves it to a GPU's VRAM, as ROCr's `register_svm_range` does.
    ///
    /// # Safety
    /// As for [`Kfd::set_svm_attributes`].
    pub unsafe fn share_save_area(
        kfd: &Kfd,
        address: u64,
        size: u64,
        gpu_id: u32,
    ) -> Result<Self, CallError> {
        let flags = KFD_IOCTL_SVM_FLAG_HOST_ACCESS
            | KFD_IOCTL_SVM_FLAG_GPU_EXEC
            | KFD_IOCTL_SVM_FLAG_GPU_ALWAYS_MAPPED;
        let attributes = [
            [KFD_IOCTL_SVM_ATTR_PREFETCH_LOC, gpu_id],
            [KFD_IOCTL_SVM_ATTR_PREFERRED_LOC, KFD_IOCTL_SVM_LOCATION_SYSMEM],
            [KFD_IOCTL_SVM_ATTR_CLR_FLAGS, !flags],
            [KFD_IOCTL_SVM_ATTR_SET_FLAGS, flags],
            [KFD_IOCTL_SVM_ATTR_ACCESS, gpu_id],
            [KFD_IOCTL_SVM_ATTR_GRANULARITY, 0xFF],
        ];
        // SAFETY: the caller vouches for the pages.
        unsafe { kfd.set_svm_attributes(address, size, &attributes) }?;
        let object = Self::of_pages(address, size, KFD_IOCTL_SVM_ATTR_ACCESS);
        object.mapped_on.lock().push(gpu_id);
        Ok(object)
    }

    /// The driver's name for it. Shared virtual memory has none, and 0 is nobody's.
    pub fn handle(&self) -> u64 {
        if let Backing::Handle(handle) = self.backing { handle } else { 0 }
    }

    pub fn is_mapped_on(&self, gpu_id: u32) -> bool {
        self.mapped_on.lock().contains(&gpu_id)
    }

    pub fn map_on(&self, kfd: &Kfd, gpu_id: u32) -> Result<(), CallError> {
        let mut mapped_on = self.mapped_on.lock();
        if !mapped_on.contains(&gpu_id) {
            match self.backing {
                Backing::Handle(handle) => kfd.map(handle, gpu_id),
                // SAFETY: whoever made the value vouched for the pages.
                Backing::Shared { address, size, access } => unsafe {
                    kfd.set_svm_attributes(address, size, &[[access, gpu_id]])
                },
            }?;
            mapped_on.push(gpu_id);
        }
        Ok(())
    }

    /// Unmaps it from every GPU but these.
    pub fn unmap_except_on(&self, kfd: &Kfd, gpu_ids: &[u32]) -> Result<(), CallError> {
        let mut mapped_on = self.mapped_on.lock();
        while let Some(position) = mapped_on.iter().position(|id| !gpu_ids.contains(id)) {
            if let Backing::Handle(handle) = self.backing {
                // SAFETY: the addresses stay reserved for this object, so a late access faults and harms nothing.
                insist(|| unsafe { kfd.unmap(handle, mapped_on[position]) })?;
            }
            mapped_on.remove(position);
        }
        Ok(())
    }

    /// Ends it. Its addresses may be given up only if this succeeds.
    pub fn free(&self, kfd: &Kfd) -> Result<(), CallError> {
        self.unmap_except_on(kfd, &[])?;
        let Backing::Handle(handle) = self.backing else { return Ok(()) };
        // SAFETY: the handle is this value's own, and no GPU maps it.
        insist(|| unsafe { kfd.free(handle) })
    }
}

/// The memory that every open GPU maps, and every GPU that is opened later.
pub(super) struct Everywhere(Lock<Members>);

#[derive(Default)]
struct Members {
    gpu_ids: Vec<u32>,
    /// By their place in the host's memory.
    objects: HashMap<usize, Arc<BufferObject>>,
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
        members.objects.insert(Arc::as_ptr(object).addr(), Arc::clone(object));
        members.gpu_ids.iter().try_for_each(|&gpu_id| object.map_on(kfd, gpu_id))
    }

    pub fn remove(&self, object: &Arc<BufferObject>) {
        self.0.lock().objects.remove(&Arc::as_ptr(object).addr());
    }
}

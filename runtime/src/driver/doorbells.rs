//! The block of registers through which this process rings its queues on one GPU.
#![allow(unsafe_code)]

use std::sync::{Arc, OnceLock};

use kfd_sys::ioctl::{AllocFlags, DOORBELL_BLOCK_SIZE};
use kfd_sys::{CallError, PAGE_SIZE};

use super::memory::BufferObject;
use super::{AddressRange, Driver, Purpose};
use crate::base::Result;
use crate::base::sync::AtomicU64;

pub(super) struct Doorbells {
    driver: Arc<Driver>,
    gpu_id: u32,
    range: AddressRange,
    /// The buffer by which the GPU maps the block, unless the driver refused that.
    buffer: OnceLock<Option<BufferObject>>,
}

impl Doorbells {
    /// Maps the block that holds a queue's `doorbell_offset`, for the CPU.
    pub fn map(driver: &Arc<Driver>, gpu_id: u32, doorbell_offset: u64) -> Result<Self> {
        let (kfd, purpose) = (&driver.kfd, Purpose::Internal("the doorbells"));
        let range = driver.table.reserve(kfd, DOORBELL_BLOCK_SIZE, PAGE_SIZE, purpose)?;
        let mut block = Self { driver: Arc::clone(driver), gpu_id, range, buffer: OnceLock::new() };
        block.range.back(Some((kfd.fd(), doorbell_offset - doorbell_offset % DOORBELL_BLOCK_SIZE)))?;
        Ok(block)
    }

    pub fn register(&self, doorbell_offset: u64) -> &AtomicU64 {
        &self.range.atomics(doorbell_offset % DOORBELL_BLOCK_SIZE, 1)[0]
    }

    /// Maps it at the same address for the GPU. As in ROCr, queues go on without that if the driver refuses.
    pub fn open_to_kernels(&self) {
        use AllocFlags as F;
        let (kfd, AddressRange { address, size, .. }) = (&self.driver.kfd, &self.range);
        let map = || {
            let flags = F::DOORBELL | F::WRITABLE | F::NO_SUBSTITUTE | F::COHERENT;
            // SAFETY: no memory of the process is handed over.
            let object =
                BufferObject::new(unsafe { kfd.allocate(self.gpu_id, *address, *size, flags, 0) }?.handle);
            object.map_on(kfd, self.gpu_id).inspect_err(|_| _ = object.free(kfd)).map(|()| object)
        };
        let warn = |error: &CallError| tracing::warn!(%error, "kernels cannot ring this GPU's doorbells");
        self.buffer.get_or_init(|| map().inspect_err(warn).ok());
    }
}

impl Drop for Doorbells {
    fn drop(&mut self) {
        match self.buffer.get() {
            Some(Some(object)) if object.free(&self.driver.kfd).is_err() => self.range.leak(),
            _ => self.driver.table.remove(self.range.address),
        }
    }
}

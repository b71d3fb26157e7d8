//! The block of registers through which this process rings its queues on one GPU.
#![allow(unsafe_code)]

use std::sync::{Arc, OnceLock};

use kfd_sys::ioctl::{AllocFlags, DOORBELL_BLOCK_SIZE};
use kfd_sys::{CallError, PAGE_SIZE};

use super::{Driver, Reservation, insist};
use crate::sync::{AtomicU64, lock};

pub(super) struct Doorbells {
    driver: Arc<Driver>,
    gpu_id: u32,
    range: Reservation,
    /// The handle of the buffer by which the GPU maps the block, unless the driver refused that.
    buffer: OnceLock<Option<u64>>,
}

impl Doorbells {
    /// Maps the block that holds a queue's `doorbell_offset`, for the CPU.
    pub fn map(driver: &Arc<Driver>, gpu_id: u32, doorbell_offset: u64) -> Result<Self, CallError> {
        let mut range = lock(&driver.registry).reserve(&driver.kfd, DOORBELL_BLOCK_SIZE, PAGE_SIZE)?;
        range.back(Some((driver.kfd.fd(), doorbell_offset - doorbell_offset % DOORBELL_BLOCK_SIZE)))?;
        Ok(Self { driver: Arc::clone(driver), gpu_id, range, buffer: OnceLock::new() })
    }

    pub fn register(&self, doorbell_offset: u64) -> &AtomicU64 {
        &self.range.atomics(doorbell_offset % DOORBELL_BLOCK_SIZE, 1)[0]
    }

    /// Maps it at the same address for the GPU. As in ROCr, queues go on without that if the driver refuses.
    pub fn open_to_kernels(&self) {
        use AllocFlags as F;
        let (kfd, Reservation { address, size, .. }) = (&self.driver.kfd, &self.range);
        let map = || {
            let flags = F::DOORBELL | F::WRITABLE | F::NO_SUBSTITUTE | F::COHERENT;
            // SAFETY: no memory of the process is handed over.
            let handle = unsafe { kfd.allocate(self.gpu_id, *address, *size, flags, 0) }?.handle;
            kfd.map(handle, self.gpu_id).inspect_err(|_| _ = insist(|| kfd.free(handle))).map(|()| handle)
        };
        let warn = |error: &CallError| tracing::warn!(%error, "kernels cannot ring this GPU's doorbells");
        self.buffer.get_or_init(|| map().inspect_err(warn).ok());
    }
}

impl Drop for Doorbells {
    fn drop(&mut self) {
        let (kfd, Some(&Some(handle))) = (&self.driver.kfd, self.buffer.get()) else { return };
        if insist(|| kfd.unmap(handle, self.gpu_id)).and_then(|()| insist(|| kfd.free(handle))).is_err() {
            self.range.leak();
        }
    }
}

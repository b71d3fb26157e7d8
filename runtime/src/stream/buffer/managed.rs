//! Memory that the driver moves between the host and GPUs.
#![allow(unsafe_code)]

use std::sync::Arc;

use bytemuck::Pod;
use kfd_sys::PAGE_SIZE;
use kfd_sys::ioctl::KFD_IOCTL_SVM_LOCATION_SYSMEM;

use super::{Buffer, Lease, byte_size};
use crate::base::{Result, invalid};
use crate::driver::{Allocation, Vm};
use crate::hsa::heap::{Block, MemoryKind};
use crate::stream::DeviceContext;

/// The place of a [`Managed`] buffer.
#[derive(Debug)]
pub enum Migrating {}

/// Elements at one address for the host and every open GPU, from [`Device::managed`](crate::Device::managed).
/// [`move_to`](Buffer::move_to) moves their pages. With XNACK on, a kernel's access moves them too.
///
/// The host sees them as it sees a [`Pinned`](super::Pinned) buffer's, through [`read`](Buffer::read) and
/// [`write`](Buffer::write), and an access by the host moves the pages back.
pub type Managed<T> = Buffer<T, Migrating>;

impl<T: Pod> Managed<T> {
    pub(crate) fn zeroed(context: &Arc<DeviceContext>, len: usize) -> Result<Self> {
        let bytes = byte_size::<T>(len);
        let block = Block::foreign(Allocation::managed(&context.vm, bytes)?).narrowed(0, bytes);
        Ok(Self::new(Lease::new(context, context.heap(MemoryKind::PINNED).adopt(block)), len))
    }

    /// Sets an attribute that names a GPU, or else the host, on its pages.
    pub(crate) fn set_place(&self, attribute: u32, gpu: Option<&Vm>) -> Result<()> {
        let driver = &self.lease.get()?.context.vm.driver;
        if gpu.is_some_and(|gpu| !Arc::ptr_eq(&gpu.driver, driver)) {
            return Err(invalid!(
                "the buffer and the device belong to different `System`s; make both from one"
            ));
        }
        let start = self.address - self.address % PAGE_SIZE;
        let size = (self.address + byte_size::<T>(self.len)).next_multiple_of(PAGE_SIZE) - start;
        let place = gpu.map_or(KFD_IOCTL_SVM_LOCATION_SYSMEM, |gpu| gpu.gpu_id);
        if self.is_empty() {
            return Ok(());
        }
        // SAFETY: the pages are the buffer's, and a place changes neither their contents nor who may use them.
        Ok(unsafe { driver.kfd.set_svm_attributes(start, size, &[[attribute, place]]) }?)
    }
}

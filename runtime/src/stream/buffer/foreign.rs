//! Memory that this process's other libraries, such as HIP, use or own.
#![allow(unsafe_code)]

use std::sync::Arc;

use bytemuck::Pod;

use super::sealed::Located;
use super::{Access, Buffer, Exposure, Lease, Region, View, ViewMut, byte_size};
use crate::base::{Result, invalid};
use crate::driver::Allocation;
use crate::hsa::heap::{Block, MemoryKind};
use crate::stream::{DeviceContext, Order};
use crate::wait::Worker;

/// Dropping it runs the user's code, which must not happen under the runtime's locks.
struct Owner {
    value: Option<Box<dyn Send>>,
    worker: Arc<Worker>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        let value = self.value.take();
        self.worker.run(move || _ = Worker::contain(|| drop(value)));
    }
}

fn lend(region: Region<'_>, access: Access) -> Result<u64> {
    let resource = region.lease.get()?;
    resource.wait(access)?;
    resource.expose(Exposure::EXTERNAL);
    // The other library's kernels bring no fences for our sake.
    let mut order = Order::urgent(&resource.context)?;
    order.flush_caches(region.with(Access::Read))?;
    order.finish().wait().map(|()| region.address)
}

impl<T: Pod> View<'_, T> {
    /// As [`Buffer::lend`].
    pub fn lend(&self) -> Result<*const T> {
        lend(self.region(), Access::Read).map(|address| address as _)
    }
}

impl<T: Pod> ViewMut<'_, T> {
    /// As [`Buffer::lend_mut`].
    pub fn lend_mut(&mut self) -> Result<*mut T> {
        lend(self.region(), Access::ReadWrite).map(|address| address as _)
    }
}

impl<T: Pod, Place> Buffer<T, Place> {
    /// The GPU's pointer to the elements, for another library of this process to read, such as rocBLAS on
    /// `aqlrt_rocm::serve`. It blocks until the work that writes them has finished and left the GPU's caches.
    ///
    /// No stream knows of the other library's work. Wait for that before the buffer is written or dropped.
    pub fn lend(&self) -> Result<*const T> {
        self.as_view().lend()
    }

    /// As [`lend`](Self::lend), for a library that may write. It blocks until all the work that uses the buffer has
    /// finished. Wait for the other library's work before the buffer is used again or dropped.
    pub fn lend_mut(&mut self) -> Result<*mut T> {
        self.as_view_mut().lend_mut()
    }
}

impl<T: Pod> Buffer<T> {
    /// The caller vouches for the memory.
    pub(crate) fn adopt(
        context: &Arc<DeviceContext>,
        address: u64,
        len: usize,
        owner: Box<dyn Send>,
    ) -> Result<Self> {
        let (vm, bytes) = (&context.vm, byte_size::<T>(len));
        if !address.is_multiple_of(align_of::<T>() as u64) {
            return Err(invalid!("{address:#x} is not aligned for {}", std::any::type_name::<T>()));
        }
        match vm.driver.table.vram_at(address) {
            _ if bytes == 0 => {}
            Some(found) if found.gpu != vm.index => {
                return Err(invalid!("{address:#x} is in the memory of GPU {}; use that device", found.gpu));
            }
            Some(found) if bytes > found.address + found.size - address => {
                let room = found.address + found.size - address;
                return Err(invalid!("{bytes} bytes do not fit at {address:#x}, where there are {room}"));
            }
            Some(_) => {}
            None => {
                return Err(invalid!(
                    "{address:#x} is not GPU memory that this runtime has allocated; have HIP run on it, as \
                     `aqlrt_rocm::serve` does, and pass memory from hipMalloc"
                ));
            }
        }
        let allocation = Allocation::alias(vm, MemoryKind::VRAM.for_driver(vm.large_bar), address, bytes);
        let worker = Arc::clone(&context.core.monitor.worker);
        *allocation.owner.lock() = Some(Box::new(Owner { value: Some(owner), worker }));
        Ok(Self::new(Lease::external(context, Block::foreign(allocation)), len))
    }
}

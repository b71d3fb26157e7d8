//! Sharing GPU memory with other processes and APIs, as dma-bufs.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use bytemuck::Pod;

use super::sealed::Located;
use super::{Access, Buffer, Lease, byte_size};
use crate::base::Result;
use crate::driver::{Allocation, Effort};
use crate::hsa::heap::{Block, MemoryKind, Placement};
use crate::stream::{DeviceContext, Order};

impl<T: Pod> Buffer<T> {
    /// A dma-buf of the buffer, rounded up to whole pages with zeroes. It waits for the work that uses the
    /// buffer. After that, ordering between the two sides is up to them.
    ///
    /// The first call moves the elements to memory of their own, so that no neighbour is exposed. Their
    /// [`address`](Self::address) changes, and argument lists that were made before keep the old memory.
    pub fn export(&mut self) -> Result<OwnedFd> {
        let (resource, source) = (self.lease.get()?, self.region());
        resource.wait(Access::ReadWrite)?;
        let allocation = resource.allocation();
        if resource.is_part() || !(allocation.was_exported() || allocation.is_imported) {
            let block = resource.context.heap(MemoryKind::VRAM).take(
                source.bytes,
                Placement::Alone,
                Effort::Waiting,
            )?;
            let (size, own) = (block.size, Lease::external(&resource.context, block));
            let mut order = Order::urgent(&resource.context)?;
            order.fill(own.region(size, Access::ReadWrite), &[0])?;
            order.copy(source, own.region(source.bytes, Access::ReadWrite))?;
            order.finish().wait()?;
            *self = Self::new(own, self.len);
        }
        self.lease.peek().allocation().export()
    }

    pub(crate) fn import(context: &Arc<DeviceContext>, dmabuf: BorrowedFd<'_>) -> Result<Self> {
        let block = Block::foreign(Allocation::import(&context.vm, dmabuf)?);
        let len = (block.size / byte_size::<T>(1)) as usize;
        Ok(Self::new(Lease::external(context, block), len))
    }
}

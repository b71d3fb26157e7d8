//! Sharing GPU memory with other processes and APIs, as dma-bufs.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use bytemuck::Pod;
use kfd_sys::{CallError, Errno};

use super::sealed::Located;
use super::{Access, Block, Buffer, Exposure, Lease, byte_size};
use crate::context::Context;
use crate::driver::{Allocation, Purpose};
use crate::error::invalid;
use crate::{Device, Error, Result};

impl<T: Pod> Buffer<T> {
    /// A dma-buf of the buffer, rounded up to whole pages with zeroes. It waits for the work that uses the
    /// buffer. After that, ordering between the two sides is up to them.
    ///
    /// The first call moves the elements to memory of their own, so that no neighbour is exposed. Their
    /// [`address`](Self::address) changes, and argument lists that were made before keep the old memory.
    pub fn export(&mut self) -> Result<OwnedFd> {
        self.lease.wait(Access::ReadWrite)?;
        if !self.lease.block().is(Exposure::External) {
            let (context, source) = (self.lease.context()?, self.region());
            let allocation = context.device_memory.allocate(source.bytes, Purpose::Buffer(source.bytes))?;
            let size = allocation.size();
            let own = Lease::new(context, Block::new(Arc::new(allocation), 0, size, false));
            own.block().expose(Exposure::External);
            context.helpers().prompt(|lane| {
                lane.fill(own.region(size, Access::ReadWrite), &[0])?;
                lane.copy(source, own.region(source.bytes, Access::ReadWrite))?.wait()
            })?;
            *self = Self::new(own, self.len);
        }
        self.lease.block().allocation.export().map_err(|error| match error {
            Error::Call(CallError { errno: Errno::ENOTTY, .. }) => {
                invalid!("this driver cannot export memory; that takes KFD 1.12, in Linux 6.4 or later")
            }
            other => other,
        })
    }
}

impl Device {
    /// Maps a dma-buf of this GPU's memory, as many whole elements as it holds.
    pub fn import<T: Pod>(&self, dmabuf: impl AsFd) -> Result<Buffer<T>> {
        let context = self.context()?;
        let allocation = import(context, dmabuf.as_fd())?;
        let size = allocation.size();
        let lease = Lease::new(context, Block::new(Arc::new(allocation), 0, size, false));
        lease.block().expose(Exposure::External);
        Ok(Buffer::new(lease, (size / byte_size::<T>(1)) as usize))
    }
}

pub(crate) fn import(context: &Context, dmabuf: BorrowedFd<'_>) -> Result<Allocation> {
    let info = context.vm.driver.kfd.dmabuf_info(dmabuf).map_err(|error| match error.errno {
        Errno::EINVAL | Errno::EBADF => {
            invalid!("the descriptor is not a dma-buf of an AMD GPU ({error})")
        }
        _ => error.into(),
    })?;
    if info.gpu_id != context.vm.gpu_id {
        return Err(invalid!("the dma-buf is in another GPU's memory; import it on that device"));
    }
    Allocation::import(&context.vm, dmabuf, info.size)
}

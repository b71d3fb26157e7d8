//! Host memory that GPUs reach, and the host's views of it.
#![allow(unsafe_code)]

use std::sync::Arc;

use bytemuck::Pod;

use super::{Access, Block, Lease, Pinned, byte_size};
use crate::context::Context;
use crate::driver::Allocation;
use crate::error::invalid;
use crate::{Device, Result};

impl Device {
    /// Zeroed host memory that every open GPU can read and write directly.
    pub fn pinned<T: Pod>(&self, len: usize) -> Result<Pinned<T>> {
        let mut buffer = Pinned::stale(self.context()?, len)?;
        buffer.write()?.fill(T::zeroed());
        Ok(buffer)
    }

    /// Lets every open GPU use a vector where it is, with no copy. [`Pinned::into_vec`] gives it back.
    /// On an error the vector is dropped.
    pub fn register<T: Pod + Send>(&self, mut elements: Vec<T>) -> Result<Pinned<T>> {
        let (context, len) = (self.context()?, elements.len());
        if len == 0 {
            return self.pinned(0);
        }
        let host_address = elements.as_mut_ptr() as u64;
        let (allocation, offset) = Allocation::register(&context.vm, elements)?;
        let lease = Lease::new(context, Block::new(Arc::new(allocation), offset, byte_size::<T>(len), false));
        Ok(Pinned { host_address, ..Pinned::new(lease, len) })
    }
}

impl<T: Pod> Pinned<T> {
    /// A buffer that holds whatever an earlier one left.
    pub(crate) fn stale(context: &Arc<Context>, len: usize) -> Result<Self> {
        Ok(Self::new(Lease::on_host(context, byte_size::<T>(len), align_of::<T>() as u64)?, len))
    }

    /// The elements, once all submitted work that writes them has finished. It fails if that work did.
    ///
    /// Nothing can write them while the slice lives:
    /// ```compile_fail,E0502
    /// fn race(stream: &mut aqlrt::Stream, mut host: aqlrt::Pinned<f32>) -> aqlrt::Result<f32> {
    ///     let view = host.read()?;
    ///     stream.fill(&mut host, 1.0)?;
    ///     Ok(view[0])
    /// }
    /// ```
    pub fn read(&self) -> Result<&[T]> {
        self.lease.wait(Access::Read)?;
        // SAFETY: no GPU work writes them now, and new work needs `&mut self` or an unsafe promise.
        Ok(unsafe { self.read_unchecked() })
    }

    /// # Safety
    /// This is not a forked child, and no GPU writes the elements while the slice lives.
    pub(crate) unsafe fn read_unchecked(&self) -> &[T] {
        // SAFETY: the lease keeps `len` aligned elements mapped, and any bits are a valid `T`.
        unsafe { std::slice::from_raw_parts(self.host_address as *const T, self.len) }
    }

    /// The elements to change, once all submitted work that uses them has finished.
    pub fn write(&mut self) -> Result<&mut [T]> {
        self.lease.wait(Access::ReadWrite)?;
        // SAFETY: as in `read_unchecked`; no GPU work uses them now, and `&mut self` excludes other views.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.host_address as *mut T, self.len) })
    }

    /// Waits as [`write`](Self::write) does, and gives back the vector that was registered. Any other
    /// buffer is copied into a new one, as is one that an argument list or a graph still holds.
    pub fn into_vec(mut self) -> Result<Vec<T>> {
        self.write()?;
        if self.lease.block().allocation.is_host_mapped() || !self.lease.is_unique() {
            return Ok(self.read()?.to_vec());
        }
        let block = self.lease.into_block().and_then(Arc::into_inner);
        let owner = block.and_then(|block| Arc::into_inner(block.allocation)?.into_owner());
        let vector = owner.and_then(|owner| owner.downcast().ok());
        vector
            .map(|vector| *vector)
            .ok_or_else(|| invalid!("the driver will not let go of the vector; see `dmesg`"))
    }
}

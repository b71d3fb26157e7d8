//! Host memory that GPUs reach, and the host's views of it.
#![allow(unsafe_code)]

use std::sync::Arc;

use bytemuck::Pod;
use kfd_sys::PAGE_SIZE;

use super::parts::sealed;
use super::{Access, Buffer, Lease, Migrating, OnHost, Pinned, byte_size};
use crate::base::Result;
use crate::driver::{Allocation, Kind};
use crate::hsa::heap::{Block, MemoryKind};
use crate::stream::DeviceContext;

/// Marks the buffers that the host can access directly: [`Pinned`] and [`Managed`](super::Managed).
pub trait HostVisible: sealed::Place {}

impl HostVisible for OnHost {}
impl HostVisible for Migrating {}

impl<T: Pod, Place: HostVisible> Buffer<T, Place> {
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
        self.lease.get()?.wait(Access::Read)?;
        // SAFETY: the lease keeps `len` aligned elements mapped, and any bits are a valid `T`. No GPU work writes them
        // now, and new work needs `&mut self` or an unsafe promise.
        Ok(unsafe { std::slice::from_raw_parts(self.host_address as *const T, self.len) })
    }

    /// The elements to change, once all submitted work that uses them has finished.
    pub fn write(&mut self) -> Result<&mut [T]> {
        self.lease.get()?.wait(Access::ReadWrite)?;
        // SAFETY: as in `read`; no GPU work uses them now, and `&mut self` excludes other views.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.host_address as *mut T, self.len) })
    }
}

impl<T: Pod + Send> Pinned<T> {
    /// Maps a vector that has elements where it is.
    pub(crate) fn register(context: &Arc<DeviceContext>, mut elements: Vec<T>) -> Result<Self> {
        let (host_address, len) = (elements.as_mut_ptr() as u64, elements.len());
        // SAFETY: the allocation gets the vector, which it keeps until no GPU maps that. Any bits are a valid `T`.
        let allocation =
            unsafe { Allocation::over(&context.vm, Kind::SharedHost, host_address, byte_size::<T>(len)) }?;
        *allocation.owner.lock() = Some(Box::new(elements));
        let block = Block::foreign(allocation).narrowed(host_address % PAGE_SIZE, byte_size::<T>(len));
        let memory = context.heap(MemoryKind::PINNED).adopt(block);
        Ok(Self { host_address, ..Self::new(Lease::new(context, memory), len) })
    }
}

impl<T: Pod> Pinned<T> {
    /// A buffer that holds whatever an earlier one left.
    pub(crate) fn stale(context: &Arc<DeviceContext>, len: usize) -> Result<Self> {
        Ok(Self::new(Lease::allocate::<T>(context, MemoryKind::PINNED, len, None)?, len))
    }

    /// Waits for all the work that uses it, submitting any open batch, and gives back the vector that was registered.
    /// Any other buffer is copied into a new one, as is one that was split or cast, or that an argument list or a graph
    /// still holds. It fails only if work that writes it has failed.
    pub fn into_vec(self) -> Result<Vec<T>> {
        let resource = self.lease.get()?;
        resource.finish_uses()?;
        let is_free = !resource.is_part()
            && resource.allocation().owner.lock().as_ref().is_some_and(|owner| owner.is::<Vec<T>>())
            && resource.usage.uses().iter().all(|each| each.is_settled());
        let Self { lease, host_address, len, .. } = self;
        // SAFETY: as in `read`. Wherever this is called, the elements are still leased or have been leaked.
        let copy = || unsafe { std::slice::from_raw_parts(host_address as *const T, len) }.to_vec();
        let (memory, _context) = match if is_free { lease.try_unwrap() } else { Err(lease) } {
            Ok(resource) => resource?.into_memory(),
            Err(_still_leased) => return Ok(copy()),
        };
        let block = memory.expect("it is no part").into_block();
        let allocation = Arc::into_inner(block.allocation).expect("a vector's allocation is its own");
        Ok(allocation
            .into_owner()
            .map_or_else(copy, |owner| *owner.downcast().expect("it was registered as this type")))
    }
}

//! Typed GPU memory.

mod backing;
mod dmabuf;
mod foreign;
mod growable;
mod managed;
mod parts;
mod pinned;
mod resource;
mod usage;
mod view;

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;

pub use self::growable::{Growable, InPlace};
pub use self::managed::{Managed, Migrating};
pub use self::parts::{CastError, FixedPlace};
pub use self::pinned::HostVisible;
pub(crate) use self::resource::{Exposure, Lease, OwnedRegion, Region};
use self::usage::Usage;
pub(crate) use self::view::resolve;
pub use self::view::{InOut, View, ViewMut};
use crate::base::{Result, invalid};

/// What a kernel does with a buffer. Work that writes is ordered after all earlier uses, and work
/// that only reads after earlier writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// It only reads.
    Read,
    /// It may write.
    ReadWrite,
}

/// Marks a [`Buffer`] in the GPU's memory.
#[derive(Debug)]
pub enum OnDevice {}

/// Marks a [`Buffer`] in host memory that GPUs can reach.
#[derive(Debug)]
pub enum OnHost {}

/// Elements in GPU memory, from [`Stream::zeros`](crate::Stream::zeros) or
/// [`Stream::upload`](crate::Stream::upload).
///
/// Every stream that uses a buffer orders its work after the conflicting work of others. Dropping a
/// buffer never blocks: its memory is reused once the GPU is done with it.
///
/// Elements have no padding and no invalid values, since a kernel may write any bits:
/// ```compile_fail,E0277
/// fn flags(stream: &mut aqlrt::Stream) {
///     stream.zeros::<bool>(8);
/// }
/// ```
pub struct Buffer<T, Place = OnDevice> {
    lease: Lease,
    address: u64,
    len: usize,
    /// Where the host sees the first element, if it does.
    host_address: u64,
    element: PhantomData<fn() -> (T, Place)>,
}

/// Elements in host memory that kernels and copy engines use directly, from
/// [`Device::pinned`](crate::Device::pinned) or [`Device::register`](crate::Device::register).
pub type Pinned<T> = Buffer<T, OnHost>;

/// The bytes of `len` elements. A size that overflows is one that no allocation can have.
pub(crate) fn byte_size<T>(len: usize) -> u64 {
    const {
        assert!(
            size_of::<T>() > 0 && align_of::<T>() <= 256,
            "an element must have a size above 0 and an alignment of at most 256"
        )
    };
    (len as u64).saturating_mul(size_of::<T>() as u64)
}

impl<T: Pod, Place> Buffer<T, Place> {
    pub(crate) fn new(lease: Lease, len: usize) -> Self {
        let address = lease.peek().block().address;
        Self { address, host_address: address, lease, len, element: PhantomData }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address at which kernels see it. A use through this number is not tracked; list the buffer
    /// with [`Args::uses`](crate::Args::uses).
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Blocks until the buffer can be used with this access. For a read it waits for the submitted work that writes the
    /// buffer, and for a write for all that uses it. It fails if work that writes it has failed.
    pub fn wait(&self, access: Access) -> Result<()> {
        self.lease.get()?.wait(access)
    }
}

impl<T, Place> fmt::Debug for Buffer<T, Place> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (element, address) = (std::any::type_name::<T>(), self.address);
        write!(formatter, "Buffer([{element}; {}] at {address:#x})", self.len)
    }
}

pub(crate) mod sealed {
    pub trait Located {
        /// All of it, for reading.
        fn region(&self) -> super::Region<'_>;
    }
}

/// A buffer or a view of one, which the GPU may read.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not memory that a GPU can use",
    label = "not a buffer or a view of one",
    note = "`Stream::upload` makes a buffer of a slice, and `Stream::write` and `read` copy from and to one"
)]
pub trait Memory: sealed::Located {
    /// The type of its elements.
    type Element: Pod;
}

/// A buffer or a view of one, which the GPU may write through a `&mut` borrow.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not memory that a GPU can write",
    label = "not a buffer or a `ViewMut`",
    note = "`slice_mut` gives a view that can be written, and `Stream::read` copies into a slice"
)]
pub trait MemoryMut: Memory {}

impl<T: Pod, Place> sealed::Located for Buffer<T, Place> {
    #[inline]
    fn region(&self) -> Region<'_> {
        Region {
            lease: &self.lease,
            address: self.address,
            bytes: byte_size::<T>(self.len),
            access: Access::Read,
        }
    }
}

impl<T: Pod, Place> Memory for Buffer<T, Place> {
    type Element = T;
}

impl<T: Pod, Place> MemoryMut for Buffer<T, Place> {}

/// The error for a copy between different numbers of elements.
pub(crate) fn check_same_size<T>(source_bytes: u64, destination_bytes: u64) -> Result<()> {
    if source_bytes == destination_bytes {
        return Ok(());
    }
    let [from, to] = [source_bytes, destination_bytes].map(|bytes| bytes / byte_size::<T>(1));
    Err(invalid!("the source has {from} elements and the destination {to}; slice one to the other's length"))
}

//! Borrowed parts of buffers.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use bytemuck::Pod;

use super::sealed::Located;
use super::{Memory, MemoryMut, Region, byte_size};
use crate::base::{Result, invalid};

/// Part of a buffer, to read. Work on any part of a buffer is ordered as if it used the whole.
///
/// It cannot outlive the buffer:
/// ```compile_fail,E0505
/// fn outlive(stream: &mut aqlrt::Stream, buffer: aqlrt::Buffer<f32>) -> aqlrt::Result<Vec<f32>> {
///     let view = buffer.slice(..4)?;
///     drop(buffer);
///     stream.download(&view)
/// }
/// ```
#[derive(Clone, Copy)]
pub struct View<'a, T> {
    region: Region<'a>,
    element: PhantomData<fn() -> T>,
}

/// Part of a buffer, to write.
pub struct ViewMut<'a, T>(View<'a, T>);

impl<'a, T: Pod> View<'a, T> {
    pub(super) fn of(whole: &'a impl Memory<Element = T>, range: impl RangeBounds<usize>) -> Result<Self> {
        let region = whole.region();
        let len = (region.bytes / byte_size::<T>(1)) as usize;
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => len,
        };
        if start > end || end > len {
            return Err(invalid!("the range {start}..{end} is not within the {len} elements of the buffer"));
        }
        Ok(Self {
            region: region.part(byte_size::<T>(start), byte_size::<T>(end - start)),
            element: PhantomData,
        })
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        (self.region.bytes / byte_size::<T>(1)) as usize
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.region.bytes == 0
    }

    /// Some of its elements.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T>> {
        View::of(self, range)
    }
}

impl<'a, T: Pod> ViewMut<'a, T> {
    pub(super) fn of(
        whole: &'a mut impl MemoryMut<Element = T>,
        range: impl RangeBounds<usize>,
    ) -> Result<Self> {
        View::of(whole, range).map(Self)
    }

    /// The same elements, to read.
    pub fn as_view(&self) -> View<'_, T> {
        self.0
    }

    /// Some of its elements, to write.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, T>> {
        ViewMut::of(self, range)
    }
}

impl<T> Located for View<'_, T> {
    #[inline]
    fn region(&self) -> Region<'_> {
        self.region
    }
}

impl<T> Located for ViewMut<'_, T> {
    #[inline]
    fn region(&self) -> Region<'_> {
        self.0.region
    }
}

impl<T: Pod> Memory for View<'_, T> {
    type Element = T;
}

impl<T: Pod> Memory for ViewMut<'_, T> {
    type Element = T;
}

impl<T: Pod> MemoryMut for ViewMut<'_, T> {}

impl<T> fmt::Debug for View<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "View({} bytes at {:#x})", self.region.bytes, self.region.address)
    }
}

impl<T> fmt::Debug for ViewMut<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

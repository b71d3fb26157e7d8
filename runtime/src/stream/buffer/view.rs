//! Borrowed parts of buffers.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use bytemuck::Pod;

use super::sealed::Located;
use super::{Buffer, Memory, MemoryMut, Region, byte_size};
use crate::base::{Result, invalid};

/// Part of a buffer, to read. Work on a view is ordered as if it used the whole buffer. Parts that are tracked
/// separately come from [`Buffer::split_off`].
///
/// It cannot outlive the buffer:
/// ```compile_fail,E0505
/// fn outlive(stream: &mut aqlrt::Stream, buffer: aqlrt::Buffer<f32>) -> aqlrt::Result<Vec<f32>> {
///     let view = buffer.slice(..4)?;
///     drop(buffer);
///     stream.download(&view)
/// }
/// ```
pub struct View<'a, T> {
    region: Region<'a>,
    element: PhantomData<fn() -> T>,
}

/// Part of a buffer, to write. The methods that take it by value give views that live as long as it could have. To go
/// on using it afterwards, call them on a [`reborrow`](Self::reborrow).
///
/// ```
/// use aqlrt::{Buffer, Result, ViewMut};
///
/// fn keys_of_layer(cache: &mut Buffer<f32>, layer: usize) -> Result<ViewMut<'_, f32>> {
///     let (keys, _values) = cache.slice_mut(layer * 64..)?.into_slice(..64)?.split_at_mut(32)?;
///     Ok(keys)
/// }
/// ```
pub struct ViewMut<'a, T>(View<'a, T>);

/// Elements that one launch may both read and write, under any number of its parameters. It is `Copy`, so pass it for
/// each of them.
///
/// ```
/// use aqlrt::{Buffer, Grid, In, Out, Result, Stream, TypedKernel};
///
/// type Add = TypedKernel<(In<f32>, In<f32>, Out<f32>)>;
///
/// fn add_to(stream: &mut Stream, add: &Add, sum: &mut Buffer<f32>, more: &Buffer<f32>) -> Result<()> {
///     let (grid, sum) = (Grid::items(sum.len(), 64)?, sum.in_out());
///     // SAFETY: each work-item reads its own element before it writes it, and no parameter is `restrict`.
///     unsafe { stream.launch(add, grid, (sum, more, sum)) }.map(drop)
/// }
/// ```
pub struct InOut<'a, T>(pub(crate) View<'a, T>);

/// Which of `len` elements a range means.
pub(crate) fn resolve(range: impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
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
    Ok(start..end)
}

impl<'a, T: Pod> View<'a, T> {
    fn new(region: Region<'a>) -> Self {
        Self { region, element: PhantomData }
    }

    /// The caller has checked that the range lies inside.
    fn part(self, Range { start, end }: Range<usize>) -> Self {
        Self::new(self.region.part(byte_size::<T>(start), byte_size::<T>(end - start)))
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        (self.region.bytes / byte_size::<T>(1)) as usize
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.region.bytes == 0
    }

    /// As [`Buffer::address`].
    pub fn address(&self) -> u64 {
        self.region.address
    }

    /// Some of its elements.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        Ok(self.part(resolve(range, self.len())?))
    }

    /// The elements before `index`, and the rest.
    pub fn split_at(&self, index: usize) -> Result<(Self, Self)> {
        Ok((self.slice(..index)?, self.slice(index..)?))
    }

    /// Its elements in pieces of `len`. The last may be shorter.
    pub fn chunks(
        &self,
        len: usize,
    ) -> Result<impl ExactSizeIterator<Item = Self> + DoubleEndedIterator + use<'a, T>> {
        if len == 0 {
            return Err(invalid!("a chunk has at least one element, got a length of 0"));
        }
        let (whole, end) = (*self, self.len());
        Ok((0..end).step_by(len).map(move |start| whole.part(start..start + len.min(end - start))))
    }

    /// The same bytes as elements of another type. They must be aligned for it, and be a whole number of them.
    pub fn cast<U: Pod>(&self) -> Result<View<'a, U>> {
        let (Region { address, bytes, .. }, name) = (self.region, std::any::type_name::<U>());
        let (size, alignment) = (byte_size::<U>(1), align_of::<U>() as u64);
        if !bytes.is_multiple_of(size) {
            return Err(invalid!(
                "{bytes} bytes are not a whole number of {name}; slice them to a multiple of {size} bytes"
            ));
        }
        if !address.is_multiple_of(alignment) {
            return Err(invalid!(
                "{address:#x} is not aligned for {name}; start the slice at a multiple of {alignment} bytes"
            ));
        }
        Ok(View::new(self.region))
    }
}

impl<'a, T: Pod> ViewMut<'a, T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// As [`Buffer::address`].
    pub fn address(&self) -> u64 {
        self.0.address()
    }

    /// The same elements, to read.
    pub fn as_view(&self) -> View<'_, T> {
        self.0
    }

    /// The same elements, to read for the rest of its lifetime.
    pub fn into_view(self) -> View<'a, T> {
        self.0
    }

    /// The same elements, for a shorter time.
    pub fn reborrow(&mut self) -> ViewMut<'_, T> {
        ViewMut(self.0)
    }

    /// Some of its elements, to read.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T>> {
        self.0.slice(range)
    }

    /// Some of its elements, to write.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, T>> {
        self.reborrow().into_slice(range)
    }

    /// Some of its elements, to write for the rest of its lifetime.
    pub fn into_slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.0.slice(range).map(Self)
    }

    /// The elements before `index`, and the rest.
    pub fn split_at_mut(self, index: usize) -> Result<(Self, Self)> {
        self.0.split_at(index).map(|(front, back)| (Self(front), Self(back)))
    }

    /// As [`View::chunks`].
    pub fn chunks_mut(
        self,
        len: usize,
    ) -> Result<impl ExactSizeIterator<Item = Self> + DoubleEndedIterator + use<'a, T>> {
        Ok(self.0.chunks(len)?.map(Self))
    }

    /// As [`View::cast`].
    pub fn cast<U: Pod>(self) -> Result<ViewMut<'a, U>> {
        self.0.cast().map(ViewMut)
    }

    /// The same elements, as both an input and an output of a launch.
    pub fn in_out(&mut self) -> InOut<'_, T> {
        InOut(self.0)
    }
}

impl<T: Pod> InOut<'_, T> {
    /// Some of its elements. Those of different calls may overlap.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.0.slice(range).map(Self)
    }
}

impl<T: Pod, Place> Buffer<T, Place> {
    /// All its elements, to read.
    pub fn as_view(&self) -> View<'_, T> {
        View::new(self.region())
    }

    /// All its elements, to write.
    pub fn as_view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut(self.as_view())
    }

    /// All its elements, to write through a shared borrow. It is for bindings of languages that have no exclusive
    /// borrows.
    ///
    /// # Safety
    /// While work that writes them is unfinished, no host view of a pinned buffer is alive. The two sides of a copy do not
    /// overlap.
    #[allow(unsafe_code)]
    pub unsafe fn as_view_mut_unchecked(&self) -> ViewMut<'_, T> {
        ViewMut(self.as_view())
    }

    /// Some of its elements, to read.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T>> {
        self.as_view().slice(range)
    }

    /// Some of its elements, to write.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, T>> {
        self.as_view_mut().into_slice(range)
    }

    /// The elements before `index`, and the rest, to read.
    pub fn split_at(&self, index: usize) -> Result<(View<'_, T>, View<'_, T>)> {
        self.as_view().split_at(index)
    }

    /// The elements before `index`, and the rest, to write.
    pub fn split_at_mut(&mut self, index: usize) -> Result<(ViewMut<'_, T>, ViewMut<'_, T>)> {
        self.as_view_mut().split_at_mut(index)
    }

    /// Its elements in pieces of `len`, to read. The last may be shorter.
    pub fn chunks(
        &self,
        len: usize,
    ) -> Result<impl ExactSizeIterator<Item = View<'_, T>> + DoubleEndedIterator> {
        self.as_view().chunks(len)
    }

    /// Its elements in pieces of `len`, to write. The last may be shorter.
    pub fn chunks_mut(
        &mut self,
        len: usize,
    ) -> Result<impl ExactSizeIterator<Item = ViewMut<'_, T>> + DoubleEndedIterator> {
        self.as_view_mut().chunks_mut(len)
    }

    /// Its bytes as elements of another type, to read. See [`View::cast`].
    pub fn cast<U: Pod>(&self) -> Result<View<'_, U>> {
        self.as_view().cast()
    }

    /// Its bytes as elements of another type, to write. See [`View::cast`].
    pub fn cast_mut<U: Pod>(&mut self) -> Result<ViewMut<'_, U>> {
        self.as_view_mut().cast()
    }

    /// Its elements, as both an input and an output of a launch.
    pub fn in_out(&mut self) -> InOut<'_, T> {
        InOut(self.as_view())
    }
}

impl<T> Clone for View<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for View<'_, T> {}

impl<T> Clone for InOut<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for InOut<'_, T> {}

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

impl<T> fmt::Debug for InOut<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

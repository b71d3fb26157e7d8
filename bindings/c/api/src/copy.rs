//! Copies and fills.

use std::ffi::c_void;

use aqlrt::{Error, Rectangle, View, ViewMut};

use crate::pointers::{bytes, range, required, zeroed_bytes};
use crate::status::guard;
use crate::stream::on_either;
use crate::{aqlrt_buffer, aqlrt_status, aqlrt_stream};

/// The rows that a pitched copy moves, and where they are in each buffer.
#[repr(C)]
pub struct aqlrt_rectangle {
    /// Where the first row goes.
    pub destination_offset: usize,
    /// From the start of one row of the destination to the start of the next.
    pub destination_pitch: usize,
    /// Where the first row is.
    pub source_offset: usize,
    /// From the start of one row of the source to the start of the next.
    pub source_pitch: usize,
    /// The size of a row.
    pub width: usize,
    /// The number of rows.
    pub height: usize,
}

/// # Safety
/// The crate's rule for pointers holds while the result lives.
unsafe fn two_sides<'a>(
    source: *const aqlrt_buffer,
    destination: *mut aqlrt_buffer,
) -> aqlrt::Result<(View<'a, u8>, ViewMut<'a, u8>)> {
    if !source.is_null() && source == destination {
        return Err(Error::InvalidArgument(
            "a buffer cannot be copied onto itself; use aqlrt_buffer_copy_within, or go through a second one"
                .into(),
        ));
    }
    // SAFETY: the caller's promise, and the two differ.
    let (source, destination) = unsafe { (source.as_ref(), destination.as_mut()) };
    Ok((required(source, "source")?.view(), required(destination, "destination")?.view_mut()))
}

/// Copies into a buffer. `data` may be reused once the call returns.
pub unsafe extern "C" fn aqlrt_buffer_write(
    stream: Option<&mut aqlrt_stream>,
    buffer: Option<&mut aqlrt_buffer>,
    offset: usize,
    data: *const c_void,
    size: usize,
) -> aqlrt_status {
    guard(|| {
        let mut destination = required(buffer, "buffer")?.part_mut(offset, size)?;
        // SAFETY: the crate's rule for pointers.
        let source = unsafe { bytes(data, size) }?;
        on_either!(stream, stream => stream.write(source, &mut destination)).map(drop)
    })
}

/// Copies out of a buffer, once the work that writes it has finished. If that work faulted, the call fails
/// and leaves unspecified bytes in `data`.
pub unsafe extern "C" fn aqlrt_buffer_read(
    stream: Option<&mut aqlrt_stream>,
    buffer: Option<&aqlrt_buffer>,
    offset: usize,
    data: *mut c_void,
    size: usize,
) -> aqlrt_status {
    guard(|| {
        let source = required(buffer, "buffer")?.view().slice(range(offset, size))?;
        // SAFETY: the crate's rule for pointers.
        let destination = || unsafe { zeroed_bytes(data, size) };
        on_either!(stream, stream => stream.read(&source, destination()?))
    })
}

/// Queues a copy between two different buffers, in the host or on any GPUs of one machine.
pub unsafe extern "C" fn aqlrt_buffer_copy(
    stream: Option<&mut aqlrt_stream>,
    destination: *mut aqlrt_buffer,
    destination_offset: usize,
    source: *const aqlrt_buffer,
    source_offset: usize,
    size: usize,
) -> aqlrt_status {
    guard(|| {
        // SAFETY: the crate's rule for pointers.
        let (source, destination) = unsafe { two_sides(source, destination) }?;
        let source = source.slice(range(source_offset, size))?;
        let mut destination = destination.into_slice(range(destination_offset, size))?;
        on_either!(stream, stream => stream.copy(&source, &mut destination)).map(drop)
    })
}

/// Queues a copy within one buffer. The two ranges may overlap, as with memmove.
pub extern "C" fn aqlrt_buffer_copy_within(
    stream: Option<&mut aqlrt_stream>,
    buffer: Option<&mut aqlrt_buffer>,
    destination_offset: usize,
    source_offset: usize,
    size: usize,
) -> aqlrt_status {
    guard(|| {
        let (mut whole, source) = (required(buffer, "buffer")?.view_mut(), range(source_offset, size));
        on_either!(stream, stream => stream.copy_within(&mut whole, source, destination_offset)).map(drop)
    })
}

/// Queues a copy of rows between two different buffers.
pub unsafe extern "C" fn aqlrt_buffer_copy_pitched(
    stream: Option<&mut aqlrt_stream>,
    destination: *mut aqlrt_buffer,
    source: *const aqlrt_buffer,
    rectangle: Option<&aqlrt_rectangle>,
) -> aqlrt_status {
    guard(|| {
        let aqlrt_rectangle {
            destination_offset,
            destination_pitch,
            source_offset,
            source_pitch,
            width,
            height,
        } = *required(rectangle, "rectangle")?;
        // SAFETY: the crate's rule for pointers.
        let (source, destination) = unsafe { two_sides(source, destination) }?;
        let (source, mut destination) =
            (source.slice(source_offset..)?, destination.into_slice(destination_offset..)?);
        let shape = Rectangle { width, height, source_pitch, destination_pitch };
        on_either!(stream, stream => stream.copy_pitched(&source, &mut destination, shape)).map(drop)
    })
}

/// Queues a fill of `size` bytes with a pattern whose size divides `size`. `pattern` may be reused once the call returns.
pub unsafe extern "C" fn aqlrt_buffer_fill(
    stream: Option<&mut aqlrt_stream>,
    buffer: Option<&mut aqlrt_buffer>,
    offset: usize,
    size: usize,
    pattern: *const c_void,
    pattern_size: usize,
) -> aqlrt_status {
    guard(|| {
        let mut destination = required(buffer, "buffer")?.part_mut(offset, size)?;
        // SAFETY: the crate's rule for pointers.
        let pattern = unsafe { bytes(pattern, pattern_size) }?;
        on_either!(stream, stream => stream.fill_pattern(&mut destination, pattern)).map(drop)
    })
}

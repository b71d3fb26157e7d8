//! GPU memory and copies.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use aqlrt::{Buffer, Error};

use crate::pointers::{bytes, give, range, required, zeroed_bytes};
use crate::status::{guard, release};
use crate::{aqlrt_status, aqlrt_stream};

/// GPU memory. Work on it is ordered across streams, on the GPU.
pub struct aqlrt_buffer(pub(crate) Buffer<u8>);

/// Makes a buffer of zeroes on the stream's GPU.
#[unsafe(no_mangle)]
pub extern "C" fn aqlrt_buffer_create(
    stream: Option<&mut aqlrt_stream>,
    size: usize,
    out: Option<&mut MaybeUninit<Box<aqlrt_buffer>>>,
) -> aqlrt_status {
    guard(|| give(out, || Ok(Box::new(aqlrt_buffer(required(stream, "stream")?.0.zeros(size)?)))))
}

/// The buffer's size, or 0 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn aqlrt_buffer_size(buffer: Option<&aqlrt_buffer>) -> usize {
    buffer.map_or(0, |buffer| buffer.0.len())
}

/// The address at which kernels see the buffer, or 0 for NULL. See aqlrt_args_add_use.
#[unsafe(no_mangle)]
pub extern "C" fn aqlrt_buffer_address(buffer: Option<&aqlrt_buffer>) -> u64 {
    buffer.map_or(0, |buffer| buffer.0.address())
}

/// Copies into a buffer. `data` is free again on return.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aqlrt_buffer_write(
    stream: Option<&mut aqlrt_stream>,
    buffer: Option<&mut aqlrt_buffer>,
    offset: usize,
    data: *const c_void,
    size: usize,
) -> aqlrt_status {
    guard(|| {
        let mut destination = required(buffer, "buffer")?.0.slice_mut(range(offset, size))?;
        // SAFETY: the crate's rule for pointers.
        required(stream, "stream")?.0.write(unsafe { bytes(data, size) }?, &mut destination).map(drop)
    })
}

/// Copies out of a buffer, once the work that writes it has finished. If that work faulted, the call fails
/// and leaves unspecified bytes in `data`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aqlrt_buffer_read(
    stream: Option<&mut aqlrt_stream>,
    buffer: Option<&aqlrt_buffer>,
    offset: usize,
    data: *mut c_void,
    size: usize,
) -> aqlrt_status {
    guard(|| {
        let source = required(buffer, "buffer")?.0.slice(range(offset, size))?;
        // SAFETY: the crate's rule for pointers.
        required(stream, "stream")?.0.read(&source, unsafe { zeroed_bytes(data, size) }?)
    })
}

/// Queues a copy between two different buffers, on any GPUs of one machine.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aqlrt_buffer_copy(
    stream: Option<&mut aqlrt_stream>,
    destination: *mut aqlrt_buffer,
    destination_offset: usize,
    source: *const aqlrt_buffer,
    source_offset: usize,
    size: usize,
) -> aqlrt_status {
    guard(|| {
        if !source.is_null() && source == destination {
            return Err(Error::InvalidArgument(
                "a buffer cannot be copied onto itself; go through a second one".into(),
            ));
        }
        // SAFETY: the crate's rule for pointers, and the two differ.
        let (source, destination) = unsafe { (source.as_ref(), destination.as_mut()) };
        let source = required(source, "source")?.0.slice(range(source_offset, size))?;
        let mut destination =
            required(destination, "destination")?.0.slice_mut(range(destination_offset, size))?;
        required(stream, "stream")?.0.copy(&source, &mut destination).map(drop)
    })
}

/// Frees the handle. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn aqlrt_buffer_free(buffer: Option<Box<aqlrt_buffer>>) {
    release(buffer);
}

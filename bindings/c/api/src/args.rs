//! A kernel's arguments.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use aqlrt::{Access, Args, Kernel};

use crate::pointers::{bytes, give, required};
use crate::status::{guard, release};
use crate::{aqlrt_buffer, aqlrt_kernel, aqlrt_status};

/// A kernel and its arguments, each checked against the metadata as it is set. The list can be launched
/// many times and changed in between, and it keeps its buffers alive.
pub struct aqlrt_args {
    pub(crate) kernel: Kernel,
    pub(crate) args: Args,
}

pub(crate) fn access(writes: bool) -> Access {
    if writes { Access::ReadWrite } else { Access::Read }
}

fn change(args: Option<&mut aqlrt_args>, edit: impl FnOnce(&mut Args) -> aqlrt::Result<()>) -> aqlrt_status {
    guard(|| edit(&mut required(args, "args")?.args))
}

/// Makes a list with no argument set.
pub extern "C" fn aqlrt_args_create(
    kernel: Option<&aqlrt_kernel>,
    out: Option<&mut MaybeUninit<Box<aqlrt_args>>>,
) -> aqlrt_status {
    guard(|| {
        let kernel = required(kernel, "kernel")?.kernel.clone();
        give(out, || Ok(Box::new(aqlrt_args { args: kernel.args(), kernel })))
    })
}

/// Sets a scalar, vector or struct, which is copied.
pub unsafe extern "C" fn aqlrt_args_set_value(
    args: Option<&mut aqlrt_args>,
    index: usize,
    data: *const c_void,
    size: usize,
) -> aqlrt_status {
    // SAFETY: the crate's rule for pointers.
    change(args, |args| args.bytes(index, unsafe { bytes(data, size) }?))
}

/// Sets a pointer to `offset` bytes into a buffer. `writes` says whether the kernel may write there, which
/// decides what the launch waits for on other streams.
pub extern "C" fn aqlrt_args_set_buffer(
    args: Option<&mut aqlrt_args>,
    index: usize,
    buffer: Option<&aqlrt_buffer>,
    offset: usize,
    writes: bool,
) -> aqlrt_status {
    change(args, |args| args.buffer(index, &required(buffer, "buffer")?.view(), offset, access(writes)))
}

/// Sets a pointer that is not tracked, such as 0. The caller keeps the memory there alive and orders its uses.
pub extern "C" fn aqlrt_args_set_address(
    args: Option<&mut aqlrt_args>,
    index: usize,
    address: u64,
) -> aqlrt_status {
    change(args, |args| args.address(index, address))
}

/// Sets OpenCL's `local` pointer to this much LDS.
pub extern "C" fn aqlrt_args_set_local(
    args: Option<&mut aqlrt_args>,
    index: usize,
    size: u32,
) -> aqlrt_status {
    change(args, |args| args.local(index, size))
}

/// Sets every argument from one block in which each lies at its offset. List the buffers that it points to
/// with aqlrt_args_add_use.
pub unsafe extern "C" fn aqlrt_args_set_packed(
    args: Option<&mut aqlrt_args>,
    data: *const c_void,
    size: usize,
) -> aqlrt_status {
    // SAFETY: the crate's rule for pointers.
    change(args, |args| args.packed(unsafe { bytes(data, size) }?))
}

/// Names a buffer that the kernel reaches through a pointer inside a value or another buffer. The buffer is kept
/// alive, and launches are ordered with its other uses.
pub extern "C" fn aqlrt_args_add_use(
    args: Option<&mut aqlrt_args>,
    buffer: Option<&aqlrt_buffer>,
    writes: bool,
) -> aqlrt_status {
    change(args, |args| required(buffer, "buffer").map(|buffer| args.uses(&buffer.view(), access(writes))))
}

/// Frees the handle.
pub extern "C" fn aqlrt_args_free(args: Option<Box<aqlrt_args>>) {
    release(args);
}

//! The functions of aqlrt's C API, which `aqlrt-c` exports and the drop-in HSA library keeps a copy of. The header
//! `aqlrt.h` is generated from this crate, and opens with the rules for all calls.
//!
//! # Safety
//! For every function, each pointer is null or valid for its type and any size that comes with it, and each
//! string ends with a NUL.

#![allow(unsafe_code, non_camel_case_types)]
#![allow(clippy::missing_safety_doc, reason = "the rule is the same for all, and stands above")]

mod args;
mod buffer;
mod copy;
mod device;
mod graph;
mod kernel;
mod module;
mod pointers;
mod status;
mod stream;

pub use args::*;
pub use buffer::*;
pub use copy::*;
pub use device::*;
pub use graph::*;
pub use kernel::*;
pub use module::*;
pub use status::*;
pub use stream::*;

/// Calls the macro `$user` with the names of all the functions.
#[macro_export]
macro_rules! with_functions {
    ($user:ident) => {
        $user! {
            #[cfg(feature = "emulator")] aqlrt_device_emulated,
            aqlrt_args_create, aqlrt_args_set_value, aqlrt_args_set_buffer, aqlrt_args_set_address,
            aqlrt_args_set_local, aqlrt_args_set_packed, aqlrt_args_add_use, aqlrt_args_free,
            aqlrt_buffer_create, aqlrt_buffer_create_unzeroed, aqlrt_buffer_create_pinned,
            aqlrt_buffer_create_growable, aqlrt_buffer_adopt, aqlrt_buffer_split, aqlrt_buffer_resize,
            aqlrt_buffer_shrink_to_fit, aqlrt_buffer_size, aqlrt_buffer_address, aqlrt_buffer_host_pointer,
            aqlrt_buffer_lend, aqlrt_buffer_free, aqlrt_buffer_write, aqlrt_buffer_read, aqlrt_buffer_copy,
            aqlrt_buffer_copy_within, aqlrt_buffer_copy_pitched, aqlrt_buffer_fill, aqlrt_device_count,
            aqlrt_device_open, aqlrt_serve_hip, aqlrt_device_describe, aqlrt_device_free,
            aqlrt_stream_begin_capture, aqlrt_stream_end_capture, aqlrt_stream_replay,
            aqlrt_graph_launch_count, aqlrt_graph_set_launch, aqlrt_graph_free, aqlrt_kernel_find,
            aqlrt_kernel_describe, aqlrt_kernel_parameter, aqlrt_kernel_free, aqlrt_module_load,
            aqlrt_module_kernel_count, aqlrt_module_kernel_name, aqlrt_module_variable_size,
            aqlrt_module_variable_read, aqlrt_module_variable_write, aqlrt_module_free, aqlrt_last_error,
            aqlrt_version, aqlrt_stream_create, aqlrt_stream_create_for_copies, aqlrt_stream_launch,
            aqlrt_stream_fence, aqlrt_stream_timed_fence, aqlrt_stream_wait_for, aqlrt_stream_synchronize,
            aqlrt_stream_cancel, aqlrt_stream_free, aqlrt_fence_wait, aqlrt_fence_elapsed,
            aqlrt_fence_cancel_stream, aqlrt_fence_free, aqlrt_stream_launch_cooperative,
            aqlrt_kernel_resident_groups,
        }
    };
}

/// The function that has this name, or null if there is none.
pub unsafe fn find(name: *const std::ffi::c_char) -> *const () {
    macro_rules! choose {
        ($($(#[$condition:meta])? $name:ident,)*) => {
            // SAFETY: the crate's rule for pointers.
            match unsafe { std::ffi::CStr::from_ptr(name) }.to_str() {
                $($(#[$condition])? Ok(stringify!($name)) => $name as _,)*
                _ => std::ptr::null(),
            }
        };
    }
    with_functions!(choose)
}

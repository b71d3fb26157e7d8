//! aqlrt's C API. `include/aqlrt.h` is generated from this crate, and opens with the rules for all calls.
//!
//! # Safety
//! For every function, each pointer is null or valid for its type and any size that comes with it, and each
//! string ends with a NUL.

#![allow(unsafe_code, non_camel_case_types)]
#![allow(clippy::missing_safety_doc, reason = "the rule is the same for all, and stands above")]

mod args;
mod buffer;
mod device;
mod kernel;
mod module;
mod pointers;
mod status;
mod stream;

pub use args::*;
pub use buffer::*;
pub use device::*;
pub use kernel::*;
pub use module::*;
pub use status::*;
pub use stream::*;

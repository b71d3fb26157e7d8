//! HSA's C API and AMD's extensions, translated onto [`aqlrt::hsa`]. [`serve`] has HIP and ROCm's libraries use them, so that
//! those run on the program's own runtime and share its memory. The drop-in `libhsa-runtime64.so.1` exports them.
//!
//! ```no_run
//! aqlrt_rocm::serve()?; // before HIP is loaded
//! let mut buffer = aqlrt::Device::open(0)?.stream()?.upload(&[1.0f32, 2.0])?;
//! let pointer = buffer.lend_mut()?; // for hipMemcpy, rocblas_sscal and the like
//! # Ok::<(), aqlrt::Error>(())
//! ```
//!
//! The functions are documented in `hsa.h` and `hsa_ext_amd.h`. Where those and ROCr differ, this follows ROCr.
//! Constants and structs keep their C names, by which `scripts/interop` checks them against the headers.
#![allow(unsafe_code, reason = "every module takes C's pointers")]

#[macro_use]
mod macros;

mod absent;
mod agent;
mod code;
mod environment;
mod event;
#[doc(hidden)]
pub mod exports;
mod fault;
mod ffi;
mod image;
mod memory;
mod profiling;
mod queue;
mod runtime;
mod serve;
mod signal;
mod status;
mod sync;
mod system;
mod table;
mod tools;

#[doc(hidden)]
pub use self::agent::R_DEBUG;
pub use self::serve::serve;
#[doc(hidden)]
pub use self::serve::{join_drop_in, loaded, sharing};

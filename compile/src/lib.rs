//! Compiles kernels for AMD GPUs: HIP, CUDA-style C++, OpenCL C, C and assembly through the user's clang and lld,
//! and Rust through cargo. ROCm is used where it is installed, and is not needed.
//!
//! At run time, a [`Source`] becomes the bytes that `aqlrt::Device::load` takes:
//!
//! ```no_run
//! use aqlrt_compile::Source;
//!
//! # let target = "gfx1100".parse::<aqlrt_loader::Target>()?;
//! let text = "__global__ void scale(float *x) { x[threadIdx.x] *= FACTOR; }";
//! let code = Source::hip(text).define("FACTOR", 2.5).compile(target)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! In `build.rs`, a [`Build`] makes one bundle for all GPUs, and typed bindings for its kernels:
//!
//! ```no_run
//! aqlrt_compile::Build::new().source("kernels/scale.hip").generate("kernels");
//! ```
//!
//! The manual's page "Compiling" says what the headers hold, and how tools are found and results are cached.

#![forbid(unsafe_code)]

mod build;
mod cache;
mod cargo;
mod clang;
mod compiler;
mod error;
mod files;
mod process;
mod source;

pub use aqlrt_loader::Target;

pub use self::build::Build;
pub use self::compiler::{Code, Compiler};
pub use self::error::{Error, Result};
pub use self::source::{Language, Source};

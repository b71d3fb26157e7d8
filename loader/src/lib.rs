//! From the bytes that a compiler wrote to kernels that can be launched, with no device involved.
//!
//! 1. [`CodeObject::select`] finds the code for a device's [`Target`] in a bare ELF file, an offload
//!    bundle, an offload binary or a host program.
//! 2. [`CodeObject::write_image`] lays that code out and relocates it for the address it will have.
//! 3. [`Exports`] finds each [`Kernel`] and [`Variable`] by name, and outlives the file.
//! 4. [`KernargLayout`] says where a launch's arguments go, and fills in the hidden ones.
//! 5. [`SourceMap`] gives the function and the line of source of an instruction.
//! 6. [`Signatures`] gives the names and types of a kernel's parameters.
//!
//! ```
//! use aqlrt_loader::{CodeObject, HiddenArguments};
//!
//! # let file = include_bytes!("../tests/kernels/arguments.bundle");
//! let code = CodeObject::select(file, "gfx1032".parse()?, None)?;
//! let base = 0x7f00_0000_0000;
//! let mut image = vec![0; code.image_size()];
//! code.write_image(&mut image, base, |_external| None)?;
//!
//! let exports = code.into_exports();
//! let kernel = exports.kernel("pointer_and_char")?;
//! let kernel_object = base + kernel.descriptor_offset();
//! assert_eq!(kernel_object % 64, 0);
//!
//! let mut segment = vec![0; kernel.kernarg().size()];
//! kernel.kernarg().fill(&mut segment, &HiddenArguments { dimensions: 1, ..Default::default() });
//! assert_eq!(kernel.kernarg().parameters()[1].offset(), 8);
//! # Ok::<(), aqlrt_loader::Error>(())
//! ```
//!
//! No input makes this crate panic, and input past one of the [`Limit`]s is refused.
//! The formats are those of LLVM's "User Guide for AMDGPU Backend" and "Clang Offload Bundler".

#![forbid(unsafe_code)]

mod code_object;
mod container;
mod demangle;
mod elf;
mod error;
mod exports;
mod kernel;
mod limit;
mod names;
mod signature;
mod source;
mod targets;

pub use code_object::{CodeObject, ElfImage};
pub use container::{Container, Content, Image, for_each_image};
pub use demangle::{demangle, demangle_name};
pub use error::{Error, Result};
pub use exports::{Exports, Variable};
pub use kernel::{
    FloatMode, HiddenArguments, HiddenKind, HiddenParameter, KernargLayout, Kernel, KernelDescriptor,
    KernelKind, Occupancy, OccupancyLimit, Parameter, ParameterAccess, ParameterKind, Services, UserSgprs,
};
pub use limit::Limit;
pub use signature::{Declaration, Field, Scalar, Signatures, Struct, Type};
pub use source::{Frame, Position, SourceMap};
pub use targets::{Features, Processor, Setting, Target};

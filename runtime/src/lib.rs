//! Runs AMD GPU kernels with nothing but Linux's KFD driver.
//!
//! 1. [`Device::open`] opens a GPU, and [`Device::load`] puts compiled code on it.
//! 2. [`Module::kernel`] finds a kernel, and [`Kernel::typed`] checks its signature.
//! 3. [`Device::stream`] makes a [`Stream`], which allocates, copies and launches in order.
//! 4. [`Stream::download`] or a [`Fence`] waits, and reports a fault as an [`Error`].
//!
//! ```
//! use aqlrt::{Device, Grid, In, Out};
//!
//! # let code = include_bytes!("../tests/kernels/tests.bundle");
//! let gpu = Device::emulated("gfx1100")?; // or `Device::open(0)?` for a card
//! let vadd = gpu.load(code)?.kernel("vadd")?.typed::<(In<f32>, In<f32>, Out<f32>, u32)>()?;
//! let mut stream = gpu.stream()?;
//! let (a, b) = (stream.upload(&[1.0, 2.0, 3.0])?, stream.upload(&[10.0, 20.0, 30.0])?);
//! let mut sum = stream.zeros(3)?;
//! // SAFETY: vadd reads a[..3] and b[..3], writes sum[..3], and touches nothing else.
//! unsafe { stream.launch(&vadd, Grid::covering(3, 256)?, (&a, &b, &mut sum, 3)) }?;
//! assert_eq!(stream.download(&sum)?, [11.0, 22.0, 33.0]);
//! # Ok::<(), aqlrt::Error>(())
//! ```
//!
//! A language binding uses [`Kernel::args`] in place of a tuple. The [`hsa`] module has queues, packets and
//! signals with nothing tracked.
//!
//! The library does nothing before its first call. It never aborts, installs no signal handler, and prints
//! only what kernels print. Diagnostics go through `tracing`.

mod base;
#[cfg(test)]
mod cost_tests;
mod device;
mod driver;
pub mod hsa;
mod stream;
mod system;
mod wait;

pub use aqlrt_loader as loader;
pub use bytemuck::{self, Pod};
pub use half;
pub use kfd_sys;

pub use self::base::{Error, Fault, FaultKind, LaunchError, Result, Unfinished, interruptible};
pub use self::device::Device;
pub use self::hsa::queue::{Priority, QueueOptions};
pub use self::stream::QueueTrace;
pub use self::stream::buffer::{
    Access, Buffer, CastError, FixedPlace, Growable, HostVisible, InOut, InPlace, Managed, Memory, MemoryMut,
    Migrating, OnDevice, OnHost, Pinned, View, ViewMut,
};
pub use self::stream::launch::{
    Address, Args, Argument, Arguments, Extent, Grid, In, Local, Null, Out, Param, Signature, TypedKernel,
    stands_for,
};
pub use self::stream::module::{Externals, Kernel, Module, Variable};
pub use self::stream::{
    Batch, Compute, CopyStream, Copying, Engine, Fence, FenceFuture, Graph, Node, Rectangle, Span, Stream,
};
#[cfg(feature = "emulator")]
pub use self::system::software;
pub use self::system::{GpuStatus, Settings, System, check_supported};

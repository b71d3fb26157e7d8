//! The ABI of Linux's KFD driver and of AMD GPU firmware.
//!
//! - [`Os`] is the interface to the Linux kernel. [`Linux`] implements it, and so can a software GPU.
//! - [`ioctl`] has the driver's structs and numbers, and [`Kfd`] one typed method per call.
//! - [`drm`] has the graphics driver's calls that a runtime needs.
//! - [`topology`] reads the driver's description of the machine.
//! - [`aql`], [`pm4`] and [`firmware`] have what the command processor reads from memory, and
//!   [`sdma`] what the copy engines do.
//! - [`tool`] has what a runtime publishes to a checker in its process.
//! - [`save_area`] and [`scratch`] have the sizes that differ between GPUs.
//!
//! Structs keep their C names, and their sizes and offsets are asserted at compile time.

#[macro_use]
mod c_struct;

pub mod aql;
pub mod drm;
pub mod firmware;
mod gfx;
pub mod image;
pub mod ioctl;
mod kfd;
mod linux;
mod os;
pub mod pm4;
pub mod save_area;
pub mod scratch;
pub mod sdma;
pub mod tool;
pub mod topology;

pub use drm::CardInfo;
pub use gfx::GfxVersion;
pub use kfd::{CallError, Kfd, OpenFile};
pub use linux::Linux;
pub use nix::errno::Errno;
pub use os::{DeviceFile, Mmap, Os};

/// The size of a page, on the CPU and on the GPU.
pub const PAGE_SIZE: u64 = 4096;
/// The size of a large page. A buffer that starts at a multiple of this size is mapped with large pages.
pub const HUGE_PAGE_SIZE: u64 = 2 << 20;

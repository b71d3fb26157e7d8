//! Kernels, as their descriptors and metadata describe them.

mod descriptor;
mod hidden;
mod kernarg;
mod metadata;
mod msgpack;
mod occupancy;
mod read;

use std::sync::{Arc, OnceLock};

pub use descriptor::{FloatMode, KernelDescriptor, UserSgprs};
pub use hidden::{HiddenArguments, HiddenKind, HiddenParameter, Services};
pub use kernarg::{KernargLayout, Parameter, ParameterAccess, ParameterKind};
pub(crate) use metadata::text;
pub use occupancy::{Occupancy, OccupancyLimit};
pub(crate) use read::read_kernels;

use crate::Target;

/// When a kernel runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelKind {
    /// When it is launched.
    Normal,
    /// After loading, before any other kernel: it runs the constructors of device variables.
    Init,
    /// Before unloading: it runs their destructors.
    Fini,
}

impl KernelKind {
    /// The metadata's `.kind`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Normal => "normal",
            Self::Init => "init",
            Self::Fini => "fini",
        }
    }
}

/// Everything that a launch needs to know about a kernel. Cloning it copies a pointer.
#[derive(Clone, Debug)]
pub struct Kernel(Arc<Properties>);

#[derive(Debug)]
struct Properties {
    name: Arc<str>,
    /// Only if it is not the name followed by `.kd`.
    symbol: Option<Box<str>>,
    kind: KernelKind,
    origin: Arc<Origin>,
    descriptor_offset: u64,
    descriptor: KernelDescriptor,
    kernarg: Arc<KernargLayout>,
    lds_size: u32,
    private_size: u32,
    dynamic_stack: bool,
    uniform_groups: bool,
    max_flat_workgroup_size: u32,
    required_workgroup_size: Option<[u32; 3]>,
    sgpr_count: u32,
    vgpr_count: u32,
    agpr_count: u32,
    sgpr_spill_count: u32,
    vgpr_spill_count: u32,
}

/// What the kernels of one metadata note share.
#[derive(Debug)]
struct Origin {
    target: Target,
    /// Set once the whole note is read, since it may follow the kernels.
    printf_formats: OnceLock<Vec<Box<str>>>,
}

impl Kernel {
    /// The name in the metadata. For C++ it is mangled: see [`demangle`](crate::demangle).
    #[inline]
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn shared_name(&self) -> &Arc<str> {
        &self.0.name
    }

    /// The name of the descriptor's ELF symbol, usually the name followed by `.kd`.
    pub fn symbol(&self) -> String {
        self.0.symbol.as_deref().map_or_else(|| format!("{}.kd", self.name()), str::to_owned)
    }

    /// When it runs.
    pub fn kind(&self) -> KernelKind {
        self.0.kind
    }

    /// What it was built for.
    pub fn target(&self) -> Target {
        self.0.origin.target
    }

    /// Where its descriptor is in the loaded image. Added to the image's address, this is `kernel_object`.
    #[inline]
    pub fn descriptor_offset(&self) -> u64 {
        self.0.descriptor_offset
    }

    /// Its descriptor.
    #[inline]
    pub fn descriptor(&self) -> &KernelDescriptor {
        &self.0.descriptor
    }

    /// The layout of its arguments.
    #[inline]
    pub fn kernarg(&self) -> &KernargLayout {
        &self.0.kernarg
    }

    /// Static LDS per workgroup, in bytes.
    #[inline]
    pub fn lds_size(&self) -> u32 {
        self.0.lds_size
    }

    /// Static scratch per work-item, in bytes.
    #[inline]
    pub fn private_size(&self) -> u32 {
        self.0.private_size
    }

    /// Whether it recurses or calls through pointers, so that a launch must add room for a stack.
    #[inline]
    pub fn uses_dynamic_stack(&self) -> bool {
        self.0.dynamic_stack
    }

    /// Lanes per wave: 32 or 64.
    #[inline]
    pub fn wave_size(&self) -> u32 {
        self.0.descriptor.wave_size()
    }

    /// The most work-items in a workgroup: 1 to 1024, and never more than there are registers for.
    #[inline]
    pub fn max_flat_workgroup_size(&self) -> u32 {
        self.0.max_flat_workgroup_size
    }

    /// The one workgroup size that it works with, if it has one.
    #[inline]
    pub fn required_workgroup_size(&self) -> Option<[u32; 3]> {
        self.0.required_workgroup_size
    }

    /// Whether the grid must be a whole number of workgroups.
    #[inline]
    pub fn needs_uniform_groups(&self) -> bool {
        self.0.uniform_groups
    }

    /// The scalar registers that it uses.
    pub fn sgpr_count(&self) -> u32 {
        self.0.sgpr_count
    }

    /// The vector registers that it uses.
    pub fn vgpr_count(&self) -> u32 {
        self.0.vgpr_count
    }

    /// The accumulation registers that it uses.
    pub fn agpr_count(&self) -> u32 {
        self.0.agpr_count
    }

    /// How many scalar registers the compiler had to spill.
    pub fn sgpr_spill_count(&self) -> u32 {
        self.0.sgpr_spill_count
    }

    /// How many vector registers the compiler had to spill.
    pub fn vgpr_spill_count(&self) -> u32 {
        self.0.vgpr_spill_count
    }

    /// The formats that records in its printf buffer refer to, each as `ID:N:SIZE:...:SIZE:FORMAT`.
    pub fn printf_formats(&self) -> impl Iterator<Item = &str> {
        self.0.origin.printf_formats.get().into_iter().flatten().map(AsRef::as_ref)
    }
}

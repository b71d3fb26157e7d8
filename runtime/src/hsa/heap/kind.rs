//! The kinds of memory.

use kfd_sys::ioctl::AllocFlags;

use crate::base::{Result, invalid};
use crate::driver::{Kind, Reach};

/// When one side sees what the other writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Grain {
    /// After a system-wide fence, such as at a kernel's end.
    Coarse,
    /// After a fence or an atomic operation within a running kernel.
    Fine,
    /// As `Fine`, with the GPUs of a gfx942 machine kept coherent among themselves.
    Extended,
    /// At once, since no GPU caches it. Kernargs in host memory need this.
    Uncached,
}

/// Where memory is, and who can use it from the start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// Zeroed host memory for the CPU and every GPU.
    Shared(Grain),
    /// Zeroed host memory for the CPU. On a machine with one GPU, that GPU may keep its access to a block
    /// that is reused.
    Host(Grain),
    /// VRAM with unspecified contents, for its GPU and, behind a large BAR, the CPU.
    Device(Grain),
}

impl MemoryKind {
    /// Ordinary VRAM, and host memory that is fit for anything. Streams use these two.
    pub(crate) const VRAM: Self = Self::Device(Grain::Coarse);
    pub(crate) const PINNED: Self = Self::Shared(Grain::Uncached);
    pub(crate) const COUNT: usize = 12;

    #[inline]
    pub(crate) fn index(self) -> usize {
        match self {
            Self::Shared(grain) => grain as usize,
            Self::Host(grain) => 4 + grain as usize,
            Self::Device(grain) => 8 + grain as usize,
        }
    }

    /// The flags that ROCr gives each.
    pub(crate) fn for_driver(self, large_bar: bool) -> Kind {
        use AllocFlags as F;
        let (place, grain, reach) = match self {
            Self::Shared(grain) => (F::USERPTR, grain, Reach::Everybody),
            Self::Host(grain) => (F::USERPTR, grain, Reach::Nobody),
            Self::Device(grain) if large_bar => (F::VRAM | F::PUBLIC, grain, Reach::Owner),
            Self::Device(grain) => (F::VRAM, grain, Reach::Owner),
        };
        let caching = match grain {
            Grain::Coarse => F::empty(),
            Grain::Extended if place.contains(F::VRAM) => F::COHERENT | F::EXT_COHERENT,
            Grain::Fine | Grain::Extended => F::COHERENT,
            Grain::Uncached => F::COHERENT | F::UNCACHED,
        };
        Kind::User(place | caching | F::EXECUTABLE, reach)
    }

    pub(crate) fn for_locking(self) -> Result<Kind> {
        match (self, self.for_driver(false)) {
            (Self::Device(_), _) => {
                Err(invalid!("host memory cannot be locked as VRAM; give a kind of host memory"))
            }
            // ROCr gives this flag to host memory that it locks, though not to what it allocates.
            (Self::Host(Grain::Extended) | Self::Shared(Grain::Extended), Kind::User(flags, reach)) => {
                Ok(Kind::User(flags | AllocFlags::EXT_COHERENT, reach))
            }
            (_, kind) => Ok(kind),
        }
    }
}

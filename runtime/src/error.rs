//! What can go wrong, each with its cure.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kfd_sys::{CallError, GfxVersion};

use crate::{Fault, LaunchError};

/// The result of a runtime call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Only [`Fault`](Self::Fault) and [`Forked`](Self::Forked) last; after any other
/// error the device, stream or queue is still usable.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The kernel has no KFD driver.
    #[error(
        "the KFD driver is not loaded; if this machine has an AMD GPU, run `modprobe amdgpu` on a kernel \
         built with CONFIG_HSA_AMD"
    )]
    NoDriver,

    /// The driver is loaded and has no GPU.
    #[error(
        "the KFD driver has no GPU; if this machine has an AMD GPU, `dmesg | grep kfd` says why it is left out"
    )]
    NoGpu,

    /// This user may not open a device file.
    #[error(
        "no permission to open {}; join its group with `sudo usermod -aG {group} $USER` and log in again \
         (in a container, pass `--group-add {group}`)",
        path.display()
    )]
    NoPermission {
        /// The file.
        path: PathBuf,
        /// The group that owns it.
        group: String,
    },

    /// The driver has a GPU whose device file this process does not get.
    #[error(
        "{} is not available to this process; start the container with `--device /dev/kfd --device /dev/dri`",
        path.display()
    )]
    NotPassedThrough {
        /// The file.
        path: PathBuf,
    },

    /// The driver is older than aqlrt supports, or of another major version.
    #[error(
        "the KFD driver has interface {major}.{minor}, and aqlrt needs 1.6 or a later 1.x; use Linux 5.15 or later"
    )]
    DriverTooOld {
        /// The driver's major version.
        major: u32,
        /// Its minor version.
        minor: u32,
    },

    /// There are GPUs, but not the one asked for.
    #[error("there is no GPU {wanted}: {available}; `aqlrt info` lists the GPUs")]
    NoSuchGpu {
        /// The index, UUID or PCI address.
        wanted: String,
        /// What there is.
        available: String,
    },

    /// aqlrt cannot dispatch on this chip.
    #[error("{0} is not supported; aqlrt dispatches on gfx9 to gfx12.0, so use such a GPU")]
    UnsupportedGpu(GfxVersion),

    /// The driver's description of the machine cannot be used.
    #[error("{0}; check that /sys is mounted and that the amdgpu driver started without errors")]
    Topology(String),

    /// An environment variable has a value that cannot be used.
    #[error("{variable}: {problem}")]
    Environment {
        /// Its name.
        variable: &'static str,
        /// What is wrong, and what would be right.
        problem: String,
    },

    /// The driver gives a process one connection, and something else has it.
    #[error(
        "another GPU runtime, such as ROCr or HIP, is using the driver in this process ({0}); \
         use one runtime for each process"
    )]
    OtherRuntime(CallError),

    /// The kernel refused a call.
    #[error("{0}; `dmesg` may say why")]
    Call(#[from] CallError),

    /// Memory ran out, even after unused memory was given back.
    #[error(
        "out of {place} memory: {requested} bytes are wanted{}; drop buffers or ask for less",
        available.map(|bytes| format!(" and {bytes} are free")).unwrap_or_default()
    )]
    OutOfMemory {
        /// `GPU` or `pinned host`.
        place: &'static str,
        /// The bytes asked for.
        requested: u64,
        /// The bytes that the driver still has, if it says.
        available: Option<u64>,
    },

    /// The driver gives this process no more queues on the GPU.
    #[error(
        "the driver allows no more queues on this GPU than the {open} that are open; drop or share some streams"
    )]
    TooManyQueues {
        /// How many this process has on the GPU.
        open: usize,
    },

    /// A file cannot be loaded, or a module lacks a name.
    #[error(transparent)]
    Load(#[from] aqlrt_loader::Error),

    /// A launch was refused before anything was sent to the GPU.
    #[error("{kernel}: {problem}")]
    Launch {
        /// The kernel's name.
        kernel: String,
        /// What is wrong.
        problem: LaunchError,
    },

    /// A value given to a call is out of range. The text has the numbers and what would be right.
    #[error("{0}")]
    InvalidArgument(String),

    /// A kernel was given the memory of a GPU that its own cannot reach.
    #[error(
        "GPU {from} has no peer link to the memory of GPU {to}; copy the buffer over with `Stream::copy`"
    )]
    NoPeerAccess {
        /// The index of the GPU that runs the kernel.
        from: usize,
        /// The index of the GPU that has the memory.
        to: usize,
    },

    /// Memory is needed that a batch has used and not yet submitted.
    #[error("this memory is used by a batch that has not been submitted; submit the batch first")]
    Unsubmitted,

    /// The GPU stopped the work that was waited for, or work that it depends on.
    #[error(transparent)]
    Fault(Arc<Fault>),

    /// The queue was dropped before the work that was waited for had finished.
    #[error("the queue was dropped before this work finished; keep it until the wait is over")]
    QueueDropped,

    /// A wait ran out of time. The work goes on.
    #[error("the GPU has not finished after {0:?}; wait again, as nothing was cancelled")]
    Timeout(Duration),

    /// The handle was made before a `fork`, and this is the child.
    #[error("this handle was inherited through fork; open the device again in the child process")]
    Forked,
}

impl Error {
    /// Whether the machine has no AMD GPU at all, as opposed to one that cannot be opened.
    pub fn is_no_gpu(&self) -> bool {
        matches!(self, Self::NoDriver | Self::NoGpu)
    }
}

/// An [`Error::InvalidArgument`] with a formatted text.
macro_rules! invalid {
    ($($text:tt)*) => { $crate::Error::InvalidArgument(format!($($text)*)) };
}
pub(crate) use invalid;

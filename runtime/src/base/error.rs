//! What can go wrong, each with its cure.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kfd_sys::{CallError, Errno, GfxVersion};

use super::{Fault, LaunchError, limits};

/// The result of a runtime call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. [`Fault`](Self::Fault), [`Cancelled`](Self::Cancelled) and [`Forked`](Self::Forked) last, and
/// so does whatever keeps accepted work from ever running. After a refusal the device, stream or queue is still usable.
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
        "another GPU runtime, such as ROCr or HIP, is using the driver in this process ({0}); have HIP run on \
         this one: before HIP is loaded, call `aqlrt_rocm::serve()` in Rust, `aqlrt_serve_hip()` in C or \
         `aqlrt.serve_hip()` in Python"
    )]
    OtherRuntime(CallError),

    /// The kernel refused a call.
    #[error("{0}; `dmesg` may say why")]
    Call(CallError),

    /// The driver or this runtime cannot do what was asked. The text says what would work.
    #[error("{0}")]
    Unsupported(&'static str),

    /// The process has reached one of Linux's limits.
    #[error("this process has as many {resource} as Linux allows; {cure}")]
    SystemLimit {
        /// `memory mappings`, `open files` or `threads`.
        resource: &'static str,
        /// How to get more.
        cure: &'static str,
    },

    /// Memory ran out, even after unused memory was given back.
    #[error(
        "out of {place} memory: {requested} bytes are wanted{}; drop buffers or ask for less",
        available.map(|bytes| format!(" and {bytes} are free")).unwrap_or_default()
    )]
    OutOfMemory {
        /// `GPU`, `pinned host` or `host`.
        place: &'static str,
        /// The bytes asked for.
        requested: u64,
        /// The bytes that the driver still has, if it says.
        available: Option<u64>,
    },

    /// The driver gives this process no more queues on the GPU. Streams wait for one instead.
    #[error("the driver allows no more queues on this GPU than the {open} that are open; drop or share some")]
    TooManyQueues {
        /// How many this process has on the GPU.
        open: usize,
    },

    /// A file cannot be loaded, or a module lacks a name.
    #[error(transparent)]
    Load(#[from] aqlrt_loader::Error),

    /// A safe call was given code that runs by itself when it is loaded or unloaded.
    #[error(
        "the code has constructors or destructors, which can write anywhere; if you trust them, load it with \
         `unsafe {{ gpu.load_trusted(file, &externals) }}`"
    )]
    HasConstructors,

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
    #[error("GPU {from} has no peer link to the memory of GPU {to}; copy the buffer to this GPU first")]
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

    /// The work that was waited for, or work that it depends on, was cancelled.
    #[error("the stream was cancelled before this work finished; continue on a new stream")]
    Cancelled,

    /// A wait ran out of time. The work goes on.
    #[error("{0}")]
    Timeout(Unfinished),

    /// The function given to [`interruptible`](crate::interruptible) ended a wait. The work goes on.
    #[error("the wait was interrupted; the work is still running, so wait again or cancel its stream")]
    Interrupted,

    /// A launch printed more than its buffer holds. Its results are whole, and only one wait reports this.
    #[error("{kernel}: it printed over 1 MiB, so some of its output may be lost; print less in one launch")]
    OutputOverflow {
        /// The kernel's name.
        kernel: String,
    },

    /// The handle was made before a `fork`, and this is the child.
    #[error("this handle was inherited through fork; open the device again in the child process")]
    Forked,
}

impl Error {
    /// Whether the machine has no AMD GPU at all, as opposed to one that cannot be opened.
    pub fn is_no_gpu(&self) -> bool {
        matches!(self, Self::NoDriver | Self::NoGpu)
    }

    /// Whether giving memory back to the driver could cure it.
    pub(crate) fn is_shortage(&self) -> bool {
        matches!(self, Self::OutOfMemory { .. } | Self::SystemLimit { .. })
    }
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        if error.errno == Errno::EMFILE { limits::DESCRIPTORS } else { Self::Call(error) }
    }
}

impl From<kfd_sys::topology::TopologyError> for Error {
    fn from(error: kfd_sys::topology::TopologyError) -> Self {
        Self::Topology(error.to_string())
    }
}

/// What a wait that ran out of time found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unfinished {
    /// How long it waited.
    pub waited: Duration,
    /// The kernel that is running in the awaited work, or in work that it waits for, if that is known.
    pub kernel: Option<String>,
    /// Where one of the running waves is, if a tool knows that.
    pub position: Option<String>,
}

impl From<Duration> for Unfinished {
    fn from(waited: Duration) -> Self {
        Self { waited, kernel: None, position: None }
    }
}

impl fmt::Display for Unfinished {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the GPU has not finished after {:?}", self.waited)?;
        match (&self.kernel, &self.position) {
            (None, None) => write!(formatter, "; wait again, as nothing was cancelled"),
            (None, Some(position)) => write!(
                formatter,
                ", as a kernel is still running {position}; wait again, as nothing was cancelled"
            ),
            (Some(kernel), position) => {
                write!(formatter, ", as {kernel} is still running")?;
                position.iter().try_for_each(|position| write!(formatter, " {position}"))?;
                write!(formatter, "; wait again, or cancel its stream")
            }
        }
    }
}

/// Zeroed elements in ordinary memory, whose number comes from the user.
pub(crate) fn zeroed_vec<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    let requested = (len as u64).saturating_mul(size_of::<T>() as u64);
    bytemuck::try_zeroed_vec(len).or(Err(Error::OutOfMemory { place: "host", requested, available: None }))
}

/// An [`Error::InvalidArgument`] with a formatted text.
macro_rules! invalid {
    ($($text:tt)*) => { $crate::base::Error::InvalidArgument(format!($($text)*)) };
}
pub(crate) use invalid;

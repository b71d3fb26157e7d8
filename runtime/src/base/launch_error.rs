//! Why a launch is refused.

/// What is wrong with a launch or its arguments. It comes with the kernel's name, in
/// [`Error::Launch`](crate::Error::Launch). Arguments are numbered from 0.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum LaunchError {
    /// Too many or too few arguments.
    #[error("takes {expected} arguments, got {given}")]
    ArgumentCount { expected: usize, given: usize },

    /// An argument has the wrong size.
    #[error("argument {index} is {expected} bytes, got {given}")]
    ArgumentSize { index: usize, expected: usize, given: usize },

    /// A pointer was given for a value, or the like.
    #[error("argument {index} is {expected}, got {given}")]
    ArgumentKind { index: usize, expected: &'static str, given: &'static str },

    /// A value, or what a pointer points to, has another type than the file declares.
    #[error("argument {index} is declared `{declared}`, so it takes {expected}, got {given}")]
    ArgumentType { index: usize, declared: String, expected: String, given: &'static str },

    /// A buffer was given to be only read, and the kernel writes it.
    #[error(
        "it writes through argument {index}, which was passed as read-only; pass it as `Out` or `Access::ReadWrite`, or declare the pointer `const` if it is not an output"
    )]
    ArgumentWritten { index: usize },

    /// An argument of an [`Args`](crate::Args) was never set.
    #[error("argument {index} is not set; set every argument before the launch")]
    ArgumentUnset { index: usize },

    /// An offset lies past the end of its buffer.
    #[error("argument {index} starts at byte {offset} of a buffer of {size} bytes")]
    ArgumentOffset { index: usize, offset: u64, size: u64 },

    /// A packed block of arguments is too short or too long.
    #[error("its packed arguments take {expected} bytes, got {given}")]
    PackedSize { expected: usize, given: usize },

    /// The [`Args`](crate::Args) belong to another kernel.
    #[error("the arguments were made for {other}; make them with this kernel's `args()`")]
    ForeignArguments { other: String },

    /// The kernel was loaded on another GPU than the stream's.
    #[error("it was loaded on a different device from the stream's; load the module on each device")]
    WrongDevice,

    /// The workgroup is larger than the kernel was compiled for.
    #[error(
        "a group of {size:?} has {items} work-items, and the kernel allows {limit}; use smaller groups, or \
         raise its launch bounds up to 1024"
    )]
    GroupTooLarge { size: [u32; 3], items: u64, limit: u32 },

    /// The kernel was compiled for one group size.
    #[error("it was compiled for groups of {required:?}, got {given:?}")]
    RequiredGroupSize { required: [u32; 3], given: [u32; 3] },

    /// The kernel was compiled for whole groups only.
    #[error(
        "it was compiled for whole groups, and {items:?} work-items do not divide into groups of {size:?}; \
         round the grid up, as `covering` does"
    )]
    PartialGroup { items: [u32; 3], size: [u32; 3] },

    /// A workgroup needs more LDS than the GPU has.
    #[error(
        "a group needs {needed} bytes of LDS ({fixed} of them static), and the GPU has {limit}; ask for less"
    )]
    Lds { needed: u64, fixed: u32, limit: u32 },

    /// A wave needs more scratch than the hardware can address.
    #[error(
        "needs {needed} bytes of scratch for each wave, and the limit is {limit}; shrink its stack or private arrays"
    )]
    ScratchPerWave { needed: u64, limit: u64 },

    /// Too little VRAM is free for the scratch of even a few waves.
    #[error(
        "needs at least {needed} bytes of scratch, and {limit} are free; drop buffers, or shrink its stack"
    )]
    ScratchMemory { needed: u64, limit: u64 },

    /// The driver refused scratch memory for another reason.
    #[error("needs scratch, and {0}")]
    ScratchRefused(String),

    /// The arguments are too large for a stream's ring.
    #[error("its arguments take {needed} bytes, and the limit is {limit}; pass large data in a buffer")]
    KernargSize { needed: usize, limit: usize },

    /// The kernel uses something that this runtime or this machine does not provide.
    #[error(
        "its cooperative launch has {groups} workgroups, and the GPU holds {limit} at once that have {items} work-items \
         and {lds} bytes of LDS; launch no more than `resident_groups` gives, and let each workgroup loop over more of the work"
    )]
    NotResident { groups: u64, limit: u32, items: u64, lds: u32 },

    #[error("it waits for other workgroups; give it a cooperative launch on a stream")]
    NotCooperative,

    #[error("a cooperative launch can be made on a stream, and not in a graph or on an HSA queue")]
    CooperativeElsewhere,

    #[error("it needs {0}, which aqlrt does not provide here; build it without that")]
    MissingService(&'static str),
}

//! Hidden arguments: what the runtime, not the caller, puts in a kernarg segment.

/// The values of a launch's hidden arguments. A kernel gets those that its metadata lists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HiddenArguments {
    /// Whole workgroups along each axis. A partial group is left out.
    pub block_count: [u32; 3],
    /// Work-items in a whole workgroup along each axis.
    pub group_size: [u16; 3],
    /// Work-items in the partial workgroup along each axis, or 0.
    pub remainder: [u16; 3],
    /// OpenCL's global offset.
    pub global_offset: [u64; 3],
    /// The grid's dimensions: 1 to 3.
    pub dimensions: u16,
    /// Bytes of LDS beyond the kernel's static size.
    pub dynamic_lds_size: u32,
    /// The high 32 bits of the scratch aperture's address.
    pub private_base: u32,
    /// The high 32 bits of the LDS aperture's address.
    pub shared_base: u32,
    /// The address of the queue's `amd_queue_t`.
    pub queue: u64,
    /// The address for [`Services::PRINTF_BUFFER`].
    pub printf_buffer: u64,
    /// The address for [`Services::HOSTCALL`].
    pub hostcall_buffer: u64,
    /// The address for [`Services::MULTIGRID_SYNC`].
    pub multigrid_sync: u64,
    /// The address for [`Services::HEAP`].
    pub heap: u64,
    /// The address for [`Services::DEFAULT_QUEUE`].
    pub default_queue: u64,
    /// The address for [`Services::COMPLETION_ACTION`].
    pub completion_action: u64,
}

/// The size of the implicit block of code object v5.
pub(super) const BLOCK_SIZE: usize = 256;
pub(super) const BLOCK_WORDS: usize = BLOCK_SIZE / 8;

impl HiddenArguments {
    /// The implicit block of code object v5, as words so that it can be built in registers.
    #[inline(always)]
    pub(super) fn block(&self) -> [u64; BLOCK_WORDS] {
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let halves = |low: u16, high: u16| u32::from(low) | u32::from(high) << 16;
        let (count, size, rest) = (self.block_count, self.group_size, self.remainder);
        let mut words = [0; BLOCK_WORDS];
        words[0] = pair(count[0], count[1]);
        words[1] = pair(count[2], halves(size[0], size[1]));
        words[2] = pair(halves(size[2], rest[0]), halves(rest[1], rest[2]));
        [words[5], words[6], words[7]] = self.global_offset;
        words[8] = self.dimensions.into();
        words[9] = self.printf_buffer;
        words[10] = self.hostcall_buffer;
        words[11] = self.multigrid_sync;
        words[12] = self.heap;
        words[13] = self.default_queue;
        words[14] = self.completion_action;
        words[15] = self.dynamic_lds_size.into();
        words[24] = pair(self.private_base, self.shared_base);
        words[25] = self.queue;
        words
    }
}

bitflags::bitflags! {
    /// The run-time services for which a kernel's metadata lists a hidden pointer.
    ///
    /// A compiler lists a pointer unless it can prove it unused, so unoptimised code and code with
    /// indirect calls list services that they never touch.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Services: u8 {
        /// OpenCL's printf buffer.
        const PRINTF_BUFFER = 1 << 0;
        /// Calls to the host, on which HIP's printf, assert and malloc are built.
        const HOSTCALL = 1 << 1;
        /// Synchronisation of cooperative grids.
        const MULTIGRID_SYNC = 1 << 2;
        /// The heap of device `malloc`.
        const HEAP = 1 << 3;
        /// The queue for device-side enqueue.
        const DEFAULT_QUEUE = 1 << 4;
        /// The parent link for device-side enqueue.
        const COMPLETION_ACTION = 1 << 5;
    }
}

/// Which hidden argument a [`HiddenParameter`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HiddenKind(u8);

/// The `.value_kind`, the offset and size in the v5 block, and the service.
const KINDS: [(&str, u8, u8, Services); 24] = [
    ("hidden_block_count_x", 0, 4, Services::empty()),
    ("hidden_block_count_y", 4, 4, Services::empty()),
    ("hidden_block_count_z", 8, 4, Services::empty()),
    ("hidden_group_size_x", 12, 2, Services::empty()),
    ("hidden_group_size_y", 14, 2, Services::empty()),
    ("hidden_group_size_z", 16, 2, Services::empty()),
    ("hidden_remainder_x", 18, 2, Services::empty()),
    ("hidden_remainder_y", 20, 2, Services::empty()),
    ("hidden_remainder_z", 22, 2, Services::empty()),
    ("hidden_global_offset_x", 40, 8, Services::empty()),
    ("hidden_global_offset_y", 48, 8, Services::empty()),
    ("hidden_global_offset_z", 56, 8, Services::empty()),
    ("hidden_grid_dims", 64, 2, Services::empty()),
    ("hidden_printf_buffer", 72, 8, Services::PRINTF_BUFFER),
    ("hidden_hostcall_buffer", 80, 8, Services::HOSTCALL),
    ("hidden_multigrid_sync_arg", 88, 8, Services::MULTIGRID_SYNC),
    ("hidden_heap_v1", 96, 8, Services::HEAP),
    ("hidden_default_queue", 104, 8, Services::DEFAULT_QUEUE),
    ("hidden_completion_action", 112, 8, Services::COMPLETION_ACTION),
    ("hidden_dynamic_lds_size", 120, 4, Services::empty()),
    ("hidden_private_base", 192, 4, Services::empty()),
    ("hidden_shared_base", 196, 4, Services::empty()),
    ("hidden_queue_ptr", 200, 8, Services::empty()),
    ("hidden_none", 0, 0, Services::empty()),
];

impl HiddenKind {
    pub(super) fn from_name(name: &[u8]) -> Option<Self> {
        KINDS.iter().position(|kind| kind.0.as_bytes() == name).map(|index| Self(index as u8))
    }

    /// The metadata's `.value_kind`, such as `hidden_block_count_x`.
    pub fn name(self) -> &'static str {
        KINDS[usize::from(self.0)].0
    }

    pub(super) fn service(self) -> Services {
        KINDS[usize::from(self.0)].3
    }
}

/// The place of one hidden argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HiddenParameter {
    pub(super) kind: HiddenKind,
    pub(super) offset: u32,
    pub(super) size: u32,
}

impl HiddenParameter {
    /// Which argument it is.
    pub fn kind(&self) -> HiddenKind {
        self.kind
    }

    /// Its offset in the segment.
    pub fn offset(&self) -> usize {
        self.offset as usize
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.size as usize
    }

    /// The bytes of the v5 block that hold its value. Room beyond them stays zero.
    pub(super) fn source(&self) -> std::ops::Range<usize> {
        let (_, offset, size, _) = KINDS[usize::from(self.kind.0)];
        usize::from(offset)..usize::from(offset) + self.size().min(size.into())
    }
}

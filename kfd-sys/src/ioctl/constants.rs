//! The values that the ioctls' fields take.

/// A queue of PM4 packets.
pub const KFD_IOC_QUEUE_TYPE_COMPUTE: u32 = 0;
/// A copy engine's queue.
pub const KFD_IOC_QUEUE_TYPE_SDMA: u32 = 1;
/// A queue of AQL packets.
pub const KFD_IOC_QUEUE_TYPE_COMPUTE_AQL: u32 = 2;
/// The queue of a copy engine that serves xGMI links.
pub const KFD_IOC_QUEUE_TYPE_SDMA_XGMI: u32 = 3;
/// The queue of the copy engine that `sdma_engine_id` names.
pub const KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID: u32 = 4;
/// The percentage of a running queue. At 0 a queue is suspended.
pub const KFD_MAX_QUEUE_PERCENTAGE: u32 = 100;
/// The highest queue priority.
pub const KFD_MAX_QUEUE_PRIORITY: u32 = 15;
/// The smallest ring, in bytes.
pub const KFD_MIN_QUEUE_RING_SIZE: u32 = 1024;

/// Memory is coherent with the host by default.
pub const KFD_IOC_CACHE_POLICY_COHERENT: u32 = 0;
/// Memory is cached by default.
pub const KFD_IOC_CACHE_POLICY_NONCOHERENT: u32 = 1;

/// An event that a signal's interrupt or `SET_EVENT` fires.
pub const KFD_IOC_EVENT_SIGNAL: u32 = 0;
/// An event that a GPU reset fires.
pub const KFD_IOC_EVENT_HW_EXCEPTION: u32 = 3;
/// An event that takes a slot, as a signal event does.
pub const KFD_IOC_EVENT_DEBUG_EVENT: u32 = 5;
/// An event that a GPU page fault fires.
pub const KFD_IOC_EVENT_MEMORY: u32 = 8;
/// Slots in the event page, of 8 bytes each.
pub const KFD_SIGNAL_EVENT_LIMIT: u32 = 4096;
/// The wait ended because events fired.
pub const KFD_IOC_WAIT_RESULT_COMPLETE: u32 = 0;
/// The wait timed out. The ioctl still returns 0.
pub const KFD_IOC_WAIT_RESULT_TIMEOUT: u32 = 1;
/// The wait failed.
pub const KFD_IOC_WAIT_RESULT_FAIL: u32 = 2;
/// A reset's cause was a hang.
pub const KFD_HW_EXCEPTION_GPU_HANG: u32 = 0;
/// A reset's cause was an uncorrectable memory error.
pub const KFD_HW_EXCEPTION_ECC: u32 = 1;
/// Turns queue exceptions on, in `mode_mask`.
pub const KFD_RUNTIME_ENABLE_MODE_ENABLE_MASK: u32 = 1;

/// Sets attributes of a range of shared virtual memory.
pub const KFD_IOCTL_SVM_OP_SET_ATTR: u32 = 0;
/// Reads the attributes that all its pages share.
pub const KFD_IOCTL_SVM_OP_GET_ATTR: u32 = 1;
/// Where the pages should live. This and the next take a GPU's id or a location below.
pub const KFD_IOCTL_SVM_ATTR_PREFERRED_LOC: u32 = 0;
/// Where the pages are to be moved now.
pub const KFD_IOCTL_SVM_ATTR_PREFETCH_LOC: u32 = 1;
/// A GPU may use the pages, and its faults may move them.
pub const KFD_IOCTL_SVM_ATTR_ACCESS: u32 = 2;
/// A GPU may use the pages where they are.
pub const KFD_IOCTL_SVM_ATTR_ACCESS_IN_PLACE: u32 = 3;
/// A GPU gets no further mapping of the pages.
pub const KFD_IOCTL_SVM_ATTR_NO_ACCESS: u32 = 4;
/// Sets `KFD_IOCTL_SVM_FLAG_*` bits.
pub const KFD_IOCTL_SVM_ATTR_SET_FLAGS: u32 = 5;
/// Clears `KFD_IOCTL_SVM_FLAG_*` bits.
pub const KFD_IOCTL_SVM_ATTR_CLR_FLAGS: u32 = 6;
/// The binary logarithm of the number of pages that move together.
pub const KFD_IOCTL_SVM_ATTR_GRANULARITY: u32 = 7;
/// The host's memory.
pub const KFD_IOCTL_SVM_LOCATION_SYSMEM: u32 = 0;
/// No place, or several.
pub const KFD_IOCTL_SVM_LOCATION_UNDEFINED: u32 = 0xFFFF_FFFF;
/// The CPU may use the pages.
pub const KFD_IOCTL_SVM_FLAG_HOST_ACCESS: u32 = 0x01;
/// The pages are coherent within a running kernel. gfx12.0 ignores it.
pub const KFD_IOCTL_SVM_FLAG_COHERENT: u32 = 0x02;
/// The pages stay in the memory of GPUs that are linked to each other.
pub const KFD_IOCTL_SVM_FLAG_HIVE_LOCAL: u32 = 0x04;
/// GPUs may only read the pages.
pub const KFD_IOCTL_SVM_FLAG_GPU_RO: u32 = 0x08;
/// GPUs may run code from the pages.
pub const KFD_IOCTL_SVM_FLAG_GPU_EXEC: u32 = 0x10;
/// GPUs mostly read the pages, so each may keep a copy.
pub const KFD_IOCTL_SVM_FLAG_GPU_READ_MOSTLY: u32 = 0x20;
/// The pages stay mapped even where faults are retried.
pub const KFD_IOCTL_SVM_FLAG_GPU_ALWAYS_MAPPED: u32 = 0x40;
/// As [`AllocFlags::EXT_COHERENT`].
pub const KFD_IOCTL_SVM_FLAG_EXT_COHERENT: u32 = 0x80;

/// A wave aborted. Each exception code `c` sets bit `c - 1` of a queue's error word.
pub const EC_QUEUE_WAVE_ABORT: u32 = 1;
/// A wave ran `s_trap`.
pub const EC_QUEUE_WAVE_TRAP: u32 = 2;
/// A wave raised an enabled arithmetic exception.
pub const EC_QUEUE_WAVE_MATH_ERROR: u32 = 3;
/// A wave ran an illegal instruction.
pub const EC_QUEUE_WAVE_ILLEGAL_INSTRUCTION: u32 = 4;
/// A wave's memory access faulted.
pub const EC_QUEUE_WAVE_MEMORY_VIOLATION: u32 = 5;
/// A wave's address was outside every aperture.
pub const EC_QUEUE_WAVE_APERTURE_VIOLATION: u32 = 6;
/// A dispatch packet's dimensions were invalid.
pub const EC_QUEUE_PACKET_DISPATCH_DIM_INVALID: u32 = 16;
/// A dispatch packet asked for too much LDS.
pub const EC_QUEUE_PACKET_DISPATCH_GROUP_SEGMENT_SIZE_INVALID: u32 = 17;
/// A dispatch packet's kernel object was invalid.
pub const EC_QUEUE_PACKET_DISPATCH_CODE_INVALID: u32 = 18;
/// A packet's type was unknown.
pub const EC_QUEUE_PACKET_UNSUPPORTED: u32 = 20;
/// A dispatch packet's workgroup was too large.
pub const EC_QUEUE_PACKET_DISPATCH_WORK_GROUP_SIZE_INVALID: u32 = 21;
/// A workgroup needed more registers than a compute unit has.
pub const EC_QUEUE_PACKET_DISPATCH_REGISTER_INVALID: u32 = 22;
/// A vendor packet's format was unknown.
pub const EC_QUEUE_PACKET_VENDOR_UNSUPPORTED: u32 = 23;

/// The `timeout` of a wait that never times out.
pub const WAIT_FOREVER: u32 = u32::MAX;
/// The size of a process's doorbell block on one GPU (`kfd_doorbell_process_slice`).
pub const DOORBELL_BLOCK_SIZE: u64 = 8192;
/// The size of a queue's end-of-pipe buffer (`kfd_queue_ctx_save_restore_size`).
pub const EOP_BUFFER_SIZE: u64 = 4096;
/// The first ABI minor version that takes a wave save area in shared virtual memory.
pub const MINOR_WITH_SVM_SAVE_AREA: u32 = 11;
/// The first ABI minor version that has `RUNTIME_ENABLE`.
pub const MINOR_WITH_RUNTIME_ENABLE: u32 = 13;
/// The first ABI minor version whose events have an age.
pub const MINOR_WITH_EVENT_AGE: u32 = 14;
/// The first ABI minor version whose queues can use what the graphics driver maps.
pub const MINOR_WITH_VIRTUAL_MEMORY: u32 = 15;

bitflags::bitflags! {
    /// `KFD_IOC_ALLOC_MEM_FLAGS_*`: where a buffer lives and how GPUs may use it.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct AllocFlags: u32 {
        /// The GPU's own memory.
        const VRAM = 1 << 0;
        /// Host memory that the driver allocates.
        const GTT = 1 << 1;
        /// Host memory that the process already has.
        const USERPTR = 1 << 2;
        /// The doorbell block.
        const DOORBELL = 1 << 3;
        /// The page of registers that flush the host data path.
        const MMIO_REMAP = 1 << 4;
        /// Physically contiguous.
        const CONTIGUOUS = 1 << 23;
        /// Coherent across GPUs, on gfx942.
        const EXT_COHERENT = 1 << 24;
        /// Never cached by the GPU.
        const UNCACHED = 1 << 25;
        /// Coherent with the host. On gfx12 it takes `UNCACHED` too.
        const COHERENT = 1 << 26;
        /// Mapped twice in a row, for the rings of gfx7 and gfx8.
        const AQL_QUEUE_MEM = 1 << 27;
        /// Never placed in another kind of memory.
        const NO_SUBSTITUTE = 1 << 28;
        /// VRAM that the CPU can map.
        const PUBLIC = 1 << 29;
        /// Instructions and packets may be fetched from it.
        const EXECUTABLE = 1 << 30;
        /// The GPU may write it.
        const WRITABLE = 1 << 31;
    }
}

/// The most attributes that one SVM call can have, since a request's number states its size in 14 bits.
pub const MAX_SVM_ATTRIBUTES: usize = 2044;

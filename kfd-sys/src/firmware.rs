//! The queue and signal structs that the command processor reads, from `amd_hsa_queue.h` and
//! `amd_hsa_signal.h`.

c_struct! {
    /// The part of a queue that HSA defines.
    hsa_queue_t: 40 {
        0 r#type: u32,
        4 features: u32,
        8 base_address: u64,
        16 doorbell_signal: u64,
        24 size: u32,
        28 reserved1: u32,
        32 id: u64,
    }

    /// A queue's descriptor, as ROCr 6.3 declares it. Bytes 184 to 191 and those from 200 on serve asynchronous
    /// scratch reclaim, for which `amd_queue_v2_t` of ROCr 6.4 has another layout.
    #[repr(align(64))]
    amd_queue_t: 256 {
        0 hsa_queue: hsa_queue_t,
        40 caps: u32,
        44 reserved1: [u32; 3],
        56 write_dispatch_id: u64,
        64 group_segment_aperture_base_hi: u32,
        68 private_segment_aperture_base_hi: u32,
        72 max_cu_id: u32,
        76 max_wave_id: u32,
        80 max_legacy_doorbell_dispatch_id_plus_1: u64,
        88 legacy_doorbell_lock: u32,
        92 reserved2: [u32; 9],
        128 read_dispatch_id: u64,
        136 read_dispatch_id_field_base_byte_offset: u32,
        140 compute_tmpring_size: u32,
        144 scratch_resource_descriptor: [u32; 4],
        160 scratch_backing_memory_location: u64,
        168 scratch_backing_memory_byte_size: u64,
        176 scratch_wave64_lane_byte_size: u32,
        180 queue_properties: u32,
        184 scratch_last_used_index: u64,
        192 queue_inactive_signal: u64,
        200 reserved4: [u32; 2],
        208 alt_scratch_last_used_index: u64,
        216 alt_scratch_backing_memory_location: u64,
        224 alt_scratch_backing_memory_byte_size: u64,
        232 alt_scratch_dispatch_limit_x: u32,
        236 alt_scratch_dispatch_limit_y: u32,
        240 alt_scratch_dispatch_limit_z: u32,
        244 alt_scratch_wave64_lane_byte_size: u32,
        248 alt_compute_tmpring_size: u32,
        252 reserved5: u32,
    }

    /// A signal, whose handle is this struct's address. A doorbell's `value` is its register's address.
    #[repr(align(64))]
    amd_signal_t: 64 {
        0 kind: i64,
        8 value: i64,
        16 event_mailbox_ptr: u64,
        24 event_id: u32,
        28 reserved1: u32,
        32 start_ts: u64,
        40 end_ts: u64,
        48 queue_ptr: u64,
        56 reserved3: [u32; 2],
    }
}

/// A queue that many threads may write.
pub const HSA_QUEUE_TYPE_MULTI: u32 = 0;
/// The queue that has its GPU's global wave sync.
pub const HSA_QUEUE_TYPE_COOPERATIVE: u32 = 2;
/// A queue that takes kernel dispatch packets.
pub const HSA_QUEUE_FEATURE_KERNEL_DISPATCH: u32 = 1;
/// Pointers have 64 bits.
pub const AMD_QUEUE_PROPERTIES_IS_PTR64: u32 = 1 << 1;
/// Completion signals get time stamps.
pub const AMD_QUEUE_PROPERTIES_ENABLE_PROFILING: u32 = 1 << 3;
/// The queue gives its scratch back after one dispatch.
pub const AMD_QUEUE_PROPERTIES_USE_SCRATCH_ONCE: u32 = 1 << 4;
/// An ordinary signal.
pub const AMD_SIGNAL_KIND_USER: i64 = 1;
/// A queue's doorbell.
pub const AMD_SIGNAL_KIND_DOORBELL: i64 = -1;

bitflags::bitflags! {
    /// Why the command processor stalled a queue: the value that it gives `queue_inactive_signal`.
    /// The meanings are those of ROCr's `AqlQueue::DynamicQueueEventsHandler`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Stall: u64 {
        /// A wave64 dispatch needs more scratch.
        const SCRATCH_WAVE64 = 1 << 0;
        /// A dispatch's dimensions are invalid.
        const DIMENSIONS = 1 << 1;
        /// A dispatch asks for too much LDS.
        const LDS_SIZE = 1 << 2;
        /// A dispatch's kernel object is invalid.
        const CODE = 1 << 3;
        /// A packet is malformed.
        const FORMAT = 1 << 5;
        /// A workgroup is too large.
        const WORKGROUP_SIZE = 1 << 6;
        /// A workgroup needs too many registers.
        const REGISTERS = 1 << 7;
        /// A vendor packet is malformed.
        const VENDOR_PACKET = 1 << 8;
        /// Scratch that was lent for one dispatch is free again.
        const SCRATCH_RETURNED = 1 << 9;
        /// A wave32 dispatch needs more scratch.
        const SCRATCH_WAVE32 = 1 << 10;
        /// A wave's address was outside every aperture.
        const APERTURE_VIOLATION = 1 << 29;
        /// A wave ran an illegal instruction.
        const ILLEGAL_INSTRUCTION = 1 << 30;
        /// A wave ran `s_trap`.
        const TRAP = 1 << 31;
    }
}

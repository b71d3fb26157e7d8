//! Counts that carry over to a card.

use kfd_sys::ioctl::Request;

/// What a machine has been asked to do so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    pub(crate) ioctls_by_index: [u64; 64],
    /// Topology files read and directories listed.
    pub topology_reads: u64,
    /// Calls of `open` and `close`.
    pub file_calls: u64,
    /// Calls of `mmap`, `munmap` and `madvise`.
    pub mapping_calls: u64,
    /// AQL packets fetched.
    pub packets: u64,
    /// Their acquire fences, by `kfd_sys::aql::Scope`: none, agent and system.
    pub acquire_fences: [u64; 3],
    /// Their release fences, likewise.
    pub release_fences: [u64; 3],
    /// Kernel dispatches launched.
    pub dispatches: u64,
    /// SDMA commands run, padding aside.
    pub sdma_commands: u64,
    /// Doorbell writes seen. Two writes between two looks count as one.
    pub doorbells: u64,
    /// Packets of multi-producer queues that were fetched although the last doorbell fell short of them.
    pub unannounced_packets: u64,
    /// Invalidations of the instruction cache.
    pub code_invalidations: u64,
    /// Instructions run, counted once a wave.
    pub wave_instructions: u64,
    /// Buffers allocated and not yet freed.
    pub live_buffers: u64,
    /// The handles for buffers that render files have open.
    pub render_handles: u64,
    /// The bytes of VRAM in the live buffers, on all GPUs.
    pub vram_bytes: u64,
    /// The bytes of host memory in them.
    pub host_bytes: u64,
    /// The bytes of shared virtual memory, which are not among those.
    pub shared_bytes: u64,
    /// Page faults that the driver has served, with XNACK on.
    pub served_faults: u64,
    /// Calls of `WAIT_EVENTS` that slept and have woken, by an event or by their timeout.
    pub wake_ups: u64,
    /// Interrupts that GPUs have raised, heard or not.
    pub interrupts: u64,
    /// Queues created and not yet destroyed.
    pub live_queues: u64,
    /// The most compute queues that one GPU has had at once.
    pub peak_compute_queues: u64,
    /// The times that a compute queue took another's place on the hardware. It stays 0 while no GPU has more of
    /// them than its `num_cp_queues`.
    pub queue_turns: u64,
    /// The times that a GPU's queues were evicted.
    pub evictions: u64,
}

impl Counters {
    pub(crate) const ZERO: Self = Self {
        ioctls_by_index: [0; 64],
        topology_reads: 0,
        file_calls: 0,
        mapping_calls: 0,
        packets: 0,
        acquire_fences: [0; 3],
        release_fences: [0; 3],
        dispatches: 0,
        sdma_commands: 0,
        doorbells: 0,
        unannounced_packets: 0,
        code_invalidations: 0,
        wave_instructions: 0,
        live_buffers: 0,
        render_handles: 0,
        vram_bytes: 0,
        host_bytes: 0,
        shared_bytes: 0,
        served_faults: 0,
        wake_ups: 0,
        interrupts: 0,
        live_queues: 0,
        peak_compute_queues: 0,
        queue_turns: 0,
        evictions: 0,
    };

    /// Each call of the KFD has its own count, and all others share the last.
    pub(crate) fn ioctl_index(request: u32) -> usize {
        match request.to_le_bytes() {
            [index @ ..63, b'K', ..] => index.into(),
            _ => 63,
        }
    }

    /// All ioctls, failed ones included.
    pub fn ioctls(&self) -> u64 {
        self.ioctls_by_index.iter().sum()
    }

    /// The ioctls that take the struct `R`.
    pub fn ioctls_of<R: Request>(&self) -> u64 {
        self.ioctls_by_index[Self::ioctl_index(R::NUMBER)]
    }

    /// All calls through [`kfd_sys::Os`].
    pub fn system_calls(&self) -> u64 {
        self.ioctls() + self.topology_reads + self.file_calls + self.mapping_calls
    }
}

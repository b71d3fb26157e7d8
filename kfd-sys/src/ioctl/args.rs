//! The structs of `linux/kfd_ioctl.h`. Padding must stay zero: later drivers give it meaning.

c_struct! {
    /// The driver's ABI version.
    kfd_ioctl_get_version_args: 8 {
        0 major_version: u32,
        4 minor_version: u32,
    }

    /// Creates a queue.
    kfd_ioctl_create_queue_args: 96 {
        0 ring_base_address: u64,
        8 write_pointer_address: u64,
        16 read_pointer_address: u64,
        24 doorbell_offset: u64,
        32 ring_size: u32,
        36 gpu_id: u32,
        40 queue_type: u32,
        44 queue_percentage: u32,
        48 queue_priority: u32,
        52 queue_id: u32,
        56 eop_buffer_address: u64,
        64 eop_buffer_size: u64,
        72 ctx_save_restore_address: u64,
        80 ctx_save_restore_size: u32,
        84 ctl_stack_size: u32,
        88 sdma_engine_id: u32,
        92 pad: u32,
    }

    /// Stops a queue, without draining it, and destroys it.
    kfd_ioctl_destroy_queue_args: 8 {
        0 queue_id: u32,
        4 pad: u32,
    }

    /// Sets a GPU's cache policy, and on gfx10 its LDS and scratch apertures.
    kfd_ioctl_set_memory_policy_args: 32 {
        0 alternate_aperture_base: u64,
        8 alternate_aperture_size: u64,
        16 gpu_id: u32,
        20 default_policy: u32,
        24 alternate_policy: u32,
        28 pad: u32,
    }

    /// Samples the GPU's and the host's clocks together.
    kfd_ioctl_get_clock_counters_args: 40 {
        0 gpu_clock_counter: u64,
        8 cpu_clock_counter: u64,
        16 system_clock_counter: u64,
        24 system_clock_freq: u64,
        32 gpu_id: u32,
        36 pad: u32,
    }

    /// Suspends, resumes or reprioritises a queue.
    kfd_ioctl_update_queue_args: 24 {
        0 ring_base_address: u64,
        8 queue_id: u32,
        12 ring_size: u32,
        16 queue_percentage: u32,
        20 queue_priority: u32,
    }

    /// Creates an event.
    kfd_ioctl_create_event_args: 32 {
        0 event_page_offset: u64,
        8 event_trigger_data: u32,
        12 event_type: u32,
        16 auto_reset: u32,
        20 node_id: u32,
        24 event_id: u32,
        28 event_slot_index: u32,
    }

    /// Destroys an event.
    kfd_ioctl_destroy_event_args: 8 {
        0 event_id: u32,
        4 pad: u32,
    }

    /// Fires a signal event.
    kfd_ioctl_set_event_args: 8 {
        0 event_id: u32,
        4 pad: u32,
    }

    /// Clears a signal event.
    kfd_ioctl_reset_event_args: 8 {
        0 event_id: u32,
        4 pad: u32,
    }

    /// Sleeps until events fire.
    kfd_ioctl_wait_events_args: 24 {
        0 events_ptr: u64,
        8 num_events: u32,
        12 wait_for_all: u32,
        16 timeout: u32,
        20 wait_result: u32,
    }

    /// Sets the base of scratch memory, which gfx9 and later ignore.
    kfd_ioctl_set_scratch_backing_va_args: 16 {
        0 va_addr: u64,
        8 gpu_id: u32,
        12 pad: u32,
    }

    /// A GPU's image tiling modes.
    kfd_ioctl_get_tile_config_args: 40 {
        0 tile_config_ptr: u64,
        8 macro_tile_config_ptr: u64,
        16 num_tile_configs: u32,
        20 num_macro_tile_configs: u32,
        24 gpu_id: u32,
        28 gb_addr_config: u32,
        32 num_banks: u32,
        36 num_ranks: u32,
    }

    /// Installs a GPU's second-level trap handler.
    kfd_ioctl_set_trap_handler_args: 24 {
        0 tba_addr: u64,
        8 tma_addr: u64,
        16 gpu_id: u32,
        20 pad: u32,
    }

    /// Each GPU's address ranges.
    kfd_ioctl_get_process_apertures_new_args: 16 {
        0 kfd_process_device_apertures_ptr: u64,
        8 num_of_nodes: u32,
        12 pad: u32,
    }

    /// Makes a render file's address space this process's on a GPU.
    kfd_ioctl_acquire_vm_args: 8 {
        0 drm_fd: u32,
        4 gpu_id: u32,
    }

    /// Allocates a buffer.
    kfd_ioctl_alloc_memory_of_gpu_args: 40 {
        0 va_addr: u64,
        8 size: u64,
        16 handle: u64,
        24 mmap_offset: u64,
        32 gpu_id: u32,
        36 flags: u32,
    }

    /// Frees a buffer that no GPU maps.
    kfd_ioctl_free_memory_of_gpu_args: 8 {
        0 handle: u64,
    }

    /// Maps a buffer on GPUs.
    kfd_ioctl_map_memory_to_gpu_args: 24 {
        0 handle: u64,
        8 device_ids_array_ptr: u64,
        16 n_devices: u32,
        20 n_success: u32,
    }

    /// Unmaps a buffer from GPUs.
    kfd_ioctl_unmap_memory_from_gpu_args: 24 {
        0 handle: u64,
        8 device_ids_array_ptr: u64,
        16 n_devices: u32,
        20 n_success: u32,
    }

    /// Limits a queue to some compute units.
    kfd_ioctl_set_cu_mask_args: 16 {
        0 queue_id: u32,
        4 num_cu_mask: u32,
        8 cu_mask_ptr: u64,
    }

    /// Describes a dma-buf.
    kfd_ioctl_get_dmabuf_info_args: 32 {
        0 size: u64,
        8 metadata_ptr: u64,
        16 metadata_size: u32,
        20 gpu_id: u32,
        24 flags: u32,
        28 dmabuf_fd: u32,
    }

    /// Makes a buffer of a dma-buf.
    kfd_ioctl_import_dmabuf_args: 24 {
        0 va_addr: u64,
        8 handle: u64,
        16 gpu_id: u32,
        20 dmabuf_fd: u32,
    }

    /// Sets or reads attributes of shared virtual memory; they follow the struct.
    kfd_ioctl_svm_args: 24 {
        0 start_addr: u64,
        8 size: u64,
        16 op: u32,
        20 nattr: u32,
    }

    /// Sets or reads whether page faults are retried.
    kfd_ioctl_set_xnack_mode_args: 4 {
        0 xnack_enabled: i32,
    }

    /// Gives a queue the GPU's global wave sync.
    kfd_ioctl_alloc_queue_gws_args: 16 {
        0 queue_id: u32,
        4 num_gws: u32,
        8 first_gws: u32,
        12 pad: u32,
    }

    /// How much VRAM can still be allocated.
    kfd_ioctl_get_available_memory_args: 16 {
        0 available: u64,
        8 gpu_id: u32,
        12 pad: u32,
    }

    /// Makes a dma-buf of a buffer.
    kfd_ioctl_export_dmabuf_args: 16 {
        0 handle: u64,
        8 flags: u32,
        12 dmabuf_fd: u32,
    }

    /// Asks for queue exceptions to be delivered.
    kfd_ioctl_runtime_enable_args: 16 {
        0 r_debug: u64,
        8 mode_mask: u32,
        12 capabilities_mask: u32,
    }

    /// One GPU's address ranges. Limits are inclusive.
    kfd_process_device_apertures: 56 {
        0 lds_base: u64,
        8 lds_limit: u64,
        16 scratch_base: u64,
        24 scratch_limit: u64,
        32 gpuvm_base: u64,
        40 gpuvm_limit: u64,
        48 gpu_id: u32,
        52 pad: u32,
    }

    /// One attribute of a shared virtual memory range.
    kfd_ioctl_svm_attribute: 8 {
        0 r#type: u32,
        4 value: u32,
    }

    /// Why a page fault happened.
    kfd_memory_exception_failure: 16 {
        0 NotPresent: u32,
        4 ReadOnly: u32,
        8 NoExecute: u32,
        12 imprecise: u32,
    }

    /// What a hardware exception event reports.
    kfd_hsa_hw_exception_data: 16 {
        0 reset_type: u32,
        4 reset_cause: u32,
        8 memory_lost: u32,
        12 gpu_id: u32,
    }

    /// What a memory event reports.
    kfd_hsa_memory_exception_data: 32 {
        0 failure: kfd_memory_exception_failure,
        16 va: u64,
        24 gpu_id: u32,
        28 ErrorType: u32,
    }

    /// One event of a wait. The first field is a union in C; the methods give its other members.
    kfd_event_data: 48 {
        0 memory_exception_data: kfd_hsa_memory_exception_data,
        32 kfd_event_data_ext: u64,
        40 event_id: u32,
        44 pad: u32,
    }

    /// The start of each XCC's wave save area.
    kfd_context_save_area_header: 40 {
        0 wave_state: [u32; 4],
        16 debug_offset: u32,
        20 debug_size: u32,
        24 err_payload_addr: u64,
        32 err_event_id: u32,
        36 reserved1: u32,
    }
}

impl kfd_event_data {
    /// A signal event's age: how often it has fired, plus one. Zero turns ages off.
    pub fn last_event_age(&self) -> u64 {
        bytemuck::must_cast::<_, [u64; 4]>(self.memory_exception_data)[0]
    }

    /// Sets the age that the waiter saw last.
    pub fn set_last_event_age(&mut self, age: u64) {
        self.memory_exception_data = bytemuck::must_cast([age, 0, 0, 0]);
    }

    /// A hardware exception event's report.
    pub fn hw_exception_data(&self) -> kfd_hsa_hw_exception_data {
        bytemuck::must_cast::<_, [kfd_hsa_hw_exception_data; 2]>(self.memory_exception_data)[0]
    }

    /// Sets a hardware exception event's report.
    pub fn set_hw_exception_data(&mut self, data: kfd_hsa_hw_exception_data) {
        self.memory_exception_data = bytemuck::must_cast([data, Default::default()]);
    }
}

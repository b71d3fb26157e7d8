//! Ioctl numbers, each tied to its struct.

use super::args::*;

/// The struct of one ioctl.
pub trait Request: bytemuck::Pod {
    /// The request number: direction, size, `'K'` and the call's index.
    const NUMBER: u32;
    /// The number's C name.
    const NAME: &'static str;
}

macro_rules! requests {
    ($($name:ident = $number:literal => $args:ident,)*) => {
        $(
            #[doc = concat!("The request that takes [`", stringify!($args), "`].")]
            pub const $name: u32 = $number;

            impl Request for $args {
                const NUMBER: u32 = $name;
                const NAME: &'static str = stringify!($name);
            }

            const _: () = assert!(request_size($name) == size_of::<$args>());
        )*

        /// The C name of a request. As in `kfd_ioctl`, only the call's index counts.
        pub fn request_name(request: u32) -> Option<&'static str> {
            [$(($name, stringify!($name))),*]
                .into_iter()
                .find_map(|(number, name)| (number as u8 == request as u8).then_some(name))
        }
    };
}

/// The size of the struct that a request number states.
pub const fn request_size(request: u32) -> usize {
    (request >> 16 & 0x3FFF) as usize
}

requests! {
    AMDKFD_IOC_GET_VERSION = 0x8008_4B01 => kfd_ioctl_get_version_args,
    AMDKFD_IOC_CREATE_QUEUE = 0xC060_4B02 => kfd_ioctl_create_queue_args,
    AMDKFD_IOC_DESTROY_QUEUE = 0xC008_4B03 => kfd_ioctl_destroy_queue_args,
    AMDKFD_IOC_SET_MEMORY_POLICY = 0x4020_4B04 => kfd_ioctl_set_memory_policy_args,
    AMDKFD_IOC_GET_CLOCK_COUNTERS = 0xC028_4B05 => kfd_ioctl_get_clock_counters_args,
    AMDKFD_IOC_UPDATE_QUEUE = 0x4018_4B07 => kfd_ioctl_update_queue_args,
    AMDKFD_IOC_CREATE_EVENT = 0xC020_4B08 => kfd_ioctl_create_event_args,
    AMDKFD_IOC_DESTROY_EVENT = 0x4008_4B09 => kfd_ioctl_destroy_event_args,
    AMDKFD_IOC_SET_EVENT = 0x4008_4B0A => kfd_ioctl_set_event_args,
    AMDKFD_IOC_RESET_EVENT = 0x4008_4B0B => kfd_ioctl_reset_event_args,
    AMDKFD_IOC_WAIT_EVENTS = 0xC018_4B0C => kfd_ioctl_wait_events_args,
    AMDKFD_IOC_SET_SCRATCH_BACKING_VA = 0xC010_4B11 => kfd_ioctl_set_scratch_backing_va_args,
    AMDKFD_IOC_GET_TILE_CONFIG = 0xC028_4B12 => kfd_ioctl_get_tile_config_args,
    AMDKFD_IOC_SET_TRAP_HANDLER = 0x4018_4B13 => kfd_ioctl_set_trap_handler_args,
    AMDKFD_IOC_GET_PROCESS_APERTURES_NEW = 0xC010_4B14 => kfd_ioctl_get_process_apertures_new_args,
    AMDKFD_IOC_ACQUIRE_VM = 0x4008_4B15 => kfd_ioctl_acquire_vm_args,
    AMDKFD_IOC_ALLOC_MEMORY_OF_GPU = 0xC028_4B16 => kfd_ioctl_alloc_memory_of_gpu_args,
    AMDKFD_IOC_FREE_MEMORY_OF_GPU = 0x4008_4B17 => kfd_ioctl_free_memory_of_gpu_args,
    AMDKFD_IOC_MAP_MEMORY_TO_GPU = 0xC018_4B18 => kfd_ioctl_map_memory_to_gpu_args,
    AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU = 0xC018_4B19 => kfd_ioctl_unmap_memory_from_gpu_args,
    AMDKFD_IOC_SET_CU_MASK = 0x4010_4B1A => kfd_ioctl_set_cu_mask_args,
    AMDKFD_IOC_GET_DMABUF_INFO = 0xC020_4B1C => kfd_ioctl_get_dmabuf_info_args,
    AMDKFD_IOC_IMPORT_DMABUF = 0xC018_4B1D => kfd_ioctl_import_dmabuf_args,
    AMDKFD_IOC_ALLOC_QUEUE_GWS = 0xC010_4B1E => kfd_ioctl_alloc_queue_gws_args,
    AMDKFD_IOC_SVM = 0xC018_4B20 => kfd_ioctl_svm_args,
    AMDKFD_IOC_SET_XNACK_MODE = 0xC004_4B21 => kfd_ioctl_set_xnack_mode_args,
    AMDKFD_IOC_AVAILABLE_MEMORY = 0xC010_4B23 => kfd_ioctl_get_available_memory_args,
    AMDKFD_IOC_EXPORT_DMABUF = 0xC010_4B24 => kfd_ioctl_export_dmabuf_args,
    AMDKFD_IOC_RUNTIME_ENABLE = 0xC010_4B25 => kfd_ioctl_runtime_enable_args,
}

//! What ROCr exports and this library does not offer. Programs link with these, and get an error if they call one.

use crate::runtime::Runtime;
use crate::status::{Status, guard};

/// C's calling convention lets a function ignore its arguments.
macro_rules! absent {
    ($($feature:literal: $($name:ident)|+;)*) => {
        export! {$($(
            $name() -> Status {
                guard(stringify!($name), || {
                    Runtime::current().and_then(|_| Err(Status::ERROR.because(concat!("not offered: ", $feature))))
                })
            }
        )+)*}
    };
}

absent! {
    "images that a graphics driver has laid out": hsa_amd_image_create | hsa_amd_image_create_v2;
    "mipmaps": hsa_ext_image_mipmap_array_get_level;
    "the HSAIL finalizer": hsa_ext_program_add_module | hsa_ext_program_create | hsa_ext_program_destroy
        | hsa_ext_program_finalize | hsa_ext_program_get_info | hsa_ext_program_iterate_modules;
    "performance counters": hsa_amd_spm_acquire | hsa_amd_spm_release | hsa_amd_spm_set_dest_buffer;
    "PC sampling": hsa_ven_amd_pcs_create | hsa_ven_amd_pcs_create_from_id | hsa_ven_amd_pcs_destroy
        | hsa_ven_amd_pcs_flush | hsa_ven_amd_pcs_iterate_configuration | hsa_ven_amd_pcs_start
        | hsa_ven_amd_pcs_stop;
    "memory that machines share over a fabric": hsa_amd_vmem_export_fabric_handle | hsa_amd_vmem_import_fabric_handle;
    "semaphores of graphics APIs": hsa_amd_external_semaphore_handle_close | hsa_amd_external_semaphore_handle_open
        | hsa_amd_queue_signal_external_semaphore | hsa_amd_queue_wait_external_semaphore;
}

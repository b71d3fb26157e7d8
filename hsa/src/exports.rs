//! The one list of the library's functions, in the order of the tables in `hsa_api_trace.h`.
//!
//! An exported symbol is a jump through its table's entry, which a tool may overwrite. The library's own calls go
//! straight to the functions.

use std::ffi::{CStr, CString, c_char};
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::agent::{cache::*, info::*, isa::*, *};
use crate::code::{executable::*, object::*, *};
use crate::image::{sampler::*, transfer::*, *};
use crate::memory::svm::*;
use crate::memory::{access::*, batch::*, copy::*, file::*, lock::*, pool::*, share::*};
use crate::memory::{virtual_memory::*, *};
use crate::queue::{described::*, shared::*};
use crate::sharing::Lookup;
use crate::tools::intercept::*;
use crate::{absent::*, event::*, profiling::*, queue::*, runtime::*, signal::*, status::*, system::*};

/// One function of a table.
#[repr(transparent)]
pub struct Entry(AtomicPtr<()>);

impl Entry {
    pub const fn new(function: *const ()) -> Self {
        Self(AtomicPtr::new(function.cast_mut()))
    }

    pub fn get(&self) -> *const () {
        self.0.load(Ordering::Acquire)
    }

    /// # Safety
    /// The function takes and returns what the entry's name says.
    pub unsafe fn set(&self, function: *const ()) {
        self.0.store(function.cast_mut(), Ordering::Release);
    }

    /// # Safety
    /// `F` is the type of a pointer to the function.
    pub unsafe fn function<F>(&self) -> F {
        // SAFETY: the caller vouches for the type.
        unsafe { std::mem::transmute_copy(&self.get()) }
    }
}

/// What every table starts with. Its minor version is its size, so a tool knows which entries it has.
#[repr(C)]
pub struct ApiTableVersion([u32; 4]);

impl ApiTableVersion {
    pub const fn of<Table>(major: u32, step: u32) -> Self {
        Self([major, size_of::<Table>() as u32, step, 0])
    }
}

/// Defines a function that jumps through the entry at an offset of a table. That leaves the arguments and the stack as they are.
#[doc(hidden)]
#[macro_export]
macro_rules! jump {
    ($(#[$($attribute:tt)*])? $name:ident, $table:path, $offset:expr) => {
        #[unsafe(naked)]
        $(#[$($attribute)*])?
        pub(crate) extern "C" fn $name() {
            // No call passes anything in r11.
            std::arch::naked_asm!(
                "mov r11, qword ptr [rip + {table}@GOTPCREL]",
                "jmp qword ptr [r11 + {offset}]",
                table = sym $table,
                offset = const $offset,
            )
        }
    };
}

/// Declares the tables. After a bar comes the name that HSA 1.0 had for the same entry.
macro_rules! tables {
    ($($table:ident: $type:ident ($major_name:ident = $major:literal, $step_name:ident = $step:literal) {
        $($(#[$mark:ident])? $name:ident $(| $old_name:ident)?,)*
    })*) => {
        $(
            #[repr(C)]
            pub struct $type {
                version: ApiTableVersion,
                $(pub $name: Entry,)*
            }

            pub static $table: $type = $type {
                version: ApiTableVersion::of::<$type>($major, $step),
                $($name: Entry::new($name as _),)*
            };
        )*

        /// Takes out whatever tools have put into the tables.
        pub fn restore() {
            // SAFETY: each entry gets the function of its name.
            unsafe { $($($table.$name.set($name as _);)*)* }
        }

        /// Gives another macro each entry, with the names that it is exported under.
        #[doc(hidden)]
        #[macro_export]
        macro_rules! with_entries {
            ($user:ident) => {
                $user! { $($([$(#[$mark])? $table $type $name: $name $($old_name)?])*)* }
            };
        }

        mod jumps {
            $($(jump!($name, super::$table, std::mem::offset_of!(super::$type, $name));)*)*
        }

        /// Every name, with the function that a library should export for it.
        pub(crate) fn all() -> &'static [(&'static str, *const ())] {
            &[$($((stringify!($name), jumps::$name as _), $((stringify!($old_name), jumps::$name as _),)?)*)*]
        }

        pub static ENTRIES: &[(&str, &Entry)] = &[$($((stringify!($name), &$table.$name),)*)*];
    };
}

/// The function that a library should export for a name, or null.
///
/// # Safety
/// The name is a whole string.
pub unsafe extern "C" fn find(name: *const c_char) -> *const () {
    // SAFETY: the caller's promise.
    let wanted = unsafe { CStr::from_ptr(name) }.to_bytes();
    all()
        .iter()
        .find(|(name, _)| name.as_bytes() == wanted)
        .map_or(std::ptr::null(), |(_, function)| *function)
}

/// Sets every entry to the function that `find` gives for its name. If one is lacking it sets none, and says so.
///
/// # Safety
/// Those are the functions of their names, and no handle of the present ones is in use.
pub unsafe fn replace_all(entries: &[(&str, &Entry)], find: Lookup) -> bool {
    let function_for = |(name, _): &(&str, _)| {
        let name = CString::new(*name).ok()?;
        // SAFETY: the name is a whole string.
        Some(unsafe { find(name.as_ptr()) }).filter(|function| !function.is_null())
    };
    let Some(functions) = entries.iter().map(function_for).collect::<Option<Vec<_>>>() else { return false };
    // SAFETY: the caller's promise.
    entries.iter().zip(functions).for_each(|((_, entry), function)| unsafe { entry.set(function) });
    true
}

tables! {
    CORE: CoreApiTable (
        HSA_CORE_API_TABLE_MAJOR_VERSION = 2, HSA_CORE_API_TABLE_STEP_VERSION = 0
    ) {
        hsa_init, hsa_shut_down, hsa_system_get_info, hsa_system_extension_supported,
        hsa_system_get_extension_table, hsa_iterate_agents, hsa_agent_get_info, hsa_queue_create,
        hsa_soft_queue_create, hsa_queue_destroy, hsa_queue_inactivate,
        hsa_queue_load_read_index_scacquire | hsa_queue_load_read_index_acquire,
        hsa_queue_load_read_index_relaxed,
        hsa_queue_load_write_index_scacquire | hsa_queue_load_write_index_acquire,
        hsa_queue_load_write_index_relaxed, hsa_queue_store_write_index_relaxed,
        hsa_queue_store_write_index_screlease | hsa_queue_store_write_index_release,
        hsa_queue_cas_write_index_scacq_screl | hsa_queue_cas_write_index_acq_rel,
        hsa_queue_cas_write_index_scacquire | hsa_queue_cas_write_index_acquire,
        hsa_queue_cas_write_index_relaxed,
        hsa_queue_cas_write_index_screlease | hsa_queue_cas_write_index_release,
        hsa_queue_add_write_index_scacq_screl | hsa_queue_add_write_index_acq_rel,
        hsa_queue_add_write_index_scacquire | hsa_queue_add_write_index_acquire,
        hsa_queue_add_write_index_relaxed,
        hsa_queue_add_write_index_screlease | hsa_queue_add_write_index_release,
        hsa_queue_store_read_index_relaxed,
        hsa_queue_store_read_index_screlease | hsa_queue_store_read_index_release, hsa_agent_iterate_regions,
        hsa_region_get_info, hsa_agent_get_exception_policies, hsa_agent_extension_supported,
        hsa_memory_register, hsa_memory_deregister, hsa_memory_allocate, hsa_memory_free, hsa_memory_copy,
        hsa_memory_assign_agent, hsa_signal_create, hsa_signal_destroy, hsa_signal_load_relaxed,
        hsa_signal_load_scacquire | hsa_signal_load_acquire, hsa_signal_store_relaxed,
        hsa_signal_store_screlease | hsa_signal_store_release, hsa_signal_wait_relaxed,
        hsa_signal_wait_scacquire | hsa_signal_wait_acquire, hsa_signal_and_relaxed,
        hsa_signal_and_scacquire | hsa_signal_and_acquire, hsa_signal_and_screlease | hsa_signal_and_release,
        hsa_signal_and_scacq_screl | hsa_signal_and_acq_rel, hsa_signal_or_relaxed,
        hsa_signal_or_scacquire | hsa_signal_or_acquire, hsa_signal_or_screlease | hsa_signal_or_release,
        hsa_signal_or_scacq_screl | hsa_signal_or_acq_rel, hsa_signal_xor_relaxed,
        hsa_signal_xor_scacquire | hsa_signal_xor_acquire, hsa_signal_xor_screlease | hsa_signal_xor_release,
        hsa_signal_xor_scacq_screl | hsa_signal_xor_acq_rel, hsa_signal_exchange_relaxed,
        hsa_signal_exchange_scacquire | hsa_signal_exchange_acquire,
        hsa_signal_exchange_screlease | hsa_signal_exchange_release,
        hsa_signal_exchange_scacq_screl | hsa_signal_exchange_acq_rel, hsa_signal_add_relaxed,
        hsa_signal_add_scacquire | hsa_signal_add_acquire, hsa_signal_add_screlease | hsa_signal_add_release,
        hsa_signal_add_scacq_screl | hsa_signal_add_acq_rel, hsa_signal_subtract_relaxed,
        hsa_signal_subtract_scacquire | hsa_signal_subtract_acquire,
        hsa_signal_subtract_screlease | hsa_signal_subtract_release,
        hsa_signal_subtract_scacq_screl | hsa_signal_subtract_acq_rel, hsa_signal_cas_relaxed,
        hsa_signal_cas_scacquire | hsa_signal_cas_acquire, hsa_signal_cas_screlease | hsa_signal_cas_release,
        hsa_signal_cas_scacq_screl | hsa_signal_cas_acq_rel, hsa_isa_from_name, hsa_isa_get_info,
        hsa_isa_compatible, hsa_code_object_serialize, hsa_code_object_deserialize, hsa_code_object_destroy,
        hsa_code_object_get_info, hsa_code_object_get_symbol, hsa_code_symbol_get_info,
        hsa_code_object_iterate_symbols, hsa_executable_create, hsa_executable_destroy,
        hsa_executable_load_code_object, hsa_executable_freeze, hsa_executable_get_info,
        hsa_executable_global_variable_define, hsa_executable_agent_global_variable_define,
        hsa_executable_readonly_variable_define, hsa_executable_validate, hsa_executable_get_symbol,
        hsa_executable_symbol_get_info, hsa_executable_iterate_symbols, hsa_status_string,
        hsa_extension_get_name, hsa_system_major_extension_supported, hsa_system_get_major_extension_table,
        hsa_agent_major_extension_supported, hsa_cache_get_info, hsa_agent_iterate_caches,
        hsa_signal_silent_store_relaxed, hsa_signal_silent_store_screlease, hsa_signal_group_create,
        hsa_signal_group_destroy, hsa_signal_group_wait_any_scacquire, hsa_signal_group_wait_any_relaxed,
        hsa_agent_iterate_isas, hsa_isa_get_info_alt, hsa_isa_get_exception_policies,
        hsa_isa_get_round_method, hsa_wavefront_get_info, hsa_isa_iterate_wavefronts,
        hsa_code_object_get_symbol_from_name, hsa_code_object_reader_create_from_file,
        hsa_code_object_reader_create_from_memory, hsa_code_object_reader_destroy, hsa_executable_create_alt,
        hsa_executable_load_program_code_object, hsa_executable_load_agent_code_object,
        hsa_executable_validate_alt, hsa_executable_get_symbol_by_name, hsa_executable_iterate_agent_symbols,
        hsa_executable_iterate_program_symbols,
    }
    AMD: AmdExtTable (
        HSA_AMD_EXT_API_TABLE_MAJOR_VERSION = 2, HSA_AMD_EXT_API_TABLE_STEP_VERSION = 8
    ) {
        hsa_amd_coherency_get_type, hsa_amd_coherency_set_type, hsa_amd_profiling_set_profiler_enabled,
        hsa_amd_profiling_async_copy_enable, hsa_amd_profiling_get_dispatch_time,
        hsa_amd_profiling_get_async_copy_time, hsa_amd_profiling_convert_tick_to_system_domain,
        hsa_amd_signal_async_handler, hsa_amd_async_function, hsa_amd_signal_wait_any,
        hsa_amd_queue_cu_set_mask, hsa_amd_memory_pool_get_info, hsa_amd_agent_iterate_memory_pools,
        hsa_amd_memory_pool_allocate, hsa_amd_memory_pool_free, hsa_amd_memory_async_copy,
        hsa_amd_memory_async_copy_on_engine, hsa_amd_memory_copy_engine_status,
        hsa_amd_agent_memory_pool_get_info, hsa_amd_agents_allow_access, hsa_amd_memory_pool_can_migrate,
        hsa_amd_memory_migrate, hsa_amd_memory_lock, hsa_amd_memory_unlock, hsa_amd_memory_fill,
        hsa_amd_interop_map_buffer, hsa_amd_interop_unmap_buffer, hsa_amd_image_create, hsa_amd_pointer_info,
        hsa_amd_pointer_info_set_userdata, hsa_amd_ipc_memory_create, hsa_amd_ipc_memory_attach,
        hsa_amd_ipc_memory_detach, hsa_amd_signal_create, hsa_amd_ipc_signal_create,
        hsa_amd_ipc_signal_attach, hsa_amd_register_system_event_handler,
        #[unexported] hsa_amd_queue_intercept_create, #[unexported] hsa_amd_queue_intercept_register,
        hsa_amd_queue_set_priority, hsa_amd_memory_async_copy_rect,
        #[unexported] hsa_amd_runtime_queue_create_register, hsa_amd_memory_lock_to_pool,
        hsa_amd_register_deallocation_callback, hsa_amd_deregister_deallocation_callback,
        hsa_amd_signal_value_pointer, hsa_amd_svm_attributes_set, hsa_amd_svm_attributes_get,
        hsa_amd_svm_prefetch_async, hsa_amd_spm_acquire, hsa_amd_spm_release, hsa_amd_spm_set_dest_buffer,
        hsa_amd_queue_cu_get_mask, hsa_amd_portable_export_dmabuf, hsa_amd_portable_close_dmabuf,
        hsa_amd_vmem_address_reserve, hsa_amd_vmem_address_free, hsa_amd_vmem_handle_create,
        hsa_amd_vmem_handle_release, hsa_amd_vmem_map, hsa_amd_vmem_unmap, hsa_amd_vmem_set_access,
        hsa_amd_vmem_get_access, hsa_amd_vmem_export_shareable_handle, hsa_amd_vmem_import_shareable_handle,
        hsa_amd_vmem_retain_alloc_handle, hsa_amd_vmem_get_alloc_properties_from_handle,
        hsa_amd_agent_set_async_scratch_limit, hsa_amd_queue_get_info, hsa_amd_vmem_address_reserve_align,
        hsa_amd_enable_logging, hsa_amd_signal_wait_all, hsa_amd_memory_get_preferred_copy_engine,
        hsa_amd_portable_export_dmabuf_v2, hsa_amd_ais_file_write, hsa_amd_ais_file_read,
    }
    FINALIZER: FinalizerExtTable (
        HSA_FINALIZER_API_TABLE_MAJOR_VERSION = 2, HSA_FINALIZER_API_TABLE_STEP_VERSION = 0
    ) {
        hsa_ext_program_create, hsa_ext_program_destroy, hsa_ext_program_add_module,
        hsa_ext_program_iterate_modules, hsa_ext_program_get_info, hsa_ext_program_finalize,
    }
    IMAGES: ImageExtTable (
        HSA_IMAGE_API_TABLE_MAJOR_VERSION = 2, HSA_IMAGE_API_TABLE_STEP_VERSION = 1
    ) {
        hsa_ext_image_get_capability, hsa_ext_image_data_get_info, hsa_ext_image_create, hsa_ext_image_import,
        hsa_ext_image_export, hsa_ext_image_copy, hsa_ext_image_clear, hsa_ext_image_destroy,
        hsa_ext_sampler_create, hsa_ext_sampler_destroy, hsa_ext_image_get_capability_with_layout,
        hsa_ext_image_data_get_info_with_layout, hsa_ext_image_create_with_layout, hsa_ext_sampler_create_v2,
    }
    PC_SAMPLING: PcSamplingExtTable (
        HSA_PC_SAMPLING_API_TABLE_MAJOR_VERSION = 1, HSA_PC_SAMPLING_API_TABLE_STEP_VERSION = 0
    ) {
        hsa_ven_amd_pcs_iterate_configuration, hsa_ven_amd_pcs_create, hsa_ven_amd_pcs_create_from_id,
        hsa_ven_amd_pcs_destroy, hsa_ven_amd_pcs_start, hsa_ven_amd_pcs_stop, hsa_ven_amd_pcs_flush,
    }
    // No table of ROCr 7.2 has these, so no tool sees them.
    UNSEEN: UnseenFunctions (MAJOR = 0, STEP = 0) {
        hsa_amd_counted_queue_acquire, hsa_amd_counted_queue_release, hsa_amd_queue_create,
        hsa_amd_external_semaphore_handle_close, hsa_amd_external_semaphore_handle_open,
        hsa_amd_image_create_v2, hsa_amd_image_get_info_max_dim, hsa_amd_interop_map_buffer_with_size,
        hsa_amd_memory_async_batch_copy, hsa_amd_queue_signal_external_semaphore,
        hsa_amd_queue_wait_external_semaphore, hsa_amd_svm_discard_batch_async,
        hsa_amd_vmem_export_fabric_handle, hsa_amd_vmem_import_fabric_handle, hsa_ext_image_create_v2,
        hsa_ext_image_data_get_info_v2, hsa_ext_image_destroy_v2, hsa_ext_image_mipmap_array_get_level,
    }
}

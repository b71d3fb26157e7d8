//! `libaqlrt_c`: the functions of `aqlrt-c-api` under their names in `include/aqlrt.h`.
//!
//! The driver serves one runtime in a process. So if HSA has started on aqlrt's drop-in library before this one is loaded,
//! every call goes to that library's copy of the functions.
#![allow(unsafe_code, reason = "it only exports symbols")]

use aqlrt_rocm::exports::{Entry, replace_all};
use aqlrt_rocm::sharing::hsa_libraries;

macro_rules! symbols {
    ($($(#[$condition:meta])? $name:ident,)*) => {
        #[repr(C)]
        struct Table {
            $($name: Entry,)*
        }

        static TABLE: Table = Table { $($name: Entry::new(aqlrt_c_api::$name as _),)* };
        static ENTRIES: &[(&str, &Entry)] = &[$((stringify!($name), &TABLE.$name),)*];

        $(aqlrt_rocm::jump!(#[unsafe(no_mangle)] $name, TABLE, std::mem::offset_of!(Table, $name));)*
    };
}

aqlrt_c_api::with_functions!(symbols);

/// Runs when the library is loaded, before any call, because one copy of the runtime cannot use another's handles.
extern "C" fn join_a_running_copy() {
    // SAFETY: `find_c_function` returns the function that has the given name, and no handle has been made yet.
    hsa_libraries().iter().flatten().any(|offer| unsafe { replace_all(ENTRIES, offer.find_c_function) });
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = join_a_running_copy;

//! `libhsa-runtime64.so.1`: the functions of `aqlrt-rocm` under ROCr's names and symbol version.
//!
//! The driver serves one runtime in a process. So if the C library or the Python package is loaded when HSA starts, this
//! library passes every call on to that one's runtime. If the C library comes later, it passes its calls on to this one's.
#![allow(unsafe_code, reason = "it only exports symbols")]

use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

use aqlrt_rocm::exports::{self, CORE};
use aqlrt_rocm::sharing::{self, Cooperation, Lookup};

/// Whose runtime serves this library's callers.
#[derive(Clone, Copy, PartialEq)]
enum Server {
    Undecided,
    Own,
    /// The one whose `hsa_init` has this address.
    Other(usize),
}

static SERVER: Mutex<Server> = Mutex::new(Server::Undecided);

fn server() -> std::sync::MutexGuard<'static, Server> {
    SERVER.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

macro_rules! versioned {
    ($name:ident) => {
        std::arch::global_asm!(concat!(".symver ", stringify!($name), ", ", stringify!($name), "@@@ROCR_1"));
    };
}

macro_rules! symbol {
    ($table:ident $type:ident $entry:ident hsa_init) => {};
    ($table:ident $type:ident $entry:ident hsa_system_get_major_extension_table) => {};
    ($table:ident $type:ident $entry:ident $name:ident) => {
        aqlrt_rocm::jump!(
            #[unsafe(no_mangle)]
            $name,
            exports::$table,
            std::mem::offset_of!(exports::$type, $entry)
        );
        versioned!($name);
    };
}

macro_rules! symbols {
    (@entry #[unexported] $($rest:tt)*) => {};
    (@entry $table:ident $type:ident $entry:ident: $($name:ident)+) => { $(symbol!($table $type $entry $name);)+ };
    ($([$($entry:tt)*])*) => { $(symbols!(@entry $($entry)*);)* };
}

aqlrt_rocm::with_entries!(symbols);

#[unsafe(no_mangle)]
extern "C" fn hsa_init() -> u32 {
    aqlrt_rocm::R_DEBUG.get_or_init(|| &_amdgpu_r_debug);
    if *server() == Server::Undecided {
        sharing::ask_for_a_server();
        let mut server = server();
        if *server == Server::Undecided {
            *server = Server::Own;
        }
    }
    // SAFETY: the entry is this function.
    unsafe { CORE.hsa_init.function::<extern "C" fn() -> u32>()() }
}
versioned!(hsa_init);

/// Unlike HSA's extensions, that for other copies of aqlrt can be had before `hsa_init`.
#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_system_get_major_extension_table(
    extension: u16,
    major: u16,
    length: usize,
    table: *mut c_void,
) -> u32 {
    if (extension, major, length) == Cooperation::REQUEST && !table.is_null() {
        // SAFETY: the caller has room for as many bytes as it says.
        unsafe { table.cast::<Cooperation>().write(Cooperation { redirect, find_c_function }) };
        return 0;
    }
    // SAFETY: the entry is this function.
    unsafe {
        CORE.hsa_system_get_major_extension_table.function::<sharing::GetTable>()(
            extension, major, length, table,
        )
    }
}
versioned!(hsa_system_get_major_extension_table);

unsafe extern "C" fn redirect(find: Lookup) -> bool {
    // SAFETY: the name is a whole string.
    let start = |find: Lookup| unsafe { find(c"hsa_init".as_ptr()) }.addr();
    let (mut server, is_own) = (server(), start(find) == start(exports::find));
    let wanted = if is_own { Server::Own } else { Server::Other(start(find)) };
    // SAFETY: the caller gives the functions of the names, and no call has reached this library's runtime.
    if *server == Server::Undecided && (is_own || unsafe { exports::replace_all(exports::ENTRIES, find) }) {
        *server = wanted;
    }
    *server == wanted
}

unsafe extern "C" fn find_c_function(name: *const std::ffi::c_char) -> *const () {
    // SAFETY: the caller gives a whole string.
    if *server() == Server::Own { unsafe { aqlrt_c_api::find(name) } } else { std::ptr::null() }
}

/// A debugger's `struct r_debug`. Until this library's runtime opens a GPU, its version is 0, which means no list of code.
#[unsafe(no_mangle)]
static _amdgpu_r_debug: [AtomicU64; 5] = [const { AtomicU64::new(0) }; 5];
versioned!(_amdgpu_r_debug);

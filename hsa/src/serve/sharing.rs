//! How copies of aqlrt in one process agree on one runtime. They may be of different versions, so only C's types and the
//! two C APIs pass between them.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use super::loaded::definitions;
use crate::exports;

/// Gives the function of a name, or null.
pub type Lookup = unsafe extern "C" fn(name: *const c_char) -> *const ();

/// `hsa_system_get_major_extension_table`.
pub type GetTable = unsafe extern "C" fn(u16, u16, usize, *mut c_void) -> u32;

/// What the drop-in library offers to other copies, as an extension of HSA that AMD's runtime refuses.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Cooperation {
    /// Has it pass all its calls on, unless it has started. It says whether those functions now serve its callers.
    pub redirect: unsafe extern "C" fn(Lookup) -> bool,
    /// Gives a function of the C API on the library's own runtime, if HSA has started on that.
    pub find_c_function: Lookup,
}

impl Cooperation {
    /// The extension's number, its version and its size.
    pub const REQUEST: (u16, u16, usize) = (0xA917, 1, size_of::<Self>());
}

/// The HSA libraries that are loaded, each with its offer if it is ours.
pub fn hsa_libraries() -> Vec<Option<Cooperation>> {
    let offers = definitions(c"hsa_system_get_major_extension_table", "hsa").map(|definition| {
        let ((extension, major, size), mut offer) =
            (Cooperation::REQUEST, MaybeUninit::<Cooperation>::uninit());
        // SAFETY: HSA gives the function this type, and it has filled the table if it succeeds.
        unsafe {
            let status = definition.function::<GetTable>()(extension, major, size, offer.as_mut_ptr().cast());
            (status == 0).then(|| offer.assume_init())
        }
    });
    offers.collect()
}

/// Has those that are ours pass their calls on to this copy. It says whether there are any, and all do.
pub fn redirect(libraries: &[Option<Cooperation>]) -> bool {
    let mut ours = libraries.iter().flatten().peekable();
    // SAFETY: `find` gives the functions of their names.
    ours.peek().is_some() && ours.all(|offer| unsafe { (offer.redirect)(exports::find) })
}

/// For the drop-in library as it starts. A C library or Python package that is loaded then redirects it.
pub fn ask_for_a_server() {
    if let Some(definition) = definitions(c"aqlrt_serve_hip", "aqlrt").next() {
        // SAFETY: `aqlrt.h` gives the function this type. If it fails, the caller's own runtime serves.
        unsafe { definition.function::<extern "C" fn() -> u32>()() };
    }
}

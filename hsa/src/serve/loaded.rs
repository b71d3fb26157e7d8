//! Symbols of the libraries that the process has loaded, also those that are kept out of its global scope.

use std::ffi::{CStr, CString, c_int, c_void};

/// A symbol, and the library that has it. That library then stays loaded.
pub struct Definition {
    /// Where it is.
    pub address: *const (),
    /// The path by which the library was loaded.
    pub library: CString,
}

/// The path of each, in the order of loading.
fn libraries() -> Vec<CString> {
    extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, names: *mut c_void) -> c_int {
        // SAFETY: libc describes a library, and `names` is the list below.
        unsafe { (*names.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).into()) };
        0
    }
    let mut names = Vec::<CString>::new();
    // SAFETY: the list outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut names).cast()) };
    names
}

/// Each definition of a symbol by a library with this word in its path.
pub fn definitions(symbol: &CStr, word: &str) -> impl Iterator<Item = Definition> {
    let candidates = libraries().into_iter().filter(move |path| path.to_string_lossy().contains(word));
    // SAFETY: nothing is loaded, and the strings are whole.
    candidates.filter_map(move |library| unsafe {
        let handle = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD).as_mut()?;
        let address = libc::dlsym(handle, symbol.as_ptr());
        // A library also finds the symbols of those that it needs.
        let mut owner: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(address, &mut owner) != 0 && CStr::from_ptr(owner.dli_fname) == &*library {
            return Some(Definition { address: address.cast(), library });
        }
        libc::dlclose(handle);
        None
    })
}

impl Definition {
    /// # Safety
    /// `F` is the type of a pointer to the function.
    pub unsafe fn function<F>(&self) -> F {
        // SAFETY: the caller vouches for the type.
        unsafe { std::mem::transmute_copy(&self.address) }
    }
}

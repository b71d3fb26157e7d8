//! Finding the libraries of tools.

use std::ffi::{CStr, CString};

use crate::loaded::definitions;

/// It is never closed, since the program may still be inside one of its functions.
pub struct Library {
    pub name: CString,
    handle: usize,
}

/// The items of `HSA_TOOLS_LIB`. Spaces part them, except within double quotes or after a backslash.
pub fn names(list: &[u8]) -> Vec<CString> {
    let (mut names, mut name, mut is_quoted) = (Vec::new(), Vec::new(), false);
    let mut bytes = list.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => name.extend(bytes.next()),
            b'"' => is_quoted = !is_quoted,
            b' ' if !is_quoted => names.push(std::mem::take(&mut name)),
            _ => name.push(byte),
        }
    }
    names.push(name);
    names.into_iter().filter(|name| !name.is_empty()).filter_map(|name| CString::new(name).ok()).collect()
}

impl Library {
    pub fn open(name: &CStr) -> Result<Self, String> {
        // SAFETY: the user has asked for this library's code to run.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY) };
        if handle.is_null() {
            // SAFETY: after a failure it gives a string, which lasts until this thread's next such call.
            return Err(unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy().into());
        }
        Ok(Self { name: name.into(), handle: handle as usize })
    }

    /// The libraries in the process that define `HSA_AMD_TOOL_PRIORITY`, by its value. ROCm's tracer is found so.
    pub fn marked_as_tools() -> Vec<Self> {
        let mut marked: Vec<_> = definitions(c"HSA_AMD_TOOL_PRIORITY", "").collect();
        // SAFETY: a tool's symbol of this name is a `uint32_t`.
        marked.sort_by_key(|symbol| unsafe { *symbol.address.cast::<u32>() });
        marked.iter().filter_map(|symbol| Self::open(&symbol.library).ok()).collect()
    }

    /// The same for every name of one library.
    pub fn identity(&self) -> usize {
        self.handle
    }

    /// # Safety
    /// `F` is the type of a pointer to the function.
    pub unsafe fn function<F>(&self, name: &CStr) -> Option<F> {
        // SAFETY: the library is open, and the caller vouches for the type.
        unsafe {
            let address = libc::dlsym(self.handle as _, name.as_ptr());
            (!address.is_null()).then(|| std::mem::transmute_copy(&address))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_may_be_quoted_or_escaped() {
        let found = names(br#"a.so  "/my tools/b.so" c\ d.so e\"f.so\"#);
        assert_eq!(found, [c"a.so", c"/my tools/b.so", c"c d.so", c"e\"f.so"].map(CString::from));
    }
}

//! From C's pointers to Rust's references, with an error for null.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;

use aqlrt::{Error, Result};

/// The value behind the pointer parameter `name`.
pub fn required<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| Error::InvalidArgument(format!("`{name}` is NULL")))
}

/// Stores the result of `make`, which is not called if there is nowhere to put it.
pub fn give<T>(out: Option<&mut MaybeUninit<T>>, make: impl FnOnce() -> Result<T>) -> Result<()> {
    required(out, "out")?.write(make()?);
    Ok(())
}

/// # Safety
/// `text` is null or a string that outlives the result.
pub unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<Cow<'a, str>> {
    required((!text.is_null()).then_some(()), name)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(text) }.to_string_lossy())
}

/// # Safety
/// `data` is null or has `size` bytes that nothing changes while the result lives.
pub unsafe fn bytes<'a>(data: *const c_void, size: usize) -> Result<&'a [u8]> {
    // SAFETY: the caller's promise.
    Ok(if has_bytes(data, size)? { unsafe { std::slice::from_raw_parts(data.cast(), size) } } else { &[] })
}

/// # Safety
/// `data` is null or has `size` bytes that nothing else uses while the result lives.
pub unsafe fn zeroed_bytes<'a>(data: *mut c_void, size: usize) -> Result<&'a mut [u8]> {
    if !has_bytes(data, size)? {
        return Ok(&mut []);
    }
    // SAFETY: the caller's promise. The bytes may be uninitialised, so they are set before they are borrowed.
    unsafe {
        data.cast::<u8>().write_bytes(0, size);
        Ok(std::slice::from_raw_parts_mut(data.cast(), size))
    }
}

fn has_bytes(data: *const c_void, size: usize) -> Result<bool> {
    if size > isize::MAX as usize {
        return Err(Error::InvalidArgument(format!("a size of {size} bytes is too large; was it negative?")));
    }
    required((size == 0 || !data.is_null()).then_some(size > 0), "data")
}

/// A range whose overflow is left for the bounds check to report.
pub fn range(offset: usize, size: usize) -> Range<usize> {
    offset..offset.saturating_add(size)
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// The item at `index`, or an error that says how many there are.
pub fn at<'a, T>(items: &'a [T], index: usize, kind: &str) -> Result<&'a T> {
    let beyond = || Error::InvalidArgument(format!("there is no {kind} {index}; there are {}", items.len()));
    items.get(index).ok_or_else(beyond)
}

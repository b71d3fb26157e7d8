//! Reads the bytes of a small Python object, such as a NumPy scalar, without allocating.
#![allow(unsafe_code)]

use pyo3::ffi;
use pyo3::prelude::*;

/// Calls `read` with the bytes of an immutable object that has the buffer protocol.
pub fn with_bytes<R>(object: &Bound<'_, PyAny>, read: impl FnOnce(&[u8]) -> R) -> PyResult<R> {
    let mut view = ffi::Py_buffer::new();
    // SAFETY: this thread holds the GIL. A simple buffer is `len` contiguous bytes, which stay valid until its release.
    unsafe {
        if ffi::PyObject_GetBuffer(object.as_ptr(), &raw mut view, ffi::PyBUF_SIMPLE) != 0 {
            return Err(PyErr::fetch(object.py()));
        }
        let result = read(match view.len {
            ..=0 => &[],
            len => std::slice::from_raw_parts(view.buf.cast(), len.unsigned_abs()),
        });
        ffi::PyBuffer_Release(&raw mut view);
        Ok(result)
    }
}

//! DLPack's capsules, in both directions. The layouts are those of `dlpack.h`, version 1.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::sync::Arc;

use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;

use crate::blocking::blocking;
use crate::device::Device;
use crate::error::Raise;
use crate::hip::{DEFAULT_STREAM, Hip, HipStream};
use crate::memory::{Memory, Place, Span};

const ROCM: i32 = 10;
const ROCM_HOST: i32 = 11;
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

#[repr(C)]
struct Tensor {
    data: u64,
    device: [i32; 2],
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements, or null for C's order.
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Unversioned {
    tensor: Tensor,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    tensor: Tensor,
}

/// One of the two kinds of managed tensor.
trait Managed: Sized + 'static {
    /// The name of its capsule, before and after a consumer has taken it.
    const NAMES: [&CStr; 2];

    fn new(tensor: Tensor, context: *mut c_void, flags: u64) -> Self;

    /// It gives nothing for a DLPack version that has a different layout.
    fn contents(&self) -> Option<(&Tensor, u64)>;

    fn manager(&self) -> (*mut c_void, Option<unsafe extern "C" fn(*mut Self)>);
}

impl Managed for Unversioned {
    const NAMES: [&CStr; 2] = [c"dltensor", c"used_dltensor"];

    fn new(tensor: Tensor, context: *mut c_void, _: u64) -> Self {
        Self { tensor, context, deleter: Some(delete::<Self>) }
    }

    fn contents(&self) -> Option<(&Tensor, u64)> {
        Some((&self.tensor, 0))
    }

    fn manager(&self) -> (*mut c_void, Option<unsafe extern "C" fn(*mut Self)>) {
        (self.context, self.deleter)
    }
}

impl Managed for Versioned {
    const NAMES: [&CStr; 2] = [c"dltensor_versioned", c"used_dltensor_versioned"];

    fn new(tensor: Tensor, context: *mut c_void, flags: u64) -> Self {
        Self { version: [1, 0], context, deleter: Some(delete::<Self>), flags, tensor }
    }

    fn contents(&self) -> Option<(&Tensor, u64)> {
        (self.version[0] == 1).then_some((&self.tensor, self.flags))
    }

    fn manager(&self) -> (*mut c_void, Option<unsafe extern "C" fn(*mut Self)>) {
        (self.context, self.deleter)
    }
}

/// The shape, the strides in elements, and the type's code and bits.
type Layout = (Vec<i64>, Vec<i64>, u8, u8);

/// What an exported tensor keeps alive.
struct Export {
    span: Span,
    stream: HipStream,
    layout: Layout,
}

/// The contexts of all live exported tensors, so that one is recognised when it is imported again.
static EXPORTS: parking_lot::Mutex<std::collections::BTreeSet<usize>> =
    parking_lot::Mutex::new(std::collections::BTreeSet::new());

unsafe extern "C" fn delete<M: Managed>(managed: *mut M) {
    // SAFETY: both boxes are from `capsule`, and a tensor is deleted once.
    let export = unsafe { Box::from_raw(Box::from_raw(managed).manager().0.cast::<Export>()) };
    EXPORTS.lock().remove(&(&raw const *export).addr());
    export.span.memory.unshare(export.stream);
}

fn capsule<M: Managed>(
    py: Python<'_>,
    export: Export,
    device: [i32; 2],
    flags: u64,
) -> PyResult<Bound<'_, PyAny>> {
    unsafe extern "C" fn destroy<M: Managed>(capsule: *mut ffi::PyObject) {
        // SAFETY: a consumer renames the capsule, so one with its original name still owns the box that is made below.
        unsafe {
            if ffi::PyCapsule_IsValid(capsule, M::NAMES[0].as_ptr()) != 0 {
                delete::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAMES[0].as_ptr()).cast());
            }
        }
    }
    let (Export { span, layout: (shape, strides, code, bits), .. }, lanes) = (&export, 1);
    let data = match span.memory.place {
        Place::Device(_) => span.view().address(),
        Place::Host(_, address) => (address + span.offset) as u64,
    };
    let (ndim, shape, strides) = (shape.len() as i32, shape.as_ptr(), strides.as_ptr());
    let tensor =
        Tensor { data, device, ndim, code: *code, bits: *bits, lanes, shape, strides, byte_offset: 0 };
    span.memory.share(export.stream);
    let context = Box::into_raw(Box::new(export));
    EXPORTS.lock().insert(context.addr());
    let managed = Box::into_raw(Box::new(M::new(tensor, context.cast(), flags)));
    // SAFETY: the name is static, and the call gives a new reference or null.
    unsafe {
        Bound::from_owned_ptr_or_err(
            py,
            ffi::PyCapsule_New(managed.cast(), M::NAMES[0].as_ptr(), Some(destroy::<M>)),
        )
    }
}

fn buffer_error(error: aqlrt::Error) -> PyErr {
    PyBufferError::new_err(error.to_string())
}

/// DLPack's type and number for the device of some memory.
#[pyfunction]
pub fn dlpack_device(py: Python<'_>, span: &Span) -> (i32, i32) {
    let Memory { place, device, .. } = &*span.memory;
    let hip = py.detach(|| Hip::serving(device).ok().flatten());
    match place {
        Place::Host(..) => (ROCM_HOST, 0),
        Place::Device(_) => (ROCM, hip.map_or(device.gpu.index() as i32, |hip| hip.ordinal)),
    }
}

/// A capsule for some memory, once the work on it has finished.
#[pyfunction]
pub fn to_dlpack<'py>(
    py: Python<'py>,
    span: &Span,
    layout: Layout,
    stream: HipStream,
    is_versioned: bool,
    is_copied: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let memory = &span.memory;
    if let Place::Device(_) = memory.place {
        py.detach(|| Hip::serving(&memory.device).map(drop)).map_err(buffer_error)?;
    }
    if !span.is_writable && !is_versioned {
        return Err(PyBufferError::new_err(
            "this buffer is read-only, which the consumer's DLPack version cannot express; pass a copy",
        ));
    }
    blocking(py, || {
        if memory.is_shared() {
            memory.wait_for_hip()?;
        }
        let mut all = memory.view_mut();
        if span.is_writable { all.lend_mut().map(drop) } else { all.as_view().lend().map(drop) }
    })?;
    let flags = if span.is_writable { 0 } else { READ_ONLY } | if is_copied { IS_COPIED } else { 0 };
    let (device, export) = (dlpack_device(py, span).into(), Export { span: span.clone(), stream, layout });
    match is_versioned {
        true => capsule::<Versioned>(py, export, device, flags),
        false => capsule::<Unversioned>(py, export, device, flags),
    }
}

/// Another library's tensor, which is deleted when this is dropped.
struct Import<M: Managed>(NonNull<M>);

// SAFETY: DLPack lets any thread call a deleter.
unsafe impl<M: Managed> Send for Import<M> {}

impl<M: Managed> Drop for Import<M> {
    fn drop(&mut self) {
        // SAFETY: the tensor is this value's. A deleter needs the interpreter, so once that has ended the tensor is leaked.
        Python::try_attach(|_| unsafe {
            self.0.as_ref().manager().1.inspect(|delete| delete(self.0.as_ptr()))
        });
    }
}

/// Takes the tensor out of a capsule, if that has one of this kind.
fn take<M: Managed>(capsule: &Bound<'_, PyAny>) -> Option<Import<M>> {
    let (capsule, [fresh, used]) = (capsule.as_ptr(), M::NAMES.map(CStr::as_ptr));
    // SAFETY: the first call takes any object, and the name is static.
    unsafe {
        let managed = (ffi::PyCapsule_IsValid(capsule, fresh) != 0)
            .then(|| ffi::PyCapsule_GetPointer(capsule, fresh))?;
        ffi::PyCapsule_SetName(capsule, used);
        NonNull::new(managed.cast()).map(Import)
    }
}

/// The bytes from a tensor's first element to the end of its last.
fn extent((shape, strides, _, bits): &Layout) -> Option<usize> {
    let mut last = 0usize;
    for (&length, &stride) in shape.iter().zip(strides) {
        match usize::try_from(length).ok()? {
            0 => return Some(0),
            1 => {}
            length => last = last.checked_add((length - 1).checked_mul(stride.try_into().ok()?)?)?,
        }
    }
    last.checked_add(1)?.checked_mul(usize::from(*bits) / 8)
}

fn adopt<M: Managed>(py: Python<'_>, import: Import<M>) -> PyResult<(Span, Layout)> {
    // SAFETY: the tensor lives for as long as `import` does.
    let managed = unsafe { import.0.as_ref() };
    let (tensor, flags) =
        managed.contents().ok_or_else(|| PyBufferError::new_err("aqlrt reads DLPack 1 only"))?;
    let context = managed.manager().0;
    if EXPORTS.lock().contains(&context.addr()) {
        // SAFETY: it is the context of a live tensor that this module exported.
        let Export { span, layout, .. } = unsafe { &*context.cast::<Export>() };
        return Ok((span.clone(), layout.clone()));
    }

    let axes = |numbers: *const i64| match tensor.ndim {
        // SAFETY: the producer gives a number for each axis.
        ndim @ 1.. => unsafe { std::slice::from_raw_parts(numbers, ndim as usize) }.to_vec(),
        _ => Vec::new(),
    };
    let shape = axes(tensor.shape);
    let in_order =
        |axis: usize| shape[axis + 1..].iter().fold(1, |stride, &length| length.saturating_mul(stride));
    let strides = if tensor.strides.is_null() {
        (0..shape.len()).map(in_order).collect()
    } else {
        axes(tensor.strides)
    };
    let (layout, address) =
        ((shape, strides, tensor.code, tensor.bits), tensor.data.wrapping_add(tensor.byte_offset));
    let size = extent(&layout).filter(|_| tensor.lanes == 1).ok_or_else(|| {
        PyBufferError::new_err(
            "the array has negative strides or elements that are vectors; pass a contiguous copy",
        )
    })?;

    let system = aqlrt::System::current().or_raise()?;
    let index = match system.vram_at(address).or_raise()? {
        Some(found) => found.gpu,
        None if size == 0 => tensor.device[1] as usize,
        None => {
            return Err(PyBufferError::new_err(
                "the array is not in GPU memory of this runtime; call aqlrt.serve_hip() before its library is imported, \
                 and use memory that is not managed",
            ));
        }
    };
    let (device, is_writable) = (Device::open(py, index)?, flags & READ_ONLY == 0);
    // SAFETY: the tensor keeps its memory, and each use of it is ordered with HIP's work.
    let buffer = unsafe { device.gpu.adopt(address as *mut u8, size, import) }.map_err(buffer_error)?;
    let memory = Memory::new(Place::Device(buffer), &device);
    memory.share(DEFAULT_STREAM);
    let mut span = Span::whole(Arc::clone(&memory));
    span.is_writable = is_writable;
    Ok((span, layout))
}

/// The memory of a capsule from a GPU, and how its elements lie.
#[pyfunction]
pub fn from_dlpack(capsule: &Bound<'_, PyAny>) -> PyResult<(Span, Layout)> {
    let versioned = take::<Versioned>(capsule).map(|import| adopt(capsule.py(), import));
    versioned
        .or_else(|| take::<Unversioned>(capsule).map(|import| adopt(capsule.py(), import)))
        .unwrap_or_else(|| {
            Err(PyBufferError::new_err("__dlpack__ gave no fresh capsule; ask the array for another"))
        })
}

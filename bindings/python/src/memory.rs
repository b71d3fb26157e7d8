//! Allocations, and the ranges of them that Python's buffers refer to.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use aqlrt::loader::Scalar;
use aqlrt::{Access, Buffer, Pinned, View, ViewMut};
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::blocking::blocking;
use crate::device::Device;
use crate::error::Raise;
use crate::hip::{Hip, HipStream};

pub enum Place {
    Device(Buffer<u8>),
    /// Pinned memory and its address on the host.
    Host(Pinned<u8>, usize),
}

pub struct Memory {
    pub place: Place,
    pub device: Device,
    /// Whether HIP may have work on it that no call has waited for.
    is_shared: AtomicBool,
    sharers: Mutex<Sharers>,
}

#[derive(Default)]
struct Sharers {
    count: usize,
    /// The HIP streams on which other libraries may use the memory.
    streams: Vec<HipStream>,
}

impl Memory {
    pub fn new(place: Place, device: &Device) -> Arc<Self> {
        Arc::new(Self { place, device: device.clone(), is_shared: false.into(), sharers: Mutex::default() })
    }

    pub fn view_mut(&self) -> ViewMut<'_, u8> {
        // SAFETY: no Rust reference into pinned memory outlives a call, and Python's copies check for an overlap.
        unsafe {
            match &self.place {
                Place::Device(buffer) => buffer.as_view_mut_unchecked(),
                Place::Host(buffer, _) => buffer.as_view_mut_unchecked(),
            }
        }
    }

    pub fn wait(&self, access: Access) -> aqlrt::Result<()> {
        match &self.place {
            Place::Device(buffer) => buffer.wait(access),
            Place::Host(buffer, _) => buffer.wait(access),
        }
    }

    pub fn is_shared(&self) -> bool {
        self.is_shared.load(Ordering::Acquire)
    }

    /// Notes that another library has it too, until [`unshare`](Self::unshare).
    pub fn share(&self, stream: HipStream) {
        let mut sharers = self.sharers.lock();
        sharers.count += 1;
        if !sharers.streams.contains(&stream) {
            sharers.streams.push(stream);
        }
        self.is_shared.store(true, Ordering::Release);
    }

    /// The library's kernels may still be running, so HIP holds the memory until those have finished.
    pub fn unshare(self: Arc<Self>, stream: HipStream) {
        self.sharers.lock().count -= 1;
        if let Ok(Some(hip)) = Hip::serving(&self.device) {
            hip.keep_until_done(stream, self);
        }
    }

    /// Blocks until the work that HIP has been given on it so far has finished.
    pub fn wait_for_hip(&self) -> aqlrt::Result<()> {
        let (streams, was_returned) = {
            let sharers = self.sharers.lock();
            (sharers.streams.clone(), sharers.count == 0)
        };
        if let Ok(Some(hip)) = Hip::serving(&self.device) {
            hip.wait(&streams)?;
        }
        let mut sharers = self.sharers.lock();
        if was_returned && sharers.count == 0 {
            sharers.streams.clear();
            self.is_shared.store(false, Ordering::Release);
        }
        Ok(())
    }
}

/// A range of an allocation, with what a launch needs to know of their elements. It is the base of `aqlrt.Buffer`.
#[pyclass(frozen, subclass, module = "aqlrt._native")]
#[derive(Clone)]
pub struct Span {
    pub memory: Arc<Memory>,
    pub offset: usize,
    size: usize,
    /// The type of its numbers, unless its elements are records.
    pub scalar: Option<Scalar>,
    pub is_contiguous: bool,
    pub is_writable: bool,
}

impl Span {
    pub fn whole(memory: Arc<Memory>) -> Self {
        let size = memory.view_mut().len();
        Self { memory, offset: 0, size, scalar: Some(Scalar::U8), is_contiguous: true, is_writable: true }
    }

    fn part(&self) -> ViewMut<'_, u8> {
        self.memory
            .view_mut()
            .into_slice(self.offset..self.offset + self.size)
            .expect("a span lies in its memory")
    }

    pub fn view(&self) -> View<'_, u8> {
        self.part().into_view()
    }

    pub fn view_mut(&self) -> aqlrt::Result<ViewMut<'_, u8>> {
        match self.is_writable {
            true => Ok(self.part()),
            false => Err(aqlrt::Error::InvalidArgument(
                "this buffer is read-only; write to the original buffer or to a copy".into(),
            )),
        }
    }
}

pub fn scalar_named(name: &str) -> Option<Scalar> {
    use Scalar::*;
    [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, Bf16, F32, F64]
        .into_iter()
        .find(|each| each.name() == name)
}

#[pymethods]
impl Span {
    /// `size` bytes from `offset` in `base`. `scalar` is Rust's name for the type of its numbers.
    #[new]
    fn new(
        base: &Self,
        offset: usize,
        size: usize,
        scalar: &str,
        is_contiguous: bool,
        is_writable: bool,
    ) -> PyResult<Self> {
        base.view().slice(offset..offset.saturating_add(size)).or_raise()?;
        let (memory, scalar) = (Arc::clone(&base.memory), scalar_named(scalar));
        let is_writable = is_writable && base.is_writable;
        Ok(Self { memory, offset: base.offset + offset, size, scalar, is_contiguous, is_writable })
    }

    /// Where kernels see it. If a kernel reaches it through this number, list it in the launch's `uses`.
    #[getter]
    fn address(&self) -> u64 {
        self.view().address()
    }

    /// Whether its elements lie in C's order with nothing between them.
    #[getter]
    fn is_contiguous(&self) -> bool {
        self.is_contiguous
    }

    /// Whether it may be written. Views from `readonly` may not.
    #[getter]
    fn is_writable(&self) -> bool {
        self.is_writable
    }

    /// Whether it is in host memory, from Device.pinned.
    #[getter]
    fn is_pinned(&self) -> bool {
        matches!(self.memory.place, Place::Host(..))
    }

    #[getter]
    fn _extent(&self) -> usize {
        self.size
    }

    fn _native_device(&self) -> Device {
        self.memory.device.clone()
    }

    /// The host's address for pinned memory, once the host may use it.
    fn _host_address(&self, py: Python<'_>) -> PyResult<usize> {
        let Place::Host(_, address) = self.memory.place else {
            return Err(PyValueError::new_err(
                "the buffer is in GPU memory, so the host can have only a copy",
            ));
        };
        blocking(py, || {
            if self.memory.is_shared() {
                self.memory.wait_for_hip()?;
            }
            self.memory.wait(if self.is_writable { Access::ReadWrite } else { Access::Read })
        })?;
        Ok(address + self.offset)
    }
}

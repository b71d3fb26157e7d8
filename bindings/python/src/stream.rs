//! Streams and buffers.
//!
//! Copies go through pinned memory, so that no call here waits for the GPU and every wait is a
//! [`Fence`]'s, which Ctrl-C can interrupt.

use std::sync::{Mutex, MutexGuard, PoisonError};

use aqlrt::Pinned;
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;

use crate::error::Raise;
use crate::fence::Fence;
use crate::grid::Grid;
use crate::kernel::Args;

#[pyclass(module = "aqlrt._native")]
pub struct Buffer(pub aqlrt::Buffer<u8>);

#[pymethods]
impl Buffer {
    fn address(&self) -> u64 {
        self.0.address()
    }
}

/// Bytes on their way to the host.
#[pyclass(frozen, module = "aqlrt._native")]
pub struct Download(Pinned<u8>);

#[pymethods]
impl Download {
    fn copy_to(&self, py: Python<'_>, destination: PyBuffer<u8>) -> PyResult<()> {
        destination.copy_from_slice(py, self.0.read().or_raise()?)
    }
}

#[pyclass(frozen, module = "aqlrt._native")]
pub struct Stream {
    device: aqlrt::Device,
    stream: Mutex<aqlrt::Stream>,
}

impl Stream {
    pub fn new(device: &aqlrt::Device) -> aqlrt::Result<Self> {
        Ok(Self { device: device.clone(), stream: Mutex::new(device.stream()?) })
    }

    /// Whoever holds this never asks for the GIL, so it may be taken with or without it.
    fn lock(&self) -> MutexGuard<'_, aqlrt::Stream> {
        self.stream.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn range(offset: usize, size: usize) -> std::ops::Range<usize> {
    offset..offset.saturating_add(size)
}

#[pymethods]
impl Stream {
    fn zeros(&self, py: Python<'_>, size: usize) -> PyResult<(Buffer, Fence)> {
        let allocate = || {
            let mut stream = self.lock();
            Ok((Buffer(stream.zeros(size)?), Fence(stream.fence()?)))
        };
        py.detach(allocate).or_raise()
    }

    fn write(&self, source: PyBuffer<u8>, destination: &Bound<'_, Buffer>, offset: usize) -> PyResult<Fence> {
        let mut staged = self.device.pinned::<u8>(source.len_bytes()).or_raise()?;
        source.copy_to_slice(destination.py(), staged.write().or_raise()?)?;
        let mut destination = destination.try_borrow_mut()?;
        let mut part = destination.0.slice_mut(range(offset, staged.len())).or_raise()?;
        self.lock().copy(&staged, &mut part).map(Fence).or_raise()
    }

    fn read(&self, source: &Buffer, offset: usize, size: usize) -> PyResult<(Download, Fence)> {
        let part = source.0.slice(range(offset, size)).or_raise()?;
        let mut staged = self.device.pinned::<u8>(size).or_raise()?;
        let fence = self.lock().copy(&part, &mut staged).or_raise()?;
        Ok((Download(staged), Fence(fence)))
    }

    fn copy(
        &self,
        source: &Buffer,
        start: usize,
        destination: &mut Buffer,
        offset: usize,
        size: usize,
    ) -> PyResult<Fence> {
        let source = source.0.slice(range(start, size)).or_raise()?;
        let mut destination = destination.0.slice_mut(range(offset, size)).or_raise()?;
        self.lock().copy(&source, &mut destination).map(Fence).or_raise()
    }

    #[allow(unsafe_code)]
    fn launch(&self, py: Python<'_>, args: &Args, grid: &Grid) -> PyResult<Fence> {
        // SAFETY: the Python programmer vouches for the kernel, as with ctypes. No argument is pinned memory.
        py.detach(|| unsafe { self.lock().launch_dyn(&args.kernel, grid.0, &args.args) })
            .map(Fence)
            .or_raise()
    }

    fn fence(&self) -> PyResult<Fence> {
        self.lock().fence().map(Fence).or_raise()
    }

    fn wait_for(&self, fence: &Fence) -> PyResult<Fence> {
        let mut stream = self.lock();
        stream.wait_for(&fence.0).and_then(|()| stream.fence()).map(Fence).or_raise()
    }
}

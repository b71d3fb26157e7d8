//! Streams. They deal in bytes; `aqlrt.Stream` adds NumPy's shapes and types.
#![allow(unsafe_code)]

use std::sync::Arc;

use aqlrt::{Access, CopyStream, Error, Rectangle};
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::blocking::blocking;
use crate::device::Device;
use crate::error::{Raise, was_raised};
use crate::fence::Fence;
use crate::graph::{Graph, Recording};
use crate::grid::Grid;
use crate::kernel::{Binding, Kernel};
use crate::memory::{Memory, Place, Span};
use crate::turns::Turns;

enum Either {
    Launching(aqlrt::Stream),
    Copying(CopyStream),
}

macro_rules! on_either {
    ($state:expr, $stream:ident => $work:expr) => {
        match &mut $state.stream {
            Either::Launching($stream) => $work,
            Either::Copying($stream) => $work,
        }
    };
}

struct State {
    stream: Either,
    /// The steps recorded so far, while the stream is capturing.
    recording: Option<Recording>,
}

impl State {
    fn launching(&mut self) -> aqlrt::Result<&mut aqlrt::Stream> {
        match &mut self.stream {
            Either::Launching(stream) => Ok(stream),
            Either::Copying(_) => Err(Error::InvalidArgument(
                "a copy stream takes no launches or graphs; use one from Device.stream".into(),
            )),
        }
    }

    /// Queues work on some memory. If any of it is shared with HIP, this first waits for HIP's work, and then for its own.
    fn queue<T>(
        &mut self,
        memories: &[Arc<Memory>],
        work: impl FnOnce(&mut Self) -> aqlrt::Result<T>,
    ) -> aqlrt::Result<T> {
        let is_running = self.recording.is_none();
        let shared = || memories.iter().filter(|memory| is_running && memory.is_shared());
        shared().try_for_each(|memory| memory.wait_for_hip())?;
        let result = work(self)?;
        shared().try_for_each(|memory| match self.stream {
            Either::Launching(_) => memory.wait(Access::ReadWrite),
            // A copy engine bypasses the caches that HIP's kernels read, so the buffer is lent to HIP again.
            Either::Copying(_) => memory.view_mut().lend_mut().map(drop),
        })?;
        Ok(result)
    }
}

/// The base of `aqlrt.Stream`.
#[pyclass(frozen, subclass, module = "aqlrt._native")]
pub struct Stream {
    device: Device,
    state: Turns<State>,
    /// A fence through which any thread can cancel the stream without taking its lock.
    start: aqlrt::Fence,
}

impl Stream {
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut State) -> aqlrt::Result<T> + Send,
    ) -> PyResult<T> {
        blocking(py, || self.state.take(work))
    }

    fn transfer<T: Send>(
        &self,
        py: Python<'_>,
        spans: &[&Span],
        work: impl FnOnce(&mut State) -> aqlrt::Result<T> + Send,
    ) -> PyResult<T> {
        let memories: Vec<_> = spans.iter().map(|span| Arc::clone(&span.memory)).collect();
        self.with(py, |state| {
            let result = state.queue(&memories, work)?;
            state.recording.iter_mut().for_each(|recording| recording.add_transfer(&memories));
            Ok(result)
        })
    }
}

/// The address and the length in bytes of a contiguous array.
fn contents(array: &PyBuffer<u8>) -> PyResult<(usize, usize)> {
    match array.is_c_contiguous() {
        // An empty array may have no address.
        true => Ok((array.buf_ptr().expose_provenance().max(1), array.len_bytes())),
        false => Err(PyValueError::new_err("the array is not contiguous")),
    }
}

#[pymethods]
impl Stream {
    #[new]
    fn new(device: &Device, only_copies: bool) -> PyResult<Self> {
        let stream = match only_copies {
            true => device.gpu.copy_stream().map(Either::Copying),
            false => device.gpu.stream().map(Either::Launching),
        };
        let mut state = State { stream: stream.or_raise()?, recording: None };
        let start = on_either!(state, stream => stream.fence()).or_raise()?;
        Ok(Self { device: device.clone(), state: Turns::new(state), start })
    }

    /// Checks the arguments against the kernel's file, and queues the launch.
    ///
    /// A pointer takes a Buffer, an array of CuPy, or None for null. A value takes a NumPy scalar, a NumPy array or record
    /// for a vector or struct, or bytes; where the file gives its type, also Python's numbers. `uses` lists the buffers
    /// that the kernel reaches through their addresses. The kernel must stay inside its buffers.
    #[pyo3(signature = (kernel, grid, *arguments, uses=None))]
    fn launch(
        &self,
        kernel: &Bound<'_, Kernel>,
        grid: &Grid,
        arguments: &Bound<'_, PyTuple>,
        uses: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Fence> {
        let binding = Kernel::bind(kernel, arguments, uses)?;
        let Binding { args, memories } = &binding;
        let (handle, native) = (kernel.as_unbound(), &kernel.get().kernel);
        let fence = self.with(kernel.py(), |state| {
            // SAFETY: the Python programmer vouches for the kernel, as with ctypes. Rust has no reference into a buffer.
            let fence = state
                .queue(memories, |state| unsafe { state.launching()?.launch_dyn(native, grid.0, args) })?;
            if let Some(recording) = &mut state.recording {
                recording.add_launch(Python::attach(|py| handle.clone_ref(py)), memories);
            }
            Ok(Fence(fence))
        });
        kernel.get().recycle(binding);
        fence
    }

    /// Queues all of a graph's work behind one doorbell.
    fn replay(&self, py: Python<'_>, graph: &Graph) -> PyResult<Fence> {
        self.with(py, |state| {
            graph.with(|contents| {
                let memories = contents.memories();
                // SAFETY: as for a launch.
                let fence = state
                    .queue(&memories, |state| unsafe { state.launching()?.replay(&mut contents.graph) })?;
                state.recording.iter_mut().for_each(|recording| recording.add_all(&contents.recording));
                Ok(Fence(fence))
            })
        })
    }

    /// The fence of all the work so far.
    fn fence(&self, py: Python<'_>) -> PyResult<Fence> {
        self.with(py, |state| on_either!(state, stream => stream.fence()).map(Fence))
    }

    /// As `fence`, and the GPU records the time at which it reaches the fence, for Fence.seconds_since.
    fn timed_fence(&self, py: Python<'_>) -> PyResult<Fence> {
        self.with(py, |state| on_either!(state, stream => stream.timed_fence()).map(Fence))
    }

    /// Makes later work wait for a fence. Only work that shares no buffer needs this.
    fn wait_for(&self, py: Python<'_>, fence: &Fence) -> PyResult<()> {
        self.with(py, |state| on_either!(state, stream => stream.wait_for(&fence.0)))
    }

    /// Ends whatever is running, an endless kernel too, and drops the rest of the work. Any thread may call it.
    ///
    /// That work, the work of other streams that needs it and every later call raise CancelledError.
    fn cancel(&self, py: Python<'_>) -> PyResult<()> {
        blocking(py, || self.start.cancel_stream())
    }

    fn _allocate(&self, py: Python<'_>, size: usize, is_zeroed: bool) -> PyResult<Span> {
        let buffer = self.with(py, |state| {
            on_either!(state, stream => if is_zeroed { stream.zeros(size) } else { stream.empty(size) })
        })?;
        Ok(Span::whole(Memory::new(Place::Device(buffer), &self.device)))
    }

    fn _write(&self, py: Python<'_>, source: PyBuffer<u8>, destination: &Span) -> PyResult<Fence> {
        let (start, size) = contents(&source)?;
        // SAFETY: `source` keeps the bytes. As with NumPy's own calls, other threads must leave them alone meanwhile.
        let source = unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(start), size) };
        self.transfer(py, &[destination], |state| {
            on_either!(state, stream => stream.write(source, &mut destination.view_mut()?)).map(Fence)
        })
    }

    fn _read(&self, py: Python<'_>, source: &Span, destination: PyBuffer<u8>) -> PyResult<()> {
        let (start, size) = contents(&destination)?;
        if destination.readonly() {
            return Err(PyValueError::new_err("the array is read-only"));
        }
        // SAFETY: as in `_write`.
        let destination =
            unsafe { std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(start), size) };
        self.transfer(
            py,
            &[source],
            |state| on_either!(state, stream => stream.read(&source.view(), destination)),
        )
    }

    /// Copies one rectangle from each pair of offsets. `rectangle` is the width, the height and the two pitches.
    fn _copy(
        &self,
        py: Python<'_>,
        source: &Span,
        destination: &Span,
        offsets: Vec<(usize, usize)>,
        rectangle: (usize, usize, usize, usize),
    ) -> PyResult<Fence> {
        let (width, height, source_pitch, destination_pitch) = rectangle;
        let shape = Rectangle { width, height, source_pitch, destination_pitch };
        self.transfer(py, &[source, destination], |state| {
            let mut whole = destination.view_mut()?;
            for (from, to) in offsets {
                let (from, mut to) = (source.view().slice(from..)?, whole.slice_mut(to..)?);
                on_either!(state, stream => match height {
                    1 => stream.copy(&from.slice(..width)?, &mut to.into_slice(..width)?),
                    _ => stream.copy_pitched(&from, &mut to, shape),
                })?;
            }
            on_either!(state, stream => stream.fence()).map(Fence)
        })
    }

    fn _fill(&self, py: Python<'_>, destination: &Span, pattern: &[u8]) -> PyResult<Fence> {
        self.transfer(py, &[destination], |state| {
            on_either!(state, stream => stream.fill_pattern(&mut destination.view_mut()?, pattern)).map(Fence)
        })
    }

    fn _begin_capture(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |state| {
            state.launching()?.begin_capture()?;
            state.recording = Some(Recording::default());
            Ok(())
        })
    }

    /// What was recorded goes into a graph, if one is given.
    fn _end_capture(&self, py: Python<'_>, graph: Option<&Graph>) -> PyResult<()> {
        self.with(py, |state| {
            let (captured, recording) =
                (state.launching()?.end_capture()?, state.recording.take().unwrap_or_default());
            graph.map_or(Ok(()), |graph| graph.fill(captured, recording))
        })
    }

    /// Whether a fault or a cancellation has made it refuse further work.
    fn _has_failed(&self, py: Python<'_>) -> PyResult<bool> {
        self.with(py, |state| Ok(on_either!(state, stream => stream.fence()).is_err()))
    }

    /// Waits for its work, and gives the text of a fault or a timeout that has not yet been raised as an exception.
    fn _unreported(&self, py: Python<'_>, seconds: u64) -> PyResult<Option<String>> {
        let limit = std::time::Duration::from_secs(seconds);
        self.with(py, |state| {
            match on_either!(state, stream => stream.fence()).and_then(|last| last.wait_timeout(limit)) {
                Err(Error::Fault(fault)) if !was_raised(&fault) => Ok(Some(fault.to_string())),
                Err(error @ Error::Timeout(_)) => Ok(Some(error.to_string())),
                _ => Ok(None),
            }
        })
    }
}

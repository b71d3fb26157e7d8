//! Waiting.

use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::blocking::blocking;
use crate::error::Raise;

/// The end of some work on a stream, and of all before it. Dropping it leaves the work running.
#[pyclass(frozen, module = "aqlrt")]
pub struct Fence(pub aqlrt::Fence);

#[pymethods]
impl Fence {
    /// Whether the work has finished. Raises FaultError if it never will.
    fn is_done(&self) -> PyResult<bool> {
        self.0.is_done().or_raise()
    }

    /// Blocks until the work has finished, or raises TimeoutError after `timeout` seconds.
    ///
    /// Other threads run meanwhile, and Ctrl-C interrupts it. Neither that nor a timeout cancels the work.
    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        let limit = match timeout {
            None => Duration::MAX,
            Some(seconds) if seconds >= 0.0 => Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
            Some(seconds) => {
                return Err(PyValueError::new_err(format!(
                    "the timeout is {seconds}; give 0 or more seconds"
                )));
            }
        };
        if self.is_done()? { Ok(()) } else { blocking(py, || self.0.wait_timeout(limit)) }
    }

    /// How long after an earlier fence the GPU reached this one. Both are from Stream.timed_fence, and it waits for both.
    fn seconds_since(&self, py: Python<'_>, earlier: &Self) -> PyResult<f64> {
        blocking(py, || self.0.duration_since(&earlier.0)).map(|time| time.as_secs_f64())
    }

    /// Does what Stream.cancel does, also once the stream is gone.
    fn cancel_stream(&self, py: Python<'_>) -> PyResult<()> {
        blocking(py, || self.0.cancel_stream())
    }
}

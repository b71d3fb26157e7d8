//! Waiting.

use std::time::{Duration, Instant};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::error::Raise;

/// How long Ctrl-C may have to wait for an answer.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);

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
        let start = Instant::now();
        while !self.is_done()? {
            let left = limit.saturating_sub(start.elapsed());
            match py.detach(|| self.0.wait_timeout(left.min(SIGNAL_CHECK))) {
                Err(aqlrt::Error::Timeout(mut unfinished)) if left <= SIGNAL_CHECK => {
                    unfinished.waited = limit;
                    return Err(aqlrt::Error::Timeout(unfinished)).or_raise();
                }
                Err(aqlrt::Error::Timeout(_)) => py.check_signals()?,
                outcome => return outcome.or_raise(),
            }
        }
        Ok(())
    }

    /// Does what Stream.cancel does, also once the stream is gone.
    fn cancel_stream(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.cancel_stream()).or_raise()
    }
}

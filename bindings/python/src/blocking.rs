//! Calls that may block. Other threads run meanwhile, and Ctrl-C ends them.

use std::cell::Cell;
use std::time::Duration;

use pyo3::prelude::*;

use crate::error::Raise;

/// How often the binding's own waits check for signals such as Ctrl-C.
pub const PERIOD: Duration = Duration::from_millis(25);

thread_local! {
    /// What a signal handler has raised during this thread's call.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// Runs Python's signal handlers, and says whether one raised.
pub fn should_stop() -> bool {
    let Some(Err(error)) = Python::try_attach(|py| py.check_signals()) else { return false };
    RAISED.set(Some(error));
    true
}

pub fn check_signals() -> aqlrt::Result<()> {
    if should_stop() { Err(aqlrt::Error::Interrupted) } else { Ok(()) }
}

pub fn blocking<T: Send>(py: Python<'_>, call: impl FnOnce() -> aqlrt::Result<T> + Send) -> PyResult<T> {
    let outcome = py.detach(|| aqlrt::interruptible(should_stop, call));
    RAISED.take().map_or_else(|| outcome.or_raise(), Err)
}

//! Turns the runtime's errors into the exceptions of `aqlrt.errors`.

use std::sync::{Arc, Weak};

use aqlrt::Fault;
use aqlrt::loader::Error::{Ambiguous, NotFound};
use parking_lot::Mutex;
use pyo3::exceptions::{PyTimeoutError, PyValueError};
use pyo3::{PyErr, PyResult, import_exception};

import_exception!(aqlrt.errors, CancelledError);
import_exception!(aqlrt.errors, Error);
import_exception!(aqlrt.errors, FaultError);
import_exception!(aqlrt.errors, LaunchError);
import_exception!(aqlrt.errors, LoadError);
import_exception!(aqlrt.errors, NoGpuError);
import_exception!(aqlrt.errors, NotFoundError);
import_exception!(aqlrt.errors, OutOfMemoryError);

/// The faults that have been raised as exceptions. The references are weak, so this list keeps none alive.
static RAISED: Mutex<Vec<Weak<Fault>>> = Mutex::new(Vec::new());

pub fn was_raised(fault: &Arc<Fault>) -> bool {
    RAISED.lock().iter().any(|known| known.as_ptr() == Arc::as_ptr(fault))
}

fn note_raised(fault: &Arc<Fault>) {
    let mut raised = RAISED.lock();
    raised.retain(|known| known.strong_count() > 0 && known.as_ptr() != Arc::as_ptr(fault));
    raised.push(Arc::downgrade(fault));
}

pub trait Raise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> Raise<T> for aqlrt::Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| {
            let exception: fn(String) -> PyErr = match error {
                aqlrt::Error::InvalidArgument(_) => PyValueError::new_err,
                aqlrt::Error::Timeout(_) => PyTimeoutError::new_err,
                aqlrt::Error::Load(NotFound { .. } | Ambiguous { .. }) => NotFoundError::new_err,
                aqlrt::Error::Load(_) => LoadError::new_err,
                aqlrt::Error::Launch { .. } => LaunchError::new_err,
                aqlrt::Error::OutOfMemory { .. } => OutOfMemoryError::new_err,
                aqlrt::Error::Fault(ref fault) => {
                    note_raised(fault);
                    FaultError::new_err
                }
                aqlrt::Error::Cancelled => CancelledError::new_err,
                _ if error.is_no_gpu() => NoGpuError::new_err,
                _ => Error::new_err,
            };
            exception(error.to_string())
        })
    }
}

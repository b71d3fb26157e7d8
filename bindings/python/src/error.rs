//! Turns the runtime's errors into the exceptions of `aqlrt.errors`.

use aqlrt::loader::Error::{Ambiguous, NotFound};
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
                aqlrt::Error::Fault(_) => FaultError::new_err,
                aqlrt::Error::Cancelled => CancelledError::new_err,
                _ if error.is_no_gpu() => NoGpuError::new_err,
                _ => Error::new_err,
            };
            exception(error.to_string())
        })
    }
}

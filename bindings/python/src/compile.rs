//! Source text to code.

use std::ffi::OsString;
use std::path::PathBuf;

use aqlrt_compile::{Compiler, Error, Source};
use pyo3::exceptions::PyValueError;
use pyo3::import_exception;
use pyo3::prelude::*;

use crate::blocking::{blocking, should_stop};
use crate::device::Device;

import_exception!(aqlrt.errors, CompileError);

fn raise(error: Error) -> PyErr {
    match error {
        Error::Invalid(_) => PyValueError::new_err(error.to_string()),
        _ => CompileError::new_err(error.to_string()),
    }
}

/// The code for a device, and the compiler's warnings. `origin` is the source's name and text, or a path with no text.
#[pyfunction]
pub fn compile(
    py: Python<'_>,
    device: &Device,
    origin: (Option<PathBuf>, Option<String>),
    language: Option<&str>,
    defines: Vec<(String, String)>,
    folders: Vec<PathBuf>,
    flags: Vec<OsString>,
) -> PyResult<(Vec<u8>, String)> {
    let mut source = match origin {
        (Some(name), None) => Source::file(name),
        (None, text) => Source::hip(text.unwrap_or_default()),
        (Some(name), Some(text)) => Source::hip(text).named(name),
    };
    if let Some(language) = language {
        source = source.language(language.parse().map_err(raise)?);
    }
    let source = defines.into_iter().fold(source, |source, (name, value)| source.define(name, value));
    let source = flags.into_iter().fold(folders.into_iter().fold(source, Source::include), Source::flag);
    let target = device.gpu.target();
    let code = blocking(py, || Ok(Compiler::new().compile_while(&source, target, || !should_stop())))?
        .map_err(raise)?;
    let warnings = code.warnings().to_owned();
    Ok((code.into_bytes(), warnings))
}

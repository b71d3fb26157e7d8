//! Where kernels' output goes.

use std::io::{self, Write};

use crate::sync::{Mutex, lock};
use crate::{Device, Result};

#[derive(Default)]
pub(crate) struct Console(Mutex<Option<Box<dyn Write + Send>>>);

impl Console {
    /// A sink that fails or panics loses the text, and the kernel goes on.
    pub fn print(&self, is_error: bool, text: &[u8]) {
        let emit = |sink: &mut dyn Write| sink.write_all(text).and_then(|()| sink.flush());
        let written = std::panic::catch_unwind(|| match &mut *lock(&self.0) {
            Some(sink) => emit(sink),
            None if is_error => emit(&mut io::stderr()),
            None => emit(&mut io::stdout()),
        });
        if !matches!(written, Ok(Ok(()))) {
            tracing::warn!("a kernel's output could not be written");
        }
    }
}

impl Device {
    /// Sends what this GPU's kernels print, `assert` messages included, to `sink` instead of stdout and stderr.
    ///
    /// Output has been written by the time that a wait for its kernel returns. The sink may be called on any
    /// thread, and must not wait for the GPU.
    pub fn set_output(&self, sink: impl Write + Send + 'static) -> Result<()> {
        *lock(&self.context()?.console.0) = Some(Box::new(sink));
        Ok(())
    }
}

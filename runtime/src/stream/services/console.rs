//! Where kernels' output goes.

use std::io::{self, Write};
use std::sync::Arc;

use crate::base::sync::{Lock, Rank};
use crate::wait::Worker;

pub(crate) struct Console(Lock<Option<Box<dyn Write + Send>>>);

impl Console {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self(Lock::new(Rank::Console, None)))
    }

    pub fn redirect(&self, sink: Box<dyn Write + Send>) {
        *self.0.lock() = Some(sink);
    }

    /// A sink that fails or panics loses the text, and the kernel goes on.
    pub fn print(&self, is_error: bool, text: &[u8]) {
        let emit = |sink: &mut dyn Write| sink.write_all(text).and_then(|()| sink.flush());
        let written = Worker::contain(|| match &mut *self.0.lock() {
            Some(sink) => emit(sink),
            None if is_error => emit(&mut io::stderr()),
            None => emit(&mut io::stdout()),
        });
        if !matches!(written, Some(Ok(()))) {
            tracing::warn!("a kernel's output could not be written");
        }
    }
}

//! What can go wrong.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// The result of compiling.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why compiling failed. `Debug` prints the message too, so that diagnostics stay readable when `main` returns one.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The compiler or the linker refused the source. The text is their diagnostics.
    #[error("{0}")]
    Source(String),
    /// A tool is not installed, does not start or is too old. The text gives the command that installs it.
    #[error("{0}")]
    MissingTool(String),
    /// A tool was killed, or wrote something other than a code object.
    #[error("{0}")]
    ToolFailed(String),
    /// A define, flag, language, target or setting cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// A source cannot be read, or a temporary file cannot be written.
    #[error("cannot {action} {path:?}: {cause}")]
    Io {
        /// Such as `read`.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
    /// The callback of [`Compiler::compile_while`](crate::Compiler::compile_while) said to stop.
    #[error("the compilation was cancelled")]
    Cancelled,
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

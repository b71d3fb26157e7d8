//! Status codes and their messages.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use aqlrt::Error;

use crate::pointers::c_string;

/// The result of a call. Later versions may add values.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum aqlrt_status {
    /// The call did its job.
    Ok = 0,
    /// A pointer is null or a value is out of range.
    InvalidArgument = 1,
    /// The machine has no AMD GPU at all.
    NoGpu = 2,
    /// The GPU asked for does not exist or cannot be opened.
    Unavailable = 3,
    /// The file is not code for this GPU.
    BadCode = 4,
    /// No kernel or variable has the name, or several have.
    NotFound = 5,
    /// The arguments or the grid do not suit the kernel. The stream is still usable.
    LaunchRefused = 6,
    /// Memory or the driver's queues ran out, or the process is at a limit of the system.
    OutOfResources = 7,
    /// The time ran out. The work goes on.
    Timeout = 8,
    /// A kernel trapped or faulted, or the GPU was reset.
    Fault = 9,
    /// The handle was made before a fork, and this is the child.
    Forked = 10,
    /// Anything else, such as a driver call that failed.
    Other = 11,
    /// The work, or work that it needs, was on a stream that was cancelled.
    Cancelled = 12,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// The message of this thread's last failed call, with its cause and cure. It lasts until the next failure.
pub extern "C" fn aqlrt_last_error() -> *const c_char {
    LAST_ERROR.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The library's version, such as "0.1.0".
pub extern "C" fn aqlrt_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Runs a call's body, and turns its error or panic into a status and a message.
pub(crate) fn guard(body: impl FnOnce() -> aqlrt::Result<()>) -> aqlrt_status {
    let (status, message) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return aqlrt_status::Ok,
        Ok(Err(error)) => (classify(&error), error.to_string()),
        Err(_) => (
            aqlrt_status::Other,
            "aqlrt has a bug; please report it with the message on standard error".into(),
        ),
    };
    // A thread that is ending has nowhere to keep the message.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&message)));
    status
}

/// Drops a handle.
pub(crate) fn release<T>(handle: Option<Box<T>>) {
    guard(|| {
        drop(handle);
        Ok(())
    });
}

fn classify(error: &Error) -> aqlrt_status {
    use aqlrt::loader::Error::{Ambiguous, NotFound};
    match error {
        Error::InvalidArgument(_) | Error::Environment { .. } => aqlrt_status::InvalidArgument,
        _ if error.is_no_gpu() => aqlrt_status::NoGpu,
        Error::NoPermission { .. }
        | Error::NotPassedThrough { .. }
        | Error::DriverTooOld { .. }
        | Error::NoSuchGpu { .. }
        | Error::UnsupportedGpu(_)
        | Error::OtherRuntime(_) => aqlrt_status::Unavailable,
        Error::Load(NotFound { .. } | Ambiguous { .. }) => aqlrt_status::NotFound,
        Error::Load(_) => aqlrt_status::BadCode,
        Error::Launch { .. } | Error::NoPeerAccess { .. } => aqlrt_status::LaunchRefused,
        Error::OutOfMemory { .. } | Error::SystemLimit { .. } | Error::TooManyQueues { .. } => {
            aqlrt_status::OutOfResources
        }
        Error::Timeout(_) => aqlrt_status::Timeout,
        Error::Fault(_) => aqlrt_status::Fault,
        Error::Cancelled => aqlrt_status::Cancelled,
        Error::Forked => aqlrt_status::Forked,
        _ => aqlrt_status::Other,
    }
}

//! `hsa_status_t`, and the guard around every call.

use std::collections::BTreeSet;
use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};

use aqlrt::{Error, LaunchError, loader};

use crate::ffi::{Out, given};
use crate::sync::Mutex;

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(u32);

pub type Result<T = ()> = std::result::Result<T, Status>;

macro_rules! statuses {
    ($($name:ident = $number:literal $(as $short:ident)? => $text:literal,)*) => {
        impl Status {
            $($(pub const $short: Self = Self($number);)?)*

            fn text(self) -> Option<&'static str> {
                match self.0 {
                    $($number => Some(concat!(stringify!($name), ": ", $text, "\0")),)*
                    _ => None,
                }
            }
        }
    };
}

statuses! {
    HSA_STATUS_SUCCESS = 0 as SUCCESS => "The call succeeded.",
    HSA_STATUS_INFO_BREAK = 1 as INFO_BREAK => "A callback ended an iteration early.",
    HSA_STATUS_ERROR = 0x1000 as ERROR => "The call failed or is not offered. AQLRT_HSA_LOG=1 shows why.",
    HSA_STATUS_ERROR_INVALID_ARGUMENT = 0x1001 as INVALID_ARGUMENT => "An argument is null or out of range.",
    HSA_STATUS_ERROR_INVALID_QUEUE_CREATION = 0x1002 as INVALID_QUEUE_CREATION => "There is no such kind of queue.",
    HSA_STATUS_ERROR_INVALID_ALLOCATION = 0x1003 as INVALID_ALLOCATION => "No allocation has this address or size.",
    HSA_STATUS_ERROR_INVALID_AGENT = 0x1004 as INVALID_AGENT => "The agent is invalid, or of the wrong kind for this call.",
    HSA_STATUS_ERROR_INVALID_REGION = 0x1005 as INVALID_REGION => "The region handle is invalid.",
    HSA_STATUS_ERROR_INVALID_SIGNAL = 0x1006 as INVALID_SIGNAL => "The signal is invalid, or of the wrong kind for this call.",
    HSA_STATUS_ERROR_INVALID_QUEUE = 0x1007 as INVALID_QUEUE => "The queue is invalid, or of the wrong kind for this call.",
    HSA_STATUS_ERROR_OUT_OF_RESOURCES = 0x1008 as OUT_OF_RESOURCES => "There is not enough memory, or no queue or GPU is available.",
    HSA_STATUS_ERROR_INVALID_PACKET_FORMAT = 0x1009 as INVALID_PACKET_FORMAT => "A packet's type is unknown.",
    HSA_STATUS_ERROR_RESOURCE_FREE = 0x100A as RESOURCE_FREE => "Something could not be released.",
    HSA_STATUS_ERROR_NOT_INITIALIZED = 0x100B as NOT_INITIALIZED => "Call hsa_init first.",
    HSA_STATUS_ERROR_REFCOUNT_OVERFLOW = 0x100C as REFCOUNT_OVERFLOW => "hsa_init was called too often.",
    HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS = 0x100D as INCOMPATIBLE_ARGUMENTS => "The arguments do not fit together.",
    HSA_STATUS_ERROR_INVALID_INDEX = 0x100E as INVALID_INDEX => "The index is out of range.",
    HSA_STATUS_ERROR_INVALID_ISA = 0x100F as INVALID_ISA => "The instruction set is unknown, or a kernel needs more than it allows.",
    HSA_STATUS_ERROR_INVALID_CODE_OBJECT = 0x1010 as INVALID_CODE_OBJECT => "The code cannot be loaded or run.",
    HSA_STATUS_ERROR_INVALID_EXECUTABLE = 0x1011 as INVALID_EXECUTABLE => "The executable handle is invalid.",
    HSA_STATUS_ERROR_FROZEN_EXECUTABLE = 0x1012 as FROZEN_EXECUTABLE => "A frozen executable cannot be changed.",
    HSA_STATUS_ERROR_INVALID_SYMBOL_NAME = 0x1013 as INVALID_SYMBOL_NAME => "No symbol has this name.",
    HSA_STATUS_ERROR_VARIABLE_ALREADY_DEFINED = 0x1014 as VARIABLE_ALREADY_DEFINED => "A name is defined twice.",
    HSA_STATUS_ERROR_VARIABLE_UNDEFINED = 0x1015 as VARIABLE_UNDEFINED => "The code uses an undefined name.",
    HSA_STATUS_ERROR_EXCEPTION = 0x1016 as EXCEPTION => "A kernel trapped, aborted or raised an exception.",
    HSA_STATUS_ERROR_INVALID_ISA_NAME = 0x1017 as INVALID_ISA_NAME => "No instruction set has this name.",
    HSA_STATUS_ERROR_INVALID_CODE_SYMBOL = 0x1018 as INVALID_CODE_SYMBOL => "The code symbol handle is invalid.",
    HSA_STATUS_ERROR_INVALID_EXECUTABLE_SYMBOL = 0x1019 as INVALID_EXECUTABLE_SYMBOL => "The symbol handle is invalid.",
    HSA_STATUS_ERROR_INVALID_FILE = 0x1020 as INVALID_FILE => "The file cannot be read.",
    HSA_STATUS_ERROR_INVALID_CODE_OBJECT_READER = 0x1021 as INVALID_READER => "The code object reader handle is invalid.",
    HSA_STATUS_ERROR_INVALID_CACHE = 0x1022 as INVALID_CACHE => "The cache handle is invalid.",
    HSA_STATUS_ERROR_INVALID_WAVEFRONT = 0x1023 as INVALID_WAVEFRONT => "The wavefront handle is invalid.",
    HSA_STATUS_ERROR_INVALID_SIGNAL_GROUP = 0x1024 as INVALID_SIGNAL_GROUP => "The signal group handle is invalid.",
    HSA_STATUS_ERROR_INVALID_RUNTIME_STATE = 0x1025 => "The runtime cannot be configured now.",
    HSA_STATUS_ERROR_FATAL = 0x1026 as FATAL => "This process can no longer use the GPU, and must be restarted.",
    HSA_EXT_STATUS_ERROR_IMAGE_FORMAT_UNSUPPORTED = 0x3000 as IMAGE_FORMAT_UNSUPPORTED => "No image of this agent and geometry has that format.",
    HSA_EXT_STATUS_ERROR_IMAGE_SIZE_UNSUPPORTED = 0x3001 as IMAGE_SIZE_UNSUPPORTED => "The image is empty, too large or has mipmaps.",
    HSA_EXT_STATUS_ERROR_IMAGE_PITCH_UNSUPPORTED = 0x3002 as IMAGE_PITCH_UNSUPPORTED => "The GPU does not support this row pitch or slice pitch.",
    HSA_EXT_STATUS_ERROR_SAMPLER_DESCRIPTOR_UNSUPPORTED = 0x3003 as SAMPLER_UNSUPPORTED => "No sampler has these modes.",
    HSA_STATUS_ERROR_INVALID_MEMORY_POOL = 40 as INVALID_MEMORY_POOL => "The memory pool is invalid, or of the wrong kind for this call.",
    HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION = 41 as APERTURE_VIOLATION => "A kernel used an invalid address.",
    HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION = 42 as ILLEGAL_INSTRUCTION => "A kernel ran an illegal instruction.",
    HSA_STATUS_ERROR_MEMORY_FAULT = 43 => "A kernel touched memory that its GPU does not map.",
    HSA_STATUS_CU_MASK_REDUCED = 44 as CU_MASK_REDUCED => "This process may not use some of the compute units in the mask.",
    HSA_STATUS_ERROR_OUT_OF_REGISTERS = 45 => "A workgroup needs more registers than there are.",
    HSA_STATUS_ERROR_RESOURCE_BUSY = 46 => "Something else is using the resource.",
    HSA_STATUS_ERROR_NOT_SUPPORTED = 47 as NOT_SUPPORTED => "This machine or library cannot do that.",
    HSA_STATUS_ERROR_XNACK_DISABLED = 48 as XNACK_DISABLED => "This call needs HSA_XNACK=1 and a GPU that supports XNACK.",
}

impl Status {
    pub fn into_result(self) -> Result {
        if self == Self::SUCCESS { Ok(()) } else { Err(self) }
    }

    /// This status, for a cause that the log is to show.
    #[cold]
    pub fn because(self, cause: impl std::fmt::Display) -> Self {
        log(cause);
        self
    }
}

fn is_logging() -> bool {
    std::env::var_os("AQLRT_HSA_LOG").is_some_and(|value| !value.is_empty() && value != "0")
}

/// Prints a line if `AQLRT_HSA_LOG` asks for that. Clients repeat some refused calls without end, so each line is
/// printed once.
pub fn log(message: impl std::fmt::Display) {
    if is_logging() {
        complain_once(message.to_string());
    }
}

/// As [`complain`], unless the process has said this line before.
pub fn complain_once(message: String) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID.lock().insert(message.clone()) {
        complain(message);
    }
}

/// Prints a line on stderr, unless that is closed.
pub fn complain(message: impl std::fmt::Display) {
    _ = std::io::Write::write_all(&mut std::io::stderr(), format!("aqlrt: {message}\n").as_bytes());
}

impl From<Error> for Status {
    #[cold]
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::Load(loader::Error::UndefinedSymbol(_)) => Self::VARIABLE_UNDEFINED,
            Error::Load(loader::Error::NoMatchingImage { .. }) => Self::INCOMPATIBLE_ARGUMENTS,
            Error::Load(_) => Self::INVALID_CODE_OBJECT,
            Error::InvalidArgument(_) | Error::Unsupported(_) => Self::INVALID_ARGUMENT,
            Error::QueueDropped => Self::INVALID_QUEUE,
            Error::Fault(fault) => crate::fault::status_of_call(fault),
            Error::Launch { problem: LaunchError::ScratchRefused(_), .. }
            | Error::Call(_)
            | Error::Forked => Self::ERROR,
            _ => Self::OUT_OF_RESOURCES,
        };
        status.because(error)
    }
}

/// Runs the body of a C function. A panic becomes an error, and the log names every refusal.
#[inline]
pub fn guard(function: &'static str, call: impl FnOnce() -> Result) -> Status {
    guard_query(function, None, call)
}

/// As [`guard`], for a function that may have been asked for an attribute.
#[inline]
pub fn guard_query(function: &'static str, attribute: Option<u32>, call: impl FnOnce() -> Result) -> Status {
    match catch_unwind(AssertUnwindSafe(call)).unwrap_or(Err(Status::ERROR)) {
        Ok(()) => Status::SUCCESS,
        Err(status) => log_refusal(function, attribute, status),
    }
}

#[cold]
fn log_refusal(function: &str, attribute: Option<u32>, status: Status) -> Status {
    if status != Status::INFO_BREAK && status != Status::CU_MASK_REDUCED && is_logging() {
        let name = status.text().and_then(|text| text.split(':').next());
        let name = name.map_or_else(|| format!("status {:#x}", status.0), str::to_owned);
        match attribute {
            Some(attribute) => log(format_args!("{function} refused the attribute {attribute:#x}: {name}")),
            None => log(format_args!("{function} failed: {name}")),
        }
    }
    status
}

export! {
    hsa_status_string(status: Status, text: Out<*const c_char>) -> Status {
        guard("hsa_status_string", || text.set(given(status.text())?.as_ptr().cast()))
    }
}

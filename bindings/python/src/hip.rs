//! Waits for the work of a HIP that this runtime serves.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use aqlrt::{Error, Result};
use aqlrt_rocm::loaded::definitions;

use crate::blocking::{PERIOD, check_signals};
use crate::device::Device;
use crate::memory::Memory;

/// A `hipStream_t`.
pub type HipStream = usize;
/// The default stream, whose work also waits for every stream that is not marked as non-blocking.
pub const DEFAULT_STREAM: HipStream = 0;
const NOT_READY: c_int = 600;

type Event = *mut c_void;

macro_rules! functions {
    ($($name:ident($($parameter:ty),*);)*) => {
        #[allow(non_snake_case)]
        struct Functions {
            $($name: unsafe extern "C" fn($($parameter),*) -> c_int,)*
        }

        impl Functions {
            fn find() -> Option<Self> {
                let find = |name: &str| definitions(&CString::new(name).ok()?, "libamdhip64").next();
                // SAFETY: `hip_runtime_api.h` gives the functions these types.
                Some(Self { $($name: unsafe { find(stringify!($name))?.function() },)* })
            }
        }
    };
}

functions! {
    hipDeviceGetByPCIBusId(&mut c_int, *const c_char);
    hipGetDevice(&mut c_int);
    hipSetDevice(c_int);
    hipEventCreate(&mut Event);
    hipEventRecord(Event, HipStream);
    hipEventQuery(Event);
    hipEventDestroy(Event);
    hipStreamWaitEvent(HipStream, Event, u32);
    hipLaunchHostFunc(HipStream, unsafe extern "C" fn(*const Memory), *const Memory);
}

/// HIP on one GPU.
pub struct Hip {
    functions: &'static Functions,
    /// HIP's number for the GPU.
    pub ordinal: c_int,
}

fn check(status: c_int) -> Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(Error::InvalidArgument(format!(
            "HIP gives error {status} when it is asked to wait; synchronise its streams to see why"
        ))),
    }
}

impl Hip {
    /// It gives nothing if HIP is not loaded, and fails if it is and does not see the device's memory.
    pub fn serving(device: &Device) -> Result<Option<Self>> {
        static FUNCTIONS: OnceLock<Functions> = OnceLock::new();
        let Some(functions) =
            FUNCTIONS.get().or_else(|| Functions::find().map(|found| FUNCTIONS.get_or_init(|| found)))
        else {
            return Ok(None);
        };
        if !device.is_of_process {
            return Err(Error::Unsupported(
                "HIP does not see a GPU from Device.emulated; set AQLRT_EMULATE and use Device(0), or pass a copy",
            ));
        }
        aqlrt_rocm::serve()?;
        let gpu = device.gpu.properties();
        let (bus, slot, function) = (gpu.location_id >> 8, gpu.location_id >> 3 & 31, gpu.location_id & 7);
        let name = format!("{:04x}:{bus:02x}:{slot:02x}.{function}\0", gpu.domain);
        let (name, mut ordinal) = (CStr::from_bytes_with_nul(name.as_bytes()).expect("it has one NUL"), 0);
        // SAFETY: the name is a whole string.
        match unsafe { (functions.hipDeviceGetByPCIBusId)(&mut ordinal, name.as_ptr()) } {
            0 => Ok(Some(Self { functions, ordinal })),
            _ => Err(Error::Unsupported("HIP does not see this GPU; check HIP_VISIBLE_DEVICES")),
        }
    }

    /// Makes the GPU's default stream wait for some other streams, and then queues `work` on it.
    fn after<T>(&self, streams: &[HipStream], work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (hip, mut previous) = (self.functions, 0);
        // SAFETY: each event is used only while it lives, and HIP checks the handle of a stream.
        unsafe {
            check((hip.hipGetDevice)(&mut previous))
                .and_then(|()| check((hip.hipSetDevice)(self.ordinal)))?;
            // A stream that has been destroyed has no work left.
            for event in streams
                .iter()
                .filter(|&&each| each != DEFAULT_STREAM)
                .filter_map(|&each| self.record(each).ok())
            {
                (hip.hipStreamWaitEvent)(DEFAULT_STREAM, event, 0);
                (hip.hipEventDestroy)(event);
            }
            let outcome = work();
            (hip.hipSetDevice)(previous);
            outcome
        }
    }

    /// An event at the end of a stream's work, which the caller destroys.
    fn record(&self, stream: HipStream) -> Result<Event> {
        let (hip, mut event) = (self.functions, std::ptr::null_mut());
        // SAFETY: the event is used only while it lives.
        unsafe {
            check((hip.hipEventCreate)(&mut event))?;
            check((hip.hipEventRecord)(event, stream)).inspect_err(|_| _ = (hip.hipEventDestroy)(event))?;
        }
        Ok(event)
    }

    /// Blocks until the default stream and some others have done their work so far. It polls, since HIP's own waits would
    /// not be interrupted by Ctrl-C.
    pub fn wait(&self, streams: &[HipStream]) -> Result<()> {
        let (event, start) = (self.after(streams, || self.record(DEFAULT_STREAM))?, Instant::now());
        let outcome = loop {
            // SAFETY: the event lives.
            match unsafe { (self.functions.hipEventQuery)(event) } {
                NOT_READY if start.elapsed() < Duration::from_micros(100) => std::hint::spin_loop(),
                NOT_READY => {
                    std::thread::sleep((start.elapsed() / 8).min(PERIOD));
                    if let Err(interrupted) = check_signals() {
                        break Err(interrupted);
                    }
                }
                status => break check(status),
            }
        };
        // SAFETY: nothing uses it again.
        unsafe { (self.functions.hipEventDestroy)(event) };
        outcome
    }

    /// Keeps memory until the default stream and another have done their work so far. If HIP fails, the memory is leaked.
    pub fn keep_until_done(&self, stream: HipStream, memory: Arc<Memory>) {
        unsafe extern "C" fn release(memory: *const Memory) {
            // SAFETY: HIP calls this once, with the pointer from below.
            drop(unsafe { Arc::from_raw(memory) });
        }
        let memory = Arc::into_raw(memory);
        // SAFETY: the function takes that pointer.
        _ = self.after(&[stream], || {
            check(unsafe { (self.functions.hipLaunchHostFunc)(DEFAULT_STREAM, release, memory) })
        });
    }
}

//! GPUs.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::sync::Once;

use aqlrt::Device;

use crate::aqlrt_status;
use crate::pointers::{c_string, give, required};
use crate::status::{guard, release};

/// An open GPU.
pub struct aqlrt_device {
    pub(crate) device: Device,
    target: CString,
}

/// What a GPU is.
#[repr(C)]
pub struct aqlrt_device_info {
    /// What code must be built for, such as "gfx942:sramecc+:xnack-". It lives as long as the handle.
    pub target: *const c_char,
    /// The size of its memory.
    pub memory_size: u64,
    /// Its compute units.
    pub compute_units: u32,
    /// The work-items in its native wave.
    pub wave_size: u32,
    /// The most LDS that a workgroup can have.
    pub lds_size: u32,
}

fn handle(device: Device) -> Box<aqlrt_device> {
    Box::new(aqlrt_device { target: c_string(&device.target().to_string()), device })
}

/// Counts the GPUs that have an index: this machine's, or those that AQLRT_EMULATE lists. It may be 0.
pub extern "C" fn aqlrt_device_count(out: Option<&mut MaybeUninit<usize>>) -> aqlrt_status {
    guard(|| give(out, Device::count))
}

/// Opens a GPU by index. It never falls back to a software GPU.
pub extern "C" fn aqlrt_device_open(
    index: usize,
    out: Option<&mut MaybeUninit<Box<aqlrt_device>>>,
) -> aqlrt_status {
    // A program that has this library linked in has no symbol by which the drop-in HSA library could find it.
    static JOIN: Once = Once::new();
    JOIN.call_once(|| _ = aqlrt_rocm::join_drop_in());
    guard(|| give(out, || Device::open(index).map(handle)))
}

/// Makes a software GPU, such as "gfx1100", on a machine of its own.
#[cfg(feature = "emulator")]
pub unsafe extern "C" fn aqlrt_device_emulated(
    target: *const c_char,
    out: Option<&mut MaybeUninit<Box<aqlrt_device>>>,
) -> aqlrt_status {
    // SAFETY: the crate's rule for pointers.
    guard(|| give(out, || Device::emulated(&unsafe { crate::pointers::text(target, "target") }?).map(handle)))
}

/// Has HIP, ROCm's libraries and any other user of HSA run on this library's runtime, so that they see the same memory. Call
/// it before HIP is loaded. A program that already loads aqlrt's libhsa-runtime64.so.1 needs this call only if it links
/// this library statically.
pub extern "C" fn aqlrt_serve_hip() -> aqlrt_status {
    guard(aqlrt_rocm::serve)
}

/// Describes a GPU.
pub extern "C" fn aqlrt_device_describe(
    device: Option<&aqlrt_device>,
    out: Option<&mut MaybeUninit<aqlrt_device_info>>,
) -> aqlrt_status {
    guard(|| {
        let aqlrt_device { device, target } = required(device, "device")?;
        let gpu = device.properties();
        let info = aqlrt_device_info {
            target: target.as_ptr(),
            memory_size: device.memory_size(),
            compute_units: gpu.compute_units,
            wave_size: gpu.wave_size,
            lds_size: gpu.lds_bytes,
        };
        give(out, || Ok(info))
    })
}

/// Frees the handle.
pub extern "C" fn aqlrt_device_free(device: Option<Box<aqlrt_device>>) {
    release(device);
}

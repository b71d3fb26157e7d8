//! Queries about the whole system and its extensions.

use aqlrt::kfd_sys::ioctl::MINOR_WITH_VIRTUAL_MEMORY;
use aqlrt::loader::Setting;
use nix::time::ClockId;

use crate::code::loader_extension;
use crate::ffi::{Handle, Out, Value, require};
use crate::image::image_extension;
use crate::runtime::Runtime;
use crate::status::{Result, Status};

/// Time stamps and timeouts count nanoseconds.
pub const TICKS_PER_SECOND: u64 = 1_000_000_000;
pub const HSA_MACHINE_MODEL_LARGE: u32 = 1;
pub const HSA_PROFILE_BASE: u32 = 0;
pub const HSA_PROFILE_FULL: u32 = 1;
pub const HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR: u32 = 2;
const HSA_ENDIANNESS_LITTLE: u32 = 0;
const HSA_EXTENSION_IMAGES: u16 = 1;
const HSA_EXTENSION_AMD_PROFILER: u16 = 0x200;
const HSA_EXTENSION_AMD_LOADER: u16 = 0x201;
const HSA_AMD_INTERFACE_VERSION_MAJOR: u16 = 1;
const HSA_AMD_INTERFACE_VERSION_MINOR: u16 = 15;
const FIRST_DRIVER_WITH_DMABUF: u32 = 12;

/// The bit set of extensions. As in ROCr it leaves out the loader's, and has the one for time stamps.
///
/// Even a GPU without images has their bit, with limits of 0. Without it HIP aligns pitches to 0 bytes, and
/// `hipMallocPitch` fails.
pub const EXTENSIONS: [u8; 128] = {
    let mut bits = [0; 128];
    bits[0] = 1 << HSA_EXTENSION_IMAGES;
    bits[HSA_EXTENSION_AMD_PROFILER as usize / 8] = 1 << (HSA_EXTENSION_AMD_PROFILER % 8);
    bits
};

/// The clock onto which the driver maps GPUs' clocks.
pub fn now() -> u64 {
    ClockId::CLOCK_BOOTTIME.now().map_or(0, |time| std::time::Duration::from(time).as_nanos() as u64)
}

macro_rules! extension_names {
    ($($name:ident = $number:literal,)*) => {
        fn extension_name(extension: u16) -> Option<&'static str> {
            match extension {
                $($number => Some(concat!(stringify!($name), "\0")),)*
                _ => None,
            }
        }
    };
}

extension_names! {
    HSA_EXTENSION_FINALIZER = 0,
    HSA_EXTENSION_IMAGES = 1,
    HSA_EXTENSION_PERFORMANCE_COUNTERS = 2,
    HSA_EXTENSION_PROFILING_EVENTS = 3,
    HSA_EXTENSION_AMD_PROFILER = 0x200,
    HSA_EXTENSION_AMD_LOADER = 0x201,
    HSA_EXTENSION_AMD_AQLPROFILE = 0x202,
    HSA_EXTENSION_AMD_PC_SAMPLING = 0x203,
}

/// Whether version 1.0 of a known extension is offered.
fn is_offered(extension: u16, major: u16) -> Result<bool> {
    require(extension_name(extension).is_some())?;
    Ok(matches!(extension, HSA_EXTENSION_IMAGES | HSA_EXTENSION_AMD_PROFILER | HSA_EXTENSION_AMD_LOADER)
        && major == 1)
}

impl Runtime {
    /// Whether page faults are served on every GPU, so that kernels can use any of the process's memory.
    pub fn has_xnack(&self) -> Result<bool> {
        let modes: Vec<_> = self.gpus().map(|gpu| Ok(gpu.target()?.xnack())).collect::<Result<_>>()?;
        Ok(!modes.is_empty() && modes.iter().all(|&mode| mode == Setting::On))
    }
}

fn has_driver(runtime: &Runtime, least_minor: u32) -> bool {
    runtime.any_device().is_ok_and(|device| device.driver_version().is_ok_and(|minor| minor >= least_minor))
}

api!(
    fn hsa_system_get_info(runtime: &Runtime, attribute: u32, value: Value) -> Result {
        answer!(attribute, value, {
            HSA_SYSTEM_INFO_VERSION_MAJOR = 0 | HSA_SYSTEM_INFO_VERSION_MINOR = 1 => 1u16,
            HSA_SYSTEM_INFO_TIMESTAMP = 2 => now(),
            HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY = 3 => TICKS_PER_SECOND,
            HSA_SYSTEM_INFO_SIGNAL_MAX_WAIT = 4 => u64::MAX,
            HSA_SYSTEM_INFO_ENDIANNESS = 5 => HSA_ENDIANNESS_LITTLE,
            HSA_SYSTEM_INFO_MACHINE_MODEL = 6 => HSA_MACHINE_MODEL_LARGE,
            HSA_SYSTEM_INFO_EXTENSIONS = 7 => EXTENSIONS,
            HSA_AMD_SYSTEM_INFO_BUILD_VERSION = 0x200 => concat!("aqlrt ", env!("CARGO_PKG_VERSION"), "\0").as_ptr(),
            HSA_AMD_SYSTEM_INFO_SVM_SUPPORTED = 0x201 => runtime.any_device().is_ok_and(|device| device.uses_svm().is_ok_and(|uses| uses)),
            HSA_AMD_SYSTEM_INFO_MWAITX_ENABLED = 0x203 => false,
            HSA_AMD_SYSTEM_INFO_VIRTUAL_MEM_API_SUPPORTED = 0x205 => has_driver(runtime, MINOR_WITH_VIRTUAL_MEMORY),
            HSA_AMD_SYSTEM_INFO_DMABUF_SUPPORTED = 0x204 => has_driver(runtime, FIRST_DRIVER_WITH_DMABUF),
            HSA_AMD_SYSTEM_INFO_SVM_ACCESSIBLE_BY_DEFAULT = 0x202
            | HSA_AMD_SYSTEM_INFO_XNACK_ENABLED = 0x206 => runtime.has_xnack()?,
            HSA_AMD_SYSTEM_INFO_EXT_VERSION_MAJOR = 0x207 => HSA_AMD_INTERFACE_VERSION_MAJOR,
            HSA_AMD_SYSTEM_INFO_EXT_VERSION_MINOR = 0x208 => HSA_AMD_INTERFACE_VERSION_MINOR,
            HSA_AMD_SYSTEM_INFO_FABRIC_HANDLES_SUPPORTED = 0x209 => false,
        })
    }

    fn hsa_extension_get_name(_: &Runtime, extension: u16, name: Out<*const u8>) -> Result {
        let known = extension_name(extension);
        name.set(known.unwrap_or("HSA_EXTENSION_INVALID\0").as_ptr())?;
        require(known.is_some())
    }

    fn hsa_system_extension_supported(
        _: &Runtime,
        extension: u16,
        major: u16,
        minor: u16,
        result: Out<bool>,
    ) -> Result {
        result.set(is_offered(extension, major)? && minor == 0)
    }

    fn hsa_system_major_extension_supported(
        _: &Runtime,
        extension: u16,
        major: u16,
        minor: Out<u16>,
        result: Out<bool>,
    ) -> Result {
        minor.set(0)?;
        result.set(is_offered(extension, major) == Ok(true))
    }

    fn hsa_agent_extension_supported(
        runtime: &Runtime,
        extension: u16,
        agent: Handle,
        major: u16,
        minor: u16,
        result: Out<bool>,
    ) -> Result {
        let is_offered = is_offered(extension, major)? && minor == 0;
        let agent = runtime.agent(agent)?;
        let is_able =
            agent.gpu.is_some() && (extension != HSA_EXTENSION_IMAGES || agent.imaging_chip().is_some());
        result.set(is_able && is_offered)
    }

    fn hsa_agent_major_extension_supported(
        runtime: &Runtime,
        extension: u16,
        agent: Handle,
        major: u16,
        minor: Out<u16>,
        result: Out<bool>,
    ) -> Result {
        hsa_agent_extension_supported(extension, runtime.agent(agent)?.handle, major, 0, result)
            .into_result()?;
        minor.set(0)
    }

    fn hsa_system_get_extension_table(
        _: &Runtime,
        extension: u16,
        major: u16,
        minor: u16,
        table: Value,
    ) -> Result {
        let by_minor: &[usize] = match (extension, major) {
            (HSA_EXTENSION_IMAGES, 1) => &[10],
            (HSA_EXTENSION_AMD_LOADER, 1) => &[3, 5, 6, 7],
            _ => &[],
        };
        let functions = by_minor.get(usize::from(minor));
        hsa_system_get_major_extension_table(extension, major, functions.map_or(0, |count| count * 8), table)
            .into_result()
    }

    fn hsa_system_get_major_extension_table(
        _: &Runtime,
        extension: u16,
        major: u16,
        length: usize,
        table: Value,
    ) -> Result {
        table.check().and(require(length != 0))?;
        match (extension, major) {
            (HSA_EXTENSION_IMAGES, 1) => table.put_start(&image_extension(), length),
            (HSA_EXTENSION_AMD_LOADER, 1) => table.put_start(&loader_extension(), length),
            _ => Err(Status::ERROR
                .because(format_args!("version {major} of extension {extension:#x} has no table"))),
        }
    }
);

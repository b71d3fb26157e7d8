//! `kfd_ioctl`: copies a call's struct in and out, and picks its handler.

use std::os::fd::RawFd;

use kfd_sys::ioctl::*;
use kfd_sys::{DeviceFile, Errno};
use serde_json::json;

use super::gem::GemCall;
use super::{Driver, OpenFile, check};
use crate::memory::Caller;

const COPIES_IN: u32 = 1 << 30;
const COPIES_OUT: u32 = 1 << 31;

/// Defines a constant for each call's index, which alone selects the handler.
macro_rules! indices {
    ($($name:ident = $request:ident,)*) => { $(const $name: u8 = $request as u8;)* };
}

indices! {
    GET_VERSION = AMDKFD_IOC_GET_VERSION,
    CREATE_QUEUE = AMDKFD_IOC_CREATE_QUEUE,
    DESTROY_QUEUE = AMDKFD_IOC_DESTROY_QUEUE,
    SET_MEMORY_POLICY = AMDKFD_IOC_SET_MEMORY_POLICY,
    GET_CLOCK_COUNTERS = AMDKFD_IOC_GET_CLOCK_COUNTERS,
    UPDATE_QUEUE = AMDKFD_IOC_UPDATE_QUEUE,
    CREATE_EVENT = AMDKFD_IOC_CREATE_EVENT,
    DESTROY_EVENT = AMDKFD_IOC_DESTROY_EVENT,
    SET_EVENT = AMDKFD_IOC_SET_EVENT,
    RESET_EVENT = AMDKFD_IOC_RESET_EVENT,
    WAIT_EVENTS = AMDKFD_IOC_WAIT_EVENTS,
    SET_SCRATCH_BACKING_VA = AMDKFD_IOC_SET_SCRATCH_BACKING_VA,
    GET_TILE_CONFIG = AMDKFD_IOC_GET_TILE_CONFIG,
    SET_TRAP_HANDLER = AMDKFD_IOC_SET_TRAP_HANDLER,
    GET_APERTURES = AMDKFD_IOC_GET_PROCESS_APERTURES_NEW,
    ACQUIRE_VM = AMDKFD_IOC_ACQUIRE_VM,
    ALLOC_MEMORY = AMDKFD_IOC_ALLOC_MEMORY_OF_GPU,
    FREE_MEMORY = AMDKFD_IOC_FREE_MEMORY_OF_GPU,
    MAP_MEMORY = AMDKFD_IOC_MAP_MEMORY_TO_GPU,
    UNMAP_MEMORY = AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU,
    SET_CU_MASK = AMDKFD_IOC_SET_CU_MASK,
    GET_DMABUF_INFO = AMDKFD_IOC_GET_DMABUF_INFO,
    IMPORT_DMABUF = AMDKFD_IOC_IMPORT_DMABUF,
    EXPORT_DMABUF = AMDKFD_IOC_EXPORT_DMABUF,
    ALLOC_GWS = AMDKFD_IOC_ALLOC_QUEUE_GWS,
    SVM = AMDKFD_IOC_SVM,
    SET_XNACK_MODE = AMDKFD_IOC_SET_XNACK_MODE,
    AVAILABLE_MEMORY = AMDKFD_IOC_AVAILABLE_MEMORY,
    RUNTIME_ENABLE = AMDKFD_IOC_RUNTIME_ENABLE,
}

struct Call<'a> {
    driver: &'a Driver,
    request: u32,
    argument: u64,
    caller: Caller,
}

impl Call<'_> {
    /// A short struct is extended with zeros, and output is copied back even after a failure.
    fn serve<R: Request>(&self, handler: impl FnOnce(&mut R) -> Result<(), Errno>) -> Result<(), Errno> {
        let size = request_size(self.request).min(size_of::<R>());
        let mut args = R::zeroed();
        if R::NUMBER & COPIES_IN != 0 {
            self.caller.read_into(self.argument, &mut bytemuck::bytes_of_mut(&mut args)[..size])?;
        }
        let given = args;
        let result = handler(&mut args);
        self.driver.hardware.report.record("ioctl", || {
            let words: &[u32] = bytemuck::cast_slice(bytemuck::bytes_of(&given));
            json!({"name": R::NAME, "words": words, "errno": result.err().map(|errno| format!("{errno:?}"))})
        });
        if R::NUMBER & COPIES_OUT != 0 {
            self.caller.write(self.argument, &bytemuck::bytes_of(&args)[..size])?;
        }
        result
    }
}

impl Driver {
    pub fn ioctl(
        &self,
        file: OpenFile,
        request: u32,
        argument: u64,
        caller: Caller,
        find_file: &dyn Fn(RawFd) -> Option<OpenFile>,
    ) -> Result<(), Errno> {
        if let DeviceFile::Render(minor) = file.device {
            let device = self.render_device(minor)?;
            let served = GemCall { driver: self, device, file, request, argument, caller }.serve();
            return served.unwrap_or_else(|| super::drm::ioctl(device, request, argument, caller));
        }
        // A thread that wakes for nothing would slow the process's `munmap` calls, and so skew a benchmark.
        if !self.hardware.skips_kernels || matches!(request as u8, WAIT_EVENTS | SET_EVENT) {
            self.scheduler.look_again();
        }
        let call = Call { driver: self, request, argument, caller };
        let (events, minor) = (&self.hardware.events, self.kernel.minor_version);
        match request as u8 {
            GET_VERSION => call.serve(|args| {
                *args = kfd_ioctl_get_version_args { major_version: 1, minor_version: minor };
                Ok(())
            }),
            GET_APERTURES => call.serve(|args| self.apertures(args, caller)),
            ACQUIRE_VM => call.serve(|args| self.acquire_vm(args, find_file)),
            SET_MEMORY_POLICY => call.serve(|args| self.set_memory_policy(args)),
            SET_TRAP_HANDLER => call.serve(|args| self.set_trap_handler(args)),
            SET_SCRATCH_BACKING_VA => call.serve(|args| self.set_scratch_backing(args)),
            GET_CLOCK_COUNTERS => call.serve(|args| self.clock_counters(args)),
            GET_TILE_CONFIG => call.serve(|args| self.tile_config(args)),
            SET_XNACK_MODE if minor >= 5 => call.serve(|args| self.set_xnack_mode(args)),
            RUNTIME_ENABLE if minor >= MINOR_WITH_RUNTIME_ENABLE => {
                call.serve(|args| self.runtime_enable(args, caller))
            }

            ALLOC_MEMORY => call.serve(|args| self.allocate(args, caller)),
            FREE_MEMORY => call.serve(|args| self.free(args)),
            MAP_MEMORY => call.serve(|args| self.map(args, caller)),
            UNMAP_MEMORY => call.serve(|args| self.unmap(args, caller)),
            AVAILABLE_MEMORY if minor >= 9 => call.serve(|args| self.available_memory(args)),
            EXPORT_DMABUF if minor >= 12 => call.serve(|args| self.export_dmabuf(args)),
            GET_DMABUF_INFO => call.serve(|args| self.dmabuf_info(args, caller)),
            IMPORT_DMABUF => call.serve(|args| self.import_dmabuf(args, caller)),
            SVM if minor >= 5 => call.serve(|args: &mut kfd_ioctl_svm_args| {
                // Linux reads the attributes from its copy of the struct, which is as long as the request states.
                let list = size_of_val(args);
                check(
                    list as u64 + u64::from(args.nattr) * 8 <= request_size(request) as u64,
                    Errno::EINVAL,
                )?;
                self.svm(args, argument + list as u64, caller)
            }),

            CREATE_QUEUE => call.serve(|args| self.create_queue(args, caller)),
            UPDATE_QUEUE => call.serve(|args| self.update_queue(args)),
            DESTROY_QUEUE => call.serve(|args| self.destroy_queue(args)),
            ALLOC_GWS => call.serve(|args| self.allocate_gws(args)),
            SET_CU_MASK => call.serve(|args| self.set_cu_mask(args, caller)),

            CREATE_EVENT => call.serve(|args| self.create_event(args)),
            DESTROY_EVENT => {
                call.serve(|args: &mut kfd_ioctl_destroy_event_args| events.destroy(args.event_id))
            }
            SET_EVENT => call.serve(|args: &mut kfd_ioctl_set_event_args| events.set(args.event_id)),
            RESET_EVENT => call.serve(|args: &mut kfd_ioctl_reset_event_args| events.clear(args.event_id)),
            WAIT_EVENTS => call.serve(|args| {
                self.check_ages(args, caller)?;
                events.wait(args, caller, minor >= MINOR_WITH_EVENT_AGE, &self.hardware.report)
            }),
            _ => Err(Errno::ENOTTY),
        }
    }
}

//! The KFD process, and the calls that set it up.

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::sync::atomic::Ordering;

use aqlrt_shader::TrapHandler;
use kfd_sys::ioctl::*;
use kfd_sys::{DeviceFile, Errno};
use rustix::time::{ClockId, clock_gettime};

use super::buffers::Buffers;
use super::queues::QueueRecord;
use super::{Driver, OpenFile, check};
use crate::Rule;
use crate::hardware::{Device, LDS_APERTURE, SCRATCH_APERTURE};
use crate::memory::Caller;

/// The highest GPU address that a process may use.
pub(super) const LAST_ADDRESS: u64 = (1 << 47) - 1;
/// `GB_ADDR_CONFIG`, as on a card with 4 pipes. Only image layout depends on it.
pub(super) const ADDRESS_CONFIG: u32 = 0x42;

pub(super) struct Process {
    pub bindings: Vec<Binding>,
    pub buffers: Buffers,
    pub queues: BTreeMap<u32, QueueRecord>,
    /// Where `RUNTIME_ENABLE` said that the list of loaded code is.
    pub r_debug: Option<(u64, Caller)>,
    /// The length of each range that `mbind` has given a policy, by its address, until a buffer is made of it.
    pub numa_policies: BTreeMap<u64, u64>,
}

/// The process's state on one GPU.
#[derive(Clone, Default)]
pub(super) struct Binding {
    pub render_file: Option<OpenFile>,
    pub has_memory_policy: bool,
    pub has_scratch_backing: bool,
    /// Whether a call has bound the process to the GPU, which wakes that for good.
    is_awake: bool,
}

impl Process {
    pub fn new(devices: &[Device]) -> Self {
        Self {
            bindings: vec![Binding::default(); devices.len()],
            buffers: Buffers::new(devices.len()),
            queues: BTreeMap::new(),
            r_debug: None,
            numa_policies: BTreeMap::new(),
        }
    }

    /// `kfd_bind_process_to_device`, whose callers differ in the errno that they give before `ACQUIRE_VM`.
    pub fn bind(&mut self, device: &Device, errno: Errno) -> Result<&mut Binding, Errno> {
        let binding = &mut self.bindings[device.index];
        check(binding.render_file.is_some(), errno)?;
        binding.is_awake = true;
        Ok(binding)
    }
}

impl Driver {
    pub(super) fn apertures(
        &self,
        args: &mut kfd_ioctl_get_process_apertures_new_args,
        caller: Caller,
    ) -> Result<(), Errno> {
        if args.num_of_nodes == 0 {
            args.num_of_nodes = self.usable_devices().count() as u32;
            return Ok(());
        }
        check(args.num_of_nodes as usize <= self.hardware.devices.len() + 1, Errno::EINVAL)?;
        let describe = |device: &Device| kfd_process_device_apertures {
            lds_base: LDS_APERTURE,
            lds_limit: LDS_APERTURE | u64::from(u32::MAX),
            scratch_base: SCRATCH_APERTURE,
            scratch_limit: SCRATCH_APERTURE | u64::from(u32::MAX),
            gpuvm_base: 0x10000,
            gpuvm_limit: LAST_ADDRESS,
            gpu_id: device.gpu_id,
            pad: 0,
        };
        let apertures: Vec<_> =
            self.usable_devices().take(args.num_of_nodes as usize).map(describe).collect();
        args.num_of_nodes = apertures.len() as u32;
        caller.write(args.kfd_process_device_apertures_ptr, &apertures)
    }

    pub(super) fn acquire_vm(
        &self,
        args: &mut kfd_ioctl_acquire_vm_args,
        find_file: &dyn Fn(RawFd) -> Option<OpenFile>,
    ) -> Result<(), Errno> {
        let file = find_file(args.drm_fd as RawFd).ok_or(Errno::EINVAL)?;
        let device = self.device(args.gpu_id)?;
        let bound = &mut self.process.lock().bindings[device.index].render_file;
        if let Some(bound) = *bound {
            return check(bound == file, Errno::EBUSY);
        }
        check(file.device == DeviceFile::Render(device.render_minor()), Errno::EINVAL)?;
        *bound = Some(file);
        Ok(())
    }

    pub(super) fn set_memory_policy(&self, args: &mut kfd_ioctl_set_memory_policy_args) -> Result<(), Errno> {
        check(
            args.default_policy.max(args.alternate_policy) <= KFD_IOC_CACHE_POLICY_NONCOHERENT,
            Errno::EINVAL,
        )?;
        self.process.lock().bind(self.device(args.gpu_id)?, Errno::ESRCH)?.has_memory_policy = true;
        Ok(())
    }

    pub(super) fn set_trap_handler(&self, args: &mut kfd_ioctl_set_trap_handler_args) -> Result<(), Errno> {
        let device = self.device(args.gpu_id)?;
        self.process.lock().bind(device, Errno::ESRCH)?;
        self.hardware.record_buffer(&device.pages.read(), "trap handler", args.tba_addr);
        let (code, data) = (args.tba_addr, self.kernel.has_cwsr.then_some(args.tma_addr));
        *device.trap_handler.lock() = (code != 0).then_some(TrapHandler { code, data });
        Ok(())
    }

    /// The firmware's scheduler never uses the address.
    pub(super) fn set_scratch_backing(
        &self,
        args: &mut kfd_ioctl_set_scratch_backing_va_args,
    ) -> Result<(), Errno> {
        self.process.lock().bind(self.device(args.gpu_id)?, Errno::ENODEV)?.has_scratch_backing =
            args.va_addr != 0;
        Ok(())
    }

    pub(super) fn clock_counters(&self, args: &mut kfd_ioctl_get_clock_counters_args) -> Result<(), Errno> {
        let nanoseconds = |clock| {
            let time = clock_gettime(clock);
            time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
        };
        args.gpu_clock_counter = self.device(args.gpu_id).map_or(0, |_| self.hardware.clock());
        args.cpu_clock_counter = nanoseconds(ClockId::MonotonicRaw);
        args.system_clock_counter = nanoseconds(ClockId::Boottime);
        args.system_clock_freq = 1_000_000_000;
        Ok(())
    }

    /// From gfx9 on there are no tiling tables.
    pub(super) fn tile_config(&self, args: &mut kfd_ioctl_get_tile_config_args) -> Result<(), Errno> {
        self.device(args.gpu_id)?;
        (args.num_tile_configs, args.num_macro_tile_configs) = (0, 0);
        (args.gb_addr_config, args.num_banks, args.num_ranks) = (ADDRESS_CONFIG, 0, 0);
        Ok(())
    }

    pub(super) fn set_xnack_mode(&self, args: &mut kfd_ioctl_set_xnack_mode_args) -> Result<(), Errno> {
        check(self.kernel.has_svm, Errno::EPERM)?;
        let process = self.process.lock();
        if args.xnack_enabled < 0 {
            args.xnack_enabled = self.hardware.retries_faults().into();
            return Ok(());
        }
        check(process.queues.is_empty(), Errno::EBUSY)?;
        let enable = args.xnack_enabled > 0;
        let can_retry = |device: &Device| device.model.is_cdna2_or_later() || device.model.retries_faults();
        check(!enable || self.usable_devices().all(can_retry), Errno::EPERM)?;
        self.hardware.xnack.store(enable, Ordering::Relaxed);
        Ok(())
    }

    pub(super) fn runtime_enable(
        &self,
        args: &mut kfd_ioctl_runtime_enable_args,
        caller: Caller,
    ) -> Result<(), Errno> {
        let mut process = self.process.lock();
        let enable = args.mode_mask & KFD_RUNTIME_ENABLE_MODE_ENABLE_MASK != 0;
        if enable {
            check(!self.hardware.exceptions_enabled.load(Ordering::Relaxed), Errno::EBUSY)?;
            check(process.queues.is_empty(), Errno::EEXIST)?;
            // Nothing that the process could do would wake a GPU that it may not open.
            for device in self.usable_devices().filter(|device| !device.config.no_access) {
                if device.model.has_mes() && !process.bindings[device.index].is_awake {
                    let detail = "RUNTIME_ENABLE sends a command to this GPU's firmware, which may be asleep; \
                                  make ACQUIRE_VM and SET_MEMORY_POLICY for every GPU from gfx11 on first";
                    self.violate(device, Rule::SleepingGpu, detail);
                }
                self.expect_as_rocr(device, args.r_debug != 0, || {
                    "RUNTIME_ENABLE has a null r_debug, which a debugger reads".into()
                });
            }
        }
        process.r_debug = enable.then_some((args.r_debug, caller));
        if enable {
            self.hardware.attach_checker(args.r_debug, caller);
        }
        self.hardware.exceptions_enabled.store(enable, Ordering::Relaxed);
        Ok(())
    }

    /// `mbind`. The emulated host has no memory of its own to place, so only the policy's presence counts.
    pub fn prefer_node(&self, address: u64, length: u64, node: u32) -> Result<(), Errno> {
        check((node as usize) < self.kernel.sockets, Errno::EINVAL)?;
        self.process.lock().numa_policies.insert(address, length);
        Ok(())
    }
}

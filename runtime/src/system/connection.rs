//! The state that the driver keeps for a process until it exits, set up in the order that it demands.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use aqlrt_loader::Target;
use kfd_sys::ioctl::MINOR_WITH_RUNTIME_ENABLE;
use kfd_sys::topology::{Gpu, HSA_CAP_SRAM_EDCSUPPORTED, HSA_CAP_TRAP_DEBUG_FIRMWARE_SUPPORTED};
use kfd_sys::{DeviceFile, Errno, Kfd, OpenFile};

use super::Settings;
use super::listing::{Candidate, Listing, check_supported, open_error};
use crate::base::sync::{Lock, Rank};
use crate::base::{Error, Result};
use crate::driver::{Driver, Vm, other_runtime_if};
use crate::hsa::gpu::{Context, GpuSettings, OpenGpu, RunningCore};
use crate::stream::{DeviceContext, Services, Trace};

const OLDEST_MINOR_VERSION: u32 = 6;

/// Lives as long as any handle of its system. Dropping it stops every queue.
pub(super) struct Connection {
    pub driver: Arc<Driver>,
    trace: Option<Arc<Trace>>,
    state: Lock<SetUp>,
}

/// Each step is kept once it has succeeded, because the driver does not let it be done again.
#[derive(Default)]
struct SetUp {
    // First, so that queues stop before anything that they use is dropped.
    running: Option<RunningCore>,
    xnack: Option<bool>,
    queue_exceptions: Option<bool>,
    gpus: HashMap<u32, Steps>,
}

#[derive(Default)]
struct Steps {
    render: Option<Arc<OpenFile>>,
    vm: Option<Arc<Vm>>,
    open: Option<(Arc<OpenGpu>, Arc<Services>)>,
    context: Weak<DeviceContext>,
}

impl Steps {
    /// The driver binds the process to the first open file that it is given.
    fn render_file(&mut self, listing: &Listing, gpu: &Gpu) -> Result<Arc<OpenFile>> {
        once(&mut self.render, || listing.open(DeviceFile::Render(gpu.render_minor)).map(Arc::new)).cloned()
    }
}

impl Connection {
    pub(super) fn open(listing: &Listing) -> Result<Self> {
        let kfd = Kfd::open(&listing.os).map_err(|errno| open_error(DeviceFile::Kfd, errno))?;
        let version = kfd.version()?;
        let (major, minor) = (version.major_version, version.minor_version);
        if major != 1 || minor < OLDEST_MINOR_VERSION {
            return Err(Error::DriverTooOld { major, minor });
        }
        tracing::debug!(major, minor, "opened the KFD driver");
        let mut driver = Driver::new(kfd, minor, &listing.topology)?;
        driver.has_svm &= !listing.settings.avoid_svm;
        driver.wants_precise_matrices = listing.settings.precise_matrices;
        driver.has_guard_pages = listing.settings.guard_pages;
        Ok(Self {
            driver: Arc::new(driver),
            trace: listing.settings.trace.as_deref().map(Trace::shared).transpose()?,
            state: Lock::new(Rank::Connection, SetUp::default()),
        })
    }

    pub(super) fn context(
        self: &Arc<Self>,
        listing: &Listing,
        index: usize,
        candidate: &Candidate,
    ) -> Result<Arc<DeviceContext>> {
        let mut state = self.state.lock();
        let SetUp { running, xnack, queue_exceptions, gpus } = &mut *state;
        let steps = gpus.entry(candidate.node.index).or_default();
        if let Some(vm) = &steps.vm {
            vm.check()?;
        }
        if let Some(context) = steps.context.upgrade() {
            return Ok(context);
        }

        let gpu = candidate.gpu.clone()?;
        let render = steps.render_file(listing, &gpu)?;
        let vm = once(&mut steps.vm, || {
            Vm::acquire(&self.driver, render, index, &candidate.node, gpu, &*listing.os)
        })
        .cloned()?;
        let (vm, target) = (&vm, self.target(&gpu, &listing.settings, xnack)?);
        let has_queue_exceptions = *once(queue_exceptions, || self.enable_queue_exceptions(listing, gpus))?;
        let steps = gpus.entry(candidate.node.index).or_default();
        let (open, services) = once(&mut steps.open, || {
            let avoids_copy_engines = listing.settings.avoid_copy_engines;
            let settings = GpuSettings { target, avoids_copy_engines };
            let open = OpenGpu::new(
                &once(running, || RunningCore::start(vm, has_queue_exceptions))?.core,
                vm,
                settings,
            )?;
            tracing::debug!(index, %target, has_queue_exceptions, "opened a GPU");
            Ok((open, Services::new(self.trace.clone())))
        })?;
        let (services, context) = (Arc::clone(services), Context::new(Arc::clone(self) as _, open));
        let context = Arc::new(DeviceContext { services, context });
        steps.context = Arc::downgrade(&context);
        Ok(context)
    }

    fn target(&self, gpu: &Gpu, settings: &Settings, xnack: &mut Option<bool>) -> Result<Target> {
        // The driver retries faults on the gfx9 APUs, but ROCm's libraries for them are built for xnack-. That
        // code runs in either mode (`kfd_process_xnack_mode`), so ROCr ignores the mode there.
        let is_gfx9_apu = matches!(gpu.gfx.packed(), 90002 | 90009 | 90012);
        Ok(Target::new(check_supported(gpu.gfx)?)
            .with_xnack(*once(xnack, || self.xnack_enabled(settings.xnack))? && !is_gfx9_apu)
            .with_sramecc(settings.sramecc.unwrap_or(gpu.capability & HSA_CAP_SRAM_EDCSUPPORTED != 0)))
    }

    fn xnack_enabled(&self, wanted: Option<bool>) -> Result<bool> {
        if let Some(on) = wanted.filter(|&on| self.driver.kfd.set_xnack(on).is_ok()) {
            return Ok(on);
        }
        match self.driver.kfd.xnack_enabled() {
            // Kernels built without SVM refuse the question, and never retry a fault.
            Err(error) if matches!(error.errno, Errno::EPERM | Errno::ENOTTY | Errno::EINVAL) => Ok(false),
            answer => Ok(answer?),
        }
    }

    /// Asks for queue exceptions where ROCr does: if the driver and every GPU's firmware have them.
    fn enable_queue_exceptions(&self, listing: &Listing, gpus: &mut HashMap<u32, Steps>) -> Result<bool> {
        let are_capable = listing.topology.all_gpus_have(HSA_CAP_TRAP_DEBUG_FIRMWARE_SUPPORTED);
        if self.driver.minor_version < MINOR_WITH_RUNTIME_ENABLE || !are_capable {
            return Ok(false);
        }
        // `runtime_enable` sends a command to the MES firmware of every GPU, hidden ones too, without waking it.
        for Candidate { node, gpu, .. } in listing.candidates() {
            let Some(gpu) = gpu.as_ref().ok().filter(|gpu| gpu.gfx.has_mes()) else { continue };
            let steps = gpus.entry(node.index).or_default();
            match steps.render_file(listing, gpu) {
                Ok(_) if steps.vm.is_some() => {}
                Ok(render) => _ = self.driver.bind(node, &render)?,
                // ROCr cannot wake a GPU that the user may not open either.
                Err(Error::NoPermission { .. } | Error::NotPassedThrough { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        match self.driver.kfd.enable_runtime(self.driver.code_list.address()) {
            Ok(()) => Ok(true),
            Err(error) if error.errno == Errno::ENOTTY => Ok(false),
            Err(error) => Err(other_runtime_if(&[Errno::EBUSY, Errno::EEXIST])(error)),
        }
    }
}

fn once<T>(slot: &mut Option<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match slot {
        Some(value) => Ok(value),
        None => Ok(slot.insert(make()?)),
    }
}

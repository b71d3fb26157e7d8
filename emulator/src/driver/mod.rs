//! The software KFD. It follows `drivers/gpu/drm/amd/amdkfd` of Linux 6.12, whose functions the comments
//! name.

mod buffers;
mod code_list;
mod dmabuf;
mod drm;
mod events;
mod files;
mod gem;
mod gem_info;
mod ioctl;
mod process;
mod queues;
mod retry;
mod save_area;
mod svm;
mod topology;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

pub use code_list::LoadedFile;
pub(crate) use code_list::read_code_list;
pub(crate) use events::Events;
pub(crate) use files::{OpenFile, Target};
use kfd_sys::{DeviceFile, Errno};
pub(crate) use save_area::register_file_bytes;
pub(crate) use svm::SharedRanges;

use crate::Rule;
use crate::config::{Builder, Evictions, Kernel};
use crate::hardware::{Device, Hardware};
use crate::memory::UserPages;
use crate::processor::Scheduler;
use crate::report::Report;
use crate::sync::Mutex;

pub(crate) struct Driver {
    pub hardware: Arc<Hardware>,
    pub kernel: Kernel,
    scheduler: Scheduler,
    topology: OnceLock<topology::Topology>,
    files: Mutex<HashMap<files::Inode, DeviceFile>>,
    /// Taken before `process`.
    gem_files: Mutex<HashMap<OpenFile, gem::GemFile>>,
    user_pages: Mutex<UserPages>,
    process: Mutex<process::Process>,
}

impl Driver {
    pub fn new(builder: Builder) -> Self {
        let report = Report::new(builder.recording, builder.on_violation);
        let mut hardware = Hardware::new(
            builder.gpus,
            (builder.caching, builder.checks),
            report,
            builder.patience,
            builder.skips_kernels,
        );
        hardware.holds_to_rocr_path = builder.holds_to_rocr_path;
        let retries = |device: &Device| device.config.denied || device.model.retries_faults();
        hardware.xnack = (builder.kernel.has_svm && hardware.devices.iter().all(retries)).into();
        let hardware = Arc::new(hardware);
        // With kernels skipped somebody is timing the host, and an eviction must not count as its cost.
        let mean_steps = if builder.skips_kernels { 0 } else { builder.evictions.mean_steps };
        let evictions = Evictions { mean_steps, ..builder.evictions };
        Self {
            kernel: builder.kernel,
            scheduler: Scheduler::new(Arc::clone(&hardware), builder.threads, evictions),
            topology: OnceLock::new(),
            files: Mutex::default(),
            gem_files: Mutex::default(),
            user_pages: Mutex::default(),
            process: Mutex::new(process::Process::new(&hardware.devices)),
            hardware,
        }
    }

    pub fn topology(&self) -> &topology::Topology {
        self.topology.get_or_init(|| topology::Topology::new(&self.hardware.devices, self.kernel))
    }

    /// The GPUs that the process may use.
    fn usable_devices(&self) -> impl Iterator<Item = &Device> {
        self.hardware.devices.iter().filter(|device| !device.config.denied)
    }

    /// Under `rocr-path`, reports a use of the driver that it accepts and that ROCr never makes.
    fn expect_as_rocr(&self, device: &Device, is_as_rocr: bool, detail: impl FnOnce() -> String) {
        if self.hardware.holds_to_rocr_path && !is_as_rocr {
            self.violate(device, Rule::LeftRocrPath, &detail());
        }
    }

    /// `kfd_process_device_data_by_id`.
    fn device(&self, gpu_id: u32) -> Result<&Device, Errno> {
        self.usable_devices().find(|device| device.gpu_id == gpu_id).ok_or(Errno::EINVAL)
    }
}

/// Refuses a call unless a condition holds.
fn check(condition: bool, errno: Errno) -> Result<(), Errno> {
    if condition { Ok(()) } else { Err(errno) }
}

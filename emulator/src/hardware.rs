//! What the driver and the command processors share.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use aqlrt_shader::{InstructionCache, TrapHandler};
use kfd_sys::ioctl::{AllocFlags, DOORBELL_BLOCK_SIZE};
use kfd_sys::{Errno, PAGE_SIZE};
use serde_json::json;

use crate::check::Checks;
use crate::config::{Caching, CheckOptions, Class, Generation, Gpu, Model};
use crate::driver::{Events, SharedRanges};
use crate::memory::{Fault, HostMemory, Mapping, MemoryType, PageTable};
use crate::observer::{Activity, Observers};
use crate::processor::WaveSync;
use crate::report::Report;
use crate::sync::{Mutex, RwLock};
use crate::{PeerLink, Rule, Violation};

/// The bases of the two 4 GiB apertures, as in `kfd_init_apertures_v9`.
pub(crate) const LDS_APERTURE: u64 = 1 << 48;
pub(crate) const SCRATCH_APERTURE: u64 = 2 << 48;
/// The rate of the GPU's clock. It is not the rate that `GET_CLOCK_COUNTERS` reports, which is the CPU's.
pub(crate) const CLOCK_HERTZ: u64 = 100_000_000;
/// What a doorbell holds between two writes.
pub(crate) const SILENT_DOORBELL: u64 = u64::MAX;

/// Why a GPU cannot go on.
#[derive(Debug)]
pub(crate) enum Stop {
    Fault(Fault),
    Violation(Rule, String),
    /// The checker has found a mistake, and the process cannot hear of a single queue's end.
    Finding,
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// Returns a violation of a rule, with a formatted detail, unless a condition holds.
macro_rules! require {
    ($condition:expr, $rule:ident, $($detail:tt)+) => {
        if !$condition {
            return Err($crate::hardware::Stop::Violation($crate::Rule::$rule, format!($($detail)+)));
        }
    };
}
pub(crate) use require;

/// One GPU, as one process uses it.
pub(crate) struct Device {
    pub index: usize,
    pub gpu_id: u32,
    pub config: Gpu,
    pub model: &'static Model,
    pub pages: RwLock<PageTable>,
    pub code: InstructionCache,
    /// The first words of each kernel that has run since the last invalidation, by address.
    pub cached_entries: Mutex<HashMap<u64, [u64; 32]>>,
    /// Whether the driver maps host memory as cached whatever its flags.
    pub caches_all_host_memory: bool,
    pub trap_handler: Mutex<Option<TrapHandler>>,
    pub wave_sync: Mutex<WaveSync>,
    doorbells: OnceLock<Arc<HostMemory>>,
    stopped: AtomicBool,
}

impl Device {
    fn new(index: usize, config: Gpu, caching: Caching) -> Self {
        let is_gfx12 = config.model.generation() == Generation::Gfx12;
        Self {
            index,
            // The driver's ids are 16-bit hashes, so they say nothing of a GPU's position.
            gpu_id: 0xC51F - 0x02F3 * index as u32,
            model: config.model,
            config,
            pages: RwLock::default(),
            code: InstructionCache::default(),
            cached_entries: Mutex::default(),
            caches_all_host_memory: caching.old_gfx12_driver && is_gfx12,
            trap_handler: Mutex::default(),
            wave_sync: Mutex::new(WaveSync::of(None)),
            doorbells: OnceLock::new(),
            stopped: AtomicBool::new(false),
        }
    }

    pub fn render_minor(&self) -> u32 {
        128 + self.index as u32
    }

    /// `num_cp_queues`: how many compute queues can be on the hardware at once.
    pub fn hardware_queues(&self) -> usize {
        match self.model.generation() {
            Generation::Gfx9 => 24,
            Generation::Gfx10 | Generation::Gfx11 => 8,
            Generation::Gfx12 => 4,
        }
    }

    /// Whether a page fault or a violation has ended all work.
    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Acquire)
    }

    /// The process's doorbell block, made on first use.
    pub fn doorbells(&self) -> Result<&Arc<HostMemory>, Errno> {
        if let Some(block) = self.doorbells.get() {
            return Ok(block);
        }
        let block = HostMemory::allocate("aqlrt-doorbells", DOORBELL_BLOCK_SIZE)?;
        block.words().iter().for_each(|doorbell| doorbell.store(SILENT_DOORBELL, Ordering::Relaxed));
        Ok(self.doorbells.get_or_init(|| Arc::new(block)))
    }

    /// The doorbell block, if anything has asked for it.
    pub fn existing_doorbells(&self) -> Option<&Arc<HostMemory>> {
        self.doorbells.get()
    }

    /// Whether some memory is on this GPU's card, and not the host's.
    pub fn holds(&self, flags: AllocFlags) -> bool {
        flags.intersects(AllocFlags::DOORBELL | AllocFlags::MMIO_REMAP)
            || flags.contains(AllocFlags::VRAM) && self.model.class != Class::Apu
    }

    /// How this GPU would see memory of `owner`'s at an address. It is of no buffer handle.
    pub fn mapping(&self, owner: &Self, address: u64, flags: AllocFlags, memory: Arc<HostMemory>) -> Mapping {
        let is_near = self.index == owner.index || self.config.link_to(&owner.config) == PeerLink::Xgmi;
        let is_over_pcie = !(owner.holds(flags) && is_near) && self.model.class != Class::Apu;
        Mapping {
            address,
            handle: 0,
            flags,
            memory_type: MemoryType::of(self, owner, flags),
            is_over_pcie,
            memory,
        }
    }
}

/// The GPUs, and the means by which they reach the process.
pub(crate) struct Hardware {
    pub devices: Vec<Device>,
    pub events: Events,
    pub observers: Observers,
    pub checks: Checks,
    pub report: Report,
    pub patience: Duration,
    pub skips_kernels: bool,
    pub holds_to_rocr_path: bool,
    /// Whether `RUNTIME_ENABLE` has turned queue exceptions on.
    pub exceptions_enabled: AtomicBool,
    /// Whether the process's page faults are served and retried.
    pub xnack: AtomicBool,
    /// Taken before any page table.
    pub shared_ranges: Mutex<SharedRanges>,
    started: Instant,
}

impl Hardware {
    pub fn new(
        gpus: Vec<Gpu>,
        (caching, checks): (Caching, CheckOptions),
        report: Report,
        patience: Duration,
        skips_kernels: bool,
    ) -> Self {
        let checks_caches = caching.is_checked && !skips_kernels;
        Self {
            observers: if checks_caches { Observers::of_caches(gpus.len()) } else { Observers::default() },
            devices: gpus
                .into_iter()
                .enumerate()
                .map(|(index, gpu)| Device::new(index, gpu, caching))
                .collect(),
            xnack: AtomicBool::new(false),
            shared_ranges: Mutex::default(),
            events: Events::default(),
            checks: Checks::new(checks),
            report,
            patience,
            skips_kernels,
            holds_to_rocr_path: false,
            exceptions_enabled: AtomicBool::new(false),
            started: Instant::now(),
        }
    }

    /// The GPUs' clock, in ticks since a moment before the machine was made.
    pub fn clock(&self) -> u64 {
        CLOCK_HERTZ + self.started.elapsed().as_nanos() as u64 / (1_000_000_000 / CLOCK_HERTZ)
    }

    /// Takes the mapping at an address out of a GPU's page table.
    pub fn unmap(&self, device: &Device, pages: &mut PageTable, address: u64) {
        if let Ok(mapping) = pages.find(address) {
            self.announce_or_stop(device, &Activity::Unmap(mapping));
        }
        pages.remove(address);
    }

    /// Ends all work on a GPU and tells the process why. Only the first cause counts.
    pub fn stop(&self, device: &Device, cause: Stop) {
        if device.stopped.swap(true, Ordering::AcqRel) {
            return;
        }
        match cause {
            Stop::Fault(fault) => {
                self.report.record("page-fault", || json!({"address": fault.address}));
                self.events
                    .page_fault(device.gpu_id, Fault { address: fault.address & !(PAGE_SIZE - 1), ..fault });
            }
            Stop::Violation(rule, detail) => {
                self.report.violation(Violation { rule, gpu: device.index, detail });
                self.events.reset(device.gpu_id);
            }
            Stop::Finding => self.events.reset(device.gpu_id),
        }
    }

    /// Tells the observers of something that happens whatever they say.
    pub fn announce_or_stop(&self, device: &Device, activity: &Activity<'_>) {
        if let Err(cause) = self.observers.announce(device, activity) {
            self.stop(device, cause);
        }
    }

    /// Ends all work on a GPU, as the driver's recovery from a hang does.
    pub fn reset(&self, device: &Device) {
        device.stopped.store(true, Ordering::Release);
        drop(device.pages.write());
        self.events.reset(device.gpu_id);
    }

    /// Records the allocation behind `address`, which serves as `role`.
    pub fn record_buffer(&self, pages: &PageTable, role: &str, address: u64) {
        self.report.record("buffer", || {
            let mapping = pages.find(address).ok();
            json!({
                "role": role,
                "flags": mapping.map(|mapping| mapping.flags.bits()),
                "size": mapping.map(|mapping| mapping.memory.bytes()),
            })
        });
    }
}

//! The command processors, which turn doorbells and rings into work, and the threads that do it.

mod announce;
mod aql;
mod bus;
mod descriptor;
mod dispatch;
mod eviction;
mod grid;
mod gws;
mod packet;
mod pm4;
mod queue;
mod reclaim;
mod runlist;
mod scheduler;
mod scratch;
mod sdma;
mod signal;

use std::sync::atomic::Ordering;
use std::time::Instant;

use aqlrt_check::QueueId;
pub(crate) use gws::{RESOURCES as GWS_RESOURCES, WaveSync};
use kfd_sys::ioctl::kfd_context_save_area_header;
pub(crate) use scheduler::Scheduler;
use serde_json::json;

use crate::hardware::{Device, Hardware, SILENT_DOORBELL, Stop, require};
use crate::memory::{Caller, PageTable};

/// What a queue's ring holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Aql,
    Sdma,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Ring {
    pub address: u64,
    pub bytes: u64,
    pub active: bool,
}

/// What the driver hands to the firmware.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QueueSpec {
    pub id: u32,
    pub gpu: usize,
    pub format: Format,
    pub doorbell: u32,
    pub ring: Ring,
    pub read_pointer: u64,
    pub write_pointer: u64,
    pub save_area: u64,
    pub caller: Caller,
}

impl QueueSpec {
    fn key(&self) -> QueueId {
        (self.gpu, self.id)
    }
}

/// One queue's view of its GPU, while the page table is locked.
#[derive(Clone, Copy)]
struct Context<'a> {
    hardware: &'a Hardware,
    device: &'a Device,
    pages: &'a PageTable,
    queue: &'a QueueSpec,
}

impl Context<'_> {
    /// The value last written to the queue's doorbell, if there is a new one.
    fn take_doorbell(self) -> Option<u64> {
        let value = take_doorbell(self.device, self.queue.doorbell)?;
        self.hardware.report.count(|counters| counters.doorbells += 1);
        self.hardware.report.record("doorbell", || {
            let write_index = self.pages.load(self.queue.write_pointer).ok();
            json!({"queue": self.queue.id, "value": value, "write_index": write_index})
        });
        Some(value)
    }

    /// Records and checks memory that the CPU and the running GPU both use.
    fn check_shared(self, role: &str, address: u64) -> Result<(), Stop> {
        let mapping = self.pages.find(address)?;
        self.hardware.record_buffer(self.pages, role, address);
        // AMD's stack ran on the drivers that left no choice, so that firmware must go past L2 by itself.
        require!(
            !mapping.is_cached_host_memory() || self.device.caches_all_host_memory,
            CachedSharedMemory,
            "{} caches the {role} at {address:#x}; allocate it COHERENT and UNCACHED, not with flags {:#x}",
            self.device.model.target,
            mapping.flags.bits()
        );
        Ok(())
    }

    /// Checks memory that the command processor fetches. That of gfx9 ignores the permission.
    /// Kernel arguments are not among it: ROCr's `BlitKernel::Initialize` allocates them without the permission.
    fn check_executable(self, role: &str, address: u64) -> Result<(), Stop> {
        let allowed = self.pages.span(address)?.executable || self.device.model.is_gfx9();
        require!(allowed, NotExecutable, "the {role} at {address:#x} must be allocated EXECUTABLE");
        Ok(())
    }

    /// `kfd_set_dbg_ev_from_interrupt` and `send_exception_work_handler`. Says whether the process was told.
    fn send_exception(self, mask: u64) -> bool {
        let caller = self.queue.caller;
        self.hardware.report.record("exception", || json!({"queue": self.queue.id, "mask": mask}));
        self.hardware.exceptions_enabled.load(Ordering::Relaxed)
            && caller.try_read(self.queue.save_area).is_some_and(|header: kfd_context_save_area_header| {
                let written = caller.try_set_bits(header.err_payload_addr, mask);
                self.hardware.events.set(header.err_event_id).is_ok() || written
            })
    }
}

fn take_doorbell(device: &Device, doorbell: u32) -> Option<u64> {
    let register = &device.existing_doorbells()?.words()[doorbell as usize];
    (register.load(Ordering::Relaxed) != SILENT_DOORBELL)
        .then(|| register.swap(SILENT_DOORBELL, Ordering::AcqRel))
}

/// Times how long a queue has been stuck at one position.
#[derive(Default)]
struct Watch(Option<(u64, Instant)>);

impl Watch {
    /// Whether the queue has been `stuck` at `position` for longer than the machine's patience.
    fn has_expired(&mut self, context: Context<'_>, stuck: bool, position: u64) -> bool {
        self.0 =
            stuck.then(|| self.0.filter(|&(at, _)| at == position).unwrap_or((position, Instant::now())));
        self.0.is_some_and(|(_, since)| since.elapsed() > context.hardware.patience)
    }
}

//! The shader core's way to memory, to the observers and to the interrupt handler.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::Range;

use crate::sync::Mutex;
use aqlrt_check::Level;
use aqlrt_shader::{
    Access, Backing, Bus, CacheControl, Coherence, Effect, Error, GridStep, LINE_BYTES, Launch, Site, Span,
    Veto, WaveEvent,
};
use kfd_sys::PAGE_SIZE;

use super::Context;
use crate::Rule;
use crate::cache::Reader;
use crate::hardware::Stop;
use crate::memory::{Fault, Mapping};
use crate::observer::{Activity, Actor};

pub(super) struct QueueBus<'a> {
    context: Context<'a>,
    actor: Actor,
    launch: Option<&'a Launch>,
    pub was_heard: Cell<bool>,
    checks_stores: bool,
    /// The addresses that a store was last admitted to, and the version of the blocks at that time.
    writable: Cell<(u64, u64, u64)>,
    /// The first byte of a store that was stopped because it lies outside every block.
    pub stray_store: Cell<Option<u64>>,
    /// With XNACK on, the pages whose faults the driver has not been able to serve.
    pub refused_pages: Option<&'a Mutex<BTreeSet<u64>>>,
    /// An access that was stopped until the driver has mapped its page.
    pub retried: Cell<Option<Fault>>,
    /// Why an observer stopped a wave.
    veto: RefCell<Option<Stop>>,
    /// The mappings that were found last, the newest first.
    recent: [Cell<Option<&'a Mapping>>; 4],
    /// The mappings whose pages have been seen to exist.
    verified: RefCell<BTreeSet<u64>>,
    reader: Option<Reader<'a>>,
}

impl<'a> QueueBus<'a> {
    pub fn new(context: Context<'a>, packet: u64, launch: Option<&'a Launch>) -> Self {
        let (was_heard, writable, stray_store, veto, recent, verified) = Default::default();
        let checks_stores = context.hardware.checks.checker.level() == Level::Stores;
        Self {
            context,
            actor: context.actor(Some(packet)),
            launch,
            was_heard,
            checks_stores,
            writable,
            stray_store,
            refused_pages: None,
            retried: Cell::default(),
            veto,
            recent,
            verified,
            reader: launch.and_then(|_| context.hardware.observers.reader(context.actor(Some(packet)))),
        }
    }

    /// Stops a store that would damage a neighbour of its block.
    fn check_store(&self, ranges: &[Range<u64>]) -> Result<(), Veto> {
        let checker = &self.context.hardware.checks.checker;
        let version = checker.blocks_version();
        for range in ranges {
            let (start, end, then) = self.writable.get();
            if range.start < start || end < range.end || then != version {
                let open = checker.admit_store(self.context.pages, range.clone()).map_err(|address| {
                    self.stray_store.set(Some(address));
                    Veto
                })?;
                self.writable.set((open.start, open.end, version));
            }
        }
        Ok(())
    }

    /// Stops an access before it has done anything, if the driver may yet map one of its pages.
    fn check_mapped(&self, ranges: &[Range<u64>], is_store: bool) -> Result<(), Veto> {
        let Some(refused) = self.refused_pages else { return Ok(()) };
        for range in ranges {
            let mut address = range.start;
            while address < range.end {
                let span = self.translate(address);
                let Some(span) = span.filter(|span| span.writable || !is_store) else {
                    if refused.lock().contains(&(address / PAGE_SIZE)) {
                        return Ok(());
                    }
                    self.retried.set(Some(Fault { address, not_present: span.is_none(), is_store }));
                    return Err(Veto);
                };
                address = span.address + size_of_val(span.words) as u64;
            }
        }
        Ok(())
    }

    /// Must come before this thread does anything that another could learn of, such as reporting a workgroup's end.
    #[inline(always)]
    pub fn publish(&self) {
        self.reader.as_ref().inspect(|reader| reader.publish());
    }

    /// [`Bus::pass_load`] for bytes that need not be mapped.
    fn pass_range(&self, reader: &Reader<'a>, range: &Range<u64>) -> bool {
        let further_lines = (range.end.wrapping_sub(1) / LINE_BYTES).wrapping_sub(range.start / LINE_BYTES);
        further_lines < 31
            && reader.pass_load(range.start & !(LINE_BYTES - 1), (2 << further_lines) - 1, |address| {
                self.find(address)
            })
    }

    #[inline(never)]
    fn observe_access(
        &self,
        effect: Effect,
        coherence: Coherence,
        ranges: &[Range<u64>],
    ) -> Result<(), Veto> {
        let is_store = !matches!(effect, Effect::Load | Effect::Fetch);
        if self.refused_pages.is_some() && !matches!(effect, Effect::Fetch) {
            self.check_mapped(ranges, is_store)?;
        }
        if let (Effect::Load, Coherence::Workgroup, Some(reader)) = (effect, coherence, &self.reader)
            && ranges.iter().all(|range| self.pass_range(reader, range))
        {
            return Ok(());
        }
        if let (Some(reader), [range, ..]) = (&self.reader, ranges)
            && let Some(mapping) = self.find(range.start)
        {
            reader.expect_access(mapping, range.start);
        }
        self.publish();
        if self.checks_stores && is_store {
            self.check_store(ranges)?;
        }
        self.context
            .announce_access((self.actor, effect, coherence), ranges, |address| self.find(address))
            .map_err(|cause| self.veto(cause))
    }

    #[inline(never)]
    fn observe_fence(&self, control: CacheControl) -> Result<(), Veto> {
        self.publish();
        self.context.announce(&Activity::Fence(control)).map_err(|cause| self.veto(cause))
    }

    fn veto(&self, cause: Stop) -> Veto {
        self.veto.replace(Some(cause));
        Veto
    }

    pub fn has_veto(&self) -> bool {
        self.veto.borrow().is_some()
    }

    /// Gives a veto its reason.
    pub fn explain(&self, error: Error) -> Stop {
        match (&error, self.veto.take()) {
            (Error::Vetoed { pc }, Some(Stop::Violation(rule, detail))) => {
                Stop::Violation(rule, format!("{detail} (the instruction is at {pc:#x})"))
            }
            _ => error.into(),
        }
    }

    #[inline(always)]
    fn find(&self, address: u64) -> Option<&'a Mapping> {
        for slot in &self.recent {
            if let Some(mapping) = slot.get()
                && (mapping.address..mapping.end()).contains(&address)
            {
                return Some(mapping);
            }
        }
        self.find_in_page_table(address)
    }

    #[inline(never)]
    fn find_in_page_table(&self, address: u64) -> Option<&'a Mapping> {
        let mapping = self.context.pages.find(address).ok()?;
        if mapping.is_host_memory() && self.verified.borrow_mut().insert(mapping.address) {
            mapping.memory.notice_loss();
        }
        self.recent.iter().try_fold(mapping, |newer, slot| slot.replace(Some(newer)));
        Some(mapping)
    }
}

impl Bus for QueueBus<'_> {
    fn translate(&self, address: u64) -> Option<Span<'_>> {
        self.find(address)?.span(address).ok()
    }

    fn backing(&self, address: u64) -> Backing {
        self.find(address).map_or(Backing::Present(0..0), |mapping| mapping.backing(address))
    }

    fn is_observed(&self) -> bool {
        self.checks_stores || self.refused_pages.is_some() || !self.context.hardware.observers.is_empty()
    }

    fn note_trap(&self, site: Site) {
        let checks = &self.context.hardware.checks;
        self.launch.inspect(|launch| checks.note_stop(self.context.queue.key(), launch, site));
    }

    fn observe(&self, event: WaveEvent<'_>) -> Result<(), Veto> {
        match event {
            WaveEvent::Access { effect, coherence, ranges } => self.observe_access(effect, coherence, ranges),
            WaveEvent::CacheControl(CacheControl {
                write_back: None,
                invalidate: Some(Coherence::Workgroup),
            }) if let Some(reader) = &self.reader => {
                reader.invalidate_nearest();
                Ok(())
            }
            WaveEvent::CacheControl(control) => self.observe_fence(control),
        }
    }

    fn pass_load(&self, first_line: u64, lines: u32) -> bool {
        match &self.reader {
            Some(reader) => reader.pass_load(first_line, lines, |address| self.find(address)),
            None => self.context.hardware.observers.is_empty(),
        }
    }

    fn global_barrier(&self, resource: u32, step: GridStep) -> Result<u64, Veto> {
        self.publish();
        let outcome = self.context.device.wave_sync.lock().step(self.context.queue.id, resource, step);
        outcome.map_err(|cause| self.veto(cause))
    }

    /// `event_interrupt_wq_v11` and its relatives.
    fn interrupt(&self, payload: u32) {
        self.publish();
        let events = &self.context.hardware.events;
        self.context.hardware.report.count(|counters| counters.interrupts += 1);
        let (doorbell, exceptions) = (payload & 0x3FF, payload >> 10 & 0x3F);
        let is_exception = exceptions != 0 && doorbell == self.context.queue.doorbell;
        let heard = events.acknowledge(payload)
            || (is_exception && self.context.send_exception(exceptions.into()))
            || events.interrupt(payload);
        self.was_heard.set(self.was_heard.get() || heard);
    }

    fn doorbell_id(&self) -> u32 {
        self.context.queue.doorbell
    }

    fn clock(&self) -> u64 {
        self.context.hardware.clock()
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        let rule = match error {
            Error::PageFault { address, access, mapped, .. } => {
                return Self::Fault(Fault {
                    address,
                    not_present: !mapped,
                    is_store: access == Access::Write,
                });
            }
            Error::UnknownInstruction { .. } => Rule::UnknownInstruction,
            Error::UnsupportedTarget(_) | Error::NotEmulated { .. } => Rule::NotEmulated,
            _ => Rule::BadKernel,
        };
        Self::Violation(rule, error.to_string())
    }
}

//! One thread's quick way through the model, for a kernel's loads that the nearest cache may serve.
//!
//! It remembers the frames of the pages that it has entered. A load of lines that every cache holds changes nothing in
//! the model, so while memory is as they have it, that needs no lock.
//!
//! Each barrier of a workgroup empties the caches above L2, which would make threads queue for the same lines again and
//! again. So such an invalidation is postponed, along with the return of the lines that are loaded from then on, and
//! the next one supersedes all that. The thread publishes it before it does anything that another could learn of.

use std::cell::Cell;

use aqlrt_shader::{Coherence, LINE_BYTES};
use kfd_sys::PAGE_SIZE;

use super::Caches;
use super::bytes::ones;
use super::frame::{Frame, PageBacking, look_ahead};
use super::line::{FenceCounts, Request};
use super::page::{Portion, backing};
use super::sets::{GpuCache, set_of};
use crate::memory::{Mapping, PageId};
use crate::observer::Actor;

const ENTERED_PAGES: usize = 64;
/// Bounds the work of publishing.
const MOST_POSTPONED_LOADS: usize = 64;

/// It serves one kernel, and lasts no longer than a lock on the page table, so an address always means the same page.
pub(crate) struct Reader<'a> {
    caches: &'a Caches,
    cache: &'a GpuCache,
    is_only_gpu: bool,
    actor: Actor,
    entered: [Cell<Option<Entered<'a>>>; ENTERED_PAGES],
    /// Whether an invalidation is postponed.
    is_invalidating: Cell<bool>,
    /// Whether loads are postponed. That goes on past a publication, for the next workgroup, until it has been in vain.
    expects_barrier: Cell<bool>,
    /// The first `load_count` of these have come since the last invalidation or publication.
    loads_since: [Cell<Option<Load<'a>>>; MOST_POSTPONED_LOADS],
    load_count: Cell<usize>,
}

#[derive(Clone, Copy)]
struct Entered<'a> {
    address: u64,
    mapping: &'a Mapping,
    memory: &'a PageBacking,
    /// `None` if the caches have no room for it.
    frame: Option<&'a Frame>,
    set: usize,
    changes: u64,
}

#[derive(Clone, Copy)]
struct Load<'a> {
    mapping: &'a Mapping,
    page: u64,
    lines: u64,
    /// How many invalidations had been published before it.
    invalidations: u64,
}

fn page_id(mapping: &Mapping, address: u64) -> PageId {
    mapping.memory.page_id(address - mapping.address)
}

impl<'a> Reader<'a> {
    pub fn new(caches: &'a Caches, actor: Actor) -> Self {
        Self {
            caches,
            cache: caches.of(actor.gpu as usize),
            is_only_gpu: caches.0.len() == 1,
            actor,
            entered: [const { Cell::new(None) }; ENTERED_PAGES],
            is_invalidating: Cell::new(false),
            expects_barrier: Cell::new(false),
            loads_since: [const { Cell::new(None) }; MOST_POSTPONED_LOADS],
            load_count: Cell::new(0),
        }
    }

    /// As [`Bus::pass_load`](aqlrt_shader::Bus::pass_load). If it refuses, the load may be announced as usual: what was
    /// noted here is what that notes too, and what was found wrong is found again.
    #[inline(always)]
    pub fn pass_load(&self, first_line: u64, lines: u32, find: impl Fn(u64) -> Option<&'a Mapping>) -> bool {
        let (address, skipped) =
            (first_line & !(PAGE_SIZE - 1), (first_line % PAGE_SIZE / LINE_BYTES) as u32);
        let in_page = u64::from(lines) << skipped;
        if in_page >> skipped == u64::from(lines)
            && self.is_only_gpu
            && let Some(page) = self.known(address)
        {
            return self.pass_in(&page, in_page);
        }
        self.pass_in_pages(address, u128::from(lines) << skipped, find)
    }

    #[inline(never)]
    fn pass_in_pages(&self, first_page: u64, lines: u128, find: impl Fn(u64) -> Option<&'a Mapping>) -> bool {
        [(first_page, lines as u64), (first_page.wrapping_add(PAGE_SIZE), (lines >> 64) as u64)]
            .into_iter()
            .all(|(address, lines)| {
                lines == 0
                    || self.known(address).or_else(|| self.enter(address, &find)).is_some_and(|page| {
                        !self.caches.may_be_dirty_beside(self.actor.gpu as usize, page.set)
                            && self.pass_in(&page, lines)
                    })
            })
    }

    #[inline(always)]
    fn slot(&self, address: u64) -> &Cell<Option<Entered<'a>>> {
        let number = (address / PAGE_SIZE) as usize;
        &self.entered[(number ^ (number / ENTERED_PAGES)) % ENTERED_PAGES]
    }

    #[inline(always)]
    fn known(&self, address: u64) -> Option<Entered<'a>> {
        self.slot(address)
            .get()
            .filter(|page| page.address == address && page.changes == self.cache.changes(page.set))
    }

    #[inline(always)]
    fn pass_in(&self, page: &Entered<'a>, lines: u64) -> bool {
        let Some(frame) = page.frame else {
            ones(lines).for_each(|line| look_ahead(page.memory, line));
            return true;
        };
        let (fences, is_postponing) = (self.cache.fences(), self.expects_barrier.get());
        if !((is_postponing || frame.has_near(lines, &fences)) && frame.holds(lines, page.memory, &fences)) {
            return self.bring_in(page.address, lines);
        }
        if is_postponing {
            return self.postpone(page, lines, &fences);
        }
        true
    }

    /// The page has just been found or entered.
    #[inline(never)]
    fn bring_in(&self, address: u64, lines: u64) -> bool {
        let Some(page @ Entered { frame: Some(frame), .. }) = self.slot(address).get() else { return false };
        let fences = self.cache.fences();
        if self.cache.load_into(frame, (page.set, page.changes), (lines, page.memory)) != 0 {
            return self.load_recorded(page.mapping, address, (lines, page.memory));
        }
        !self.expects_barrier.get() || self.postpone(&page, lines, &fences)
    }

    fn enter(&self, address: u64, find: &impl Fn(u64) -> Option<&'a Mapping>) -> Option<Entered<'a>> {
        let mapping = find(address).filter(|mapping| !mapping.is_registers())?;
        let memory = backing(&mapping.memory, address - mapping.address)?;
        let (frame, changes) =
            self.cache.enter(&Portion { mapping, address, ranges: &[] }, self.actor).ok()?;
        let page =
            Entered { address, mapping, memory, frame, set: set_of(page_id(mapping, address)), changes };
        self.slot(address).set(Some(page));
        Some(page)
    }

    #[inline(never)]
    fn load_recorded(&self, mapping: &Mapping, address: u64, lines: (u64, &PageBacking)) -> bool {
        self.publish();
        let request =
            Request { actor: self.actor, coherence: Coherence::Workgroup, memory_type: mapping.memory_type };
        self.cache.load_recorded(page_id(mapping, address), lines, &request)
    }

    /// Always passes the load.
    #[inline(always)]
    fn postpone(&self, page: &Entered<'a>, lines: u64, fences: &FenceCounts) -> bool {
        let count = self.load_count.get() % MOST_POSTPONED_LOADS;
        let load = Load {
            mapping: page.mapping,
            page: page.address,
            lines,
            invalidations: fences.near_invalidations,
        };
        self.loads_since[count].set(Some(load));
        self.load_count.set(count + 1);
        if count + 1 == MOST_POSTPONED_LOADS {
            self.expects_barrier.set(false);
            self.publish();
        }
        true
    }

    /// A wave empties the nearest cache.
    #[inline(always)]
    pub fn invalidate_nearest(&self) {
        self.is_invalidating.set(true);
        self.expects_barrier.set(true);
        self.load_count.set(0);
    }

    /// An access that takes the lock is to follow [`publish`](Self::publish), and the host can fetch for both at once.
    #[inline(always)]
    pub fn expect_access(&self, mapping: &Mapping, address: u64) {
        self.cache.prefetch(set_of(page_id(mapping, address)));
    }

    /// Tells the model of what was postponed. An invalidation that another has published since cannot stand for this
    /// one, as the loads that were published with it may have come before this one.
    #[inline(never)]
    pub fn publish(&self) {
        let mut loads = self.loads_since[..self.load_count.take()].iter().filter_map(Cell::get).peekable();
        if let Some(page) = loads.peek().and_then(|load| self.slot(load.page).get()) {
            self.cache.prefetch(page.set);
            page.frame.inspect(|frame| frame.prefetch_near());
        }
        let invalidates = self.is_invalidating.take();
        if invalidates {
            self.cache.invalidate_near();
        } else if loads.peek().is_some() {
            self.expects_barrier.set(false);
        }
        while let Some(Load { mapping, page, mut lines, invalidations }) = loads.next() {
            while let Some(next) =
                loads.next_if(|next| (next.page, next.invalidations) == (page, invalidations))
            {
                lines |= next.lines;
            }
            self.cache.bring_near(page_id(mapping, page), lines, invalidations + u64::from(invalidates));
        }
    }
}

#[cfg(test)]
mod races;
#[cfg(test)]
mod tests;

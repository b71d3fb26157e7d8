//! One GPU's caches: a bounded number of pages, in sets that threads lock one at a time.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, MutexGuard};

use aqlrt_shader::{CacheControl, Coherence, Effect};

use super::bytes::ones;
use super::line::{FenceCounts, Request};
use super::page::{Page, Portion};
use super::recent::{RecentLines, Version};
use crate::hardware::Stop;
use crate::memory::{HostMemory, PageId};
use crate::observer::Actor;
use crate::sync::Mutex;

/// With pages of 4 KiB these make 4 MiB, which is a common size of L2.
const SETS: usize = 256;
const WAYS: usize = 4;

/// Neighbouring pages fall in neighbouring sets, and each file starts somewhere else.
fn set_of(PageId { file, number }: PageId) -> usize {
    (number.wrapping_add(file.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) % SETS as u64) as usize
}

#[derive(Default)]
struct Set {
    /// The oldest first.
    pages: Vec<Page>,
    /// The running kernels that have stored to a page for which there was no room. A page that came in now could
    /// take such a store for the host's.
    unrecorded_writers: Vec<Actor>,
}

impl Set {
    fn find(&mut self, id: PageId) -> Option<&mut Page> {
        self.pages.iter_mut().find(|page| page.id == id)
    }

    /// Finds a page or brings it in. Pages that running kernels use are never evicted, so a kernel pays for at most
    /// one cache's worth, however much it touches.
    fn admit(&mut self, id: PageId, portion: &Portion<'_>) -> Result<Option<&mut Page>, Stop> {
        if let Some(way) = self.pages.iter().position(|page| page.id == id) {
            if !self.pages[way].memory.words().is_empty() {
                return Ok(Some(&mut self.pages[way]));
            }
            // The process has put other memory at this address.
            self.pages.remove(way);
        }
        if !self.unrecorded_writers.is_empty() {
            return Ok(None);
        }
        let mut evicted = None;
        if self.pages.len() == WAYS {
            let Some(way) = self.pages.iter().position(|page| !page.is_in_use()) else { return Ok(None) };
            evicted.insert(self.pages.remove(way)).write_back()?;
        }
        self.pages.push(Page::new(portion, evicted));
        Ok(self.pages.last_mut())
    }
}

/// A bit for each set that may have work of some kind. It changes only under the set's lock.
#[derive(Default)]
struct Marks([AtomicU64; SETS / 64]);

impl Marks {
    #[inline(always)]
    fn has(&self, set: usize) -> bool {
        self.0[set / 64].load(Ordering::Acquire) >> (set % 64) & 1 != 0
    }

    #[inline(always)]
    fn add(&self, set: usize) {
        if !self.has(set) {
            self.0[set / 64].fetch_or(1 << (set % 64), Ordering::AcqRel);
        }
    }
}

pub(super) struct GpuCache {
    sets: Box<[Mutex<Set>]>,
    /// For each set, a count of all that has happened to it except kernels' loads. It changes under the set's lock.
    changes: Box<[AtomicU64; SETS]>,
    occupied: Marks,
    in_use: Marks,
    dirty: Marks,
    exposed: Marks,
    near_invalidations: AtomicU64,
    l2_invalidations: AtomicU64,
    releases: AtomicU64,
}

impl GpuCache {
    pub fn new() -> Self {
        let (occupied, in_use, dirty, exposed) = Default::default();
        let (near_invalidations, l2_invalidations, releases) = Default::default();
        let sets = (0..SETS).map(|_| Mutex::default()).collect();
        let changes = Box::new([const { AtomicU64::new(0) }; SETS]);
        Self {
            sets,
            changes,
            occupied,
            in_use,
            dirty,
            exposed,
            near_invalidations,
            l2_invalidations,
            releases,
        }
    }

    /// A load, store or atomic by a kernel of this GPU.
    #[inline(always)]
    pub fn access(
        &self,
        portion: &Portion<'_>,
        effect: Effect,
        request: &Request,
        recent: Option<&RecentLines>,
    ) -> Result<(), Stop> {
        let recent =
            recent.filter(|_| matches!(effect, Effect::Load) && request.coherence == Coherence::Workgroup);
        if let Some(recent) = recent
            && portion.is_held_by(recent, self.version(set_of(portion.id()), &self.fences()))
        {
            return Ok(());
        }
        self.access_locked(portion, effect, request, recent)
    }

    #[inline(always)]
    fn fences(&self) -> FenceCounts {
        FenceCounts {
            near_invalidations: self.near_invalidations.load(Ordering::Acquire),
            l2_invalidations: self.l2_invalidations.load(Ordering::Acquire),
            releases: self.releases.load(Ordering::Acquire),
        }
    }

    #[inline(always)]
    fn version(&self, set: usize, fences: &FenceCounts) -> Version {
        Version(
            self.changes[set].load(Ordering::Acquire) + fences.near_invalidations + fences.l2_invalidations,
        )
    }

    /// Locks a set for something other than a kernel's load.
    fn lock_to_change(&self, set: usize) -> MutexGuard<'_, Set> {
        let guard = self.sets[set].lock();
        self.changes[set].store(self.changes[set].load(Ordering::Relaxed) + 1, Ordering::Release);
        guard
    }

    #[inline(never)]
    fn access_locked(
        &self,
        portion: &Portion<'_>,
        effect: Effect,
        request: &Request,
        recent: Option<&RecentLines>,
    ) -> Result<(), Stop> {
        let id = portion.id();
        let index = set_of(id);
        let mut set =
            if matches!(effect, Effect::Load) { self.sets[index].lock() } else { self.lock_to_change(index) };
        self.in_use.add(index);
        let Some(page) = set.admit(id, portion)? else {
            if effect != Effect::Load && !set.unrecorded_writers.contains(&request.actor) {
                set.unrecorded_writers.push(request.actor);
            }
            return Ok(());
        };
        let fences = self.fences();
        page.access(
            portion,
            effect,
            request,
            &fences,
            recent.map(|recent| (recent, self.version(index, &fences))),
        )?;
        self.occupied.add(index);
        if page.is_dirty() {
            self.dirty.add(index);
        }
        if page.is_exposed() {
            self.exposed.add(index);
        }
        Ok(())
    }

    /// Code and descriptors are read through L2, so they must not be withheld.
    pub fn fetch(&self, portion: &Portion<'_>) -> Result<(), Stop> {
        self.visit(&self.dirty, portion, |page| page.write_back_portion(portion))
    }

    /// An access by a copy engine or by another GPU.
    pub fn access_outside(&self, portion: &Portion<'_>, effect: Effect, actor: Actor) -> Result<(), Stop> {
        let marks = if matches!(effect, Effect::Fetch | Effect::Load) { &self.dirty } else { &self.occupied };
        self.visit(marks, portion, |page| page.access_outside(portion, effect, actor))
    }

    fn visit(
        &self,
        marks: &Marks,
        portion: &Portion<'_>,
        visit: impl FnOnce(&mut Page) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let id = portion.id();
        if !marks.has(set_of(id)) {
            return Ok(());
        }
        self.lock_to_change(set_of(id)).find(id).map_or(Ok(()), visit)
    }

    /// Visits the marked sets. A mark stays if `visit` says so.
    fn sweep(&self, marks: &Marks, visit: impl Fn(&mut Set) -> Result<bool, Stop>) -> Result<(), Stop> {
        for (word, first) in marks.0.iter().zip((0..).step_by(64)) {
            for position in ones(word.load(Ordering::Acquire)) {
                let mut set = self.lock_to_change(first + position);
                if !visit(&mut set)? {
                    word.fetch_and(!(1 << position), Ordering::AcqRel);
                }
            }
        }
        Ok(())
    }

    pub fn control(&self, CacheControl { write_back, invalidate }: CacheControl) -> Result<(), Stop> {
        if write_back >= Some(Coherence::Agent) {
            self.releases.fetch_add(1, Ordering::AcqRel);
        }
        if write_back == Some(Coherence::System) {
            self.sweep(&self.dirty, |set| {
                set.pages.iter_mut().try_for_each(Page::write_back).map(|()| false)
            })?;
        }
        if invalidate == Some(Coherence::System) {
            self.l2_invalidations.fetch_add(1, Ordering::AcqRel);
        }
        if invalidate.is_some() {
            self.near_invalidations.fetch_add(1, Ordering::AcqRel);
        }
        Ok(())
    }

    /// The kernels that have `ended` make no more accesses.
    pub fn dismiss(&self, ended: impl Fn(&Actor) -> bool) -> Result<(), Stop> {
        self.sweep(&self.in_use, |set| {
            set.unrecorded_writers.retain(|writer| !ended(writer));
            set.pages.iter_mut().try_for_each(|page| page.dismiss(&ended))?;
            Ok(!set.unrecorded_writers.is_empty() || set.pages.iter().any(Page::is_in_use))
        })
    }

    /// Leaves the host only what a card's memory would hold.
    pub fn withhold(&self) -> Result<(), Stop> {
        self.sweep(&self.exposed, |set| {
            set.pages.iter_mut().try_for_each(Page::withhold)?;
            Ok(set.pages.iter().any(Page::is_exposed))
        })
    }

    /// Writes back and drops the pages of some memory.
    pub fn evict(&self, memory: &Arc<HostMemory>) -> Result<(), Stop> {
        self.sweep(&self.occupied, |set| {
            let leaving = set.pages.extract_if(.., |page| Arc::ptr_eq(&page.memory, memory));
            leaving.map(|mut page| page.write_back()).fold(Ok(()), Result::and)?;
            Ok(!set.pages.is_empty())
        })
    }
}

//! One GPU's caches: a bounded number of pages, in sets that threads lock one at a time.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use aqlrt_shader::{CacheControl, Coherence, Effect};
use spin::Yield;
use spin::mutex::{SpinMutex, SpinMutexGuard};

use super::bytes::{ones, prefetch_to_write};
use super::frame::{Frame, PageBacking};
use super::line::{FenceCounts, Request};
use super::page::{Page, Portion};
use crate::hardware::Stop;
use crate::memory::{HostMemory, PageId};
use crate::observer::Actor;

/// With pages of 4 KiB these make 4 MiB, which is a common size of L2.
const SETS: usize = 256;
const WAYS: usize = 4;

/// Neighbouring pages fall in neighbouring sets, and each file starts somewhere else.
pub(super) fn set_of(PageId { file, number }: PageId) -> usize {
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
}

/// A set is locked for nearly every line that a kernel reads for the first time. The standard mutex is released with an
/// atomic exchange, which waits until the lines just copied have reached the host's cache. This one needs only a store.
#[derive(Default)]
#[repr(align(64))]
struct LockedSet(SpinMutex<Set, Yield>);

impl LockedSet {
    #[inline(always)]
    fn lock(&self) -> SpinMutexGuard<'_, Set, Yield> {
        self.0.lock()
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
    sets: Box<[LockedSet]>,
    /// For each set, a count that rises whenever one of its pages may have lost a user. It changes under the set's lock.
    changes: Box<[AtomicU64; SETS]>,
    /// Those of the first set, then those of the second, and so on. Each is made when it is first needed.
    frames: Box<[OnceLock<Box<Frame>>]>,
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
        let sets = (0..SETS).map(|_| LockedSet::default()).collect();
        let changes = Box::new([const { AtomicU64::new(0) }; SETS]);
        Self {
            sets,
            changes,
            frames: (0..SETS * WAYS).map(|_| OnceLock::new()).collect(),
            occupied,
            in_use,
            dirty,
            exposed,
            near_invalidations,
            l2_invalidations,
            releases,
        }
    }

    #[inline(always)]
    pub fn fences(&self) -> FenceCounts {
        FenceCounts {
            near_invalidations: self.near_invalidations.load(Ordering::Acquire),
            l2_invalidations: self.l2_invalidations.load(Ordering::Acquire),
            releases: self.releases.load(Ordering::Acquire),
        }
    }

    /// While this stays the same, a page that a running kernel has entered stays in its frame, or stays out.
    #[inline(always)]
    pub fn changes(&self, set: usize) -> u64 {
        self.changes[set % SETS].load(Ordering::Acquire)
    }

    fn count_change(&self, set: usize) {
        self.changes[set].store(self.changes(set) + 1, Ordering::Release);
    }

    #[inline(always)]
    pub fn may_be_dirty(&self, set: usize) -> bool {
        self.dirty.has(set)
    }

    /// Asks the host for a set's lock, which another thread may have had last.
    #[inline(always)]
    pub fn prefetch(&self, set: usize) {
        prefetch_to_write(&self.sets[set]);
    }

    fn frame(&self, set: usize, way: usize) -> &Frame {
        self.frames[set * WAYS + way].get_or_init(Frame::new)
    }

    /// Finds a page or brings it in. Pages that running kernels use are never evicted, so a kernel pays for at most
    /// one cache's worth, however much it touches. After a failure it fails again in the same way.
    fn admit<'a>(
        &self,
        (index, set): (usize, &'a mut Set),
        portion: &Portion<'_>,
    ) -> Result<Option<&'a mut Page>, Stop> {
        self.in_use.add(index);
        let id = portion.id();
        if let Some(position) = set.pages.iter().position(|page| page.id == id) {
            if !set.pages[position].memory.words().is_empty() {
                return Ok(Some(&mut set.pages[position]));
            }
            // The process has put other memory at this address.
            set.pages.remove(position);
            self.count_change(index);
        }
        if !set.unrecorded_writers.is_empty() {
            return Ok(None);
        }
        let mut evicted = None;
        if set.pages.len() == WAYS {
            let Some(position) = set.pages.iter().position(|page| !page.is_in_use()) else { return Ok(None) };
            set.pages[position].write_back()?;
            evicted = Some(set.pages.remove(position));
        }
        let way = set.pages.iter().fold(0u32, |taken, page| taken | 1 << page.way).trailing_ones() as usize;
        self.frame(index, way).clear();
        self.occupied.add(index);
        // Kernels mostly go on to the next page, which then mostly gets the same way of the next set.
        self.frames[(index + 1) % SETS * WAYS + way].get().inspect(|frame| frame.prefetch_start());
        set.pages.push(Page::new(portion, way, evicted));
        Ok(set.pages.last_mut())
    }

    fn mark(&self, index: usize, page: &Page) {
        if page.is_dirty() {
            self.dirty.add(index);
        }
        if page.is_exposed() {
            self.exposed.add(index);
        }
    }

    /// A load, store or atomic by a kernel of this GPU.
    #[inline(never)]
    pub fn access(&self, portion: &Portion<'_>, effect: Effect, request: &Request) -> Result<(), Stop> {
        let index = set_of(portion.id());
        let mut set = self.sets[index].lock();
        let Some(page) = self.admit((index, &mut set), portion)? else {
            if effect != Effect::Load && !set.unrecorded_writers.contains(&request.actor) {
                set.unrecorded_writers.push(request.actor);
            }
            return Ok(());
        };
        page.access(self.frame(index, page.way), portion, effect, request, &self.fences())?;
        self.mark(index, page);
        Ok(())
    }

    /// A kernel is about to load from a page. Gives the page's frame if there is room for it, and the set's
    /// [`changes`](Self::changes).
    pub fn enter(&self, portion: &Portion<'_>, actor: Actor) -> Result<(Option<&Frame>, u64), Stop> {
        let index = set_of(portion.id());
        let mut set = self.sets[index].lock();
        let frame = self.admit((index, &mut set), portion)?.map(|page| {
            page.add_user(actor, false);
            self.frame(index, page.way)
        });
        Ok((frame, self.changes(index)))
    }

    /// [`Frame::load`], for a page that was entered at so many `changes` of its set.
    #[inline(always)]
    pub fn load_into(
        &self,
        frame: &Frame,
        (set, changes): (usize, u64),
        (lines, memory): (u64, &PageBacking),
    ) -> u64 {
        let _set = self.sets[set].lock();
        if self.changes(set) != changes {
            return lines;
        }
        frame.catch_up(&self.fences());
        frame.load(lines, memory)
    }

    /// [`Page::load_lines`]. Says whether that has found nothing wrong.
    pub fn load_recorded(&self, id: PageId, lines: (u64, &PageBacking), request: &Request) -> bool {
        let index = set_of(id);
        self.sets[index].lock().find(id).is_some_and(|page| {
            let outcome = page.load_lines(self.frame(index, page.way), lines, request, &self.fences());
            self.mark(index, page);
            outcome.is_ok()
        })
    }

    /// A cache above L2 took some lines after so many of its `invalidations`.
    pub fn bring_near(&self, id: PageId, lines: u64, invalidations: u64) {
        let index = set_of(id);
        let (mut set, fences) = (self.sets[index].lock(), self.fences());
        if let Some(page) = set.find(id).filter(|_| fences.near_invalidations == invalidations) {
            page.bring_near(self.frame(index, page.way), lines, &fences);
        }
    }

    /// Empties the caches above L2.
    pub fn invalidate_near(&self) {
        self.near_invalidations.fetch_add(1, Ordering::AcqRel);
    }

    /// Code and descriptors are read through L2, so they must not be withheld.
    pub fn fetch(&self, portion: &Portion<'_>) -> Result<(), Stop> {
        self.visit(&self.dirty, portion, |page, _| page.write_back_portion(portion))
    }

    /// An access by a copy engine or by another GPU.
    pub fn access_outside(&self, portion: &Portion<'_>, effect: Effect, actor: Actor) -> Result<(), Stop> {
        let marks = if matches!(effect, Effect::Fetch | Effect::Load) { &self.dirty } else { &self.occupied };
        self.visit(marks, portion, |page, frame| page.access_outside(frame, portion, effect, actor))
    }

    fn visit(
        &self,
        marks: &Marks,
        portion: &Portion<'_>,
        visit: impl FnOnce(&mut Page, &Frame) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let (id, index) = (portion.id(), set_of(portion.id()));
        if !marks.has(index) {
            return Ok(());
        }
        self.sets[index].lock().find(id).map_or(Ok(()), |page| visit(page, self.frame(index, page.way)))
    }

    /// Visits the marked sets. A mark stays if `visit` says so.
    fn sweep(
        &self,
        marks: &Marks,
        visit: impl Fn(usize, &mut Set) -> Result<bool, Stop>,
    ) -> Result<(), Stop> {
        for (word, first) in marks.0.iter().zip((0..).step_by(64)) {
            for position in ones(word.load(Ordering::Acquire)) {
                let mut set = self.sets[first + position].lock();
                self.count_change(first + position);
                if !visit(first + position, &mut set)? {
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
            self.sweep(&self.dirty, |_, set| {
                set.pages.iter_mut().try_for_each(Page::write_back).map(|()| false)
            })?;
        }
        if invalidate == Some(Coherence::System) {
            self.l2_invalidations.fetch_add(1, Ordering::AcqRel);
        }
        if invalidate.is_some() {
            self.invalidate_near();
        }
        Ok(())
    }

    /// The kernels that have `ended` make no more accesses.
    pub fn dismiss(&self, ended: impl Fn(&Actor) -> bool) -> Result<(), Stop> {
        self.sweep(&self.in_use, |_, set| {
            set.unrecorded_writers.retain(|writer| !ended(writer));
            set.pages.iter_mut().try_for_each(|page| page.dismiss(&ended))?;
            Ok(!set.unrecorded_writers.is_empty() || set.pages.iter().any(Page::is_in_use))
        })
    }

    /// Leaves the host only what a card's memory would hold.
    pub fn withhold(&self) -> Result<(), Stop> {
        self.sweep(&self.exposed, |index, set| {
            set.pages.iter_mut().try_for_each(|page| page.withhold(self.frame(index, page.way)))?;
            Ok(set.pages.iter().any(Page::is_exposed))
        })
    }

    /// Writes back and drops the pages of some memory.
    pub fn evict(&self, memory: &Arc<HostMemory>) -> Result<(), Stop> {
        self.sweep(&self.occupied, |_, set| {
            let leaving = set.pages.extract_if(.., |page| Arc::ptr_eq(&page.memory, memory));
            leaving.map(|mut page| page.write_back()).fold(Ok(()), Result::and)?;
            Ok(!set.pages.is_empty())
        })
    }
}

//! The cached lines of one page, and the kernels that are using it.

use std::ops::Range;
use std::sync::Arc;

use aqlrt_shader::{Effect, LINE_BYTES};
use kfd_sys::PAGE_SIZE;
use kfd_sys::ioctl::AllocFlags;

use super::bytes::{Backing, byte_mask, ones};
use super::frame::{Frame, LINES, PageBacking};
use super::line::{FenceCounts, Line, Request, Verdict};
use crate::hardware::Stop;
use crate::memory::{HostMemory, Mapping, PageId};
use crate::observer::Actor;

const ABSENT: u8 = u8::MAX;

/// The bytes of one page that an access touches.
pub(super) struct Portion<'a> {
    pub mapping: &'a Mapping,
    /// The page's address in that mapping.
    pub address: u64,
    /// Each starts in the page or before it. What lies outside the page is ignored.
    pub ranges: &'a [Range<u64>],
}

impl Portion<'_> {
    pub fn id(&self) -> PageId {
        self.mapping.memory.page_id(self.address - self.mapping.address)
    }

    /// Visits each line with its position, its memory and the mask of the bytes touched.
    #[inline(always)]
    fn each_line(&self, mut visit: impl FnMut(usize, &Backing, u64) -> Verdict) -> Result<(), Stop> {
        let Some(memory) = backing(&self.mapping.memory, self.address - self.mapping.address) else {
            return Ok(());
        };
        for range in self.ranges {
            let (mut at, end) =
                (range.start.saturating_sub(self.address), (range.end - self.address).min(PAGE_SIZE));
            while at < end {
                let (position, first) = ((at / LINE_BYTES) as usize, at % LINE_BYTES);
                let count = (LINE_BYTES - first).min(end - at);
                if let Err(conflict) = visit(position, &memory[position], byte_mask(first, count)) {
                    return Err(conflict.in_line_at(self.address + at - first));
                }
                at += count;
            }
        }
        Ok(())
    }
}

/// The lines of the page at `offset`, unless the process has taken the memory away.
#[inline(always)]
pub(super) fn backing(memory: &HostMemory, offset: u64) -> Option<&PageBacking> {
    memory.words().get((offset / 8) as usize..)?.as_chunks().0.first_chunk()
}

/// Sets some bits, and writes nothing if they are set.
#[inline(always)]
fn include(mask: &mut u64, bits: u64) {
    if bits & !*mask != 0 {
        *mask |= bits;
    }
}

pub(super) struct Page {
    pub id: PageId,
    pub memory: Arc<HostMemory>,
    offset: u64,
    address: u64,
    is_seen_by_host: bool,
    /// Which of its set's frames it has.
    pub way: usize,
    /// Where in `lines` the record of each line is.
    places: [u8; LINES],
    lines: Vec<Line>,
    /// A bit for each line that has dirty bytes, for each that has stores in flight, and for each dirty one that
    /// is not withheld.
    dirty: u64,
    in_flight: u64,
    exposed: u64,
    /// The running kernels that have used the page, and whether each has written it.
    users: Vec<(Actor, bool)>,
}

impl Page {
    /// `evicted` gives its allocations.
    pub fn new(portion: &Portion<'_>, way: usize, evicted: Option<Self>) -> Self {
        let Portion { mapping, address, .. } = *portion;
        let (mut lines, users) = evicted.map(|page| (page.lines, page.users)).unwrap_or_default();
        lines.clear();
        Self {
            id: portion.id(),
            memory: Arc::clone(&mapping.memory),
            offset: address - mapping.address,
            address,
            is_seen_by_host: mapping.is_host_memory() || mapping.flags.contains(AllocFlags::PUBLIC),
            way,
            places: [ABSENT; LINES],
            lines,
            dirty: 0,
            in_flight: 0,
            exposed: 0,
            users,
        }
    }

    pub fn is_in_use(&self) -> bool {
        !self.users.is_empty()
    }

    pub fn is_dirty(&self) -> bool {
        self.dirty != 0
    }

    /// Whether the host could find dirty bytes in memory.
    pub fn is_exposed(&self) -> bool {
        self.is_seen_by_host && self.exposed != 0
    }

    #[inline(always)]
    pub fn add_user(&mut self, actor: Actor, stores: bool) {
        match self.users.iter_mut().find(|(user, _)| *user == actor) {
            // An access writes as little here as it can, since other threads would have to fetch that again.
            Some((_, has_written)) if *has_written || !stores => {}
            Some((_, has_written)) => *has_written = true,
            None => self.users.push((actor, stores)),
        }
    }

    /// The record of a line, which is made if there is none. From now on it has all that is known of the line.
    #[inline(always)]
    fn record(&mut self, frame: &Frame, position: usize, actor: Actor) -> &mut Line {
        if self.places[position] == ABSENT {
            self.places[position] = self.lines.len() as u8;
            self.lines.push(Line::new(actor));
        }
        let line = &mut self.lines[usize::from(self.places[position])];
        if let Some(held) = frame.hand_over(position) {
            line.take_over(held);
        }
        line
    }

    /// A load of whole lines that the nearest cache may serve, which lets the frame mirror them.
    pub fn load_lines(
        &mut self,
        frame: &Frame,
        (lines, memory): (u64, &PageBacking),
        request: &Request,
        fences: &FenceCounts,
    ) -> Verdict {
        frame.catch_up(fences);
        for position in ones(frame.load(lines, memory)) {
            let line = self.record(frame, position, request.actor);
            line.catch_up(&memory[position], fences)?;
            let outcome = line.load(&memory[position], u64::MAX, request);
            if let (Ok(()), Some(contents)) = (&outcome, line.held_everywhere()) {
                frame.mirror(position, contents);
            }
            self.exposed |= self.dirty & 1 << position;
            outcome?;
        }
        Ok(())
    }

    /// A cache above L2 has taken some lines.
    pub fn bring_near(&mut self, frame: &Frame, lines: u64, fences: &FenceCounts) {
        frame.catch_up(fences);
        for position in ones(frame.bring_near(lines)) {
            self.lines[usize::from(self.places[position])].bring_near(fences);
        }
    }

    /// A load, store or atomic by a kernel of this GPU.
    #[inline(always)]
    pub fn access(
        &mut self,
        frame: &Frame,
        portion: &Portion<'_>,
        effect: Effect,
        request: &Request,
        fences: &FenceCounts,
    ) -> Result<(), Stop> {
        let (loads, stores) = (!matches!(effect, Effect::Store), !matches!(effect, Effect::Load));
        self.add_user(request.actor, stores);
        portion.each_line(
            #[inline(always)]
            |position, memory, bytes| {
                let line = self.record(frame, position, request.actor);
                line.catch_up(memory, fences)?;
                if loads {
                    line.load(memory, bytes, request)?;
                }
                if stores {
                    let stays = line.store(memory, bytes, request);
                    include(&mut self.dirty, u64::from(stays) << position);
                    include(&mut self.in_flight, 1 << position);
                }
                include(&mut self.exposed, self.dirty & 1 << position);
                Ok(())
            },
        )
    }

    /// An access that does not pass through this GPU's caches.
    pub fn access_outside(
        &mut self,
        frame: &Frame,
        portion: &Portion<'_>,
        effect: Effect,
        actor: Actor,
    ) -> Result<(), Stop> {
        portion.each_line(|position, memory, bytes| {
            if !matches!(effect, Effect::Fetch | Effect::Load) && frame.is_held(position) {
                self.record(frame, position, actor);
            }
            match (self.lines.get_mut(usize::from(self.places[position])), effect) {
                (None, _) => Ok(()),
                (Some(line), Effect::Fetch | Effect::Load) => line.load_outside(memory, bytes, actor),
                (Some(line), Effect::Store) => line.store_outside(bytes, actor),
                (Some(line), Effect::Atomic { .. }) => {
                    line.load_outside(memory, bytes, actor).and_then(|()| line.store_outside(bytes, actor))
                }
            }
        })
    }

    /// Visits the lines that have a bit in `chosen`.
    #[inline(always)]
    fn each_of(&mut self, chosen: u64, visit: impl Fn(&mut Line, &Backing) -> Verdict) -> Result<(), Stop> {
        if chosen == 0 {
            return Ok(());
        }
        // No kernel is reaching for the page, so the process may have freed it in good faith.
        self.memory.notice_loss();
        let Some(memory) = backing(&self.memory, self.offset) else { return Ok(()) };
        for position in ones(chosen) {
            if let Err(conflict) =
                visit(&mut self.lines[usize::from(self.places[position])], &memory[position])
            {
                return Err(conflict.in_line_at(self.address + position as u64 * LINE_BYTES));
            }
        }
        Ok(())
    }

    /// Forgets the users that have `ended`, and learns what was stored once no writer is left.
    pub fn dismiss(&mut self, ended: &impl Fn(&Actor) -> bool) -> Result<(), Stop> {
        self.users.retain(|(user, _)| !ended(user));
        if self.users.iter().any(|&(_, has_written)| has_written) {
            return Ok(());
        }
        let stored = std::mem::take(&mut self.in_flight);
        self.each_of(stored, |line, memory| {
            line.settle(memory);
            Ok(())
        })
    }

    /// Takes the dirty bytes out of memory that the host sees, unless a kernel may be about to use them.
    pub fn withhold(&mut self, frame: &Frame) -> Result<(), Stop> {
        if !self.is_exposed() || self.is_in_use() {
            return Ok(());
        }
        let exposed = std::mem::take(&mut self.exposed);
        for position in ones(exposed) {
            if let Some(held) = frame.hand_over(position) {
                self.lines[usize::from(self.places[position])].take_over(held);
            }
        }
        self.each_of(exposed, Line::withhold)
    }

    pub fn write_back(&mut self) -> Result<(), Stop> {
        self.write_back_lines(u64::MAX)
    }

    /// Writes back the lines that an access touches, as a cache may at any time.
    pub fn write_back_portion(&mut self, portion: &Portion<'_>) -> Result<(), Stop> {
        let mut touched = 0;
        portion.each_line(|position, _, _| {
            touched |= 1 << position;
            Ok(())
        })?;
        self.write_back_lines(touched)
    }

    /// After a failure it fails again in the same way.
    fn write_back_lines(&mut self, chosen: u64) -> Result<(), Stop> {
        self.each_of(self.dirty & chosen, Line::write_back)?;
        (self.dirty, self.exposed) = (self.dirty & !chosen, self.exposed & !chosen);
        Ok(())
    }
}

//! What a GPU's caches know of one line. Each mask has a bit for each of its bytes.

use aqlrt_shader::Coherence;

use super::bytes::{Backing, Contents};
use super::conflict::{Conflict, Hazard};
use super::frame::Held;
use crate::memory::MemoryType;
use crate::observer::Actor;

pub(super) type Verdict = Result<(), Box<Conflict>>;

/// How many fences of each kind a GPU has had. A line takes their effects when it is next used.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct FenceCounts {
    pub near_invalidations: u64,
    pub l2_invalidations: u64,
    pub releases: u64,
}

/// A kernel's load or store, as a line sees it.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub actor: Actor,
    pub coherence: Coherence,
    pub memory_type: MemoryType,
}

/// The fields are ordered so that a load which finds the line in place touches only the first 128 bytes.
#[repr(C, align(64))]
pub(super) struct Line {
    fences: FenceCounts,
    held: u64,
    /// What running kernels have announced stores to. Only memory knows the values, until those kernels end.
    in_flight: u64,
    /// What this GPU has stored since a cache above L2 took the line.
    overtaken: u64,
    /// The dirty bytes that have had no release even at the agent's scope.
    unreleased: u64,
    /// Whether a cache above L2 holds it. All the compute units of a GPU count as one.
    is_near: bool,
    /// Whether memory has been given its old contents back, for the host to find.
    is_withheld: bool,
    /// What the caches hold in the `held` bytes.
    cached: Contents,
    /// The held bytes that L2 is yet to write back.
    dirty: u64,
    /// The held bytes that a copy engine or a peer has written, and the last that did.
    written_outside: (u64, Option<Actor>),
    /// The last kernel that stored here, if any has.
    writer: Actor,
    /// What a card's memory would hold in the `dirty` bytes.
    beneath: Contents,
}

impl Line {
    /// It holds nothing, so the fences so far will have no effect on it.
    pub fn new(actor: Actor) -> Self {
        Self {
            cached: Contents::default(),
            beneath: Contents::default(),
            held: 0,
            dirty: 0,
            in_flight: 0,
            overtaken: 0,
            unreleased: 0,
            written_outside: (0, None),
            writer: actor,
            is_near: false,
            is_withheld: false,
            fences: FenceCounts::default(),
        }
    }

    /// Takes the effects of the fences since the last use, and gives memory the values that kernels are to find.
    #[inline(always)]
    pub fn catch_up(&mut self, memory: &Backing, fences: &FenceCounts) -> Verdict {
        if self.fences.near_invalidations != fences.near_invalidations {
            (self.is_near, self.overtaken) = (false, 0);
        }
        // ROCr invalidates L2 with no write-back while kernels run, so dirty bytes must survive that.
        if self.fences.l2_invalidations != fences.l2_invalidations {
            self.held &= self.dirty;
        }
        if self.fences.releases != fences.releases {
            self.unreleased = 0;
        }
        if self.fences != *fences {
            self.fences = *fences;
        }
        if self.is_withheld { self.reveal(memory) } else { Ok(()) }
    }

    /// The line's bytes, if every cache holds them all and no store to them is still to be seen or released.
    #[inline(always)]
    pub fn held_everywhere(&self) -> Option<&Contents> {
        let is_quiet = self.in_flight | self.overtaken | self.unreleased | self.written_outside.0 == 0;
        (self.is_near && self.held == u64::MAX && is_quiet).then_some(&self.cached)
    }

    /// Takes the effects of the loads that only the frame has heard of.
    #[inline(always)]
    pub fn take_over(&mut self, Held { contents, is_near, near_invalidations, l2_invalidations }: Held) {
        (self.held, self.cached, self.is_near) = (u64::MAX, contents, is_near);
        self.fences = FenceCounts { near_invalidations, l2_invalidations, ..self.fences };
    }

    /// A cache above L2 has taken the line.
    pub fn bring_near(&mut self, fences: &FenceCounts) {
        if self.fences.near_invalidations != fences.near_invalidations {
            (self.fences.near_invalidations, self.overtaken) = (fences.near_invalidations, 0);
        }
        self.is_near = true;
    }

    #[inline(always)]
    pub fn load(&mut self, memory: &Backing, bytes: u64, request: &Request) -> Verdict {
        let Request { actor: reader, coherence, memory_type } = *request;
        let uses_near = coherence == Coherence::Workgroup;
        let is_in_l2 = memory_type == MemoryType::NonCoherent && coherence != Coherence::System;
        if memory_type != MemoryType::NonCoherent && !self.is_near {
            self.held &= self.dirty;
        }
        let settled = bytes & !self.in_flight;
        let unreleased = self.cached.differences(&self.beneath, settled & self.unreleased);
        Conflict::check(unreleased, || Hazard::Unreleased { reader, holder: self.writer })?;
        if !uses_near && !is_in_l2 {
            return Ok(());
        }
        if settled & self.held != 0 && self.cached.differing_bits(memory) != 0 {
            let changed = self.cached.differences(&Contents::of(memory), settled & self.held);
            Conflict::check(changed & self.dirty, || Hazard::Overwritten {
                writer: None,
                holder: self.writer,
            })?;
            Conflict::check(changed, || {
                let (outside, writer) = self.written_outside;
                let first = changed & changed.wrapping_neg();
                Hazard::Stale { reader, writer: writer.filter(|_| outside & first != 0), is_in_l2 }
            })?;
        }
        if uses_near {
            let hazard = || Hazard::Stale { reader, writer: Some(self.writer), is_in_l2: false };
            Conflict::check(settled & self.overtaken, hazard)?;
            self.is_near = true;
        }
        if self.held != u64::MAX {
            self.cached.take(memory, !self.held & !self.in_flight);
            self.written_outside.0 &= self.held;
            self.held |= !self.in_flight;
        }
        Ok(())
    }

    /// Says whether the bytes stay in L2.
    #[inline(always)]
    pub fn store(&mut self, memory: &Backing, bytes: u64, request: &Request) -> bool {
        let stays = request.memory_type.keeps_stores() && request.coherence != Coherence::System;
        if stays {
            self.beneath.take(memory, bytes & !self.dirty);
            (self.held, self.dirty) = (self.held | bytes, self.dirty | bytes);
        } else {
            (self.held, self.dirty) = (self.held & !bytes, self.dirty & !bytes);
        }
        self.unreleased &= !bytes;
        if stays && request.coherence == Coherence::Workgroup {
            self.unreleased |= bytes;
        }
        if self.is_near {
            self.overtaken |= bytes;
        }
        self.written_outside.0 &= !bytes;
        (self.in_flight, self.writer) = (self.in_flight | bytes, request.actor);
        stays
    }

    /// Learns the values of the stores that were in flight.
    #[inline(always)]
    pub fn settle(&mut self, memory: &Backing) {
        let stored = std::mem::take(&mut self.in_flight);
        if stored & self.overtaken != 0 {
            self.overtaken &= !stored | self.cached.differences(&Contents::of(memory), stored);
        }
        self.cached.take(memory, stored & (self.held | self.overtaken));
    }

    /// Checks that the host has left the dirty bytes alone.
    #[inline(always)]
    fn check_not_overwritten(&self, memory: &Backing) -> Verdict {
        let expected = if self.is_withheld { &self.beneath } else { &self.cached };
        let changed = expected.differences(&Contents::of(memory), self.dirty & !self.in_flight);
        Conflict::check(changed, || Hazard::Overwritten { writer: None, holder: self.writer })
    }

    /// Takes the dirty bytes out of memory. No kernel may be using the line.
    #[inline(always)]
    pub fn withhold(&mut self, memory: &Backing) -> Verdict {
        if !self.is_withheld {
            self.check_not_overwritten(memory)?;
            self.beneath.put(memory, self.dirty);
            self.is_withheld = true;
        }
        Ok(())
    }

    #[inline(always)]
    fn reveal(&mut self, memory: &Backing) -> Verdict {
        self.check_not_overwritten(memory)?;
        if std::mem::take(&mut self.is_withheld) {
            self.cached.put(memory, self.dirty);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn write_back(&mut self, memory: &Backing) -> Verdict {
        self.reveal(memory)?;
        (self.dirty, self.unreleased) = (0, 0);
        Ok(())
    }

    /// A copy engine or a peer reads some bytes.
    pub fn load_outside(&self, memory: &Backing, bytes: u64, reader: Actor) -> Verdict {
        let mut latest = self.cached;
        latest.take(memory, self.in_flight);
        let unseen = latest.differences(&self.beneath, bytes & self.dirty);
        Conflict::check(unseen, || Hazard::Dirty { reader, holder: self.writer })
    }

    /// A copy engine or a peer writes some bytes.
    pub fn store_outside(&mut self, bytes: u64, writer: Actor) -> Verdict {
        self.written_outside = (self.written_outside.0 | bytes, Some(writer));
        Conflict::check(bytes & self.dirty, || Hazard::Overwritten {
            writer: Some(writer),
            holder: self.writer,
        })
    }
}

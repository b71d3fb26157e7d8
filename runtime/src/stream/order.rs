//! One stream's own bookkeeping: what its next submission waits for, and how wide its fences are.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use kfd_sys::Errno;
use kfd_sys::aql::Scope;

use super::timeline::{Cursor, DEPTH, Timeline};
use crate::buffer::{Exposure, Region};
use crate::error::invalid;
use crate::{Access, Error, Result};

pub struct Order {
    pub(super) timeline: Arc<Timeline>,
    /// The number of the submission that is being written.
    pub(super) open: u64,
    open_start: Cursor,
    retired: u64,
    /// Everything before this is free again.
    pub(super) freed: Cursor,
    /// By timeline id: the last submission of each other stream that this one is already behind.
    synced: Vec<u64>,
    /// Unfinished submissions of other streams that the next packet must wait for.
    pub(super) pending: Vec<(Arc<Timeline>, u64)>,
    /// The fence that the next launch needs before it runs.
    pub(super) acquire: Scope,
    /// The fence that the open submission needs at its end.
    pub(super) release: Scope,
    /// Whether this stream's engine works outside its GPU's cache.
    pub(super) bypasses_cache: bool,
    /// The last submission that may write, or wait for writes, that no buffer has a record of.
    pub(super) last_untracked: u64,
}

impl Order {
    pub(super) fn new(timeline: Arc<Timeline>) -> Self {
        let retired = timeline.retire();
        Self {
            open: retired + 1,
            open_start: Cursor::default(),
            retired,
            freed: Cursor::default(),
            synced: vec![0; 64],
            pending: Vec::with_capacity(8),
            acquire: Scope::System,
            release: Scope::Agent,
            bypasses_cache: false,
            last_untracked: 0,
            timeline,
        }
    }

    /// Whether only this stream has ever seen a region, so that a launch needs no wait and no wider fence.
    #[inline(always)]
    pub(super) fn is_private(&self, region: Region<'_>) -> bool {
        let block = region.lease.block();
        block.usage.is_only_for(&self.timeline) && !block.is(Exposure::Shared)
    }

    /// As [`record`](Self::record), for a private region.
    #[inline(always)]
    pub(super) fn record_private(&self, region: Region<'_>) {
        let block = region.lease.block();
        block.usage.record_at(0, self.open, region.access);
        if region.access == Access::ReadWrite {
            block.cached_only.store(true, Ordering::Relaxed);
        }
    }

    /// Orders the next packet after the conflicting uses of a region.
    pub(super) fn prepare(&mut self, region: Region<'_>) -> Result<()> {
        let (block, own) = (region.lease.block(), &self.timeline.vm);
        let is_remote = !Arc::ptr_eq(&block.allocation.vm, own);
        if is_remote
            && !block.usage.entries().any(|entry| Arc::ptr_eq(&entry.timeline.vm, own))
            && !self.reaches(region)?
        {
            return Err(Error::NoPeerAccess { from: own.index, to: block.allocation.vm.index });
        }
        if is_remote || self.bypasses_cache {
            block.expose(Exposure::Shared);
            if block.cached_only.load(Ordering::Relaxed) {
                region.lease.context()?.helpers().relay(|lane| lane.write_back(region))?;
            }
        }
        for entry in block.usage.entries() {
            self.follow(entry.timeline, entry.conflict(region.access))?;
        }
        Ok(())
    }

    /// Whether this stream's GPU can use a region, which is mapped on it if need be.
    pub(super) fn reaches(&self, region: Region<'_>) -> Result<bool> {
        let (owner, own) = (&region.lease.context()?.vm, &self.timeline.vm);
        let allocation = &region.lease.block().allocation;
        if !Arc::ptr_eq(&owner.driver, &own.driver) {
            return Err(invalid!(
                "the buffer is of another system than the stream; make both from one device"
            ));
        }
        if Arc::ptr_eq(owner, own) || !allocation.kind.is_vram() || allocation.is_mapped_on(own) {
            return Ok(true);
        }
        if !own.is_linked_to(owner)? {
            return Ok(false);
        }
        match allocation.map_on(own) {
            Err(error) if error.errno == Errno::EINVAL => Ok(false),
            result => Ok(result.map(|()| true)?),
        }
    }

    /// Orders the next packet after a submission of any stream.
    #[inline]
    pub(super) fn follow(&mut self, other: &Arc<Timeline>, sequence: u64) -> Result<()> {
        if Arc::ptr_eq(other, &self.timeline) || sequence <= self.synced.get(other.id).copied().unwrap_or(0) {
            return Ok(());
        }
        let failure = other.check();
        if other.is_done(sequence) {
            self.note_synced(other, sequence);
            return Ok(());
        }
        failure?;
        if sequence > other.submitted() {
            return Err(Error::Unsubmitted);
        }
        match self.pending.iter_mut().find(|(known, _)| Arc::ptr_eq(known, other)) {
            Some((_, known)) => *known = sequence.max(*known),
            None => self.pending.push((Arc::clone(other), sequence)),
        }
        Ok(())
    }

    /// What the other stream wrote may have come from outside this GPU's caches.
    pub(super) fn note_synced(&mut self, other: &Timeline, sequence: u64) {
        if self.synced.len() <= other.id {
            self.synced.resize(other.id + 1, 0);
        }
        self.synced[other.id] = sequence.max(self.synced[other.id]);
        self.acquire = Scope::System;
    }

    /// Notes that the open submission uses a region, and widens the fences if others see it.
    #[inline]
    pub(super) fn record(&mut self, region: Region<'_>) {
        let block = region.lease.block();
        block.usage.record(&self.timeline, self.open, region.access);
        if region.access == Access::ReadWrite {
            if block.is(Exposure::Shared) {
                self.release = Scope::System;
            }
            block.cached_only.store(self.release != Scope::System, Ordering::Relaxed);
        }
        if block.is(Exposure::External) {
            self.acquire = Scope::System;
        }
    }

    /// For a launch that may touch any memory.
    #[inline]
    pub(super) fn widen_fences(&mut self) {
        (self.acquire, self.release, self.last_untracked) = (Scope::System, Scope::System, self.open);
    }

    /// Whether the open submission has a signal to end with.
    #[inline]
    pub(super) fn has_signal(&self) -> bool {
        self.free_signals() > 0 && !self.timeline.is_named(self.open)
    }

    /// How many submissions can be made before one must be retired.
    #[inline]
    pub(super) fn free_signals(&self) -> u64 {
        self.retired + DEPTH + 1 - self.open
    }

    /// Frees what has finished, and says whether that changed anything.
    pub(super) fn retire(&mut self) -> Result<bool> {
        let before = std::mem::replace(&mut self.retired, self.timeline.retire());
        let oldest = self.retired + 1;
        self.freed = if oldest < self.open { self.timeline.start(oldest) } else { self.open_start };
        let must_renew = self.free_signals() > 0 && self.timeline.is_named(self.open);
        if must_renew {
            self.timeline.renew(self.open)?;
        }
        Ok(must_renew || self.retired != before)
    }

    /// Blocks until the oldest submission finishes. With none, only the GPU's read pointer is behind.
    pub(super) fn wait_for_progress(&self) -> Result<()> {
        if self.retired + 1 < self.open {
            return self.timeline.wait(self.retired + 1, None);
        }
        std::thread::sleep(std::time::Duration::from_micros(20));
        self.timeline.check()
    }

    /// The signal with which the open submission must end.
    #[inline]
    pub(super) fn signal(&self) -> u64 {
        self.timeline.signal_address(self.open)
    }

    /// Closes the open submission at `end`. The doorbell comes next.
    #[inline]
    pub(super) fn close(&mut self, end: Cursor) {
        self.timeline.submit(self.open, std::mem::replace(&mut self.open_start, end));
        self.open += 1;
        self.release = Scope::Agent;
    }

    /// Where the open submission starts in the packet ring.
    #[inline]
    pub(super) fn open_start(&self) -> u64 {
        self.open_start.packets
    }
}

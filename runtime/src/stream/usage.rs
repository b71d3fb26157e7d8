//! Which submissions use a block. Each stream writes only its own entry, so none takes a lock.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;

use super::Timeline;
use crate::queue::Client;
use crate::{Access, Result};

/// Entries that need no allocation: the stream that made a block, and two more.
const INLINE: usize = 3;
const SEVERAL: usize = usize::MAX;

/// A list that only grows, up to the number of streams that exist at once.
#[derive(Default)]
pub(crate) struct Usage {
    /// The address of the first timeline, while there is no second.
    sole_user: AtomicUsize,
    timelines: [OnceLock<Arc<Timeline>>; INLINE],
    last_writes: [AtomicU64; INLINE],
    /// Padded, so that threads that read one block do not fight over a cache line.
    last_uses: [CachePadded<AtomicU64>; INLINE],
    more: OnceLock<Box<Usage>>,
}

/// One stream's latest submissions that use the block, or 0.
pub(super) struct Entry<'a> {
    pub timeline: &'a Arc<Timeline>,
    last_write: &'a AtomicU64,
    last_use: &'a AtomicU64,
}

impl Entry<'_> {
    pub fn last_write(&self) -> u64 {
        self.last_write.load(Ordering::Acquire)
    }

    fn last_use(&self) -> u64 {
        self.last_use.load(Ordering::Acquire)
    }

    /// The submission that must finish before a use of this kind. A stream that has failed reads no
    /// more, but what it was to write stays spoilt.
    #[inline]
    pub fn conflict(&self, access: Access) -> u64 {
        if access == Access::Read || self.timeline.has_failed() { self.last_write() } else { self.last_use() }
    }
}

impl Usage {
    #[inline]
    pub(super) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let (mut usage, mut index) = (self, 0);
        std::iter::from_fn(move || {
            if index == INLINE {
                (usage, index) = (usage.more.get()?, 0);
            }
            let timeline = usage.timelines[index].get()?;
            let entry =
                Entry { timeline, last_write: &usage.last_writes[index], last_use: &usage.last_uses[index] };
            index += 1;
            Some(entry)
        })
    }

    /// Whether this stream has used the block, and no other ever has.
    #[inline(always)]
    pub(super) fn is_only_for(&self, timeline: &Arc<Timeline>) -> bool {
        self.sole_user.load(Ordering::Acquire) == Arc::as_ptr(timeline).addr()
    }

    #[inline(always)]
    pub(super) fn record(&self, timeline: &Arc<Timeline>, sequence: u64, access: Access) {
        let (usage, index) = if self.is_only_for(timeline) { (self, 0) } else { self.place_of(timeline) };
        usage.record_at(index, sequence, access);
    }

    /// The first stream to use a block has entry 0.
    #[inline(always)]
    pub(super) fn record_at(&self, index: usize, sequence: u64, access: Access) {
        self.last_uses[index].store(sequence, Ordering::Release);
        if access == Access::ReadWrite {
            self.last_writes[index].store(sequence, Ordering::Release);
        }
    }

    /// Finds or makes a stream's entry.
    fn place_of(&self, timeline: &Arc<Timeline>) -> (&Self, usize) {
        let claim = || {
            // The first user's address replaces 0, and the second's arrival replaces that for good.
            let first = self.sole_user.compare_exchange(
                0,
                Arc::as_ptr(timeline).addr(),
                Ordering::AcqRel,
                Ordering::Acquire,
            );
            if first.is_err() {
                self.sole_user.store(SEVERAL, Ordering::Release);
            }
            Arc::clone(timeline)
        };
        let mut usage = self;
        loop {
            let is_own = |place: &OnceLock<_>| Arc::ptr_eq(place.get_or_init(claim), timeline);
            match usage.timelines.iter().position(is_own) {
                Some(index) => return (usage, index),
                None => usage = usage.more.get_or_init(Box::default),
            }
        }
    }

    /// Whether no GPU will touch the block again, except for work of `stream`.
    pub fn is_settled_but_for(&self, stream: Option<&Timeline>) -> bool {
        self.entries().all(|entry| {
            stream.is_some_and(|stream| std::ptr::eq(stream, &**entry.timeline))
                || entry.timeline.is_settled(entry.last_use())
        })
    }

    /// Each stream's last use so far.
    pub fn snapshot(&self) -> Vec<(Arc<Timeline>, u64)> {
        self.entries().map(|entry| (Arc::clone(entry.timeline), entry.last_use())).collect()
    }

    /// Blocks until the host may use the block as `access` says.
    pub fn wait(&self, access: Access) -> Result<()> {
        self.entries().try_for_each(|entry| {
            let conflict = || entry.conflict(access);
            let wait = || if conflict() == 0 { Ok(()) } else { entry.timeline.wait(conflict(), None) };
            // If the stream fails meanwhile, the second attempt asks only whether its writes were done.
            wait().or_else(|_| wait())
        })
    }

    /// Lets a new buffer start clean in a block that a failed stream was to write.
    pub fn forget_failures(&self) {
        for entry in self.entries().filter(|entry| entry.timeline.has_failed()) {
            entry.last_write.store(0, Ordering::Relaxed);
        }
    }
}

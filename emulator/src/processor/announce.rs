//! Tells the observers what a queue does to memory and to the caches.

use std::ops::Range;
use std::slice;

use aqlrt_shader::{CacheControl, Coherence, Effect};
use kfd_sys::aql::Scope;

use super::Context;
use crate::hardware::Stop;
use crate::memory::Mapping;
use crate::observer::{Activity, Actor, MemoryAccess};

/// `GCR_CNTL`'s scalar, vector and L1 invalidations, then its L2 invalidation and write-back.
const GCR_CACHES: [u32; 3] = [7 << 7, 1 << 14, 1 << 15];
/// The same in gfx9's `COHER_CNTL`.
const COHER_CACHES: [u32; 3] = [1 << 27 | 1 << 22, 1 << 23, 1 << 18];

pub(super) fn coherence(scope: Scope) -> Option<Coherence> {
    match scope {
        Scope::None => None,
        Scope::Agent => Some(Coherence::Agent),
        Scope::System => Some(Coherence::System),
    }
}

impl<'a> Context<'a> {
    /// A packet of this queue, or with `None` its copy engine.
    pub(super) fn actor(self, packet: Option<u64>) -> Actor {
        Actor { gpu: self.device.index as u32, queue: self.queue.id, packet }
    }

    pub(super) fn announce(self, activity: &Activity<'_>) -> Result<(), Stop> {
        self.hardware.observers.announce(self.device, activity)
    }

    /// Announces the cache control word of a PM4 or SDMA command.
    pub(super) fn announce_cache_command(self, control: u32) -> Result<(), Stop> {
        let masks = if self.device.model.is_gfx9() { COHER_CACHES } else { GCR_CACHES };
        let [above_l2, l2, write_back] = masks.map(|mask| control & mask != 0);
        self.announce(&Activity::CacheCommand(CacheControl {
            write_back: write_back.then_some(Coherence::System),
            invalidate: l2.then_some(Coherence::System).max(above_l2.then_some(Coherence::Agent)),
        }))
    }

    /// Announces an access by a copy engine, or by the packet processor on behalf of a `packet`.
    pub(super) fn announce_bytes(
        self,
        packet: Option<u64>,
        effect: Effect,
        address: u64,
        bytes: usize,
    ) -> Result<(), Stop> {
        if self.hardware.observers.is_empty() {
            return Ok(());
        }
        let range = address..address.saturating_add(bytes as u64);
        let find = |address| self.pages.find(address).ok();
        self.announce_access((self.actor(packet), effect, Coherence::System), slice::from_ref(&range), find)
    }

    /// Announces an access once for each mapping. An address that `find` does not find is about to fault, so nothing
    /// more is announced. Nor are the GPU's registers, which are not memory.
    #[inline(always)]
    pub(super) fn announce_access(
        self,
        (actor, effect, coherence): (Actor, Effect, Coherence),
        mut ranges: &[Range<u64>],
        find: impl Fn(u64) -> Option<&'a Mapping>,
    ) -> Result<(), Stop> {
        // Where the first range goes on, if its start lay in another mapping and has been announced.
        let mut resumed = None;
        while let Some(first) = ranges.first() {
            let next = resumed.unwrap_or(first.start);
            let Some(mapping) = find(next).filter(|_| next < first.end) else {
                if resumed.take().is_none() {
                    break;
                }
                ranges = &ranges[1..];
                continue;
            };
            let (start, end) = (mapping.address, mapping.end());
            let inside = ranges.iter().take_while(|range| start <= range.start && range.end <= end).count();
            let part = next..first.end.min(end);
            if !mapping.is_registers() {
                let ranges = if inside > 0 { &ranges[..inside] } else { slice::from_ref(&part) };
                let access = MemoryAccess { actor, effect, coherence, mapping, ranges };
                self.hardware.observers.announce_access(self.device, access)?;
            }
            resumed = (end < first.end).then_some(end);
            if resumed.is_none() {
                ranges = &ranges[inside.max(1)..];
            }
        }
        Ok(())
    }
}

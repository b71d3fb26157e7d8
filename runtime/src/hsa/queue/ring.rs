//! How packets reach the command processor. This file holds all the ordering of a ring.

use kfd_sys::aql::RawPacket;

use crate::base::sync::{AtomicU64, Ordering, fence};

/// The memory that producers and the command processor share. Indices never wrap.
#[derive(Clone, Copy)]
pub struct Ring<'a> {
    /// A power of two of them.
    pub slots: &'a [[AtomicU64; 8]],
    pub write_index: &'a AtomicU64,
    pub read_index: &'a AtomicU64,
    pub doorbell: &'a AtomicU64,
}

impl Ring<'_> {
    #[inline(always)]
    pub fn slot(&self, index: u64) -> &[AtomicU64; 8] {
        &self.slots[index as usize & (self.slots.len() - 1)]
    }

    /// The first index whose slot is not free.
    #[inline]
    pub fn limit(&self) -> u64 {
        self.read_index.load(Ordering::Acquire) + self.slots.len() as u64
    }

    /// Writes a packet into a free slot. The header makes it valid, so it goes last.
    #[inline(always)]
    pub fn write(&self, index: u64, packet: &RawPacket) {
        let slot = self.slot(index);
        for word in 1..8 {
            slot[word].store(packet[word], Ordering::Relaxed);
        }
        slot[0].store(packet[0], Ordering::Release);
    }

    /// For the ring's only producer: hands over every packet below `end`. The write index moves only
    /// now, so the command processor never fetches a slot that is being written.
    #[inline]
    pub fn publish(&self, end: u64) {
        self.write_index.store(end, Ordering::Release);
        ring_doorbell(self.doorbell, end - 1);
    }

    /// For one of many producers, in HSA's order: takes an index, writes its packet and rings. A full
    /// ring takes no index, so a producer that gives up leaves no hole.
    pub fn try_submit(&self, packet: &RawPacket) -> Option<u64> {
        let claim = |index| (index < self.limit()).then_some(index + 1);
        let index = self.write_index.fetch_update(Ordering::AcqRel, Ordering::Acquire, claim).ok()?;
        self.write(index, packet);
        ring_doorbell(self.doorbell, index);
        Some(index)
    }
}

/// An AQL doorbell takes the index of the last packet, and an SDMA doorbell the bytes written so far.
#[inline]
pub fn ring_doorbell(doorbell: &AtomicU64, value: u64) {
    // The doorbell is device memory and `memcpy` may store past the cache, so a release is not enough.
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code)]
    // SAFETY: every x86-64 processor has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
    fence(if cfg!(target_arch = "x86_64") { Ordering::Release } else { Ordering::SeqCst });
    doorbell.store(value, Ordering::Relaxed);
}

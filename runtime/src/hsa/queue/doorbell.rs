//! A queue's doorbell as a signal, through which C programs ring it.
//!
//! The runtime does not see them write packets. So it logs when the doorbell was rung, which tells the signal that a
//! packet was given from a later one with the same handle.
#![allow(unsafe_code)]

use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

use kfd_sys::firmware::amd_signal_t;

use super::ring_doorbell;

const LOG_ENTRIES: usize = 64;

/// Part of a queue's control page.
#[repr(C)]
pub(crate) struct Doorbell {
    /// In the high half, one more than an index that was rung. In the low, how many signals had been taken by then.
    log: [AtomicU64; LOG_ENTRIES],
    /// An `amd_signal_t` whose value is the address of the register.
    signal: [AtomicU64; 8],
}

impl Doorbell {
    /// # Safety
    /// The handle is that of the doorbell of a queue that outlives the result.
    #[inline]
    pub unsafe fn at<'a>(handle: u64) -> &'a Self {
        // SAFETY: the control page has room for the log before the signal.
        unsafe { &*((handle - offset_of!(Self, signal) as u64) as *const Self) }
    }

    #[inline]
    pub fn ring(&self, index: u64, signals_taken: u32) {
        let entry = index.wrapping_add(1) << 32 | u64::from(signals_taken);
        self.log[index as usize % LOG_ENTRIES].store(entry, Ordering::Relaxed);
        let register = self.signal[offset_of!(amd_signal_t, value) / 8].load(Ordering::Relaxed);
        // SAFETY: the queue keeps its register mapped.
        ring_doorbell(unsafe { &*(register as *const AtomicU64) }, index);
    }

    /// How many signals had been taken at the first logged ring that announced a packet.
    pub(super) fn signals_taken_by(&self, index: u64) -> Option<u32> {
        let entries = self.log.iter().map(|entry| entry.load(Ordering::Relaxed)).filter(|&entry| entry != 0);
        let distance = |entry: u64| ((entry >> 32) as u32).wrapping_sub((index + 1) as u32).cast_signed();
        entries
            .filter(|&entry| distance(entry) >= 0)
            .min_by_key(|&entry| distance(entry))
            .map(|entry| entry as u32)
    }
}

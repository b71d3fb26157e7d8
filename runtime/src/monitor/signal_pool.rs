//! The 64-byte signals that GPUs and the host share.
#![allow(unsafe_code)]

use std::mem::offset_of;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use kfd_sys::firmware::{AMD_SIGNAL_KIND_USER, amd_signal_t};

use super::Event;
use crate::Result;
use crate::driver::{Allocation, Kind, Purpose, Vm};
use crate::sync::{Mutex, lock};

const SIGNALS_PER_ALLOCATION: u64 = 2048;
const SIGNAL_SIZE: u64 = size_of::<amd_signal_t>() as u64;

/// Its memory is mapped on every open GPU, and is kept until the pool is dropped.
pub(crate) struct SignalPool {
    event: Event,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    free: Vec<u64>,
    /// By address.
    ranges: Vec<Range<u64>>,
    memory: Vec<Allocation>,
}

impl State {
    #[inline]
    fn contains(&self, address: u64) -> bool {
        let below = self.ranges[..self.ranges.partition_point(|range| range.start <= address)].last();
        address.is_multiple_of(SIGNAL_SIZE) && below.is_some_and(|range| address < range.end)
    }

    fn add(&mut self, event: Event, memory: &mut [u8]) {
        let (start, size) = (memory.as_ptr() as u64, memory.len() as u64);
        bytemuck::cast_slice_mut(memory).fill(event.signal());
        self.free.extend((0..size / SIGNAL_SIZE).rev().map(|index| start + index * SIGNAL_SIZE));
        self.ranges.push(start..start + size);
        self.ranges.sort_by_key(|range| range.start);
    }
}

impl SignalPool {
    pub(super) fn new(event: Event) -> Self {
        Self { event, state: Mutex::default() }
    }

    pub fn take(self: &Arc<Self>, vm: &Arc<Vm>, value: i64) -> Result<SignalSlot> {
        let slot = SignalSlot { address: self.take_address(vm)?, pool: Arc::clone(self) };
        slot.value().store(value, Ordering::Relaxed);
        Ok(slot)
    }

    /// A signal with a stale value, which the caller must give back.
    #[inline]
    pub fn take_address(&self, vm: &Arc<Vm>) -> Result<u64> {
        let mut state = lock(&self.state);
        loop {
            match state.free.pop() {
                Some(address) => return Ok(address),
                None => self.grow(vm, &mut state)?,
            }
        }
    }

    /// If any signal of the pool is at `address`, lets `decide` look at it, and takes it back if that says so.
    #[inline]
    pub fn give_back_if(&self, address: u64, decide: impl FnOnce() -> bool) -> bool {
        let mut state = lock(&self.state);
        let is_taken_back = state.contains(address) && decide();
        state.free.extend(is_taken_back.then_some(address));
        is_taken_back
    }

    pub fn contains(&self, address: u64) -> bool {
        lock(&self.state).contains(address)
    }

    #[cold]
    fn grow(&self, vm: &Arc<Vm>, state: &mut State) -> Result<()> {
        let size = SIGNALS_PER_ALLOCATION * SIGNAL_SIZE;
        let mut memory = Allocation::new(vm, Kind::SharedHost, size, Purpose::Internal("the signals"))?;
        state.add(self.event, memory.bytes_mut());
        state.memory.push(memory);
        Ok(())
    }

    /// Makes signals of whole pages.
    ///
    /// # Safety
    /// They are of the kind [`Kind::SharedHost`], stay for as long as the driver is open, and have no other use.
    pub unsafe fn adopt(&self, memory: &mut [u8]) {
        lock(&self.state).add(self.event, memory);
    }

    /// The value of the signal at `address`, whoever has it now.
    ///
    /// # Safety
    /// The address is that of a slot that was taken from this pool.
    #[inline]
    pub unsafe fn value_at(&self, address: u64) -> &AtomicI64 {
        // SAFETY: the pool keeps its memory mapped, and it is only ever accessed atomically.
        unsafe { &*((address + offset_of!(amd_signal_t, value) as u64) as *const AtomicI64) }
    }
}

impl Event {
    /// A signal whose changes by a GPU fire this event.
    pub fn signal(self) -> amd_signal_t {
        let (kind, event_mailbox_ptr, event_id) = (AMD_SIGNAL_KIND_USER, self.mailbox, self.id);
        amd_signal_t { kind, event_mailbox_ptr, event_id, ..Default::default() }
    }
}

/// One signal. Dropping it hands it to the next taker, so no packet may name it by then.
pub(crate) struct SignalSlot {
    address: u64,
    pool: Arc<SignalPool>,
}

impl SignalSlot {
    /// The handle that packets hold.
    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }

    #[inline]
    pub fn value(&self) -> &AtomicI64 {
        // SAFETY: the slot came from this pool.
        unsafe { self.pool.value_at(self.address) }
    }

    /// The GPU's clock at the start and end of the last packet, if its queue was profiling.
    pub fn time_stamps(&self) -> (u64, u64) {
        let read = |offset: usize| {
            // SAFETY: as for the value.
            unsafe { &*((self.address + offset as u64) as *const AtomicU64) }.load(Ordering::Acquire)
        };
        (read(offset_of!(amd_signal_t, start_ts)), read(offset_of!(amd_signal_t, end_ts)))
    }
}

impl Drop for SignalSlot {
    fn drop(&mut self) {
        lock(&self.pool.state).free.push(self.address);
    }
}

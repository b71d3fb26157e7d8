//! The 64 bytes of each signal, which GPUs and the host share.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64, Ordering};

use kfd_sys::PAGE_SIZE;
use kfd_sys::firmware::{AMD_SIGNAL_KIND_USER, amd_signal_t};
use kfd_sys::tool::Notice;

use crate::base::Result;
use crate::base::sync::Lock;
use crate::driver::{Allocation, Driver, Effort, Event, Kind, Purpose, Vm};
use crate::wait::Interest;

const SIGNALS_PER_ALLOCATION: u64 = 2048;
const SIGNAL_SIZE: u64 = size_of::<amd_signal_t>() as u64;

/// An `amd_signal_t`. The host keeps its own state in the reserved words at the end.
#[repr(C)]
pub(crate) struct SignalFields {
    pub kind: i64,
    pub value: AtomicI64,
    event: [u64; 2],
    pub time_stamps: [AtomicU64; 2],
    queue: u64,
    pub interest: Interest,
    pub state: AtomicU32,
}

const _: () = assert!(
    offset_of!(SignalFields, time_stamps) == offset_of!(amd_signal_t, start_ts)
        && offset_of!(SignalFields, interest) == offset_of!(amd_signal_t, reserved3)
        && size_of::<SignalFields>() == size_of::<amd_signal_t>()
);

impl SignalFields {
    /// The GPU's clock at the start and end of the last work that was timed with it.
    pub fn read_time_stamps(&self) -> (u64, u64) {
        self.time_stamps.each_ref().map(|stamp| stamp.load(Ordering::Acquire)).into()
    }
}

/// Signals that all fire one event, or none. Their memory is mapped on every open GPU until the pool is dropped.
pub(crate) struct SignalPool {
    blank: amd_signal_t,
    /// How many signals have been taken, which tells the users of one address apart.
    taken: AtomicU32,
    stock: Lock<Stock>,
    /// The driver, if its tool wants to hear what the host does with signals.
    followed: Option<Arc<Driver>>,
}

#[derive(Default)]
struct Stock {
    free: Vec<u64>,
    /// By address.
    ranges: Vec<Range<u64>>,
    memory: Vec<Allocation>,
    /// The pages of the signals that processes share, by address.
    shared: BTreeMap<u64, Arc<Allocation>>,
    /// Those of destroyed ones. They stay readable, since whoever changes a signal looks at it again afterwards.
    vacant: Vec<Allocation>,
}

impl Stock {
    #[inline]
    fn contains(&self, address: u64) -> bool {
        let below = self.ranges[..self.ranges.partition_point(|range| range.start <= address)].last();
        address.is_multiple_of(SIGNAL_SIZE) && below.is_some_and(|range| address < range.end)
    }
}

impl SignalPool {
    pub fn new(driver: &Arc<Driver>, event: Option<Event>) -> Arc<Self> {
        let silent = amd_signal_t { kind: AMD_SIGNAL_KIND_USER, ..Default::default() };
        let (blank, followed) =
            (event.map_or(silent, Event::signal), driver.is_followed().then(|| Arc::clone(driver)));
        Arc::new(Self { blank, taken: 0.into(), stock: Lock::default(), followed })
    }

    /// Tells a tool that the host has read a signal and may act on the value.
    #[inline(always)]
    pub fn note_seen(&self, signal: u64) {
        if let Some(driver) = &self.followed {
            driver.port().tell(Notice::Seen { signal });
        }
    }

    /// Tells a tool that the host is about to change a signal.
    #[inline(always)]
    pub fn note_set(&self, signal: u64) {
        if let Some(driver) = &self.followed {
            driver.port().tell(Notice::Set { signal });
        }
    }

    /// Whether a signal is 0, for a caller who then takes the work before it as finished.
    ///
    /// # Safety
    /// As for [`Self::fields_at`].
    #[inline]
    pub unsafe fn is_zero(&self, signal: u64) -> bool {
        // SAFETY: the caller vouches for the address.
        let is_zero = unsafe { self.fields_at(signal) }.value.load(Ordering::Acquire) == 0;
        if is_zero {
            self.note_seen(signal);
        }
        is_zero
    }

    pub fn take(self: &Arc<Self>, vm: &Arc<Vm>, value: i64, effort: Effort) -> Result<SignalSlot> {
        let slot = SignalSlot { address: self.take_address(vm, effort)?.0, pool: Arc::clone(self) };
        slot.store(value);
        Ok(slot)
    }

    /// Signals with stale values.
    pub fn take_many(
        self: &Arc<Self>,
        vm: &Arc<Vm>,
        count: usize,
        effort: Effort,
    ) -> Result<Vec<SignalSlot>> {
        loop {
            let mut stock = self.stock.lock();
            if let Some(left) = stock.free.len().checked_sub(count) {
                let slot = |address| SignalSlot { address, pool: Arc::clone(self) };
                return Ok(stock.free.drain(left..).rev().map(slot).collect());
            }
            drop(stock);
            self.grow(vm, count as u64, effort)?;
        }
    }

    /// A signal with a stale value, which the caller must give back, and how many have been taken with it.
    #[inline]
    pub(super) fn take_address(&self, vm: &Arc<Vm>, effort: Effort) -> Result<(u64, u32)> {
        loop {
            let mut stock = self.stock.lock();
            if let Some(address) = stock.free.pop() {
                let taken = self.taken().wrapping_add(1);
                self.taken.store(taken, Ordering::Relaxed);
                return Ok((address, taken));
            }
            drop(stock);
            self.grow(vm, SIGNALS_PER_ALLOCATION, effort)?;
        }
    }

    #[inline]
    pub(super) fn taken(&self) -> u32 {
        self.taken.load(Ordering::Relaxed)
    }

    /// If any signal of the pool is at `address`, lets `decide` look at it, and takes it back if that says so.
    #[inline]
    pub(super) fn give_back_if(&self, address: u64, decide: impl FnOnce() -> bool) -> bool {
        let mut stock = self.stock.lock();
        let is_taken_back = stock.contains(address) && decide();
        stock.free.extend(is_taken_back.then_some(address));
        is_taken_back
    }

    pub(super) fn contains(&self, address: u64) -> bool {
        let stock = self.stock.lock();
        stock.contains(address) || stock.shared.contains_key(&address)
    }

    pub(super) fn take_vacant_page(&self) -> Option<Allocation> {
        self.stock.lock().vacant.pop()
    }

    pub(super) fn add_shared(&self, page: Allocation) {
        self.stock.lock().shared.insert(page.address(), Arc::new(page));
    }

    pub(super) fn export_shared(&self, address: u64) -> Option<Result<OwnedFd>> {
        let page = self.stock.lock().shared.get(&address).cloned();
        page.map(|page| page.export())
    }

    /// Gives up this process's share of a signal, and says whether it had one.
    #[cold]
    pub(super) fn remove_shared(&self, address: u64) -> bool {
        let Some(mut page) = self.stock.lock().shared.remove(&address) else { return false };
        let vacant = loop {
            match Arc::try_unwrap(page) {
                Ok(page) => break page.vacate(),
                // Another thread is exporting it.
                Err(busy) => page = busy,
            }
            std::thread::yield_now();
        };
        self.stock.lock().vacant.extend(vacant);
        true
    }

    #[cold]
    fn grow(&self, vm: &Arc<Vm>, count: u64, effort: Effort) -> Result<()> {
        let (kind, size) = (Kind::SharedHost, (count * SIGNAL_SIZE).next_multiple_of(PAGE_SIZE));
        let allocate = || Allocation::new(vm, kind, size, Purpose::Internal("the signals"));
        let mut memory = vm.obtain(kind, effort, allocate)?;
        // SAFETY: the pool keeps the memory, and does nothing else with it.
        unsafe { self.adopt(memory.bytes_mut()) };
        self.stock.lock().memory.push(memory);
        Ok(())
    }

    /// Makes signals of whole pages.
    ///
    /// # Safety
    /// They are of the kind [`Kind::SharedHost`], stay for as long as the pool, and have no other use.
    pub unsafe fn adopt(&self, memory: &mut [u8]) {
        let (start, size) = (memory.as_ptr() as u64, memory.len() as u64);
        bytemuck::cast_slice_mut(memory).fill(self.blank);
        let mut stock = self.stock.lock();
        stock.free.extend((0..size / SIGNAL_SIZE).rev().map(|index| start + index * SIGNAL_SIZE));
        stock.ranges.push(start..start + size);
        stock.ranges.sort_by_key(|range| range.start);
    }

    /// The signal at `address`, whoever has it now.
    ///
    /// # Safety
    /// The address is that of a signal that was taken from this pool.
    #[inline]
    pub unsafe fn fields_at(&self, address: u64) -> &SignalFields {
        // SAFETY: the pool keeps its memory mapped, and the fields that change are atomics.
        unsafe { &*(address as *const SignalFields) }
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
    pub fn fields(&self) -> &SignalFields {
        // SAFETY: the slot came from this pool.
        unsafe { self.pool.fields_at(self.address) }
    }

    /// Sets its value, and wakes nobody.
    pub fn store(&self, value: i64) {
        self.pool.note_set(self.address);
        self.fields().value.store(value, Ordering::Release);
    }
}

impl Drop for SignalSlot {
    fn drop(&mut self) {
        self.pool.stock.lock().free.push(self.address);
    }
}

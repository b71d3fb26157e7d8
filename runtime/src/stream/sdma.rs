//! A stream's queue on one of the GPU's copy engines.

use std::mem::offset_of;
use std::sync::Arc;

use kfd_sys::firmware::amd_signal_t;
use kfd_sys::sdma::{self, Traits};
use kfd_sys::topology::{HSA_IOLINK_FLAGS_NO_ATOMICS_64_BIT, HSA_IOLINK_TYPE_XGMI};
use kfd_sys::{GfxVersion, PAGE_SIZE};

use super::engine::Commands;
use super::order::Order;
use super::timeline::Cursor;
use crate::context::Context;
use crate::driver::{Allocation, Kind, Purpose};
use crate::queue::{Client, OwnedQueue, ring_doorbell};
use crate::sync::{AtomicU64, Ordering};
use crate::{QueueOptions, Result};

const RING_BYTES: u64 = 1 << 18;
/// More than any command takes with the start and the padded end of its submission.
const STEP_BYTES: u64 = 512;
const READ_POINTER: u64 = 0;
const WRITE_POINTER: u64 = 8;

pub(super) struct Sdma {
    queue: OwnedQueue,
    gfx: GfxVersion,
    traits: Traits,
    flushes_hdp: bool,
    pub profiling: bool,
    /// Whether a caller's signal has been given a start time, and so awaits an end.
    has_start: bool,
    /// Bytes written, which never wrap.
    written: u64,
    /// Whether the open submission has a copy or fill yet.
    has_body: bool,
}

impl Sdma {
    pub fn new(context: &Context, client: &Arc<dyn Client>, options: &QueueOptions) -> Result<Self> {
        let vm = &context.vm;
        let ring = Allocation::new(vm, Kind::Host, RING_BYTES, Purpose::Internal("a copy queue's ring"))?;
        let control =
            Allocation::new(vm, Kind::DriverHost, PAGE_SIZE, Purpose::Internal("a copy queue's pointers"))?;
        control.store(READ_POINTER, &[0; 4]);
        let queue = OwnedQueue::sdma(&context.monitor, Arc::clone(client), ring, control)?;
        queue.doorbell()?;
        let gfx = vm.gpu.gfx;
        // A peer's writes over PCIe pass through the host data path. ROCr leaves the flush out in the same cases.
        let flushes_hdp = (gfx.major, gfx.minor) != (10, 1)
            && vm.host_link.is_none_or(|link| link.link_type != HSA_IOLINK_TYPE_XGMI);
        let (traits, profiling) = (Traits::of(gfx), options.profiling);
        Ok(Self { queue, gfx, traits, flushes_hdp, profiling, has_start: false, written: 0, has_body: false })
    }

    /// Writes a packet. None may cross the ring's end, so what is left there is filled with no-ops.
    fn push(&mut self, words: &[u32]) {
        while self.written % RING_BYTES + size_of_val(words) as u64 > RING_BYTES {
            self.push(&[0]);
        }
        self.queue.shared.ring.store(self.written % RING_BYTES, words);
        self.written += size_of_val(words) as u64;
    }

    fn push_time_stamp(&mut self, order: &Order, field: usize) {
        if self.profiling {
            self.push(&sdma::time_stamp(order.signal() + field as u64));
        }
    }

    fn push_body(&mut self, order: &Order, words: &[u32]) {
        if !std::mem::replace(&mut self.has_body, true) {
            self.push_time_stamp(order, offset_of!(amd_signal_t, start_ts));
            if self.flushes_hdp {
                self.push(&sdma::HDP_FLUSH);
            }
            if self.traits.behind_caches {
                self.push(&sdma::CACHES_BEFORE);
            }
        }
        self.push(words);
    }

    /// Says whether there was a body to end.
    fn end_body(&mut self) -> bool {
        if self.has_body && self.traits.behind_caches {
            self.push(&sdma::CACHES_AFTER);
        }
        std::mem::take(&mut self.has_body)
    }
}

/// The low half of a signal's value. A stream's signals are only ever 1 or 0.
fn value_of(signal: u64) -> u64 {
    signal + offset_of!(amd_signal_t, value) as u64
}

impl Commands for Sdma {
    fn has_room(&mut self, _: &Order) -> bool {
        let read = self.queue.shared.control.atomic::<AtomicU64>(READ_POINTER).load(Ordering::Acquire);
        self.written + STEP_BYTES < read + RING_BYTES
    }

    fn is_open(&self, order: &Order) -> bool {
        self.written != order.open_start()
    }

    fn bypasses_cache(&self) -> bool {
        true
    }

    fn push_wait(&mut self, signal: u64) {
        for _ in 0..self.traits.poll_repeats {
            self.push(&sdma::poll(value_of(signal), 0));
        }
    }

    fn push_copy(&mut self, order: &mut Order, destination: u64, source: u64, bytes: u64) -> u64 {
        let bytes = bytes.min(self.traits.max_copy_bytes);
        self.push_body(order, &sdma::copy(destination, source, bytes));
        bytes
    }

    fn push_fill(&mut self, order: &mut Order, destination: u64, word: u32, bytes: u64) -> u64 {
        let bytes = bytes.min(sdma::MAX_FILL_BYTES);
        self.push_body(order, &sdma::fill(destination, word, bytes));
        bytes
    }

    fn push_wide_wait(&mut self, signal: u64) {
        // A poll sees 32 bits, so the high half goes first.
        self.push_wait(signal + 4);
        self.push_wait(signal);
    }

    fn push_rows(&mut self, order: &mut Order, rows: sdma::Rows) -> Option<u64> {
        let (packet, count) = sdma::copy_rows(self.gfx, rows)?;
        self.push_body(order, &packet);
        Some(count)
    }

    fn push_start(&mut self, signal: u64) {
        self.has_start = true;
        self.push(&sdma::time_stamp(signal + offset_of!(amd_signal_t, start_ts) as u64));
    }

    fn push_completion(&mut self, _: &Order, signal: u64, value: i64) {
        self.end_body();
        if std::mem::take(&mut self.has_start) {
            self.push(&sdma::time_stamp(signal + offset_of!(amd_signal_t, end_ts) as u64));
        }
        let link = self.queue.shared.vm.host_link;
        if link.is_some_and(|link| link.flags & HSA_IOLINK_FLAGS_NO_ATOMICS_64_BIT == 0) {
            return self.push(&sdma::decrement(value_of(signal)));
        }
        // Without atomics the engine can only write what the value is to become, as it does for ROCr.
        let next = value.wrapping_sub(1);
        if next >> 32 != value >> 32 {
            self.push(&sdma::fence(self.gfx, value_of(signal) + 4, (next >> 32) as u32));
        }
        self.push(&sdma::fence(self.gfx, value_of(signal), next as u32));
    }

    fn submit(&mut self, order: &mut Order) {
        if self.end_body() {
            self.push_time_stamp(order, offset_of!(amd_signal_t, end_ts));
        }
        // A plain write, since the slot may not carry PCIe atomics.
        let event = self.queue.monitor.events.signal;
        self.push(&sdma::fence(self.gfx, value_of(order.signal()), 0));
        self.push(&sdma::fence(self.gfx, event.mailbox, event.id));
        self.push(&sdma::trap(event.id));
        while self.written < order.open_start() + 4 * self.traits.min_submission_words as u64 {
            self.push(&[0]);
        }
        order.close(Cursor { packets: self.written, kernargs: 0 });
        self.queue.shared.control.atomic::<AtomicU64>(WRITE_POINTER).store(self.written, Ordering::Release);
        ring_doorbell(self.queue.doorbell().expect("it was mapped with the queue"), self.written);
    }
}

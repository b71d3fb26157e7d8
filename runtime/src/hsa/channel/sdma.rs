//! Writes work as the commands of one of the GPU's copy engines.

use std::mem::offset_of;
use std::sync::Arc;

use kfd_sys::firmware::amd_signal_t;
use kfd_sys::sdma::{self, Rows, Traits};
use kfd_sys::topology::HSA_IOLINK_TYPE_XGMI;
use kfd_sys::{GfxVersion, PAGE_SIZE};

use super::work::{Command, Work};
use crate::base::Result;
use crate::base::sync::{AtomicU64, Ordering};
use crate::driver::{Allocation, Event, Kind, Vm};
use crate::hsa::queue::{OwnedQueue, QueueList, ring_doorbell};

const RING_BYTES: u64 = 1 << 18;
/// More than any step takes.
const STEP_BYTES: u64 = 64;
/// More than the start and the padded end of a submission take, with an alarm after it.
const SPARE_BYTES: u64 = 1024;
const READ_POINTER: u64 = 0;
/// The word after the read pointer is the engine's, for the activity that Linux's `read_sdma_queue_counter` reads.
const WRITE_POINTER: u64 = 64;

pub(crate) struct SdmaWriter {
    pub(super) queue: OwnedQueue,
    gfx: GfxVersion,
    traits: Traits,
    flushes_hdp: bool,
    signal_event: Event,
    service_event: Event,
    /// Bytes written and published, which never wrap.
    pub(super) written: u64,
    published: u64,
    /// Whether the open submission has a copy or fill yet.
    has_body: bool,
    /// Whether it completes a caller's signal, which has to interrupt.
    has_completion: bool,
}

/// The low half of a signal's value. A timeline's signals are only ever 1 or 0.
fn value_of(signal: u64) -> u64 {
    signal + offset_of!(amd_signal_t, value) as u64
}

impl SdmaWriter {
    pub(super) fn new(vm: &Arc<Vm>, list: &Arc<QueueList>) -> Result<Self> {
        let ring = Allocation::internal(vm, Kind::Host, RING_BYTES, "a copy queue's ring")?;
        let control = Allocation::internal(vm, Kind::DriverHost, PAGE_SIZE, "a copy queue's pointers")?;
        control.store(0, &[0; 32]);
        let queue = OwnedQueue::sdma(list, ring, control, [READ_POINTER, WRITE_POINTER])?;
        queue.doorbell()?;
        let gfx = vm.gpu.gfx;
        Ok(Self {
            queue,
            gfx,
            traits: Traits::of(gfx),
            // A peer's writes over PCIe pass through the host data path. ROCr leaves the flush out in the same cases.
            flushes_hdp: (gfx.major, gfx.minor) != (10, 1)
                && vm.host_link.is_none_or(|link| link.link_type != HSA_IOLINK_TYPE_XGMI),
            signal_event: list.monitor.events.signal,
            service_event: list.monitor.events.service,
            written: 0,
            published: 0,
            has_body: false,
            has_completion: false,
        })
    }

    pub(super) fn has_room(&self, steps: u64) -> bool {
        self.written + steps * STEP_BYTES + SPARE_BYTES < self.queue.shared.read_pointer() + RING_BYTES
    }

    /// Writes a packet. None may cross the ring's end, so what is left there is filled with no-ops.
    fn push(&mut self, words: &[u32]) {
        while self.written % RING_BYTES + size_of_val(words) as u64 > RING_BYTES {
            self.push(&[0]);
        }
        self.queue.shared.ring.store(self.written % RING_BYTES, words);
        self.written += size_of_val(words) as u64;
    }

    pub(super) fn push_wait(&mut self, signal: u64) {
        debug_assert!(self.traits.can_poll, "the host waits for such an engine");
        self.push(&sdma::poll(value_of(signal), 0));
    }

    fn push_time_stamp(&mut self, signal: u64, field: usize) {
        self.push(&sdma::time_stamp(signal + field as u64));
    }

    /// The signal `timed` gets the times of the whole work.
    pub(super) fn write(&mut self, work: &Work, timed: Option<u64>) {
        let (start, end) = (offset_of!(amd_signal_t, start_ts), offset_of!(amd_signal_t, end_ts));
        timed.into_iter().for_each(|signal| self.push_time_stamp(signal, start));
        for command in &work.commands {
            match *command {
                Command::Copy(rows) => self.push_rows(rows),
                Command::Fill { address, word, bytes } => {
                    for done in (0..bytes).step_by(sdma::MAX_FILL_BYTES as usize) {
                        self.push_body(&sdma::fill(
                            address + done,
                            word,
                            sdma::MAX_FILL_BYTES.min(bytes - done),
                        ));
                    }
                }
                Command::Await(signal) => {
                    // A poll sees 32 bits, so the high half goes first.
                    self.push_wait(signal + 4);
                    self.push_wait(signal);
                }
                Command::Start(signal) => self.push_time_stamp(signal, start),
                Command::Complete { signal, value, is_timed } => {
                    self.end_body();
                    if is_timed {
                        self.push_time_stamp(signal, end);
                    }
                    self.push_decrement(signal, value);
                }
                Command::Dispatch(_)
                | Command::Launch { .. }
                | Command::Acquire
                | Command::InvalidateCode => {
                    unreachable!("only timelines that launch nothing borrow a copy engine")
                }
            }
        }
        self.end_body();
        timed.into_iter().for_each(|signal| self.push_time_stamp(signal, end));
    }

    fn push_rows(&mut self, mut rows: Rows) {
        while rows.count > 0 {
            let Rows { destination, source, bytes, .. } = rows;
            let rectangle = sdma::copy_rows(self.gfx, rows).filter(|_| rows.count > 1);
            if let Some((packet, _)) = rectangle {
                self.push_body(&packet);
            } else {
                let most = self.traits.max_copy_bytes;
                for done in (0..bytes).step_by(most as usize) {
                    self.push_body(&sdma::copy(destination + done, source + done, most.min(bytes - done)));
                }
            }
            let count = rectangle.map_or(1, |(_, count)| count);
            rows.count -= count;
            rows.destination += count * rows.destination_pitch;
            rows.source += count * rows.source_pitch;
        }
    }

    fn push_body(&mut self, words: &[u32]) {
        if !std::mem::replace(&mut self.has_body, true) {
            if self.flushes_hdp {
                self.push(&sdma::HDP_FLUSH);
            }
            if self.traits.behind_caches {
                self.push(&sdma::CACHES_BEFORE);
            }
        }
        self.push(words);
    }

    fn end_body(&mut self) {
        if std::mem::take(&mut self.has_body) && self.traits.behind_caches {
            self.push(&sdma::CACHES_AFTER);
        }
    }

    fn push_decrement(&mut self, signal: u64, value: i64) {
        self.has_completion = true;
        if self.queue.shared.vm.has_pcie_atomics() {
            return self.push(&sdma::decrement(value_of(signal)));
        }
        // Without atomics the engine can only write what the value is to become, as it does for ROCr.
        let next = value.wrapping_sub(1);
        if next >> 32 != value >> 32 {
            self.push(&sdma::fence(self.gfx, value_of(signal) + 4, (next >> 32) as u32));
        }
        self.push(&sdma::fence(self.gfx, value_of(signal), next as u32));
    }

    fn push_interrupt(&mut self, event: Event) {
        self.push(&sdma::fence(self.gfx, event.mailbox, event.id));
        self.push(&sdma::trap(event.id));
    }

    pub(super) fn push_alarm(&mut self) {
        self.push_interrupt(self.service_event);
    }

    pub(super) fn end_with(&mut self, signal: u64) {
        // A plain write, since the slot may not carry PCIe atomics.
        self.push(&sdma::fence(self.gfx, value_of(signal), 0));
        if std::mem::take(&mut self.has_completion) {
            self.push_interrupt(self.signal_event);
        }
    }

    pub(super) fn publish(&mut self) {
        while self.written < self.published + 4 * self.traits.min_submission_words as u64 {
            self.push(&[0]);
        }
        self.published = self.written;
        self.queue.shared.control.atomic::<AtomicU64>(WRITE_POINTER).store(self.written, Ordering::Release);
        ring_doorbell(self.queue.doorbell().expect("it was mapped with the queue"), self.written);
    }
}

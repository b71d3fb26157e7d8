//! The buffer through which waves call the host. Its layout is that of ROCclr's `HostcallBuffer`, which the device library
//! shares. A wave takes a packet from one stack, puts it on another, waits for the answer and gives the packet back.
//!
//! As with HIP, each queue has its own. Waves that are preempted or ended keep their packets, which those of other
//! queues would otherwise lack.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use crate::base::Result;
use crate::driver::{Allocation, Effort, Kind, Vm};
use crate::hsa::signal::{SignalPool, SignalSlot};

// The buffer starts with six words: the headers' and payloads' addresses, the doorbell signal, the stacks of
// free and ready packets, and the mask that takes a packet's index from a tagged pointer.
const FREE_STACK: u64 = 24;
const READY_STACK: u64 = 32;
const HEADERS: u64 = 64;
// A header has the next packet and the lanes that call, then the service and the ready flag with 32 bits each.
const LANES: u64 = 8;
const SERVICE: u64 = 16;
const READY_FLAG: u64 = 20;
const HEADER_SIZE: u64 = 24;
/// Eight words for each of 64 lanes.
const PAYLOAD_SIZE: u64 = 4096;

pub(crate) struct HostcallBuffer {
    memory: Allocation,
    count: u64,
    doorbell: Arc<SignalSlot>,
}

/// A copy of a packet, which may be kept for any time.
pub(crate) struct Request {
    index: u64,
    pub service: u32,
    /// Each lane that calls, with its words.
    pub lanes: Vec<(u64, [u64; 8])>,
}

impl HostcallBuffer {
    /// Its doorbell is a signal from `signals`.
    pub(super) fn new(vm: &Arc<Vm>, signals: &Arc<SignalPool>) -> Result<Self> {
        let doorbell = Arc::new(signals.take(vm, 1, Effort::Queues)?);
        // A wave takes a packet without checking that there is one, so each that the GPU can hold needs its own.
        let count = u64::from(vm.gpu.compute_units * vm.gpu.simds_per_cu * vm.gpu.waves_per_simd);
        let payloads = HEADERS + count * HEADER_SIZE;
        let memory = Allocation::internal(
            vm,
            Kind::Host,
            payloads + count * PAYLOAD_SIZE,
            "a queue's hostcall buffer",
        )?;
        let base = memory.address();
        let words =
            [base + HEADERS, base + payloads, doorbell.address(), 0, 0, count.next_power_of_two() - 1];
        memory.store(0, bytemuck::must_cast_slice(&words));
        let buffer = Self { memory, count, doorbell };
        buffer.stack_free_packets();
        Ok(buffer)
    }

    #[inline]
    pub fn address(&self) -> u64 {
        self.memory.address()
    }

    pub(super) fn leak(&self) {
        self.memory.leak();
        std::mem::forget(Arc::clone(&self.doorbell));
    }

    fn word(&self, offset: u64) -> &AtomicU64 {
        self.memory.atomic(offset)
    }

    fn lane_words(&self, index: u64, lane: u64) -> &[AtomicU64] {
        self.memory.atomics(HEADERS + self.count * HEADER_SIZE + index * PAYLOAD_SIZE + 64 * lane, 8)
    }

    fn stack_free_packets(&self) {
        // 0 ends a stack, so the pointer to packet 0 carries a tag.
        let pointer_to = |index| if index == 0 { self.count.next_power_of_two() } else { index };
        for index in 0..self.count {
            let next = index.checked_sub(1).map_or(0, pointer_to);
            self.word(HEADERS + index * HEADER_SIZE).store(next, Ordering::Relaxed);
        }
        self.word(FREE_STACK).store(pointer_to(self.count - 1), Ordering::Release);
    }

    pub fn has_requests(&self) -> bool {
        self.word(READY_STACK).load(Ordering::Acquire) != 0
    }

    /// The requests that are waiting now.
    pub fn take_requests(&self) -> Vec<Request> {
        let mut pointer = self.word(READY_STACK).swap(0, Ordering::AcqRel);
        let next = move || {
            let index = pointer % self.count.next_power_of_two();
            if pointer == 0 || index >= self.count {
                return None;
            }
            let header = HEADERS + index * HEADER_SIZE;
            let callers = self.word(header + LANES).load(Ordering::Relaxed);
            let service = self.memory.atomic::<AtomicU32>(header + SERVICE).load(Ordering::Relaxed);
            let read = |lane| {
                let words = self.lane_words(index, lane);
                (lane, std::array::from_fn(|word| words[word].load(Ordering::Relaxed)))
            };
            let lanes = (0..64).filter(|lane| callers >> lane & 1 != 0).map(read).collect();
            pointer = self.word(header).load(Ordering::Relaxed);
            Some(Request { index, service, lanes })
        };
        // A kernel can write anything here, so the walk is bounded.
        std::iter::from_fn(next).take(self.count as usize).collect()
    }

    /// Gives each lane its first word, and lets the wave go on.
    pub fn reply(&self, Request { index, lanes, .. }: &Request) {
        for (lane, words) in lanes {
            self.lane_words(*index, *lane)[0].store(words[0], Ordering::Relaxed);
        }
        self.memory
            .atomic::<AtomicU32>(HEADERS + index * HEADER_SIZE + READY_FLAG)
            .store(0, Ordering::Release);
    }
}

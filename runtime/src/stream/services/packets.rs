//! The buffer through which waves call the host. Its layout is that of ROCclr's `HostcallBuffer`, which the device library
//! shares. A wave takes a packet from one stack, puts it on another, waits for the answer and gives the packet back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use crate::base::Result;
use crate::base::sync::Lock;
use crate::driver::{Allocation, Kind, Vm};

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

pub(super) struct Packets {
    memory: Allocation,
    count: u64,
    /// How often all packets have been freed. The host holds this while it reads or writes one.
    round: Lock<u64>,
}

/// A copy of a packet, which may be kept for any time.
pub(super) struct Request {
    index: u64,
    pub round: u64,
    pub service: u32,
    /// Each lane that calls, with its words.
    pub lanes: Vec<(u64, [u64; 8])>,
}

impl Packets {
    pub fn new(vm: &Arc<Vm>, doorbell: u64) -> Result<Self> {
        // A wave takes a packet without checking that there is one, so each that the GPU can hold needs its own.
        let count = u64::from(vm.gpu.compute_units * vm.gpu.simds_per_cu * vm.gpu.waves_per_simd);
        let payloads = HEADERS + count * HEADER_SIZE;
        let memory =
            Allocation::internal(vm, Kind::Host, payloads + count * PAYLOAD_SIZE, "the hostcall buffer")?;
        let base = memory.address();
        let words = [base + HEADERS, base + payloads, doorbell, 0, 0, count.next_power_of_two() - 1];
        memory.store(0, bytemuck::must_cast_slice(&words));
        let packets = Self { memory, count, round: Lock::default() };
        packets.free_all();
        Ok(packets)
    }

    pub fn address(&self) -> u64 {
        self.memory.address()
    }

    fn word(&self, offset: u64) -> &AtomicU64 {
        self.memory.atomic(offset)
    }

    fn lane_words(&self, index: u64, lane: u64) -> &[AtomicU64] {
        self.memory.atomics(HEADERS + self.count * HEADER_SIZE + index * PAYLOAD_SIZE + 64 * lane, 8)
    }

    /// Puts every packet on the free stack, and voids the requests that have been taken. No wave may be running.
    pub fn free_all(&self) {
        let mut round = self.round.lock();
        *round += 1;
        // 0 ends a stack, so the pointer to packet 0 carries a tag.
        let pointer_to = |index| if index == 0 { self.count.next_power_of_two() } else { index };
        for index in 0..self.count {
            let next = index.checked_sub(1).map_or(0, pointer_to);
            self.word(HEADERS + index * HEADER_SIZE).store(next, Ordering::Relaxed);
        }
        self.word(READY_STACK).store(0, Ordering::Relaxed);
        self.word(FREE_STACK).store(pointer_to(self.count - 1), Ordering::Release);
    }

    pub fn has_requests(&self) -> bool {
        self.word(READY_STACK).load(Ordering::Acquire) != 0
    }

    /// The requests that are waiting now. They end early if all packets are freed.
    pub fn take_requests(&self) -> impl Iterator<Item = Request> {
        let (round, mut pointer) = {
            let round = self.round.lock();
            (*round, self.word(READY_STACK).swap(0, Ordering::AcqRel))
        };
        let next = move || {
            let (current, index) = (self.round.lock(), pointer % self.count.next_power_of_two());
            if *current != round || pointer == 0 || index >= self.count {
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
            Some(Request { index, round, service, lanes })
        };
        // A kernel can write anything here, so the walk is bounded.
        std::iter::from_fn(next).take(self.count as usize)
    }

    /// Gives each lane its first word, and lets the wave go on.
    pub fn reply(&self, Request { index, round, lanes, .. }: &Request) {
        let current = self.round.lock();
        if *current == *round {
            lanes.iter().for_each(|(lane, words)| {
                self.lane_words(*index, *lane)[0].store(words[0], Ordering::Relaxed)
            });
            self.memory
                .atomic::<AtomicU32>(HEADERS + index * HEADER_SIZE + READY_FLAG)
                .store(0, Ordering::Release);
        }
    }
}

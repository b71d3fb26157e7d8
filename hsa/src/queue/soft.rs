//! The memory of a queue whose packets the host reads.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU16, AtomicU64};

use aqlrt::bytemuck;
use aqlrt::hsa::{Grain, RawMemory};
use aqlrt::kfd_sys::aql::{HSA_PACKET_TYPE_INVALID, PACKET_SIZE, RawPacket};
use aqlrt::kfd_sys::firmware::amd_queue_t;

use super::{READ, WRITE};
use crate::ffi::Address;
use crate::runtime::Runtime;
use crate::status::Result;

pub struct SoftQueue {
    descriptor: RawMemory,
    ring: RawMemory,
    size: u64,
}

impl SoftQueue {
    /// `ring` is memory that the CPU maps, with room for as many packets as the fields say.
    pub fn new(runtime: &Runtime, mut fields: amd_queue_t, ring: RawMemory) -> Result<Self> {
        let size = u64::from(fields.hsa_queue.size);
        assert!(ring.is_host_mapped() && size * PACKET_SIZE <= ring.size());
        fields.hsa_queue.base_address = ring.address();
        let heap = runtime.host_heap(&runtime.agents[0], Grain::Uncached, true)?;
        let mut descriptor = heap.allocate(size_of_val(&fields) as u64)?;
        descriptor.bytes_mut()?[..size_of_val(&fields)].copy_from_slice(bytemuck::bytes_of(&fields));
        let queue = Self { descriptor, ring, size };
        (0..size).for_each(|index| queue.header(index).store(HSA_PACKET_TYPE_INVALID.into(), Release));
        Ok(queue)
    }

    pub fn handle(&self) -> Address {
        self.descriptor.address()
    }

    fn slot(&self, index: u64) -> *mut RawPacket {
        (self.ring.address() + index % self.size * PACKET_SIZE) as _
    }

    fn header(&self, index: u64) -> &AtomicU16 {
        // SAFETY: the slot is in the ring, and HSA has everyone use headers atomically.
        unsafe { AtomicU16::from_ptr(self.slot(index).cast()) }
    }

    fn index(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the descriptor is mapped, and everyone uses the indices atomically.
        unsafe { AtomicU64::from_ptr((self.handle() as usize + offset) as _) }
    }

    /// Gives `consume` the oldest packet and its index, and then frees its slot. It says whether one was published.
    /// One thread at a time may call it.
    pub fn take(&self, consume: impl FnOnce(*const RawPacket, u64)) -> bool {
        let index = self.index(READ).load(Acquire);
        let is_published = index < self.index(WRITE).load(Acquire)
            && self.header(index).load(Acquire) as u8 != HSA_PACKET_TYPE_INVALID;
        if is_published {
            consume(self.slot(index), index);
            self.header(index).store(HSA_PACKET_TYPE_INVALID.into(), Release);
            self.index(READ).store(index + 1, Release);
        }
        is_published
    }
}

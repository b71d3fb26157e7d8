//! A stream's AQL queue and its ring of kernel arguments.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use aqlrt_loader::KernargLayout;
use kfd_sys::aql::*;

use super::engine::{Commands, Engine};
use super::order::Order;
use super::timeline::Cursor;
use crate::builtin::Builtin;
use crate::context::Context;
use crate::driver::{Allocation, Kind, Purpose};
use crate::queue::{Client, ComputeQueue};
use crate::{LaunchError, QueueOptions, Result};

/// Kernargs start on a cache line, which also gives the 16 bytes of alignment that all need.
const KERNARG_ALIGNMENT: u64 = 64;
/// The most kernargs that a launch on credit has: the hidden arguments and as many bytes again.
const CREDITED_KERNARGS: u64 = 512;
const BLIT_GROUP_SIZE: u64 = 64;

/// The engine of a stream that launches kernels. Its copies and fills are kernels too.
pub struct Compute {
    // Before the kernargs, so that it stops before they are freed.
    pub(super) queue: ComputeQueue,
    /// The address of the queue's `amd_queue_t`.
    pub(super) descriptor: u64,
    kernargs: Allocation,
    builtin: Builtin,
    blit_groups: u64,
    next: Cursor,
    /// The first packet index whose slot was not free when the read index was last read.
    ring_limit: u64,
    /// The scratch for each wave that has been set aside.
    wave_scratch: u64,
    /// How many small launches are known to fit in every ring, so that each need not work that out.
    credit: u64,
}

/// The first word of a packet that waits for all earlier ones of its queue.
#[inline]
fn header(packet_type: u8, acquire: Scope, release: Scope) -> u64 {
    Header { packet_type, barrier: true, acquire, release }.bits().into()
}

impl Compute {
    pub(crate) fn new(context: &Context, client: &Arc<dyn Client>, options: &QueueOptions) -> Result<Self> {
        Self::with_rings(context, client, options, 4096, 1 << 20)
    }

    /// For a stream that runs mostly copies.
    pub(crate) fn small(context: &Context, client: &Arc<dyn Client>, options: &QueueOptions) -> Result<Self> {
        Self::with_rings(context, client, options, 256, 1 << 16)
    }

    fn with_rings(
        context: &Context,
        client: &Arc<dyn Client>,
        options: &QueueOptions,
        packets: u32,
        kernarg_bytes: u64,
    ) -> Result<Self> {
        let vm = &context.vm;
        let queue = ComputeQueue::new(vm, &context.monitor, client, packets, options)?;
        Ok(Self {
            descriptor: queue.descriptor(),
            kernargs: Allocation::new(
                vm,
                Kind::Host,
                kernarg_bytes,
                Purpose::Internal("a stream's kernel arguments"),
            )?,
            queue,
            builtin: context.builtin,
            blit_groups: u64::from(vm.gpu.compute_units) * 16,
            next: Cursor::default(),
            ring_limit: packets.into(),
            wave_scratch: 0,
            credit: 0,
        })
    }

    /// The largest kernarg segment that always finds room.
    #[inline]
    pub(super) fn kernarg_limit(&self) -> usize {
        self.kernargs.size() as usize / 4
    }

    #[inline]
    pub(super) fn has_scratch(&self, wave_bytes: u64) -> bool {
        wave_bytes <= self.wave_scratch
    }

    pub(super) fn reserve_scratch(&mut self, wave_bytes: u64) -> Result<(), LaunchError> {
        if !self.has_scratch(wave_bytes) {
            self.queue.reserve_scratch(wave_bytes)?;
            self.wave_scratch = wave_bytes;
        }
        Ok(())
    }

    /// Where a segment would start. One that would cross the ring's end starts at its beginning.
    #[inline]
    fn kernarg_start(&self, size: usize, alignment: usize) -> u64 {
        let round_up = |position: u64, multiple: u64| (position + multiple - 1) & !(multiple - 1);
        let capacity = self.kernargs.size();
        let start = round_up(self.next.kernargs, KERNARG_ALIGNMENT.max(alignment as u64));
        if (start & (capacity - 1)) + size as u64 > capacity { round_up(start, capacity) } else { start }
    }

    /// How many more packets fit. A submission takes at most half the ring, so that the GPU can work on
    /// one half while the other is written; and a slot is kept until its submission has finished.
    #[inline]
    pub(super) fn free_packets(&mut self, order: &Order) -> u64 {
        // Whoever asks is about to take room that the credit counts on.
        self.credit = 0;
        let ring = self.queue.ring();
        if self.next.packets + 1 >= self.ring_limit {
            self.ring_limit = ring.limit();
        }
        let size = ring.slots.len() as u64;
        self.ring_limit.min(order.freed.packets + size).min(order.open_start() + size / 2) - self.next.packets
    }

    #[inline]
    pub(super) fn has_room_for(&mut self, order: &Order, size: usize, alignment: usize) -> bool {
        self.free_packets(order) > 0
            && self.kernarg_start(size, alignment) + size as u64
                <= order.freed.kernargs + self.kernargs.size()
    }

    /// Whether a kernel's segments are small enough for a launch on credit.
    pub(crate) fn can_credit(layout: &KernargLayout) -> bool {
        layout.size() as u64 <= CREDITED_KERNARGS && layout.alignment() as u64 <= KERNARG_ALIGNMENT
    }

    /// Counts the launches that fit before any ring is full, or that of the kernargs wraps.
    pub(super) fn grant_credit(&mut self, order: &Order) {
        let (capacity, start) =
            (self.kernargs.size(), self.next.kernargs.next_multiple_of(KERNARG_ALIGNMENT));
        let bytes =
            (capacity - start % capacity).min((order.freed.kernargs + capacity).saturating_sub(start));
        // The open submission is yet to take its signal.
        self.credit = self.free_packets(order).min(order.free_signals() - 1).min(bytes / CREDITED_KERNARGS);
    }

    #[inline(always)]
    pub(super) fn take_credit(&mut self, order: &Order) -> bool {
        let has_credit = self.credit > 0 && !order.timeline.is_named(order.open);
        self.credit -= u64::from(has_credit);
        has_credit
    }

    #[inline(always)]
    pub(super) fn take_credited_kernargs(&mut self, size: usize) -> (u64, &mut [u8]) {
        self.take_kernargs_at((self.next.kernargs + KERNARG_ALIGNMENT - 1) & !(KERNARG_ALIGNMENT - 1), size)
    }

    /// The address and bytes of a segment for which there is room. No unfinished launch uses them.
    #[inline]
    pub(super) fn take_kernargs(&mut self, size: usize, alignment: usize) -> (u64, &mut [u8]) {
        self.take_kernargs_at(self.kernarg_start(size, alignment), size)
    }

    #[inline(always)]
    fn take_kernargs_at(&mut self, start: u64, size: usize) -> (u64, &mut [u8]) {
        self.next.kernargs = start + size as u64;
        let offset = start & (self.kernargs.size() - 1);
        (self.kernargs.address() + offset, self.kernargs.part_mut(offset, size))
    }

    /// Writes packets, which the GPU does not see until they are submitted.
    #[inline]
    pub(super) fn push(&mut self, packet: &RawPacket) {
        self.queue.ring().write(self.next.packets, packet);
        self.next.packets += 1;
    }

    /// Writes a dispatch whose header is 0. It gets the acquire fence that `order` has gathered.
    #[inline(always)]
    pub(super) fn push_dispatch(&mut self, order: &mut Order, mut packet: RawPacket) {
        let acquire = std::mem::replace(&mut order.acquire, Scope::Agent);
        packet[0] |= header(HSA_PACKET_TYPE_KERNEL_DISPATCH, acquire, Scope::Agent);
        self.push(&packet);
    }

    /// As [`Self::push_dispatch`] for each, with the ring's addresses kept in registers.
    pub(super) fn push_dispatches(&mut self, order: &mut Order, packets: &[RawPacket]) {
        let Some((first, rest)) = packets.split_first() else { return };
        self.push_dispatch(order, *first);
        let (ring, header) =
            (*self.queue.ring(), header(HSA_PACKET_TYPE_KERNEL_DISPATCH, Scope::Agent, Scope::Agent));
        for (index, mut packet) in (self.next.packets..).zip(rest.iter().copied()) {
            packet[0] |= header;
            ring.write(index, &packet);
        }
        self.next.packets += rest.len() as u64;
    }

    /// Gives the last packet of the open submission a signal and a fence. The GPU has not been told of that
    /// packet, so it can still be changed.
    #[inline]
    fn end_with(&mut self, order: &Order, signal: u64, release: Scope) {
        if !self.is_open(order) {
            self.push_wait(0);
        }
        let last = self.queue.ring().slot(self.next.packets - 1);
        last[7].store(signal, Ordering::Relaxed);
        if release == Scope::System {
            let release = |release| header(0, Scope::None, release) ^ header(0, Scope::None, Scope::None);
            let first_word = last[0].load(Ordering::Relaxed);
            last[0].store(first_word & !release(Scope::Agent) | release(Scope::System), Ordering::Release);
        }
    }

    /// Runs one of the kernels of `blit.c` over all the bytes.
    fn push_blit(&mut self, order: &mut Order, kernel_object: u64, [to, from, bytes]: [u64; 3]) -> u64 {
        let items = bytes.div_ceil(16 * BLIT_GROUP_SIZE).min(self.blit_groups) * BLIT_GROUP_SIZE;
        let arguments = [to, from, bytes, items];
        let (kernarg_address, segment) = self.take_kernargs(size_of_val(&arguments), 1);
        segment.copy_from_slice(bytemuck::bytes_of(&arguments));
        let packet = hsa_kernel_dispatch_packet_t {
            setup: 1,
            workgroup_size_x: BLIT_GROUP_SIZE as u16,
            workgroup_size_y: 1,
            workgroup_size_z: 1,
            grid_size_x: items as u32,
            grid_size_y: 1,
            grid_size_z: 1,
            kernel_object,
            kernarg_address,
            ..Default::default()
        };
        self.push_dispatch(order, bytemuck::must_cast(packet));
        bytes
    }
}

impl Engine for Compute {}

impl Commands for Compute {
    fn has_room(&mut self, order: &Order) -> bool {
        self.free_packets(order) > 1 && self.has_room_for(order, KERNARG_ALIGNMENT as usize, 1)
    }

    #[inline]
    fn is_open(&self, order: &Order) -> bool {
        self.next.packets != order.open_start()
    }

    fn bypasses_cache(&self) -> bool {
        false
    }

    fn push_wait(&mut self, signal: u64) {
        self.push(&[header(HSA_PACKET_TYPE_BARRIER_AND, Scope::None, Scope::None), signal, 0, 0, 0, 0, 0, 0]);
    }

    fn push_copy(&mut self, order: &mut Order, destination: u64, source: u64, bytes: u64) -> u64 {
        self.push_blit(order, self.builtin.copy, [destination, source, bytes])
    }

    fn push_fill(&mut self, order: &mut Order, destination: u64, word: u32, bytes: u64) -> u64 {
        self.push_blit(order, self.builtin.fill, [destination, word.into(), bytes])
    }

    fn push_completion(&mut self, order: &Order, signal: u64, _: i64) {
        self.end_with(order, signal, Scope::System);
        self.push_wait(0);
    }

    #[inline]
    fn submit(&mut self, order: &mut Order) {
        self.end_with(order, order.signal(), order.release);
        order.close(self.next);
        self.queue.ring().publish(self.next.packets);
    }
}

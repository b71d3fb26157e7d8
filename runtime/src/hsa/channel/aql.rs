//! Writes work as AQL packets, with a ring of kernel arguments beside them. Copies and fills become kernels.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use kfd_sys::aql::*;
use kfd_sys::firmware::amd_signal_t;
use kfd_sys::{GfxVersion, pm4};

use super::work::{Command, KERNARG_ALIGNMENT, MAX_KERNARGS, MAX_STEPS, Work};
use super::{Blit, Cursor, DEPTH, Footprint, prefetch};
use crate::base::Result;
use crate::driver::{Allocation, Kind, Vm};
use crate::hsa::builtin::Builtin;
use crate::hsa::queue::{AqlQueue, HardwareQueue, QueueList, QueueSetup};

const RING_PACKETS: u64 = 2 * MAX_STEPS;
const KERNARG_BYTES: u64 = 4 * MAX_KERNARGS as u64;
/// The packets that are kept free for starting a lap of the kernargs, for ending a submission that has no packet, and
/// for an alarm after it.
const SPARE_PACKETS: u64 = 3;
/// The cache lines that a few arguments and the block of hidden ones take.
const USUAL_KERNARG_LINES: u64 = 5;
/// The kernargs that a lap has at least. Starting one makes the GPU drop what it has cached, which must stay rare.
const SHORTEST_LAP: u64 = 64 << 10;
/// The signals of alarms lie behind the kernargs. Each serves again only when its alarm has long been passed.
const ALARM_SIGNALS: u64 = 2 * DEPTH as u64;
const SIGNAL_BYTES: u64 = size_of::<amd_signal_t>() as u64;

pub(super) struct AqlWriter {
    // Before the kernargs, so that it stops before they are freed.
    pub(super) queue: AqlQueue,
    kernargs: Allocation,
    alarm: amd_signal_t,
    alarms_made: u64,
    builtin: Builtin,
    forced_acquire: ForcedAcquire,
    pub(super) next: Cursor,
    /// Where the room ended when that was last worked out.
    limit: Cursor,
    /// The position at which the kernargs next start over.
    lap_end: u64,
}

/// The bits that every dispatch's header loses and gains.
#[derive(Clone, Copy, Default)]
struct ForcedAcquire {
    cleared: u64,
    set: u64,
}

impl ForcedAcquire {
    /// Until Linux 6.12.21, gfx12 cached all host memory, so a launch could see the kernargs of an earlier one. Like
    /// the `VirtualGPU` of AMD's clr, this acquires at system scope there whatever the version.
    fn for_gpu(gfx: GfxVersion) -> Self {
        let acquire = |scope| header(0, scope, Scope::None) ^ header(0, Scope::None, Scope::None);
        match (gfx.major, gfx.minor) {
            (12, 0) => Self { cleared: acquire(Scope::Agent), set: acquire(Scope::System) },
            _ => Self::default(),
        }
    }

    #[inline(always)]
    fn apply(self, mut packet: RawPacket) -> RawPacket {
        packet[0] = packet[0] & !self.cleared | self.set;
        packet
    }
}

/// The first word of a packet that waits for all earlier ones of its queue.
#[inline]
fn header(packet_type: u8, acquire: Scope, release: Scope) -> u64 {
    Header { packet_type, barrier: true, acquire, release }.bits().into()
}

/// Gives a dispatch whose header is 0 the one that it has in a submission.
#[inline(always)]
pub(crate) fn in_order(mut packet: RawPacket, acquire: Scope) -> RawPacket {
    packet[0] |= header(HSA_PACKET_TYPE_KERNEL_DISPATCH, acquire, Scope::Agent);
    packet
}

/// Changes the fence before a dispatch that has its header.
#[inline]
pub(super) fn acquiring(mut packet: RawPacket, acquire: Scope) -> RawPacket {
    packet[0] &= !u64::from(u16::MAX);
    in_order(packet, acquire)
}

impl AqlWriter {
    pub(super) fn new(
        vm: &Arc<Vm>,
        list: &Arc<QueueList>,
        setup: &QueueSetup,
        builtin: Builtin,
    ) -> Result<Self> {
        // As with HIP, every queue stamps the signals that it completes, so that any fence can be timed.
        let setup = QueueSetup { profiling: true, is_pooled: true, ..setup.clone() };
        let queue = AqlQueue::new(vm, list, RING_PACKETS as u32, &setup)?;
        let bytes = KERNARG_BYTES + ALARM_SIGNALS * SIGNAL_BYTES;
        Ok(Self {
            kernargs: Allocation::internal(vm, Kind::Host, bytes, "a queue's kernel arguments")?,
            alarm: amd_signal_t { value: 1, ..list.monitor.events.service.signal() },
            alarms_made: 0,
            queue,
            builtin,
            forced_acquire: ForcedAcquire::for_gpu(vm.gpu.gfx),
            next: Cursor::default(),
            limit: Cursor::default(),
            lap_end: KERNARG_BYTES,
        })
    }

    /// Everything before `freed` belongs to submissions that have completed. Until then a packet keeps its slot,
    /// since its kernel may read it.
    pub(super) fn free_up_to(&mut self, freed: Cursor) {
        let packets = self.queue.ring().limit().min(freed.packets + RING_PACKETS);
        self.limit = Cursor { packets, kernargs: freed.kernargs + KERNARG_BYTES };
    }

    /// Where a segment would start. One that would cross the ring's end starts at its beginning.
    fn kernarg_start(&self, size: usize, alignment: usize) -> u64 {
        let start = self.next.kernargs.next_multiple_of(alignment as u64);
        if start + size as u64 > self.lap_end { self.lap_end } else { start }
    }

    /// Whether so many steps can join the submission that starts at `open`.
    #[inline(always)]
    fn has_slots(&self, open: Cursor, steps: u64) -> bool {
        let written = self.next.packets - open.packets;
        (written == 0 || written + steps <= MAX_STEPS)
            && self.next.packets + steps + SPARE_PACKETS <= self.limit.packets
    }

    pub(super) fn has_room(&self, open: Cursor, Footprint { steps, kernargs, alignment }: Footprint) -> bool {
        self.has_slots(open, steps)
            && self.kernarg_start(kernargs, alignment) + kernargs as u64 <= self.limit.kernargs
    }

    /// Whether it has room, and the segment can start right where the last one ended.
    #[inline(always)]
    pub(super) fn is_ready_for(
        &self,
        open: Cursor,
        Footprint { steps, kernargs, alignment }: Footprint,
    ) -> bool {
        let end = self.next.kernargs + kernargs as u64;
        self.has_slots(open, steps)
            && self.next.kernargs & (alignment as u64 - 1) == 0
            && end <= self.limit.kernargs
            && end <= self.lap_end
    }

    /// Moves on to where a segment for which there is room has to start.
    pub(super) fn move_to_segment(&mut self, size: usize, alignment: usize) {
        self.next.kernargs = self.kernarg_start(size, alignment);
        if self.next.kernargs + size as u64 > self.lap_end {
            self.start_lap();
        }
    }

    /// Like the `VirtualGPU` of AMD's clr, this reuses kernargs only after a barrier that invalidates the GPU's caches.
    fn start_lap(&mut self) {
        (self.next.kernargs, self.lap_end) = (self.lap_end, self.lap_end + KERNARG_BYTES);
        self.push_acquire();
    }

    #[inline(always)]
    pub(super) fn is_far_into_lap(&self) -> bool {
        self.next.kernargs + (KERNARG_BYTES - SHORTEST_LAP) >= self.lap_end
    }

    /// Starts a lap early, while no launch is unfinished, and gives its position.
    pub(super) fn rewind(&mut self) -> u64 {
        self.start_lap();
        self.limit.kernargs = self.lap_end;
        self.next.kernargs
    }

    /// The address and bytes of the segment that it is ready for, and their queue. No unfinished launch uses them.
    #[inline(always)]
    pub fn take_kernargs(&mut self, size: usize) -> (u64, &mut [u8], &HardwareQueue) {
        let offset = self.next.kernargs % KERNARG_BYTES;
        self.next.kernargs += size.next_multiple_of(KERNARG_ALIGNMENT) as u64;
        (
            self.kernargs.address() + offset,
            &mut self.kernargs.bytes_mut()[offset as usize..offset as usize + size],
            &self.queue.owned.shared,
        )
    }

    /// Writes a dispatch for which there is room. The GPU does not see it until it is published.
    #[inline(always)]
    pub fn push(&mut self, packet: &RawPacket) {
        self.put(&self.forced_acquire.apply(*packet));
    }

    #[inline(always)]
    fn put(&mut self, packet: &RawPacket) {
        self.queue.ring().write(self.next.packets, packet);
        self.next.packets += 1;
    }

    /// As [`Self::push`] for each, with the ring's addresses kept in registers.
    pub fn push_all(&mut self, packets: &[RawPacket]) {
        let (ring, forced) = (*self.queue.ring(), self.forced_acquire);
        (self.next.packets..)
            .zip(packets)
            .for_each(|(index, packet)| ring.write(index, &forced.apply(*packet)));
        self.next.packets += packets.len() as u64;
    }

    /// Holds later packets back until up to five signals are 0.
    pub(super) fn push_barrier(&mut self, signals: &[u64]) {
        let mut packet = [header(HSA_PACKET_TYPE_BARRIER_AND, Scope::None, Scope::None), 0, 0, 0, 0, 0, 0, 0];
        packet[1..][..signals.len()].copy_from_slice(signals);
        self.put(&packet);
    }

    fn push_acquire(&mut self) {
        self.put(&[header(HSA_PACKET_TYPE_BARRIER_AND, Scope::System, Scope::None), 0, 0, 0, 0, 0, 0, 0]);
    }

    pub(super) fn write(&mut self, work: &Work) {
        self.move_to_segment(work.kernarg_room(), work.kernarg_alignment);
        let first = self.next.packets;
        let (base, kernargs, queue) = self.take_kernargs(work.kernargs.len());
        kernargs.copy_from_slice(&work.kernargs);
        for command in &work.commands {
            if let Command::Launch { offset, queue_fields, .. } = *command {
                queue_fields.fill(&mut kernargs[offset..], queue);
            }
        }
        for (offset, bounds) in &work.bounds {
            bounds.publish(self.kernargs.vm.driver.port(), base + *offset as u64, false);
        }
        for command in &work.commands {
            match *command {
                Command::Dispatch(packet) => self.push(&packet),
                Command::Launch { packet, offset, .. } => {
                    let (dispatch, kernarg_address) = (bytemuck::must_cast(packet), base + offset as u64);
                    self.push(&bytemuck::must_cast(hsa_kernel_dispatch_packet_t {
                        kernarg_address,
                        ..dispatch
                    }));
                }
                Command::Copy(_) | Command::Fill { .. } => {
                    let blit = Blit::new(&self.builtin, *command);
                    let (address, segment, _) = self.take_kernargs(Blit::KERNARG_BYTES);
                    let packet = blit.write(address, segment);
                    self.push(&in_order(packet, work.acquire));
                }
                Command::Acquire => self.push_acquire(),
                Command::InvalidateCode => {
                    // The vendor packet has no barrier bit, so a barrier packet goes first.
                    self.push_barrier(&[]);
                    let words = pm4::invalidate_code_caches(self.queue.owned.shared.vm.gpu.gfx).len() as u32;
                    self.put(&pm4::indirect_buffer_packet(self.builtin.invalidation, words, 0));
                }
                Command::Await(signal) => self.push_barrier(&[signal]),
                // The packet that completes a signal gives it both time stamps.
                Command::Start(_) => {}
                Command::Complete { signal, .. } => {
                    if self.next.packets == first {
                        self.push_barrier(&[]);
                    }
                    self.end_with(signal, Scope::System);
                    self.push_barrier(&[]);
                }
            }
        }
    }

    /// Writes a packet whose completion makes the monitor look at the queues.
    pub(super) fn push_alarm(&mut self) {
        let offset = KERNARG_BYTES + self.alarms_made % ALARM_SIGNALS * SIGNAL_BYTES;
        self.alarms_made += 1;
        self.kernargs.store(offset, bytemuck::must_cast_ref::<_, [u32; 16]>(&self.alarm));
        self.push_barrier(&[]);
        self.end_with(self.kernargs.address() + offset, Scope::None);
    }

    /// Gives the last packet a signal and a fence. The GPU has not been told of that packet, so it can still be changed.
    #[inline(always)]
    pub(super) fn end_with(&mut self, signal: u64, release: Scope) {
        let last = self.queue.ring().slot(self.next.packets - 1);
        last[7].store(signal, Ordering::Relaxed);
        if release == Scope::System {
            let release = |release| header(0, Scope::None, release) ^ header(0, Scope::None, Scope::None);
            let first_word = last[0].load(Ordering::Relaxed);
            last[0].store(first_word & !release(Scope::Agent) | release(Scope::System), Ordering::Release);
        }
    }

    #[inline(always)]
    pub(super) fn publish(&self) {
        self.queue.ring().publish(self.next.packets);
    }

    /// Fetches the slot that is so many packets ahead, and the next launch's kernargs.
    #[inline(always)]
    pub(super) fn prefetch(&self, packets: u64) {
        prefetch(self.queue.ring().slot(self.next.packets + packets).as_ptr() as u64);
        let segment = self.kernargs.address() + self.next.kernargs % KERNARG_BYTES;
        (0..USUAL_KERNARG_LINES).for_each(|line| prefetch(segment + line * KERNARG_ALIGNMENT as u64));
    }
}

//! A hardware queue with one producer, which carries the submissions of one timeline at a time.
//!
//! Each submission ends by taking a signal from 1 to 0, since a GPU can wait only for 0. Those signals raise no
//! interrupt. Whoever needs one has an alarm put behind the last submission, as HIP does with a marker.

mod aql;
mod blit;
mod progress;
mod sdma;
mod work;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use kfd_sys::aql::Scope;

pub(crate) use self::aql::{AqlWriter, acquiring, in_order};
pub(crate) use self::blit::Blit;
pub(crate) use self::progress::Progress;
use self::sdma::SdmaWriter;
pub(crate) use self::work::{Bounds, Command, KERNARG_ALIGNMENT, MAX_KERNARGS, MAX_STEPS, Work};
use super::builtin::Builtin;
use super::queue::{HardwareQueue, QueueList, QueueSetup};
use super::signal::{SignalPool, SignalSlot};
use crate::base::Result;
use crate::driver::{Effort, Vm};

/// How many submissions a channel can have unfinished.
const DEPTH: usize = 1024;
/// The most signals that one submission waits for on the GPU.
pub(crate) const MAX_WAITS: usize = 256;

/// Starts to bring an address's cache line to this core.
#[inline(always)]
fn prefetch(address: u64) {
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code)]
    // SAFETY: every x86-64 processor has SSE, and a prefetch faults at no address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address as *const i8);
    }
}

/// Which kind of queue a channel is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ChannelKind {
    Aql(QueueSetup),
    Sdma,
}

/// Positions in a channel's two rings. They never wrap.
#[derive(Clone, Copy, Default)]
struct Cursor {
    packets: u64,
    kernargs: u64,
}

/// Where a submission lies in the rings.
#[derive(Clone, Copy, Default)]
struct Stretch {
    start: Cursor,
    packets: u32,
    /// The position of its first launch in a batch or graph, cut to 32 bits.
    first_launch: Option<u32>,
}

/// How much room some work takes.
#[derive(Clone, Copy)]
pub(crate) struct Footprint {
    pub steps: u64,
    pub kernargs: usize,
    pub alignment: usize,
}

impl Footprint {
    pub fn of(work: &Work, waits: usize) -> Self {
        // Each step may be a copy by a kernel, with arguments of its own.
        let kernargs = work.kernargs.len() + (work.steps() as usize + 1) * KERNARG_ALIGNMENT;
        Self { steps: work.steps() + waits as u64, kernargs, alignment: work.kernarg_alignment }
    }
}

/// The signal of each of a channel's submissions, by number modulo the depth. Threads read it without a lock, so it
/// outlives its channel and then serves another.
pub(crate) struct SignalTable {
    addresses: [AtomicU64; DEPTH],
    pool: Arc<SignalPool>,
}

impl SignalTable {
    #[inline(always)]
    fn address(&self, sequence: u64) -> u64 {
        self.addresses[sequence as usize % DEPTH].load(Ordering::Relaxed)
    }

    #[inline(always)]
    fn value(&self, address: u64) -> &std::sync::atomic::AtomicI64 {
        #[allow(unsafe_code)]
        // SAFETY: the table only ever holds addresses from this pool.
        &unsafe { self.pool.fields_at(address) }.value
    }

    #[inline]
    pub fn is_zero(&self, sequence: u64) -> bool {
        #[allow(unsafe_code)]
        // SAFETY: the table only ever holds addresses from this pool.
        unsafe {
            self.pool.is_zero(self.address(sequence))
        }
    }
}

/// What channels are made of on one GPU.
pub(crate) struct Materials {
    pub vm: Arc<Vm>,
    pub queues: Arc<QueueList>,
    pub builtin: Builtin,
    /// Those of users, and those of timelines.
    pub signals: Arc<SignalPool>,
    pub silent_signals: Arc<SignalPool>,
    /// A table for each place that a channel can have.
    pub tables: Box<[OnceLock<Arc<SignalTable>>]>,
}

#[expect(clippy::large_enum_variant, reason = "a launch should not pay for another pointer to follow")]
enum Writer {
    Aql(AqlWriter),
    Sdma(SdmaWriter),
}

pub(crate) struct Channel {
    // Before the signals, so that the queue stops before they are given back.
    writer: Writer,
    pub kind: ChannelKind,
    pub place: usize,
    /// The scratch for each wave that its queue is known to have.
    pub wave_scratch: u64,
    table: Arc<SignalTable>,
    signals: Vec<Arc<SignalSlot>>,
    /// Which of those something else may still be reading.
    is_held: Box<[bool; DEPTH]>,
    stretches: Box<[Stretch; DEPTH]>,
    /// The number of the submission that is being written, where it starts, and the fence that it needs at its end.
    open: u64,
    open_stretch: Stretch,
    release: Scope,
    /// The last submission that is known here to have completed.
    retired: u64,
}

impl Channel {
    pub fn new(materials: &Materials, kind: ChannelKind, place: usize) -> Result<Box<Self>> {
        let Materials { vm, queues, builtin, silent_signals: pool, tables, .. } = materials;
        let take = |_| pool.take(vm, 0, Effort::Queues).map(Arc::new);
        let signals: Vec<_> = (0..DEPTH).map(take).collect::<Result<_>>()?;
        let writer = match &kind {
            ChannelKind::Aql(setup) => Writer::Aql(AqlWriter::new(vm, queues, setup, *builtin)?),
            ChannelKind::Sdma => Writer::Sdma(SdmaWriter::new(vm, queues)?),
        };
        let addresses = std::array::from_fn(|index| signals[index].address().into());
        let table = Arc::clone(
            tables[place].get_or_init(|| Arc::new(SignalTable { addresses, pool: Arc::clone(pool) })),
        );
        for (address, signal) in table.addresses.iter().zip(&signals) {
            address.store(signal.address(), Ordering::Relaxed);
        }
        Ok(Box::new(Self {
            writer,
            kind,
            place,
            wave_scratch: 0,
            table,
            signals,
            is_held: Box::new([false; DEPTH]),
            stretches: Box::new([Stretch::default(); DEPTH]),
            open: 1,
            open_stretch: Stretch::default(),
            release: Scope::Agent,
            retired: 0,
        }))
    }

    pub fn queue(&self) -> &Arc<HardwareQueue> {
        match &self.writer {
            Writer::Aql(aql) => &aql.queue.owned.shared,
            Writer::Sdma(sdma) => &sdma.queue.shared,
        }
    }

    /// Goes over to a timeline whose issued work has all completed, as has the channel's own.
    pub fn start_serving(&mut self, progress: &Progress) {
        (self.retired, self.open) = (progress.issued(), progress.issued() + 1);
    }

    #[inline(always)]
    fn next(&self) -> Cursor {
        match &self.writer {
            Writer::Aql(aql) => aql.next,
            Writer::Sdma(sdma) => Cursor { packets: sdma.written, kernargs: 0 },
        }
    }

    /// The number of the submission that is being written.
    #[inline(always)]
    pub fn open(&self) -> u64 {
        self.open
    }

    /// Whether anything has been written for it.
    #[inline(always)]
    pub fn has_open_part(&self) -> bool {
        self.next().packets != self.open_stretch.start.packets
    }

    #[inline(always)]
    fn fits(&self, Footprint { steps, kernargs, alignment }: Footprint) -> bool {
        self.open <= self.retired + DEPTH as u64
            && match &self.writer {
                Writer::Aql(aql) => {
                    let written = aql.next.packets - self.open_stretch.start.packets;
                    (written == 0 || written + steps <= MAX_STEPS) && aql.has_room(steps, kernargs, alignment)
                }
                Writer::Sdma(sdma) => sdma.has_room(steps),
            }
    }

    /// Whether there is room for some work. If only its own open submission is in the way, it closes that. It never blocks.
    #[inline(always)]
    pub fn make_room(&mut self, progress: &Progress, footprint: Footprint) -> bool {
        self.fits(footprint) || self.retire_until_it_fits(progress, footprint)
    }

    #[cold]
    fn retire_until_it_fits(&mut self, progress: &Progress, footprint: Footprint) -> bool {
        self.retired = progress.catch_up(|sequence| self.table.is_zero(sequence));
        let freed = self.stretch(self.retired + 1).start;
        if let Writer::Aql(aql) = &mut self.writer {
            aql.free_up_to(freed);
        }
        if !self.fits(footprint) && self.has_open_part() {
            self.close(progress);
        }
        self.fits(footprint)
    }

    /// Whether any submission would fit. The engine's read pointer may trail its last signal.
    pub fn is_drained(&mut self, progress: &Progress) -> bool {
        let kernargs = MAX_KERNARGS + (MAX_STEPS as usize + 1) * KERNARG_ALIGNMENT;
        let largest = Footprint {
            steps: MAX_STEPS + MAX_WAITS as u64 + 1,
            kernargs,
            alignment: kfd_sys::PAGE_SIZE as usize,
        };
        !self.has_open_part() && self.retire_until_it_fits(progress, largest) && self.retired + 1 == self.open
    }

    fn stretch(&self, sequence: u64) -> Stretch {
        if sequence < self.open { self.stretches[sequence as usize % DEPTH] } else { self.open_stretch }
    }

    /// For writing dispatches straight into the ring. It gives nothing unless they fit and their scratch and their
    /// signal are ready. It takes no lock.
    #[inline(always)]
    pub fn launcher(
        &mut self,
        progress: &Progress,
        footprint: Footprint,
        wave_scratch: u64,
        (release, position): (Scope, Option<usize>),
    ) -> Option<&mut AqlWriter> {
        if wave_scratch > self.wave_scratch
            || !self.make_room(progress, footprint)
            || self.is_held[self.open as usize % DEPTH]
        {
            return None;
        }
        self.begin(release, position);
        let Writer::Aql(aql) = &mut self.writer else { return None };
        Some(aql)
    }

    #[inline(always)]
    fn begin(&mut self, release: Scope, position: Option<usize>) {
        self.release = self.release.max(release);
        if !self.has_open_part() {
            self.open_stretch.first_launch = position.map(|position| position as u32);
        }
    }

    /// The signal of an unfinished submission. It is not reused for as long as the result lives.
    pub fn hold_signal(&mut self, sequence: u64) -> Arc<SignalSlot> {
        self.is_held[sequence as usize % DEPTH] = true;
        Arc::clone(&self.signals[sequence as usize % DEPTH])
    }

    /// Once there is room, gives the open submission another signal if something still holds its own.
    pub fn renew_signal(&mut self) -> Result<()> {
        let index = self.open as usize % DEPTH;
        if Arc::get_mut(&mut self.signals[index]).is_none() {
            self.signals[index] = Arc::new(self.table.pool.take(&self.queue().vm, 0, Effort::Heaps)?);
            self.table.addresses[index].store(self.signals[index].address(), Ordering::Relaxed);
        }
        self.is_held[index] = false;
        Ok(())
    }

    /// Adds work for which there is room to the open submission, behind waits for some signals to be 0. The `guard` is
    /// one more such signal, which is looked at only after the others.
    pub fn write(&mut self, signals: &[u64], guard: Option<u64>, work: &Work, is_timed: bool) {
        self.begin(work.release, work.first_launch);
        match &mut self.writer {
            Writer::Aql(aql) => {
                signals.chunks(5).chain(guard.as_slice().chunks(1)).for_each(|some| aql.push_barrier(some));
                aql.write(work);
            }
            Writer::Sdma(sdma) => {
                signals.iter().chain(&guard).for_each(|&signal| sdma.push_wait(signal));
                sdma.write(work, is_timed.then(|| self.table.address(self.open)));
            }
        }
    }

    /// Ends the open submission, which may be empty, and rings the doorbell.
    #[inline(always)]
    pub fn close(&mut self, progress: &Progress) {
        let (signal, is_empty) = (self.table.address(self.open), !self.has_open_part());
        self.table.pool.note_set(signal);
        self.table.value(signal).store(1, Ordering::Release);
        progress.issue(self.open);
        match &mut self.writer {
            Writer::Aql(aql) => {
                aql.end_with(is_empty, signal, self.release);
                aql.publish();
                aql.prefetch_next();
                prefetch(self.table.address(self.open + 1));
            }
            Writer::Sdma(sdma) => {
                sdma.end_with(signal);
                sdma.publish();
            }
        }
        let packets = (self.next().packets - self.open_stretch.start.packets) as u32;
        self.stretches[self.open as usize % DEPTH] = Stretch { packets, ..self.open_stretch };
        (self.open, self.open_stretch.start, self.release) = (self.open + 1, self.next(), Scope::Agent);
    }

    /// Has the GPU interrupt once all that was issued has completed. There is room for one alarm behind each
    /// submission, as long as nothing has been written for the next.
    pub fn add_alarm(&mut self) {
        match &mut self.writer {
            Writer::Aql(aql) => {
                aql.push_alarm();
                aql.publish();
            }
            Writer::Sdma(sdma) => {
                sdma.push_alarm();
                sdma.publish();
            }
        }
        self.open_stretch.start = self.next();
    }

    /// The index of the packet at which an unfinished submission stands, and that launch's position in its batch or
    /// graph. The read index tells the packet, but is trusted no further than the signals bear it out.
    pub fn position_in(&self, sequence: u64) -> (u64, Option<usize>) {
        let (Stretch { start, packets, first_launch }, queue) = (self.stretch(sequence), self.queue());
        let passed = queue.read_pointer().saturating_sub(start.packets).min(packets.saturating_sub(1).into());
        let earlier = queue.packets_from(start.packets).take(passed as usize);
        let launches = earlier.filter(|packet| packet.workgroup_size_x != 0).count();
        (start.packets + passed, first_launch.map(|first| first as usize + launches))
    }
}

//! A hardware queue with one producer, which carries the submissions of one timeline at a time.
//!
//! Each submission ends by taking a signal from 1 to 0, since a GPU can wait only for 0. Those signals raise no
//! interrupt. Whoever needs one has an alarm put behind the last submission, as HIP does with a marker.

mod aql;
mod blit;
mod launcher;
mod ledger;
mod progress;
mod sdma;
mod work;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use self::aql::AqlWriter;
pub(crate) use self::aql::in_order;
pub(crate) use self::blit::Blit;
pub(crate) use self::launcher::{Fences, Launcher};
use self::ledger::{Ledger, SignalTable};
pub(crate) use self::progress::Progress;
use self::sdma::SdmaWriter;
pub(crate) use self::work::{
    Bounds, Command, KERNARG_ALIGNMENT, LaunchForm, MAX_KERNARGS, MAX_STEPS, QueueFields, Work,
};
use super::builtin::Builtin;
use super::queue::{HardwareQueue, QueueList, QueueSetup};
use super::signal::{SignalPool, SignalSlot};
use crate::base::Result;
use crate::driver::Vm;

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

/// How much room some work takes.
#[derive(Clone, Copy)]
pub(crate) struct Footprint {
    pub steps: u64,
    pub kernargs: usize,
    pub alignment: usize,
}

impl Footprint {
    pub fn of(work: &Work, waits: usize) -> Self {
        let kernargs = work.kernarg_room();
        Self { steps: work.steps() + waits as u64, kernargs, alignment: work.kernarg_alignment }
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
    /// Whether the GPU has a kernel that may call the host.
    pub needs_hostcall_buffers: AtomicBool,
}

impl Materials {
    /// Gives a hostcall buffer to every channel that exists or is made later. Making them on demand would be too late:
    /// a launch may get its channel long after its caller could have been told of a lack of memory.
    ///
    /// It is called by one thread at a time, until it has succeeded once.
    pub fn provide_hostcall_buffers(&self) -> Result<()> {
        // A channel that is being made either is in the list of queues already, or will see this.
        self.needs_hostcall_buffers.store(true, Ordering::Relaxed);
        let channels = self.queues.watch(|queue| queue.is_pooled() && Arc::ptr_eq(&queue.vm, &self.vm));
        let provided = channels
            .iter()
            .filter_map(Weak::upgrade)
            .try_for_each(|queue| queue.provide_hostcall_buffer(&self.signals));
        provided.inspect_err(|_| self.needs_hostcall_buffers.store(false, Ordering::Relaxed))
    }
}

#[expect(clippy::large_enum_variant, reason = "a launch should not pay for another pointer to follow")]
enum Writer {
    Aql(AqlWriter),
    Sdma(SdmaWriter),
}

pub(crate) struct Channel {
    // Before the ledger, so that the queue stops before its signals are given back.
    writer: Writer,
    pub kind: ChannelKind,
    pub place: usize,
    /// The scratch for each wave that its queue is known to have.
    pub wave_scratch: u64,
    ledger: Ledger,
}

impl Channel {
    pub fn new(materials: &Materials, kind: ChannelKind, place: usize) -> Result<Box<Self>> {
        let Materials { vm, queues, builtin, silent_signals, tables, .. } = materials;
        let ledger = Ledger::new(vm, silent_signals, &tables[place])?;
        let writer = match &kind {
            ChannelKind::Aql(setup) => Writer::Aql(AqlWriter::new(vm, queues, setup, *builtin)?),
            ChannelKind::Sdma => Writer::Sdma(SdmaWriter::new(vm, queues)?),
        };
        let channel = Box::new(Self { writer, kind, place, wave_scratch: 0, ledger });
        if materials.needs_hostcall_buffers.load(Ordering::Relaxed) {
            channel.queue().provide_hostcall_buffer(&materials.signals)?;
        }
        Ok(channel)
    }

    pub fn queue(&self) -> &Arc<HardwareQueue> {
        match &self.writer {
            Writer::Aql(aql) => &aql.queue.owned.shared,
            Writer::Sdma(sdma) => &sdma.queue.shared,
        }
    }

    /// Goes over to a timeline whose issued work has all completed, as has the channel's own.
    pub fn start_serving(&mut self, progress: &Progress) {
        (self.ledger.retired, self.ledger.open) = (progress.issued(), progress.issued() + 1);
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
        self.ledger.open
    }

    /// Whether anything has been written for it.
    #[inline(always)]
    pub fn has_open_part(&self) -> bool {
        self.ledger.has_open_part(self.next())
    }

    fn fits(&self, footprint: Footprint) -> bool {
        self.ledger.has_room()
            && match &self.writer {
                Writer::Aql(aql) => aql.has_room(self.ledger.open_stretch.start, footprint),
                Writer::Sdma(sdma) => sdma.has_room(footprint.steps),
            }
    }

    /// Whether there is room for some work. If only its own open submission is in the way, it closes that. It never blocks.
    pub fn make_room(&mut self, progress: &Progress, footprint: Footprint) -> bool {
        self.fits(footprint) || self.retire_until_it_fits(progress, footprint)
    }

    fn retire_until_it_fits(&mut self, progress: &Progress, footprint: Footprint) -> bool {
        let ledger = &mut self.ledger;
        ledger.retired = progress.catch_up(|sequence| ledger.table.is_zero(sequence));
        if let Writer::Aql(aql) = &mut self.writer {
            aql.free_up_to(ledger.stretch(ledger.retired + 1).start);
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
        !self.has_open_part()
            && self.retire_until_it_fits(progress, largest)
            && self.ledger.retired + 1 == self.open()
    }

    /// The signal of an unfinished submission. It is not reused for as long as the result lives.
    pub fn hold_signal(&mut self, sequence: u64) -> Arc<SignalSlot> {
        self.ledger.hold_signal(sequence)
    }

    /// Once there is room, gives the open submission another signal if something still holds its own.
    pub fn renew_signal(&mut self, vm: &Arc<Vm>) -> Result<()> {
        self.ledger.renew_signal(vm)
    }

    /// Adds work for which there is room to the open submission, behind waits for some signals to be 0. The `guard` is
    /// one more such signal, which is looked at only after the others.
    pub fn write(&mut self, signals: &[u64], guard: Option<u64>, work: &Work, is_timed: bool) {
        self.ledger.begin(self.next(), work.first_launch);
        self.ledger.widen_release(work.release);
        match &mut self.writer {
            Writer::Aql(aql) => {
                signals.chunks(5).chain(guard.as_slice().chunks(1)).for_each(|some| aql.push_barrier(some));
                aql.write(work);
            }
            Writer::Sdma(sdma) => {
                signals.iter().chain(&guard).for_each(|&signal| sdma.push_wait(signal));
                sdma.write(work, is_timed.then(|| self.ledger.table.address(self.ledger.open)));
            }
        }
    }

    /// Ends the open submission, which may be empty, and rings the doorbell.
    pub fn close(&mut self, progress: &Progress) {
        match &mut self.writer {
            Writer::Aql(aql) => {
                if !self.ledger.has_open_part(aql.next) {
                    aql.push_barrier(&[]);
                }
                launcher::close(aql, &mut self.ledger, progress);
            }
            Writer::Sdma(sdma) => {
                sdma.end_with(self.ledger.issue(progress).0);
                sdma.publish();
                self.ledger.advance(self.next());
            }
        }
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
        self.ledger.open_stretch.start = self.next();
    }

    /// The index of the packet at which an unfinished submission stands, and that launch's position in its batch or
    /// graph. The read index tells the packet, but is trusted no further than the signals bear it out.
    pub fn position_in(&self, sequence: u64) -> (u64, Option<usize>) {
        let (stretch, queue) = (self.ledger.stretch(sequence), self.queue());
        let (start, packets) = (stretch.start, stretch.packets);
        let passed = queue.read_pointer().saturating_sub(start.packets).min(packets.saturating_sub(1).into());
        let earlier = queue.packets_from(start.packets).take(passed as usize);
        let launches = earlier.filter(|packet| packet.workgroup_size_x != 0).count();
        (start.packets + passed, stretch.first_launch().map(|first| first + launches))
    }
}

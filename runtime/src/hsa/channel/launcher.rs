//! Writes dispatches straight into a channel's ring. Nothing here takes a lock or allocates.

use kfd_sys::aql::{RawPacket, Scope};

use super::aql::{AqlWriter, acquiring, in_order};
use super::ledger::Ledger;
use super::{Channel, Footprint, Progress, Writer};
use crate::hsa::queue::HardwareQueue;

/// How many submissions ahead the ring's slot and the signal are fetched. The GPU wrote both last, so they are in no
/// cache of the CPU, and memory takes longer to answer than several launches take.
const LOOK_AHEAD: u64 = 4;

/// A channel that is ready for the dispatches that it was asked for.
pub(crate) struct Launcher<'a> {
    writer: &'a mut AqlWriter,
    ledger: &'a mut Ledger,
}

/// The scopes of the fences before and after some work.
#[derive(Clone, Copy)]
pub(crate) struct Fences {
    pub acquire: Scope,
    pub release: Scope,
}

impl Channel {
    /// It gives nothing unless the rings are ready for the dispatches, and their scratch and their signal are.
    #[inline(always)]
    pub fn launcher(
        &mut self,
        progress: &Progress,
        footprint: Footprint,
        wave_scratch: u64,
    ) -> Option<Launcher<'_>> {
        let (Writer::Aql(writer), ledger) = (&mut self.writer, &mut self.ledger) else { return None };
        let can_launch = ledger.is_next(progress)
            && wave_scratch <= self.wave_scratch
            && !ledger.is_signal_held()
            && are_rings_ready(writer, ledger, progress, footprint);
        can_launch.then_some(Launcher { writer, ledger })
    }

    /// Frees room in the rings and moves on to where the kernargs must start. It says whether the rings were not ready
    /// and may be now.
    pub fn get_ready(&mut self, progress: &Progress, footprint: Footprint) -> bool {
        let Writer::Aql(writer) = &self.writer else { return false };
        if are_rings_ready(writer, &self.ledger, progress, footprint) || !self.ledger.is_next(progress) {
            return false;
        }
        if !self.make_room(progress, footprint) || self.ledger.is_signal_held() {
            return false;
        }
        let (Writer::Aql(writer), ledger) = (&mut self.writer, &mut self.ledger) else { return false };
        let is_in_batch = ledger.has_open_part(writer.next);
        if should_rewind(writer, ledger, progress) {
            ledger.open_stretch.start.kernargs = writer.rewind();
        }
        writer.move_to_segment(footprint.kernargs, footprint.alignment);
        // The barrier that starts a lap is not left open, since the launch may yet be refused.
        if !is_in_batch && ledger.has_open_part(writer.next) {
            close(writer, ledger, progress);
        }
        true
    }
}

#[inline(always)]
fn are_rings_ready(writer: &AqlWriter, ledger: &Ledger, progress: &Progress, footprint: Footprint) -> bool {
    ledger.has_room()
        && writer.is_ready_for(ledger.open_stretch.start, footprint)
        && !should_rewind(writer, ledger, progress)
}

/// Once all work has completed, the kernargs start over, as HIP's do. They then stay in the CPU's cache.
#[inline(always)]
fn should_rewind(writer: &AqlWriter, ledger: &Ledger, progress: &Progress) -> bool {
    progress.seen_completed() + 1 == ledger.open
        && writer.is_far_into_lap()
        && !ledger.has_open_part(writer.next)
}

impl Launcher<'_> {
    /// The number of the submission that the dispatches join.
    #[inline(always)]
    pub fn sequence(&self) -> u64 {
        self.ledger.open
    }

    /// Notes the position of the first dispatch in its batch or graph.
    #[inline(always)]
    #[must_use]
    pub fn begin(self, position: Option<u32>) -> Self {
        self.ledger.begin(self.writer.next, position);
        self
    }

    /// The address and bytes of the segment that was asked for, and the queue.
    #[inline(always)]
    pub fn take_kernargs(&mut self, size: usize) -> (u64, &mut [u8], &HardwareQueue) {
        self.writer.take_kernargs(size)
    }

    /// Writes one dispatch, whose header is 0. If it `ends` its submission, the doorbell is rung.
    #[inline(always)]
    pub fn dispatch(self, packet: impl Into<RawPacket>, fences: Fences, ends: bool, progress: &Progress) {
        // As parameters of a function the two are known not to overlap the rings, so their fields are read only once.
        #[inline(never)]
        fn write(
            writer: &mut AqlWriter,
            ledger: &mut Ledger,
            packet: impl Into<RawPacket>,
            fences: Fences,
            ends: bool,
            progress: &Progress,
        ) {
            writer.push(&in_order(packet.into(), fences.acquire));
            writer.prefetch(LOOK_AHEAD);
            ledger.widen_release(fences.release);
            if ends {
                close(writer, ledger, progress);
            }
        }
        write(self.writer, self.ledger, packet, fences, ends, progress);
    }

    /// Writes dispatches that have their headers, of which there is at least one, and rings the doorbell.
    pub fn dispatch_all(self, packets: &[RawPacket], fences: Fences, progress: &Progress) {
        self.writer.push(&acquiring(packets[0], fences.acquire));
        self.writer.push_all(&packets[1..]);
        self.ledger.widen_release(fences.release);
        close(self.writer, self.ledger, progress);
    }
}

/// Ends the open submission, which has a packet, and rings the doorbell.
#[inline(always)]
pub(super) fn close(writer: &mut AqlWriter, ledger: &mut Ledger, progress: &Progress) {
    let (signal, release) = ledger.issue(progress);
    writer.end_with(signal, release);
    ledger.advance(writer.next);
    ledger.prefetch(LOOK_AHEAD);
    writer.publish();
}

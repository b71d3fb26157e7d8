//! The AQL packet processor.
//!
//! It takes the freedoms that HSA gives it, so that a runtime's wrong assumptions show: it fetches far ahead,
//! and runs overlapping dispatches newest first.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use aqlrt_check::Work;
use kfd_sys::aql::PACKET_SIZE;
use kfd_sys::firmware::{
    AMD_QUEUE_PROPERTIES_ENABLE_PROFILING, AMD_QUEUE_PROPERTIES_USE_SCRATCH_ONCE, Stall,
};

use super::descriptor::Descriptor;
use super::dispatch::{self, Prepared};
use super::grid::Grid;
use super::packet::{self, Exception, Kind, Packet};
use super::{Context, Watch, pm4, reclaim};
use crate::hardware::{Stop, require};

const FETCH_AHEAD: usize = 256;
/// How far launches may run ahead of the oldest dispatch that has not completed.
const OVERLAP: usize = 8;
/// What AMD's emulator, rocjitsu, puts in the inactive signal of a queue that has run out of work.
const IDLE_NOTICE: u64 = 0x10;
/// How long after a doorbell the packets that it fell short of are fetched all the same.
const RACE_GRACE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct AqlQueue {
    descriptor: Option<Descriptor>,
    descriptor_is_current: bool,
    mode: Mode,
    has_idled: bool,
    /// With asynchronous reclaim, the index of the last packet that was launched on scratch.
    last_scratch_use: Option<u64>,
    read_index: u64,
    next_fetch: u64,
    /// The index after the last packet that a doorbell has announced.
    announced: u64,
    /// When the last doorbell was seen, and the write index at that time.
    last_doorbell: Option<(Instant, u64)>,
    fetched: VecDeque<Packet>,
    launched: VecDeque<Launched>,
    doorbell_watch: Watch,
    stall_watch: Watch,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Mode {
    #[default]
    Running,
    /// The inactive signal holds this request for scratch.
    WantsScratch(Stall),
    /// A dispatch is running on scratch that was lent for it alone.
    UsesLentScratch,
    /// The lender has been told that the scratch is free.
    ReturnsScratch,
    /// An exception has stopped the queue for good.
    Failed,
}

enum Begun {
    NotYet,
    Running(Arc<Grid>),
    Done,
}

struct Launched {
    packet: Packet,
    /// The dispatch, until the packet completes.
    grid: Option<Arc<Grid>>,
    /// What the checker knows it as.
    work: Option<Arc<Work>>,
    start_tick: u64,
    completed: bool,
}

impl AqlQueue {
    pub fn start(&mut self, context: Context<'_>) -> Result<(), Stop> {
        let ring = context.queue.ring;
        Descriptor::check_fixed_fields(context)?;
        context.check_shared("queue descriptor", context.queue.read_pointer)?;
        context.check_shared("ring", ring.address)?;
        context.check_executable("ring", ring.address)?;
        for slot in 0..ring.bytes / PACKET_SIZE {
            let is_invalid = !packet::is_published(context, slot)?;
            require!(
                is_invalid,
                RingNotInitialised,
                "slot {slot} of the new ring is not marked invalid (packet type 1)"
            );
        }
        let indices = [
            context.pages.load(context.queue.read_pointer)?,
            context.pages.load(context.queue.write_pointer)?,
        ];
        require!(
            indices == [0, 0],
            BadDescriptor,
            "a new queue's read and write indices are {indices:?}, but must be 0"
        );
        Ok(())
    }

    /// The driver has new settings for the queue. If it is `active`, it goes on with a new copy of its
    /// descriptor.
    pub fn update(&mut self, active: bool) {
        self.descriptor_is_current = false;
        self.grids().for_each(|grid| grid.set_active(active));
    }

    /// The queue leaves the hardware.
    pub fn save(&self, context: Context<'_>) -> Result<(), Stop> {
        self.check_descriptor_at_remap(context)?;
        if self.has_live_grid() {
            // The waves stay where they are, but a card would write them here.
            context.pages.word(context.queue.save_area)?;
        }
        self.last_scratch_use.map_or(Ok(()), |index| reclaim::publish_last_use(context, index))
    }

    /// The queue comes onto the hardware, which reads the write index from memory (`kgd_gfx_v9_hqd_load`) and
    /// so finds packets that no doorbell has announced.
    ///
    /// A card would launch them. Here they are fetched and then wait for their doorbell, so that a remap hides
    /// no missing doorbell, and a packet that was not finished is named instead of run.
    pub fn load(&mut self, context: Context<'_>) -> Result<(), Stop> {
        self.check_descriptor_at_remap(context)?;
        self.fetch(context, context.pages.load(context.queue.write_pointer)?).map(drop)
    }

    /// A card resumes its work with whatever the descriptor holds by then. Only a stall gives the runtime a
    /// safe time to change that, since it cannot know when its queue is remapped.
    fn check_descriptor_at_remap(&self, context: Context<'_>) -> Result<(), Stop> {
        let is_working =
            self.read_index < self.next_fetch && matches!(self.mode, Mode::Running | Mode::UsesLentScratch);
        match &self.descriptor {
            Some(descriptor) if is_working && self.descriptor_is_current => {
                Descriptor::check_fixed_fields(context)?;
                descriptor.check_unchanged(context)
            }
            _ => Ok(()),
        }
    }

    /// Whether a dispatch has waves that can run, or is ready to complete.
    pub fn has_live_grid(&self) -> bool {
        self.grids().any(|grid| grid.is_live())
    }

    /// Listens to the doorbell of a queue that is off the hardware, and says whether the queue could move.
    pub fn wants_a_turn(&mut self, context: Context<'_>) -> Result<bool, Stop> {
        self.hear_doorbell(context)?;
        self.recover_lost_doorbell(context)?;
        self.fetch(context, self.announced)?;
        if self.has_live_grid() || self.scratch_protocol_can_go_on(context)? {
            return Ok(true);
        }
        match self.next_to_launch().map(|packet| &packet.kind) {
            Some(Kind::Barrier(condition)) => condition.is_met(context),
            next => Ok(next.is_some()),
        }
    }

    fn grids(&self) -> impl DoubleEndedIterator<Item = &Arc<Grid>> {
        self.launched.iter().filter_map(|launched| launched.grid.as_ref())
    }

    /// Of the dispatches that have had the fewest turns, the newest.
    pub fn next_grid(&self) -> Option<Arc<Grid>> {
        self.grids().rev().filter(|grid| grid.has_work()).min_by_key(|grid| grid.turns()).cloned()
    }

    /// Does all that can be done without waiting, and says whether that was anything.
    pub fn poll(&mut self, context: Context<'_>) -> Result<bool, Stop> {
        let mut progressed = self.hear_doorbell(context)?;
        if self.read_index == self.announced && self.launched.is_empty() && self.mode == Mode::Running {
            self.give_idle_notice(context)?;
            return Ok(self.recover_lost_doorbell(context)? || progressed);
        }
        progressed |= self.fetch(context, self.announced)?;
        progressed |= self.retire(context)?;
        progressed |= self.serve_scratch_protocol(context)?;
        while self.launch_next(context)? {
            progressed = true;
            self.retire(context)?;
        }
        Ok(self.recover_lost_doorbell(context)? || progressed)
    }

    /// A runtime must put up with values that it does not know. One notice shows whether it does, and further ones
    /// would only add interrupts. Without queue exceptions ROCr takes any such value for an error, so none is given.
    fn give_idle_notice(&mut self, context: Context<'_>) -> Result<(), Stop> {
        let is_due = self.read_index > 0 && context.hardware.exceptions_enabled.load(Ordering::Relaxed);
        if is_due && !std::mem::replace(&mut self.has_idled, true) {
            let signal = self.descriptor.as_ref().and_then(|descriptor| descriptor.inactive_signal);
            signal.map_or(Ok(()), |signal| signal.store_if_zero(context, IDLE_NOTICE))?;
        }
        Ok(())
    }

    fn hear_doorbell(&mut self, context: Context<'_>) -> Result<bool, Stop> {
        let Some(value) = context.take_doorbell() else { return Ok(false) };
        let write_index = context.pages.load(context.queue.write_pointer)?;
        require!(
            value < write_index,
            BadDoorbell,
            "queue {} was rung with {value} at write index {write_index}; ring the last packet's index, in 64 bits",
            context.queue.id
        );
        for packet in self.fetched.iter().rev().take_while(|packet| packet.index >= self.announced) {
            packet.check_unchanged(context)?;
            packet.check_kernargs_unchanged(context)?;
        }
        self.announced = self.announced.max(value + 1);
        self.last_doorbell = (self.announced < write_index).then(|| (Instant::now(), write_index));
        Ok(true)
    }

    /// Hardware sees every doorbell write. Polling can miss one that a slower producer's lower value
    /// replaced.
    fn recover_lost_doorbell(&mut self, context: Context<'_>) -> Result<bool, Stop> {
        let Some((_, write_index)) = self.last_doorbell.filter(|(at, _)| at.elapsed() > RACE_GRACE) else {
            return Ok(false);
        };
        let lost = self.announced < write_index
            && !Descriptor::has_single_producer(context)?
            && (self.announced < self.next_fetch
                || self.announced == self.next_fetch && self.can_fetch(context)?);
        if lost {
            self.announced += 1;
            context.hardware.report.count(|counters| counters.unannounced_packets += 1);
        }
        Ok(lost)
    }

    /// The slot of the next packet may still hold the one a lap before it.
    fn can_fetch(&self, context: Context<'_>) -> Result<bool, Stop> {
        Ok(self.fetched.len() < FETCH_AHEAD
            && self.next_fetch - self.read_index < context.queue.ring.bytes / PACKET_SIZE
            && packet::is_published(context, self.next_fetch)?)
    }

    /// Fetches the published packets before index `end`, and says whether there were any.
    fn fetch(&mut self, context: Context<'_>, end: u64) -> Result<bool, Stop> {
        let first = self.next_fetch;
        while self.next_fetch < end && self.mode != Mode::Failed && self.can_fetch(context)? {
            self.fetched.push_back(Packet::fetch(context, self.next_fetch)?);
            self.next_fetch += 1;
        }
        Ok(self.next_fetch > first)
    }

    fn descriptor(&mut self, context: Context<'_>) -> Result<&mut Descriptor, Stop> {
        let descriptor = match self.descriptor.take() {
            Some(descriptor) if self.descriptor_is_current => descriptor,
            stale => Descriptor::copy(context, stale.and_then(|descriptor| descriptor.scratch))?,
        };
        self.descriptor_is_current = true;
        Ok(self.descriptor.insert(descriptor))
    }

    /// The next packet, if it is announced and the packets before it let it start.
    fn next_to_launch(&self) -> Option<&Packet> {
        self.fetched.front().filter(|packet| {
            let may_overlap = !packet.header.barrier && self.launched.len() < OVERLAP;
            self.mode == Mode::Running
                && packet.index < self.announced
                && (self.launched.is_empty() || may_overlap)
        })
    }

    /// Launches the next packet if nothing holds it back.
    fn launch_next(&mut self, context: Context<'_>) -> Result<bool, Stop> {
        let (is_idle, is_ready) = (self.launched.is_empty(), self.next_to_launch().is_some());
        let Some(packet) = self.fetched.pop_front_if(|_| is_ready) else { return Ok(false) };
        let start_tick = context.hardware.clock();
        // A dispatch may preload its arguments, and a barrier acquires only when its wait is over.
        let is_dispatch = matches!(packet.kind, Kind::Dispatch);
        if is_dispatch {
            packet.acquire(context)?;
        }
        let grid = match self.begin(context, &packet, is_idle)? {
            Begun::Running(grid) => Some(grid),
            Begun::Done => None,
            Begun::NotYet => {
                self.fetched.push_front(packet);
                return Ok(false);
            }
        };
        if !is_dispatch {
            packet.acquire(context)?;
        }
        let work = context.hardware.checks.full().and_then(|checker| {
            if let Kind::Barrier(condition) = &packet.kind {
                condition.note_end(context, checker);
            }
            let begin =
                || Some(checker.begin(context.queue.key(), packet.index, packet.header.barrier, None));
            grid.as_ref().map_or_else(begin, |grid| grid.work.clone())
        });
        self.launched.push_back(Launched { packet, grid, work, start_tick, completed: false });
        Ok(true)
    }

    /// Starts a packet's work. The queue `is_idle` if all earlier packets have completed.
    fn begin(&mut self, context: Context<'_>, packet: &Packet, is_idle: bool) -> Result<Begun, Stop> {
        self.descriptor(context)?;
        match &packet.kind {
            Kind::Barrier(condition) => {
                Ok(if condition.is_met(context)? { Begun::Done } else { Begun::NotYet })
            }
            Kind::Pm4 => pm4::run(context, &packet.words).map(|()| Begun::Done),
            Kind::Unsupported(exception) => self.fail(context, packet, *exception).map(|()| Begun::NotYet),
            Kind::Dispatch => {
                let begun = if context.hardware.skips_kernels {
                    Begun::Done
                } else {
                    self.dispatch(context, packet, is_idle)?
                };
                context
                    .hardware
                    .report
                    .count(|counters| counters.dispatches += u64::from(!matches!(begun, Begun::NotYet)));
                Ok(begun)
            }
        }
    }

    fn dispatch(&mut self, context: Context<'_>, packet: &Packet, is_idle: bool) -> Result<Begun, Stop> {
        let descriptor = self.descriptor(context)?;
        descriptor.apply_scratch_limit(packet.index);
        let (is_lent, is_reclaimable) = (descriptor.lends_scratch_once(), descriptor.reclaims_scratch());
        match dispatch::prepare(context, descriptor, packet)? {
            Prepared::Ready(grid) => {
                if grid.uses_scratch() && is_lent {
                    self.mode = Mode::UsesLentScratch;
                }
                if grid.uses_scratch() && is_reclaimable {
                    self.last_scratch_use = Some(packet.index);
                }
                return Ok(Begun::Running(grid));
            }
            // The scratch is about to be replaced, and ROCr looks for the packet at the read index.
            Prepared::NeedsScratch(_) if !is_idle => {}
            Prepared::NeedsScratch(request) => {
                self.mode = Mode::WantsScratch(request);
                let asked = self.set_inactive_signal(context, request)?;
                require!(
                    asked,
                    ScratchUnserved,
                    "queue {} needs scratch and has no inactive signal",
                    context.queue.id
                );
            }
            Prepared::Refused(exception) => self.fail(context, packet, exception)?,
        }
        Ok(Begun::NotYet)
    }

    /// Says whether the queue has an inactive signal.
    fn set_inactive_signal(&mut self, context: Context<'_>, reason: Stall) -> Result<bool, Stop> {
        let signal = self.descriptor(context)?.inactive_signal;
        signal.map_or(Ok(false), |signal| signal.store(context, reason.bits()).map(|()| true))
    }

    fn fail(
        &mut self,
        context: Context<'_>,
        packet: &Packet,
        Exception(code, reason): Exception,
    ) -> Result<(), Stop> {
        self.mode = Mode::Failed;
        require!(
            self.set_inactive_signal(context, reason)? | context.send_exception(1 << (code - 1)),
            SilentHang,
            "packet {} of queue {} raised exception {code}; without RUNTIME_ENABLE or an inactive signal the process is never told",
            packet.index,
            context.queue.id
        );
        Ok(())
    }

    fn inactive_value(&self, context: Context<'_>) -> Result<u64, Stop> {
        let signal = self.descriptor.as_ref().and_then(|descriptor| descriptor.inactive_signal);
        signal.map_or(Ok(0), |signal| signal.value(context))
    }

    fn scratch_protocol_can_go_on(&self, context: Context<'_>) -> Result<bool, Stop> {
        Ok(match self.mode {
            Mode::WantsScratch(_) => self.inactive_value(context)? == 0,
            Mode::UsesLentScratch => self.launched.is_empty(),
            Mode::ReturnsScratch => {
                !Descriptor::has_property(context, AMD_QUEUE_PROPERTIES_USE_SCRATCH_ONCE)?
            }
            Mode::Running | Mode::Failed => false,
        })
    }

    /// The firmware's side of ROCr's `AqlQueue::DynamicQueueEventsHandler`.
    fn serve_scratch_protocol(&mut self, context: Context<'_>) -> Result<bool, Stop> {
        if !self.scratch_protocol_can_go_on(context)? {
            return Ok(false);
        }
        if self.mode == Mode::UsesLentScratch {
            self.mode = Mode::ReturnsScratch;
            self.set_inactive_signal(context, Stall::SCRATCH_RETURNED)?;
        } else {
            (self.mode, self.descriptor_is_current) = (Mode::Running, false);
            self.stall_watch = Watch::default();
        }
        Ok(true)
    }

    /// Frees slots in order, and completes packets in any order.
    ///
    /// HSA would allow freeing a slot before its kernel ends, but cards do not: ROCr's `BlitKernel` reuses
    /// kernel arguments as soon as the read index has passed.
    fn retire(&mut self, context: Context<'_>) -> Result<bool, Stop> {
        let mut progressed = false;
        for launched in self.launched.iter_mut() {
            let finished = launched.grid.as_ref().is_none_or(|grid| grid.is_finished());
            if launched.packet.index == self.read_index && finished {
                launched.packet.free_slot(context)?;
                self.read_index += 1;
                context.pages.word(context.queue.read_pointer)?.store(self.read_index, Ordering::Release);
            }
            if finished && !launched.completed {
                launched.complete(context)?;
                progressed = true;
            }
        }
        while self.launched.pop_front_if(|launched| launched.completed).is_some() {}
        Ok(progressed)
    }

    /// Looks for a doorbell that never came, and a request for scratch that nobody answers.
    pub fn audit(&mut self, context: Context<'_>) -> Result<(), Stop> {
        let (id, index) = (context.queue.id, self.announced);
        let unannounced = self.read_index == index
            && index < context.pages.load(context.queue.write_pointer)?
            && packet::is_published(context, index)?;
        require!(
            !self.doorbell_watch.has_expired(context, unannounced, index),
            MissingDoorbell,
            "packet {index} of queue {id} is published, and no doorbell has announced it"
        );
        let unanswered = match self.mode {
            Mode::WantsScratch(request) => self.inactive_value(context)? == request.bits(),
            mode => mode == Mode::ReturnsScratch,
        };
        require!(
            !self.stall_watch.has_expired(context, unanswered, self.read_index),
            ScratchUnserved,
            "queue {id} raised its inactive signal, and the process has not answered"
        );
        Ok(())
    }
}

impl Launched {
    fn complete(&mut self, context: Context<'_>) -> Result<(), Stop> {
        (self.grid, self.completed) = (None, true);
        self.packet.check_kernargs_unchanged(context)?;
        self.packet.release(context)?;
        if let Some(work) = self.work.take() {
            context.hardware.checks.checker.end(&work, self.packet.completion.map(|signal| signal.handle()));
        }
        let Some(signal) = self.packet.completion else { return Ok(()) };
        if Descriptor::has_property(context, AMD_QUEUE_PROPERTIES_ENABLE_PROFILING)? {
            signal.stamp(context, self.start_tick)?;
        }
        signal.decrement(context)
    }
}

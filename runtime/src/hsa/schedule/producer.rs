//! The one who adds work to a timeline.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::agenda::Agenda;
use super::pool::{Claim, Offer};
use super::{Needs, Point, ScheduleGuard, Station, Submission, Timeline};
use crate::base::{Error, LaunchError, Result};
use crate::hsa::channel::MAX_STEPS;
use crate::hsa::queue::{HardwareQueue, check_wave_scratch};

/// The weight of a backlog at which its producer has to wait. It is what a ring holds.
pub(super) const FULL_BACKLOG: u64 = 2 * MAX_STEPS;

/// Owns a timeline. Dropping it does not block, and the work still runs.
pub(crate) struct Producer(Arc<Timeline>);

/// The scratch that each wave of some work needs, and how to word a refusal.
pub(crate) type ScratchNeed<'a> = (u64, &'a dyn Fn(LaunchError) -> Error);

impl Producer {
    pub fn new(station: &Arc<Station>, needs: Needs) -> Self {
        Self(Timeline::new(station, needs, false))
    }

    /// For work that the caller waits for at once.
    pub fn urgent(station: &Arc<Station>) -> Self {
        Self::new(station, Needs { is_urgent: true, ..Needs::default() })
    }

    #[inline(always)]
    pub fn timeline(&self) -> &Arc<Timeline> {
        &self.0
    }

    pub fn submit(&self, submission: Submission) -> Result<Point> {
        Ok(self.0.at(self.prepare(&submission, None)?.accept(&self.0, submission, true)))
    }

    /// Submits the open batch, and returns the number of the last submission.
    #[inline]
    pub fn flush(&self) -> u64 {
        match self.0.channel.enter() {
            Some(mut channel) if channel.has_open_part() => channel.close(&self.0.progress),
            Some(_) => {}
            None => self.0.station.scheduler.lock().flush(&self.0),
        }
        self.0.progress.accepted()
    }

    /// Blocks until all its work is over.
    pub fn finish(self) -> Result<()> {
        // The caller takes its return to mean that its memory is no longer in use, so nothing interrupts it.
        let last = self.flush();
        self.0.block(last, None);
        self.0.poll(last).map(drop)
    }

    /// Does all that may block or be refused before a submission is accepted: it gets a queue if that is easy, sets
    /// scratch aside, and waits while the timeline is too far ahead of the GPU.
    pub fn prepare(
        &self,
        submission: &Submission,
        scratch: Option<ScratchNeed<'_>>,
    ) -> Result<ScheduleGuard<'_>> {
        let timeline = &self.0;
        let wave_scratch = scratch.map_or(0, |(bytes, _)| bytes);
        scratch.iter().try_for_each(|(bytes, refuse)| check_wave_scratch(*bytes).map_err(refuse))?;
        loop {
            let mut schedule = self.borrow_if_easy()?;
            let Some(agenda) = schedule.agendas.get_mut(&timeline.id) else { return Ok(schedule) };
            if let (Some(queue), Some((_, refuse))) = (agenda.queue_short_of(wave_scratch), scratch) {
                timeline.is_claimed.store(true, Ordering::Relaxed);
                drop(schedule);
                self.reserve_scratch(queue, wave_scratch).map_err(refuse)?;
            } else if let Some(oldest) = agenda.must_complete_before(submission) {
                agenda.lend();
                drop(schedule);
                timeline.block_or_stop(oldest, None)?;
            } else {
                // The visit gives the channel back to the timeline, even if the caller gives up.
                if agenda.loan.is_some() {
                    schedule.runnable.push(timeline.id);
                }
                return Ok(schedule);
            }
        }
    }

    fn reserve_scratch(&self, queue: Arc<HardwareQueue>, wave_bytes: u64) -> Result<(), LaunchError> {
        let reserved = queue.reserve_scratch(wave_bytes);
        self.0.is_claimed.store(false, Ordering::Relaxed);
        if reserved.is_err() && queue.wave_scratch() > 0 {
            // The smaller scratch that the queue has may be what is in the way. It goes with the queue, if that is idle.
            self.0.vm().driver.supply.destroy_idle_queues();
            if queue.health.check().is_err() {
                return Ok(());
            }
        }
        reserved
    }

    /// Locks the schedule, once the timeline has a queue or cannot have one within the GPU's number.
    fn borrow_if_easy(&self) -> Result<ScheduleGuard<'_>> {
        let (timeline, station) = (&self.0, &self.0.station);
        let mut schedule = station.scheduler.lock();
        let is_wanting = |agenda: &Agenda| agenda.loan.is_none() && !agenda.holds_work();
        timeline.check()?;
        while schedule.agendas.get(&timeline.id).is_none_or(|agenda| is_wanting(agenda)) {
            let is_first_in_line = !schedule.pools[station.index].has_waiters();
            if !is_first_in_line && !timeline.needs.prefers_sdma {
                break;
            }
            let channel = match schedule.offer(timeline, Claim::Modest, false, is_first_in_line) {
                Offer::Channel(channel) => Some(channel),
                Offer::Make(kind) => {
                    let made;
                    (schedule, made) = station.scheduler.make_channel(schedule, station, kind);
                    made?
                }
                Offer::Nothing => break,
            };
            // The lock may have been released, so the timeline may have been cancelled or been given work meanwhile.
            let mut agenda = schedule.take_agenda(timeline);
            match channel {
                Some(channel) if is_wanting(&agenda) => schedule.lend_to(&mut agenda, channel),
                spare => schedule.pools[station.index].free.extend(spare),
            }
            schedule.revisit(agenda);
            timeline.check()?;
        }
        Ok(schedule)
    }
}

impl Agenda {
    fn queue_short_of(&mut self, wave_scratch: u64) -> Option<Arc<HardwareQueue>> {
        let channel = self.channel().filter(|channel| channel.wave_scratch < wave_scratch)?;
        channel.wave_scratch = channel.queue().wave_scratch();
        (channel.wave_scratch < wave_scratch).then(|| Arc::clone(channel.queue()))
    }

    /// The submission that has to complete before there is room for another.
    fn must_complete_before(&mut self, submission: &Submission) -> Option<u64> {
        let timeline = Arc::clone(&self.timeline);
        let is_full = match self.holds_work() {
            true => self.backlog_weight >= FULL_BACKLOG,
            false => self
                .channel()
                .is_some_and(|channel| !channel.make_room(&timeline.progress, submission.footprint())),
        };
        is_full.then(|| timeline.catch_up() + 1).filter(|&oldest| oldest <= timeline.progress.accepted())
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.0.is_closed.store(true, Ordering::Release);
        self.flush();
    }
}

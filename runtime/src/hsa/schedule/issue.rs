//! Accepting submissions, and moving them onto queues.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use kfd_sys::aql::Scope;
use kfd_sys::sdma::Traits;

use super::aftermath::Aftermath;
use super::agenda::{Agenda, Barrier};
use super::submission::{Epilogue, Obstacle};
use super::{Dependency, Needs, Point, Schedule, Sleeper, Station, Submission, Timeline};
use crate::driver::Effort;
use crate::hsa::channel::{Materials, Work};
use crate::hsa::signal::SignalSlot;

/// How many launches of a timeline may hold a buffer for their output. Later ones wait on the host.
const MOST_OUTPUTS: usize = 8;

/// What a submission has been given in order to be written.
struct Provisions {
    /// It delivers the submission's output.
    output: Option<Epilogue>,
    guard: Option<Arc<SignalSlot>>,
}

impl Schedule {
    /// Takes a submission, none of whose dependencies is in an open batch, and returns its number. If it does not
    /// `end` a batch, later ones may get the same number. It cannot fail and does not block, so the caller can find
    /// a buffer's conflicts and record its use under one hold of the lock.
    pub fn accept(&mut self, timeline: &Arc<Timeline>, mut submission: Submission, ends: bool) -> u64 {
        let mut agenda = self.take_agenda(timeline);
        submission.simplify(timeline);
        for awaited in submission.dependencies.iter().filter(|each| !each.point.is_done()) {
            [timeline, &awaited.point.timeline]
                .iter()
                .for_each(|each| each.is_pipelined.store(true, Ordering::Relaxed));
        }
        let ends = ends || submission.stands_alone();
        if submission.stands_alone() {
            agenda.close_batch();
        }
        if ends
            && submission.dependencies.is_empty()
            && self.is_behind_others(&agenda, submission.work.is_brief())
        {
            return self.line_up(agenda, submission);
        }
        let sequence = if !agenda.holds_work()
            && let Ok(provisions) = self.clear_the_way(&mut agenda, &mut submission)
        {
            self.write(&mut agenda, submission, provisions, ends)
        } else {
            Self::hold_back(&mut agenda, submission, ends)
        };
        self.revisit(agenda);
        sequence
    }

    /// Holds a submission back behind others that have no queue. That changes nothing for them, and the scheduler already
    /// hears when a queue comes free, so nobody has to look at the queues now.
    fn line_up(&mut self, mut agenda: Box<Agenda>, submission: Submission) -> u64 {
        let sequence = Self::hold_back(&mut agenda, submission, true);
        self.await_queue(&mut agenda);
        self.put_back(agenda);
        self.has_only_lined_up = true;
        sequence
    }

    fn hold_back(agenda: &mut Agenda, submission: Submission, ends: bool) -> u64 {
        // Work with dependencies starts a part of its own, so that the launches before it do not wait for those.
        let joins = |batch: &&mut Submission| {
            submission.dependencies.is_empty() && batch.work.has_room_for(&submission.work)
        };
        match agenda.batch.as_mut().filter(joins) {
            Some(batch) => batch.work.append(submission.work),
            None => {
                agenda.close_batch();
                agenda.batch = Some(submission);
            }
        }
        let sequence = agenda.timeline.progress.accepted() + 1;
        if ends {
            agenda.close_batch();
        }
        sequence
    }

    /// Submits a timeline's open batch, if it has one.
    pub fn flush(&mut self, timeline: &Arc<Timeline>) {
        let mut agenda = self.take_agenda(timeline);
        agenda.close_batch();
        self.revisit(agenda);
    }

    /// Submits the batch that a point lies in, if that is still open.
    pub fn submit_up_to(&mut self, point: &Point) {
        if point.is_unsubmitted() {
            self.flush(&point.timeline);
        }
    }

    /// Has a GPU write its cache back after a point, and gives the point after that. It has a timeline of its own, so
    /// that it waits for nothing else and outlasts the writer's stream.
    pub fn write_back(&mut self, station: &Arc<Station>, after: Option<Point>) -> Point {
        let timeline = Timeline::new(station, Needs::default(), true);
        let submission = Submission::new(Work::new(Scope::Agent, Scope::System)).after(after);
        timeline.at(self.accept(&timeline, submission, true))
    }

    /// Issues as much of a backlog as can be, and arranges to be back when more can.
    pub(super) fn issue_backlog(&mut self, agenda: &mut Agenda) {
        let id = agenda.timeline.id;
        while let Some(mut submission) = agenda.backlog.pop_front() {
            let obstacle = match self.clear_the_way(agenda, &mut submission) {
                Ok(provisions) => {
                    agenda.backlog_weight -= submission.weight();
                    agenda.awaits_signal_since = None;
                    self.write(agenda, submission, provisions, true);
                    continue;
                }
                Err(obstacle) => obstacle,
            };
            agenda.backlog.push_front(submission);
            match obstacle {
                Obstacle::Lost(error) => self.lose(agenda, agenda.timeline.progress.issued() + 1, error),
                Obstacle::Unissued(Point { timeline, sequence }) => {
                    // It has no agenda yet if that submission is still in an inbox.
                    let other = self.agendas.entry(timeline.id).or_insert_with(|| Agenda::new(&timeline));
                    other.followers.insert((sequence, id));
                }
                Obstacle::Unfinished(point) => _ = self.watch(&point, Sleeper::Timeline(id)),
                Obstacle::Signal => self.await_signal(agenda),
                Obstacle::NoQueue => self.await_queue(agenda),
                Obstacle::OwnWork => {}
            }
            return;
        }
    }

    /// Gets a submission all that it needs in order to be written.
    fn clear_the_way(
        &mut self,
        agenda: &mut Agenda,
        submission: &mut Submission,
    ) -> Result<Provisions, Obstacle> {
        let timeline = Arc::clone(&agenda.timeline);
        let unfinished = submission.survey(&timeline)?;
        if submission.open_output.is_some() && agenda.outputs >= MOST_OUTPUTS {
            return Err(Obstacle::OwnWork);
        }
        let Station { materials, has_sdma, .. } = &*timeline.station;
        let waits_on_host =
            timeline.needs.prefers_sdma && *has_sdma && !Traits::of(materials.vm.gpu.gfx).can_poll;
        if let Some(point) = unfinished
            && (waits_on_host || !self.may_wait_on_queue(agenda))
        {
            return Err(Obstacle::Unfinished(point));
        }
        if waits_on_host && submission.work.still_awaits(&materials.signals) {
            return Err(Obstacle::Signal);
        }
        let loan = agenda.loan.as_mut().ok_or(Obstacle::NoQueue)?;
        if loan.allowance == Some(0) {
            return Err(Obstacle::OwnWork);
        }
        let channel = loan.recall(&timeline);
        if !channel.make_room(&timeline.progress, submission.footprint()) {
            return Err(Obstacle::OwnWork);
        }
        let mut provide = || {
            let Materials { silent_signals, vm, .. } = &timeline.station.materials;
            channel.renew_signal(vm)?;
            let needs_guard = submission.dependencies.iter().any(|each| each.is_needed);
            let guard =
                needs_guard.then(|| silent_signals.take(vm, 0, Effort::Heaps).map(Arc::new)).transpose()?;
            let output = submission
                .open_output
                .as_mut()
                .map(|open| open(&mut submission.work.kernargs))
                .transpose()?;
            Ok(Provisions { output, guard })
        };
        provide().map_err(|error| {
            // Earlier work may yet give back the memory that is lacking.
            if timeline.is_idle() && agenda.outputs == 0 { Obstacle::Lost(error) } else { Obstacle::OwnWork }
        })
    }

    fn write(
        &mut self,
        agenda: &mut Agenda,
        submission: Submission,
        Provisions { output, guard }: Provisions,
        ends: bool,
    ) -> u64 {
        let (timeline, Submission { work, dependencies, take_times, .. }) =
            (Arc::clone(&agenda.timeline), submission);
        let mut loan = agenda.loan.take().expect("the way was cleared");
        let (sequence, mut signals) = (loan.recall(&timeline).open(), Vec::new());
        let mut guard_address = None;
        for Dependency { point, is_needed } in dependencies {
            if point.sequence >= point.timeline.undelivered.load(Ordering::Acquire) {
                agenda.add_aftermath(sequence, Aftermath::Follow(point.clone()));
            }
            timeline.adopt_notice(sequence, &point);
            let Some(signal) = self.hold_signal(&point) else { continue };
            let guard = guard.clone().filter(|_| is_needed);
            guard_address = guard.as_ref().map(|guard| guard.address()).or(guard_address);
            signals.push(signal.address());
            loan.barriers.push_back(Barrier { waiter: sequence, point, signal, guard });
        }
        let channel = loan.recall(&timeline);
        channel.write(&signals, guard_address, &work, take_times.is_some());
        if let Some(take_times) = take_times {
            let (signal, own) = (channel.hold_signal(sequence), timeline.at(sequence));
            let read_times = move || {
                own.is_done().then(|| take_times(signal.fields().read_time_stamps()));
                Ok(())
            };
            agenda
                .add_aftermath(sequence, Aftermath::Run { epilogue: Box::new(read_times), is_output: false });
        }
        if let Some(epilogue) = output {
            agenda.outputs += 1;
            agenda.add_aftermath(sequence, Aftermath::Run { epilogue, is_output: true });
        }
        if ends {
            channel.close(&timeline.progress);
            if agenda.sleepers.range((sequence, 0)..(sequence + 1, 0)).next().is_some() {
                loan.alarm_after(&timeline, sequence);
            }
        }
        loan.allowance = loan.allowance.map(|left| left - 1);
        agenda.loan = Some(loan);
        sequence
    }

    /// The signal that reaches 0 at a point that has been issued, unless there is nothing to wait for any more.
    fn hold_signal(&mut self, point: &Point) -> Option<Arc<SignalSlot>> {
        let is_pending = || !point.is_done();
        let other = self.agendas.get_mut(&point.timeline.id).filter(|_| is_pending())?;
        // Until the channel was recalled, its producer could have reused the signal. So this looks again.
        let signal =
            other.channel().filter(|_| is_pending()).map(|channel| channel.hold_signal(point.sequence));
        other.lend();
        signal
    }
}

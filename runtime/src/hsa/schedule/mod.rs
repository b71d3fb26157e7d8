//! Timelines, and the scheduler that lends them hardware queues.
//!
//! A timeline is an order of work. It borrows a channel from its GPU's pool, and keeps it until that is idle and
//! somebody else wants it. Meanwhile its producer writes launches straight into the ring. While all queues are taken it
//! leaves them in an inbox. Everything else happens under one lock for the whole system: work that cannot go onto a
//! queue yet stays in a backlog on the host, and whoever next holds the lock moves it on.
#![allow(clippy::vec_box, reason = "a channel changes hands by its pointer")]

mod aftermath;
mod agenda;
mod failure;
mod handoff;
mod inbox;
mod issue;
mod line;
mod pool;
mod producer;
mod station;
mod submission;
mod timeline;

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Condvar};
use std::task::Waker;
use std::thread::{JoinHandle, Thread};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

pub(crate) use self::aftermath::{Chore, Sleeper};
use self::agenda::Agenda;
use self::inbox::Mail;
use self::pool::{Pool, Wish};
pub(crate) use self::producer::{Producer, ScratchNeed};
pub(crate) use self::station::{OwnQueue, Station};
pub(crate) use self::submission::{Dependency, Epilogue, OpenOutput, Submission, TakeTimes};
pub(crate) use self::timeline::{Needs, Point, Timeline};
use super::channel::{Channel, ChannelKind};
use crate::base::sync::{Guard, Lock, Rank};
use crate::base::{Error, Result};
use crate::driver::IdleQueues;
use crate::wait::{Worker, join, spawn};

/// How often the scheduler looks at work that nobody waits for, but after which something is to be done.
const LAZY_LOOK: Duration = Duration::from_millis(10);

pub(crate) struct Scheduler {
    schedule: Lock<Schedule>,
    /// Wakes the scheduler's thread, which makes queues, does chores and looks at work that will not interrupt.
    has_errands: Condvar,
    worker: Arc<Worker>,
}

#[derive(Default)]
pub(crate) struct Schedule {
    /// By the id of the timeline. One that is being worked on is taken out meanwhile.
    agendas: HashMap<u64, Box<Agenda>>,
    pools: Vec<Pool>,
    /// The timelines to visit before the lock is released.
    runnable: Vec<u64>,
    /// The timelines whose backlog waits for a user's signal.
    awaiting_signals: HashSet<u64>,
    outbox: Outbox,
    /// Empty, to be swapped for what an inbox holds.
    spare_mail: Mail,
    chores: Vec<Chore>,
    discarded: Vec<Box<Channel>>,
    keys_made: u64,
    next_look: Option<Instant>,
    /// While the scheduler's thread sleeps, until when it means to.
    sleep: Option<Option<Instant>>,
    is_stopping: bool,
    /// Whether the lock's holder has put work at the end of a line. Unless it has done more, nothing can move.
    has_only_lined_up: bool,
}

/// What is set going once the lock is released.
#[derive(Default)]
struct Outbox {
    threads: Vec<Thread>,
    tasks: Vec<Waker>,
    epilogues: Vec<(Arc<Timeline>, Vec<Epilogue>)>,
}

/// The schedule under its lock. Dropping it moves on whatever has become able to.
pub(crate) struct ScheduleGuard<'a> {
    scheduler: &'a Scheduler,
    schedule: Option<Guard<'a, Schedule>>,
}

impl Schedule {
    fn take_agenda(&mut self, timeline: &Arc<Timeline>) -> Box<Agenda> {
        self.agendas.remove(&timeline.id).unwrap_or_else(|| Agenda::new(timeline))
    }

    /// Puts an agenda back that has changed.
    fn revisit(&mut self, agenda: Box<Agenda>) {
        if self.runnable.last() != Some(&agenda.timeline.id) {
            self.runnable.push(agenda.timeline.id);
        }
        self.agendas.insert(agenda.timeline.id, agenda);
    }

    fn put_back(&mut self, mut agenda: Box<Agenda>) {
        agenda.lend();
        if !agenda.is_empty() {
            self.agendas.insert(agenda.timeline.id, agenda);
        }
    }

    fn visit(&mut self, mut agenda: Box<Agenda>) {
        self.check_loan(&mut agenda);
        if agenda.loan.as_ref().is_some_and(|loan| loan.allowance == Some(0)) {
            self.take_back_if_idle(&mut agenda);
        }
        self.issue_backlog(&mut agenda);
        self.follow_up(&mut agenda);
        self.plan_next_visit(&mut agenda);
        self.put_back(agenda);
    }

    /// Goes on until nothing more can be done without a GPU.
    fn run(&mut self) {
        loop {
            while let Some(id) = self.runnable.pop() {
                self.agendas.remove(&id).into_iter().for_each(|agenda| self.visit(agenda));
            }
            let has_moved =
                (0..self.pools.len()).any(|gpu| self.pools[gpu].has_waiters() && self.serve_one(gpu));
            if !has_moved && self.runnable.is_empty() {
                return;
            }
        }
    }

    /// Looks at the progress of every queue, and at the signals that are waited for. No other timeline can have moved.
    fn advance(&mut self) {
        self.runnable.extend(self.awaiting_signals.drain());
        self.runnable.extend(self.pools.iter().flat_map(|pool| &pool.borrowers));
        self.run();
    }

    fn look_within(&mut self, time: Duration) {
        let latest = Instant::now() + time;
        self.next_look = Some(self.next_look.map_or(latest, |planned| planned.min(latest)));
    }

    fn has_errands(&self) -> bool {
        !self.chores.is_empty()
            || !self.discarded.is_empty()
            || self.pools.iter().any(|pool| pool.wish.is_some())
    }

    /// Loses all the work of the timelines of which `reason` gives one.
    fn cancel_all(&mut self, reason: impl Fn(&Timeline) -> Option<Error>) {
        let timelines: Vec<_> = self.agendas.values().map(|agenda| Arc::clone(&agenda.timeline)).collect();
        for timeline in timelines {
            reason(&timeline).into_iter().for_each(|reason| self.cancel(&timeline, reason));
        }
    }

    fn discard_idle(&mut self) {
        for gpu in 0..self.pools.len() {
            self.take_back_all_idle(gpu);
            std::mem::take(&mut self.pools[gpu].free)
                .into_iter()
                .for_each(|channel| self.discard(gpu, channel));
        }
    }
}

impl Scheduler {
    pub fn new(worker: &Arc<Worker>) -> Arc<Self> {
        let schedule = Lock::new(Rank::Schedule, Schedule::default());
        Arc::new(Self { schedule, has_errands: Condvar::new(), worker: Arc::clone(worker) })
    }

    pub fn lock(&self) -> ScheduleGuard<'_> {
        let mut schedule = self.schedule.lock();
        schedule.empty_inboxes();
        ScheduleGuard { scheduler: self, schedule: Some(schedule) }
    }

    pub fn start(self: &Arc<Self>) -> Result<JoinHandle<()>> {
        let scheduler = Arc::clone(self);
        spawn("aqlrt-scheduler", move || scheduler.tend())
    }

    /// Ends its thread and all work, and releases whatever waited for that.
    pub fn stop(&self, thread: JoinHandle<()>) {
        self.schedule.lock().is_stopping = true;
        self.has_errands.notify_one();
        join(thread);
        let mut schedule = self.lock();
        schedule.cancel_all(|_| Some(Error::QueueDropped));
        schedule.discard_idle();
        schedule.run();
        // Each refers back to the scheduler.
        let _pools = std::mem::take(&mut schedule.pools);
        Self::do_chores(schedule);
    }

    /// Answers an interrupt, and says whether that ended a wait.
    pub fn attend(&self) -> bool {
        let mut schedule = self.lock();
        schedule.advance();
        !schedule.outbox.threads.is_empty() || !schedule.outbox.tasks.is_empty()
    }

    /// Loses the work on every GPU that has been lost.
    pub fn fail_lost_gpus(&self) {
        self.lock().cancel_all(|timeline| timeline.vm().check().err());
    }

    /// Does the chores that are due, so that the caller finds the memory that they release.
    pub fn collect(&self) {
        let mut schedule = self.lock();
        schedule.advance();
        Self::do_chores(schedule);
    }

    fn do_chores(mut schedule: ScheduleGuard<'_>) {
        schedule.run();
        let (chores, discarded) =
            (std::mem::take(&mut schedule.chores), std::mem::take(&mut schedule.discarded));
        drop(schedule);
        drop(discarded);
        chores.into_iter().for_each(|chore| chore());
    }

    /// Makes a channel without holding the lock, which takes milliseconds on a card. It gives nothing if the caller
    /// should look for another.
    fn make_channel<'a>(
        &'a self,
        mut schedule: ScheduleGuard<'a>,
        station: &Station,
        kind: ChannelKind,
    ) -> (ScheduleGuard<'a>, Result<Option<Box<Channel>>>) {
        let Some(place) = schedule.pools[station.index].take_place(&kind) else {
            return (schedule, Ok(None));
        };
        // The driver may need the room that discarded queues take.
        Self::do_chores(schedule);
        let made = Channel::new(&station.materials, kind, place);
        let mut schedule = self.lock();
        schedule.trim_surplus(station.index);
        let made = made
            .map(Some)
            .or_else(|error| schedule.pools[station.index].refused(place, error).map_or(Ok(None), Err));
        (schedule, made)
    }

    fn tend(&self) {
        while self.sleep_until_needed() {
            let mut schedule = self.lock();
            schedule.next_look = None;
            (0..schedule.pools.len()).for_each(|gpu| schedule.trim_surplus(gpu));
            schedule.advance();
            if let Some(Wish { timeline, kind }) = schedule.pools.iter_mut().find_map(|pool| pool.wish.take())
            {
                let made;
                (schedule, made) = self.make_channel(schedule, &timeline.station, kind);
                match made {
                    Ok(channel) => {
                        channel.into_iter().for_each(|channel| schedule.hand_over(&timeline, channel))
                    }
                    Err(error) => schedule.cancel(&timeline, error),
                }
            }
            Self::do_chores(schedule);
        }
    }

    /// Says whether the thread is to go on.
    fn sleep_until_needed(&self) -> bool {
        let mut schedule = self.schedule.lock();
        while !schedule.is_stopping && !schedule.has_errands() {
            let pause = schedule.next_look.map(|time| time.saturating_duration_since(Instant::now()));
            if pause == Some(Duration::ZERO) {
                break;
            }
            schedule.sleep = Some(schedule.next_look);
            schedule = schedule.sleep(&self.has_errands, pause);
            schedule.sleep = None;
        }
        !schedule.is_stopping
    }
}

impl IdleQueues for Scheduler {
    fn destroy_idle(&self) {
        let mut schedule = self.lock();
        schedule.advance();
        schedule.discard_idle();
        (0..schedule.pools.len()).for_each(|gpu| schedule.trim_surplus(gpu));
        Self::do_chores(schedule);
    }
}

impl Deref for ScheduleGuard<'_> {
    type Target = Schedule;

    fn deref(&self) -> &Schedule {
        self.schedule.as_ref().expect("it is held until the drop")
    }
}

impl DerefMut for ScheduleGuard<'_> {
    fn deref_mut(&mut self) -> &mut Schedule {
        self.schedule.as_mut().expect("it is held until the drop")
    }
}

impl Drop for ScheduleGuard<'_> {
    fn drop(&mut self) {
        let Some(mut schedule) = self.schedule.take() else { return };
        if !std::mem::take(&mut schedule.has_only_lined_up) || !schedule.runnable.is_empty() {
            schedule.run();
        }
        while schedule.adjust_inboxes() {
            schedule.run();
        }
        let Outbox { threads, tasks, epilogues } = std::mem::take(&mut schedule.outbox);
        let is_needed_sooner =
            schedule.sleep.is_some_and(|until| until != schedule.next_look || schedule.has_errands());
        schedule.sleep.take_if(|_| is_needed_sooner);
        drop(schedule);

        let Scheduler { has_errands, worker, .. } = self.scheduler;
        threads.iter().for_each(Thread::unpark);
        if is_needed_sooner {
            has_errands.notify_one();
        }
        if !tasks.is_empty() {
            worker.run(|| tasks.into_iter().for_each(|waker| _ = Worker::contain(|| waker.wake())));
        }
        for (timeline, epilogues) in epilogues {
            worker.run(move || aftermath::run_epilogues(&timeline, epilogues));
        }
    }
}

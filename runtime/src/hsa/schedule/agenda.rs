//! What the scheduler keeps for a timeline that has a queue, work or waiters. An idle one needs none.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::aftermath::Aftermath;
use super::{Chore, Point, Sleeper, Submission, Timeline};
use crate::hsa::channel::{Channel, ChannelKind};
use crate::hsa::queue::HardwareQueue;
use crate::hsa::signal::SignalSlot;

pub(super) struct Agenda {
    pub timeline: Arc<Timeline>,
    pub loan: Option<Loan>,
    /// The submissions that have been accepted and not issued, with their weight.
    pub backlog: VecDeque<Submission>,
    pub backlog_weight: u64,
    /// The open part of a batch, if that could not go straight into a ring.
    pub batch: Option<Submission>,
    pub awaits_queue: bool,
    /// Since when the first of the backlog has waited on the host for a user's signal.
    pub awaits_signal_since: Option<Instant>,
    /// All these are by the number of a submission, and then by a key.
    pub sleepers: BTreeMap<(u64, u64), (Sleeper, Instant)>,
    pub chores: BTreeMap<(u64, u64), Chore>,
    /// The timelines that wait for a submission to be issued.
    pub followers: BTreeSet<(u64, u64)>,
    pub aftermath: VecDeque<(u64, Aftermath)>,
    /// How many launches hold a buffer for their output.
    pub outputs: usize,
}

/// A channel that a timeline has borrowed.
pub(super) struct Loan {
    /// Nothing while it lies in the timeline, for the producer.
    channel: Option<Box<Channel>>,
    pub kind: ChannelKind,
    pub queue: Arc<HardwareQueue>,
    pub barriers: VecDeque<Barrier>,
    /// Whether some timeline has lost work since the barriers were last looked at.
    pub must_check_barriers: bool,
    /// The unfinished submissions that have an alarm behind them, and the last that ever had.
    pub alarms: VecDeque<u64>,
    last_alarm: u64,
    /// How many more submissions it may carry, if it is wanted back.
    pub allowance: Option<u32>,
    /// What had been issued when the pool last looked for queues that nobody uses.
    pub issued_at_last_trim: u64,
}

/// A wait that a queue holds for another's submission.
pub(super) struct Barrier {
    pub waiter: u64,
    pub point: Point,
    pub signal: Arc<SignalSlot>,
    /// If the waiter needs that submission, a signal at 0 that it waits for next. When the submission is lost, its
    /// own signal has to let other waiters go. This one is raised first, and holds the waiter back for good.
    pub guard: Option<Arc<SignalSlot>>,
}

impl Loan {
    pub fn new(timeline: &Timeline, mut channel: Box<Channel>) -> Self {
        channel.start_serving(&timeline.progress);
        timeline.place.store(channel.place, Ordering::Release);
        timeline.has_loan.store(true, Ordering::Relaxed);
        Self {
            kind: channel.kind.clone(),
            queue: Arc::clone(channel.queue()),
            channel: Some(channel),
            barriers: VecDeque::new(),
            must_check_barriers: false,
            alarms: VecDeque::new(),
            last_alarm: timeline.progress.issued(),
            allowance: None,
            issued_at_last_trim: u64::MAX,
        }
    }

    /// The channel, which the producer cannot use again until [`Agenda::lend`].
    pub fn recall(&mut self, timeline: &Timeline) -> &mut Channel {
        self.channel.get_or_insert_with(|| timeline.channel.take().expect("the channel is in one of the two"))
    }

    pub fn into_channel(mut self, timeline: &Timeline) -> Box<Channel> {
        self.recall(timeline);
        timeline.has_loan.store(false, Ordering::Relaxed);
        self.channel.expect("it was just recalled")
    }

    /// Makes the GPU interrupt when a submission completes, which is possible if it is the last. Says whether it will.
    pub fn alarm_after(&mut self, timeline: &Timeline, sequence: u64) -> bool {
        if self.alarms.contains(&sequence) {
            return true;
        }
        if sequence != timeline.progress.issued() || sequence == self.last_alarm {
            return false;
        }
        let channel = self.recall(timeline);
        let is_last = channel.open() == sequence + 1 && !channel.has_open_part();
        if is_last {
            channel.add_alarm();
            self.last_alarm = sequence;
            self.alarms.push_back(sequence);
        }
        is_last
    }

    /// Makes the GPU interrupt once what has been issued completes, unless it will sooner.
    pub fn alarm_by_the_end(&mut self, timeline: &Timeline) {
        if self.alarms.is_empty() && !timeline.is_idle() {
            self.alarm_after(timeline, timeline.progress.issued());
        }
    }
}

impl Agenda {
    pub fn new(timeline: &Arc<Timeline>) -> Box<Self> {
        Box::new(Self {
            timeline: Arc::clone(timeline),
            loan: None,
            backlog: VecDeque::new(),
            backlog_weight: 0,
            batch: None,
            awaits_queue: false,
            awaits_signal_since: None,
            sleepers: BTreeMap::new(),
            chores: BTreeMap::new(),
            followers: BTreeSet::new(),
            aftermath: VecDeque::new(),
            outputs: 0,
        })
    }

    /// Whether work is kept on the host, which later work must not overtake.
    pub fn holds_work(&self) -> bool {
        !self.backlog.is_empty() || self.batch.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.loan.is_none()
            && !self.holds_work()
            && self.sleepers.is_empty()
            && self.chores.is_empty()
            && self.followers.is_empty()
            && self.aftermath.is_empty()
    }

    pub fn channel(&mut self) -> Option<&mut Channel> {
        self.loan.as_mut().map(|loan| loan.recall(&self.timeline))
    }

    /// Lets the producer write into the channel, if nothing speaks against that.
    pub fn lend(&mut self) {
        let is_clear = !self.holds_work() && !self.timeline.has_failed();
        let loan = self.loan.as_mut().filter(|loan| is_clear && loan.allowance.is_none());
        if let Some(channel) = loan.and_then(|loan| loan.channel.take()) {
            self.timeline.channel.put(channel);
        }
    }

    pub fn add_to_backlog(&mut self, submission: Submission) {
        self.backlog_weight += submission.weight();
        // Of a thousand streams that wait for a queue, most have one submission.
        self.backlog.reserve_exact(usize::from(self.backlog.capacity() == 0));
        self.backlog.push_back(submission);
    }

    /// Ends the open part of a batch, wherever that is.
    pub fn close_batch(&mut self) {
        let timeline = Arc::clone(&self.timeline);
        if let Some(batch) = self.batch.take() {
            self.add_to_backlog(batch);
            timeline.progress.accept(timeline.progress.accepted() + 1);
        } else if let Some(channel) =
            self.channel().filter(|channel| channel.has_open_part() && !timeline.has_failed())
        {
            channel.close(&timeline.progress);
        }
    }
}

//! An order of work, and the points on it that can be waited for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::handoff::Handoff;
use super::{Sleeper, Station};
use crate::base::sync::{Lock, Rank};
use crate::base::{Error, Result, interrupt};
use crate::driver::Vm;
use crate::hsa::channel::{Channel, Progress};
use crate::hsa::queue::QueueSetup;
use crate::wait::{SPIN, spin, time_left};

/// What a timeline asks of the queues that it borrows.
#[derive(Clone, Default)]
pub(crate) struct Needs {
    pub setup: QueueSetup,
    /// It launches nothing, and takes a copy engine if one is to be had.
    pub prefers_sdma: bool,
    /// It gets a new queue at once if none is free.
    pub is_urgent: bool,
}

/// An error that harms no result. One wait reports it, on this timeline or on one that follows it.
type Notice = Arc<Lock<Option<Error>>>;

pub(crate) struct Timeline {
    /// Unique in the process, and never 0.
    pub id: u64,
    pub progress: Progress,
    /// Its channel, while its producer may write straight into that.
    pub channel: Handoff<Channel>,
    pub station: Arc<Station>,
    pub needs: Needs,
    /// The place of the channel that it has or last had.
    pub(super) place: AtomicUsize,
    /// Whether it has a queue. Its producer may read a value that is out of date.
    pub(super) has_loan: AtomicBool,
    /// The first submission whose aftermath on the host is not over.
    pub(super) undelivered: AtomicU64,
    /// Whether it has ever had to wait for another timeline, or another for it.
    pub(super) is_pipelined: AtomicBool,
    /// Whether its producer is setting scratch aside on its queue, which must stay.
    pub(super) is_claimed: AtomicBool,
    /// Whether another timeline has ever taken its idle queue.
    pub(super) was_displaced: AtomicBool,
    /// Whether it will get no more work.
    pub(super) is_closed: AtomicBool,
    /// Whether it has a queue that could not be destroyed.
    pub(super) is_stuck: AtomicBool,
    pub(super) failure: Lock<Option<Error>>,
    has_notice: AtomicBool,
    notice: Lock<Option<(u64, Notice)>>,
}

/// The end of one submission, and of all before it. Number 0 is the timeline's start.
#[derive(Clone)]
pub(crate) struct Point {
    pub timeline: Arc<Timeline>,
    pub sequence: u64,
}

impl Timeline {
    pub(super) fn new(station: &Arc<Station>, needs: Needs, is_closed: bool) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            progress: Progress::new(),
            channel: Handoff::new(),
            station: Arc::clone(station),
            needs,
            place: 0.into(),
            has_loan: false.into(),
            undelivered: u64::MAX.into(),
            is_pipelined: false.into(),
            was_displaced: false.into(),
            is_claimed: false.into(),
            is_closed: is_closed.into(),
            is_stuck: false.into(),
            failure: Lock::default(),
            has_notice: false.into(),
            notice: Lock::default(),
        })
    }

    #[inline]
    pub fn vm(&self) -> &Arc<Vm> {
        &self.station.materials.vm
    }

    pub fn at(self: &Arc<Self>, sequence: u64) -> Point {
        Point { timeline: Arc::clone(self), sequence }
    }

    /// Why it takes no more work, if it does not.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        if self.vm().is_lost() || self.has_failed() { Err(self.refusal()) } else { Ok(()) }
    }

    #[cold]
    fn refusal(&self) -> Error {
        self.vm().check().err().unwrap_or_else(|| self.failure())
    }

    #[inline]
    pub(super) fn has_failed(&self) -> bool {
        self.progress.lost_from() != u64::MAX
    }

    /// Comes between two launches that its producer makes without the scheduler: it sees all that earlier ones did, and
    /// later ones see all that came before it. The caller holds the scheduler's lock.
    pub fn interpose(&self) {
        self.channel.interpose();
        self.station.inbox.interpose();
    }

    /// Whether its producer will add nothing more.
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Acquire)
    }

    #[cold]
    pub(super) fn failure(&self) -> Error {
        self.failure.lock().clone().expect("the reason is noted before any work is declared lost")
    }

    #[inline]
    pub(super) fn signal_is_zero(&self, sequence: u64) -> bool {
        let table = self.station.materials.tables[self.place.load(Ordering::Acquire)].get();
        table.is_some_and(|table| table.is_zero(sequence))
    }

    #[inline]
    pub fn is_done(&self, sequence: u64) -> bool {
        self.progress.is_done(sequence, || self.signal_is_zero(sequence))
    }

    /// The last submission that has completed.
    pub(super) fn catch_up(&self) -> u64 {
        self.progress.catch_up(|sequence| self.signal_is_zero(sequence))
    }

    /// Whether all that it has issued has completed.
    pub(super) fn is_idle(&self) -> bool {
        self.is_done(self.progress.issued())
    }

    /// Whether no GPU will do anything more for a submission or any before it.
    pub fn is_settled(&self, sequence: u64) -> bool {
        self.is_done(sequence.min(self.progress.void_from() - 1))
    }

    /// The last submission up to this one that is not lost.
    #[inline]
    pub(super) fn last_sound(&self, sequence: u64) -> u64 {
        sequence.min(self.progress.lost_from() - 1)
    }

    /// Whether a wait for a submission can return: all up to it has completed or is lost, and its output has been
    /// written.
    #[inline]
    pub fn is_over(&self, sequence: u64) -> bool {
        self.is_done(self.last_sound(sequence)) && sequence < self.undelivered.load(Ordering::Acquire)
    }

    /// Blocks until a submission that has been accepted [is over](Self::is_over), or the timeout passes.
    pub fn block(self: &Arc<Self>, sequence: u64, timeout: Option<Duration>) {
        _ = self.sleep_until_over(sequence, timeout, false);
    }

    /// As [`block`](Self::block), for a caller who can give up if the program interrupts it.
    pub fn block_or_stop(self: &Arc<Self>, sequence: u64, timeout: Option<Duration>) -> Result<()> {
        self.sleep_until_over(sequence, timeout, true)
    }

    fn sleep_until_over(
        self: &Arc<Self>,
        sequence: u64,
        timeout: Option<Duration>,
        may_stop: bool,
    ) -> Result<()> {
        if self.is_over(sequence) {
            return Ok(());
        }
        let start = Instant::now();
        if spin(start, SPIN, timeout, || self.is_over(sequence).then_some(())).is_some() {
            return Ok(());
        }
        let scheduler = &self.station.scheduler;
        let key = scheduler.lock().watch(&self.at(sequence), Sleeper::Thread(std::thread::current()));
        loop {
            // It asks before it looks, since the program's answer may use up this thread's wake-up.
            let permission = if may_stop { interrupt::check() } else { Ok(()) };
            if permission.is_ok() && self.is_over(sequence) {
                return Ok(());
            }
            let Some(left) = time_left(start, timeout).filter(|_| permission.is_ok()) else {
                scheduler.unwatch(self, (sequence, key));
                return permission;
            };
            std::thread::park_timeout(left.min(interrupt::longest_sleep()));
        }
    }

    /// Whether a submission is over, or why its results are not to be trusted.
    #[inline]
    pub fn poll(&self, sequence: u64) -> Result<bool> {
        let is_over = self.is_over(sequence);
        // A kernel that faulted on a page may still have completed.
        self.vm().check()?;
        if is_over { self.outcome(sequence).map(|()| true) } else { Ok(false) }
    }

    pub fn wait(self: &Arc<Self>, sequence: u64, timeout: Option<Duration>) -> Result<()> {
        self.block_or_stop(sequence, timeout)?;
        if self.poll(sequence)? {
            return Ok(());
        }
        Err(Error::Timeout(self.station.scheduler.lock().unfinished(self, timeout.unwrap_or_default())))
    }

    /// Ends whatever it is running, and loses all that it has not completed.
    pub fn cancel(self: &Arc<Self>, reason: Error) {
        self.station.scheduler.lock().cancel(self, reason);
    }

    /// What a submission that is over has to report.
    #[inline]
    pub fn outcome(&self, sequence: u64) -> Result<()> {
        if self.progress.is_lost(sequence) {
            return Err(self.failure());
        }
        self.notice_for(sequence).and_then(|notice| notice.lock().take()).map_or(Ok(()), Err)
    }

    #[inline]
    fn notice_for(&self, sequence: u64) -> Option<Notice> {
        if !self.has_notice.load(Ordering::Acquire) {
            return None;
        }
        let (first, notice) = self.notice.lock().clone()?;
        (first <= sequence && notice.lock().is_some()).then_some(notice)
    }

    pub(super) fn post(&self, sequence: u64, error: Error) {
        self.keep_notice(sequence, Arc::new(Lock::new(Rank::Leaf, Some(error))));
    }

    /// Lets waits from `sequence` on report what waits for another's point would.
    pub(super) fn adopt_notice(&self, sequence: u64, other: &Point) {
        other
            .timeline
            .notice_for(other.sequence)
            .into_iter()
            .for_each(|notice| self.keep_notice(sequence, notice));
    }

    fn keep_notice(&self, sequence: u64, notice: Notice) {
        if self.notice_for(u64::MAX).is_none() {
            *self.notice.lock() = Some((sequence, notice));
            self.has_notice.store(true, Ordering::Release);
        }
    }
}

impl Point {
    pub fn is_done(&self) -> bool {
        self.timeline.is_done(self.sequence)
    }

    pub fn is_lost(&self) -> bool {
        self.timeline.progress.is_lost(self.sequence)
    }

    pub fn is_settled(&self) -> bool {
        self.timeline.is_settled(self.sequence)
    }

    /// Whether waiting is enough for it to become settled.
    pub fn will_settle(&self) -> bool {
        self.is_settled() || !self.is_unsubmitted() && !self.timeline.is_stuck.load(Ordering::Relaxed)
    }

    pub fn is_over(&self) -> bool {
        self.timeline.is_over(self.sequence)
    }

    /// Whether it has completed and left nothing to deliver or report, so that there is no point in following it.
    pub fn is_forgettable(&self) -> bool {
        self.is_over() && !self.is_lost() && self.timeline.notice_for(self.sequence).is_none()
    }

    /// Whether it lies in a batch that is still open, and so cannot be waited for.
    pub fn is_unsubmitted(&self) -> bool {
        self.sequence > self.timeline.progress.accepted() && !self.is_lost()
    }

    pub fn check(&self) -> Result<()> {
        if self.is_lost() { Err(self.timeline.failure()) } else { Ok(()) }
    }

    /// Blocks until it is over, and fails if it is lost. A notice is left for the user's next wait.
    pub fn reach(&self) -> Result<()> {
        self.timeline.block(self.sequence, None);
        self.check()
    }
}

//! How a timeline's progress is read without a lock, and how its channel changes hands.

use std::sync::Arc;

use loom::cell::Cell;
use loom::thread;

use self::handoff::Handoff;
use self::progress::Progress;
use crate::base::sync::{AtomicU64, Lock, Ordering};

#[path = "../../src/hsa/schedule/handoff.rs"]
mod handoff;
#[allow(dead_code)]
#[path = "../../src/hsa/channel/progress.rs"]
mod progress;

/// Its channel is the number of its last submission. Loom reports any use of that which is not ordered.
pub struct Timeline {
    pub id: u64,
    pub progress: Progress,
    pub channel: Handoff<Cell<u64>>,
    pub inbox: Lock<()>,
}

#[derive(Clone)]
pub struct Point {
    pub timeline: Arc<Timeline>,
    pub sequence: u64,
}

pub struct Dependency {
    pub point: Point,
    pub is_needed: bool,
}

impl Timeline {
    pub fn new(id: u64) -> Arc<Self> {
        let channel = Handoff::new();
        channel.put(Box::new(Cell::new(0)));
        Arc::new(Self { id, progress: Progress::new(), channel, inbox: Lock::default() })
    }

    pub fn at(self: &Arc<Self>, sequence: u64) -> Point {
        Point { timeline: Arc::clone(self), sequence }
    }

    pub fn interpose(&self) {
        self.channel.interpose();
        drop(self.inbox.lock());
    }

    pub fn is_closed(&self) -> bool {
        false
    }
}

impl Point {
    pub fn is_settled(&self) -> bool {
        self.sequence <= self.timeline.progress.completed()
    }

    pub fn is_unsubmitted(&self) -> bool {
        self.sequence > self.timeline.progress.accepted()
    }
}

#[test]
fn a_channel_has_one_user_at_a_time_and_each_sees_the_last() {
    loom::model(|| {
        let timeline = Timeline::new(1);
        let own = Arc::clone(&timeline);
        let producer = thread::spawn(move || {
            (0..2).filter_map(|_| own.channel.enter().map(|last| last.set(last.get() + 1))).count()
        });
        let recalled = timeline.channel.take().unwrap();
        recalled.set(recalled.get() + 10);
        timeline.channel.put(recalled);
        let launches = producer.join().unwrap() as u64;
        assert_eq!(timeline.channel.take().unwrap().get(), 10 + launches);
    });
}

/// A timeline whose submissions all have one signal, and the result of the first, which has been issued.
struct Reuse {
    progress: Progress,
    signal: AtomicU64,
    result: AtomicU64,
}

impl Reuse {
    fn new() -> Arc<Self> {
        let progress = Progress::new();
        progress.issue(1);
        Arc::new(Self { progress, signal: AtomicU64::new(1), result: AtomicU64::new(0) })
    }

    fn is_done(&self, sequence: u64) -> bool {
        self.progress.is_done(sequence, || self.signal.load(Ordering::Acquire) == 0)
    }

    fn complete_first(&self) {
        self.result.store(1, Ordering::Relaxed);
        self.signal.store(0, Ordering::Release);
    }
}

#[test]
fn a_reused_signal_neither_completes_a_submission_early_nor_takes_one_back() {
    loom::model(|| {
        let world = Reuse::new();
        world.complete_first();
        let own = Arc::clone(&world);
        let producer = thread::spawn(move || {
            assert_eq!(own.progress.catch_up(|_| own.signal.load(Ordering::Acquire) == 0), 1);
            own.signal.store(1, Ordering::Release);
            own.progress.issue(2);
        });
        assert_eq!([world.is_done(2), world.is_done(1)], [false, true]);
        producer.join().unwrap();
    });
}

#[test]
fn whoever_is_told_of_a_completion_sees_its_result() {
    loom::model(|| {
        let world = Reuse::new();
        let threads = [Reuse::complete_first, |world: &Reuse| _ = world.is_done(1)].map(|work| {
            let world = Arc::clone(&world);
            thread::spawn(move || work(&world))
        });
        assert!(!world.is_done(1) || world.result.load(Ordering::Relaxed) == 1);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn lost_work_is_never_reported_done_when_its_signal_is_released() {
    loom::model(|| {
        let world = Reuse::new();
        let own = Arc::clone(&world);
        let scheduler = thread::spawn(move || {
            own.progress.lose(1);
            own.signal.store(0, Ordering::Release);
        });
        assert!(!world.is_done(1));
        scheduler.join().unwrap();
        assert_eq!((world.is_done(1), world.progress.completed()), (false, 0));
    });
}

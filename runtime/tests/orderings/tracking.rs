//! How the uses of a buffer are ordered when streams note them without a lock.

use std::sync::Arc;

use loom::thread;

use self::usage::Usage;
use crate::base::sync::Lock;
use crate::timelines::Timeline;

#[allow(dead_code)]
#[path = "../../src/stream/buffer/usage.rs"]
mod usage;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    ReadWrite,
}

/// A timeline's id and the number of a submission.
type Name = (u64, u64);

#[derive(Debug)]
struct Launch {
    name: Name,
    access: Access,
    follows: Vec<Name>,
}

struct Buffer {
    usage: Usage,
    schedule: Lock<()>,
}

impl Buffer {
    fn new() -> Arc<Self> {
        Arc::new(Self { usage: Usage::new(), schedule: Lock::default() })
    }

    /// As `Order::write_directly` does, and failing that `Order::submit`.
    fn launch(&self, timeline: &Arc<Timeline>, access: Access) -> Launch {
        if let Some(last) = timeline.channel.enter().filter(|_| self.usage.permits(timeline.id, access)) {
            last.set(last.get() + 1);
            self.usage.note(timeline.id, last.get(), access);
            timeline.progress.issue(last.get());
            return Launch { name: (timeline.id, last.get()), access, follows: Vec::new() };
        }
        let _schedule = self.schedule.lock();
        let (last, dependencies) = (timeline.channel.take().unwrap(), self.usage.contest(timeline, access));
        assert!(dependencies.iter().all(|each| !each.point.is_unsubmitted()));
        let sequence = last.get() + 1;
        last.set(sequence);
        timeline.progress.issue(sequence);
        self.usage.admit(&timeline.at(sequence), access);
        timeline.channel.put(last);
        let follows = dependencies.iter().map(|each| (each.point.timeline.id, each.point.sequence)).collect();
        Launch { name: (timeline.id, sequence), access, follows }
    }
}

#[test]
fn a_conflicting_launch_follows_one_that_is_left_in_an_inbox_or_keeps_it_out() {
    loom::model(|| {
        let (buffer, [poster, rival]) = (Buffer::new(), [1, 2].map(Timeline::new));
        buffer.launch(&poster, Access::Read);
        let shared = Arc::clone(&buffer);
        let writer = thread::spawn(move || shared.launch(&rival, Access::ReadWrite));
        // As `Order::post` does.
        let inbox = poster.inbox.lock();
        let is_posted = buffer.usage.permits(poster.id, Access::Read);
        if is_posted {
            poster.progress.accept(2);
            buffer.usage.note(poster.id, 2, Access::Read);
        }
        drop(inbox);
        assert_eq!(writer.join().unwrap().follows, [(poster.id, 1 + u64::from(is_posted))]);
    });
}

/// Whether one launch comes after another, by the order of timelines and by dependencies.
fn is_after(all: &[Launch], (id, sequence): Name, earlier: Name) -> bool {
    let up_to_it = all.iter().filter(|each| each.name.0 == id && each.name.1 <= sequence);
    up_to_it
        .into_iter()
        .any(|each| each.name == earlier || each.follows.iter().any(|&other| is_after(all, other, earlier)))
}

#[test]
fn of_two_conflicting_launches_one_always_follows_the_other() {
    use Access::{Read, ReadWrite};
    for (own, other) in [(ReadWrite, ReadWrite), (ReadWrite, Read), (Read, ReadWrite)] {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(2);
        model.check(move || {
            let (buffer, [first, second]) = (Buffer::new(), [1, 2].map(Timeline::new));
            let (mut all, shared) = (vec![buffer.launch(&first, own)], Arc::clone(&buffer));
            let rival = thread::spawn(move || [(); 2].map(|()| shared.launch(&second, other)));
            all.extend([(); 2].map(|()| buffer.launch(&first, own)));
            all.extend(rival.join().unwrap());
            for (one, another) in all.iter().flat_map(|one| all.iter().map(move |another| (one, another))) {
                let is_ordered =
                    is_after(&all, one.name, another.name) || is_after(&all, another.name, one.name);
                assert!(is_ordered || [one.access, another.access] == [Read; 2], "{all:?}");
            }
        });
    }
}

#[test]
fn the_host_never_takes_a_launch_under_way_for_an_open_batch() {
    loom::model(|| {
        let (buffer, timeline) = (Buffer::new(), Timeline::new(1));
        buffer.launch(&timeline, Access::ReadWrite);
        let shared = Arc::clone(&buffer);
        let producer = thread::spawn(move || shared.launch(&timeline, Access::ReadWrite));
        let [write] = &buffer.usage.conflicts(Access::Read)[..] else { panic!("one write conflicts") };
        assert!(write.is_needed && !write.point.is_unsubmitted());
        producer.join().unwrap();
    });
}

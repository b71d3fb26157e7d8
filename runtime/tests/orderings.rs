//! Model-checks ring publication and signal wake-up: loom runs the runtime's own source under every
//! interleaving and every reordering that the memory model allows.

use std::sync::Arc;
use std::task::{Wake, Waker};

use loom::sync::Notify;
use loom::thread;

use self::base::sync::{AtomicU64, Lock, Ordering};
use self::ring::Ring;
use self::sleepers::{Interest, Sleepers};

#[path = "../src/hsa/queue/ring.rs"]
mod ring;
#[allow(dead_code)]
#[path = "../src/wait/sleepers.rs"]
mod sleepers;

mod base {
    pub mod sync {
        pub use loom::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, Ordering, fence};
        pub use loom::thread::yield_now;

        pub enum Rank {
            Sleepers,
            Usage,
        }

        #[derive(Default)]
        pub struct Lock<T>(loom::sync::Mutex<T>);

        impl<T> Lock<T> {
            pub fn new(_: Rank, value: T) -> Self {
                Self(loom::sync::Mutex::new(value))
            }

            pub fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
                self.0.lock().unwrap()
            }
        }
    }
}

const INVALID: u64 = 1;
const NOT_RUNG: u64 = u64::MAX;

/// A ring's memory, with the command processor's side of it.
struct Memory {
    slots: Vec<[AtomicU64; 8]>,
    indices: [AtomicU64; 3],
}

impl Memory {
    fn new(slots: usize) -> Arc<Self> {
        let slots = (0..slots).map(|_| [INVALID; 8].map(AtomicU64::new)).collect();
        Arc::new(Self { slots, indices: [0, 0, NOT_RUNG].map(AtomicU64::new) })
    }

    fn ring(&self) -> Ring<'_> {
        let [write_index, read_index, doorbell] = &self.indices;
        Ring { slots: &self.slots, write_index, read_index, doorbell }
    }

    /// Takes a packet if its header is valid, and checks that its body is the one that came with it.
    fn consume(&self, index: u64) -> Option<u64> {
        let ring = self.ring();
        let slot = ring.slot(index);
        let header = slot[0].load(Ordering::Acquire);
        (header != INVALID).then(|| {
            assert_eq!([&slot[1], &slot[7]].map(|word| word.load(Ordering::Relaxed)), [header; 2]);
            slot[0].store(INVALID, Ordering::Relaxed);
            ring.read_index.store(index + 1, Ordering::Release);
            header
        })
    }
}

fn packet(mark: u64) -> kfd_sys::aql::RawPacket {
    [mark; 8]
}

#[test]
fn a_streams_packets_are_whole_before_the_write_index_or_the_doorbell_shows_them() {
    loom::model(|| {
        let memory = Memory::new(2);
        let producer = Arc::clone(&memory);
        let producer = thread::spawn(move || {
            (0..2).for_each(|index| producer.ring().write(index, &packet(10 + index)));
            producer.ring().publish(2);
        });
        let ring = memory.ring();
        let rung = ring.doorbell.load(Ordering::Acquire);
        let end = ring.write_index.load(Ordering::Acquire);
        assert!(rung == NOT_RUNG || (rung, end) == (1, 2));
        (0..end).for_each(|index| assert_eq!(memory.consume(index), Some(10 + index)));
        producer.join().unwrap();
    });
}

#[test]
fn two_producers_never_share_a_slot_or_overwrite_one_that_is_not_free() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let memory = Memory::new(1);
        let producers = [10, 20].map(|mark| {
            let memory = Arc::clone(&memory);
            thread::spawn(move || memory.ring().try_submit(&packet(mark)).map(|index| (index, mark)))
        });
        let mut consumed = Vec::from_iter(memory.consume(0));
        let mut submitted: Vec<_> =
            producers.into_iter().filter_map(|producer| producer.join().unwrap()).collect();
        consumed.extend(memory.consume(consumed.len() as u64));
        submitted.sort_unstable();
        assert!(!submitted.is_empty() && submitted.into_iter().eq((0..).zip(consumed)));
    });
}

/// A signal, the driver's two auto-reset events, and the list of sleepers.
#[derive(Default)]
struct World {
    value: AtomicU64,
    interest: Interest,
    sleepers: Sleepers,
    events: Lock<Events>,
    event_fired: loom::sync::Condvar,
}

#[derive(Default)]
struct Events {
    signal: bool,
    service: bool,
    stop: bool,
}

struct Woken(Notify, AtomicU64);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.1.store(1, Ordering::Release);
        self.0.notify();
    }
}

impl World {
    fn fire(&self, set: impl FnOnce(&mut Events)) {
        set(&mut self.events.lock());
        self.event_fired.notify_all();
    }

    /// As the monitor thread does.
    fn monitor(&self) {
        loop {
            let listening = self.sleepers.sweep_for_monitor().listening;
            let mut events = self.events.lock();
            while !(std::mem::take(&mut events.service) | (listening && std::mem::take(&mut events.signal))) {
                if events.stop {
                    return;
                }
                events = self.event_fired.wait(events).unwrap();
            }
        }
    }

    /// As `Signal::wait` does. A lost wake-up is a deadlock, which loom reports.
    fn wait(self: &Arc<Self>) {
        self.interest.enter();
        let (world, woken) = (Arc::clone(self), Arc::new(Woken(Notify::new(), AtomicU64::new(0))));
        let ready = Box::new(move || world.value.load(Ordering::Acquire) == 1);
        if let Some(registration) = self.sleepers.register(ready, Waker::from(Arc::clone(&woken))) {
            if registration.alert_monitor {
                self.fire(|events| events.service = true);
            }
            while woken.1.load(Ordering::Acquire) == 0 {
                woken.0.wait();
            }
        }
        assert_eq!(self.value.load(Ordering::Relaxed), 1);
    }
}

fn beside(world: &Arc<World>, work: fn(&World)) -> thread::JoinHandle<()> {
    let world = Arc::clone(world);
    thread::spawn(move || work(&world))
}

#[test]
fn a_store_from_the_host_always_wakes_a_waiter() {
    loom::model(|| {
        let world = Arc::new(World::default());
        let host = beside(&world, |world| {
            world.value.store(1, Ordering::Release);
            if world.interest.exists() {
                world.sleepers.sweep();
            }
        });
        world.wait();
        host.join().unwrap();
    });
}

#[test]
fn an_interrupt_always_wakes_a_waiter_whether_or_not_the_monitor_was_listening() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let world = Arc::new(World::default());
        let monitor = beside(&world, World::monitor);
        let gpu = beside(&world, |world| {
            world.value.store(1, Ordering::Release);
            world.fire(|events| events.signal = true);
        });
        world.wait();
        world.fire(|events| events.stop = true);
        [monitor, gpu].into_iter().for_each(|thread| thread.join().unwrap());
    });
}

//! How a wait on a signal ends.

use std::sync::Arc;
use std::task::{Wake, Waker};

use loom::sync::Notify;
use loom::thread;

use self::sleepers::{Interest, Sleepers};
use crate::base::sync::{AtomicU64, Lock, Ordering};

#[allow(dead_code)]
#[path = "../../src/wait/sleepers.rs"]
mod sleepers;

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

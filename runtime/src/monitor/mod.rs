//! Waiting, and the one thread that sleeps in the driver.
//!
//! All signals share one driver event, and only the monitor thread waits for it. So there is no limit
//! on signals, no wake-up can go to the wrong thread on drivers without event ages, and a fault can
//! end every wait.

mod events;
mod faults;
mod signal_pool;
mod sleepers;
mod thread;

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

pub(crate) use self::events::{Event, Events};

pub(crate) use self::signal_pool::{SignalPool, SignalSlot};
pub(crate) use self::sleepers::Interest;
use self::sleepers::Sleepers;
pub(crate) use self::thread::{MonitorThread, join, spawn};
use crate::driver::{Driver, Vm, insist};
use crate::queue::DriverQueue;
use crate::sync::{Mutex, lock};

/// How long a wait spins before it sleeps. Short kernels finish sooner than an interrupt arrives.
const SPIN: Duration = Duration::from_micros(100);

pub(crate) struct Monitor {
    driver: Arc<Driver>,
    pub events: Events,
    pub sleepers: Sleepers,
    pub signals: Arc<SignalPool>,
    pub queues: Mutex<Vec<Arc<DriverQueue>>>,
    /// How many timelines there are, which numbers them.
    pub timeline_count: std::sync::atomic::AtomicUsize,
    gpus: Mutex<Vec<Arc<Vm>>>,
}

impl Monitor {
    /// Reports this GPU's faults from now on.
    pub fn watch(&self, vm: &Arc<Vm>) {
        lock(&self.gpus).push(Arc::clone(vm));
    }

    /// Makes the monitor thread look at everything again.
    pub fn alert(&self) {
        _ = insist(|| self.driver.kfd.set_event(self.events.service.id));
    }

    /// Has `waker` woken once `ready` holds, and returns the key that cancels that. If it holds
    /// already, returns nothing.
    pub fn notify(&self, ready: impl Fn() -> bool + Send + 'static, waker: Waker) -> Option<u64> {
        let registration = self.sleepers.register(Box::new(ready), waker)?;
        if registration.alert_monitor {
            self.alert();
        }
        Some(registration.key)
    }

    /// Blocks until `ready` holds or the timeout passes. Only a signal or a fault may make it hold.
    pub fn block(&self, timeout: Option<Duration>, ready: impl Fn() -> bool + Clone + Send + 'static) {
        let start = Instant::now();
        if spin(start, timeout, || ready().then_some(())).is_none() {
            self.park(start, timeout, Duration::MAX, ready);
        }
    }

    /// The sleeping part of a wait that began at `start`. For what may come to hold unannounced, it looks ever
    /// more rarely, and at least once in `period`.
    pub fn park(
        &self,
        start: Instant,
        timeout: Option<Duration>,
        period: Duration,
        ready: impl Fn() -> bool + Clone + Send + 'static,
    ) {
        while !ready() {
            let waited = start.elapsed();
            let left = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(waited));
            if left.is_zero() {
                return;
            }
            let waker = Arc::new(Unpark(std::thread::current())).into();
            if let Some(key) = self.notify(ready.clone(), waker) {
                std::thread::park_timeout(if period < left { period.min(waited) } else { left });
                self.sleepers.cancel(key);
            }
        }
    }

    /// Drops `value` once `ready` holds: now, or later on whichever thread sees it. The value must not
    /// hold the connection, whose end is what finally makes every wait end.
    pub fn drop_when(&self, ready: impl Fn() -> bool + Send + 'static, value: impl Send + 'static) {
        self.notify(ready, Arc::new(DropOnWake(Mutex::new(value))).into());
    }
}

/// The first part of a wait that began at `start`, which only reads. Gives nothing if it is time to sleep.
#[inline]
pub(crate) fn spin<T>(start: Instant, timeout: Option<Duration>, look: impl Fn() -> Option<T>) -> Option<T> {
    let limit = timeout.map_or(SPIN, |timeout| timeout.min(SPIN));
    loop {
        let found = look();
        if found.is_some() || start.elapsed() >= limit {
            return found;
        }
        std::hint::spin_loop();
    }
}

struct Unpark(std::thread::Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

struct DropOnWake<T>(Mutex<T>);

impl<T: Send> Wake for DropOnWake<T> {
    fn wake(self: Arc<Self>) {}
}

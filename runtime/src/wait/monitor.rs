//! Waits on signals.
//!
//! All signals share one driver event, and only the monitor thread waits for it. So there is no limit
//! on signals, no wake-up can go to the wrong thread on drivers without event ages, and a fault can
//! end every wait.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use super::sleepers::Sleepers;
use super::{SPIN, Worker, spin, time_left};
use crate::base::Result;
use crate::driver::{Driver, Events, Vm, insist};

pub(crate) struct Monitor {
    pub(super) driver: Arc<Driver>,
    pub events: Events,
    pub sleepers: Sleepers,
    pub worker: Arc<Worker>,
    pub(super) is_stopping: AtomicBool,
}

impl Monitor {
    pub fn new(vm: &Arc<Vm>) -> Result<Arc<Self>> {
        let (sleepers, worker, is_stopping) = Default::default();
        let (driver, events) = (Arc::clone(&vm.driver), Events::create(vm)?);
        Ok(Arc::new(Self { driver, events, sleepers, worker, is_stopping }))
    }

    /// Makes the monitor thread look at everything again.
    pub(super) fn alert(&self) {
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

    /// Blocks until `ready` holds. Only a signal or a fault may make it hold.
    pub fn block(&self, ready: impl Fn() -> bool + Clone + Send + 'static) {
        let start = Instant::now();
        if spin(start, SPIN, None, || ready().then_some(())).is_none() {
            self.park(start, None, Duration::MAX, ready);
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
        while !ready()
            && let Some(left) = time_left(start, timeout)
        {
            let waker = Arc::new(Unpark(std::thread::current())).into();
            if let Some(key) = self.notify(ready.clone(), waker) {
                std::thread::park_timeout(if period < left { period.min(start.elapsed()) } else { left });
                self.sleepers.cancel(key);
            }
        }
    }

    /// Keeps `ready`, with all that it holds, until it gives true. It must not hold the connection, whose end is
    /// what finally makes every wait end.
    pub fn keep_until(&self, ready: impl Fn() -> bool + Send + 'static) {
        self.notify(ready, Waker::noop().clone());
    }
}

struct Unpark(std::thread::Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

//! Waiting: the one thread that sleeps in the driver, those who sleep on it, and threads for users' code.

mod listening;
mod monitor;
mod sleepers;
mod worker;

use std::time::{Duration, Instant};

pub(crate) use self::listening::{Listener, Loss};
pub(crate) use self::monitor::Monitor;
pub(crate) use self::sleepers::Interest;
pub(crate) use self::worker::{Worker, join, spawn};

/// How long a wait spins before it sleeps. Short kernels finish sooner than an interrupt arrives.
const SPIN: Duration = Duration::from_micros(100);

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

/// What is left of a wait that began at `start`, unless its time is up.
pub(crate) fn time_left(start: Instant, timeout: Option<Duration>) -> Option<Duration> {
    timeout.map_or(Some(Duration::MAX), |timeout| timeout.checked_sub(start.elapsed()))
}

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
pub(crate) const SPIN: Duration = Duration::from_micros(100);
/// The same for a caller who asks for an active wait. Waking takes two thread switches, which is little beside this.
pub(crate) const ACTIVE_SPIN: Duration = Duration::from_millis(1);
const LOOKS_PER_CLOCK_READING: u32 = 8;

/// The first part of a wait that began at `start`, which only reads. Gives nothing if it is time to sleep.
#[inline]
pub(crate) fn spin<T>(
    start: Instant,
    longest: Duration,
    timeout: Option<Duration>,
    look: impl Fn() -> Option<T>,
) -> Option<T> {
    let limit = timeout.map_or(longest, |timeout| timeout.min(longest));
    if limit.is_zero() {
        return look();
    }
    loop {
        // Reading the clock takes longer than a look, and would make each wait end later.
        for _ in 0..LOOKS_PER_CLOCK_READING {
            if let found @ Some(_) = look() {
                return found;
            }
            std::hint::spin_loop();
        }
        match start.elapsed() {
            elapsed if elapsed >= limit => return None,
            // Whoever is to end the wait may need this core.
            elapsed if elapsed >= SPIN => std::thread::yield_now(),
            _ => {}
        }
    }
}

/// What is left of a wait that began at `start`, unless its time is up.
pub(crate) fn time_left(start: Instant, timeout: Option<Duration>) -> Option<Duration> {
    timeout.map_or(Some(Duration::MAX), |timeout| timeout.checked_sub(start.elapsed()))
}

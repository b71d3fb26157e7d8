//! Lets a program end a call that blocks, as it must to answer Ctrl-C.

use std::cell::Cell;
use std::time::Duration;

use super::{Error, Result};

/// How long a wait goes without asking.
const PERIOD: Duration = Duration::from_millis(25);

thread_local! {
    static SHOULD_STOP: Cell<Option<fn() -> bool>> = const { Cell::new(None) };
}

/// Runs `work`, in which every call that waits for the program's own kernels asks `should_stop` 40 times a second, on
/// this thread and under none of the runtime's locks. If that says so, the call fails with [`Error::Interrupted`].
///
/// Submitted work goes on, and the stream stays usable. A large copy may have been done in part.
pub fn interruptible<R>(should_stop: fn() -> bool, work: impl FnOnce() -> R) -> R {
    let _scope = Restore(SHOULD_STOP.replace(Some(should_stop)));
    work()
}

struct Restore(Option<fn() -> bool>);

impl Drop for Restore {
    fn drop(&mut self) {
        SHOULD_STOP.set(self.0);
    }
}

/// The longest that a wait may sleep before it calls [`check`].
pub(crate) fn longest_sleep() -> Duration {
    SHOULD_STOP.get().map_or(Duration::MAX, |_| PERIOD)
}

pub(crate) fn check() -> Result<()> {
    // The program's function may itself call the runtime.
    let scope = Restore(SHOULD_STOP.take());
    if scope.0.is_some_and(|should_stop| should_stop()) { Err(Error::Interrupted) } else { Ok(()) }
}

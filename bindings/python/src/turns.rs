//! A lock for objects that threads share and may hold while they wait. Ctrl-C interrupts a wait for the lock.

use std::cell::RefCell;

use parking_lot::ReentrantMutex;

use crate::blocking::{PERIOD, check_signals};

pub struct Turns<T>(ReentrantMutex<RefCell<T>>);

impl<T> Turns<T> {
    pub fn new(value: T) -> Self {
        Self(ReentrantMutex::new(RefCell::new(value)))
    }

    /// Runs `work` under the lock. The caller must have released the GIL.
    pub fn take<R>(&self, work: impl FnOnce(&mut T) -> aqlrt::Result<R>) -> aqlrt::Result<R> {
        let turn = loop {
            match self.0.try_lock_for(PERIOD) {
                Some(turn) => break turn,
                None => check_signals()?,
            }
        };
        let mut value = turn.try_borrow_mut().map_err(|_| {
            aqlrt::Error::Unsupported(
                "a signal handler cannot use a stream or graph while it interrupts a call on it; raise an exception instead",
            )
        })?;
        work(&mut value)
    }
}

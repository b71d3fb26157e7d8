//! A lock for what threads share and hold across a wait. Waiting for it hears Ctrl-C.

use std::cell::RefCell;

use parking_lot::ReentrantMutex;

use crate::blocking::{PERIOD, check_signals};

pub struct Turns<T>(ReentrantMutex<RefCell<T>>);

impl<T> Turns<T> {
    pub fn new(value: T) -> Self {
        Self(ReentrantMutex::new(RefCell::new(value)))
    }

    /// The caller has released the interpreter.
    pub fn take<R>(&self, work: impl FnOnce(&mut T) -> aqlrt::Result<R>) -> aqlrt::Result<R> {
        let turn = loop {
            match self.0.try_lock_for(PERIOD) {
                Some(turn) => break turn,
                None => check_signals()?,
            }
        };
        let mut value = turn.try_borrow_mut().map_err(|_| {
            aqlrt::Error::Unsupported(
                "a signal handler cannot use the stream or graph whose call it interrupts; raise instead",
            )
        })?;
        work(&mut value)
    }
}

//! Locks and lazy values.

use std::sync::{MutexGuard, OnceLock, PoisonError};

use crate::status::Result;

/// A mutex that a panic does not poison, since the guard around every call lets the program go on.
#[derive(Default)]
pub struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A value that is made on first use. If that fails, the next use tries again.
pub struct Lazy<T> {
    value: OnceLock<T>,
    making: Mutex<()>,
}

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), making: Mutex::new(()) }
    }
}

impl<T> Lazy<T> {
    pub fn peek(&self) -> Option<&T> {
        self.value.get()
    }

    #[inline]
    pub fn get(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        self.value.get().map_or_else(|| self.make(make), Ok)
    }

    #[cold]
    fn make(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        let _making = self.making.lock();
        self.value.get().map_or_else(|| make().map(|value| self.value.get_or_init(|| value)), Ok)
    }
}

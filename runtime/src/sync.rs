//! The synchronisation types of the modules that the tests model-check with loom's in their place.

pub(crate) use std::sync::Mutex;
pub(crate) use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
use std::sync::{MutexGuard, PoisonError};

/// Locks a mutex. No lock here guards state that a panic can leave half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    #[cfg(test)]
    crate::cost_tests::count(|cost| cost.locks += 1);
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

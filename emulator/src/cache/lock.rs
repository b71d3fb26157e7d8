//! The lock of a set, which is taken for nearly every line that a kernel reads for the first time.
//!
//! A mutex is released with an atomic exchange, to learn of sleepers, and that waits until the lines just copied have
//! reached the host's cache. Nobody sleeps on this lock, so a plain store releases it.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering};

/// After so many looks, the holder has probably lost its processor.
const SPINS: u32 = 100;

/// It starts a line of the host's cache, which a small value shares with it.
#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct SpinLock<T> {
    is_taken: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: only a guard reaches the value, and there is one at a time. Sharing that guard shares the value.
unsafe impl<T: Send + Sync> Sync for SpinLock<T> {}

pub(super) struct Guard<'a, T>(&'a SpinLock<T>);

impl<T> SpinLock<T> {
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        while self.is_taken.swap(true, Ordering::Acquire) {
            self.wait();
        }
        Guard(self)
    }

    #[cold]
    fn wait(&self) {
        for _ in 0..SPINS {
            if !self.is_taken.load(Ordering::Relaxed) {
                return;
            }
            std::hint::spin_loop();
        }
        std::thread::yield_now();
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.is_taken.store(false, Ordering::Release);
    }
}

//! Tells a forked child from its parent without a system call.
//!
//! A child has none of its parent's GPU mappings or threads, and may have inherited locks that
//! nobody will release. So a handle checks its epoch before it touches anything.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Error, Result};

static FORKS: AtomicUsize = AtomicUsize::new(0);

/// How many forks lie between the first process to use aqlrt and the one that made a handle.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Epoch(pub usize);

impl Epoch {
    #[inline]
    pub fn current() -> Self {
        extern "C" fn count_fork() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        static REGISTER: Once = Once::new();
        // SAFETY: the handler only touches an atomic, which is allowed after a fork.
        REGISTER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) });
        Self(FORKS.load(Ordering::Relaxed))
    }

    #[inline]
    pub fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn check(self) -> Result<()> {
        if self.is_inherited() { Err(Error::Forked) } else { Ok(()) }
    }
}

/// Owns a value that is leaked, not dropped, in a forked child.
pub(crate) struct LeakInChild<T> {
    epoch: Epoch,
    value: ManuallyDrop<T>,
    dispose: fn(T),
}

impl<T> LeakInChild<T> {
    pub fn new(value: T) -> Self {
        Self::disposed_by(value, drop)
    }

    /// Outside a child, dropping hands the value to `dispose`.
    pub fn disposed_by(value: T, dispose: fn(T)) -> Self {
        Self { epoch: Epoch::current(), value: ManuallyDrop::new(value), dispose }
    }

    /// The value, which is then not disposed of.
    pub fn into_inner(self) -> Result<T> {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: `this` is never dropped or used again.
        this.epoch.check().map(|()| unsafe { ManuallyDrop::take(&mut this.value) })
    }

    /// The value, unless this is a forked child.
    #[inline]
    pub fn get(&self) -> Result<&T> {
        self.epoch.check().map(|()| &*self.value)
    }

    #[inline]
    pub fn get_mut(&mut self) -> Result<&mut T> {
        self.epoch.check().map(|()| &mut *self.value)
    }

    /// The value, for what needs neither a lock nor GPU-visible memory.
    #[inline]
    pub fn peek(&self) -> &T {
        &self.value
    }
}

impl<T: Clone> Clone for LeakInChild<T> {
    fn clone(&self) -> Self {
        Self { epoch: self.epoch, value: self.value.clone(), dispose: self.dispose }
    }
}

impl<T> Drop for LeakInChild<T> {
    fn drop(&mut self) {
        if !self.epoch.is_inherited() {
            // SAFETY: nothing uses the field afterwards.
            (self.dispose)(unsafe { ManuallyDrop::take(&mut self.value) });
        }
    }
}

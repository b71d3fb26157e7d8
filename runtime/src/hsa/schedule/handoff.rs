//! How a timeline's producer uses its channel without a lock, although the scheduler may want it back at any time.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr;

use crate::base::sync::{AtomicPtr, Ordering, yield_now};

/// Stands for the value while somebody is using it. No allocation has this address.
const IN_USE: usize = usize::MAX;

/// Holds a value or nothing. Its user never waits, and whoever takes it away waits only for a use that has begun.
pub struct Handoff<T>(AtomicPtr<T>, PhantomData<std::sync::Mutex<Box<T>>>);

/// One use of the value. It must be short, and must not block.
pub struct Entered<'a, T> {
    handoff: &'a Handoff<T>,
    value: *mut T,
}

impl<T> Handoff<T> {
    pub fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    #[inline(always)]
    fn replace_value_with(&self, replacement: *mut T) -> Option<*mut T> {
        let value = self.0.load(Ordering::Relaxed);
        let is_there = !value.is_null() && value.addr() != IN_USE;
        is_there
            .then(|| self.0.compare_exchange(value, replacement, Ordering::Acquire, Ordering::Relaxed).ok())?
    }

    /// The value, if it is there.
    #[inline(always)]
    pub fn enter(&self) -> Option<Entered<'_, T>> {
        self.replace_value_with(ptr::without_provenance_mut(IN_USE))
            .map(|value| Entered { handoff: self, value })
    }

    /// Takes the value away. It sees all that earlier uses did.
    pub fn take(&self) -> Option<Box<T>> {
        while !self.0.load(Ordering::Relaxed).is_null() {
            match self.replace_value_with(ptr::null_mut()) {
                // SAFETY: the pointer is from a box, and the exchange has made this its only holder.
                Some(value) => return Some(unsafe { Box::from_raw(value) }),
                None => yield_now(),
            }
        }
        None
    }

    /// Later uses see all that came before this.
    ///
    /// # Panics
    /// If it holds a value already.
    pub fn put(&self, value: Box<T>) {
        let put = self.0.compare_exchange(
            ptr::null_mut(),
            Box::into_raw(value),
            Ordering::Release,
            Ordering::Relaxed,
        );
        assert!(put.is_ok(), "a timeline has one channel");
    }

    /// Comes between two uses: it sees all that earlier ones did, and later ones see all that came before it. If the
    /// value is away, the latter holds only for a caller who excludes [`put`](Self::put).
    pub fn interpose(&self) {
        while !self.0.load(Ordering::Acquire).is_null() && self.enter().is_none() {
            yield_now();
        }
    }
}

impl<T> Drop for Handoff<T> {
    fn drop(&mut self) {
        self.take();
    }
}

impl<T> Deref for Entered<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the pointer is from a box, and this is its only holder until it is dropped.
        unsafe { &*self.value }
    }
}

impl<T> DerefMut for Entered<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above.
        unsafe { &mut *self.value }
    }
}

impl<T> Drop for Entered<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.handoff.0.store(self.value, Ordering::Release);
    }
}

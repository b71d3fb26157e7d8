//! Where the objects behind handles are kept.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::ffi::Handle;
use crate::status::{Result, Status};

/// Objects by handle. A stale or made-up handle is an error, never a wild pointer.
///
/// The low half of a handle that the table makes is 0, so that an object can number its parts there.
pub struct Table<T> {
    objects: Mutex<HashMap<Handle, Arc<T>>>,
    invalid: Status,
}

impl<T> Table<T> {
    pub fn new(invalid: Status) -> Self {
        Self { objects: Mutex::default(), invalid }
    }

    pub fn add(&self, object: T) -> Handle {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let mut objects = self.objects.lock();
        loop {
            let handle = u64::from(NEXT.fetch_add(1, Ordering::Relaxed)) << 32;
            if handle != 0 && !objects.contains_key(&handle) {
                objects.insert(handle, Arc::new(object));
                return handle;
            }
        }
    }

    /// For an object whose handle is an address.
    pub fn insert(&self, handle: Handle, object: Arc<T>) {
        self.objects.lock().insert(handle, object);
    }

    pub fn get(&self, handle: Handle) -> Result<Arc<T>> {
        self.objects.lock().get(&handle).cloned().ok_or(self.invalid)
    }

    /// The object that a part's handle belongs to, and the part's number.
    pub fn owner_of(&self, part: Handle) -> Option<(Arc<T>, usize)> {
        Some((self.get(part >> 32 << 32).ok()?, (part as u32).checked_sub(1)? as usize))
    }

    pub fn remove(&self, handle: Handle) -> Result<Arc<T>> {
        self.objects.lock().remove(&handle).ok_or(self.invalid)
    }

    /// In the order of their handles.
    pub fn all(&self) -> Vec<(Handle, Arc<T>)> {
        let mut all: Vec<_> =
            self.objects.lock().iter().map(|(handle, object)| (*handle, Arc::clone(object))).collect();
        all.sort_unstable_by_key(|(handle, _)| *handle);
        all
    }
}

/// The handle of an object's part.
pub fn part(owner: Handle, number: usize) -> Handle {
    owner + 1 + number as u64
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

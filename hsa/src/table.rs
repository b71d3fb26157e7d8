//! Where the objects behind handles are kept.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use foldhash::HashMap;

use crate::ffi::Handle;
use crate::status::{Result, Status};
use crate::sync::Mutex;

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

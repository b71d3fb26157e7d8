//! Model checks: loom runs the runtime's own source under every interleaving and every reordering that the memory
//! model allows. The modules here stand in for what that source imports.

mod rings;
mod timelines;
mod tracking;
mod waking;

mod hsa {
    pub(crate) use crate::timelines as schedule;
}

mod base {
    pub mod sync {
        pub use loom::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, Ordering, fence};
        pub use loom::thread::yield_now;

        pub enum Rank {
            Sleepers,
            Usage,
        }

        #[derive(Default)]
        pub struct Lock<T>(loom::sync::Mutex<T>);

        impl<T> Lock<T> {
            pub fn new(_: Rank, value: T) -> Self {
                Self(loom::sync::Mutex::new(value))
            }

            pub fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
                self.0.lock().unwrap()
            }
        }
    }
}

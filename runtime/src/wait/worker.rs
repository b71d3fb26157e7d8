//! Threads for whatever runs users' code or may block. However long one job takes, it holds up no other.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::base::sync::Lock;
use crate::base::{Result, limits};

/// How long a thread stays without a job.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Worker {
    jobs: Lock<Jobs>,
    has_jobs: Condvar,
}

#[derive(Default)]
struct Jobs {
    pending: VecDeque<Box<dyn FnOnce() + Send>>,
    /// The threads that are starting or have no job.
    idle_threads: usize,
}

impl Worker {
    /// Starts a job on an idle thread, or else on a new one. The caller holds no lock, since a process that can
    /// have no more threads has the caller do the job.
    pub fn run(self: &Arc<Self>, job: impl FnOnce() + Send + 'static) {
        let mut jobs = self.jobs.lock();
        jobs.pending.push_back(Box::new(job));
        if jobs.pending.len() <= jobs.idle_threads {
            return self.has_jobs.notify_one();
        }
        jobs.idle_threads += 1;
        drop(jobs);
        let worker = Arc::clone(self);
        if spawn("aqlrt-worker", move || worker.serve(LINGER)).is_err() {
            self.serve(Duration::ZERO);
        }
    }

    fn serve(&self, linger: Duration) {
        let (mut jobs, mut idle_since) = (self.jobs.lock(), Instant::now());
        loop {
            if let Some(job) = jobs.pending.pop_front() {
                jobs.idle_threads -= 1;
                drop(jobs);
                Self::contain(job);
                (jobs, idle_since) = (self.jobs.lock(), Instant::now());
                jobs.idle_threads += 1;
            } else if let Some(left) = linger.checked_sub(idle_since.elapsed()) {
                jobs = jobs.sleep(&self.has_jobs, Some(left));
            } else {
                jobs.idle_threads -= 1;
                return;
            }
        }
    }

    /// Runs users' code, whose panic ends that call alone.
    pub fn contain<T>(call: impl FnOnce() -> T) -> Option<T> {
        catch_unwind(AssertUnwindSafe(call)).inspect_err(|_| tracing::warn!("a callback panicked")).ok()
    }
}

/// Starts a thread with the stack that `pthread_create` would give it, which C callbacks count on.
pub(crate) fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let (mut attributes, mut stack_size) = (MaybeUninit::uninit(), 0);
    #[allow(unsafe_code)]
    // SAFETY: the attributes are initialised before they are read, which on Linux cannot fail.
    unsafe {
        libc::pthread_attr_init(attributes.as_mut_ptr());
        libc::pthread_attr_getstacksize(attributes.as_ptr(), &mut stack_size);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    let builder = std::thread::Builder::new().name(name.into()).stack_size(stack_size);
    builder.spawn(run).map_err(|_| limits::reached().unwrap_or(limits::THREADS))
}

/// Waits for a thread, unless this is that thread: a handler may drop the last handle.
pub(crate) fn join(thread: JoinHandle<()>) {
    if thread.thread().id() != std::thread::current().id() {
        _ = thread.join();
    }
}

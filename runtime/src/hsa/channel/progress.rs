//! How far a timeline has got, as any thread can see it without a lock.
//!
//! Submissions are numbered from 1. They are accepted, issued to a queue and completed, each in order. A submission
//! completes by taking a signal from 1 to 0, and that signal later serves other submissions, of any timeline.

use crate::base::sync::{AtomicU64, Ordering};

pub struct Progress {
    accepted: AtomicU64,
    issued: AtomicU64,
    /// The last that somebody has seen complete. A signal is reused only after this has passed its submission.
    completed: AtomicU64,
    /// The first that will never complete.
    lost_from: AtomicU64,
    /// The first of those from which on no queue holds any.
    void_from: AtomicU64,
}

impl Progress {
    pub fn new() -> Self {
        let [accepted, issued, completed] = [0; 3].map(AtomicU64::new);
        let [lost_from, void_from] = [u64::MAX; 2].map(AtomicU64::new);
        Self { accepted, issued, completed, lost_from, void_from }
    }

    #[inline]
    pub fn accepted(&self) -> u64 {
        self.accepted.load(Ordering::Acquire)
    }

    #[inline]
    pub fn issued(&self) -> u64 {
        self.issued.load(Ordering::Acquire)
    }

    pub fn completed(&self) -> u64 {
        self.seen_completed().min(self.lost_from() - 1)
    }

    /// As [`completed`](Self::completed), for a timeline that has lost nothing.
    #[inline]
    pub fn seen_completed(&self) -> u64 {
        self.completed.load(Ordering::Acquire)
    }

    #[inline]
    pub fn lost_from(&self) -> u64 {
        self.lost_from.load(Ordering::Acquire)
    }

    #[inline]
    pub fn is_lost(&self, sequence: u64) -> bool {
        sequence >= self.lost_from()
    }

    pub fn void_from(&self) -> u64 {
        self.void_from.load(Ordering::Acquire)
    }

    /// Whether a submission has completed. Number 0 always has.
    #[inline]
    pub fn is_done(&self, sequence: u64, signal_is_zero: impl FnOnce() -> bool) -> bool {
        let is_known = || sequence <= self.completed.load(Ordering::Acquire);
        if is_known() {
            return !self.is_lost(sequence);
        }
        // The signal may have been reused meanwhile. If it is not 0, that is found by looking again. If it is, the
        // submission has either completed or been declared lost before.
        let is_done =
            sequence <= self.issued() && (signal_is_zero() || is_known()) && !self.is_lost(sequence);
        if is_done {
            self.completed.fetch_max(sequence, Ordering::AcqRel);
        }
        is_done
    }

    /// Looks for further submissions that have completed, and returns the last.
    pub fn catch_up(&self, signal_is_zero: impl Fn(u64) -> bool) -> u64 {
        let (mut done, mut unknown) = (self.completed(), self.issued());
        // They complete in order, so it can bisect. The last one is tried first, since it is often done.
        let mut next = unknown;
        while done < unknown {
            if self.is_done(next, || signal_is_zero(next)) {
                done = next;
            } else {
                unknown = next - 1;
            }
            next = (done + unknown).div_ceil(2);
        }
        done
    }

    /// Only the holder of the timeline's queue or of the schedule's lock calls this and the following.
    #[inline]
    pub fn accept(&self, sequence: u64) {
        if sequence > self.accepted.load(Ordering::Relaxed) {
            self.accepted.store(sequence, Ordering::Release);
        }
    }

    /// The submission's signal has been set to 1, and the doorbell comes next.
    #[inline]
    pub fn issue(&self, sequence: u64) {
        self.accept(sequence);
        self.issued.store(sequence, Ordering::Release);
    }

    /// It comes before the signal of any of those submissions is changed or reused.
    pub fn lose(&self, first: u64) {
        self.lost_from.fetch_min(first, Ordering::AcqRel);
    }

    pub fn void(&self, first: u64) {
        self.void_from.fetch_min(first, Ordering::AcqRel);
    }
}

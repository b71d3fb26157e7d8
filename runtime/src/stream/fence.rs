//! A name for one submission.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::Timeline;
use crate::Result;
use crate::context::Context;
use crate::fork::LeakInChild;

pub(super) struct Source {
    pub timeline: Arc<Timeline>,
    /// Keeps the monitor thread running for whoever waits.
    pub _context: Arc<Context>,
}

/// The end of one submission and of all earlier ones of its stream. Poll it, wait for it or `.await` it on
/// any executor. It is cheap to clone, harmless to drop, and outlives its stream.
#[derive(Clone)]
pub struct Fence {
    source: Arc<LeakInChild<Source>>,
    pub(super) sequence: u64,
}

impl Fence {
    pub(super) fn new(source: Source) -> Self {
        Self { source: Arc::new(LeakInChild::new(source)), sequence: 0 }
    }

    pub(super) fn submission(&self) -> Result<(&Arc<Timeline>, u64)> {
        Ok((&self.source.get()?.timeline, self.sequence))
    }

    /// Whether the work has finished, or why it never will. It makes no system call.
    pub fn is_done(&self) -> Result<bool> {
        self.submission()?.0.poll(self.sequence)
    }

    /// Blocks until the work has finished. It spins for 100 µs and then sleeps.
    pub fn wait(&self) -> Result<()> {
        self.submission()?.0.wait(self.sequence, None)
    }

    /// As [`wait`](Self::wait), or fails with [`Error::Timeout`](crate::Error::Timeout), which cancels
    /// nothing and frees nothing.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        self.submission()?.0.wait(self.sequence, Some(timeout))
    }
}

impl fmt::Debug for Fence {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Fence(stream {}, submission {})", self.source.peek().timeline.id, self.sequence)
    }
}

impl IntoFuture for Fence {
    type Output = Result<()>;
    type IntoFuture = FenceFuture;

    fn into_future(self) -> FenceFuture {
        FenceFuture { fence: self, registration: None }
    }
}

impl IntoFuture for &Fence {
    type Output = Result<()>;
    type IntoFuture = FenceFuture;

    fn into_future(self) -> FenceFuture {
        self.clone().into_future()
    }
}

/// What awaiting a [`Fence`] polls. Dropping or forgetting it leaves the work running.
#[derive(Debug)]
#[must_use = "futures do nothing unless they are polled"]
pub struct FenceFuture {
    fence: Fence,
    registration: Option<u64>,
}

impl FenceFuture {
    fn cancel(&mut self) {
        if let (Some(key), Ok((timeline, _))) = (self.registration.take(), self.fence.submission()) {
            timeline.monitor.sleepers.cancel(key);
        }
    }
}

impl Future for FenceFuture {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, task: &mut std::task::Context<'_>) -> Poll<Result<()>> {
        self.cancel();
        let (timeline, sequence) = self.fence.submission()?;
        let watched = Arc::clone(timeline);
        self.registration =
            timeline.monitor.notify(move || watched.is_settled(sequence), task.waker().clone());
        if self.registration.is_some() { Poll::Pending } else { Poll::Ready(self.fence.wait()) }
    }
}

impl Drop for FenceFuture {
    fn drop(&mut self) {
        self.cancel();
    }
}

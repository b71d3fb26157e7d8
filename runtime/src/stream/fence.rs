//! A name for one submission.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use super::DeviceContext;
use crate::base::{Error, LeakInChild, Result, invalid};
use crate::hsa::schedule::{Point, Sleeper, Timeline};

struct FenceSource {
    timeline: Arc<Timeline>,
    /// If it is timed, the GPU's clock at its end.
    ticks: Option<Arc<OnceLock<u64>>>,
    /// Keeps the monitor thread running for whoever waits.
    context: Arc<DeviceContext>,
}

/// The end of one submission and of all earlier ones of its stream. Poll it, wait for it or `.await` it on
/// any executor. It is cheap to clone, harmless to drop, and outlives its stream.
#[derive(Clone)]
pub struct Fence {
    source: Arc<LeakInChild<FenceSource>>,
    pub(super) sequence: u64,
}

impl Fence {
    /// Stands for the number of a submission in the fence of work that was only recorded.
    pub(super) const CAPTURED: u64 = u64::MAX;

    pub(super) fn new(point: Point, ticks: Option<Arc<OnceLock<u64>>>, context: &Arc<DeviceContext>) -> Self {
        let source = FenceSource { timeline: point.timeline, ticks, context: Arc::clone(context) };
        Self { source: Arc::new(LeakInChild::new(source)), sequence: point.sequence }
    }

    fn timeline(&self) -> Result<&Arc<Timeline>> {
        if self.sequence == Self::CAPTURED {
            return Err(invalid!(
                "this work was captured into a graph and has not run; wait for the fence that its replay gives"
            ));
        }
        Ok(&self.source.get()?.timeline)
    }

    pub(super) fn point(&self) -> Result<Point> {
        Ok(self.timeline()?.at(self.sequence))
    }

    /// Whether the work has finished, or why it never will. It makes no system call.
    pub fn is_done(&self) -> Result<bool> {
        self.timeline()?.poll(self.sequence)
    }

    /// Blocks until the work has finished. It spins for 100 µs and then sleeps.
    pub fn wait(&self) -> Result<()> {
        self.timeline()?.wait(self.sequence, None)
    }

    /// As [`wait`](Self::wait), or fails with [`Error::Timeout`], which names the kernel that is running. That
    /// cancels nothing and frees nothing.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        self.timeline()?.wait(self.sequence, Some(timeout))
    }

    /// When the GPU reached a fence from [`Stream::timed_fence`](crate::Stream::timed_fence), in nanoseconds of the
    /// host's `CLOCK_BOOTTIME`. It waits for that, and may make a system call.
    pub fn time(&self) -> Result<u64> {
        let FenceSource { ticks, context, .. } = self.source.get()?;
        let ticks = ticks.as_ref().ok_or_else(|| {
            invalid!("this fence has no time stamp; get one that has from the stream's `timed_fence`")
        })?;
        self.wait()?;
        let ticks = *ticks.get().expect("a wait returns only after the time has been taken");
        Ok(context.clock()?.span((ticks, ticks))?.1)
    }

    /// How long after an earlier timed fence, of any stream or GPU, the GPU reached this one. It waits for both, and
    /// gives zero if the other came later.
    pub fn duration_since(&self, earlier: &Self) -> Result<Duration> {
        // The later one goes first, since it may correct the clock's rate for both.
        let end = self.time()?;
        Ok(Duration::from_nanos(end.saturating_sub(earlier.time()?)))
    }

    /// As [`Stream::cancel`](crate::Stream::cancel), from any thread, and also once the stream has been dropped.
    pub fn cancel_stream(&self) -> Result<()> {
        self.source.get()?.timeline.cancel(Error::Cancelled);
        Ok(())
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
    fn unregister(&mut self) {
        if let (Some(key), Ok(timeline)) = (self.registration.take(), self.fence.timeline()) {
            timeline.station.scheduler.unwatch(timeline, (self.fence.sequence, key));
        }
    }
}

impl Future for FenceFuture {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, task: &mut std::task::Context<'_>) -> Poll<Result<()>> {
        self.unregister();
        if self.fence.is_done()? {
            return Poll::Ready(Ok(()));
        }
        let (point, sleeper) = (self.fence.point()?, Sleeper::Task(task.waker().clone()));
        self.registration = Some(point.timeline.station.scheduler.lock().watch(&point, sleeper));
        Poll::Pending
    }
}

impl Drop for FenceFuture {
    fn drop(&mut self) {
        self.unregister();
    }
}

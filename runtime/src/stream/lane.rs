//! The inside of a stream: an engine with its bookkeeping.

use std::sync::Arc;

use super::fence::{Fence, Source};
use super::order::Order;
use super::profile::Profiler;
use super::{Engine, SpareTimelines, Timeline};
use crate::buffer::Lease;
use crate::context::Context;

use crate::queue::Client;
use crate::sync::lock;
use crate::{Access, QueueOptions, Result};

pub(crate) type MakeEngine<E> = fn(&Context, &Arc<dyn Client>, &QueueOptions) -> Result<E>;

pub(crate) struct Lane<E> {
    pub(super) engine: E,
    pub(super) order: Order,
    pub(super) context: Arc<Context>,
    pub(super) profiler: Option<Arc<Profiler>>,
    /// What [`Self::finish_and_lend`] lends.
    latest: Fence,
}

impl<E: Engine> Lane<E> {
    pub fn new(context: &Arc<Context>, options: &QueueOptions, make_engine: MakeEngine<E>) -> Result<Self> {
        let profiler = Profiler::new(context, options.profiling)?;
        let options = if profiler.is_some() { options.clone().profiling() } else { options.clone() };
        let timeline = Timeline::take(context)?;
        let engine = make_engine(context, &(Arc::clone(&timeline) as _), &options)
            .inspect_err(|_| drop(Recycle(Arc::clone(&timeline), Arc::clone(&context.timelines))))?;
        let source = Source { timeline: Arc::clone(&timeline), _context: Arc::clone(context) };
        let mut order = Order::new(timeline);
        order.bypasses_cache = engine.bypasses_cache();
        Ok(Self { engine, order, context: Arc::clone(context), profiler, latest: Fence::new(source) })
    }

    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        self.order.timeline.check()
    }

    pub fn timeline(&self) -> &Timeline {
        &self.order.timeline
    }

    /// Starts a launch or copy. What an earlier, refused one was to wait for is forgotten.
    #[inline]
    pub(super) fn begin(&mut self) -> Result<()> {
        if !self.order.pending.is_empty() {
            self.order.pending.clear();
        }
        self.check()
    }

    /// Writes a wait for each unfinished submission that the next command depends on.
    #[inline]
    pub(super) fn push_waits(&mut self) -> Result<()> {
        if self.order.pending.is_empty() { Ok(()) } else { self.push_pending_waits() }
    }

    fn push_pending_waits(&mut self) -> Result<()> {
        while let Some((other, sequence)) = self.order.pending.pop() {
            self.engine.make_room(&mut self.order)?;
            if let Some(signal) = self.order.timeline.depend_on(self.order.open, &other, sequence)? {
                self.engine.push_wait(signal);
            }
            self.order.note_synced(&other, sequence);
        }
        Ok(())
    }

    /// Sends what has been written, if anything.
    #[inline]
    pub(super) fn flush(&mut self) {
        if self.engine.is_open(&self.order) {
            self.engine.submit(&mut self.order);
        }
    }

    /// Sends what has been written, and names the stream's last submission.
    pub fn finish(&mut self) -> Fence {
        self.finish_and_lend().clone()
    }

    /// The same without counting a reference, which would wait for every store of the launch to drain.
    #[inline(always)]
    pub(super) fn finish_and_lend(&mut self) -> &Fence {
        self.flush();
        self.latest.sequence = self.order.open - 1;
        &self.latest
    }

    /// Orders the stream's later work after a fence.
    pub(super) fn wait_for(&mut self, fence: &Fence) -> Result<()> {
        let (timeline, sequence) = fence.submission()?;
        if !Arc::ptr_eq(&timeline.monitor, &self.context.monitor) {
            return Err(crate::error::invalid!(
                "the fence is of another system than the stream; wait on the host"
            ));
        }
        self.begin()?;
        self.order.follow(timeline, sequence)?;
        self.push_waits()?;
        self.order.last_untracked = self.order.open - u64::from(!self.engine.is_open(&self.order));
        Ok(())
    }

    /// Orders the stream's later work after every use of a block.
    pub fn follow_all_uses(&mut self, lease: &Lease) -> Result<()> {
        self.begin()?;
        self.order.prepare(lease.region(0, Access::ReadWrite))?;
        self.push_waits()
    }

    /// When profiling, ends the submission so that its time stamps are those of the last command alone.
    #[inline]
    pub(super) fn stamp(&mut self, name: impl FnOnce() -> String) {
        if let Some(profiler) = &self.profiler {
            profiler.collect_after(&self.order.timeline, self.order.open, name());
            self.flush();
        }
    }

    /// Lets the work run to its end, and destroys the queue then. It does not block.
    pub fn dispose(mut self) {
        if self.check().is_ok() {
            self.flush();
        }
        let (timeline, last) = (Arc::clone(&self.order.timeline), self.order.open - 1);
        let remains = (self.engine, Recycle(self.order.timeline, Arc::clone(&self.context.timelines)));
        self.context.monitor.drop_when(move || timeline.is_settled(last), remains);
    }
}

/// Offers a timeline to the next stream once its queue is gone.
struct Recycle(Arc<Timeline>, SpareTimelines);

impl Drop for Recycle {
    fn drop(&mut self) {
        let Self(timeline, spare) = self;
        timeline.do_chores(u64::MAX);
        if !timeline.has_failed() {
            lock(spare).push(Arc::clone(timeline));
        }
    }
}

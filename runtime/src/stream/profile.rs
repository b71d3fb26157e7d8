//! GPU time stamps, turned into the host's time.

use std::sync::{Arc, OnceLock};

use kfd_sys::aql::Scope;

use super::{DeviceContext, Fence, Order, Trace};
use crate::base::Result;
use crate::base::sync::Lock;
use crate::hsa::Clock;
use crate::hsa::channel::Work;
use crate::hsa::schedule::{Submission, TakeTimes, Timeline};

/// When one launch or copy ran, in nanoseconds of the host's `CLOCK_BOOTTIME`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// The kernel's name, or what was copied.
    pub name: String,
    /// When it started.
    pub start: u64,
    /// When it ended.
    pub end: u64,
}

pub(crate) struct Profiler {
    clock: Arc<Clock>,
    /// The spans that the user has yet to take, if they asked for them.
    pub spans: Option<Lock<Vec<Span>>>,
    trace: Option<Arc<Trace>>,
}

impl Profiler {
    pub(super) fn new(context: &DeviceContext, keep_spans: bool) -> Result<Option<Arc<Self>>> {
        if !keep_spans && context.services.trace.is_none() {
            return Ok(None);
        }
        Ok(Some(Arc::new(Self {
            clock: Arc::clone(context.clock()?),
            spans: keep_spans.then(Lock::default),
            trace: context.services.trace.clone(),
        })))
    }

    /// What makes a span of a submission's time stamps.
    pub(super) fn span_of(self: &Arc<Self>, timeline: &Timeline, name: String) -> TakeTimes {
        let (profiler, gpu, stream) = (Arc::clone(self), timeline.vm().index, timeline.id as usize);
        Box::new(move |stamps| match profiler.clock.span(stamps) {
            Ok((start, end)) => {
                let span = Span { name, start, end };
                profiler.trace.iter().for_each(|trace| trace.add(gpu, stream, &span));
                profiler.spans.iter().for_each(|spans| spans.lock().push(span.clone()));
            }
            Err(error) => tracing::warn!(%error, "a time stamp is lost"),
        })
    }
}

impl Order {
    /// Submits a marker whose time is kept, as HIP does for an event.
    pub(super) fn timed_fence(&mut self) -> Result<Fence> {
        self.refuse_in_capture("time a fence")?;
        self.context.clock()?;
        let ticks = Arc::new(OnceLock::new());
        let noted = Arc::clone(&ticks);
        let take_times: TakeTimes = Box::new(move |(_, end)| _ = noted.set(end));
        let marker = Submission {
            take_times: Some(take_times),
            ..Submission::new(Work::new(Scope::Agent, Scope::Agent))
        };
        Ok(Fence::new(self.submit(marker, &[][..], None, true)?, Some(ticks), &self.context))
    }
}

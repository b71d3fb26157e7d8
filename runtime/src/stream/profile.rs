//! GPU time stamps, turned into the host's time.

use std::sync::Arc;

use super::{Timeline, Trace};
use crate::Result;
use crate::context::Context;
use crate::hsa::Clock;
use crate::sync::{Mutex, lock};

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
    clock: Clock,
    /// The spans that the user has yet to take, if they asked for them.
    pub spans: Option<Mutex<Vec<Span>>>,
    trace: Option<Arc<Trace>>,
}

impl Profiler {
    pub(super) fn new(context: &Context, keep_spans: bool) -> Result<Option<Arc<Self>>> {
        if !keep_spans && context.trace.is_none() {
            return Ok(None);
        }
        Ok(Some(Arc::new(Self {
            clock: Clock::of(&context.vm)?,
            spans: keep_spans.then(Mutex::default),
            trace: context.trace.clone(),
        })))
    }

    #[cold]
    pub(super) fn collect_after(self: &Arc<Self>, timeline: &Timeline, sequence: u64, name: String) {
        let profiler = Arc::clone(self);
        let collect = move |timeline: &Timeline, finished: bool| {
            if finished && let Err(error) = profiler.collect(timeline, sequence, name) {
                tracing::warn!(%error, "a time stamp is lost");
            }
        };
        timeline.after(sequence, Box::new(collect));
    }

    fn collect(&self, timeline: &Timeline, sequence: u64, name: String) -> Result<()> {
        let (start, end) = self.clock.span(timeline.time_stamps(sequence))?;
        let span = Span { name, start, end };
        self.trace.iter().for_each(|trace| trace.add(timeline.vm.index, timeline.id, &span));
        self.spans.iter().for_each(|spans| lock(spans).push(span.clone()));
        Ok(())
    }
}

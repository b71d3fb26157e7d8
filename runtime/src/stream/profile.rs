//! GPU time stamps, turned into the host's time.

use std::sync::Arc;

use super::{Timeline, Trace};
use crate::Result;
use crate::context::Context;
use crate::driver::Vm;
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

/// The GPU's clock and the host's at one moment.
#[derive(Clone, Copy)]
struct Sample {
    ticks: u64,
    nanoseconds: u64,
}

impl Sample {
    fn take(vm: &Vm) -> Result<Self> {
        let counters = vm.driver.kfd.clock_counters(vm.gpu_id)?;
        Ok(Self { ticks: counters.gpu_clock_counter, nanoseconds: counters.system_clock_counter })
    }

    /// The driver does not give the GPU's frequency, so a time is placed between two samples.
    fn interpolate(self, later: Self, ticks: u64) -> u64 {
        let elapsed = u128::from(later.nanoseconds.saturating_sub(self.nanoseconds));
        let share = u128::from(ticks.saturating_sub(self.ticks));
        self.nanoseconds
            + (elapsed * share / u128::from(later.ticks.saturating_sub(self.ticks).max(1))) as u64
    }
}

pub(crate) struct Profiler {
    /// Two samples. The later is renewed when a time stamp lies past it.
    samples: Mutex<[Sample; 2]>,
    /// The spans that the user has yet to take, if they asked for them.
    pub spans: Option<Mutex<Vec<Span>>>,
    trace: Option<Arc<Trace>>,
}

impl Profiler {
    pub(super) fn new(context: &Context, keep_spans: bool) -> Result<Option<Arc<Self>>> {
        if !keep_spans && context.trace.is_none() {
            return Ok(None);
        }
        let samples = Mutex::new([Sample::take(&context.vm)?; 2]);
        Ok(Some(Arc::new(Self {
            samples,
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
        let (start, end) = timeline.time_stamps(sequence);
        let [first, latest] = &mut *lock(&self.samples);
        if end > latest.ticks {
            *latest = Sample::take(&timeline.vm)?;
        }
        let span =
            Span { name, start: first.interpolate(*latest, start), end: first.interpolate(*latest, end) };
        self.trace.iter().for_each(|trace| trace.add(timeline.vm.index, timeline.id, &span));
        self.spans.iter().for_each(|spans| lock(spans).push(span.clone()));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_placed_between_two_samples() {
        let first = Sample { ticks: 1_000, nanoseconds: 5_000_000 };
        let later = Sample { ticks: 1_000 + (25 << 40), nanoseconds: 5_000_000 + (1000 << 40) };
        assert_eq!(first.interpolate(later, 1_100), 5_004_000);
        assert_eq!(first.interpolate(later, later.ticks), later.nanoseconds);
    }
}

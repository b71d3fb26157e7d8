//! The kinds of work that wait for a queue. Each has a line of its own, so that none stands behind a weaker claim.

use std::sync::atomic::Ordering;

use super::Timeline;
use crate::hsa::queue::Priority;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Line {
    /// A launch of a blocking call or of a stream of high priority, which may be what the others wait for.
    UrgentLaunch,
    /// A launch of a stream that has had to wait for another, or another for it.
    Stage,
    /// Work of such a call or stream that is sure to end, as a copy or a load is.
    UrgentBrief,
    /// Other work that is sure to end.
    Brief,
    /// A launch that needs the one cooperative channel.
    Cooperative,
    /// A launch that has no part in a pipeline.
    Independent,
}

impl Line {
    pub const ALL: [Self; 6] = [
        Self::UrgentLaunch,
        Self::Stage,
        Self::UrgentBrief,
        Self::Brief,
        Self::Cooperative,
        Self::Independent,
    ];

    /// The line in which a timeline's next work waits.
    #[inline]
    pub fn of(Timeline { needs, is_pipelined, .. }: &Timeline, is_brief: bool) -> Self {
        let is_urgent = needs.is_urgent || needs.setup.priority == Priority::High;
        match (is_brief, is_urgent) {
            _ if needs.setup.is_cooperative => Self::Cooperative,
            (true, true) => Self::UrgentBrief,
            (true, false) => Self::Brief,
            (false, true) => Self::UrgentLaunch,
            (false, false) if is_pipelined.load(Ordering::Relaxed) => Self::Stage,
            (false, false) => Self::Independent,
        }
    }

    pub fn is_brief(self) -> bool {
        matches!(self, Self::UrgentBrief | Self::Brief)
    }

    /// The queues that are made for its waiters at once, as a multiple of the GPU's number. `None` is no limit. Each
    /// queue pins tens of megabytes, so a thousand streams with short kernels must take turns at a few.
    pub fn share(self) -> Option<usize> {
        match self {
            Self::UrgentLaunch | Self::UrgentBrief | Self::Cooperative => None,
            Self::Stage | Self::Brief => Some(1),
            Self::Independent => Some(2),
        }
    }
}

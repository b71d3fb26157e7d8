//! Work, with what it waits for and what the host does after it.

use std::cmp::Reverse;

use super::{Point, Timeline};
use crate::base::{Error, Result};
use crate::hsa::channel::{Footprint, MAX_WAITS, Work};

/// Host work that follows a submission, whether that completed or not. Its error becomes a notice.
pub(crate) type Epilogue = Box<dyn FnOnce() -> Result<()> + Send>;

/// Gives a launch the buffer for its output, when it is issued. It may change the kernargs, and must not block.
pub(crate) type OpenOutput = Box<dyn FnMut(&mut [u8]) -> Result<Epilogue> + Send>;

/// Takes the GPU's clock at the start and the end of a submission.
pub(crate) type TakeTimes = Box<dyn FnOnce((u64, u64)) + Send>;

/// A point that a submission comes after.
#[derive(Clone)]
pub(crate) struct Dependency {
    pub point: Point,
    /// Whether the submission uses what that work makes, and so is lost with it. Otherwise it only must not overtake it.
    pub is_needed: bool,
}

pub(crate) struct Submission {
    pub work: Work,
    pub dependencies: Vec<Dependency>,
    pub open_output: Option<OpenOutput>,
    pub take_times: Option<TakeTimes>,
}

/// Why a submission cannot be issued now.
pub(super) enum Obstacle {
    Lost(Error),
    /// Only work that is on a queue is waited for on the GPU. So all that is on queues can finish without another.
    Unissued(Point),
    Unfinished(Point),
    /// A user's signal, for which its engine cannot be trusted to wait.
    Signal,
    NoQueue,
    /// The timeline's own earlier work has to get further.
    OwnWork,
}

impl Dependency {
    /// Lost work cannot be overtaken any more, but the work before it still can.
    fn allow_for_loss(&mut self) -> Result<(), Obstacle> {
        if self.is_needed {
            return self.point.check().map_err(Obstacle::Lost);
        }
        self.point.sequence = self.point.timeline.last_sound(self.point.sequence);
        Ok(())
    }
}

impl Submission {
    pub fn new(work: Work) -> Self {
        Self { work, dependencies: Vec::new(), open_output: None, take_times: None }
    }

    #[must_use]
    pub fn after(mut self, needed: impl IntoIterator<Item = Point>) -> Self {
        self.dependencies.extend(needed.into_iter().map(|point| Dependency { point, is_needed: true }));
        self
    }

    /// Whether it needs a signal to itself, and so cannot be part of a batch.
    pub(super) fn stands_alone(&self) -> bool {
        self.open_output.is_some() || self.take_times.is_some()
    }

    pub(super) fn footprint(&self) -> Footprint {
        Footprint::of(&self.work, self.dependencies.len().min(MAX_WAITS) + 1)
    }

    /// How much it counts towards the limit of a backlog.
    pub(super) fn weight(&self) -> u64 {
        Self::weight_of(self.work.steps(), self.work.kernargs.len())
    }

    #[inline]
    pub(super) fn weight_of(steps: u64, kernargs: usize) -> u64 {
        steps.max(1) + kernargs as u64 / 1024
    }

    /// Drops the dependencies that follow from others, or from the order of its own timeline.
    pub(super) fn simplify(&mut self, own: &Timeline) {
        let id = |each: &Dependency| each.point.timeline.id;
        self.dependencies.retain(|each| id(each) != own.id);
        self.dependencies
            .sort_unstable_by_key(|each| (id(each), Reverse((each.point.sequence, each.is_needed))));
        self.dependencies
            .dedup_by(|earlier, kept| id(earlier) == id(kept) && kept.is_needed >= earlier.is_needed);
    }

    /// Whether the GPU could wait for all its dependencies. It gives one that it would have to, if there is any.
    pub(super) fn survey(&mut self, own: &Timeline) -> Result<Option<Point>, Obstacle> {
        // Working from the end keeps the time linear where there are thousands.
        while let Some(last) = self.dependencies.last_mut() {
            last.allow_for_loss()?;
            if !last.point.is_over() {
                break;
            }
            own.adopt_notice(own.progress.issued() + 1, &last.point);
            self.dependencies.pop();
        }
        if let Some(last) = self.dependencies.last().filter(|_| self.dependencies.len() > MAX_WAITS) {
            return Err(Obstacle::Unfinished(last.point.clone()));
        }
        let mut unfinished = None;
        for dependency in &mut self.dependencies {
            dependency.allow_for_loss()?;
            let point = &dependency.point;
            if point.is_done() {
                continue;
            }
            if point.sequence > point.timeline.progress.issued() {
                return Err(Obstacle::Unissued(point.clone()));
            }
            unfinished = Some(point);
        }
        Ok(unfinished.cloned())
    }
}

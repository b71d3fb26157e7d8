//! The inside of a stream: a timeline, whose work is ordered after the conflicting uses of its buffers.

use std::sync::Arc;

use kfd_sys::aql::Scope;

use super::buffer::{Exposure, Region};
use super::profile::Profiler;
use super::uses::Uses;
use super::{DeviceContext, Fence, Graph};
use crate::base::{Error, Result, invalid};
use crate::hsa::channel::{Command, Fences, Footprint, LaunchForm, Launcher, Progress, Work};
use crate::hsa::schedule::{Dependency, Needs, Point, Producer, ScratchNeed, Submission, Timeline};

pub(crate) struct Order {
    producer: Producer,
    pub(super) profiler: Option<Arc<Profiler>>,
    /// While it records its work and runs none, what it has so far.
    pub(super) capture: Option<Box<Graph>>,
    /// Whether launches may be written straight into a ring, as it neither profiles nor captures.
    pub(super) is_direct: bool,
    /// Whether a tool wants to hear of its launches.
    pub(super) is_followed: bool,
    /// The fence that the next command needs before it runs, whatever it uses.
    acquire: Scope,
    /// Whether its work may run on a copy engine, outside its GPU's cache.
    bypasses_cache: bool,
    /// Whether it submits the open batches that are in its way, having nobody to report them to.
    pub(super) submits_batches: bool,
    /// The last submission that may write, or wait for writes, that no buffer has a record of.
    pub(super) last_untracked: u64,
    /// The fence of its latest work, which can be lent without counting a reference.
    pub(super) latest: Fence,
    pub(super) context: Arc<DeviceContext>,
}

impl Order {
    pub fn new(context: &Arc<DeviceContext>, needs: Needs) -> Result<Self> {
        let profiler = Profiler::new(context, needs.setup.profiling)?;
        let bypasses_cache = needs.prefers_sdma && context.station.has_sdma;
        let producer = Producer::new(&context.station, needs);
        Ok(Self {
            latest: Fence::new(producer.timeline().at(0), None, context),
            producer,
            capture: None,
            is_direct: profiler.is_none(),
            profiler,
            is_followed: context.vm.driver.is_followed(),
            acquire: Scope::System,
            bypasses_cache,
            submits_batches: false,
            last_untracked: 0,
            context: Arc::clone(context),
        })
    }

    /// For work that the caller waits for at once.
    pub fn urgent(context: &Arc<DeviceContext>) -> Result<Self> {
        Self::new(context, Needs { is_urgent: true, ..Needs::default() })
    }

    #[inline(always)]
    pub fn timeline(&self) -> &Arc<Timeline> {
        self.producer.timeline()
    }

    /// Submits the open batch, and gives the fence of all the work so far.
    pub fn finish(&mut self) -> &Fence {
        if self.capture.is_none() {
            self.latest.sequence = self.producer.flush();
        }
        &self.latest
    }

    /// Has `write` put dispatches straight into the ring, between the fences that it is given. It says whether that
    /// was possible: there must be a queue that is ready for them, and nothing to wait for. It takes no lock.
    ///
    /// What is rare ends it, and calls nothing from which it would go on. Its values can then stay in registers.
    #[inline(always)]
    pub(super) fn write_directly(
        &mut self,
        uses: &impl Uses,
        (footprint, wave_scratch): (Footprint, u64),
        position: Option<u32>,
        write: impl FnOnce(Launcher<'_>, Fences, &Progress),
    ) -> bool {
        let &Timeline { id, ref progress, ref channel, .. } = &**self.producer.timeline();
        let Some(mut channel) = channel.enter() else { return false };
        let Some(launcher) = channel.launcher(progress, footprint, wave_scratch) else { return false };
        let Some(fences) = uses.permitted_fences(id, self.acquire) else { return false };
        let sequence = launcher.sequence();
        uses.note(id, sequence, fences.release);
        (self.acquire, self.latest.sequence) = (Scope::Agent, sequence);
        if uses.is_untracked() {
            self.last_untracked = sequence;
        }
        write(launcher.begin(position), fences, progress);
        true
    }

    /// Readies its queue for [`write_directly`](Self::write_directly), and says whether that changed anything.
    #[cold]
    pub(super) fn get_ready(&self, footprint: Footprint) -> bool {
        let Timeline { progress, channel, .. } = &**self.timeline();
        channel.enter().is_some_and(|mut channel| channel.get_ready(progress, footprint))
    }

    /// Leaves a launch in the GPU's inbox, and says whether that was possible: others must be waiting for a queue, and
    /// it must have nothing else to wait for. `form` is given the fence before it.
    #[inline(always)]
    pub(super) fn post(
        &mut self,
        uses: &impl Uses,
        kernargs: usize,
        form: impl FnOnce(Scope) -> LaunchForm,
        write_kernargs: impl FnOnce(&mut [u8]),
    ) -> bool {
        let Timeline { id, progress, .. } = &**self.producer.timeline();
        let has_open_batch = self.latest.sequence > progress.accepted();
        let Some(mut inbox) = self.producer.inbox(kernargs).filter(|_| !has_open_batch) else { return false };
        let Some(Fences { acquire, release }) = uses.permitted_fences(*id, self.acquire) else {
            return false;
        };
        let sequence = inbox.post(form(acquire), release, write_kernargs);
        uses.note(*id, sequence, release);
        drop(inbox);
        self.advance(sequence, Scope::Agent, uses.is_untracked());
        true
    }

    /// Notes the stream's latest submission, and the fence that the next one needs.
    #[inline(always)]
    fn advance(&mut self, sequence: u64, acquire: Scope, is_untracked: bool) {
        (self.acquire, self.latest.sequence) = (acquire, sequence);
        if is_untracked {
            self.last_untracked = sequence;
        }
    }

    /// Submits work after the conflicting uses of its memory, and widens its fences as those demand. A refusal leaves
    /// the stream as it was.
    pub(super) fn submit(
        &mut self,
        mut submission: Submission,
        uses: &(impl Uses + ?Sized),
        scratch: Option<ScratchNeed<'_>>,
        ends: bool,
    ) -> Result<Point> {
        let (timeline, own) = (self.producer.timeline(), &self.context.vm);
        uses.try_each_region(|region| {
            let resource = region.lease.get()?;
            let refusal = || Error::NoPeerAccess { from: own.index, to: resource.context.vm.index };
            resource.reach_from(own)?.then_some(()).ok_or_else(refusal)
        })?;

        // Nothing from here on blocks, so no other stream's use can come between finding the conflicts and noting these.
        let mut schedule = self.producer.prepare(&submission, scratch)?;
        let dependencies = &mut submission.dependencies;
        uses.each_region(|region| {
            dependencies.extend(region.lease.peek().usage.contest(timeline, region.access))
        });
        for Dependency { point, is_needed } in &*dependencies {
            if self.submits_batches {
                schedule.submit_up_to(point);
            }
            match point.check() {
                Err(error) if *is_needed => return Err(error),
                _ if point.is_unsubmitted() => return Err(Error::Unsubmitted),
                _ => {}
            }
        }
        uses.each_region(|region| {
            let resource = region.lease.peek();
            if self.bypasses_cache || !Arc::ptr_eq(&resource.context.vm, own) {
                resource.expose(Exposure::SHARED);
                dependencies.extend(
                    resource.leave_cache(&mut schedule).map(|point| Dependency { point, is_needed: true }),
                );
            }
        });

        // What another stream wrote may have come from outside this GPU's caches.
        let (Fences { acquire, release }, work) = (uses.fences(self.acquire), &mut submission.work);
        let is_stale =
            acquire == Scope::System || self.bypasses_cache || dependencies.iter().any(|each| each.is_needed);
        if is_stale {
            work.acquire_from_system();
        }
        work.release = work.release.max(release);
        let (release, is_still_stale) = (work.release, is_stale && work.steps() == 0);
        let point = timeline.at(schedule.accept(timeline, submission, ends));
        uses.each_region(|Region { lease, access, .. }| {
            lease.peek().usage.admit(&point, access);
            lease.peek().note_fence(access, release);
        });
        drop(schedule);

        let acquire = if is_still_stale { Scope::System } else { Scope::Agent };
        self.advance(point.sequence, acquire, uses.is_untracked());
        Ok(point)
    }

    /// Work that gets a span of its own if the stream is profiled.
    pub(super) fn timed(&self, work: Work, name: impl FnOnce() -> String) -> Submission {
        let take_times = self.profiler.as_ref().map(|profiler| profiler.span_of(self.timeline(), name()));
        Submission { take_times, ..Submission::new(work) }
    }

    /// Orders the stream's later work after a point, and after the conflicting uses of some memory.
    pub(super) fn follow(&mut self, point: Option<Point>, regions: &[Region<'_>]) -> Result<Point> {
        self.submit(Submission::new(Work::new(Scope::Agent, Scope::Agent)).after(point), regions, None, true)
    }

    /// Leaves the GPU's caches with nothing of a region that is stale, or that others have yet to see.
    pub(super) fn flush_caches(&mut self, region: Region<'_>) -> Result<()> {
        self.submit(Submission::new(Work::of(Command::Acquire, Scope::System)), &[region][..], None, true)
            .map(drop)
    }

    /// Orders the stream's later work after a fence.
    pub(super) fn wait_for(&mut self, fence: &Fence) -> Result<()> {
        self.refuse_in_capture("wait for a fence")?;
        let point = fence.point()?;
        if !Arc::ptr_eq(&point.timeline.vm().driver, &self.context.vm.driver) {
            return Err(invalid!(
                "the fence and the stream belong to different `System`s; wait for the fence on the host"
            ));
        }
        self.timeline().check()?;
        if point.timeline.id != self.timeline().id && !point.is_forgettable() {
            self.last_untracked = self.follow(Some(point), &[])?.sequence;
        }
        self.acquire = Scope::System;
        Ok(())
    }
}

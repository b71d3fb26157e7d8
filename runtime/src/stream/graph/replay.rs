//! The packets and kernarg segments of a graph, and their way into a ring.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use kfd_sys::aql::{RawPacket, Scope};

use super::{Graph, Launch, Step};
use crate::base::Result;
use crate::hsa::channel::{
    Blit, Command, Footprint, KERNARG_ALIGNMENT, Launcher, MAX_STEPS, QueueFields, Work, in_order,
};
use crate::hsa::schedule::Submission;
use crate::stream::DeviceContext;
use crate::stream::Grouping;
use crate::stream::buffer::sealed::Located;
use crate::stream::buffer::{Access, OwnedRegion, Pinned, Region};
use crate::stream::launch::Payload;
use crate::stream::order::Order;
use crate::stream::uses::Uses;

pub(super) struct Built {
    kernargs: Pinned<u8>,
    places: Vec<Place>,
    packets: Vec<RawPacket>,
    /// The packets of each submission. They leave out the launches whose grid is empty.
    runs: Vec<Range<usize>>,
    /// Each resource once, with the strongest access of any step.
    regions: Vec<OwnedRegion>,
    is_untracked: bool,
    /// The most scratch that a wave needs, and the launch that needs it.
    scratch: (u64, usize),
}

/// What is known of one step.
#[derive(Default)]
struct Place {
    /// Of its kernarg segment.
    offset: usize,
    is_empty: bool,
    /// The addresses of the resources that it had at the last build, with their access.
    resources: Vec<(usize, Access)>,
}

fn address_of(region: Region<'_>) -> usize {
    std::ptr::from_ref(region.lease.peek()).addr()
}

impl Place {
    /// Says whether the step's buffers are others than the last time.
    fn update_resources(&mut self, step: &Step) -> bool {
        let (mut count, mut differs) = (0, false);
        step.regions(|region| {
            let resource = (address_of(region), region.access);
            if self.resources.get(count) != Some(&resource) {
                self.resources.truncate(count);
                self.resources.push(resource);
                differs = true;
            }
            count += 1;
        });
        differs | (self.resources.drain(count..).len() > 0)
    }
}

impl Uses for Built {
    fn each_region(&self, visit: impl FnMut(Region<'_>)) {
        self.regions.iter().map(OwnedRegion::borrow).for_each(visit);
    }

    fn is_untracked(&self) -> bool {
        self.is_untracked
    }
}

impl Built {
    fn lay_out(steps: &[Step], context: &Arc<DeviceContext>) -> Result<Self> {
        let mut end = 0usize;
        let place = |step: &Step| {
            let layout = step.launch().map(|launch| launch.kernel.info().kernarg());
            let (size, alignment) =
                layout.map_or((Blit::KERNARG_BYTES, 1), |each| (each.size(), each.alignment()));
            let offset = end.next_multiple_of(alignment.max(KERNARG_ALIGNMENT));
            end = offset + size;
            Place { offset, ..Place::default() }
        };
        let places = steps.iter().map(place).collect();
        // Whole pages start on a page, which no segment's alignment exceeds.
        let kernargs = Pinned::stale(context, (end + 1).next_multiple_of(4096))?;
        let (packets, runs, regions) = (vec![RawPacket::default(); steps.len()], Vec::new(), Vec::new());
        Ok(Self { kernargs, places, packets, runs, regions, is_untracked: false, scratch: (0, 0) })
    }

    /// Writes the packets and segments of some steps.
    fn update(&mut self, steps: &[Step], stale: &[usize], context: &DeviceContext) -> Result<()> {
        let (base, segments, driver) = (self.kernargs.address(), self.kernargs.write()?, &context.vm.driver);
        let (mut buffers_changed, mut runs_changed) = (self.regions.is_empty(), self.runs.is_empty());
        for &index in stale {
            let place = &mut self.places[index];
            buffers_changed |= place.update_resources(&steps[index]);
            let (address, segment) = (base + place.offset as u64, &mut segments[place.offset..]);
            let packet = match &steps[index] {
                Step::Transfer(command, _) => {
                    Blit::new(&context.station.materials.builtin, *command).write(address, segment)
                }
                Step::Launch(Launch { kernel, grid, args, .. }) => {
                    let launch = kernel.check(&context.vm, grid, args)?;
                    launch.write_kernargs(&mut segment[..launch.layout.size()]);
                    if driver.is_followed()
                        && let Some(bounds) = kernel.bounds(args)
                    {
                        bounds.publish(driver.port(), address, true);
                    }
                    runs_changed |=
                        std::mem::replace(&mut place.is_empty, grid.is_empty()) != grid.is_empty();
                    self.is_untracked |= args.is_untracked();
                    self.scratch = self.scratch.max((launch.wave_scratch, index));
                    launch.packet(address)
                }
            };
            self.packets[index] = in_order(packet, Scope::Agent);
        }
        if buffers_changed {
            self.gather_regions(steps);
        }
        if runs_changed {
            self.find_runs();
        }
        Ok(())
    }

    fn gather_regions(&mut self, steps: &[Step]) {
        let mut regions = HashMap::new();
        let mut add = |region: Region<'_>| {
            let known = regions.entry(address_of(region)).or_insert_with(|| region.to_owned());
            if region.access > known.borrow().access {
                *known = region.to_owned();
            }
        };
        add(self.kernargs.region());
        steps.iter().for_each(|step| step.regions(&mut add));
        self.regions = regions.into_values().collect();
    }

    fn find_runs(&mut self) {
        self.runs.clear();
        for index in (0..self.places.len()).filter(|&index| !self.places[index].is_empty) {
            match self.runs.last_mut().filter(|run| run.end == index && run.len() < MAX_STEPS as usize) {
                Some(run) => run.end += 1,
                None => self.runs.push(index..index + 1),
            }
        }
    }
}

impl Graph {
    /// Brings the packets and kernargs up to date for a GPU. After an error they are built anew.
    fn build(&mut self, context: &Arc<DeviceContext>) -> Result<()> {
        let is_own =
            |built: &Built| Arc::ptr_eq(&built.kernargs.region().lease.peek().context.vm, &context.vm);
        // A tool holds a launch to its bounds for as long as the kernargs live, so one that loses them needs new ones.
        let loses_bounds = |&index: &usize| {
            context.vm.driver.is_followed()
                && self.steps[index].launch().is_some_and(|launch| launch.args.is_untracked())
        };
        let is_reusable = !self.changed.iter().any(loses_bounds);
        let (mut built, stale) = match self.built.take().filter(|built| is_reusable && is_own(built)) {
            Some(built) => (built, std::mem::take(&mut self.changed)),
            None => (Built::lay_out(&self.steps, context)?, (0..self.steps.len()).collect()),
        };
        self.changed.clear();
        for &index in &stale {
            if let Step::Launch(launch) = &mut self.steps[index] {
                launch.is_changed = false;
            }
        }
        if !stale.is_empty() {
            built.update(&self.steps, &stale, context)?;
        }
        self.built = Some(built);
        Ok(())
    }
}

impl Order {
    pub(crate) fn replay(&mut self, graph: &mut Graph) -> Result<()> {
        self.timeline().check()?;
        if let Some(captured) = &mut self.capture {
            captured.add_all(graph);
            return Ok(());
        }
        // A time stamp takes a signal for each launch, printf a fresh buffer, and a queue's addresses are known only then.
        let needs_own_kernargs = |Launch { kernel, .. }: &Launch| {
            kernel.prints_to_buffer() || kernel.queue_fields() != QueueFields::NONE
        };
        let mut launches = graph.steps.iter().filter_map(Step::launch);
        if self.profiler.is_some() || graph.built.is_none() && launches.any(needs_own_kernargs) {
            return self.replay_step_by_step(graph);
        }
        graph.build(&self.context)?;
        let built = graph.built.as_ref().expect("it has just been built");
        let (wave_scratch, hungriest) = built.scratch;
        for run in &built.runs {
            let (first, packets) = (run.start as u32, &built.packets[run.clone()]);
            let room = (Footprint { steps: packets.len() as u64, kernargs: 0, alignment: 1 }, wave_scratch);
            let write = |launcher: Launcher<'_>, fences, progress: &_| {
                launcher.dispatch_all(packets, fences, progress)
            };
            let mut is_written = self.write_directly(built, room, Some(first), write);
            while !is_written && self.get_ready(room.0) {
                is_written = self.write_directly(built, room, Some(first), write);
            }
            if !is_written {
                let mut work = Work::new(Scope::Agent, Scope::Agent);
                packets.iter().for_each(|&packet| work.push(Command::Dispatch(packet)));
                work.first_launch = Some(first);
                let hungriest = graph.steps[hungriest].launch().filter(|_| wave_scratch > 0);
                let refuse = hungriest.map(|launch| |problem| launch.kernel.refuse(problem));
                let scratch = refuse.as_ref().map(|refuse| (wave_scratch, refuse as _));
                self.submit(Submission::new(work), built, scratch, true)?;
            }
        }
        Ok(())
    }

    /// Each step is a submission of its own, since an open batch would make other threads' uses of its buffers fail.
    fn replay_step_by_step(&mut self, graph: &Graph) -> Result<()> {
        // A change that is refused must not leave part of the graph running.
        for Launch { kernel, grid, args, .. } in
            graph.changed.iter().filter_map(|&index| graph.steps[index].launch())
        {
            kernel.check(&self.context.vm, grid, args)?;
        }
        graph.steps.iter().enumerate().try_for_each(|(position, step)| match step {
            Step::Launch(Launch { kernel, grid, args, .. }) => {
                self.launch(kernel, grid, args, Grouping::at(position, true))
            }
            Step::Transfer(command, regions) => {
                let regions: Vec<_> = regions.iter().map(OwnedRegion::borrow).collect();
                self.transfer([*command].into_iter(), &regions, Scope::Agent, None).map(drop)
            }
        })
    }
}

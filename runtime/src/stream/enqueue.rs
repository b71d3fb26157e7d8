//! The launch path: arguments, kernarg segment, packet, ring.

use kfd_sys::aql::Scope;

use super::buffer::Region;
use super::launch::{Grid, Payload};
use super::module::Kernel;
use super::order::Order;
use super::uses::Uses;
use crate::base::{LaunchError, Result};
use crate::hsa::channel::{Footprint, LaunchForm, MAX_KERNARGS, Work, in_order};
use crate::hsa::queue::check_wave_scratch;

/// Where a launch stands among others.
#[derive(Clone, Copy)]
pub(super) struct Grouping {
    /// Its position in its batch or graph, cut to 32 bits.
    position: Option<u32>,
    /// Whether it goes to the GPU now, and not with later ones.
    ends: bool,
}

impl Grouping {
    pub const ALONE: Self = Self { position: None, ends: true };

    #[inline]
    pub fn at(position: usize, ends: bool) -> Self {
        Self { position: Some(position as u32), ends }
    }
}

/// The memory of a launch: its arguments' and its module's.
impl<A: Payload> Uses for (&Kernel, &A) {
    #[inline(always)]
    fn each_region(&self, visit: impl FnMut(Region<'_>)) {
        self.0.regions(self.1, visit);
    }

    #[inline(always)]
    fn is_untracked(&self) -> bool {
        self.1.is_untracked()
    }
}

#[inline(always)]
fn footprint_of(kernel: &Kernel) -> Footprint {
    let layout = kernel.info().kernarg();
    Footprint { steps: 1, kernargs: layout.size(), alignment: layout.alignment() }
}

impl Order {
    /// Checks a launch and queues it. With a queue that has room, and nothing to wait for, it makes no system call,
    /// allocates nothing and takes no lock.
    #[inline(always)]
    pub(super) fn launch(
        &mut self,
        kernel: &Kernel,
        grid: &Grid,
        arguments: &impl Payload,
        grouping: Grouping,
    ) -> Result<()> {
        if self.launch_directly(kernel, grid, arguments, grouping) {
            return Ok(());
        }
        self.retry_or_schedule(kernel, grid, arguments, grouping)
    }

    /// Readies the queue if that is all that a launch lacks, and else gives it to the scheduler.
    ///
    /// Each kind of argument tuple has its own copy. Marking that cold keeps it out of the way of the direct path.
    #[cold]
    #[inline(never)]
    fn retry_or_schedule(
        &mut self,
        kernel: &Kernel,
        grid: &Grid,
        arguments: &impl Payload,
        grouping: Grouping,
    ) -> Result<()> {
        self.timeline().check()?;
        while kernel.is_plain() && self.is_direct && self.get_ready(footprint_of(kernel)) {
            if self.launch_directly(kernel, grid, arguments, grouping) {
                return Ok(());
            }
        }
        self.schedule_launch(kernel, grid, arguments, grouping)
    }

    /// Writes a launch that is sound straight into the ring, and says whether that was possible. A timeline that has
    /// failed has no channel.
    #[inline(always)]
    fn launch_directly(
        &mut self,
        kernel: &Kernel,
        grid: &Grid,
        arguments: &impl Payload,
        grouping: Grouping,
    ) -> bool {
        let (vm, is_followed) = (self.timeline().vm(), self.is_followed);
        if !kernel.is_plain() || !self.is_direct || grid.is_empty() || grid.is_cooperative || vm.is_lost() {
            return false;
        }
        let Ok(launch) = kernel.examine(vm, grid, arguments) else { return false };
        let footprint = footprint_of(kernel);
        self.write_directly(
            &(kernel, arguments),
            (footprint, launch.wave_scratch),
            grouping.position,
            #[inline(always)]
            |mut launcher, fences, progress| {
                let (address, segment, queue) = launcher.take_kernargs(footprint.kernargs);
                launch.write_kernargs(segment);
                kernel.queue_fields().fill(segment, queue);
                if is_followed && let Some(bounds) = kernel.bounds(arguments) {
                    bounds.publish(kernel.code().peek().context.vm.driver.port(), address, false);
                }
                launcher.dispatch(launch.dispatch(address), fences, grouping.ends, progress);
            },
        )
    }

    /// The general case, in which the scheduler gets the launch whatever it lacks: a queue, scratch, waits, room.
    #[inline(never)]
    fn schedule_launch(
        &mut self,
        kernel: &Kernel,
        grid: &Grid,
        arguments: &impl Payload,
        grouping: Grouping,
    ) -> Result<()> {
        let launch = kernel.check(self.timeline().vm(), grid, arguments)?;
        if let Some(graph) = &mut self.capture {
            return graph.push(kernel, *grid, arguments.to_args(kernel)).map(drop);
        }
        if grid.is_empty() {
            // A fault's position is counted from the start of its submission, which must leave out no launch.
            self.finish();
            return Ok(());
        }
        if !grid.is_cooperative {
            kernel.check_independent(grid)?;
        }
        let size = launch.layout.size();
        if size > MAX_KERNARGS {
            return Err(kernel.refuse(LaunchError::KernargSize { needed: size, limit: MAX_KERNARGS }));
        }
        let (uses, is_followed) = ((kernel, arguments), self.is_followed);
        let form = |acquire| LaunchForm {
            packet: in_order(launch.packet(0), acquire),
            size,
            alignment: launch.layout.alignment(),
            queue_fields: kernel.queue_fields(),
            bounds: is_followed.then(|| kernel.bounds(arguments).map(Box::new)).flatten(),
        };
        let write_kernargs = |segment: &mut [u8]| launch.write_kernargs(segment);
        let may_post = kernel.is_plain()
            && self.is_direct
            && !grid.is_cooperative
            && grouping.position.is_none()
            && check_wave_scratch(launch.wave_scratch).is_ok();
        if may_post && self.post(&uses, size, form, write_kernargs) {
            return Ok(());
        }

        // The host readies a buffer for output, and reads it afterwards.
        let open_output = kernel.open_output();
        let scope = if open_output.is_some() { Scope::System } else { Scope::Agent };
        let mut work = Work::new(scope, scope);
        let offset = work.push_launch(form(scope), write_kernargs);
        work.first_launch = grouping.position;

        let mut submission = self.timed(work, || kernel.display_name());
        submission.open_output = open_output;
        if grid.is_cooperative {
            return self.cooperate(submission, offset, (&launch, grid));
        }
        let refuse = |problem| kernel.refuse(problem);
        self.submit(submission, &uses, Some((launch.wave_scratch, &refuse)), grouping.ends).map(drop)
    }
}

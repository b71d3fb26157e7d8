//! The launch path: arguments, kernarg segment, packet, ring.

use super::engine::Commands;
use super::{Compute, Lane};
use crate::launch::Payload;
use crate::{Access, Grid, Kernel, LaunchError, Result};

impl Lane<Compute> {
    /// Checks a launch and writes its packet into the open submission. With room in the rings it makes no
    /// system call, allocates nothing and takes no lock.
    #[inline(always)]
    pub fn enqueue(&mut self, kernel: &Kernel, grid: &Grid, arguments: &impl Payload) -> Result<()> {
        self.check()?;
        let launch = kernel.check(&self.order.timeline.vm, grid, arguments)?;
        let order = &mut self.order;
        let mut is_plain = kernel.is_plain() && !arguments.is_untracked();
        arguments.regions(|region| is_plain &= order.is_private(region));
        if is_plain && self.engine.has_scratch(launch.wave_scratch) && self.engine.take_credit(order) {
            let queue = self.engine.descriptor;
            let (kernarg_address, segment) = self.engine.take_credited_kernargs(launch.layout.size());
            launch.write_kernargs(segment, kernel.constant_hidden(), queue);
            arguments.regions(
                #[inline(always)]
                |region| order.record_private(region),
            );
            kernel.code().block().usage.record(&order.timeline, order.open, Access::Read);
            self.engine.push_dispatch(order, launch.packet(kernarg_address));
            return Ok(());
        }
        self.provide_and_enqueue(kernel, grid, arguments)
    }

    /// The general case, which first gets the launch whatever it lacks: scratch, waits, a printf buffer, room.
    #[inline(never)]
    fn provide_and_enqueue(&mut self, kernel: &Kernel, grid: &Grid, arguments: &impl Payload) -> Result<()> {
        self.begin()?;
        let launch = kernel.check(&self.order.timeline.vm, grid, arguments)?;
        let (size, alignment, limit) =
            (launch.layout.size(), launch.layout.alignment(), self.engine.kernarg_limit());
        if size > limit {
            return Err(kernel.refuse(LaunchError::KernargSize { needed: size, limit }));
        }
        self.reserve_scratch(kernel, launch.wave_scratch)?;
        let mut failure = None;
        kernel.regions(arguments, |region| {
            if let Err(error) = self.order.prepare(region) {
                failure.get_or_insert(error);
            }
        });
        failure.map_or(Ok(()), Err)?;
        let mut constants = *kernel.constant_hidden();
        let output = kernel.printf_buffer(&mut constants)?;
        self.push_waits()?;
        self.engine
            .make_room_with(&mut self.order, |engine, order| engine.has_room_for(order, size, alignment))?;

        let (order, queue) = (&mut self.order, self.engine.descriptor);
        let (kernarg_address, segment) = self.engine.take_kernargs(size, alignment);
        launch.write_kernargs(segment, &constants, queue);
        if arguments.is_untracked() {
            order.widen_fences();
        }
        kernel.regions(arguments, |region| order.record(region));
        kernel.code().block().usage.record(&order.timeline, order.open, Access::Read);
        if let Some(output) = output {
            order.record(output.region());
            order.timeline.after(order.open, output.into_epilogue());
        }
        self.engine.push_dispatch(order, launch.packet(kernarg_address));
        self.stamp(|| kernel.display_name());
        if self.profiler.is_none() {
            self.engine.grant_credit(&self.order);
        }
        Ok(())
    }

    pub(super) fn reserve_scratch(&mut self, kernel: &Kernel, wave_bytes: u64) -> Result<()> {
        match self.engine.reserve_scratch(wave_bytes) {
            Err(LaunchError::ScratchMemory { .. }) if self.context.device_memory.trim() => {
                self.engine.reserve_scratch(wave_bytes)
            }
            result => result,
        }
        .map_err(|problem| kernel.refuse(problem))
    }
}

//! The launch path: arguments, kernarg segment, packet, ring.

use super::engine::Commands;
use super::{Compute, Lane};
use crate::launch::{Payload, Sizes};
use crate::{Access, Grid, Kernel, LaunchError, Result};

impl Lane<Compute> {
    /// Checks a launch and writes its packet into the open submission. With room in the rings it makes no
    /// system call, allocates nothing and takes no lock.
    #[inline]
    pub fn enqueue(&mut self, kernel: &Kernel, grid: &Grid, arguments: &impl Payload) -> Result<()> {
        self.begin()?;
        let sizes = self.admit(kernel, grid, arguments)?;
        kernel.regions(arguments, |region| self.order.prepare(region))?;
        let mut hidden = kernel.hidden(grid, &sizes, self.engine.queue.descriptor());
        let output = if kernel.prints_to_buffer() { Some(kernel.printf_buffer(&mut hidden)?) } else { None };
        self.push_waits()?;
        let layout = kernel.info().kernarg();
        let (size, alignment) = (layout.size(), layout.alignment());
        self.engine
            .make_room_with(&mut self.order, |engine, order| engine.has_room_for(order, size, alignment))?;

        let (kernarg_address, segment) = self.engine.take_kernargs(size, alignment);
        kernel.write_kernargs(segment, &hidden, grid, arguments);
        if arguments.is_untracked() {
            self.order.widen_fences();
        }
        kernel.regions(arguments, |region| {
            self.order.record(region);
            Ok(())
        })?;
        kernel.code().block().usage.record(&self.order.timeline, self.order.open, Access::Read);
        if let Some(output) = output {
            self.order.record(output.region());
            self.order.timeline.after(self.order.open, output.into_epilogue());
        }
        self.engine.push_dispatch(&mut self.order, kernel.packet(grid, &sizes, kernarg_address));
        self.stamp(|| kernel.display_name());
        Ok(())
    }

    /// Everything that can refuse a launch for its own sake.
    #[inline]
    fn admit(&mut self, kernel: &Kernel, grid: &Grid, arguments: &impl Payload) -> Result<Sizes> {
        let sizes = kernel.check(&self.order.timeline.vm, grid, arguments)?;
        let (needed, limit) = (kernel.info().kernarg().size(), self.engine.kernarg_limit());
        if needed > limit {
            return Err(kernel.refuse(LaunchError::KernargSize { needed, limit }));
        }
        self.reserve_scratch(kernel, sizes.wave_scratch)?;
        Ok(sizes)
    }

    #[inline]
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

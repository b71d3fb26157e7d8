//! The steps of a launch that streams, graphs and HSA queues share.

use std::sync::Arc;

use aqlrt_loader::{HiddenArguments, KernargLayout, Parameter};
use kfd_sys::aql::{HSA_PACKET_TYPE_KERNEL_DISPATCH, RawPacket, hsa_kernel_dispatch_packet_t};
use kfd_sys::scratch::wave_bytes;
use kfd_sys::topology::Gpu;

use super::{Args, Grid, Payload, Value};
use crate::base::{Error, LaunchError, Result, invalid};
use crate::driver::Vm;
use crate::hsa::{Packet, Queue, RawMemory};
use crate::stream::buffer::{Access, Region};
use crate::stream::module::Kernel;

/// What HIP gives a work-item whose stack the compiler cannot bound.
const DEFAULT_STACK: u32 = 1024;

/// A launch that has passed its checks.
pub(crate) struct Checked<'a, A> {
    pub kernel: &'a Kernel,
    pub layout: &'a KernargLayout,
    pub arguments: &'a A,
    grid: &'a Grid,
    /// LDS holds the kernel's own variables, then the grid's dynamic part, then the LDS arguments.
    static_lds: u32,
    pub lds: u32,
    private: u32,
    pub wave_scratch: u64,
}

/// Places an LDS argument of `bytes` at the cursor, and moves the cursor past it.
#[inline]
fn place_local(cursor: &mut u64, parameter: &Parameter, bytes: u32) -> u64 {
    let start = cursor.next_multiple_of(parameter.pointee_alignment().into());
    *cursor = start + u64::from(bytes);
    start
}

impl Kernel {
    #[cold]
    pub(crate) fn refuse(&self, problem: LaunchError) -> Error {
        Error::Launch { kernel: self.display_name(), problem }
    }

    /// Holds a launch against the kernel's metadata and the limits of the GPU that is to run it.
    #[inline(always)]
    pub(crate) fn check<'a, A: Payload>(
        &'a self,
        vm: &Arc<Vm>,
        grid: &'a Grid,
        arguments: &'a A,
    ) -> Result<Checked<'a, A>> {
        self.examine(vm, grid, arguments).map_err(|problem| self.refuse(problem))
    }

    /// As [`check`](Self::check), for a caller who does not report the problem.
    #[inline(always)]
    pub(crate) fn examine<'a, A: Payload>(
        &'a self,
        vm: &Arc<Vm>,
        grid: &'a Grid,
        arguments: &'a A,
    ) -> Result<Checked<'a, A>, LaunchError> {
        let (info, size) = (self.info(), || grid.group_size());
        if !self.is_on(vm) {
            return Err(LaunchError::WrongDevice);
        }
        arguments.check(self)?;
        if let Some(required) = info.required_workgroup_size().filter(|&required| required != size()) {
            return Err(LaunchError::RequiredGroupSize { required, given: size() });
        }
        let (items, limit) = (grid.group_items, info.max_flat_workgroup_size());
        if items > u64::from(limit) {
            return Err(LaunchError::GroupTooLarge { size: size(), items, limit });
        }
        if grid.has_partial_group && !grid.is_empty() && info.needs_uniform_groups() {
            return Err(LaunchError::PartialGroup { items: grid.items, size: size() });
        }

        let (layout, static_lds) = (info.kernarg(), info.lds_size());
        let mut lds = u64::from(static_lds) + u64::from(grid.dynamic_lds);
        arguments.each(|index, value| {
            if let Value::Local(bytes) = value {
                place_local(&mut lds, &layout.parameters()[index], bytes);
            }
        });
        if lds > u64::from(vm.gpu.lds_bytes) {
            return Err(LaunchError::Lds { needed: lds, fixed: static_lds, limit: vm.gpu.lds_bytes });
        }

        let (private, wave_scratch) = self.scratch_of(&vm.gpu, grid);
        Ok(Checked {
            kernel: self,
            layout,
            arguments,
            grid,
            static_lds,
            lds: lds as u32,
            private,
            wave_scratch,
        })
    }

    /// The bytes of scratch for each work-item, and for each wave.
    #[inline(always)]
    pub(crate) fn scratch_of(&self, gpu: &Gpu, grid: &Grid) -> (u32, u64) {
        let (info, mut private) = (self.info(), self.info().private_size());
        if info.uses_dynamic_stack() {
            private = private.saturating_add(grid.stack.unwrap_or(DEFAULT_STACK));
        }
        (private, if private == 0 { 0 } else { wave_bytes(gpu.gfx, private, info.wave_size()) })
    }

    /// Refuses a launch that is cooperative or ought to be, for a caller who can make none.
    pub(crate) fn check_independent(&self, grid: &Grid) -> Result<()> {
        match (grid.is_cooperative, self.waits_for_grid()) {
            (true, _) => Err(self.refuse(LaunchError::CooperativeElsewhere)),
            (false, true) => Err(self.refuse(LaunchError::NotCooperative)),
            (false, false) => Ok(()),
        }
    }

    /// Visits all the memory that a launch uses. It counts as reading its code, though it may write the variables.
    #[inline(always)]
    pub(crate) fn regions(&self, arguments: &impl Payload, mut visit: impl FnMut(Region<'_>)) {
        // A closure that is passed by reference would be called, and not inlined.
        #[expect(clippy::redundant_closure)]
        arguments.regions(
            #[inline(always)]
            |region| visit(region),
        );
        visit(Region { lease: self.code(), address: 0, bytes: 0, access: Access::Read });
        for region in self.externals() {
            std::hint::cold_path();
            visit(region.borrow());
        }
    }
}

/// Not inlined: as parameters the references are known not to alias, so no value is spilled on its way.
#[inline(never)]
fn write_hidden(
    segment: &mut [u8],
    layout: &KernargLayout,
    grid: &Grid,
    constants: &HiddenArguments,
    dynamic_lds_size: u32,
) {
    let hidden = || HiddenArguments {
        block_count: grid.whole_groups,
        group_size: grid.group,
        remainder: grid.remainder,
        global_offset: grid.offset.map(u64::from),
        dimensions: grid.dimensions,
        dynamic_lds_size,
        ..*constants
    };
    layout.fill_with(segment, hidden);
}

impl<A: Payload> Checked<'_, A> {
    /// Writes the kernarg segment, but for the kernel's [fields for its queue](Kernel::queue_fields).
    #[inline(always)]
    pub fn write_kernargs(&self, segment: &mut [u8]) {
        let (grid, parameters, constants) =
            (self.grid, self.layout.parameters(), self.kernel.constant_hidden());
        write_hidden(segment, self.layout, grid, constants, self.lds - self.static_lds);
        let mut lds = u64::from(self.static_lds) + u64::from(grid.dynamic_lds);
        self.arguments.each(
            #[inline(always)]
            |index, value| {
                let parameter = &parameters[index];
                let mut put = |bytes: &[u8]| {
                    segment[parameter.offset()..parameter.offset() + bytes.len()].copy_from_slice(bytes)
                };
                match value {
                    Value::Bytes(bytes) => put(bytes),
                    Value::Memory(Region { address, .. }) | Value::Address(address) => {
                        put(&address.to_le_bytes())
                    }
                    Value::Local(bytes) => {
                        put(&(place_local(&mut lds, parameter, bytes) as u32).to_le_bytes())
                    }
                }
            },
        );
    }

    #[inline(always)]
    pub fn dispatch(&self, kernarg_address: u64) -> Dispatch<'_> {
        let Self { grid, private, lds, .. } = *self;
        Dispatch { grid, kernel_object: self.kernel.object(), private, lds, kernarg_address }
    }

    /// The dispatch packet, without its header and completion signal.
    pub fn packet(&self, kernarg_address: u64) -> RawPacket {
        self.dispatch(kernarg_address).into()
    }
}

/// What a dispatch packet is made from, so that it can be built where it is stored.
pub(crate) struct Dispatch<'a> {
    grid: &'a Grid,
    kernel_object: u64,
    private: u32,
    lds: u32,
    kernarg_address: u64,
}

impl From<Dispatch<'_>> for RawPacket {
    #[inline(always)]
    fn from(Dispatch { grid, kernel_object, private, lds, kernarg_address }: Dispatch<'_>) -> Self {
        bytemuck::must_cast(hsa_kernel_dispatch_packet_t {
            setup: grid.dimensions,
            workgroup_size_x: grid.group[0],
            workgroup_size_y: grid.group[1],
            workgroup_size_z: grid.group[2],
            grid_size_x: grid.items[0],
            grid_size_y: grid.items[1],
            grid_size_z: grid.items[2],
            private_segment_size: private,
            group_segment_size: lds,
            kernel_object,
            kernarg_address,
            ..Default::default()
        })
    }
}

impl Queue {
    /// Checks a launch as a stream would, sets scratch aside for it, writes its kernarg segment at `offset` of
    /// `kernargs`, and returns its packet. The packet may be submitted to this queue any number of times.
    pub fn prepare(
        &self,
        kernel: &Kernel,
        grid: Grid,
        args: &Args,
        kernargs: &mut RawMemory,
        offset: usize,
    ) -> Result<Packet> {
        let queue = self.hardware()?;
        kernel.check_independent(&grid)?;
        let launch = kernel.check(&queue.vm, &grid, args)?;
        if grid.is_empty() {
            return Err(invalid!(
                "{}: the grid is empty, which a packet cannot express; skip this launch",
                kernel.display_name()
            ));
        }
        if kernel.prints_to_buffer() {
            return Err(
                kernel.refuse(LaunchError::MissingService("a printf buffer (only streams have them)"))
            );
        }
        let (size, alignment, room) = (launch.layout.size(), launch.layout.alignment(), kernargs.size());
        let address = kernargs.address().wrapping_add(offset as u64);
        let segment = kernargs.bytes_mut()?.get_mut(offset..).and_then(|rest| rest.get_mut(..size));
        let Some(segment) = segment.filter(|_| offset.is_multiple_of(alignment)) else {
            let name = kernel.display_name();
            return Err(invalid!(
                "{name}: kernargs take {size} bytes aligned to {alignment}, got offset {offset} of {room}"
            ));
        };
        queue.reserve_scratch(launch.wave_scratch).map_err(|problem| kernel.refuse(problem))?;
        if kernel.queue_fields().hostcall_buffer.is_some() {
            queue.provide_hostcall_buffer(&kernel.code().peek().context.core.signals)?;
        }
        launch.write_kernargs(segment);
        kernel.queue_fields().fill(segment, queue);
        Ok(Packet::new(HSA_PACKET_TYPE_KERNEL_DISPATCH, launch.packet(address)))
    }
}

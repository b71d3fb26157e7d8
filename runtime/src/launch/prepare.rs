//! The steps of a launch that streams, graphs and HSA queues share.

use std::sync::Arc;

use aqlrt_loader::{HiddenArguments, Parameter};
use kfd_sys::aql::{RawPacket, hsa_kernel_dispatch_packet_t};
use kfd_sys::scratch::wave_bytes;

use super::{Grid, LaunchError, Payload, Value};
use crate::buffer::Region;
use crate::driver::Vm;
use crate::{Error, Kernel, Result};

/// What HIP gives a work-item whose stack the compiler cannot bound.
const DEFAULT_STACK: u32 = 1024;

/// The memory that a checked launch needs.
pub(crate) struct Sizes {
    lds: u32,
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
    #[inline]
    pub(crate) fn check(&self, vm: &Arc<Vm>, grid: &Grid, arguments: &impl Payload) -> Result<Sizes> {
        self.sizes(vm, grid, arguments).map_err(|problem| self.refuse(problem))
    }

    #[inline]
    fn sizes(&self, vm: &Arc<Vm>, grid: &Grid, arguments: &impl Payload) -> Result<Sizes, LaunchError> {
        let (info, size) = (self.info(), grid.group_size());
        if !self.is_on(vm) {
            return Err(LaunchError::WrongDevice);
        }
        arguments.check(self)?;
        if let Some(required) = info.required_workgroup_size().filter(|&required| required != size) {
            return Err(LaunchError::RequiredGroupSize { required, given: size });
        }
        let (items, limit) =
            (size.iter().map(|&axis| u64::from(axis)).product(), info.max_flat_workgroup_size());
        if items > u64::from(limit) {
            return Err(LaunchError::GroupTooLarge { size, items, limit });
        }
        if grid.remainder != [0; 3] && info.needs_uniform_groups() {
            return Err(LaunchError::PartialGroup { items: grid.items, size });
        }

        let mut lds = self.first_local(grid);
        arguments.each(|index, value| {
            if let Value::Local(bytes) = value {
                place_local(&mut lds, &self.params()[index], bytes);
            }
        });
        if lds > u64::from(vm.gpu.lds_bytes) {
            return Err(LaunchError::Lds { needed: lds, fixed: info.lds_size(), limit: vm.gpu.lds_bytes });
        }

        let stack = if info.uses_dynamic_stack() { grid.stack.unwrap_or(DEFAULT_STACK) } else { 0 };
        let private = info.private_size().saturating_add(stack);
        Ok(Sizes {
            lds: lds as u32,
            private,
            wave_scratch: wave_bytes(vm.gpu.gfx, private, info.wave_size()),
        })
    }

    /// LDS holds the kernel's own variables, then the grid's dynamic part, then the LDS arguments.
    #[inline]
    fn first_local(&self, grid: &Grid) -> u64 {
        u64::from(self.info().lds_size()) + u64::from(grid.dynamic_lds)
    }

    /// Visits all the buffers that a launch uses, until one visit fails.
    #[inline]
    pub(crate) fn regions(
        &self,
        arguments: &impl Payload,
        mut visit: impl FnMut(Region<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut failure = None;
        arguments.each(|_, value| {
            if let (None, Value::Memory(region)) = (&failure, value)
                && let Err(error) = visit(region)
            {
                failure = Some(error);
            }
        });
        failure.map_or(Ok(()), Err)?;
        arguments.indirect().iter().chain(self.externals()).try_for_each(|region| visit(region.borrow()))
    }

    #[inline]
    pub(crate) fn hidden(&self, grid: &Grid, sizes: &Sizes, queue: u64) -> HiddenArguments {
        HiddenArguments {
            block_count: grid.whole_groups,
            group_size: grid.group,
            remainder: grid.remainder,
            global_offset: grid.offset.map(u64::from),
            dimensions: grid.dimensions,
            dynamic_lds_size: sizes.lds - self.info().lds_size(),
            queue,
            ..*self.constant_hidden()
        }
    }

    /// Writes the whole segment of a checked launch.
    #[inline]
    pub(crate) fn write_kernargs(
        &self,
        segment: &mut [u8],
        hidden: &HiddenArguments,
        grid: &Grid,
        arguments: &impl Payload,
    ) {
        self.info().kernarg().fill(segment, hidden);
        let (parameters, mut lds) = (self.params(), self.first_local(grid));
        arguments.each(|index, value| {
            let parameter = &parameters[index];
            let mut put = |bytes: &[u8]| segment[parameter.offset()..][..bytes.len()].copy_from_slice(bytes);
            match value {
                Value::Bytes(bytes) => put(bytes),
                Value::Memory(Region { address, .. }) | Value::Address(address) => {
                    put(&address.to_le_bytes())
                }
                Value::Local(bytes) => put(&(place_local(&mut lds, parameter, bytes) as u32).to_le_bytes()),
            }
        });
    }

    /// The dispatch packet, without its header and completion signal.
    #[inline]
    pub(crate) fn packet(&self, grid: &Grid, sizes: &Sizes, kernarg_address: u64) -> RawPacket {
        bytemuck::must_cast(hsa_kernel_dispatch_packet_t {
            setup: grid.dimensions,
            workgroup_size_x: grid.group[0],
            workgroup_size_y: grid.group[1],
            workgroup_size_z: grid.group[2],
            grid_size_x: grid.items[0],
            grid_size_y: grid.items[1],
            grid_size_z: grid.items[2],
            private_segment_size: sizes.private,
            group_segment_size: sizes.lds,
            kernel_object: self.object(),
            kernarg_address,
            ..Default::default()
        })
    }
}

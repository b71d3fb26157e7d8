//! Checks a dispatch packet against its kernel and its queue, and makes a grid of it.

use std::sync::Arc;

use aqlrt_loader::{KernelDescriptor, UserSgprs};
use aqlrt_shader::{Dispatch, Effect, Launch, Program};
use kfd_sys::aql::hsa_kernel_dispatch_packet_t;
use kfd_sys::firmware::Stall;
use kfd_sys::ioctl::*;

use super::Context;
use super::bus::QueueBus;
use super::descriptor::Descriptor;
use super::grid::Grid;
use super::packet::{Exception, Packet, slot_address};
use crate::config::Model;
use crate::driver::register_file_bytes;
use crate::hardware::{LDS_APERTURE, SCRATCH_APERTURE, Stop, require};

const MAX_GROUP_ITEMS: u64 = 1024;
/// How much of each kernel is watched for changes.
const WATCHED_CODE_BYTES: usize = 256;

pub(super) enum Prepared {
    Ready(Arc<Grid>),
    NeedsScratch(Stall),
    Refused(Exception),
}

/// How many workgroups fit the GPU at a time, by their waves, registers and LDS. Each lies within a compute unit, or a
/// pair in WGP mode.
fn room_for_groups(kernel: &KernelDescriptor, model: &Model, waves: u32, lds_bytes: u32) -> u32 {
    let lanes = kernel.wave_size();
    let granule = if lanes == 32 || model.is_cdna2_or_later() { 8 } else { 4 };
    let units = if kernel.workgroup_processor_mode() && !model.is_gfx9() { 2 } else { 1 };
    let wave_bytes = ((kernel.compute_pgm_rsrc1 & 0x3F) + 1) * granule * lanes * 4;
    let slots =
        (register_file_bytes(model) / wave_bytes).min(model.simds_per_unit() * model.waves_per_simd());
    let by_lds = (model.lds_bytes() * units).checked_div(lds_bytes).unwrap_or(u32::MAX);
    (slots * units / waves).min(by_lds) * model.compute_units.div_ceil(units)
}

fn sizes(packet: &hsa_kernel_dispatch_packet_t) -> ([u32; 3], [u32; 3]) {
    let group = [packet.workgroup_size_x, packet.workgroup_size_y, packet.workgroup_size_z];
    ([packet.grid_size_x, packet.grid_size_y, packet.grid_size_z], group.map(u32::from))
}

/// The errors that the firmware finds in the packet alone.
fn refusal(packet: &hsa_kernel_dispatch_packet_t, model: &Model) -> Option<Exception> {
    let items: u64 = sizes(packet).1.into_iter().map(u64::from).product();
    Some(if packet.setup & 3 == 0 {
        Exception(EC_QUEUE_PACKET_DISPATCH_DIM_INVALID, Stall::DIMENSIONS)
    } else if !(1..=MAX_GROUP_ITEMS).contains(&items) {
        Exception(EC_QUEUE_PACKET_DISPATCH_WORK_GROUP_SIZE_INVALID, Stall::WORKGROUP_SIZE)
    } else if packet.group_segment_size > model.lds_bytes() {
        Exception(EC_QUEUE_PACKET_DISPATCH_GROUP_SEGMENT_SIZE_INVALID, Stall::LDS_SIZE)
    } else if packet.kernel_object == 0 {
        Exception(EC_QUEUE_PACKET_DISPATCH_CODE_INVALID, Stall::CODE)
    } else {
        return None;
    })
}

/// The errors that the firmware does not look for.
fn check_silent_errors(
    context: Context<'_>,
    packet: &hsa_kernel_dispatch_packet_t,
    kernel: &KernelDescriptor,
    entry: u64,
) -> Result<(), Stop> {
    let (grid, group) = sizes(packet);
    let unused_axes = usize::from(packet.setup & 3)..3;
    require!(
        !grid.contains(&0) && unused_axes.into_iter().all(|axis| grid[axis] == 1 && group[axis] == 1),
        BadPacket,
        "a dispatch of {} dimensions has the grid {grid:?} and workgroups of {group:?}",
        packet.setup & 3
    );
    require!(
        packet.kernel_object.is_multiple_of(64) && entry.is_multiple_of(256),
        BadPacket,
        "the kernel descriptor at {:#x} must be aligned to 64 bytes, and its code at {entry:#x} to 256",
        packet.kernel_object
    );
    let (lds, private) = (packet.group_segment_size, packet.private_segment_size);
    let least_private = kernel.private_segment_fixed_size.max(kernel.uses_dynamic_stack().into());
    require!(
        lds >= kernel.group_segment_fixed_size && private >= least_private,
        SegmentTooSmall,
        "the packet gives {lds} bytes of LDS and {private} of scratch; the kernel needs at least {} and {least_private}",
        kernel.group_segment_fixed_size
    );
    let kernargs = packet.kernarg_address;
    if kernel.user_sgprs().contains(UserSgprs::KERNARG_SEGMENT_PTR)
        && (kernargs != 0 || kernel.kernarg_size != 0)
    {
        require!(
            kernargs.is_multiple_of(16),
            BadPacket,
            "the kernel arguments at {kernargs:#x} are not aligned to 16"
        );
        context.hardware.record_buffer(context.pages, "kernel arguments", kernargs);
    }
    context.hardware.record_buffer(context.pages, "code", entry);
    let code = context.pages.read(entry)?;
    require!(
        *context.device.cached_entries.lock().entry(entry).or_insert(code) == code,
        StaleCode,
        "other code has run at {entry:#x}, and the instruction cache was not invalidated since"
    );
    Ok(())
}

pub(super) fn prepare(context: Context<'_>, queue: &Descriptor, fetched: &Packet) -> Result<Prepared, Stop> {
    let (packet, model) = (fetched.as_dispatch(), context.device.model);
    if let Some(exception) = refusal(&packet, model) {
        return Ok(Prepared::Refused(exception));
    }
    queue.check_unchanged(context)?;
    let kernel = fetched.read_descriptor(context)?;
    let entry = kernel.entry(packet.kernel_object);
    context.announce_bytes(Some(fetched.index), Effect::Fetch, entry, WATCHED_CODE_BYTES)?;
    check_silent_errors(context, &packet, &kernel, entry)?;

    let (grid_size, group_size) = sizes(&packet);
    let lanes = kernel.wave_size();
    let waves = group_size.iter().product::<u32>().div_ceil(lanes);
    let room = room_for_groups(&kernel, model, waves, packet.group_segment_size);
    if room == 0 {
        return Ok(Prepared::Refused(Exception(EC_QUEUE_PACKET_DISPATCH_REGISTER_INVALID, Stall::REGISTERS)));
    }
    let wave_bytes = u64::from(packet.private_segment_size) * u64::from(lanes);
    let scratch = match &queue.scratch {
        _ if wave_bytes == 0 => None,
        Some(ring) if wave_bytes <= ring.memory.wave_bytes.into() => {
            let slots = ring.slots_in_reach;
            require!(
                waves <= slots,
                BadScratch,
                "a workgroup has {waves} waves, but the queue has scratch for only {slots}"
            );
            Some(Arc::clone(ring))
        }
        _ if lanes == 32 => return Ok(Prepared::NeedsScratch(Stall::SCRATCH_WAVE32)),
        _ => return Ok(Prepared::NeedsScratch(Stall::SCRATCH_WAVE64)),
    };

    let dispatch = Dispatch {
        gfx_target_version: model.version,
        sram_ecc: model.has_sram_ecc(),
        program: Program {
            entry,
            rsrc1: kernel.compute_pgm_rsrc1,
            rsrc2: kernel.compute_pgm_rsrc2,
            rsrc3: kernel.compute_pgm_rsrc3,
            properties: kernel.kernel_code_properties,
            kernarg_preload: kernel.kernarg_preload,
        },
        packet_address: slot_address(context, fetched.index),
        queue_address: Descriptor::address(context),
        kernarg_address: packet.kernarg_address,
        dispatch_id: fetched.index,
        grid_size,
        group_size,
        lds_bytes: packet.group_segment_size,
        private_bytes: packet.private_segment_size,
        scratch: scratch.as_ref().map(|ring| ring.memory).unwrap_or_default(),
        lds_aperture: Some(LDS_APERTURE),
        scratch_aperture: Some(SCRATCH_APERTURE),
        trap_handler: *context.device.trap_handler.lock(),
    };
    let bus = QueueBus::new(context, fetched.index, None);
    let launch = Launch::new(dispatch, &bus).map_err(|error| bus.explain(error))?;
    Ok(Prepared::Ready(Arc::new(Grid::new(context, fetched, launch, scratch, room))))
}

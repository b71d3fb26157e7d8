//! The firmware's copy of a queue's `amd_queue_t`.

use std::mem::offset_of;
use std::sync::Arc;

use kfd_sys::aql::PACKET_SIZE;
use kfd_sys::firmware::*;
use serde_json::json;

use super::scratch::ScratchRing;
use super::signal::Signal;
use super::{Context, reclaim};
use crate::hardware::{LDS_APERTURE, SCRATCH_APERTURE, Stop, require};

const READ_INDEX: u64 = offset_of!(amd_queue_t, read_dispatch_id) as u64;
const WRITE_INDEX: u64 = offset_of!(amd_queue_t, write_dispatch_id) as u64;
const HSA_QUEUE_TYPE_SINGLE: u32 = 1;

pub(super) struct Descriptor {
    fields: amd_queue_t,
    pub inactive_signal: Option<Signal>,
    pub scratch: Option<Arc<ScratchRing>>,
    /// With asynchronous reclaim, the index of the last packet that may use the scratch.
    scratch_limit: Option<u64>,
}

impl Descriptor {
    /// The driver is told only where the indices are, and the firmware finds the rest from there.
    pub fn address(context: Context<'_>) -> u64 {
        context.queue.read_pointer.wrapping_sub(READ_INDEX)
    }

    /// The descriptor as it is in memory now.
    pub fn live(context: Context<'_>) -> Result<amd_queue_t, Stop> {
        Ok(context.pages.read(Self::address(context))?)
    }

    /// The queue's properties as they are in memory now, since ROCr changes them on a live queue.
    pub fn has_property(context: Context<'_>, property: u32) -> Result<bool, Stop> {
        let address = Self::address(context) + offset_of!(amd_queue_t, queue_properties) as u64;
        Ok(context.pages.read::<u32>(address)? & property != 0)
    }

    /// Checks the fields that must be set before the queue is made.
    pub fn check_fixed_fields(context: Context<'_>) -> Result<(), Stop> {
        let (address, queue, model) = (Self::address(context), context.queue, context.device.model);
        require!(
            address.is_multiple_of(64) && queue.write_pointer == address + WRITE_INDEX,
            BadDescriptor,
            "the indices at {:#x} and {:#x} are not those of one amd_queue_t that is aligned to 64 bytes",
            queue.read_pointer,
            queue.write_pointer
        );
        let fields = Self::live(context)?;
        let waves_per_unit = model.waves_per_simd() * model.simds_per_unit();
        let expected: [(&str, u64, u64); 8] = [
            (
                "read_dispatch_id_field_base_byte_offset",
                fields.read_dispatch_id_field_base_byte_offset.into(),
                READ_INDEX,
            ),
            ("hsa_queue.base_address", fields.hsa_queue.base_address, queue.ring.address),
            ("hsa_queue.size", fields.hsa_queue.size.into(), queue.ring.bytes / PACKET_SIZE),
            (
                "group_segment_aperture_base_hi",
                fields.group_segment_aperture_base_hi.into(),
                LDS_APERTURE >> 32,
            ),
            (
                "private_segment_aperture_base_hi",
                fields.private_segment_aperture_base_hi.into(),
                SCRATCH_APERTURE >> 32,
            ),
            ("max_cu_id", fields.max_cu_id.into(), (model.compute_units - 1).into()),
            ("max_wave_id", fields.max_wave_id.into(), (waves_per_unit - 1).into()),
            ("the PTR64 property", (fields.queue_properties & AMD_QUEUE_PROPERTIES_IS_PTR64 != 0).into(), 1),
        ];
        for (name, found, wanted) in expected {
            require!(
                found == wanted,
                BadDescriptor,
                "{name} of queue {} is {found:#x}, not {wanted:#x}",
                queue.id
            );
        }
        Ok(())
    }

    /// Takes a copy. Dispatches that still run on the `previous` scratch keep their slots in it.
    pub fn copy(context: Context<'_>, previous: Option<Arc<ScratchRing>>) -> Result<Self, Stop> {
        Self::check_fixed_fields(context)?;
        reclaim::offer(context)?;
        let fields = Self::live(context)?;
        context.hardware.report.record(
            "descriptor",
            || json!({"queue": context.queue.id, "words": bytemuck::cast_slice::<_, u32>(&[fields])}),
        );
        let scratch_limit = reclaim::scratch_limit(context, &fields)?;
        let is_reclaimed = Self::has_passed(context, scratch_limit)?;
        let scratch = if is_reclaimed { None } else { ScratchRing::new(context, &fields)? };
        let scratch = scratch.map(|new| match previous {
            Some(previous) if previous.is_same_memory(&new) => previous,
            _ => Arc::new(new),
        });
        Ok(Self {
            inactive_signal: Signal::new(context, "inactive signal", fields.queue_inactive_signal)?,
            fields,
            scratch,
            scratch_limit,
        })
    }

    /// Whether the read index has passed `scratch_limit`. From then on the runtime may free the scratch and
    /// clear its fields at any moment.
    fn has_passed(context: Context<'_>, scratch_limit: Option<u64>) -> Result<bool, Stop> {
        scratch_limit.map_or(Ok(false), |limit| Ok(context.pages.load(context.queue.read_pointer)? > limit))
    }

    /// Gives up the scratch if the runtime has forbidden it to packet `index`, and so to all later ones.
    pub fn apply_scratch_limit(&mut self, index: u64) {
        if self.scratch_limit.is_some_and(|limit| index > limit) {
            self.scratch = None;
        }
    }

    pub fn reclaims_scratch(&self) -> bool {
        self.scratch_limit.is_some()
    }

    /// Checks that nobody has changed what the firmware would not notice.
    pub fn check_unchanged(&self, context: Context<'_>) -> Result<(), Stop> {
        let is_reclaimed = Self::has_passed(context, self.scratch_limit)?;
        let copied = |fields: &amd_queue_t| {
            let amd_queue_t { compute_tmpring_size: size, scratch_resource_descriptor: words, .. } = *fields;
            let scratch = (size, words, fields.scratch_backing_memory_location);
            ((!is_reclaimed).then_some(scratch), fields.queue_inactive_signal)
        };
        require!(
            copied(&Self::live(context)?) == copied(&self.fields),
            DescriptorChanged,
            "the scratch fields of queue {} changed while it was neither stalled nor suspended",
            context.queue.id
        );
        Ok(())
    }

    pub fn has_single_producer(context: Context<'_>) -> Result<bool, Stop> {
        Ok(Self::live(context)?.hsa_queue.r#type == HSA_QUEUE_TYPE_SINGLE)
    }

    pub fn lends_scratch_once(&self) -> bool {
        self.fields.queue_properties & AMD_QUEUE_PROPERTIES_USE_SCRATCH_ONCE != 0
    }
}

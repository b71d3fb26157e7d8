//! Asynchronous scratch reclaim: the firmware's side of ROCr's `AqlQueue::AsyncReclaimMainScratch`.
//!
//! The runtime suspends the queue, learns which packet used scratch last, makes that the last one that may,
//! and resumes the queue. Once the read index has passed the packet, it frees the scratch of the live queue.

use std::mem::offset_of;
use std::sync::atomic::Ordering;

use kfd_sys::firmware::amd_queue_t;

use super::Context;
use super::descriptor::Descriptor;
use crate::hardware::{Stop, require};

/// `AMD_QUEUE_CAPS_CP_ASYNC_RECLAIM`, by which the firmware offers the protocol.
const OFFERED: u32 = 1 << 0;
/// `AMD_QUEUE_CAPS_SW_ASYNC_RECLAIM`, by which the runtime says that the descriptor is an `amd_queue_v2_t`.
const ACCEPTED: u32 = 1 << 1;
/// An `amd_queue_v2_t` goes on with a record for each possible XCC, which starts with the last use.
const FIRST_RECORD: u64 = size_of::<amd_queue_t>() as u64;
const RECORD_BYTES: u64 = 16;
const LONG_DESCRIPTOR_BYTES: u64 = FIRST_RECORD + 128 * RECORD_BYTES;

/// `GpuAgent::AsyncScratchReclaimEnabled`. Other firmware ignores the longer descriptor.
fn is_supported(context: Context<'_>) -> bool {
    let model = context.device.model;
    matches!((model.version, model.firmware), (90402, 177..) | (90500, 24..))
}

/// Tells the runtime that this firmware knows the protocol, if it does.
pub(super) fn offer(context: Context<'_>) -> Result<(), Stop> {
    if is_supported(context) {
        let caps = Descriptor::address(context) + offset_of!(amd_queue_t, caps) as u64;
        context.pages.word(caps)?.fetch_or(OFFERED.into(), Ordering::AcqRel);
    }
    Ok(())
}

/// The index of the last packet that may use the queue's scratch, if the runtime takes part in the protocol.
pub(super) fn scratch_limit(context: Context<'_>, fields: &amd_queue_t) -> Result<Option<u64>, Stop> {
    if !is_supported(context) || fields.caps & ACCEPTED == 0 {
        return Ok(None);
    }
    let id = context.queue.id;
    require!(
        context.pages.covers(Descriptor::address(context), LONG_DESCRIPTOR_BYTES),
        BadDescriptor,
        "queue {id} asks for scratch reclaim, and the {LONG_DESCRIPTOR_BYTES} bytes of amd_queue_v2_t are not mapped"
    );
    require!(fields.alt_scratch_wave64_lane_byte_size == 0, NotEmulated, "queue {id} has alternate scratch");
    // The longer descriptor calls this field `scratch_max_use_index`.
    Ok(Some(fields.scratch_last_used_index))
}

/// Tells the runtime which packet used scratch last. The firmware does so only as the queue leaves it.
pub(super) fn publish_last_use(context: Context<'_>, index: u64) -> Result<(), Stop> {
    for xcc in 0..u64::from(context.device.model.xccs) {
        let record = Descriptor::address(context) + FIRST_RECORD + xcc * RECORD_BYTES;
        context.pages.word(record)?.store(index, Ordering::Release);
    }
    Ok(())
}

//! A queue's scratch memory, read back from the fields that ROCr's `AqlQueue::InitScratchSRD` fills.

use aqlrt_shader::Scratch;
use kfd_sys::firmware::amd_queue_t;

use super::Context;
use crate::config::Generation;
use crate::hardware::{Stop, require};
use crate::sync::Mutex;

/// Scratch memory, cut into one slot for each wave.
pub(super) struct ScratchRing {
    pub memory: Scratch,
    /// The slots that one workgroup can draw on: those of its shader engine, or of its XCC before gfx11.
    pub slots_in_reach: u32,
    slots: u32,
    /// The first slot and the number of slots of each resident workgroup, in order.
    taken: Mutex<Vec<(u32, u32)>>,
}

impl ScratchRing {
    pub fn new(context: Context<'_>, fields: &amd_queue_t) -> Result<Option<Self>, Stop> {
        let model = context.device.model;
        // The unit and width of WAVESIZE, word 1's swizzle bit, and word 3.
        let (unit, size_bits, swizzle, format) = match model.generation() {
            Generation::Gfx9 => (1024, 13, 1 << 31, 0x00EA_4FAC),
            Generation::Gfx10 => (1024, 13, 1 << 31, 0x2181_4FAC),
            Generation::Gfx11 => (256, 15, 1 << 30, 0x2081_4FAC),
            Generation::Gfx12 => (256, 18, 1 << 30, 0x2081_4FAC),
        };
        let register = fields.compute_tmpring_size;
        let (waves, wave_bytes) = (register & 0xFFF, (register >> 12 & ((1 << size_bits) - 1)) * unit);
        let lane_bytes = fields.scratch_wave64_lane_byte_size;
        require!(
            u64::from(wave_bytes) == u64::from(lane_bytes) * 64,
            BadScratch,
            "compute_tmpring_size {register:#x} gives a wave {wave_bytes} bytes on {}, and \
             scratch_wave64_lane_byte_size gives it 64 x {lane_bytes}",
            model.target
        );
        if wave_bytes == 0 {
            return Ok(None);
        }
        let (address, descriptor) =
            (fields.scratch_backing_memory_location, fields.scratch_resource_descriptor);
        let expected = [address as u32, (address >> 32) as u32 | swizzle, descriptor[2], format];
        require!(
            descriptor == expected && address.is_multiple_of(256),
            BadScratch,
            "the scratch descriptor is {descriptor:x?}; for {address:#x} on {} it is {expected:x?}",
            model.target
        );
        let slots = waves * if model.has_mes() { model.engines } else { model.xccs };
        let bytes = u64::from(slots) * u64::from(wave_bytes);
        require!(
            context.pages.covers(address, bytes) && bytes <= u64::from(descriptor[2]) * u64::from(model.xccs),
            BadScratch,
            "{slots} waves of {wave_bytes} bytes are more than is mapped at {address:#x}, or than the \
             descriptor's {} bytes for each XCC",
            descriptor[2]
        );
        require!(
            model.has_mes() || waves.is_multiple_of(model.engines / model.xccs),
            BadScratch,
            "{waves} waves cannot be shared evenly among {} shader engines",
            model.engines / model.xccs
        );
        context.hardware.record_buffer(context.pages, "scratch", address);
        let memory = Scratch { descriptor, address, wave_bytes };
        Ok(Some(Self { memory, slots_in_reach: waves, slots, taken: Mutex::default() }))
    }

    pub fn is_same_memory(&self, other: &Self) -> bool {
        let shape = |ring: &Self| (ring.memory.address, ring.memory.wave_bytes, ring.slots);
        shape(self) == shape(other)
    }

    /// Where in `taken`, and at which slot, `count` slots in a row are free.
    fn find_room(&self, taken: &[(u32, u32)], count: u32) -> Option<(usize, u32)> {
        let mut first = 0;
        for (position, &(start, length)) in taken.iter().enumerate() {
            if start - first >= count {
                return Some((position, first));
            }
            first = start + length;
        }
        (self.slots - first >= count).then_some((taken.len(), first))
    }

    pub fn has_room(&self, count: u32) -> bool {
        self.find_room(&self.taken.lock(), count).is_some()
    }

    pub fn take(&self, count: u32) -> Option<u32> {
        let mut taken = self.taken.lock();
        let (position, first) = self.find_room(&taken, count)?;
        taken.insert(position, (first, count));
        Some(first)
    }

    pub fn give_back(&self, first: u32) {
        self.taken.lock().retain(|&(start, _)| start != first);
    }
}

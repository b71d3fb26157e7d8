//! A queue's scratch memory, which backs private variables and stacks.
//!
//! The formulas are those of ROCr's `AqlQueue::HandleInsufficientScratch` and `InitScratchSRD`.

use crate::firmware::amd_queue_t;
use crate::topology::Gpu;
use crate::{GfxVersion, PAGE_SIZE};

/// The most scratch that one wave can have.
pub const MAX_WAVE_BYTES: u64 = 8_387_584;

/// The unit in which `compute_tmpring_size` states a wave's scratch.
pub const fn wave_unit(gfx: GfxVersion) -> u64 {
    if gfx.major >= 11 { 256 } else { 1024 }
}

/// The scratch that a wave of `lanes` work-items needs when each has `private_size` bytes.
#[inline]
pub const fn wave_bytes(gfx: GfxVersion, private_size: u32, lanes: u32) -> u64 {
    let unit = wave_unit(gfx);
    (private_size as u64 * lanes as u64 + unit - 1) & !(unit - 1)
}

/// How much scratch a queue has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scratch {
    /// The bytes of each wave, from [`wave_bytes`].
    pub wave_bytes: u64,
    /// How many waves can hold scratch at once on each shader engine.
    pub waves_per_engine: u32,
}

impl Scratch {
    /// Enough for every wave that the GPU can run at once, or as near as the descriptor's 32-bit
    /// size for each XCC allows.
    pub fn full_occupancy(gpu: &Gpu, wave_bytes: u64) -> Self {
        let slots = gpu.compute_units.div_ceil(gpu.shader_engines) * gpu.scratch_slots_per_cu;
        let engines_per_xcc = u64::from(gpu.shader_engines.div_ceil(gpu.xcc_count));
        let addressable = (u64::from(u32::MAX) - PAGE_SIZE) / (engines_per_xcc * wave_bytes.max(1));
        Self { wave_bytes, waves_per_engine: slots.min(addressable as u32) }
    }

    /// The bytes to allocate.
    pub fn size(&self, gpu: &Gpu) -> u64 {
        self.wave_bytes * u64::from(self.waves_per_engine) * u64::from(gpu.shader_engines)
    }

    /// Fills the scratch fields of a queue's descriptor for memory at `address`. With the default
    /// value and address 0, that is a queue with no scratch.
    pub fn describe(&self, gpu: &Gpu, address: u64, queue: &mut amd_queue_t) {
        let (swizzle, format) = match gpu.gfx.major {
            ..10 => (1 << 31, 0x00EA_4FAC),
            10 => (1 << 31, 0x2181_4FAC),
            _ => (1 << 30, 0x2081_4FAC),
        };
        // The register counts waves per shader engine from gfx11 on, and per XCC before.
        let waves = match gpu.gfx.major {
            ..11 => self.waves_per_engine * gpu.shader_engines / gpu.xcc_count,
            _ => self.waves_per_engine,
        };
        let waves = waves.min(gpu.compute_units * gpu.scratch_slots_per_cu);
        let size_per_xcc = self.size(gpu) / u64::from(gpu.xcc_count);
        queue.compute_tmpring_size = waves | ((self.wave_bytes / wave_unit(gpu.gfx)) as u32) << 12;
        queue.scratch_resource_descriptor =
            [address as u32, (address >> 32) as u32 | swizzle, size_per_xcc as u32, format];
        queue.scratch_backing_memory_location = address;
        queue.scratch_backing_memory_byte_size = size_per_xcc;
        queue.scratch_wave64_lane_byte_size = (self.wave_bytes / 64) as u32;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topology::tests::gpu;

    fn described(gpu: &Gpu, private_size: u32, lanes: u32) -> amd_queue_t {
        let mut queue = amd_queue_t::default();
        let scratch = Scratch::full_occupancy(gpu, wave_bytes(gpu.gfx, private_size, lanes));
        scratch.describe(gpu, 0x7F00_1234_0000, &mut queue);
        queue
    }

    #[test]
    fn gfx11_counts_waves_per_engine_in_units_of_256() {
        let queue = described(&gpu(110000, 96, 6, 1), 100, 32);
        assert_eq!(queue.compute_tmpring_size, 512 | 13 << 12);
        assert_eq!(queue.scratch_resource_descriptor, [0x1234_0000, 0x4000_7F00, 3328 * 3072, 0x2081_4FAC]);
        assert_eq!(queue.scratch_wave64_lane_byte_size, 52);
    }

    #[test]
    fn gfx942_counts_waves_per_xcc_in_units_of_1024() {
        let queue = described(&gpu(90402, 304, 32, 8), 100, 64);
        assert_eq!(queue.compute_tmpring_size, 1280 | 7 << 12);
        assert_eq!(queue.scratch_resource_descriptor, [0x1234_0000, 0x8000_7F00, 7168 * 1280, 0x00EA_4FAC]);
    }

    #[test]
    fn the_largest_wave_fits_every_field() {
        for gpu in
            [gpu(90010, 110, 8, 1), gpu(90402, 304, 32, 8), gpu(100300, 80, 4, 1), gpu(120001, 64, 4, 1)]
        {
            let queue = described(&gpu, MAX_WAVE_BYTES as u32 / 64, 64);
            assert_eq!(u64::from(queue.compute_tmpring_size >> 12) * wave_unit(gpu.gfx), MAX_WAVE_BYTES);
            assert_eq!(
                u64::from(queue.scratch_resource_descriptor[2]),
                queue.scratch_backing_memory_byte_size
            );
        }
    }

    #[test]
    fn no_scratch_is_a_ring_size_of_zero() {
        let mut queue = amd_queue_t::default();
        Scratch::default().describe(&gpu(100302, 28, 2, 1), 0, &mut queue);
        assert_eq!(queue.compute_tmpring_size, 0);
    }
}

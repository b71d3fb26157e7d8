//! The memory in which a queue's waves are saved when the driver preempts it.
//!
//! The driver works out the same sizes in `kfd_queue_ctx_save_restore_size` and refuses a queue
//! that disagrees.

use crate::PAGE_SIZE;
use crate::ioctl::kfd_context_save_area_header;
use crate::topology::Gpu;

const SGPR_BYTES_PER_CU: u64 = 0x4000;
const HARDWARE_REGISTER_BYTES_PER_CU: u64 = 0x1000;
const SMALL_VGPR_FILE: u64 = 0x40000;

/// The sizes of one queue's save area.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SaveArea {
    /// `ctl_stack_size` of `CREATE_QUEUE`.
    pub control_stack_size: u32,
    /// `ctx_save_restore_size` of `CREATE_QUEUE`: the bytes of one XCC.
    pub size_per_xcc: u32,
    /// The bytes that a debugger gets for each XCC.
    pub debug_size_per_xcc: u32,
    /// The number of XCCs.
    pub xcc_count: u32,
}

impl SaveArea {
    /// The sizes that the driver publishes for this GPU, or else those of its formula.
    pub fn for_gpu(gpu: &Gpu) -> Self {
        let mut area = Self::computed(gpu, vgpr_bytes_per_cu(gpu));
        if let Some((size, control_stack)) = gpu.published_save_area {
            (area.size_per_xcc, area.control_stack_size) = (size, control_stack);
        }
        area
    }

    /// The undersized area that older drivers demand for gfx1151, because they get its register file's size wrong.
    pub fn for_older_driver(gpu: &Gpu) -> Option<Self> {
        (gpu.gfx.packed() == 110501 && gpu.published_save_area.is_none())
            .then(|| Self::computed(gpu, SMALL_VGPR_FILE))
    }

    fn computed(gpu: &Gpu, vgpr_bytes: u64) -> Self {
        let compute_units = u64::from(gpu.compute_units / gpu.xcc_count);
        let (waves, stack_bytes_per_wave) = match gpu.gfx.major {
            ..10 => ((compute_units * 40).min(u64::from(gpu.shader_engines) * 512), 8),
            _ => (compute_units * 32, 12),
        };
        let header = size_of::<kfd_context_save_area_header>() as u64;
        let mut control_stack = (header + waves * stack_bytes_per_wave + 8).next_multiple_of(PAGE_SIZE);
        if gpu.gfx.major == 10 {
            control_stack = control_stack.min(0x7000);
        }
        let per_cu =
            vgpr_bytes + SGPR_BYTES_PER_CU + u64::from(gpu.lds_bytes) + HARDWARE_REGISTER_BYTES_PER_CU;
        Self {
            control_stack_size: control_stack as u32,
            size_per_xcc: (control_stack + (compute_units * per_cu).next_multiple_of(PAGE_SIZE)) as u32,
            debug_size_per_xcc: (waves * 32).next_multiple_of(64) as u32,
            xcc_count: gpu.xcc_count,
        }
    }

    /// The exact size that the area's mapping must have.
    pub fn mapping_size(&self) -> u64 {
        let per_xcc = u64::from(self.size_per_xcc) + u64::from(self.debug_size_per_xcc);
        (per_xcc * u64::from(self.xcc_count)).next_multiple_of(PAGE_SIZE)
    }

    /// Each XCC's header with its offset. The driver reports the queue's exceptions in the 64-bit
    /// word at `error_word` and fires `event_id`.
    pub fn headers(
        self,
        error_word: u64,
        event_id: u32,
    ) -> impl Iterator<Item = (u64, kfd_context_save_area_header)> {
        (0..self.xcc_count).map(move |xcc| {
            let header = kfd_context_save_area_header {
                debug_offset: (self.xcc_count - xcc) * self.size_per_xcc,
                debug_size: self.debug_size_per_xcc * self.xcc_count,
                err_payload_addr: error_word,
                err_event_id: event_id,
                ..Default::default()
            };
            (u64::from(xcc) * u64::from(self.size_per_xcc), header)
        })
    }
}

/// As `kfd_get_vgpr_size_per_cu`.
fn vgpr_bytes_per_cu(gpu: &Gpu) -> u64 {
    match gpu.gfx.packed() {
        90008 | 90010 | 90400..=90599 => 0x80000,
        110000 | 110001 | 110501 | 120000 | 120001 => 0x60000,
        _ => SMALL_VGPR_FILE,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topology::tests::gpu;

    fn sizes(gpu: &Gpu) -> (u32, u32) {
        let area = SaveArea::for_gpu(gpu);
        (area.size_per_xcc, area.control_stack_size)
    }

    /// The expected sizes are the `cwsr_size` and `ctl_stack_size` that real machines publish.
    #[test]
    fn the_formula_gives_what_drivers_publish() {
        assert_eq!(sizes(&gpu(110502, 8, 1, 1)), (2_789_376, 4096));
        assert_eq!(sizes(&gpu(90402, 304, 32, 8)), (23_203_840, 12288));
        assert_eq!(sizes(&gpu(120001, 64, 4, 1)), (30_699_520, 28672));
        assert_eq!(sizes(&Gpu { lds_bytes: 160 << 10, ..gpu(90500, 256, 32, 8) }), (22_687_744, 12288));
    }

    /// The expected sizes are those that ROCr 6.3.3 maps.
    #[test]
    fn the_mapping_covers_every_xcc_and_the_debug_area() {
        assert_eq!(SaveArea::for_gpu(&gpu(110000, 96, 6, 1)).mapping_size(), 0x2C0_2000);
        assert_eq!(SaveArea::for_gpu(&gpu(90402, 304, 32, 8)).mapping_size(), 0xB16_7000);
    }

    #[test]
    fn gfx10_caps_the_control_stack() {
        assert_eq!(sizes(&gpu(100300, 80, 4, 1)).1, 0x7000);
    }

    #[test]
    fn published_sizes_win_and_rule_out_the_older_size() {
        let strix_halo = gpu(110501, 40, 2, 1);
        assert_eq!(SaveArea::for_older_driver(&strix_halo).unwrap().size_per_xcc, 0xD4_C000);
        let published = Gpu { published_save_area: Some((0x200_0000, 0x8000)), ..strix_halo };
        assert_eq!(sizes(&published), (0x200_0000, 0x8000));
        assert_eq!(SaveArea::for_older_driver(&published), None);
    }

    #[test]
    fn every_header_points_at_the_one_debug_area() {
        let area = SaveArea::for_gpu(&gpu(90402, 304, 32, 8));
        let targets: Vec<_> =
            area.headers(8, 1).map(|(at, header)| at + u64::from(header.debug_offset)).collect();
        assert_eq!(targets, [8 * 23_203_840; 8]);
    }
}

//! The sizes of a queue's wave save area: `kfd_queue_ctx_save_restore_size`.
//!
//! This is worked out apart from `kfd_sys::save_area`, which it exists to check.

use kfd_sys::PAGE_SIZE;

use crate::config::{Generation, Kernel, Model};

const SMALL_REGISTER_FILE: u32 = 0x40000;

/// The bytes of vector registers in a compute unit.
pub(crate) fn register_file_bytes(model: &Model) -> u32 {
    match model.version {
        90008 | 90010 | 90402 | 90500 => 0x80000,
        110000 | 110001 | 110501 | 120000 | 120001 => 0x60000,
        _ => SMALL_REGISTER_FILE,
    }
}

/// What the driver believes that one XCC needs.
pub(super) struct SaveAreaSizes {
    pub control_stack: u32,
    pub area: u32,
    pub debug: u32,
}

impl SaveAreaSizes {
    pub fn new(model: &Model, kernel: Kernel) -> Self {
        let page = PAGE_SIZE as u32;
        let units = model.compute_units / model.xccs;
        let (waves, bytes_per_wave) = match model.generation() {
            Generation::Gfx9 => ((units * 40).min(model.engines / model.xccs * 512), 8),
            _ => (units * 32, 12),
        };
        let mut control_stack = (40 + waves * bytes_per_wave + 8).next_multiple_of(page);
        if model.generation() == Generation::Gfx10 {
            control_stack = control_stack.min(0x7000);
        }
        let misjudged = model.version == 110501 && (kernel.exact_save_area || kernel.minor_version < 17);
        let registers = if misjudged { SMALL_REGISTER_FILE } else { register_file_bytes(model) };
        let bytes_per_unit = registers + 0x4000 + model.lds_bytes() + 0x1000;
        Self {
            control_stack,
            area: control_stack + (units * bytes_per_unit).next_multiple_of(page),
            debug: (waves * 32).next_multiple_of(64),
        }
    }
}

//! What differs between the instruction sets of the supported GPUs.

use crate::Error;

/// A group of GPUs that share instruction encodings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Family {
    Gfx9,
    Gfx10,
    Gfx11,
    Gfx12,
}

/// One instruction set.
#[derive(Debug)]
pub(crate) struct Isa {
    /// The target that stands for this set in the opcode tables.
    pub name: &'static str,
    pub family: Family,
    /// The `gfx_target_version` of each GPU that has it.
    versions: &'static [u32],
    /// Whether the three work-item ids share one register.
    pub packed_work_item_ids: bool,
    /// Whether hardware points `FLAT_SCRATCH` at the wave's slot.
    pub architected_scratch: bool,
    /// Whether memory and matrix instructions can use either register file, and arguments be preloaded.
    pub unified_registers: bool,
    /// Whether a flat access to global memory drops its constant offset: LLVM's `flat-segment-offset-bug`.
    pub ignores_flat_offset: bool,
    /// Whether matrix and dot products of 16-bit floats flush denormals in every mode.
    pub flushes_products: bool,
    /// How far beyond an instruction the fetch unit reads: the padding that LLVM puts after code.
    pub prefetch_bytes: u64,
}

const GFX900: Isa = Isa {
    name: "gfx900",
    family: Family::Gfx9,
    versions: &[90000, 90002, 90009, 90012],
    packed_work_item_ids: false,
    architected_scratch: false,
    unified_registers: false,
    ignores_flat_offset: false,
    flushes_products: false,
    prefetch_bytes: 0,
};
const GFX90A: Isa = Isa {
    name: "gfx90a",
    versions: &[90010],
    packed_work_item_ids: true,
    unified_registers: true,
    prefetch_bytes: 1024,
    ..GFX900
};
const GFX1030: Isa = Isa {
    name: "gfx1030",
    family: Family::Gfx10,
    versions: &[100300, 100301, 100302, 100303, 100304, 100305, 100306],
    prefetch_bytes: 192,
    ..GFX900
};
const GFX1010: Isa =
    Isa { name: "gfx1010", versions: &[100100, 100103], ignores_flat_offset: true, ..GFX1030 };
const GFX1100: Isa = Isa {
    name: "gfx1100",
    family: Family::Gfx11,
    versions: &[110000, 110001, 110002, 110003],
    packed_work_item_ids: true,
    architected_scratch: true,
    unified_registers: false,
    ignores_flat_offset: false,
    flushes_products: false,
    prefetch_bytes: 384,
};

pub(crate) static ISAS: [Isa; 13] = [
    GFX900,
    Isa { name: "gfx904", versions: &[90004], ..GFX900 },
    Isa { name: "gfx906", versions: &[90006], ..GFX900 },
    Isa { name: "gfx908", versions: &[90008], ..GFX900 },
    Isa { flushes_products: true, ..GFX90A },
    Isa { name: "gfx942", versions: &[90402], architected_scratch: true, ..GFX90A },
    Isa { name: "gfx950", versions: &[90500], architected_scratch: true, ..GFX90A },
    GFX1010,
    Isa { name: "gfx1011", versions: &[100101, 100102], ..GFX1010 },
    GFX1030,
    GFX1100,
    Isa { name: "gfx1150", versions: &[110500, 110501, 110502, 110503], ..GFX1100 },
    Isa { name: "gfx1200", family: Family::Gfx12, versions: &[120000, 120001], ..GFX1100 },
];

impl Isa {
    pub fn of(gfx_target_version: u32) -> Result<&'static Self, Error> {
        ISAS.iter()
            .find(|isa| isa.versions.contains(&gfx_target_version))
            .ok_or(Error::UnsupportedTarget(gfx_target_version))
    }
}

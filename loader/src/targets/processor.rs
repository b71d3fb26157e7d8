//! The processors that LLVM 22 knows, one table row each.

use std::fmt;
use std::hash::{Hash, Hasher};

bitflags::bitflags! {
    /// What a [`Processor`] has.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Features: u16 {
        /// Replay of memory instructions after a page fault can be turned on and off.
        const XNACK = 1 << 0;
        /// ECC for its SRAM can be turned on and off.
        const SRAMECC = 1 << 1;
        /// It runs waves of 32 lanes.
        const WAVE32 = 1 << 2;
        /// It runs waves of 64 lanes.
        const WAVE64 = 1 << 3;
        /// Hardware sets `FLAT_SCRATCH`, so a kernel gets no scratch descriptor.
        const ARCHITECTED_FLAT_SCRATCH = 1 << 4;
        /// Workgroup ids arrive in `ttmp7` and `ttmp9`.
        const ARCHITECTED_SGPRS = 1 << 5;
        /// The three work-item ids arrive in `v0`, ten bits each.
        const PACKED_WORK_ITEM_IDS = 1 << 6;
        /// Firmware can load kernel arguments into user SGPRs.
        const KERNARG_PRELOAD = 1 << 7;
        /// It has accumulation registers (AGPRs).
        const ACCUMULATION_REGISTERS = 1 << 8;
        /// VGPRs and AGPRs share one file, split at the descriptor's accumulation offset.
        const UNIFIED_REGISTER_FILE = 1 << 9;
    }
}

/// What the processors of one design have in common.
struct Design {
    features: Features,
    waves_per_simd: u32,
    /// Vector registers per SIMD, counted for the narrowest wave.
    vgprs: u32,
    /// Vector registers are allotted in multiples of this, for the narrowest wave.
    vgpr_allocation: u32,
    /// The unit in which a descriptor counts them, for the narrowest wave.
    vgpr_encoding: u32,
    lds_kib: u32,
}

impl Design {
    const fn with(self, features: Features) -> Self {
        Self { features: self.features.union(features), ..self }
    }
}

const GCN: Design = Design {
    features: Features::WAVE64,
    waves_per_simd: 10,
    vgprs: 256,
    vgpr_allocation: 4,
    vgpr_encoding: 4,
    lds_kib: 64,
};
const GCN1: Design = Design { lds_kib: 32, ..GCN };
const GCN_XNACK: Design = GCN.with(Features::XNACK);
const GCN_ECC: Design = GCN_XNACK.with(Features::SRAMECC);
const CDNA1: Design = GCN_ECC.with(Features::ACCUMULATION_REGISTERS);
const CDNA2: Design = Design { waves_per_simd: 8, vgprs: 512, vgpr_allocation: 8, vgpr_encoding: 8, ..CDNA1 }
    .with(Features::UNIFIED_REGISTER_FILE)
    .with(Features::PACKED_WORK_ITEM_IDS)
    .with(Features::KERNARG_PRELOAD);
const CDNA3: Design = CDNA2.with(Features::ARCHITECTED_FLAT_SCRATCH);
const CDNA4: Design = Design { lds_kib: 160, ..CDNA3 };
const RDNA2: Design =
    Design { waves_per_simd: 16, vgprs: 1024, vgpr_allocation: 16, vgpr_encoding: 8, ..GCN }
        .with(Features::WAVE32);
const RDNA1: Design = Design { waves_per_simd: 20, vgpr_allocation: 8, ..RDNA2 }.with(Features::XNACK);
const RDNA3: Design = RDNA2.with(Features::ARCHITECTED_FLAT_SCRATCH).with(Features::PACKED_WORK_ITEM_IDS);
const RDNA3_LARGE: Design = Design { vgprs: 1536, vgpr_allocation: 24, ..RDNA3 };
const RDNA4: Design = RDNA3_LARGE.with(Features::ARCHITECTED_SGPRS);
const GFX125: Design = Design {
    features: RDNA4.features.difference(Features::WAVE64),
    vgpr_encoding: 16,
    lds_kib: 320,
    ..RDNA3
}
.with(Features::KERNARG_PRELOAD);

// The machine numbers of the generic targets.
const NO_FAMILY: u8 = 0;
const GFX9: u8 = 0x51;
const GFX10_1: u8 = 0x52;
const GFX10_3: u8 = 0x53;
const GFX11: u8 = 0x54;
const GFX12: u8 = 0x59;
const GFX9_4: u8 = 0x5f;

struct Row {
    name: &'static str,
    machine: u8,
    version: (u8, u8, u8),
    family: u8,
    design: &'static Design,
}

const fn row(
    name: &'static str,
    machine: u8,
    version: (u8, u8, u8),
    family: u8,
    design: &'static Design,
) -> Row {
    Row { name, machine, version, family, design }
}

static ROWS: &[Row] = &[
    row("gfx600", 0x20, (6, 0, 0), NO_FAMILY, &GCN1),
    row("gfx601", 0x21, (6, 0, 1), NO_FAMILY, &GCN1),
    row("gfx602", 0x3a, (6, 0, 2), NO_FAMILY, &GCN1),
    row("gfx700", 0x22, (7, 0, 0), NO_FAMILY, &GCN),
    row("gfx701", 0x23, (7, 0, 1), NO_FAMILY, &GCN),
    row("gfx702", 0x24, (7, 0, 2), NO_FAMILY, &GCN),
    row("gfx703", 0x25, (7, 0, 3), NO_FAMILY, &GCN),
    row("gfx704", 0x26, (7, 0, 4), NO_FAMILY, &GCN),
    row("gfx705", 0x3b, (7, 0, 5), NO_FAMILY, &GCN),
    row("gfx801", 0x28, (8, 0, 1), NO_FAMILY, &GCN_XNACK),
    row("gfx802", 0x29, (8, 0, 2), NO_FAMILY, &GCN),
    row("gfx803", 0x2a, (8, 0, 3), NO_FAMILY, &GCN),
    row("gfx805", 0x3c, (8, 0, 5), NO_FAMILY, &GCN),
    row("gfx810", 0x2b, (8, 1, 0), NO_FAMILY, &GCN_XNACK),
    row("gfx900", 0x2c, (9, 0, 0), GFX9, &GCN_XNACK),
    row("gfx902", 0x2d, (9, 0, 2), GFX9, &GCN_XNACK),
    row("gfx904", 0x2e, (9, 0, 4), GFX9, &GCN_XNACK),
    row("gfx906", 0x2f, (9, 0, 6), GFX9, &GCN_ECC),
    row("gfx908", 0x30, (9, 0, 8), NO_FAMILY, &CDNA1),
    row("gfx909", 0x31, (9, 0, 9), GFX9, &GCN_XNACK),
    row("gfx90a", 0x3f, (9, 0, 10), NO_FAMILY, &CDNA2),
    row("gfx90c", 0x32, (9, 0, 12), GFX9, &GCN_XNACK),
    row("gfx942", 0x4c, (9, 4, 2), GFX9_4, &CDNA3),
    row("gfx950", 0x4f, (9, 5, 0), GFX9_4, &CDNA4),
    row("gfx1010", 0x33, (10, 1, 0), GFX10_1, &RDNA1),
    row("gfx1011", 0x34, (10, 1, 1), GFX10_1, &RDNA1),
    row("gfx1012", 0x35, (10, 1, 2), GFX10_1, &RDNA1),
    row("gfx1013", 0x42, (10, 1, 3), GFX10_1, &RDNA1),
    row("gfx1030", 0x36, (10, 3, 0), GFX10_3, &RDNA2),
    row("gfx1031", 0x37, (10, 3, 1), GFX10_3, &RDNA2),
    row("gfx1032", 0x38, (10, 3, 2), GFX10_3, &RDNA2),
    row("gfx1033", 0x39, (10, 3, 3), GFX10_3, &RDNA2),
    row("gfx1034", 0x3e, (10, 3, 4), GFX10_3, &RDNA2),
    row("gfx1035", 0x3d, (10, 3, 5), GFX10_3, &RDNA2),
    row("gfx1036", 0x45, (10, 3, 6), GFX10_3, &RDNA2),
    row("gfx1100", 0x41, (11, 0, 0), GFX11, &RDNA3_LARGE),
    row("gfx1101", 0x46, (11, 0, 1), GFX11, &RDNA3_LARGE),
    row("gfx1102", 0x47, (11, 0, 2), GFX11, &RDNA3),
    row("gfx1103", 0x44, (11, 0, 3), GFX11, &RDNA3),
    row("gfx1150", 0x43, (11, 5, 0), GFX11, &RDNA3),
    row("gfx1151", 0x4a, (11, 5, 1), GFX11, &RDNA3_LARGE),
    row("gfx1152", 0x55, (11, 5, 2), GFX11, &RDNA3),
    row("gfx1153", 0x58, (11, 5, 3), GFX11, &RDNA3),
    row("gfx1200", 0x48, (12, 0, 0), GFX12, &RDNA4),
    row("gfx1201", 0x4e, (12, 0, 1), GFX12, &RDNA4),
    row("gfx1250", 0x49, (12, 5, 0), NO_FAMILY, &GFX125),
    row("gfx1251", 0x5a, (12, 5, 1), NO_FAMILY, &GFX125),
    row("gfx9-generic", GFX9, (9, 0, 0), GFX9, &GCN_XNACK),
    row("gfx9-4-generic", GFX9_4, (9, 4, 0), GFX9_4, &CDNA3),
    row("gfx10-1-generic", GFX10_1, (10, 1, 0), GFX10_1, &RDNA1),
    row("gfx10-3-generic", GFX10_3, (10, 3, 0), GFX10_3, &RDNA2),
    row("gfx11-generic", GFX11, (11, 0, 0), GFX11, &RDNA3),
    row("gfx12-generic", GFX12, (12, 0, 0), GFX12, &RDNA4),
];

/// A GPU's instruction set, such as gfx1100, or a generic target that several GPUs can run.
///
/// ```
/// use aqlrt_loader::{Features, Processor};
///
/// let processor = Processor::from_version(10, 3, 2).unwrap();
/// assert_eq!((processor.name(), processor.machine()), ("gfx1032", 0x38));
/// assert_eq!(processor.generic(), Processor::from_name("gfx10-3-generic"));
/// assert!(processor.has(Features::WAVE32) && !processor.has(Features::XNACK));
/// ```
#[derive(Clone, Copy)]
pub struct Processor(&'static Row);

impl Processor {
    /// Every processor, oldest first, then the generic targets.
    pub fn all() -> impl Iterator<Item = Self> {
        ROWS.iter().map(Self)
    }

    /// The processor with a name such as `gfx90a` or `gfx11-generic`.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::all().find(|processor| processor.name() == name)
    }

    /// The processor with an `EF_AMDGPU_MACH` value.
    pub fn from_machine(machine: u8) -> Option<Self> {
        Self::all().find(|processor| processor.machine() == machine)
    }

    /// The real processor with this version: gfx90a is (9, 0, 10).
    pub fn from_version(major: u32, minor: u32, stepping: u32) -> Option<Self> {
        Self::all()
            .find(|processor| !processor.is_generic() && processor.version() == (major, minor, stepping))
    }

    /// Its name, as `-mcpu` takes it.
    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// Its `EF_AMDGPU_MACH` value.
    pub fn machine(self) -> u8 {
        self.0.machine
    }

    /// Major, minor and stepping. A generic target has those of its oldest design, with stepping 0.
    #[inline]
    pub fn version(self) -> (u32, u32, u32) {
        let (major, minor, stepping) = self.0.version;
        (major.into(), minor.into(), stepping.into())
    }

    /// The generation: 9 for gfx942, 11 for gfx1151.
    #[inline]
    pub fn major(self) -> u32 {
        self.version().0
    }

    /// Whether this is a generic target, not a chip.
    pub fn is_generic(self) -> bool {
        self.0.family == self.0.machine
    }

    /// The generic target that this processor is a member of. For a generic target, it is that target.
    pub fn generic(self) -> Option<Self> {
        Self::from_machine(self.0.family)
    }

    /// The members of this generic target; none if it is not one.
    pub fn members(self) -> impl Iterator<Item = Self> {
        Self::all().filter(move |member| member.0.family == self.0.machine && *member != self)
    }

    /// Whether the two are the same, or members of one generic target.
    pub fn is_related_to(self, other: Self) -> bool {
        self == other || (self.0.family != NO_FAMILY && self.0.family == other.0.family)
    }

    /// Everything that it has.
    #[inline]
    pub fn features(self) -> Features {
        self.0.design.features
    }

    /// Whether it has all of `features`.
    #[inline]
    pub fn has(self, features: Features) -> bool {
        self.features().contains(features)
    }

    /// The most waves that one SIMD holds.
    pub fn max_waves_per_simd(self) -> u32 {
        self.0.design.waves_per_simd
    }

    /// The most LDS that one workgroup can have, in bytes.
    pub fn max_lds_size(self) -> u32 {
        self.0.design.lds_kib * 1024
    }

    /// How many vector registers of `wave_size` lanes one SIMD has.
    pub fn vgprs_per_simd(self, wave_size: u32) -> u32 {
        self.for_wave_size(self.0.design.vgprs, wave_size)
    }

    /// The multiple in which a wave is allotted vector registers.
    pub fn vgpr_allocation_granule(self, wave_size: u32) -> u32 {
        self.for_wave_size(self.0.design.vgpr_allocation, wave_size)
    }

    /// The unit in which a kernel descriptor counts vector registers.
    pub fn vgpr_encoding_granule(self, wave_size: u32) -> u32 {
        self.for_wave_size(self.0.design.vgpr_encoding, wave_size)
    }

    /// On a processor with 32-lane registers, a wide wave's register takes two.
    fn for_wave_size(self, registers: u32, wave_size: u32) -> u32 {
        if wave_size == 64 && self.has(Features::WAVE32) { registers / 2 } else { registers }
    }
}

impl PartialEq for Processor {
    fn eq(&self, other: &Self) -> bool {
        self.machine() == other.machine()
    }
}

impl Eq for Processor {}

impl Hash for Processor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.machine().hash(state);
    }
}

impl fmt::Display for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

//! The cards that the emulator can stand in for.

/// An instruction-set generation, which also decides most firmware behaviour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Generation {
    Gfx9,
    Gfx10,
    Gfx11,
    Gfx12,
}

/// The kind of product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// A graphics card on PCIe.
    Card,
    /// An accelerator with SRAM ECC, and with this many SDMA engines for its xGMI links.
    Accelerator(u32),
    /// A GPU that shares the CPU's memory.
    Apu,
}

/// One card, as its driver describes it.
#[derive(Debug)]
pub(crate) struct Model {
    pub target: &'static str,
    /// `gfx_target_version`: 90010 is gfx90a.
    pub version: u32,
    pub device_id: u32,
    /// `AMDGPU_FAMILY_*`.
    pub family: u32,
    pub class: Class,
    pub compute_units: u32,
    /// Shader engines, over all XCCs.
    pub engines: u32,
    pub xccs: u32,
    pub vram_mib: u64,
    pub firmware: u32,
    pub sdma_firmware: u32,
    pub megahertz: u32,
    pub l2_kib: u32,
}

const fn model(
    target: &'static str,
    [version, device_id, family]: [u32; 3],
    class: Class,
    [compute_units, engines, xccs]: [u32; 3],
    vram_mib: u64,
    [firmware, sdma_firmware]: [u32; 2],
    [megahertz, l2_kib]: [u32; 2],
) -> Model {
    Model {
        target,
        version,
        device_id,
        family,
        class,
        compute_units,
        engines,
        xccs,
        vram_mib,
        firmware,
        sdma_firmware,
        megahertz,
        l2_kib,
    }
}

use Class::{Accelerator, Apu, Card};

/// Starred rows follow sysfs captures of real machines. The others take the product's advertised size and
/// a captured relative's firmware versions.
#[rustfmt::skip]
pub(crate) const MODELS: &[Model] = &[
    //    target     version  device  family  class            CU  SE XCC   VRAM    firmware      MHz   L2
    model("gfx900",  [90000,  0x6860, 141], Card,            [64,  4,  1], 16368,  [392, 421],   [1500, 4096]), // MI25*
    model("gfx902",  [90002,  0x15dd, 142], Apu,             [11,  1,  1], 8192,   [392, 421],   [1250, 1024]), // Raven
    model("gfx904",  [90004,  0x69af, 141], Card,            [20,  4,  1], 4080,   [392, 421],   [1283, 1024]), // Pro Vega 20
    model("gfx906",  [90006,  0x66af, 141], Accelerator(0),  [60,  4,  1], 16368,  [472, 145],   [1801, 8192]), // Radeon VII*
    model("gfx908",  [90008,  0x738c, 141], Accelerator(6),  [120, 8,  1], 32752,  [92, 9],      [1502, 8192]), // MI100
    model("gfx909",  [90009,  0x15d8, 142], Apu,             [3,   1,  1], 8192,   [392, 421],   [1200, 128]),  // Raven 2
    model("gfx90a",  [90010,  0x740f, 141], Accelerator(3),  [104, 8,  1], 65520,  [92, 9],      [1700, 8192]), // MI210*
    model("gfx90c",  [90012,  0x1636, 142], Apu,             [8,   1,  1], 8192,   [472, 145],   [1750, 1024]), // Renoir
    model("gfx942",  [90402,  0x74a1, 141], Accelerator(14), [304, 32, 8], 196592, [192, 25],    [2100, 4096]), // MI300X*
    model("gfx950",  [90500,  0x75a0, 141], Accelerator(14), [256, 32, 8], 294896, [36, 12],     [2200, 4096]), // MI350X*
    model("gfx1010", [100100, 0x731f, 143], Card,            [40,  2,  1], 8176,   [122, 76],    [1905, 4096]), // RX 5700 XT
    model("gfx1011", [100101, 0x7360, 143], Card,            [40,  2,  1], 8176,   [122, 76],    [1035, 4096]), // Pro 5600M
    model("gfx1012", [100102, 0x7340, 143], Card,            [22,  1,  1], 8176,   [122, 76],    [1845, 2048]), // RX 5500 XT
    model("gfx1013", [100103, 0x13fe, 143], Apu,             [24,  2,  1], 8192,   [122, 76],    [2000, 2048]), // BC-250
    model("gfx1030", [100300, 0x73bf, 143], Card,            [80,  4,  1], 16368,  [122, 76],    [2660, 4096]), // RX 6900 XT
    model("gfx1031", [100301, 0x73df, 143], Card,            [40,  2,  1], 12272,  [122, 76],    [2725, 3072]), // RX 6700 XT
    model("gfx1032", [100302, 0x73ef, 143], Card,            [32,  2,  1], 8176,   [122, 76],    [2765, 2048]), // RX 6650 XT*
    model("gfx1033", [100303, 0x163f, 144], Apu,             [8,   1,  1], 8192,   [122, 76],    [1600, 1024]), // Van Gogh
    model("gfx1034", [100304, 0x743f, 143], Card,            [16,  1,  1], 4080,   [122, 76],    [2815, 1024]), // RX 6500 XT
    model("gfx1035", [100305, 0x1681, 146], Apu,             [12,  1,  1], 8192,   [122, 76],    [2200, 2048]), // 680M
    model("gfx1036", [100306, 0x164e, 149], Apu,             [2,   1,  1], 8192,   [122, 76],    [2200, 256]),  // Raphael
    model("gfx1100", [110000, 0x744c, 145], Card,            [96,  6,  1], 24560,  [2140, 20],   [2482, 6144]), // RX 7900 XTX*
    model("gfx1101", [110001, 0x747e, 145], Card,            [60,  3,  1], 16368,  [2140, 20],   [2430, 4096]), // RX 7800 XT
    model("gfx1102", [110002, 0x7489, 145], Card,            [28,  2,  1], 8176,   [2590, 21],   [810, 2048]),  // Pro W7500*
    model("gfx1103", [110003, 0x15bf, 148], Apu,             [12,  1,  1], 16384,  [2140, 20],   [2700, 2048]), // 780M
    model("gfx1150", [110500, 0x150e, 150], Apu,             [16,  1,  1], 16384,  [15, 12],     [2900, 2048]), // 890M
    model("gfx1151", [110501, 0x1586, 150], Apu,             [40,  2,  1], 65536,  [15, 12],     [2900, 2048]), // 8060S
    model("gfx1152", [110502, 0x1114, 150], Apu,             [8,   1,  1], 44066,  [15, 12],     [3000, 1024]), // 860M*
    model("gfx1153", [110503, 0x1902, 150], Apu,             [4,   1,  1], 16384,  [15, 12],     [2900, 1024]), // 840M
    model("gfx1200", [120000, 0x7590, 152], Card,            [32,  2,  1], 16304,  [3250, 36502], [3130, 4096]), // RX 9060 XT
    model("gfx1201", [120001, 0x7550, 152], Card,            [64,  4,  1], 16304,  [3250, 36502], [2400, 8192]), // RX 9070 XT*
];

impl Model {
    pub fn generation(&self) -> Generation {
        match self.version / 10000 {
            9 => Generation::Gfx9,
            10 => Generation::Gfx10,
            11 => Generation::Gfx11,
            _ => Generation::Gfx12,
        }
    }

    pub fn is_gfx9(&self) -> bool {
        self.generation() == Generation::Gfx9
    }

    /// Whether queues are scheduled by the MES firmware.
    pub fn has_mes(&self) -> bool {
        self.generation() >= Generation::Gfx11
    }

    /// Whether this is gfx90a or one of its successors.
    pub fn is_cdna2_or_later(&self) -> bool {
        self.version == 90010 || self.xccs > 1
    }

    /// `amdgpu_gmc_noretry_set` and `kfd_process_xnack_mode`: whether its page faults are retried by default.
    pub fn retries_faults(&self) -> bool {
        matches!(self.version, 90002 | 90004 | 90009 | 90012)
    }

    /// `kfd_gws_init`: whether it has cooperative queues.
    pub fn has_gws(&self) -> bool {
        self.version / 100 != 1001
    }

    pub fn has_sram_ecc(&self) -> bool {
        matches!(self.class, Accelerator(_))
    }

    pub fn simds_per_unit(&self) -> u32 {
        if self.is_gfx9() { 4 } else { 2 }
    }

    pub fn waves_per_simd(&self) -> u32 {
        match self.generation() {
            Generation::Gfx9 if self.is_cdna2_or_later() => 8,
            Generation::Gfx9 => 10,
            Generation::Gfx10 if self.version < 100300 => 20,
            _ => 16,
        }
    }

    pub fn lds_bytes(&self) -> u32 {
        if self.version == 90500 { 160 << 10 } else { 64 << 10 }
    }

    pub fn xgmi_sdma_engines(&self) -> u32 {
        if let Accelerator(engines) = self.class { engines } else { 0 }
    }

    pub fn sdma_queues_per_engine(&self) -> u32 {
        match self.version {
            90000..=90004 | 90009 | 90012 => 2,
            110000.. => 6,
            _ => 8,
        }
    }
}

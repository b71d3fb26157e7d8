//! What a runtime needs to know of a GPU, from its node's properties.

use super::Properties;
use crate::GfxVersion;

/// SRAM ECC is on. This and the following are bits of [`Gpu::capability`].
pub const HSA_CAP_SRAM_EDCSUPPORTED: u32 = 0x0400_0000;
/// The `SVM` ioctl works.
pub const HSA_CAP_SVMAPI_SUPPORTED: u32 = 0x0800_0000;
/// The firmware can report queue exceptions.
pub const HSA_CAP_TRAP_DEBUG_FIRMWARE_SUPPORTED: u32 = 0x2000_0000;

/// A GPU node lacks a property, or has a value that no GPU has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("its `{0}` property is missing or out of range")]
pub struct BadProperty(pub &'static str);

/// A GPU, or one partition of it. Counts cover all its XCCs and are never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// The chip.
    pub gfx: GfxVersion,
    /// Active compute units.
    pub compute_units: u32,
    /// SIMDs in a compute unit.
    pub simds_per_cu: u32,
    /// Shader engines.
    pub shader_engines: u32,
    /// Compute dies.
    pub xcc_count: u32,
    /// The most waves that a SIMD holds.
    pub waves_per_simd: u32,
    /// The most waves of a compute unit that can use scratch.
    pub scratch_slots_per_cu: u32,
    /// The most LDS that a workgroup can have.
    pub lds_bytes: u32,
    /// Work-items in a native wave.
    pub wave_size: u32,
    /// How many compute queues it runs at once. Further ones take turns.
    pub hardware_queues: u32,
    /// The number in the render file's name.
    pub render_minor: u32,
    /// Whether a queue can have the global wave sync, and so cooperative launches.
    pub has_gws: bool,
    /// The command processor's firmware version.
    pub firmware_version: u32,
    /// `HSA_CAP_*` bits.
    pub capability: u32,
    /// The card's serial number, or 0. Partitions of a card share it.
    pub unique_id: u64,
    /// The PCI device id.
    pub device_id: u32,
    /// The PCI domain.
    pub domain: u32,
    /// The PCI bus, device and function, in bits 15:8, 7:3 and 2:0.
    pub location_id: u32,
    /// `cwsr_size` and `ctl_stack_size`, which newer drivers publish.
    pub published_save_area: Option<(u32, u32)>,
}

impl Gpu {
    /// Decodes a GPU node's properties.
    pub fn from_properties(properties: &Properties) -> Result<Self, BadProperty> {
        let optional = |name| properties.get_u32(name).unwrap_or(0);
        // The bound keeps every formula on these counts from overflowing.
        let count =
            |name| properties.get_u32(name).filter(|n| (1..=8192).contains(n)).ok_or(BadProperty(name));
        let ratio =
            |total, each| Some(count(total)? / count(each)?).filter(|&n| n > 0).ok_or(BadProperty(total));
        let packed = match optional("gfx_target_version") {
            0 => version_by_device_id(optional("device_id")).ok_or(BadProperty("gfx_target_version"))?,
            packed => packed,
        };
        Ok(Self {
            gfx: GfxVersion::from_packed(packed),
            compute_units: ratio("simd_count", "simd_per_cu")?,
            simds_per_cu: count("simd_per_cu")?,
            shader_engines: ratio("array_count", "simd_arrays_per_engine")?,
            xcc_count: count("num_xcc").unwrap_or(1),
            waves_per_simd: count("max_waves_per_simd")?,
            scratch_slots_per_cu: count("max_slots_scratch_cu")?,
            lds_bytes: count("lds_size_in_kb")? * 1024,
            wave_size: count("wave_front_size")?,
            // No supported GPU has fewer than this.
            hardware_queues: count("num_cp_queues").unwrap_or(4),
            has_gws: properties.get_u32("num_gws").is_some_and(|count| count > 0),
            render_minor: properties.get_u32("drm_render_minor").ok_or(BadProperty("drm_render_minor"))?,
            firmware_version: optional("fw_version"),
            capability: optional("capability"),
            unique_id: properties.get("unique_id").unwrap_or(0),
            device_id: optional("device_id"),
            domain: optional("domain"),
            location_id: optional("location_id"),
            published_save_area: properties.get_u32("cwsr_size").zip(properties.get_u32("ctl_stack_size")),
        })
    }

    /// The PCI address, such as `0000:03:00.0`.
    pub fn pci_address(&self) -> String {
        let location = self.location_id;
        format!(
            "{:04x}:{:02x}:{:02x}.{}",
            self.domain,
            location >> 8 & 0xFF,
            location >> 3 & 0x1F,
            location & 7
        )
    }

    /// The UUID as `ROCR_VISIBLE_DEVICES` takes it, if the card has a serial number.
    pub fn uuid(&self) -> Option<String> {
        (self.unique_id != 0).then(|| format!("GPU-{:016x}", self.unique_id))
    }
}

/// Old drivers do not publish `gfx_target_version`.
fn version_by_device_id(device_id: u32) -> Option<u32> {
    match device_id {
        0x6860..=0x687F => Some(90000),
        0x69A0..=0x69AF => Some(90004),
        0x66A0..=0x66AF => Some(90006),
        0x7388..=0x7390 => Some(90008),
        0x73A0..=0x73BF => Some(100300),
        _ => None,
    }
}

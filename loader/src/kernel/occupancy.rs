//! How many waves of a kernel fit on a SIMD, by the rules of LLVM's `AMDGPUSubtarget`.

use std::fmt;

use crate::{Kernel, KernelDescriptor, Processor};

/// The resource that runs out first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OccupancyLimit {
    /// The SIMD holds no more waves of any kernel.
    WaveSlots,
    /// Vector registers.
    Vgprs,
    /// Scalar registers.
    Sgprs,
    /// LDS.
    Lds,
    /// Another whole workgroup does not fit, or has no barrier left.
    WorkgroupSize,
}

impl fmt::Display for OccupancyLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::WaveSlots => "wave slots",
            Self::Vgprs => "VGPRs",
            Self::Sgprs => "SGPRs",
            Self::Lds => "LDS",
            Self::WorkgroupSize => "workgroup size",
        })
    }
}

/// The result of [`Kernel::occupancy`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Occupancy {
    /// Waves of this kernel that one SIMD can hold. 0 if a workgroup does not fit at all.
    pub waves_per_simd: u32,
    /// Waves that a SIMD can hold at best.
    pub max_waves_per_simd: u32,
    /// Why it is not more.
    pub limit: OccupancyLimit,
}

impl Kernel {
    /// The occupancy with workgroups of `group_size` work-items that each add `dynamic_lds` bytes of LDS,
    /// on the processor that the code was built for.
    pub fn occupancy(&self, group_size: u32, dynamic_lds: u32) -> Occupancy {
        let (processor, wave_size) = (self.target().processor(), self.wave_size());
        let max_waves = processor.max_waves_per_simd();

        let (units, simds) = self.descriptor().workgroup_home(processor);
        let group_waves = group_size.max(1).div_ceil(wave_size);
        let waves_of = |groups: u32| groups.saturating_mul(group_waves).div_ceil(simds);

        let barriers = if group_waves > 1 { 16 * units } else { u32::MAX };
        let groups_by_size = (max_waves * simds / group_waves).min(barriers);
        let groups_by_lds = match self.lds_size().saturating_add(dynamic_lds) {
            0 => u32::MAX,
            lds if lds > processor.max_lds_size() => 0,
            lds => processor.max_lds_size() * units / lds,
        };

        // The first of equal limits is named. Compilers round registers up to whatever LDS allows, so it leads.
        let (waves, limit) = [
            (waves_of(groups_by_lds), OccupancyLimit::Lds),
            (waves_of(groups_by_size), OccupancyLimit::WorkgroupSize),
            (self.descriptor().waves_by_vgprs(processor), OccupancyLimit::Vgprs),
            (waves_by_sgprs(processor.major(), self.sgpr_count()), OccupancyLimit::Sgprs),
        ]
        .into_iter()
        .fold((max_waves, OccupancyLimit::WaveSlots), |best, next| if next.0 < best.0 { next } else { best });
        let waves_per_simd = if waves < waves_of(1) { 0 } else { waves };
        Occupancy { waves_per_simd, max_waves_per_simd: max_waves, limit }
    }
}

impl KernelDescriptor {
    /// The compute units and SIMDs over which one workgroup spreads. From gfx10 a unit has two SIMDs.
    fn workgroup_home(&self, processor: Processor) -> (u32, u32) {
        match processor.major() {
            ..10 => (1, 4),
            _ if self.workgroup_processor_mode() => (2, 4),
            _ => (1, 2),
        }
    }

    fn waves_by_vgprs(&self, processor: Processor) -> u32 {
        let granule = processor.vgpr_allocation_granule(self.wave_size());
        processor.vgprs_per_simd(self.wave_size()) / self.vgpr_count(processor).next_multiple_of(granule)
    }

    /// The work-items of the largest workgroup for whose waves there are enough vector registers.
    pub(super) fn largest_workgroup(&self, processor: Processor) -> u32 {
        self.waves_by_vgprs(processor).max(1) * self.workgroup_home(processor).1 * self.wave_size()
    }
}

fn waves_by_sgprs(major: u32, sgprs: u32) -> u32 {
    // Passing each count costs one wave of ten. From gfx10 every wave has its own scalar registers.
    let steps: &[u32] = match major {
        10.. => return u32::MAX,
        8 | 9 => &[80, 88, 100],
        _ => &[48, 56, 64, 72, 80],
    };
    10 - steps.iter().filter(|&&step| sgprs > step).count() as u32
}

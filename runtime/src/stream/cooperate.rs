//! Cooperative launches, whose workgroups all run at once and so may wait for each other.
//!
//! As in HIP, such a launch moves to the GPU's one queue that has the global wave sync, between two waits.

use kfd_sys::scratch::Scratch;

use super::buffer::{Access, Lease, Region};
use super::launch::{Checked, Grid, Payload};
use super::module::Kernel;
use super::order::Order;
use super::services::hidden_offset;
use super::uses::Uses;
use crate::base::{LaunchError, Result, invalid};
use crate::hsa::heap::MemoryKind;
use crate::hsa::queue::QueueSetup;
use crate::hsa::schedule::{Needs, Submission};

/// The device library's barrier counts arrivals in 16 bits.
const MOST_GROUPS: u32 = 65_535;

impl Kernel {
    /// The most workgroups that a [cooperative](Grid::cooperative) launch can have on its GPU, if they have the size,
    /// LDS and stack of those of `grid`. It is never more than HIP allows.
    pub fn resident_groups(&self, grid: Grid) -> u32 {
        let (gpu, info) = (&self.code().peek().context.vm.gpu, self.info());
        self.room_for(&grid, info.lds_size().saturating_add(grid.dynamic_lds), self.scratch_of(gpu, &grid).1)
    }

    fn room_for(&self, grid: &Grid, lds_bytes: u32, wave_scratch: u64) -> u32 {
        let (gpu, info) = (&self.code().peek().context.vm.gpu, self.info());
        let Some(items) =
            u32::try_from(grid.group_items).ok().filter(|&items| items <= info.max_flat_workgroup_size())
        else {
            return 0;
        };
        let waves = items.div_ceil(info.wave_size()).max(1);
        // A workgroup lies within one compute unit, or within a pair of them.
        let units = if gpu.gfx.major >= 10 && info.descriptor().workgroup_processor_mode() { 2 } else { 1 };
        // The dispatcher fills fewer slots than some GPUs have.
        let slots = info.occupancy(items, 0).waves_per_simd.min(if gpu.gfx.major == 9 { 8 } else { 16 });
        let by_barriers = if waves > 1 { 16 * units } else { u32::MAX };
        let lds_granule = match gpu.gfx.packed() {
            90500 => 1280,
            100300.. => 1024,
            _ => 512,
        };
        let by_lds = gpu
            .lds_bytes
            .checked_div(lds_bytes.min(1 << 30).next_multiple_of(lds_granule))
            .unwrap_or(u32::MAX);
        let by_units = (slots * gpu.simds_per_cu * units / waves).min(by_barriers).min(by_lds)
            * (gpu.compute_units / units);
        let by_scratch = match wave_scratch {
            0 => u32::MAX,
            bytes => Scratch::full_occupancy(gpu, bytes).waves_per_engine / waves * gpu.shader_engines,
        };
        by_units.min(by_scratch).min(MOST_GROUPS)
    }
}

/// A launch, with the record through which its workgroups find each other.
struct WithRecord<'a, U>(U, Region<'a>);

impl<U: Uses> Uses for WithRecord<'_, U> {
    fn each_region(&self, mut visit: impl FnMut(Region<'_>)) {
        self.0.each_region(&mut visit);
        visit(self.1);
    }

    fn is_untracked(&self) -> bool {
        self.0.is_untracked()
    }
}

impl Order {
    /// Submits the one launch that a submission has, whose kernargs start at `offset`.
    pub(super) fn cooperate<A: Payload>(
        &mut self,
        mut submission: Submission,
        offset: usize,
        (launch, grid): (&Checked<'_, A>, &Grid),
    ) -> Result<()> {
        let (kernel, station, own) = (launch.kernel, &self.context.station, &self.timeline().needs.setup);
        let setup = QueueSetup::cooperative(&self.context.vm.gpu)?;
        if own.mask.is_some() {
            return Err(invalid!(
                "a cooperative launch needs every compute unit; use a stream with no compute-unit mask"
            ));
        }
        if station.lends_no_cooperative_queue() {
            return Err(invalid!(
                "an HSA queue is using this GPU's only cooperative queue; launch on that queue, or destroy it"
            ));
        }
        let (groups, limit) = (grid.group_count(), kernel.room_for(grid, launch.lds, launch.wave_scratch));
        let Some(groups) = u32::try_from(groups).ok().filter(|&groups| groups <= limit) else {
            let (items, lds) = (grid.group_items, launch.lds);
            return Err(kernel.refuse(LaunchError::NotResident { groups, limit, items, lds }));
        };

        // This is the device library's `mg_info` for the first of one grid. Its fifth field counts arrivals.
        let items = grid.items.iter().map(|&size| u64::from(size)).product();
        let record: [u64; 6] = [0, 1 << 32, 0, items, 0, groups.into()];
        let memory =
            Lease::allocate::<u64>(&self.context, MemoryKind::VRAM, record.len(), Some(self.timeline()))?;
        let region = memory.region(size_of_val(&record) as u64, Access::ReadWrite);
        if let Some(field) = hidden_offset(kernel.info(), "hidden_multigrid_sync_arg") {
            submission.work.kernargs[offset + field..][..8].copy_from_slice(&region.address.to_le_bytes());
        }
        if self.context.vm.gpu.gfx.uses_gws_barrier() {
            submission.work.open_barrier_first(&station.materials.builtin, groups);
        }

        let mut queue = Self::new(&self.context, Needs { setup, ..Needs::default() })?;
        self.write(bytemuck::bytes_of(&record), region)?;
        let submission = submission.after(Some(self.finish().point()?));
        let refuse = |problem| kernel.refuse(problem);
        let uses = WithRecord((kernel, launch.arguments), region);
        queue.submit(submission, &uses, Some((launch.wave_scratch, &refuse)), true)?;
        self.wait_for(&queue.latest)
    }
}

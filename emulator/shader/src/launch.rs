//! Wave launch: the initial registers that LLVM's AMDGPUUsage describes under "Initial Kernel Execution State".

use crate::isa::{Family, Isa};
use crate::lanes::{Register, Width, bit, bits};
use crate::memory::{Exception, Memory};
use crate::operation::Field;
use crate::wave::{POISON, State, Wave, hardware, mode, scalar, vector};
use crate::{Access, Bus, Dispatch, Effect, Error};

const MAX_GROUP_SIZE: u64 = 1024;
/// More than any supported GPU has.
const MAX_LDS_BYTES: u32 = 160 << 10;
/// LDS is allocated, and range-checked, in units of this size.
const LDS_GRANULE: u32 = 512;
const MAX_USER_SCALARS: usize = 32;
/// Firmware that preloads arguments skips the prologue that would load them.
const PRELOAD_PROLOGUE_BYTES: u64 = 256;

/// A checked dispatch, shared by the threads that run its workgroups.
#[derive(Clone, Debug)]
pub struct Launch {
    pub(crate) dispatch: Dispatch,
    pub(crate) isa: &'static Isa,
    pub(crate) width: Width,
    entry: u64,
    user_scalars: Vec<u32>,
}

impl Launch {
    /// Checks `dispatch` and reads any preloaded kernel arguments through `bus`.
    pub fn new(dispatch: Dispatch, bus: &dyn Bus) -> Result<Self, Error> {
        let isa = Isa::of(dispatch.gfx_target_version)?;
        let Dispatch { program, group_size, lds_bytes, .. } = dispatch;
        let items = group_size.iter().fold(1u64, |items, &size| items.saturating_mul(size.into()));
        if !(1..=MAX_GROUP_SIZE).contains(&items) {
            let why = format!("a workgroup of {group_size:?} does not have 1 to {MAX_GROUP_SIZE} work-items");
            return Err(Error::InvalidDispatch(why));
        }
        if lds_bytes > MAX_LDS_BYTES {
            return Err(Error::InvalidDispatch(format!(
                "{lds_bytes} bytes of LDS are more than {MAX_LDS_BYTES}"
            )));
        }
        let is_wave32 = isa.family != Family::Gfx9 && bit(program.properties.into(), 10);
        let width = if is_wave32 { Width::Wave32 } else { Width::Wave64 };
        let mut launch = Self { dispatch, isa, width, entry: program.entry & !3, user_scalars: Vec::new() };
        launch.user_scalars = launch.requested_user_scalars();
        if isa.unified_registers {
            launch.preload_arguments(bus)?;
        }
        launch.user_scalars.truncate(bits(program.rsrc2, 1, 5) as usize);
        launch.user_scalars.resize(MAX_USER_SCALARS, POISON);
        Ok(launch)
    }

    /// The number of workgroups on each axis, partial ones included.
    pub fn group_counts(&self) -> [u32; 3] {
        std::array::from_fn(|axis| self.dispatch.grid_size[axis].div_ceil(self.dispatch.group_size[axis]))
    }

    /// The number of waves in a full workgroup, which is the number of scratch slots that it takes.
    pub fn waves_per_group(&self) -> u32 {
        self.waves_in(self.dispatch.group_size)
    }

    /// What it was made of.
    pub fn dispatch(&self) -> &Dispatch {
        &self.dispatch
    }

    /// The id within its workgroup of the work-item in one lane of a wave.
    pub fn work_item(&self, group: [u32; 3], wave: u8, lane: u8) -> [u32; 3] {
        let [columns, rows, _] = self.size_of(group).map(|size| size.max(1));
        let number = u32::from(wave) * self.width.lanes() as u32 + u32::from(lane);
        [number % columns, number / columns % rows, number / columns / rows]
    }

    pub(crate) fn waves_in(&self, size: [u32; 3]) -> u32 {
        size.iter().product::<u32>().div_ceil(self.width.lanes() as u32)
    }

    /// The size of group `id`, which is smaller at the far edges of the grid.
    #[inline(always)]
    pub(crate) fn size_of(&self, id: [u32; 3]) -> [u32; 3] {
        let Dispatch { grid_size, group_size, .. } = self.dispatch;
        std::array::from_fn(|axis| {
            grid_size[axis].saturating_sub(id[axis].saturating_mul(group_size[axis])).min(group_size[axis])
        })
    }

    pub(crate) fn lds_words(&self) -> usize {
        self.dispatch.lds_bytes.next_multiple_of(LDS_GRANULE) as usize / 4
    }

    fn requested_user_scalars(&self) -> Vec<u32> {
        let dispatch = &self.dispatch;
        let split = |value: u64| [value as u32, (value >> 32) as u32];
        let mut descriptor = dispatch.scratch.descriptor;
        if self.isa.family != Family::Gfx9 {
            // The command processor fills in the index stride, which is the wave size.
            let stride = self.width.lanes().ilog2() - 3;
            descriptor[3] = Field { first: 21, count: 2 }.insert(descriptor[3], stride);
        }
        let offered: [&[u32]; 7] = [
            &descriptor,
            &split(dispatch.packet_address),
            &split(dispatch.queue_address),
            &split(dispatch.kernarg_address),
            &split(dispatch.dispatch_id),
            &split(dispatch.scratch.address),
            &[dispatch.private_bytes.wrapping_add(3) & !3],
        ];
        let requested =
            (0..).zip(offered).filter(|&(index, _)| bit(dispatch.program.properties.into(), index));
        requested.flat_map(|(_, words)| words.iter().copied()).collect()
    }

    fn preload_arguments(&mut self, bus: &dyn Bus) -> Result<(), Error> {
        let preload = u32::from(self.dispatch.program.kernarg_preload);
        let (count, first) = (bits(preload, 0, 7), bits(preload, 7, 9));
        let mut memory = Memory::new(bus);
        let start = self.dispatch.kernarg_address.wrapping_add(4 * u64::from(first));
        memory
            .announce_read(Effect::Load, start, 4 * u64::from(count))
            .or(Err(Error::Vetoed { pc: self.entry }))?;
        for index in first..first + count {
            let address = self.dispatch.kernarg_address.wrapping_add(4 * u64::from(index));
            let word = memory.load(address).map_err(|exception| {
                let mapped = matches!(exception, Exception::PageFault { mapped: true, .. });
                Error::PageFault { address, access: Access::Read, mapped, pc: self.entry }
            })?;
            self.user_scalars.push(word);
        }
        if count != 0 {
            self.entry = self.entry.wrapping_add(PRELOAD_PROLOGUE_BYTES);
        }
        Ok(())
    }

    /// Makes `wave` the one numbered `index` in group `id`, which has `size`.
    #[inline(always)]
    pub(crate) fn start_wave(
        &self,
        wave: &mut Wave,
        (id, size): ([u32; 3], [u32; 3]),
        index: u32,
        scratch_slot: u32,
    ) {
        let Dispatch { scratch, program, .. } = self.dispatch;
        let scratch_offset = u64::from(scratch_slot) * u64::from(scratch.wave_bytes);
        let start = scratch.address.wrapping_add(scratch_offset);
        wave.scratch = start..start.saturating_add(scratch.wave_bytes.into());
        (wave.pc, wave.width, wave.state) = (self.entry, self.width, State::Running);
        (wave.scc, wave.in_trap, wave.arrivals, wave.awaited_opening) = (false, false, 0, None);
        (wave.group, wave.number) = (id, index as u8);

        wave.hardware = [0; 64];
        let behaviour = match self.isa.family {
            Family::Gfx12 => mode::DX10_CLAMP,
            _ => (bits(program.rsrc1, 21, 1) * mode::DX10_CLAMP) | (bits(program.rsrc1, 23, 1) * mode::IEEE),
        };
        wave.hardware[hardware::MODE] = bits(program.rsrc1, 12, 8) | behaviour;

        wave.scalars[..scalar::DISCARD.into()].fill(POISON);
        wave.scalars[scalar::TTMP.into()..][..16].fill(0);
        wave.scalars[..MAX_USER_SCALARS].copy_from_slice(&self.user_scalars);
        self.set_system_scalars(wave, (id, size), index, scratch_offset as u32);
        self.set_apertures(wave);
        match self.width {
            Width::Wave32 => self.set_vectors::<32>(wave, size, index),
            Width::Wave64 => self.set_vectors::<64>(wave, size, index),
        }
    }

    /// Whether the waves of a workgroup start with the same scalar registers, but for EXEC. If not, they are told of
    /// their scratch or their number.
    pub(crate) fn starts_waves_alike(&self) -> bool {
        let rsrc2 = self.dispatch.program.rsrc2;
        !bit(rsrc2, 0) && !bit(rsrc2, 10) && self.isa.family != Family::Gfx12
    }

    #[inline(always)]
    fn set_system_scalars(
        &self,
        wave: &mut Wave,
        (id, size): ([u32; 3], [u32; 3]),
        index: u32,
        scratch_offset: u32,
    ) {
        let rsrc2 = self.dispatch.program.rsrc2;
        let ids_in_ttmps = self.isa.family == Family::Gfx12;
        let group_info = u32::from(index == 0) << 31 | index << 20 | self.waves_in(size);
        let offered = [
            (bit(rsrc2, 7) && !ids_in_ttmps, id[0]),
            (bit(rsrc2, 8) && !ids_in_ttmps, id[1]),
            (bit(rsrc2, 9) && !ids_in_ttmps, id[2]),
            (bit(rsrc2, 10), group_info),
            (bit(rsrc2, 0) && !self.isa.architected_scratch, scratch_offset),
        ];
        let mut next = bits(rsrc2, 1, 5) as u8;
        for (wanted, value) in offered {
            if wanted {
                wave.set(next, value.into(), false);
                next += 1;
            }
        }
        if ids_in_ttmps {
            wave.set(scalar::TTMP + 7, (id[2] << 16 | id[1] & 0xffff).into(), false);
            wave.set(scalar::TTMP + 8, (index << 25).into(), false);
            wave.set(scalar::TTMP + 9, id[0].into(), false);
        }
        if self.isa.architected_scratch {
            wave.set(scalar::FLAT_SCRATCH, if bit(rsrc2, 0) { wave.scratch.start } else { 0 }, true);
        }
    }

    #[inline(always)]
    fn set_apertures(&self, wave: &mut Wave) {
        let [lds, scratch] =
            [self.dispatch.lds_aperture, self.dispatch.scratch_aperture].map(Option::unwrap_or_default);
        let limit = u64::from(u32::MAX);
        for (index, value) in
            (scalar::APERTURES..).step_by(2).zip([lds, lds | limit, scratch, scratch | limit])
        {
            wave.set(index, value, true);
        }
        wave.hardware[hardware::SH_MEM_BASES] = (lds >> 48 << 16 | scratch >> 48) as u32;
    }

    #[inline(always)]
    fn set_vectors<const LANES: usize>(&self, wave: &mut Wave, size: [u32; 3], index: u32) {
        let (program, lanes) = (self.dispatch.program, LANES as u32);
        let granule = if self.width == Width::Wave32 || self.isa.unified_registers { 8 } else { 4 };
        let allocated = (bits(program.rsrc1, 0, 6) + 1) * granule;
        // A unified file has the accumulation registers after the ordinary ones.
        let ordinary = if self.isa.unified_registers {
            allocated.min(4 * (bits(program.rsrc3, 0, 6) + 1))
        } else {
            allocated
        };
        for (first, count) in [(0, ordinary), (vector::ACCUMULATORS, allocated - ordinary)] {
            for register in &mut wave.vectors[first.into()..][..count.min(256) as usize] {
                register.0[..LANES].fill(POISON);
            }
        }

        let first = index * lanes;
        let active = (size.iter().product::<u32>() - first).min(lanes);
        wave.set(scalar::EXEC, u64::MAX >> (64 - active), true);
        let axes = (bits(program.rsrc2, 11, 2) as usize).min(2) + 1;
        // Each of these has at most 11 bits.
        let key = [size[0], size[1], size[2], first, active]
            .into_iter()
            .fold(0, |key, part| key << 12 | u64::from(part));
        if wave.ids_are_for != key {
            wave.ids_are_for = key;
            work_out_ids(wave, size, first, active);
        }
        let ids: [u32; LANES] =
            *wave.vector(vector::WORK_ITEM_IDS).0.first_chunk().expect("it has every lane");
        let (registers, count) =
            if self.isa.packed_work_item_ids { (1, 10 * axes as u32) } else { (axes, 10) };
        for (register, first) in wave.vectors[..registers].iter_mut().zip([0, 10, 20]) {
            register.0.iter_mut().zip(&ids).for_each(|(word, &id)| *word = bits(id, first, count));
        }
    }
}

/// Sets [`vector::WORK_ITEM_IDS`] for a wave of so many `active` lanes, from work-item `first` of its workgroup on.
#[inline(never)]
fn work_out_ids(wave: &mut Wave, size: [u32; 3], first: u32, active: u32) {
    let ids = wave.vector_mut(vector::WORK_ITEM_IDS);
    *ids = Register::ZERO;
    let [mut x, mut y, mut z] = [first % size[0], first / size[0] % size[1], first / size[0] / size[1]];
    for id in &mut ids.0[..active as usize] {
        *id = x | y << 10 | z << 20;
        x += 1;
        if x == size[0] {
            (x, y, z) = if y + 1 == size[1] { (0, 0, z + 1) } else { (0, y + 1, z) };
        }
    }
}

//! A queue's scratch memory.
//!
//! The command processor keeps its own copy of the descriptor, and reads it again only when it
//! resumes from a stall. So memory is set aside when a launch is checked, and put in place when the
//! packet that needs it stalls the queue.

use std::mem::offset_of;
use std::sync::Arc;

use kfd_sys::firmware::amd_queue_t;
use kfd_sys::scratch::{MAX_WAVE_BYTES, Scratch};

use crate::base::sync::{Lock, Rank};
use crate::base::{Error, LaunchError};
use crate::driver::{Allocation, Effort, Kind, Purpose, Vm};

/// The share of VRAM past which a queue runs fewer waves at once instead of taking more.
const VRAM_SHARE: u64 = 8;

pub(super) struct QueueScratch {
    areas: Lock<Areas>,
    /// Whether its waves wait for each other, so that running fewer at once is no way out of a shortage.
    serves_all_waves: bool,
}

#[derive(Default)]
struct Areas {
    installed: Option<(Scratch, Allocation)>,
    reserved: Option<(Scratch, Allocation)>,
}

impl Areas {
    fn wave_bytes(&self) -> u64 {
        self.reserved.as_ref().or(self.installed.as_ref()).map_or(0, |(scratch, _)| scratch.wave_bytes)
    }
}

impl QueueScratch {
    pub fn new(serves_all_waves: bool) -> Self {
        Self { areas: Lock::new(Rank::Scratch, Areas::default()), serves_all_waves }
    }

    /// The bytes for each wave that the queue has now.
    pub fn installed_wave_bytes(&self) -> u64 {
        self.areas.lock().installed.as_ref().map_or(0, |(scratch, _)| scratch.wave_bytes)
    }

    /// The bytes for each wave that it has or has set aside.
    pub fn wave_bytes(&self) -> u64 {
        self.areas.lock().wave_bytes()
    }

    /// Makes sure that waves of this size can be served.
    pub fn reserve(&self, vm: &Arc<Vm>, wave_bytes: u64, effort: Effort) -> Result<(), LaunchError> {
        if wave_bytes > self.wave_bytes() {
            let area = allocate(vm, wave_bytes, effort, self.serves_all_waves)?;
            let mut areas = self.areas.lock();
            if wave_bytes > areas.wave_bytes() {
                areas.reserved = Some(area);
            }
        }
        Ok(())
    }

    /// Frees what was set aside, if that is too small for these waves. No packet may be counting on it.
    pub fn make_way_for(&self, wave_bytes: u64) {
        let _too_small = self.areas.lock().reserved.take_if(|(scratch, _)| scratch.wave_bytes < wave_bytes);
    }

    /// Puts what was reserved in the descriptor of a stalled queue, and frees what it replaces.
    pub fn install(&self, vm: &Vm, control: &Allocation) {
        const FIELDS: std::ops::Range<usize> =
            offset_of!(amd_queue_t, compute_tmpring_size)..offset_of!(amd_queue_t, queue_properties);
        let mut areas = self.areas.lock();
        let Some((scratch, memory)) = areas.reserved.take() else { return };
        let mut descriptor = amd_queue_t::default();
        scratch.describe(&vm.gpu, memory.address(), &mut descriptor);
        control.store(FIELDS.start as u64, bytemuck::cast_slice(&bytemuck::bytes_of(&descriptor)[FIELDS]));
        areas.installed = Some((scratch, memory));
    }

    pub fn leak(&self) {
        self.areas.lock().installed.iter().for_each(|(_, memory)| memory.leak());
    }
}

/// Refuses waves that no queue can serve.
pub(crate) fn check_wave_scratch(wave_bytes: u64) -> Result<(), LaunchError> {
    match wave_bytes > MAX_WAVE_BYTES {
        true => Err(LaunchError::ScratchPerWave { needed: wave_bytes, limit: MAX_WAVE_BYTES }),
        false => Ok(()),
    }
}

/// Room for as many waves as memory allows.
fn allocate(
    vm: &Arc<Vm>,
    wave_bytes: u64,
    effort: Effort,
    serves_all_waves: bool,
) -> Result<(Scratch, Allocation), LaunchError> {
    check_wave_scratch(wave_bytes)?;
    // A workgroup runs on one shader engine, and later launches may have the largest.
    let fewest = 1024 / vm.gpu.wave_size;
    let mut scratch = Scratch::full_occupancy(&vm.gpu, wave_bytes);
    loop {
        let (size, can_shrink) =
            (scratch.size(&vm.gpu), !serves_all_waves && scratch.waves_per_engine > fewest);
        if !can_shrink || size <= vm.vram_size / VRAM_SHARE {
            // Running fewer waves is better than waiting for somebody else's kernel.
            let effort = if can_shrink { effort.min(Effort::Queues) } else { effort };
            let attempt =
                || Allocation::new(vm, Kind::Scratch, size, Purpose::Internal("a queue's scratch memory"));
            match vm.obtain(Kind::Scratch, effort, attempt) {
                Ok(memory) => {
                    tracing::debug!(wave_bytes, size, "reserved scratch");
                    return Ok((scratch, memory));
                }
                Err(Error::OutOfMemory { .. }) if can_shrink => {}
                Err(Error::OutOfMemory { available, .. }) => {
                    return Err(LaunchError::ScratchMemory {
                        needed: size,
                        limit: available.unwrap_or(vm.vram_size),
                    });
                }
                Err(error) => return Err(LaunchError::ScratchRefused(error.to_string())),
            }
        }
        scratch.waves_per_engine = (scratch.waves_per_engine / 2 / fewest).max(1) * fewest;
    }
}

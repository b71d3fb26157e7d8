//! A queue's scratch memory.
//!
//! The command processor keeps its own copy of the descriptor, and reads it again only when it
//! resumes from a stall. So memory is set aside when a launch is checked, and put in place when the
//! packet that needs it stalls the queue.

use std::mem::offset_of;
use std::sync::Arc;

use kfd_sys::firmware::amd_queue_t;
use kfd_sys::scratch::{MAX_WAVE_BYTES, Scratch};

use crate::driver::{Allocation, Kind, Purpose, Vm};
use crate::{Error, LaunchError};

/// The share of VRAM past which a queue runs fewer waves at once instead of taking more.
const VRAM_SHARE: u64 = 8;

#[derive(Default)]
pub(super) struct QueueScratch {
    installed: Option<(Scratch, Allocation)>,
    reserved: Option<(Scratch, Allocation)>,
}

impl QueueScratch {
    /// The bytes for each wave that the queue has now.
    pub fn installed_wave_bytes(&self) -> u64 {
        self.installed.as_ref().map_or(0, |(scratch, _)| scratch.wave_bytes)
    }

    /// Makes sure that waves of this size can be served.
    pub fn reserve(&mut self, vm: &Arc<Vm>, wave_bytes: u64) -> Result<(), LaunchError> {
        let largest = self.reserved.as_ref().or(self.installed.as_ref());
        if wave_bytes <= largest.map_or(0, |(scratch, _)| scratch.wave_bytes) {
            return Ok(());
        }
        if wave_bytes > MAX_WAVE_BYTES {
            return Err(LaunchError::ScratchPerWave { needed: wave_bytes, limit: MAX_WAVE_BYTES });
        }
        // A workgroup runs on one shader engine, and later launches may have the largest.
        let fewest = 1024 / vm.gpu.wave_size;
        let mut scratch = Scratch::full_occupancy(&vm.gpu, wave_bytes);
        loop {
            let (size, can_shrink) = (scratch.size(&vm.gpu), scratch.waves_per_engine > fewest);
            if !can_shrink || size <= vm.vram_size / VRAM_SHARE {
                match Allocation::new(vm, Kind::Scratch, size, Purpose::Internal("a queue's scratch memory"))
                {
                    Ok(memory) => {
                        tracing::debug!(wave_bytes, size, "reserved scratch");
                        self.reserved = Some((scratch, memory));
                        return Ok(());
                    }
                    Err(Error::OutOfMemory { .. }) if can_shrink => {}
                    Err(Error::OutOfMemory { available, .. }) => {
                        let limit = available.unwrap_or(vm.vram_size);
                        return Err(LaunchError::ScratchMemory { needed: size, limit });
                    }
                    Err(error) => return Err(LaunchError::ScratchRefused(error.to_string())),
                }
            }
            scratch.waves_per_engine = (scratch.waves_per_engine / 2 / fewest).max(1) * fewest;
        }
    }

    /// Puts what was reserved in the descriptor of a stalled queue, and frees what it replaces.
    pub fn install(&mut self, vm: &Vm, control: &Allocation) {
        const FIELDS: std::ops::Range<usize> =
            offset_of!(amd_queue_t, compute_tmpring_size)..offset_of!(amd_queue_t, queue_properties);
        let Some((scratch, memory)) = self.reserved.take() else { return };
        let mut descriptor = amd_queue_t::default();
        scratch.describe(&vm.gpu, memory.address(), &mut descriptor);
        control.store(FIELDS.start as u64, bytemuck::cast_slice(&bytemuck::bytes_of(&descriptor)[FIELDS]));
        self.installed = Some((scratch, memory));
    }

    pub fn leak(&self) {
        self.installed.iter().for_each(|(_, memory)| memory.leak());
    }
}

//! Attaches the checker to the port that a runtime may have after its `r_debug`.
#![allow(unsafe_code)]

use std::ffi::c_void;

use aqlrt_check::{Level, MOST_UNINITIALISED_BYTES};
use aqlrt_shader::POISON;
use kfd_sys::tool::{Notice, PORT_MAGIC, PORT_OFFSET, Port, Tool};

use crate::hardware::Hardware;
use crate::memory::Caller;
use crate::observer::Activity;

/// A row of a matrix that is overrun by one should land in the gap, and not in the next block.
const GAP_BYTES: u64 = 256;
const QUARANTINE_BYTES: u64 = 256 << 20;

impl Hardware {
    /// The machine must stay where it is for as long as the process uses its driver.
    pub fn attach_checker(&self, r_debug: u64, caller: Caller) {
        let (checks, address) = (&self.checks, r_debug.wrapping_add(PORT_OFFSET));
        *checks.published.r_debug.lock() = Some((r_debug, caller));
        if self.skips_kernels
            || caller.try_read::<[u64; 2]>(address).is_none_or(|[magic, _]| magic != PORT_MAGIC)
        {
            return;
        }
        let (gap_bytes, quarantine_bytes) = match checks.checker.level() {
            Level::Nothing => (0, 0),
            Level::Stores => (1, 0),
            Level::Full => (GAP_BYTES, QUARANTINE_BYTES),
        };
        let (follows_work, context) = (checks.full().is_some(), std::ptr::from_ref(self).cast());
        checks.checker.follow_host();
        let tool =
            checks.tool.get_or_init(|| Tool { gap_bytes, quarantine_bytes, follows_work, context, listen });
        // SAFETY: the word says that this is a port, whose runtime keeps the machine for as long as it uses that.
        unsafe { (*(address as *const Port)).attach(tool) }
    }

    fn hear(&self, notice: &mut Notice<'_>) {
        let checker = &self.checks.checker;
        match *notice {
            Notice::Describe { gpu_id, queue_id, ref mut answer } => {
                let gpu = self.devices.iter().position(|device| device.gpu_id == gpu_id);
                let known = gpu
                    .and_then(|gpu| self.checks.describe(gpu, Some(queue_id).filter(|&id| id != u32::MAX)));
                if let Some((text, is_finding)) = known {
                    answer.set(&text);
                    answer.is_finding = is_finding;
                }
            }
            _ if checker.level() == Level::Nothing => {}
            Notice::Allocated { address, bytes, has_whole_pages, is_initialised } => {
                let is_tracked = !is_initialised && checker.level() == Level::Full;
                let unset =
                    if is_tracked { self.poison(address, bytes.min(MOST_UNINITIALISED_BYTES)) } else { 0 };
                checker.allocated(address..address + bytes, has_whole_pages, unset);
            }
            Notice::Freed { address } => checker.freed(address),
            Notice::Launch { kernargs, kernel_object, arguments, repeats } => {
                checker.given(kernargs, kernel_object, arguments.items(), repeats);
            }
            Notice::Seen { signal } => checker.seen(signal),
            Notice::Set { signal } => checker.set(signal),
        }
    }

    /// Fills the start of a block with a pattern, so that bytes the host later writes can be told apart. Gives the bytes filled.
    fn poison(&self, address: u64, bytes: u64) -> u64 {
        let mut filled = 0;
        for device in &self.devices {
            let pages = device.pages.read();
            let Ok(mapping) = pages.find(address) else { continue };
            // What a cache still holds of the block's last owner would look as if it had been overwritten.
            self.announce_or_stop(device, &Activity::Unmap(mapping));
            if filled == 0 {
                let pattern = POISON
                    .rotate_right(8 * (address % 4) as u32)
                    .to_le_bytes()
                    .repeat(bytes.div_ceil(4) as usize);
                filled = pages.write(address, &pattern[..bytes as usize]).map_or(0, |()| bytes);
            }
        }
        filled
    }
}

/// # Safety
/// `context` is the machine that attached this function.
unsafe extern "C" fn listen(context: *const c_void, notice: &mut Notice<'_>) {
    // SAFETY: the caller vouches for it.
    unsafe { &*context.cast::<Hardware>() }.hear(notice);
}

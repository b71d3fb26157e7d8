//! Code that is loaded in stages: placed and linked first, and copied to the GPU when the caller says.
#![allow(unsafe_code)]

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use aqlrt_loader::{CodeObject, Exports, Target};
use kfd_sys::PAGE_SIZE;

use super::copy::upload;
use super::{Heap, RawMemory};
use crate::context::Context;
use crate::error::invalid;
use crate::sync::lock;
use crate::{Device, Result};

/// Code whose addresses are known. Unlike a [`Module`](crate::Module) it runs no constructors, and nothing tracks
/// its launches: dropping it frees its memory at once.
pub struct Image {
    device: Device,
    memory: RawMemory,
    base: u64,
    bytes: Vec<u8>,
    target: Target,
    exports: Arc<Exports>,
}

impl Device {
    /// Picks the code for this GPU as [`load`](Self::load) does, places it in `heap`, which is one of this GPU's
    /// VRAM, and links it. `resolve` gives the address of each external variable. The GPU does nothing yet.
    pub fn link(&self, file: &[u8], heap: &Heap, resolve: impl FnMut(&str) -> Option<u64>) -> Result<Image> {
        let context = self.context()?;
        let object = CodeObject::select(file, context.target, self.stand_in)?;
        let (size, alignment) = (object.image_size(), object.image_alignment());
        let mut bytes = bytemuck::try_zeroed_vec(size)
            .map_err(|()| invalid!("the host has no room for a code image of {size} bytes"))?;
        let memory = heap.allocate(size as u64 + alignment - PAGE_SIZE)?;
        if !memory.is_mapped_on(self)? {
            return Err(invalid!(
                "GPU {} cannot reach the heap's memory; give one of its own VRAM",
                self.index()
            ));
        }
        let base = memory.address().next_multiple_of(alignment);
        object.write_image(&mut bytes, base, resolve)?;
        let (target, exports) = (object.target(), Arc::new(object.into_exports()));
        lock(&context.vm.driver.registry).code.insert(base, Arc::clone(&exports));
        Ok(Image { device: self.clone(), memory, base, bytes, target, exports })
    }
}

impl Image {
    /// The address of its first byte, from which its exports' offsets count.
    pub fn base(&self) -> u64 {
        self.base
    }

    /// The host's copy of it.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Its kernels and variables.
    pub fn exports(&self) -> &Exports {
        &self.exports
    }

    /// The target of the code that was chosen.
    pub fn target(&self) -> Target {
        self.target
    }

    /// Copies it to the GPU, and blocks until its kernels can be launched.
    ///
    /// # Safety
    /// No kernel of it is running.
    pub unsafe fn install(&self) -> Result<()> {
        let helpers = self.device.helpers()?;
        if self.memory.is_host_mapped() && !has_run_code(&helpers.context) {
            // SAFETY: the image lies within its memory, which no kernel uses.
            unsafe { write_through_bar(self.base as *mut u8, &self.bytes) };
            return Ok(());
        }
        // The memory may have held other code, which the GPU's instruction caches still have.
        helpers.prompt(|lane| {
            upload(&helpers.context, lane, self.base, &self.bytes, |lane| {
                lane.publish();
                lane.invalidate_code()
            })
        })
    }
}

/// Until this process has given the GPU a packet, no cache holds any of its code. ROCr's `AssembleShader` relies
/// on the same, and it saves the queue that an invalidation needs.
fn has_run_code(context: &Context) -> bool {
    let queues = lock(&context.monitor.queues);
    context.vm.has_run.load(Ordering::Acquire)
        || queues.iter().any(|queue| Arc::ptr_eq(&queue.vm, &context.vm) && queue.has_run())
}

/// The CPU's writes to VRAM are combined and posted, so they can trail a doorbell. Writing the last byte again
/// and reading it back makes them land, as ROCclr does for kernargs in VRAM.
///
/// # Safety
/// The CPU maps as many bytes at `destination`, and nothing else uses them.
unsafe fn write_through_bar(destination: *mut u8, bytes: &[u8]) {
    let Some(&last_byte) = bytes.last() else { return };
    // SAFETY: the caller vouches for the memory.
    unsafe {
        destination.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        let last = destination.add(bytes.len() - 1);
        drain_writes();
        last.write_volatile(last_byte);
        drain_writes();
        last.read_volatile();
    }
}

fn drain_writes() {
    // A locked instruction, which is what a fence compiles to, is not promised to drain combined writes.
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE2.
    unsafe {
        std::arch::x86_64::_mm_mfence();
    }
    fence(Ordering::SeqCst);
}

impl Drop for Image {
    fn drop(&mut self) {
        if let Ok(context) = self.device.context() {
            lock(&context.vm.driver.registry).code.remove(&self.base);
        }
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Image({} bytes at {:#x})", self.bytes.len(), self.base)
    }
}

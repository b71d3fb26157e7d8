//! Puts code on a GPU in two stages: it is placed and linked first, and copied there when the caller says.
#![allow(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use aqlrt_loader::{CodeObject, Exports, Target};
use kfd_sys::PAGE_SIZE;
use kfd_sys::aql::Scope;

use super::channel::{Command, Work};
use super::copy;
use super::gpu::{Context, OpenGpu};
use super::heap::{Loaned, MemoryKind};
use super::schedule::{Producer, Submission};
use crate::base::{LeakInChild, Result, zeroed_vec};
use crate::driver::{Effort, KernelNames};

/// Code whose addresses are known.
pub(crate) struct Linked {
    pub memory: Loaned,
    pub base: u64,
    pub bytes: Vec<u8>,
    pub target: Target,
    pub exports: Arc<Exports>,
}

impl Linked {
    /// `resolve` gives the address of each external variable. The GPU does nothing yet.
    pub fn new(
        gpu: &OpenGpu,
        object: CodeObject<'_>,
        resolve: impl FnMut(&str) -> Option<u64>,
    ) -> Result<Self> {
        let (size, alignment) = (object.image_size() as u64, object.image_alignment());
        let mut bytes = zeroed_vec(size as usize)?;
        let room = size.max(PAGE_SIZE) + alignment - PAGE_SIZE;
        let mut memory = gpu.heap(MemoryKind::VRAM).lend(room, PAGE_SIZE, None, Effort::Waiting)?;
        let base = memory.block().address.next_multiple_of(alignment);
        object.write_image(&mut bytes, base, resolve)?;
        let (target, exports) = (object.target(), Arc::new(object.into_exports()));
        let block = memory.block_mut();
        block.names =
            Some(Box::new(KernelNames::new(&gpu.vm.driver, base, size.max(1), Arc::clone(&exports))));
        // Its kernels may write its variables.
        block.is_cached = true;
        tracing::debug!(%target, base, size, "linked code");
        Ok(Self { memory, base, bytes, target, exports })
    }

    /// Copies it to the GPU, and blocks until its kernels can be launched.
    ///
    /// # Safety
    /// No kernel of it is running.
    pub unsafe fn install(&self, gpu: &OpenGpu) -> Result<()> {
        let producer = Producer::urgent(&gpu.station);
        let sent = copy::send(gpu, &producer, self.base, &self.bytes);
        // The memory may have held other code, which the GPU's instruction caches still have.
        let invalidate =
            |()| producer.submit(Submission::new(Work::of(Command::InvalidateCode, Scope::Agent))).map(drop);
        let sent = sent.and_then(invalidate);
        producer.finish().and(sent)
    }
}

/// Code whose addresses are known. Unlike a [`Module`](crate::Module) it runs no constructors, and nothing tracks
/// its launches: dropping it frees its memory at once.
pub struct LoadedCode(LeakInChild<(Linked, Arc<Context>)>);

impl LoadedCode {
    pub(crate) fn new(context: &Arc<Context>, linked: Linked) -> Self {
        Self(LeakInChild::new((linked, Arc::clone(context))))
    }

    /// The address of its first byte, from which its exports' offsets count.
    pub fn base(&self) -> u64 {
        self.0.peek().0.base
    }

    /// The host's copy of it.
    pub fn bytes(&self) -> &[u8] {
        &self.0.peek().0.bytes
    }

    /// Its kernels and variables.
    pub fn exports(&self) -> &Exports {
        &self.0.peek().0.exports
    }

    /// The target of the code that was chosen.
    pub fn target(&self) -> Target {
        self.0.peek().0.target
    }

    /// Copies it to the GPU, and blocks until its kernels can be launched.
    ///
    /// # Safety
    /// No kernel of it is running.
    pub unsafe fn install(&self) -> Result<()> {
        let (linked, context) = self.0.get()?;
        // SAFETY: the caller vouches for that.
        unsafe { linked.install(context) }
    }
}

impl fmt::Debug for LoadedCode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "LoadedCode({} bytes at {:#x})", self.bytes().len(), self.base())
    }
}

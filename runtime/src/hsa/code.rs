//! Puts code on a GPU in two stages: it is placed and linked first, and copied there when the caller says.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use aqlrt_loader::{CodeObject, ElfImage, Exports, Target};
use kfd_sys::PAGE_SIZE;
use kfd_sys::aql::Scope;

use super::channel::{Command, Work};
use super::copy;
use super::gpu::{Context, OpenGpu};
use super::heap::{Loaned, MemoryKind};
use super::schedule::{Producer, Submission};
use crate::base::{LeakInChild, Result, zeroed_vec};
use crate::driver::{CodeFile, Effort, KernelNames};

/// Code whose addresses are known.
pub(crate) struct Linked {
    pub memory: Loaned,
    pub base: u64,
    pub bytes: Vec<u8>,
    pub target: Target,
    pub exports: Arc<Exports>,
}

impl Linked {
    /// `resolve` gives the address of each external variable. The GPU does nothing yet. A debugger reads the file in
    /// the caller's memory if that `is_kept`, and else in a copy.
    pub fn new(
        gpu: &OpenGpu,
        object: CodeObject<'_>,
        is_kept: bool,
        resolve: impl FnMut(&str) -> Option<u64>,
    ) -> Result<Self> {
        let (size, alignment) = (object.image_size() as u64, object.image_alignment());
        let mut bytes = zeroed_vec(size as usize)?;
        let room = size.max(PAGE_SIZE) + alignment - PAGE_SIZE;
        let mut memory = gpu.heap(MemoryKind::VRAM).lend(room, PAGE_SIZE, None, Effort::Waiting)?;
        let base = memory.block().address.next_multiple_of(alignment);
        object.write_image(&mut bytes, base, resolve)?;
        if let Some(tripwire) =
            gpu.station.materials.builtin.trap_tripwire.filter(|_| gpu.vm.gpu.gfx.ignores_traps())
        {
            object.code_ranges().for_each(|code| redirect_simulated_traps(&mut bytes[code], tripwire));
        }
        let (target, (exports, images)) = (object.target(), object.into_parts());
        let exports = Arc::new(exports);
        let files = images.into_iter().map(|image| code_file(image, base, is_kept)).collect::<Result<_>>()?;
        let block = memory.block_mut();
        block.names = Some(Box::new(KernelNames::new(
            &gpu.vm.driver,
            base..base + size.max(1),
            Arc::clone(&exports),
            files,
        )));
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
        producer.finish().and(sent)?;
        self.memory.block().names.iter().for_each(|names| names.show_to_debuggers());
        Ok(())
    }
}

fn code_file(ElfImage { bytes, load_bias }: ElfImage<'_>, base: u64, is_kept: bool) -> Result<CodeFile> {
    let bytes = match bytes {
        Cow::Borrowed(file) if !is_kept => {
            let mut copy = zeroed_vec(file.len())?;
            copy.copy_from_slice(file);
            Cow::Owned(copy)
        }
        bytes => bytes,
    };
    let (load_offset, address, size) = (base.wrapping_add(load_bias), bytes.as_ptr() as u64, bytes.len());
    let owned = if let Cow::Owned(bytes) = bytes { Some(bytes) } else { None };
    Ok(CodeFile { load_offset, address, size, bytes: owned })
}

/// Where `s_trap` does nothing, LLVM follows it with code that interrupts the host and halts the wave
/// (`SIInstrInfo::insertSimulatedTrap`). A driver without queue exceptions drops that interrupt, and the launch would
/// never end. So that code, which is longer and never returns, is replaced by a jump that faults at the tripwire.
fn redirect_simulated_traps(code: &mut [u8], tripwire: u64) {
    const S_TRAP_2: u32 = 0xBF90_0002;
    const S_SENDMSG_RTN_GET_DOORBELL: u32 = 0xBE80_4C80;
    const DESTINATION: u32 = 0x7F << 16;
    const S_MOV_LITERAL: u32 = 0xBE80_00FF;
    const S_SETPC_FROM_S0: u32 = 0xBE80_4800;
    let jump =
        [S_MOV_LITERAL, tripwire as u32, S_MOV_LITERAL | 1 << 16, (tripwire >> 32) as u32, S_SETPC_FROM_S0];
    let words = code.as_chunks_mut().0;
    for start in 0..words.len().saturating_sub(jump.len()) {
        let [first, second] = [words[start], words[start + 1]].map(u32::from_le_bytes);
        if first == S_TRAP_2 && second & !DESTINATION == S_SENDMSG_RTN_GET_DOORBELL {
            words[start..][..jump.len()].copy_from_slice(&jump.map(u32::to_le_bytes));
        }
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

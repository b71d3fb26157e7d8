//! Memory whose use by the GPU nobody tracks.
#![allow(unsafe_code)]

use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use kfd_sys::PAGE_SIZE;

use super::{Block, MemoryKind, Placement};
use crate::base::{Error, LeakInChild, Result, invalid};
use crate::driver::{Allocation, Effort, Kind, Reach, Vm};
use crate::hsa::copy;
use crate::hsa::gpu::Context;

/// Whole pages that a GPU can reach. Dropping it unmaps them or hands them to another owner at once, so no
/// kernel may still use them.
pub struct RawMemory(LeakInChild<Held>);

struct Held {
    block: Block,
    /// The bytes that were asked for.
    requested: u64,
    /// Of the heap that takes it back, if any does.
    kind: Option<MemoryKind>,
    context: Arc<Context>,
}

impl Held {
    /// The block may end in a gap, which is not the owner's.
    #[inline]
    fn size(&self) -> u64 {
        self.block.size.min(self.requested.max(1).next_multiple_of(PAGE_SIZE))
    }
}

/// Allocates one kind of memory. A GPU has one heap for each kind, which keeps some of what is dropped, so that a
/// warm allocation makes no system call. Threads share it by reference.
///
/// While 8,192 of its blocks are in use, further ones of up to 512 KiB are cut from slabs.
pub struct Heap(LeakInChild<Arc<Context>>, MemoryKind);

impl Heap {
    pub(crate) fn new(context: &Arc<Context>, kind: MemoryKind) -> Self {
        Self(LeakInChild::new(Arc::clone(context)), kind)
    }

    /// Whole pages. Once they are dropped they may be given out again at once, so no GPU may be using them then.
    #[inline(always)]
    pub fn allocate(&self, bytes: u64) -> Result<RawMemory> {
        let context = self.0.get()?;
        let block = context.heap(self.1).take(bytes, Placement::Apart, Effort::Waiting)?;
        Ok(RawMemory::hold(Held {
            block,
            requested: bytes,
            kind: Some(self.1),
            context: Arc::clone(context),
        }))
    }

    /// The bytes that it keeps for reuse.
    pub fn kept_bytes(&self) -> u64 {
        self.0.get().map_or(0, |context| context.heap(self.1).kept_bytes())
    }

    /// Gives what it keeps back to the driver, and says whether there was anything. An allocation that runs
    /// short does this by itself, for every heap.
    pub fn trim(&self) -> bool {
        self.0.get().is_ok_and(|context| context.heap(self.1).trim())
    }
}

impl RawMemory {
    pub(crate) fn new(allocation: Allocation, context: &Arc<Context>) -> Self {
        let block = Block::foreign(allocation);
        Self::hold(Held { requested: block.size, block, kind: None, context: Arc::clone(context) })
    }

    #[inline(always)]
    fn hold(held: Held) -> Self {
        let release = |Held { block, kind, context, .. }| match kind {
            Some(kind) => context.heap(kind).release(block),
            None => drop(block),
        };
        Self(LeakInChild::disposed_by(held, release))
    }

    /// The address at which kernels see it.
    #[inline]
    pub fn address(&self) -> u64 {
        self.0.peek().block.address
    }

    /// Its size in bytes.
    #[inline]
    pub fn size(&self) -> u64 {
        self.0.peek().size()
    }

    /// Whether the CPU can use it at its [`address`](Self::address).
    pub fn is_host_mapped(&self) -> bool {
        self.0.peek().block.allocation.is_host_mapped()
    }

    /// Host memory as bytes. It does not wait for the GPU.
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        let (address, size) = (self.on_host()?.address, self.size());
        // SAFETY: the block is mapped and is this value's alone, and `&mut self` excludes other references.
        Ok(unsafe { std::slice::from_raw_parts_mut(address as *mut u8, size as usize) })
    }

    /// Host memory as words that a running kernel may use too.
    pub fn atomics(&self) -> Result<&[AtomicU32]> {
        let Block { allocation, address, .. } = self.on_host()?;
        Ok(allocation.atomics(address - allocation.address(), self.size() as usize / 4))
    }

    fn on_host(&self) -> Result<&Block> {
        let block = &self.0.get()?.block;
        match block.allocation.is_host_mapped() && !block.allocation.kind.is_vram() {
            true => Ok(block),
            false => Err(invalid!(
                "the CPU cannot access this memory at its GPU address; use `Device::host_memory`"
            )),
        }
    }

    /// The address space of a GPU, if that is of the memory's system.
    pub(crate) fn check_system<'a>(&self, vm: &'a Vm) -> Result<&'a Vm> {
        match Arc::ptr_eq(&vm.driver, &self.0.get()?.context.vm.driver) {
            true => Ok(vm),
            false => Err(invalid!("the memory belongs to a different `System` from GPU {}", vm.index)),
        }
    }

    pub(crate) fn map_only_on(&mut self, vms: &[&Vm]) -> Result<()> {
        let block = &mut self.0.get_mut()?.block;
        if block.is_in_slab() {
            return self.map_on(vms);
        }
        let Allocation { vm: owner, kind, .. } = &*block.allocation;
        let mut gpu_ids: Vec<_> =
            vms.iter().map(|vm| vm.gpu_id).chain(kind.is_vram().then_some(owner.gpu_id)).collect();
        gpu_ids.sort_unstable();
        gpu_ids.dedup();
        let is_as_at_first = match kind {
            Kind::User(_, Reach::Everybody) => gpu_ids.len() == owner.driver.gpu_count(),
            _ => kind.is_vram() && gpu_ids.len() == 1,
        };
        if is_as_at_first && !block.is_regranted {
            return Ok(());
        }
        block.is_regranted = true;
        Ok(block.allocation.map_only_on(&gpu_ids)?)
    }

    pub(crate) fn map_on(&mut self, vms: &[&Vm]) -> Result<()> {
        let block = &mut self.0.get_mut()?.block;
        for vm in vms.iter().filter(|vm| !block.allocation.is_mapped_on(vm)) {
            block.allocation.map_on(vm)?;
            block.is_regranted = true;
        }
        Ok(())
    }

    pub(crate) fn is_mapped_in(&self, vm: &Vm) -> Result<bool> {
        Ok(self.0.get()?.block.allocation.is_mapped_on(vm))
    }

    /// A dma-buf of VRAM. It holds no other memory, and zeroes past the bytes that were asked for. The memory is
    /// never reused after that.
    ///
    /// A block that a [`Heap`] cut from a slab takes [`export_with_neighbours`](Self::export_with_neighbours).
    pub fn export(&mut self) -> Result<OwnedFd> {
        if self.0.get()?.block.is_in_slab() {
            return Err(Error::Unsupported(
                "this small block shares an allocation with others, as 8,192 blocks were in use when it was made; \
                 use `export_with_neighbours`, or allocate over 512 KiB",
            ));
        }
        Ok(self.export_with_neighbours()?.0)
    }

    /// As [`export`](Self::export), with the memory's offset into the dma-buf. If it was cut from a slab, that dma-buf
    /// is the whole slab, and so whoever gets it can reach other blocks.
    pub fn export_with_neighbours(&mut self) -> Result<(OwnedFd, u64)> {
        let size = self.size();
        let Held { block, requested, context, .. } = self.0.get_mut()?;
        if !block.allocation.kind.is_vram() {
            return Err(invalid!(
                "the driver cannot export ordinary host memory; allocate VRAM and share that"
            ));
        }
        if !block.is_exported {
            if block.is_published {
                // An importer gets all of it, and what that writes is out of a tool's sight.
                block.publish(size, true, true);
            }
            let zeroes = vec![0; (size - *requested) as usize];
            // SAFETY: these bytes lie past what the owner asked for.
            unsafe { copy::write(context, block.address + *requested, &zeroes) }?;
        }
        block.is_exported = true;
        Ok((block.allocation.export()?, block.address - block.allocation.address()))
    }
}

impl fmt::Debug for RawMemory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "RawMemory({} bytes at {:#x})", self.size(), self.address())
    }
}

impl fmt::Debug for Heap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Heap({:?}, {} bytes kept)", self.1, self.kept_bytes())
    }
}

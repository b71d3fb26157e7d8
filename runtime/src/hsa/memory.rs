//! Memory whose use by the GPU nobody tracks.
#![allow(unsafe_code)]

use std::fmt;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use kfd_sys::PAGE_SIZE;

use super::MemoryKind;
use super::heap::Store;
use crate::context::Context;
use crate::driver::{Allocation, Kind, Purpose, Reach, Vm};
use crate::error::invalid;
use crate::fork::LeakInChild;
use crate::{Device, Result};

/// Whole pages that a GPU can reach. Dropping it unmaps them or hands them to another owner at once, so no
/// kernel may still use them.
pub struct RawMemory(LeakInChild<Held>);

struct Held {
    block: Block,
    /// The bytes that were asked for.
    requested: u64,
    origin: Origin,
}

enum Origin {
    Driver { _context: Arc<Context> },
    Heap(Arc<Store>),
}

/// An allocation, or part of a slab.
pub(super) struct Block {
    allocation: Arc<Allocation>,
    address: u64,
    pub size: u64,
    /// Whether other GPUs map it than did at first.
    is_regranted: bool,
    is_exported: bool,
}

impl Block {
    pub fn new(allocation: Arc<Allocation>, offset: u64, size: u64) -> Self {
        Self {
            address: allocation.address() + offset,
            allocation,
            size,
            is_regranted: false,
            is_exported: false,
        }
    }

    #[inline]
    pub fn is_separate(&self) -> bool {
        self.size == self.allocation.size()
    }

    fn address_space_of<'a>(&self, device: &'a Device) -> Result<&'a Vm> {
        let vm = &device.context()?.vm;
        match Arc::ptr_eq(&vm.driver, &self.allocation.vm.driver) {
            true => Ok(vm),
            false => Err(invalid!("the memory is of another system than GPU {}", vm.index)),
        }
    }

    /// Zeroes host memory, which nobody is using.
    #[inline]
    pub fn wiped(self) -> Self {
        if !self.allocation.kind.is_vram() {
            // SAFETY: a heap's host memory is mapped for the CPU, and the block is this value's alone.
            unsafe { std::ptr::write_bytes(self.address as *mut u8, 0, self.size as usize) };
        }
        self
    }

    /// Takes back what its owner granted, and says whether it can now serve another.
    #[inline]
    pub fn revoke_access(&mut self) -> bool {
        if !std::mem::take(&mut self.is_regranted) || self.is_exported {
            return !self.is_exported;
        }
        let Allocation { vm, kind, .. } = &*self.allocation;
        match kind {
            Kind::Raw(_, Reach::Nobody) => {
                vm.driver.gpu_count() == 1 || self.allocation.map_only_on(&[]).is_ok()
            }
            Kind::Raw(_, Reach::Owner) => self.allocation.map_only_on(&[vm.gpu_id]).is_ok(),
            _ => false,
        }
    }
}

impl Device {
    /// Zeroed host memory that the CPU and every open GPU can use at the same time. It can hold kernargs.
    pub fn host_memory(&self, bytes: u64) -> Result<RawMemory> {
        let context = self.context()?;
        Ok(RawMemory::new(context.host_memory.allocate(bytes, Purpose::Buffer(bytes))?, context))
    }

    /// VRAM with unspecified contents, which only this GPU can use.
    pub fn device_memory(&self, bytes: u64) -> Result<RawMemory> {
        let context = self.context()?;
        Ok(RawMemory::new(context.device_memory.allocate(bytes, Purpose::Buffer(bytes))?, context))
    }

    /// Lets GPUs use the pages under `bytes` bytes of the process's own memory, as memory of a host `kind`. They
    /// see them at another address, with `start` at the same offset in the first page.
    ///
    /// # Safety
    /// The memory stays mapped, and GPUs may write it, until the result is dropped.
    pub unsafe fn lock_memory(&self, start: *mut u8, bytes: u64, kind: MemoryKind) -> Result<RawMemory> {
        let (context, kind) = (self.context()?, kind.for_locking()?);
        // SAFETY: the caller vouches for the memory.
        Ok(RawMemory::new(unsafe { Allocation::over(&context.vm, kind, start as u64, bytes) }?.0, context))
    }

    /// As [`lock_memory`](Self::lock_memory) for whole pages, which GPUs then see at the CPU's address. It gives
    /// nothing if some of them are already mapped there.
    ///
    /// # Safety
    /// As for `lock_memory`.
    pub unsafe fn lock_in_place(
        &self,
        start: *mut u8,
        bytes: u64,
        kind: MemoryKind,
    ) -> Result<Option<RawMemory>> {
        let (context, kind) = (self.context()?, kind.for_locking()?);
        if bytes == 0 || !(start as u64 | bytes).is_multiple_of(PAGE_SIZE) {
            return Err(invalid!(
                "{bytes} bytes at {start:p} are not whole pages; use `Device::lock_memory`"
            ));
        }
        // SAFETY: the caller vouches for the memory.
        let allocation = unsafe { Allocation::in_place(&context.vm, kind, start as u64, bytes) }?;
        Ok(allocation.map(|allocation| RawMemory::new(allocation, context)))
    }

    /// Maps a dma-buf of this GPU's memory.
    pub fn import_memory(&self, dmabuf: impl AsFd) -> Result<RawMemory> {
        let context = self.context()?;
        Ok(RawMemory::new(crate::buffer::import(context, dmabuf.as_fd())?, context))
    }
}

impl RawMemory {
    pub(super) fn new(allocation: Allocation, context: &Arc<Context>) -> Self {
        let size = allocation.size();
        let block = Block::new(Arc::new(allocation), 0, size);
        Self(LeakInChild::new(Held {
            block,
            requested: size,
            origin: Origin::Driver { _context: Arc::clone(context) },
        }))
    }

    #[inline]
    pub(super) fn of_heap(block: Block, requested: u64, store: Arc<Store>) -> Self {
        let release = |Held { block, origin, .. }| match origin {
            Origin::Heap(store) => store.release(block),
            Origin::Driver { .. } => drop(block),
        };
        Self(LeakInChild::disposed_by(Held { block, requested, origin: Origin::Heap(store) }, release))
    }

    /// The address at which kernels see it.
    #[inline]
    pub fn address(&self) -> u64 {
        self.0.peek().block.address
    }

    /// Its size in bytes.
    #[inline]
    pub fn size(&self) -> u64 {
        self.0.peek().block.size
    }

    /// Makes VRAM serve as a new allocation of `bytes` bytes from the same heap, and says whether it could. That
    /// needs as many pages, and that it was never shared. It takes no lock.
    #[inline]
    pub fn renew(&mut self, bytes: u64) -> bool {
        let Ok(Held { block, requested, origin: Origin::Heap(store) }) = self.0.get_mut() else {
            return false;
        };
        let is_private = !block.is_regranted && !block.is_exported && block.is_separate();
        let fits = block.size.checked_sub(bytes).is_some_and(|slack| slack < PAGE_SIZE);
        let can = is_private && fits && block.allocation.kind.is_vram() && store.keeps(block);
        if can {
            *requested = bytes;
        }
        can
    }

    /// Whether the CPU can use it at its [`address`](Self::address).
    pub fn is_host_mapped(&self) -> bool {
        self.0.peek().block.allocation.is_host_mapped()
    }

    /// Host memory as bytes. It does not wait for the GPU.
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        let Block { address, size, .. } = *self.on_host()?;
        // SAFETY: the block is mapped and is this value's alone, and `&mut self` excludes other references.
        Ok(unsafe { std::slice::from_raw_parts_mut(address as *mut u8, size as usize) })
    }

    /// Host memory as words that a running kernel may use too.
    pub fn atomics(&self) -> Result<&[AtomicU32]> {
        Ok(self.on_host()?.allocation.atomics(0, self.size() as usize / 4))
    }

    fn on_host(&self) -> Result<&Block> {
        let block = &self.0.get()?.block;
        match block.allocation.is_host_mapped() && !block.allocation.kind.is_vram() {
            true => Ok(block),
            false => Err(invalid!(
                "this is not host memory that the CPU has at this address; use `Device::host_memory`"
            )),
        }
    }

    /// Lets exactly these GPUs use it, and the one whose VRAM it is. No other memory is affected, unless a
    /// [`Heap`](super::Heap) cut it from a slab: the GPUs then get the whole slab, and keep it.
    pub fn allow(&mut self, devices: &[&Device]) -> Result<()> {
        let block = &mut self.0.get_mut()?.block;
        if !block.is_separate() {
            return self.allow_too(devices);
        }
        let Allocation { vm: owner, kind, .. } = &*block.allocation;
        let mut gpu_ids = Vec::from_iter(kind.is_vram().then_some(owner.gpu_id));
        for device in devices {
            let gpu_id = block.address_space_of(device)?.gpu_id;
            gpu_ids.extend((!gpu_ids.contains(&gpu_id)).then_some(gpu_id));
        }
        let is_as_at_first = match kind {
            Kind::Raw(_, Reach::Everybody) => gpu_ids.len() == owner.driver.gpu_count(),
            _ => kind.is_vram() && gpu_ids.len() == 1,
        };
        if is_as_at_first && !block.is_regranted {
            return Ok(());
        }
        block.is_regranted = true;
        Ok(block.allocation.map_only_on(&gpu_ids)?)
    }

    /// As [`allow`](Self::allow), but other GPUs keep their access.
    pub fn allow_too(&mut self, devices: &[&Device]) -> Result<()> {
        let block = &mut self.0.get_mut()?.block;
        for device in devices {
            let vm = block.address_space_of(device)?;
            if !block.allocation.is_mapped_on(vm) {
                block.allocation.map_on(vm)?;
                // A slab's other blocks may have been granted too, so nothing is taken back there.
                block.is_regranted = block.is_separate();
            }
        }
        Ok(())
    }

    /// Whether a GPU can use it.
    pub fn is_mapped_on(&self, device: &Device) -> Result<bool> {
        Ok(self.0.get()?.block.allocation.is_mapped_on(&device.context()?.vm))
    }

    /// A dma-buf of VRAM. It holds no other memory, and zeroes past the bytes that were asked for.
    pub fn export(&mut self) -> Result<OwnedFd> {
        self.open_to_others()?.export()
    }

    /// Readies it for export. It is never reused after that.
    pub(super) fn open_to_others(&mut self) -> Result<&Arc<Allocation>> {
        let Held { block, requested, origin } = self.0.get_mut()?;
        if !block.allocation.kind.is_vram() {
            return Err(invalid!("the driver cannot export a process's own pages; share VRAM"));
        }
        if !block.is_separate() {
            return Err(invalid!(
                "this small block shares an allocation with others, as 8,192 blocks were in use when it was made; \
                 allocate over 512 KiB, or earlier, to share it"
            ));
        }
        if let (false, Origin::Heap(store), tail @ 1..) = (block.is_exported, origin, block.size - *requested)
        {
            let device = Device::new(Arc::clone(&store.context), None);
            // SAFETY: these bytes lie past what the owner asked for.
            unsafe { device.write_raw(block.address + *requested, &vec![0; tail as usize]) }?;
        }
        block.is_exported = true;
        Ok(&block.allocation)
    }
}

impl fmt::Debug for RawMemory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "RawMemory({} bytes at {:#x})", self.size(), self.address())
    }
}

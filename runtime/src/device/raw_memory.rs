//! Where untracked memory comes from, who may use it, and copies between bare addresses.
#![allow(unsafe_code)]

use std::os::fd::AsFd;

use kfd_sys::PAGE_SIZE;
use kfd_sys::ioctl::AllocFlags;

use super::Device;
use crate::base::{Result, invalid};
use crate::driver::{Allocation, Kind, Reach, Vm};
use crate::hsa::{Heap, MemoryKind, RawMemory, copy};

impl Device {
    /// This GPU's heap for a kind of memory.
    pub fn heap(&self, kind: MemoryKind) -> Result<Heap> {
        Ok(Heap::new(self.context()?, kind))
    }

    /// Zeroed host memory that the CPU and every open GPU can use at the same time. It can hold kernargs.
    pub fn host_memory(&self, bytes: u64) -> Result<RawMemory> {
        self.heap(MemoryKind::PINNED)?.allocate(bytes)
    }

    /// VRAM with unspecified contents, which only this GPU can use.
    pub fn device_memory(&self, bytes: u64) -> Result<RawMemory> {
        self.heap(MemoryKind::VRAM)?.allocate(bytes)
    }

    /// Lets GPUs use the pages under `bytes` bytes of the process's own memory, as memory of a host `kind`. They
    /// see them at the result's address, with `start` at the same offset in the first page. Where the driver has
    /// shared virtual memory that is the CPU's address, and gfx12 and gfx950 may cache them whatever the grain.
    ///
    /// # Safety
    /// The memory stays mapped, and GPUs may write it, until the result is dropped. No kernel or copy uses it after that.
    pub unsafe fn lock_memory(&self, start: *mut u8, bytes: u64, kind: MemoryKind) -> Result<RawMemory> {
        let (context, kind) = (self.context()?, kind.for_locking()?);
        // SAFETY: the caller vouches for the memory.
        Ok(RawMemory::new(unsafe { Allocation::over(&context.vm, kind, start as u64, bytes) }?, context))
    }

    /// As [`lock_memory`](Self::lock_memory) for whole pages, which GPUs then see at the CPU's address. It returns
    /// `None` if the driver has no shared virtual memory and some of the pages are already mapped at that address.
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
        Ok(RawMemory::new(Allocation::import(&context.vm, dmabuf.as_fd())?, context))
    }

    /// The page of registers that flush the host data path. Writing 1 to its first word and reading that back
    /// makes the CPU's earlier writes to VRAM land. Not every machine has it.
    pub fn flush_registers(&self) -> Result<RawMemory> {
        let (context, kind) =
            (self.context()?, Kind::User(AllocFlags::MMIO_REMAP | AllocFlags::COHERENT, Reach::Owner));
        Ok(RawMemory::new(Allocation::internal(&context.vm, kind, 1, "the flush registers")?, context))
    }

    /// Copies between addresses that this GPU maps, and blocks until that is done. It waits for no other work.
    ///
    /// # Safety
    /// The ranges do not overlap, and nothing else uses the destination or writes the source meanwhile.
    pub unsafe fn copy_raw(&self, destination: u64, source: u64, bytes: u64) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        unsafe { copy::run(self.context()?, copy::copy_commands(destination, source, bytes)) }
    }

    /// As [`copy_raw`](Self::copy_raw), from an address that only `sender` maps. It goes through host memory.
    ///
    /// # Safety
    /// As for `copy_raw`.
    pub unsafe fn copy_raw_from(
        &self,
        destination: u64,
        (sender, source): (&Self, u64),
        bytes: u64,
    ) -> Result<()> {
        let (receiver, sender) = (self.context()?, sender.context()?);
        if !std::sync::Arc::ptr_eq(&receiver.core, &sender.core) {
            return Err(invalid!("the two GPUs belong to different `System`s; copy through host memory"));
        }
        // SAFETY: the caller vouches for the memory.
        unsafe { copy::between((receiver, destination), (sender, source), bytes) }
    }

    /// Sets `count` words at an address that this GPU maps, and blocks until that is done.
    ///
    /// # Safety
    /// Nothing else uses them meanwhile.
    pub unsafe fn fill_raw(&self, destination: u64, word: u32, count: u64) -> Result<()> {
        match count.checked_mul(4).filter(|_| destination.is_multiple_of(4)) {
            // SAFETY: the caller vouches for the memory.
            Some(bytes) => unsafe {
                copy::run(self.context()?, copy::fill_commands(destination, word, bytes))
            },
            None => Err(invalid!("{count} words cannot start at {destination:#x}; align it to 4 bytes")),
        }
    }

    /// Copies from ordinary memory to an address that this GPU maps, and blocks until that is done.
    ///
    /// # Safety
    /// Nothing else uses the destination meanwhile.
    pub unsafe fn write_raw(&self, destination: u64, source: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        unsafe { copy::write(self.context()?, destination, source) }
    }

    /// Copies from an address that this GPU maps into ordinary memory.
    ///
    /// # Safety
    /// Nothing writes the source meanwhile.
    pub unsafe fn read_raw(&self, destination: &mut [u8], source: u64) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        unsafe { copy::read(self.context()?, destination, source) }
    }
}

impl RawMemory {
    /// Lets exactly these GPUs use the memory, besides the GPU that owns it. No other memory is affected, unless a
    /// [`Heap`] cut it from a slab: the GPUs then get the whole slab, and keep it.
    pub fn allow(&mut self, devices: &[&Device]) -> Result<()> {
        self.map_only_on(&self.address_spaces(devices)?)
    }

    /// As [`allow`](Self::allow), but other GPUs keep their access.
    pub fn allow_too(&mut self, devices: &[&Device]) -> Result<()> {
        self.map_on(&self.address_spaces(devices)?)
    }

    /// Whether a GPU can use it.
    pub fn is_mapped_on(&self, device: &Device) -> Result<bool> {
        self.is_mapped_in(&device.context()?.vm)
    }

    fn address_spaces<'a>(&self, devices: &[&'a Device]) -> Result<Vec<&'a Vm>> {
        devices.iter().map(|device| self.check_system(&device.context()?.vm)).collect()
    }
}

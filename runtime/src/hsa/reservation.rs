//! Virtual memory management: addresses and memory that are had apart, and joined at will.

use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::gpu::Context;
use crate::base::{LeakInChild, Result, invalid};
use crate::driver::{Mapped, Permission, Physical, Reserved, Vm};

/// Memory with no address, from [`Device::physical_memory`](crate::Device::physical_memory). It lasts for as long as
/// this value, a mapping or a dma-buf holds it.
pub struct PhysicalMemory(LeakInChild<(Arc<Physical>, Arc<Context>)>, u64);

/// Addresses with no memory, from [`Device::reserve`](crate::Device::reserve). They are the same on every GPU and on
/// the CPU. Nothing here waits for kernels, so none may use memory while its access changes, or once this is dropped.
///
/// ```
/// use aqlrt::hsa::{Grain, MemoryKind, Permission};
///
/// let gpu = aqlrt::Device::emulated("gfx1100")?;
/// let (memory, mut twice) = (gpu.physical_memory(4096, MemoryKind::Device(Grain::Coarse))?, gpu.reserve(8192, 1, None)?);
/// let start = twice.address();
/// twice.map(start, 4096, &memory)?;
/// twice.map(start + 4096, 4096, &memory)?;
/// twice.permit(start, 8192, Some(&gpu), Permission::ReadWrite)?;
///
/// let mut seen = [0; 4];
/// // SAFETY: the GPU maps both addresses, and nothing else uses them.
/// unsafe {
///     gpu.write_raw(start, b"ring")?;
///     gpu.read_raw(&mut seen, start + 4096)?;
/// }
/// assert_eq!(&seen, b"ring");
/// # Ok::<(), aqlrt::Error>(())
/// ```
pub struct Reservation(LeakInChild<(Reserved, Arc<Context>)>);

/// What one call of [`Reservation::map`] made.
#[derive(Clone, Copy)]
pub struct Mapping<'a>(&'a Mapped);

impl PhysicalMemory {
    pub(crate) fn new(memory: Physical, context: &Arc<Context>) -> Self {
        let size = memory.size;
        Self(LeakInChild::new((Arc::new(memory), Arc::clone(context))), size)
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.1
    }

    /// Whether it is a GPU's memory, and not the host's.
    pub fn is_on_device(&self) -> bool {
        self.0.peek().0.kind.is_vram()
    }

    /// A dma-buf of it, for [`Device::import_physical_memory`](crate::Device::import_physical_memory).
    pub fn export(&self) -> Result<OwnedFd> {
        self.0.get()?.0.export()
    }
}

impl Reservation {
    pub(crate) fn new(reserved: Reserved, context: &Arc<Context>) -> Self {
        Self(LeakInChild::new((reserved, Arc::clone(context))))
    }

    /// Its first address.
    pub fn address(&self) -> u64 {
        self.0.peek().0.address()
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.0.peek().0.size()
    }

    /// Whether no memory is mapped into it.
    pub fn is_vacant(&self) -> bool {
        self.0.peek().0.last_mapping().is_none()
    }

    /// Puts the first `bytes` bytes of some memory at an address, in whole pages. Nobody may use them before
    /// [`permit`](Self::permit).
    pub fn map(&mut self, address: u64, bytes: u64, memory: &PhysicalMemory) -> Result<()> {
        self.0.get_mut()?.0.map(address, bytes, &memory.0.get()?.0).map(drop)
    }

    /// Ends the mappings that make up exactly these addresses.
    pub fn unmap(&mut self, address: u64, bytes: u64) -> Result<()> {
        let starts = self.whole_mappings(address, bytes)?;
        let reserved = &mut self.0.get_mut()?.0;
        starts.into_iter().try_for_each(|start| reserved.unmap(start))
    }

    /// The mapping that holds an address, and those that follow it without a gap.
    pub fn mappings_from(&self, address: u64) -> impl Iterator<Item = Mapping<'_>> {
        self.0.peek().0.mappings_from(address).map(Mapping)
    }

    pub(crate) fn permit_in(
        &mut self,
        address: u64,
        bytes: u64,
        vm: Option<&Vm>,
        permission: Permission,
    ) -> Result<()> {
        self.whole_mappings(address, bytes)?;
        let reserved = &mut self.0.get_mut()?.0;
        if vm.is_some_and(|vm| !Arc::ptr_eq(&vm.driver, &reserved.driver)) {
            return Err(invalid!(
                "the GPU and the addresses belong to different `System`s; make both from one"
            ));
        }
        reserved.mappings_mut(address, address + bytes).try_for_each(|mapped| match vm {
            Some(vm) => mapped.permit(&vm.gem, permission),
            None => mapped.permit_host(permission),
        })
    }

    /// The starts of the mappings that make up some addresses.
    fn whole_mappings(&self, address: u64, bytes: u64) -> Result<Vec<u64>> {
        let end = address.saturating_add(bytes);
        let found: Vec<_> =
            self.0.get()?.0.mappings_from(address).take_while(|each| each.address() < end).collect();
        if found
            .first()
            .zip(found.last())
            .is_none_or(|(first, last)| (first.address(), last.end()) != (address, end))
        {
            return Err(invalid!(
                "{bytes} bytes at {address:#x} do not cover whole mappings; pass the same ranges that were mapped"
            ));
        }
        Ok(found.into_iter().map(Mapped::address).collect())
    }
}

impl Mapping<'_> {
    /// The addresses that it covers.
    pub fn addresses(&self) -> std::ops::Range<u64> {
        self.0.address()..self.0.end()
    }

    pub(crate) fn permission_in(&self, vm: Option<&Vm>) -> Permission {
        match vm {
            Some(vm) if Arc::ptr_eq(&vm.driver, &self.0.memory.vm.driver) => self.0.permission_of(&vm.gem),
            Some(_) => Permission::None,
            None => self.0.host_permission,
        }
    }
}

impl fmt::Debug for PhysicalMemory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "PhysicalMemory({} bytes)", self.size())
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Reservation({} bytes at {:#x})", self.size(), self.address())
    }
}

impl fmt::Debug for Mapping<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Mapping({:#x?})", self.addresses())
    }
}

//! Where reservations and physical memory come from, and who may use what is mapped.

use std::os::fd::AsFd;

use super::Device;
use crate::base::Result;
use crate::driver::{Physical, Reserved};
use crate::hsa::{Mapping, MemoryKind, Permission, PhysicalMemory, Reservation};

impl Device {
    /// Reserves whole pages of addresses, at a multiple of `alignment`. They start at `wanted` if that range is free.
    pub fn reserve(&self, bytes: u64, alignment: u64, wanted: Option<u64>) -> Result<Reservation> {
        let context = self.context()?;
        Ok(Reservation::new(
            Reserved::new(&context.vm.driver, bytes, alignment, wanted.unwrap_or(0))?,
            context,
        ))
    }

    /// Whole pages of memory with no address and unspecified contents, to map into a [`Reservation`].
    pub fn physical_memory(&self, bytes: u64, kind: MemoryKind) -> Result<PhysicalMemory> {
        let context = self.context()?;
        Ok(PhysicalMemory::new(
            Physical::new(&context.vm, kind.for_driver(context.vm.large_bar), bytes)?,
            context,
        ))
    }

    /// The memory of a dma-buf that was allocated on this GPU.
    pub fn import_physical_memory(&self, dmabuf: impl AsFd) -> Result<PhysicalMemory> {
        let context = self.context()?;
        Ok(PhysicalMemory::new(Physical::import(&context.vm, dmabuf.as_fd())?, context))
    }
}

impl Reservation {
    /// Sets what a GPU, or with `None` the CPU, may do with the mappings that make up exactly these addresses. After an
    /// error some of them may have changed.
    pub fn permit(
        &mut self,
        address: u64,
        bytes: u64,
        user: Option<&Device>,
        permission: Permission,
    ) -> Result<()> {
        let context = user.map(Device::context).transpose()?;
        self.permit_in(address, bytes, context.map(|context| &*context.vm), permission)
    }
}

impl Mapping<'_> {
    /// What a GPU, or else the CPU, may do with it.
    pub fn permission(&self, user: Option<&Device>) -> Permission {
        let context = user.map(Device::context).transpose();
        context.map_or(Permission::None, |context| self.permission_in(context.map(|context| &*context.vm)))
    }
}

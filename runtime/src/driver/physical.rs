//! Memory that has no address until it is mapped into a reservation.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use kfd_sys::PAGE_SIZE;
use kfd_sys::ioctl::{AllocFlags, MINOR_WITH_VIRTUAL_MEMORY};

use super::allocation::{MAX_SIZE, describe_dmabuf};
use super::gem::{Gem, GemHandle};
use super::memory::BufferObject;
use super::shortage::{explain, out_of_memory};
use super::{Driver, Effort, Kind, Reach, Vm};
use crate::base::{Error, Result, invalid};

pub(crate) struct Physical {
    pub vm: Arc<Vm>,
    pub kind: Kind,
    pub size: u64,
    object: BufferObject,
}

impl Driver {
    pub fn check_virtual_memory(&self) -> Result<()> {
        match self.minor_version >= MINOR_WITH_VIRTUAL_MEMORY {
            true => Ok(()),
            false => Err(Error::Unsupported(
                "this driver cannot map memory into reserved addresses; that needs KFD 1.15, which Linux 6.9 has",
            )),
        }
    }
}

impl Physical {
    /// Whole pages. Host memory is the driver's, since the process's own pages cannot be exported.
    pub fn new(vm: &Arc<Vm>, kind: Kind, size: u64) -> Result<Self> {
        vm.check().and(vm.driver.check_virtual_memory())?;
        if size == 0 || !size.is_multiple_of(PAGE_SIZE) {
            return Err(invalid!("{size} bytes are not whole pages; ask for a multiple of {PAGE_SIZE}"));
        }
        if size > MAX_SIZE {
            return Err(out_of_memory(vm, kind, size));
        }
        let place = if kind.is_vram() { AllocFlags::VRAM } else { AllocFlags::GTT };
        let kind = Kind::User(kind.flags().difference(AllocFlags::USERPTR) | place, Reach::Nobody);
        let made = vm.obtain(kind, Effort::Waiting, || {
            // SAFETY: no memory of the process is handed over.
            unsafe { vm.driver.kfd.allocate(vm.gpu_id, 0, size, kind.flags(), 0) }
                .map_err(|error| explain(error.into(), vm, kind, size))
        })?;
        Ok(Self { vm: Arc::clone(vm), kind, size, object: BufferObject::new(made.handle) })
    }

    /// The memory of a dma-buf of this GPU's.
    pub fn import(vm: &Arc<Vm>, dmabuf: BorrowedFd<'_>) -> Result<Self> {
        vm.check().and(vm.driver.check_virtual_memory())?;
        let info = describe_dmabuf(vm, dmabuf)?;
        let kind = Kind::User(AllocFlags::from_bits_retain(info.flags), Reach::Nobody);
        let object = BufferObject::new(vm.driver.kfd.import_dmabuf(vm.gpu_id, 0, dmabuf)?);
        Ok(Self { vm: Arc::clone(vm), kind, size: info.size, object })
    }

    pub fn export(&self) -> Result<OwnedFd> {
        let exported = self.vm.driver.kfd.export_dmabuf(self.object.handle());
        exported.map_err(|error| explain(error.into(), &self.vm, self.kind, self.size))
    }

    /// Its handle on a GPU. As in ROCr it gets there as a dma-buf, even on its own.
    pub(super) fn handle_in(&self, gem: &Arc<Gem>) -> Result<GemHandle> {
        Ok(gem.import(self.export()?.as_fd())?)
    }
}

impl Drop for Physical {
    fn drop(&mut self) {
        _ = self.object.free(&self.vm.driver.kfd);
    }
}

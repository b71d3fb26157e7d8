//! What an HSA agent tells of its GPU.

use std::os::fd::AsFd;
use std::sync::Arc;

use kfd_sys::CardInfo;
use kfd_sys::ioctl::AllocFlags;

use super::RawMemory;
use crate::driver::{Allocation, Kind, Purpose, Reach};
use crate::{Device, Fault, Result};

impl Device {
    /// Has `handler` called, on a thread of its own, if a page fault or a reset ends this process's use of the
    /// GPU. It replaces any earlier handler.
    pub fn on_loss(&self, handler: impl FnOnce(Arc<Fault>) + Send + 'static) -> Result<()> {
        let vm = &self.context()?.vm;
        vm.on_loss.set(Box::new(handler), &vm.lost);
        Ok(())
    }

    /// The bytes of its memory that can still be allocated, by any process.
    pub fn available_memory(&self) -> Result<u64> {
        let vm = &self.context()?.vm;
        Ok(vm.driver.kfd.available_memory(vm.gpu_id)?)
    }

    /// What the graphics driver knows of the card.
    pub fn card_info(&self) -> Result<CardInfo> {
        Ok(self.context()?.vm.render.card_info()?)
    }

    /// The minor version of the driver's interface.
    pub fn driver_version(&self) -> Result<u32> {
        Ok(self.context()?.vm.driver.minor_version)
    }

    /// The page of registers that flush the host data path. Writing 1 to its first word and reading that back
    /// makes the CPU's earlier writes to VRAM land. Not every machine has it.
    pub fn flush_registers(&self) -> Result<RawMemory> {
        let context = self.context()?;
        let kind = Kind::Raw(AllocFlags::MMIO_REMAP | AllocFlags::COHERENT, Reach::Owner);
        let page = Allocation::new(&context.vm, kind, 1, Purpose::Internal("the flush registers"))?;
        Ok(RawMemory::new(page, context))
    }

    /// The `gpu_id` in the topology of the GPU whose memory a dma-buf is. Any device can be asked.
    pub fn dmabuf_owner(&self, dmabuf: impl AsFd) -> Result<u32> {
        Ok(self.context()?.vm.driver.kfd.dmabuf_info(dmabuf.as_fd())?.gpu_id)
    }
}

//! This process's address space on one GPU.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use kfd_sys::topology::*;
use kfd_sys::{HUGE_PAGE_SIZE, OpenFile};

use super::doorbells::Doorbells;
use super::gem::Gem;
use super::{AddressRange, Driver};
use crate::base::sync::AtomicU64;
use crate::base::{Error, Result};

pub(crate) struct Vm {
    pub driver: Arc<Driver>,
    pub render: Arc<OpenFile>,
    pub gem: Arc<Gem>,
    /// The index that opens the GPU.
    pub index: usize,
    pub gpu_id: u32,
    pub gpu: Gpu,
    pub node: u32,
    pub vram_size: u64,
    pub large_bar: bool,
    /// The high halves of the addresses at which flat instructions find LDS and scratch.
    pub lds_aperture: u32,
    pub scratch_aperture: u32,
    /// The GPU's direct link to the host.
    pub host_link: Option<Link>,
    /// Why the GPU runs nothing more for this process.
    pub lost: OnceLock<Error>,
    /// How often it is open. While it is not, nothing is kept for reuse.
    pub openings: AtomicUsize,
    doorbells: OnceLock<Doorbells>,
    /// The address of the table in which its trap handler notes where waves have trapped.
    pub trap_table: OnceLock<u64>,
    /// Where the driver has been told that scratch memory lies.
    pub(super) scratch_addresses: OnceLock<AddressRange>,
}

#[cold]
fn refuse(reason: &Error) -> Result<()> {
    Err(reason.clone())
}

impl Vm {
    /// Calling it again with the same render file is harmless.
    pub fn acquire(
        driver: &Arc<Driver>,
        render: Arc<OpenFile>,
        index: usize,
        node: &Node,
        gpu: Gpu,
        files: &dyn TopologyFiles,
    ) -> Result<Arc<Self>> {
        let aperture = driver.bind(node, &render)?;
        let banks = node.banks(files)?;
        let is_vram = |bank: &&Bank| {
            matches!(bank.heap_type, HSA_MEM_HEAP_TYPE_FB_PUBLIC | HSA_MEM_HEAP_TYPE_FB_PRIVATE)
        };
        let vm = Arc::new(Self {
            driver: Arc::clone(driver),
            gem: Gem::new(&render, aperture.gpu_id),
            render,
            index,
            gpu_id: aperture.gpu_id,
            gpu,
            node: node.index,
            vram_size: banks.iter().filter(is_vram).map(|bank| bank.size).sum(),
            large_bar: banks.iter().any(|bank| bank.heap_type == HSA_MEM_HEAP_TYPE_FB_PUBLIC),
            lds_aperture: (aperture.lds_base >> 32) as u32,
            scratch_aperture: (aperture.scratch_base >> 32) as u32,
            host_link: node.first_link(files),
            lost: OnceLock::new(),
            openings: 0.into(),
            doorbells: OnceLock::new(),
            trap_table: OnceLock::new(),
            scratch_addresses: OnceLock::new(),
        });
        driver.everywhere.add_gpu(&driver.kfd, vm.gpu_id)?;
        Ok(vm)
    }

    /// Sets as many addresses aside for scratch memory as ROCr's `GpuAgent::InitScratchPool` does. No supported GPU's
    /// hardware depends on them, so a process with a tight limit on its address space goes without.
    pub fn announce_scratch_addresses(&self) -> Result<()> {
        let (kfd, size) = (
            &self.driver.kfd,
            u64::from(self.gpu.xcc_count) << if self.gpu.gfx.major >= 12 { 33 } else { 32 },
        );
        let Ok(range) = AddressRange::new(kfd.os(), size, HUGE_PAGE_SIZE) else { return Ok(()) };
        Ok(kfd.set_scratch_backing(self.gpu_id, self.scratch_addresses.get_or_init(|| range).address)?)
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), refuse)
    }

    #[inline]
    pub fn is_lost(&self) -> bool {
        self.lost.get().is_some()
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.openings.load(Ordering::Acquire) > 0
    }

    pub fn has_pcie_atomics(&self) -> bool {
        self.host_link.is_some_and(|link| link.flags & HSA_IOLINK_FLAGS_NO_ATOMICS_64_BIT == 0)
    }

    /// How many queues `pqm_create_queue` gives a process on this GPU.
    pub fn queue_limit(&self) -> usize {
        if self.gpu.gfx.is_multi_die_family() { 255 } else { 127 }
    }

    /// Whether the topology has a link over which this GPU reaches the other's VRAM.
    pub fn is_linked_to(&self, other: &Self) -> Result<bool> {
        let node = Node { index: self.node, gpu_id: Some(self.gpu_id), properties: Properties::default() };
        let carries_copies =
            |link: &Link| link.to == other.node && link.flags & HSA_IOLINK_FLAGS_NO_PEER_TO_PEER_DMA == 0;
        Ok(node.links(&**self.driver.kfd.os())?.iter().any(carries_copies))
    }

    /// The register of a queue, from the `doorbell_offset` that the driver gave for it.
    pub fn doorbell(&self, doorbell_offset: u64) -> Result<&AtomicU64> {
        let block = match self.doorbells.get() {
            Some(block) => block,
            None => {
                let block = Doorbells::map(&self.driver, self.gpu_id, doorbell_offset)?;
                self.doorbells.get_or_init(|| block)
            }
        };
        Ok(block.register(doorbell_offset))
    }

    /// Lets this GPU's kernels ring its queues, of which there is one already.
    pub fn open_doorbells_to_kernels(&self) {
        self.doorbells.get().inspect(|block| block.open_to_kernels());
    }
}

//! Sharing VRAM with other processes and APIs.

use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, RawFd};

use aqlrt::hsa::{Addressed, Grain, RawMemory};
use aqlrt::kfd_sys::PAGE_SIZE;

use super::Memory;
use super::exporter::{Exporter, Ticket};
use super::{Entry, Origin};
use crate::agent::GpuAgent;
use crate::ffi::{Address, Handle, In, Out, given, require};
use crate::runtime::Runtime;
use crate::signal::checked;
use crate::status::{Result, Status, guard};

const HSA_AMD_DMABUF_MAPPING_TYPE_PCIE: u64 = 1;

/// The GPU on which a dma-buf's memory was allocated.
pub(super) fn dmabuf_owner<'a>(runtime: &'a Runtime, dmabuf: BorrowedFd<'_>) -> Result<&'a GpuAgent> {
    let gpu_id = runtime.any_device()?.dmabuf_owner(dmabuf)?;
    let owner = runtime.agents.iter().find(|agent| agent.node.gpu_id == Some(gpu_id));
    let hidden =
        || Status::INVALID_ARGUMENT.because("the memory belongs to a GPU that is hidden from this process");
    owner.and_then(|agent| agent.gpu.as_ref()).ok_or_else(hidden)
}

/// Maps a dma-buf on the GPU whose memory it is, and on some agents. Returns it with that GPU.
fn import(runtime: &Runtime, dmabuf: BorrowedFd<'_>, agents: &[Handle]) -> Result<(RawMemory, Handle)> {
    let (devices, owner) = (runtime.devices(agents)?, dmabuf_owner(runtime, dmabuf)?);
    let mut memory = owner.device()?.import_memory(dmabuf)?;
    memory.allow(&devices).map_err(|error| Status::OUT_OF_RESOURCES.because(error))?;
    Ok((memory, owner.handle))
}

impl Memory {
    /// Ends the ticket of a signal that is destroyed.
    #[inline]
    pub fn withdraw_signal(&self, signal: Handle) {
        if self.exporter.peek().is_some() {
            self.known.lock().offered_signals.remove(&signal);
        }
    }
}

api!(
    fn hsa_amd_portable_export_dmabuf(
        runtime: &Runtime,
        address: Address,
        size: u64,
        dmabuf: Out<RawFd>,
        offset: Out<u64>,
    ) -> Result {
        dmabuf.check().and(offset.check()).and(require(address != 0 && size != 0))?;
        let mut known = runtime.memory.known.lock();
        let Some(entry) = known.entries.get_mut(address) else {
            drop(known);
            let (file, start) = super::virtual_memory::export(runtime, address, size)?;
            return dmabuf.set(file.into_raw_fd()).and(offset.set(start));
        };
        let (start, owner) = (address - entry.address, entry.owner());
        if size > entry.span() - start || entry.memory().is_none() {
            return Err(Status::INVALID_ALLOCATION);
        }
        let (file, first) = runtime.gpu(owner).and_then(|_| entry.export())?;
        dmabuf.set(file.into_raw_fd()).and(offset.set(first + start))
    }

    fn hsa_amd_portable_export_dmabuf_v2(
        runtime: &Runtime,
        address: Address,
        size: u64,
        dmabuf: Out<RawFd>,
        offset: Out<u64>,
        flags: u64,
    ) -> Result {
        let owner = runtime.memory.known.lock().entries.get_mut(address).map(|entry| entry.owner());
        let owner = owner.map(|owner| runtime.agent(owner)).transpose()?;
        if flags & HSA_AMD_DMABUF_MAPPING_TYPE_PCIE != 0
            && owner.is_some_and(|owner| runtime.has_small_bar(owner))
        {
            return Err(Status::NOT_SUPPORTED.because("other devices cannot reach all of this GPU's memory"));
        }
        hsa_amd_portable_export_dmabuf(address, size, dmabuf, offset).into_result()
    }

    fn hsa_amd_interop_map_buffer(
        runtime: &Runtime,
        count: u32,
        agents: In<Handle>,
        dmabuf: RawFd,
        flags: u32,
        size: Out<u64>,
        address: Out<Address>,
        metadata_size: Out<u64>,
        metadata: Out<Address>,
    ) -> Result {
        size.check().and(address.check()).and(require(count != 0 && flags == 0))?;
        let agents = agents.array(count)?;
        // SAFETY: the program keeps the descriptor open for the call.
        let dmabuf = (dmabuf >= 0).then(|| unsafe { BorrowedFd::borrow_raw(dmabuf) }).ok_or(Status::ERROR)?;
        let (memory, owner) = import(runtime, dmabuf, agents)?;
        let (start, bytes) = (memory.address(), memory.size());
        runtime.memory.known.lock().entries.insert(Entry::new(
            memory,
            bytes,
            Origin::Interop,
            owner,
            Grain::Coarse,
        ));
        // The metadata describes an image's layout, and there are no images.
        _ = (metadata_size.set(0), metadata.set(0));
        size.set(bytes).and(address.set(start))
    }

    // The hint is for Windows, where a handle does not tell its size.
    fn hsa_amd_interop_map_buffer_with_size(
        _: &Runtime,
        count: u32,
        agents: In<Handle>,
        dmabuf: RawFd,
        flags: u32,
        _size_hint: u64,
        size: Out<u64>,
        address: Out<Address>,
        metadata_size: Out<u64>,
        metadata: Out<Address>,
    ) -> Result {
        hsa_amd_interop_map_buffer(count, agents, dmabuf, flags, size, address, metadata_size, metadata)
            .into_result()
    }

    fn hsa_amd_interop_unmap_buffer(runtime: &Runtime, address: Address) -> Result {
        require(address == 0 || runtime.memory.remove(address, Origin::Interop).is_some())
    }

    fn hsa_amd_ipc_memory_create(
        runtime: &Runtime,
        address: Address,
        size: u64,
        handle: Out<[u8; 32]>,
    ) -> Result {
        handle.check()?;
        let mut known = runtime.memory.known.lock();
        let entry = known
            .at(address)
            .filter(|entry| [entry.size, entry.size.next_multiple_of(PAGE_SIZE)].contains(&size));
        given(entry)?.export()?;
        let exporter = runtime.memory.exporter.get(|| Exporter::new(&runtime.memory.known))?;
        handle.set(given(known.offer(address, exporter.new_ticket()?))?.0)
    }

    fn hsa_amd_ipc_memory_attach(
        runtime: &Runtime,
        handle: In<[u8; 32]>,
        size: u64,
        count: u32,
        agents: In<Handle>,
        address: Out<Address>,
    ) -> Result {
        let agents = address.check().and(agents.array(count))?;
        let (dmabuf, offset) = Ticket(handle.get()?).redeem()?;
        let (mut memory, owner) = import(runtime, dmabuf.as_fd(), agents)?;
        require((1..=memory.size().saturating_sub(offset)).contains(&size))?;
        if agents.is_empty() {
            // No list means every GPU that can reach it.
            for gpu in runtime.gpus() {
                _ = memory.allow_too(&[gpu.device()?]);
            }
        }
        let mut entry = Entry::new(memory, size, Origin::Ipc, owner, Grain::Coarse);
        entry.address += offset;
        address.set(entry.address)?;
        runtime.memory.known.lock().entries.insert(entry);
        Ok(())
    }

    fn hsa_amd_ipc_signal_create(runtime: &Runtime, signal: Handle, handle: Out<[u8; 32]>) -> Result {
        handle.check().and(checked(signal))?;
        runtime.signals()?.export(signal)?;
        let unused = runtime.memory.exporter.get(|| Exporter::new(&runtime.memory.known))?.new_ticket()?;
        handle.set(runtime.memory.known.lock().offered_signals.entry(signal).or_insert(unused).0)
    }

    fn hsa_amd_ipc_signal_attach(runtime: &Runtime, handle: In<[u8; 32]>, signal: Out<Handle>) -> Result {
        let (dmabuf, _) = Ticket(signal.check().and(handle.get())?).redeem()?;
        // SAFETY: HSA has the programs vouch for how they use the signal.
        signal.set(unsafe { runtime.signals()?.import(dmabuf) }?.handle())
    }

    fn hsa_amd_ipc_memory_detach(runtime: &Runtime, address: Address) -> Result {
        require(runtime.memory.remove(address, Origin::Ipc).is_some())
    }
);

export! {
    hsa_amd_portable_close_dmabuf(dmabuf: RawFd) -> Status {
        guard("hsa_amd_portable_close_dmabuf", || nix::unistd::close(dmabuf).or(Err(Status::RESOURCE_FREE)))
    }
}

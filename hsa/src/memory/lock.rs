//! Lending the program's own memory to GPUs.
//!
//! Where the driver has SVM, GPUs see that memory at the host's address, and programs pass that address to kernels. So
//! on other drivers too it is mapped in place whenever it can be.

use std::sync::{Arc, Weak};

use aqlrt::hsa::{Grain, MemoryKind, RawMemory};
use aqlrt::kfd_sys::{CallError, Errno, PAGE_SIZE};
use aqlrt::{Device, Error};
use foldhash::HashMap;

use super::HSA_AMD_MEMORY_POOL_UNCACHED_FLAG;
use super::known::Entry;
use crate::ffi::{Address, Handle, In, Out, given, require};
use crate::runtime::Runtime;
use crate::status::{Result, Status};

/// The pages that locks fill only in part. Each is mapped by itself, so that neighbours can share it and yet be
/// freed in any order.
#[derive(Default)]
pub struct Edges(HashMap<(Address, Grain), Weak<RawMemory>>);

impl Edges {
    /// Maps the pages from `start` to `end` in place, unless another lock or an allocation is in the way.
    ///
    /// # Safety
    /// As for [`Device::lock_in_place`].
    unsafe fn map(
        &mut self,
        device: &Device,
        start: Address,
        end: Address,
        grain: Grain,
    ) -> aqlrt::Result<Option<Vec<Arc<RawMemory>>>> {
        let floor = |address: Address| address - address % PAGE_SIZE;
        let mut cuts =
            vec![floor(start), floor(start + PAGE_SIZE - 1), floor(end), floor(end + PAGE_SIZE - 1)];
        cuts.sort_unstable();
        cuts.dedup();
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, page| page.strong_count() > 0);
            // The next sweep is then as many insertions away as it takes steps.
            self.0.reserve(self.0.len());
        }
        let map_piece = |&[from, to]: &[Address; 2]| {
            let is_edge = from < start || to > end;
            if let Some(page) = self.0.get(&(from, grain)).filter(|_| is_edge).and_then(Weak::upgrade) {
                return Ok(Some(page));
            }
            // SAFETY: the caller vouches for the memory.
            let piece =
                unsafe { device.lock_in_place(from as *mut u8, to - from, MemoryKind::Shared(grain)) }?
                    .map(Arc::new);
            self.0
                .extend(piece.as_ref().filter(|_| is_edge).map(|page| ((from, grain), Arc::downgrade(page))));
            Ok(piece)
        };
        cuts.array_windows().map(map_piece).collect()
    }
}

fn refusal(error: Error) -> Status {
    match error {
        Error::Call(CallError { errno: Errno::EFAULT | Errno::EPERM, .. }) => Status::ERROR.because(
            "the memory cannot be locked, because it is not mapped, or is read-only and the driver lacks SVM; copy from it instead",
        ),
        error => error.into(),
    }
}

/// As in ROCr, naming one GPU gives every GPU access.
fn lock(runtime: &Runtime, host: Address, size: u64, agents: &[Handle], grain: Grain) -> Result<Address> {
    let is_for_gpus = !runtime.devices(agents)?.is_empty() || agents.is_empty();
    let Some(cpu) = runtime.cpus().next().filter(|_| is_for_gpus) else { return Ok(host) };
    let end = given(host.checked_add(size).filter(|&end| end <= isize::MAX as u64))?;
    let (device, mut edges) = (runtime.any_device()?, runtime.memory.edges.lock());
    let mut known = runtime.memory.known.lock();
    if let Some(lock) = known.locks.get_mut(&(host, size)) {
        lock.count += 1;
        return Ok(lock.address);
    }
    let is_alone = !known.knows_any(host, size);
    drop(known);
    let has_svm = device.uses_svm()?;
    let mapped_as = runtime.grain_in_effect(grain);

    // SAFETY: HSA has the program keep the memory until it unlocks it.
    let pages = unsafe {
        let in_place = if is_alone && !has_svm {
            edges.map(device, host, end, mapped_as).map_err(refusal)?
        } else {
            None
        };
        let elsewhere =
            || device.lock_memory(host as *mut u8, size, MemoryKind::Shared(mapped_as)).map_err(refusal);
        in_place.map_or_else(|| elsewhere().map(|pages| vec![Arc::new(pages)]), Ok)?
    };
    let entry = Entry::locked(pages, host, size, cpu.handle, grain);
    let address = entry.address;
    runtime.memory.known.lock().add_lock(entry, is_alone);
    Ok(address)
}

api!(
    fn hsa_amd_memory_lock(
        runtime: &Runtime,
        host: Address,
        size: u64,
        agents: In<Handle>,
        count: i32,
        address: Out<Address>,
    ) -> Result {
        require(host != 0 && size != 0).and_then(|()| address.set(0))?;
        address.set(lock(runtime, host, size, agents.optional_array(count)?, Grain::Extended)?)
    }

    fn hsa_amd_memory_lock_to_pool(
        runtime: &Runtime,
        host: Address,
        size: u64,
        agents: In<Handle>,
        count: i32,
        pool: Handle,
        flags: u32,
        address: Out<Address>,
    ) -> Result {
        require(host != 0 && size != 0).and_then(|()| address.set(0))?;
        let (agents, pool) = (agents.optional_array(count)?, runtime.pool(pool)?);
        if pool.owner.gpu.is_some() {
            return Err(Status::INVALID_MEMORY_POOL);
        }
        let pool = if flags & HSA_AMD_MEMORY_POOL_UNCACHED_FLAG != 0 { pool.uncached() } else { pool };
        address.set(lock(runtime, host, size, agents, pool.grain()?)?)
    }

    // The call does not say which of an address's locks it means, so all stay until the last is given up.
    // Memory that is not locked is already as the caller wants it.
    fn hsa_amd_memory_unlock(runtime: &Runtime, host: Address) -> Result {
        let _edges = runtime.memory.edges.lock();
        let (mut known, at_host) = (runtime.memory.known.lock(), (host, 0)..=(host, u64::MAX));
        let counts = known.locks.range_mut(at_host.clone()).map(|(_, lock)| &mut lock.count);
        counts.filter(|count| **count > 0).take(1).for_each(|count| *count -= 1);
        if known.locks.range(at_host).all(|(_, lock)| lock.count == 0) {
            let _ended = known.remove_locks(host);
            drop(known);
        }
        Ok(())
    }
);

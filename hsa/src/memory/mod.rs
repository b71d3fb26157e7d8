//! Allocating, locking and looking up memory.

mod copy;
mod known;
mod pool;
mod ranges;
mod share;

use aqlrt::hsa::{Grain, Heap, MemoryKind};

use self::known::{Entry, FreeCallback, Known, Origin};
use self::pool::{Pool, global_flags};
use crate::ffi::{Address, Handle, In, Out, Value, given, require};
use crate::runtime::Runtime;
use crate::status::{Result, Status};
use crate::sync::{Lazy, Mutex};

const HSA_EXT_POINTER_TYPE_HSA: u32 = 1;
const HSA_EXT_POINTER_TYPE_LOCKED: u32 = 2;
const HSA_EXT_POINTER_TYPE_GRAPHICS: u32 = 3;
const HSA_EXT_POINTER_TYPE_IPC: u32 = 4;
const HSA_AMD_MEMORY_POOL_PCIE_FLAG: u32 = 1;
const HSA_ACCESS_PERMISSION_RO: u32 = 1;
const HSA_ACCESS_PERMISSION_RW: u32 = 3;

c_struct! {
    hsa_amd_pointer_info_t: 56 {
        0 size: u32,
        4 r#type: u32,
        8 agentBaseAddress: u64,
        16 hostBaseAddress: u64,
        24 sizeInBytes: u64,
        32 userData: u64,
        40 agentOwner: u64,
        48 global_flags: u32,
    }
}

#[derive(Default)]
pub struct Memory {
    known: Mutex<Known>,
    /// By grain, for the CPU alone and for every GPU too.
    host_heaps: [[Lazy<Heap>; 2]; 4],
}

impl Memory {
    /// Makes loaded code known, so that its variables can be copied to.
    pub fn add_code(&self, address: Address, size: u64, owner: Handle) {
        self.known.lock().entries.insert(Entry::code(address, size, owner));
    }

    pub fn remove_code(&self, address: Address) {
        self.remove(address, Origin::Code);
    }

    /// The caller drops it, once the lock is released.
    fn remove(&self, address: Address, origin: Origin) -> Option<Entry> {
        self.known.lock().entries.remove_if(address, |entry| entry.origin == origin)
    }
}

#[inline]
fn allocate(runtime: &Runtime, pool: Pool<'_>, size: u64, is_for_all: bool, address: Out<Address>) -> Result {
    let (known, owner, grain) = (&runtime.memory.known, pool.owner.handle, pool.grain());
    if let (Some(_), Ok(grain)) = (&pool.owner.gpu, grain)
        && let Some(reused) = known.lock().reuse(owner, grain, size)
    {
        return address.set(reused);
    }
    let entry = Entry::new(pool.allocate(runtime, size, is_for_all)?, size, Origin::Allocated, owner, grain?);
    address.set(entry.address)?;
    known.lock().entries.insert(entry);
    Ok(())
}

#[inline]
fn free(runtime: &Runtime, address: Address) -> Result {
    let mut known = runtime.memory.known.lock();
    let Some(entry) = known.entries.remove_if(address, |entry| entry.origin == Origin::Allocated) else {
        return if address == 0 { Ok(()) } else { Err(Status::INVALID_ALLOCATION) };
    };
    let callbacks = if known.callbacks.is_empty() { None } else { known.callbacks.remove(&address) };
    let _freed = if callbacks.is_some() { Some(entry) } else { known.keep(entry) };
    drop(known);
    if let Some(callbacks) = callbacks {
        callbacks.into_iter().for_each(|(callback, address, data)| callback(address, data));
    }
    Ok(())
}

/// As in ROCr, naming one GPU gives every GPU access.
fn lock(runtime: &Runtime, host: Address, size: u64, agents: &[Handle], grain: Grain) -> Result<Address> {
    let is_for_gpus = !runtime.devices(agents)?.is_empty() || agents.is_empty();
    let Some(cpu) = runtime.cpus().next().filter(|_| is_for_gpus) else { return Ok(host) };
    if let Some((address, count)) = runtime.memory.known.lock().locks.get_mut(&(host, size)) {
        *count += 1;
        return Ok(*address);
    }

    // SAFETY: HSA has the program keep the memory until it unlocks it.
    let memory =
        unsafe { runtime.any_device()?.lock_memory(host as *mut u8, size, MemoryKind::Shared(grain)) }?;
    let entry = Entry::locked(memory, host, size, cpu.handle, grain);
    let address = entry.address;
    let mut known = runtime.memory.known.lock();
    if known.locks.contains_key(&(host, size)) {
        // Another thread was quicker.
        drop(known);
        return lock(runtime, host, size, agents, grain);
    }
    known.locks.insert((host, size), (address, 1));
    known.longest_lock = known.longest_lock.max(size);
    known.entries.insert(entry);
    Ok(address)
}

api!(
    fn hsa_memory_allocate(runtime: &Runtime, region: Handle, size: u64, address: Out<Address>) -> Result {
        address.check().and(require(size != 0))?;
        allocate(runtime, runtime.region(region)?, size, true, address)
    }

    fn hsa_amd_memory_pool_allocate(
        runtime: &Runtime,
        pool: Handle,
        size: u64,
        flags: u32,
        address: Out<Address>,
    ) -> Result {
        address.check().and(require(size != 0))?;
        let pool = runtime.pool(pool)?;
        let pool = if flags & HSA_AMD_MEMORY_POOL_PCIE_FLAG != 0 { pool.coherent() } else { pool };
        allocate(runtime, pool, size, false, address)
    }

    fn hsa_memory_free(runtime: &Runtime, address: Address) -> Result {
        free(runtime, address)
    }

    fn hsa_amd_memory_pool_free(runtime: &Runtime, address: Address) -> Result {
        free(runtime, address)
    }

    fn hsa_amd_agents_allow_access(
        runtime: &Runtime,
        count: u32,
        agents: In<Handle>,
        flags: Address,
        address: Address,
    ) -> Result {
        require(count != 0 && flags == 0 && address != 0)?;
        let devices = runtime.devices(agents.array(count)?)?;
        let mut known = runtime.memory.known.lock();
        let memory = known.at(address).and_then(|entry| entry.memory()).ok_or(Status::INVALID_ALLOCATION)?;
        memory.allow(&devices).map_err(|error| Status::OUT_OF_RESOURCES.because(error))
    }

    // These three are hints for agents that share the host's page tables, as no supported GPU does.
    fn hsa_memory_register(_: &Runtime, address: Address, size: u64) -> Result {
        require(size != 0 || address == 0)
    }

    fn hsa_memory_deregister(_: &Runtime, _address: Address, _size: u64) -> Result {
        Ok(())
    }

    fn hsa_memory_assign_agent(runtime: &Runtime, address: Address, agent: Handle, access: u32) -> Result {
        require(address != 0 && (HSA_ACCESS_PERMISSION_RO..=HSA_ACCESS_PERMISSION_RW).contains(&access))?;
        runtime.agent(agent).map(drop)
    }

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
        require(host != 0 && size != 0 && flags == 0).and_then(|()| address.set(0))?;
        let (agents, pool) = (agents.optional_array(count)?, runtime.pool(pool)?);
        if pool.owner.gpu.is_some() {
            return Err(Status::INVALID_MEMORY_POOL);
        }
        address.set(lock(runtime, host, size, agents, pool.grain()?)?)
    }

    // Memory that is not locked is already as the caller wants it.
    fn hsa_amd_memory_unlock(runtime: &Runtime, host: Address) -> Result {
        let mut known = runtime.memory.known.lock();
        let Some((&key, (address, count))) = known.locks.range_mut((host, 0)..=(host, u64::MAX)).next()
        else {
            return Ok(());
        };
        *count -= 1;
        if let (address, 0) = (*address, *count) {
            known.locks.remove(&key);
            drop(known);
            runtime.memory.remove(address, Origin::Locked);
        }
        Ok(())
    }

    fn hsa_amd_pointer_info(
        runtime: &Runtime,
        address: Address,
        info: Value,
        allocator: Option<extern "C" fn(usize) -> Out<Handle>>,
        count: Out<u32>,
        agents: Out<Out<Handle>>,
    ) -> Result {
        let size = info.stated_size()?.min(size_of::<hsa_amd_pointer_info_t>() as u32);
        require(address != 0 && size != 0)?;
        let mut known = runtime.memory.known.lock();
        let Some((entry, _)) = known.find(address).filter(|(entry, offset)| *offset < entry.size) else {
            return info.put_start(&hsa_amd_pointer_info_t { size, ..Default::default() }, size as usize);
        };
        let found = hsa_amd_pointer_info_t {
            size,
            r#type: match entry.origin {
                Origin::Allocated | Origin::Code => HSA_EXT_POINTER_TYPE_HSA,
                Origin::Locked => HSA_EXT_POINTER_TYPE_LOCKED,
                Origin::Interop => HSA_EXT_POINTER_TYPE_GRAPHICS,
                Origin::Ipc => HSA_EXT_POINTER_TYPE_IPC,
            },
            agentBaseAddress: entry.address,
            hostBaseAddress: entry.host_address(),
            sizeInBytes: entry.size,
            userData: entry.user_data(),
            agentOwner: entry.owner(),
            global_flags: global_flags(if entry.grain == Grain::Extended {
                Grain::Fine
            } else {
                entry.grain
            }),
        };
        info.put_start(&found, size as usize)?;
        let Some(allocator) = allocator.filter(|_| count.check().and(agents.check()).is_ok()) else {
            return Ok(());
        };
        let mapped: Vec<_> =
            runtime.gpus().filter(|gpu| entry.is_mapped_on(gpu)).map(|gpu| gpu.handle).collect();
        drop(known);
        let list = allocator(size_of_val(&*mapped));
        agents.set(list)?;
        list.set_all(&mapped).or(Err(Status::OUT_OF_RESOURCES))?;
        count.set(mapped.len() as u32)
    }

    fn hsa_amd_pointer_info_set_userdata(runtime: &Runtime, address: Address, data: Address) -> Result {
        given(runtime.memory.known.lock().find(address).filter(|(_, offset)| *offset == 0))?
            .0
            .set_user_data(data);
        Ok(())
    }

    fn hsa_amd_register_deallocation_callback(
        runtime: &Runtime,
        address: Address,
        callback: Option<FreeCallback>,
        data: Address,
    ) -> Result {
        let (callback, mut known) =
            (require(address != 0).and(given(callback))?, runtime.memory.known.lock());
        let entry = known.entries.get_mut(address).filter(|entry| entry.origin == Origin::Allocated);
        let start = entry.ok_or(Status::INVALID_ALLOCATION)?.address;
        known.callbacks.entry(start).or_default().push((callback, address, data));
        Ok(())
    }

    fn hsa_amd_deregister_deallocation_callback(
        runtime: &Runtime,
        address: Address,
        callback: Option<FreeCallback>,
    ) -> Result {
        let (callback, mut known) = (given(callback)?, runtime.memory.known.lock());
        let start = given(known.entries.get_mut(address))?.address;
        let is_it = |known: &mut (FreeCallback, Address, Address)| {
            std::ptr::fn_addr_eq(known.0, callback) && known.1 == address
        };
        require(given(known.callbacks.get_mut(&start))?.extract_if(.., is_it).count() > 0)
    }
);

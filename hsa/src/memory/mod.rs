//! Allocating and looking up memory.

pub mod access;
pub mod batch;
pub mod copy;
mod exporter;
pub mod file;
mod known;
pub mod lock;
pub mod pool;
mod reserved;
pub mod share;
mod streams;
pub mod svm;
pub mod virtual_memory;

use std::sync::Arc;

use aqlrt::hsa::Grain;

use self::exporter::Exporter;
use self::known::{Entry, FreeCallback, Known, Origin};
use self::lock::Edges;
use self::pool::{Pool, global_flags};
use self::reserved::Reserved;
use crate::ffi::{Address, Handle, Out, Value, given, require};
use crate::runtime::Runtime;
use crate::status::{Result, Status};
use crate::sync::{Lazy, Mutex};

const HSA_EXT_POINTER_TYPE_HSA: u32 = 1;
const HSA_EXT_POINTER_TYPE_LOCKED: u32 = 2;
const HSA_EXT_POINTER_TYPE_GRAPHICS: u32 = 3;
const HSA_EXT_POINTER_TYPE_IPC: u32 = 4;
const HSA_AMD_MEMORY_POOL_PCIE_FLAG: u32 = 1;
const HSA_AMD_MEMORY_POOL_UNCACHED_FLAG: u32 = 8;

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
        52 registered: bool,
    }
}

#[derive(Default)]
pub struct Memory {
    prefetches: svm::Prefetches,
    exporter: Lazy<Exporter>,
    known: Arc<Mutex<Known>>,
    /// Held while memory is locked or unlocked, and taken before `known`.
    edges: Mutex<Edges>,
    reserved: Mutex<Reserved>,
}

/// What lies at an address, and the agents that may use it.
#[derive(Default)]
struct Pointee {
    info: hsa_amd_pointer_info_t,
    users: Vec<Handle>,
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
        self.known.lock().remove(address, origin)
    }
}

#[inline]
fn allocate(runtime: &Runtime, pool: Pool<'_>, size: u64, is_for_all: bool, address: Out<Address>) -> Result {
    let memory = pool.allocate(runtime, size, is_for_all)?;
    let entry = Entry::new(memory, size, Origin::Allocated, pool.owner.handle, pool.grain()?);
    address.set(entry.address)?;
    runtime.memory.known.lock().entries.insert(entry);
    Ok(())
}

#[inline]
fn free(runtime: &Runtime, address: Address) -> Result {
    let mut known = runtime.memory.known.lock();
    let Some(_freed) = known.remove(address, Origin::Allocated) else {
        drop(known);
        return match address {
            0 => Ok(()),
            _ if runtime.is_queue_memory(address) => {
                Err(crate::fault::on_freeing_queue_memory(runtime, address))
            }
            _ => Err(Status::INVALID_ALLOCATION),
        };
    };
    let callbacks = if known.callbacks.is_empty() { None } else { known.callbacks.remove(&address) };
    drop(known);
    if let Some(callbacks) = callbacks {
        callbacks.into_iter().for_each(|(callback, address, data)| callback(address, data));
    }
    Ok(())
}

/// What is known of an address of an allocation or a lock. Its users are looked for only if they are wanted.
#[inline]
fn describe(runtime: &Runtime, address: Address, wants_users: bool) -> Option<Pointee> {
    let mut known = runtime.memory.known.lock();
    let (entry, _) = known.find(address).filter(|(entry, offset)| *offset < entry.size)?;
    let info = hsa_amd_pointer_info_t {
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
        global_flags: global_flags(if entry.grain == Grain::Extended { Grain::Fine } else { entry.grain }),
        registered: true,
        ..Default::default()
    };
    let mapped = || runtime.gpus().filter(|gpu| entry.is_mapped_on(gpu)).map(|gpu| gpu.handle).collect();
    Some(Pointee { info, users: wants_users.then(mapped).unwrap_or_default() })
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
        let pool = if flags & HSA_AMD_MEMORY_POOL_UNCACHED_FLAG != 0 { pool.uncached() } else { pool };
        allocate(runtime, pool, size, false, address)
    }

    fn hsa_memory_free(runtime: &Runtime, address: Address) -> Result {
        free(runtime, address)
    }

    fn hsa_amd_memory_pool_free(runtime: &Runtime, address: Address) -> Result {
        free(runtime, address)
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
        if allocator.is_some() {
            // What is meant for every GPU is mapped on each as that is opened.
            runtime.gpus().for_each(|gpu| _ = gpu.device());
        }
        let found = describe(runtime, address, allocator.is_some())
            .or_else(|| virtual_memory::describe(runtime, address))
            .or_else(|| streams::describe(runtime, address));
        let Pointee { info: found, users } = found.unwrap_or_default();
        info.put_start(&hsa_amd_pointer_info_t { size, ..found }, size as usize)?;
        let Some(allocator) =
            allocator.filter(|_| found.registered && count.check().and(agents.check()).is_ok())
        else {
            return Ok(());
        };
        if users.is_empty() && found.r#type > HSA_EXT_POINTER_TYPE_IPC {
            return agents.set(Out::NULL).and(count.set(0));
        }
        let list = allocator(size_of_val(&*users));
        agents.set(list)?;
        list.set_all(&users).or(Err(Status::OUT_OF_RESOURCES))?;
        count.set(users.len() as u32)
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

//! The memory that the library knows of, by address.

use std::collections::BTreeMap;
use std::sync::Arc;

use aqlrt::hsa::{Grain, RawMemory};
use aqlrt::kfd_sys::PAGE_SIZE;

use super::ranges::{Range, Ranges};
use crate::agent::{FIRST_HANDLE, GpuAgent};
use crate::ffi::{Address, Handle};

const SPARE_ENTRIES: usize = 8;
const LARGEST_SPARE: u64 = 64 << 10;

pub type FreeCallback = extern "C" fn(Address, Address);

#[derive(Default)]
pub struct Known {
    /// By the address that GPUs use.
    pub entries: Ranges<Entry>,
    /// By host address and size, which may overlap: where GPUs see a lock, and how often it was taken.
    pub locks: BTreeMap<(Address, u64), (Address, usize)>,
    /// The size of the longest lock that was not mapped in place. `entries` finds the others by host address.
    pub longest_moved_lock: u64,
    /// By allocation: each function to call when it is freed, with its two arguments.
    pub callbacks: BTreeMap<Address, Vec<(FreeCallback, Address, Address)>>,
    /// The last small blocks of VRAM that were freed. Reusing one takes no lock but this table's.
    spare: Vec<Entry>,
}

/// It holds only what most look-ups need, so that a table of thousands stays in the CPU's cache.
pub struct Entry {
    pub address: Address,
    pub size: u64,
    rest: Box<Rest>,
    /// From the first agent's handle.
    owner: u32,
    pub origin: Origin,
    pub grain: Grain,
    has_user_data: bool,
}

const _: () = assert!(size_of::<Entry>() == 32);

#[derive(Default)]
struct Rest {
    /// Loaded code keeps its own, and a lock has pages instead.
    memory: Option<RawMemory>,
    /// A lock's pages. Its neighbours may hold the first and the last too.
    locked_pages: Vec<Arc<RawMemory>>,
    locked_at: Address,
    user_data: Address,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Allocated,
    Code,
    Locked,
    Interop,
    Ipc,
}

impl Range for Entry {
    #[inline]
    fn start(&self) -> u64 {
        self.address
    }

    /// Programs use the rest of an allocation's last page, and ROCr lets them.
    #[inline]
    fn span(&self) -> u64 {
        if self.origin == Origin::Locked { self.size } else { self.size.next_multiple_of(PAGE_SIZE) }
    }
}

impl Entry {
    pub fn new(memory: RawMemory, size: u64, origin: Origin, owner: Handle, grain: Grain) -> Self {
        let mut entry = Self { origin, grain, ..Self::code(memory.address(), size, owner) };
        entry.rest.memory = Some(memory);
        entry
    }

    pub fn code(address: Address, size: u64, owner: Handle) -> Self {
        let (origin, grain, owner) = (Origin::Code, Grain::Coarse, (owner - FIRST_HANDLE) as u32);
        Self { address, size, rest: Box::default(), owner, origin, grain, has_user_data: false }
    }

    pub fn locked(pages: Vec<Arc<RawMemory>>, host: Address, size: u64, owner: Handle, grain: Grain) -> Self {
        let address = pages[0].address() + host % PAGE_SIZE;
        let mut entry = Self { origin: Origin::Locked, grain, ..Self::code(address, size, owner) };
        (entry.rest.locked_pages, entry.rest.locked_at) = (pages, host);
        entry
    }

    #[inline]
    pub fn owner(&self) -> Handle {
        FIRST_HANDLE + Handle::from(self.owner)
    }

    #[inline]
    pub fn memory(&mut self) -> Option<&mut RawMemory> {
        self.rest.memory.as_mut()
    }

    pub fn host_address(&self) -> Address {
        if self.origin == Origin::Locked { self.rest.locked_at } else { self.address }
    }

    pub fn user_data(&self) -> Address {
        if self.has_user_data { self.rest.user_data } else { 0 }
    }

    pub fn set_user_data(&mut self, data: Address) {
        (self.has_user_data, self.rest.user_data) = (true, data);
    }

    pub fn is_mapped_on(&self, gpu: &GpuAgent) -> bool {
        let is_mapped = |memory: &RawMemory| {
            gpu.open_device().is_some_and(|gpu| matches!(memory.is_mapped_on(gpu), Ok(true)))
        };
        let first_page = || self.rest.locked_pages.first().map(Arc::as_ref);
        gpu.handle == self.owner() || self.rest.memory.as_ref().or_else(first_page).is_some_and(is_mapped)
    }

    #[inline]
    fn renew(&mut self, size: u64) -> bool {
        size <= LARGEST_SPARE && self.memory().is_some_and(|memory| memory.renew(size))
    }
}

impl Known {
    /// Keeps a freed entry if it can serve again. The caller drops the result, once the lock is released.
    #[inline]
    pub fn keep(&mut self, mut entry: Entry) -> Option<Entry> {
        if !entry.renew(entry.size) {
            return Some(entry);
        }
        let evicted = (self.spare.len() == SPARE_ENTRIES).then(|| self.spare.remove(0));
        self.spare.push(entry);
        evicted
    }

    /// Allocates what [`keep`](Self::keep) kept.
    #[inline]
    pub fn reuse(&mut self, owner: Handle, grain: Grain, size: u64) -> Option<Address> {
        let fits = |entry: &mut Entry| (entry.owner(), entry.grain) == (owner, grain) && entry.renew(size);
        let position = self.spare.iter_mut().rposition(fits)?;
        let entry = Entry { size, has_user_data: false, ..self.spare.swap_remove(position) };
        let address = entry.address;
        self.entries.insert(entry);
        Some(address)
    }

    /// What holds an address of GPUs or of the host, and how far into it that lies.
    #[inline]
    pub fn find(&mut self, address: Address) -> Option<(&mut Entry, u64)> {
        let locked = || {
            let below = self.locks.range(..=(address, u64::MAX)).rev();
            let mut near = below.take_while(|((host, _), _)| address - host < self.longest_moved_lock);
            near.find(|((host, size), _)| address - host < *size)
                .map(|((host, _), (start, _))| start + (address - host))
        };
        let address =
            if self.longest_moved_lock == 0 || self.entries.contains(address) { address } else { locked()? };
        self.entries
            .get_mut(address)
            .map(|entry| (address - entry.address, entry))
            .map(|(offset, entry)| (entry, offset))
    }

    /// Whether any of some bytes of the host is allocated or locked.
    pub fn knows_any(&mut self, host: Address, size: u64) -> bool {
        self.find(host).is_some() || self.locks.range((host, 0)..(host + size, 0)).next().is_some()
    }

    /// What starts at an address of GPUs.
    pub fn at(&mut self, address: Address) -> Option<&mut Entry> {
        self.entries.get_mut(address).filter(|entry| entry.address == address)
    }
}

//! The memory that the library knows of, by address.

use std::collections::BTreeMap;
use std::sync::Arc;

use aqlrt::hsa::{AddressMap, Addressed, Grain, RawMemory};
use aqlrt::kfd_sys::PAGE_SIZE;

use super::exporter::Ticket;
use crate::agent::{FIRST_HANDLE, GpuAgent};
use crate::ffi::{Address, Handle};

pub type FreeCallback = extern "C" fn(Address, Address);

#[derive(Default)]
pub struct Known {
    /// By the address that GPUs use.
    pub entries: AddressMap<Entry>,
    /// By host address and size, which may overlap: where GPUs see a lock, and how often it was taken.
    pub locks: BTreeMap<(Address, u64), (Address, usize)>,
    /// The size of the longest lock that was not mapped in place. `entries` finds the others by host address.
    pub longest_moved_lock: u64,
    /// By allocation: each function to call when it is freed, with its two arguments.
    pub callbacks: BTreeMap<Address, Vec<(FreeCallback, Address, Address)>>,
    /// The allocations that other processes may ask for.
    offers: BTreeMap<Ticket, Address>,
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
    ticket: Option<Ticket>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Allocated,
    Code,
    Locked,
    Interop,
    Ipc,
}

impl Addressed for Entry {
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
}

impl Known {
    /// The caller drops it, once the lock is released.
    #[inline]
    pub fn remove(&mut self, address: Address, origin: Origin) -> Option<Entry> {
        let entry = self.entries.remove_if(address, |entry| entry.origin == origin)?;
        entry.rest.ticket.and_then(|ticket| self.offers.remove(&ticket));
        Some(entry)
    }

    /// The ticket for what starts at an address, which gets `unused` if it has none. It holds until that is freed.
    pub fn offer(&mut self, address: Address, unused: Ticket) -> Option<Ticket> {
        let ticket = *self.at(address)?.rest.ticket.get_or_insert(unused);
        self.offers.insert(ticket, address);
        Some(ticket)
    }

    pub fn offered(&mut self, ticket: Ticket) -> Option<&mut RawMemory> {
        self.at(*self.offers.get(&ticket)?)?.memory()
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

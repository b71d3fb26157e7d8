//! The memory that the library knows of, by address.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use aqlrt::hsa::{AddressMap, Addressed, Grain, RawMemory};
use aqlrt::kfd_sys::PAGE_SIZE;

use super::exporter::Ticket;
use crate::agent::{FIRST_HANDLE, GpuAgent};
use crate::ffi::{Address, Handle, given};
use crate::status::Result;

pub type FreeCallback = extern "C" fn(Address, Address);

#[derive(Default)]
pub struct Known {
    /// By the address that GPUs use.
    pub entries: AddressMap<Entry>,
    /// By host address and size, which may overlap.
    pub locks: BTreeMap<(Address, u64), HostLock>,
    /// The size of the longest lock that `entries` does not find by its host address.
    longest_hidden_lock: u64,
    /// By allocation: each function to call when it is freed, with its two arguments.
    pub callbacks: BTreeMap<Address, Vec<(FreeCallback, Address, Address)>>,
    /// The allocations that other processes may ask for.
    offers: BTreeMap<Ticket, Address>,
    /// The tickets of signals, by their handles.
    pub offered_signals: BTreeMap<Handle, Ticket>,
}

pub struct HostLock {
    /// Where GPUs see it.
    pub address: Address,
    /// How often it was taken.
    pub count: usize,
    /// Its entry, if another has some of those addresses.
    overlapping: Option<Entry>,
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

    /// A dma-buf that holds it, and its offset there.
    pub fn export(&mut self) -> Result<(OwnedFd, u64)> {
        let memory = given(self.rest.memory.as_mut())?;
        let (dmabuf, offset) = memory.export_with_neighbours()?;
        Ok((dmabuf, offset + self.address - memory.address()))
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

    /// The dma-buf that a ticket is for, and the offset of its memory there.
    pub fn redeem(&mut self, ticket: Ticket) -> Option<(OwnedFd, u64)> {
        if let Some(&address) = self.offers.get(&ticket) {
            return self.at(address)?.export().ok();
        }
        let (&signal, _) = self.offered_signals.iter().find(|(_, own)| **own == ticket)?;
        Some((crate::signal::installed()?.export(signal).ok()?, 0))
    }

    /// Adds a lock that was taken once. It `is_alone` if nothing else that is known has any of its host addresses.
    pub fn add_lock(&mut self, entry: Entry, is_alone: bool) {
        let (host, size, address) = (entry.host_address(), entry.size, entry.address);
        if address != host || !is_alone {
            self.longest_hidden_lock = self.longest_hidden_lock.max(size);
        }
        let mut entry = Some(entry);
        entry
            .take_if(|_| address != host || is_alone)
            .into_iter()
            .for_each(|entry| self.entries.insert(entry));
        self.locks.insert((host, size), HostLock { address, count: 1, overlapping: entry });
    }

    /// Ends every lock that starts at a host address. The caller drops them, once the table's lock is released.
    pub fn remove_locks(&mut self, host: Address) -> Vec<Entry> {
        let ended: Vec<_> = self.locks.extract_if((host, 0)..=(host, u64::MAX), |_, _| true).collect();
        let entry =
            |(_, lock): (_, HostLock)| lock.overlapping.or_else(|| self.remove(lock.address, Origin::Locked));
        ended.into_iter().filter_map(entry).collect()
    }

    /// What holds an address of GPUs or of the host, and how far into it that lies.
    #[inline]
    pub fn find(&mut self, address: Address) -> Option<(&mut Entry, u64)> {
        self.find_holder(address, 1)
    }

    /// As [`find`](Self::find). Of locks that overlap, it prefers one that holds all of some bytes from there.
    #[inline]
    pub fn find_holder(&mut self, address: Address, bytes: u64) -> Option<(&mut Entry, u64)> {
        if self.longest_hidden_lock != 0
            && let Some(key) = self.hidden_lock_at(address, bytes)
        {
            let HostLock { address: start, overlapping, .. } = self.locks.get_mut(&key)?;
            return overlapping.as_mut().or_else(|| self.entries.get_mut(*start)).zip(Some(address - key.0));
        }
        self.entries
            .get_mut(address)
            .map(|entry| (address - entry.address, entry))
            .map(|(offset, entry)| (entry, offset))
    }

    /// The lock that serves some bytes of the host better than `entries` does.
    fn hidden_lock_at(&mut self, address: Address, bytes: u64) -> Option<(Address, u64)> {
        let listed = self.entries.get_mut(address);
        let least =
            match listed.map(|entry| (entry.origin, entry.size.saturating_sub(address - entry.address))) {
                Some((Origin::Locked, rest)) if rest < bytes => bytes,
                Some(_) => return None,
                None => 1,
            };
        let below = self.locks.range(..=(address, u64::MAX)).rev().map(|(&key, _)| key);
        let near = below.take_while(|(host, _)| address - host < self.longest_hidden_lock);
        let rest = |&(host, size): &(Address, u64)| size.saturating_sub(address - host);
        near.filter(|key| rest(key) >= least).max_by_key(rest)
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

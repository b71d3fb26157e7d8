//! The program's reserved addresses and handles of physical memory, by which other calls find what is mapped.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::NonNull;

use aqlrt::Device;
use aqlrt::hsa::{Grain, Mapping, Permission, PhysicalMemory, Reservation};
use foldhash::HashMap;
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::ffi::{Address, Handle};
use crate::status::{Result, Status};

#[derive(Default)]
pub struct Reserved {
    /// By their first address.
    pub ranges: BTreeMap<Address, Addresses>,
    handles: HashMap<Handle, Backing>,
    last_handle: Handle,
    /// The handle of each mapping, by its first address.
    mapped: BTreeMap<Address, Handle>,
}

pub enum Addresses {
    Registered(Reservation),
    Plain(PlainPages),
}

/// Physical memory. Its handle stands for as long as the program holds a reference, or it is mapped.
pub struct Backing {
    pub memory: PhysicalMemory,
    pub pool: Handle,
    pub owner: Handle,
    pub grain: Grain,
    pub is_pinned: bool,
    pub references: usize,
    pub mappings: usize,
}

/// Ordinary memory of the process, which the driver has not been told of.
pub struct PlainPages {
    whole: (Address, usize),
    addresses: Range<Address>,
}

impl PlainPages {
    pub fn new(wanted: Address, size: u64, alignment: u64) -> Result<Self> {
        let length = size.checked_add(alignment - aqlrt::kfd_sys::PAGE_SIZE).map(|length| length as usize);
        let length = length.and_then(NonZeroUsize::new).ok_or(Status::OUT_OF_RESOURCES)?;
        let (protection, flags) =
            (ProtFlags::PROT_READ | ProtFlags::PROT_WRITE, MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE);
        // SAFETY: the address is only a hint, so nothing is replaced.
        let mapped = unsafe { mmap_anonymous(NonZeroUsize::new(wanted as usize), length, protection, flags) };
        let first = mapped.map_err(|error| Status::OUT_OF_RESOURCES.because(error))?.as_ptr() as Address;
        let start = first.next_multiple_of(alignment);
        Ok(Self { whole: (first, length.get()), addresses: start..start + size })
    }
}

impl Drop for PlainPages {
    fn drop(&mut self) {
        // SAFETY: this value made the mapping, and the program has given it up.
        _ = NonNull::new(self.whole.0 as *mut c_void).map(|first| unsafe { munmap(first, self.whole.1) });
    }
}

impl Addresses {
    pub fn range(&self) -> Range<Address> {
        match self {
            Self::Registered(reservation) => {
                reservation.address()..reservation.address() + reservation.size()
            }
            Self::Plain(pages) => pages.addresses.clone(),
        }
    }
}

impl Reserved {
    pub fn addresses_at(&self, address: Address) -> Option<&Addresses> {
        self.ranges
            .range(..=address)
            .next_back()
            .map(|(_, found)| found)
            .filter(|found| address < found.range().end)
    }

    /// The reservation that holds all of some addresses.
    pub fn reservation_of(&mut self, address: Address, size: u64) -> Option<&mut Reservation> {
        let found = self.ranges.range_mut(..=address).next_back()?.1;
        match (address.saturating_add(size) <= found.range().end, found) {
            (true, Addresses::Registered(reservation)) => Some(reservation),
            _ => None,
        }
    }

    /// The mapping that holds an address, and those that follow it without a gap, in whichever reservation.
    pub fn mappings_from(&self, address: Address) -> impl Iterator<Item = Mapping<'_>> {
        let at = |address| match self.addresses_at(address)? {
            Addresses::Registered(reservation) => reservation.mappings_from(address).next(),
            Addresses::Plain(_) => None,
        };
        std::iter::successors(at(address), move |last| at(last.addresses().end))
    }

    /// The handle and the memory of the mapping that holds an address.
    pub fn backing_at(&self, address: Address) -> Option<(Handle, &Backing)> {
        let handle = *self.mapped.get(&self.mappings_from(address).next()?.addresses().start)?;
        Some((handle, self.handles.get(&handle)?))
    }

    /// Whether all of some bytes are mapped, and a GPU or else the CPU has access to them.
    pub fn is_open_to(&self, user: Option<&Device>, address: Address, size: u64) -> bool {
        let mut open =
            self.mappings_from(address).take_while(|mapping| mapping.permission(user) != Permission::None);
        open.any(|mapping| mapping.addresses().end >= address.saturating_add(size))
    }

    pub fn add(&mut self, backing: Backing) -> Handle {
        self.last_handle += 1 << 32;
        self.handles.insert(self.last_handle, backing);
        self.last_handle
    }

    pub fn backing(&mut self, handle: Handle) -> Result<&mut Backing> {
        self.handles.get_mut(&handle).ok_or(Status::INVALID_ALLOCATION)
    }

    pub fn forget_if_unused(&mut self, handle: Handle) {
        if self.handles.get(&handle).is_some_and(|backing| backing.references + backing.mappings == 0) {
            self.handles.remove(&handle);
        }
    }

    pub fn map(&mut self, address: Address, size: u64, handle: Handle) -> Result {
        let backing = self.handles.get_mut(&handle).ok_or(Status::INVALID_ARGUMENT)?;
        let Some((_, Addresses::Registered(reservation))) = self.ranges.range_mut(..=address).next_back()
        else {
            return Err(
                Status::INVALID_ARGUMENT.because(format_args!("{address:#x} is not reserved for mappings"))
            );
        };
        reservation.map(address, size, &backing.memory)?;
        backing.mappings += 1;
        self.mapped.insert(address, handle);
        Ok(())
    }

    /// The mappings that start within some addresses, if they leave no gap and the first starts with them.
    pub fn covering(&self, address: Address, size: u64) -> Result<Vec<Range<Address>>> {
        let end = address.saturating_add(size);
        let found: Vec<_> = self
            .mappings_from(address)
            .map(|mapping| mapping.addresses())
            .take_while(|each| each.start < end)
            .collect();
        match found.first().zip(found.last()) {
            Some((first, last)) if first.start == address && last.end >= end => Ok(found),
            _ => Err(Status::INVALID_ALLOCATION
                .because(format_args!("{size} bytes at {address:#x} do not cover whole mappings"))),
        }
    }

    /// Ends one whole mapping.
    pub fn unmap(&mut self, Range { start, end }: Range<Address>) -> Result {
        self.reservation_of(start, end - start)
            .ok_or(Status::INVALID_ALLOCATION)?
            .unmap(start, end - start)?;
        let handle = self.mapped.remove(&start).ok_or(Status::INVALID_ALLOCATION)?;
        self.backing(handle)?.mappings -= 1;
        self.forget_if_unused(handle);
        Ok(())
    }
}

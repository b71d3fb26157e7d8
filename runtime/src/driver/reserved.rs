//! Reserved addresses, and the physical memory that is mapped into them.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::Arc;

use kfd_sys::drm::{AMDGPU_VM_PAGE_READABLE, AMDGPU_VM_PAGE_WRITEABLE};
use kfd_sys::ioctl::AllocFlags;
use kfd_sys::{CallError, Errno, HUGE_PAGE_SIZE, PAGE_SIZE};
use libc::{PROT_NONE, PROT_READ, PROT_WRITE};

use super::allocation::MAX_SIZE;
use super::gem::{Gem, GemHandle};
use super::shortage::explain;
use super::{AddressRange, Driver, Physical};
use crate::base::{Error, Result, invalid, limits};

/// What a GPU or the CPU may do with mapped memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Permission {
    /// Any access faults.
    #[default]
    None,
    /// Only loads.
    Read,
    /// Only stores, where the hardware can tell.
    Write,
    /// Both.
    ReadWrite,
}

impl Permission {
    fn bits<T: std::ops::BitOr<Output = T>>(self, [none, read, write]: [T; 3]) -> T {
        match self {
            Self::None => none,
            Self::Read => read,
            Self::Write => write,
            Self::ReadWrite => read | write,
        }
    }
}

/// Dropping it unmaps all at once, so its owner first sees to it that no GPU uses it.
pub(crate) struct Reserved {
    pub driver: Arc<Driver>,
    mappings: BTreeMap<u64, Mapped>,
    range: AddressRange,
}

pub(crate) struct Mapped {
    grants: Vec<(GemHandle, Permission)>,
    pub host_permission: Permission,
    /// The CPU's mapping is of the buffer even with no permission, since drivers for RDMA look it up by address.
    range: AddressRange,
    own_handle: GemHandle,
    pub memory: Arc<Physical>,
}

impl Reserved {
    /// Whole pages, at `wanted` if that is not 0 and they are free there.
    pub fn new(driver: &Arc<Driver>, size: u64, alignment: u64, wanted: u64) -> Result<Self> {
        driver.check_virtual_memory()?;
        if size == 0 || !size.is_multiple_of(PAGE_SIZE) || !alignment.is_power_of_two() {
            return Err(invalid!(
                "{size} bytes cannot be reserved at a multiple of {alignment}; ask for whole pages and a power of two"
            ));
        }
        let too_many =
            Error::SystemLimit { resource: "addresses", cure: "reserve fewer, or raise `ulimit -v`" };
        if size.max(alignment) > MAX_SIZE {
            return Err(too_many);
        }
        let wanted = Some(wanted).filter(|&wanted| wanted != 0 && wanted.is_multiple_of(alignment));
        let alignment = alignment.max(if size >= HUGE_PAGE_SIZE { HUGE_PAGE_SIZE } else { PAGE_SIZE });
        let range =
            driver.table.reserve_bare(&driver.kfd, size, alignment, wanted).map_err(|error| match error {
                Error::Call(CallError { errno: Errno::ENOMEM, .. }) => limits::reached().unwrap_or(too_many),
                other => other,
            })?;
        Ok(Self { driver: Arc::clone(driver), mappings: BTreeMap::new(), range })
    }

    pub fn address(&self) -> u64 {
        self.range.address
    }

    pub fn size(&self) -> u64 {
        self.range.size
    }

    /// Puts the first `size` bytes of some memory at an address. Nobody has access to them yet.
    pub fn map(&mut self, address: u64, size: u64, memory: &Arc<Physical>) -> Result<&mut Mapped> {
        let (start, end) = (self.address(), self.address() + self.size());
        if size == 0 || !(address | size).is_multiple_of(PAGE_SIZE) || size > memory.size {
            let most = memory.size;
            return Err(invalid!(
                "{size} bytes cannot be mapped at {address:#x}; map whole pages, up to {most} bytes"
            ));
        }
        if address < start || address.saturating_add(size) > end {
            return Err(invalid!(
                "{size} bytes at {address:#x} are not all reserved; stay within {start:#x}..{end:#x}"
            ));
        }
        if let Some((_, other)) =
            self.mappings.range(..address + size).next_back().filter(|(_, other)| other.end() > address)
        {
            return Err(invalid!("memory is mapped at {:#x} already; unmap it first", other.address()));
        }
        if !Arc::ptr_eq(&memory.vm.driver, &self.driver) {
            return Err(invalid!(
                "the memory and the addresses belong to different `System`s; make both from one device"
            ));
        }
        if AddressRange::have_used_quarters(4) {
            return Err(limits::MAPPINGS);
        }
        let mut mapped = Mapped {
            own_handle: memory.handle_in(&memory.vm.gem)?,
            grants: Vec::new(),
            host_permission: Permission::None,
            // SAFETY: no other mapping has these addresses, and the mappings are dropped before the range.
            range: unsafe { self.range.part(address, size) },
            memory: Arc::clone(memory),
        };
        mapped.map_on_host(Permission::None)?;
        Ok(self.mappings.entry(address).or_insert(mapped))
    }

    /// The mapping that holds an address, and those that follow it without a gap.
    pub fn mappings_from(&self, address: u64) -> impl Iterator<Item = &Mapped> {
        let first = self.mappings.range(..=address).next_back().filter(|(_, first)| address < first.end());
        let mut next = first.map_or(u64::MAX, |(&start, _)| start);
        let following = self.mappings.range(next..).map(|(_, mapped)| mapped);
        following.take_while(move |mapped| std::mem::replace(&mut next, mapped.end()) == mapped.address())
    }

    pub fn mappings_mut(&mut self, start: u64, end: u64) -> impl Iterator<Item = &mut Mapped> {
        self.mappings.range_mut(start..end).map(|(_, mapped)| mapped)
    }

    pub fn last_mapping(&self) -> Option<&Mapped> {
        self.mappings.values().next_back()
    }

    /// Ends the mapping that starts at an address. After an error it is still there, perhaps with less access.
    pub fn unmap(&mut self, address: u64) -> Result<()> {
        self.mappings.get_mut(&address).map_or(Ok(()), Mapped::revoke_all)?;
        self.mappings.remove(&address);
        Ok(())
    }
}

impl Mapped {
    pub fn address(&self) -> u64 {
        self.range.address
    }

    pub fn end(&self) -> u64 {
        self.range.address + self.range.size
    }

    pub fn permission_of(&self, gem: &Gem) -> Permission {
        let grant = self.grants.iter().find(|(handle, _)| handle.gem.gpu_id == gem.gpu_id);
        grant.map_or(Permission::None, |&(_, permission)| permission)
    }

    /// Sets a GPU's access. If that changes, the GPU has none for a moment, and perhaps after an error.
    pub fn permit(&mut self, gem: &Arc<Gem>, permission: Permission) -> Result<()> {
        if permission != Permission::None && permission == self.permission_of(gem) {
            return Ok(());
        }
        if let Some(position) = self.grants.iter().position(|(handle, _)| handle.gem.gpu_id == gem.gpu_id) {
            self.grants[position].0.unmap(&self.range)?;
            self.grants.swap_remove(position);
        }
        if permission == Permission::None {
            return Ok(());
        }
        let handle = self.memory.handle_in(gem)?;
        let result =
            handle.map(&self.range, permission.bits([0, AMDGPU_VM_PAGE_READABLE, AMDGPU_VM_PAGE_WRITEABLE]));
        // A failed call may have left a mapping, so it is on record until it has surely been undone.
        self.grants.push((handle, if result.is_ok() { permission } else { Permission::None }));
        result.map_err(|error| self.explain(error))
    }

    pub fn permit_host(&mut self, permission: Permission) -> Result<()> {
        let kind = self.memory.kind;
        if permission != Permission::None && kind.is_vram() && !kind.flags().contains(AllocFlags::PUBLIC) {
            return Err(Error::Unsupported(
                "the CPU cannot reach this GPU's memory; copy it, or turn on Resizable BAR in the firmware's setup",
            ));
        }
        if permission == self.host_permission { Ok(()) } else { self.map_on_host(permission) }
    }

    fn map_on_host(&mut self, permission: Permission) -> Result<()> {
        let protection = permission.bits([PROT_NONE, PROT_READ, PROT_WRITE]);
        let file = self.own_handle.file()?;
        self.range.map(Some(file), protection).map_err(|error| self.explain(error))?;
        self.host_permission = permission;
        Ok(())
    }

    fn explain(&self, error: CallError) -> Error {
        explain(error.into(), &self.memory.vm, self.memory.kind, self.range.size)
    }

    fn revoke_all(&mut self) -> Result<(), CallError> {
        while let Some((handle, _)) = self.grants.last() {
            handle.unmap(&self.range)?;
            self.grants.pop();
        }
        Ok(())
    }
}

impl Drop for Reserved {
    /// If the driver does not confirm that a GPU has lost its access, the addresses are never used again.
    fn drop(&mut self) {
        let mut mappings = std::mem::take(&mut self.mappings);
        mappings.retain(|_, mapped| mapped.revoke_all().is_err());
        if mappings.is_empty() {
            self.driver.table.remove(self.address());
        } else {
            std::mem::forget(mappings);
            self.range.leak();
        }
    }
}

//! Every allocation by address: which GPUs map it, and what to call it when a fault lands nearby.

use std::collections::BTreeMap;
use std::sync::Arc;

use aqlrt_loader::Exports;
use kfd_sys::{CallError, Kfd, PAGE_SIZE};

use super::{Reservation, Vm};

/// Larger than the structures that tripwires stand in for.
const TRIPWIRE_SIZE: u64 = 1 << 20;

/// What an allocation is for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Purpose {
    /// One buffer of this many bytes.
    Buffer(u64),
    /// Many small buffers.
    Pool,
    /// The runtime's own, such as "a queue's ring".
    Internal(&'static str),
}

pub(super) struct Record {
    pub handle: u64,
    pub size: u64,
    pub purpose: Purpose,
    /// Whether every open GPU maps it, those opened later too.
    pub everywhere: bool,
    pub mapped_on: Vec<u32>,
}

impl Record {
    pub fn map_on(&mut self, kfd: &Kfd, gpu_id: u32) -> Result<(), CallError> {
        if !self.mapped_on.contains(&gpu_id) {
            kfd.map(self.handle, gpu_id)?;
            self.mapped_on.push(gpu_id);
        }
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct Registry {
    pub(super) gpus: Vec<u32>,
    pub(super) records: BTreeMap<u64, Record>,
    /// Ranges that the driver may use until the process exits.
    pub permanent: Vec<Reservation>,
    /// The loaded code by base address.
    pub code: BTreeMap<u64, Arc<Exports>>,
    /// Unmapped ranges whose address was handed out in place of something, and what touching each means.
    tripwires: BTreeMap<u64, Tripwire>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tripwire {
    /// The trap handler reports through a fault, where the driver has no queue exceptions.
    Trap,
    /// A kernel used a service that the runtime lacks.
    Service(&'static str),
}

impl Registry {
    pub(super) fn add_gpu(&mut self, kfd: &Kfd, gpu_id: u32) -> Result<(), CallError> {
        for record in self.records.values_mut().filter(|record| record.everywhere) {
            record.map_on(kfd, gpu_id)?;
        }
        self.gpus.push(gpu_id);
        Ok(())
    }

    /// Whether any of these addresses is an allocation's.
    pub(super) fn overlaps(&self, address: u64, size: u64) -> bool {
        let below = self.records.range(..address + size).next_back();
        below.is_some_and(|(start, record)| start + record.size > address)
    }

    /// Addresses that are free on the CPU and on every GPU.
    pub(super) fn reserve(
        &mut self,
        kfd: &Kfd,
        size: u64,
        mut alignment: u64,
    ) -> Result<Reservation, CallError> {
        loop {
            let range = Reservation::new(kfd.os(), size, alignment)?;
            if !self.overlaps(range.address, size) {
                return Ok(range);
            }
            // The program has unmapped memory that is still locked in place. Ever longer ranges soon fill the gap.
            self.permanent.push(range);
            alignment *= 2;
        }
    }

    /// The address of an unmapped range whose page faults are reported as `meaning`.
    pub fn tripwire(&mut self, vm: &Vm, meaning: Tripwire) -> Result<u64, CallError> {
        if let Some((address, _)) = self.tripwires.iter().find(|(_, known)| **known == meaning) {
            return Ok(*address);
        }
        let range = self.reserve(&vm.driver.kfd, TRIPWIRE_SIZE, PAGE_SIZE)?;
        let address = range.address;
        self.permanent.push(range);
        self.tripwires.insert(address, meaning);
        Ok(address)
    }

    pub fn tripped(&self, page: u64) -> Option<Tripwire> {
        let (start, meaning) = self.tripwires.range(..=page).next_back()?;
        (page - start < TRIPWIRE_SIZE).then_some(*meaning)
    }

    /// The name of the kernel whose descriptor is at `kernel_object`.
    pub fn kernel_name(&self, kernel_object: u64) -> Option<String> {
        let (base, exports) = self.code.range(..=kernel_object).next_back()?;
        let kernel =
            exports.kernels().iter().find(|kernel| kernel.descriptor_offset() == kernel_object - base)?;
        Some(crate::module::display_name(kernel))
    }

    /// Where a faulting page lies, for a message.
    pub fn locate(&self, page: u64) -> String {
        const NEARBY: u64 = 1 << 30;
        if page < 16 * PAGE_SIZE {
            return "through a null pointer".into();
        }
        let below = self.records.range(..=page).next_back().map(|(start, record)| {
            let pages = (page + PAGE_SIZE).saturating_sub(start + record.size) / PAGE_SIZE;
            (pages, "after", record)
        });
        let above = self
            .records
            .range(page + 1..)
            .next()
            .map(|(start, record)| ((start - page) / PAGE_SIZE, "before", record));
        let nearest = below.into_iter().chain(above).min_by_key(|(pages, ..)| *pages);
        let Some((pages, side, record)) = nearest.filter(|(pages, ..)| pages * PAGE_SIZE <= NEARBY) else {
            return "far from any allocation".into();
        };
        let what = match record.purpose {
            Purpose::Buffer(bytes) => format!("a {bytes}-byte buffer"),
            Purpose::Pool => "a pool of small buffers".into(),
            Purpose::Internal(what) => what.into(),
        };
        match pages {
            0 => format!("inside {what} that this GPU may not use so"),
            1 => format!("in the page {side} {what}"),
            _ => format!("{pages} pages {side} {what}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_located_by_the_nearest_allocation() {
        let mut registry = Registry::default();
        for (start, purpose) in [(0x10_0000, Purpose::Buffer(4000)), (0x20_0000, Purpose::Pool)] {
            let record = Record { handle: 0, size: 4096, purpose, everywhere: false, mapped_on: Vec::new() };
            registry.records.insert(start, record);
        }
        assert_eq!(registry.locate(0), "through a null pointer");
        assert_eq!(registry.locate(0x10_1000), "in the page after a 4000-byte buffer");
        assert_eq!(registry.locate(0x10_3000), "3 pages after a 4000-byte buffer");
        assert_eq!(registry.locate(0x1F_F000), "in the page before a pool of small buffers");
        assert_eq!(registry.locate(1 << 40), "far from any allocation");
    }
}

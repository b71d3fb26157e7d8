//! What lies at each address: which are taken, and what to call them when a fault lands nearby.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use aqlrt_loader::{Exports, demangle};
use kfd_sys::{HUGE_PAGE_SIZE, Kfd, PAGE_SIZE};

use super::{AddressMap, AddressRange, Addressed, CodeFile, Driver};
use crate::base::Result;
use crate::base::sync::Lock;

/// Larger than the structures that tripwires stand in for.
const TRIPWIRE_SIZE: u64 = 1 << 20;

/// What some addresses are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// One buffer of this many bytes.
    Buffer(u64),
    /// Many small buffers.
    Pool,
    /// Addresses into which memory is mapped piece by piece.
    Reservation,
    /// The runtime's own, such as "a queue's ring".
    Internal(&'static str),
    Tripwire(Tripwire),
}

/// What it means to touch an unmapped range whose address was handed out in place of something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tripwire {
    /// The trap handler reports through a fault, where the driver has no queue exceptions.
    Trap,
    /// A kernel used a service that the runtime lacks.
    Service(&'static str),
}

/// An allocation in a GPU's memory. Small buffers share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct VramRange {
    /// The index of the GPU.
    pub gpu: usize,
    /// Where it starts.
    pub address: u64,
    /// Its bytes.
    pub size: u64,
}

struct Described<T> {
    start: u64,
    size: u64,
    what: T,
}

impl<T> Addressed for Described<T> {
    fn start(&self) -> u64 {
        self.start
    }

    fn span(&self) -> u64 {
        self.size
    }
}

#[derive(Default)]
pub(crate) struct AddressTable(Lock<Contents>);

#[derive(Default)]
struct Contents {
    records: AddressMap<Described<Purpose>>,
    /// Which of those are users' VRAM, by the index of its GPU.
    vram: AddressMap<Described<usize>>,
    /// The loaded code, which lies inside allocations.
    code: AddressMap<Described<Arc<Exports>>>,
    tripwires: Vec<(Tripwire, u64)>,
    /// Ranges that the driver may use until the process exits.
    permanent: Vec<AddressRange>,
    /// Whether some records may be of addresses that the program holds, and not the runtime.
    has_borrowed: bool,
}

impl Contents {
    fn reserve(&mut self, kfd: &Kfd, size: u64, mut alignment: u64, what: Purpose) -> Result<AddressRange> {
        loop {
            let range = AddressRange::new(kfd.os(), size, alignment)?;
            if !(self.has_borrowed && self.records.overlaps(range.address, size)) {
                self.records.insert(Described { start: range.address, size, what });
                return Ok(range);
            }
            // The program has unmapped memory that is still locked in place. Ever longer ranges soon fill the gap.
            self.permanent.push(range);
            alignment *= 2;
        }
    }
}

impl AddressTable {
    /// Takes addresses that are free on the CPU and on every GPU.
    pub(super) fn reserve(
        &self,
        kfd: &Kfd,
        size: u64,
        alignment: u64,
        what: Purpose,
    ) -> Result<AddressRange> {
        self.0.lock().reserve(kfd, size, alignment, what)
    }

    /// Takes addresses for a reservation, at the wanted one if they are free there.
    pub(super) fn reserve_bare(
        &self,
        kfd: &Kfd,
        size: u64,
        alignment: u64,
        wanted: Option<u64>,
    ) -> Result<AddressRange> {
        let (mut contents, what) = (self.0.lock(), Purpose::Reservation);
        let range = wanted.and_then(|address| AddressRange::at(kfd.os(), address, size));
        match range.filter(|range| !contents.records.overlaps(range.address, size)) {
            Some(range) => {
                contents.records.insert(Described { start: range.address, size, what });
                Ok(range)
            }
            None => contents.reserve(kfd, size, alignment, what),
        }
    }

    /// Takes addresses that the program itself holds, unless an allocation has some of them.
    pub(super) fn borrow(&self, kfd: &Kfd, start: u64, size: u64) -> Option<AddressRange> {
        let mut contents = self.0.lock();
        (!contents.records.overlaps(start, size)).then(|| {
            contents.has_borrowed = true;
            contents.records.insert(Described { start, size, what: Purpose::Buffer(size) });
            AddressRange::borrowed(kfd.os(), start, size)
        })
    }

    /// Takes the lowest addresses within a range that no allocation has, and gives the first, if there are enough in a row.
    pub(super) fn reserve_within(&self, outer: &AddressRange, size: u64, what: Purpose) -> Option<u64> {
        let mut contents = self.0.lock();
        let (mut start, end) = (outer.address, outer.address + outer.size);
        let inside = contents.records.iter().filter(|record| (start..end).contains(&record.start));
        let mut taken: Vec<_> = inside.map(|record| (record.start, record.size)).collect();
        taken.sort_unstable();
        // An unmapped page follows each.
        for (other, other_size) in taken {
            if start + size < other {
                break;
            }
            start = (other + other_size + PAGE_SIZE).next_multiple_of(HUGE_PAGE_SIZE);
        }
        (start + size <= end).then(|| {
            contents.records.insert(Described { start, size, what });
            start
        })
    }

    pub(super) fn remove(&self, start: u64) {
        let mut contents = self.0.lock();
        contents.records.remove_if(start, |_| true);
        contents.vram.remove_if(start, |_| true);
    }

    pub(super) fn set_vram_of(&self, start: u64, gpu: usize) {
        let mut contents = self.0.lock();
        if let Some(size) = contents.records.get_mut(start).map(|record| record.size) {
            contents.vram.insert(Described { start, size, what: gpu });
        }
    }

    pub fn vram_at(&self, address: u64) -> Option<VramRange> {
        let mut contents = self.0.lock();
        contents.vram.get_mut(address).map(|each| VramRange {
            gpu: each.what,
            address: each.start,
            size: each.size,
        })
    }

    /// Keeps a range for as long as the driver is open.
    pub(super) fn keep(&self, range: AddressRange) {
        self.0.lock().permanent.push(range);
    }

    pub fn set_purpose(&self, start: u64, purpose: Purpose) {
        if let Some(record) = self.0.lock().records.get_mut(start) {
            record.what = purpose;
        }
    }

    /// The address of an unmapped range whose page faults are reported as `meaning`.
    pub fn tripwire(&self, kfd: &Kfd, meaning: Tripwire) -> Result<u64> {
        let mut contents = self.0.lock();
        if let Some(&(_, address)) = contents.tripwires.iter().find(|(known, _)| *known == meaning) {
            return Ok(address);
        }
        let range = contents.reserve(kfd, TRIPWIRE_SIZE, PAGE_SIZE, Purpose::Tripwire(meaning))?;
        let address = range.address;
        contents.permanent.push(range);
        contents.tripwires.push((meaning, address));
        Ok(address)
    }

    pub fn purpose_at(&self, address: u64) -> Option<Purpose> {
        self.0.lock().records.get_mut(address).map(|record| record.what)
    }

    /// Lets messages name the kernels of code that stays loaded.
    pub fn add_code(&self, start: u64, size: u64, exports: Arc<Exports>) {
        self.0.lock().code.insert(Described { start, size, what: exports });
    }

    /// The name of the kernel whose descriptor is at `kernel_object`.
    pub fn kernel_name(&self, kernel_object: u64) -> Option<String> {
        let mut contents = self.0.lock();
        let code = contents.code.get_mut(kernel_object)?;
        let offset = kernel_object - code.start;
        code.what.kernels().iter().find(|kernel| kernel.descriptor_offset() == offset).map(display_name)
    }

    /// Where a faulting page lies, for a message.
    pub fn locate(&self, page: u64) -> String {
        const NEARBY: u64 = 1 << 30;
        if page < 16 * PAGE_SIZE {
            return "through a null pointer".into();
        }
        let distance = |&Described { start, size, what }: &Described<Purpose>| match start <= page {
            true => (page.saturating_add(PAGE_SIZE).saturating_sub(start + size) / PAGE_SIZE, "after", what),
            false => ((start - page) / PAGE_SIZE, "before", what),
        };
        // At equal distances an overrun is the likelier.
        let nearest =
            self.0.lock().records.iter().map(distance).min_by_key(|&(pages, side, _)| (pages, side));
        let (pages, side, what) = match nearest.filter(|(pages, ..)| pages * PAGE_SIZE <= NEARBY) {
            Some((pages, side, Purpose::Buffer(bytes))) => (pages, side, format!("a {bytes}-byte buffer")),
            Some((pages, side, Purpose::Pool)) => (pages, side, "a pool of small buffers".into()),
            Some((0, _, Purpose::Reservation)) => {
                return "in reserved addresses where this GPU has no memory mapped, or lacks this kind of access".into();
            }
            Some((pages, side, Purpose::Reservation)) => (pages, side, "reserved addresses".into()),
            Some((pages, side, Purpose::Internal(what))) => (pages, side, what.into()),
            Some((.., Purpose::Tripwire(_))) | None => return "far from any allocation".into(),
        };
        match pages {
            0 => format!("inside {what}, which this GPU has no permission to access in this way"),
            1 => format!("in the page {side} {what}"),
            _ => format!("{pages} pages {side} {what}"),
        }
    }
}

/// Lets messages name the kernels of some code, and debuggers find it, until it is dropped.
pub(crate) struct KernelNames {
    driver: Arc<Driver>,
    code: Range<u64>,
    files: Vec<CodeFile>,
    /// The files' keys in the list of loaded code, once they are there.
    listed: OnceLock<Vec<u64>>,
}

impl KernelNames {
    pub fn new(driver: &Arc<Driver>, code: Range<u64>, exports: Arc<Exports>, files: Vec<CodeFile>) -> Self {
        driver.table.add_code(code.start, code.end - code.start, exports);
        Self { driver: Arc::clone(driver), code, files, listed: OnceLock::new() }
    }

    /// The files of which the runtime has a copy, each with what is added to its addresses within the code.
    pub fn own_files(&self) -> impl Iterator<Item = (&[u8], u64)> {
        self.files
            .iter()
            .filter_map(|file| Some((file.bytes.as_deref()?, file.load_offset.wrapping_sub(self.code.start))))
    }

    /// The code must be on the GPU by now, since a debugger writes its breakpoints into it.
    pub fn show_to_debuggers(&self) {
        self.listed.get_or_init(|| {
            self.files.iter().map(|file| self.driver.code_list.add(file, &self.code)).collect()
        });
    }
}

impl Drop for KernelNames {
    fn drop(&mut self) {
        self.listed.take().into_iter().flatten().for_each(|key| self.driver.code_list.remove(key));
        self.driver.table.0.lock().code.remove_if(self.code.start, |_| true);
    }
}

/// The name that a programmer knows a kernel by.
pub(crate) fn display_name(kernel: &aqlrt_loader::Kernel) -> String {
    demangle(kernel.name()).unwrap_or_else(|| kernel.name().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_within_a_range_are_taken_from_the_bottom_and_gaps_are_reused() {
        const MIB: u64 = 1 << 20;
        let (table, os) = (AddressTable::default(), Arc::new(kfd_sys::Linux) as _);
        let outer = AddressRange::new(&os, 16 * MIB, HUGE_PAGE_SIZE).unwrap();
        let take =
            |mib| table.reserve_within(&outer, mib * MIB, Purpose::Pool).map(|at| (at - outer.address) / MIB);
        assert_eq!([3, 2, 5, 3, 1].map(take), [Some(0), Some(4), Some(8), None, Some(14)]);
        table.remove(outer.address + 4 * MIB);
        assert_eq!([4, 3].map(take), [None, Some(4)]);
    }

    #[test]
    fn a_page_is_located_by_the_nearest_allocation() {
        let table = AddressTable::default();
        for (start, what) in [(0x10_0000, Purpose::Buffer(4000)), (0x20_0000, Purpose::Pool)] {
            table.0.lock().records.insert(Described { start, size: 4096, what });
        }
        assert_eq!(table.locate(0), "through a null pointer");
        assert_eq!(table.locate(0x10_1000), "in the page after a 4000-byte buffer");
        assert_eq!(table.locate(0x10_3000), "3 pages after a 4000-byte buffer");
        assert_eq!(table.locate(0x1F_F000), "in the page before a pool of small buffers");
        assert_eq!(table.locate(1 << 40), "far from any allocation");
        assert_eq!(table.locate(PAGE_SIZE.wrapping_neg()), "far from any allocation");
    }
}

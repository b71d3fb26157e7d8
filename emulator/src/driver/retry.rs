//! Page faults that are served, after which the access is tried again: `svm_range_restore_pages`.

use std::ops::Range;
use std::sync::atomic::Ordering;

use crate::hardware::{Device, Hardware};
use crate::memory::Fault;

/// How much around a fault is mapped: the default unit of migration.
const UNIT: u64 = 2 << 20;
/// Linux gives SVM no page of a device's file, which these stand for.
const BUFFER_FILES: &str = "/memfd:aqlrt-";

/// The process's mapping that has an address, if the CPU may read it.
fn cpu_mapping(address: u64) -> Option<Range<u64>> {
    let listing = std::fs::read_to_string("/proc/thread-self/maps").ok()?;
    listing.lines().find_map(|line| {
        let (start, rest) = line.split_once('-')?;
        let (end, permissions) = rest.split_once(' ')?;
        let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        (range.contains(&address) && permissions.starts_with('r') && !line.contains(BUFFER_FILES))
            .then_some(range)
    })
}

impl Hardware {
    pub fn retries_faults(&self) -> bool {
        self.xnack.load(Ordering::Relaxed)
    }

    /// The process's mapping around an address, if a fault there may be served.
    pub fn pages_on_demand(&self, address: u64) -> Option<Range<u64>> {
        self.retries_faults().then(|| cpu_mapping(address)).flatten()
    }

    /// Maps the process's pages around a fault, and says whether the access is now allowed. The caller holds no lock
    /// on a page table.
    pub fn serve_fault(&self, device: &Device, fault: Fault) -> bool {
        let Some(mapping) = self.pages_on_demand(fault.address) else { return false };
        let first = fault.address & !(UNIT - 1);
        let mut window = mapping.start.max(first)..mapping.end.min(first + UNIT);
        for each in &self.devices {
            for buffer in each.pages.read().within(window.clone()).filter(|mapping| mapping.handle != 0) {
                match (buffer.end() <= fault.address, buffer.address > fault.address) {
                    (true, _) => window.start = window.start.max(buffer.end()),
                    (_, true) => window.end = window.end.min(buffer.address),
                    _ => return false,
                }
            }
        }
        self.map_on_demand(device, window);
        let is_served =
            device.pages.read().span(fault.address).is_ok_and(|span| span.writable || !fault.is_store);
        self.report.count(|counters| counters.served_faults += u64::from(is_served));
        is_served
    }
}

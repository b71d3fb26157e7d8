//! Shared virtual memory, by which GPUs use the process's own pages at the CPU's address: `kfd_svm.c`.
//!
//! With XNACK off, ranges are mapped when they are set up. With it on, most are mapped at their first fault. Their
//! pages never leave the host.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use kfd_sys::ioctl::*;
use kfd_sys::{Errno, PAGE_SIZE};

use super::{Driver, check};
use crate::hardware::{Device, Hardware};
use crate::memory::{Caller, HostMemory, Mapping, is_readable};

/// The ranges, by their first address. They do not overlap.
#[derive(Default)]
pub(crate) struct SharedRanges(BTreeMap<u64, SharedRange>);

#[derive(Clone)]
struct SharedRange {
    end: u64,
    preferred: u32,
    prefetched: u32,
    flags: u32,
    granularity: u32,
    /// These three have a bit for each GPU.
    access: u64,
    access_in_place: u64,
    /// A GPU that loses its access keeps its mapping.
    mapped: u64,
    /// Nothing until a GPU maps it.
    memory: Option<(Arc<HostMemory>, AllocFlags)>,
}

impl SharedRange {
    /// `svm_range_new` and `svm_range_set_default_attributes`.
    fn new(end: u64, retries_faults: bool) -> Self {
        Self {
            end,
            preferred: KFD_IOCTL_SVM_LOCATION_UNDEFINED,
            prefetched: KFD_IOCTL_SVM_LOCATION_UNDEFINED,
            flags: KFD_IOCTL_SVM_FLAG_HOST_ACCESS | KFD_IOCTL_SVM_FLAG_COHERENT,
            granularity: 9,
            access: if retries_faults { u64::MAX } else { 0 },
            access_in_place: 0,
            mapped: 0,
            memory: None,
        }
    }

    /// `svm_range_apply_attrs`. `gpu` has the bit of the GPU that the attribute names.
    fn apply(&mut self, kfd_ioctl_svm_attribute { r#type, value }: kfd_ioctl_svm_attribute, gpu: u64) {
        match r#type {
            KFD_IOCTL_SVM_ATTR_PREFERRED_LOC => self.preferred = value,
            KFD_IOCTL_SVM_ATTR_PREFETCH_LOC => self.prefetched = value,
            KFD_IOCTL_SVM_ATTR_SET_FLAGS => self.flags |= value,
            KFD_IOCTL_SVM_ATTR_CLR_FLAGS => self.flags &= !value,
            KFD_IOCTL_SVM_ATTR_GRANULARITY => self.granularity = value.min(0x3F),
            _ => {
                let only_for = |kind| if r#type == kind { gpu } else { 0 };
                self.access = self.access & !gpu | only_for(KFD_IOCTL_SVM_ATTR_ACCESS);
                self.access_in_place =
                    self.access_in_place & !gpu | only_for(KFD_IOCTL_SVM_ATTR_ACCESS_IN_PLACE);
            }
        }
    }

    /// `svm_range_validate_and_map`: the GPUs that map it without waiting for a fault.
    fn mapped_in_advance(&self, hardware: &Hardware) -> u64 {
        let prefetched = hardware.devices.iter().filter(|device| device.gpu_id == self.prefetched);
        match hardware.retries_faults() && self.flags & KFD_IOCTL_SVM_FLAG_GPU_ALWAYS_MAPPED == 0 {
            true => {
                self.access_in_place | self.access & prefetched.map(|device| 1 << device.index).sum::<u64>()
            }
            false => self.access_in_place | self.access,
        }
    }

    /// Takes the pages anew, if any GPU maps them.
    fn borrow_pages(&mut self, start: u64) -> Result<(), Errno> {
        self.memory = None;
        if self.mapped != 0 {
            let (memory, is_writable) = HostMemory::of_process(start, self.end - start)?;
            self.memory = Some((Arc::new(memory), self.buffer_flags(is_writable)));
        }
        Ok(())
    }

    /// The flags of a buffer that `svm_range_get_pte_flags` would map alike.
    fn buffer_flags(&self, is_writable: bool) -> AllocFlags {
        let has = |flag| self.flags & flag != 0;
        let mut flags = AllocFlags::USERPTR;
        flags.set(AllocFlags::WRITABLE, is_writable && !has(KFD_IOCTL_SVM_FLAG_GPU_RO));
        flags.set(AllocFlags::EXECUTABLE, has(KFD_IOCTL_SVM_FLAG_GPU_EXEC));
        flags.set(AllocFlags::COHERENT, has(KFD_IOCTL_SVM_FLAG_COHERENT));
        flags.set(AllocFlags::EXT_COHERENT, has(KFD_IOCTL_SVM_FLAG_EXT_COHERENT));
        flags
    }
}

impl SharedRanges {
    fn overlapping(&self, Range { start, end }: Range<u64>) -> impl Iterator<Item = (u64, &SharedRange)> {
        let first = self.0.range(..=start).next_back().map_or(start, |(&first, _)| first);
        self.0
            .range(first..end.max(first))
            .filter(move |(_, range)| range.end > start)
            .map(|(&at, range)| (at, range))
    }

    /// Takes out the parts that lie within some addresses, and leaves the rest.
    fn cut_out(&mut self, within: Range<u64>) -> Vec<(u64, SharedRange)> {
        for address in [within.start, within.end] {
            let straddling = self.0.range_mut(..address).next_back().filter(|(_, range)| range.end > address);
            if let Some((&start, lower)) = straddling {
                let mut upper = lower.clone();
                lower.end = address;
                if let (Some((below, _)), Some((above, _))) = (&mut lower.memory, &mut upper.memory) {
                    (*below, *above) = below.split_at(address - start).map(Arc::new).into();
                }
                self.0.insert(address, upper);
            }
        }
        self.0.extract_if(within, |_, _| true).collect()
    }

    /// `kfd_queue_buffer_svm_get`: whether some addresses stay mapped on a GPU whatever the CPU does.
    pub fn are_always_mapped(&self, addresses: Range<u64>, device: &Device) -> bool {
        let mut next = addresses.start;
        self.overlapping(addresses.clone()).all(|(start, range)| {
            let is_usable = (range.access | range.access_in_place) >> device.index & 1 != 0;
            start <= std::mem::replace(&mut next, range.end)
                && is_usable
                && range.flags & KFD_IOCTL_SVM_FLAG_GPU_ALWAYS_MAPPED != 0
        }) && next >= addresses.end
    }
}

impl Driver {
    /// `kfd_ioctl_svm`. The attributes follow the struct, at `list`.
    pub(super) fn svm(&self, args: &kfd_ioctl_svm_args, list: u64, caller: Caller) -> Result<(), Errno> {
        check(self.kernel.has_svm, Errno::EPERM)?;
        let kfd_ioctl_svm_args { start_addr: start, size, op, nattr } = *args;
        check(start != 0 && size != 0 && (start | size).is_multiple_of(PAGE_SIZE), Errno::EINVAL)?;
        let addresses = start..start.checked_add(size).ok_or(Errno::EOVERFLOW)?;
        let mut attributes: Vec<kfd_ioctl_svm_attribute> = caller.read_array(list, nattr)?;
        let is_setting = op == KFD_IOCTL_SVM_OP_SET_ATTR;
        check(is_setting || op == KFD_IOCTL_SVM_OP_GET_ATTR, Errno::EINVAL)?;
        let gpus = attributes.iter().map(|&each| self.gpu_named_by(each, is_setting));
        let gpus: Vec<_> = gpus.collect::<Result<_, _>>()?;
        self.hardware.report.record("svm", || {
            let types: Vec<_> = attributes.iter().map(|each| [each.r#type, each.value]).collect();
            serde_json::json!({"operation": op, "attributes": types})
        });

        let mut process = self.process.lock();
        let mut ranges = self.hardware.shared_ranges.lock();
        // `svm_range_is_valid`.
        check(caller.has_mapped(start, size), Errno::EFAULT)?;
        check(!self.has_buffer_within(addresses.clone()), Errno::EADDRINUSE)?;
        if !is_setting {
            answer(&ranges, addresses, attributes.iter_mut().zip(gpus), self.hardware.retries_faults());
            return caller.write(list, &attributes);
        }
        for device in
            self.usable_devices().filter(|device| gpus.iter().any(|gpu| gpu >> device.index & 1 != 0))
        {
            process.bind(device, Errno::EINVAL)?;
        }
        self.hardware.change_shared(&mut ranges, addresses.clone(), |ranges, pieces| {
            let mut result = Ok(());
            for (start, mut range) in fill_gaps(pieces, addresses, self.hardware.retries_faults()) {
                attributes.iter().zip(&gpus).for_each(|(&attribute, &gpu)| range.apply(attribute, gpu));
                range.mapped |= range.mapped_in_advance(&self.hardware);
                result = result.and(range.borrow_pages(start));
                ranges.0.insert(start, range);
            }
            result
        })
    }

    /// `svm_range_check_attr`: the bit of the GPU that an attribute names, or 0 if it names none.
    fn gpu_named_by(&self, attribute: kfd_ioctl_svm_attribute, is_setting: bool) -> Result<u64, Errno> {
        match (attribute.r#type, attribute.value) {
            (KFD_IOCTL_SVM_ATTR_PREFERRED_LOC | KFD_IOCTL_SVM_ATTR_PREFETCH_LOC, _) if !is_setting => Ok(0),
            (KFD_IOCTL_SVM_ATTR_PREFERRED_LOC, KFD_IOCTL_SVM_LOCATION_UNDEFINED)
            | (..=KFD_IOCTL_SVM_ATTR_PREFETCH_LOC, KFD_IOCTL_SVM_LOCATION_SYSMEM)
            | (KFD_IOCTL_SVM_ATTR_SET_FLAGS..=KFD_IOCTL_SVM_ATTR_GRANULARITY, _) => Ok(0),
            (..=KFD_IOCTL_SVM_ATTR_NO_ACCESS, gpu_id) => Ok(1 << self.device(gpu_id)?.index),
            _ => Err(Errno::EINVAL),
        }
    }

    /// `svm_range_check_vm`.
    pub(super) fn has_buffer_within(&self, addresses: Range<u64>) -> bool {
        let is_buffer = |mapping: &Mapping| mapping.handle != 0;
        self.hardware
            .devices
            .iter()
            .any(|device| device.pages.read().within(addresses.clone()).any(is_buffer))
    }

    /// `svm_range_unmap_from_cpu`: ends the ranges whose pages the CPU no longer has.
    pub fn end_sharing(&self, address: u64, length: u64) {
        let addresses =
            address..address.saturating_add(length).saturating_add(PAGE_SIZE - 1) & !(PAGE_SIZE - 1);
        let mut ranges = self.hardware.shared_ranges.lock();
        if address.is_multiple_of(PAGE_SIZE) && ranges.overlapping(addresses.clone()).next().is_some() {
            self.hardware.change_shared(&mut ranges, addresses, |_, _| ());
        }
    }

    /// A buffer cannot have the addresses of a range.
    pub(super) fn check_unshared(&self, address: u64, bytes: u64) -> Result<(), Errno> {
        let ranges = self.hardware.shared_ranges.lock();
        let overlaps = ranges.overlapping(address..address.saturating_add(bytes));
        // libc's allocator unmaps memory unseen. Pages that cannot be read have gone that way.
        let starts: Vec<_> = overlaps.map(|(start, _)| start.max(address)).collect();
        drop(ranges);
        check(!starts.iter().any(|&start| is_readable(start, 1)), Errno::EADDRINUSE)?;
        self.end_sharing(address, bytes);
        Ok(())
    }
}

impl Hardware {
    /// Takes the ranges within some addresses out for `change`, which may put others back. The GPUs stand still
    /// meanwhile, as the driver's eviction makes them.
    fn change_shared<T>(
        &self,
        ranges: &mut SharedRanges,
        addresses: Range<u64>,
        change: impl FnOnce(&mut SharedRanges, Vec<(u64, SharedRange)>) -> T,
    ) -> T {
        let mut tables: Vec<_> = self.devices.iter().map(|device| device.pages.write()).collect();
        let (mut affected, mut bytes_before) = (addresses.clone(), 0);
        for (start, range) in ranges.overlapping(addresses.clone()) {
            affected = affected.start.min(start)..affected.end.max(range.end);
            bytes_before += range.end - start;
            for (device, table) in self.devices.iter().zip(&mut tables) {
                if range.memory.is_some() && range.mapped >> device.index & 1 != 0 {
                    self.unmap(device, table, start);
                }
            }
        }
        let pieces = ranges.cut_out(addresses);
        let result = change(ranges, pieces);
        let mut bytes_after = 0;
        for (address, range) in ranges.overlapping(affected) {
            bytes_after += range.end - address;
            let Some((memory, flags)) = &range.memory else { continue };
            for (device, table) in self.devices.iter().zip(&mut tables) {
                if range.mapped >> device.index & 1 != 0 {
                    table.insert(device.mapping(device, address, *flags, Arc::clone(memory)));
                }
            }
        }
        self.report
            .count(|counters| counters.shared_bytes = counters.shared_bytes + bytes_after - bytes_before);
        result
    }

    /// Maps some addresses on a GPU that has faulted there, wherever it has access.
    pub(super) fn map_on_demand(&self, device: &Device, window: Range<u64>) {
        self.change_shared(&mut self.shared_ranges.lock(), window.clone(), |ranges, pieces| {
            for (start, mut range) in fill_gaps(pieces, window, true) {
                range.mapped |= (range.access | range.access_in_place) & 1 << device.index;
                _ = range.borrow_pages(start);
                ranges.0.insert(start, range);
            }
        });
    }
}

/// The pieces in order, with new ranges where some addresses have none.
fn fill_gaps(
    pieces: Vec<(u64, SharedRange)>,
    addresses: Range<u64>,
    retries_faults: bool,
) -> Vec<(u64, SharedRange)> {
    let (mut all, mut next) = (Vec::new(), addresses.start);
    for (start, range) in pieces {
        all.extend((next < start).then(|| (next, SharedRange::new(start, retries_faults))));
        next = range.end;
        all.push((start, range));
    }
    all.extend((next < addresses.end).then(|| (next, SharedRange::new(addresses.end, retries_faults))));
    all
}

/// `svm_range_get_attr`: what all the ranges within some addresses agree on. Each question comes with its GPU's bit.
fn answer<'a>(
    ranges: &SharedRanges,
    addresses: Range<u64>,
    questions: impl Iterator<Item = (&'a mut kfd_ioctl_svm_attribute, u64)>,
    retries_faults: bool,
) {
    let unregistered = SharedRange::new(addresses.end, retries_faults);
    let mut found: Vec<_> = ranges.overlapping(addresses).map(|(_, range)| range).collect();
    found.extend(found.is_empty().then_some(&unregistered));
    let common =
        |field: fn(&SharedRange) -> u32| match found.iter().all(|range| field(range) == field(found[0])) {
            true => field(found[0]),
            false => KFD_IOCTL_SVM_LOCATION_UNDEFINED,
        };
    for (question, gpu) in questions {
        let all_have = |field: fn(&SharedRange) -> u64| found.iter().all(|range| field(range) & gpu != 0);
        match question.r#type {
            KFD_IOCTL_SVM_ATTR_PREFERRED_LOC => question.value = common(|range| range.preferred),
            KFD_IOCTL_SVM_ATTR_PREFETCH_LOC => question.value = common(|range| range.prefetched),
            KFD_IOCTL_SVM_ATTR_SET_FLAGS => {
                question.value = found.iter().fold(!0, |set, range| set & range.flags)
            }
            KFD_IOCTL_SVM_ATTR_CLR_FLAGS => {
                question.value = found.iter().fold(!0, |clear, range| clear & !range.flags)
            }
            KFD_IOCTL_SVM_ATTR_GRANULARITY => {
                question.value = found.iter().fold(!0, |least, range| range.granularity.min(least));
            }
            _ if all_have(|range| range.access) => question.r#type = KFD_IOCTL_SVM_ATTR_ACCESS,
            _ if all_have(|range| range.access_in_place) => {
                question.r#type = KFD_IOCTL_SVM_ATTR_ACCESS_IN_PLACE
            }
            _ => question.r#type = KFD_IOCTL_SVM_ATTR_NO_ACCESS,
        }
    }
}

//! Shared virtual memory: HSA's attributes of the program's own pages, in the driver's terms.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Weak};

use aqlrt::Device;
use aqlrt::kfd_sys::PAGE_SIZE;
use aqlrt::kfd_sys::ioctl::*;

use super::copy::run_after;
use super::reserved::Addresses;
use crate::agent::Agent;
use crate::ffi::{Address, Handle, In, Out, given, require};
use crate::runtime::Runtime;
use crate::signal::checked;
use crate::status::{Result, Status};
use crate::sync::Mutex;

const HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG: u64 = 0;
const HSA_AMD_SVM_ATTRIB_READ_ONLY: u64 = 1;
const HSA_AMD_SVM_ATTRIB_HIVE_LOCAL: u64 = 2;
const HSA_AMD_SVM_ATTRIB_MIGRATION_GRANULARITY: u64 = 3;
const HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION: u64 = 4;
const HSA_AMD_SVM_ATTRIB_PREFETCH_LOCATION: u64 = 5;
const HSA_AMD_SVM_ATTRIB_READ_MOSTLY: u64 = 6;
const HSA_AMD_SVM_ATTRIB_GPU_EXEC: u64 = 7;
const HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE: u64 = 0x200;
const HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE_IN_PLACE: u64 = 0x201;
const HSA_AMD_SVM_ATTRIB_AGENT_NO_ACCESS: u64 = 0x202;
const HSA_AMD_SVM_ATTRIB_ACCESS_QUERY: u64 = 0x203;
const HSA_AMD_SVM_GLOBAL_FLAG_FINE_GRAINED: u64 = 0;
const HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED: u64 = 1;
const HSA_AMD_SVM_GLOBAL_FLAG_INDETERMINATE: u64 = 2;
/// As a power of two of pages, this is 1 GiB.
const COARSEST_GRANULARITY: u64 = 18;

/// HSA's kinds of access, each with the driver's.
const ACCESSES: [(u64, u32); 3] = [
    (HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE, KFD_IOCTL_SVM_ATTR_ACCESS),
    (HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE_IN_PLACE, KFD_IOCTL_SVM_ATTR_ACCESS_IN_PLACE),
    (HSA_AMD_SVM_ATTRIB_AGENT_NO_ACCESS, KFD_IOCTL_SVM_ATTR_NO_ACCESS),
];

/// An attribute and its value.
type Pair = [u64; 2];

/// Some pages, and the agent that they are to move to.
type Prefetch = (Range<Address>, Handle);

/// Those that are yet to happen, the oldest first.
#[derive(Default)]
pub struct Prefetches(Mutex<Vec<Weak<Prefetch>>>);

/// The whole pages under some bytes.
struct Pages<'a> {
    device: &'a Device,
    addresses: Range<Address>,
}

impl<'a> Pages<'a> {
    fn new(runtime: &'a Runtime, start: Address, size: u64) -> Result<Self> {
        let end = given(start.checked_add(size).and_then(|end| end.checked_next_multiple_of(PAGE_SIZE)))?;
        Ok(Self { device: runtime.any_device()?, addresses: start - start % PAGE_SIZE..end })
    }

    fn set(&self, attributes: &[[u32; 2]]) -> Result {
        let Range { start, end } = self.addresses;
        // SAFETY: HSA has the program vouch for the pages, and for what it lets GPUs do with them.
        Ok(unsafe { self.device.set_page_attributes(start, end - start, attributes) }?)
    }

    fn ask(&self, attribute: u32, gpu_id: u32) -> Result<[u32; 2]> {
        let Range { start, end } = self.addresses;
        Ok(self.device.page_attributes(start, end - start, &[[attribute, gpu_id]])?[0])
    }

    /// Whether all of them have a flag, or with the other attribute whether none has.
    fn all(&self, attribute: u32, flag: u32) -> Result<bool> {
        Ok(self.ask(attribute, 0)?[1] & flag != 0)
    }

    /// The agent that a location stands for, or 0 if the pages have none in common.
    fn agent_at(&self, runtime: &Runtime, attribute: u32) -> Result<Handle> {
        let [_, location] = self.ask(attribute, 0)?;
        let is_there = |agent: &&Agent| agent.gpu.as_ref().and(agent.node.gpu_id).unwrap_or(0) == location;
        Ok(runtime.agents.iter().find(is_there).map_or(0, |agent| agent.handle))
    }

    /// Where they will be once the prefetches that have been asked for are over.
    fn prefetch_target(&self, runtime: &Runtime) -> Result<Handle> {
        let pending: Vec<_> = runtime.memory.prefetches.0.lock().iter().filter_map(Weak::upgrade).collect();
        let (Range { start, end }, mut target) =
            (self.addresses.clone(), self.agent_at(runtime, KFD_IOCTL_SVM_ATTR_PREFETCH_LOC)?);
        for (range, agent) in pending.iter().map(|each| &**each) {
            if range.start <= start && end <= range.end {
                target = *agent;
            } else if range.start < end && start < range.end && *agent != target {
                target = 0;
            }
        }
        Ok(target)
    }

    fn answer(&self, runtime: &Runtime, [attribute, value]: Pair) -> Result<Pair> {
        let has = |flag| self.all(KFD_IOCTL_SVM_ATTR_SET_FLAGS, flag);
        let answer = match attribute {
            HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG if has(KFD_IOCTL_SVM_FLAG_COHERENT)? => {
                HSA_AMD_SVM_GLOBAL_FLAG_FINE_GRAINED
            }
            HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG => {
                match self.all(KFD_IOCTL_SVM_ATTR_CLR_FLAGS, KFD_IOCTL_SVM_FLAG_COHERENT)? {
                    true => HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED,
                    false => HSA_AMD_SVM_GLOBAL_FLAG_INDETERMINATE,
                }
            }
            HSA_AMD_SVM_ATTRIB_MIGRATION_GRANULARITY => {
                self.ask(KFD_IOCTL_SVM_ATTR_GRANULARITY, 0)?[1].into()
            }
            HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION => {
                self.agent_at(runtime, KFD_IOCTL_SVM_ATTR_PREFERRED_LOC)?
            }
            HSA_AMD_SVM_ATTRIB_PREFETCH_LOCATION => self.prefetch_target(runtime)?,
            HSA_AMD_SVM_ATTRIB_ACCESS_QUERY => {
                let found = match location_of(runtime, value)? {
                    KFD_IOCTL_SVM_LOCATION_SYSMEM if has(KFD_IOCTL_SVM_FLAG_HOST_ACCESS)? => {
                        KFD_IOCTL_SVM_ATTR_ACCESS
                    }
                    KFD_IOCTL_SVM_LOCATION_SYSMEM => KFD_IOCTL_SVM_ATTR_NO_ACCESS,
                    gpu_id => self.ask(KFD_IOCTL_SVM_ATTR_ACCESS, gpu_id)?[0],
                };
                return Ok([given(ACCESSES.iter().find(|(_, kind)| *kind == found))?.0, value]);
            }
            // As in ROCr, true is the driver's bit.
            _ => flag_of(attribute).and_then(|flag| Ok(if has(flag)? { flag.into() } else { 0 }))?,
        };
        Ok([attribute, answer])
    }
}

/// The driver's name for an agent. A GPU is opened, as the driver needs it to be.
fn location_of(runtime: &Runtime, agent: Handle) -> Result<u32> {
    let agent = runtime.agent(agent)?;
    let Some(gpu) = &agent.gpu else { return Ok(KFD_IOCTL_SVM_LOCATION_SYSMEM) };
    gpu.device().and_then(|_| given(agent.node.gpu_id))
}

/// The driver's flag for an attribute that is true or false.
fn flag_of(attribute: u64) -> Result<u32> {
    match attribute {
        HSA_AMD_SVM_ATTRIB_READ_ONLY => Ok(KFD_IOCTL_SVM_FLAG_GPU_RO),
        HSA_AMD_SVM_ATTRIB_HIVE_LOCAL => Ok(KFD_IOCTL_SVM_FLAG_HIVE_LOCAL),
        HSA_AMD_SVM_ATTRIB_READ_MOSTLY => Ok(KFD_IOCTL_SVM_FLAG_GPU_READ_MOSTLY),
        HSA_AMD_SVM_ATTRIB_GPU_EXEC => Ok(KFD_IOCTL_SVM_FLAG_GPU_EXEC),
        _ => Err(Status::INVALID_ARGUMENT),
    }
}

/// The driver's attributes, in the order of ROCr's `Runtime::SetSvmAttrib`.
fn translate(runtime: &Runtime, pairs: &[Pair]) -> Result<Vec<[u32; 2]>> {
    let (mut attributes, mut subjects, [mut cleared, mut set]) = (Vec::new(), BTreeSet::new(), [0; 2]);
    for &[attribute, value] in pairs {
        let mut switch = |flag, is_on| *(if is_on { &mut set } else { &mut cleared }) |= flag;
        let access = ACCESSES.iter().find(|(own, _)| *own == attribute).map(|(_, kind)| *kind);
        match (attribute, access) {
            (_, Some(kind)) => match location_of(runtime, value)? {
                KFD_IOCTL_SVM_LOCATION_SYSMEM => {
                    switch(KFD_IOCTL_SVM_FLAG_HOST_ACCESS, kind != KFD_IOCTL_SVM_ATTR_NO_ACCESS)
                }
                gpu_id => attributes.push([kind, gpu_id]),
            },
            (HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG, _) => {
                require(value <= HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED)?;
                switch(KFD_IOCTL_SVM_FLAG_COHERENT, value == HSA_AMD_SVM_GLOBAL_FLAG_FINE_GRAINED);
            }
            (HSA_AMD_SVM_ATTRIB_MIGRATION_GRANULARITY, _) => {
                attributes.push([KFD_IOCTL_SVM_ATTR_GRANULARITY, value.min(COARSEST_GRANULARITY) as u32]);
            }
            (HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION, _) => {
                let location =
                    if value == 0 { KFD_IOCTL_SVM_LOCATION_UNDEFINED } else { location_of(runtime, value)? };
                attributes.push([KFD_IOCTL_SVM_ATTR_PREFERRED_LOC, location]);
            }
            _ => switch(flag_of(attribute)?, value != 0),
        }
        if !subjects.insert(if access.is_some() { value } else { attribute }) {
            return Err(
                Status::INCOMPATIBLE_ARGUMENTS.because("an attribute or an agent's access is given twice")
            );
        }
    }
    let flags = [[KFD_IOCTL_SVM_ATTR_CLR_FLAGS, cleared & !set], [KFD_IOCTL_SVM_ATTR_SET_FLAGS, set]];
    attributes.extend(flags.into_iter().filter(|[_, flags]| *flags != 0));
    Ok(attributes)
}

/// Has a thread do some work once signals allow, and then take 1 from `done` unless that is null.
fn later(
    count: u32,
    after: In<Handle>,
    done: Handle,
    work: impl FnOnce() -> Result + Send + 'static,
) -> Result {
    let after = after.array(count)?.iter().map(|&signal| checked(signal)).collect::<Result<_>>()?;
    run_after(after, (done != 0).then(|| checked(done)).transpose()?, work)
}

api!(
    fn hsa_amd_svm_attributes_set(
        runtime: &Runtime,
        start: Address,
        size: u64,
        pairs: In<Pair>,
        count: usize,
    ) -> Result {
        let attributes = translate(runtime, pairs.array(count)?)?;
        Pages::new(runtime, start, size)?.set(&attributes)
    }

    fn hsa_amd_svm_attributes_get(
        runtime: &Runtime,
        start: Address,
        size: u64,
        pairs: Out<Pair>,
        count: usize,
    ) -> Result {
        let pages = Pages::new(runtime, start, size)?;
        let answers: Vec<_> = pairs
            .get_all(count)?
            .into_iter()
            .map(|pair| pages.answer(runtime, pair))
            .collect::<Result<_>>()?;
        if answers.is_empty() { Ok(()) } else { pairs.set_all(&answers) }
    }

    fn hsa_amd_svm_prefetch_async(
        runtime: &Runtime,
        start: Address,
        size: u64,
        agent: Handle,
        count: u32,
        after: In<Handle>,
        done: Handle,
    ) -> Result {
        let (location, pages) = (location_of(runtime, agent)?, Pages::new(runtime, start, size)?);
        // Pages that the driver does not take are refused now, while there is a caller to tell.
        pages.ask(KFD_IOCTL_SVM_ATTR_PREFETCH_LOC, 0)?;
        let (device, prefetch) = (pages.device.clone(), Arc::new((pages.addresses, agent)));
        let mut pending = runtime.memory.prefetches.0.lock();
        pending.retain(|each| each.strong_count() > 0);
        pending.push(Arc::downgrade(&prefetch));
        later(count, after, done, move || {
            Pages { device: &device, addresses: prefetch.0.clone() }
                .set(&[[KFD_IOCTL_SVM_ATTR_PREFETCH_LOC, location]])
        })
    }

    fn hsa_amd_svm_discard_batch_async(
        runtime: &Runtime,
        starts: In<Address>,
        sizes: In<u64>,
        ranges: u32,
        count: u32,
        after: In<Handle>,
        done: Handle,
    ) -> Result {
        let (starts, sizes) = (require(ranges != 0).and(starts.array(ranges))?, sizes.array(ranges)?);
        if !runtime.has_xnack()? {
            return Err(Status::XNACK_DISABLED);
        }
        let whole_pages = |(&start, &size): (&Address, &u64)| {
            let reserved = runtime.memory.reserved.lock();
            let Some(plain @ Addresses::Plain(_)) = reserved.addresses_at(start) else {
                return Err(Status::INVALID_ARGUMENT);
            };
            require(size <= plain.range().end - start)?;
            Ok(start.next_multiple_of(PAGE_SIZE)..(start + size) / PAGE_SIZE * PAGE_SIZE)
        };
        let ranges: Vec<_> = starts.iter().zip(sizes).map(whole_pages).collect::<Result<_>>()?;
        let device = runtime.any_device()?.clone();
        later(count, after, done, move || {
            ranges.into_iter().filter(|addresses| !addresses.is_empty()).try_for_each(|addresses| {
                let (start, size) = (addresses.start, addresses.end - addresses.start);
                Pages { device: &device, addresses }
                    .set(&[[KFD_IOCTL_SVM_ATTR_PREFETCH_LOC, KFD_IOCTL_SVM_LOCATION_SYSMEM]])?;
                // SAFETY: the program has given up what the pages hold.
                require(unsafe { libc::madvise(start as _, size as usize, libc::MADV_FREE) } == 0)
            })
        })
    }
);

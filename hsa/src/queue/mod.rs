//! Hardware queues, soft queues and their indices.

pub mod described;
pub mod shared;
mod soft;

use std::mem::offset_of;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use aqlrt::hsa::{Queue, RawMemory};
use aqlrt::kfd_sys::aql::PACKET_SIZE;
use aqlrt::kfd_sys::firmware::{
    AMD_QUEUE_PROPERTIES_IS_PTR64, HSA_QUEUE_TYPE_COOPERATIVE, amd_queue_t, amd_signal_t, hsa_queue_t,
};
use aqlrt::kfd_sys::topology::Gpu;
use aqlrt::{Error, FaultKind, Priority};

use self::shared::Sharing;
pub use self::soft::SoftQueue;
use crate::agent::GpuAgent;
use crate::event::page_fault_reason;
use crate::fault::QueueCallback;
use crate::ffi::{Address, Handle, In, Out, Value, given, require};
use crate::runtime::Runtime;
use crate::signal::checked;
use crate::status::{Result, Status};
use crate::sync::Mutex;
use crate::tools::intercept::StandIn;

pub const QUEUE_SIZES: RangeInclusive<u32> = 64..=131_072;
const HSA_QUEUE_TYPE_SINGLE: u32 = 1;
/// What a queue answers if it is no counted one, and if it has no second ring for metadata.
const NOT_COUNTED: u32 = u32::MAX;
const NO_METADATA_VERSION: u8 = u8::MAX;

/// Its handle is the address of its `amd_queue_t`.
pub enum AnyQueue {
    Hardware(HardwareQueue),
    Soft { _memory: SoftQueue },
}

pub struct HardwareQueue {
    pub queue: Queue,
    pub agent: Handle,
    compute_units: Mutex<Vec<u32>>,
    sharing: Sharing,
    /// How many callers have it, if it is shared.
    users: AtomicU32,
    /// What the program has in its place, if a tool sees its packets.
    pub stand_in: Option<Box<StandIn>>,
}

impl AnyQueue {
    pub fn hardware(&self) -> Result<&HardwareQueue> {
        match self {
            Self::Hardware(queue) => Ok(queue),
            Self::Soft { .. } => Err(Status::INVALID_QUEUE),
        }
    }
}

impl HardwareQueue {
    /// The address by which the program knows it.
    pub fn handle(&self) -> Address {
        self.stand_in.as_ref().map_or_else(|| self.queue.descriptor(), |stand_in| stand_in.memory.handle())
    }

    fn is_counted(&self) -> bool {
        matches!(self.sharing, Sharing::Counted(_))
    }

    /// Refuses a change to a counted queue, which others use too.
    fn changeable(&self) -> Result<&Self> {
        if self.is_counted() { Err(Status::INVALID_QUEUE) } else { Ok(self) }
    }

    /// Once it has stopped, ends the waits for the packets that it has not completed.
    pub fn abandon_lost(&self) {
        _ = self.queue.abandon_lost();
        self.forward();
    }

    fn fields(&self) -> hsa_queue_t {
        // SAFETY: the queue keeps the struct mapped, and its fields never change.
        unsafe { *(self.queue.descriptor() as *const hsa_queue_t) }
    }

    fn doorbell_register(&self) -> Address {
        // SAFETY: the queue keeps its doorbell's signal mapped, and this field never changes.
        unsafe { (*(self.fields().doorbell_signal as *const amd_signal_t)).value as Address }
    }

    /// The page and the reason of the fault that has stopped its GPU. The driver does not say which queue caused it.
    fn page_fault(&self, runtime: &Runtime) -> Result<Option<(Address, u32)>> {
        let Err(Error::Fault(fault)) = runtime.gpu(self.agent)?.device()?.status() else { return Ok(None) };
        let FaultKind::PageFault { page, is_write } = fault.kind else { return Ok(None) };
        Ok(Some((page, page_fault_reason(is_write))))
    }
}

impl Runtime {
    /// Whether a hardware queue's ring or descriptor starts at an address. The driver refuses to free those.
    pub fn is_queue_memory(&self, address: Address) -> bool {
        let starts_there =
            |own: &HardwareQueue| [own.queue.descriptor(), own.fields().base_address].contains(&address);
        self.queues.all().iter().any(|(_, entry)| entry.hardware().is_ok_and(starts_there))
    }
}

/// The units that a mask chooses, and whether `HSA_CU_MASK` has closed any that it asks for.
///
/// ROCr also takes a mask under which a launch would never finish, so here one that leaves no unit means every open
/// one, as HIP reports it, and an XCC that is left out gets its first.
fn compute_units(gpu: &GpuAgent, mask: &[u32]) -> (Vec<u32>, bool) {
    let Gpu { compute_units: count, xcc_count, .. } = gpu.properties;
    let is_open = |unit: &u32| gpu.open_units.as_ref().is_none_or(|open| open.contains(unit));
    let is_wanted = |&unit: &u32| {
        mask.is_empty() || mask.get(unit as usize / 32).is_some_and(|word| word >> (unit % 32) & 1 != 0)
    };
    let (mut chosen, closed): (Vec<_>, Vec<_>) = (0..count).filter(is_wanted).partition(is_open);
    if chosen.is_empty() {
        chosen = (0..count).filter(is_open).collect();
    }
    let is_left_out = |&xcc: &u32| !chosen.iter().any(|unit| unit % xcc_count == xcc);
    ((0..xcc_count).filter(is_left_out).chain(chosen.iter().copied()).collect(), !closed.is_empty())
}

fn priority(level: u32) -> Result<Priority> {
    given([Priority::Low, Priority::Normal, Priority::High].get(level as usize).copied())
}

/// What `hsa_queue_create` is asked for.
pub struct QueueRequest {
    pub agent: Handle,
    pub size: u32,
    pub queue_type: u32,
    pub callback: QueueCallback,
    pub data: Address,
    pub private_size: u32,
}

impl QueueRequest {
    pub fn create(self, runtime: &Runtime, is_intercepted: bool) -> Result<Arc<AnyQueue>> {
        require(self.size.is_power_of_two() && self.queue_type <= HSA_QUEUE_TYPE_COOPERATIVE)?;
        runtime.agent(self.agent)?.gpu.as_ref().ok_or(Status::ERROR)?;
        match self.queue_type {
            HSA_QUEUE_TYPE_COOPERATIVE => runtime.cooperative_queue(self, is_intercepted),
            _ => self.create_as(runtime, Sharing::None, is_intercepted),
        }
    }

    fn create_as(self, runtime: &Runtime, sharing: Sharing, is_intercepted: bool) -> Result<Arc<AnyQueue>> {
        let Self { agent, size, callback, data, private_size, .. } = self;
        if size > *QUEUE_SIZES.end() {
            return Err(Status::OUT_OF_RESOURCES);
        }
        let (gpu, size) = (runtime.gpu(agent)?, size.max(*QUEUE_SIZES.start()));
        let queue = match sharing {
            Sharing::Cooperative => gpu.device()?.cooperative_queue(size),
            _ => gpu.device()?.queue(size),
        }?;
        if private_size != u32::MAX {
            queue.reserve_scratch(private_size)?;
        }
        // Its doorbell is a signal too.
        runtime.signals()?;
        let mut units = (0..gpu.properties.compute_units).collect();
        if gpu.open_units.is_some() && !runtime.environment.skips_first_mask {
            units = compute_units(gpu, &[]).0;
            queue.set_compute_units(units.iter().copied())?;
        }
        let stand_in = (is_intercepted || runtime.tools.tracing.is_some())
            .then(|| StandIn::new(runtime, gpu, &queue))
            .transpose()?
            .map(Box::new);
        let own = HardwareQueue {
            queue,
            agent,
            compute_units: Mutex::new(units),
            sharing,
            users: 0.into(),
            stand_in,
        };
        let entry = Arc::new(AnyQueue::Hardware(own));
        let (own, failed) = (entry.hardware()?, Arc::downgrade(&entry));
        own.queue.on_fault(move |fault| crate::fault::on_queue_fault(&failed, &fault, callback, data))?;
        runtime.tools.follow(runtime, &entry)?;
        runtime.queues.insert(own.handle(), Arc::clone(&entry));
        Ok(entry)
    }
}

/// The argument of a call that cannot fail, which HSA requires to be a queue.
#[repr(transparent)]
pub struct Trusted(*mut amd_queue_t);

impl Trusted {
    #[inline]
    fn index(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: only C makes this type, under that contract, and everyone uses the indices atomically.
        unsafe { AtomicU64::from_ptr(self.0.byte_add(offset).cast()) }
    }
}

const READ: usize = offset_of!(amd_queue_t, read_dispatch_id);
const WRITE: usize = offset_of!(amd_queue_t, write_dispatch_id);

export! {
    hsa_queue_load_read_index_relaxed | hsa_queue_load_read_index_scacquire
    (queue: Trusted) -> u64 {
        queue.index(READ).load(Acquire)
    }

    hsa_queue_load_write_index_relaxed | hsa_queue_load_write_index_scacquire
    (queue: Trusted) -> u64 {
        queue.index(WRITE).load(Acquire)
    }

    hsa_queue_store_read_index_relaxed | hsa_queue_store_read_index_screlease
    (queue: Trusted, index: u64) {
        queue.index(READ).store(index, Release);
    }

    hsa_queue_store_write_index_relaxed
    | hsa_queue_store_write_index_screlease (queue: Trusted, index: u64) {
        queue.index(WRITE).store(index, Release);
    }

    hsa_queue_add_write_index_relaxed | hsa_queue_add_write_index_scacquire
    | hsa_queue_add_write_index_screlease | hsa_queue_add_write_index_scacq_screl
    (queue: Trusted, count: u64) -> u64 {
        queue.index(WRITE).fetch_add(count, AcqRel)
    }

    hsa_queue_cas_write_index_relaxed | hsa_queue_cas_write_index_scacquire
    | hsa_queue_cas_write_index_screlease | hsa_queue_cas_write_index_scacq_screl
    (queue: Trusted, expected: u64, new: u64) -> u64 {
        queue.index(WRITE).compare_exchange(expected, new, AcqRel, Acquire).unwrap_or_else(|old| old)
    }
}

api!(
    fn hsa_queue_create(
        runtime: &Runtime,
        agent: Handle,
        size: u32,
        queue_type: u32,
        callback: QueueCallback,
        data: Address,
        private_size: u32,
        _group_size: u32,
        result: Out<Address>,
    ) -> Result {
        result.check()?;
        let request = QueueRequest { agent, size, queue_type, callback, data, private_size };
        result.set(request.create(runtime, false)?.hardware()?.handle())
    }

    fn hsa_soft_queue_create(
        runtime: &Runtime,
        region: Handle,
        size: u32,
        queue_type: u32,
        features: u32,
        doorbell: Handle,
        result: Out<Address>,
    ) -> Result {
        // Hardware queues count from 0.
        static NEXT_ID: AtomicU64 = AtomicU64::new(1 << 63);
        result.check().and(require(region != 0 && doorbell != 0 && features != 0))?;
        require(size.is_power_of_two() && queue_type <= HSA_QUEUE_TYPE_SINGLE)?;
        let pool = runtime.region(region)?;
        checked(doorbell)?;
        let ring = pool.allocate(runtime, u64::from(size) * PACKET_SIZE, true);
        let ring = ring.ok().filter(RawMemory::is_host_mapped).ok_or(Status::OUT_OF_RESOURCES)?;
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let hsa_queue = hsa_queue_t {
            r#type: queue_type,
            features,
            doorbell_signal: doorbell,
            size,
            id,
            ..Default::default()
        };
        let fields =
            amd_queue_t { hsa_queue, queue_properties: AMD_QUEUE_PROPERTIES_IS_PTR64, ..Default::default() };
        let memory = SoftQueue::new(runtime, fields, ring)?;
        let address = memory.handle();
        runtime.queues.insert(address, Arc::new(AnyQueue::Soft { _memory: memory }));
        result.set(address)
    }

    fn hsa_queue_destroy(runtime: &Runtime, queue: Address) -> Result {
        require(queue != 0)?;
        let mut _sharing = None;
        if let Ok(own) = runtime.queues.get(queue)?.hardware() {
            if own.changeable()?.sharing == Sharing::Cooperative {
                _sharing = Some(runtime.sharing_queues.lock());
                if own.users.fetch_sub(1, Relaxed) > 1 {
                    return Ok(());
                }
            }
            runtime.tools.forget(own);
        }
        runtime.queues.remove(queue).map(drop)
    }

    fn hsa_queue_inactivate(runtime: &Runtime, queue: Address) -> Result {
        require(queue != 0)?;
        match &*runtime.queues.get(queue)? {
            AnyQueue::Hardware(HardwareQueue { queue, .. }) if queue.status().is_ok() => Ok(queue.stop()?),
            _ => Ok(()),
        }
    }

    fn hsa_amd_queue_set_priority(runtime: &Runtime, queue: Address, level: u32) -> Result {
        let entry = require(queue != 0).and(runtime.queues.get(queue))?;
        let priority = priority(level)?;
        Ok(entry.hardware()?.changeable()?.queue.set_priority(priority)?)
    }

    fn hsa_amd_queue_cu_set_mask(runtime: &Runtime, queue: Address, bits: u32, mask: In<u32>) -> Result {
        let entry = runtime.queues.get(queue)?;
        let (mask, queue) =
            (require(bits.is_multiple_of(32)).and(mask.array(bits / 32))?, entry.hardware()?.changeable()?);
        let (chosen, is_reduced) = compute_units(runtime.gpu(queue.agent)?, mask);
        let mut current = queue.compute_units.lock();
        queue.queue.set_compute_units(chosen.iter().copied())?;
        *current = chosen;
        if is_reduced { Err(Status::CU_MASK_REDUCED) } else { Ok(()) }
    }

    fn hsa_amd_queue_cu_get_mask(runtime: &Runtime, queue: Address, bits: u32, mask: Out<u32>) -> Result {
        let entry = mask.check().and(runtime.queues.get(queue))?;
        require(bits != 0 && bits.is_multiple_of(32))?;
        let mut words = vec![0; bits as usize / 32];
        for &unit in entry.hardware()?.compute_units.lock().iter().filter(|&&unit| unit < bits) {
            words[unit as usize / 32] |= 1 << (unit % 32);
        }
        mask.set_all(&words)
    }

    fn hsa_amd_queue_get_info(runtime: &Runtime, queue: Address, attribute: u32, value: Value) -> Result {
        let entry = runtime.queues.get(queue)?;
        let own = entry.hardware()?;
        answer!(attribute, value, {
            HSA_AMD_QUEUE_INFO_AGENT = 0 => own.agent,
            HSA_AMD_QUEUE_INFO_DOORBELL_ID = 1 => own.doorbell_register(),
            HSA_QUEUE_INFO_USE_COUNT = 2 => if own.is_counted() { own.users.load(Relaxed) } else { NOT_COUNTED },
            HSA_QUEUE_INFO_HW_ID = 3 => own.fields().id as u32,
            HSA_AMD_QUEUE_INFO_PREFETCH_METADATA_DISPATCH_PKT_VERSION_MAJOR = 4
            | HSA_AMD_QUEUE_INFO_PREFETCH_METADATA_DISPATCH_PKT_VERSION_MINOR = 5
            | HSA_AMD_QUEUE_INFO_PREFETCH_METADATA_BARRIER_PKT_VERSION_MAJOR = 6
            | HSA_AMD_QUEUE_INFO_PREFETCH_METADATA_BARRIER_PKT_VERSION_MINOR = 7 => NO_METADATA_VERSION,
            HSA_AMD_QUEUE_INFO_PREFETCH_METADATA_RING_BUFFER = 8 | HSA_AMD_QUEUE_INFO_PROPERTIES = 9 => 0u64,
            HSA_AMD_QUEUE_INFO_VM_FAULT_STATUS = 10 => own.page_fault(runtime)?.is_some(),
            HSA_AMD_QUEUE_INFO_VM_FAULT_ADDRESS = 11 => own.page_fault(runtime)?.unwrap_or_default().0,
            HSA_AMD_QUEUE_INFO_VM_FAULT_REASON = 12 => own.page_fault(runtime)?.unwrap_or_default().1,
        })
    }
);

//! An AQL queue: its descriptor, its buffers and its stalls.

use std::mem::offset_of;
use std::sync::{Arc, OnceLock};

use kfd_sys::aql::*;
use kfd_sys::firmware::*;
use kfd_sys::ioctl::{EOP_BUFFER_SIZE, KFD_IOC_QUEUE_TYPE_COMPUTE_AQL, kfd_ioctl_create_queue_args};
use kfd_sys::save_area::SaveArea;
use kfd_sys::scratch::{Scratch, wave_bytes};
use kfd_sys::{Errno, PAGE_SIZE};

use super::hardware::Blueprint;
use super::ring::Ring;
use super::scratch::QueueScratch;
use super::{Doorbell, HardwareQueue, HostcallBuffer, OwnedQueue, QueueList, QueueSetup};
use crate::base::sync::{AtomicU64, Ordering};
use crate::base::{Error, FaultKind, LaunchError, Result};
use crate::driver::{Allocation, Effort, Kind, Vm};
use crate::hsa::signal::{SignalPool, SignalSlot};

// The control page starts with the `amd_queue_t`. The rest lies past the largest descriptor that any
// firmware knows.
const LARGEST_DESCRIPTOR: usize = 2304;
const WRITE_INDEX: u64 = offset_of!(amd_queue_t, write_dispatch_id) as u64;
const READ_INDEX: u64 = offset_of!(amd_queue_t, read_dispatch_id) as u64;
const DOORBELL_SIGNAL: u64 = 3072;
const _: () = assert!(LARGEST_DESCRIPTOR + size_of::<Doorbell>() <= DOORBELL_SIGNAL as usize + 64);

/// What only an AQL queue has.
pub(super) struct AqlParts {
    end_of_pipe: Option<Allocation>,
    save_area: Allocation,
    scratch: QueueScratch,
    hostcall: OnceLock<HostcallBuffer>,
    /// The firmware sets the first when the queue stalls, and the driver the second when it reports an exception.
    inactive: Arc<SignalSlot>,
    errors: Arc<SignalSlot>,
    has_exceptions: bool,
    is_pooled: bool,
}

/// An AQL queue, ready for packets.
pub(crate) struct AqlQueue {
    /// It borrows from `owned`.
    ring: Ring<'static>,
    pub owned: OwnedQueue,
}

impl AqlQueue {
    /// `packets` is a power of two, at least 64.
    pub fn new(vm: &Arc<Vm>, list: &Arc<QueueList>, packets: u32, setup: &QueueSetup) -> Result<Self> {
        let create = |area| OwnedQueue::create(list, plan(vm, list, packets, setup, area)?);
        let owned = match (create(SaveArea::for_gpu(&vm.gpu)), SaveArea::for_older_driver(&vm.gpu)) {
            (Err(Error::Call(error)), Some(smaller)) if error.errno == Errno::EINVAL => {
                tracing::warn!("this driver insists on a wave save area too small for the GPU; update Linux");
                create(smaller)
            }
            (result, _) => result,
        }?;
        if let Some(mask) = &setup.mask {
            vm.driver.kfd.set_cu_mask(owned.shared.created.queue_id, mask)?;
        }

        let (shared, doorbell) = (&owned.shared, owned.doorbell()?);
        if setup.is_cooperative {
            vm.driver.kfd.allocate_gws(shared.created.queue_id)?;
            shared
                .control
                .store(offset_of!(amd_queue_t, hsa_queue.r#type) as u64, &[HSA_QUEUE_TYPE_COOPERATIVE]);
        }
        let register = DOORBELL_SIGNAL + offset_of!(amd_signal_t, value) as u64;
        shared.control.atomic::<AtomicU64>(register).store(doorbell.as_ptr() as u64, Ordering::Release);
        let (write_index, read_index) =
            (shared.control.atomic(WRITE_INDEX), shared.control.atomic(READ_INDEX));
        let ring = Ring { slots: slots(shared), write_index, read_index, doorbell };
        #[allow(unsafe_code)]
        // SAFETY: the ring points into mappings that `owned` keeps, and is lent out only with `self`.
        let ring = unsafe { std::mem::transmute::<Ring<'_>, Ring<'static>>(ring) };
        Ok(Self { ring, owned })
    }

    #[inline]
    pub fn ring(&self) -> &Ring<'_> {
        &self.ring
    }

    /// The address of its `amd_queue_t`.
    #[inline]
    pub fn descriptor(&self) -> u64 {
        self.owned.shared.descriptor()
    }

    pub(super) fn doorbell(&self) -> &Doorbell {
        #[allow(unsafe_code)]
        // SAFETY: it is this queue's doorbell.
        unsafe {
            Doorbell::at(self.descriptor() + DOORBELL_SIGNAL)
        }
    }
}

/// Each buffer is a mapping of its own, of exactly the size that `kfd_queue_acquire_buffers` expects.
fn plan(
    vm: &Arc<Vm>,
    list: &QueueList,
    packets: u32,
    setup: &QueueSetup,
    area: SaveArea,
) -> Result<Blueprint> {
    let gfx = vm.gpu.gfx;
    let allocate = |kind, size, what| Allocation::internal(vm, kind, size, what);
    let mut ring = allocate(Kind::Host, u64::from(packets) * PACKET_SIZE, "a queue's ring")?;
    let empty_slot: RawPacket = [HSA_PACKET_TYPE_INVALID.into(), 0, 0, 0, 0, 0, 0, 0];
    bytemuck::cast_slice_mut(ring.bytes_mut()).fill(empty_slot);

    let control_kind = if gfx.has_mes() { Kind::DriverHost } else { Kind::Host };
    let control = allocate(control_kind, PAGE_SIZE, "a queue's descriptor")?;
    let base = control.address();
    let doorbell = amd_signal_t { kind: AMD_SIGNAL_KIND_DOORBELL, queue_ptr: base, ..Default::default() };
    control.store(0, &[0; PAGE_SIZE as usize / 4]);
    let signal = || list.signals.take(vm, 0, Effort::Queues).map(Arc::new);
    let (inactive, errors) = (signal()?, signal()?);
    let descriptor =
        amd_queue_t { queue_inactive_signal: inactive.address(), ..descriptor(vm, base, &ring, setup) };
    control.store(0, bytemuck::must_cast_slice(&[descriptor]));
    control.store(DOORBELL_SIGNAL, bytemuck::must_cast_slice(&[doorbell]));

    let end_of_pipe = gfx
        .has_end_of_pipe_buffer()
        .then(|| allocate(Kind::EndOfPipe, EOP_BUFFER_SIZE, "a queue's end-of-pipe buffer"))
        .transpose()?;
    let save_area = Allocation::save_area(vm, area.mapping_size(), |memory| {
        for (offset, header) in
            area.headers(errors.fields().value.as_ptr() as u64, list.monitor.events.service.id)
        {
            memory.store(offset, bytemuck::must_cast_slice(&[header]));
        }
    })?;

    let arguments = kfd_ioctl_create_queue_args {
        queue_type: KFD_IOC_QUEUE_TYPE_COMPUTE_AQL,
        queue_priority: setup.priority.level(),
        read_pointer_address: base + READ_INDEX,
        write_pointer_address: base + WRITE_INDEX,
        eop_buffer_address: end_of_pipe.as_ref().map_or(0, Allocation::address),
        eop_buffer_size: end_of_pipe.as_ref().map_or(0, Allocation::size),
        ctx_save_restore_address: save_area.address(),
        ctx_save_restore_size: area.size_per_xcc,
        ctl_stack_size: area.control_stack_size,
        ..Default::default()
    };
    let (scratch, has_exceptions) = (QueueScratch::new(setup.is_cooperative), list.has_exceptions);
    let (hostcall, is_pooled) = (OnceLock::new(), setup.is_pooled);
    let aql = Some(AqlParts {
        end_of_pipe,
        save_area,
        scratch,
        hostcall,
        inactive,
        errors,
        has_exceptions,
        is_pooled,
    });
    Ok(Blueprint { arguments, ring, control, aql })
}

fn descriptor(vm: &Vm, base: u64, ring: &Allocation, setup: &QueueSetup) -> amd_queue_t {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    let profiling = if setup.profiling { AMD_QUEUE_PROPERTIES_ENABLE_PROFILING } else { 0 };
    let mut descriptor = amd_queue_t {
        hsa_queue: hsa_queue_t {
            r#type: HSA_QUEUE_TYPE_MULTI,
            features: HSA_QUEUE_FEATURE_KERNEL_DISPATCH,
            base_address: ring.address(),
            doorbell_signal: base + DOORBELL_SIGNAL,
            size: (ring.size() / PACKET_SIZE) as u32,
            reserved1: 0,
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
        },
        group_segment_aperture_base_hi: vm.lds_aperture,
        private_segment_aperture_base_hi: vm.scratch_aperture,
        max_cu_id: vm.gpu.compute_units - 1,
        max_wave_id: vm.gpu.waves_per_simd * vm.gpu.simds_per_cu - 1,
        read_dispatch_id_field_base_byte_offset: READ_INDEX as u32,
        queue_properties: AMD_QUEUE_PROPERTIES_IS_PTR64 | profiling,
        scratch_last_used_index: u64::MAX,
        alt_scratch_last_used_index: u64::MAX,
        ..Default::default()
    };
    Scratch::default().describe(&vm.gpu, 0, &mut descriptor);
    descriptor
}

impl AqlParts {
    pub fn leak(&self) {
        self.end_of_pipe.iter().for_each(Allocation::leak);
        self.save_area.leak();
        self.scratch.leak();
        self.hostcall.get().into_iter().for_each(HostcallBuffer::leak);
        std::mem::forget([Arc::clone(&self.inactive), Arc::clone(&self.errors)]);
    }

    /// The exceptions that the driver has reported, and the value of the inactive signal.
    fn news(&self) -> [u64; 2] {
        [&self.errors, &self.inactive]
            .map(|signal| signal.fields().value.load(Ordering::Acquire).cast_unsigned())
    }
}

/// A copy engine's queue has no scratch, no packets and no stalls.
impl HardwareQueue {
    /// Sets scratch aside for a packet that is about to be written.
    pub fn reserve_scratch(&self, wave_bytes: u64) -> Result<(), LaunchError> {
        let Some(AqlParts { scratch, .. }) = &self.aql else { return Ok(()) };
        // The larger area then takes the smaller one's memory and addresses.
        if self.read_pointer() == self.word(WRITE_INDEX) {
            scratch.make_way_for(wave_bytes);
        }
        scratch.reserve(&self.vm, wave_bytes, Effort::Waiting)
    }

    /// The bytes for each wave that it has or has set aside.
    pub fn wave_scratch(&self) -> u64 {
        self.aql.as_ref().map_or(0, |aql| aql.scratch.wave_bytes())
    }

    /// The address of an AQL queue's `amd_queue_t`.
    #[inline]
    pub fn descriptor(&self) -> u64 {
        self.control.address()
    }

    #[inline]
    pub fn hostcall_buffer(&self) -> Option<&HostcallBuffer> {
        self.aql.as_ref()?.hostcall.get()
    }

    /// Gives it a hostcall buffer unless it has one. The buffer's doorbell is a signal from `signals`.
    pub fn provide_hostcall_buffer(&self, signals: &Arc<SignalPool>) -> Result<()> {
        if let Some(aql) = self.aql.as_ref().filter(|aql| aql.hostcall.get().is_none()) {
            _ = aql.hostcall.set(HostcallBuffer::new(&self.vm, signals)?);
        }
        Ok(())
    }

    /// Whether it may run the kernels of any timeline.
    pub fn is_pooled(&self) -> bool {
        self.aql.as_ref().is_some_and(|aql| aql.is_pooled)
    }

    fn word(&self, offset: u64) -> u64 {
        self.control.atomic::<AtomicU64>(offset).load(Ordering::Acquire)
    }

    pub fn needs_service(&self) -> bool {
        self.aql.as_ref().is_some_and(|aql| aql.news() != [0, 0])
    }

    /// Answers a stall as ROCr's `DynamicQueueEventsHandler` does, or says why the queue cannot go on.
    pub fn serve(&self) -> Result<(), FaultKind> {
        let Some(aql) = &self.aql else { return Ok(()) };
        let ([exceptions, value], inactive) = (aql.news(), &aql.inactive.fields().value);
        let stall = Stall::from_bits_retain(value);
        let wants_scratch = stall.intersects(Stall::SCRATCH_WAVE32 | Stall::SCRATCH_WAVE64);
        // Where the driver reports exceptions, only it says that a queue has failed.
        if exceptions != 0 || !(wants_scratch || stall.is_empty() || aql.has_exceptions) {
            return Err(FaultKind::of_queue(exceptions, stall));
        }
        if wants_scratch {
            self.provide_scratch(&aql.scratch, stall)?;
        }
        // A newer value has an interrupt of its own.
        _ = inactive.compare_exchange(value.cast_signed(), 0, Ordering::Release, Ordering::Relaxed);
        Ok(())
    }

    fn provide_scratch(&self, scratch: &QueueScratch, stall: Stall) -> Result<(), FaultKind> {
        // A hand-written packet has had nothing set aside, nor has one that had to wait for its queue.
        let lanes = if stall.contains(Stall::SCRATCH_WAVE32) { 32 } else { 64 };
        let installed = scratch.installed_wave_bytes();
        let needed = self
            .packets_from(self.read_pointer())
            .filter(|packet| packet.header as u8 == HSA_PACKET_TYPE_KERNEL_DISPATCH)
            .map(|packet| wave_bytes(self.vm.gpu.gfx, packet.private_segment_size, lanes))
            .find(|&needed| needed > installed);
        if let Some(needed) = needed {
            // The memory that it could wait for may be in use by packets behind this one.
            let reserved = scratch.reserve(&self.vm, needed, Effort::Queues);
            reserved.map_err(|problem| FaultKind::NoScratch(problem.to_string()))?;
        }
        scratch.install(&self.vm, &self.control);
        Ok(())
    }

    /// What the slots from `first` up to the write index hold, read as dispatches. Consuming a packet spoils only
    /// its header.
    pub fn packets_from(&self, first: u64) -> impl Iterator<Item = hsa_kernel_dispatch_packet_t> {
        let (slots, end) = (slots(self), if self.aql.is_some() { self.word(WRITE_INDEX) } else { 0 });
        (first..end).take(slots.len()).map(|index| {
            let slot = &slots[index as usize % slots.len()];
            bytemuck::must_cast(slot.each_ref().map(|word| word.load(Ordering::Acquire)))
        })
    }
}

fn slots(queue: &HardwareQueue) -> &[[AtomicU64; 8]] {
    queue.ring.atomics(0, queue.ring.size() as usize / 8).as_chunks().0
}

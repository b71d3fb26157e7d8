//! An AQL queue: its descriptor, its buffers and its stalls.

use std::mem::offset_of;
use std::sync::Arc;

use kfd_sys::aql::*;
use kfd_sys::firmware::*;
use kfd_sys::ioctl::{EOP_BUFFER_SIZE, KFD_IOC_QUEUE_TYPE_COMPUTE_AQL, kfd_ioctl_create_queue_args};
use kfd_sys::save_area::SaveArea;
use kfd_sys::scratch::{Scratch, wave_bytes};
use kfd_sys::{Errno, PAGE_SIZE, pm4};

use super::scratch::QueueScratch;
use super::{Blueprint, Client, DriverQueue, OwnedQueue, QueueOptions, Ring};
use crate::driver::{Allocation, Kind, Purpose, Vm};
use crate::monitor::Monitor;
use crate::sync::{AtomicU64, Mutex, Ordering, lock};
use crate::{Error, FaultKind, LaunchError, Result};

// The control page starts with the `amd_queue_t`. The rest lies past the largest descriptor that any
// firmware knows.
const WRITE_INDEX: u64 = offset_of!(amd_queue_t, write_dispatch_id) as u64;
const READ_INDEX: u64 = offset_of!(amd_queue_t, read_dispatch_id) as u64;
const DOORBELL_SIGNAL: u64 = 3072;
const INACTIVE_SIGNAL: u64 = DOORBELL_SIGNAL + 64;
const STALL: u64 = INACTIVE_SIGNAL + offset_of!(amd_signal_t, value) as u64;
const ERROR_WORD: u64 = INACTIVE_SIGNAL + 64;
const INVALIDATE_COMMANDS: u64 = 3584;

/// What only an AQL queue has.
pub(super) struct Compute {
    end_of_pipe: Option<Allocation>,
    save_area: Allocation,
    scratch: Mutex<QueueScratch>,
}

/// An AQL queue, ready for packets.
pub(crate) struct ComputeQueue {
    /// It borrows from `owned`.
    ring: Ring<'static>,
    pub owned: OwnedQueue,
}

impl ComputeQueue {
    /// `packets` is a power of two, at least 64.
    pub fn new(
        vm: &Arc<Vm>,
        monitor: &Arc<Monitor>,
        client: &Arc<dyn Client>,
        packets: u32,
        options: &QueueOptions,
    ) -> Result<Self> {
        let mask = options.mask(&vm.gpu)?;
        let create = |area| {
            OwnedQueue::create(monitor, Arc::clone(client), plan(vm, monitor, packets, options, area)?)
        };
        let owned = match (create(SaveArea::for_gpu(&vm.gpu)), SaveArea::for_older_driver(&vm.gpu)) {
            (Err(Error::Call(error)), Some(smaller)) if error.errno == Errno::EINVAL => {
                tracing::warn!("this driver insists on a wave save area too small for the GPU; update Linux");
                create(smaller)
            }
            (result, _) => result,
        }?;
        if let Some(mask) = mask {
            vm.driver.kfd.set_cu_mask(owned.shared.created.queue_id, &mask)?;
        }

        let (shared, doorbell) = (&owned.shared, owned.doorbell()?);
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
        self.owned.shared.control.address()
    }

    /// The packet that makes the GPU forget all code that it has cached. It has no completion signal.
    pub fn invalidate_code_packet(&self) -> RawPacket {
        let words = pm4::invalidate_code_caches(self.owned.shared.vm.gpu.gfx).len() as u32;
        pm4::indirect_buffer_packet(self.descriptor() + INVALIDATE_COMMANDS, words, 0)
    }

    /// Sets scratch aside for a packet that is about to be written.
    pub fn reserve_scratch(&self, wave_bytes: u64) -> Result<(), LaunchError> {
        let shared = &self.owned.shared;
        shared.compute.iter().try_for_each(|compute| lock(&compute.scratch).reserve(&shared.vm, wave_bytes))
    }
}

/// Each buffer is a mapping of its own, of exactly the size that `kfd_queue_acquire_buffers` expects.
fn plan(
    vm: &Arc<Vm>,
    monitor: &Monitor,
    packets: u32,
    options: &QueueOptions,
    area: SaveArea,
) -> Result<Blueprint> {
    let gfx = vm.gpu.gfx;
    let allocate = |kind, size, what| Allocation::new(vm, kind, size, Purpose::Internal(what));
    let mut ring = allocate(Kind::Host, u64::from(packets) * PACKET_SIZE, "a queue's ring")?;
    let empty_slot: RawPacket = [HSA_PACKET_TYPE_INVALID.into(), 0, 0, 0, 0, 0, 0, 0];
    bytemuck::cast_slice_mut(ring.bytes_mut()).fill(empty_slot);

    let control_kind = if gfx.has_mes() { Kind::DriverHost } else { Kind::Host };
    let control = allocate(control_kind, PAGE_SIZE, "a queue's descriptor")?;
    let (base, service) = (control.address(), monitor.events.service);
    let doorbell = amd_signal_t { kind: AMD_SIGNAL_KIND_DOORBELL, queue_ptr: base, ..Default::default() };
    control.store(0, bytemuck::must_cast_slice(&[descriptor(vm, base, &ring, options)]));
    control.store(DOORBELL_SIGNAL, bytemuck::must_cast_slice(&[doorbell, service.signal()]));
    control.store(INVALIDATE_COMMANDS, pm4::invalidate_code_caches(gfx));

    let end_of_pipe = (!gfx.is_multi_die_family())
        .then(|| allocate(Kind::EndOfPipe, EOP_BUFFER_SIZE, "a queue's end-of-pipe buffer"))
        .transpose()?;
    let save_area = allocate(Kind::SaveArea, area.mapping_size(), "a queue's wave save area")?;
    for (offset, header) in area.headers(base + ERROR_WORD, service.id) {
        save_area.store(offset, bytemuck::must_cast_slice(&[header]));
    }

    let arguments = kfd_ioctl_create_queue_args {
        queue_type: KFD_IOC_QUEUE_TYPE_COMPUTE_AQL,
        queue_priority: options.priority.level(),
        read_pointer_address: base + READ_INDEX,
        write_pointer_address: base + WRITE_INDEX,
        eop_buffer_address: end_of_pipe.as_ref().map_or(0, Allocation::address),
        eop_buffer_size: end_of_pipe.as_ref().map_or(0, Allocation::size),
        ctx_save_restore_address: save_area.address(),
        ctx_save_restore_size: area.size_per_xcc,
        ctl_stack_size: area.control_stack_size,
        ..Default::default()
    };
    let compute = Some(Compute { end_of_pipe, save_area, scratch: Mutex::default() });
    Ok(Blueprint { arguments, ring, control, compute })
}

fn descriptor(vm: &Vm, base: u64, ring: &Allocation, options: &QueueOptions) -> amd_queue_t {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    let profiling = if options.profiling { AMD_QUEUE_PROPERTIES_ENABLE_PROFILING } else { 0 };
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
        queue_inactive_signal: base + INACTIVE_SIGNAL,
        ..Default::default()
    };
    Scratch::default().describe(&vm.gpu, 0, &mut descriptor);
    descriptor
}

impl Compute {
    pub fn serve(&self, queue: &DriverQueue) -> Result<(), FaultKind> {
        let error_word = queue.control.atomic::<AtomicU64>(ERROR_WORD).load(Ordering::Acquire);
        let signal = queue.control.atomic::<AtomicU64>(STALL);
        let stall = Stall::from_bits_retain(signal.load(Ordering::Acquire));
        let wants_scratch = Stall::SCRATCH_WAVE32 | Stall::SCRATCH_WAVE64;
        if error_word != 0 || !wants_scratch.contains(stall) {
            return Err(FaultKind::of_queue(error_word, stall));
        }
        if stall.is_empty() {
            return Ok(());
        }

        // A hand-written packet has had nothing set aside.
        let mut scratch = lock(&self.scratch);
        let lanes = if stall.contains(Stall::SCRATCH_WAVE32) { 32 } else { 64 };
        let installed = scratch.installed_wave_bytes();
        let needed = packets(queue, index(queue, READ_INDEX))
            .filter(|packet| packet.header as u8 == HSA_PACKET_TYPE_KERNEL_DISPATCH)
            .map(|packet| wave_bytes(queue.vm.gpu.gfx, packet.private_segment_size, lanes))
            .find(|&needed| needed > installed);
        if let Some(needed) = needed {
            scratch
                .reserve(&queue.vm, needed)
                .map_err(|problem| FaultKind::NoScratch(problem.to_string()))?;
        }
        scratch.install(&queue.vm, &queue.control);
        signal.store(0, Ordering::Release);
        Ok(())
    }

    pub fn leak(&self) {
        self.end_of_pipe.iter().for_each(Allocation::leak);
        self.save_area.leak();
        lock(&self.scratch).leak();
    }
}

fn slots(queue: &DriverQueue) -> &[[AtomicU64; 8]] {
    queue.ring.atomics(0, queue.ring.size() as usize / 8).as_chunks().0
}

fn index(queue: &DriverQueue, field: u64) -> u64 {
    queue.control.atomic::<AtomicU64>(field).load(Ordering::Acquire)
}

pub(super) fn has_packets(queue: &DriverQueue) -> bool {
    index(queue, WRITE_INDEX) != 0
}

/// What the slots from `first` up to the write index hold, read as dispatches.
fn packets(queue: &DriverQueue, first: u64) -> impl Iterator<Item = hsa_kernel_dispatch_packet_t> {
    let slots = slots(queue);
    (first..index(queue, WRITE_INDEX)).take(slots.len()).map(|index| {
        bytemuck::must_cast(
            slots[index as usize % slots.len()].each_ref().map(|word| word.load(Ordering::Acquire)),
        )
    })
}

/// Consuming a packet spoils only its header. The read index may already be past one that runs.
pub(super) fn unfinished_kernels(queue: &DriverQueue) -> impl Iterator<Item = u64> {
    let first = queue.client.oldest_unfinished_packet();
    let first = first.unwrap_or_else(|| index(queue, READ_INDEX).saturating_sub(1));
    packets(queue, first).map(|packet| packet.kernel_object)
}

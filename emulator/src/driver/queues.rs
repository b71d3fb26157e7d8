//! Creating and destroying queues: `kfd_queue.c`, `kfd_process_queue_manager.c` and
//! `kfd_device_queue_manager.c`.

use kfd_sys::ioctl::*;
use kfd_sys::{Errno, PAGE_SIZE};
use serde_json::json;

use super::files::MmapKind;
use super::process::{Binding, Process};
use super::save_area::SaveAreaSizes;
use super::svm::SharedRanges;
use super::{Driver, check};
use crate::Rule;
use crate::config::Generation;
use crate::hardware::{Device, Stop, require};
use crate::memory::{Caller, PageTable};
use crate::processor::{Format, QueueSpec, Ring, WaveSync};

/// The first ABI version whose driver checks a queue's buffers.
const MINOR_WITH_BUFFER_CHECKS: u32 = 17;
/// The driver starts at 0, where a doorbell's number is often its queue's id by chance.
const FIRST_COMPUTE_DOORBELL: u32 = 768;
const FIRST_SDMA_DOORBELL: u32 = 256;

/// What the driver remembers of a queue.
pub(super) struct QueueRecord {
    gpu: usize,
    doorbell: u32,
    /// The handles of the buffers that cannot be unmapped while the queue lives, the ring's first.
    buffers: Vec<u64>,
}

impl QueueRecord {
    pub fn holds(&self, device: &Device, handle: u64) -> bool {
        self.gpu == device.index && self.buffers.contains(&handle)
    }
}

/// The checks of `set_queue_properties_from_user` that `UPDATE_QUEUE` shares. Gives the ring's real size.
fn check_properties(percentage: u32, priority: u32, ring_size: u32) -> Result<u32, Errno> {
    check(
        percentage & 0xFF <= KFD_MAX_QUEUE_PERCENTAGE && priority <= KFD_MAX_QUEUE_PRIORITY,
        Errno::EINVAL,
    )?;
    check(ring_size == 0 || ring_size.is_power_of_two(), Errno::EINVAL)?;
    Ok(ring_size.max(KFD_MIN_QUEUE_RING_SIZE))
}

/// `kfd_queue_buffer_get`: the handle of the mapping that starts in the page of `address` and has `bytes`.
fn exact_buffer(pages: &PageTable, address: u64, bytes: u64) -> Result<u64, Errno> {
    let mapping = pages.find(address).or(Err(Errno::EINVAL))?;
    let whole_pages = bytes / PAGE_SIZE;
    check(mapping.handle != 0 && address - mapping.address < PAGE_SIZE, Errno::EINVAL)?;
    check(whole_pages == 0 || whole_pages == mapping.memory.bytes() / PAGE_SIZE, Errno::EINVAL)?;
    Ok(mapping.handle)
}

/// The ring that the hardware sees, which drops the low 8 bits of its address.
fn ring(address: u64, bytes: u32, percentage: u32) -> Ring {
    Ring { address: address & !0xFF, bytes: bytes.into(), active: percentage & 0xFF != 0 && address != 0 }
}

impl Driver {
    pub(super) fn create_queue(
        &self,
        args: &mut kfd_ioctl_create_queue_args,
        caller: Caller,
    ) -> Result<(), Errno> {
        args.ring_size = check_properties(args.queue_percentage, args.queue_priority, args.ring_size)?;
        let by_engine =
            args.queue_type == KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID && self.kernel.minor_version >= 17;
        let format = match args.queue_type {
            KFD_IOC_QUEUE_TYPE_COMPUTE | KFD_IOC_QUEUE_TYPE_COMPUTE_AQL => Format::Aql,
            KFD_IOC_QUEUE_TYPE_SDMA | KFD_IOC_QUEUE_TYPE_SDMA_XGMI => Format::Sdma,
            _ if by_engine => Format::Sdma,
            // Linux gives its internal ENOTSUPP, which has no name in user space.
            _ => return Err(Errno::EOPNOTSUPP),
        };
        let device = self.device(args.gpu_id)?;
        let mut process = self.process.lock();
        let Binding { has_memory_policy, has_scratch_backing, .. } = *process.bind(device, Errno::ESRCH)?;
        let shared = self.hardware.shared_ranges.lock();
        let pages = device.pages.read();
        let buffers = self.acquire_buffers(device, (&pages, &shared), args, format)?;
        drop(shared);
        let limit = if device.model.xccs > 1 { 255 } else { 127 };
        check(
            process.queues.values().filter(|queue| queue.gpu == device.index).count() < limit,
            Errno::ENOSPC,
        )?;
        if device.model.has_mes() {
            check_write_pointer(device, &pages, args.write_pointer_address)?;
        }
        let doorbell = free_doorbell(&process, device, args)?;
        let id = (0..).find(|id| !process.queues.contains_key(id)).ok_or(Errno::ENOMEM)?;
        device.doorbells()?;

        self.record_queue(device, &pages, args, caller);
        let needs_policy = format == Format::Aql && device.model.generation() == Generation::Gfx10;
        if needs_policy && !has_memory_policy {
            let detail = "a compute queue is made before SET_MEMORY_POLICY, which sets up the apertures";
            self.violate(device, Rule::MemoryPolicyUnset, detail);
        }
        self.expect_as_rocr(device, format != Format::Aql || has_scratch_backing, || {
            "a compute queue is made before SET_SCRATCH_BACKING_VA".into()
        });
        if let Err(cause) = self.check_unrefused(device, &pages, args, format, caller) {
            self.hardware.stop(device, cause);
        }
        drop(pages);

        self.scheduler.add(QueueSpec {
            id,
            gpu: device.index,
            format,
            doorbell,
            ring: ring(args.ring_base_address, args.ring_size, args.queue_percentage),
            read_pointer: args.read_pointer_address,
            write_pointer: args.write_pointer_address,
            save_area: args.ctx_save_restore_address,
            caller,
        })?;
        process.queues.insert(id, QueueRecord { gpu: device.index, doorbell, buffers });
        self.hardware.report.count(|counters| counters.live_queues += 1);
        args.queue_id = id;
        args.doorbell_offset = MmapKind::Doorbell.offset(device.gpu_id) | u64::from(doorbell * 8);
        Ok(())
    }

    /// `kfd_queue_acquire_buffers`.
    fn acquire_buffers(
        &self,
        device: &Device,
        (pages, shared): (&PageTable, &SharedRanges),
        args: &kfd_ioctl_create_queue_args,
        format: Format,
    ) -> Result<Vec<u64>, Errno> {
        if self.kernel.minor_version < MINOR_WITH_BUFFER_CHECKS {
            return Ok(Vec::new());
        }
        let mut buffers = vec![
            (args.ring_base_address, args.ring_size.into()),
            (args.write_pointer_address, PAGE_SIZE),
            (args.read_pointer_address, PAGE_SIZE),
        ];
        if format == Format::Aql {
            let fits =
                |given: u64, needed: u64| given == needed || (given > needed && !self.kernel.exact_save_area);
            if args.eop_buffer_address != 0 {
                check(fits(args.eop_buffer_size, EOP_BUFFER_SIZE), Errno::EINVAL)?;
                let bytes = args.eop_buffer_size.checked_next_multiple_of(PAGE_SIZE).ok_or(Errno::EINVAL)?;
                buffers.push((args.eop_buffer_address, bytes));
            }
            let sizes = SaveAreaSizes::new(device.model, self.kernel);
            check(args.ctl_stack_size == sizes.control_stack, Errno::EINVAL)?;
            check(fits(args.ctx_save_restore_size.into(), sizes.area.into()), Errno::EINVAL)?;
            let (area, bytes) = (args.ctx_save_restore_address, save_area_bytes(device, args, &sizes));
            if !shared.are_always_mapped(area..area.saturating_add(bytes), device) {
                buffers.push((area, bytes));
            }
        }
        buffers.into_iter().map(|(address, bytes)| exact_buffer(pages, address, bytes)).collect()
    }

    /// What the driver lets through and the hardware then trips over.
    fn check_unrefused(
        &self,
        device: &Device,
        pages: &PageTable,
        args: &kfd_ioctl_create_queue_args,
        format: Format,
        caller: Caller,
    ) -> Result<(), Stop> {
        require!(
            args.queue_type != KFD_IOC_QUEUE_TYPE_COMPUTE,
            NotEmulated,
            "a PM4 queue is made; use an AQL queue"
        );
        let (ring, ring_bytes) = (args.ring_base_address, args.ring_size);
        require!(
            ring.is_multiple_of(256) && pages.covers(ring, ring_bytes.into()),
            BadQueueBuffer,
            "the ring of {ring_bytes} bytes at {ring:#x} is not aligned to 256 bytes or not mapped"
        );
        for pointer in [args.read_pointer_address, args.write_pointer_address] {
            let usable = pointer.is_multiple_of(8) && pages.covers(pointer, 8);
            require!(
                usable,
                BadQueueBuffer,
                "the index at {pointer:#x} is not aligned to 8 bytes or not mapped"
            );
        }
        if format == Format::Sdma {
            require!(
                args.write_pointer_address != args.read_pointer_address.wrapping_add(8),
                BadQueueBuffer,
                "the write pointer follows the read pointer, where a copy engine keeps its activity counter"
            );
            return Ok(());
        }
        require!(
            device.model.version == 90402 || pages.covers(args.eop_buffer_address, EOP_BUFFER_SIZE),
            BadQueueBuffer,
            "{} needs an end-of-pipe buffer, and none is mapped at {:#x}",
            device.model.target,
            args.eop_buffer_address
        );
        let sizes = SaveAreaSizes::new(device.model, self.kernel);
        let (area, area_bytes) = (args.ctx_save_restore_address, args.ctx_save_restore_size);
        require!(
            area_bytes >= sizes.area
                && pages.covers(area, u64::from(area_bytes) * u64::from(device.model.xccs)),
            BadQueueBuffer,
            "the wave save area at {area:#x} has {area_bytes:#x} bytes for each XCC; {:#x} must be mapped",
            sizes.area
        );
        for (xcc, header) in headers(device, args, caller).enumerate() {
            let left = u64::from(device.model.xccs) - xcc as u64;
            let expected = (left * u64::from(area_bytes), sizes.debug * device.model.xccs);
            let found = header.map(|header| (header.debug_offset.into(), header.debug_size));
            require!(
                found == Some(expected),
                BadSaveAreaHeader,
                "the CPU reads the debug offset and size of XCC {xcc} as {found:x?}, and they should be {expected:x?}"
            );
        }
        Ok(())
    }

    fn record_queue(
        &self,
        device: &Device,
        pages: &PageTable,
        args: &kfd_ioctl_create_queue_args,
        caller: Caller,
    ) {
        let hardware = &self.hardware;
        if args.queue_type != KFD_IOC_QUEUE_TYPE_COMPUTE_AQL {
            return hardware.record_buffer(pages, "SDMA ring", args.ring_base_address);
        }
        hardware.record_buffer(pages, "ring", args.ring_base_address);
        hardware.record_buffer(pages, "queue descriptor", args.read_pointer_address);
        hardware.record_buffer(pages, "end-of-pipe buffer", args.eop_buffer_address);
        hardware.record_buffer(pages, "save area", args.ctx_save_restore_address);
        hardware.report.record("save-area", || {
            let words =
                headers(device, args, caller).map(|header| header.map(bytemuck::cast::<_, [u32; 10]>));
            json!({"headers": words.collect::<Vec<_>>()})
        });
    }

    /// `pqm_update_queue_properties`.
    pub(super) fn update_queue(&self, args: &mut kfd_ioctl_update_queue_args) -> Result<(), Errno> {
        let bytes = check_properties(args.queue_percentage, args.queue_priority, args.ring_size)?;
        let mut process = self.process.lock();
        let queue = process.queues.get_mut(&args.queue_id).ok_or(Errno::EFAULT)?;
        if let Some(held) = queue.buffers.first_mut().filter(|_| args.ring_base_address != 0) {
            let pages = self.hardware.devices[queue.gpu].pages.read();
            *held = exact_buffer(&pages, args.ring_base_address, bytes.into()).or(Err(Errno::EFAULT))?;
        }
        self.scheduler.update(
            queue.gpu,
            args.queue_id,
            ring(args.ring_base_address, bytes, args.queue_percentage),
        );
        Ok(())
    }

    pub(super) fn destroy_queue(&self, args: &mut kfd_ioctl_destroy_queue_args) -> Result<(), Errno> {
        let mut process = self.process.lock();
        let queue = process.queues.remove(&args.queue_id).ok_or(Errno::EINVAL)?;
        self.scheduler.remove(queue.gpu, args.queue_id);
        self.hardware.devices[queue.gpu].wave_sync.lock().queue.take_if(|owner| *owner == args.queue_id);
        self.hardware.report.count(|counters| counters.live_queues -= 1);
        Ok(())
    }

    /// `kfd_ioctl_alloc_queue_gws` and `pqm_set_gws`.
    pub(super) fn allocate_gws(&self, args: &mut kfd_ioctl_alloc_queue_gws_args) -> Result<(), Errno> {
        let process = self.process.lock();
        let device = &self.hardware.devices[process.queues.get(&args.queue_id).ok_or(Errno::EINVAL)?.gpu];
        check(device.model.has_gws(), Errno::ENODEV)?;
        let (mut unit, is_wanted) = (device.wave_sync.lock(), args.num_gws != 0);
        check(!is_wanted || unit.queue.is_none(), Errno::EBUSY)?;
        check(is_wanted || unit.queue.is_some(), Errno::EINVAL)?;
        (*unit, args.first_gws) = (WaveSync::of(is_wanted.then_some(args.queue_id)), 0);
        Ok(())
    }

    /// `kfd_process_evict_queues` and `kfd_process_restore_queues`, for one GPU.
    pub fn evict_queues(&self, gpu: usize) {
        self.scheduler.evict(gpu);
    }

    /// `kfd_ioctl_set_cu_mask` and `pqm_update_mqd`. The mask is checked, and has no effect.
    pub(super) fn set_cu_mask(
        &self,
        args: &mut kfd_ioctl_set_cu_mask_args,
        caller: Caller,
    ) -> Result<(), Errno> {
        const EVEN_BITS: u32 = 0x5555_5555;
        check(args.num_cu_mask != 0 && args.num_cu_mask.is_multiple_of(32), Errno::EINVAL)?;
        let mask: Vec<u32> = caller.read_array(args.cu_mask_ptr, args.num_cu_mask.min(1024) / 32)?;
        let gpu = self.process.lock().queues.get(&args.queue_id).ok_or(Errno::EFAULT)?.gpu;
        let in_pairs = mask.iter().all(|word| word & EVEN_BITS == word >> 1 & EVEN_BITS);
        check(in_pairs || self.hardware.devices[gpu].model.is_gfx9(), Errno::EINVAL)
    }
}

fn save_area_bytes(device: &Device, args: &kfd_ioctl_create_queue_args, sizes: &SaveAreaSizes) -> u64 {
    let per_xcc = u64::from(args.ctx_save_restore_size) + u64::from(sizes.debug);
    (per_xcc * u64::from(device.model.xccs)).next_multiple_of(PAGE_SIZE)
}

/// Each XCC's save-area header, if the CPU can read it.
fn headers(
    device: &Device,
    args: &kfd_ioctl_create_queue_args,
    caller: Caller,
) -> impl Iterator<Item = Option<kfd_context_save_area_header>> + use<> {
    let (area, stride) = (args.ctx_save_restore_address, u64::from(args.ctx_save_restore_size));
    (0..u64::from(device.model.xccs)).map(move |xcc| caller.try_read(area.wrapping_add(xcc * stride)))
}

/// `init_user_queue`: the MES firmware reads the write pointer from a page that is pinned on its own GPU.
fn check_write_pointer(device: &Device, pages: &PageTable, address: u64) -> Result<(), Errno> {
    let mapping = pages.find(address).or(Err(Errno::EINVAL))?;
    check((mapping.handle >> 32) as u32 == device.gpu_id, Errno::EINVAL)?;
    check(!mapping.flags.contains(AllocFlags::USERPTR), Errno::EPERM)
}

/// `allocate_sdma_queue` and `allocate_doorbell`. An SDMA queue's doorbell names its engine and slot.
fn free_doorbell(
    process: &Process,
    device: &Device,
    args: &kfd_ioctl_create_queue_args,
) -> Result<u32, Errno> {
    let is_free = |doorbell: &u32| {
        !process.queues.values().any(|queue| queue.gpu == device.index && queue.doorbell == *doorbell)
    };
    let ordinary = device.config.sdma_engines;
    let all = ordinary + device.config.xgmi_sdma_engines();
    let engines = match args.queue_type {
        KFD_IOC_QUEUE_TYPE_SDMA => 0..ordinary,
        KFD_IOC_QUEUE_TYPE_SDMA_XGMI => ordinary..all,
        KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID if args.sdma_engine_id < all => {
            args.sdma_engine_id..args.sdma_engine_id + 1
        }
        KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID => return Err(Errno::EINVAL),
        _ => return (FIRST_COMPUTE_DOORBELL..1024).find(is_free).ok_or(Errno::EBUSY),
    };
    (0..device.model.sdma_queues_per_engine())
        .flat_map(|slot| engines.clone().map(move |engine| FIRST_SDMA_DOORBELL + engine * 10 + slot))
        .find(is_free)
        .ok_or(Errno::ENOMEM)
}

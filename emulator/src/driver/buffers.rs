//! Allocating buffers and mapping them to GPUs: `amdgpu_amdkfd_gpuvm.c`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use kfd_sys::ioctl::*;
use kfd_sys::{Errno, Mmap, PAGE_SIZE};

use super::dmabuf::Origin;
use super::files::MmapKind;
use super::process::{LAST_ADDRESS, Process};
use super::{Driver, OpenFile, check};
use crate::config::Class;
use crate::hardware::{Device, Stop};
use crate::memory::{Caller, HostMemory, Mapping};
use crate::{PeerLink, Rule};

/// `AMDGPU_VM_RESERVED_VRAM`: what the driver keeps back for page tables.
const RESERVED_VRAM: u64 = 8 << 20;
/// `VRAM_AVAILABLITY_ALIGN`.
const AVAILABILITY_UNIT: u64 = 2 << 20;

pub(super) struct Buffer {
    /// The GPU that allocated the memory.
    pub owner: usize,
    pub address: u64,
    /// As given, but with only the kind of memory that the driver chose.
    pub flags: AllocFlags,
    pub memory: Arc<HostMemory>,
    /// One bit for each GPU that has it mapped.
    mapped: u64,
    is_mapped_by_cpu: bool,
    pub imported: bool,
}

impl Buffer {
    pub fn new(owner: &Device, address: u64, flags: AllocFlags, memory: Arc<HostMemory>) -> Self {
        Self {
            owner: owner.index,
            address,
            flags,
            memory,
            mapped: 0,
            is_mapped_by_cpu: false,
            imported: false,
        }
    }
}

pub(super) struct Buffers {
    by_handle: HashMap<u64, Buffer>,
    /// Handles that were freed. As the driver does, the lowest is given out again at once.
    free_handles: BTreeSet<u64>,
    usage: Vec<Usage>,
    host_bytes: u64,
    pub event_page: Option<u64>,
}

#[derive(Clone, Default)]
struct Usage {
    handles: u32,
    vram_bytes: u64,
    rounded_vram_bytes: u64,
}

impl Buffers {
    pub fn new(gpus: usize) -> Self {
        Self {
            by_handle: HashMap::new(),
            free_handles: BTreeSet::new(),
            usage: vec![Usage::default(); gpus],
            host_bytes: 0,
            event_page: None,
        }
    }

    pub fn get(&self, handle: u64) -> Option<&Buffer> {
        self.by_handle.get(&handle)
    }

    pub fn insert(&mut self, device: &Device, buffer: Buffer) -> u64 {
        self.account(&buffer, u64::wrapping_add);
        let first = u64::from(device.gpu_id) << 32;
        let handle = self.free_handles.range(first..first + (1 << 32)).next().copied().unwrap_or_else(|| {
            self.usage[device.index].handles += 1;
            first + u64::from(self.usage[device.index].handles - 1)
        });
        self.free_handles.remove(&handle);
        self.by_handle.insert(handle, buffer);
        handle
    }

    fn remove(&mut self, handle: u64) -> Option<Buffer> {
        let buffer = self.by_handle.remove(&handle)?;
        self.account(&buffer, u64::wrapping_sub);
        self.free_handles.insert(handle);
        Some(buffer)
    }

    fn account(&mut self, buffer: &Buffer, apply: fn(u64, u64) -> u64) {
        let usage = &mut self.usage[buffer.owner];
        let bytes = if buffer.imported { 0 } else { buffer.memory.bytes() };
        if buffer.flags.contains(AllocFlags::VRAM) {
            usage.vram_bytes = apply(usage.vram_bytes, bytes);
            usage.rounded_vram_bytes =
                apply(usage.rounded_vram_bytes, bytes.next_multiple_of(AVAILABILITY_UNIT));
        } else {
            self.host_bytes = apply(self.host_bytes, bytes);
        }
    }

    /// `amdgpu_amdkfd_reserve_mem_limit`.
    fn has_room(&self, device: &Device, kind: AllocFlags, bytes: u64) -> bool {
        let (used, limit) = match kind {
            AllocFlags::VRAM => {
                (self.usage[device.index].vram_bytes, device.config.vram_bytes.saturating_sub(RESERVED_VRAM))
            }
            _ => (self.host_bytes, super::topology::HOST_MEMORY_BYTES),
        };
        used.saturating_add(bytes) <= limit
    }
}

/// The offset at which the render node maps a buffer.
fn render_offset(handle: u64) -> u64 {
    (u64::from(handle as u32) + (1 << 20)) * PAGE_SIZE
}

impl Driver {
    pub(super) fn allocate(
        &self,
        args: &mut kfd_ioctl_alloc_memory_of_gpu_args,
        caller: Caller,
    ) -> Result<(), Errno> {
        const KINDS: [AllocFlags; 5] = [
            AllocFlags::VRAM,
            AllocFlags::GTT,
            AllocFlags::USERPTR,
            AllocFlags::DOORBELL,
            AllocFlags::MMIO_REMAP,
        ];
        check(args.size != 0, Errno::EINVAL)?;
        let flags = AllocFlags::from_bits_retain(args.flags);
        self.check_unshared(args.va_addr, args.size)?;
        if flags.contains(AllocFlags::USERPTR) {
            self.check_unshared(args.mmap_offset, args.size)?;
        }
        let device = self.device(args.gpu_id)?;
        check(
            !(device.config.small_bar && flags.contains(AllocFlags::VRAM | AllocFlags::PUBLIC)),
            Errno::EINVAL,
        )?;
        let mut process = self.process.lock();
        process.bind(device, Errno::ENODEV)?;
        if flags.contains(AllocFlags::AQL_QUEUE_MEM) {
            self.violate(
                device,
                Rule::NotEmulated,
                "the allocation asks for a buffer that is mapped twice, which only gfx7 and gfx8 need",
            );
        }
        let kind = KINDS.into_iter().find(|&kind| flags.contains(kind)).ok_or(Errno::EINVAL)?;
        let flags = flags.difference(AllocFlags::from_iter(KINDS)) | kind;
        let bytes = args.size.checked_next_multiple_of(PAGE_SIZE).ok_or(Errno::EINVAL)?;
        check(process.buffers.has_room(device, kind, bytes), Errno::ENOMEM)?;
        let memory = match kind {
            AllocFlags::USERPTR => {
                check(args.mmap_offset != 0, Errno::EINVAL)?;
                let memory = caller.lend(args.mmap_offset, bytes)?;
                self.check_user_pages(&mut process, device, args.va_addr, &memory);
                Arc::new(memory)
            }
            AllocFlags::DOORBELL => {
                check(args.size == DOORBELL_BLOCK_SIZE, Errno::EINVAL)?;
                Arc::clone(device.doorbells()?)
            }
            _ => {
                check(kind != AllocFlags::MMIO_REMAP || args.size == PAGE_SIZE, Errno::EINVAL)?;
                Arc::new(HostMemory::allocate(&Origin { gpu_id: device.gpu_id, flags }.file_name(), bytes)?)
            }
        };
        let buffer = Buffer::new(device, args.va_addr, flags, Arc::clone(&memory));
        args.handle = process.buffers.insert(device, buffer);
        args.mmap_offset = match kind {
            AllocFlags::MMIO_REMAP => MmapKind::Mmio.offset(device.gpu_id),
            _ => render_offset(args.handle),
        };
        if kind == AllocFlags::USERPTR {
            self.user_pages.lock().insert(args.handle, &memory);
        }
        self.count_buffers(&process.buffers);
        Ok(())
    }

    fn check_user_pages(&self, process: &mut Process, device: &Device, address: u64, memory: &HostMemory) {
        let (start, bytes) = (memory.address(), memory.bytes());
        let is_unshareable = !self.kernel.has_svm || self.has_buffer_within(start..start + bytes);
        self.expect_as_rocr(device, address == start || is_unshareable, || {
            format!(
                "the host's pages at {start:#x} are given the address {address:#x}; share them through SVM"
            )
        });
        let has_policy = process.numa_policies.remove(&start).is_some_and(|length| length >= bytes);
        self.expect_as_rocr(device, self.kernel.sockets == 1 || address != start || has_policy, || {
            format!(
                "the pages at {start:#x} have had no mbind, so each round of NUMA balancing evicts all queues"
            )
        });
    }

    pub(super) fn free(&self, args: &mut kfd_ioctl_free_memory_of_gpu_args) -> Result<(), Errno> {
        let buffers = &mut self.process.lock().buffers;
        check(buffers.event_page != Some(args.handle), Errno::EPERM)?;
        check(buffers.get(args.handle).ok_or(Errno::EINVAL)?.mapped == 0, Errno::EBUSY)?;
        if let Some(buffer) = buffers.remove(args.handle) {
            self.user_pages.lock().remove(args.handle, &buffer.memory);
            if buffer.address != 0 {
                self.hardware.checks.checker.released(buffer.address..buffer.address + buffer.memory.bytes());
            }
        }
        self.count_buffers(buffers);
        Ok(())
    }

    pub(super) fn map(
        &self,
        args: &mut kfd_ioctl_map_memory_to_gpu_args,
        caller: Caller,
    ) -> Result<(), Errno> {
        let gpu_ids = gpu_list(args.device_ids_array_ptr, args.n_devices, args.n_success, caller)?;
        let mut process = self.process.lock();
        process.bind(self.device((args.handle >> 32) as u32)?, Errno::ENODEV)?;
        for gpu_id in gpu_ids {
            let device = self.device(gpu_id)?;
            process.bind(device, Errno::ENODEV)?;
            let buffer = process.buffers.by_handle.get_mut(&args.handle).ok_or(Errno::ENOMEM)?;
            let is_own = buffer.flags.intersects(AllocFlags::VRAM | AllocFlags::GTT) && !buffer.imported;
            self.expect_as_rocr(device, buffer.is_mapped_by_cpu || !is_own, || {
                format!(
                    "the buffer at {:#x} has no CPU mapping at that address, so a debugger cannot read it",
                    buffer.address
                )
            });
            if buffer.mapped & 1 << device.index == 0 {
                attach(args.handle, buffer, &self.hardware.devices[buffer.owner], device)?;
            }
            args.n_success += 1;
        }
        Ok(())
    }

    pub(super) fn unmap(
        &self,
        args: &mut kfd_ioctl_unmap_memory_from_gpu_args,
        caller: Caller,
    ) -> Result<(), Errno> {
        let gpu_ids = gpu_list(args.device_ids_array_ptr, args.n_devices, args.n_success, caller)?;
        let Process { buffers, queues, .. } = &mut *self.process.lock();
        self.device((args.handle >> 32) as u32)?;
        let buffer = buffers.by_handle.get_mut(&args.handle).ok_or(Errno::ENOMEM)?;
        for gpu_id in gpu_ids {
            let device = self.device(gpu_id)?;
            check(buffer.mapped & 1 << device.index != 0, Errno::EINVAL)?;
            check(!queues.values().any(|queue| queue.holds(device, args.handle)), Errno::EBUSY)?;
            self.hardware.unmap(device, &mut device.pages.write(), buffer.address);
            buffer.mapped &= !(1 << device.index);
            args.n_success += 1;
        }
        Ok(())
    }

    pub(super) fn available_memory(
        &self,
        args: &mut kfd_ioctl_get_available_memory_args,
    ) -> Result<(), Errno> {
        let device = self.device(args.gpu_id)?;
        let used = self.process.lock().buffers.usage[device.index].rounded_vram_bytes;
        args.available =
            device.config.vram_bytes.saturating_sub(used + RESERVED_VRAM) & !(AVAILABILITY_UNIT - 1);
        Ok(())
    }

    /// `drm_gem_mmap` and `amdgpu_gem_object_mmap`.
    pub(super) fn render_mmap(
        &self,
        device: &Device,
        file: OpenFile,
        request: &Mmap,
    ) -> Result<Arc<HostMemory>, Errno> {
        if let Some((memory, flags)) =
            self.gem_files.lock().get(&file).and_then(|file| file.at_offset(request.offset))
        {
            self.check_visible(device, flags, request);
            return check(request.length <= memory.bytes(), Errno::EINVAL).map(|()| Arc::clone(memory));
        }
        let Process { buffers, bindings, .. } = &mut *self.process.lock();
        let index = request.offset.checked_sub(render_offset(0)).ok_or(Errno::EINVAL)? / PAGE_SIZE;
        let handle = u64::from(device.gpu_id) << 32 | u64::from(u32::try_from(index).or(Err(Errno::EINVAL))?);
        let buffer =
            buffers.by_handle.get_mut(&handle).filter(|buffer| !buffer.imported).ok_or(Errno::EINVAL)?;
        check(request.length <= buffer.memory.bytes(), Errno::EINVAL)?;
        check(bindings[device.index].render_file == Some(file), Errno::EACCES)?;
        check(!buffer.flags.contains(AllocFlags::USERPTR), Errno::EPERM)?;
        self.check_visible(device, buffer.flags, request);
        buffer.is_mapped_by_cpu |= request.address == buffer.address;
        Ok(Arc::clone(&buffer.memory))
    }

    fn check_visible(&self, device: &Device, flags: AllocFlags, request: &Mmap) {
        if device.config.small_bar && device.holds(flags) && request.protection != libc::PROT_NONE {
            let detail = format!("the CPU maps VRAM at {:#x}, which a small BAR hides", request.address);
            self.violate(device, Rule::HiddenVramMapped, &detail);
        }
    }

    pub(super) fn count_buffers(&self, buffers: &Buffers) {
        self.hardware.report.count(|counters| {
            counters.live_buffers = buffers.by_handle.len() as u64;
            counters.vram_bytes = buffers.usage.iter().map(|usage| usage.vram_bytes).sum();
            counters.host_bytes = buffers.host_bytes;
        });
    }

    pub(super) fn violate(&self, device: &Device, rule: Rule, detail: &str) {
        self.hardware.stop(device, Stop::Violation(rule, detail.to_owned()));
    }
}

/// The GPUs that a map or unmap call has yet to serve.
fn gpu_list(address: u64, count: u32, done: u32, caller: Caller) -> Result<Vec<u32>, Errno> {
    check(count != 0 && done <= count, Errno::EINVAL)?;
    Ok(caller.read_array(address, count)?.split_off(done as usize))
}

/// `kfd_mem_attach` and `amdgpu_vm_bo_map`.
fn attach(handle: u64, buffer: &mut Buffer, owner: &Device, device: &Device) -> Result<(), Errno> {
    let Buffer { address, flags, .. } = *buffer;
    let last = address.saturating_add(buffer.memory.bytes() - 1);
    check(address != 0 && address.is_multiple_of(PAGE_SIZE) && last <= LAST_ADDRESS, Errno::EINVAL)?;
    if owner.holds(flags) && device.index != owner.index && device.model.class != Class::Apu {
        check(device.config.link_to(&owner.config) != PeerLink::None, Errno::EINVAL)?;
    }
    let mut pages = device.pages.write();
    buffer.memory.restore();
    let mapping = Mapping { handle, ..device.mapping(owner, address, flags, Arc::clone(&buffer.memory)) };
    check(pages.insert(mapping), Errno::EINVAL)?;
    buffer.mapped |= 1 << device.index;
    Ok(())
}

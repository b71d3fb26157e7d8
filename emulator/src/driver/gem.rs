//! The graphics driver's handles for buffers, and mappings that are made with them: `drm_prime.c` and
//! `amdgpu_gem.c`. Virtual memory management is built on these.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::AsFd;
use std::sync::Arc;

use bytemuck::Pod;
use kfd_sys::drm::*;
use kfd_sys::ioctl::{AllocFlags, MINOR_WITH_VIRTUAL_MEMORY, request_size};
use kfd_sys::{Errno, PAGE_SIZE};
use serde_json::json;

use super::dmabuf::{Origin, export};
use super::gem_info::{DRM_IOCTL_AMDGPU_GEM_METADATA, DRM_IOCTL_AMDGPU_GEM_OP, MetadataCall, OperationCall};
use super::process::LAST_ADDRESS;
use super::{Driver, OpenFile, check};
use crate::Rule;
use crate::hardware::Device;
use crate::memory::{Caller, HostMemory, Mapping};

/// `AMDGPU_VA_RESERVED_BOTTOM`.
const FIRST_ADDRESS: u64 = 1 << 16;
/// Where a render file's offsets for these handles start, past those of the KFD's.
const FIRST_OFFSET: u64 = 1 << 48;
/// What such a mapping has in place of a handle of the KFD's.
const NO_KFD_HANDLE: u64 = u64::MAX;
/// `GEM_VA` came to signal timelines in the time of this version of the KFD.
const MINOR_WITH_TIMELINES: u32 = 18;
const PERMISSIONS: u32 = AMDGPU_VM_PAGE_READABLE | AMDGPU_VM_PAGE_WRITEABLE | AMDGPU_VM_PAGE_EXECUTABLE;
/// The permissions, and the flags that delay an update or choose how memory is cached.
const VALID_FLAGS: u32 = PERMISSIONS | 0x3E1;
const DRM_SYNCOBJ_WAIT_FLAGS_WAIT_FOR_SUBMIT: u32 = 2;

/// What one open render file holds.
#[derive(Default)]
pub(super) struct GemFile {
    objects: BTreeMap<u32, Object>,
    /// By the inode of the buffer's file.
    handles: HashMap<u64, u32>,
    /// Handles that were closed. The lowest is given out again at once.
    closed: std::collections::BTreeSet<u32>,
    /// The end of each mapping, by its start.
    mappings: BTreeMap<u64, u64>,
    /// The last point of each timeline.
    timelines: BTreeMap<u32, u64>,
}

struct Object {
    origin: Origin,
    memory: Arc<HostMemory>,
    /// Where it is mapped, and whether queues can reach it there.
    mapped_at: HashMap<u64, bool>,
}

impl GemFile {
    /// The memory at an offset into the file, with the flags that it was allocated with.
    pub fn at_offset(&self, offset: u64) -> Option<(&Arc<HostMemory>, AllocFlags)> {
        let handle = u32::try_from(offset.checked_sub(FIRST_OFFSET)? / PAGE_SIZE).ok()?;
        self.objects.get(&handle).map(|object| (&object.memory, object.origin.flags))
    }
}

/// One ioctl on a render file.
pub(super) struct GemCall<'a> {
    pub driver: &'a Driver,
    pub device: &'a Device,
    pub file: OpenFile,
    pub request: u32,
    pub argument: u64,
    pub caller: Caller,
}

impl GemCall<'_> {
    /// Serves the call if it is one of these. As in `drm_ioctl`, only its index counts.
    pub fn serve(&self) -> Option<Result<(), Errno>> {
        let is = |request: u32| self.request as u8 == request as u8;
        Some(match () {
            () if is(DRM_IOCTL_PRIME_FD_TO_HANDLE) => self.with("PRIME_FD_TO_HANDLE", Self::import),
            () if is(DRM_IOCTL_PRIME_HANDLE_TO_FD) => self.with("PRIME_HANDLE_TO_FD", Self::export),
            () if is(DRM_IOCTL_GEM_CLOSE) => self.with("GEM_CLOSE", Self::close),
            () if is(DRM_IOCTL_AMDGPU_GEM_MMAP) => self.with("AMDGPU_GEM_MMAP", Self::offset),
            () if is(DRM_IOCTL_AMDGPU_GEM_VA) => self.with("AMDGPU_GEM_VA", Self::change_mapping),
            () if is(DRM_IOCTL_AMDGPU_GEM_METADATA) => self.with("AMDGPU_GEM_METADATA", Self::metadata),
            () if is(DRM_IOCTL_AMDGPU_GEM_OP) => self.with("AMDGPU_GEM_OP", Self::describe),
            () if is(DRM_IOCTL_SYNCOBJ_CREATE) => self.with("SYNCOBJ_CREATE", Self::create_timeline),
            () if is(DRM_IOCTL_SYNCOBJ_DESTROY) => self.with("SYNCOBJ_DESTROY", Self::destroy_timeline),
            () if is(DRM_IOCTL_SYNCOBJ_TIMELINE_WAIT) => self.with("SYNCOBJ_TIMELINE_WAIT", Self::wait),
            () => return None,
        })
    }

    /// A short struct is extended with zeros.
    fn with<T: Pod>(
        &self,
        name: &str,
        handler: fn(&Self, &mut GemFile, &mut T) -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        let (size, mut args) = (request_size(self.request).min(size_of::<T>()), T::zeroed());
        self.caller.read_into(self.argument, &mut bytemuck::bytes_of_mut(&mut args)[..size])?;
        let (given, mut files) = (args, self.driver.gem_files.lock());
        let result = handler(self, files.entry(self.file).or_default(), &mut args);
        let handles = files.values().map(|file| file.objects.len() as u64).sum();
        let report = &self.driver.hardware.report;
        report.count(|counters| counters.render_handles = handles);
        report.record("drm", || {
            let words: &[u32] = bytemuck::cast_slice(bytemuck::bytes_of(&given));
            json!({"name": name, "words": words, "errno": result.err().map(|errno| format!("{errno:?}"))})
        });
        let copies_out = self.request >> 31 != 0;
        result.and_then(|()| {
            self.caller.write(self.argument, &bytemuck::bytes_of(&args)[..size * usize::from(copies_out)])
        })
    }

    fn import(&self, file: &mut GemFile, args: &mut drm_prime_handle) -> Result<(), Errno> {
        let dmabuf = self.caller.file(args.fd as u32)?;
        let origin = Origin::of(&dmabuf)?;
        check(origin.flags.intersects(AllocFlags::VRAM | AllocFlags::GTT), Errno::EINVAL)?;
        let memory = Arc::new(HostMemory::share(dmabuf.as_fd())?);
        args.handle = *file.handles.entry(memory.page_id(0).file).or_insert_with(|| {
            let handle = file.closed.pop_first().unwrap_or(file.objects.len() as u32 + 1);
            file.objects.insert(handle, Object { origin, memory, mapped_at: HashMap::new() });
            handle
        });
        Ok(())
    }

    fn export(&self, file: &mut GemFile, args: &mut drm_prime_handle) -> Result<(), Errno> {
        args.fd = export(&file.objects.get(&args.handle).ok_or(Errno::ENOENT)?.memory, args.flags)?;
        Ok(())
    }

    /// `amdgpu_gem_object_close` takes the buffer's mappings with it.
    fn close(&self, file: &mut GemFile, args: &mut drm_gem_close) -> Result<(), Errno> {
        let object = file.objects.remove(&args.handle).ok_or(Errno::EINVAL)?;
        file.handles.remove(&object.memory.page_id(0).file);
        file.closed.insert(args.handle);
        object
            .mapped_at
            .into_iter()
            .for_each(|(address, is_reachable)| self.unmap(file, address, is_reachable));
        Ok(())
    }

    fn offset(&self, file: &mut GemFile, args: &mut u64) -> Result<(), Errno> {
        let handle = *args as u32;
        check(file.objects.contains_key(&handle), Errno::ENOENT)?;
        *args = FIRST_OFFSET + u64::from(handle) * PAGE_SIZE;
        Ok(())
    }

    fn metadata(&self, file: &mut GemFile, args: &mut MetadataCall) -> Result<(), Errno> {
        args.serve(&file.objects.get(&args.handle).ok_or(Errno::ENOENT)?.memory)
    }

    fn describe(&self, file: &mut GemFile, args: &mut OperationCall) -> Result<(), Errno> {
        let object = file.objects.get(&args.handle).ok_or(Errno::ENOENT)?;
        args.serve(&object.memory, object.origin.flags, self.caller)
    }

    /// `amdgpu_gem_va_ioctl`.
    fn change_mapping(&self, file: &mut GemFile, args: &mut drm_amdgpu_gem_va) -> Result<(), Errno> {
        let (driver, address) = (self.driver, args.va_address);
        let fits = address >= FIRST_ADDRESS && address.saturating_add(args.map_size) <= LAST_ADDRESS + 1;
        check(fits && args.flags & !VALID_FLAGS == 0, Errno::EINVAL)?;
        let timeline = Some(args.vm_timeline_syncobj_out).filter(|&handle| handle != 0);
        driver.expect_as_rocr(self.device, timeline.is_some(), || {
            "GEM_VA names no timeline, so a kernel may run before the page tables have changed".into()
        });
        let timeline = timeline.filter(|_| driver.kernel.minor_version >= MINOR_WITH_TIMELINES);
        check(timeline.is_none_or(|handle| file.timelines.contains_key(&handle)), Errno::ENOENT)?;
        match args.operation {
            AMDGPU_VA_OP_MAP => self.map(file, args)?,
            AMDGPU_VA_OP_UNMAP => {
                let object = file.objects.get_mut(&args.handle).ok_or(Errno::ENOENT)?;
                let is_reachable = object.mapped_at.remove(&address).ok_or(Errno::ENOENT)?;
                self.unmap(file, address, is_reachable);
            }
            3 | 4 => {
                driver.violate(self.device, Rule::NotEmulated, "GEM_VA was asked to clear or replace a range")
            }
            _ => return Err(Errno::EINVAL),
        }
        file.timelines.extend(timeline.map(|handle| (handle, args.vm_timeline_point)));
        Ok(())
    }

    /// `amdgpu_vm_bo_map`. Queues see the mapping only if the file is the one that the KFD has acquired.
    fn map(&self, file: &mut GemFile, args: &drm_amdgpu_gem_va) -> Result<(), Errno> {
        let drm_amdgpu_gem_va { va_address: address, offset_in_bo: offset, map_size: size, .. } = *args;
        let (driver, device) = (self.driver, self.device);
        let object = file.objects.get_mut(&args.handle).ok_or(Errno::ENOENT)?;
        check(size != 0 && (address | offset | size).is_multiple_of(PAGE_SIZE), Errno::EINVAL)?;
        check(offset.saturating_add(size) <= object.memory.bytes(), Errno::EINVAL)?;
        let below = file.mappings.range(..address + size).next_back();
        check(below.is_none_or(|(_, &end)| end <= address), Errno::EINVAL)?;
        let is_acquired = driver.process.lock().bindings[device.index].render_file == Some(self.file);
        if is_acquired && driver.kernel.minor_version < MINOR_WITH_VIRTUAL_MEMORY {
            let detail =
                "GEM_VA maps memory for queues, which a driver before 1.15 loses when it evicts them";
            driver.violate(device, Rule::NotEmulated, detail);
        }
        let is_reachable = is_acquired && args.flags & PERMISSIONS != 0;
        if is_reachable {
            let mut flags = object.origin.flags;
            flags.set(AllocFlags::WRITABLE, args.flags & AMDGPU_VM_PAGE_WRITEABLE != 0);
            flags.set(AllocFlags::EXECUTABLE, args.flags & AMDGPU_VM_PAGE_EXECUTABLE != 0);
            let memory = match size == object.memory.bytes() {
                true => Arc::clone(&object.memory),
                false => Arc::new(object.memory.part(offset, size)?),
            };
            let mapping = device.mapping(driver.device(object.origin.gpu_id)?, address, flags, memory);
            check(device.pages.write().insert(Mapping { handle: NO_KFD_HANDLE, ..mapping }), Errno::EINVAL)?;
        }
        object.mapped_at.insert(address, is_reachable);
        file.mappings.insert(address, address + size);
        Ok(())
    }

    fn unmap(&self, file: &mut GemFile, address: u64, is_reachable: bool) {
        file.mappings.remove(&address);
        if is_reachable {
            self.driver.hardware.unmap(self.device, &mut self.device.pages.write(), address);
        }
    }

    fn create_timeline(&self, file: &mut GemFile, args: &mut drm_syncobj_create) -> Result<(), Errno> {
        args.handle = file.timelines.last_key_value().map_or(1, |(last, _)| last + 1);
        file.timelines.insert(args.handle, 0);
        Ok(())
    }

    fn destroy_timeline(&self, file: &mut GemFile, args: &mut drm_syncobj_create) -> Result<(), Errno> {
        file.timelines.remove(&args.handle).map(drop).ok_or(Errno::EINVAL)
    }

    /// Page tables change at once here, so every point that has been made has been reached.
    fn wait(&self, file: &mut GemFile, args: &mut drm_syncobj_timeline_wait) -> Result<(), Errno> {
        let handles: Vec<u32> = self.caller.read_array(args.handles, args.count_handles)?;
        let points: Vec<u64> = self.caller.read_array(args.points, args.count_handles)?;
        for (handle, point) in handles.iter().zip(points) {
            let last = *file.timelines.get(handle).ok_or(Errno::ENOENT)?;
            if last < point.max(1) && args.flags & DRM_SYNCOBJ_WAIT_FLAGS_WAIT_FOR_SUBMIT != 0 {
                let detail = "a thread waits for a timeline point that no earlier call has created";
                self.driver.violate(self.device, Rule::NotEmulated, detail);
            }
            check(last >= point.max(1), Errno::EINVAL)?;
        }
        Ok(())
    }
}

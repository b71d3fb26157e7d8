//! Opening and mapping `/dev/kfd` and the render nodes.

use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, RawFd};
use std::sync::Arc;

use kfd_sys::ioctl::DOORBELL_BLOCK_SIZE;
use kfd_sys::{DeviceFile, Errno, Mmap, PAGE_SIZE};
use rustix::fs::{MemfdFlags, fstat, memfd_create};

use super::{Driver, check};
use crate::hardware::Device;
use crate::memory::{HostMemory, system};

/// Bits 63:62 of an offset into `/dev/kfd`.
#[derive(Clone, Copy)]
pub(super) enum MmapKind {
    Mmio = 0,
    Events = 2,
    Doorbell = 3,
}

impl MmapKind {
    pub fn offset(self, gpu_id: u32) -> u64 {
        (self as u64) << 62 | u64::from(gpu_id) << 46
    }
}

pub(super) type Inode = (u64, u64);

/// An open device file. Each is an empty memfd, so duplicates of a descriptor are known by their inode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct OpenFile {
    pub device: DeviceFile,
    inode: Inode,
}

/// What an `mmap` of a device file maps.
pub(crate) enum Target {
    Memory(Arc<HostMemory>),
    /// Left out of a forked child.
    Registers(Arc<HostMemory>),
}

fn inode(fd: BorrowedFd<'_>) -> Result<Inode, Errno> {
    fstat(fd).map(|status| (status.st_dev, status.st_ino)).map_err(system::errno)
}

impl Driver {
    pub fn open(&self, file: DeviceFile) -> Result<RawFd, Errno> {
        check(self.kernel.present, Errno::ENOENT)?;
        match file {
            DeviceFile::Kfd => check(!self.kernel.no_access, Errno::EACCES)?,
            DeviceFile::Render(minor) => {
                let gpu = &self.render_device(minor)?.config;
                check(!gpu.denied, Errno::EPERM)?;
                check(!gpu.no_access, Errno::EACCES)?;
            }
        }
        let fd = memfd_create("aqlrt-device", MemfdFlags::CLOEXEC).map_err(system::errno)?;
        self.files.lock().insert(inode(fd.as_fd())?, file);
        Ok(fd.into_raw_fd())
    }

    pub fn find_file(&self, fd: BorrowedFd<'_>) -> Option<OpenFile> {
        let inode = inode(fd).ok()?;
        self.files.lock().get(&inode).map(|&device| OpenFile { device, inode })
    }

    /// Closing frees nothing else: the KFD process lasts as long as the address space.
    pub fn forget_file(&self, file: OpenFile) {
        self.files.lock().remove(&file.inode);
    }

    pub(super) fn render_device(&self, minor: u32) -> Result<&Device, Errno> {
        self.hardware.devices.iter().find(|device| device.render_minor() == minor).ok_or(Errno::ENOENT)
    }

    pub fn mmap_target(&self, file: OpenFile, request: &Mmap) -> Result<Target, Errno> {
        let shared = request.flags & libc::MAP_SHARED != 0;
        check(request.offset.is_multiple_of(PAGE_SIZE), Errno::EINVAL)?;
        check(shared || request.protection == libc::PROT_NONE, Errno::EINVAL)?;
        match file.device {
            DeviceFile::Kfd => self.kfd_mmap(request).map(Target::Registers),
            DeviceFile::Render(minor) => {
                self.render_mmap(self.render_device(minor)?, file, request).map(Target::Memory)
            }
        }
    }

    fn kfd_mmap(&self, request: &Mmap) -> Result<Arc<HostMemory>, Errno> {
        let length = request.length.checked_next_multiple_of(PAGE_SIZE).ok_or(Errno::ENOMEM)?;
        let kind = request.offset >> 62;
        if kind == MmapKind::Events as u64 {
            return self.hardware.events.map_page(length);
        }
        let device = self.device((request.offset >> 46) as u16 as u32).or(Err(Errno::ENODEV))?;
        if kind == MmapKind::Doorbell as u64 {
            check(length == DOORBELL_BLOCK_SIZE, Errno::EINVAL)?;
            device.doorbells().cloned()
        } else {
            check(kind == MmapKind::Mmio as u64 && length == PAGE_SIZE, Errno::EINVAL)?;
            HostMemory::allocate("aqlrt-registers", PAGE_SIZE).map(Arc::new)
        }
    }

    /// Runs `change`, which replaces or removes the CPU's mappings of a range, and says which with `unmaps`.
    ///
    /// As in `amdgpu_amdkfd_evict_userptr`, GPUs stand still meanwhile if they can reach the range, and
    /// afterwards fault on a buffer that has lost its pages.
    pub fn change_cpu_mappings<T>(
        &self,
        address: u64,
        length: u64,
        unmaps: bool,
        change: impl FnOnce() -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        self.end_sharing(address, length);
        if unmaps {
            self.hardware.checks.checker.unmapping(address..address.saturating_add(length));
        }
        let affected =
            if length == 0 { Vec::new() } else { self.user_pages.lock().overlapping(address, length) };
        if affected.is_empty() {
            return change();
        }
        let _still: Vec<_> = self.hardware.devices.iter().map(|device| device.pages.write()).collect();
        affected.iter().for_each(|memory| memory.withdraw());
        let result = change();
        // What another thread maps into a hole is not the buffer's.
        if !unmaps || result.is_err() {
            affected.iter().for_each(|memory| memory.restore());
        }
        result
    }
}

//! The calls on a render file: what the card is, and the graphics driver's way of mapping memory.
//!
//! The structs are those of `drm.h` and `amdgpu_drm.h`. An older kernel ignores the fields that it does not know.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};

use crate::{CallError, OpenFile};

type Result<T = ()> = std::result::Result<T, CallError>;

c_struct! {
    /// Ends a file's handle of a buffer.
    drm_gem_close: 8 {
        0 handle: u32,
        4 pad: u32,
    }

    /// Turns a dma-buf into a handle, or the reverse.
    drm_prime_handle: 12 {
        0 handle: u32,
        4 flags: u32,
        8 fd: i32,
    }

    /// Makes or ends an object that holds fences.
    drm_syncobj_create: 8 {
        0 handle: u32,
        4 flags: u32,
    }

    /// Waits for points on timelines of fences.
    drm_syncobj_timeline_wait: 48 {
        0 handles: u64,
        8 points: u64,
        16 timeout_nsec: i64,
        24 count_handles: u32,
        28 flags: u32,
        32 first_signaled: u32,
        36 pad: u32,
        40 deadline_nsec: u64,
    }

    /// Maps or unmaps part of a buffer in the file's address space.
    drm_amdgpu_gem_va: 64 {
        0 handle: u32,
        4 _pad: u32,
        8 operation: u32,
        12 flags: u32,
        16 va_address: u64,
        24 offset_in_bo: u64,
        32 map_size: u64,
        40 vm_timeline_point: u64,
        48 vm_timeline_syncobj_out: u32,
        52 num_syncobj_handles: u32,
        56 input_fence_syncobj_handles: u64,
    }
}

/// Takes a [`drm_gem_close`].
pub const DRM_IOCTL_GEM_CLOSE: u32 = 0x4008_6409;
/// Takes a [`drm_prime_handle`].
pub const DRM_IOCTL_PRIME_HANDLE_TO_FD: u32 = 0xC00C_642D;
/// Takes a [`drm_prime_handle`].
pub const DRM_IOCTL_PRIME_FD_TO_HANDLE: u32 = 0xC00C_642E;
/// Takes a [`drm_syncobj_create`].
pub const DRM_IOCTL_SYNCOBJ_CREATE: u32 = 0xC008_64BF;
/// Takes a struct with the layout of [`drm_syncobj_create`].
pub const DRM_IOCTL_SYNCOBJ_DESTROY: u32 = 0xC008_64C0;
/// Takes a [`drm_syncobj_timeline_wait`].
pub const DRM_IOCTL_SYNCOBJ_TIMELINE_WAIT: u32 = 0xC030_64CA;
/// Takes a handle in 64 bits, and puts the offset for `mmap` there.
pub const DRM_IOCTL_AMDGPU_GEM_MMAP: u32 = 0xC008_6441;
/// Takes a `drm_amdgpu_info`.
pub const DRM_IOCTL_AMDGPU_INFO: u32 = 0x4020_6445;
/// Takes a [`drm_amdgpu_gem_va`].
pub const DRM_IOCTL_AMDGPU_GEM_VA: u32 = 0xC040_6448;

/// An operation of [`drm_amdgpu_gem_va`].
pub const AMDGPU_VA_OP_MAP: u32 = 1;
/// An operation of [`drm_amdgpu_gem_va`].
pub const AMDGPU_VA_OP_UNMAP: u32 = 2;
/// A flag of [`drm_amdgpu_gem_va`].
pub const AMDGPU_VM_PAGE_READABLE: u32 = 2;
/// A flag of [`drm_amdgpu_gem_va`].
pub const AMDGPU_VM_PAGE_WRITEABLE: u32 = 4;
/// A flag of [`drm_amdgpu_gem_va`].
pub const AMDGPU_VM_PAGE_EXECUTABLE: u32 = 8;

/// What the topology does not say of a card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CardInfo {
    /// The PCI revision, which identifies the product together with the device id.
    pub pci_revision: u32,
    /// One of the `AMDGPU_FAMILY_*` values.
    pub family: u32,
    /// The frequency of the clock that time stamps count.
    pub clock_hertz: u64,
    /// Whether the GPU is part of an APU.
    pub is_integrated: bool,
}

/// These methods are for a render node. Each retries if its call is interrupted.
impl OpenFile {
    /// # Safety
    /// As for [`Os::ioctl`](crate::Os::ioctl), but for the size of `args`.
    unsafe fn call<T: bytemuck::Pod>(&self, request: u32, name: &'static str, mut args: T) -> Result<T> {
        assert_eq!(crate::ioctl::request_size(request), size_of::<T>());
        // SAFETY: the size is right, and the caller vouches for the rest.
        unsafe { self.repeat(request, name, (&raw mut args).cast()) }.map(|()| args)
    }

    /// What the graphics driver knows of the card: `AMDGPU_INFO_DEV_INFO`.
    pub fn card_info(&self) -> Result<CardInfo> {
        const AMDGPU_INFO_DEV_INFO: u64 = 0x16;
        // The start of `drm_amdgpu_info_device`, up to `ids_flags`.
        let mut words = [0u32; 36];
        let query =
            [words.as_mut_ptr() as u64, AMDGPU_INFO_DEV_INFO << 32 | size_of_val(&words) as u64, 0, 0];
        // SAFETY: `query` is a `drm_amdgpu_info`, and the driver writes no more than the size that it states.
        unsafe { self.call(DRM_IOCTL_AMDGPU_INFO, "DRM_IOCTL_AMDGPU_INFO", query) }?;
        Ok(CardInfo {
            pci_revision: words[3],
            family: words[4],
            clock_hertz: u64::from(words[7]) * 1000,
            is_integrated: words[34] & 1 != 0,
        })
    }

    /// The file's handle for a dma-buf. Importing a buffer again gives the same handle, with no reference count.
    pub fn import_buffer(&self, dmabuf: BorrowedFd<'_>) -> Result<u32> {
        let args = drm_prime_handle { fd: dmabuf.as_raw_fd(), ..Default::default() };
        // SAFETY: the struct holds no address.
        Ok(unsafe { self.call(DRM_IOCTL_PRIME_FD_TO_HANDLE, "DRM_IOCTL_PRIME_FD_TO_HANDLE", args) }?.handle)
    }

    /// Closes a handle, and removes every mapping that was made with it.
    ///
    /// # Safety
    /// Nobody else uses the handle. Afterwards the handle and its addresses may be reused for other memory.
    pub unsafe fn close_buffer(&self, handle: u32) -> Result {
        // SAFETY: the struct holds no address.
        unsafe { self.call(DRM_IOCTL_GEM_CLOSE, "DRM_IOCTL_GEM_CLOSE", drm_gem_close { handle, pad: 0 }) }
            .map(drop)
    }

    /// The offset into this file at which the CPU can map a buffer.
    pub fn buffer_offset(&self, handle: u32) -> Result<u64> {
        // SAFETY: the struct holds no address.
        unsafe { self.call(DRM_IOCTL_AMDGPU_GEM_MMAP, "DRM_IOCTL_AMDGPU_GEM_MMAP", u64::from(handle)) }
    }

    /// Starts a change of the GPU's page tables. It signals a point of the timeline in `args` when it is done.
    ///
    /// # Safety
    /// The addresses are the caller's own, and `args` names no fences to wait for.
    pub unsafe fn change_mapping(&self, args: drm_amdgpu_gem_va) -> Result {
        // SAFETY: the caller vouches for it.
        unsafe { self.call(DRM_IOCTL_AMDGPU_GEM_VA, "DRM_IOCTL_AMDGPU_GEM_VA", args) }.map(drop)
    }

    /// A timeline of fences, which lasts as long as the file.
    pub fn create_timeline(&self) -> Result<u32> {
        let args = drm_syncobj_create::default();
        // SAFETY: the struct holds no address.
        Ok(unsafe { self.call(DRM_IOCTL_SYNCOBJ_CREATE, "DRM_IOCTL_SYNCOBJ_CREATE", args) }?.handle)
    }

    /// Blocks until a point of a timeline is reached. It fails with `EINVAL` if no call has made that point.
    pub fn await_point(&self, timeline: u32, point: u64) -> Result {
        let args = drm_syncobj_timeline_wait {
            handles: &raw const timeline as u64,
            points: &raw const point as u64,
            timeout_nsec: i64::MAX,
            count_handles: 1,
            ..Default::default()
        };
        // SAFETY: the two arrays of one entry outlive the call.
        unsafe { self.call(DRM_IOCTL_SYNCOBJ_TIMELINE_WAIT, "DRM_IOCTL_SYNCOBJ_TIMELINE_WAIT", args) }
            .map(drop)
    }
}

//! One typed method for each ioctl that a runtime makes.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use crate::ioctl::*;
use crate::{DeviceFile, Errno, Os};

/// A call to the kernel failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{call} failed with {errno}")]
pub struct CallError {
    /// The ioctl's or system call's C name.
    pub call: &'static str,
    /// What the kernel answered.
    pub errno: Errno,
}

type Result<T = ()> = std::result::Result<T, CallError>;

/// An open device file, closed on drop.
pub struct OpenFile {
    os: Arc<dyn Os>,
    fd: RawFd,
}

impl OpenFile {
    /// Opens a device file.
    pub fn open(os: &Arc<dyn Os>, file: DeviceFile) -> std::result::Result<Self, Errno> {
        Ok(Self { fd: os.open(file)?, os: Arc::clone(os) })
    }

    /// Makes a call, and retries for as long as it is interrupted.
    ///
    /// # Safety
    /// As for [`Os::ioctl`].
    pub(crate) unsafe fn repeat(&self, request: u32, call: &'static str, argument: *mut c_void) -> Result {
        loop {
            // SAFETY: the caller vouches for the argument.
            match unsafe { self.os.ioctl(self.fd, request, argument) } {
                Err(Errno::EINTR | Errno::EAGAIN) => {}
                result => return result.map_err(|errno| CallError { call, errno }),
            }
        }
    }

    /// The descriptor, for [`Os::mmap`].
    pub fn fd(&self) -> RawFd {
        self.fd
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        // SAFETY: this value owns the descriptor.
        unsafe { self.os.close(self.fd) }
    }
}

/// An open `/dev/kfd`. Every method repeats a call that was interrupted.
pub struct Kfd(OpenFile);

impl Kfd {
    /// Opens `/dev/kfd`.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use kfd_sys::{Kfd, Linux, Os};
    ///
    /// let os: Arc<dyn Os> = Arc::new(Linux);
    /// match Kfd::open(&os) {
    ///     Ok(kfd) => assert_eq!(kfd.version().unwrap().major_version, 1),
    ///     Err(errno) => println!("no driver: {errno}"),
    /// }
    /// ```
    pub fn open(os: &Arc<dyn Os>) -> std::result::Result<Self, Errno> {
        OpenFile::open(os, DeviceFile::Kfd).map(Self)
    }

    /// The descriptor, on which doorbells are mapped.
    pub fn fd(&self) -> RawFd {
        self.0.fd
    }

    /// The kernel that the file is open on.
    pub fn os(&self) -> &Arc<dyn Os> {
        &self.0.os
    }

    /// Makes any call and returns its struct. A retry keeps the struct, in which the driver
    /// records its progress.
    ///
    /// # Safety
    /// Every address in `args` is valid for what the call does with it, for as long as the driver
    /// keeps it.
    pub unsafe fn call<R: Request>(&self, mut args: R) -> Result<R> {
        // SAFETY: `R` has the size that its number states, and the caller vouches for its addresses.
        unsafe { self.0.repeat(R::NUMBER, R::NAME, (&raw mut args).cast()) }.map(|()| args)
    }

    /// Makes a call whose struct holds no address of this process's memory.
    fn call_plain<R: Request>(&self, args: R) -> Result<R> {
        // SAFETY: the methods below pass none to this function.
        unsafe { self.call(args) }
    }

    /// `AMDKFD_IOC_GET_VERSION`.
    pub fn version(&self) -> Result<kfd_ioctl_get_version_args> {
        self.call_plain(Default::default())
    }

    /// `AMDKFD_IOC_GET_PROCESS_APERTURES_NEW`, for a machine with `gpu_count` GPUs.
    pub fn apertures(&self, gpu_count: u32) -> Result<Vec<kfd_process_device_apertures>> {
        let mut apertures = vec![kfd_process_device_apertures::default(); gpu_count as usize];
        let args = kfd_ioctl_get_process_apertures_new_args {
            kfd_process_device_apertures_ptr: apertures.as_mut_ptr() as u64,
            num_of_nodes: gpu_count,
            pad: 0,
        };
        // SAFETY: the array has `num_of_nodes` entries and outlives the call.
        apertures.truncate(unsafe { self.call(args) }?.num_of_nodes as usize);
        Ok(apertures)
    }

    /// `AMDKFD_IOC_ACQUIRE_VM`. The process is bound to this open file until it exits.
    pub fn acquire_vm(&self, gpu_id: u32, render: &OpenFile) -> Result {
        self.call_plain(kfd_ioctl_acquire_vm_args { drm_fd: render.fd as u32, gpu_id }).map(drop)
    }

    /// `AMDKFD_IOC_SET_MEMORY_POLICY`, with cached memory as the default and, as ROCr has it, all of the GPU's
    /// addresses as the alternate range. On gfx10 only this call sets up the LDS and scratch apertures
    /// (`set_cache_memory_policy_v10`). It also keeps the GPU awake until the process exits.
    ///
    /// `precise_matrices` sets `KFD_PROC_FLAG_MFMA_HIGH_PRECISION`, which newer drivers read from the former padding.
    pub fn set_memory_policy(
        &self,
        apertures: &kfd_process_device_apertures,
        precise_matrices: bool,
    ) -> Result {
        let base = apertures.gpuvm_base.next_multiple_of(crate::HUGE_PAGE_SIZE);
        self.call_plain(kfd_ioctl_set_memory_policy_args {
            alternate_aperture_base: base,
            alternate_aperture_size: (apertures.gpuvm_limit + 1).saturating_sub(base),
            gpu_id: apertures.gpu_id,
            default_policy: KFD_IOC_CACHE_POLICY_NONCOHERENT,
            alternate_policy: KFD_IOC_CACHE_POLICY_COHERENT,
            pad: precise_matrices.into(),
        })
        .map(drop)
    }

    /// `AMDKFD_IOC_SET_XNACK_MODE`, as a query: whether this process retries page faults.
    pub fn xnack_enabled(&self) -> Result<bool> {
        Ok(self.call_plain(kfd_ioctl_set_xnack_mode_args { xnack_enabled: -1 })?.xnack_enabled > 0)
    }

    /// `AMDKFD_IOC_SET_XNACK_MODE`. It must come before the process's first queue.
    pub fn set_xnack(&self, on: bool) -> Result {
        self.call_plain(kfd_ioctl_set_xnack_mode_args { xnack_enabled: on.into() }).map(drop)
    }

    /// `AMDKFD_IOC_RUNTIME_ENABLE`. It must come before the process's first queue, and after the process has woken
    /// every GPU that has the MES firmware. The driver only hands the address `r_debug` to a debugger.
    pub fn enable_runtime(&self, r_debug: u64) -> Result {
        let mode_mask = KFD_RUNTIME_ENABLE_MODE_ENABLE_MASK;
        self.call_plain(kfd_ioctl_runtime_enable_args { r_debug, mode_mask, capabilities_mask: 0 }).map(drop)
    }

    /// `AMDKFD_IOC_SET_SCRATCH_BACKING_VA`: where the addresses for scratch memory start, aligned to 64 KiB.
    pub fn set_scratch_backing(&self, gpu_id: u32, address: u64) -> Result {
        let args = kfd_ioctl_set_scratch_backing_va_args { va_addr: address >> 16, gpu_id, pad: 0 };
        self.call_plain(args).map(drop)
    }

    /// `AMDKFD_IOC_SVM`: gives whole pages of the process's own memory some attributes, each a
    /// `KFD_IOCTL_SVM_ATTR_*` with its value.
    ///
    /// # Safety
    /// A GPU that gets access may write the pages, at the CPU's address, until they are unmapped. No call undoes that.
    pub unsafe fn set_svm_attributes(&self, address: u64, size: u64, attributes: &[[u32; 2]]) -> Result {
        // SAFETY: the caller vouches for the pages.
        unsafe { self.svm(KFD_IOCTL_SVM_OP_SET_ATTR, address, size, attributes) }.map(drop)
    }

    /// `AMDKFD_IOC_SVM`: the attributes that the pages have in common. A GPU's access is returned in the `type` field.
    pub fn svm_attributes(&self, address: u64, size: u64, questions: &[[u32; 2]]) -> Result<Vec<[u32; 2]>> {
        // SAFETY: a question changes nothing.
        unsafe { self.svm(KFD_IOCTL_SVM_OP_GET_ATTR, address, size, questions) }
    }

    /// # Safety
    /// As for [`Self::set_svm_attributes`], if it sets them.
    unsafe fn svm(&self, op: u32, address: u64, size: u64, attributes: &[[u32; 2]]) -> Result<Vec<[u32; 2]>> {
        assert!(
            attributes.len() <= MAX_SVM_ATTRIBUTES,
            "too many attributes for the size field of the ioctl's number"
        );
        let header = kfd_ioctl_svm_args { start_addr: address, size, op, nattr: attributes.len() as u32 };
        let mut args = bytemuck::must_cast::<_, [u64; 3]>(header).to_vec();
        args.extend(attributes.iter().copied().map(bytemuck::must_cast::<_, u64>));
        // The driver copies as many bytes as the request's number states.
        let request = AMDKFD_IOC_SVM + ((size_of_val(attributes) as u32) << 16);
        // SAFETY: `args` has that many bytes, and the caller vouches for the pages.
        unsafe { self.0.repeat(request, kfd_ioctl_svm_args::NAME, args.as_mut_ptr().cast()) }?;
        Ok(args[3..].iter().copied().map(bytemuck::must_cast).collect())
    }

    /// `AMDKFD_IOC_ALLOC_QUEUE_GWS`: makes a queue the process's one for cooperative launches on its GPU, until it is
    /// destroyed.
    pub fn allocate_gws(&self, queue_id: u32) -> Result {
        self.call_plain(kfd_ioctl_alloc_queue_gws_args { queue_id, num_gws: 1, ..Default::default() })
            .map(drop)
    }

    /// `AMDKFD_IOC_AVAILABLE_MEMORY`: the bytes of VRAM that can still be allocated.
    pub fn available_memory(&self, gpu_id: u32) -> Result<u64> {
        Ok(self.call_plain(kfd_ioctl_get_available_memory_args { gpu_id, ..Default::default() })?.available)
    }

    /// `AMDKFD_IOC_ALLOC_MEMORY_OF_GPU`, for a buffer that GPUs will see at `address`.
    ///
    /// # Safety
    /// With [`AllocFlags::USERPTR`], GPUs may write the process's own memory at `host_address` until the
    /// buffer is freed. Otherwise `host_address` is 0.
    pub unsafe fn allocate(
        &self,
        gpu_id: u32,
        address: u64,
        size: u64,
        flags: AllocFlags,
        host_address: u64,
    ) -> Result<kfd_ioctl_alloc_memory_of_gpu_args> {
        let (mmap_offset, flags) = (host_address, flags.bits());
        let args = kfd_ioctl_alloc_memory_of_gpu_args {
            va_addr: address,
            size,
            handle: 0,
            mmap_offset,
            gpu_id,
            flags,
        };
        // SAFETY: the caller vouches for the address.
        unsafe { self.call(args) }
    }

    /// `AMDKFD_IOC_FREE_MEMORY_OF_GPU`.
    ///
    /// # Safety
    /// The buffer is the caller's own. Afterwards its handle and addresses may be reused for other memory.
    pub unsafe fn free(&self, handle: u64) -> Result {
        self.call_plain(kfd_ioctl_free_memory_of_gpu_args { handle }).map(drop)
    }

    /// `AMDKFD_IOC_MAP_MEMORY_TO_GPU`, for one GPU.
    pub fn map(&self, handle: u64, gpu_id: u32) -> Result {
        let device_ids_array_ptr = &raw const gpu_id as u64;
        let args =
            kfd_ioctl_map_memory_to_gpu_args { handle, device_ids_array_ptr, n_devices: 1, n_success: 0 };
        // SAFETY: the array is `gpu_id`, which outlives the call.
        unsafe { self.call(args) }.map(drop)
    }

    /// `AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU`, for one GPU. It does not wait for running kernels.
    ///
    /// # Safety
    /// The buffer is the caller's own. Other memory can then be mapped at its addresses.
    pub unsafe fn unmap(&self, handle: u64, gpu_id: u32) -> Result {
        let device_ids_array_ptr = &raw const gpu_id as u64;
        let args =
            kfd_ioctl_unmap_memory_from_gpu_args { handle, device_ids_array_ptr, n_devices: 1, n_success: 0 };
        // SAFETY: the array is `gpu_id`, which outlives the call.
        unsafe { self.call(args) }.map(drop)
    }

    /// `AMDKFD_IOC_CREATE_QUEUE`.
    ///
    /// # Safety
    /// The GPU runs whatever the ring holds, and the queue's buffers must live until it is destroyed.
    pub unsafe fn create_queue(
        &self,
        args: kfd_ioctl_create_queue_args,
    ) -> Result<kfd_ioctl_create_queue_args> {
        // SAFETY: the caller vouches for the buffers.
        unsafe { self.call(args) }
    }

    /// `AMDKFD_IOC_DESTROY_QUEUE`. Running waves are dropped.
    ///
    /// # Safety
    /// The queue is the caller's own. Nothing uses its id or doorbell any more, since the next queue reuses them.
    pub unsafe fn destroy_queue(&self, queue_id: u32) -> Result {
        self.call_plain(kfd_ioctl_destroy_queue_args { queue_id, pad: 0 }).map(drop)
    }

    /// `AMDKFD_IOC_UPDATE_QUEUE`, with a percentage of 0: the queue's waves are saved and it runs no more.
    ///
    /// # Safety
    /// As for [`update_queue`](Self::update_queue).
    pub unsafe fn suspend_queue(&self, queue: &kfd_ioctl_create_queue_args) -> Result {
        // SAFETY: the caller vouches for the queue.
        unsafe { self.update_queue(queue, 0, queue.queue_priority) }
    }

    /// `AMDKFD_IOC_UPDATE_QUEUE`, keeping the ring. The firmware reads the queue's descriptor anew.
    ///
    /// # Safety
    /// `queue` is what [`create_queue`](Self::create_queue) returned for a queue that still exists, since the GPU
    /// runs whatever the ring that it names holds. The memory that its packets use is still there.
    pub unsafe fn update_queue(
        &self,
        queue: &kfd_ioctl_create_queue_args,
        percentage: u32,
        priority: u32,
    ) -> Result {
        let args = kfd_ioctl_update_queue_args {
            ring_base_address: queue.ring_base_address,
            queue_id: queue.queue_id,
            ring_size: queue.ring_size,
            queue_percentage: percentage,
            queue_priority: priority,
        };
        // SAFETY: the caller vouches for the ring.
        unsafe { self.call(args) }.map(drop)
    }

    /// `AMDKFD_IOC_SET_CU_MASK`, with one bit for each compute unit.
    pub fn set_cu_mask(&self, queue_id: u32, mask: &[u32]) -> Result {
        let num_cu_mask = mask.len() as u32 * u32::BITS;
        let args = kfd_ioctl_set_cu_mask_args { queue_id, num_cu_mask, cu_mask_ptr: mask.as_ptr() as u64 };
        // SAFETY: the mask has that many bits, and the driver only reads it during the call.
        unsafe { self.call(args) }.map(drop)
    }

    /// `AMDKFD_IOC_SET_TRAP_HANDLER`.
    ///
    /// # Safety
    /// Waves that trap run the code at `code`, which must stay mapped, with `data` in `ttmp[14:15]`.
    pub unsafe fn set_trap_handler(&self, gpu_id: u32, code: u64, data: u64) -> Result {
        let args = kfd_ioctl_set_trap_handler_args { tba_addr: code, tma_addr: data, gpu_id, pad: 0 };
        // SAFETY: the caller vouches for the code.
        unsafe { self.call(args) }.map(drop)
    }

    /// `AMDKFD_IOC_GET_CLOCK_COUNTERS`.
    pub fn clock_counters(&self, gpu_id: u32) -> Result<kfd_ioctl_get_clock_counters_args> {
        self.call_plain(kfd_ioctl_get_clock_counters_args { gpu_id, ..Default::default() })
    }

    /// `AMDKFD_IOC_EXPORT_DMABUF`. The descriptor is closed on exec.
    pub fn export_dmabuf(&self, handle: u64) -> Result<OwnedFd> {
        let flags = (libc::O_CLOEXEC | libc::O_RDWR) as u32;
        let exported = self.call_plain(kfd_ioctl_export_dmabuf_args { handle, flags, dmabuf_fd: 0 })?;
        // SAFETY: the driver has just opened the descriptor for the caller.
        Ok(unsafe { OwnedFd::from_raw_fd(exported.dmabuf_fd as RawFd) })
    }

    /// `AMDKFD_IOC_GET_DMABUF_INFO`, without the buffer's metadata.
    pub fn dmabuf_info(&self, dmabuf: BorrowedFd<'_>) -> Result<kfd_ioctl_get_dmabuf_info_args> {
        let dmabuf_fd = dmabuf.as_raw_fd() as u32;
        self.call_plain(kfd_ioctl_get_dmabuf_info_args { dmabuf_fd, ..Default::default() })
    }

    /// `AMDKFD_IOC_IMPORT_DMABUF`: the handle of a buffer that GPUs will see at `address`.
    pub fn import_dmabuf(&self, gpu_id: u32, address: u64, dmabuf: BorrowedFd<'_>) -> Result<u64> {
        let dmabuf_fd = dmabuf.as_raw_fd() as u32;
        let args = kfd_ioctl_import_dmabuf_args { va_addr: address, handle: 0, gpu_id, dmabuf_fd };
        Ok(self.call_plain(args)?.handle)
    }

    /// `AMDKFD_IOC_DESTROY_EVENT`.
    pub fn destroy_event(&self, event_id: u32) -> Result {
        self.call_plain(kfd_ioctl_destroy_event_args { event_id, pad: 0 }).map(drop)
    }

    /// `AMDKFD_IOC_CREATE_EVENT`. A signal event resets itself when it wakes a waiter; any other stays set
    /// for good. `event_page` is the event page's handle in the process's first call, and 0 ever after.
    pub fn create_event(&self, event_type: u32, event_page: u64) -> Result<kfd_ioctl_create_event_args> {
        self.call_plain(kfd_ioctl_create_event_args {
            event_page_offset: event_page,
            event_type,
            auto_reset: (event_type == KFD_IOC_EVENT_SIGNAL).into(),
            ..Default::default()
        })
    }

    /// `AMDKFD_IOC_SET_EVENT`.
    pub fn set_event(&self, event_id: u32) -> Result {
        self.call_plain(kfd_ioctl_set_event_args { event_id, pad: 0 }).map(drop)
    }

    /// `AMDKFD_IOC_WAIT_EVENTS`: sleeps until any of `events` fires, and says whether one did before
    /// the timeout.
    pub fn wait_any(&self, events: &mut [kfd_event_data], timeout_ms: u32) -> Result<bool> {
        let args = kfd_ioctl_wait_events_args {
            events_ptr: events.as_mut_ptr() as u64,
            num_events: events.len() as u32,
            timeout: timeout_ms,
            ..Default::default()
        };
        // SAFETY: the array has `num_events` entries and outlives the call.
        Ok(unsafe { self.call(args) }?.wait_result == KFD_IOC_WAIT_RESULT_COMPLETE)
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::IntoRawFd;

    use super::*;
    use crate::Linux;

    #[test]
    fn an_error_names_the_call_and_the_errno() {
        let not_a_driver = tempfile::tempfile().unwrap().into_raw_fd();
        let kfd = Kfd(OpenFile { os: Arc::new(Linux), fd: not_a_driver });
        assert_eq!(
            kfd.version().unwrap_err(),
            CallError { call: "AMDKFD_IOC_GET_VERSION", errno: Errno::ENOTTY }
        );
        let message = kfd.map(1, 2).unwrap_err().to_string();
        assert!(message.starts_with("AMDKFD_IOC_MAP_MEMORY_TO_GPU failed with ENOTTY"), "{message}");
    }
}

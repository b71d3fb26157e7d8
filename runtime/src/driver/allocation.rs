//! A range of addresses with a buffer object behind it, mapped on GPUs and perhaps on the CPU.
#![allow(unsafe_code)]

use std::any::Any;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use kfd_sys::ioctl::{AllocFlags, MINOR_WITH_SVM_SAVE_AREA, kfd_ioctl_get_dmabuf_info_args};
use kfd_sys::{CallError, Errno, HUGE_PAGE_SIZE, PAGE_SIZE};

use super::memory::BufferObject;
use super::range::{AddressRange, Atomic};
use super::shortage::{explain, out_of_memory};
use super::{Effort, Growth, Kind, Purpose, Reach, Reserved, Vm};
use crate::base::sync::Lock;
use crate::base::{Error, Result, invalid};

/// No GPU has more addresses than this, and sums of smaller sizes cannot overflow.
pub(super) const MAX_SIZE: u64 = 1 << 47;

/// Dropping it unmaps it from every GPU at once, so its owner first sees to it that none uses it.
pub(crate) struct Allocation {
    pub vm: Arc<Vm>,
    pub kind: Kind,
    range: AddressRange,
    /// Nothing while it is being made, and once this value no longer answers for it.
    object: Option<Arc<BufferObject>>,
    /// What stands in for the object if the memory is mapped piece by piece.
    pub growth: Option<Box<Growth>>,
    /// Whether the address table has its range. Shared virtual memory may overlap, and is not there.
    is_in_table: bool,
    /// Whether it was made of a dma-buf.
    pub is_imported: bool,
    leak: AtomicBool,
    was_exported: AtomicBool,
    /// The owner of the process's own memory, if that is what this maps.
    pub owner: Lock<Option<Box<dyn Any + Send>>>,
}

impl Allocation {
    /// Memory for the runtime's own use. If that runs short, it reclaims what it can without waiting.
    pub fn internal(vm: &Arc<Vm>, kind: Kind, size: u64, what: &'static str) -> Result<Self> {
        vm.obtain(kind, Effort::Queues, || Self::new(vm, kind, size, Purpose::Internal(what)))
    }

    /// At least `size` bytes, in whole pages. Host memory starts out zeroed.
    pub fn new(vm: &Arc<Vm>, kind: Kind, size: u64, purpose: Purpose) -> Result<Self> {
        let flags = kind.flags();
        Self::make(vm, kind, size, purpose, |allocation| {
            if flags.contains(AllocFlags::USERPTR) {
                allocation.back_with_host_pages()?;
                // SAFETY: the pages are the range's, which is kept until the buffer is freed.
                return unsafe { allocation.create_object(allocation.address()) }.map(drop);
            }
            // SAFETY: no memory of the process is handed over.
            let offset = unsafe { allocation.create_object(0) }?;
            match kind {
                _ if flags.contains(AllocFlags::MMIO_REMAP) => {
                    allocation.range.back(Some((vm.driver.kfd.fd(), offset)))
                }
                _ if flags.intersects(AllocFlags::GTT | AllocFlags::PUBLIC) => {
                    allocation.range.back(Some((vm.render.fd(), offset)))
                }
                _ => allocation.range.back_for_debuggers((vm.render.fd(), offset)),
            }
        })
    }

    fn back_with_host_pages(&mut self) -> Result<(), CallError> {
        self.range.back(None)?;
        if let Some(link) = self.vm.host_link.filter(|_| self.vm.driver.has_numa_nodes) {
            self.range.prefer_node(link.to);
        }
        if matches!(self.kind, Kind::User(..)) && self.size() >= HUGE_PAGE_SIZE {
            self.range.prefer_huge_pages();
        }
        Ok(())
    }

    /// A queue's wave save area. As in ROCr it is shared virtual memory if the driver takes that, which can then move
    /// it to VRAM. `prepare` writes it before that.
    pub fn save_area(vm: &Arc<Vm>, size: u64, prepare: impl Fn(&Self)) -> Result<Self> {
        let (kind, driver) = (Kind::SaveArea, &vm.driver);
        let create = |allocation: &mut Self| {
            allocation.back_with_host_pages()?;
            prepare(allocation);
            let (address, size) = (allocation.address(), allocation.size());
            if driver.has_svm && driver.minor_version >= MINOR_WITH_SVM_SAVE_AREA {
                // SAFETY: the pages are the range's, and nothing else has them before they are unmapped.
                let shared = unsafe { BufferObject::share_save_area(&driver.kfd, address, size, vm.gpu_id) };
                if let Ok(object) = shared {
                    allocation.object = Some(Arc::new(object));
                    return Ok(());
                }
                // The driver may have kept the range, and forgets it only with its pages.
                allocation.back_with_host_pages()?;
                prepare(allocation);
            }
            // SAFETY: as above.
            unsafe { allocation.create_object(address) }.map(drop)
        };
        let purpose = Purpose::Internal("a queue's wave save area");
        vm.obtain(kind, Effort::Queues, || Self::make(vm, kind, size, purpose, create))
    }

    /// Zeroed pages that every open GPU may use, and that the driver may move into their memory.
    pub fn managed(vm: &Arc<Vm>, bytes: u64) -> Result<Self> {
        if !vm.driver.has_svm {
            return Err(Error::Unsupported(
                "managed memory needs a driver with SVM (CONFIG_HSA_AMD_SVM); unset HSA_USE_SVM=0 if it is set, or use `Device::pinned`",
            ));
        }
        let kind = Kind::User(AllocFlags::USERPTR | AllocFlags::COHERENT, Reach::Everybody);
        let create = |allocation: &mut Self| {
            allocation.back_with_host_pages()?;
            // SAFETY: the pages are the range's, and nothing else has them before they are unmapped.
            allocation.object =
                Some(Arc::new(unsafe { BufferObject::managed(allocation.address(), allocation.size()) }));
            Ok(())
        };
        vm.obtain(kind, Effort::Waiting, || Self::make(vm, kind, bytes, Purpose::Buffer(bytes), create))
    }

    /// One uncached page for the CPU and every open GPU, which other processes can map too. It is new, or that of a
    /// dma-buf, and takes the addresses of a [vacated](Self::vacate) one if it is given that.
    pub fn shared_page(vm: &Arc<Vm>, vacant: Option<Self>, dmabuf: Option<BorrowedFd<'_>>) -> Result<Self> {
        if let Some(dmabuf) = dmabuf {
            let info = vm.driver.kfd.dmabuf_info(dmabuf)?;
            if info.size != PAGE_SIZE || info.flags & AllocFlags::GTT.bits() == 0 {
                return Err(invalid!("the dma-buf does not contain a shared signal"));
            }
        }
        let create = |allocation: &mut Self| {
            let Some(dmabuf) = dmabuf else {
                // SAFETY: no memory of the process is handed over.
                let offset = unsafe { allocation.create_object(0) }?;
                return allocation.range.back(Some((allocation.vm.render.fd(), offset)));
            };
            let vm = &allocation.vm;
            let handle = vm.driver.kfd.import_dmabuf(vm.gpu_id, allocation.address(), dmabuf)?;
            allocation.object = Some(Arc::new(BufferObject::new(handle)));
            let known = vm.gem.import(dmabuf)?;
            allocation.range.back(Some(known.file()?))
        };
        let (kind, purpose) =
            (Kind::User(Kind::DriverHost.flags(), Reach::Everybody), Purpose::Internal("a shared signal"));
        match vacant {
            Some(mut page) => match page.fill_in_place(create) {
                Ok(()) => Ok(page),
                Err(error) => {
                    std::mem::forget(page.vacate());
                    Err(error)
                }
            },
            None => Self::make(vm, kind, PAGE_SIZE, purpose, create),
        }
    }

    /// Frees the memory and leaves zeroed pages at its addresses, for whoever is still about to touch them. It gives
    /// nothing if it has had to leak them.
    pub fn vacate(mut self) -> Option<Self> {
        self.free_object();
        if !*self.leak.get_mut() && self.range.back(None).is_err() {
            self.leak();
            self.range.leak();
        }
        (!*self.leak.get_mut()).then_some(self)
    }

    /// Maps the pages under the process's own memory. As with ROCr, GPUs see them at the CPU's address if the driver
    /// can share them, and else at one of their own. The first and last page hold other data too, which only a kernel
    /// that breaks the contract of its launch would touch.
    ///
    /// # Safety
    /// GPUs may write the memory until the allocation is dropped, and no kernel or copy uses it after that.
    pub unsafe fn over(vm: &Arc<Vm>, kind: Kind, start: u64, bytes: u64) -> Result<Self> {
        let (first_page, offset) = (start - start % PAGE_SIZE, start % PAGE_SIZE);
        let size = offset.saturating_add(bytes);
        // SAFETY: the caller vouches for the memory.
        let create = |allocation: &mut Self| unsafe { allocation.create_object(first_page) }.map(drop);
        // SAFETY: as above.
        vm.obtain(kind, Effort::Waiting, || match unsafe { Self::shared(vm, kind, first_page, size) }? {
            Some(shared) => Ok(shared),
            None => Self::make(vm, kind, size, Purpose::Buffer(bytes), create),
        })
    }

    /// Maps whole pages of the process's own memory at their own address, unless a buffer object has some of them.
    ///
    /// # Safety
    /// As for [`over`](Self::over).
    pub unsafe fn in_place(vm: &Arc<Vm>, kind: Kind, start: u64, size: u64) -> Result<Option<Self>> {
        if start.saturating_add(size) > MAX_SIZE {
            return Ok(None);
        }
        // SAFETY: the caller vouches for the memory.
        let create = |allocation: &mut Self| unsafe { allocation.create_object(start) }.map(drop);
        vm.obtain(kind, Effort::Waiting, || {
            // SAFETY: as above.
            if let Some(shared) = unsafe { Self::shared(vm, kind, start, size) }? {
                return Ok(Some(shared));
            }
            let range = vm.driver.table.borrow(&vm.driver.kfd, start, size);
            let made = range.map(|range| Self::unfilled(vm, kind, range, true).fill(create)).transpose();
            made.map_err(|error| explain(error, vm, kind, size))
        })
    }

    /// Makes shared virtual memory of the pages from `start`. It gives nothing if the driver has none, or refuses
    /// these pages, as it does those of a device or of a buffer object.
    ///
    /// # Safety
    /// As for [`over`](Self::over).
    unsafe fn shared(vm: &Arc<Vm>, kind: Kind, start: u64, bytes: u64) -> Result<Option<Self>> {
        if !vm.driver.has_svm || start.saturating_add(bytes) > MAX_SIZE {
            return Ok(None);
        }
        let (kfd, size) = (&vm.driver.kfd, bytes.max(1).next_multiple_of(PAGE_SIZE));
        // SAFETY: the caller vouches for the memory.
        let Ok(object) = (unsafe { BufferObject::share(kfd, start, size, kind.flags()) }) else {
            return Ok(None);
        };
        let mut allocation = Self::unfilled(vm, kind, AddressRange::borrowed(kfd.os(), start, size), false);
        allocation.object = Some(Arc::new(object));
        allocation.fill(|_| Ok(())).map(Some).map_err(|error| explain(error, vm, kind, bytes))
    }

    /// Maps a dma-buf of this GPU's memory.
    pub fn import(vm: &Arc<Vm>, dmabuf: BorrowedFd<'_>) -> Result<Self> {
        let info = describe_dmabuf(vm, dmabuf)?;
        let kind = Kind::User(AllocFlags::VRAM, Reach::Owner);
        let create = |allocation: &mut Self| {
            let handle = vm.driver.kfd.import_dmabuf(vm.gpu_id, allocation.address(), dmabuf)?;
            (allocation.object, allocation.is_imported) = (Some(Arc::new(BufferObject::new(handle))), true);
            Ok(())
        };
        vm.obtain(kind, Effort::Queues, || {
            Self::make(vm, kind, info.size, Purpose::Buffer(info.size), create)
        })
    }

    /// Addresses for up to `bytes` bytes, none of which has memory yet.
    pub fn growing(vm: &Arc<Vm>, kind: Kind, bytes: u64) -> Result<Self> {
        let reserved =
            Reserved::new(&vm.driver, bytes.clamp(1, 2 * MAX_SIZE).next_multiple_of(PAGE_SIZE), 1, 0)?;
        let range = AddressRange::borrowed(vm.driver.kfd.os(), reserved.address(), reserved.size());
        let mut allocation = Self::unfilled(vm, kind, range, false);
        vm.driver.table.set_vram_of(reserved.address(), vm.index);
        allocation.growth = Some(Box::new(Growth::new(vm, reserved)));
        Ok(allocation)
    }

    /// Stands for memory that another allocation has, on that one's GPU alone.
    pub fn alias(vm: &Arc<Vm>, kind: Kind, address: u64, size: u64) -> Self {
        Self::unfilled(vm, kind, AddressRange::borrowed(vm.driver.kfd.os(), address, size), false)
    }

    pub fn is_alias(&self) -> bool {
        self.object.is_none() && self.growth.is_none()
    }

    fn make(
        vm: &Arc<Vm>,
        kind: Kind,
        requested: u64,
        purpose: Purpose,
        create: impl FnOnce(&mut Self) -> Result<(), CallError>,
    ) -> Result<Self> {
        if requested > MAX_SIZE {
            return Err(out_of_memory(vm, kind, requested));
        }
        let (driver, size) = (&vm.driver, requested.max(1).next_multiple_of(PAGE_SIZE));
        let alignment = if size >= HUGE_PAGE_SIZE { HUGE_PAGE_SIZE } else { PAGE_SIZE };
        let among_scratch = || {
            let outer = vm.scratch_addresses.get().filter(|_| kind == Kind::Scratch)?;
            let address = driver.table.reserve_within(outer, size, purpose)?;
            // SAFETY: the table gives these addresses out once, and the allocation keeps their address space.
            Some(Ok(unsafe { outer.part(address, size) }))
        };
        // Once the addresses for scratch are used up, ROCr would make the launch wait.
        among_scratch()
            .unwrap_or_else(|| driver.table.reserve(&driver.kfd, size, alignment, purpose))
            .and_then(|range| Self::unfilled(vm, kind, range, true).fill(create))
            .map_err(|error| explain(error, vm, kind, requested))
    }

    fn unfilled(vm: &Arc<Vm>, kind: Kind, range: AddressRange, is_in_table: bool) -> Self {
        tracing::trace!(?kind, range.address, range.size, "allocating");
        let (object, growth, is_imported, leak, was_exported, owner) = Default::default();
        Self {
            vm: Arc::clone(vm),
            kind,
            range,
            object,
            growth,
            is_in_table,
            is_imported,
            leak,
            was_exported,
            owner,
        }
    }

    /// Has `create` put a buffer object behind the range, and maps that on the GPUs that its kind names.
    fn fill(mut self, create: impl FnOnce(&mut Self) -> Result<(), CallError>) -> Result<Self> {
        self.fill_in_place(create).map(|()| self)
    }

    fn fill_in_place(&mut self, create: impl FnOnce(&mut Self) -> Result<(), CallError>) -> Result<()> {
        create(self)?;
        let driver = &self.vm.driver;
        if matches!(self.kind, Kind::User(..)) && self.kind.is_vram() {
            driver.table.set_vram_of(self.address(), self.vm.index);
        }
        match self.kind.reach() {
            Reach::Nobody => {}
            Reach::Owner => self.map_on(&self.vm)?,
            Reach::Everybody => driver.everywhere.add(&driver.kfd, self.object())?,
        }
        Ok(())
    }

    /// Returns the offset at which the CPU can map the new object.
    ///
    /// # Safety
    /// As for [`kfd_sys::Kfd::allocate`].
    unsafe fn create_object(&mut self, host_address: u64) -> Result<u64, CallError> {
        let (kfd, gpu_id) = (&self.vm.driver.kfd, self.vm.gpu_id);
        // SAFETY: the caller vouches for the memory.
        let made =
            unsafe { kfd.allocate(gpu_id, self.address(), self.size(), self.kind.flags(), host_address) }?;
        self.object = Some(Arc::new(BufferObject::new(made.handle)));
        Ok(made.mmap_offset)
    }

    fn object(&self) -> &Arc<BufferObject> {
        self.object.as_ref().expect("an allocation that is in use has its object")
    }

    pub(super) fn handle(&self) -> u64 {
        self.object().handle()
    }

    /// The address on every GPU that maps it.
    #[inline]
    pub fn address(&self) -> u64 {
        self.range.address
    }

    #[inline]
    pub fn size(&self) -> u64 {
        self.range.size
    }

    /// Whether the CPU reaches it at [`address`](Self::address).
    #[inline]
    pub fn is_host_mapped(&self) -> bool {
        self.range.is_backed()
    }

    /// Maps it on one more GPU.
    pub fn map_on(&self, vm: &Vm) -> Result<()> {
        match &self.growth {
            Some(growth) => growth.map_on(vm),
            None => Ok(self.object().map_on(&vm.driver.kfd, vm.gpu_id)?),
        }
    }

    /// Maps it on these GPUs and unmaps it from all others.
    pub fn map_only_on(&self, gpu_ids: &[u32]) -> Result<(), CallError> {
        let (driver, object) = (&self.vm.driver, self.object());
        driver.everywhere.remove(object);
        gpu_ids.iter().try_for_each(|&gpu_id| object.map_on(&driver.kfd, gpu_id))?;
        object.unmap_except_on(&driver.kfd, gpu_ids)
    }

    pub fn is_mapped_on(&self, vm: &Vm) -> bool {
        self.growth
            .as_ref()
            .map_or_else(|| self.object().is_mapped_on(vm.gpu_id), |growth| growth.is_mapped_on(vm))
    }

    #[inline]
    pub fn was_exported(&self) -> bool {
        self.was_exported.load(Ordering::Relaxed)
    }

    pub fn export(&self) -> Result<OwnedFd> {
        self.was_exported.store(true, Ordering::Relaxed);
        self.vm.driver.kfd.export_dmabuf(self.handle()).map_err(|error| match error.errno {
            Errno::ENOTTY => Error::Unsupported(
                "this driver cannot export memory; that needs KFD 1.12, in Linux 6.4 or later",
            ),
            _ => error.into(),
        })
    }

    /// `count` atomics at `offset` of host memory.
    #[inline]
    pub fn atomics<A: Atomic>(&self, offset: u64, count: usize) -> &[A] {
        self.range.atomics(offset, count)
    }

    #[inline]
    pub fn atomic<A: Atomic>(&self, offset: u64) -> &A {
        &self.atomics(offset, 1)[0]
    }

    /// Stores words in host memory, unordered.
    pub fn store(&self, offset: u64, words: &[u32]) {
        for (place, &word) in self.atomics::<AtomicU32>(offset, words.len()).iter().zip(words) {
            place.store(word, Ordering::Relaxed);
        }
    }

    /// Part of the host memory, for its one owner, who knows that no GPU is using that part.
    #[inline]
    pub fn part_mut(&mut self, offset: u64, length: usize) -> &mut [u8] {
        assert!(self.is_host_mapped() && offset <= self.size() && length as u64 <= self.size() - offset);
        // SAFETY: the range is mapped, and `&mut self` excludes every other reference into it.
        unsafe { std::slice::from_raw_parts_mut((self.address() + offset) as *mut u8, length) }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.part_mut(0, self.size() as usize)
    }

    /// Never frees it, because a GPU may still reach it.
    pub fn leak(&self) {
        self.leak.store(true, Ordering::Relaxed);
    }

    /// Keeps it mapped for as long as the driver is open, and returns its address.
    pub fn give_to_driver(mut self) -> u64 {
        self.vm.driver.table.keep(self.range.take());
        self.object = None;
        self.leak();
        self.address()
    }

    /// Frees it and returns its [`owner`](Self::owner), unless a GPU may still reach that one's memory.
    pub fn into_owner(mut self) -> Option<Box<dyn Any + Send>> {
        self.free_object();
        self.owner.lock().take()
    }

    /// If the driver does not confirm the end of the object, all that belongs to it is leaked.
    fn free_object(&mut self) {
        let (driver, Some(object)) = (&self.vm.driver, self.object.take()) else { return };
        driver.everywhere.remove(&object);
        if *self.leak.get_mut() || object.free(&driver.kfd).is_err() {
            self.leak();
            self.range.leak();
            std::mem::forget(self.owner.lock().take());
        }
    }
}

/// What the driver knows of a dma-buf, which must be of this GPU's.
pub(super) fn describe_dmabuf(vm: &Vm, dmabuf: BorrowedFd<'_>) -> Result<kfd_ioctl_get_dmabuf_info_args> {
    let info = vm.driver.kfd.dmabuf_info(dmabuf).map_err(|error| match error.errno {
        Errno::EINVAL | Errno::EBADF => invalid!("the descriptor is not a dma-buf of an AMD GPU ({error})"),
        _ => error.into(),
    })?;
    match info.gpu_id == vm.gpu_id {
        true => Ok(info),
        false => Err(invalid!("the dma-buf is in another GPU's memory; import it on that device")),
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.free_object();
        if !*self.leak.get_mut() && self.is_in_table {
            // The next taker of a part's addresses must find them free of this mapping.
            if self.range.is_part() {
                drop(self.range.take());
            }
            self.vm.driver.table.remove(self.address());
        }
    }
}

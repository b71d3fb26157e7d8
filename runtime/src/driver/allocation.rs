//! A range of addresses with a buffer object behind it, mapped on GPUs and perhaps on the CPU.
#![allow(unsafe_code)]

use std::any::Any;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use kfd_sys::ioctl::AllocFlags;
use kfd_sys::{CallError, Errno, HUGE_PAGE_SIZE, PAGE_SIZE};

use super::memory::BufferObject;
use super::range::{AddressRange, Atomic};
use super::{Effort, Purpose, Vm};
use crate::base::sync::Lock;
use crate::base::{Error, Result, invalid, limits};

/// No GPU has more addresses than this, and sums of smaller sizes cannot overflow.
const MAX_SIZE: u64 = 1 << 47;

/// Where memory lives and who shares it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// VRAM that no peer may map: a queue's end-of-pipe buffer.
    EndOfPipe,
    Scratch,
    /// Host memory that the CPU and one running GPU share.
    Host,
    /// The same, for every open GPU.
    SharedHost,
    /// The same for one GPU, in pages that the driver owns, as a write pointer needs on gfx11 and later.
    DriverHost,
    SaveArea,
    /// The driver keeps it until the process exits.
    EventPage,
    /// Users' memory, with these flags. The CPU maps it if it can.
    User(AllocFlags, Reach),
}

/// Which GPUs map a new allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    Nobody,
    Owner,
    /// Every open GPU, those opened later too.
    Everybody,
}

impl Kind {
    /// The flags that ROCr gives each. Newer command processors fetch rings and kernargs only from
    /// executable memory, and gfx12 caches COHERENT memory unless it is UNCACHED too.
    fn flags(self) -> AllocFlags {
        use AllocFlags as F;
        let uncached = F::COHERENT | F::UNCACHED;
        F::WRITABLE
            | F::NO_SUBSTITUTE
            | match self {
                Self::EndOfPipe => F::VRAM | F::EXECUTABLE,
                Self::Scratch => F::VRAM,
                Self::Host | Self::SharedHost => F::USERPTR | F::EXECUTABLE | uncached,
                Self::DriverHost | Self::EventPage => F::GTT | F::EXECUTABLE | uncached,
                Self::SaveArea => F::USERPTR | F::EXECUTABLE | F::COHERENT,
                Self::User(flags, _) => flags,
            }
    }

    pub fn is_vram(self) -> bool {
        self.flags().contains(AllocFlags::VRAM)
    }

    pub fn reach(self) -> Reach {
        match self {
            Self::User(_, reach) => reach,
            Self::SharedHost | Self::EventPage => Reach::Everybody,
            _ => Reach::Owner,
        }
    }
}

/// Dropping it unmaps it from every GPU at once, so its owner first sees to it that none uses it.
pub(crate) struct Allocation {
    pub vm: Arc<Vm>,
    pub kind: Kind,
    range: AddressRange,
    /// Nothing while it is being made, and once this value no longer answers for it.
    object: Option<Arc<BufferObject>>,
    leak: AtomicBool,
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
            let mut host_address = 0;
            if flags.contains(AllocFlags::USERPTR) {
                allocation.range.back(None)?;
                host_address = allocation.address();
                if matches!(kind, Kind::User(..)) && allocation.size() >= HUGE_PAGE_SIZE {
                    allocation.range.prefer_huge_pages();
                }
            }
            // SAFETY: the only memory of the process that is handed over is the range's, which is
            // kept until the buffer is freed.
            let mmap_offset = unsafe { allocation.create_object(host_address) }?;
            let file = match kind {
                Kind::DriverHost => vm.render.fd(),
                Kind::User(..) if flags.contains(AllocFlags::PUBLIC) => vm.render.fd(),
                Kind::User(..) if flags.contains(AllocFlags::MMIO_REMAP) => vm.driver.kfd.fd(),
                _ => return Ok(()),
            };
            allocation.range.back(Some((file, mmap_offset)))
        })
    }

    /// Maps the pages under the process's own memory, at an address of their own. The first and last page hold
    /// other data too, which only a kernel that breaks the contract of its launch would touch.
    ///
    /// # Safety
    /// GPUs may write the memory until the allocation is dropped.
    pub unsafe fn over(vm: &Arc<Vm>, kind: Kind, start: u64, bytes: u64) -> Result<Self> {
        let offset = start % PAGE_SIZE;
        // SAFETY: the caller vouches for the memory.
        let create = |allocation: &mut Self| unsafe { allocation.create_object(start - offset) }.map(drop);
        vm.obtain(kind, Effort::Waiting, || {
            Self::make(vm, kind, offset.saturating_add(bytes), Purpose::Buffer(bytes), create)
        })
    }

    /// Maps whole pages of the process's own memory at their own address, unless an allocation has some of them.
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
            let range = vm.driver.table.borrow(&vm.driver.kfd, start, size);
            let made = range.map(|range| Self::fill(vm, kind, range, create)).transpose();
            made.map_err(|error| explain(error, vm, kind, size))
        })
    }

    /// Maps a dma-buf of this GPU's memory.
    pub fn import(vm: &Arc<Vm>, dmabuf: BorrowedFd<'_>) -> Result<Self> {
        let info = vm.driver.kfd.dmabuf_info(dmabuf).map_err(|error| match error.errno {
            Errno::EINVAL | Errno::EBADF => {
                invalid!("the descriptor is not a dma-buf of an AMD GPU ({error})")
            }
            _ => error.into(),
        })?;
        if info.gpu_id != vm.gpu_id {
            return Err(invalid!("the dma-buf is in another GPU's memory; import it on that device"));
        }
        let kind = Kind::User(AllocFlags::VRAM, Reach::Owner);
        let create = |allocation: &mut Self| {
            let handle = vm.driver.kfd.import_dmabuf(vm.gpu_id, allocation.address(), dmabuf)?;
            allocation.object = Some(Arc::new(BufferObject::new(handle)));
            Ok(())
        };
        vm.obtain(kind, Effort::Queues, || {
            Self::make(vm, kind, info.size, Purpose::Buffer(info.size), create)
        })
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
        let range = driver.table.reserve(&driver.kfd, size, alignment, purpose);
        range
            .and_then(|range| Self::fill(vm, kind, range, create))
            .map_err(|error| explain(error, vm, kind, requested))
    }

    /// Has `create` put a buffer object behind a range, and maps that on the GPUs that its kind names.
    fn fill(
        vm: &Arc<Vm>,
        kind: Kind,
        range: AddressRange,
        create: impl FnOnce(&mut Self) -> Result<(), CallError>,
    ) -> Result<Self> {
        tracing::trace!(?kind, range.address, range.size, "allocating");
        let (object, leak, owner) = Default::default();
        let mut allocation = Self { vm: Arc::clone(vm), kind, range, object, leak, owner };
        create(&mut allocation)?;
        match kind.reach() {
            Reach::Nobody => {}
            Reach::Owner => allocation.map_on(vm)?,
            Reach::Everybody => vm.driver.everywhere.add(&vm.driver.kfd, allocation.object())?,
        }
        Ok(allocation)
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
        self.object().handle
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
    pub fn map_on(&self, vm: &Vm) -> Result<(), CallError> {
        self.object().map_on(&vm.driver.kfd, vm.gpu_id)
    }

    /// Maps it on these GPUs and unmaps it from all others.
    pub fn map_only_on(&self, gpu_ids: &[u32]) -> Result<(), CallError> {
        let (driver, object) = (&self.vm.driver, self.object());
        driver.everywhere.remove(object);
        gpu_ids.iter().try_for_each(|&gpu_id| object.map_on(&driver.kfd, gpu_id))?;
        object.unmap_except_on(&driver.kfd, gpu_ids)
    }

    pub fn is_mapped_on(&self, vm: &Vm) -> bool {
        self.object().is_mapped_on(vm.gpu_id)
    }

    pub fn export(&self) -> Result<OwnedFd> {
        self.vm.driver.kfd.export_dmabuf(self.handle()).map_err(|error| match error.errno {
            Errno::ENOTTY => Error::Unsupported(
                "this driver cannot export memory; that takes KFD 1.12, in Linux 6.4 or later",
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

impl Vm {
    /// Makes an `attempt` to get memory of a kind, and reclaims with some effort if that runs short.
    pub fn obtain<T>(&self, kind: Kind, effort: Effort, attempt: impl FnMut() -> Result<T>) -> Result<T> {
        self.driver.supply.obtain(kind.is_vram().then_some(self), effort, attempt)
    }
}

fn out_of_memory(vm: &Vm, kind: Kind, requested: u64) -> Error {
    Error::OutOfMemory {
        place: if kind.is_vram() { "GPU" } else { "pinned host" },
        requested,
        available: kind.is_vram().then(|| vm.driver.kfd.available_memory(vm.gpu_id).ok()).flatten(),
    }
}

fn explain(error: Error, vm: &Vm, kind: Kind, requested: u64) -> Error {
    match error {
        Error::Call(CallError { errno: Errno::ENOMEM, .. }) => {
            limits::reached().unwrap_or_else(|| out_of_memory(vm, kind, requested))
        }
        // That is what `madvise` says when it cannot split a mapping.
        Error::Call(CallError { errno: Errno::EAGAIN, .. }) => limits::reached().unwrap_or(error),
        other => other,
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.free_object();
        if !*self.leak.get_mut() {
            self.vm.driver.table.remove(self.address());
        }
    }
}

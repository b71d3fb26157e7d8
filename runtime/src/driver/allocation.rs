//! One buffer of the driver, mapped on GPUs and perhaps on the CPU.
#![allow(unsafe_code)]

use std::any::Any;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, MutexGuard};

use kfd_sys::ioctl::AllocFlags;
use kfd_sys::{CallError, Errno, HUGE_PAGE_SIZE, PAGE_SIZE};

use super::mapping::{Atomic, Reservation};
use super::registry::Record;
use super::{Purpose, Registry, Vm, insist};
use crate::sync::{Mutex, lock};
use crate::{Error, Result};

/// No GPU has more addresses than this, and sums of smaller sizes cannot overflow.
const MAX_SIZE: u64 = 1 << 47;

/// Where memory lives and who shares it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// VRAM. The CPU never maps it, so a small BAR needs no other path and no write needs a flush.
    Device,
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
    /// Memory of the HSA level, with these flags. The CPU maps it if it can.
    Raw(AllocFlags, Reach),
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
    fn flags(self, large_bar: bool) -> AllocFlags {
        use AllocFlags as F;
        let uncached = F::COHERENT | F::UNCACHED;
        F::WRITABLE
            | F::NO_SUBSTITUTE
            | match self {
                Self::Device if large_bar => F::VRAM | F::EXECUTABLE | F::PUBLIC,
                Self::Device | Self::EndOfPipe => F::VRAM | F::EXECUTABLE,
                Self::Scratch => F::VRAM,
                Self::Host | Self::SharedHost => F::USERPTR | F::EXECUTABLE | uncached,
                Self::DriverHost | Self::EventPage => F::GTT | F::EXECUTABLE | uncached,
                Self::SaveArea => F::USERPTR | F::EXECUTABLE | F::COHERENT,
                Self::Raw(flags, _) => flags,
            }
    }

    pub fn is_vram(self) -> bool {
        self.flags(false).contains(AllocFlags::VRAM)
    }

    fn reach(self) -> Reach {
        match self {
            Self::Raw(_, reach) => reach,
            Self::SharedHost | Self::EventPage => Reach::Everybody,
            _ => Reach::Owner,
        }
    }
}

/// Dropping it unmaps it from every GPU at once, so its owner first sees to it that none uses it.
pub(crate) struct Allocation {
    pub vm: Arc<Vm>,
    pub kind: Kind,
    /// 0 once this value no longer answers for the buffer.
    pub handle: u64,
    range: Reservation,
    leak: AtomicBool,
    /// The owner of the process's own memory, if that is what this maps.
    owner: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Allocation {
    /// At least `size` bytes, in whole pages. Host memory starts out zeroed.
    pub fn new(vm: &Arc<Vm>, kind: Kind, size: u64, purpose: Purpose) -> Result<Self> {
        let flags = kind.flags(vm.large_bar);
        Self::make(vm, kind, size, purpose, |range| {
            let mut host_address = 0;
            if flags.contains(AllocFlags::USERPTR) {
                range.back(None)?;
                host_address = range.address;
                if matches!(kind, Kind::Raw(..)) && range.size >= HUGE_PAGE_SIZE {
                    range.prefer_huge_pages();
                }
            }
            // SAFETY: the only memory of the process that is handed over is the range's, which is
            // kept until the buffer is freed.
            let made =
                unsafe { vm.driver.kfd.allocate(vm.gpu_id, range.address, range.size, flags, host_address) }?;
            let file = match kind {
                Kind::DriverHost => Some(vm.render.fd()),
                Kind::Raw(..) if flags.contains(AllocFlags::PUBLIC) => Some(vm.render.fd()),
                Kind::Raw(..) if flags.contains(AllocFlags::MMIO_REMAP) => Some(vm.driver.kfd.fd()),
                _ => None,
            };
            if let Some(file) = file {
                range
                    .back(Some((file, made.mmap_offset)))
                    .inspect_err(|_| _ = insist(|| vm.driver.kfd.free(made.handle)))?;
            }
            Ok(made.handle)
        })
    }

    /// Maps the pages under a vector, at an address of their own. The elements start at the returned offset.
    pub fn register<T: Send + 'static>(vm: &Arc<Vm>, mut elements: Vec<T>) -> Result<(Self, u64)> {
        let (start, bytes) = (elements.as_mut_ptr() as u64, size_of_val(&*elements) as u64);
        let owner = Box::new(elements);
        // SAFETY: the vector is kept until the buffer is freed.
        let (allocation, offset) = unsafe { Self::over(vm, Kind::SharedHost, start, bytes) }?;
        *lock(&allocation.owner) = Some(owner);
        Ok((allocation, offset))
    }

    /// Maps the pages under the process's own memory, which starts at the returned offset. The first and last
    /// page hold other data too, which only a kernel that breaks the contract of its launch would touch.
    ///
    /// # Safety
    /// GPUs may write the memory until the allocation is dropped.
    pub unsafe fn over(vm: &Arc<Vm>, kind: Kind, start: u64, bytes: u64) -> Result<(Self, u64)> {
        let (offset, flags) = (start % PAGE_SIZE, kind.flags(false));
        let allocation =
            Self::make(vm, kind, offset.saturating_add(bytes), Purpose::Buffer(bytes), |range| {
                // SAFETY: the caller vouches for the memory.
                unsafe { vm.driver.kfd.allocate(vm.gpu_id, range.address, range.size, flags, start - offset) }
                    .map(|made| made.handle)
            })?;
        Ok((allocation, offset))
    }

    /// Maps whole pages of the process's own memory at their own address, unless an allocation has some of them.
    ///
    /// # Safety
    /// As for [`over`](Self::over).
    pub unsafe fn in_place(vm: &Arc<Vm>, kind: Kind, start: u64, size: u64) -> Result<Option<Self>> {
        let kfd = &vm.driver.kfd;
        // Held throughout, so that two threads cannot take the same addresses.
        let registry = lock(&vm.driver.registry);
        if start.saturating_add(size) > MAX_SIZE || registry.overlaps(start, size) {
            return Ok(None);
        }
        // SAFETY: the caller vouches for the memory.
        let made = unsafe { kfd.allocate(vm.gpu_id, start, size, kind.flags(false), start) };
        let range = Reservation::borrowed(kfd.os(), start, size);
        let mapped =
            made.and_then(|made| Self::map(vm, kind, made.handle, range, Purpose::Buffer(size), registry));
        mapped.map(Some).map_err(|error| explain(error, vm, kind, size))
    }

    /// Maps a dma-buf of `size` bytes.
    pub fn import(vm: &Arc<Vm>, dmabuf: BorrowedFd<'_>, size: u64) -> Result<Self> {
        Self::make(vm, Kind::Device, size, Purpose::Buffer(size), |range| {
            vm.driver.kfd.import_dmabuf(vm.gpu_id, range.address, dmabuf)
        })
    }

    fn make(
        vm: &Arc<Vm>,
        kind: Kind,
        requested: u64,
        purpose: Purpose,
        create: impl FnOnce(&mut Reservation) -> Result<u64, CallError>,
    ) -> Result<Self> {
        if requested > MAX_SIZE {
            return Err(out_of_memory(vm, kind, requested));
        }
        let (driver, size) = (&vm.driver, requested.max(1).next_multiple_of(PAGE_SIZE));
        let alignment = if size >= HUGE_PAGE_SIZE { HUGE_PAGE_SIZE } else { PAGE_SIZE };
        let reserved = lock(&driver.registry).reserve(&driver.kfd, size, alignment);
        let mapped = reserved.and_then(|mut range| {
            let handle = create(&mut range)?;
            Self::map(vm, kind, handle, range, purpose, lock(&driver.registry))
        });
        mapped.map_err(|error| explain(error, vm, kind, requested))
    }

    /// Takes over a new buffer, registers it, and maps it on the GPUs that its kind names.
    fn map(
        vm: &Arc<Vm>,
        kind: Kind,
        handle: u64,
        range: Reservation,
        purpose: Purpose,
        mut registry: MutexGuard<'_, Registry>,
    ) -> Result<Self, CallError> {
        let Reservation { address, size, .. } = range;
        tracing::trace!(?kind, address, size, "allocated");
        let allocation =
            Self { vm: Arc::clone(vm), kind, handle, range, leak: false.into(), owner: Mutex::new(None) };
        let Registry { records, gpus, .. } = &mut *registry;
        let everywhere = kind.reach() == Reach::Everybody;
        let record = Record { handle, size, purpose, everywhere, mapped_on: Vec::new() };
        let record = records.entry(address).insert_entry(record).into_mut();
        let gpus = match kind.reach() {
            Reach::Nobody => &[][..],
            Reach::Owner => &[vm.gpu_id],
            Reach::Everybody => gpus,
        };
        let mapped = gpus.iter().try_for_each(|&gpu_id| record.map_on(&vm.driver.kfd, gpu_id));
        // Dropping the allocation takes the lock.
        drop(registry);
        mapped.map(|()| allocation)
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

    /// Maps it on another GPU too.
    pub fn map_on(&self, peer: &Vm) -> Result<(), CallError> {
        self.with_record(|record| record.map_on(&peer.driver.kfd, peer.gpu_id))
    }

    /// Maps it on these GPUs and unmaps it from all others.
    pub fn map_only_on(&self, gpu_ids: &[u32]) -> Result<(), CallError> {
        let kfd = &self.vm.driver.kfd;
        self.with_record(|record| {
            record.everywhere = false;
            gpu_ids.iter().try_for_each(|&gpu_id| record.map_on(kfd, gpu_id))?;
            while let Some(position) = record.mapped_on.iter().position(|id| !gpu_ids.contains(id)) {
                kfd.unmap(record.handle, record.mapped_on[position])?;
                record.mapped_on.remove(position);
            }
            Ok(())
        })
    }

    pub fn is_mapped_on(&self, vm: &Vm) -> bool {
        self.with_record(|record| record.mapped_on.contains(&vm.gpu_id))
    }

    pub fn set_purpose(&self, purpose: Purpose) {
        self.with_record(|record| record.purpose = purpose);
    }

    fn with_record<R>(&self, use_record: impl FnOnce(&mut Record) -> R) -> R {
        let mut registry = lock(&self.vm.driver.registry);
        use_record(registry.records.get_mut(&self.address()).expect("a live allocation is registered"))
    }

    pub fn export(&self) -> Result<OwnedFd> {
        Ok(self.vm.driver.kfd.export_dmabuf(self.handle)?)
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
        let (range, address) = (self.range.take(), self.address());
        lock(&self.vm.driver.registry).permanent.push(range);
        self.handle = 0;
        address
    }

    /// Frees it and returns the vector that was registered, unless a GPU may still reach that.
    pub fn into_owner(mut self) -> Option<Box<dyn Any + Send>> {
        self.release();
        lock(&self.owner).take()
    }

    fn release(&mut self) {
        if std::mem::take(&mut self.handle) == 0 {
            return;
        }
        let driver = &self.vm.driver;
        let Some(record) = lock(&driver.registry).records.remove(&self.address()) else { return };
        let free = || {
            record
                .mapped_on
                .iter()
                .try_for_each(|&gpu_id| insist(|| driver.kfd.unmap(record.handle, gpu_id)))?;
            insist(|| driver.kfd.free(record.handle))
        };
        if *self.leak.get_mut() || free().is_err() {
            self.range.leak();
            std::mem::forget(lock(&self.owner).take());
        }
    }
}

fn out_of_memory(vm: &Vm, kind: Kind, requested: u64) -> Error {
    Error::OutOfMemory {
        place: if kind.is_vram() { "GPU" } else { "pinned host" },
        requested,
        available: kind.is_vram().then(|| vm.driver.kfd.available_memory(vm.gpu_id).ok()).flatten(),
    }
}

fn explain(error: CallError, vm: &Vm, kind: Kind, requested: u64) -> Error {
    if error.errno == Errno::ENOMEM { out_of_memory(vm, kind, requested) } else { error.into() }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.release();
    }
}

//! The memory under a buffer, with the record of who uses it and of where its contents are.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};

use kfd_sys::Errno;
use kfd_sys::aql::Scope;

use super::backing::Backing;
use super::{Access, Usage};
use crate::base::sync::{Lock, Rank};
use crate::base::{Error, LeakInChild, Result, invalid};
use crate::driver::{Allocation, Effort, Vm};
use crate::hsa::heap::{Block, Loaned, MemoryKind};
use crate::hsa::schedule::{Dependency, Point, Schedule, Timeline};
use crate::stream::DeviceContext;

bitflags::bitflags! {
    /// Who sees a resource besides the kernels of its own GPU. It decides how wide fences must be.
    #[derive(Clone, Copy)]
    pub(crate) struct Exposure: u8 {
        /// A copy engine or another GPU, whose uses are recorded.
        const SHARED = 0b01;
        /// Also the host or another process, which may change it at any time.
        const EXTERNAL = 0b11;
    }
}

pub(crate) struct Resource {
    pub usage: Usage,
    exposure: AtomicU8,
    /// Whether its latest contents may be only in its GPU's cache, with no write-back on the way.
    is_cached: AtomicBool,
    /// The last write-back that was made for its sake.
    write_back: Lock<Option<Point>>,
    memory: Backing,
    pub context: Arc<DeviceContext>,
}

impl Resource {
    pub fn block(&self) -> &Block {
        self.memory.block()
    }

    pub fn allocation(&self) -> &Allocation {
        &self.block().allocation
    }

    /// Whether other resources have parts of its block.
    pub fn is_part(&self) -> bool {
        matches!(self.memory, Backing::Shared(_))
    }

    #[inline(always)]
    pub fn exposure(&self) -> Exposure {
        Exposure::from_bits_retain(self.exposure.load(Ordering::Relaxed))
    }

    pub fn expose(&self, exposure: Exposure) {
        self.exposure.fetch_or(exposure.bits(), Ordering::Relaxed);
    }

    /// Notes a use that ends with a fence of this scope.
    #[inline(always)]
    pub fn note_fence(&self, access: Access, release: Scope) {
        if access == Access::ReadWrite {
            self.is_cached.store(release != Scope::System, Ordering::Relaxed);
        }
    }

    /// What work has to wait for that does not see its GPU's cache. That work has contested its use.
    pub fn leave_cache(&self, schedule: &mut Schedule) -> Option<Point> {
        let known = self.write_back.lock().clone();
        if !self.is_cached.swap(false, Ordering::Relaxed) && !known.as_ref().is_some_and(Point::is_lost) {
            return known;
        }
        let made = schedule.write_back(&self.context.station, self.usage.last_write());
        self.write_back.lock().replace(made.clone());
        Some(made)
    }

    /// Whether a GPU can use it. It is mapped there if need be.
    pub fn reach_from(&self, user: &Vm) -> Result<bool> {
        let (owner, allocation) = (&self.context.vm, self.allocation());
        if !Arc::ptr_eq(&owner.driver, &user.driver) {
            return Err(invalid!(
                "the buffer and the stream belong to different `System`s; make both from one device"
            ));
        }
        if std::ptr::eq(&**owner, user) || !allocation.kind.is_vram() {
            return Ok(true);
        }
        owner.check()?;
        if allocation.is_alias() || !allocation.is_mapped_on(user) && !user.is_linked_to(owner)? {
            return Ok(false);
        }
        match allocation.map_on(user) {
            Err(Error::Call(error)) if error.errno == Errno::EINVAL => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// Blocks until the host may use it as `access` says. Host memory outlasts the GPU that it was made for.
    pub fn wait(&self, access: Access) -> Result<()> {
        if self.allocation().kind.is_vram() {
            self.context.vm.check()?;
        }
        let conflicts = self.usage.conflicts(access);
        if conflicts.iter().any(|each| each.point.is_unsubmitted()) {
            return Err(Error::Unsubmitted);
        }
        conflicts.iter().try_for_each(|Dependency { point: Point { timeline, sequence }, is_needed }| {
            timeline.block_or_stop(*sequence, None)?;
            if *is_needed { timeline.poll(*sequence).map(drop) } else { Ok(()) }
        })
    }

    /// Blocks until all its uses are over, for a caller who cannot try again. So it submits the batches that are in
    /// the way, and fails only if the contents are lost.
    pub fn finish_uses(&self) -> Result<()> {
        self.usage.conflicts(Access::ReadWrite).iter().try_for_each(|Dependency { point, is_needed }| {
            self.context.station.scheduler.lock().submit_up_to(point);
            let reached = point.reach().and_then(|()| point.timeline.vm().check());
            if *is_needed { reached } else { Ok(()) }
        })
    }

    /// Blocks until no GPU touches it, for a caller who holds its only lease.
    pub fn await_idle(&self) -> Result<()> {
        self.wait(Access::ReadWrite)?;
        let uses = self.usage.uses();
        uses.iter().for_each(|point| _ = point.reach());
        match uses.iter().all(Point::is_settled) {
            true => Ok(()),
            false => {
                Err(invalid!("work that has failed may still be using the buffer; drop the buffer instead"))
            }
        }
    }

    /// The memory, which goes back to its heap once it has been dropped and its uses are over. A part gives none.
    pub fn into_memory(self) -> (Option<Loaned>, Arc<DeviceContext>) {
        let Self { usage, is_cached, write_back, memory, context, .. } = self;
        let is_on_the_way = write_back.lock().as_ref().is_some_and(|point| !point.is_done());
        (memory.release(usage.uses(), is_cached.into_inner() || is_on_the_way), context)
    }
}

/// A resource in the hands of a buffer, an argument list or a graph. The last clone gives it back.
#[derive(Clone)]
pub struct Lease(Arc<LeakInChild<Resource>>);

impl Lease {
    pub(crate) fn new(context: &Arc<DeviceContext>, memory: Loaned) -> Self {
        let Block { allocation, is_cached, .. } = memory.block();
        let exposure = if allocation.kind.is_vram() { Exposure::empty() } else { Exposure::EXTERNAL };
        let resource = Resource {
            usage: Usage::new(),
            exposure: exposure.bits().into(),
            is_cached: (*is_cached).into(),
            write_back: Lock::default(),
            memory: Backing::Own(memory),
            context: Arc::clone(context),
        };
        Self::of(resource)
    }

    fn of(resource: Resource) -> Self {
        Self(Arc::new(LeakInChild::disposed_by(resource, |resource| drop(resource.into_memory()))))
    }

    /// Memory with stale contents. It is idle, or else the timeline that is to write it first has used it.
    pub(crate) fn allocate<T>(
        context: &Arc<DeviceContext>,
        kind: MemoryKind,
        len: usize,
        writer: Option<&Timeline>,
    ) -> Result<Self> {
        let memory = context.heap(kind).lend(
            super::byte_size::<T>(len),
            align_of::<T>() as u64,
            writer,
            Effort::Waiting,
        )?;
        Ok(Self::new(context, memory))
    }

    /// As [`allocate`](Self::allocate), for VRAM that any timeline may be the first to use.
    pub(crate) fn allocate_blank<T>(
        context: &Arc<DeviceContext>,
        len: usize,
        user: &Timeline,
    ) -> Result<Self> {
        let (bytes, alignment) = (super::byte_size::<T>(len), align_of::<T>() as u64);
        let mut memory =
            context.heap(MemoryKind::VRAM).lend_blank(bytes, alignment, Some(user), Effort::Waiting)?;
        let earlier = std::mem::take(&mut memory.uses);
        let lease = Self::new(context, memory);
        // Whatever uses it first must not overtake the work on the buffer that it was before.
        earlier.iter().for_each(|point| lease.peek().usage.admit(point, Access::ReadWrite));
        Ok(lease)
    }

    /// A resource for another part of its memory, which has had the same uses so far.
    pub(crate) fn divide(&mut self) -> Result<Self> {
        let Some(resource) = Arc::get_mut(&mut self.0) else {
            return Err(invalid!(
                "an argument list, a graph or a module refers to the whole buffer; split the buffer before passing it to one"
            ));
        };
        let Resource { usage, exposure, is_cached, write_back, memory, context } = resource.get_mut()?;
        let (usage, last_write_back) = (usage.duplicate(), write_back.lock().clone());
        Ok(Self::of(Resource {
            usage,
            exposure: (*exposure.get_mut()).into(),
            is_cached: (*is_cached.get_mut()).into(),
            write_back: Lock::new(Rank::Leaf, last_write_back),
            memory: memory.share(),
            context: Arc::clone(context),
        }))
    }

    /// Memory that others than this process's streams can reach, and that no heap keeps.
    pub(crate) fn external(context: &Arc<DeviceContext>, block: Block) -> Self {
        let lease = Self::new(context, context.heap(MemoryKind::VRAM).adopt(block));
        lease.peek().expose(Exposure::EXTERNAL);
        lease
    }

    /// The resource, unless this is a forked child.
    #[inline]
    pub(crate) fn get(&self) -> Result<&Resource> {
        self.0.get()
    }

    /// The resource, for what takes no lock.
    #[inline(always)]
    pub(crate) fn peek(&self) -> &Resource {
        self.0.peek()
    }

    pub(crate) fn is_unique(&mut self) -> bool {
        Arc::get_mut(&mut self.0).is_some()
    }

    /// The resource, if nothing else holds it.
    pub(crate) fn try_unwrap(self) -> Result<Result<Resource>, Self> {
        Arc::try_unwrap(self.0).map(LeakInChild::into_inner).map_err(Self)
    }

    /// Its first `bytes` bytes.
    #[inline]
    pub(crate) fn region(&self, bytes: u64, access: Access) -> Region<'_> {
        Region { lease: self, address: self.peek().block().address, bytes, access }
    }
}

/// Part of a resource, and what a launch or a copy does with it.
#[derive(Clone, Copy)]
pub struct Region<'a> {
    pub(crate) lease: &'a Lease,
    pub(crate) address: u64,
    pub(crate) bytes: u64,
    pub(crate) access: Access,
}

impl Region<'_> {
    /// `bytes` bytes from `offset` on, which the caller has checked to lie inside.
    pub(crate) fn part(self, offset: u64, bytes: u64) -> Self {
        Self { address: self.address + offset, bytes, ..self }
    }

    pub(crate) fn with(self, access: Access) -> Self {
        Self { access, ..self }
    }

    pub(crate) fn to_owned(self) -> OwnedRegion {
        OwnedRegion {
            lease: self.lease.clone(),
            address: self.address,
            bytes: self.bytes,
            access: self.access,
        }
    }
}

/// A [`Region`] that keeps its resource.
#[derive(Clone)]
pub struct OwnedRegion {
    lease: Lease,
    address: u64,
    bytes: u64,
    access: Access,
}

impl OwnedRegion {
    #[inline]
    pub(crate) fn borrow(&self) -> Region<'_> {
        Region { lease: &self.lease, address: self.address, bytes: self.bytes, access: self.access }
    }
}

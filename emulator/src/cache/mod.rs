//! The GPUs' data caches, as an observer that finds missing fences.
//!
//! Kernels work on real memory, which is coherent. The model remembers what each cached line held, so a line that
//! differs when a kernel reads it again has been written behind the cache's back. The host's reads leave no such
//! trace, so dirty bytes are taken out of memory when a packet signals, and put back when they are written back or a
//! kernel returns to them.

mod bytes;
mod conflict;
mod frame;
mod line;
mod page;
mod reader;
mod sets;

use std::sync::OnceLock;

use aqlrt_shader::{CacheControl, Coherence, Effect};
use kfd_sys::PAGE_SIZE;

use self::line::Request;
use self::page::Portion;
pub(crate) use self::reader::Reader;
use self::sets::GpuCache;
use crate::hardware::{Device, Stop};
use crate::observer::{Activity, MemoryAccess};

/// One for each GPU, made when it first runs a kernel.
pub(crate) struct Caches(Vec<OnceLock<GpuCache>>);

/// With an L2 for each XCC, a fence of the agent's scope must do all that one of the system's does.
fn widened(device: &Device, coherence: Coherence) -> Coherence {
    if coherence == Coherence::Agent && device.model.xccs > 1 { Coherence::System } else { coherence }
}

impl Caches {
    pub fn new(gpus: usize) -> Self {
        Self((0..gpus).map(|_| OnceLock::new()).collect())
    }

    fn of(&self, gpu: usize) -> &GpuCache {
        self.0[gpu].get_or_init(GpuCache::new)
    }

    /// Whether any GPU but one may have dirty lines in a set.
    #[inline(always)]
    fn may_be_dirty_beside(&self, gpu: usize, set: usize) -> bool {
        let mut others = self.0.iter().enumerate().filter(|&(other, _)| other != gpu);
        self.0.len() > 1 && others.any(|(_, cache)| cache.get().is_some_and(|cache| cache.may_be_dirty(set)))
    }

    /// Splits an access by page.
    #[inline(always)]
    pub fn access(&self, device: &Device, access: &MemoryAccess<'_>) -> Result<(), Stop> {
        let MemoryAccess { actor, effect, coherence, mapping, mut ranges } = *access;
        let request =
            Request { actor, coherence: widened(device, coherence), memory_type: mapping.memory_type };
        while let [first, rest @ ..] = ranges {
            let mut address = first.start & !(PAGE_SIZE - 1);
            let end = address + PAGE_SIZE;
            let alongside =
                rest.iter().take_while(|range| address <= range.start && range.end <= end).count();
            let mut in_page = &ranges[..=alongside];
            loop {
                self.access_page(&Portion { mapping, address, ranges: in_page }, effect, &request)?;
                (address, in_page) = (address + PAGE_SIZE, &ranges[..1]);
                if address >= first.end {
                    break;
                }
            }
            ranges = &rest[alongside..];
        }
        Ok(())
    }

    #[inline(always)]
    fn access_page(&self, portion: &Portion<'_>, effect: Effect, request: &Request) -> Result<(), Stop> {
        // A copy engine counts as outside even its own GPU's caches.
        let own = request.actor.packet.map(|_| request.actor.gpu as usize);
        for (gpu, cache) in self.0.iter().enumerate() {
            if own != Some(gpu)
                && let Some(cache) = cache.get()
            {
                cache.access_outside(portion, effect, request.actor)?;
            }
        }
        match own.map(|gpu| self.of(gpu)) {
            Some(cache) if matches!(effect, Effect::Fetch) => cache.fetch(portion),
            Some(cache) => cache.access(portion, effect, request),
            None => Ok(()),
        }
    }

    /// An error stops the GPU.
    pub fn observe(&self, device: &Device, activity: &Activity<'_>) -> Result<(), Stop> {
        let widen = |scope: Option<Coherence>| scope.map(|scope| widened(device, scope));
        match (activity, self.0[device.index].get()) {
            (_, None) => Ok(()),
            (&Activity::Fence(CacheControl { write_back, invalidate }), Some(cache)) => {
                cache.control(CacheControl { write_back: widen(write_back), invalidate: widen(invalidate) })
            }
            (&Activity::CacheCommand(control), Some(cache)) => cache.control(control),
            (&Activity::Completion { actor, release, signals }, Some(cache)) => {
                // The release comes first, so that a running kernel never finds the stores ended and unreleased.
                cache.control(CacheControl { write_back: widen(release), invalidate: None })?;
                cache.dismiss(|user| *user == actor)?;
                if signals { cache.withhold() } else { Ok(()) }
            }
            (&Activity::QueueEnd { queue }, Some(cache)) => {
                // The firmware writes L2 back as it takes the queue off: Linux's `deallocate_vmid` has to do that
                // only for gfx7.
                cache.control(CacheControl { write_back: Some(Coherence::System), invalidate: None })?;
                cache.dismiss(|user| user.queue == queue)
            }
            (Activity::Unmap(mapping), Some(cache)) => cache.evict(&mapping.memory),
        }
    }
}

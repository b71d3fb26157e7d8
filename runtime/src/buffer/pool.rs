//! Keeps the memory of dropped buffers, so that a warm allocation makes no system call.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use kfd_sys::PAGE_SIZE;

use super::Block;
use crate::driver::{Allocation, Kind, Purpose, Vm};
use crate::monitor::Monitor;
use crate::stream::Timeline;
use crate::sync::{Mutex, lock};
use crate::system::OpenGpu;
use crate::{Error, Result};

const SMALLEST_BLOCK: u64 = 256;
/// Blocks up to a quarter of this are cut from one allocation of this size.
const SLAB_SIZE: u64 = 2 << 20;
/// The most memory that is kept in larger blocks. Beyond it they go back to the driver.
const KEPT_BYTES: u64 = 1 << 30;
/// How many blocks at each end of a free list are tried: the newest suit the same stream, and the
/// oldest are the likeliest to be idle.
const TRIES: usize = 4;

pub(crate) struct Pool {
    vm: Arc<Vm>,
    monitor: Arc<Monitor>,
    kind: Kind,
    pub guard_pages: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    free: HashMap<u64, VecDeque<Arc<Block>>>,
    kept_bytes: u64,
    /// The slab that is being cut up, and how much of it is gone.
    slab: Option<(Arc<Allocation>, u64)>,
    /// Blocks that go back to the driver once the GPU is done with them.
    leaving: Vec<Weak<Block>>,
}

/// Four sizes to each doubling, so that at most a fifth of a block is wasted.
fn size_class(bytes: u64) -> Option<u64> {
    let step = (bytes.checked_next_power_of_two()? / 8).clamp(SMALLEST_BLOCK, SLAB_SIZE);
    bytes.max(1).checked_next_multiple_of(step)
}

fn is_large(size: u64) -> bool {
    size > SLAB_SIZE / 4
}

impl Pool {
    pub fn new(gpu: &OpenGpu, kind: Kind, guard_pages: bool) -> Self {
        let (vm, monitor) = (Arc::clone(&gpu.vm), Arc::clone(&gpu.monitor));
        Self { vm, monitor, kind, guard_pages, state: Mutex::default() }
    }

    /// A block with stale contents. No work uses it, except perhaps earlier work of `stream`.
    ///
    /// Blocks start at a multiple of 256 bytes, and of a page if they are as large. With guard pages
    /// they start at a multiple of `alignment` only.
    pub fn take(&self, bytes: u64, alignment: u64, stream: Option<&Timeline>) -> Result<Arc<Block>> {
        self.vm.check()?;
        if self.guard_pages {
            let allocation = self.allocate(bytes, Purpose::Buffer(bytes))?;
            let offset = (allocation.size() - bytes) / alignment * alignment;
            return Ok(Block::new(Arc::new(allocation), offset, bytes, false));
        }
        let size = size_class(bytes).unwrap_or(bytes);
        if let Some(block) = self.reuse(size, stream) {
            block.reset();
            if is_large(size) {
                block.allocation.set_purpose(Purpose::Buffer(bytes));
            }
            return Ok(block);
        }
        if is_large(size) {
            let allocation = self.allocate(size, Purpose::Buffer(bytes)).map_err(|error| match error {
                Error::OutOfMemory { place, available, .. } => {
                    Error::OutOfMemory { place, requested: bytes, available }
                }
                other => other,
            })?;
            return Ok(Block::new(Arc::new(allocation), 0, size, true));
        }
        loop {
            if let Some((slab, used)) = &mut lock(&self.state).slab {
                let offset =
                    used.next_multiple_of(if size >= PAGE_SIZE { PAGE_SIZE } else { SMALLEST_BLOCK });
                if offset + size <= SLAB_SIZE {
                    *used = offset + size;
                    return Ok(Block::new(Arc::clone(slab), offset, size, true));
                }
            }
            let slab = self.allocate(SLAB_SIZE, Purpose::Pool)?;
            lock(&self.state).slab = Some((Arc::new(slab), 0));
        }
    }

    fn reuse(&self, size: u64, stream: Option<&Timeline>) -> Option<Arc<Block>> {
        let mut state = lock(&self.state);
        let list = state.free.get_mut(&size)?;
        let mut tried = (0..list.len()).rev().take(TRIES).chain((0..list.len()).take(TRIES));
        let position = tried.find(|&position| list[position].usage.is_settled_but_for(stream))?;
        let block = list.remove(position);
        state.kept_bytes -= if is_large(size) { size } else { 0 };
        block
    }

    /// An allocation of its own. When memory is short it first gives back what is kept, and then waits
    /// for the GPU to finish with dropped buffers.
    pub fn allocate(&self, size: u64, purpose: Purpose) -> Result<Allocation> {
        let attempt = || Allocation::new(&self.vm, self.kind, size, purpose);
        let is_short = |result: &Result<Allocation>| matches!(result, Err(Error::OutOfMemory { .. }));
        let mut result = attempt();
        if is_short(&result) && self.trim() {
            result = attempt();
        }
        let could_fit = self.kind != Kind::Device || size <= self.vm.vram_size;
        if is_short(&result) && could_fit && self.wait_for_dropped() {
            self.trim();
            result = attempt();
        }
        result
    }

    /// Takes back a block that the GPU may still be using.
    pub fn release(&self, block: Arc<Block>) {
        let kept = if is_large(block.size) { block.size } else { 0 };
        let mut state = lock(&self.state);
        if block.pooled && state.kept_bytes + kept <= KEPT_BYTES.min(self.vm.vram_size / 4) {
            state.kept_bytes += kept;
            return state.free.entry(block.size).or_default().push_back(block);
        }
        if state.leaving.len() == state.leaving.capacity() {
            state.leaving.retain(|block| block.strong_count() > 0);
        }
        state.leaving.push(Arc::downgrade(&block));
        drop(state);
        self.free_when_settled(block);
    }

    fn free_when_settled(&self, block: Arc<Block>) {
        self.monitor.drop_when(move || block.usage.is_settled_but_for(None), ());
    }

    /// Frees each allocation of which every block is free and idle, and says whether there was one.
    pub fn trim(&self) -> bool {
        self.monitor.sleepers.sweep();
        let mut state = lock(&self.state);
        let slab = state.slab.take();
        let mut idle: HashMap<u64, usize> = slab.iter().map(|(slab, _)| (slab.address(), 1)).collect();
        for block in state.free.values().flatten().filter(|block| block.usage.is_settled_but_for(None)) {
            *idle.entry(block.allocation.address()).or_default() += 1;
        }
        let is_unused =
            |memory: &Arc<Allocation>| idle.get(&memory.address()) == Some(&Arc::strong_count(memory));
        let mut unused = Vec::new();
        for list in state.free.values_mut() {
            let (leaving, staying): (VecDeque<_>, _) =
                list.drain(..).partition(|block| is_unused(&block.allocation));
            unused.extend(leaving);
            *list = staying;
        }
        let (unused_slab, slab) = slab.into_iter().partition::<Vec<_>, _>(|(slab, _)| is_unused(slab));
        state.slab = slab.into_iter().next();
        state.kept_bytes -= unused.iter().map(|block| block.size).filter(|&size| is_large(size)).sum::<u64>();
        drop(state);
        !unused.is_empty() || !unused_slab.is_empty()
    }

    /// Waits for the submitted work that uses dropped buffers, and says whether there were any.
    fn wait_for_dropped(&self) -> bool {
        let state = lock(&self.state);
        let leaving = state.leaving.iter().filter_map(Weak::upgrade);
        let dropped: Vec<_> = state.free.values().flatten().cloned().chain(leaving).collect();
        drop(state);
        // A block whose work has failed is free too, and one of an open batch cannot be waited for.
        dropped.iter().for_each(|block| _ = block.usage.wait(crate::Access::ReadWrite));
        !dropped.is_empty()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let free = std::mem::take(&mut lock(&self.state).free);
        free.into_values().flatten().for_each(|block| self.free_when_settled(block));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_classes_waste_little_and_never_overflow() {
        assert_eq!([0, 1, 256, 257, 4096, 4097].map(size_class), [256, 256, 256, 512, 4096, 5120].map(Some));
        assert_eq!(size_class((10 << 30) + 1), Some((10 << 30) + (2 << 20)));
        assert_eq!(size_class(u64::MAX), None);
    }
}

//! The memory under a buffer, with the record of who uses it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};

use crate::context::Context;
use crate::driver::Allocation;
use crate::fork::LeakInChild;
use crate::stream::{Timeline, Usage};
use crate::{Access, Result};

/// Who sees a block besides the kernels of its own GPU. It decides how wide fences must be.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Exposure {
    Private,
    /// A copy engine or another GPU, whose uses are recorded.
    Shared,
    /// The host or another process, which may change it at any time.
    External,
}

pub(crate) struct Block {
    pub allocation: Arc<Allocation>,
    pub address: u64,
    pub size: u64,
    /// Whether it goes back to a pool, and not to the driver.
    pub pooled: bool,
    pub usage: Usage,
    exposure: AtomicU8,
    /// Whether its latest contents may be only in its GPU's cache.
    pub cached_only: AtomicBool,
}

impl Block {
    pub fn new(allocation: Arc<Allocation>, offset: u64, size: u64, pooled: bool) -> Arc<Self> {
        let address = allocation.address() + offset;
        let (exposure, cached_only) = Default::default();
        let block =
            Self { allocation, address, size, pooled, usage: Usage::default(), exposure, cached_only };
        block.reset();
        Arc::new(block)
    }

    /// Readies it for a new buffer.
    pub(super) fn reset(&self) {
        let exposure = if self.allocation.kind.is_vram() { Exposure::Private } else { Exposure::External };
        self.exposure.store(exposure as u8, Ordering::Relaxed);
        self.usage.forget_failures();
    }

    #[inline]
    pub fn is(&self, exposure: Exposure) -> bool {
        self.exposure.load(Ordering::Relaxed) >= exposure as u8
    }

    pub fn expose(&self, exposure: Exposure) {
        if !self.is(exposure) {
            self.exposure.fetch_max(exposure as u8, Ordering::Relaxed);
        }
    }
}

/// A block in the hands of a buffer, an argument list or a graph. The last clone gives it back.
#[derive(Clone)]
pub struct Lease {
    /// The same as in `held`, one step nearer for a launch.
    block: Arc<Block>,
    held: Arc<LeakInChild<Held>>,
}

struct Held {
    block: Arc<Block>,
    context: Arc<Context>,
}

impl Lease {
    pub(crate) fn new(context: &Arc<Context>, block: Arc<Block>) -> Self {
        let release = |Held { block, context }| match block.allocation.kind.is_vram() {
            true => context.device_memory.release(block),
            false => context.host_memory.release(block),
        };
        let held = Held { block: Arc::clone(&block), context: Arc::clone(context) };
        Self { block, held: Arc::new(LeakInChild::disposed_by(held, release)) }
    }

    /// VRAM with stale contents, for `stream` to write first.
    pub(crate) fn on_device(
        context: &Arc<Context>,
        bytes: u64,
        alignment: u64,
        stream: &Timeline,
    ) -> Result<Self> {
        Ok(Self::new(context, context.device_memory.take(bytes, alignment, Some(stream))?))
    }

    /// Idle host memory with stale contents.
    pub(crate) fn on_host(context: &Arc<Context>, bytes: u64, alignment: u64) -> Result<Self> {
        Ok(Self::new(context, context.host_memory.take(bytes, alignment, None)?))
    }

    #[inline]
    pub(crate) fn block(&self) -> &Arc<Block> {
        &self.block
    }

    /// The GPU that it was allocated on, unless this is a forked child.
    pub(crate) fn context(&self) -> Result<&Arc<Context>> {
        Ok(&self.held.get()?.context)
    }

    /// Whether nothing else holds the block.
    pub(crate) fn is_unique(&self) -> bool {
        Arc::strong_count(&self.held) == 1
    }

    /// The block, if nothing else holds it. It is then not given back.
    pub(crate) fn into_block(self) -> Option<Arc<Block>> {
        Some(Arc::into_inner(self.held)?.into_inner().ok()?.block)
    }

    /// Waits until the host may use the block as `access` says.
    pub(crate) fn wait(&self, access: Access) -> Result<()> {
        self.context()?.vm.check()?;
        self.block().usage.wait(access)
    }

    /// Its first `bytes` bytes.
    #[inline]
    pub(crate) fn region(&self, bytes: u64, access: Access) -> Region<'_> {
        Region { lease: self, address: self.block().address, bytes, access }
    }
}

/// Part of a block, and what a launch or a copy does with it.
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

/// A [`Region`] that keeps its block.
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

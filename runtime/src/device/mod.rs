//! An open GPU: where everything else comes from.

mod hsa;
mod raw_memory;
mod shared_memory;
mod streams;
mod virtual_memory;

use std::fmt;
use std::sync::Arc;

use aqlrt_loader::{Processor, Target};
use kfd_sys::topology::Gpu;

use crate::base::{LeakInChild, Result, invalid};
use crate::hsa::gpu::Context;
use crate::stream::DeviceContext;

/// An open GPU. Clones are cheap and share it, as does opening it again.
///
/// Whatever is made from a device keeps it open, so the handle may be dropped first.
#[derive(Clone)]
pub struct Device {
    context: Arc<LeakInChild<Arc<DeviceContext>>>,
    /// A related processor whose code is accepted too.
    stand_in: Option<Processor>,
}

impl Device {
    pub(crate) fn new(context: Arc<DeviceContext>, stand_in: Option<Processor>) -> Self {
        let stand_in = stand_in.filter(|other| other.is_related_to(context.target.processor()));
        Self { context: Arc::new(LeakInChild::new(context)), stand_in }
    }

    /// A handle that also loads code built for `processor`, such as `gfx1030` on a gfx1032. The two must be
    /// members of one generic target. Other handles, other GPUs and all sizes are unaffected.
    pub fn accepting(&self, processor: &str) -> Result<Self> {
        let own = self.target().processor();
        match Processor::from_name(processor).filter(|other| other.is_related_to(own)) {
            Some(other) => Ok(Self { stand_in: Some(other), ..self.clone() }),
            None => {
                let related =
                    Processor::all().filter(|other| other.is_related_to(own) && !other.is_generic());
                let names: Vec<_> = related.map(Processor::name).collect();
                Err(invalid!(
                    "code for {processor:?} cannot run on {}; choose from {}",
                    own.name(),
                    names.join(", ")
                ))
            }
        }
    }

    /// The index that opens it.
    pub fn index(&self) -> usize {
        self.peek().vm.index
    }

    /// What code must be built for, with the xnack and sramecc settings.
    pub fn target(&self) -> Target {
        self.peek().target
    }

    /// Its compute units, limits and identity.
    pub fn properties(&self) -> &Gpu {
        &self.peek().vm.gpu
    }

    /// The size of its memory in bytes.
    pub fn memory_size(&self) -> u64 {
        self.peek().vm.vram_size
    }

    /// Gives idle hardware queues and the memory of dropped buffers back to the driver, unless the GPU still uses
    /// it. An allocation that runs short does this by itself.
    pub fn trim(&self) -> Result<()> {
        self.context()?.trim();
        Ok(())
    }

    /// Fails with the original error if a page fault or a reset has made the GPU unusable for this process.
    pub fn status(&self) -> Result<()> {
        self.context().map(drop)
    }

    fn open_context(&self) -> Result<&Arc<DeviceContext>> {
        let context = self.context.get()?;
        context.vm.check().map(|()| context)
    }

    pub(crate) fn context(&self) -> Result<&Arc<Context>> {
        Ok(&self.open_context()?.context)
    }

    fn peek(&self) -> &Context {
        self.context.peek()
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Device({}, {})", self.index(), self.target())
    }
}

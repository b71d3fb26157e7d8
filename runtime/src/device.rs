//! An open GPU: where everything else comes from.

use std::fmt;
use std::sync::Arc;

use aqlrt_loader::{Processor, Target};
use kfd_sys::topology::Gpu;

use crate::context::{Context, Helpers};
use crate::error::invalid;
use crate::fork::LeakInChild;
use crate::{Error, Result, System};

/// An open GPU. Clones are cheap and share it, as does opening it again.
///
/// Whatever is made from a device keeps it open, so the handle may be dropped first.
#[derive(Clone)]
pub struct Device {
    helpers: Arc<LeakInChild<Arc<Helpers>>>,
    /// A related processor whose code is accepted too.
    pub(crate) stand_in: Option<Processor>,
}

impl Device {
    /// Opens a GPU of the process's [`System`] by index. It never falls back to a software GPU.
    pub fn open(index: usize) -> Result<Self> {
        System::current()?.device(index)
    }

    /// How many indices [`open`](Self::open) knows: 0 on a machine with no driver. A GPU that this user may not
    /// open counts, so that trying gives the cure.
    pub fn count() -> Result<usize> {
        match System::current() {
            Err(Error::NoDriver) => Ok(0),
            system => system?.device_count(),
        }
    }

    /// Opens a GPU by UUID (`GPU-` and 16 hex digits) or PCI address (`0000:03:00.0`).
    pub fn find(name: &str) -> Result<Self> {
        System::current()?.find_device(name)
    }

    pub(crate) fn new(context: Arc<Context>, stand_in: Option<Processor>) -> Self {
        let stand_in = stand_in.filter(|other| other.is_related_to(context.target.processor()));
        Self { helpers: Arc::new(LeakInChild::new(context.helpers())), stand_in }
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

    /// Gives the memory of dropped buffers back to the driver, unless the GPU still uses it. An
    /// allocation that runs short does this by itself.
    pub fn trim(&self) -> Result<()> {
        let context = self.context()?;
        context.device_memory.trim();
        context.host_memory.trim();
        Ok(())
    }

    /// The first cause of its loss, if a page fault or a reset has ended this process's use of it.
    pub fn status(&self) -> Result<()> {
        self.context().map(drop)
    }

    pub(crate) fn helpers(&self) -> Result<&Arc<Helpers>> {
        let helpers = self.helpers.get()?;
        helpers.context.vm.check().map(|()| helpers)
    }

    pub(crate) fn context(&self) -> Result<&Arc<Context>> {
        Ok(&self.helpers()?.context)
    }

    fn peek(&self) -> &Context {
        &self.helpers.peek().context
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Device({}, {})", self.index(), self.target())
    }
}

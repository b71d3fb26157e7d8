//! Code in GPU memory.

mod kernel;
mod variable;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use aqlrt_loader::{CodeObject, Exports, Signatures, Target};

pub use self::kernel::Kernel;
pub use self::variable::Variable;
use super::buffer::sealed::Located;
use super::buffer::{Access, Buffer, Lease, OwnedRegion};
use super::launch::Grid;
use super::{DeviceContext, Grouping, Order};
use crate::base::{Error, LeakInChild, Result};
use crate::hsa::Linked;
use crate::hsa::schedule::Needs;

/// Loaded code with its kernels and variables. Clones share it.
///
/// It stays loaded while a clone, a kernel or a variable of it lives, and after that until the launches
/// that use it have finished. Dropping it does not block.
#[derive(Clone)]
pub struct Module(Arc<LeakInChild<Loaded>>);

#[derive(Clone)]
struct Loaded {
    code: Lease,
    base: u64,
    target: Target,
    version: u32,
    exports: Arc<Exports>,
    signatures: Arc<OnceLock<Signatures>>,
    /// The buffers that stand for external variables. Any kernel may write them.
    externals: Vec<OwnedRegion>,
}

/// Device memory for the variables that code declares `extern` and does not define.
#[derive(Clone, Default)]
pub struct Externals(HashMap<String, OwnedRegion>);

impl Externals {
    /// No variables.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes `buffer` the variable `name`. The module keeps it, and each of its launches counts as writing it.
    #[must_use]
    pub fn define<T: bytemuck::Pod>(mut self, name: &str, buffer: &Buffer<T>) -> Self {
        self.0.insert(name.into(), buffer.region().with(Access::ReadWrite).to_owned());
        self
    }
}

impl fmt::Debug for Externals {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.0.keys()).finish()
    }
}

impl Loaded {
    fn signatures(&self) -> &Signatures {
        let names = self.code.peek().block().names.iter();
        self.signatures
            .get_or_init(|| Signatures::new(&self.exports, names.flat_map(|names| names.own_files())))
    }

    /// Runs each kernel as one work-item, after every launch of the module.
    fn run_alone<'a>(
        &self,
        order: &mut Order,
        kernels: impl Iterator<Item = &'a aqlrt_loader::Kernel>,
    ) -> Result<()> {
        let module = Module(Arc::new(LeakInChild::new(self.clone())));
        order.follow(None, &[self.code.region(0, Access::ReadWrite)])?;
        kernels.into_iter().try_for_each(|info| {
            let kernel = Kernel::new(&module, info)?;
            order.launch(&kernel, &Grid::items(1, 1)?, &kernel.args(), Grouping::ALONE)
        })
    }

    fn construct(&self) -> Result<()> {
        if self.exports.init_kernels().next().is_none() {
            return Ok(());
        }
        let mut order = Order::urgent(&self.code.peek().context)?;
        let outcome =
            self.run_alone(&mut order, self.exports.init_kernels()).and_then(|()| order.finish().wait());
        // After an interrupt nobody else could end them.
        outcome.inspect_err(|_| order.timeline().cancel(Error::Cancelled))
    }

    fn destruct(&self) -> Result<()> {
        if self.exports.fini_kernels().next().is_none() {
            return Ok(());
        }
        let mut order = Order::new(&self.code.peek().context, Needs::default())?;
        order.submits_batches = true;
        self.run_alone(&mut order, self.exports.fini_kernels())
    }
}

impl Module {
    /// Constructors and destructors run only if the code `is_trusted`, and otherwise have it refused.
    pub(crate) fn load(
        context: &Arc<DeviceContext>,
        object: CodeObject<'_>,
        externals: &Externals,
        is_trusted: bool,
    ) -> Result<Self> {
        let (version, mut used) = (object.version(), HashMap::new());
        let linked = Linked::new(context, object, false, |name| {
            let (name, region) = externals.0.get_key_value(name)?;
            used.insert(name, region.clone());
            Some(region.borrow().address)
        })?;
        if !is_trusted && linked.exports.init_kernels().chain(linked.exports.fini_kernels()).next().is_some()
        {
            return Err(Error::HasConstructors);
        }
        #[allow(unsafe_code)]
        // SAFETY: nobody has a kernel of it yet.
        unsafe { linked.install(context) }?;
        let Linked { memory, base, target, exports, .. } = linked;
        let (code, externals) = (Lease::new(context, memory), used.into_values().collect());
        let loaded = Loaded { code, base, target, version, exports, signatures: Arc::default(), externals };

        // A module whose constructors failed is forgotten without its destructors.
        loaded.construct()?;
        let unload = |loaded: Loaded| {
            _ = loaded
                .destruct()
                .inspect_err(|error| tracing::warn!(%error, "a module's destructors did not run"));
        };
        Ok(Self(Arc::new(LeakInChild::disposed_by(loaded, unload))))
    }

    /// A kernel by its symbol's name or its demangled C++ name. An unknown name's error suggests near ones.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        Kernel::new(self, self.0.get()?.exports.kernel(name)?)
    }

    /// A global variable, named as a kernel is.
    pub fn variable(&self, name: &str) -> Result<Variable> {
        Ok(Variable::new(self, self.0.get()?.exports.variable(name)?))
    }

    /// The descriptions of all its kernels and variables.
    pub fn exports(&self) -> &Exports {
        &self.0.peek().exports
    }

    /// The target of the image that was chosen.
    pub fn target(&self) -> Target {
        self.0.peek().target
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Module({} kernels for {})", self.exports().kernels().len(), self.target())
    }
}

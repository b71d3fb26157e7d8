//! Code in GPU memory.

mod kernel;
mod variable;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use aqlrt_loader::{CodeObject, Exports, Target};
use kfd_sys::PAGE_SIZE;

pub use self::kernel::Kernel;
pub(crate) use self::kernel::display_name;
pub use self::variable::Variable;
use crate::buffer::sealed::Located;
use crate::buffer::{Lease, OwnedRegion};
use crate::context::Helpers;
use crate::error::invalid;
use crate::fork::LeakInChild;
use crate::stream::{Compute, Lane};
use crate::sync::lock;
use crate::{Access, Buffer, Device, Grid, Result};

/// Loaded code with its kernels and variables. Clones share it.
///
/// It stays loaded while a clone, a kernel or a variable of it lives, and after that until the launches
/// that use it have finished. Dropping it does not block.
#[derive(Clone)]
pub struct Module(Arc<LeakInChild<Loaded>>);

#[derive(Clone)]
struct Loaded {
    helpers: Arc<Helpers>,
    code: Lease,
    base: u64,
    target: Target,
    version: u32,
    exports: Arc<Exports>,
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

impl Device {
    /// Loads the best code for this GPU from a code object, an offload bundle (compressed or not), an offload
    /// binary or a host program that embeds them. It blocks until the code can be launched.
    ///
    /// If the code has constructors, they run now, and its destructors run when it is unloaded. Like a
    /// build script, such code is trusted.
    pub fn load(&self, file: &[u8]) -> Result<Module> {
        self.load_with(file, &Externals::new())
    }

    /// As [`load`](Self::load), for code that has external variables.
    pub fn load_with(&self, file: &[u8], externals: &Externals) -> Result<Module> {
        let helpers = self.helpers()?;
        let context = &helpers.context;
        let object = CodeObject::select(file, context.target, self.stand_in)?;
        let (size, alignment) = (object.image_size() as u64, object.image_alignment());
        let mut image = bytemuck::try_zeroed_vec(size as usize)
            .map_err(|()| invalid!("the host has no room for a code image of {size} bytes"))?;
        let room = size.max(PAGE_SIZE) + alignment - PAGE_SIZE;
        let code = Lease::new(context, context.device_memory.take(room, PAGE_SIZE, None)?);
        let base = code.block().address.next_multiple_of(alignment);
        let mut used = HashMap::new();
        object.write_image(&mut image, base, |name| {
            let (name, region) = externals.0.get_key_value(name)?;
            used.insert(name, region.clone());
            Some(region.borrow().address)
        })?;

        // The memory may have held other code, which the GPU's instruction caches still have.
        let place = code.region(0, Access::ReadWrite).part(base - code.block().address, size);
        helpers.prompt(|lane| {
            lane.write(&image, place)?;
            lane.invalidate_code()?.wait()
        })?;
        let (target, version) = (object.target(), object.version());
        tracing::debug!(%target, base, size, "loaded a module");
        let exports = Arc::new(object.into_exports());
        lock(&context.vm.driver.registry).code.insert(base, Arc::clone(&exports));
        let externals = used.into_values().collect();
        let loaded = Loaded { helpers: Arc::clone(helpers), code, base, target, version, exports, externals };

        // A module whose constructors failed is forgotten without its destructors.
        loaded.construct().inspect_err(|_| loaded.forget())?;
        Ok(Module(Arc::new(LeakInChild::disposed_by(loaded, Loaded::unload))))
    }
}

impl Loaded {
    fn construct(&self) -> Result<()> {
        if self.exports.init_kernels().next().is_none() {
            return Ok(());
        }
        self.externals.iter().try_for_each(|external| external.borrow().lease.wait(Access::ReadWrite))?;
        self.helpers.prompt(|lane| self.run_alone(lane, self.exports.init_kernels()))?.wait()
    }

    /// Runs each kernel as one work-item.
    fn run_alone<'a>(
        &self,
        lane: &mut Lane<Compute>,
        kernels: impl Iterator<Item = &'a aqlrt_loader::Kernel>,
    ) -> Result<crate::Fence> {
        let module = Module(Arc::new(LeakInChild::new(self.clone())));
        lane.follow_all_uses(&self.code)?;
        let launched = kernels.into_iter().try_for_each(|info| {
            let kernel = Kernel::new(&module, info)?;
            lane.enqueue(&kernel, &Grid::items(1, 1)?, &kernel.args())
        });
        let fence = lane.finish();
        launched.map(|()| fence)
    }

    fn unload(self) {
        if self.exports.fini_kernels().next().is_some()
            && let Err(error) = self.helpers.relay(|lane| self.run_alone(lane, self.exports.fini_kernels()))
        {
            tracing::warn!(%error, "a module's destructors did not run");
        }
        self.forget();
    }

    /// Drops the kernels' names once no fault can need them. New code at the address replaces them first.
    fn forget(&self) {
        let context = &self.helpers.context;
        let names =
            Names { vm: Arc::clone(&context.vm), base: self.base, exports: Arc::clone(&self.exports) };
        let uses = self.code.block().usage.snapshot();
        context
            .monitor
            .drop_when(move || uses.iter().all(|(timeline, last)| timeline.is_settled(*last)), names);
    }
}

struct Names {
    vm: Arc<crate::driver::Vm>,
    base: u64,
    exports: Arc<Exports>,
}

impl Drop for Names {
    fn drop(&mut self) {
        let code = &mut lock(&self.vm.driver.registry).code;
        if code.get(&self.base).is_some_and(|exports| Arc::ptr_eq(exports, &self.exports)) {
            code.remove(&self.base);
        }
    }
}

impl Module {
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

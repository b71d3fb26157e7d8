//! One kernel of a loaded module.

use std::fmt;
use std::sync::{Arc, OnceLock};

use aqlrt_loader::{Declaration, HiddenArguments, Parameter};

use super::Module;
use crate::base::Result;
use crate::driver::{Vm, display_name};
use crate::hsa::channel::{MAX_KERNARGS, QueueFields};
use crate::hsa::schedule::OpenOutput;
use crate::stream::buffer::{Lease, OwnedRegion};
use crate::stream::services::{self, Printer};

/// A kernel that can be launched on the device that loaded it. It keeps its module loaded.
#[derive(Clone)]
pub struct Kernel(Arc<Launchable>);

/// What a launch needs, gathered so that it follows few pointers.
struct Launchable {
    info: aqlrt_loader::Kernel,
    vm: Arc<Vm>,
    object: u64,
    code: Lease,
    externals: Box<[OwnedRegion]>,
    /// The hidden arguments that are the same in every launch.
    hidden: HiddenArguments,
    printf: Option<Arc<Printer>>,
    queue_fields: QueueFields,
    is_plain: bool,
    waits_for_grid: bool,
    declarations: OnceLock<Vec<Declaration>>,
    module: Module,
}

impl Kernel {
    pub(super) fn new(module: &Module, info: &aqlrt_loader::Kernel) -> Result<Self> {
        let loaded = module.0.get()?;
        let context = &loaded.code.peek().context;
        let vm = &context.vm;
        let (pointers, printf) = services::provide(context, info, loaded.version)?;
        let waits_for_grid = services::waits_for_grid(info, loaded.version);
        Ok(Self(Arc::new(Launchable {
            waits_for_grid,
            is_plain: printf.is_none() && !waits_for_grid && info.kernarg().size() <= MAX_KERNARGS,
            queue_fields: services::queue_fields(vm, info),
            info: info.clone(),
            vm: Arc::clone(vm),
            object: loaded.base + info.descriptor_offset(),
            code: loaded.code.clone(),
            externals: loaded.externals.as_slice().into(),
            hidden: HiddenArguments {
                private_base: vm.scratch_aperture,
                shared_base: vm.lds_aperture,
                ..pointers
            },
            printf,
            declarations: OnceLock::new(),
            module: module.clone(),
        })))
    }

    /// The name of its symbol, without `.kd`.
    pub fn name(&self) -> &str {
        self.0.info.name()
    }

    /// Each explicit parameter's name, offset, size and kind.
    #[inline]
    pub fn params(&self) -> &[Parameter] {
        self.0.info.kernarg().parameters()
    }

    /// The name and type of each parameter, as far as OpenCL's metadata, a mangled name or debug information gives
    /// them. The first call for a module reads its debug information.
    pub fn declarations(&self) -> &[Declaration] {
        self.0.declarations.get_or_init(|| self.0.module.0.peek().signatures().of(&self.0.info))
    }

    /// Its metadata: registers, LDS, scratch, limits on groups and occupancy.
    #[inline]
    pub fn info(&self) -> &aqlrt_loader::Kernel {
        &self.0.info
    }

    /// The address of its descriptor, which is a dispatch packet's `kernel_object`.
    #[inline]
    pub fn object(&self) -> u64 {
        self.0.object
    }

    /// The module that it is in.
    pub fn module(&self) -> &Module {
        &self.0.module
    }

    pub(crate) fn display_name(&self) -> String {
        display_name(&self.0.info)
    }

    #[inline]
    pub(crate) fn is_on(&self, vm: &Arc<Vm>) -> bool {
        Arc::ptr_eq(&self.0.vm, vm)
    }

    #[inline]
    pub(crate) fn code(&self) -> &Lease {
        &self.0.code
    }

    #[inline]
    pub(crate) fn externals(&self) -> &[OwnedRegion] {
        &self.0.externals
    }

    #[inline]
    pub(crate) fn constant_hidden(&self) -> &HiddenArguments {
        &self.0.hidden
    }

    #[inline]
    pub(crate) fn prints_to_buffer(&self) -> bool {
        self.0.printf.is_some()
    }

    /// Whether its launches can be written straight into a ring.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.0.is_plain
    }

    /// Whether its metadata says that it needs a cooperative launch.
    pub(crate) fn waits_for_grid(&self) -> bool {
        self.0.waits_for_grid
    }

    #[inline]
    pub(crate) fn queue_fields(&self) -> QueueFields {
        self.0.queue_fields
    }

    /// If it prints through a buffer, what gets one launch its own.
    pub(crate) fn open_output(&self) -> Option<OpenOutput> {
        let printer = Arc::clone(self.0.printf.as_ref()?);
        Some(Box::new(move |kernargs| printer.open(kernargs)))
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Kernel({})", self.name())
    }
}

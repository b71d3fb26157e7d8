//! What a code object offers by name.

use std::sync::Arc;

use crate::names::{NameTable, Named};
use crate::{Kernel, KernelKind, Result};

/// A variable in the loaded image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    pub(crate) name: Arc<str>,
    pub(crate) offset: u64,
    pub(crate) size: u64,
    pub(crate) alignment: u64,
    pub(crate) constant: bool,
    pub(crate) exported: bool,
}

impl Variable {
    /// The name of its symbol.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where it is in the loaded image. The whole variable lies inside the image.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The alignment of its section.
    pub fn alignment(&self) -> u64 {
        self.alignment
    }

    /// Whether its section is read-only to kernels.
    pub fn is_constant(&self) -> bool {
        self.constant
    }

    /// Whether its symbol is visible outside the code object, unlike a `static` or hidden variable's.
    pub fn is_exported(&self) -> bool {
        self.exported
    }
}

impl Named for Variable {
    const KIND: &'static str = "variable";

    fn name(&self) -> &Arc<str> {
        &self.name
    }
}

impl Named for Kernel {
    const KIND: &'static str = "kernel";

    fn name(&self) -> &Arc<str> {
        self.shared_name()
    }

    fn symbol(&self) -> Option<String> {
        Some(Kernel::symbol(self))
    }
}

/// The kernels and variables of a [`CodeObject`](crate::CodeObject). It borrows nothing from the file.
#[derive(Debug)]
pub struct Exports {
    kernels: NameTable<Kernel>,
    variables: NameTable<Variable>,
}

impl Exports {
    pub(crate) fn new(kernels: Vec<Kernel>, variables: Vec<Variable>) -> Self {
        Self { kernels: NameTable::new(kernels), variables: NameTable::new(variables) }
    }

    /// Every kernel, in the order of the metadata, init and fini kernels included.
    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels.items
    }

    /// Finds a kernel in constant time.
    ///
    /// `name` is its name, its `.kd` symbol or, for C++, its declaration or as much of that as is unique:
    /// `void ops::fill<float>(float*)`, `ops::fill<float>` or `ops::fill`. The first look-up by anything
    /// but the name demangles all names.
    ///
    /// # Errors
    /// [`NotFound`](crate::Error::NotFound), with the nearest names, or [`Ambiguous`](crate::Error::Ambiguous).
    pub fn kernel(&self, name: &str) -> Result<&Kernel> {
        self.kernels.get(name)
    }

    /// Where the kernel with exactly this name is in [`kernels`](Self::kernels). A miss costs no more than a hit.
    pub fn kernel_position(&self, name: &str) -> Option<usize> {
        self.kernels.position(name)
    }

    /// Where the variable with exactly this name is in [`variables`](Self::variables).
    pub fn variable_position(&self, name: &str) -> Option<usize> {
        self.variables.position(name)
    }

    /// The kernels to run in this order after loading, each as one work-item with no explicit arguments.
    pub fn init_kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.kernels().iter().filter(|kernel| kernel.kind() == KernelKind::Init)
    }

    /// The kernels to run likewise before unloading.
    pub fn fini_kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.kernels().iter().rev().filter(|kernel| kernel.kind() == KernelKind::Fini)
    }

    /// Every variable that has a symbol.
    pub fn variables(&self) -> &[Variable] {
        &self.variables.items
    }

    /// Finds a variable by its name or demangled name, in constant time.
    ///
    /// # Errors
    /// As for [`kernel`](Self::kernel).
    pub fn variable(&self, name: &str) -> Result<&Variable> {
        self.variables.get(name)
    }
}

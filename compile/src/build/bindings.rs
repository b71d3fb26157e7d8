//! The Rust source through which a program loads and launches its kernels.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use aqlrt_loader::{CodeObject, Declaration, Kernel, KernelKind, Target, demangle_name};

use super::names::{Scope, words};
use super::types::Types;
use crate::{Error, Result};

/// The longest tuple that `aqlrt::Signature` is implemented for.
const MOST_TYPED_PARAMETERS: usize = 24;

struct Binding {
    /// Without parameters, such as `ops::fill<float>`.
    name: String,
    declarations: Vec<Declaration>,
    /// The tuple of its parameters' types, if it can have one.
    signature: Option<String>,
    /// Where it was first seen.
    origin: (usize, Target),
    targets: usize,
}

pub(super) struct Bindings {
    types: Types,
    /// By symbol.
    kernels: BTreeMap<String, Binding>,
    has_constructors: bool,
}

impl Bindings {
    pub fn new() -> Self {
        Self { types: Types::new(), kernels: BTreeMap::new(), has_constructors: false }
    }

    /// Adds the kernels that the source with this index has for one target.
    pub fn add(&mut self, index: usize, paths: &[&Path], target: Target, image: &[u8]) -> Result<()> {
        let code = CodeObject::parse(image).map_err(|error| Error::ToolFailed(error.to_string()))?;
        let signatures = code.signatures();
        for kernel in code.exports().kernels() {
            if kernel.kind() != KernelKind::Normal {
                self.has_constructors = true;
                continue;
            }
            let declarations = signatures.of(kernel);
            let signature = self.signature(kernel, &declarations);
            let name = demangle_name(kernel.name()).unwrap_or_else(|| kernel.name().to_owned());
            let first = Binding {
                name,
                declarations,
                signature: signature.clone(),
                origin: (index, target),
                targets: 0,
            };
            let binding = self.kernels.entry(kernel.name().to_owned()).or_insert(first);
            binding.targets += 1;
            let (name, (first_index, first_target)) = (&binding.name, binding.origin);
            if first_index != index {
                let (first, second) = (paths[first_index], paths[index]);
                return Err(Error::Source(format!(
                    "{first:?} and {second:?} both define {name}; rename one"
                )));
            }
            if binding.signature != signature {
                return Err(Error::Source(format!(
                    "{name} has different parameters for {target} and {first_target}; use the same ones for all GPUs"
                )));
            }
        }
        Ok(())
    }

    fn signature(&mut self, kernel: &Kernel, declarations: &[Declaration]) -> Option<String> {
        let layout = kernel.kernarg();
        if !layout.is_described() || declarations.len() > MOST_TYPED_PARAMETERS {
            return None;
        }
        let parameters = layout.parameters().iter().zip(declarations);
        let types = parameters
            .map(|(parameter, declared)| Some(self.types.parameter(parameter, &declared.ty)? + ", "));
        Some(format!("({})", types.collect::<Option<String>>()?.trim_end()))
    }

    /// The source, for a bundle that has code for this many targets.
    pub fn render(&self, bundle: &str, targets: usize) -> String {
        let mut uses = HashMap::new();
        self.kernels.values().for_each(|binding| *uses.entry(&binding.name).or_insert(0) += 1);
        let (mut scope, mut fields, mut values) =
            (Scope::without(["__module"]), String::new(), String::new());
        // A kernel whose own name will do for Rust keeps it, whatever the others turn into.
        let mut kernels: Vec<_> = self.kernels.iter().collect();
        kernels.sort_by_key(|(_, binding)| words(&binding.name) != binding.name || uses[&binding.name] > 1);
        for (symbol, binding) in kernels {
            let overload = binding.declarations.iter().filter(|_| uses[&binding.name] > 1);
            let overload: String =
                overload.map(|each| format!(" {}", each.ty).replace(['*', '_'], "")).collect();
            let field = scope.claim(&words(&format!("{}{overload}", binding.name)));
            let (mut ty, mut value) = match &binding.signature {
                Some(tuple) => {
                    (format!("::aqlrt::TypedKernel<{tuple}>"), format!("module.kernel({symbol:?})?.typed()?"))
                }
                None => ("::aqlrt::Kernel".to_owned(), format!("module.kernel({symbol:?})?")),
            };
            if binding.targets < targets {
                ty = format!("::core::option::Option<{ty}>");
                value = format!(
                    "if module.exports().kernel({symbol:?}).is_ok() {{ Some({value}) }} else {{ None }}"
                );
            }
            fields += &format!("    #[doc = {:?}]\n    pub {field}: {ty},\n", binding.documentation());
            values += &format!("            {field}: {value},\n");
        }
        let (safety, unsafety, load) = match self.has_constructors {
            true => (
                "\n    ///\n    /// # Safety\n    /// It runs the code's constructors, which must be sound.",
                "unsafe ",
                "unsafe { gpu.load_trusted(CODE, &::aqlrt::Externals::new()) }",
            ),
            false => ("", "", "gpu.load(CODE)"),
        };
        let structs = &self.types.definitions;
        format!(
            "// Generated by aqlrt-compile.

/// The kernels' code, for each GPU that they were built for.
pub static CODE: &[u8] = include_bytes!({bundle:?});

/// The kernels, loaded on one GPU.
#[derive(Clone, Debug)]
#[allow(dead_code, nonstandard_style, clippy::all, clippy::pedantic)]
pub struct Kernels {{
{fields}    __module: ::aqlrt::Module,
}}

#[allow(dead_code, unsafe_code, clippy::all, clippy::pedantic)]
impl Kernels {{
    /// Loads the code that suits a GPU.{safety}
    pub {unsafety}fn load(gpu: &::aqlrt::Device) -> ::aqlrt::Result<Self> {{
        Self::from_module({load}?)
    }}

    /// Finds the kernels in a module that was loaded from [`CODE`].
    pub fn from_module(module: ::aqlrt::Module) -> ::aqlrt::Result<Self> {{
        Ok(Self {{
{values}            __module: module,
        }})
    }}

    /// The module, which has the variables.
    pub fn module(&self) -> &::aqlrt::Module {{
        &self.__module
    }}
}}
{structs}"
        )
    }
}

impl Binding {
    /// Its declaration, as one span of code.
    fn documentation(&self) -> String {
        let describe = |each: &Declaration| {
            let spelling = each.spelling.clone().unwrap_or_else(|| each.ty.to_string());
            format!("{spelling} {}", each.name.as_deref().unwrap_or_default()).trim_end().to_owned()
        };
        let parameters = self.declarations.iter().map(describe).collect::<Vec<_>>().join(", ");
        format!(
            "`{}`",
            format!("{}({parameters})", self.name).replace(|c: char| c == '`' || c.is_control(), " ")
        )
    }
}

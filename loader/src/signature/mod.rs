//! What a file says about the parameters of its kernels. Nothing here runs while code is loaded.

mod dwarf;
mod opencl;
mod types;

use std::collections::HashMap;

pub use types::{Field, Scalar, Struct, Type};

use crate::demangle::parameter_types;
use crate::{Exports, Kernel, Parameter, ParameterKind};

/// A parameter as its source declares it, as far as the file says.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declaration {
    /// Its name.
    pub name: Option<String>,
    /// Its type in the words of its language, such as `const float*`.
    pub spelling: Option<String>,
    /// Its type, which agrees with the parameter's size and kind. A buffer is a [`Type::Pointer`], unknown, or
    /// a struct that holds just one pointer.
    pub ty: Type,
}

impl Declaration {
    /// Whether it can be what `parameter` passes.
    fn fits(&self, parameter: &Parameter) -> bool {
        let has_its_size = self.ty.size() == Some(parameter.size());
        match (&self.ty, parameter.kind()) {
            (Type::Unknown, _) => true,
            (Type::Pointer { .. }, kind) => kind != ParameterKind::Value || has_its_size,
            (Type::Struct(_), ParameterKind::Buffer) | (_, ParameterKind::Value) => has_its_size,
            _ => false,
        }
    }

    /// Rust passes a struct of two scalars, such as a slice, as two parameters.
    fn split_pair(self) -> Vec<Self> {
        let is_scalar = |field: &Field| matches!(field.ty, Type::Scalar(_) | Type::Pointer { .. });
        let part = |field: &Field| Self {
            name: self.name.as_ref().map(|name| format!("{name}.{}", field.name)),
            spelling: None,
            ty: field.ty.clone(),
        };
        match &self.ty {
            Type::Struct(pair) if pair.fields.len() == 2 && pair.fields.iter().all(is_scalar) => {
                pair.fields.iter().map(part).collect()
            }
            _ => vec![self],
        }
    }

    /// Takes from `other` what it lacks itself.
    fn or(self, other: Self) -> Self {
        let is_vague = matches!(self.ty.target().unwrap_or(&self.ty), Type::Unknown);
        Self {
            name: self.name.or(other.name),
            spelling: self.spelling.or(other.spelling),
            ty: if is_vague && !matches!(other.ty, Type::Unknown) { other.ty } else { self.ty },
        }
    }
}

/// The declarations of kernels' parameters, from metadata, mangled names and debug information.
///
/// The default value has no debug information, and costs nothing to make.
///
/// ```
/// use aqlrt_loader::{CodeObject, Signatures};
///
/// # let file = include_bytes!("../../tests/kernels/lines.hsaco");
/// let code = CodeObject::parse(file)?;
/// let declared = code.signatures().of(code.exports().kernel("scale")?);
/// assert_eq!(declared[0].name.as_deref(), Some("values"));
/// assert_eq!(declared[0].ty.to_string(), "*mut i32");
/// # Ok::<(), aqlrt_loader::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Signatures {
    /// By the offset of the kernel's descriptor.
    debugged: HashMap<u64, Vec<Declaration>>,
}

impl Signatures {
    /// Reads the debug information of all the kernels of `exports` in one pass, and keeps none of the file.
    ///
    /// `images` are the bytes and the load bias of each [`ElfImage`](crate::ElfImage). Debug information that is
    /// damaged counts as absent.
    pub fn new<'a>(exports: &Exports, images: impl IntoIterator<Item = (&'a [u8], u64)>) -> Self {
        let by_entry = |kernel: &Kernel| kernel.descriptor().entry(kernel.descriptor_offset());
        let kernels: HashMap<_, _> = exports.kernels().iter().map(|each| (by_entry(each), each)).collect();
        let mut debugged = HashMap::new();
        for (image, load_bias) in images {
            let kernel_at = |address: u64| kernels.get(&address.wrapping_add(load_bias)).copied();
            dwarf::read(image, kernel_at, &mut debugged);
        }
        Self { debugged }
    }

    /// One declaration for each of the kernel's [parameters](crate::KernargLayout::parameters).
    pub fn of(&self, kernel: &Kernel) -> Vec<Declaration> {
        let parameters = kernel.kernarg().parameters();
        // A compiler may split a parameter or drop one, and then nothing says which is which.
        let fits = |declared: &Vec<Declaration>| {
            kernel.kernarg().is_described()
                && declared.len() == parameters.len()
                && declared.iter().zip(parameters).all(|(each, parameter)| each.fits(parameter))
        };
        let debugged = self.debugged.get(&kernel.descriptor_offset()).cloned();
        let debugged = debugged.map(|whole| match whole.len() < parameters.len() {
            true => whole.into_iter().flat_map(Declaration::split_pair).collect(),
            false => whole,
        });
        let mangled = parameter_types(kernel.name());
        let mut sources =
            [debugged, mangled].map(|source| source.filter(fits).unwrap_or_default().into_iter());
        let declare = |parameter: &Parameter| {
            let [debugged, mangled] = sources.each_mut().map(|source| source.next().unwrap_or_default());
            let mut declared = debugged.or(from_metadata(parameter)).or(mangled);
            // Debug information does not call OpenCL's `constant` memory constant.
            if let Type::Pointer { is_const, .. } = &mut declared.ty {
                *is_const |= parameter.is_const();
            }
            declared
        };
        parameters.iter().map(declare).collect()
    }
}

fn from_metadata(parameter: &Parameter) -> Declaration {
    let is_plain =
        matches!(parameter.kind(), ParameterKind::Value | ParameterKind::Buffer | ParameterKind::DynamicLds);
    let type_name = parameter.type_name().filter(|_| is_plain);
    let qualifier = if parameter.is_const() { "const " } else { "" };
    let declared = Declaration {
        name: parameter.name().map(str::to_owned),
        spelling: parameter.type_name().map(|name| format!("{qualifier}{name}")),
        ty: type_name.map_or(Type::Unknown, |name| opencl::parse(name, parameter.is_const())),
    };
    if declared.fits(parameter) { declared } else { Declaration { ty: Type::Unknown, ..declared } }
}

//! Whether an argument suits a parameter, as far as the file says what that is.

use std::any::{TypeId, type_name};

use aqlrt_loader::{Declaration, ParameterAccess, ParameterKind, Scalar, Type};
use bytemuck::Pod;
use half::{bf16, f16};

use crate::base::{LaunchError, Result};
use crate::stream::buffer::Access;
use crate::stream::module::Kernel;

/// What is known of an argument before it has a value.
#[derive(Clone, Copy)]
pub struct Shape {
    kind: ParameterKind,
    size: usize,
    /// Of a pointer.
    access: Access,
    /// The type of the value, or of what the pointer points to, unless it is only bytes.
    element: Option<fn() -> Element>,
}

struct Element {
    name: &'static str,
    size: usize,
    /// If it is a number or a short array of numbers, their type.
    scalar: Option<Scalar>,
}

impl Element {
    fn of<T: Pod>() -> Self {
        fn is_made_of<S: 'static>(id: TypeId) -> bool {
            let vectors = [TypeId::of::<[S; 2]>(), TypeId::of::<[S; 3]>(), TypeId::of::<[S; 4]>()];
            id == TypeId::of::<S>()
                || vectors.contains(&id)
                || [TypeId::of::<[S; 8]>(), TypeId::of::<[S; 16]>()].contains(&id)
        }
        type Test = fn(TypeId) -> bool;
        let scalars: [(Scalar, Test); _] = [
            (Scalar::F32, is_made_of::<f32>),
            (Scalar::U32, is_made_of::<u32>),
            (Scalar::I32, is_made_of::<i32>),
            (Scalar::U8, is_made_of::<u8>),
            (Scalar::I8, is_made_of::<i8>),
            (Scalar::U16, is_made_of::<u16>),
            (Scalar::I16, is_made_of::<i16>),
            (Scalar::U64, is_made_of::<u64>),
            (Scalar::I64, is_made_of::<i64>),
            (Scalar::U64, is_made_of::<usize>),
            (Scalar::I64, is_made_of::<isize>),
            (Scalar::F16, is_made_of::<f16>),
            (Scalar::Bf16, is_made_of::<bf16>),
            (Scalar::F64, is_made_of::<f64>),
        ];
        let scalar = scalars.into_iter().find(|(_, is)| is(TypeId::of::<T>())).map(|(scalar, _)| scalar);
        Self { name: type_name::<T>(), size: size_of::<T>(), scalar }
    }

    fn suits(&self, declared: &Type) -> bool {
        match (self.scalar, declared.element()) {
            (Some(given), Some(wanted)) => stands_for(given, wanted),
            // The fields of a Rust struct cannot be seen, so only a wrong size gives it away.
            (None, _) => declared.size().is_none_or(|size| size == 0 || self.size.is_multiple_of(size)),
            (Some(_), None) => true,
        }
    }
}

/// Whether a kernel that wants numbers of one type may be given those of another. Unsigned bytes stand for anything, an
/// integer for one of the other sign, and 16 unsigned bits for a float of that size.
pub fn stands_for(given: Scalar, wanted: Scalar) -> bool {
    let is_bit_pattern = given == Scalar::U16 && wanted.size() == 2;
    let are_like_integers = !given.is_float() && !wanted.is_float() && given.size() == wanted.size();
    given == wanted || given == Scalar::U8 || is_bit_pattern || are_like_integers
}

impl Shape {
    pub(super) const ADDRESS: Self = Self::untyped(ParameterKind::Buffer, 8);
    pub(super) const LOCAL: Self = Self::untyped(ParameterKind::DynamicLds, 4);

    pub(super) const fn untyped(kind: ParameterKind, size: usize) -> Self {
        Self { kind, size, access: Access::ReadWrite, element: None }
    }

    pub(super) const fn value<T: Pod>() -> Self {
        Self { element: Some(Element::of::<T>), ..Self::untyped(ParameterKind::Value, size_of::<T>()) }
    }

    pub(super) const fn pointer<T: Pod>(access: Access) -> Self {
        Self { access, element: Some(Element::of::<T>), ..Self::ADDRESS }
    }

    /// The kernel has a parameter at this index.
    pub(super) fn check(self, kernel: &Kernel, index: usize) -> Result<(), LaunchError> {
        let describe = |kind| match kind {
            ParameterKind::Value => "a value",
            ParameterKind::Buffer => "a pointer",
            ParameterKind::DynamicLds => "a pointer to LDS",
            _ => "an image, sampler, pipe or queue, which aqlrt does not provide",
        };
        let parameter = &kernel.params()[index];
        if self.kind != parameter.kind() {
            let (expected, given) = (describe(parameter.kind()), describe(self.kind));
            return Err(LaunchError::ArgumentKind { index, expected, given });
        }
        if self.size != parameter.size() {
            return Err(LaunchError::ArgumentSize { index, expected: parameter.size(), given: self.size });
        }
        let is_written = parameter.access().is_some_and(|access| access != ParameterAccess::ReadOnly);
        if self.access == Access::Read && is_written {
            return Err(LaunchError::ArgumentWritten { index });
        }
        let Some(element) =
            self.element.map(|element| element()).filter(|each| each.scalar != Some(Scalar::U8))
        else {
            return Ok(());
        };
        let Declaration { spelling, ty, .. } = &kernel.declarations()[index];
        let declared = if self.kind == ParameterKind::Buffer { ty.target() } else { Some(ty) };
        // C's pointer to bytes may point to anything.
        let is_raw = |declared: &&Type| self.kind == ParameterKind::Buffer && declared.size() == Some(1);
        match declared.filter(|declared| !is_raw(declared) && !element.suits(declared)) {
            None => Ok(()),
            Some(declared) => Err(LaunchError::ArgumentType {
                index,
                declared: spelling.clone().unwrap_or_else(|| ty.to_string()),
                expected: declared.to_string(),
                given: element.name,
            }),
        }
    }

    /// Refuses a signature that leaves a kernel nothing to write, although its source tells inputs from outputs by `const`.
    /// Compilers say which pointers are written only of those that are `restrict`.
    pub(super) fn check_for_output(shapes: &[Self], kernel: &Kernel) -> Result<(), LaunchError> {
        if shapes.iter().any(|shape| shape.kind == ParameterKind::Buffer && shape.access == Access::ReadWrite)
        {
            return Ok(());
        }
        let first = |wanted: bool| {
            kernel.declarations().iter().zip(kernel.params()).position(|(declaration, parameter)| {
                parameter.kind() == ParameterKind::Buffer
                    && (wanted || parameter.access().is_none())
                    && matches!(declaration.ty, Type::Pointer { is_const, .. } if is_const == wanted)
            })
        };
        first(true).and(first(false)).map_or(Ok(()), |index| Err(LaunchError::ArgumentWritten { index }))
    }
}

//! The types of parameters, whatever language they were written in.

use std::fmt;
use std::sync::Arc;

/// A number or a truth value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Scalar {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    Bf16,
    F32,
    F64,
}

impl Scalar {
    /// Its size in bytes, which is also its alignment.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// Its name in Rust, such as `f32`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::I8 => "i8",
            Self::I16 => "i16",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::U8 => "u8",
            Self::U16 => "u16",
            Self::U32 => "u32",
            Self::U64 => "u64",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
        }
    }

    /// Whether it is a floating-point number.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }
}

/// A type, with typedefs resolved and qualifiers taken off. It is shown as Rust would spell it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Type {
    /// The file does not say, or names a type that it does not describe.
    #[default]
    Unknown,
    /// What a `void*` points to.
    Void,
    /// A number or a truth value. An enum of C or C++ is its integer.
    Scalar(Scalar),
    /// Such as `float4`.
    Vector {
        /// The type of each component.
        element: Scalar,
        /// How many components it has.
        length: usize,
        /// How many elements it occupies in memory: 4 for OpenCL's `float3`, and 3 for HIP's.
        stored_length: usize,
    },
    /// A pointer or a reference.
    Pointer {
        /// What it points to. Inside a struct, a pointer to a struct has an unknown target.
        target: Box<Type>,
        /// Whether the target is declared constant.
        is_const: bool,
    },
    /// An array inside a struct or behind a pointer.
    Array {
        /// The type of each element.
        element: Box<Type>,
        /// How many there are.
        length: usize,
    },
    /// A struct, class or union that debug information describes.
    Struct(Arc<Struct>),
}

/// The layout of a struct, class or union.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Struct {
    /// Its name without its scope, or that of its typedef. It may be empty.
    pub name: String,
    /// Its size in bytes.
    pub size: usize,
    /// A power of two that divides its size.
    pub alignment: usize,
    /// In order of offset. Each has a size and lies inside the struct, and no two overlap. A union, a Rust
    /// enum and a struct with bit fields or members of unknown size have none.
    pub fields: Vec<Field>,
}

/// A member of a [`Struct`], or one of its base classes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Field {
    /// It is empty for a base class or an anonymous member.
    pub name: String,
    /// Its distance in bytes from the start of the struct.
    pub offset: usize,
    /// Its type.
    pub ty: Type,
}

impl Type {
    /// Its size in bytes, if it has one. A pointer's is that of a pointer to global memory.
    pub fn size(&self) -> Option<usize> {
        match self {
            Self::Unknown | Self::Void => None,
            Self::Scalar(scalar) => Some(scalar.size()),
            Self::Vector { element, stored_length, .. } => element.size().checked_mul(*stored_length),
            Self::Pointer { .. } => Some(8),
            Self::Array { element, length } => element.size()?.checked_mul(*length),
            Self::Struct(layout) => Some(layout.size),
        }
    }

    /// Its alignment in bytes, or 1 if it has no size.
    pub fn alignment(&self) -> usize {
        match self {
            Self::Vector { element, stored_length, .. } if !stored_length.is_power_of_two() => element.size(),
            Self::Array { element, .. } => element.alignment(),
            Self::Struct(layout) => layout.alignment,
            _ => self.size().unwrap_or(1),
        }
    }

    /// What it points to, if it is a pointer.
    pub fn target(&self) -> Option<&Type> {
        if let Self::Pointer { target, .. } = self { Some(target) } else { None }
    }

    /// The one kind of number that a scalar, a vector or an array of those consists of.
    pub fn element(&self) -> Option<Scalar> {
        match self {
            Self::Scalar(element) | Self::Vector { element, .. } => Some(*element),
            Self::Array { element, .. } => element.element(),
            _ => None,
        }
    }

    pub(crate) fn pointer(target: Type, is_const: bool) -> Self {
        Self::Pointer { target: Box::new(target), is_const }
    }

    /// A vector of clang's own, whose room is rounded up to a power of two.
    pub(crate) fn padded_vector(element: &Type, length: usize) -> Option<Self> {
        Self::vector(element, length, length.checked_next_power_of_two()?)
    }

    pub(crate) fn vector(element: &Type, length: usize, stored_length: usize) -> Option<Self> {
        match *element {
            // Vectors of `bool` are packed into bits.
            Self::Scalar(element) if element != Scalar::Bool && (1..=1 << 16).contains(&length) => {
                Some(Self::Vector { element, length, stored_length })
            }
            _ => None,
        }
    }

    /// What a class of HIP's or CUDA's headers stands for.
    pub(crate) fn of_class(name: &str) -> Option<Self> {
        let pair = |element| Self::Vector { element, length: 2, stored_length: 2 };
        Some(match name {
            "__half" => Self::Scalar(Scalar::F16),
            "__hip_bfloat16" | "hip_bfloat16" | "__nv_bfloat16" => Self::Scalar(Scalar::Bf16),
            "__half2" => pair(Scalar::F16),
            "__hip_bfloat162" | "__nv_bfloat162" => pair(Scalar::Bf16),
            _ => return None,
        })
    }

    /// What a type that C and C++ have built in stands for on a GPU.
    pub(crate) fn of_built_in(name: &str) -> Option<Self> {
        Some(Self::Scalar(match name {
            "void" => return Some(Self::Void),
            "bool" => Scalar::Bool,
            "char" | "signed char" => Scalar::I8,
            "short" => Scalar::I16,
            "int" => Scalar::I32,
            "long" | "long long" => Scalar::I64,
            "unsigned char" | "char8_t" => Scalar::U8,
            "unsigned short" | "char16_t" => Scalar::U16,
            "unsigned int" | "char32_t" => Scalar::U32,
            "unsigned long" | "unsigned long long" => Scalar::U64,
            "half" | "_Float16" => Scalar::F16,
            "__bf16" | "std::bfloat16_t" => Scalar::Bf16,
            "float" => Scalar::F32,
            "double" => Scalar::F64,
            _ => return None,
        }))
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => f.write_str("_"),
            Self::Void => f.write_str("c_void"),
            Self::Scalar(scalar) => scalar.fmt(f),
            Self::Vector { element, stored_length, .. } => write!(f, "[{element}; {stored_length}]"),
            Self::Pointer { target, is_const: true } => write!(f, "*const {target}"),
            Self::Pointer { target, is_const: false } => write!(f, "*mut {target}"),
            Self::Array { element, length } => write!(f, "[{element}; {length}]"),
            Self::Struct(layout) if layout.name.is_empty() => write!(f, "a struct of {} bytes", layout.size),
            Self::Struct(layout) => f.write_str(&layout.name),
        }
    }
}

//! The names that OpenCL C gives its parameters' types in the metadata.

use super::{Scalar, Type};

/// What `.type_name` stands for. It has no qualifiers, and a typedef of the program's own is not resolved.
pub(super) fn parse(type_name: &str, is_const: bool) -> Type {
    match type_name.strip_suffix('*').map(str::trim_end) {
        Some(target) if target.ends_with('*') => Type::pointer(Type::pointer(Type::Unknown, false), is_const),
        Some(target) => Type::pointer(value(target).unwrap_or_default(), is_const),
        None => value(type_name).unwrap_or_default(),
    }
}

fn value(name: &str) -> Option<Type> {
    let (element, length) = name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    match length {
        "2" | "3" | "4" | "8" | "16" => Type::padded_vector(&scalar(element)?, length.parse().ok()?),
        _ => scalar(name),
    }
}

fn scalar(name: &str) -> Option<Type> {
    Some(Type::Scalar(match name {
        "uchar" => Scalar::U8,
        "ushort" => Scalar::U16,
        "uint" | "atomic_uint" => Scalar::U32,
        "ulong" | "atomic_ulong" | "size_t" | "uintptr_t" => Scalar::U64,
        "atomic_int" => Scalar::I32,
        "atomic_long" | "ptrdiff_t" | "intptr_t" => Scalar::I64,
        "atomic_float" => Scalar::F32,
        "atomic_double" => Scalar::F64,
        _ => return Type::of_built_in(name),
    }))
}

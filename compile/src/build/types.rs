//! The Rust types that stand for kernels' parameters.

use std::sync::Arc;

use aqlrt_loader::{Parameter, ParameterAccess, ParameterKind, Scalar, Struct, Type};

use super::names::{Scope, words};

/// The names that the generated code needs for itself.
const RESERVED: &str = "Kernels CODE i8 i16 i32 i64 u8 u16 u32 u64 f32 f64";

pub(super) struct Types {
    scope: Scope,
    structs: Vec<(Arc<Struct>, String)>,
    /// The definitions of those structs.
    pub definitions: String,
}

impl Types {
    pub fn new() -> Self {
        Self { scope: Scope::without(RESERVED.split(' ')), structs: Vec::new(), definitions: String::new() }
    }

    /// It gives nothing for what only an untyped launch can pass, such as an image.
    pub fn parameter(&mut self, parameter: &Parameter, ty: &Type) -> Option<String> {
        match parameter.kind() {
            ParameterKind::Value => {
                Some(self.value(ty).unwrap_or_else(|| format!("[u8; {}]", parameter.size())))
            }
            ParameterKind::DynamicLds => Some("::aqlrt::Local".into()),
            ParameterKind::Buffer => {
                let (target, is_const) = pointee(ty).unwrap_or((&Type::Unknown, false));
                // A kernel can cast `const` away, and the compiler sometimes sees that.
                let is_input =
                    is_const && parameter.access().is_none_or(|access| access == ParameterAccess::ReadOnly);
                let element = self.value(target).unwrap_or_else(|| "u8".into());
                Some(format!("::aqlrt::{}<{element}>", if is_input { "In" } else { "Out" }))
            }
            _ => None,
        }
    }

    /// A type of the same size for which every bit pattern is valid.
    fn value(&mut self, ty: &Type) -> Option<String> {
        Some(match ty {
            Type::Scalar(Scalar::Bool) => "u8".into(),
            Type::Scalar(small @ (Scalar::F16 | Scalar::Bf16)) => format!("::aqlrt::half::{small}"),
            Type::Scalar(scalar) => scalar.to_string(),
            Type::Vector { element, stored_length, .. } => {
                format!("[{}; {stored_length}]", self.value(&Type::Scalar(*element))?)
            }
            Type::Array { element, length } => format!("[{}; {length}]", self.value(element)?),
            Type::Pointer { .. } => "u64".into(),
            Type::Struct(layout) => self.define(layout),
            _ => return None,
        })
    }

    fn define(&mut self, layout: &Arc<Struct>) -> String {
        if let Some((_, name)) = self.structs.iter().find(|(known, _)| known == layout) {
            return name.clone();
        }
        let name = self.scope.claim(&words(if layout.name.is_empty() { "Unnamed" } else { &layout.name }));
        self.structs.push((Arc::clone(layout), name.clone()));

        let mut members = self.members(layout);
        if layout.fields.is_empty() {
            members = vec![Member {
                name: "bytes".into(),
                ty: format!("[u8; {}]", layout.size),
                is_padding: false,
            }];
        }
        let is_packed = |field: &aqlrt_loader::Field| {
            field.ty.alignment() > layout.alignment || !field.offset.is_multiple_of(field.ty.alignment())
        };
        let representation = match layout.fields.iter().any(is_packed) {
            true => "packed".to_owned(),
            false => format!("align({})", layout.alignment),
        };
        let list = |show: fn(&Member) -> String| members.iter().map(show).collect::<String>();
        let fields = list(|Member { name, ty, .. }| format!("    pub {name}: {ty},\n"));
        let parameters =
            list(
                |each| if each.is_padding { String::new() } else { format!("{}: {}, ", each.name, each.ty) },
            );
        let values = list(|each| format!("{}{}, ", each.name, if each.is_padding { ": [0; _]" } else { "" }));
        let size = layout.size;
        self.definitions += &format!(
            "
/// A struct of the kernels, with its padding spelled out.
#[repr(C, {representation})]
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(dead_code, missing_docs, nonstandard_style, clippy::all, clippy::pedantic)]
pub struct {name} {{
{fields}}}

#[allow(dead_code, nonstandard_style, unsafe_code, clippy::all, clippy::pedantic)]
const _: () = {{
    assert!(::core::mem::size_of::<{name}>() == {size});
    // SAFETY: its fields are numbers, and they fill all of its size.
    unsafe impl ::aqlrt::bytemuck::Zeroable for {name} {{}}
    // SAFETY: the same.
    unsafe impl ::aqlrt::bytemuck::Pod for {name} {{}}

    impl {name} {{
        /// Takes the fields in order, without the padding.
        pub const fn new({parameters}) -> Self {{
            Self {{ {values}}}
        }}
    }}

    impl ::core::default::Default for {name} {{
        fn default() -> Self {{
            ::aqlrt::bytemuck::Zeroable::zeroed()
        }}
    }}
}};
"
        );
        name
    }

    /// The fields of a struct, with one of bytes in each gap.
    fn members(&mut self, layout: &Struct) -> Vec<Member> {
        // A parameter of `new` with one of these names would be a pattern.
        let mut scope = Scope::without(["CODE", "None", "Some", "Ok", "Err"]);
        let (mut members, mut end) = (Vec::new(), 0);
        let padding = |scope: &mut Scope, start: usize, end: usize| {
            let name = (end > start).then(|| scope.claim(&format!("_padding_at_{start}")))?;
            Some(Member { name, ty: format!("[u8; {}]", end - start), is_padding: true })
        };
        for field in &layout.fields {
            let (Some(ty), Some(size)) = (self.value(&field.ty), field.ty.size()) else { continue };
            members.extend(padding(&mut scope, end, field.offset));
            let name = scope.claim(&words(if field.name.is_empty() { "base" } else { &field.name }));
            members.push(Member { name, ty, is_padding: false });
            end = field.offset + size;
        }
        members.extend(padding(&mut scope, end, layout.size));
        members
    }
}

struct Member {
    name: String,
    ty: String,
    is_padding: bool,
}

/// What a buffer holds, and whether that is constant. Clang passes a struct of one pointer as that pointer.
fn pointee(ty: &Type) -> Option<(&Type, bool)> {
    match ty {
        Type::Pointer { target, is_const } => Some((target, *is_const)),
        Type::Struct(layout) => pointee(&layout.fields.first()?.ty),
        _ => None,
    }
}

//! The types of parameters are those that the sources in `tests/kernels` declare.

use aqlrt_loader::{CodeObject, Declaration, ParameterAccess, Type};
use proptest::prelude::*;

use crate::*;

const OPENCL_TYPES: &[u8] = include_bytes!("../kernels/types_cl.hsaco");
const OPENCL_DEBUG: &[u8] = include_bytes!("../kernels/types_cl_debug.hsaco");

fn declared(image: &[u8], name: &str) -> Vec<Declaration> {
    let code = CodeObject::parse(image).unwrap();
    code.signatures().of(code.exports().kernel(name).unwrap())
}

fn listed(image: &[u8], name: &str, show: impl Fn(Declaration) -> Option<String>) -> String {
    let shown = declared(image, name).into_iter().map(|each| show(each).unwrap_or_default());
    shown.collect::<Vec<_>>().join(", ")
}

fn types(image: &[u8], name: &str) -> String {
    listed(image, name, |each| Some(each.ty.to_string()))
}

fn layout(ty: &Type) -> String {
    let Type::Struct(layout) = ty else { panic!("{ty} is no struct") };
    let fields = layout.fields.iter().map(|field| format!(", {}@{}: {}", field.name, field.offset, field.ty));
    format!("{} {}/{}{}", layout.name, layout.size, layout.alignment, fields.collect::<String>())
}

#[test]
fn mangled_names_and_debug_information_agree() {
    for image in [TYPES, TYPES_DEBUG] {
        assert_eq!(types(image, "scalars"), "bool, i8, u8, i16, u32, i64, u64, f16, bf16, f64");
        assert_eq!(
            types(image, "pointers"),
            "*const f32, *mut f32, *mut c_void, *const *const i32, *const [f32; 4], *const i32"
        );
        assert_eq!(types(image, "deep::pack"), "*const i16, *mut f32, *const f64");
    }
}

#[test]
fn what_a_name_does_not_resolve_is_unknown() {
    assert_eq!(types(TYPES, "classes"), "f16, *const bf16, [f32; 3], [f32; 4], *mut _, _");
    assert_eq!(types(TYPES, "deep::dependent"), "*mut _, i32");
    assert_eq!(types(TYPES, "structs"), "_, _, _, _, _, _");
    assert_eq!(types(TYPES_DEBUG, "classes"), "f16, *const bf16, [f32; 3], [f32; 4], *mut half, i16");
    assert_eq!(types(TYPES_DEBUG, "deep::dependent"), "*mut f32, i32");
}

#[test]
fn names_and_spellings_are_the_sources() {
    assert_eq!(listed(TYPES_DEBUG, "pointers", |each| each.name), "in, out, any, table, rows, flag");
    assert!(listed(TYPES_DEBUG, "pointers", |each| each.spelling).starts_with("const float*, float*, void*"));
    assert!(listed(TYPES_DEBUG, "scalars", |each| each.spelling).ends_with("__bf16, real"));
    assert_eq!(listed(TYPES, "deep::pack", |each| each.spelling), "short const*, float*, double const*");
}

#[test]
fn structs_have_the_layout_of_the_c_abi() {
    let layouts: Vec<_> = declared(TYPES_DEBUG, "structs").iter().map(|each| layout(&each.ty)).collect();
    assert_eq!(
        layouts,
        [
            "Node 48/8, @0: Base, weight@8: f64, next@16: *mut _, data@24: *const f32, grid@32: [[i16; 3]; 2]",
            "Packed 5/1, a@0: i8, b@1: i32",
            "Wide 32/32, a@0: i32",
            "Bits 8/4",
            "Either 8/8",
            "Holder 8/8, data@0: *mut f32",
        ]
    );
}

#[test]
fn opencl_names_its_types_and_debug_information_resolves_the_rest() {
    let known = "*mut f32, *const [u8; 4], *const f16, *mut i64, [f32; 4], u32";
    assert_eq!(types(OPENCL_TYPES, "mixed"), format!("{known}, *mut _, _"));
    assert_eq!(types(OPENCL_DEBUG, "mixed"), format!("{known}, *mut f32, Style"));
    assert_eq!(
        layout(&declared(OPENCL_DEBUG, "mixed")[7].ty),
        "Style 32/16, count@0: i32, colour@16: [f32; 4]"
    );
}

#[test]
fn the_metadata_says_what_is_read_and_written() {
    let access = |image, name, index: usize| kernel(image, name).kernarg().parameters()[index].access();
    assert_eq!(access(TYPES, "pointers", 0), Some(ParameterAccess::ReadOnly));
    assert_eq!(access(TYPES, "pointers", 1), Some(ParameterAccess::WriteOnly));
    assert_eq!(access(TYPES, "pointers", 2), None);
    assert_eq!(access(OPENCL_TYPES, "mixed", 0), Some(ParameterAccess::WriteOnly));
    assert!(kernel(OPENCL_TYPES, "mixed").kernarg().parameters()[1].is_const());
}

#[test]
fn each_image_of_a_program_has_its_own_debug_information() {
    let file = [OPENCL_DEBUG, TYPES_DEBUG].map(|image| wrap::bundle(&[(wrap::GFX1032, image)])).concat();
    let code = CodeObject::select(&file, target("gfx1032"), None).unwrap();
    for (name, image) in [("mixed", OPENCL_DEBUG), ("structs", TYPES_DEBUG)] {
        assert_eq!(code.signatures().of(code.exports().kernel(name).unwrap()), declared(image, name));
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn damaged_debug_information_is_survived(changes in prop::collection::vec(any::<(usize, u8)>(), 1..6)) {
        use object::{Object, ObjectSection};
        let elf = object::read::elf::ElfFile64::<object::LittleEndian>::parse(TYPES_DEBUG).unwrap();
        let (start, size) = elf.section_by_name(".debug_info").unwrap().file_range().unwrap();
        let mut file = TYPES_DEBUG.to_vec();
        for (place, byte) in changes {
            file[start as usize + place % size as usize] = byte;
        }
        damage::exercise::exercise(&file);
    }
}

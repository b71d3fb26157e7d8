//! Does with a file all that a runtime would, and checks what the loader promises about the result.

use aqlrt_loader::{CodeObject, HiddenArguments, Target, Type, demangle, for_each_image};

/// A large `.bss` is valid, and writing it would only slow the search.
const LARGEST_WRITTEN: usize = 1 << 20;

pub fn exercise(file: &[u8]) {
    if let Ok(name) = str::from_utf8(file) {
        assert!(demangle(name).is_none() || name.starts_with("_Z"));
    }
    let mut device: Target = "gfx1032".parse().unwrap();
    if for_each_image(file, |image| device = image.target().unwrap_or(device)).is_err() {
        return;
    }
    match CodeObject::select(file, device, None) {
        Ok(code) => check(&code),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
}

fn check(code: &CodeObject<'_>) {
    let size = code.image_size();
    if size <= LARGEST_WRITTEN {
        let (mut zeroes, mut ones) = (vec![0; size], vec![0xff; size]);
        if code.write_image(&mut zeroes, 1 << 40, |_| Some(8)).is_ok() {
            code.write_image(&mut ones, 1 << 40, |_| Some(8)).unwrap();
            assert!(zeroes == ones, "part of the image was left unwritten");
        }
    }
    let (exports, signatures) = (code.exports(), code.signatures());
    for kernel in exports.kernels() {
        assert!(
            kernel.descriptor_offset() + 64 <= size as u64 && kernel.descriptor_offset().is_multiple_of(64)
        );
        assert!(kernel.descriptor().entry(kernel.descriptor_offset()) < size as u64);
        assert_eq!(exports.kernel(kernel.name()).unwrap().name(), kernel.name());
        let occupancy = kernel.occupancy(kernel.max_flat_workgroup_size(), 0);
        assert!(occupancy.waves_per_simd <= occupancy.max_waves_per_simd);

        let layout = kernel.kernarg();
        assert!(
            layout
                .parameters()
                .iter()
                .all(|parameter| parameter.offset() + parameter.size() <= layout.size())
        );
        let declared = signatures.of(kernel);
        assert_eq!(declared.len(), layout.parameters().len());
        for (declared, parameter) in declared.iter().zip(layout.parameters()) {
            assert!(!declared.ty.to_string().is_empty());
            match &declared.ty {
                Type::Unknown => {}
                Type::Pointer { target, .. } => check_fields(target),
                value => {
                    assert_eq!(value.size(), Some(parameter.size()));
                    check_fields(value);
                }
            }
        }
        let mut segment = vec![0xff; layout.size()];
        layout.fill(&mut segment, &HiddenArguments::default());
        assert!(segment == vec![0; layout.size()]);
    }
    for variable in exports.variables() {
        assert!(variable.offset() + variable.size() <= size as u64);
    }
    // A miss demangles every name and looks for near ones. A symbol cannot hold a NUL.
    assert!(exports.variable("\0").is_err());
    if let Err(error) = exports.kernel("no such kernel") {
        assert!(error.to_string().contains("no such kernel"));
    }
}

fn check_fields(ty: &Type) {
    let Type::Struct(layout) = ty else { return };
    assert!(layout.alignment.is_power_of_two() && layout.size.is_multiple_of(layout.alignment));
    let mut end = 0;
    for field in &layout.fields {
        assert!(field.offset >= end);
        end = field.offset + field.ty.size().unwrap();
    }
    assert!(end <= layout.size);
}

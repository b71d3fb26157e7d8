//! Reflection, and look-up by name.

use aqlrt_loader::{CodeObject, Error, Exports, OccupancyLimit, Services, UserSgprs, demangle};
use serde_json::json;

use crate::*;

fn exports(image: &[u8]) -> Exports {
    CodeObject::parse(image).unwrap().into_exports()
}

#[test]
fn exports_outlive_the_file_and_cross_threads() {
    let exports = exports(&Vec::from(V5));
    let count = std::thread::spawn(move || exports.kernels().len()).join().unwrap();
    assert_eq!(count, 5);
}

#[test]
fn the_version_comes_from_the_header() {
    assert_eq!([V4, V5, V6].map(|image| CodeObject::parse(image).unwrap().version()), [4, 5, 6]);
}

#[test]
fn source_attributes_are_reflected() {
    let (stage, report) = (kernel(OPENCL, "stage"), kernel(OPENCL, "report"));
    assert_eq!((stage.required_workgroup_size(), stage.max_flat_workgroup_size()), (Some([64, 2, 1]), 128));
    assert_eq!((stage.lds_size(), stage.wave_size(), stage.needs_uniform_groups()), (8192 * 4, 32, true));
    assert_eq!((report.required_workgroup_size(), report.max_flat_workgroup_size()), (None, 256));
    assert_eq!(report.kernarg().services(), Services::PRINTF_BUFFER);
    assert_eq!(report.printf_formats().collect::<Vec<_>>(), ["1:1:4:value %d"]);

    let plain = kernel(V5, "nothing");
    assert_eq!((plain.max_flat_workgroup_size(), plain.needs_uniform_groups()), (1024, false));
    assert!(kernel(LINKING, "recursive").uses_dynamic_stack() && !plain.uses_dynamic_stack());
}

#[test]
fn the_descriptor_holds_what_the_assembler_was_told() {
    let kernel = kernel(BY_HAND, "no_metadata");
    let (descriptor, processor) = (kernel.descriptor(), kernel.target().processor());
    assert_eq!(
        (descriptor.user_sgprs(), descriptor.user_sgpr_count(processor)),
        (UserSgprs::KERNARG_SEGMENT_PTR, 5)
    );
    assert_eq!((descriptor.kernarg_preload_length(), descriptor.kernarg_preload_offset()), (3, 1));
    assert_eq!((descriptor.vgpr_count(processor), descriptor.accumulation_offset(processor)), (200, Some(4)));
    assert_eq!((descriptor.workgroup_id_sgprs(), descriptor.work_item_id_count()), ([true, false, true], 2));
    assert!(descriptor.workgroup_info_sgpr() && !descriptor.enables_private_segment());
    let mode = descriptor.float_mode(processor);
    assert_eq!((mode.round_32, mode.round_16_64, mode.denorm_32, mode.denorm_16_64), (2, 0, 1, 3));
    assert_eq!((mode.dx10_clamp, mode.ieee, mode.fp16_overflow), (true, false, false));
}

#[test]
fn assembly_needs_little_or_no_metadata() {
    for (name, size) in [("no_metadata", 24), ("renamed", 16), ("no_arguments_listed.kd", 16)] {
        let kernel = kernel(BY_HAND, name);
        let [block] = kernel.kernarg().parameters() else { panic!("not one parameter") };
        assert_eq!((block.offset(), block.size(), kernel.kernarg().is_described()), (0, size, false));
        assert_eq!((kernel.lds_size(), kernel.wave_size()), (512, 64));
    }
    // Two waves of 200 registers fit on each of four SIMDs.
    assert_eq!(kernel(BY_HAND, "no_metadata").max_flat_workgroup_size(), 2 * 4 * 64);
}

#[test]
fn the_notes_of_linked_objects_are_all_read() {
    let note = |name: &str, size: u32| {
        build::document(&[
            json!({ ".name": name, ".group_segment_fixed_size": size }),
            json!({ ".symbol": "shared.kd" }),
        ])
    };
    let exports = exports(&build::with_notes(&["a", "b", "shared"], &[note("a", 16), note("b", 70_000)]));
    let kernels: Vec<_> = exports.kernels().iter().map(|kernel| (kernel.name(), kernel.lds_size())).collect();
    assert_eq!(kernels, [("a", 16), ("shared", 0), ("b", 70_000)]);
    assert_says(&refusal(&build::with_notes(&["shared"], &[note("a", 0)])), &["\"a\"", "no .kd symbol"]);
}

#[test]
fn unknown_keys_of_any_type_are_passed_over() {
    let extra =
        json!([null, 1.5, -1, -200, -70_000, i64::MIN, u64::MAX, "x".repeat(300), { "a": vec![true; 20] }]);
    let image = build::code_object(&[json!({ ".extra": extra, ".name": "k", ".vgpr_count": 300 })]);
    assert_eq!(kernel(&image, "k").vgpr_count(), 300);
}

#[test]
fn occupancy_names_its_limit() {
    let occupancy = |image, name, group_size, lds| {
        let occupancy = kernel(image, name).occupancy(group_size, lds);
        (occupancy.waves_per_simd, occupancy.limit)
    };
    assert_eq!(occupancy(V5, "nothing", 256, 0), (16, OccupancyLimit::WaveSlots));
    // Two groups of 24 waves fit in the 64 slots of four SIMDs.
    assert_eq!(occupancy(V5, "nothing", 768, 0), (12, OccupancyLimit::WorkgroupSize));
    // Four groups of four waves share 128 KiB.
    assert_eq!(occupancy(OPENCL, "stage", 128, 0), (4, OccupancyLimit::Lds));
    assert_eq!(occupancy(OPENCL, "stage", 128, u32::MAX), (0, OccupancyLimit::Lds));
    assert_eq!(occupancy(BY_HAND, "no_metadata", 256, 0), (2, OccupancyLimit::Vgprs));
    assert_eq!(occupancy(BY_HAND, "no_metadata", 1024, 0), (0, OccupancyLimit::Vgprs));
}

#[test]
fn cxx_names_are_found_in_any_spelling_that_is_unique() {
    let exports = exports(NAMES);
    let found = |name| exports.kernel(name).unwrap().name();
    for name in [
        "_ZN3ops4fillIfEEvPT_S1_",
        "void ops::fill<float>(float*, float)",
        "ops::fill<float>(float *,float)",
        "ops::fill<float>",
    ] {
        assert_eq!(found(name), "_ZN3ops4fillIfEEvPT_S1_");
    }
    assert_eq!(found("ops::transpose"), "_ZN3ops9transposeEPf");
    assert_eq!(found("scale(double*)"), "_Z5scalePd");
    assert_eq!((found("f"), demangle("f")), ("f", None));
    assert_eq!(exports.variable("ops::calls").unwrap().size(), 4);

    assert_says(
        &exports.kernel("scale").unwrap_err(),
        &["matches 2 kernels", "scale(float*)", "scale(double*)"],
    );
    assert!(matches!(exports.kernel("ops::fill"), Err(Error::Ambiguous { count: 2, .. })));
}

#[test]
fn an_unknown_name_suggests_the_nearest() {
    let best = |image: &[u8], name: &str| match exports(image).kernel(name) {
        Err(Error::NotFound { suggestions, .. }) => suggestions[0].clone(),
        other => panic!("{other:?}"),
    };
    assert_eq!(best(V5, "pionter_and_char"), "pointer_and_char");
    assert_eq!(best(V5, "NOTHING"), "nothing");
    assert_eq!(best(NAMES, "transpose"), "ops::transpose(float*)");
    let long = |middle: &str| format!("{0}{middle}{0}", "tile_".repeat(100));
    let image =
        build::code_object(&["f16", "bf16_relu", "f32"].map(|middle| json!({ ".name": long(middle) })));
    assert_eq!(best(&image, &long("bf16_gelu")), long("bf16_relu"));
    assert_says(&exports(V5).variable("sunk").unwrap_err(), &["no variable is named \"sunk\""]);
    assert_says(&exports(&build::code_object(&[])).kernel("k").unwrap_err(), &["has no kernels"]);
}

#[test]
fn neighbours_share_a_layout_only_if_it_is_the_same() {
    let listed = |name: &str, size: u32, argument: u32| json!({ ".name": name, ".kernarg_segment_size": size, ".args": [{ ".size": argument }] });
    let unlisted = json!({ ".name": "e", ".kernarg_segment_size": 16 });
    let kernels = [
        listed("a", 8, 4),
        listed("b", 8, 4),
        listed("c", 16, 4),
        listed("d", 16, 8),
        unlisted,
        listed("f", 16, 8),
    ];
    let exports = exports(&build::code_object(&kernels));
    let layouts: Vec<_> = exports.kernels().iter().map(Kernel::kernarg).collect();
    let shapes: Vec<_> =
        layouts.iter().map(|layout| (layout.size(), layout.parameters()[0].size())).collect();
    assert_eq!(shapes, [(8, 4), (8, 4), (16, 4), (16, 8), (16, 16), (16, 8)]);
    assert!(std::ptr::eq(layouts[0], layouts[1]));
}

#[test]
fn numbers_in_template_arguments_need_no_type() {
    let names = ["_Z4tileILj16ELln2EEvPf", "_Z4tileILj32ELln2EEvPf"];
    let exports = exports(&build::code_object(&names.map(|name| json!({ ".name": name }))));
    for spelling in ["tile<32, -2>", "tile<32u, -2l>", "void tile<(unsigned int)32, (long)-2>(float*)"] {
        assert_eq!(exports.kernel(spelling).unwrap().name(), names[1]);
    }
}

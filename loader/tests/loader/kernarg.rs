//! Argument layouts, and the values that a launch writes into them.

use aqlrt_loader::{Error, HiddenArguments, Kernel, Limit, ParameterKind, Services};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::*;

const LAUNCH: HiddenArguments = HiddenArguments {
    block_count: [0x1101_0203, 0x1204_0506, 0x1307_0809],
    group_size: [0x2101, 0x2202, 0x2303],
    remainder: [0x3101, 0x3202, 0x3303],
    global_offset: [0x4100_0000_0000_0001, 0x4200_0000_0000_0002, 0x4300_0000_0000_0003],
    dimensions: 3,
    dynamic_lds_size: 0x5100_0001,
    private_base: 0x6100_0001,
    shared_base: 0x6200_0002,
    queue: 0x7100_0000_0000_0001,
    printf_buffer: 0x8100_0000_0000_0001,
    hostcall_buffer: 0x8200_0000_0000_0002,
    multigrid_sync: 0x8300_0000_0000_0003,
    heap: 0x8400_0000_0000_0004,
    default_queue: 0x8500_0000_0000_0005,
    completion_action: 0x8600_0000_0000_0006,
};

/// Each kind without `hidden_`, its offset and size in the block that clang emits for v5, and its value.
const HIDDEN: [(&str, usize, usize, u64); 24] = [
    ("block_count_x", 0, 4, LAUNCH.block_count[0] as u64),
    ("block_count_y", 4, 4, LAUNCH.block_count[1] as u64),
    ("block_count_z", 8, 4, LAUNCH.block_count[2] as u64),
    ("group_size_x", 12, 2, LAUNCH.group_size[0] as u64),
    ("group_size_y", 14, 2, LAUNCH.group_size[1] as u64),
    ("group_size_z", 16, 2, LAUNCH.group_size[2] as u64),
    ("remainder_x", 18, 2, LAUNCH.remainder[0] as u64),
    ("remainder_y", 20, 2, LAUNCH.remainder[1] as u64),
    ("remainder_z", 22, 2, LAUNCH.remainder[2] as u64),
    ("none", 24, 8, 0),
    ("global_offset_x", 40, 8, LAUNCH.global_offset[0]),
    ("global_offset_y", 48, 8, LAUNCH.global_offset[1]),
    ("global_offset_z", 56, 8, LAUNCH.global_offset[2]),
    ("grid_dims", 64, 2, LAUNCH.dimensions as u64),
    ("printf_buffer", 72, 8, LAUNCH.printf_buffer),
    ("hostcall_buffer", 80, 8, LAUNCH.hostcall_buffer),
    ("multigrid_sync_arg", 88, 8, LAUNCH.multigrid_sync),
    ("heap_v1", 96, 8, LAUNCH.heap),
    ("default_queue", 104, 8, LAUNCH.default_queue),
    ("completion_action", 112, 8, LAUNCH.completion_action),
    ("dynamic_lds_size", 120, 4, LAUNCH.dynamic_lds_size as u64),
    ("private_base", 192, 4, LAUNCH.private_base as u64),
    ("shared_base", 196, 4, LAUNCH.shared_base as u64),
    ("queue_ptr", 200, 8, LAUNCH.queue),
];

fn filled(kernel: &Kernel) -> Vec<u8> {
    let size = kernel.kernarg().size();
    let mut ring = vec![0xee; size + 16];
    kernel.kernarg().fill(&mut ring, &LAUNCH);
    assert_eq!(ring.split_off(size), [0xee; 16], "written past the segment");
    ring
}

/// A segment that is zero but for the values of these kinds at these offsets.
fn expected<'a>(size: usize, places: impl IntoIterator<Item = (&'a str, usize)>) -> Vec<u8> {
    let mut segment = vec![0; size];
    for (name, offset) in places {
        let &(_, _, size, value) = HIDDEN.iter().find(|hidden| hidden.0 == name).unwrap();
        segment[offset..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
    }
    segment
}

fn places(kernel: &Kernel) -> Vec<(usize, usize)> {
    kernel.kernarg().parameters().iter().map(|parameter| (parameter.offset(), parameter.size())).collect()
}

fn object(size: u64, arguments: Value) -> Vec<u8> {
    build::code_object(&[json!({ ".name": "k", ".kernarg_segment_size": size, ".args": arguments })])
}

#[test]
fn the_implicit_block_starts_at_the_next_multiple_of_8() {
    for image in [V5, V6] {
        let kernel = kernel(image, "pointer_and_char");
        assert_eq!(places(&kernel), [(0, 8), (8, 1)]);
        assert_eq!((kernel.kernarg().size(), kernel.kernarg().alignment()), (272, 16));
        assert_eq!(
            filled(&kernel),
            expected(272, HIDDEN[..14].iter().map(|hidden| (hidden.0, 16 + hidden.1)))
        );
    }
}

#[test]
fn version_4_has_its_own_block() {
    let offsets = [("global_offset_x", 16), ("global_offset_y", 24), ("global_offset_z", 32)];
    assert_eq!(filled(&kernel(V4, "pointer_and_char")), expected(72, offsets));
}

#[test]
fn either_part_of_the_segment_may_be_absent() {
    let only_hidden = kernel(V5, "only_hidden");
    assert_eq!(places(&only_hidden), []);
    assert_eq!(filled(&only_hidden), expected(256, HIDDEN[..14].iter().map(|hidden| (hidden.0, hidden.1))));
    assert_eq!(filled(&kernel(V5, "only_explicit")), [0; 12]);
    let nothing = kernel(V5, "nothing");
    assert!(filled(&nothing).is_empty() && places(&nothing).is_empty() && nothing.kernarg().is_described());
}

#[test]
fn a_block_cut_short_is_filled_as_far_as_it_goes() {
    let kernel = kernel(BY_HAND, "cut_short");
    assert_eq!(filled(&kernel), expected(24, [("block_count_x", 8), ("group_size_x", 20)]));
    assert_eq!(kernel.kernarg().services(), Services::empty());
}

#[test]
fn scalars_vectors_and_structs_sit_where_c_puts_them() {
    let kernel = kernel(V5, "every_type");
    assert_eq!(places(&kernel), [(0, 1), (2, 2), (4, 2), (8, 4), (12, 4), (16, 24), (64, 32), (96, 8)]);
    assert_eq!(kernel.kernarg().alignment(), 32);
}

#[test]
fn opencl_parameters_have_names_types_and_kinds() {
    let kernel = kernel(OPENCL, "stage");
    let [input, staging, count] = kernel.kernarg().parameters() else { panic!("not three parameters") };
    assert_eq!(
        (input.name(), input.type_name(), input.kind()),
        (Some("input"), Some("float*"), ParameterKind::Buffer)
    );
    assert_eq!(
        (staging.kind(), staging.size(), staging.pointee_alignment()),
        (ParameterKind::DynamicLds, 4, 16)
    );
    assert_eq!((count.type_name(), count.kind()), (Some("uint"), ParameterKind::Value));
}

#[test]
fn missing_offsets_kinds_and_sizes_are_worked_out() {
    let arguments = json!([{ ".size": 1 }, { ".size": 8, ".value_kind": "global_buffer" }, { ".size": 2 }, { ".size": 12 }]);
    let kernel = kernel(&object(0, arguments), "k");
    assert_eq!(places(&kernel), [(0, 1), (8, 8), (16, 2), (20, 12)]);
    assert_eq!(
        (kernel.kernarg().size(), kernel.kernarg().parameters()[0].kind()),
        (32, ParameterKind::Value)
    );
}

#[test]
fn an_unknown_hidden_argument_is_zeroed() {
    let arguments = json!([{ ".offset": 0, ".size": 8, ".value_kind": "hidden_from_the_future" }]);
    let kernel = kernel(&object(8, arguments), "k");
    assert_eq!((filled(&kernel), places(&kernel)), (vec![0; 8], vec![]));
}

#[test]
fn an_impossible_layout_is_refused_at_load() {
    let refused = |size, argument| refusal(&object(size, json!([argument])));
    assert_says(
        &refused(8, json!({ ".offset": 4, ".size": 8 })),
        &["\"k\"", "ends at byte 12", "of 8 bytes"],
    );
    assert_says(&refused(8, json!({ ".offset": 0 })), &[".size"]);
    assert_says(&refused(8, json!({ ".offset": -1, ".size": 8 })), &["unsigned"]);
    assert_says(&refused(8, json!({ ".size": 8, ".value_kind": "by_magic" })), &["by_magic"]);
    assert_says(&refused(8, json!({ ".size": 4, ".pointee_align": 12 })), &["12", "power of two"]);
    for error in [
        refused(1 << 30, json!({ ".size": 8 })),
        refused(0, json!({ ".offset": u32::MAX, ".size": u32::MAX })),
    ] {
        assert!(matches!(error, Error::PastLimit { limit: Limit::KernargSize, .. }));
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    /// Covers whole blocks, blocks cut short or followed by more, and arguments in any order.
    #[test]
    fn exactly_the_listed_hidden_arguments_are_written(
        listed in prop::sample::subsequence(HIDDEN.to_vec(), 0..=24).prop_shuffle(),
        start in 1..40usize,
        length in prop_oneof![Just(256usize), 0..300usize],
        packed in any::<bool>(),
    ) {
        let (start, size) = (start * 8, start * 8 + length);
        let offset = |index: usize| start + if packed { index * 8 } else { listed[index].1 };
        let arguments = listed.iter().enumerate().map(|(index, hidden)| {
            json!({ ".offset": offset(index), ".size": hidden.2, ".value_kind": format!("hidden_{}", hidden.0) })
        });
        let kernel = kernel(&object(size as u64, arguments.collect()), "k");
        let inside = (0..listed.len()).filter(|&index| offset(index) + listed[index].2 <= size);
        prop_assert_eq!(filled(&kernel), expected(size, inside.map(|index| (listed[index].0, offset(index)))));
    }
}

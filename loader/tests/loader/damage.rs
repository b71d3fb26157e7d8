//! Damaged files give errors, never panics.

use aqlrt_loader::{CodeObject, Error, Limit};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::wrap::{GFX1032, ZLIB, bundle, compressed, host_file, offload_binary};
use crate::*;

#[path = "../../fuzz/exercise.rs"]
pub mod exercise;

fn containers() -> Vec<Vec<u8>> {
    let plain = bundle(&[(GFX1032, OPENCL)]);
    let binary = offload_binary("amdgcn-amd-amdhsa", "gfx1032", OPENCL);
    vec![compressed(2, ZLIB, &plain), host_file(".hip_fatbin", &plain), CLANG_BUNDLE.to_vec(), binary, plain]
}

#[test]
fn a_file_cut_anywhere_is_called_truncated() {
    for file in containers().iter().map(Vec::as_slice).chain([OPENCL]) {
        for length in 1..file.len() {
            let error = refusal(&file[..length]);
            let Error::Truncated { needed, available, .. } = error else { panic!("at {length}: {error}") };
            assert!(available == length as u64 && needed > available && needed <= file.len() as u64);
        }
    }
}

#[test]
fn a_cut_stream_with_no_recorded_length_is_refused() {
    for method in [ZLIB, wrap::ZSTD] {
        let file = compressed(1, method, &bundle(&[(GFX1032, OPENCL)]));
        assert_says(&refusal(&file[..file.len() - 9]), &["truncated"]);
    }
}

#[test]
fn an_enormous_image_is_refused_before_any_memory_is_taken() {
    const P_MEMSZ: usize = 64 + 40;
    const P_ALIGN: usize = 64 + 48;
    let file = build::code_object(&[]);
    let with = |field: usize, value: u64| refusal(&patched(&file, field, &value.to_le_bytes()));
    assert!(matches!(with(P_MEMSZ, 1 << 32), Error::PastLimit { limit: Limit::ImageSize, .. }));
    assert!(matches!(with(P_MEMSZ, u64::MAX), Error::PastLimit { limit: Limit::ImageSize, .. }));
    assert!(matches!(with(P_ALIGN, 1 << 63), Error::PastLimit { limit: Limit::ImageAlignment, .. }));
    assert_says(&with(P_MEMSZ, 1), &["smaller than its data"]);
}

#[test]
fn a_kernel_that_would_fault_on_entry_is_refused() {
    let entry_field = kernel(OPENCL, "stage").descriptor_offset() as usize + 16;
    let entry = kernel(OPENCL, "stage").descriptor().kernel_code_entry_byte_offset;
    for wrong in [entry + 4, entry + (1 << 20), 0] {
        assert_says(
            &refusal(&patched(OPENCL, entry_field, &wrong.to_le_bytes())),
            &["\"stage\"", "its entry"],
        );
    }
}

#[test]
fn deep_or_endless_metadata_takes_no_stack_or_memory() {
    let deep = [&b"\x81\xa1x"[..], &[0x91; 1_000_000], &[0]].concat();
    assert_eq!(CodeObject::parse(&build::with_notes(&["k"], &[deep])).unwrap().exports().kernels().len(), 1);
    let endless = b"\x81\xaeamdhsa.kernels\x91\x81\xa5.args\xdd\xff\xff\xff\xff".to_vec();
    assert_says(&refusal(&build::with_notes(&[], &[endless])), &["metadata", "more data"]);
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_file_with_changed_bytes_loads_soundly_or_not_at_all(
        file in prop::sample::select(vec![V4, V5, BY_HAND, LINKING, NAMES, OPENCL, TYPES, TYPES_DEBUG, CLANG_BUNDLE]),
        changes in prop::collection::vec((any::<Index>(), any::<u8>()), 1..8),
    ) {
        let mut file = file.to_vec();
        for (place, byte) in changes {
            *place.get_mut(&mut file) = byte;
        }
        exercise::exercise(&file);
    }
}

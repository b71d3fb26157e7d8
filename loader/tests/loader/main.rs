//! The loader, on objects that clang built from `tests/kernels` and on files made here.

mod build;
mod containers;
mod damage;
mod demangle;
mod kernarg;
mod kernels;
mod linking;
mod signatures;
mod source;
mod targets;
mod wrap;

use aqlrt_loader::{CodeObject, Error, Kernel, Target};

const V4: &[u8] = include_bytes!("../kernels/arguments_v4.hsaco");
const V5: &[u8] = include_bytes!("../kernels/arguments_v5.hsaco");
const V6: &[u8] = include_bytes!("../kernels/arguments_v6.hsaco");
const GENERIC: &[u8] = include_bytes!("../kernels/arguments_generic.hsaco");
const CLANG_BUNDLE: &[u8] = include_bytes!("../kernels/arguments.bundle");
const BY_HAND: &[u8] = include_bytes!("../kernels/by_hand.hsaco");
const LINKING: &[u8] = include_bytes!("../kernels/linking.hsaco");
const NAMES: &[u8] = include_bytes!("../kernels/names.hsaco");
const OPENCL: &[u8] = include_bytes!("../kernels/opencl.hsaco");
const TYPES: &[u8] = include_bytes!("../kernels/types.hsaco");
const TYPES_DEBUG: &[u8] = include_bytes!("../kernels/types_debug.hsaco");

fn target(id: &str) -> Target {
    id.parse().unwrap()
}

fn kernel(image: &[u8], name: &str) -> Kernel {
    CodeObject::parse(image).unwrap().exports().kernel(name).unwrap().clone()
}

/// Why `file` does not load on a gfx1032.
fn refusal(file: &[u8]) -> Error {
    CodeObject::select(file, target("gfx1032"), None).unwrap_err()
}

/// A copy of `file` with `bytes` at `offset`.
fn patched(file: &[u8], offset: usize, bytes: &[u8]) -> Vec<u8> {
    let mut copy = file.to_vec();
    copy[offset..][..bytes.len()].copy_from_slice(bytes);
    copy
}

#[track_caller]
fn assert_says(error: &Error, words: &[&str]) {
    let message = error.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}

fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

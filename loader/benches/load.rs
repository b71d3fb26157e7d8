//! Loading, look-up and filling hidden arguments, at a usual size and at ten times that.

#![allow(missing_docs)]

use std::hint::black_box;

use aqlrt_loader::{CodeObject, HiddenArguments, Target};
use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use serde_json::{Value, json};

#[path = "../tests/loader/build.rs"]
mod build;

const V4: &[u8] = include_bytes!("../tests/kernels/arguments_v4.hsaco");
const V5: &[u8] = include_bytes!("../tests/kernels/arguments_v5.hsaco");
const COMPRESSED: &[u8] = include_bytes!("../tests/kernels/arguments.bundle");
const KERNEL_COUNTS: [usize; 2] = [1000, 10_000];

fn name(index: usize) -> String {
    format!("_Z6kernelILi{index}EEvPfS0_S0_i")
}

/// What clang writes for a HIP kernel with three pointers and a number. It lists hidden arguments
/// if the kernel uses `blockDim` or `gridDim`.
fn metadata(index: usize, with_hidden: bool) -> Value {
    let argument = |offset: usize, size: usize, kind: &str| json!({ ".offset": offset, ".size": size, ".value_kind": kind });
    let pointer = |offset: usize| json!({ ".address_space": "global", ".offset": offset, ".size": 8, ".value_kind": "global_buffer" });
    let mut arguments = vec![pointer(0), pointer(8), pointer(16), argument(24, 4, "by_value")];
    if with_hidden {
        for (kind, start, size) in
            [("block_count", 32, 4), ("group_size", 44, 2), ("remainder", 50, 2), ("global_offset", 72, 8)]
        {
            let axes = ["x", "y", "z"].into_iter().enumerate();
            arguments.extend(axes.map(|(axis, letter)| {
                argument(start + axis * size, size, &format!("hidden_{kind}_{letter}"))
            }));
        }
        arguments.push(argument(96, 2, "hidden_grid_dims"));
    }
    json!({
        ".args": arguments, ".group_segment_fixed_size": 0, ".kernarg_segment_align": 8,
        ".kernarg_segment_size": if with_hidden { 288 } else { 28 }, ".language": "OpenCL C",
        ".language_version": [2, 0], ".max_flat_workgroup_size": 1024, ".name": name(index),
        ".private_segment_fixed_size": 0, ".sgpr_count": 10, ".sgpr_spill_count": 0,
        ".symbol": name(index) + ".kd", ".uniform_work_group_size": 1, ".uses_dynamic_stack": false,
        ".vgpr_count": 6, ".vgpr_spill_count": 0, ".wavefront_size": 32, ".workgroup_processor_mode": 1,
    })
}

fn library(kernels: usize, with_hidden: impl Fn(usize) -> bool) -> Vec<u8> {
    build::code_object(&(0..kernels).map(|index| metadata(index, with_hidden(index))).collect::<Vec<_>>())
}

fn load(criterion: &mut Criterion) {
    let device: Target = "gfx1032".parse().unwrap();
    let mut files = vec![
        ("5 kernels".to_owned(), V5.to_vec()),
        ("5 kernels, compressed bundle".to_owned(), COMPRESSED.to_vec()),
    ];
    for count in KERNEL_COUNTS {
        files.push((format!("{count} kernels, one signature"), library(count, |_| true)));
        files.push((format!("{count} kernels, changing signatures"), library(count, |index| index % 2 == 0)));
    }
    let mut group = criterion.benchmark_group("load");
    for (name, file) in files {
        let mut image = vec![0; CodeObject::select(&file, device, None).unwrap().image_size()];
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                let code = CodeObject::select(black_box(&file), device, None).unwrap();
                code.write_image(&mut image, 1 << 40, |_| None).unwrap();
                code.into_exports()
            });
        });
    }
}

fn look_up(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("look up");
    for count in KERNEL_COUNTS {
        let exports = CodeObject::parse(&library(count, |_| false)).unwrap().into_exports();
        for (spelling, name) in
            [("mangled", name(count / 2)), ("demangled", format!("kernel<{}>", count / 2))]
        {
            group.bench_function(BenchmarkId::new(spelling, count), |bencher| {
                bencher.iter(|| exports.kernel(black_box(&name)).unwrap());
            });
        }
    }
}

fn fill(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("fill");
    for (version, file) in [("v4", V4), ("v5", V5)] {
        let exports = CodeObject::parse(file).unwrap().into_exports();
        let layout = exports.kernel("pointer_and_char").unwrap().kernarg();
        let (mut segment, values) = (vec![0; layout.size()], HiddenArguments::default());
        group.bench_function(version, |bencher| {
            bencher.iter(|| black_box(layout).fill(black_box(&mut segment), black_box(&values)));
        });
    }
}

criterion_group!(benches, load, look_up, fill);
criterion_main!(benches);

//! Real kernels, end to end.

use aqlrt::*;
use half::{bf16, f16};

use crate::rig::*;

fn add_vectors(gpu: &Device, code: &[u8], n: u32) {
    let xs: Vec<f32> = (0..n).map(|i| i as f32 * 0.25).collect();
    let ys: Vec<f32> = (0..n).map(|i| 1.0 / (1 + i) as f32).collect();
    let vadd =
        gpu.load(code).unwrap().kernel("vadd").unwrap().typed::<(In<f32>, In<f32>, Out<f32>, u32)>().unwrap();
    let mut stream = gpu.stream().unwrap();
    let (a, b) = (stream.upload(&xs).unwrap(), stream.upload(&ys).unwrap());
    let mut sum = stream.zeros(xs.len()).unwrap();
    unsafe { stream.launch(&vadd, Grid::covering(n, 256).unwrap(), (&a, &b, &mut sum, n)) }.unwrap();
    let expected: Vec<f32> = xs.iter().zip(&ys).map(|(x, y)| x + y).collect();
    assert!(stream.download(&sum).unwrap() == expected);
}

#[test]
fn vector_add_over_a_million_elements() {
    on_each_gpu(|gpu| add_vectors(gpu, TESTS, 1_000_003));
}

#[test]
fn code_object_versions_4_and_5_run() {
    for target in TARGETS {
        on_gpu(target, |gpu, _| {
            add_vectors(gpu, include_bytes!("../kernels/tests-v4.bundle"), 1000);
            add_vectors(gpu, include_bytes!("../kernels/tests-v5.bundle"), 1000);
        });
    }
}

#[test]
fn every_emulated_target_small_bars_and_all_drivers_run_kernels_with_scratch() {
    let variants = ["gfx1032:small-bar", "gfx1100:no-atomics", "gfx90a,driver=1.6", "gfx1100,driver=1.13"];
    let drivers = ["gfx942,driver=1.23", "gfx1151,exact-save-area"];
    for list in software::targets().chain(variants).chain(drivers) {
        on_gpu(list, |gpu, _| {
            add_vectors(gpu, TESTS, 1000);
            index_from_a_negative_base(gpu, TESTS);
        });
    }
}

#[test]
fn a_3d_grid_with_partial_groups_gets_every_hidden_argument() {
    on_each_gpu(|gpu| {
        let hidden = kernel::<(Out<u8>, Out<u32>, u8)>(gpu, "hidden");
        let mut stream = gpu.stream().unwrap();
        let (mut block, mut visits) = (stream.zeros(256).unwrap(), stream.zeros(21 * 10 * 7).unwrap());
        let grid = Grid::items([21, 10, 7], [8, 5, 3]).unwrap().offset([100, 200, 300]);
        unsafe { stream.launch(&hidden, grid, (&mut block, &mut visits, 3)) }.unwrap();
        assert_eq!(stream.download(&visits).unwrap(), [3; 21 * 10 * 7]);

        // Two pointers and a byte end at 17, so the block starts at 24.
        let layout = hidden.info().kernarg();
        assert_eq!(layout.size(), 24 + 256);
        let mut block = stream.download(&block).unwrap();
        let mut seen = 0;
        for parameter in layout.hidden_parameters() {
            let bytes = &mut block[parameter.offset() - 24..][..parameter.size()];
            let value = bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
            bytes.fill(0);
            let name = parameter.kind().name().strip_prefix("hidden_").unwrap();
            let axis = |values: [u64; 3]| values[usize::from(name.bytes().last().unwrap() - b'x')];
            let expected = match name.rsplit_once('_').unwrap().0 {
                "block_count" => axis([2, 2, 2]),
                "group_size" => axis([8, 5, 3]),
                "remainder" => axis([5, 0, 1]),
                "global_offset" => axis([100, 200, 300]),
                "grid" => 3,
                _ => {
                    assert_ne!(value, 0, "{name}");
                    continue;
                }
            };
            assert_eq!(value, expected, "{name}");
            seen += 1;
        }
        assert_eq!((seen, block), (13, vec![0; 256]));
    });
}

#[test]
fn apertures_queue_and_dynamic_lds_size_reach_the_kernel() {
    on_each_gpu(|gpu| {
        let kernel =
            gpu.load(include_bytes!("../kernels/hidden.bundle")).unwrap().kernel("rare_hidden").unwrap();
        let (queue, mut memory) = (gpu.queue(64).unwrap(), gpu.host_memory(4096).unwrap());
        let mut args = kernel.args();
        args.address(0, memory.address() + 2048).unwrap();
        let packet = queue.prepare(&kernel, one().lds(96), &args, &mut memory, 0).unwrap();
        unsafe { queue.submit(packet, None) }.unwrap();
        queue.synchronize().unwrap();
        // kfd_init_apertures_v9 puts LDS at 2^48 and scratch at 2^49.
        let words: &[u64] = bytemuck::cast_slice(&memory.bytes_mut().unwrap()[2048..][..32]);
        assert_eq!(words, [96, 2 << 16, 1 << 16, queue.descriptor()]);
    });
}

fn reduce(gpu: &Device, code: &[u8], wave_size: Option<u32>) {
    let reduce = gpu.load(code).unwrap().kernel("reduce").unwrap().typed::<(In<u32>, Out<u32>)>().unwrap();
    assert_eq!(reduce.info().wave_size(), wave_size.unwrap_or(gpu.properties().wave_size));
    let values: Vec<u32> = (0..5 * 1024).map(|i| i * i % 1013).collect();
    let mut stream = gpu.stream().unwrap();
    let (input, mut sums) = (stream.upload(&values).unwrap(), stream.zeros(5).unwrap());
    unsafe { stream.launch(&reduce, Grid::groups(5, 1024).unwrap(), (&input, &mut sums)) }.unwrap();
    let expected: Vec<u32> = values.chunks(1024).map(|group| group.iter().sum()).collect();
    assert_eq!(stream.download(&sums).unwrap(), expected);
}

#[test]
fn an_lds_reduction_in_1024_item_groups_in_both_wave_sizes_and_modes() {
    on_each_gpu(|gpu| {
        reduce(gpu, TESTS, None);
        reduce(gpu, include_bytes!("../kernels/tests-cu.bundle"), None);
        reduce(gpu, include_bytes!("../kernels/tests-wave64.bundle"), Some(64));
    });
}

#[test]
fn atomics_lose_no_update() {
    const N: u32 = 5000;
    on_each_gpu(|gpu| {
        let atomics = kernel::<(Out<u32>, Out<u64>, Out<f32>, Out<u32>)>(gpu, "atomics");
        let mut stream = gpu.stream().unwrap();
        let (mut words, mut wide) = (stream.zeros(3).unwrap(), stream.zeros(1).unwrap());
        let (mut real, mut tickets) = (stream.zeros(1).unwrap(), stream.zeros(N as usize).unwrap());
        let arguments = (&mut words, &mut wide, &mut real, &mut tickets);
        unsafe { stream.launch(&atomics, Grid::items(N, 200).unwrap(), arguments) }.unwrap();

        let largest = (0..N).map(|id| id.wrapping_mul(2_654_435_761)).max().unwrap();
        assert_eq!(stream.download(&words).unwrap(), [N, largest, (0..N).fold(0, |all, id| all ^ (id * id))]);
        assert_eq!(stream.download(&wide).unwrap(), [(0..u64::from(N)).sum::<u64>() << 24]);
        assert_eq!(stream.download(&real).unwrap(), [(0..N).map(|id| id % 8).sum::<u32>() as f32]);
        let mut tickets = stream.download(&tickets).unwrap();
        tickets.sort_unstable();
        assert!(tickets.into_iter().eq(0..N));
    });
}

fn index_from_a_negative_base(gpu: &Device, code: &[u8]) {
    let kernel =
        gpu.load(code).unwrap().kernel("negative_index").unwrap().typed::<(Out<u32>, i32)>().unwrap();
    assert!(kernel.info().private_size() >= 256);
    let mut stream = gpu.stream().unwrap();
    let mut out = stream.zeros(300).unwrap();
    unsafe { stream.launch(&kernel, Grid::items(300, 100).unwrap(), (&mut out, -33)) }.unwrap();
    assert!(stream.download(&out).unwrap().into_iter().eq((0..300).map(|item| item * 100 + 7)));
}

#[test]
fn a_private_array_is_indexed_from_a_negative_base() {
    on_each_gpu(|gpu| {
        index_from_a_negative_base(gpu, TESTS);
        index_from_a_negative_base(gpu, include_bytes!("../kernels/tests-wave64.bundle"));
    });
}

#[test]
fn scratch_grows_between_queued_launches_and_stacks_can_be_raised() {
    on_each_gpu(|gpu| {
        let small = kernel::<(Out<u32>, i32)>(gpu, "negative_index");
        let (big, recurse) =
            (kernel::<(Out<u32>, u32)>(gpu, "big_private"), kernel::<(Out<u32>, u32)>(gpu, "recurse"));
        assert!(recurse.info().uses_dynamic_stack());
        let mut stream = gpu.stream().unwrap();
        let mut outs: Vec<_> = (0..4).map(|_| stream.zeros(128).unwrap()).collect();
        let grid = Grid::items(128, 64).unwrap();
        unsafe {
            stream.launch(&small, grid, (&mut outs[0], -40)).unwrap();
            stream.launch(&recurse, grid, (&mut outs[1], 10)).unwrap();
            stream.launch(&big, grid, (&mut outs[2], 1984)).unwrap();
            stream.launch(&recurse, grid.stack(16384), (&mut outs[3], 200)).unwrap();
        }
        let last_items: Vec<_> = outs.iter().map(|out| stream.download(out).unwrap()[127]).collect();
        assert_eq!(last_items, [12700, 55, 127 + 1984, 20100]);
    });
}

/// The sums and products of these values are exact in `f64`, so one rounding gives the right answer.
fn small_float_maths<T: Pod + Into<f64> + PartialEq + std::fmt::Debug>(
    gpu: &Device,
    name: &str,
    round: fn(f64) -> T,
) {
    let inputs: Vec<T> = (0..3 * 512).map(|i| round(f64::from(i * 7919 % 4093 - 2046) / 97.0)).collect();
    let mut stream = gpu.stream().unwrap();
    let (input, mut out) = (stream.upload(&inputs).unwrap(), stream.zeros(5 * 512).unwrap());
    let maths = kernel::<(In<T>, Out<T>)>(gpu, name);
    unsafe { stream.launch(&maths, Grid::items(512, 128).unwrap(), (&input, &mut out)) }.unwrap();
    for (operands, results) in inputs.chunks(3).zip(stream.download(&out).unwrap().chunks(5)) {
        let [a, b, c]: [f64; 3] = std::array::from_fn(|index| operands[index].into());
        assert_eq!(
            results,
            [a + b, a * b, a * b + c, a.min(b), a.max(b)].map(round),
            "{name} of {operands:?}"
        );
    }
}

#[test]
fn f16_and_bf16_add_multiply_fma_min_and_max() {
    on_each_gpu(|gpu| {
        small_float_maths(gpu, "half_maths", f16::from_f64);
        small_float_maths(gpu, "bfloat_maths", bf16::from_f64);
    });
}

#[test]
fn scalars_vectors_and_structs_are_passed_by_value() {
    #[repr(C)]
    #[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
    struct Record {
        count: u32,
        spare: u32,
        scale: f64,
    }
    on_each_gpu(|gpu| {
        let by_value =
            kernel::<(Out<f64>, i8, f16, bf16, [f16; 2], [bf16; 2], [f32; 4], Record, i16)>(gpu, "by_value");
        let mut stream = gpu.stream().unwrap();
        let mut out = stream.zeros(12).unwrap();
        let (half, brain, record) =
            (f16::from_f32, bf16::from_f32, Record { count: 9, spare: 0, scale: 0.1 });
        let arguments = (
            &mut out,
            -1,
            half(2.5),
            brain(-3.0),
            [4.0, 4.5].map(half),
            [5.0, 5.5].map(brain),
            [6.0, 0.0, 0.0, 7.0],
            record,
            -300,
        );
        unsafe { stream.launch(&by_value, one(), arguments) }.unwrap();
        let expected = [-1.0, 2.5, -3.0, 4.0, 4.5, 5.0, 5.5, 6.0, 7.0, 9.0, 0.1, -300.0];
        assert_eq!(stream.download(&out).unwrap(), expected);
    });
}

#[test]
fn dynamic_lds_comes_from_the_grid_or_from_arguments() {
    on_each_gpu(|gpu| {
        let mut stream = gpu.stream().unwrap();
        let mut data = stream.upload(&Vec::from_iter(0..200u32)).unwrap();
        let reverse = kernel::<(Out<u32>,)>(gpu, "reverse");
        unsafe { stream.launch(&reverse, Grid::groups(2, 100).unwrap().lds(400), (&mut data,)) }.unwrap();
        assert!(stream.download(&data).unwrap().into_iter().eq((0..100).rev().chain((100..200).rev())));

        let module = gpu.load(include_bytes!("../kernels/opencl.bundle")).unwrap();
        let mix = module.kernel("mix").unwrap().typed::<(Out<u64>, Local, Local)>().unwrap();
        let mut out = stream.zeros(13).unwrap();
        let grid = Grid::items(13, 13).unwrap().offset([1000, 0, 0]);
        unsafe { stream.launch(&mix, grid, (&mut out, Local(13), Local(13 * 8))) }.unwrap();
        assert!(stream.download(&out).unwrap().into_iter().eq((0..13).map(|id| (1012 - id) << 8 | id)));
    });
}

#[test]
fn a_debug_trap_is_stepped_over() {
    on_each_gpu(|gpu| {
        let mut stream = gpu.stream().unwrap();
        let mut out = stream.zeros(1).unwrap();
        unsafe { stream.launch(&kernel::<(Out<u32>,)>(gpu, "debug_trap"), one(), (&mut out,)) }.unwrap();
        assert_eq!(stream.download(&out).unwrap(), [1]);
    });
}

//! Launches that are refused before any packet is written.

use aqlrt::*;

use crate::rig::*;

const OPENCL: &[u8] = include_bytes!("../kernels/opencl.bundle");

#[test]
fn a_signature_is_held_against_the_metadata() {
    on_any_gpu("gfx1100", |gpu, _| {
        let vadd = gpu.load(TESTS).unwrap().kernel("vadd").unwrap();
        assert_says(vadd.typed::<(In<f32>, In<f32>, Out<f32>)>(), "vadd: takes 4 arguments, got 3");
        assert_says(vadd.typed::<(In<f32>, In<f32>, Out<f32>, u64)>(), "vadd: argument 3 is 4 bytes, got 8");
        assert_says(
            vadd.typed::<(u64, In<f32>, Out<f32>, u32)>(),
            "vadd: argument 0 is a pointer, got a value",
        );
    });
}

#[test]
fn untyped_arguments_are_checked_as_they_are_set() {
    on_any_gpu("gfx1100", |gpu, _| {
        let module = gpu.load(TESTS).unwrap();
        let (set, mut stream) = (module.kernel("set").unwrap(), gpu.stream().unwrap());
        let buffer = stream.zeros::<u32>(4).unwrap();
        let mut args = set.args();
        assert_says(args.bytes(2, &[0; 8]), "set: argument 2 is 4 bytes, got 8");
        assert_says(args.value(3, 0u32), "set: takes 3 arguments, got 4");
        assert_says(args.address(1, 0), "set: argument 1 is a value, got a pointer");
        assert_says(
            args.buffer(0, &buffer, 17, Access::ReadWrite),
            "starts at byte 17 of a buffer of 16 bytes",
        );
        assert_says(args.packed(&[0; 19]), "packed arguments take 20 bytes, got 19");

        args.buffer(0, &buffer, 4, Access::ReadWrite).unwrap();
        args.value(1, 2u64).unwrap();
        assert_says(unsafe { stream.launch_dyn(&set, one(), &args) }, "set: argument 2 is not set");
        args.value(2, 7u32).unwrap();
        assert_says(
            unsafe { stream.launch_dyn(&module.kernel("vadd").unwrap(), one(), &args) },
            "made for set",
        );
        unsafe { stream.launch_dyn(&set, one(), &args) }.unwrap();

        args.clear();
        args.packed(bytemuck::cast_slice(&[buffer.address(), 1, 5])).unwrap();
        args.uses(&buffer, Access::ReadWrite);
        unsafe { stream.launch_dyn(&set, one(), &args) }.unwrap();
        assert_eq!(gpu.copy_stream().unwrap().download(&buffer).unwrap(), [0, 5, 0, 7]);
    });
}

#[test]
fn a_refused_launch_names_the_kernel_and_the_numbers_and_the_stream_goes_on() {
    on_gpu("gfx1032:vram=256M", |gpu, machine| {
        let (opencl, mut stream) = (gpu.load(OPENCL).unwrap(), gpu.stream().unwrap());
        let (nothing, small_groups) = (kernel::<()>(gpu, "nothing"), kernel::<()>(gpu, "small_groups"));
        let fixed = opencl.kernel("fixed").unwrap().typed::<()>().unwrap();
        let printing = gpu.load(include_bytes!("../kernels/printing.bundle")).unwrap();
        let uniform = printing.kernel("check").unwrap().typed::<(i32,)>().unwrap();
        let mix = opencl.kernel("mix").unwrap().typed::<(Out<u64>, Local, Local)>().unwrap();
        let recurse = kernel::<(Out<u32>, u32)>(gpu, "recurse");
        let (mut wide, mut out) = (stream.zeros(1).unwrap(), stream.zeros(1).unwrap());
        let ballast = stream.zeros::<u8>(100 << 20).unwrap();
        stream.synchronize().unwrap();
        let packets = machine.counters().packets;

        let grid = |items: [u32; 2], size: [u32; 2]| Grid::items(items, size).unwrap();
        unsafe {
            assert_says(
                stream.launch(&nothing, grid([64, 64], [32, 33]), ()),
                "nothing: a group of [32, 33, 1] has 1056",
            );
            assert_says(
                stream.launch(&small_groups, grid([256, 1], [129, 1]), ()),
                "and the kernel allows 128",
            );
            assert_says(
                stream.launch(&fixed, grid([8, 2], [4, 2]), ()),
                "fixed: it was compiled for groups of [8, 2, 1]",
            );
            assert_says(
                stream.launch(&uniform, grid([100, 1], [64, 1]), (1,)),
                "check: it was compiled for whole groups",
            );
            assert_says(stream.launch(&nothing, one().lds(65537), ()), "needs 65537 bytes of LDS");
            assert_says(
                stream.launch(&mix, one(), (&mut wide, Local(1), Local(u32::MAX))),
                "needs 4294967303 bytes of LDS",
            );
            assert_says(
                stream.launch(&recurse, one().stack(u32::MAX), (&mut out, 1)),
                "and the limit is 8387584",
            );
            let refusal = stream.launch(&recurse, one().stack(200_000), (&mut out, 1));
            let Err(Error::Launch { problem: LaunchError::ScratchMemory { needed, limit }, .. }) = refusal
            else {
                panic!("{refusal:?}");
            };
            assert!(needed > limit && limit < 156 << 20, "{needed} {limit}");
            assert_eq!(machine.counters().packets, packets);
            stream.launch(&recurse, one(), (&mut out, 4)).unwrap();
            assert_eq!(stream.download(&out).unwrap(), [10]);

            // Memory that the pool keeps is given up for scratch, and fewer waves run at once.
            drop((ballast, stream.zeros::<u8>(60 << 20).unwrap()));
            stream.synchronize().unwrap();
            stream.launch(&recurse, one().stack(100_000), (&mut out, 5)).unwrap();
        }
        assert_eq!(stream.download(&out).unwrap(), [15]);
    });
}

#[test]
fn handles_of_different_devices_or_systems_do_not_mix() {
    on_any("gfx1100,gfx1100", false, |gpus, _| {
        let (first, second) = (gpus[0].clone(), gpus[1].clone());
        let mut stream = first.stream().unwrap();
        assert_says(
            unsafe { stream.launch(&kernel::<()>(&second, "nothing"), one(), ()) },
            "loaded on a different device",
        );

        let mut foreign = Device::emulated("gfx1100").unwrap().stream().unwrap();
        let (mut buffer, count) = (foreign.zeros(1).unwrap(), kernel::<(Out<u32>,)>(&first, "count"));
        assert_says(unsafe { stream.launch(&count, one(), (&mut buffer,)) }, "different `System`");
        assert_says(stream.fill(&mut buffer, 1), "different `System`");
        assert_says(stream.wait_for(&foreign.fence().unwrap()), "different `System`");
    });
}

#[test]
fn sizes_and_ranges_are_checked() {
    on_any_gpu("gfx1100", |gpu, _| {
        let mut stream = gpu.stream().unwrap();
        let (long, mut short) = (stream.zeros::<f32>(5).unwrap(), stream.zeros(3).unwrap());
        assert_says(stream.copy(&long, &mut short), "the source has 5 elements and the destination 3");
        assert_says(long.slice(2..=5), "the range 2..6 is not within the 5 elements");
        assert_says(long.slice(..=usize::MAX), "not within");
        assert_says(stream.zeros::<f64>(usize::MAX), "out of GPU memory");
        assert_says(gpu.pinned::<u8>(usize::MAX), "out of pinned host memory");
        assert_says(gpu.queue(100), "a power of two in 64..=131072");
        assert_says(stream.take_spans(), "QueueOptions::profiling");
    });
}

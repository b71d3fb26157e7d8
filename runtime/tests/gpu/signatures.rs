//! Signatures and arguments are held against the types that a file declares.

use aqlrt::*;
use half::{bf16, f16};

use crate::rig::*;

fn opencl(gpu: &Device, name: &str) -> Kernel {
    gpu.load(include_bytes!("../kernels/opencl.bundle")).unwrap().kernel(name).unwrap()
}

#[test]
fn opencls_metadata_gives_the_types() {
    on_gpu("gfx1100", |gpu, _| {
        let scale = opencl(gpu, "scale");
        scale.typed::<(Out<f32>, In<f32>, f32)>().unwrap();
        scale.typed::<(Address, In<u8>, [u8; 4])>().unwrap();
        assert_says(
            scale.typed::<(In<f32>, In<f32>, i32)>(),
            "argument 2 is declared `float`, so it takes f32, got i32",
        );
        assert_says(scale.typed::<(Out<f64>, In<f32>, f32)>(), "argument 0 is declared `float*`");
        assert_says(scale.typed::<(Out<f32>, In<u32>, f32)>(), "takes f32, got u32");
        assert_says(scale.typed::<(In<f32>, In<f32>, f32)>(), "it writes through argument 0");

        let mut args = scale.args();
        assert_says(args.value(2, 1), "takes f32, got i32");
        args.bytes(2, &1i32.to_ne_bytes()).unwrap();
    });
}

#[test]
fn near_types_pass_and_written_pointers_need_out() {
    on_gpu("gfx1100", |gpu, _| {
        let add = opencl(gpu, "add");
        add.typed::<(Out<f32>, In<f16>, In<[f32; 4]>, In<f64>, [i32; 2])>().unwrap();
        add.typed::<(Out<f32>, In<u16>, In<f32>, Out<u8>, [u32; 2])>().unwrap();
        assert_says(add.typed::<(Out<f32>, In<bf16>, In<f32>, In<u8>, [i32; 2])>(), "takes f16, got half::");
        assert_says(add.typed::<(Out<f32>, In<f16>, In<f32>, In<u8>, u64)>(), "takes [i32; 2], got u64");
        assert_says(
            add.typed::<(In<f32>, In<f16>, Out<f32>, In<u8>, [i32; 2])>(),
            "it writes through argument 0",
        );
    });
}

#[test]
fn a_mangled_name_gives_the_types() {
    on_gpu("gfx942", |gpu, _| {
        let take = gpu.load(include_bytes!("../kernels/heap.bundle")).unwrap().kernel("take").unwrap();
        take.typed::<(Out<usize>, In<i64>)>().unwrap();
        assert_says(take.typed::<(Out<f64>, In<u64>)>(), "takes u64, got f64");
        let words = gpu.stream().unwrap().zeros::<u32>(2).unwrap();
        assert_says(take.args().buffer(0, &words, 0, Access::ReadWrite), "takes u64, got u32");
    });
}

#![no_std]
#![feature(abi_gpu_kernel)]

extern crate alloc;

use alloc::vec::Vec;

use amdgpu_device_libs::prelude::*;

/// It is passed as two parameters.
#[repr(C)]
pub struct Pick {
    unused: u8,
    index: u32,
}

#[allow(improper_gpu_kernel_arg)]
#[unsafe(no_mangle)]
pub unsafe extern "gpu-kernel" fn squares(lengths: *const u32, sums: *mut u64, pick: Pick) {
    let item = workitem_id_x() as usize;
    let length = unsafe { *lengths.add(item) };
    let squares: Vec<u64> = core::hint::black_box((0..length.into()).map(|n: u64| n * n).collect());
    println!("item {item} picks {}", squares[pick.index as usize]);
    println!("7 bytes");
    unsafe { *sums.add(item) = squares.iter().sum() };
}

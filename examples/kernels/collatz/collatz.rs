//! A GPU kernel in Rust. `scripts/build-rust-kernel` makes `collatz.bundle` of it.

#![no_std]
#![allow(internal_features)]
#![feature(abi_gpu_kernel, core_intrinsics, stdarch_amdgpu)]

mod steps;

use core::arch::amdgpu::{workgroup_id_x, workitem_id_x};

/// A trap fails the launch, where an endless loop would hang it.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    core::intrinsics::abort()
}

/// Sets `out[n]` to the number of steps from `n + 1`.
///
/// # Safety
/// `out` must point to `count` numbers, and groups must be `steps::GROUP` by 1 by 1.
#[unsafe(no_mangle)]
pub unsafe extern "gpu-kernel" fn collatz(out: *mut u32, count: u32) {
    let index = workgroup_id_x() * steps::GROUP + workitem_id_x();
    if index < count {
        // SAFETY: the index is below `count`, and no other work-item has it.
        unsafe { out.add(index as usize).write(steps::steps(index + 1)) };
    }
}

//! y = a x + y, in workgroups of 64.

#![no_std]
#![allow(internal_features)]
#![feature(abi_gpu_kernel, core_intrinsics, stdarch_amdgpu)]

use core::arch::amdgpu::{workgroup_id_x, workitem_id_x};

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    core::intrinsics::abort()
}

/// # Safety
/// `x` and `y` must each point to `count` numbers.
#[unsafe(no_mangle)]
pub unsafe extern "gpu-kernel" fn saxpy(a: f32, x: *const f32, y: *mut f32, count: u32) {
    let index = workgroup_id_x() * 64 + workitem_id_x();
    if index < count {
        // SAFETY: the index is below `count`, and no other work-item has it.
        unsafe { *y.add(index as usize) += a * *x.add(index as usize) };
    }
}

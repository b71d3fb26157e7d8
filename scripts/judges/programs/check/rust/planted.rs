//! Planted bugs in Rust. `planted.py` explains the comments that the judges read.
//!
//! Every kernel takes `count` zeroes, the numbers below `count`, and whether to misbehave. None has LDS, which
//! Rust cannot declare yet.

#![no_std]
#![allow(internal_features)]
#![feature(abi_gpu_kernel, core_intrinsics, stdarch_amdgpu)]
#![allow(unsafe_op_in_unsafe_fn)]

use core::arch::amdgpu::{s_barrier, workgroup_id_x, workitem_id_x};
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, fence};

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    core::intrinsics::abort()
}

fn item() -> usize {
    (workgroup_id_x() * 128 + workitem_id_x()) as usize
}

fn barrier() {
    fence(Release);
    s_barrier();
    fence(Acquire);
}

// case: inclusive_bound groups=2 count=200
// gives: i + 1
#[unsafe(no_mangle)]
unsafe extern "gpu-kernel" fn inclusive_bound(out: *mut u32, _: *const u32, count: u32, bug: u32) {
    if item() < (count + bug) as usize {
        out.add(item()).write(item() as u32 + 1); // finds: out-of-bounds bytes=800 distance=1 work_item=72,0,0
    }
}

// case: unchecked_index
// gives: max(i - 1, 0)
#[unsafe(no_mangle)]
unsafe extern "gpu-kernel" fn unchecked_index(out: *mut u32, input: *const u32, _: u32, bug: u32) {
    let left = (item() as isize - 1).max(-(bug as isize));
    *out.add(item()) = *input.offset(left); // finds: out-of-bounds memory=global distance=-4
}

// case: past_the_stack
// gives: i + 15
#[unsafe(no_mangle)]
unsafe extern "gpu-kernel" fn past_the_stack(out: *mut u32, _: *const u32, count: u32, bug: u32) {
    let mut table = MaybeUninit::<[u32; 16]>::uninit();
    let table = table.as_mut_ptr().cast::<u32>();
    for slot in 0..count / 8 + 8 * bug {
        table.add(slot as usize).write_volatile(item() as u32 + slot); // finds: out-of-bounds memory=scratch
    }
    *out.add(item()) = table.add(15).read_volatile();
}

// case: cast_away_const
// gives: 2 * i
#[unsafe(no_mangle)]
unsafe extern "gpu-kernel" fn cast_away_const(out: *mut u32, input: *const u32, _: u32, bug: u32) {
    let target = if bug != 0 { input.cast_mut() } else { out };
    *target.add(item()) = 2 * *input.add(item()); // finds: read-only
}

// case: assumed_initialised
// gives: 3 * (i % 16)
#[unsafe(no_mangle)]
unsafe extern "gpu-kernel" fn assumed_initialised(out: *mut u32, _: *const u32, count: u32, bug: u32) {
    let mut table = MaybeUninit::<[u32; 16]>::uninit();
    let table = table.as_mut_ptr().cast::<u32>();
    for slot in 0..count / 8 - bug {
        table.add(slot as usize).write_volatile(slot);
    }
    let value = table.add(item() % 16).read_volatile();
    *out.add(item()) = 3 * value; // finds: uninitialised
}

// case: shared_total groups=8
// gives: 8 if i == 0 else 0
#[unsafe(no_mangle)]
unsafe extern "gpu-kernel" fn shared_total(out: *mut u32, _: *const u32, _: u32, bug: u32) {
    if workitem_id_x() != 0 {
        return;
    }
    if bug != 0 {
        *out += 1; // finds: race memory=global
    } else {
        AtomicU32::from_ptr(out).fetch_add(1, Relaxed);
    }
}

// case: no_barrier count=256
// gives: i + 1 if i < 128 else 256 - i
#[unsafe(no_mangle)]
unsafe extern "gpu-kernel" fn no_barrier(out: *mut u32, _: *const u32, _: u32, bug: u32) {
    *out.add(item()) = item() as u32 + 1; // finds: race
    if bug == 0 {
        barrier();
    }
    *out.add(128 + item()) = *out.add(127 - item()); // finds: race
}

// case: relaxed_flag groups=2
// gives: {0: 1, 64: 42, 128: 43}.get(i, 0)
#[unsafe(no_mangle)]
unsafe extern "gpu-kernel" fn relaxed_flag(out: *mut u32, _: *const u32, _: u32, bug: u32) {
    let flag = AtomicU32::from_ptr(out);
    if item() == 0 {
        *out.add(64) = 42; // finds: race
        if bug == 0 {
            fence(Release);
        }
        flag.store(1, Relaxed);
    } else if item() == 128 {
        while flag.load(Acquire) == 0 {}
        *out.add(128) = *out.add(64) + 1; // finds: race
    }
}

// case: flag_after_barrier alone
// gives: 1
#[unsafe(no_mangle)]
unsafe extern "gpu-kernel" fn flag_after_barrier(out: *mut u32, _: *const u32, _: u32, bug: u32) {
    let flag = AtomicU32::from_ptr(out);
    if item() == 0 && bug == 0 {
        flag.store(1, Relaxed);
    }
    while item() >= 64 && flag.load(Relaxed) == 0 {} // may: barrier
    s_barrier(); // finds: barrier
    AtomicU32::from_ptr(out.add(item())).store(1, Relaxed);
}

// case: last_group groups=4
// gives: [4, 10, 1, 2, 3, 4][i] if i < 6 else 0
#[unsafe(no_mangle)]
unsafe extern "gpu-kernel" fn last_group(out: *mut u32, _: *const u32, _: u32, _: u32) {
    if workitem_id_x() == 0 {
        *out.add(2 + workgroup_id_x() as usize) = workgroup_id_x() + 1;
        if AtomicU32::from_ptr(out).fetch_add(1, AcqRel) == 3 {
            *out.add(1) = (2..6).map(|slot| *out.add(slot)).sum();
        }
    }
}

// case: enum_payload
// gives: i if i % 3 == 0 else 7
#[unsafe(no_mangle)]
unsafe extern "gpu-kernel" fn enum_payload(out: *mut u32, input: *const u32, _: u32, _: u32) {
    // The payload of `None` is uninitialised, and is loaded and then dropped by a select.
    let mut options = [None; 4];
    if item() % 3 == 0 {
        (&raw mut options[item() % 4]).write_volatile(Some(*input.add(item())));
    }
    *out.add(item()) = (&raw const options[item() % 4]).read_volatile().unwrap_or(7);
}

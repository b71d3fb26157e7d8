//! The runtime, driven as a user would drive it. Expected values are computed on the host.
//!
//! Tests that use `on_each_gpu` run on a real card when `AQLRT_TEST_GPU` gives its index.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod borrowing;
mod checks;
mod copies;
mod faults;
mod isolation;
mod kernels;
mod memory;
mod model;
mod modules;
mod opening;
mod printing;
mod queues;
mod rig;
mod several;
mod soundness;
mod streams;
mod untracked;

//! The runtime, driven as a user would drive it. Expected values are computed on the host.
//!
//! With `AQLRT_TEST_GPU`, each test that can runs on real cards, and each says where it ran.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod borrowing;
mod caches;
mod cards;
mod checker;
mod checks;
mod copies;
mod crowds;
mod drivers;
mod faults;
mod foreign;
mod graphs;
mod heap;
mod interrupts;
mod isolation;
mod kernels;
mod memory;
mod model;
mod modules;
mod opening;
mod parts;
mod printing;
mod publishing;
mod queues;
mod recorder;
mod rig;
mod several;
mod signatures;
mod soundness;
mod streams;
mod timing;
mod together;
mod untracked;
mod virtual_memory;

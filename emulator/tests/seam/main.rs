//! Drives the emulator through the raw seam. Each rule that it enforces is broken here once.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod caches;
mod client;
mod cooperation;
mod dispatch;
mod events;
mod evictions;
mod faults;
mod garbage;
mod gem;
mod machine;
mod memory;
mod queue;
mod queue_creation;
mod reclaim;
mod rings;
mod rocr_path;
mod scratch;
mod sdma;
mod setup;
mod svm;
mod turns;
mod zeroes;

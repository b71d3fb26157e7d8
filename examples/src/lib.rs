//! What the example programs share.

use std::process::ExitCode;

use aqlrt::{Device, Result, System};

/// What an example returns.
pub type Outcome = std::result::Result<(), Box<dyn std::error::Error>>;

/// Runs an example, and prints its error as a sentence.
pub fn run(example: impl FnOnce() -> Outcome) -> ExitCode {
    match example() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// The machine's first GPU or, if it has no AMD GPU at all, a software one.
pub fn open_gpu() -> Result<Device> {
    open_gpus("gfx1100")?.device(0)
}

/// The machine or, if it has no AMD GPU at all, one with the listed software GPUs. A GPU that is there and
/// cannot be opened is an error.
#[cfg_attr(not(feature = "emulator"), allow(unused_variables))]
pub fn open_gpus(stand_ins: &str) -> Result<System> {
    match System::current().and_then(|system| system.device(0).map(|_| system)) {
        #[cfg(feature = "emulator")]
        Err(error) if error.is_no_gpu() => {
            eprintln!("no AMD GPU on this machine: using the software GPU ({stand_ins})");
            System::emulated(stand_ins)
        }
        result => result,
    }
}

/// The manual's Rust code is compiled as this item's examples.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/guide.md")]
struct Manual;

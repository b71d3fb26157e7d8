//! Runs a kernel written in Rust, and checks it with the same function compiled for the host.
#![allow(unsafe_code)]

#[path = "../kernels/collatz/steps.rs"]
mod steps;

use aqlrt::{Grid, Out};
use steps::{GROUP, steps};

const CODE: &[u8] = include_bytes!("../kernels/collatz.bundle");
const COUNT: u32 = 100_000;

fn main() -> std::process::ExitCode {
    aqlrt_examples::run(|| {
        let gpu = aqlrt_examples::open_gpu()?;
        let collatz = gpu.load(CODE)?.kernel("collatz")?.typed::<(Out<u32>, u32)>()?;
        let mut s = gpu.stream()?;
        let mut out = s.zeros::<u32>(COUNT as usize)?;
        // SAFETY: `out` has COUNT numbers, and groups have the size that the kernel expects.
        unsafe { s.launch(&collatz, Grid::covering(COUNT, GROUP)?, (&mut out, COUNT)) }?;
        let counts = s.download(&out)?;

        if let Some((start, got)) = (1..).zip(&counts).find(|&(start, &got)| got != steps(start)) {
            return Err(format!("{start} takes {} steps, not {got}", steps(start)).into());
        }
        let most = counts.iter().max().unwrap_or(&0);
        println!("Collatz sequences from 1 to {COUNT} take up to {most} steps, on {}: correct", gpu.target());
        Ok(())
    })
}

//! Adds on one GPU, hands the result to another, and adds again there.
#![allow(unsafe_code)]

use aqlrt::{Buffer, Device, Grid, In, Out, Result, Stream};

const N: u32 = 100_000;

/// Queues `x + x`.
fn double(gpu: &Device, stream: &mut Stream, x: &Buffer<f32>) -> Result<Buffer<f32>> {
    let module = gpu.load(include_bytes!("../kernels/vector_add.bundle"))?;
    let vadd = module.kernel("vadd")?.typed::<(In<f32>, In<f32>, Out<f32>, u32)>()?;
    let (mut sum, n) = (stream.zeros(x.len())?, x.len() as u32);
    // SAFETY: vadd reads and writes the first n elements of its buffers.
    unsafe { stream.launch(&vadd, Grid::covering(n, 256)?, (x, x, &mut sum, n)) }?;
    Ok(sum)
}

fn main() -> std::process::ExitCode {
    aqlrt_examples::run(|| {
        let system = aqlrt_examples::open_gpus("gfx1100,gfx942")?;
        let (first, second) = (system.device(0)?, system.device(1)?);
        let (mut here, mut there) = (first.stream()?, second.stream()?);

        let xs: Vec<f32> = (0..N).map(|i| i as f32).collect();
        let x = here.upload(&xs)?;
        let twice = double(&first, &mut here, &x)?;
        // The copy waits on the GPU for the first kernel, and goes through the host if there is no peer link.
        let mut moved = there.zeros(xs.len())?;
        there.copy(&twice, &mut moved)?;
        let four_times = double(&second, &mut there, &moved)?;

        assert!(there.download(&four_times)?.iter().zip(&xs).all(|(result, x)| *result == 4.0 * x));
        println!("doubled on {}, then on {}: correct", first.target(), second.target());
        Ok(())
    })
}

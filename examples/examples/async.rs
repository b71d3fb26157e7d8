//! Runs two GPU jobs as futures on one thread. Any executor will do.
#![allow(unsafe_code)]

use aqlrt::{Device, Grid, In, Out, Result};

async fn double(gpu: &Device, values: Vec<f32>) -> Result<Vec<f32>> {
    let module = gpu.load(include_bytes!("../kernels/vector_add.bundle"))?;
    let vadd = module.kernel("vadd")?.typed::<(In<f32>, In<f32>, Out<f32>, u32)>()?;
    let (mut stream, n) = (gpu.stream()?, values.len() as u32);
    let (x, mut sum) = (stream.upload(&values)?, gpu.register(values)?);
    // SAFETY: vadd reads and writes the first n elements of its buffers.
    let fence = unsafe { stream.launch(&vadd, Grid::covering(n, 256)?, (&x, &x, &mut sum, n)) }?;
    fence.await?;
    sum.into_vec()
}

fn main() -> std::process::ExitCode {
    aqlrt_examples::run(|| {
        let gpu = aqlrt_examples::open_gpu()?;
        let both =
            futures_lite::future::try_zip(double(&gpu, vec![1.0; 100_000]), double(&gpu, vec![21.0; 10]));
        let (long, short) = futures_lite::future::block_on(both)?;
        assert!(long == [2.0; 100_000] && short == [42.0; 10]);
        println!("awaited two jobs: correct");
        Ok(())
    })
}

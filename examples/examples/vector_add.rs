//! Adds two vectors of a million elements on the GPU, and checks the sum.
#![allow(unsafe_code)]

use aqlrt::{Grid, In, Out};

const CODE: &[u8] = include_bytes!("../kernels/vector_add.bundle");

fn main() -> std::process::ExitCode {
    aqlrt_examples::run(|| {
        let xs: Vec<f32> = (0..1_000_000).map(|i| i as f32).collect();
        let ys: Vec<f32> = xs.iter().map(|x| x.sqrt()).collect();

        let gpu = aqlrt_examples::open_gpu()?;
        let module = gpu.load(CODE)?;
        let vadd = module.kernel("vadd")?.typed::<(In<f32>, In<f32>, Out<f32>, u32)>()?;
        let mut s = gpu.stream()?;
        let (a, b) = (s.upload(&xs)?, s.upload(&ys)?);
        let mut c = s.zeros::<f32>(xs.len())?;
        let n = u32::try_from(xs.len())?;
        // SAFETY: vadd reads a[..n] and b[..n], writes c[..n], and touches nothing else.
        unsafe { s.launch(&vadd, Grid::covering(n, 256)?, (&a, &b, &mut c, n)) }?;
        let sum: Vec<f32> = s.download(&c)?;

        if let Some(i) = (0..sum.len()).find(|&i| sum[i] != xs[i] + ys[i]) {
            return Err(format!("element {i} is {}, not {}", sum[i], xs[i] + ys[i]).into());
        }
        println!("added {n} elements on {}: correct", gpu.target());
        Ok(())
    })
}

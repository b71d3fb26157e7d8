//! Doubles a long vector piece by piece. Uploads, kernels and downloads run on three streams and overlap; the
//! buffers that they share are all that orders them.
#![allow(unsafe_code)]

use aqlrt::{Grid, In, Out};

const PIECE: usize = 1 << 16;
const PIECES: usize = 16;

fn main() -> std::process::ExitCode {
    aqlrt_examples::run(|| {
        let gpu = aqlrt_examples::open_gpu()?;
        let module = gpu.load(include_bytes!("../kernels/vector_add.bundle"))?;
        let vadd = module.kernel("vadd")?.typed::<(In<f32>, In<f32>, Out<f32>, u32)>()?;
        let (mut up, mut run, mut down) = (gpu.copy_stream()?, gpu.stream()?, gpu.copy_stream()?);

        let input = gpu.register((0..PIECE * PIECES).map(|i| i as f32).collect())?;
        let mut output = gpu.pinned::<f32>(input.len())?;
        // Two sets of device buffers, so that one is filled while the other is in use.
        let mut sets = [(up.zeros(PIECE)?, down.zeros(PIECE)?), (up.zeros(PIECE)?, down.zeros(PIECE)?)];
        for piece in 0..PIECES {
            let (range, (x, doubled)) = (piece * PIECE..(piece + 1) * PIECE, &mut sets[piece % 2]);
            up.copy(&input.slice(range.clone())?, x)?;
            // SAFETY: vadd reads and writes the first PIECE elements of its buffers.
            unsafe {
                run.launch(&vadd, Grid::covering(PIECE, 256)?, (&*x, &*x, &mut *doubled, PIECE as u32))
            }?;
            down.copy(doubled, &mut output.slice_mut(range)?)?;
        }

        assert!(output.read()?.iter().zip(input.read()?).all(|(doubled, x)| *doubled == 2.0 * x));
        println!("doubled {} elements in {PIECES} pieces: correct", input.len());
        Ok(())
    })
}

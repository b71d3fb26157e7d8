//! Multiplies two matrices in tiles that a workgroup shares through LDS, and checks the product.
#![allow(unsafe_code)]

use aqlrt::{Grid, In, Out};

const CODE: &[u8] = include_bytes!("../kernels/matrix_multiply.bundle");
/// As in the kernel.
const TILE: u32 = 16;
const ROWS: u32 = 150;
const DEPTH: u32 = 200;
const COLUMNS: u32 = 130;

fn main() -> std::process::ExitCode {
    aqlrt_examples::run(|| {
        // Small whole numbers keep every sum exact, in any order.
        let left: Vec<f32> = (0..ROWS * DEPTH).map(|i| (i % 13) as f32 - 6.0).collect();
        let right: Vec<f32> = (0..DEPTH * COLUMNS).map(|i| (i % 7) as f32 - 2.0).collect();

        let gpu = aqlrt_examples::open_gpu()?;
        let kernel = gpu.load(CODE)?.kernel("multiply")?;
        let multiply = kernel.typed::<(In<f32>, In<f32>, Out<f32>, u32, u32, u32)>()?;
        let mut s = gpu.stream()?;
        let (a, b) = (s.upload(&left)?, s.upload(&right)?);
        let mut c = s.zeros::<f32>((ROWS * COLUMNS) as usize)?;
        let grid = Grid::covering([COLUMNS, ROWS], [TILE, TILE])?;
        // SAFETY: the buffers have the sizes given, groups are one tile, and the kernel checks its indices.
        unsafe { s.launch(&multiply, grid, (&a, &b, &mut c, ROWS, DEPTH, COLUMNS)) }?;

        for (i, got) in (0..).zip(s.download(&c)?) {
            let (row, column) = (i / COLUMNS, i % COLUMNS);
            let term = |k| left[(row * DEPTH + k) as usize] * right[(k * COLUMNS + column) as usize];
            let wanted: f32 = (0..DEPTH).map(term).sum();
            if got != wanted {
                return Err(format!("row {row}, column {column} is {got}, not {wanted}").into());
            }
        }
        println!("multiplied {ROWS} x {DEPTH} by {DEPTH} x {COLUMNS} on {}: correct", gpu.target());
        Ok(())
    })
}

//! Draws the Mandelbrot set, checks it, and saves it as `mandelbrot.png` or under the name given.
#![allow(unsafe_code)]

use std::fs::File;
use std::path::{Path, PathBuf};

use aqlrt::{Grid, Out};

const CODE: &[u8] = include_bytes!("../kernels/mandelbrot.bundle");
const WIDTH: u32 = 700;
const HEIGHT: u32 = 500;
/// The kernel's `struct View`: the top left point, and the distance between pixels.
const VIEW: [f32; 3] = [-2.4, 1.25, 0.005];

fn main() -> std::process::ExitCode {
    aqlrt_examples::run(|| {
        let path = PathBuf::from(std::env::args_os().nth(1).unwrap_or("mandelbrot.png".into()));
        let gpu = aqlrt_examples::open_gpu()?;
        let draw = gpu.load(CODE)?.kernel("mandelbrot")?.typed::<(Out<u8>, u32, u32, [f32; 3])>()?;
        let mut s = gpu.stream()?;
        let mut counts = s.zeros::<u8>((WIDTH * HEIGHT) as usize)?;
        let grid = Grid::covering([WIDTH, HEIGHT], [16, 16])?;
        // SAFETY: the kernel writes one byte for each pixel within the width and height.
        unsafe { s.launch(&draw, grid, (&mut counts, WIDTH, HEIGHT, VIEW)) }?;
        let counts = s.download(&counts)?;

        if let Some(i) = (0..WIDTH * HEIGHT).find(|&i| counts[i as usize] != escape(i % WIDTH, i / WIDTH)) {
            return Err(format!("pixel ({}, {}) differs from the host's", i % WIDTH, i / WIDTH).into());
        }
        save(&path, &counts).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        println!("drew {} on {}: correct", path.display(), gpu.target());
        Ok(())
    })
}

/// The kernel's arithmetic, which is built without fused operations so that the two agree exactly.
fn escape(column: u32, row: u32) -> u8 {
    let [left, top, step] = VIEW;
    let (real, imaginary) = (left + column as f32 * step, top - row as f32 * step);
    let next = |&(x, y): &(f32, f32)| Some((x * x - y * y + real, 2.0 * x * y + imaginary));
    std::iter::successors(Some((0.0, 0.0)), next).take(255).take_while(|(x, y)| x * x + y * y <= 4.0).count()
        as u8
}

fn save(path: &Path, counts: &[u8]) -> Result<(), png::EncodingError> {
    let colour =
        |count: u8| if count == 255 { [0; 3] } else { [4, 8, 20].map(|gain| count.saturating_mul(gain)) };
    let mut encoder = png::Encoder::new(File::create(path)?, WIDTH, HEIGHT);
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_palette((0..=255).flat_map(colour).collect::<Vec<_>>());
    let mut writer = encoder.write_header()?;
    writer.write_image_data(counts)?;
    writer.finish()
}

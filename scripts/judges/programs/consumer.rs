//! A program of someone who depends on aqlrt.

use aqlrt::{Device, Grid, In, Out};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let code = std::fs::read(std::env::args().nth(1).ok_or("name a code object")?)?;
    let gpu = Device::emulated("gfx1100")?;
    let vadd = gpu.load(&code)?.kernel("vadd")?.typed::<(In<f32>, In<f32>, Out<f32>, u32)>()?;
    let mut stream = gpu.stream()?;
    let (a, b) = (stream.upload(&[1.0, 2.0])?, stream.upload(&[10.0, 20.0])?);
    let mut sum = stream.zeros(2)?;
    // SAFETY: vadd touches the first two elements of each buffer.
    unsafe { stream.launch(&vadd, Grid::covering(2, 64)?, (&a, &b, &mut sum, 2)) }?;
    println!("{:?}", stream.download(&sum)?);
    Ok(())
}

#![deny(warnings)]

mod kernels {
    include!(concat!(env!("OUT_DIR"), "/kernels.rs"));
}

use aqlrt::{Device, Grid, Local, Null, half::f16};
use kernels::{Inner, Kernels, Options, Packed};

fn main() -> aqlrt::Result<()> {
    let gpu = Device::open(0)?;
    let (kernels, mut stream, one) = (Kernels::load(&gpu)?, gpu.stream()?, Grid::items(1, 1)?);
    let (five, small) = (stream.upload(&[5f32])?, stream.upload(&[f16::from_f32(0.5)])?);
    let (mut floats, mut ints) = (stream.zeros::<f32>(3)?, stream.upload(&[0, 7, 8])?);
    let (mut long, mut triple) = (stream.zeros::<i64>(1)?, stream.zeros::<[u32; 3]>(1)?);
    let inner = [Inner::default(), Inner { r#type: 100, self_: 1, ..Default::default() }];
    let options = Options::new(2, 10.0, inner, [0.0, 0.0, 0.0, 1000.0]);
    // SAFETY: each kernel touches one element of each buffer for each work-item.
    unsafe {
        stream.launch(&kernels.r#match, one, (&five, &mut floats.slice_mut(..1)?, 1))?;
        stream.launch(&kernels.self_, one, (options, Packed::new(0, 20000), &small, &mut floats.slice_mut(1..)?))?;
        stream.launch(&kernels.set_mut_f32, one, (&mut floats.slice_mut(2..)?,))?;
        stream.launch(&kernels.set_mut_i32, one, (&mut ints,))?;
        stream.launch(&kernels.reverse, Grid::items(3, 3)?, (&mut ints, Local(12)))?;
        stream.launch(&kernels.ops_fill_long_minus_3, one, (&mut long, Null))?;
        if let Some(module) = &kernels.module {
            stream.launch(module, one, (&mut triple,))?;
        }
    }
    println!("{:?} {:?}", stream.download(&floats)?, stream.download(&ints)?);
    println!("{:?} {:?}", stream.download(&long)?, stream.download(&triple)?);
    Ok(())
}

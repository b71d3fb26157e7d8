mod kernels {
    include!(concat!(env!("OUT_DIR"), "/rust.rs"));
}

fn main() -> aqlrt::Result<()> {
    let gpu = aqlrt::Device::open(0)?;
    let (kernels, mut stream) = (kernels::Kernels::load(&gpu)?, gpu.stream()?);
    let (lengths, mut sums) = (stream.upload(&[10u32, 2000])?, stream.zeros::<u64>(2)?);
    for index in [3, 10] {
        // SAFETY: it touches one element of each buffer for each work-item.
        unsafe { stream.launch(&kernels.squares, aqlrt::Grid::items(2, 2)?, (&lengths, &mut sums, 0u8, index)) }?;
        match stream.download(&sums) {
            Ok(sums) => println!("{sums:?}"),
            Err(error) => println!("{error}"),
        }
    }
    Ok(())
}

//! The step for linear images, whose layouts are known only from AMD's sources.

use anyhow::Context;
use aqlrt::kfd_sys::image::{ALIGNMENT, Format, Geometry, Image, Number, Select, has_images};
use aqlrt::{Grid, In, Out};

use super::bench::Bench;
use super::values::compare;
use super::{Checked, Verdict};

const WORDS: Format = Format {
    channels: &[32],
    number: Number::Uint,
    selects: [Select::X, Select::Zero, Select::Zero, Select::One],
};

pub fn layouts(bench: &Bench) -> Checked {
    let gfx = bench.gpu.properties().gfx;
    if !has_images(gfx) {
        return Ok(Verdict::NotApplicable("the GPU has no images"));
    }
    // The widths lie on either side of each alignment of rows.
    for width in [5, 33, 70] {
        let plane = Image::new(gfx, Geometry::Plane, WORDS, [width, 3, 1]);
        let layered = [(Geometry::Volume, 3), (Geometry::Planes, 3), (Geometry::Lines, 1)]
            .map(|(geometry, height)| Image::new(gfx, geometry, WORDS, [width, height, 4]));
        for image in [plane].into_iter().chain(plane.with_rows(gfx, 3 * ALIGNMENT)).chain(layered) {
            read(bench, image)?;
        }
    }
    Ok(Verdict::Passed)
}

/// Each word of the memory holds its own number, so a wrong texel tells where the GPU has looked.
fn read(bench: &Bench, image: Image) -> Checked {
    let (mut stream, [width, height, depth]) = (bench.gpu.stream()?, image.sizes);
    // A GPU that has wider rows than is thought still stays within this.
    let memory = stream.upload(&(0..image.bytes() as u32).collect::<Vec<_>>())?;
    let descriptor = image.descriptor(bench.gpu.properties().gfx, memory.address());
    let descriptor =
        stream.upload(&descriptor.context("the GPU does not support images of 32-bit texels")?)?;
    let (grid, mut texels) =
        (Grid::items(image.sizes, [width, 1, 1])?, stream.zeros((width * height * depth) as usize)?);
    // SAFETY: there is a word for each texel, and the image outlasts the download.
    unsafe {
        bench.launch::<(In<u32>, Out<u32>)>(&mut stream, "read_texels", grid, (&descriptor, &mut texels))
    }?;
    let [row, slice] = [image.row_bytes, image.slice_bytes()].map(|bytes| bytes as u32 / 4);
    let wanted = (0..depth)
        .flat_map(|z| (0..height).flat_map(move |y| (0..width).map(move |x| z * slice + y * row + x)));
    let what = format!("a {:?} of {:?} with rows of {row} words", image.geometry, image.sizes);
    compare(&what, &stream.download(&texels)?, wanted)
}

//! Copies to, from and between images. A linear image is only rows of bytes, so these are copies of rectangles.

use std::ops::Range;
use std::sync::Arc;

use aqlrt::hsa::{Condition, CopyEngine, Grain, Rows};
use aqlrt::kfd_sys::image::{Format, Geometry, Number};

use super::PlacedImage;
use super::format::{from_srgb, texel, to_srgb};
use crate::ffi::{Address, Handle, In, given, require};
use crate::memory::copy::{copy_now, hsa_dim3_t};
use crate::runtime::Runtime;
use crate::signal::{HSA_WAIT_STATE_BLOCKED, OwnSignal, wait_any};
use crate::status::{Result, Status};

/// The most that passes through the host at a time, unless one row has more.
const STAGED_BYTES: u64 = 16 << 20;

c_struct! {
    hsa_ext_image_region_t: 24 {
        0 offset: hsa_dim3_t,
        12 range: hsa_dim3_t,
    }
}

/// Planes of rows in memory. The rows are numbered through all the planes.
#[derive(Clone, Copy)]
struct Block {
    start: Address,
    row_pitch: u64,
    slice_pitch: u64,
    row_bytes: u64,
    rows_per_slice: u64,
    rows: u64,
}

impl Block {
    fn row(self, number: u64) -> Address {
        self.start
            + number / self.rows_per_slice * self.slice_pitch
            + number % self.rows_per_slice * self.row_pitch
    }

    /// A block of the same sizes in the program's memory. A pitch that is too small means no gap, as in ROCr.
    fn at(self, start: Address, row_pitch: u64, slice_pitch: u64) -> Result<Self> {
        let row_pitch = row_pitch.max(self.row_bytes);
        let slice_pitch = slice_pitch.max(given(row_pitch.checked_mul(self.rows_per_slice))?);
        let bytes = slice_pitch.checked_mul(self.rows / self.rows_per_slice);
        require(start != 0 && bytes.and_then(|bytes| start.checked_add(bytes)).is_some())?;
        Ok(Self { start, row_pitch, slice_pitch, ..self })
    }

    /// Cuts some rows at the ends of planes.
    fn runs(self, rows: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        (rows.start / self.rows_per_slice..rows.end.div_ceil(self.rows_per_slice)).map(move |slice| {
            rows.start.max(slice * self.rows_per_slice)..rows.end.min((slice + 1) * self.rows_per_slice)
        })
    }
}

/// Part of an image.
struct Region {
    image: Arc<PlacedImage>,
    block: Block,
}

impl Region {
    fn new(runtime: &Runtime, image: Handle, offset: hsa_dim3_t, range: hsa_dim3_t) -> Result<Self> {
        let image = runtime.images.images.get(image)?;
        let (layout, [width, height, depth]) = (image.layout, image.layout.sizes.map(|size| size.max(1)));
        // The layers of an array of lines count as its rows.
        let (sizes, row_pitch) = match layout.geometry {
            Geometry::Lines => ([width, depth, 1], layout.slice_bytes()),
            _ => ([width, height, depth], layout.row_bytes),
        };
        let [[x, y, z], range] = [offset, range].map(|each| [each.x, each.y, each.z].map(u64::from));
        if ![x + range[0], y + range[1], z + range[2]]
            .into_iter()
            .zip(sizes)
            .all(|(end, size)| end <= size.into())
        {
            return Err(Status::INVALID_ARGUMENT
                .because(format_args!("the region extends past its image, whose size is {sizes:?}")));
        }
        let block = Block {
            start: image.address + z * layout.slice_bytes() + y * row_pitch + x * layout.format.bytes(),
            row_pitch,
            slice_pitch: layout.slice_bytes(),
            row_bytes: range[0] * layout.format.bytes(),
            rows_per_slice: range[1].max(1),
            rows: if range[0] == 0 { 0 } else { range[1] * range[2] },
        };
        Ok(Self { image, block })
    }

    /// Copies on the image's GPU, and waits. The queue is this call's own, so no other copy holds it up.
    fn copy(&self, runtime: &Runtime, copies: impl Iterator<Item = Rows>) -> Result {
        let (device, done) = (runtime.gpu(self.image.agent)?.device()?, OwnSignal::new(runtime, 1)?);
        let queue = device.copy_queue(CopyEngine::Kernels)?;
        // SAFETY: the program vouches for the images, and the queue is dropped before the signal or staging memory.
        unsafe { queue.copy(copies, &[], done.0, false) }?;
        while wait_any(&[(done.0, Condition::Equal(0))], 100_000_000, HSA_WAIT_STATE_BLOCKED).is_none() {
            device.status()?;
        }
        Ok(())
    }

    /// Takes the rows through host memory, where `visit` gets each with its number: before it goes to the image if
    /// this `writes`, and else after it has come from there.
    fn each_row(
        &self,
        runtime: &Runtime,
        writes: bool,
        mut visit: impl FnMut(u64, &mut [u8]) -> Result,
    ) -> Result {
        let Block { row_bytes, row_pitch, rows, .. } = self.block;
        if rows == 0 {
            return Ok(());
        }
        let batch = (STAGED_BYTES / row_bytes).clamp(1, rows);
        let mut staging =
            runtime.host_heap(&runtime.agents[0], Grain::Uncached, true)?.allocate(batch * row_bytes)?;
        for first in (0..rows).step_by(batch as usize) {
            let (numbers, base) = (first..rows.min(first + batch), staging.address());
            let copies = self.block.runs(numbers.clone()).map(|run| {
                let (ours, theirs) = (
                    (base + (run.start - first) * row_bytes, row_bytes),
                    (self.block.row(run.start), row_pitch),
                );
                let ((destination, destination_pitch), (source, source_pitch)) =
                    if writes { (theirs, ours) } else { (ours, theirs) };
                Rows {
                    destination,
                    source,
                    bytes: row_bytes,
                    count: run.end - run.start,
                    destination_pitch,
                    source_pitch,
                }
            });
            let mut visit_all = || {
                let staged = staging.bytes_mut()?.chunks_exact_mut(row_bytes as usize);
                numbers.clone().zip(staged).try_for_each(|(number, row)| visit(number, row))
            };
            if writes {
                visit_all().and_then(|()| self.copy(runtime, copies))?;
            } else {
                self.copy(runtime, copies).and_then(|()| visit_all())?;
            }
        }
        Ok(())
    }
}

/// Copies between images of bytes, of which one has sRGB's gamma.
fn convert(runtime: &Runtime, to: &Region, from: &Region, change: fn(f64) -> f64) -> Result {
    let table: [u8; 256] = std::array::from_fn(|byte| (change(byte as f64 / 255.0) * 255.0).round() as u8);
    let mut rows = Vec::new();
    from.each_row(runtime, false, |_, row| {
        rows.extend(
            row.iter()
                .enumerate()
                .map(|(at, &byte)| if at % 4 == 3 { byte } else { table[usize::from(byte)] }),
        );
        Ok(())
    })?;
    to.each_row(runtime, true, |number, row| {
        row.copy_from_slice(&rows[number as usize * row.len()..][..row.len()]);
        Ok(())
    })
}

fn region(
    runtime: &Runtime,
    agent: Handle,
    image: Handle,
    region: In<hsa_ext_image_region_t>,
) -> Result<Region> {
    let region = runtime.agent(agent).and(region.get())?;
    Region::new(runtime, image, region.offset, region.range)
}

api!(
    fn hsa_ext_image_import(
        runtime: &Runtime,
        agent: Handle,
        source: Address,
        row_pitch: u64,
        slice_pitch: u64,
        image: Handle,
        part: In<hsa_ext_image_region_t>,
    ) -> Result {
        let to = region(runtime, agent, image, part)?;
        let from = to.block.at(source, row_pitch, slice_pitch)?;
        to.each_row(runtime, true, |number, row| {
            copy_now(runtime, row.as_mut_ptr() as Address, from.row(number), from.row_bytes)
        })
    }

    fn hsa_ext_image_export(
        runtime: &Runtime,
        agent: Handle,
        image: Handle,
        destination: Address,
        row_pitch: u64,
        slice_pitch: u64,
        part: In<hsa_ext_image_region_t>,
    ) -> Result {
        let from = region(runtime, agent, image, part)?;
        let to = from.block.at(destination, row_pitch, slice_pitch)?;
        from.each_row(runtime, false, |number, row| {
            copy_now(runtime, to.row(number), row.as_ptr() as Address, to.row_bytes)
        })
    }

    fn hsa_ext_image_clear(
        runtime: &Runtime,
        agent: Handle,
        image: Handle,
        colour: In<u32>,
        part: In<hsa_ext_image_region_t>,
    ) -> Result {
        let to = region(runtime, agent, image, part)?;
        let texel = texel(to.image.layout.format, colour.array(to.image.format.components())?);
        to.each_row(runtime, true, |_, row| {
            row.chunks_exact_mut(texel.len()).for_each(|each| each.copy_from_slice(&texel));
            Ok(())
        })
    }

    fn hsa_ext_image_copy(
        runtime: &Runtime,
        agent: Handle,
        source: Handle,
        source_offset: In<hsa_dim3_t>,
        destination: Handle,
        destination_offset: In<hsa_dim3_t>,
        range: In<hsa_dim3_t>,
    ) -> Result {
        let range = runtime.agent(agent).and(range.get())?;
        let from = Region::new(runtime, source, source_offset.get()?, range)?;
        let to = Region::new(runtime, destination, destination_offset.get()?, range)?;
        require(from.image.agent == to.image.agent)?;
        let [old, new] = [&from, &to].map(|region| region.image.layout.format);
        require(old == Format { number: old.number, ..new })?;
        match (old.number, new.number) {
            (Number::Srgb, Number::Unorm) => return convert(runtime, &to, &from, from_srgb),
            (Number::Unorm, Number::Srgb) => return convert(runtime, &to, &from, to_srgb),
            (old, new) => require(old == new)?,
        }
        let copies = from.block.runs(0..from.block.rows).map(|run| Rows {
            destination: to.block.row(run.start),
            source: from.block.row(run.start),
            bytes: from.block.row_bytes,
            count: run.end - run.start,
            destination_pitch: to.block.row_pitch,
            source_pitch: from.block.row_pitch,
        });
        if from.block.rows == 0 { Ok(()) } else { to.copy(runtime, copies) }
    }
);

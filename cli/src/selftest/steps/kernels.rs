//! Steps for what a kernel can use.

use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use aqlrt::{Grid, In, Local, Out, QueueOptions, Stream};

use super::bench::Bench;
use super::values::{compare, pattern};
use super::{Checked, Verdict};

/// Adds two vectors in whole workgroups.
pub fn add(bench: &Bench, stream: &mut Stream, groups: u32) -> Checked {
    let (grid, count) = (Grid::groups(groups, 256)?, groups * 256);
    let (a, b) = (stream.upload(&pattern(count, 1))?, stream.upload(&pattern(count, 2))?);
    let mut sum = stream.zeros::<u32>(count as usize)?;
    // SAFETY: each buffer has an element for each work-item.
    unsafe { bench.launch::<(In<u32>, In<u32>, Out<u32>)>(stream, "add", grid, (&a, &b, &mut sum)) }?;
    let wanted = pattern(count, 1).into_iter().zip(pattern(count, 2)).map(|(a, b)| a.wrapping_add(b));
    compare("the sum", &stream.download(&sum)?, wanted)
}

pub fn launch(bench: &Bench) -> Checked {
    add(bench, &mut bench.gpu.stream()?, 400)
}

pub fn hidden_arguments(bench: &Bench) -> Checked {
    locate(bench, [12, 1, 1], [4, 1, 1])?;
    locate(bench, [12, 6, 4], [4, 3, 2])
}

/// No other step has a workgroup that the grid's edge cuts short.
pub fn partial_groups(bench: &Bench) -> Checked {
    locate(bench, [10, 1, 1], [4, 1, 1])?;
    locate(bench, [10, 7, 3], [4, 3, 2])
}

fn locate(bench: &Bench, items: [u32; 3], group: [u32; 3]) -> Checked {
    let offset = [100, 200, 300];
    let mut wanted = Vec::new();
    for linear in 0..items.iter().product::<u32>() {
        let id = [linear % items[0], linear / items[0] % items[1], linear / items[0] / items[1]];
        let axes = [0, 1, 2];
        wanted.extend(axes.map(|axis| offset[axis] + id[axis]));
        wanted.extend(axes.map(|axis| group[axis].min(items[axis] - id[axis] / group[axis] * group[axis])));
        wanted.extend(axes.map(|axis| items[axis].div_ceil(group[axis])));
        wanted.extend([3, items[0]]);
    }
    // Work-items past the edge of the grid would write here, if they ran.
    wanted.resize(2 * wanted.len(), 0);
    let mut stream = bench.gpu.stream()?;
    let mut places = stream.zeros::<u32>(wanted.len())?;
    let grid = Grid::items(items, group)?.offset(offset);
    // SAFETY: there are 11 words for each work-item.
    unsafe { bench.launch::<(Out<u32>,)>(&mut stream, "locate", grid, (&mut places,)) }?;
    compare(
        &format!("the work-items' view of a grid of {items:?} in groups of {group:?}"),
        &stream.download(&places)?,
        wanted,
    )
}

pub fn lds(bench: &Bench) -> Checked {
    let (mut stream, values) = (bench.gpu.stream()?, pattern(256 * 64, 1));
    let (input, mut output) = (stream.upload(&values)?, stream.zeros::<u32>(values.len())?);
    let (grid, arguments) = (Grid::groups(64, 256)?, (&input, &mut output, Local(256 * 4)));
    // SAFETY: the buffers and the LDS have a word for each work-item.
    unsafe { bench.launch::<(In<u32>, Out<u32>, Local)>(&mut stream, "reverse_and_sum", grid, arguments) }?;
    let wanted = values.chunks(256).flat_map(|group| {
        let sum = group.iter().fold(0u32, |sum, &value| sum.wrapping_add(value));
        group.iter().rev().map(move |value| value.wrapping_add(sum))
    });
    compare("what went through LDS", &stream.download(&output)?, wanted)
}

pub fn atomics(bench: &Bench) -> Checked {
    let mut stream = bench.gpu.stream()?;
    let mut total = stream.zeros::<u32>(1)?;
    // SAFETY: the kernel touches one word.
    unsafe { bench.launch::<(Out<u32>,)>(&mut stream, "count", Grid::items(51_200, 256)?, (&mut total,)) }?;
    compare("the total", &stream.download(&total)?, [(0..51_200).sum()])
}

pub fn scratch(bench: &Bench) -> Checked {
    const ITEMS: u32 = 8192;
    let mut stream = bench.gpu.stream()?;
    let mut output = stream.zeros::<u32>(ITEMS as usize)?;
    for words in [16, 200, 16] {
        let name = format!("spill_{words}");
        // SAFETY: the buffer has a word for each work-item.
        unsafe { bench.launch::<(Out<u32>,)>(&mut stream, &name, Grid::items(ITEMS, 64)?, (&mut output,)) }?;
        compare(&name, &stream.download(&output)?, (0..ITEMS).map(|item| item * words + item % words))?;
    }
    Ok(Verdict::Passed)
}

pub fn time_stamps(bench: &Bench) -> Checked {
    let start = Instant::now();
    let mut stream = bench.gpu.stream_with(&QueueOptions::default().profiling())?;
    add(bench, &mut stream, 40)?;
    let (spans, elapsed) = (stream.take_spans()?, start.elapsed());
    let Some(span) = spans.iter().find(|span| span.name == "add") else {
        bail!("the launch has no time stamps")
    };
    let time = Duration::from_nanos(span.end.saturating_sub(span.start));
    ensure!(
        !time.is_zero() && time < elapsed,
        "a launch that finished within {elapsed:?} has time stamps from {} to {} ns",
        span.start,
        span.end
    );
    Ok(Verdict::PassedWith(format!("a launch ran for {time:?}")))
}

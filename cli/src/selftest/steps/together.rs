//! Steps for what workgroups, or the host and a GPU have in common.

use aqlrt::{Grid, In, Out};

use super::bench::{Bench, kernel};
use super::values::{compare, pattern};
use super::{Checked, Verdict};

const GROUP: u32 = 64;
const ROUNDS: u32 = 3;

pub fn cooperative(bench: &Bench) -> Checked {
    if !bench.gpu.properties().has_gws {
        return Ok(Verdict::NotApplicable("the driver offers no cooperative launches on this GPU"));
    }
    let (rotate, mut stream) = (kernel::<(Out<u32>, u32)>(&bench.gpu, "rotate_groups")?, bench.gpu.stream()?);
    // The second grid is as large as the GPU is thought to hold, and hangs if that is too many.
    let grid = |groups| Grid::groups(groups, GROUP).map(|grid| grid.lds(16 << 10).cooperative());
    for groups in [2, rotate.resident_groups(grid(1)?)] {
        let first = pattern(groups * GROUP, 1);
        let mut values = stream.upload(&first)?;
        // SAFETY: there is a value for each work-item.
        unsafe { stream.launch(&rotate, grid(groups)?, (&mut values, ROUNDS)) }?;
        let wanted = first.iter().cycle().skip((ROUNDS * GROUP) as usize).take(first.len());
        compare("the rotation", &stream.download(&values)?, wanted.map(|value| value.wrapping_add(ROUNDS)))?;
    }
    Ok(Verdict::Passed)
}

/// The pages go to the GPU and back in each round, by request or because the other side touches them.
pub fn managed(bench: &Bench) -> Checked {
    const COUNT: u32 = 1 << 14;
    if !bench.gpu.uses_svm()? {
        return Ok(Verdict::NotApplicable("the driver has no shared virtual memory, or HSA_USE_SVM is 0"));
    }
    let (mut stream, grid) = (bench.gpu.stream()?, Grid::items(COUNT, GROUP)?);
    let (mut addend, mut sum) =
        (bench.gpu.managed::<u32>(COUNT as usize)?, bench.gpu.managed::<u32>(COUNT as usize)?);
    for round in 0..4 {
        addend.write()?.copy_from_slice(&pattern(COUNT, round));
        if round % 2 == 1 {
            addend.move_to(Some(&bench.gpu)).and(sum.move_to(Some(&bench.gpu)))?;
        }
        // SAFETY: each buffer has an element for each work-item.
        unsafe {
            bench.launch::<(In<u32>, In<u32>, Out<u32>)>(
                &mut stream,
                "add",
                grid,
                (&addend, &addend, &mut sum),
            )
        }?;
        compare("the sum", sum.read()?, pattern(COUNT, round).into_iter().map(|each| each.wrapping_mul(2)))?;
    }
    Ok(Verdict::Passed)
}

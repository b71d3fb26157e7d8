//! Wave-instructions a second on one core. `scripts/bench-emulator` sets the same kernels beside the host.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/shader/gpu.rs"]
mod gpu;

use std::time::{Duration, Instant};

use aqlrt_shader::{Error, Launch, Progress, Workgroup};
use gpu::Gpu;

const GROUP: u32 = 256;
const GROUPS: u32 = 16;
const ROUNDS: u32 = 2000;
const REPEATS: usize = 9;

/// The time of one grid, and its number of wave-instructions.
fn run(gpu: &Gpu, launch: &Launch, group: &mut Workgroup) -> Result<(Duration, u64), Error> {
    let (start, mut instructions) = (Instant::now(), 0);
    for id in 0..GROUPS {
        group.start(launch, [id, 0, 0], 0);
        assert_eq!(group.run(launch, gpu, &gpu.cache, u64::MAX)?, Progress::Finished);
        instructions += group.instructions();
    }
    Ok((start.elapsed(), instructions))
}

fn main() -> Result<(), Error> {
    for kernel in ["multiply_add", "hash", "mandelbrot", "gravity"] {
        for target in ["gfx942", "gfx1032", "gfx1100"] {
            let mut gpu = Gpu::load(target, include_bytes!("kernels/speed.bundle"));
            let data = gpu.map(&[ROUNDS; (1 + GROUP * GROUPS) as usize]);
            let mut dispatch = gpu.dispatch(kernel, GROUP, data);
            dispatch.grid_size[0] *= GROUPS;
            let (launch, mut group) = (Launch::new(dispatch, &gpu)?, Workgroup::default());
            let mut runs =
                (0..REPEATS).map(|_| run(&gpu, &launch, &mut group)).collect::<Result<Vec<_>, _>>()?;
            runs.sort();
            let (time, instructions) = runs[REPEATS / 2];
            let millions = instructions as f64 / time.as_secs_f64() / 1e6;
            println!("{kernel:14}{target:9}{millions:5.0} million wave-instructions a second");
        }
    }
    Ok(())
}

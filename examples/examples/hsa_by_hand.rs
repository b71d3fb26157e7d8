//! Vector add at HSA's own level: raw memory, a packet, a queue and a signal, with nothing tracked.
#![allow(unsafe_code)]

use aqlrt::Grid;
use aqlrt::bytemuck::cast_slice_mut;
use aqlrt::hsa::Condition;

const N: usize = 1000;

fn main() -> std::process::ExitCode {
    aqlrt_examples::run(|| {
        let gpu = aqlrt_examples::open_gpu()?;
        let vadd = gpu.load(include_bytes!("../kernels/vector_add.bundle"))?.kernel("vadd")?;
        let (queue, done) = (gpu.queue(64)?, gpu.signal(1)?);
        let (mut data, mut kernargs) = (gpu.host_memory(3 * 4 * N as u64)?, gpu.host_memory(4096)?);

        // The two inputs and the sum lie end to end.
        let inputs: &mut [f32] = &mut cast_slice_mut(data.bytes_mut()?)[..2 * N];
        inputs.iter_mut().enumerate().for_each(|(i, input)| *input = i as f32);
        let mut args = vadd.args();
        for index in 0..3 {
            args.address(index, data.address() + (index * 4 * N) as u64)?;
        }
        args.value(3, N as u32)?;

        let packet = queue.prepare(&vadd, Grid::covering(N, 64)?, &args, &mut kernargs, 0)?;
        // SAFETY: vadd stays within `data`, which the host leaves alone until the signal is 0. The kernel, the
        // kernargs and the signal live that long too.
        unsafe { queue.submit(packet, Some(&done)) }?;
        done.wait(Condition::Equal(0), None)?;

        let sum: &[f32] = &cast_slice_mut(data.bytes_mut()?)[2 * N..3 * N];
        assert!(sum.iter().enumerate().all(|(i, sum)| *sum == (2 * i + N) as f32));
        println!("dispatched packet {} by hand: correct", queue.write_index()? - 1);
        Ok(())
    })
}

//! Memory that is shared with another library, for which a queue of the HSA level stands in.

use std::sync::Arc;

use aqlrt::hsa::{Condition, Scope};
use aqlrt::*;

use crate::rig::*;

/// Runs `step` as another library would, with no fence wider than the GPU before it.
fn step_elsewhere(gpu: &Device, input: *const f32, output: *mut f32) {
    let (step, queue, done) =
        (gpu.load(TESTS).unwrap().kernel("step").unwrap(), gpu.queue(64).unwrap(), gpu.signal(1).unwrap());
    let (mut args, mut kernargs) = (step.args(), gpu.host_memory(4096).unwrap());
    args.address(0, input as u64).and(args.address(1, output as u64)).and(args.value(2, 1u32)).unwrap();
    let packet = queue.prepare(&step, Grid::items(64, 64).unwrap(), &args, &mut kernargs, 0).unwrap();
    unsafe { queue.submit(packet.fences(Scope::Agent, Scope::System), Some(&done)) }.unwrap();
    done.wait(Condition::Equal(0), None).unwrap();
}

#[test]
fn a_lent_buffer_is_up_to_date_for_both_sides() {
    for target in ["gfx906", "gfx942", "gfx1201"] {
        on_any_gpu(target, |gpu, _| {
            let step = kernel::<(In<f32>, Out<f32>, u32)>(gpu, "step");
            let (mut run, mut dma) = (gpu.stream().unwrap(), gpu.copy_stream().unwrap());
            let [mut input, mut middle, mut output] = [0; 3].map(|_| run.zeros::<f32>(64).unwrap());
            for value in [8.0, 16.0, 32.0] {
                dma.fill(&mut input, value).unwrap();
                step_elsewhere(gpu, input.lend().unwrap(), middle.lend_mut().unwrap());
                unsafe { run.launch(&step, Grid::items(64, 64).unwrap(), (&middle, &mut output, 0)) }
                    .unwrap();
                assert_eq!(dma.download(&output).unwrap(), [(value / 2.0 + 1.0) / 2.0; 64]);
            }
        });
    }
}

#[test]
fn adopted_memory_keeps_its_owner_until_its_last_use() {
    on_any_gpu("gfx1100", |gpu, _| {
        let (gate, mut stream) = (Gate::new(gpu), gpu.stream().unwrap());
        let memory = Arc::new(gpu.device_memory(4096).unwrap());
        let mut buffer =
            unsafe { gpu.adopt((memory.address() + 64) as *mut u32, 4, Arc::clone(&memory)) }.unwrap();
        stream.fill(&mut buffer, 6).unwrap();
        let held = gate.stall(&mut stream, &mut buffer);
        drop(buffer);
        std::thread::sleep(MOMENT);
        assert_eq!(Arc::strong_count(&memory), 2);
        gate.open();
        held.wait().unwrap();
        eventually("the owner is dropped", || Arc::strong_count(&memory) == 1);
        let mut words = [0u32; 2];
        unsafe { gpu.read_raw(bytemuck::cast_slice_mut(&mut words), memory.address() + 64) }.unwrap();
        assert_eq!(words, [7, 6]);
    });
}

#[test]
fn only_this_gpus_memory_is_adopted() {
    on_any("gfx1100,gfx1100", false, |gpus, _| {
        let (memory, mut local) = (gpus[0].device_memory(4096).unwrap(), [0u32]);
        let start = memory.address() as *mut u32;
        assert_says(
            unsafe { gpus[0].adopt(local.as_mut_ptr(), 1, ()) },
            "is not GPU memory that this runtime has allocated",
        );
        assert_says(unsafe { gpus[0].adopt(start, 1025, ()) }, "4100 bytes do not fit");
        assert_says(unsafe { gpus[0].adopt(start.byte_add(2), 1, ()) }, "is not aligned for u32");
        assert_says(unsafe { gpus[1].adopt(start, 1, ()) }, "is in the memory of GPU 0");

        let (mut adopted, mut far) =
            (unsafe { gpus[0].adopt(start, 2, memory) }.unwrap(), gpus[1].stream().unwrap());
        let source = far.upload(&[3, 4]).unwrap();
        far.copy(&source, &mut adopted).unwrap();
        assert_eq!(far.download(&adopted).unwrap(), [3, 4]);
    });
}

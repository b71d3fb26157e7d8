//! Cooperative launches, managed memory and signals that processes share.

use aqlrt::hsa::{Condition, Packet, Wake};
use aqlrt::kfd_sys::ioctl::{KFD_IOCTL_SVM_ATTR_PREFERRED_LOC, KFD_IOCTL_SVM_ATTR_PREFETCH_LOC};
use aqlrt::*;

use crate::rig::*;

const TOGETHER: &[u8] = include_bytes!("../kernels/together.bundle");
type Rotate = TypedKernel<(Out<u32>, u32, u32)>;

fn rotator(gpu: &Device, name: &str) -> Rotate {
    gpu.load(TOGETHER).unwrap().kernel(name).unwrap().typed().unwrap()
}

fn groups(count: u32) -> Grid {
    Grid::groups(count, 64).unwrap().cooperative()
}

fn tens(count: u32) -> Vec<u32> {
    (0..count).map(|item| 10 * item).collect()
}

fn rotated(count: u32, rounds: u32) -> Vec<u32> {
    (0..count).map(|item| (item + 64 * rounds) % count * 10 + rounds).collect()
}

fn rotate_twice(stream: &mut Stream, rotate: &Rotate, grid: Grid, count: u32) {
    let mut values = stream.upload(&tens(count)).unwrap();
    for rounds in [2, 1] {
        unsafe { stream.launch(rotate, grid, (&mut values, count, rounds)) }.unwrap();
    }
    assert_eq!(stream.download(&values).unwrap(), rotated(count, 3));
}

#[test]
fn workgroups_of_a_cooperative_launch_wait_for_each_other() {
    on_each_gpu(|gpu| {
        let mut stream = gpu.stream().unwrap();
        for name in ["rotate", "rotate_in_scratch"] {
            rotate_twice(&mut stream, &rotator(gpu, name), groups(9), 9 * 64);
        }
    });
}

#[test]
fn the_largest_resident_grid_runs_and_a_larger_one_is_refused_with_the_numbers() {
    // One workgroup's LDS fills a compute unit of gfx90a, or as HIP counts a pair of gfx1032's.
    for (target, units_per_group) in [("gfx90a", 1), ("gfx1032", 2)] {
        on_any_gpu(target, |gpu, machine| {
            let (rotate, mut stream) = (rotator(gpu, "rotate"), gpu.stream().unwrap());
            let most = rotate.resident_groups(groups(1).lds(40_000));
            assert!(machine.is_none() || most == gpu.properties().compute_units / units_per_group);
            rotate_twice(&mut stream, &rotate, groups(most).lds(40_000), most * 64);

            let mut values = stream.zeros::<u32>(1).unwrap();
            let refused =
                unsafe { stream.launch(&rotate, groups(most + 1).lds(40_000), (&mut values, 1, 0)) };
            assert_says(refused, &format!("has {} workgroups, and the GPU holds {most} at once", most + 1));
            rotate_twice(&mut stream, &rotate, groups(2), 128);
        });
    }
}

#[test]
fn threads_take_turns_at_the_one_cooperative_queue() {
    for target in ["gfx1032", "gfx1201"] {
        on_any_gpu(target, |gpu, _| {
            let rotate = rotator(gpu, "rotate");
            std::thread::scope(|scope| {
                for count in 1..=10 {
                    let rotate = &rotate;
                    scope.spawn(move || {
                        rotate_twice(&mut gpu.stream().unwrap(), rotate, groups(count), 64 * count)
                    });
                }
            });
        });
    }
}

#[test]
fn a_cooperative_launch_that_waits_or_traps_holds_up_only_its_own_stream() {
    on_expendable_gpu("gfx1032", |gpu, _| {
        let (rotate, gate) = (rotator(gpu, "rotate"), Gate::new(gpu));
        let (mut held, mut free) = (gpu.stream().unwrap(), gpu.stream().unwrap());
        let mut out = held.zeros::<u32>(64).unwrap();
        gate.stall(&mut held, &mut out);
        let give_up = rotate.module().kernel("give_up").unwrap();
        let trapped = unsafe { held.launch_dyn(&give_up, groups(1), &give_up.args()) }.unwrap();
        rotate_twice(&mut free, &rotate, groups(3), 192);
        assert!(!trapped.is_done().unwrap());
        gate.open();
        assert_eq!(fault(trapped.wait()).kind, FaultKind::Trap);
        rotate_twice(&mut free, &rotate, groups(3), 192);
    });
}

#[test]
fn what_cannot_be_cooperative_is_refused() {
    on_gpu("gfx1100", |gpu, _| {
        let (rotate, mut stream) = (rotator(gpu, "rotate"), gpu.stream().unwrap());
        let mut values = stream.zeros::<u32>(64).unwrap();
        let mut launch = |stream: &mut Stream, grid| {
            unsafe { stream.launch(&rotate, grid, (&mut values, 64, 1)) }.map(drop)
        };
        assert_says(launch(&mut stream, Grid::groups(1, 64).unwrap()), "give it a cooperative launch");
        let mut narrow = gpu.stream_with(&QueueOptions::default().compute_units(0..4)).unwrap();
        assert_says(launch(&mut narrow, groups(1)), "every compute unit");
        assert_says(Graph::new().push(&rotate, groups(1), rotate.args()), "not in a graph");

        launch(&mut stream, groups(1)).unwrap();
        stream.synchronize().unwrap();
        let queue = gpu.cooperative_queue(64).unwrap();
        assert_says(gpu.cooperative_queue(64), "already has a cooperative queue");
        assert_says(launch(&mut stream, groups(1)), "an HSA queue is using");
        drop(queue);
        launch(&mut stream, groups(1)).unwrap();
        stream.synchronize().unwrap();
    });
    on_gpu("gfx1010", |gpu, _| assert_says(gpu.cooperative_queue(64), "no cooperative launches"));
}

#[test]
fn managed_memory_serves_the_host_and_every_gpu() {
    for xnack in [false, true] {
        let mut settings = Settings::default();
        settings.xnack = Some(xnack);
        on_built(
            aqlrt_emulator::Machine::new("gfx942,gfx90a,rocr-path").unwrap(),
            settings,
            |system, machine| {
                let first = system.device(0).unwrap();
                let mut values = first.managed::<u32>(640).unwrap();
                assert_eq!(values.read().unwrap(), [0; 640]);
                values.write().unwrap().copy_from_slice(&tens(640));
                let second = system.device(1).unwrap();
                for gpu in [&first, &second] {
                    let (rotate, mut stream) = (rotator(gpu, "rotate"), gpu.stream().unwrap());
                    unsafe { stream.launch(&rotate, groups(10), (&mut values, 640, 1)) }.unwrap();
                }
                assert_eq!(values.read().unwrap(), rotated(640, 2));
                assert_eq!(machine.counters().served_faults > 0, xnack);

                values.move_to(Some(&second)).unwrap();
                values.prefer(None).unwrap();
                let questions = [[KFD_IOCTL_SVM_ATTR_PREFETCH_LOC, 0], [KFD_IOCTL_SVM_ATTR_PREFERRED_LOC, 0]];
                let places = first.page_attributes(values.address(), 4096, &questions).unwrap();
                assert_eq!([places[0][1], places[1][1]], [system.topology().nodes[2].gpu_id.unwrap(), 0]);

                let (mut stream, mut back) = (first.copy_stream().unwrap(), values.split_off(320).unwrap());
                stream.copy(&values, &mut back).unwrap();
                assert_eq!(back.read().unwrap(), &rotated(640, 2)[..320]);
                first.managed::<u8>(0).unwrap().move_to(None).unwrap();
                assert_says(first.managed::<u8>(usize::MAX), "memory");
            },
        );
    }
    on_gpu("gfx1100,no-svm", |gpu, _| assert_says(gpu.managed::<u8>(1), "`Device::pinned`"));
}

#[test]
fn a_shared_signal_is_one_under_each_handle_and_outlives_its_maker() {
    on_any_gpu("gfx1201", |gpu, _| {
        let (signals, queue) = (gpu.signals().unwrap(), gpu.queue(64).unwrap());
        let mut handles = std::collections::HashSet::new();
        for value in 1..20 {
            let made = signals.create_shared(value).unwrap();
            let imported = unsafe { signals.import(signals.export(made.handle()).unwrap()) }.unwrap();
            handles.extend([made.handle(), imported.handle()]);
            assert_eq!(imported.load(), value);
            made.store(1);
            assert!(unsafe { signals.destroy(made.handle()) } && signals.get(made.handle()).is_none());

            let mut words = Packet::barrier_and(&[]).unwrap().into_raw();
            words[7] = imported.handle();
            unsafe { queue.submit(Packet::from_raw(words), None) }.unwrap();
            let met = signals.wait_any(&[(imported, Condition::Equal(0))], Some(PATIENCE), Wake::Announced);
            assert_eq!(met.unwrap(), Some((0, 0)));
            queue.synchronize().unwrap();
            assert!(unsafe { signals.destroy(imported.handle()) });
        }
        assert_eq!(handles.len(), 2, "addresses are used again");

        let plain = signals.create(0, Wake::Polled).unwrap();
        assert_says(signals.export(plain.handle()), "`create_shared`");
        assert_says(
            unsafe { signals.import(gpu.device_memory(4096).unwrap().export().unwrap()) },
            "does not contain a shared signal",
        );
    });
}

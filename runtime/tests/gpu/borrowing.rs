//! Streams borrow hardware queues, so there can be far more of them than queues.

use aqlrt::software::Machine;
use aqlrt::*;

use crate::rig::*;

#[test]
fn ten_thousand_streams_work_and_hold_no_queue_while_idle() {
    on_any_gpu("gfx1201", |gpu, machine| {
        let (set, mut results) = (kernel::<(Out<u32>, u64, u32)>(gpu, "set"), gpu.pinned(10_000).unwrap());
        let mut streams: Vec<_> = (0..10_000).map(|_| gpu.stream().unwrap()).collect();
        for (index, stream) in (0..).zip(&mut streams) {
            unsafe { stream.launch(&set, one(), (&mut results, u64::from(index), index)) }.unwrap();
        }
        assert!(results.read().unwrap().iter().copied().eq(0..10_000));
        machine.inspect(|machine| assert!(machine.counters().peak_compute_queues <= 4));
        gpu.trim().unwrap();
        machine.inspect(|machine| assert_eq!(machine.counters().live_queues, 0));
        streams.into_iter().for_each(|stream| stream.close().unwrap());
    });
}

#[test]
fn a_pipeline_stays_within_the_queues_that_run_at_once() {
    const STAGES: usize = 40;
    for (target, hardware_queues) in [("gfx1201", 4), ("gfx1100", 8), ("gfx942", 24)] {
        on_any_gpu(target, |gpu, machine| {
            let (gate, step) = (Gate::new(gpu), kernel::<(In<f32>, Out<f32>, u32)>(gpu, "step"));
            let mut streams: Vec<_> = (0..=STAGES).map(|_| gpu.stream().unwrap()).collect();
            let mut links: Vec<Buffer<f32>> = (0..=STAGES).map(|_| streams[0].zeros(1).unwrap()).collect();
            let (mut expected, mut held) = ([0.0f32; STAGES + 1], streams[0].zeros(1).unwrap());
            gate.stall(&mut streams[0], &mut held);
            for item in 0..20 {
                streams[0].fill(&mut links[0], item as f32).unwrap();
                expected[0] = item as f32;
                for stage in 1..=STAGES {
                    let [input, output] = links.get_disjoint_mut([stage - 1, stage]).unwrap();
                    unsafe { streams[stage].launch(&step, one(), (&*input, output, item)) }.unwrap();
                    expected[stage] = expected[stage - 1] * 0.5 + item as f32;
                }
            }
            gate.open();
            assert_eq!(streams[STAGES].download(&links[STAGES]).unwrap(), expected[STAGES..]);
            let Some(counters) = machine.map(Machine::counters) else { return };
            assert!(
                counters.peak_compute_queues <= hardware_queues && counters.queue_turns == 0,
                "{counters:?}"
            );
        });
    }
}

#[test]
fn stalled_streams_hold_up_no_other_and_at_the_drivers_limit_a_launch_waits() {
    on_any_gpu("gfx1152", |gpu, machine| {
        let gate = Gate::new(gpu);
        // Each round stalls more streams, and then loads, copies and launches beside them.
        let stall = |count| {
            let mut free = gpu.stream().unwrap();
            let mut jobs: Vec<_> =
                (0..count).map(|_| (gpu.stream().unwrap(), gpu.pinned(1).unwrap())).collect();
            jobs.iter_mut().for_each(|(stream, out)| _ = gate.stall(stream, out));
            let (count, mut counter) = (kernel::<(Out<u32>,)>(gpu, "count"), free.upload(&[1]).unwrap());
            assert_eq!(gpu.copy_stream().unwrap().download(&counter).unwrap(), [1]);
            (jobs, unsafe { free.launch(&count, one(), (&mut counter,)) }.unwrap().clone())
        };
        let (some, independent) = stall(20);
        independent.wait_timeout(PATIENCE).unwrap();

        let (more, _) = stall(120);
        eventually("every queue is taken", || {
            machine.is_none_or(|machine| machine.counters().live_queues >= 126)
        });
        let (_, waiting) = stall(0);
        assert!(machine.is_none() || matches!(waiting.wait_timeout(MOMENT), Err(Error::Timeout(_))));
        gate.open();
        waiting.wait().unwrap();
        some.iter().chain(&more).for_each(|(_, out)| assert_eq!(out.read().unwrap(), [1]));
        eventually("the surplus is given back", || {
            machine.is_none_or(|machine| machine.counters().live_queues <= 8 + 4)
        });
    });
}

#[test]
fn launches_raise_no_interrupts_of_their_own() {
    on_gpu("gfx1100", |gpu, machine| {
        let (gate, count, mut stream) =
            (Gate::new(gpu), kernel::<(Out<u32>,)>(gpu, "count"), gpu.stream().unwrap());
        let mut counter = gpu.pinned(1).unwrap();
        let before = machine.counters().interrupts;
        gate.stall(&mut stream, &mut counter);
        (1..1000).for_each(|_| _ = unsafe { stream.launch(&count, one(), (&mut counter,)) }.unwrap());
        std::thread::scope(|scope| {
            scope.spawn(|| (std::thread::sleep(MOMENT), gate.open()));
            stream.synchronize().unwrap();
        });
        assert_eq!(counter.read().unwrap(), [1000]);
        assert!(machine.counters().interrupts - before <= 2);
    });
}

#[test]
fn a_timeout_names_the_kernel_and_cancelling_ends_it() {
    on_each_gpu(|gpu| {
        let (gate, count) = (Gate::new(gpu), kernel::<(Out<u32>,)>(gpu, "count"));
        let [mut stuck, mut follower, mut bystander] = [(); 3].map(|()| gpu.stream().unwrap());
        let [mut out, mut earlier] = [(); 2].map(|()| stuck.upload(&[7]).unwrap());
        stuck.synchronize().unwrap();
        let endless = gate.stall(&mut stuck, &mut out);
        let behind = unsafe { follower.launch(&count, one(), (&mut out,)) }.unwrap().clone();
        for fence in [&endless, &behind] {
            assert_says(fence.wait_timeout(MOMENT), "await_flag is still running");
            assert_says(fence.wait_timeout(MOMENT), "; wait again, or cancel");
        }

        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| stuck.synchronize());
            endless.cancel_stream().unwrap();
            assert!(matches!(waiter.join().unwrap(), Err(Error::Cancelled)));
        });
        for outcome in [behind.wait(), stuck.fence().map(drop), bystander.download(&out).map(drop)] {
            assert!(matches!(outcome, Err(Error::Cancelled)), "{outcome:?}");
        }
        unsafe { bystander.launch(&count, one(), (&mut earlier,)) }.unwrap();
        assert_eq!(bystander.download(&earlier).unwrap(), [8]);
        bystander.cancel().unwrap();
        assert_says(bystander.zeros::<u8>(1), "continue on a new stream");
    });
}

#[test]
fn traps_leave_nothing_behind() {
    on_expendable_gpu("gfx1152", |gpu, machine| {
        let (trap, input) = (kernel::<(In<u32>,)>(gpu, "trap"), gpu.pinned(1).unwrap());
        for _ in 0..300 {
            fault(unsafe { gpu.stream().unwrap().launch(&trap, one(), (&input,)).cloned() }.unwrap().wait());
        }
        let Some(machine) = machine else { return };
        // What stays is a slab and the signals of a few queues. Each queue had 4 MiB.
        let held = || machine.counters().host_bytes + machine.counters().shared_bytes;
        eventually("the queues are gone", || gpu.trim().is_ok() && held() < 2 << 20);
        assert_eq!(machine.counters().live_queues, 0);
    });
}

#[test]
fn a_thousand_streams_in_turn_keep_their_order_and_get_many_queues_only_after_a_stall() {
    on_gpu("gfx1201", |gpu, machine| {
        let (gate, count) = (Gate::new(gpu), kernel::<(Out<u32>,)>(gpu, "count"));
        let mut jobs: Vec<_> = (0..1000).map(|_| (gpu.stream().unwrap(), gpu.pinned(1).unwrap())).collect();
        let start = std::time::Instant::now();
        jobs[..12].iter_mut().for_each(|(stream, out)| _ = gate.stall(stream, out));
        eventually("there are over twice the 4 that run at once", || machine.counters().live_queues > 8);
        assert!(start.elapsed() >= std::time::Duration::from_millis(50));
        for _ in 0..3 {
            for (stream, out) in &mut jobs {
                unsafe { stream.launch(&count, one(), (out,)) }.unwrap();
            }
        }
        jobs[12..].iter().for_each(|(_, out)| assert_eq!(out.read().unwrap(), [3]));
        gate.open();
        jobs[..12].iter().for_each(|(_, out)| assert_eq!(out.read().unwrap(), [4]));
    });
}

//! Work is delayed or failed only by work that it depends on, and threads that share things lose nothing.

use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};

use aqlrt::hsa::{self, Condition, CopyEngine, Packet, Rows};
use aqlrt::*;

use crate::rig::*;

const OPENCL: &[u8] = include_bytes!("../kernels/opencl.bundle");

#[test]
fn a_job_never_notices_another_that_stalls_and_traps() {
    for (list, reader) in
        [("gfx90a", 0), ("gfx1100", 0), ("gfx942,gfx942", 1), ("gfx1100:peer=none,gfx1032", 1)]
    {
        on_any(list, true, |gpus, _| {
            let [gpu, reader] = [0, reader].map(|index| gpus[index].clone());
            let (gate, [count, trap]) =
                (Gate::new(&gpu), ["count", "trap"].map(|name| kernel::<(Out<u32>,)>(&gpu, name)));
            let [mut failing, mut sound] = [(); 2].map(|()| gpu.stream().unwrap());
            let (mut spoilt, mut result) = (failing.zeros(1).unwrap(), sound.zeros(1).unwrap());
            gate.stall(&mut failing, &mut spoilt);
            unsafe { failing.launch(&trap, one(), (&mut spoilt,)) }.unwrap();
            unsafe { sound.launch(&count, one(), (&mut result,)) }.unwrap();

            let [(lost, _), (copied, copy)] = [&spoilt, &result].map(|buffer| {
                let mut copy = reader.pinned(1).unwrap();
                (reader.copy_stream().unwrap().copy(buffer, &mut copy).unwrap(), copy)
            });
            copied.wait_timeout(PATIENCE).unwrap();
            gate.open();
            assert_eq!(fault(lost.wait()).kind, FaultKind::Trap);
            assert_eq!((copy.read().unwrap(), sound.download(&result).unwrap()), (&[1][..], vec![1]));
        });
    }
}

#[test]
fn a_download_that_fails_leaves_its_stream_usable() {
    on_expendable_gpu("gfx1100", |gpu, _| {
        let gates = [(); 2].map(|()| Gate::new(gpu));
        let [mut cancelled, mut slow, mut reader] = [(); 3].map(|()| gpu.stream().unwrap());
        let (mut spoilt, mut sound) = (cancelled.zeros(1).unwrap(), slow.zeros(1).unwrap());
        let endless = gates[0].stall(&mut cancelled, &mut spoilt);
        reader.wait_for(&gates[1].stall(&mut slow, &mut sound)).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| (std::thread::sleep(MOMENT), endless.cancel_stream(), gates[1].open()));
            assert!(matches!(reader.download(&spoilt), Err(Error::Cancelled)));
        });
        assert_eq!(reader.download(&sound).unwrap(), [1]);
    });
}

#[test]
fn a_write_behind_a_lost_read_still_runs() {
    on_expendable_gpu("gfx1100", |gpu, _| {
        let (gate, trap) = (Gate::new(gpu), kernel::<(In<u32>,)>(gpu, "trap"));
        let [mut reader, mut writer] = [(); 2].map(|()| gpu.stream().unwrap());
        let (mut shared, mut out) = (writer.upload(&[1]).unwrap(), reader.zeros(1).unwrap());
        gate.stall(&mut reader, &mut out);
        unsafe { reader.launch(&trap, one(), (&shared,)) }.unwrap();
        assert!(writer.fill(&mut shared, 2).unwrap().wait_timeout(MOMENT).is_err());
        gate.open();
        assert_eq!(writer.download(&shared).unwrap(), [2]);
    });
}

#[test]
fn a_stream_runs_up_to_the_work_that_needs_what_was_lost() {
    on_expendable_gpu("gfx1100", |gpu, _| {
        let (gate, [count, trap]) =
            (Gate::new(gpu), ["count", "trap"].map(|name| kernel::<(Out<u32>,)>(gpu, name)));
        let [mut failing, mut follower] = [(); 2].map(|()| gpu.stream().unwrap());
        let [mut input, mut spoilt] = [(); 2].map(|()| gpu.pinned(1).unwrap());
        follower.fill(&mut input, 1).unwrap().wait().unwrap();
        gate.stall(&mut failing, &mut spoilt);
        let mut args = trap.bind((&mut spoilt,));
        args.uses(&input, Access::Read);
        unsafe { failing.launch_dyn(&trap, one(), &args) }.unwrap();
        // Both wait for the trap's signal. The first must go on, and the second must not.
        let [sound, lost] = [&mut input, &mut spoilt]
            .map(|buffer| unsafe { follower.launch(&count, one(), (buffer,)) }.unwrap().clone());
        gate.open();
        sound.wait_timeout(PATIENCE).unwrap();
        fault(lost.wait());
        assert_eq!((input.read().unwrap()[0], unsafe { *(spoilt.address() as *const u32) }), (2, 1));
    });
}

#[test]
fn sound_work_is_not_overtaken_when_later_work_of_its_stream_is_lost() {
    on_expendable_gpu("gfx1100", |gpu, _| {
        let (gates, step) =
            ([(); 2].map(|()| Gate::new(gpu)), kernel::<(In<f32>, Out<f32>, u32)>(gpu, "step"));
        let [mut cancelled, mut reader, mut writer] = [(); 3].map(|()| gpu.stream().unwrap());
        let [mut overwritten, dropped] = [(); 2].map(|()| reader.upload(&[2.0]).unwrap());
        let mut results = [(); 3].map(|()| gpu.pinned(1).unwrap());
        let never = gates[0].stall(&mut cancelled, &mut gpu.pinned(1).unwrap());
        gates[1].stall(&mut reader, &mut gpu.pinned(1).unwrap());
        for (position, input) in [&overwritten, &dropped, &overwritten, &dropped].into_iter().enumerate() {
            if position == 2 {
                reader.wait_for(&never).unwrap();
            }
            unsafe { reader.launch(&step, one(), (input, &mut results[position.min(2)], 0)) }.unwrap();
        }
        let early = writer.fill(&mut overwritten, 8.0).unwrap();
        cancelled.cancel().unwrap();
        let (late, address) = (gpu.stream().unwrap().fill(&mut overwritten, 9.0).unwrap(), dropped.address());
        drop(dropped);
        assert!(
            [early, late].iter().all(|fence| matches!(fence.wait_timeout(MOMENT), Err(Error::Timeout(_))))
        );
        assert_ne!(writer.zeros::<f32>(1).unwrap().address(), address);
        gates[1].open();
        assert_eq!([0, 1].map(|position| results[position].read().unwrap()[0]), [1.0; 2]);
        assert_eq!(writer.download(&overwritten).unwrap(), [9.0]);
    });
}

#[test]
fn threads_that_increment_one_buffer_lose_nothing_though_rings_fill() {
    on_any_gpu("gfx1100", |gpu, _| {
        let (gate, increment) = (Gate::new(gpu), kernel::<(In<u32>, Out<u32>)>(gpu, "await_flag"));
        let (mut open, mut stream) = (gpu.pinned(1).unwrap(), gpu.stream().unwrap());
        open.write().unwrap()[0] = 1;
        let mut counter = stream.zeros(1).unwrap();
        gate.stall(&mut stream, &mut counter);
        let args = increment.bind((&open, &mut counter));
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    let mut stream = gpu.stream().unwrap();
                    (0..5000)
                        .for_each(|_| _ = unsafe { stream.launch_dyn(&increment, one(), &args) }.unwrap());
                });
            }
            std::thread::sleep(10 * MOMENT);
            gate.open();
        });
        assert_eq!(stream.download(&counter).unwrap(), [15_001]);
    });
}

#[test]
fn threads_that_share_an_input_are_never_told_of_a_batch() {
    on_any_gpu("gfx1100", |gpu, _| {
        let step = kernel::<(In<f32>, Out<f32>, u32)>(gpu, "step");
        let (mut input, mut stream) = (gpu.pinned(1).unwrap(), gpu.stream().unwrap());
        // A writer keeps putting the same value there.
        let refresh = step.bind((&stream.upload(&[4.0]).unwrap(), &mut input, 0));
        unsafe { stream.launch_dyn(&step, one(), &refresh) }.unwrap();
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    let (mut stream, mut out) = (gpu.stream().unwrap(), gpu.pinned(1).unwrap());
                    (0..3000).for_each(|_| {
                        _ = unsafe { stream.launch(&step, one(), (&input, &mut out, 5)) }.unwrap()
                    });
                    assert_eq!(out.read().unwrap(), [6.0]);
                });
            }
            (0..1000).for_each(|_| _ = unsafe { stream.launch_dyn(&step, one(), &refresh) }.unwrap());
        });
    });
}

#[test]
fn a_fault_names_its_launch_in_a_batch_or_graph() {
    on_expendable_gpu("gfx1100", |gpu, _| {
        let [count, trap] = ["count", "trap"].map(|name| kernel::<(Out<u32>,)>(gpu, name));
        let cases =
            [(52, 30), (5000, 4321)].into_iter().flat_map(|shape| (0..4).map(move |case| (shape, case)));
        for ((launches, culprit), case) in cases {
            let (gate, mut stream, mut other) =
                (Gate::new(gpu), gpu.stream().unwrap(), gpu.stream().unwrap());
            let args = count.bind((&mut stream.zeros(1).unwrap(),));
            // Some of the cases start behind another stream's work.
            if case >= 2 {
                stream.wait_for(&gate.stall(&mut other, &mut gpu.pinned(1).unwrap())).unwrap();
            }
            gate.open();
            let kernels = (0..launches).map(|position| if position == culprit { &trap } else { &count });
            let outcome = if case % 2 == 0 {
                let mut graph = Graph::new();
                kernels.for_each(|kernel| _ = graph.push(kernel, one(), args.clone()).unwrap());
                unsafe { stream.replay(&mut graph) }
            } else {
                let mut batch = stream.batch();
                kernels
                    .into_iter()
                    .try_for_each(|kernel| unsafe { batch.launch_dyn(kernel, one(), &args) })
                    .and_then(|()| batch.submit())
            };
            let cause = fault(outcome.and_then(|fence| fence.wait()));
            assert_eq!((cause.launch, &*cause.kernels[0]), (Some(culprit), "trap"), "case {case}");
            assert!(cause.to_string().contains(&format!("launch {culprit}")), "{cause}");
        }
    });
}

#[test]
fn a_node_edits_only_its_own_graph() {
    on_any_gpu("gfx1100", |gpu, _| {
        let (nothing, mut graphs) = (kernel::<()>(gpu, "nothing"), [Graph::new(), Graph::default()]);
        let [own, foreign] =
            graphs.each_mut().map(|graph| graph.push(&nothing, one(), nothing.args()).unwrap());
        graphs[0].args_mut(own).unwrap();
        assert_says(graphs[0].args_mut(foreign), "a different graph");
        assert_says(graphs[0].set_grid(foreign, one()), "a different graph");
    });
}

#[test]
fn a_vector_comes_back_from_a_lost_gpu_and_from_an_open_batch() {
    on_machine("gfx1100,gfx942", |system, machine| {
        let [lost, spared] = [0, 1].map(|index| system.device(index).unwrap());
        let (count, mut stream) = (kernel::<(Out<u32>,)>(&spared, "count"), spared.stream().unwrap());
        let [mut finished, mut batched] = [(); 2].map(|()| lost.register(vec![5; 3]).unwrap());
        let address = finished.read().unwrap().as_ptr();
        unsafe { stream.launch(&count, one(), (&mut finished,)) }.unwrap().wait().unwrap();
        machine.reset_gpu(0);
        eventually("the loss is known", || lost.status().is_err());
        let vector = finished.into_vec().unwrap();
        assert_eq!((&vector[..], vector.as_ptr()), (&[6, 5, 5][..], address));

        let mut batch = stream.batch();
        unsafe { batch.launch(&count, one(), (&mut batched,)) }.unwrap();
        assert_eq!(batched.into_vec().unwrap(), [6, 5, 5]);
    });
}

#[test]
fn destroyed_raw_signals_never_serve_a_stream() {
    on_any_gpu("gfx1100", |gpu, _| {
        let signals = gpu.signals().unwrap();
        let stale: Vec<_> = (0..5000).map(|_| signals.create(1, hsa::Wake::Announced).unwrap()).collect();
        stale.iter().for_each(|signal| assert!(unsafe { signals.destroy(signal.handle()) }));
        let (gate, mut out) = (Gate::new(gpu), gpu.pinned(1).unwrap());
        let stalled = gate.stall(&mut gpu.stream().unwrap(), &mut out);
        stale.iter().for_each(|signal| signal.store(0));
        assert!(!stalled.is_done().unwrap());
        gate.open();
        assert_eq!(out.read().unwrap(), [1]);
    });
}

#[test]
fn only_lost_work_is_abandoned_and_none_of_it_is_reported_done() {
    on_expendable_gpu("gfx1100", |gpu, _| {
        let (signals, queue, trap) =
            (gpu.signals().unwrap(), gpu.queue(64).unwrap(), kernel::<(Address,)>(gpu, "trap"));
        let create = || signals.create(1, hsa::Wake::Announced).unwrap();
        let wait = |signal| {
            signals.wait_any(&[(signal, Condition::Equal(0))], Some(PATIENCE), hsa::Wake::Announced).unwrap()
        };
        let submit = |packet: Packet, signal: hsa::RawSignal<'_>| {
            let mut words = packet.into_raw();
            words[7] = signal.handle();
            unsafe { queue.submit(Packet::from_raw(words), None) }.unwrap()
        };
        let finished = create();
        submit(Packet::barrier_and(&[]).unwrap(), finished);
        assert!(wait(finished).is_some() && unsafe { signals.destroy(finished.handle()) });
        let [reused, trapped, behind_reused, behind_trapped, last] = [(); 5].map(|()| create());
        assert_eq!(reused.handle(), finished.handle());

        let (copies, mut memory) = (gpu.copy_queue(CopyEngine::Dma).unwrap(), gpu.host_memory(4096).unwrap());
        memory.bytes_mut().unwrap()[0] = 9;
        let source = memory.address();
        let orders = [(&[reused][..], behind_reused), (&[trapped], behind_trapped), (&[], last)];
        for (destination, (after, done)) in (source + 1..).zip(orders) {
            let row = Rows { destination, source, bytes: 1, count: 1, destination_pitch: 0, source_pitch: 0 };
            unsafe { copies.copy([row], after, done, false) }.unwrap();
        }
        submit(
            queue.prepare(&trap, one(), &trap.bind((Address(source),)), &mut memory, 1024).unwrap(),
            trapped,
        );
        eventually("the queue stops", || queue.status().is_err());
        queue.abandon_lost().unwrap();
        assert_eq!((copies.abandon_lost().unwrap(), reused.is_lost(), wait(trapped)), (true, false, None));

        reused.store(0);
        eventually("the lost copy is passed over", || !copies.abandon_lost().unwrap());
        assert_eq!(
            [behind_reused, behind_trapped, last].map(|signal| wait(signal).is_some()),
            [true, false, true]
        );
        assert_eq!(memory.bytes_mut().unwrap()[..4], [9, 9, 0, 9]);
    });
}

/// A wait that has to sleep, and ends.
fn sleep_through_a_kernel(gpu: &Device) {
    let (gate, mut out) = (Gate::new(gpu), gpu.pinned(1).unwrap());
    let fence = gate.stall(&mut gpu.stream().unwrap(), &mut out);
    std::thread::scope(|scope| {
        scope.spawn(|| (std::thread::sleep(MOMENT), gate.open()));
        futures_lite::future::block_on(fence.into_future()).unwrap();
    });
}

#[test]
fn waits_go_on_after_a_waker_has_panicked_or_blocked() {
    struct Unruly(Box<dyn Fn() + Send + Sync>);

    impl Wake for Unruly {
        fn wake(self: Arc<Self>) {
            self.0();
        }
    }

    on_any_gpu("gfx1100", |gpu, _| {
        let barrier = Arc::new(std::sync::Barrier::new(2));
        let (held, gate) = (Arc::clone(&barrier), Gate::new(gpu));
        let fence = gate.stall(&mut gpu.stream().unwrap(), &mut gpu.pinned(1).unwrap());
        let mut futures = [(); 2].map(|()| Box::pin(fence.clone().into_future()));
        let wakers =
            [Unruly(Box::new(|| panic!("a waker fails"))), Unruly(Box::new(move || _ = held.wait()))];
        for (future, waker) in futures.iter_mut().zip(wakers) {
            assert!(
                future.as_mut().poll(&mut Context::from_waker(&Waker::from(Arc::new(waker)))).is_pending()
            );
        }
        std::thread::scope(|scope| {
            let sibling = scope.spawn(|| futures_lite::future::block_on(fence.clone().into_future()));
            std::thread::sleep(MOMENT);
            gate.open();
            sibling.join().unwrap().unwrap();
        });
        sleep_through_a_kernel(gpu);
        barrier.wait();
    });
}

#[test]
fn waits_go_on_while_a_sink_blocks() {
    on_any_gpu("gfx1100", |gpu, _| {
        let ((enter, entered), (release, released)) = (mpsc::channel(), mpsc::channel());
        gpu.set_output(BlockingSink(enter, released)).unwrap();
        let greet = gpu.load(OPENCL).unwrap().kernel("greet").unwrap().typed::<(i32, f32)>().unwrap();
        let printing = unsafe { gpu.stream().unwrap().launch(&greet, one(), (1, 1.0)).cloned() }.unwrap();
        entered.recv_timeout(PATIENCE).unwrap();
        sleep_through_a_kernel(gpu);
        assert!(!printing.is_done().unwrap());
        drop(release);
        printing.wait().unwrap();
    });
}

#[test]
fn output_is_delivered_by_a_wait_on_a_stream_that_follows() {
    on_each_gpu(|gpu| {
        let (output, gate) = (Captured::from(gpu), Gate::new(gpu));
        let greet = gpu.load(OPENCL).unwrap().kernel("greet").unwrap().typed::<(i32, f32)>().unwrap();
        let [mut printer, mut middle, mut last] = [(); 3].map(|()| gpu.stream().unwrap());
        let (mut out, mut copy) = (printer.zeros(1).unwrap(), gpu.pinned(1).unwrap());
        for round in 0..20 {
            unsafe { printer.launch(&greet, one(), (round, 0.0)) }.unwrap();
            gate.stall(&mut printer, &mut out);
            gate.open();
            last.wait_for(&middle.copy(&out, &mut copy).unwrap()).unwrap();
            last.synchronize().unwrap();
            assert!(output.take().starts_with(&format!("hello: {round} ")));
        }
    });
}

#[test]
fn a_batch_of_launches_that_could_print_pins_little() {
    on_any_gpu("gfx1100", |gpu, machine| {
        let (output, gate, mut stream) = (Captured::from(gpu), Gate::new(gpu), gpu.stream().unwrap());
        let greet = gpu.load(OPENCL).unwrap().kernel("greet").unwrap().typed::<(i32, f32)>().unwrap();
        gate.stall(&mut stream, &mut gpu.pinned(1).unwrap());
        let pinned = || machine.map_or(0, |machine| machine.counters().host_bytes);
        let (before, mut batch) = (pinned(), stream.batch());
        (0..4000).for_each(|number| unsafe { batch.launch(&greet, one(), (number, 0.0)) }.unwrap());
        assert!(pinned() - before < 16 << 20);
        gate.open();
        batch.submit().unwrap().wait().unwrap();
        assert!(pinned() - before < 32 << 20);
        let numbers: Vec<u32> =
            output.take().lines().map(|line| line.split(' ').nth(1).unwrap().parse().unwrap()).collect();
        assert!(numbers.into_iter().eq(0..4000));
    });
}

//! Order within and between streams: fences, batches, graphs and time stamps.

use aqlrt::*;

use crate::rig::*;

type Step = TypedKernel<(In<f32>, Out<f32>, u32)>;

fn stepped(start: f32, steps: impl Iterator<Item = u32>) -> f32 {
    steps.fold(start, |value, i| value * 0.5 + i as f32)
}

fn dependent_launches(gpu: &Device, launches: u32) {
    let (len, step): (usize, Step) = (64, kernel(gpu, "step"));
    let (input, grid) = (Vec::from_iter((0..len).map(|i| i as f32)), Grid::items(len as u32, 64).unwrap());
    let (mut run, mut dma) = (gpu.stream().unwrap(), gpu.copy_stream().unwrap());
    let (mut src, mut dst) = (gpu.pinned::<f32>(len).unwrap(), gpu.pinned::<f32>(len).unwrap());
    let (mut x, mut y) = (run.zeros::<f32>(len).unwrap(), run.zeros::<f32>(len).unwrap());
    src.write().unwrap().copy_from_slice(&input);
    dma.copy(&src, &mut x).unwrap();
    let (mut a, mut b) = (&mut x, &mut y);
    let mut batch = run.batch();
    for i in 0..launches {
        unsafe { batch.launch(&step, grid, (&*a, &mut *b, i % 7)) }.unwrap();
        std::mem::swap(&mut a, &mut b);
    }
    batch.submit().unwrap();
    let done = dma.copy(&x, &mut dst).unwrap();
    drop((x, y));
    done.wait_timeout(PATIENCE).unwrap();
    assert_eq!(
        dst.read().unwrap(),
        Vec::from_iter(input.iter().map(|&x| stepped(x, (0..launches).map(|i| i % 7))))
    );
}

#[test]
fn dependent_launches_run_between_asynchronous_copies() {
    on_each_gpu(|gpu| dependent_launches(gpu, 1000));
}

#[test]
fn a_batch_longer_than_the_ring_works() {
    on_any_gpu("gfx1100", |gpu, _| dependent_launches(gpu, 10_000));
}

#[test]
fn a_batch_rings_one_doorbell_and_nothing_runs_before() {
    on_gpu("gfx1100", |gpu, machine| {
        let (count, mut stream) = (kernel::<(Out<u32>,)>(gpu, "count"), gpu.stream().unwrap());
        let mut counter = stream.zeros(1).unwrap();
        let zeroed = stream.fence().unwrap();
        eventually("the fill ends", || zeroed.is_done().unwrap());
        let before = machine.counters();
        let mut batch = stream.batch();
        (0..1000).for_each(|_| unsafe { batch.launch(&count, one(), (&mut counter,)) }.unwrap());
        std::thread::sleep(MOMENT);
        assert_eq!(machine.counters().packets, before.packets);
        let fence = batch.submit().unwrap();
        // A wait that sleeps would add a packet that interrupts.
        eventually("the batch ends", || fence.is_done().unwrap());
        let after = machine.counters();
        assert_eq!((after.doorbells - before.doorbells, after.packets - before.packets), (1, 1000));
        assert_eq!((after.unannounced_packets, stream.download(&counter).unwrap()), (0, vec![1000]));
    });
}

#[test]
fn single_launches_wrap_every_ring_many_times() {
    on_any_gpu("gfx942", |gpu, _| {
        let (set, mut stream) = (kernel::<(Out<u32>, u64, u32)>(gpu, "set"), gpu.stream().unwrap());
        let hidden = kernel::<(Out<u8>, Out<u32>, u8)>(gpu, "hidden");
        let (mut out, mut block, mut visits) =
            (stream.zeros(9000).unwrap(), stream.zeros(256).unwrap(), stream.zeros(1).unwrap());
        let first = unsafe { stream.launch(&set, one(), (&mut out, 0, 0)) }.unwrap().clone();
        for i in 1..9000 {
            unsafe { stream.launch(&set, one(), (&mut out, u64::from(i), i)) }.unwrap();
            if i % 100 == 0 {
                unsafe { stream.launch(&hidden, one(), (&mut block, &mut visits, 1)) }.unwrap();
            }
        }
        assert!(first.is_done().unwrap(), "a fence outlives the reuse of its signal");
        assert!(stream.download(&out).unwrap().into_iter().eq(0..9000));
        assert_eq!(stream.download(&visits).unwrap(), [89]);
    });
}

#[test]
fn kernargs_are_reused_only_after_a_system_wide_acquire_which_stays_rare() {
    on_gpu("gfx942", |gpu, machine| {
        let (gate, mut stream, mut held) = (Gate::new(gpu), gpu.stream().unwrap(), gpu.pinned(1).unwrap());
        let vadd = kernel::<(In<f32>, In<f32>, Out<f32>, u32)>(gpu, "vadd_with_hidden");
        let (ones, mut sum) = (stream.upload(&[1.0]).unwrap(), stream.zeros(1).unwrap());
        let segment = vadd.info().kernarg().size().next_multiple_of(64) as u64;
        let mut add = |stream: &mut Stream| {
            let sum = sum.in_out();
            unsafe { stream.launch(&vadd, one(), (&ones, sum, sum, 1)) }.unwrap().clone()
        };
        add(&mut stream).wait().unwrap();
        let acquires = || machine.counters().acquire_fences[2];

        // A stream that is idle starts its kernargs over once it has used 64 KiB of them.
        let before = acquires();
        (0..1000).for_each(|_| add(&mut stream).wait().unwrap());
        assert_eq!(acquires() - before, 1000 * segment / (64 << 10));

        // One that is never seen idle does when it has used the whole ring of 1 MiB.
        gate.stall(&mut stream, &mut held);
        let mut batch = stream.batch();
        let count = sum.in_out();
        (0..2000).for_each(|_| unsafe { batch.launch(&vadd, one(), (&ones, count, count, 1)) }.unwrap());
        gate.open();
        (0..2000).for_each(|_| unsafe { batch.launch(&vadd, one(), (&ones, count, count, 1)) }.unwrap());
        batch.submit().unwrap().wait().unwrap();
        let (stall, laps) = (1, 4000 * segment / (1 << 20));
        assert_eq!(acquires() - before, 1000 * segment / (64 << 10) + stall + laps);
        assert_eq!(stream.download(&sum).unwrap(), [5001.0]);
    });
}

#[test]
fn streams_wait_on_the_gpu_for_conflicting_uses_only() {
    on_each_gpu(|gpu| {
        let (gate, mut writer) = (Gate::new(gpu), gpu.stream().unwrap());
        let (mut reader, mut dma, mut free) =
            (gpu.stream().unwrap(), gpu.copy_stream().unwrap(), gpu.stream().unwrap());
        let (mut value, mut other) = (writer.upload(&[41u32]).unwrap(), writer.upload(&[7u32]).unwrap());
        let (mut seen, mut pinned) = (reader.zeros(1).unwrap(), gpu.pinned(1).unwrap());
        gate.stall(&mut writer, &mut value);
        let read_after_write =
            [reader.copy(&value, &mut seen).unwrap(), dma.copy(&value, &mut pinned).unwrap()];
        assert_eq!(writer.download(&other).unwrap(), [7], "a download waits for its buffer alone");
        free.fill(&mut other, 8).unwrap().wait_timeout(PATIENCE).unwrap();
        let write_after_read = free.fill(&mut value, 0).unwrap();

        assert!(matches!(write_after_read.wait_timeout(MOMENT), Err(Error::Timeout(_))));
        assert_eq!(read_after_write.each_ref().map(|fence| fence.is_done().unwrap()), [false; 2]);
        gate.open();
        assert_eq!((reader.download(&seen).unwrap(), pinned.read().unwrap()), (vec![42], &[42][..]));
        assert_eq!(dma.download(&value).unwrap(), [0]);
    });
}

#[test]
fn a_signal_that_a_barrier_still_names_is_not_reused() {
    on_any_gpu("gfx1100", |gpu, _| {
        let (early, late, nothing) = (Gate::new(gpu), Gate::new(gpu), kernel::<()>(gpu, "nothing"));
        let (mut producer, mut consumer, last) =
            (gpu.stream().unwrap(), gpu.stream().unwrap(), Gate::new(gpu));
        let [mut value, mut idle] = [0; 2].map(|_| producer.zeros::<u32>(1).unwrap());
        let mut seen = consumer.zeros(1).unwrap();
        early.stall(&mut producer, &mut value);
        late.stall(&mut consumer, &mut seen);
        let copied = consumer.copy(&value, &mut seen).unwrap();
        early.open();
        // The 1,024th submission after the write takes its slot, and never finishes before the copy.
        (0..1023).for_each(|_| _ = unsafe { producer.launch(&nothing, one(), ()) }.unwrap());
        last.stall(&mut producer, &mut idle);
        late.open();
        copied.wait_timeout(PATIENCE).unwrap();
        last.open();
        assert_eq!(consumer.download(&seen).unwrap(), [1]);
        producer.close().unwrap();
    });
}

#[test]
fn a_fence_can_order_another_stream_and_be_awaited() {
    on_each_gpu(|gpu| {
        let (gate, mut first, mut second) =
            (Gate::new(gpu), gpu.stream().unwrap(), gpu.copy_stream().unwrap());
        let mut out = first.zeros(1).unwrap();
        let stalled = gate.stall(&mut first, &mut out);
        second.wait_for(&stalled).unwrap();
        let after = second.fence().unwrap();
        drop((first, second));

        let mut waiting = Box::pin(after.into_future());
        assert!(futures_lite::future::block_on(futures_lite::future::poll_once(&mut waiting)).is_none());
        std::thread::scope(|scope| {
            scope.spawn(|| (std::thread::sleep(MOMENT), gate.open()));
            futures_lite::future::block_on(waiting).unwrap();
        });
        assert!(stalled.is_done().unwrap());
    });
}

#[test]
fn a_graph_replays_with_arguments_changed_in_place() {
    on_each_gpu(|gpu| {
        let (step, mut stream): (Step, _) = (kernel(gpu, "step"), gpu.stream().unwrap());
        let (mut x, mut y) = (stream.upload(&[8.0f32; 2]).unwrap(), stream.zeros(2).unwrap());
        let mut graph = Graph::new();
        let mut last = None;
        for i in 0..50 {
            graph.push(&step, one(), step.bind((&x, &mut y, 2 * i))).unwrap();
            last = Some(graph.push(&step, one(), step.bind((&y, &mut x, 2 * i + 1))).unwrap());
        }
        drop(y);
        let (last, mut expected) = (last.unwrap(), 8.0);
        for round in 0..50 {
            graph.args_mut(last).unwrap().value(2, round).unwrap();
            unsafe { stream.replay(&mut graph) }.unwrap();
            expected = stepped(expected, (0..99).chain([round]));
        }
        assert_eq!(stream.download(&x).unwrap(), [expected, 8.0]);

        // A new buffer, a new grid and another stream.
        let (z, mut other) = (stream.zeros::<f32>(2).unwrap(), gpu.stream().unwrap());
        graph.args_mut(last).unwrap().buffer(1, &z, 0, Access::ReadWrite).unwrap();
        graph.set_grid(last, Grid::items(2, 2).unwrap()).unwrap();
        unsafe { other.replay(&mut graph) }.unwrap();
        drop(graph);
        assert_eq!(stream.download(&z).unwrap(), [stepped(expected, (0..99).chain([49])), 49.0]);
    });
}

#[test]
fn a_graph_longer_than_the_ring_replays() {
    on_any_gpu("gfx1032", |gpu, _| {
        let (count, mut stream) = (kernel::<(Out<u32>,)>(gpu, "count"), gpu.stream().unwrap());
        let (mut counter, mut graph) = (stream.zeros(1).unwrap(), Graph::new());
        unsafe { stream.replay(&mut graph) }.unwrap().wait().unwrap();
        (0..5000).for_each(|_| _ = graph.push(&count, one(), count.bind((&mut counter,))).unwrap());
        assert_says(graph.push(&count, one(), count.args()), "argument 0 is not set");
        (0..3).for_each(|_| _ = unsafe { stream.replay(&mut graph) }.unwrap());
        assert_eq!(stream.download(&counter).unwrap(), [15_000]);
    });
}

#[test]
fn time_stamps_are_in_host_nanoseconds() {
    fn now() -> u64 {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut time) }, 0);
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    }
    on_each_gpu(|gpu| {
        let (gate, options) = (Gate::new(gpu), QueueOptions::default().profiling());
        let before = now();
        let (mut stream, mut dma) =
            (gpu.stream_with(&options).unwrap(), gpu.copy_stream_with(&options).unwrap());
        let mut out = stream.zeros(1).unwrap();
        gate.stall(&mut stream, &mut out);
        dma.copy(&out, &mut gpu.pinned(1).unwrap()).unwrap();
        std::thread::sleep(MOMENT);
        let opened = now();
        gate.open();
        let spans = [stream.take_spans().unwrap(), dma.take_spans().unwrap()].concat();
        assert_eq!(
            Vec::from_iter(spans.iter().map(|span| &span.name)),
            ["fill 4 bytes", "await_flag", "copy 4 bytes"]
        );

        // The two clocks are sampled a little apart, and further on a loaded machine.
        let slack = MOMENT.as_nanos() as u64;
        assert!(spans.iter().all(|span| before <= span.start && span.start <= span.end && span.end <= now()));
        assert!(spans[1].end + slack >= opened && spans[2].start + slack >= opened, "{spans:?} {opened}");
    });
}

#[test]
fn fences_are_system_wide_only_where_the_host_is_involved() {
    on_gpu("gfx942", |gpu, machine| {
        let (count, mut stream) = (kernel::<(Out<u32>,)>(gpu, "count"), gpu.stream().unwrap());
        let (mut device, mut host) = (stream.zeros(1).unwrap(), gpu.pinned(1).unwrap());
        stream.synchronize().unwrap();
        // Acquires, then releases: each at the GPU's scope and at the system's.
        let mut fences_of = |work: &mut dyn FnMut(&mut Stream)| {
            let before = machine.counters();
            work(&mut stream);
            stream.synchronize().unwrap();
            let after = machine.counters();
            [1, 2]
                .map(|scope| after.acquire_fences[scope] - before.acquire_fences[scope])
                .into_iter()
                .chain([1, 2].map(|scope| after.release_fences[scope] - before.release_fences[scope]))
                .collect::<Vec<_>>()
        };
        let on_device = fences_of(&mut |stream| {
            (0..10).for_each(|_| _ = unsafe { stream.launch(&count, one(), (&mut device,)) }.unwrap())
        });
        assert_eq!(on_device, [10, 0, 10, 0]);
        let on_host = fences_of(&mut |stream| {
            let mut batch = stream.batch();
            (0..10).for_each(|_| unsafe { batch.launch(&count, one(), (&mut host,)) }.unwrap());
        });
        assert_eq!(on_host, [0, 10, 9, 1]);
    });
}

#[test]
fn a_download_follows_untracked_writes_and_explicit_waits() {
    on_any_gpu("gfx1100", |gpu, _| {
        let (mut writer, mut reader) = (gpu.stream().unwrap(), gpu.stream().unwrap());
        let (untracked, buffer) =
            (kernel::<(Address, Address)>(gpu, "await_flag"), writer.zeros::<u32>(1).unwrap());
        for expected in [1, 2] {
            let gate = Gate::new(gpu);
            let fence = unsafe {
                writer.launch(&untracked, one(), (Address(gate.address()), Address(buffer.address())))
            };
            reader.wait_for(fence.unwrap()).unwrap();
            std::thread::scope(|scope| {
                scope.spawn(|| (std::thread::sleep(MOMENT), gate.open()));
                let stream = if expected == 1 { &mut writer } else { &mut reader };
                assert_eq!(stream.download(&buffer).unwrap(), [expected]);
            });
        }
    });
}

#[test]
fn a_graph_tracks_the_buffers_of_an_argument_list_that_is_swapped_in() {
    on_any_gpu("gfx1100", |gpu, _| {
        let (gate, count, mut stream) =
            (Gate::new(gpu), kernel::<(Out<u32>,)>(gpu, "count"), gpu.stream().unwrap());
        let (mut counters, mut graphs) =
            ([0; 2].map(|_| gpu.pinned::<u32>(1).unwrap()), [Graph::new(), Graph::new()]);
        let nodes = [0, 1]
            .map(|index| graphs[index].push(&count, one(), count.bind((&mut counters[index],))).unwrap());
        graphs.iter_mut().for_each(|graph| _ = unsafe { stream.replay(graph) }.unwrap());
        let [first, second] = &mut graphs;
        std::mem::swap(first.args_mut(nodes[0]).unwrap(), second.args_mut(nodes[1]).unwrap());

        let mut stalled = stream.zeros(1).unwrap();
        gate.stall(&mut stream, &mut stalled);
        unsafe { stream.replay(first) }.unwrap();
        assert_eq!(counters[0].read().unwrap(), [1]);
        std::thread::scope(|scope| {
            scope.spawn(|| (std::thread::sleep(MOMENT), gate.open()));
            assert_eq!(counters[1].read().unwrap(), [2]);
        });
    });
}

#[test]
fn loading_and_then_making_a_stream_takes_one_queue() {
    on_gpu("gfx1100", |gpu, machine| {
        let (_module, _stream) = (gpu.load(TESTS).unwrap(), gpu.stream().unwrap());
        assert_eq!(machine.counters().live_queues, 1);
    });
}

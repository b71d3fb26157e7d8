//! printf, assert, and services that the runtime lacks.

use std::sync::mpsc;

use aqlrt::*;

use crate::rig::*;

const HOSTCALL: &[u8] = include_bytes!("../kernels/printing.bundle");
const BUFFERED: &[u8] = include_bytes!("../kernels/printing-buffered.bundle");

#[test]
fn opencl_printf_arrives_before_the_wait_returns() {
    on_each_gpu(|gpu| {
        let (output, mut stream) = (Captured::from(gpu), gpu.stream().unwrap());
        let module = gpu.load(include_bytes!("../kernels/opencl.bundle")).unwrap();
        let greet = module.kernel("greet").unwrap().typed::<(i32, f32)>().unwrap();
        let mut graph = Graph::new();
        graph.push(&greet, one(), greet.bind((8, 10.0))).unwrap();
        unsafe { stream.launch(&greet, Grid::items(2, 2).unwrap(), (-7, 0.5)) }.unwrap();
        unsafe { stream.replay(&mut graph) }.unwrap().wait().unwrap();
        let first = "hello: -7  0.50 0x10000000000 z 1,-2,3 0.500000,1.000000 100%\n";
        let second = "hello: 8 10.00 0x10000000000 z 1,-2,3 10.000000,1.000000 100%\n";
        assert_eq!(output.take(), [first, first, second].concat());
    });
}

#[test]
fn hip_printf_works_over_hostcall_and_through_a_buffer() {
    on_each_gpu(|gpu| {
        let (output, mut stream) = (Captured::from(gpu), gpu.stream().unwrap());
        for code in [HOSTCALL, BUFFERED] {
            let greet = gpu.load(code).unwrap().kernel("greet").unwrap().typed::<(i32, f64)>().unwrap();
            assert_greets(&mut stream, &greet, &output, 1);
        }
    });
}

/// Has so many groups of 70 work-items print a line each.
#[track_caller]
fn assert_greets(stream: &mut Stream, greet: &TypedKernel<(i32, f64)>, output: &Captured, groups: u32) {
    let grid = Grid::groups(groups, 70).unwrap();
    unsafe { stream.launch(greet, grid, (-1, 2.0f64.sqrt())) }.unwrap().wait_timeout(PATIENCE).unwrap();
    let is_of_cancelled_launch = |line: &&str| line.ends_with(": 0 0.000");
    let mut lines: Vec<_> =
        output.take().lines().filter(|line| !is_of_cancelled_launch(line)).map(String::from).collect();
    let line = |i| format!("item {} of a message that is longer than one packet: -1 1.414", i % 70);
    let mut expected: Vec<_> = (0..groups * 70).map(line).collect();
    lines.sort();
    expected.sort();
    assert!(lines == expected, "{} lines of {}", lines.len(), expected.len());
}

#[test]
fn printf_works_after_waves_have_been_ended_in_the_middle_of_it() {
    on_expendable_gpu("gfx1152", |gpu, _| {
        let module = gpu.load(HOSTCALL).unwrap();
        let greet = module.kernel("greet").unwrap().typed::<(i32, f64)>().unwrap();
        let check = module.kernel("check").unwrap().typed::<(i32,)>().unwrap();
        let (crowd, mut survivor) = (Grid::groups(1000, 64).unwrap(), gpu.stream().unwrap());
        let cancel_in_the_middle = || {
            let ((enter, entered), (_release, released)) = (mpsc::channel(), mpsc::channel());
            gpu.set_output(BlockingSink(enter, released)).unwrap();
            let printing = unsafe { gpu.stream().unwrap().launch(&greet, crowd, (0, 0.0)).cloned() }.unwrap();
            entered.recv_timeout(PATIENCE).unwrap();
            assert!(printing.wait_timeout(MOMENT).is_err());
            printing.cancel_stream().unwrap();
        };
        // The GPU is never idle, so there is no moment at which every packet is known to be unused.
        let (gate, mut held) = (Gate::new(gpu), gpu.pinned(1).unwrap());
        let endless = gate.stall(&mut gpu.stream().unwrap(), &mut held);

        // Together they hold far more packets than the GPU has waves.
        (0..20).for_each(|_| cancel_in_the_middle());
        assert_greets(&mut survivor, &greet, &Captured::from(gpu), 8);

        let output = Captured::from(gpu);
        for _ in 0..5 {
            fault(unsafe { gpu.stream().unwrap().launch(&check, crowd, (0,)).cloned() }.unwrap().wait());
            assert!(output.take().contains("assertion"));
        }
        assert_greets(&mut survivor, &greet, &Captured::from(gpu), 8);
        gate.open();
        endless.wait().unwrap();
    });
}

#[test]
fn a_launch_prints_by_whatever_way_it_reaches_a_queue() {
    const STREAMS: usize = 25;
    on_any_gpu("gfx1152", |gpu, _| {
        let (output, module) = (Captured::from(gpu), gpu.load(HOSTCALL).unwrap());
        let print_on_many_streams = || {
            // Some queues are made before the kernel is found, some after, and some meanwhile.
            let mut streams: Vec<_> = (0..STREAMS).map(|_| gpu.stream().unwrap()).collect();
            let _buffers: Vec<_> = streams[..2].iter_mut().map(|each| each.zeros::<u8>(1).unwrap()).collect();
            let greet = module.kernel("greet").unwrap().typed::<(i32, f64)>().unwrap();
            let mut graph = Graph::new();
            graph.push(&greet, one(), greet.bind((1, 0.0))).unwrap();
            for stream in &mut streams {
                unsafe { stream.launch(&greet, one(), (2, 0.0)) }.unwrap();
                unsafe { stream.batch().launch(&greet, one(), (3, 0.0)) }.unwrap();
                unsafe { stream.replay(&mut graph) }.unwrap();
            }
            unsafe { streams[0].launch(&greet, one().cooperative(), (4, 0.0)) }.unwrap();
            streams.iter_mut().for_each(|each| each.fence().unwrap().wait_timeout(PATIENCE).unwrap());
        };
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(print_on_many_streams)));
        let printed = output.take();
        let counts = [1, 2, 3, 4].map(|way| printed.matches(&format!("packet: {way} 0.000\n")).count());
        assert_eq!(counts, [4 * STREAMS, 4 * STREAMS, 4 * STREAMS, 4]);
    });
}

#[test]
fn a_graph_that_prints_runs_whole_or_not_at_all_and_names_the_step_that_fails() {
    on_expendable_gpu("gfx1100", |gpu, _| {
        let (output, module, mut stream) =
            (Captured::from(gpu), gpu.load(HOSTCALL).unwrap(), gpu.stream().unwrap());
        let greet = module.kernel("greet").unwrap().typed::<(i32, f64)>().unwrap();
        let check = module.kernel("check").unwrap().typed::<(i32,)>().unwrap();
        let (mut graph, mut filled) = (Graph::new(), stream.zeros::<u32>(4).unwrap());
        graph.push(&greet, one(), greet.bind((1, 0.0))).unwrap();
        graph.push_fill(&mut filled, 7).unwrap();
        graph.push(&check, one(), check.bind((1,))).unwrap();
        let last = graph.push(&check, one(), check.bind((1,))).unwrap();

        graph.args_mut(last).unwrap().clear();
        assert_says(unsafe { stream.replay(&mut graph) }, "argument 0");
        assert_eq!((stream.download(&filled).unwrap(), output.take()), (vec![0; 4], String::new()));

        graph.args_mut(last).unwrap().value(0, 0i32).unwrap();
        assert_eq!(fault(unsafe { stream.replay(&mut graph) }.unwrap().wait()).launch, Some(3));
        assert!(output.take().ends_with("packet: 1 0.000\nDevice-side assertion `condition' failed.\n"));
    });
}

#[test]
fn an_hsa_queue_gets_a_hostcall_buffer_when_it_needs_one_and_takes_it_along() {
    on_gpu("gfx1100", |gpu, machine| {
        let (output, pinned) = (Captured::from(gpu), || machine.counters().host_bytes);
        let (queue, mut kernargs) = (gpu.queue(64).unwrap(), gpu.host_memory(4096).unwrap());
        let greet = gpu.load(HOSTCALL).unwrap().kernel("greet").unwrap().typed::<(i32, f64)>().unwrap();
        let before = pinned();
        let packet = queue.prepare(&greet, one(), &greet.bind((5, 0.5)), &mut kernargs, 0).unwrap();
        // The device library has 4 KiB for each wave, and a gfx1100 holds 32 on each of its 96 compute units.
        let buffer_bytes = 96 * 32 * 4096;
        assert!(pinned() >= before + buffer_bytes);
        unsafe { queue.submit(packet, None) }.unwrap();
        queue.synchronize().unwrap();
        assert!(output.take().ends_with("packet: 5 0.500\n"));
        drop(queue);
        eventually("every buffer has gone", || gpu.trim().is_ok() && pinned() < buffer_bytes);
    });
}

#[test]
fn finding_a_kernel_that_prints_can_be_tried_again_wherever_it_fails() {
    let mut refusals = 0;
    for passing in 0.. {
        let mut was_reached = false;
        on_gpu("gfx1152", |gpu, machine| {
            let (output, module) = (Captured::from(gpu), gpu.load(HOSTCALL).unwrap());
            let (gate, mut streams) = (Gate::new(gpu), [0; 3].map(|_| gpu.stream().unwrap()));
            let mut held = [0; 3].map(|_| gpu.pinned(1).unwrap());
            streams.iter_mut().zip(&mut held).for_each(|(stream, held)| _ = gate.stall(stream, held));
            machine.fail_own_call(passing, kfd_sys::Errno::EIO);
            refusals += usize::from(module.kernel("greet").is_err());
            was_reached = !machine.cancel_failure();
            gate.open();
            let greet = module.kernel("greet").unwrap().typed::<(i32, f64)>().unwrap();
            streams.iter_mut().for_each(|stream| assert_greets(stream, &greet, &output, 1));
        });
        if !was_reached {
            break;
        }
    }
    assert!(refusals >= 3, "each of the three queues needs memory from the driver");
}

#[test]
fn output_that_overflows_is_an_error_of_one_wait() {
    on_any_gpu("gfx1100", |gpu, _| {
        let (output, mut stream) = (Captured::from(gpu), gpu.stream().unwrap());
        let greet = gpu.load(BUFFERED).unwrap().kernel("greet").unwrap().typed::<(i32, f64)>().unwrap();
        let printed =
            unsafe { stream.launch(&greet, Grid::groups(400, 64).unwrap(), (0, 0.0)) }.unwrap().clone();
        let mut follower = gpu.stream().unwrap();
        follower.wait_for(&printed).unwrap();
        assert!(matches!(follower.synchronize(), Err(Error::OutputOverflow { kernel }) if kernel == "greet"));
        assert!(output.take().ends_with("print less in one launch\n"));
        [follower, stream].into_iter().for_each(|stream| stream.close().unwrap());
    });
}

#[test]
fn a_failed_assert_prints_its_message_and_traps() {
    for target in TARGETS {
        on_expendable_gpu(target, |gpu, _| {
            let (output, mut stream) = (Captured::from(gpu), gpu.stream().unwrap());
            let check = gpu.load(HOSTCALL).unwrap().kernel("check").unwrap().typed::<(i32,)>().unwrap();
            unsafe { stream.launch(&check, one(), (1,)) }.unwrap().wait().unwrap();
            let fault = fault(unsafe { stream.launch(&check, one(), (0,)) }.unwrap().wait());
            assert_eq!((&fault.kind, &fault.kernels[..]), (&FaultKind::Trap, &["check".to_owned()][..]));
            assert_eq!(output.take(), "Device-side assertion `condition' failed.\n");
        });
    }
}

#[test]
fn an_assert_that_fails_in_many_work_items_is_printed_with_a_count() {
    for target in TARGETS {
        on_expendable_gpu(target, |gpu, _| {
            let output = Captured::from(gpu);
            let check = gpu.load(HOSTCALL).unwrap().kernel("check").unwrap().typed::<(i32,)>().unwrap();
            let fail = |items| {
                let mut stream = gpu.stream().unwrap();
                fault(
                    unsafe { stream.launch(&check, Grid::items(items, items).unwrap(), (0,)) }
                        .unwrap()
                        .wait(),
                );
                output.take()
            };
            assert_eq!(fail(32), "Device-side assertion `condition' failed. (32 times)\n");
            // A wave that is very late gets a line of its own, and no wave has more than one.
            let text = fail(256);
            assert!(
                (1..=8).contains(&text.lines().count()) && text.lines().all(|line| line.ends_with(" times)")),
                "{text}"
            );
        });
    }
}

#[test]
fn a_kernel_that_needs_a_missing_service_is_refused_by_name() {
    on_gpu("gfx1100:no-atomics", |gpu, _| {
        let module = gpu.load(HOSTCALL).unwrap();
        let cooperate = module.kernel("cooperate").unwrap();
        let launched = unsafe { gpu.stream().unwrap().launch_dyn(&cooperate, one(), &cooperate.args()) };
        assert_says(launched, "cooperate: it waits for other workgroups");
        assert_says(
            module.kernel("greet"),
            "greet: it needs hostcall (printf, assert or malloc) without PCIe atomics",
        );
    });
}

#[test]
fn a_service_that_is_only_listed_faults_by_name_if_it_is_used() {
    on_gpu("gfx1100", |gpu, _| {
        let (user, mut stream) =
            (kernel::<(Out<u32>, u32)>(gpu, "use_hidden_pointer"), gpu.stream().unwrap());
        let mut out = stream.zeros(1).unwrap();
        unsafe { stream.launch(&user, one(), (&mut out, 104)) }.unwrap();
        assert_says(stream.download(&out), "in a use of device-side enqueue, which aqlrt lacks");
    });
}

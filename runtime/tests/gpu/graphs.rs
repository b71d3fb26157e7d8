//! Graphs with copies and fills, captures, and launches that have nothing to do.

use aqlrt::*;

use crate::rig::*;

type Step = TypedKernel<(In<f32>, Out<f32>, u32)>;

/// One of each call that a stream can record.
fn round(
    stream: &mut Stream,
    step: &Step,
    input: &Pinned<f32>,
    state: &mut Buffer<f32>,
    output: &mut Pinned<f32>,
) -> Result<Fence> {
    let (mut spare, constants) = (stream.zeros::<f32>(64)?, stream.upload(&[7.0, 8.0, 9.0])?);
    stream.copy(input, &mut spare.slice_mut(..60)?)?;
    stream.copy_within(state, ..63, 1)?;
    stream.copy(&state.slice(5..8)?, &mut spare.slice_mut(..3)?)?;
    let mut batch = stream.batch();
    unsafe { batch.launch(step, Grid::items(64, 64)?, (&spare, &mut *state, 3)) }?;
    unsafe { batch.launch(step, Grid::items(32, 32)?, (&*state, &mut spare, 4)) }?;
    batch.submit()?;
    stream.fill(&mut spare.cast_mut::<[f32; 2]>()?.into_slice(20..23)?, [0.25, 0.75])?;
    stream.fill(&mut spare.slice_mut(50..52)?, 1.5)?;
    stream.write(&[-1.0], &mut spare.slice_mut(52..53)?)?;
    let column = Rectangle { width: 1, height: 3, source_pitch: 1, destination_pitch: 4 };
    stream.copy_pitched(&constants, &mut spare.slice_mut(10..)?, column)?;
    stream.copy(&spare, output)
}

fn round_on_host(input: &[f32], state: &mut [f32; 64]) -> [f32; 64] {
    let mut spare = [0.0; 64];
    spare[..60].copy_from_slice(input);
    state.copy_within(..63, 1);
    spare[..3].copy_from_slice(&state[5..8]);
    *state = spare.map(|value| value * 0.5 + 3.0);
    (0..32).for_each(|index| spare[index] = state[index] * 0.5 + 4.0);
    spare[40..46].copy_from_slice(&[0.25, 0.75].repeat(3));
    spare[50..53].copy_from_slice(&[1.5, 1.5, -1.0]);
    [spare[10], spare[14], spare[18]] = [7.0, 8.0, 9.0];
    spare
}

#[test]
fn a_captured_graph_does_what_the_calls_would_have() {
    on_each_gpu(|gpu| {
        let step: Step = kernel(gpu, "step");
        let (mut recorder, mut plain) = (gpu.stream().unwrap(), gpu.stream().unwrap());
        let mut profiled = gpu.stream_with(&QueueOptions::default().profiling()).unwrap();
        let (mut input, mut output) = (gpu.pinned(60).unwrap(), gpu.pinned(64).unwrap());
        let (mut state, mut expected_state) = (plain.upload(&[1.0; 64]).unwrap(), [1.0; 64]);
        let mut graph =
            recorder.capture(|stream| round(stream, &step, &input, &mut state, &mut output)).unwrap();
        assert_eq!(recorder.download(&state).unwrap(), expected_state);
        let mut outer = recorder.capture(|stream| unsafe { stream.replay(&mut graph) }).unwrap();
        for turn in 0..6 {
            input.write().unwrap().iter_mut().zip(turn..).for_each(|(place, value)| *place = value as f32);
            match turn {
                0 | 1 => unsafe { recorder.replay(&mut graph) },
                2 => unsafe { plain.replay(&mut graph) },
                3 => unsafe { profiled.replay(&mut graph) },
                4 => unsafe { plain.replay(&mut outer) },
                _ => round(&mut recorder, &step, &input, &mut state, &mut output),
            }
            .unwrap();
            assert_eq!(output.read().unwrap(), round_on_host(input.read().unwrap(), &mut expected_state));
        }
        assert_eq!(profiled.take_spans().unwrap().len(), graph.len());
    });
}

#[test]
fn copies_and_fills_are_pushed_between_launches_and_take_one_doorbell() {
    on_any_gpu("gfx942", |gpu, _| {
        let (count, mut stream) = (kernel::<(Out<u32>,)>(gpu, "count"), gpu.stream().unwrap());
        let (mut counter, mut log) = (stream.zeros::<u32>(1).unwrap(), gpu.pinned::<u32>(300).unwrap());
        let mut graph = Graph::new();
        graph.push_fill(&mut counter, 10).unwrap();
        for mut entry in log.chunks_mut(1).unwrap() {
            graph.push(&count, one(), count.bind((&mut counter,))).unwrap();
            graph.push_copy(&counter, &mut entry).unwrap();
        }
        assert_says(graph.push_copy(&counter, &mut log), "the source has 1 elements");
        assert_eq!((graph.len(), graph.launches().count()), (601, 300));
        let number = |fence: Fence| {
            format!("{fence:?}").rsplit(' ').next().unwrap().trim_end_matches(')').parse::<u64>().unwrap()
        };
        let [first, second] = [0; 2].map(|_| number(unsafe { stream.replay(&mut graph) }.unwrap()));
        assert_eq!(second, first + 1);
        assert_eq!(log.read().unwrap(), (11..311).collect::<Vec<_>>());
    });
}

#[test]
fn a_captured_launch_can_be_changed() {
    on_any_gpu("gfx1201", |gpu, _| {
        let (set, mut stream) = (kernel::<(Out<u32>, u64, u32)>(gpu, "set"), gpu.stream().unwrap());
        let mut out = stream.zeros::<u32>(3).unwrap();
        let record = |stream: &mut Stream| {
            stream.fill(&mut out.slice_mut(..1)?, 9)?;
            unsafe { stream.launch(&set, one(), (&mut out, 1, 5)) }.map(drop)
        };
        let mut graph = stream.capture(record).unwrap();
        let (node, _) = graph.launches().find(|(_, kernel)| kernel.name() == "set").unwrap();
        unsafe { stream.replay(&mut graph) }.unwrap();
        graph.args_mut(node).unwrap().value(1, 2u64).unwrap();
        unsafe { stream.replay(&mut graph) }.unwrap();
        assert_eq!(stream.download(&out).unwrap(), [9, 5, 5]);
    });
}

#[test]
fn a_capture_refuses_what_needs_a_result_and_always_ends() {
    on_any_gpu("gfx1100", |gpu, _| {
        let (mut stream, mut growing) = (gpu.stream().unwrap(), gpu.growable::<u32>(9).unwrap());
        let (mut buffer, earlier) = (stream.upload(&[1u32]).unwrap(), stream.fence().unwrap());
        stream.begin_capture().unwrap();
        let captured = stream.fill(&mut buffer, 2).unwrap();
        assert_says(captured.wait(), "captured into a graph and has not run");
        assert_says(stream.synchronize(), "captured into a graph");
        assert_says(gpu.stream().unwrap().wait_for(&captured), "captured into a graph");
        assert_says(stream.download(&buffer), "cannot copy to ordinary memory");
        assert_says(stream.wait_for(&earlier), "cannot wait for a fence");
        assert_says(stream.timed_fence(), "cannot time a fence");
        assert_says(stream.resize(&mut growing, 1), "cannot resize");
        assert_says(stream.capture(|_| Ok(())), "cannot start another capture");
        assert_eq!(stream.end_capture().unwrap().len(), 1);
        assert_says(stream.end_capture(), "not capturing");

        assert!(
            stream.capture(|stream| stream.fill(&mut buffer, 3).and(Err::<(), _>(Error::Cancelled))).is_err()
        );
        let panics = || stream.capture::<()>(|_| std::panic::resume_unwind(Box::new(())));
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panics)).is_err());
        assert!(!stream.is_capturing());
        assert_eq!(stream.download(&buffer).unwrap(), [1]);
    });
}

#[test]
fn a_graph_holds_no_copy_that_its_gpu_cannot_do() {
    on_any("gfx1100:small-bar,gfx1032:small-bar", false, |gpus, machine| {
        let [mut near, mut far] = [0, 1].map(|index| gpus[index].stream().unwrap());
        let (source, mut destination) = (far.zeros::<u8>(8).unwrap(), near.zeros(8).unwrap());
        let captured = near.capture(|stream| stream.copy(&source, &mut destination));
        assert!(matches!(captured, Err(Error::NoPeerAccess { from: 0, to: 1 })) || machine.is_none());
    });
}

#[test]
fn an_empty_grid_launches_nothing() {
    on_any_gpu("gfx1100", |gpu, _| {
        let (count, mut stream) = (kernel::<(Out<u32>,)>(gpu, "count"), gpu.stream().unwrap());
        let mut counter = stream.zeros::<u32>(1).unwrap();
        let empty = [Grid::covering(0usize, 64), Grid::groups([4, 0], 8), Grid::items([3, 1, 0], 2)]
            .map(Result::unwrap);
        for grid in empty {
            unsafe { stream.launch(&count, grid, (&mut counter,)) }.unwrap().wait().unwrap();
        }
        assert_says(
            unsafe { stream.launch(&count, Grid::groups(0, 2048).unwrap(), (&mut counter,)) },
            "the kernel allows",
        );

        let mut graph = Graph::new();
        let nodes = [empty[0], one(), empty[1]]
            .map(|grid| graph.push(&count, grid, count.bind((&mut counter,))).unwrap());
        let mut total = 0;
        for sizes in [[0, 1, 0], [2, 0, 4], [0, 0, 0], [8, 16, 32]] {
            for (node, size) in nodes.into_iter().zip(sizes) {
                graph.set_grid(node, Grid::groups(size, 1).unwrap()).unwrap();
                total += size;
            }
            unsafe { stream.replay(&mut graph) }.unwrap();
            assert_eq!(stream.download(&counter).unwrap(), [total]);
        }
    });
}

#[test]
fn a_faults_position_counts_copies_and_empty_launches() {
    on_expendable_gpu("gfx1201", |gpu, _| {
        let [count, trap] = ["count", "trap"].map(|name| kernel::<(Out<u32>,)>(gpu, name));
        let launches =
            [(&count, one()), (&count, Grid::items(0, 1).unwrap()), (&count, one()), (&trap, one())];
        let record = |stream: &mut Stream| {
            let mut out = stream.zeros::<u32>(1)?;
            let mut batch = stream.batch();
            launches
                .iter()
                .try_for_each(|(kernel, grid)| unsafe { batch.launch(kernel, *grid, (&mut out,)) })?;
            batch.submit()
        };
        assert_eq!(fault(record(&mut gpu.stream().unwrap()).and_then(|done| done.wait())).launch, Some(3));
        let mut stream = gpu.stream().unwrap();
        let mut graph = stream.capture(record).unwrap();
        assert_eq!(fault(unsafe { stream.replay(&mut graph) }.and_then(|done| done.wait())).launch, Some(4));
    });
}

//! Views, owned parts and casts, and the copies that work within and between them.

use aqlrt::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::rig::*;

fn seeded(cases: u32) -> TestRunner {
    TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(16),
        failure_persistence: None,
        ..Config::default()
    })
}

#[test]
fn views_split_chunk_and_cast_as_slices_do() {
    on_any_gpu("gfx1100", |gpu, _| {
        let (mut stream, mut host) = (gpu.stream().unwrap(), (0..103u32).collect::<Vec<_>>());
        let mut buffer = stream.upload(&host).unwrap();
        let (front, mut back) = buffer.slice_mut(3..).unwrap().split_at_mut(50).unwrap();
        stream.copy(&front, &mut back).unwrap();
        host.copy_within(3..53, 53);
        for (index, mut chunk) in buffer.slice_mut(..25).unwrap().chunks_mut(10).unwrap().enumerate().rev() {
            stream.fill(&mut chunk, 1000 + index as u32).unwrap();
        }
        host[..25].chunks_mut(10).enumerate().for_each(|(index, chunk)| chunk.fill(1000 + index as u32));
        stream.fill(&mut buffer.cast_mut::<u8>().unwrap().into_slice(401..407).unwrap(), 0xAB).unwrap();
        bytemuck::cast_slice_mut::<_, u8>(&mut host)[401..407].fill(0xAB);
        stream.fill_pattern(&mut buffer.slice_mut(30..36).unwrap(), &[7, 8, 9]).unwrap();
        host[30..36].copy_from_slice(&[7, 8, 9, 7, 8, 9]);
        assert_says(
            stream.fill_pattern(&mut buffer, &[1, 2]),
            "103 elements are not a whole number of patterns of 2",
        );
        assert_eq!(stream.download(&buffer).unwrap(), host);

        let inner = buffer.slice(10..).unwrap().slice(2..).unwrap().slice(..4).unwrap();
        assert_eq!((inner.address(), inner.len()), (buffer.address() + 48, 4));
        assert_eq!(
            stream.download(&inner.cast::<[u16; 4]>().unwrap()).unwrap(),
            bytemuck::cast_slice::<_, [u16; 4]>(&host[12..16])
        );
        let lengths = |len| buffer.chunks(len).unwrap().map(|chunk| chunk.len()).collect::<Vec<_>>();
        assert_eq!((lengths(50), lengths(usize::MAX)), (vec![50, 50, 3], vec![103]));

        assert_says(buffer.chunks(0).map(drop), "at least one element");
        assert_says(buffer.split_at_mut(104), "not within the 103 elements");
        assert_says(buffer.cast::<u64>(), "412 bytes are not a whole number of u64");
        assert_says(buffer.slice(1..3).unwrap().cast::<u64>(), "is not aligned for u64");
        let refusal = buffer.into_cast::<u64>().unwrap_err();
        assert_eq!(stream.download(&refusal.buffer).unwrap(), host);
    });
}

#[test]
fn one_buffer_is_both_the_input_and_the_output() {
    on_each_gpu(|gpu| {
        let vadd = kernel::<(In<f32>, In<f32>, Out<f32>, u32)>(gpu, "vadd");
        let (mut stream, mut other) = (gpu.stream().unwrap(), gpu.copy_stream().unwrap());
        let mut buffer = stream.upload(&[1.0, 2.0, 3.0, 4.0]).unwrap();
        let (all, grid) = (buffer.in_out(), Grid::covering(4usize, 64).unwrap());
        unsafe { stream.launch(&vadd, grid, (all, all, all, 4)) }.unwrap();
        let (front, back) = (all.slice(..2).unwrap(), all.slice(2..).unwrap());
        unsafe { stream.launch(&vadd, grid, (front, back, back, 2)) }.unwrap();
        assert_eq!(other.download(&buffer).unwrap(), [2.0, 4.0, 8.0, 12.0]);
    });
}

#[test]
fn an_absent_buffer_is_a_null_pointer() {
    on_any_gpu("gfx942", |gpu, _| {
        let add = kernel::<(In<u32>, Out<u32>, Out<u32>)>(gpu, "add_if_given");
        let mut stream = gpu.stream().unwrap();
        let (input, mut output) = (stream.upload(&[10]).unwrap(), stream.zeros(1).unwrap());
        let mut nulls = stream.zeros(1).unwrap();
        for case in 0..4 {
            let arguments =
                ((case & 1 == 0).then_some(&input), (case & 2 == 0).then_some(&mut output), &mut nulls);
            unsafe { stream.launch(&add, one(), arguments) }.unwrap();
            assert_eq!(stream.download(&nulls).unwrap(), [case]);
        }
        unsafe { stream.launch(&add, one(), (Null, Some(&mut output.slice_mut(..).unwrap()), &mut nulls)) }
            .unwrap();
        assert_eq!(stream.download(&output).unwrap(), [12]);
    });
}

#[test]
fn streams_on_different_parts_do_not_wait_for_each_other() {
    on_each_gpu(|gpu| {
        let gate = Gate::new(gpu);
        let (mut slow, mut quick, mut dma) =
            (gpu.stream().unwrap(), gpu.stream().unwrap(), gpu.copy_stream().unwrap());
        let mut arena = quick.upload(&[1u32, 2, 3, 4, 5, 6]).unwrap();
        let (mut first, mut second) = (arena.split_to(1).unwrap(), arena.split_to(2).unwrap());
        let held = gate.stall(&mut slow, &mut first);
        quick.fill(&mut second, 20).unwrap();
        dma.copy(&second, &mut arena.slice_mut(..2).unwrap()).unwrap().wait_timeout(PATIENCE).unwrap();
        assert_eq!(quick.download(&arena).unwrap(), [20, 20, 6]);
        assert!(!held.is_done().unwrap());
        gate.open();
        assert_eq!(dma.download(&first).unwrap(), [2]);
    });
}

#[test]
fn both_parts_follow_the_work_on_the_whole() {
    on_any_gpu("gfx90a", |gpu, _| {
        let gate = Gate::new(gpu);
        let (mut writer, mut reader) = (gpu.stream().unwrap(), gpu.stream().unwrap());
        let mut whole = writer.upload(&[5u32, 6]).unwrap();
        gate.stall(&mut writer, &mut whole.slice_mut(1..).unwrap());
        let (rest, mut copy) = (whole.split_off(1).unwrap(), reader.empty(1).unwrap());
        let copied = reader.copy(&rest, &mut copy).unwrap();
        assert!(matches!(copied.wait_timeout(MOMENT), Err(Error::Timeout(_))));
        gate.open();
        assert_eq!([&whole, &copy].map(|part| reader.download(part).unwrap()), [[5], [7]]);
    });
}

#[test]
fn memory_is_reused_only_after_the_last_use_of_every_part() {
    on_any_gpu("gfx1100", |gpu, _| {
        const LEN: usize = 1 << 20;
        let gate = Gate::new(gpu);
        let (mut slow, mut other) = (gpu.stream().unwrap(), gpu.stream().unwrap());
        let mut whole = other.zeros::<u32>(LEN).unwrap();
        let (address, mut part) = (whole.address(), whole.split_off(100).unwrap());
        let held = gate.stall(&mut slow, &mut part);
        drop(part);
        other.synchronize().unwrap();
        drop(whole);
        let meanwhile = other.zeros::<u32>(LEN).unwrap();
        assert_ne!(meanwhile.address(), address);
        gate.open();
        held.wait().unwrap();
        assert!(other.download(&meanwhile).unwrap().iter().all(|&word| word == 0));
    });
}

#[test]
fn threads_work_on_thousands_of_parts_of_one_arena() {
    on_any_gpu("gfx1201", |gpu, _| {
        let mut arena = gpu.pinned::<u32>(4 * 500 * 3).unwrap();
        std::thread::scope(|scope| {
            for thread in 0..4 {
                let mut own = arena.split_to(500 * 3).unwrap();
                scope.spawn(move || {
                    let mut stream = gpu.stream().unwrap();
                    let mut parts: Vec<_> = (0..500).map(|_| own.split_to(3).unwrap()).collect();
                    for (value, part) in (thread * 500..).zip(&mut parts) {
                        stream.fill(part, value).unwrap();
                    }
                    for (value, part) in (thread * 500..).zip(parts) {
                        assert_eq!(part.into_vec().unwrap(), [value; 3]);
                    }
                });
            }
        });
        assert!(arena.is_empty());
    });
}

#[test]
fn what_holds_a_buffer_whole_keeps_it_from_being_split() {
    on_any_gpu("gfx1100", |gpu, _| {
        let (mut buffer, mut graph) = (gpu.stream().unwrap().zeros::<u32>(8).unwrap(), Graph::new());
        graph.push_fill(&mut buffer, 1).unwrap();
        assert_says(buffer.split_off(4), "split the buffer before passing it");
        assert_says(buffer.split_off(9), "not within the 8 elements");
        drop(graph);
        assert_eq!((buffer.split_off(3).unwrap().len(), buffer.len()), (5, 3));
    });
}

#[test]
fn a_part_or_a_cast_gives_away_no_more_than_itself() {
    on_any_gpu("gfx1100", |gpu, _| {
        let mut stream = gpu.stream().unwrap();
        let mut whole = stream.upload(&[1u32, 2, 3, 4]).unwrap();
        whole.export().unwrap();
        let imported = gpu.import::<u32>(whole.split_off(2).unwrap().export().unwrap()).unwrap();
        assert_eq!(stream.download(&imported.slice(..3).unwrap()).unwrap(), [3, 4, 0]);

        let mut registered = gpu.register(vec![1u32, 2, 3]).unwrap();
        assert_eq!(registered.split_off(1).unwrap().into_vec().unwrap(), [2, 3]);
        assert_eq!(registered.into_vec().unwrap(), [1]);
        let bytes = gpu.register(vec![0x0201u16]).unwrap().into_cast::<u8>().unwrap();
        assert_eq!(bytes.into_vec().unwrap(), [1, 2]);
    });
}

#[test]
fn an_unzeroed_buffer_queues_nothing_and_follows_its_memorys_last_use() {
    on_any_gpu("gfx1100", |gpu, _| {
        let gate = Gate::new(gpu);
        let (mut first, mut second) = (gpu.stream().unwrap(), gpu.stream().unwrap());
        let mut earlier = first.zeros::<u32>(1).unwrap();
        let held = gate.stall(&mut first, &mut earlier);
        let address = earlier.address();
        drop(earlier);
        let mut blank = first.empty::<u32>(1).unwrap();
        assert_eq!(format!("{:?}", first.fence().unwrap()), format!("{held:?}"));
        assert_eq!(blank.address(), address);
        let filled = second.fill(&mut blank, 7).unwrap();
        assert!(matches!(filled.wait_timeout(MOMENT), Err(Error::Timeout(_))));
        gate.open();
        assert_eq!(first.download(&blank).unwrap(), [7]);
        assert!(matches!(first.empty::<u64>(usize::MAX), Err(Error::OutOfMemory { .. })));
    });
}

fn moves_as_a_slice_does<E: Engine>(stream: Stream<E>) {
    let stream = std::cell::RefCell::new(stream);
    let places = (0..3000usize, 0..3000usize, prop_oneof![0..3000usize, 0..20usize], any::<bool>());
    let outcome = seeded(40).run(&places, |(start, len, distance, is_forward)| {
        let (mut stream, mut host) = (stream.borrow_mut(), pattern(9000, 1));
        let (from, to) = if is_forward { (start, start + distance) } else { (start + distance, start) };
        let mut buffer = stream.upload(&host).unwrap();
        stream.copy_within(&mut buffer, from..from + len, to).unwrap();
        host.copy_within(from..from + len, to);
        prop_assert!(stream.download(&buffer).unwrap() == host);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn copy_within_is_the_slice_method_on_both_engines() {
    on_each_gpu(|gpu| {
        moves_as_a_slice_does(gpu.stream().unwrap());
        moves_as_a_slice_does(gpu.copy_stream().unwrap());
    });
}

#[test]
fn copy_within_takes_more_than_its_spare_memory_holds_and_refuses_bad_ranges() {
    on_any_gpu("gfx1100", |gpu, _| {
        let (mut stream, mut host) = (gpu.copy_stream().unwrap(), pattern(33 << 20, 2));
        let mut buffer = stream.upload(&host).unwrap();
        for (from, to) in [(0, 3), (5, 1)] {
            stream.copy_within(&mut buffer, from..from + host.len() - 5, to).unwrap();
            let end = from + host.len() - 5;
            host.copy_within(from..end, to);
        }
        assert!(stream.download(&buffer).unwrap() == host);
        assert_says(stream.copy_within(&mut buffer, .., 1), "1..34603009 is not within");
        assert_says(stream.copy_within(&mut buffer, 1..2, usize::MAX), "is not within");
    });
}

fn copies_rectangles<E: Engine>(stream: Stream<E>, mut homes: [Stream; 2]) {
    let stream = std::cell::RefCell::new((stream, &mut homes));
    let shapes = (0..70usize, prop_oneof![0..9usize, 1000..2100usize], [0..9usize, 0..9, 0..9, 0..9]);
    let outcome = seeded(12).run(&shapes, |(width, height, [from_gap, to_gap, from, to])| {
        let (stream, [near, far]) = &mut *stream.borrow_mut();
        let shape =
            Rectangle { width, height, source_pitch: width + from_gap, destination_pitch: width + to_gap };
        let (input, mut output) = (
            pattern(from + height * shape.source_pitch, 3),
            pattern(to + height * shape.destination_pitch, 4),
        );
        let (source, mut destination) = (near.upload(&input).unwrap(), far.upload(&output).unwrap());
        stream
            .copy_pitched(&source.slice(from..).unwrap(), &mut destination.slice_mut(to..).unwrap(), shape)
            .unwrap();
        for row in 0..height {
            output[to + row * shape.destination_pitch..][..width]
                .copy_from_slice(&input[from + row * shape.source_pitch..][..width]);
        }
        prop_assert!(far.download(&destination).unwrap() == output);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn pitched_copies_move_their_rows_and_nothing_else() {
    on_each_gpu(|gpu| {
        let homes = || [gpu.stream().unwrap(), gpu.stream().unwrap()];
        copies_rectangles(gpu.stream().unwrap(), homes());
        copies_rectangles(gpu.copy_stream().unwrap(), homes());
    });
}

#[test]
fn pitched_copies_and_moves_cross_gpus_that_have_no_link() {
    on_any("gfx1100:small-bar,gfx1032:small-bar", false, |gpus, _| {
        let [near, far] = [0, 1].map(|index| move || gpus[index].stream().unwrap());
        copies_rectangles(near(), [near(), far()]);
        copies_rectangles(near(), [far(), near()]);
        let mut buffer = far().upload(&[1u8, 2, 3]).unwrap();
        near().copy_within(&mut buffer, ..2, 1).unwrap();
        assert_eq!(far().download(&buffer).unwrap(), [1, 1, 2]);
    });
}

#[test]
fn a_rectangle_that_does_not_fit_is_refused_with_the_numbers() {
    on_any_gpu("gfx1100", |gpu, _| {
        let mut stream = gpu.stream().unwrap();
        let (source, mut destination) = (stream.zeros::<f32>(10).unwrap(), stream.zeros(6).unwrap());
        let fitting = Rectangle { width: 2, height: 3, source_pitch: 4, destination_pitch: 2 };
        let mut copy = |shape| stream.copy_pitched(&source, &mut destination, shape);
        copy(fitting).unwrap();
        copy(Rectangle { height: 1, source_pitch: usize::MAX, ..fitting }).unwrap().wait().unwrap();
        assert_says(
            copy(Rectangle { source_pitch: 5, ..fitting }),
            "take 12 elements, and the source has 10",
        );
        assert_says(copy(Rectangle { destination_pitch: 1, ..fitting }), "destination's pitch is 1");
        assert_says(copy(Rectangle { height: usize::MAX, ..fitting }), "and the source has 10");
    });
}

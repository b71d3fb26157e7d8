//! Fences that have a time.

use std::time::{Duration, Instant};

use aqlrt::*;

use crate::rig::*;

#[test]
fn the_time_between_fences_lies_within_what_the_host_saw() {
    on_each_gpu(|gpu| {
        let (gate, mut stream, mut dma) = (Gate::new(gpu), gpu.stream().unwrap(), gpu.copy_stream().unwrap());
        let mut out = stream.zeros::<u32>(1).unwrap();
        let outer = Instant::now();
        let start = stream.timed_fence().unwrap();
        gate.stall(&mut stream, &mut out);
        let end = stream.timed_fence().unwrap();
        dma.copy(&out, &mut gpu.pinned(1).unwrap()).unwrap();
        let copied = dma.timed_fence().unwrap();
        start.wait().unwrap();
        std::thread::sleep(MOMENT);
        gate.open();
        // The bounds hold however slow the machine is. Half the pause is left for the error of the clock's samples.
        for fence in [&end, &copied] {
            let measured = fence.duration_since(&start).unwrap();
            assert!(MOMENT / 2 <= measured && measured <= outer.elapsed() + MOMENT / 2, "{measured:?}");
        }
        assert_eq!(start.duration_since(&end).unwrap(), Duration::ZERO);
        assert_says(stream.fence().unwrap().duration_since(&start), "from the stream's `timed_fence`");
    });
}

#[test]
fn a_time_outlasts_its_signal_and_its_stream() {
    on_any_gpu("gfx1100", |gpu, _| {
        let mut stream = gpu.stream().unwrap();
        let fences: Vec<_> = (0..2500).map(|_| stream.timed_fence().unwrap()).collect();
        drop(stream);
        fences.last().unwrap().time().unwrap();
        assert!(fences.iter().map(|fence| fence.time().unwrap()).is_sorted());
    });
}

#[test]
fn timing_adds_one_packet_and_splits_no_batch() {
    on_gpu("gfx1100", |gpu, _| {
        let (nothing, mut stream) = (kernel::<()>(gpu, "nothing"), gpu.stream().unwrap());
        let start = stream.timed_fence().unwrap();
        let mut batch = stream.batch();
        (0..100).for_each(|_| unsafe { batch.launch(&nothing, one(), ()) }.unwrap());
        drop(batch);
        let end = stream.timed_fence().unwrap();
        assert!(format!("{end:?}").ends_with("submission 3)"), "{end:?}");
        assert!(end.duration_since(&start).unwrap() > Duration::ZERO);
    });
}

#[test]
fn a_fence_that_is_never_reached_has_no_time() {
    on_expendable_gpu("gfx1100", |gpu, _| {
        let (gate, mut stream) = (Gate::new(gpu), gpu.stream().unwrap());
        let mut out = stream.zeros::<u32>(1).unwrap();
        gate.stall(&mut stream, &mut out);
        let end = stream.timed_fence().unwrap();
        stream.cancel().unwrap();
        assert!(matches!(end.time(), Err(Error::Cancelled)));
    });
}

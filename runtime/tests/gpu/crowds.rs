//! Launches while every queue is taken, which streams leave in an inbox for the scheduler.

use std::sync::Mutex;

use aqlrt::*;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::rig::*;

type Step = TypedKernel<(In<f32>, Out<f32>, u32)>;

/// A stream whose launches each halve a number and add another, so that their order shows in the result.
struct Chain {
    stream: Stream,
    step: Step,
    cell: Buffer<f32>,
    expected: f32,
}

impl Chain {
    /// It has launched once, which gives it its permits.
    fn new(gpu: &Device, step: &Step) -> Self {
        let mut stream = gpu.stream().unwrap();
        let mut chain = Self { cell: stream.zeros(1).unwrap(), stream, step: step.clone(), expected: 0.0 };
        chain.extend(1).unwrap().wait().unwrap();
        chain
    }

    fn extend(&mut self, number: u32) -> Result<Fence> {
        let cell = self.cell.in_out();
        let fence = unsafe { self.stream.launch(&self.step, one(), (cell, cell, number)) }?.clone();
        self.expected = self.expected * 0.5 + number as f32;
        Ok(fence)
    }

    fn check(&mut self) {
        assert_eq!(self.stream.download(&self.cell).unwrap(), [self.expected]);
    }
}

/// Runs a test with three chains, while stalled kernels hold every queue and more wait for one. The test opens the gate.
fn in_a_crowd(test: impl FnOnce(&Device, [Chain; 3], &Gate)) {
    on_gpu("gfx1152", |gpu, machine| {
        let (gate, step) = (Gate::new(gpu), kernel(gpu, "step"));
        let chains = [(); 3].map(|()| Chain::new(gpu, &step));
        let mut crowd: Vec<_> = (0..140).map(|_| (gpu.stream().unwrap(), gpu.pinned(1).unwrap())).collect();
        gpu.trim().unwrap();
        crowd.iter_mut().for_each(|(stream, out)| _ = gate.stall(stream, out));
        eventually("every queue is taken", || machine.counters().live_queues >= 126);
        test(gpu, chains, &gate);
        crowd.iter().for_each(|(_, out)| assert_eq!(out.read().unwrap(), [1]));
    });
}

#[test]
fn other_streams_and_the_host_wait_for_launches_that_have_no_queue() {
    in_a_crowd(|_, [mut first, mut reader, mut writer], gate| {
        (0..50).for_each(|number| _ = first.extend(number).unwrap());
        unsafe { reader.stream.launch(&reader.step, one(), (&first.cell, &mut reader.cell, 7)) }.unwrap();
        reader.expected = first.expected * 0.5 + 7.0;
        first.extend(3).unwrap();
        let fence = writer.extend(9).unwrap();
        assert!(matches!(fence.wait_timeout(MOMENT), Err(Error::Timeout(_))));
        // Its launch is still to run when the stream and the buffer are dropped.
        let orphan = writer.extend(11).unwrap();
        drop(writer);
        gate.open();
        orphan.wait().unwrap();
        [first, reader].iter_mut().for_each(Chain::check);
    });
}

#[test]
fn cancelling_loses_a_streams_waiting_launches_and_no_others() {
    in_a_crowd(|gpu, [mut doomed, mut follower, mut bystander], gate| {
        let lost = doomed.extend(5).unwrap();
        bystander.extend(5).unwrap();
        follower.stream.wait_for(&lost).unwrap();
        doomed.extend(6).unwrap();
        doomed.stream.cancel().unwrap();
        bystander.extend(6).unwrap();
        let spoilt = gpu.copy_stream().unwrap().download(&doomed.cell).map(drop);
        for outcome in [lost.wait(), doomed.extend(7).map(drop), follower.stream.synchronize(), spoilt] {
            assert!(matches!(outcome, Err(Error::Cancelled)), "{outcome:?}");
        }
        gate.open();
        bystander.check();
    });
}

#[test]
fn a_launch_stays_behind_a_batch_that_was_never_submitted() {
    in_a_crowd(|_, [mut chain, ..], gate| {
        chain.extend(2).unwrap();
        let (cell, mut batch) = (chain.cell.in_out(), chain.stream.batch());
        unsafe { batch.launch(&chain.step, one(), (cell, cell, 100)) }.unwrap();
        std::mem::forget(batch);
        chain.expected = chain.expected * 0.5 + 100.0;
        chain.extend(3).unwrap();
        gate.open();
        chain.check();
    });
}

#[test]
fn a_stream_that_gets_no_queue_is_held_up_before_its_launches_fill_memory() {
    in_a_crowd(|_, mut chains, gate| {
        for chain in &mut chains {
            let mut numbers = 0..100_000;
            let flood = || numbers.try_for_each(|number| chain.extend(number).map(drop));
            assert!(matches!(interruptible(|| true, flood), Err(Error::Interrupted)));
            assert!((1024..=4097).contains(&numbers.start), "{numbers:?}");
        }
        gate.open();
        chains.iter_mut().for_each(Chain::check);
    });
}

#[test]
fn streams_keep_their_order_as_they_gain_and_lose_queues() {
    const THREADS: u64 = 3;
    on_any_gpu("gfx1201", |gpu, _| {
        let (step, mut first) = (kernel(gpu, "step"), gpu.stream().unwrap());
        let shared = Mutex::new((first.zeros::<f32>(1).unwrap(), 0.0f32));
        first.close().unwrap();
        let work = |thread: u64| {
            let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, bytemuck::bytes_of(&[thread; 4]));
            let mut chains: Vec<_> = (0..40).map(|_| Chain::new(gpu, &step)).collect();
            for turn in 0..3000 {
                let chain = &mut chains[random.random_range(0..40)];
                (0..random.random_range(1..4)).for_each(|number| _ = chain.extend(turn + number).unwrap());
                if turn % 100 == 99 {
                    // A stream that has waited for another no longer counts as independent, so a new one takes over.
                    let (mut other, (total, expected)) =
                        (gpu.stream().unwrap(), &mut *shared.lock().unwrap());
                    unsafe { other.launch(&step, one(), (&chain.cell, &mut *total, turn)) }.unwrap();
                    *expected = chain.expected * 0.5 + turn as f32;
                    assert_eq!(other.download(total).unwrap(), [*expected]);
                    *chain = Chain::new(gpu, &step);
                }
            }
            chains.iter_mut().for_each(Chain::check);
        };
        std::thread::scope(|scope| (0..THREADS).for_each(|thread| _ = scope.spawn(move || work(thread))));
    });
}

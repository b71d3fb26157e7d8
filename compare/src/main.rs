//! Measures one piece of work through the Rust API: `rust-rows CODE_OBJECT ROW NUMBER`.
//!
//! `scripts/compare` runs it under the shim. It prints what `programs/measure.h` describes.
#![allow(unsafe_code)]

mod measure;

use std::hint::black_box;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use aqlrt::{Buffer, Device, Graph, Grid, In, Module, Out, Stream, TypedKernel};
use nix::time::{ClockId, clock_gettime};

use self::measure::{BURST, Outcome, cpu_time_of, finish, let_the_emulator_sleep, measure, timed};

type Vadd = TypedKernel<(In<f32>, In<f32>, Out<f32>, u32)>;

const ITEMS: u32 = 64;

/// A stream with buffers of its own.
struct Lane {
    stream: Stream,
    vadd: Vadd,
    grid: Grid,
    buffers: [Buffer<f32>; 3],
}

impl Lane {
    fn new(gpu: &Device, module: &Module) -> Outcome<Self> {
        let mut stream = gpu.stream()?;
        let mut buffer = || stream.zeros(ITEMS as usize);
        let buffers = [buffer()?, buffer()?, buffer()?];
        Ok(Self {
            stream,
            vadd: module.kernel("vadd")?.typed()?,
            grid: Grid::covering(ITEMS, ITEMS)?,
            buffers,
        })
    }

    fn launch(&mut self, times: usize) -> Outcome {
        let [a, b, sum] = &mut self.buffers;
        for _ in 0..times {
            // SAFETY: vadd reads two buffers and writes the third, all of `ITEMS` elements.
            unsafe { self.stream.launch(&self.vadd, black_box(self.grid), (&*a, &*b, &mut *sum, ITEMS)) }?;
        }
        Ok(())
    }
}

/// `started` is the monotonic clock's reading just before this program was executed.
fn first_launch(gpu: &Device, module: &Module, started: u64) -> Outcome {
    let mut lane = Lane::new(gpu, module)?;
    lane.launch(1)?;
    lane.stream.synchronize()?;
    let now = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?);
    finish((now - Duration::from_nanos(started)).as_nanos() as f64, 1)
}

fn lanes(gpu: &Device, module: &Module, count: usize) -> Outcome<Vec<Lane>> {
    (0..count).map(|_| Lane::new(gpu, module)).collect()
}

/// One burst, in which each stream gets one launch before any gets its next.
fn launch_in_turn(lanes: &mut [Lane]) -> Outcome {
    if let [only] = lanes {
        return only.launch(BURST);
    }
    (0..BURST / lanes.len()).try_for_each(|_| lanes.iter_mut().try_for_each(|lane| lane.launch(1)))
}

fn synchronize(lanes: &mut [Lane]) -> Outcome {
    Ok(lanes.iter_mut().try_for_each(|lane| lane.stream.synchronize())?)
}

/// Streams whose rings have been filled once, so that their pages are present, as the real driver makes them at once.
fn warm_lanes(gpu: &Device, module: &Module, count: usize) -> Outcome<Vec<Lane>> {
    let mut lanes = lanes(gpu, module, count)?;
    for _ in 0..10 * count.min(10) {
        launch_in_turn(&mut lanes)?;
        synchronize(&mut lanes)?;
    }
    Ok(lanes)
}

fn enqueue(gpu: &Device, module: &Module, streams: usize) -> Outcome {
    let mut lanes = warm_lanes(gpu, module, streams)?;
    measure(BURST, || {
        let_the_emulator_sleep();
        let time = timed(|| launch_in_turn(&mut lanes))?;
        synchronize(&mut lanes)?;
        Ok(time)
    })
}

struct Unpark(std::thread::Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Launches and awaits the launch as an executor would, while `futures` others are pending. Those are for launches of
/// their own, 100 on a stream, which all wait for one kernel that never ends.
fn await_among(gpu: &Device, module: &Module, futures: usize) -> Outcome {
    const LAUNCHES_PER_STREAM: usize = 100;
    const WAITS: usize = 20;
    let (mut lane, mut holder) = (Lane::new(gpu, module)?, gpu.stream()?);
    let mut others = lanes(gpu, module, futures / LAUNCHES_PER_STREAM)?;
    synchronize(&mut others)?;
    let (hold, flag) = (module.kernel("hold")?.typed::<(In<u32>,)>()?, holder.zeros(1)?);
    // SAFETY: hold reads the one element of its buffer.
    let held = unsafe { holder.launch(&hold, Grid::items(1, 1)?, (&flag,)) }?.clone();
    let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
    let mut task = Context::from_waker(&waker);
    let mut pending = Vec::with_capacity(futures);
    for other in &mut others {
        other.stream.wait_for(&held)?;
        for _ in 0..LAUNCHES_PER_STREAM {
            other.launch(1)?;
            let mut future = other.stream.fence()?.into_future();
            if Pin::new(&mut future).poll(&mut task).is_ready() {
                return Err("a future that should stay pending is ready".into());
            }
            pending.push(future);
        }
    }
    measure(WAITS, || cpu_time_of(|| (0..WAITS).try_for_each(|_| launch_and_await(&mut lane, &mut task))))
}

fn launch_and_await(lane: &mut Lane, task: &mut Context<'_>) -> Outcome {
    lane.launch(1)?;
    let mut future = lane.stream.fence()?.into_future();
    loop {
        match Pin::new(&mut future).poll(task) {
            Poll::Ready(outcome) => return Ok(outcome?),
            Poll::Pending => std::thread::park(),
        }
    }
}

/// Each thread has a stream, and all start each burst at once. The slowest one's time counts.
fn enqueue_on_threads(gpu: &Device, module: &Module, threads: usize) -> Outcome {
    let mut lanes = warm_lanes(gpu, module, threads)?;
    // The counts are for the launches of all threads, so the time is scaled to match them.
    measure(BURST * threads, || {
        let_the_emulator_sleep();
        let ready = AtomicUsize::new(0);
        let burst = |lane: &mut Lane| {
            ready.fetch_add(1, Ordering::Relaxed);
            while ready.load(Ordering::Relaxed) < threads {
                std::hint::spin_loop();
            }
            let time = timed(|| lane.launch(BURST))? * threads as u32;
            lane.stream.synchronize()?;
            Outcome::Ok(time)
        };
        std::thread::scope(|scope| {
            let running: Vec<_> = lanes.iter_mut().map(|lane| scope.spawn(|| burst(lane))).collect();
            running.into_iter().try_fold(Duration::ZERO, |slowest, thread| {
                Ok(slowest.max(thread.join().or(Err("a thread panicked"))??))
            })
        })
    })
}

fn replay(gpu: &Device, module: &Module) -> Outcome {
    let (mut lane, mut graph) = (Lane::new(gpu, module)?, Graph::new());
    for _ in 0..BURST {
        let mut args = lane.vadd.args();
        for (index, access) in
            [aqlrt::Access::Read, aqlrt::Access::Read, aqlrt::Access::ReadWrite].into_iter().enumerate()
        {
            args.buffer(index, &lane.buffers[index], 0, access)?;
        }
        args.bytes(3, &ITEMS.to_le_bytes())?;
        graph.push(&lane.vadd, lane.grid, args)?;
    }
    measure(1, || {
        // SAFETY: as in `Lane::launch`.
        let time = timed(|| Ok(unsafe { lane.stream.replay(&mut graph) }.map(drop)?))?;
        lane.stream.synchronize()?;
        Ok(time)
    })
}

fn find_kernels(module: &Module, kernels: usize) -> Outcome {
    let names: Vec<_> = (0..BURST).map(|turn| format!("vadd{}", turn * 7919 % kernels)).collect();
    measure(BURST, || {
        timed(|| Ok(names.iter().try_for_each(|name| module.kernel(name).map(black_box).map(drop))?))
    })
}

fn main() -> Outcome {
    let words: Vec<String> = std::env::args().collect();
    let [_, code, row, number] = &words[..] else {
        return Err("usage: rust-rows CODE_OBJECT ROW NUMBER".into());
    };
    let number: usize = number.parse()?;
    let gpu = Device::open(0)?;
    let module = gpu.load(&std::fs::read(code)?)?;
    match row.as_str() {
        "process" => first_launch(&gpu, &module, number as u64),
        "enqueue" => enqueue(&gpu, &module, number),
        "threads" => enqueue_on_threads(&gpu, &module, number),
        "futures" => await_among(&gpu, &module, number),
        "graph" => replay(&gpu, &module),
        "kernels" => find_kernels(&module, number),
        _ => Err(format!("no row {row}").into()),
    }
}

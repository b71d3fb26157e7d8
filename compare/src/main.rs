//! Measures one piece of work through the Rust API: `rust-rows CODE_OBJECT ROW NUMBER`.
//!
//! `scripts/compare` runs it under the shim. It prints what `programs/measure.h` describes.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use aqlrt::{Buffer, Device, Graph, Grid, In, Module, Out, Stream, TypedKernel};
use nix::time::{ClockId, clock_gettime};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Vadd = TypedKernel<(In<f32>, In<f32>, Out<f32>, u32)>;

const BURST: usize = 1000;
const WARM_UP_BURSTS: usize = 5;
const BURSTS: usize = 41;
const ITEMS: u32 = 64;
/// Long enough for the emulator to stop polling, which takes the ring's cache lines away as no card does.
const REST: Duration = Duration::from_millis(25);

fn print_counters() {
    // SAFETY: the shim's function of this name takes and gives nothing.
    let print = unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, c"aqlrt_preload_print_counters".as_ptr());
        std::mem::transmute::<*mut libc::c_void, Option<extern "C" fn()>>(address)
    };
    print.expect("this program runs under `aqlrt exec --emulate`")();
}

fn print_result(nanoseconds: f64, operations: usize) -> Outcome {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no peak memory")?;
    let peak_kib: u64 = peak.trim_end_matches("kB").trim().parse()?;
    print_counters();
    println!(r#"{{"value": {nanoseconds}, "operations": {operations}, "peak_kib": {peak_kib}}}"#);
    Ok(())
}

/// Prints the median time of one operation. `burst` does `operations` of them and gives the time they took.
fn measure(operations: usize, mut burst: impl FnMut() -> Outcome<Duration>) -> Outcome {
    (0..WARM_UP_BURSTS).try_for_each(|_| burst().map(drop))?;
    print_counters();
    let mut times = (0..BURSTS).map(|_| burst()).collect::<Outcome<Vec<_>>>()?;
    times.sort();
    print_result(times[BURSTS / 2].as_nanos() as f64 / operations as f64, BURSTS * operations)
}

fn timed(work: impl FnOnce() -> Outcome) -> Outcome<Duration> {
    let start = Instant::now();
    work().map(|()| start.elapsed())
}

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
    print_result((now - Duration::from_nanos(started)).as_nanos() as f64, 1)
}

/// Streams that have been round their rings. The real driver would have made those pages present at once.
fn warm_lanes(gpu: &Device, module: &Module, count: usize) -> Outcome<Vec<Lane>> {
    let warm = |_| {
        let mut lane = Lane::new(gpu, module)?;
        lane.launch(10 * BURST)?;
        lane.stream.synchronize()?;
        Ok(lane)
    };
    (0..count).map(warm).collect()
}

fn enqueue(gpu: &Device, module: &Module, streams: usize) -> Outcome {
    let mut lanes = warm_lanes(gpu, module, streams)?;
    measure(BURST, || {
        std::thread::sleep(REST);
        let time = timed(|| lanes.iter_mut().try_for_each(|lane| lane.launch(BURST / streams)))?;
        lanes.iter_mut().try_for_each(|lane| lane.stream.synchronize())?;
        Ok(time)
    })
}

/// Each thread has a stream, and all start each burst at once. The slowest one's time counts.
fn enqueue_on_threads(gpu: &Device, module: &Module, threads: usize) -> Outcome {
    let mut lanes = warm_lanes(gpu, module, threads)?;
    measure(BURST, || {
        std::thread::sleep(REST);
        let ready = AtomicUsize::new(0);
        let burst = |lane: &mut Lane| {
            ready.fetch_add(1, Ordering::Relaxed);
            while ready.load(Ordering::Relaxed) < threads {
                std::hint::spin_loop();
            }
            let time = timed(|| lane.launch(BURST))?;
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
        "graph" => replay(&gpu, &module),
        "kernels" => find_kernels(&module, number),
        _ => Err(format!("no row {row}").into()),
    }
}

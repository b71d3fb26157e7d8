//! What the runtime costs over time: the CPU that it uses while idle or waiting, and its memory, descriptors
//! and mappings over 10 million launches with allocation churn, with many streams, and over many traps.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

use std::fs;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use aqlrt::software::{Gpu, Machine};
use aqlrt::*;

const CODE: &[u8] = include_bytes!("../tests/kernels/tests.bundle");
const PERIOD: Duration = Duration::from_secs(2);

/// The CPU time of this thread and the runtime's own. The software GPU's threads stand for a card.
fn runtime_cpu_time() -> Duration {
    let nanoseconds = fs::read_dir("/proc/self/task").unwrap().map(Result::unwrap).filter_map(|task| {
        let read = |name| fs::read_to_string(task.path().join(name)).ok();
        let is_counted = read("comm")?.trim() != "aqlrt-gpu";
        read("schedstat").filter(|_| is_counted)?.split(' ').next()?.parse::<u64>().ok()
    });
    Duration::from_nanos(nanoseconds.sum())
}

fn share_of_a_core(what: &str, work: impl FnOnce()) {
    let (start, before) = (Instant::now(), runtime_cpu_time());
    work();
    println!(
        "{what}: {:.3}% of a core",
        100.0 * (runtime_cpu_time() - before).div_duration_f64(start.elapsed())
    );
}

fn resident_kib() -> u64 {
    4 * fs::read_to_string("/proc/self/statm").unwrap().split(' ').nth(1).unwrap().parse::<u64>().unwrap()
}

fn idle_streams() -> Result<()> {
    const STREAMS: u64 = 10_000;
    let gpu = Device::emulated("gfx1100")?;
    let nothing = gpu.load(CODE)?.kernel("nothing")?.typed::<()>()?;
    let work = |_| {
        let mut stream = gpu.stream()?;
        unsafe { stream.launch(&nothing, Grid::items(1, 1)?, ()) }?.wait().map(|()| stream)
    };
    let before = resident_kib();
    let _streams = (0..STREAMS).map(work).collect::<Result<Vec<_>>>()?;
    println!("an idle stream that has worked: {} bytes", (resident_kib() - before) * 1024 / STREAMS);
    Ok(())
}

/// Each trap ends a stream, all of which have used one buffer and one module.
fn traps() -> Result<()> {
    let (gpu, grid) = (Device::emulated("gfx1100")?, Grid::items(1, 1)?);
    let (module, input) = (gpu.load(CODE)?, gpu.pinned(1)?);
    let [trap, count] = ["trap", "count"].map(|name| module.kernel(name)?.typed::<(In<u32>,)>());
    let (trap, count) = (trap?, count?);
    for traps in 1..=2000 {
        assert!(unsafe { gpu.stream()?.launch(&trap, grid, (&input,)).cloned() }?.wait().is_err());
        if traps % 500 == 0 {
            let mut stream = gpu.stream()?;
            let mut burst = || {
                let start = Instant::now();
                (0..100).try_for_each(|_| unsafe { stream.launch(&count, grid, (&input,)) }.map(drop))?;
                let time = start.elapsed() / 100;
                stream.synchronize().map(|()| time)
            };
            let mut times = (0..41).map(|_| burst()).collect::<Result<Vec<_>>>()?;
            times.sort_unstable();
            println!("after {traps} traps: {} KiB resident, {:?} for a launch", resident_kib(), times[20]);
        }
    }
    Ok(())
}

fn sleeping() -> Result<()> {
    let gpu = Device::emulated("gfx1100")?;
    let kernel = gpu.load(CODE)?.kernel("await_flag")?.typed::<(Address, Out<u32>)>()?;
    let (mut stream, flag, mut out) = (gpu.stream()?, gpu.host_memory(4)?, gpu.pinned(1)?);
    let _signals = (0..100_000).map(|_| gpu.signal(1)).collect::<Result<Vec<_>>>()?;
    share_of_a_core("idle", || std::thread::sleep(PERIOD));
    let fence = unsafe { stream.launch(&kernel, Grid::items(1, 1)?, (Address(flag.address()), &mut out)) }?;
    share_of_a_core("waiting for a long kernel, with 100,000 live signals", || {
        assert!(fence.wait_timeout(PERIOD).is_err())
    });
    flag.atomics()?[0].store(1, Ordering::Release);
    fence.wait()
}

fn soak() -> Result<()> {
    const ROUNDS: u64 = 100_000;
    const LAUNCHES_PER_ROUND: u64 = 100;
    let machine =
        Arc::new(Machine::builder().gpu(Gpu::new("gfx1100").unwrap()).skip_kernels().build().unwrap());
    let gpu = System::new(machine.clone(), Settings::default())?.device(0)?;
    let (mut stream, mut dma, grid) = (gpu.stream()?, gpu.copy_stream()?, Grid::items(1, 1)?);
    let mut count = gpu.load(CODE)?.kernel("count")?.typed::<(Out<u32>,)>()?;
    println!(
        "{:>10} {:>12} {:>11} {:>8} {:>14}",
        "launches", "resident KiB", "descriptors", "mappings", "driver buffers"
    );
    for round in 1..=ROUNDS {
        let (mut buffer, mut host) = (stream.zeros(1 + (round * 7919 % 300_000) as usize)?, gpu.pinned(1)?);
        for _ in 0..LAUNCHES_PER_ROUND {
            unsafe { stream.launch(&count, grid, (&mut buffer,)) }?;
        }
        dma.copy(&buffer.slice(..1)?, &mut host)?;
        host.read()?;
        if round % 1000 == 0 {
            (stream, count) = (gpu.stream()?, gpu.load(CODE)?.kernel("count")?.typed()?);
        }
        if round % (ROUNDS / 10) == 0 {
            let lines =
                |path| fs::read_to_string(path).unwrap().lines().map(String::from).collect::<Vec<_>>();
            let (descriptors, mappings) =
                (fs::read_dir("/proc/self/fd").unwrap().count(), lines("/proc/self/maps").len());
            let (launches, buffers) = (round * LAUNCHES_PER_ROUND, machine.counters().live_buffers);
            println!("{launches:>10} {:>12} {descriptors:>11} {mappings:>8} {buffers:>14}", resident_kib());
        }
    }
    assert_eq!(machine.violations(), []);
    Ok(())
}

fn main() -> Result<()> {
    idle_streams()?;
    traps()?;
    sleeping()?;
    soak()
}

//! What the runtime costs over time: the CPU that it uses while idle or waiting, and its memory, descriptors
//! and mappings over 10 million launches with allocation churn.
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
    let own = std::process::id().to_string();
    let nanoseconds = fs::read_dir("/proc/self/task").unwrap().map(Result::unwrap).filter_map(|task| {
        let read = |name| fs::read_to_string(task.path().join(name)).ok();
        let is_counted =
            task.file_name() == *own || matches!(read("comm")?.trim(), "aqlrt-monitor" | "aqlrt-hostcall");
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
            let pages: u64 = lines("/proc/self/statm")[0].split(' ').nth(1).unwrap().parse().unwrap();
            let (descriptors, mappings) =
                (fs::read_dir("/proc/self/fd").unwrap().count(), lines("/proc/self/maps").len());
            let (launches, buffers) = (round * LAUNCHES_PER_ROUND, machine.counters().live_buffers);
            println!("{launches:>10} {:>12} {descriptors:>11} {mappings:>8} {buffers:>14}", pages * 4);
        }
    }
    assert_eq!(machine.violations(), []);
    Ok(())
}

fn main() -> Result<()> {
    sleeping()?;
    soak()
}

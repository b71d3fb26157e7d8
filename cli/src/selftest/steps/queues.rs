//! Steps for hardware queues, with no stream in between.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use aqlrt::hsa::{Condition, Packet};
use aqlrt::{Address, Device, Grid};

use super::bench::{Bench, MOMENT, kernel};
use super::values::compare;
use super::{Checked, Verdict};

pub const RING_PACKETS: u32 = 64;

pub fn queue(bench: &Bench) -> Checked {
    run_empty_packets(&bench.gpu, 8)
}

/// Waits for each of some packets that run no code.
pub fn run_empty_packets(gpu: &Device, count: u32) -> Checked {
    let (done, queue) = (gpu.signal(0)?, gpu.queue(RING_PACKETS)?);
    for _ in 0..count {
        done.store(1)?;
        // SAFETY: the packet touches only the signal, which outlives the queue.
        unsafe { queue.submit(Packet::barrier_and(&[])?, Some(&done)) }?;
        done.wait(Condition::Equal(0), None)?;
    }
    Ok(Verdict::Passed)
}

/// One queue waits for a second, which waits for the host.
pub fn barriers(Bench { gpu, .. }: &Bench) -> Checked {
    let [gate, never, relay, done] = [gpu.signal(1)?, gpu.signal(1)?, gpu.signal(1)?, gpu.signal(1)?];
    let (first, second) = (gpu.queue(64)?, gpu.queue(64)?);
    // SAFETY: the packets touch only the signals, which outlive the queues.
    unsafe {
        second.submit(Packet::barrier_and(&[&relay])?, Some(&done))?;
        first.submit(Packet::barrier_or(&[&never, &gate])?, Some(&relay))?;
    }
    std::thread::sleep(MOMENT);
    ensure!(relay.load()? == 1 && done.load()? == 1, "a barrier completed before its signal was 0");
    gate.store(0)?;
    done.wait(Condition::Equal(0), None)?;
    Ok(Verdict::Passed)
}

/// Each queue runs a kernel that ends only when the host lets it, so they can all move only by preempting each other.
pub fn busy_queues(Bench { gpu, limits, .. }: &Bench) -> Checked {
    const ITEMS: u32 = 64;
    /// The words of each queue's results. Its count of laps has as many to itself.
    const WORDS: usize = 2 * ITEMS as usize;
    const KERNARG_BYTES: usize = 512;
    let hardware = gpu.properties().hardware_queues as usize;
    let count = hardware + 2;
    let stay_busy = kernel::<(Address, Address, Address, u32)>(gpu, "stay_busy")?;
    let bytes = (count * WORDS * 4) as u64;
    let (gate, laps, mut sums) = (gpu.host_memory(4)?, gpu.host_memory(bytes)?, gpu.host_memory(bytes)?);
    let mut kernargs = gpu.host_memory((count * KERNARG_BYTES) as u64)?;
    let signals = (0..count).map(|_| gpu.signal(1)).collect::<aqlrt::Result<Vec<_>>>()?;
    let make =
        |index| gpu.queue(RING_PACKETS).with_context(|| format!("cannot make queue {index} of {count}"));
    let queues = (0..count).map(make).collect::<anyhow::Result<Vec<_>>>()?;
    let step_of = |index: usize| 1000 * (index as u32 + 1);

    for (index, (queue, done)) in queues.iter().zip(&signals).enumerate() {
        let [laps, sums] = [&laps, &sums].map(|all| Address(all.address() + (index * WORDS * 4) as u64));
        let args = stay_busy.bind((Address(gate.address()), laps, sums, step_of(index)));
        let packet = queue.prepare(
            &stay_busy,
            Grid::groups(1, ITEMS)?,
            &args,
            &mut kernargs,
            index * KERNARG_BYTES,
        )?;
        // SAFETY: the kernel touches the gate and its queue's own words. They, the code, the kernargs and the signal
        // outlive the queue, and the host uses only atomics on them until the signal is 0.
        unsafe { queue.submit(packet, Some(done)) }?;
    }
    let (counters, start) =
        (laps.atomics()?.iter().step_by(WORDS).take(count).collect::<Vec<_>>(), Instant::now());
    // The first pass sees each kernel start, and the second sees it go on while all the others are busy.
    let has_ended =
        |index: usize| signals[index].load().is_ok_and(|value| value == 0) || queues[index].status().is_err();
    let moved = ["started", "went on once all had started"].into_iter().try_for_each(|deed| {
        let still =
            wait_for_moves(&counters, |index| start.elapsed() >= limits.timeout / 2 || has_ended(index));
        ensure!(
            still.is_empty(),
            "of {count} busy queues sharing {hardware} hardware slots, these never {deed}: {still:?}"
        );
        Ok(())
    });
    let time = start.elapsed();
    gate.atomics()?[0].store(1, Ordering::Release);
    queues.iter().try_for_each(|queue| queue.status())?;
    moved?;

    signals.iter().try_for_each(|done| done.wait(Condition::Equal(0), None).map(drop))?;
    let results = bytemuck::cast_slice::<u8, [u32; 2]>(sums.bytes_mut()?).chunks(ITEMS as usize);
    for (index, items) in results.take(count).enumerate() {
        let wanted = items
            .iter()
            .zip(step_of(index)..)
            .map(|(&[laps, _], step)| [laps.max(1), laps.wrapping_mul(step)]);
        compare(&format!("what queue {index} counted and kept in LDS"), items, wanted)?;
    }
    Ok(Verdict::PassedWith(format!(
        "{count} queues sharing {hardware} hardware slots all made progress within {time:.0?}"
    )))
}

/// Waits until each counter has changed or `is_hopeless`, and gives the indices of those that did not change.
fn wait_for_moves(counters: &[&AtomicU32], is_hopeless: impl Fn(usize) -> bool) -> Vec<usize> {
    let read = |index: usize| counters[index].load(Ordering::Acquire);
    let mut still: Vec<_> = (0..counters.len()).map(|index| (index, read(index))).collect();
    while !still.iter().all(|&(index, _)| is_hopeless(index)) {
        std::thread::sleep(Duration::from_millis(1));
        still.retain(|&(index, before)| read(index) == before);
    }
    still.into_iter().map(|(index, _)| index).collect()
}

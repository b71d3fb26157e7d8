//! The checks, from the least risky up. Every expected value is computed on the host.

#![allow(unsafe_code)]

use std::fmt::Debug;
use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use aqlrt::hsa::{Condition, Packet};
use aqlrt::{Address, Arguments, Device, Engine, Error, FaultKind, Fence, Grid, In, LaunchError, Local, Out};
use aqlrt::{QueueOptions, Signature, Stream, System};
use kfd_sys::{Kfd, Os};

const KERNELS: &[u8] = include_bytes!("../../kernels/selftest.bundle");
/// Long enough for a thread to fall asleep, or for a packet that should wait to show that it does not.
const MOMENT: Duration = Duration::from_millis(20);

pub struct Step {
    pub name: &'static str,
    /// Whether it makes the GPU fault on purpose.
    pub faults: bool,
    pub run: fn(&Bench) -> Checked,
}

pub enum Verdict {
    Passed,
    PassedWith(String),
    NotApplicable(&'static str),
}

type Checked = anyhow::Result<Verdict>;

const fn step(name: &'static str, run: fn(&Bench) -> Checked) -> Step {
    Step { name, faults: false, run }
}

pub const STEPS: [Step; 17] = [
    step("open", open),
    step("memory", memory),
    step("signals", signals),
    step("queue", queue),
    step("launch", launch),
    step("hidden-arguments", hidden_arguments),
    step("lds", lds),
    step("atomics", atomics),
    step("scratch", scratch),
    step("copies", copies),
    step("barriers", barriers),
    step("printf", printf),
    step("hostcall", hostcall),
    step("time-stamps", time_stamps),
    step("peers", peers),
    Step { faults: true, ..step("trap", trap) },
    Step { faults: true, ..step("page-fault", page_fault) },
];

/// What a step works with.
pub struct Bench {
    pub gpu: Device,
    pub system: System,
    pub os: Arc<dyn Os>,
}

impl Bench {
    /// # Safety
    /// The arguments cover all that the kernel in `selftest.cl` touches.
    unsafe fn launch<S: Signature>(
        &self,
        stream: &mut Stream,
        name: &str,
        grid: Grid,
        arguments: impl Arguments<S>,
    ) -> aqlrt::Result<Fence> {
        let kernel = self.gpu.load(KERNELS)?.kernel(name)?.typed::<S>()?;
        // SAFETY: the caller's promise.
        unsafe { stream.launch(&kernel, grid, arguments) }.cloned()
    }

    fn add(&self, stream: &mut Stream, count: u32) -> Checked {
        let (a, b) = (stream.upload(&pattern(count, 1))?, stream.upload(&pattern(count, 2))?);
        let mut sum = stream.zeros::<u32>(count as usize)?;
        // SAFETY: each buffer has an element for each work-item.
        unsafe {
            self.launch::<(In<u32>, In<u32>, Out<u32>)>(
                stream,
                "add",
                Grid::items(count, 256)?,
                (&a, &b, &mut sum),
            )
        }?;
        let wanted = pattern(count, 1).into_iter().zip(pattern(count, 2)).map(|(a, b)| a.wrapping_add(b));
        compare("the sum", &stream.download(&sum)?, wanted)
    }

    /// Checks what the kernel that `launch` starts prints.
    fn expect_output(
        &self,
        wanted: &str,
        launch: impl FnOnce(&mut Stream) -> aqlrt::Result<Fence>,
    ) -> Checked {
        let (mut reader, writer) = std::io::pipe()?;
        self.gpu.set_output(writer)?;
        match launch(&mut self.gpu.stream()?) {
            Err(Error::Launch { problem: LaunchError::MissingService(_), .. }) => {
                return Ok(Verdict::NotApplicable("the PCIe slot carries no atomics"));
            }
            fence => fence?.wait()?,
        }
        self.gpu.set_output(std::io::sink())?;
        let mut printed = String::new();
        reader.read_to_string(&mut printed)?;
        ensure!(printed == wanted, "the kernel printed {printed:?}, not {wanted:?}");
        Ok(Verdict::Passed)
    }
}

/// Words that differ from their neighbours in every byte.
fn pattern(count: u32, seed: u32) -> Vec<u32> {
    (0..count).map(|index| (index ^ seed << 24).wrapping_add(1).wrapping_mul(0x9e37_79b9)).collect()
}

fn compare<T: PartialEq + Debug>(what: &str, got: &[T], wanted: impl IntoIterator<Item = T>) -> Checked {
    let wanted: Vec<T> = wanted.into_iter().collect();
    ensure!(got.len() == wanted.len(), "{what} has {} elements, not {}", got.len(), wanted.len());
    let mut wrong = got.iter().zip(&wanted).enumerate().filter(|(_, (got, wanted))| got != wanted);
    let Some((index, (first, right))) = wrong.next() else { return Ok(Verdict::Passed) };
    bail!(
        "{what} is wrong in {} of {} elements; element {index} is {first:?}, not {right:?}",
        wrong.count() + 1,
        got.len()
    )
}

fn open(bench: &Bench) -> Checked {
    let version = Kfd::open(&bench.os)?.version()?;
    let (major, minor) = (version.major_version, version.minor_version);
    Ok(Verdict::PassedWith(format!("{}, KFD interface {major}.{minor}", bench.gpu.target())))
}

fn memory(Bench { gpu, .. }: &Bench) -> Checked {
    let _vram = [gpu.device_memory(4096)?, gpu.device_memory(16 << 20)?];
    let mut pinned = gpu.pinned::<u32>(1 << 18)?;
    compare("new pinned memory", pinned.read()?, vec![0; 1 << 18])?;
    pinned.write()?.copy_from_slice(&pattern(1 << 18, 1));
    compare("pinned memory", pinned.read()?, pattern(1 << 18, 1))?;
    compare("registered memory", &gpu.register(pattern(5000, 2))?.into_vec()?, pattern(5000, 2))
}

fn signals(Bench { gpu, .. }: &Bench) -> Checked {
    let signal = gpu.signal(1)?;
    let early = signal.wait(Condition::Equal(0), Some(MOMENT));
    ensure!(matches!(early, Err(Error::Timeout(_))), "a wait that should time out gave {early:?}");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(MOMENT);
            signal.store(0)
        });
        signal.wait(Condition::Equal(0), None)
    })?;
    Ok(Verdict::Passed)
}

/// Goes round the ring a few times with packets that run no code.
fn queue(Bench { gpu, .. }: &Bench) -> Checked {
    let (done, queue) = (gpu.signal(0)?, gpu.queue(64)?);
    for _ in 0..200 {
        done.store(1)?;
        // SAFETY: the packet touches only the signal, which outlives the queue.
        unsafe { queue.submit(Packet::barrier_and(&[])?, Some(&done)) }?;
        done.wait(Condition::Equal(0), None)?;
    }
    Ok(Verdict::Passed)
}

fn launch(bench: &Bench) -> Checked {
    bench.add(&mut bench.gpu.stream()?, 100_000)
}

fn hidden_arguments(bench: &Bench) -> Checked {
    let (items, group, offset) = ([10u32, 7, 3], [4, 3, 2], [100, 200, 300]);
    let mut wanted = Vec::new();
    for linear in 0..items.iter().product::<u32>() {
        let id = [linear % items[0], linear / items[0] % items[1], linear / items[0] / items[1]];
        let axes = [0, 1, 2];
        wanted.extend(axes.map(|axis| offset[axis] + id[axis]));
        wanted.extend(axes.map(|axis| group[axis].min(items[axis] - id[axis] / group[axis] * group[axis])));
        wanted.extend(axes.map(|axis| items[axis].div_ceil(group[axis])));
        wanted.extend([3, items[0]]);
    }
    let mut stream = bench.gpu.stream()?;
    let mut places = stream.zeros::<u32>(wanted.len())?;
    let grid = Grid::items(items, group)?.offset(offset);
    // SAFETY: there are 11 words for each work-item.
    unsafe { bench.launch::<(Out<u32>,)>(&mut stream, "locate", grid, (&mut places,)) }?;
    compare("the work-items' view of the grid", &stream.download(&places)?, wanted)
}

fn lds(bench: &Bench) -> Checked {
    let (mut stream, values) = (bench.gpu.stream()?, pattern(256 * 64, 1));
    let (input, mut output) = (stream.upload(&values)?, stream.zeros::<u32>(values.len())?);
    let (grid, arguments) = (Grid::groups(64, 256)?, (&input, &mut output, Local(256 * 4)));
    // SAFETY: the buffers and the LDS have a word for each work-item.
    unsafe { bench.launch::<(In<u32>, Out<u32>, Local)>(&mut stream, "reverse_and_sum", grid, arguments) }?;
    let wanted = values.chunks(256).flat_map(|group| {
        let sum = group.iter().fold(0u32, |sum, &value| sum.wrapping_add(value));
        group.iter().rev().map(move |value| value.wrapping_add(sum))
    });
    compare("what went through LDS", &stream.download(&output)?, wanted)
}

fn atomics(bench: &Bench) -> Checked {
    let mut stream = bench.gpu.stream()?;
    let mut total = stream.zeros::<u32>(1)?;
    // SAFETY: the kernel touches one word.
    unsafe { bench.launch::<(Out<u32>,)>(&mut stream, "count", Grid::items(50_000, 256)?, (&mut total,)) }?;
    compare("the total", &stream.download(&total)?, [(0..50_000).sum()])
}

fn scratch(bench: &Bench) -> Checked {
    const ITEMS: u32 = 8192;
    let mut stream = bench.gpu.stream()?;
    let mut output = stream.zeros::<u32>(ITEMS as usize)?;
    for words in [16, 200, 16] {
        let name = format!("spill_{words}");
        // SAFETY: the buffer has a word for each work-item.
        unsafe { bench.launch::<(Out<u32>,)>(&mut stream, &name, Grid::items(ITEMS, 64)?, (&mut output,)) }?;
        compare(&name, &stream.download(&output)?, (0..ITEMS).map(|item| item * words + item % words))?;
    }
    Ok(Verdict::Passed)
}

fn copies(Bench { gpu, .. }: &Bench) -> Checked {
    copy_around("kernels", gpu.stream()?)?;
    copy_around("the copy engine", gpu.copy_stream()?)
}

/// Host to GPU, GPU to GPU at an odd offset, a fill, and back. The last size takes several packets.
fn copy_around<E: Engine>(engine: &str, mut stream: Stream<E>) -> Checked {
    let words = pattern(1_200_000, 1);
    for size in [1, 255, 4097, 4_700_001] {
        let bytes = &bytemuck::cast_slice::<u32, u8>(&words)[..size];
        let (source, mut destination) = (stream.upload(bytes)?, stream.zeros::<u8>(size + 8)?);
        stream.copy(&source, &mut destination.slice_mut(3..size + 3)?)?;
        stream.fill(&mut destination.slice_mut(size + 4..)?, 0xab)?;
        let wanted = [&[0; 3], bytes, &[0, 0xab, 0xab, 0xab, 0xab]].concat();
        compare(&format!("a copy of {size} bytes by {engine}"), &stream.download(&destination)?, wanted)?;
    }
    Ok(Verdict::Passed)
}

/// One queue waits for a second, which waits for the host.
fn barriers(Bench { gpu, .. }: &Bench) -> Checked {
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

fn printf(bench: &Bench) -> Checked {
    bench.expect_output("buffered -42\n", |stream| {
        // SAFETY: the kernel touches no buffer.
        unsafe { bench.launch::<(i32,)>(stream, "print_buffered", Grid::items(1, 1)?, (-42,)) }
    })
}

fn hostcall(bench: &Bench) -> Checked {
    bench.expect_output("by hostcall\n", |stream| {
        let text = stream.upload(b"by hostcall\n\0")?;
        let arguments = (&text, text.len() as u64);
        // SAFETY: the kernel reads as many bytes as it is told.
        unsafe { bench.launch::<(In<u8>, u64)>(stream, "print_by_hostcall", Grid::items(1, 1)?, arguments) }
    })
}

fn time_stamps(bench: &Bench) -> Checked {
    let start = Instant::now();
    let mut stream = bench.gpu.stream_with(&QueueOptions::default().profiling())?;
    bench.add(&mut stream, 100_000)?;
    let (spans, elapsed) = (stream.take_spans()?, start.elapsed());
    let Some(span) = spans.iter().find(|span| span.name == "add") else {
        bail!("the launch has no time stamps")
    };
    let time = Duration::from_nanos(span.end.saturating_sub(span.start));
    ensure!(
        !time.is_zero() && time < elapsed,
        "a launch within {elapsed:?} is said to run from {} to {} ns",
        span.start,
        span.end
    );
    Ok(Verdict::PassedWith(format!("a launch ran for {time:?}")))
}

fn peers(Bench { gpu, system, .. }: &Bench) -> Checked {
    let indices = system.gpus()?.into_iter().filter_map(|status| status.index.ok());
    // Each GPU takes the next one, so that the step stays short on a machine with dozens.
    let Some(next) =
        indices.filter(|&index| index != gpu.index()).min_by_key(|index| index.wrapping_sub(gpu.index()))
    else {
        return Ok(Verdict::NotApplicable("there is no other GPU"));
    };
    let (mut here, mut there) = (gpu.copy_stream()?, system.device(next)?.stream()?);
    let values = pattern(300_000, 1);
    let source = here.upload(&values)?;
    let (mut remote, mut back) = (there.zeros::<u32>(values.len())?, here.zeros::<u32>(values.len())?);
    here.copy(&source, &mut remote)?;
    there.copy(&remote, &mut back)?;
    compare("the copy on the other GPU", &there.download(&remote)?, values.clone())?;
    compare("the copy back", &here.download(&back)?, values)?;
    Ok(Verdict::PassedWith(format!("with GPU {next}")))
}

fn trap(bench: &Bench) -> Checked {
    // SAFETY: the kernel touches nothing.
    match unsafe { bench.launch::<()>(&mut bench.gpu.stream()?, "trap", Grid::items(1, 1)?, ()) }?.wait() {
        Err(Error::Fault(fault)) if fault.kind == FaultKind::Trap && fault.device_lost => {
            Ok(Verdict::PassedWith("with this driver a trap ends the process's use of the GPU".into()))
        }
        Err(Error::Fault(fault)) if fault.kind == FaultKind::Trap => {
            bench.add(&mut bench.gpu.stream()?, 1000)
        }
        other => bail!("the wait for a kernel that traps gave {other:?}"),
    }
}

fn page_fault(bench: &Bench) -> Checked {
    const UNMAPPED: u64 = 0x1000;
    let mut stream = bench.gpu.stream()?;
    // SAFETY: the driver maps nothing this low, so the store cannot land.
    match unsafe {
        bench.launch::<(Address,)>(&mut stream, "store", Grid::items(1, 1)?, (Address(UNMAPPED),))
    }?
    .wait()
    {
        Err(Error::Fault(fault)) if matches!(fault.kind, FaultKind::PageFault { page: UNMAPPED, .. }) => {
            Ok(Verdict::Passed)
        }
        other => bail!("the wait for a kernel that stores to {UNMAPPED:#x} gave {other:?}"),
    }
}

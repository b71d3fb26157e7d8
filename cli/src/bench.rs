//! `aqlrt bench`: launch latency, launch rate and copy bandwidth of one GPU.

use std::time::{Duration, Instant};

use anyhow::Context;
use aqlrt::{Device, Grid};
use serde::Serialize;

use crate::gpu::{Gpu, software_list};
use crate::output;

const CODE: &[u8] = include_bytes!("kernels/bench.bundle");
const LAUNCHES: u32 = 1000;
const LEAST_SAMPLES: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    /// The GPU's index, UUID or PCI address
    #[arg(long, value_name = "GPU", default_value = "0")]
    device: String,
    /// The size of each copy; two host and two device buffers of this size are needed
    #[arg(long, value_name = "MIB", default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..=4096))]
    size: u16,
    /// How long to repeat each measurement
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 500, value_parser = clap::value_parser!(u16).range(..=60_000))]
    time: u16,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    target: String,
    /// Whether the figures are a software GPU's.
    emulated: bool,
    copy_bytes: usize,
    measurements: Vec<Measurement>,
}

#[derive(Serialize)]
struct Measurement {
    name: &'static str,
    unit: &'static str,
    median: f64,
    quartiles: [f64; 2],
    samples: usize,
}

/// What the time of one job is reported as.
#[derive(Clone, Copy)]
enum Unit {
    Microseconds,
    LaunchRate,
    Bandwidth { bytes: usize },
}

impl Unit {
    fn name(self) -> &'static str {
        match self {
            Self::Microseconds => "µs",
            Self::LaunchRate => "launches/ms",
            Self::Bandwidth { .. } => "GB/s",
        }
    }

    fn of(self, time: Duration) -> f64 {
        let seconds = time.as_secs_f64();
        match self {
            Self::Microseconds => seconds * 1e6,
            Self::LaunchRate => f64::from(LAUNCHES) / seconds / 1e3,
            Self::Bandwidth { bytes } => bytes as f64 / seconds / 1e9,
        }
    }
}

struct Timer {
    each: Duration,
    measurements: Vec<Measurement>,
}

impl Timer {
    fn measure(
        &mut self,
        name: &'static str,
        unit: Unit,
        mut job: impl FnMut() -> aqlrt::Result<()>,
    ) -> anyhow::Result<()> {
        // The first run pays for touching pages and filling pools.
        job().context(name)?;
        let (deadline, mut samples) = (Instant::now() + self.each, Vec::new());
        while samples.len() < LEAST_SAMPLES || Instant::now() < deadline {
            let start = Instant::now();
            job().context(name)?;
            samples.push(unit.of(start.elapsed()));
        }
        samples.sort_by(f64::total_cmp);
        let [low, median, high] = [1, 2, 3].map(|quarter| samples[samples.len() * quarter / 4]);
        self.measurements.push(Measurement {
            name,
            unit: unit.name(),
            median,
            quartiles: [low, high],
            samples: samples.len(),
        });
        Ok(())
    }
}

#[allow(unsafe_code)]
fn launches(device: &Device, timer: &mut Timer) -> anyhow::Result<()> {
    let kernel = device.load(CODE)?.kernel("nothing")?.typed::<()>()?;
    let (mut stream, grid) = (device.stream()?, Grid::groups(1, 1)?);
    let mut launch = |waits: bool| {
        // SAFETY: the kernel touches no memory.
        let fence = unsafe { stream.launch(&kernel, grid, ()) }?;
        if waits { fence.wait() } else { Ok(()) }
    };
    timer.measure("launch and wait", Unit::Microseconds, || launch(true))?;
    timer.measure("launches in a row", Unit::LaunchRate, || {
        (1..=LAUNCHES).try_for_each(|number| launch(number == LAUNCHES))
    })?;
    timer.measure("launches in a batch", Unit::LaunchRate, || {
        let mut batch = stream.batch();
        // SAFETY: the kernel touches no memory.
        (0..LAUNCHES).try_for_each(|_| unsafe { batch.launch(&kernel, grid, ()) })?;
        batch.submit()?.wait()
    })
}

fn copies(device: &Device, timer: &mut Timer, bytes: usize) -> anyhow::Result<()> {
    let (mut engine, mut stream, unit) = (device.copy_stream()?, device.stream()?, Unit::Bandwidth { bytes });
    let (mut pinned, mut pageable) = (device.pinned::<u8>(bytes)?, vec![1; bytes]);
    let (mut first, mut second) = (stream.zeros(bytes)?, stream.zeros(bytes)?);
    timer.measure("pinned to device", unit, || engine.copy(&pinned, &mut first)?.wait())?;
    timer.measure("device to pinned", unit, || engine.copy(&first, &mut pinned)?.wait())?;
    timer.measure("pageable to device", unit, || engine.write(&pageable, &mut first)?.wait())?;
    timer.measure("device to pageable", unit, || engine.read(&first, &mut pageable))?;
    // Within a GPU, a kernel copies faster than a copy engine.
    timer.measure("device to device", unit, || stream.copy(&first, &mut second)?.wait())
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    // Naming the GPU keeps a software one from standing in unasked.
    let gpu = Gpu::open(Some(&arguments.device), None, || Ok(Vec::new()))?;
    let mut timer = Timer { each: Duration::from_millis(arguments.time.into()), measurements: Vec::new() };
    let copy_bytes = usize::from(arguments.size) << 20;
    let outcome =
        launches(&gpu.device, &mut timer).and_then(|()| copies(&gpu.device, &mut timer, copy_bytes));
    gpu.check_contract().and(outcome)?;

    let (target, emulated) = (gpu.device.target().to_string(), software_list().is_some());
    let report = Report { target, emulated, copy_bytes, measurements: timer.measurements };
    if arguments.json {
        return output::print_json(&report);
    }
    output::print(|out| {
        let caveat = if emulated { " (a software GPU: these figures say nothing of a card)" } else { "" };
        writeln!(out, "{}{caveat}, copies of {} MiB", report.target, arguments.size)?;
        writeln!(out, "{:20}{:>10}{:14}middle half", "", "median", "")?;
        report.measurements.iter().try_for_each(
            |Measurement { name, unit, median, quartiles: [low, high], .. }| {
                writeln!(out, "{name:20}{median:10.2} {unit:13}{low:.2} to {high:.2}")
            },
        )
    })
}

//! `aqlrt selftest`: checks each feature on each GPU, each in a process of its own.

mod call_log;
mod child;
mod course;
mod outcome;
mod report;
mod steps;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use aqlrt::System;

use self::course::Course;
use self::report::Report;
use self::steps::{Limits, MAX_ROUNDS, STEPS, Step};
use crate::input::parse_seconds;
use crate::output;

/// How long a GPU that has stopped working is given to come back from a reset.
const RECOVERY: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Arguments {
    /// Check only the GPU with this index
    #[arg(long, value_name = "INDEX")]
    device: Option<usize>,
    /// Run only this step; may be repeated
    #[arg(long, value_name = "NAME", value_parser = STEPS.each_ref().map(|step| step.name))]
    step: Vec<String>,
    /// Also make kernels trap and fault on purpose, which can make the driver reset the GPU
    #[arg(long)]
    faults: bool,
    /// Also run the steps that depend on a failed step
    #[arg(long)]
    keep_going: bool,
    /// How many times the caches-* steps repeat each hand-over of data from a writer to a reader
    #[arg(long, value_name = "COUNT", default_value_t = 64)]
    #[arg(value_parser = clap::value_parser!(u32).range(2..=i64::from(MAX_ROUNDS)))]
    rounds: u32,
    /// How long each step may take
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = parse_seconds)]
    timeout: Duration,
    /// Run the step in this process
    #[arg(long, hide = true, requires_all = ["device", "step"])]
    child: bool,
}

impl Arguments {
    fn steps(&self) -> impl Iterator<Item = &'static Step> {
        STEPS.iter().filter(|step| match &self.step[..] {
            [] => self.faults || !step.faults,
            names => names.iter().any(|name| name == step.name),
        })
    }
}

pub fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let limits = Limits { rounds: arguments.rounds, timeout: arguments.timeout };
    if let (true, Some(index), Some(step)) = (arguments.child, arguments.device, arguments.steps().next()) {
        return child::perform(step, index, limits);
    }
    let (mut report, steps) = (Report::default(), arguments.steps().collect::<Vec<_>>());
    for (index, target) in chosen_gpus(arguments.device)? {
        output::progress(format_args!("GPU {index}: {target}\n"));
        let course = Course {
            attempt: |step: &Step, copies| child::supervise(step, index, limits, copies),
            ignores_needs: arguments.keep_going,
            recovery: RECOVERY.min(arguments.timeout),
            show_progress: |text| output::progress(text),
        };
        for (step, outcome) in course.run(&steps)? {
            report.add(index, step.name, outcome);
        }
    }
    let text = report.text()?;
    // The verdict stands even if nobody reads the report.
    let printed = output::print(|out| out.write_all(text.as_bytes()));
    if report.has_passed() { printed.map(|()| ExitCode::SUCCESS) } else { Ok(ExitCode::FAILURE) }
}

/// The index and target of each GPU to check.
fn chosen_gpus(only: Option<usize>) -> anyhow::Result<Vec<(usize, String)>> {
    const CURE: &str = "there is nothing to check (to try a software GPU, set AQLRT_EMULATE=gfx1100)";
    let listed = match System::current().and_then(|system| system.gpus()) {
        Err(error) if error.is_no_gpu() => Err(error).context(CURE),
        Ok(gpus) if gpus.is_empty() => Err(aqlrt::Error::NoGpu).context(CURE),
        other => Ok(other?),
    }?;
    let mut usable: Vec<_> = listed
        .iter()
        .filter_map(|status| Some((*status.index.as_ref().ok()?, status.gpu?.gfx.to_string())))
        .collect();
    usable.retain(|(index, _)| only.is_none_or(|only| only == *index));
    usable.sort();
    if let (Some(index), []) = (only, &usable[..]) {
        bail!("no usable GPU has the index {index}; `aqlrt info` lists the GPUs");
    }
    Ok(usable)
}

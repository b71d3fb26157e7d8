//! The `aqlrt` command.

mod bench;
mod code;
mod exec;
mod findings;
mod gpu;
mod info;
mod input;
mod inspect;
mod output;
mod run;
mod selftest;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Runs and inspects AMD GPU kernels with nothing but the Linux driver.
#[derive(Parser)]
#[command(name = "aqlrt", version)]
enum Command {
    /// List the GPUs, and say why any cannot be used
    Info(info::Arguments),
    /// Show the images, kernels and argument layouts in a file
    Inspect(inspect::Arguments),
    /// Launch one kernel, and print or save its results
    Run(Box<run::Arguments>),
    /// Check this machine's GPUs, feature by feature, and print a report
    Selftest(selftest::Arguments),
    /// Run a program on aqlrt's HSA library, on software GPUs, or both
    Exec(exec::Arguments),
    /// Run a program on software GPUs, and find its kernels' memory errors and races
    Check(exec::CheckArguments),
    /// Measure launch latency, launch rate and copy bandwidth
    Bench(bench::Arguments),
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Info(arguments) => info::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Run(arguments) => run::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Inspect(arguments) => inspect::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Selftest(arguments) => selftest::run(&arguments),
        Command::Bench(arguments) => bench::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Exec(arguments) => exec::run(arguments),
        Command::Check(arguments) => exec::check(arguments),
        Command::Completions { shell } => completions(shell).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        if error.is::<output::ReaderGone>() {
            return ExitCode::SUCCESS;
        }
        output::note(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The generator panics if it cannot write, so it gets a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "aqlrt", &mut script);
    output::print(|out| out.write_all(&script))
}

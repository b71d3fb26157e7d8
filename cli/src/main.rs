//! The `aqlrt` command.

mod exec;

use std::process::ExitCode;

use clap::Parser;

/// Runs and inspects AMD GPU kernels with nothing but the Linux driver.
#[derive(Parser)]
#[command(name = "aqlrt", version)]
enum Command {
    /// Run a program on software GPUs
    Exec(exec::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Exec(arguments) => exec::run(arguments),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("aqlrt: {error:#}");
        ExitCode::FAILURE
    })
}

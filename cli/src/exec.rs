//! `aqlrt exec`.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

#[derive(clap::Args)]
pub struct Arguments {
    /// The program and its arguments
    #[arg(required = true, last = true)]
    program: Vec<OsString>,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let status = Command::new(&arguments.program[0]).args(&arguments.program[1..]).status()?;
    Ok(ExitCode::from(status.code().unwrap_or(1) as u8))
}

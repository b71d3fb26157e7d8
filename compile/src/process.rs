//! Runs a tool to its end, or until the caller loses patience.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::{Error, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(3);

pub(crate) struct Runner<'a> {
    should_go_on: Option<&'a mut dyn FnMut() -> bool>,
}

pub(crate) struct Finished {
    pub has_succeeded: bool,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl<'a> Runner<'a> {
    pub fn new(should_go_on: Option<&'a mut dyn FnMut() -> bool>) -> Self {
        Self { should_go_on }
    }

    pub fn run(&mut self, command: &mut Command) -> Result<Finished> {
        let program = command.get_program().to_owned();
        let temporary = std::env::temp_dir();
        // Files cannot fill up as pipes do while nobody reads them.
        let capture = || {
            let file = tempfile::tempfile().and_then(|file| Ok((file.try_clone()?, file)));
            file.map_err(Error::io("make a file in", &temporary))
        };
        let ((stdout, their_stdout), (stderr, their_stderr)) = (capture()?, capture()?);
        command.stdin(Stdio::null()).stdout(their_stdout).stderr(their_stderr);
        // A group can be killed with all that the tool has started. Otherwise a terminal's Ctrl-C should reach it.
        if self.should_go_on.is_some() {
            command.process_group(0);
        }
        let mut child = command.spawn().map_err(|cause| match cause.kind() {
            io::ErrorKind::InvalidInput | io::ErrorKind::ArgumentListTooLong => {
                Error::Invalid(format!("{program:?} cannot be given these flags: {cause}"))
            }
            _ => Error::MissingTool(format!("cannot start {program:?}: {cause}")),
        })?;
        let status = self.wait(&mut child).map_err(Error::io("wait for", program.as_ref()))?;
        let status = status.ok_or(Error::Cancelled)?;

        let read = |mut file: File| {
            let mut bytes = Vec::new();
            let outcome = file.rewind().and_then(|()| file.read_to_end(&mut bytes));
            outcome.map(|_| bytes).map_err(Error::io("read the output of", program.as_ref()))
        };
        let (stdout, stderr) = (read(stdout)?, String::from_utf8_lossy(&read(stderr)?).into_owned());
        if status.code().is_none() {
            return Err(Error::ToolFailed(format!("{stderr}{program:?} ended with {status}")));
        }
        Ok(Finished { has_succeeded: status.success(), stdout, stderr })
    }

    /// It gives nothing if the child had to be killed.
    fn wait(&mut self, child: &mut Child) -> io::Result<Option<ExitStatus>> {
        let Some(should_go_on) = &mut self.should_go_on else { return child.wait().map(Some) };
        while should_go_on() {
            if let Some(status) = child.try_wait()? {
                return Ok(Some(status));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        // The child has not been reaped, so the number is still its own.
        killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL)?;
        child.wait().map(|_| None)
    }
}

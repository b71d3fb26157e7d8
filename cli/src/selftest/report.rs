//! The text to paste into a bug report. It holds no serial number and no user name.

use std::fmt::Write;

use super::outcome::Outcome;
use crate::gpu::software_list;
use crate::info;
use crate::output::counted;

/// A failing step's log is cut to its last lines.
const LOG_LINES: usize = 150;

#[derive(Default)]
pub struct Report {
    steps: Vec<(usize, &'static str, Outcome)>,
}

impl Report {
    pub fn add(&mut self, gpu: usize, step: &'static str, outcome: Outcome) {
        self.steps.push((gpu, step, outcome));
    }

    fn failures(&self) -> usize {
        self.steps.iter().filter(|(.., outcome)| outcome.has_failed()).count()
    }

    pub fn has_passed(&self) -> bool {
        !self.steps.is_empty() && self.failures() == 0
    }

    pub fn text(&self) -> anyhow::Result<String> {
        let read = |path| std::fs::read_to_string(path).map(|text| text.trim().to_owned());
        let mut text = format!("\naqlrt {} selftest\n", env!("CARGO_PKG_VERSION"));
        writeln!(
            text,
            "Linux {}",
            read("/proc/sys/kernel/osrelease").as_deref().unwrap_or("of unknown version")
        )?;
        match (software_list(), read("/sys/module/amdgpu/version")) {
            (Some(list), _) => writeln!(text, "software GPUs, not hardware: {list}")?,
            (None, Ok(version)) => writeln!(text, "amdgpu {version}, not the kernel's own")?,
            (None, Err(_)) => writeln!(text, "amdgpu as it came with the kernel")?,
        }
        writeln!(text, "\n{}", info::anonymous()?)?;
        for steps in self.steps.chunk_by(|one, next| one.0 == next.0) {
            let passed = steps.iter().filter(|(.., outcome)| outcome.has_passed());
            let names: Vec<_> = passed.map(|&(_, step, _)| step).collect();
            writeln!(
                text,
                "GPU {} passed {} of {}: {}",
                steps[0].0,
                names.len(),
                steps.len(),
                names.join(" ")
            )?;
            let mut not_run: Vec<(&str, Vec<&str>)> = Vec::new();
            for (gpu, step, outcome) in steps {
                match outcome {
                    Outcome::Passed { detail, .. } if detail.is_empty() => {}
                    Outcome::NotRun { reason } => match not_run.iter_mut().find(|(known, _)| known == reason)
                    {
                        Some((_, names)) => names.push(step),
                        None => not_run.push((reason, vec![step])),
                    },
                    _ => writeln!(text, "GPU {gpu} {step}: {outcome}")?,
                }
            }
            for (reason, names) in not_run {
                writeln!(text, "GPU {} not run, as {reason}: {}", steps[0].0, names.join(" "))?;
            }
        }
        for (gpu, step, outcome) in &self.steps {
            let Outcome::Failed { log, .. } = outcome else { continue };
            let left_out = log.lines().count().saturating_sub(LOG_LINES);
            let cut = if left_out > 0 { format!(", without the first {left_out}") } else { String::new() };
            writeln!(text, "\nThe driver calls of {step} on GPU {gpu}, in hex{cut}:")?;
            log.lines().skip(left_out).try_for_each(|line| writeln!(text, "  {line}"))?;
        }
        match self.failures() {
            0 if self.steps.is_empty() => writeln!(text, "FAILED: no GPU can be used")?,
            0 => writeln!(text, "\nPASSED")?,
            count => writeln!(text, "\nFAILED: {}", counted(count, "step"))?,
        }
        Ok(without_user_names(&text))
    }
}

/// A panic's message has paths of the machine where the command was built.
fn without_user_names(text: &str) -> String {
    let mut parts = text.split("/home/");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| {
        text + "~" + part.trim_start_matches(|c: char| c != '/' && !c.is_whitespace())
    })
}

#[test]
fn home_folders_lose_their_names() {
    assert_eq!(without_user_names("at /home/a.b/.cargo/x.rs:1 in /home/c\n"), "at ~/.cargo/x.rs:1 in ~\n");
}

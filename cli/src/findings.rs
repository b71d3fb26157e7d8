//! Showing what the checker has found.

use std::path::PathBuf;

use anyhow::Context;
use aqlrt_emulator::Finding;

use crate::output::{note, printable};

#[derive(clap::Args)]
pub struct Options {
    /// Also write the findings to FILE, as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Ignore findings in this kernel; a C++ name needs no parameter list, and a trailing * matches any ending
    #[arg(long, value_name = "KERNEL")]
    pub exempt: Vec<String>,
}

/// A finding's lines, with the control characters of names and files escaped.
fn text(finding: &Finding) -> String {
    let lines: Vec<_> = finding.to_string().split("\n  ").map(|line| printable(line).to_string()).collect();
    lines.join("\n  ")
}

/// Prints findings on standard error, each starting with its `FILE:LINE`.
pub fn print(findings: &[Finding]) {
    findings.iter().for_each(|finding| crate::output::progress(format_args!("{}\n", text(finding))));
    suggest_lines(findings);
}

/// Says in one line what kind a finding is and where, when its full text is on standard error already.
pub fn mention(finding: &Finding) {
    suggest_lines(std::slice::from_ref(finding));
    let source = finding.sites.first().map(|site| site.source()).unwrap_or_default();
    note(format_args!("1 finding: {} at {}", finding.kind, printable(source)));
}

fn suggest_lines(findings: &[Finding]) {
    if findings
        .iter()
        .flat_map(|finding| &finding.sites)
        .any(|site| site.kernel.is_some() && site.line.is_none())
    {
        note("compile the kernels with -g to see source lines");
    }
}

impl Options {
    pub fn save(&self, findings: &[Finding]) -> anyhow::Result<()> {
        let Some(path) = &self.json else { return Ok(()) };
        let json = serde_json::to_string_pretty(findings)? + "\n";
        std::fs::write(path, json).with_context(|| format!("cannot write {}", printable(path.display())))
    }
}

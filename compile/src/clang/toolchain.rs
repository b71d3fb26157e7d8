//! Finds a clang that is new enough, and its lld.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use aqlrt_loader::Processor;

use super::rocm;
use crate::files::{find_program, stamp};
use crate::process::Runner;
use crate::{Compiler, Error, Result};

/// Older ones lack built-ins that our headers use, such as the scoped atomics.
pub(crate) const OLDEST: u32 = 18;
/// How far `clang-N` is looked for.
const NEWEST: u32 = 40;

pub(crate) struct Toolchain {
    pub clang: PathBuf,
    pub linker: PathBuf,
    pub major: u32,
    /// The folder of the real program, which a link or a wrapper stands for.
    pub home: PathBuf,
    /// It changes whenever either tool does.
    pub identity: String,
}

/// The first clang that makes sound code for a processor.
pub(crate) fn oldest_for(processor: Processor) -> u32 {
    match processor.name() {
        "gfx950" | "gfx1153" | "gfx9-4-generic" => 20,
        "gfx1152" | "gfx1200" | "gfx1201" => 19,
        // These ignore `s_trap`, so with 18 a kernel whose assertion fails seems to succeed.
        "gfx1100" | "gfx1101" | "gfx1102" | "gfx1103" => 19,
        _ if processor.is_generic() => 19,
        _ => OLDEST,
    }
}

fn missing(problem: &str, needed: u32) -> Error {
    // Debian 12 and Ubuntu 24.04 both have 19. Of the later ones Debian has 22, and Ubuntu 20.
    let version = if needed <= 19 { 19 } else { 22 };
    Error::MissingTool(format!(
        "{problem}. Install clang and lld {needed} or later: `sudo apt install clang-{version} lld-{version}`, \
         `sudo dnf install clang lld` or `conda install -c conda-forge clang lld`. AQLRT_CLANG names a clang that is \
         not on PATH."
    ))
}

impl Toolchain {
    /// The clang that the user has named, or else ROCm's, or else the newest.
    pub fn find(compiler: &Compiler, needed: u32, runner: &mut Runner<'_>) -> Result<Self> {
        let candidates: Vec<_> = match &compiler.clang {
            Some(name) => {
                vec![
                    find_program(name)
                        .ok_or_else(|| missing(&format!("there is no program {name:?}"), needed))?,
                ]
            }
            None => {
                let of_rocm = rocm::clang().filter(|_| compiler.uses_rocm);
                let numbered = (1..=NEWEST).rev().filter_map(|major| find_program(format!("clang-{major}")));
                of_rocm.into_iter().chain(numbered).chain(find_program("clang")).collect()
            }
        };
        let mut first_problem = None;
        for clang in candidates {
            match Self::examine(clang, needed, runner) {
                Err(Error::MissingTool(problem)) => _ = first_problem.get_or_insert(problem),
                outcome => return outcome,
            }
        }
        Err(missing(first_problem.as_deref().unwrap_or("clang is not installed"), needed))
    }

    fn examine(clang: PathBuf, needed: u32, runner: &mut Runner<'_>) -> Result<Self> {
        let version = version(&clang, runner)?;
        let after = |label| version.split_once(label).and_then(|(_, rest)| rest.lines().next());
        let major = after("clang version ").and_then(|rest| rest.split('.').next()?.parse().ok());
        let major: u32 =
            major.ok_or_else(|| Error::MissingTool(format!("{clang:?} is not a working clang")))?;
        if major < needed {
            return Err(Error::MissingTool(format!("{clang:?} is clang {major}, which is too old for this")));
        }
        let home = PathBuf::from(after("InstalledDir: ").unwrap_or("/usr/bin"));
        let linkers = [home.join("ld.lld"), format!("ld.lld-{major}").into(), "ld.lld".into()];
        let linker = linkers.iter().find_map(find_program);
        let linker = linker.ok_or_else(|| {
            Error::MissingTool(format!(
                "{clang:?} has no lld beside it; install it with `sudo apt install lld-{major}`"
            ))
        })?;
        let identity =
            [version.clone(), stamp(&clang), stamp(&home.join("clang")), stamp(&linker)].join("\n");
        Ok(Self { clang, linker, major, home, identity })
    }
}

/// What `clang --version` prints. Starting clang takes far longer than a look into the cache, so it is remembered.
fn version(clang: &Path, runner: &mut Runner<'_>) -> Result<String> {
    static KNOWN: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());
    let (known, stamp) = (|| KNOWN.lock().unwrap_or_else(PoisonError::into_inner), stamp(clang));
    if let Some(version) = known().get(&stamp) {
        return Ok(version.clone());
    }
    let finished = runner.run(Command::new(clang).arg("--version"))?;
    if !finished.has_succeeded {
        return Err(Error::MissingTool(format!("{clang:?} does not run: {}", finished.stderr.trim_end())));
    }
    let version = String::from_utf8_lossy(&finished.stdout).into_owned();
    known().insert(stamp, version.clone());
    Ok(version)
}

//! `aqlrt exec` and `aqlrt check`: run any program on software GPUs, on our HSA library, or both.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};
use std::{env, fs};

use anyhow::{Context, ensure};
use aqlrt_emulator::Session;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use signal_hook::consts::{SIGABRT, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::findings;
use crate::gpu::{FAVOURITE, software_list};
use crate::output::{counted, note, printable};

const SHIM: &str = "libaqlrt_preload.so";
const HSA_AS_BUILT: &str = "libhsa_runtime64.so";
/// The soname, and the name that LLVM's offload runtime opens.
const HSA_AS_LOADED: [&str; 2] = ["libhsa-runtime64.so.1", "libhsa-runtime64.so"];

#[derive(clap::Args)]
#[command(after_help = "\
The exit status is the program's, or 128 plus the signal that ended it. If the program succeeds but a software GPU \
found a bug in a kernel or a misuse of the driver, it is 1. aqlrt's libraries are looked for in AQLRT_LIB_DIR, or \
else beside this command and in ../lib.")]
pub struct Arguments {
    /// The software GPUs, such as gfx1100 or gfx1032:small-bar,gfx942 [default: AQLRT_EMULATE, or else the
    /// machine's own GPUs]
    #[arg(long, value_name = "LIST")]
    emulate: Option<String>,
    /// The HSA runtime to run the program on
    #[arg(long, value_enum, default_value = "aqlrt")]
    hsa: Hsa,
    /// Record what the program sends to the software GPUs' driver and firmware in FILE, as lines of JSON
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, last = true)]
    program: Vec<OsString>,
}

#[derive(clap::Args)]
#[command(after_help = "\
It finds accesses out of bounds or after a free, uses of uninitialised values, races, missing waits and barriers that \
hang. Compile the kernels with -g to see source lines. The exit status is the program's, or 1 if the program \
succeeds but there are findings.")]
#[command(mut_arg("emulate", |argument| argument.help("\
The software GPUs; name one that the program has code for [default: AQLRT_EMULATE, or else gfx1100]")))]
pub struct CheckArguments {
    #[command(flatten)]
    findings: findings::Options,
    #[command(flatten)]
    exec: Arguments,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Hsa {
    /// aqlrt's HSA library, in place of the one that the program was linked with
    Aqlrt,
    /// The one that the program finds by itself, if it uses any
    System,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    execute(arguments, None)
}

pub fn check(CheckArguments { findings, exec }: CheckArguments) -> anyhow::Result<ExitCode> {
    let list = exec.emulate.or_else(software_list).unwrap_or(FAVOURITE.into()) + ",check,keep-going";
    // A file that cannot be written should not come to light only after a long run.
    findings.save(&[])?;
    execute(Arguments { emulate: Some(list), ..exec }, Some(&findings))
}

fn execute(arguments: Arguments, checks: Option<&findings::Options>) -> anyhow::Result<ExitCode> {
    let list = arguments.emulate.or_else(software_list);
    ensure!(
        list.is_some() || arguments.record.is_none(),
        "--record works only with software GPUs; add --emulate LIST"
    );
    let stops_at_findings = !list.as_ref().is_some_and(|list| list.contains("keep-going"));
    let folder =
        tempfile::Builder::new().prefix("aqlrt-").tempdir().context("cannot make a temporary folder")?;
    let root = std::path::absolute(folder.path())?;
    let mut command = Command::new(&arguments.program[0]);
    command.args(&arguments.program[1..]);

    let mut preloads = Vec::new();
    let mut session = None;
    if let Some(list) = list {
        let recording = arguments.record.map(std::path::absolute).transpose()?;
        session = Some(
            Session::create(&root, &list, recording.as_deref()).context("cannot set up the software GPUs")?,
        );
        preloads.push(link(
            &find_library(&[SHIM], "In a checkout, `cargo build -p aqlrt-preload` puts it there.")?,
            &root,
            SHIM,
        )?);
        // A program with the emulator built in would otherwise make a second machine, out of our sight.
        command.env(Session::VARIABLE, &root).env_remove("AQLRT_EMULATE");
    }
    if let Some((session, options)) = session.as_ref().zip(checks) {
        session.exempt(&options.exempt)?;
        // A test may make a machine of its own.
        command.env("AQLRT_CHECK", "1");
        // OpenMP's runtime otherwise rounds sizes up and reuses blocks, out of the checker's sight.
        command.env("LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD", "0");
    }
    if arguments.hsa == Hsa::Aqlrt {
        let hint = "With `--hsa system` the program keeps its own runtime.";
        let library = find_library(&[HSA_AS_BUILT, HSA_AS_LOADED[0]], hint)?;
        link(&library, &root, HSA_AS_LOADED[1])?;
        // Only preloading wins against a client's RPATH.
        preloads.push(link(&library, &root, HSA_AS_LOADED[0])?);
        prepend(&mut command, "LD_LIBRARY_PATH", vec![root.clone()])?;
    }
    if !preloads.is_empty() {
        prepare_sanitizers(&mut command, &preloads, &root)?;
    }
    prepend(&mut command, "LD_PRELOAD", preloads)?;

    let status = supervise(&mut command)?;
    let code = status.code().or(status.signal().map(|signal| 128 + signal)).map_or(1, |code| code as u8);
    let Some(session) = session else { return Ok(code.into()) };
    let (findings, violations) = (session.findings()?, session.violations()?);
    // The HSA library prints the finding that fails a launch, and HIP then aborts.
    let is_printed = arguments.hsa == Hsa::Aqlrt && stops_at_findings && status.signal() == Some(SIGABRT);
    match &findings[..] {
        [finding] if is_printed => findings::mention(finding),
        [] if checks.is_none() => {}
        all => {
            findings::print(all);
            note(counted(all.len(), "finding"));
        }
    }
    checks.map_or(Ok(()), |options| options.save(&findings))?;
    if let Some(first) = violations.first() {
        note(format_args!("{}; the first: {first}", counted(violations.len(), "violation")));
    }
    Ok(code.max(u8::from(findings.len() + violations.len() > 0)).into())
}

fn find_library(names: &[&str], hint: &str) -> anyhow::Result<PathBuf> {
    let folders = match env::var_os("AQLRT_LIB_DIR").filter(|folder| !folder.is_empty()) {
        Some(folder) => vec![std::path::absolute(folder)?],
        None => {
            let beside = env::current_exe().context("cannot tell where this command is")?.with_file_name("");
            vec![beside.clone(), beside.join("../lib")]
        }
    };
    let mut candidates = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
    candidates.find(|path| path.is_file()).with_context(|| {
        let folders: Vec<_> = folders.iter().map(|folder| folder.display().to_string()).collect();
        format!(
            "cannot find {} in {}. {hint} `cargo install` installs no libraries: in aqlrt's repository run \
             scripts/package, unpack its tarball, and use the command in it or set AQLRT_LIB_DIR to its lib folder",
            names[0],
            folders.join(" or ")
        )
    })
}

/// Gives a library a path in `folder`, whatever characters its own has.
fn link(library: &Path, folder: &Path, name: &str) -> anyhow::Result<PathBuf> {
    let path = folder.join(name);
    symlink(library, &path).with_context(|| format!("cannot link {}", path.display()))?;
    Ok(path)
}

/// Tells the program's sanitizers, if it has any, about the preloaded libraries. The user's own options win.
fn prepare_sanitizers(command: &mut Command, preloads: &[PathBuf], folder: &Path) -> anyhow::Result<()> {
    // A shared AddressSanitizer insists on being the first library, lest another replace `malloc`. Ours do not.
    prepend(command, "ASAN_OPTIONS", vec!["verify_asan_link_order=0".into()])?;
    // ThreadSanitizer sees the calls that our libraries make to `memcpy`, but not the locks around them.
    let names = preloads.iter().filter_map(|library| library.file_name());
    let suppressions: String = names.map(|name| format!("race:{}\n", name.display())).collect();
    let file = folder.join("suppressions");
    fs::write(&file, suppressions).with_context(|| format!("cannot write {}", file.display()))?;
    prepend(command, "TSAN_OPTIONS", vec![format!("suppressions=\"{}\"", file.display()).into()])
}

/// Puts `paths` first in a variable that holds a list with colons.
fn prepend(command: &mut Command, variable: &str, paths: Vec<PathBuf>) -> anyhow::Result<()> {
    for path in &paths {
        ensure!(
            !path.as_os_str().as_bytes().iter().any(|byte| b" :;$".contains(byte)),
            "cannot put {} in {variable}; set TMPDIR to a folder whose path has no space, `:`, `;` or `$`",
            path.display()
        );
    }
    if !paths.is_empty() {
        let inherited = env::var_os(variable).filter(|list| !list.is_empty());
        let items: Vec<_> = paths.into_iter().map(PathBuf::into_os_string).chain(inherited).collect();
        command.env(variable, items.join(OsStr::new(":")));
    }
    Ok(())
}

/// Runs the program to its end, outliving it so that the temporary folder is removed.
fn supervise(command: &mut Command) -> anyhow::Result<ExitStatus> {
    let mut signals = Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let name = command.get_program().to_owned();
    let mut child = command.spawn().with_context(|| format!("cannot run {}", printable(name.display())))?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        // A terminal sends its interrupt and quit to the program too.
        for signal in signals.wait().filter(|signal| [SIGHUP, SIGTERM].contains(signal)) {
            kill(Pid::from_raw(child.id() as i32), Signal::try_from(signal)?)?;
        }
    }
}

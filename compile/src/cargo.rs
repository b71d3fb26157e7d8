//! Compiles a crate of Rust. Cargo keeps its own cache, so ours is not used.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use aqlrt_loader::{Features, Target};
use serde_json::Value;

use crate::clang::rocm;
use crate::compiler::setting;
use crate::files::{self, find_program, prerequisites};
use crate::process::Runner;
use crate::{Code, Compiler, Error, Result, Source};

/// It mends `println!`, as its source says. The linker drops it from a crate that does not print.
const PRINTER: &[u8] = include_bytes!("../kernels/rust_print.bc");

pub(crate) fn compile(
    compiler: &Compiler,
    source: &Source,
    target: Target,
    runner: &mut Runner<'_>,
) -> Result<Code> {
    if source.text.is_some() || !source.folders.is_empty() {
        return Err(Error::Invalid(
            "Rust is compiled from a crate's folder, and takes no include folders".into(),
        ));
    }
    let manifest = if source.path.is_dir() { source.path.join("Cargo.toml") } else { source.path.clone() };
    let manifest = manifest.canonicalize().map_err(Error::io("read", &manifest))?;
    // Each processor has a folder, since cargo would otherwise build `core` again at each change between them.
    let folder = compiler.cargo_folder.clone().unwrap_or_else(|| manifest.with_file_name("target"));
    let folder = folder.join(target.processor().name());

    let cargo = find_program(setting("CARGO").unwrap_or("cargo".into())).ok_or_else(|| {
        Error::MissingTool(
            "cargo is not installed; get it with `sudo apt install rustup; rustup default stable`".into(),
        )
    })?;
    let mut command = Command::new(cargo);
    command.args(["rustc", "--release", "--lib", "--crate-type=cdylib", "--target=amdgcn-amd-amdhsa"]);
    command.args([
        "-Zbuild-std=core,alloc",
        "--quiet",
        "--color=never",
        "--message-format=json-render-diagnostics",
    ]);
    command.arg("--manifest-path").arg(&manifest).arg("--target-dir").arg(&folder);
    // Its name holds its hash, so that cargo links again when it changes.
    let printer = folder.join(format!("print-{:.16}.bc", blake3::hash(PRINTER).to_hex()));
    if !std::fs::read(&printer).is_ok_and(|present| present == PRINTER) {
        files::write(&printer, PRINTER)?;
    }
    command.args(["--", "-C"]).arg([OsStr::new("link-arg="), printer.as_os_str()].join(OsStr::new("")));
    // Rust names the kernels' descriptors to the linker, which has yet to make them from the bitcode.
    command.args(["-Clink-arg=--undefined-version", "-Clink-arg=--no-gc-sections"]);
    set_environment(&mut command, compiler, source, target)?;

    let finished = runner.run(&mut command)?;
    if !finished.has_succeeded {
        return Err(explain(finished.stderr.trim_end()));
    }
    let messages = finished
        .stdout
        .split(|&byte| byte == b'\n')
        .filter_map(|line| serde_json::from_slice::<Value>(line).ok());
    let messages: Vec<_> = messages.collect();
    let mut outputs =
        messages.iter().rev().filter_map(|message| message["filenames"][0].as_str().map(Path::new));
    let output = outputs.find(|path| path.extension() == Some("elf".as_ref()));
    let output =
        output.ok_or_else(|| Error::ToolFailed(format!("cargo produced no code object for {manifest:?}")))?;

    let mut inputs = prerequisites(&std::fs::read(output.with_extension("d")).unwrap_or_default());
    inputs.extend(messages.iter().filter_map(|message| message["manifest_path"].as_str().map(PathBuf::from)));
    inputs.extend(Some(manifest.with_file_name("Cargo.lock")).filter(|lock| lock.exists()));
    Ok(Code { inputs, ..Code::read(output, finished.stderr)? })
}

fn set_environment(
    command: &mut Command,
    compiler: &Compiler,
    source: &Source,
    target: Target,
) -> Result<()> {
    // A build script is told about the host's build, none of which holds for this one.
    for (name, _) in env::vars_os() {
        let prefixes = ["CARGO_CFG_", "CARGO_FEATURE_", "CARGO_BUILD_BUILD_DIR", "RUSTC_WORKSPACE_WRAPPER"];
        if prefixes.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
            command.env_remove(name);
        }
    }
    let processor = target.processor();
    // The device libraries are bitcode, which only the linker can optimise together with the crate.
    let mut flags: Vec<OsString> =
        vec![format!("-Ctarget-cpu={processor}").into(), "-Clinker-plugin-lto".into()];
    if source.lanes_on(target)? == 64 && processor.has(Features::WAVE32) {
        flags.push("-Ctarget-feature=+wavefrontsize64".into());
    }
    flags.extend(source.defines.iter().map(|(name, value)| format!("--cfg={name}={value:?}").into()));
    flags.extend(source.flags.iter().cloned());
    command.env("CARGO_ENCODED_RUSTFLAGS", flags.join(OsStr::new("\x1f")));
    // The target's calling convention and `-Zbuild-std` are not stable yet.
    command.env("RUSTC_BOOTSTRAP", "1").env("CARGO_PROFILE_RELEASE_PANIC", "abort");
    command.env("CARGO_PROFILE_RELEASE_LTO", "true");
    command.env("CARGO_PROFILE_RELEASE_DEBUG", source.has_debug_info.to_string());
    if let Some(libraries) = compiler.uses_rocm.then(|| rocm::libraries(None)).flatten() {
        command.env("HIP_DEVICE_LIB_PATH", std::path::absolute(&libraries).unwrap_or(libraries));
    }
    Ok(())
}

/// Tells what is not installed from what is wrong with the crate.
fn explain(diagnostics: &str) -> Error {
    if diagnostics.contains("rustup component add rust-src") {
        Error::MissingTool(
            "Rust's `core` must be built from source for a GPU; install its source with `rustup component add rust-src`"
                .into(),
        )
    } else if diagnostics.contains("Device libs not found") {
        Error::MissingTool(
            "`amdgpu-device-libs` needs AMD's device libraries: install ROCm, or run `conda install -c conda-forge \
             rocm-device-libs`. HIP_DEVICE_LIB_PATH names their `amdgcn/bitcode` folder."
                .into(),
        )
    } else {
        Error::Source(diagnostics.to_owned())
    }
}

//! `aqlrt run`: one launch from the shell.

mod element;
mod geometry;
mod launch;
mod npy;
mod operand;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use aqlrt::Device;
use aqlrt_loader::demangle;

use self::element::Element;
use self::geometry::Geometry;
use self::operand::{Operand, Shape};
use crate::code::{Compiling, File};
use crate::findings;
use crate::gpu::Gpu;
use crate::input::parse_seconds;
use crate::output::{self, counted, printable};

#[derive(clap::Args)]
#[command(after_help = operand::HELP)]
pub struct Arguments {
    /// Source (.hip, .cu, .cl, .c, .s or a Rust crate), a code object, an offload bundle or binary, or a HIP program
    file: PathBuf,
    /// The kernel's name; a C++ name may be given demangled
    kernel: String,
    /// The kernel's arguments, as described below
    #[arg(value_name = "ARGUMENT", allow_negative_numbers = true)]
    operands: Vec<OsString>,
    #[command(flatten)]
    geometry: Geometry,
    /// Save a result as a .npy file; give this once for each out and inout buffer, in order
    #[arg(long, value_name = "FILE")]
    save: Vec<PathBuf>,
    /// The GPU's index, UUID or PCI address [default: 0]
    #[arg(long, value_name = "GPU")]
    device: Option<String>,
    /// Also accept code built for this related processor, such as gfx1030 on a gfx1032
    #[arg(long, value_name = "PROCESSOR")]
    accept: Option<String>,
    /// Fail if the kernel, or the constructors that run before it, take longer than this
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
    /// Turn off the checker on a software GPU, and guard pages on a physical one
    #[arg(long, conflicts_with_all = ["json", "exempt"])]
    no_check: bool,
    #[command(flatten)]
    findings: findings::Options,
    #[command(flatten)]
    compiling: Compiling,
}

impl Arguments {
    fn file_name(&self) -> String {
        printable(self.file.display()).to_string()
    }
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let file = File::open(&arguments.file, &arguments.compiling)?;
    let checks = Some(&arguments.findings).filter(|_| !arguments.no_check);
    let targets = || file.targets().with_context(|| arguments.file_name());
    let gpu = Gpu::open(arguments.device.as_deref(), checks, targets)?;
    let device = match &arguments.accept {
        Some(processor) => gpu.device.accepting(processor)?,
        None => gpu.device.clone(),
    };
    let code = file.code_for(device.target(), &arguments.file_name())?;
    let results = execute(arguments, &device, &code);
    let findings = gpu.findings();
    findings::print(&findings);
    arguments.findings.save(&findings)?;
    gpu.check_contract()?;
    // A software GPU stops a store out of bounds even with --no-check.
    let alternative = if arguments.no_check { "" } else { ", or run it unchecked with --no-check" };
    ensure!(findings.is_empty(), "{}; fix the kernel{alternative}", counted(findings.len(), "finding"));
    let results = results?;

    for ((shape, bytes), path) in results.iter().zip(&arguments.save) {
        npy::save(path, shape, bytes)
            .with_context(|| format!("cannot write {}", printable(path.display())))?;
    }
    output::print(|out| {
        results
            .iter()
            .skip(arguments.save.len())
            .try_for_each(|(shape, bytes)| shape.element.write_line(out, bytes))
    })
}

/// Loads the code and launches its kernel. It gives the shape and the bytes of each result.
fn execute(arguments: &Arguments, device: &Device, code: &[u8]) -> anyhow::Result<Vec<(Shape, Vec<u8>)>> {
    let kernel = launch::load(device, code, arguments.timeout)
        .and_then(|module| Ok(module.kernel(&arguments.kernel)?));
    let kernel = kernel.with_context(|| arguments.file_name())?;
    let operands = parse_operands(&arguments.operands, &kernel)?;
    let (results, saves) =
        (operands.iter().filter(|operand| operand.is_result()).count(), arguments.save.len());
    ensure!(
        saves == 0 || saves == results,
        "--save is given {} for {}; give it once for each out and inout buffer",
        counted(saves, "time"),
        counted(results, "result")
    );
    launch::launch(device, &kernel, arguments.geometry.grid(kernel.info())?, &operands, arguments.timeout)
}

fn parse_operands(words: &[OsString], kernel: &aqlrt::Kernel) -> anyhow::Result<Vec<Operand>> {
    let declarations = kernel.declarations();
    if kernel.info().kernarg().is_described() && words.len() != declarations.len() {
        let known: Option<Vec<_>> = declarations.iter().map(output::declaration).collect();
        bail!(
            "{} takes {}, got {}; {}",
            printable(demangle(kernel.name()).as_deref().unwrap_or(kernel.name())),
            counted(declarations.len(), "argument"),
            words.len(),
            known.map_or("`aqlrt inspect` lists them".into(), |known| format!(
                "give it ({})",
                known.join(", ")
            ))
        );
    }
    let parse = |(index, word): (usize, &OsString)| {
        let declared = declarations.get(index).cloned().unwrap_or_default();
        let operand = Operand::parse(word, &declared.ty)
            .with_context(|| format!("argument {index} ({:.60})", printable(word.display()).to_string()))?;
        let wanted = Element::of(declared.ty.target().unwrap_or(&declared.ty));
        if let Some((given, wanted)) =
            operand.element().zip(wanted).filter(|(given, wanted)| given.is_misread_as(*wanted))
        {
            let spelling = printable(declared.spelling.unwrap_or_else(|| declared.ty.to_string()));
            bail!("argument {index} is {spelling}, got {}; give it as {}", given.name, wanted.name);
        }
        Ok(operand)
    };
    words.iter().enumerate().map(parse).collect()
}

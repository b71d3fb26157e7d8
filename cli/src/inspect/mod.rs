//! `aqlrt inspect`: what a file holds.

mod json;
mod text;

use std::path::PathBuf;

use anyhow::Context;
use aqlrt_loader::{
    CodeObject, Container, Error, Image, Kernel, Occupancy, Signatures, Target, Variable, for_each_image,
};

use crate::code::{Compiling, File};
use crate::gpu::FAVOURITE;
use crate::output::{self, printable};

#[derive(clap::Args)]
pub struct Arguments {
    /// Source, a code object, an offload bundle or binary, or a HIP program or library
    file: PathBuf,
    /// Print JSON, with the metadata's key names
    #[arg(long)]
    json: bool,
    /// Compile for this GPU, or show only the images that run on it, as in gfx1100 or gfx942:xnack-
    #[arg(long)]
    target: Option<Target>,
    /// Show only this kernel; a C++ name may be given demangled
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    #[command(flatten)]
    compiling: Compiling,
}

/// One image of the file.
struct Report {
    label: String,
    containers: Vec<Container>,
    file_offset: Option<usize>,
    size: usize,
    code: Result<Code, Error>,
}

struct Code {
    target: Target,
    version: u32,
    image_size: usize,
    kernels: Vec<Kernel>,
    signatures: Signatures,
    variables: Vec<Variable>,
    externals: Vec<String>,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let file = File::open(&arguments.file, &arguments.compiling)?;
    let file_name = || printable(arguments.file.display()).to_string();
    let code = match &file {
        File::Code(input) => input.bytes().into(),
        File::Source(source) => {
            let target = arguments.target.or_else(|| source.stated_target()).with_context(|| {
                format!(
                    "{} is source code; name a GPU to compile it for, as in --target {FAVOURITE}",
                    file_name()
                )
            })?;
            file.code_for(target, &file_name())?
        }
    };
    let reports = read(&code, arguments).with_context(file_name)?;
    let printed = if arguments.json {
        output::print_json(&json::Document::new(&reports))
    } else {
        output::print(|out| text::write(out, &reports))
    };
    check(&reports).with_context(file_name)?;
    printed
}

fn read(file: &[u8], arguments: &Arguments) -> Result<Vec<Report>, Error> {
    let (mut reports, mut not_found) = (Vec::new(), None);
    for_each_image(file, |image| {
        if arguments.target.is_some_and(|device| !image.target().is_ok_and(|built| may_run_on(built, device)))
        {
            return;
        }
        match Report::new(&image, arguments.kernel.as_deref()) {
            Report { code: Err(error @ Error::NotFound { .. }), .. } => {
                not_found.get_or_insert(error);
            }
            report => reports.push(report),
        }
    })?;
    if reports.iter().any(|report| report.code.is_ok()) {
        return Ok(reports);
    }
    if let Some(error) = not_found {
        return Err(error);
    }
    if let Some(device) = arguments.target {
        CodeObject::select(file, device, None)?;
    }
    match &reports[..] {
        [Report { code: Err(error), .. }] => Err(error.clone()),
        _ => Ok(reports),
    }
}

/// Whether code runs on `device` with some value of each setting that the user left open.
fn may_run_on(built: Target, device: Target) -> bool {
    let both = [false, true]
        .map(|xnack| [false, true].map(|sramecc| device.with_xnack(xnack).with_sramecc(sramecc)));
    both.as_flattened().iter().any(|&settled| device.runs_on(settled) && built.runs_on(settled))
}

/// Fails if an image is damaged or none can be loaded. Code for other vendors beside ours is in order.
fn check(reports: &[Report]) -> anyhow::Result<()> {
    let any_loads = reports.iter().any(|report| report.code.is_ok());
    for (index, report) in reports.iter().enumerate() {
        match &report.code {
            Err(Error::NotLoadable(_) | Error::UnknownMachine(_) | Error::UnsupportedVersion { .. })
                if any_loads => {}
            Err(error) => return Err(error.clone()).with_context(|| format!("image {index}")),
            Ok(_) => {}
        }
    }
    Ok(())
}

impl Report {
    fn new(image: &Image<'_>, only: Option<&str>) -> Self {
        let code = CodeObject::parse(image.bytes).and_then(|code| {
            let exports = code.exports();
            let mut variables = exports.variables().to_vec();
            variables.sort_by_key(Variable::offset);
            Ok(Code {
                target: code.target(),
                version: code.version(),
                image_size: code.image_size(),
                kernels: match only {
                    Some(name) => vec![exports.kernel(name)?.clone()],
                    None => exports.kernels().to_vec(),
                },
                signatures: code.signatures(),
                variables,
                externals: code.externals().map(str::to_owned).collect(),
            })
        });
        Self {
            label: image.label.to_owned(),
            containers: image.containers.to_vec(),
            file_offset: image.file_offset,
            size: image.bytes.len(),
            code,
        }
    }
}

/// The workgroup size at which occupancy is shown, and the occupancy.
fn occupancy(kernel: &Kernel) -> (u32, Occupancy) {
    let required = kernel.required_workgroup_size().map(|size| size.into_iter().fold(1, u32::saturating_mul));
    let group_size = required.unwrap_or(kernel.max_flat_workgroup_size());
    (group_size, kernel.occupancy(group_size, 0))
}

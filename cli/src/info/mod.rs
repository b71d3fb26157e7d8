//! `aqlrt info`: the GPUs of this machine, or of a copy of another's topology.

mod report;
mod text;

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use aqlrt::{Error, System};
use kfd_sys::topology::{Directory, Gpu, Topology};

use self::report::{GpuReport, Machine};
use crate::gpu::software_list;
use crate::output::{self, printable};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Decode a copy of /sys/class/kfd/kfd/topology instead of this machine
    #[arg(long, value_name = "DIR")]
    topology: Option<PathBuf>,
    /// Also open each GPU, which finds the problems that only the driver can report
    #[arg(long, conflicts_with = "topology")]
    open: bool,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut machine = match &arguments.topology {
        Some(folder) => from_copy(folder).with_context(|| printable(folder.display()).to_string())?,
        None => from_this_machine(arguments.open)?,
    };
    machine.emulated = arguments.topology.is_none() && software_list().is_some();
    if machine.gpus.is_empty() {
        machine.problem.get_or_insert_with(|| Error::NoGpu.to_string());
    }
    if arguments.json {
        output::print_json(&machine)
    } else {
        output::print(|out| text::write(out, &machine))
    }
}

/// This machine's report without serial numbers.
pub fn anonymous() -> anyhow::Result<String> {
    let mut machine = from_this_machine(false)?;
    machine.gpus.iter_mut().filter_map(|gpu| gpu.chip.as_mut()).for_each(|chip| chip.uuid = None);
    let mut report = Vec::new();
    text::write(&mut report, &machine)?;
    Ok(String::from_utf8(report)?)
}

fn from_this_machine(open: bool) -> anyhow::Result<Machine> {
    let system = match System::current() {
        Err(error) if error.is_no_gpu() => {
            return Ok(Machine { problem: Some(error.to_string()), ..Machine::default() });
        }
        other => other?,
    };
    let (topology, files) = (system.topology(), system.topology_files());
    let mut machine = Machine::without_gpus(topology, files)?;
    for status in system.gpus()? {
        let index =
            status.index.and_then(|index| if open { system.device(index).map(|_| index) } else { Ok(index) });
        let report = match topology.nodes.iter().find(|node| node.index == status.node) {
            Some(node) => GpuReport::read(node, status.gpu.as_ref(), files)?,
            None => GpuReport::denied(status.node),
        };
        machine.gpus.push(report.with_outcome(index.map(Some).map_err(|error| error.to_string())));
    }
    Ok(machine)
}

fn from_copy(folder: &Path) -> anyhow::Result<Machine> {
    ensure!(
        folder.join("nodes").is_dir(),
        "there is no `nodes` folder in it; give an unpacked copy of /sys/class/kfd/kfd/topology"
    );
    let files = Directory::new(folder);
    let topology = Topology::read(&files).map_err(report::flat)?;
    let mut machine = Machine::without_gpus(&topology, &files)?;
    for node in topology.gpus() {
        let gpu = Gpu::from_properties(&node.properties);
        let outcome = match &gpu {
            Ok(gpu) => aqlrt::check_supported(gpu.gfx).map(|_| None).map_err(|error| error.to_string()),
            Err(problem) => Err(problem.to_string()),
        };
        machine.gpus.push(GpuReport::read(node, gpu.as_ref().ok(), &files)?.with_outcome(outcome));
    }
    Ok(machine)
}

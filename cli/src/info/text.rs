//! The report for people.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::report::{GpuReport, LinkReport, Machine};
use crate::output::{counted, list};

pub(super) fn write(out: &mut dyn Write, machine: &Machine) -> io::Result<()> {
    if machine.emulated {
        writeln!(out, "AQLRT_EMULATE is set, so this is a software machine.\n")?;
    }
    if let Some(problem) = &machine.problem {
        writeln!(out, "no GPU: {problem}")?;
        if !machine.emulated {
            writeln!(out, "To use a software GPU instead, set AQLRT_EMULATE=gfx1100.")?;
        }
    }
    for gpu in &machine.gpus {
        write_gpu(out, gpu)?;
        writeln!(out)?;
    }
    for cpu in &machine.cpus {
        let cores = cpu.cores.map(|cores| counted(cores, "core"));
        writeln!(out, "CPU (node {}): {}", cpu.node, list([cores, cpu.memory_size.map(size)]))?;
        write_missing(out, &cpu.missing)?;
    }
    if !machine.missing.is_empty() {
        writeln!(out, "the topology lacks {}", machine.missing.join(", "))?;
    }
    Ok(())
}

fn write_gpu(out: &mut dyn Write, gpu: &GpuReport) -> io::Result<()> {
    let index = gpu.index.map(|index| format!(" {index}")).unwrap_or_default();
    writeln!(out, "GPU{index} (node {}): {}", gpu.node, gpu.target.as_deref().unwrap_or("unknown"))?;
    if let Some(problem) = &gpu.problem {
        field(out, "unusable", problem)?;
    }
    if let Some(chip) = &gpu.chip {
        let place =
            format!("id {:#06x} at {}, renderD{}", chip.device_id, chip.pci_address, chip.render_minor);
        field(out, "device", &list([Some(place), chip.uuid.clone()]))?;
        let compute = [
            Some(counted(chip.compute_units, "CU")),
            Some(counted(chip.shader_engines, "shader engine")),
            (chip.xcc_count > 1).then(|| counted(chip.xcc_count, "XCC")),
            Some(format!("wave{}, {} KiB of LDS", chip.wave_size, chip.lds_size / 1024)),
            chip.sramecc.then(|| "SRAM ECC".into()),
        ];
        field(out, "compute", &list(compute))?;
        let sdma = chip.sdma_firmware_version.map(|version| format!("SDMA {version}"));
        field(out, "firmware", &list([Some(format!("compute {}", chip.firmware_version)), sdma]))?;
    }
    if let Some(bytes) = gpu.memory_size {
        let bar = if gpu.large_bar == Some(true) { "all visible to the CPU" } else { "small BAR" };
        field(out, "memory", &format!("{} ({bytes} bytes), {bar}", size(bytes)))?;
    }
    // A partitioned machine has dozens of links that differ only in where they lead.
    let mut alike = BTreeMap::<String, Vec<u32>>::new();
    for link in &gpu.links {
        alike.entry(describe(link)).or_default().push(link.to_node);
    }
    for (description, nodes) in alike {
        field(out, "link", &format!("to {}: {description}", node_ranges(nodes)))?;
    }
    write_missing(out, &gpu.missing)
}

fn field(out: &mut dyn Write, name: &str, value: &str) -> io::Result<()> {
    writeln!(out, "  {name:<9} {value}")
}

fn write_missing(out: &mut dyn Write, missing: &[String]) -> io::Result<()> {
    if missing.is_empty() { Ok(()) } else { field(out, "lacks", &missing.join(", ")) }
}

fn describe(link: &LinkReport) -> String {
    list([
        Some(link.kind.into()),
        link.bandwidth.map(|megabytes| format!("{} GB/s", f64::from(megabytes) / 1000.0)),
        (!link.atomics).then(|| "no atomics".into()),
        (!link.peer_access).then(|| "no peer access".into()),
    ])
}

/// "node 0", "nodes 2-9, 11".
fn node_ranges(mut nodes: Vec<u32>) -> String {
    nodes.sort_unstable();
    let runs = nodes.chunk_by(|low, high| high - low <= 1).map(|run| match run {
        [first, .., last] if first != last => Some(format!("{first}-{last}")),
        _ => run.first().map(u32::to_string),
    });
    format!("node{} {}", if nodes.len() == 1 { "" } else { "s" }, list(runs))
}

fn size(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))
}

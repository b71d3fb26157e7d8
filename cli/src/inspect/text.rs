//! The report for people.

use std::io::{self, Write};

use aqlrt_loader::{
    Declaration, KernargLayout, Kernel, KernelKind, Occupancy, OccupancyLimit, Parameter, demangle,
};

use super::{Code, Report, occupancy};
use crate::output::{counted, declaration, list, printable};

pub(super) fn write(out: &mut dyn Write, reports: &[Report]) -> io::Result<()> {
    for (index, report) in reports.iter().enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        match &report.code {
            Ok(code) => write!(out, "image {index}: {}, code object v{}", code.target, code.version)?,
            Err(_) => write!(out, "image {index}: {}", printable(&report.label))?,
        }
        write!(out, ", {}", counted(report.size, "byte"))?;
        if !report.containers.is_empty() {
            if let Some(offset) = report.file_offset {
                write!(out, " at offset {offset}")?;
            }
            let path: Vec<_> = report.containers.iter().map(ToString::to_string).collect();
            write!(out, " ({})", path.join(" > "))?;
        }
        writeln!(out)?;
        match &report.code {
            Ok(code) => write_code(out, code)?,
            Err(error) => writeln!(out, "  cannot be loaded: {error}")?,
        }
    }
    Ok(())
}

fn write_code(out: &mut dyn Write, code: &Code) -> io::Result<()> {
    writeln!(out, "  {} bytes once loaded", code.image_size)?;
    for variable in &code.variables {
        let size = counted(variable.size(), "byte");
        writeln!(out, "  variable {}: {size}", readable(variable.name()))?;
    }
    for name in &code.externals {
        writeln!(out, "  external {}: the host must define it", readable(name))?;
    }
    code.kernels.iter().try_for_each(|kernel| write_kernel(out, kernel, &code.signatures.of(kernel)))
}

fn readable(name: &str) -> String {
    printable(demangle(name).as_deref().unwrap_or(name)).to_string()
}

fn write_kernel(out: &mut dyn Write, kernel: &Kernel, declarations: &[Declaration]) -> io::Result<()> {
    writeln!(out, "\n  kernel {}", readable(kernel.name()))?;
    let mut field = |name: &str, value: String| writeln!(out, "    {name:<10} {value}");
    if demangle(kernel.name()).is_some() {
        field("mangled", printable(kernel.name()).to_string())?;
    }
    match kernel.kind() {
        KernelKind::Init => field("runs", "after loading".into())?,
        KernelKind::Fini => field("runs", "before unloading".into())?,
        KernelKind::Normal => {}
    }

    let size = match kernel.required_workgroup_size() {
        Some([x, y, z]) => format!("exactly {x} x {y} x {z} work-items"),
        None => format!("up to {}", counted(kernel.max_flat_workgroup_size(), "work-item")),
    };
    let uniform = kernel.needs_uniform_groups().then(|| "no partial groups".into());
    field("workgroup", list([Some(size), Some(format!("wave{}", kernel.wave_size())), uniform]))?;

    let registers = [
        (kernel.sgpr_count(), "SGPR"),
        (kernel.vgpr_count(), "VGPR"),
        (kernel.agpr_count(), "AGPR"),
        (kernel.sgpr_spill_count(), "spilled SGPR"),
        (kernel.vgpr_spill_count(), "spilled VGPR"),
    ];
    let shown = registers.map(|(count, kind)| (count > 0 || kind == "VGPR").then(|| counted(count, kind)));
    field("registers", list(shown))?;
    field("LDS", format!("{} bytes per workgroup", kernel.lds_size()))?;
    let stack = if kernel.uses_dynamic_stack() { ", plus a dynamic stack" } else { "" };
    field("scratch", format!("{} bytes per work-item{stack}", kernel.private_size()))?;

    let (group_size, Occupancy { waves_per_simd, max_waves_per_simd, limit, .. }) = occupancy(kernel);
    let waves =
        format!("{waves_per_simd} of {max_waves_per_simd} waves per SIMD in workgroups of {group_size}");
    field(
        "occupancy",
        list([Some(waves), (limit != OccupancyLimit::WaveSlots).then(|| format!("limited by {limit}"))]),
    )?;

    let layout = kernel.kernarg();
    field("kernarg", format!("{}, aligned to {}", counted(layout.size(), "byte"), layout.alignment()))?;
    if layout.size() > 0 {
        writeln!(out, "      offset  size")?;
    }
    for Row { offset, size, text } in kernarg_map(layout, declarations) {
        writeln!(out, "      {offset:>6} {size:>5}  {text}")?;
    }
    Ok(())
}

struct Row {
    offset: usize,
    size: usize,
    text: String,
}

/// Accounts for every byte of the segment. The rows inside the implicit block are indented under it.
fn kernarg_map(layout: &KernargLayout, declarations: &[Declaration]) -> Vec<Row> {
    if !layout.is_described() {
        return vec![Row { offset: 0, size: layout.size(), text: "(not described by the metadata)".into() }];
    }
    let width = layout.parameters().iter().map(|parameter| parameter.kind().name().len()).max().unwrap_or(0);
    let explicit = layout.parameters().iter().zip(declarations).map(|(parameter, declared)| Row {
        offset: parameter.offset(),
        size: parameter.size(),
        text: describe(parameter, declared, width),
    });
    let hidden = layout.hidden_parameters().iter().map(|hidden| Row {
        offset: hidden.offset(),
        size: hidden.size(),
        text: format!("  {}", hidden.kind().name()),
    });
    let block = layout.hidden_parameters().iter().map(|hidden| hidden.offset()).min();
    let mut arguments: Vec<_> = explicit.chain(hidden).collect();
    arguments.sort_by_key(|row| row.offset);

    let gap = |offset: usize, end: usize| {
        let text = if block.is_some_and(|block| offset >= block) { "  (zero)" } else { "(padding)" };
        (offset < end).then(|| Row { offset, size: end - offset, text: text.into() })
    };
    let (mut rows, mut end, mut heading) = (Vec::new(), 0, block);
    for row in arguments {
        rows.extend(gap(end, row.offset));
        if let Some(offset) = heading.take_if(|block| *block == row.offset) {
            rows.push(Row { offset, size: layout.size() - offset, text: "implicit block".into() });
        }
        end = end.max(row.offset + row.size);
        rows.push(row);
    }
    rows.extend(gap(end, layout.size()));
    rows
}

fn describe(parameter: &Parameter, declared: &Declaration, kind_width: usize) -> String {
    let text =
        format!("{:<kind_width$}  {}", parameter.kind().name(), declaration(declared).unwrap_or_default());
    text.trim_end().to_owned()
}

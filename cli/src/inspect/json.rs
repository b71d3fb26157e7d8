//! The report as JSON.

use aqlrt_loader::{Kernel, Parameter, ParameterKind, Variable, demangle};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{Report, occupancy};

#[derive(Serialize)]
pub struct Document<'a> {
    images: Vec<Image<'a>>,
}

#[derive(Serialize)]
struct Image<'a> {
    #[serde(flatten)]
    summary: Value,
    /// Converted one at a time, since a library has tens of thousands.
    #[serde(serialize_with = "kernels")]
    kernels: &'a [Kernel],
}

impl<'a> Document<'a> {
    pub(super) fn new(reports: &'a [Report]) -> Self {
        Self { images: reports.iter().map(image).collect() }
    }
}

fn image(report: &Report) -> Image<'_> {
    let code = report.code.as_ref().ok();
    let summary = json!({
        "target": code.map(|code| code.target.to_string()),
        "code_object_version": code.map(|code| code.version),
        "error": report.code.as_ref().err().map(ToString::to_string),
        "label": Some(&report.label).filter(|label| !label.is_empty()),
        "containers": report.containers.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "offset": report.file_offset,
        "size": report.size,
        "loaded_size": code.map(|code| code.image_size),
        "variables": code.map(|code| code.variables.iter().map(variable).collect::<Vec<_>>()),
        "externals": code.map(|code| &code.externals),
    });
    Image { summary: without_nulls(summary), kernels: code.map_or(&[], |code| &code.kernels) }
}

fn variable(variable: &Variable) -> Value {
    without_nulls(json!({
        "name": variable.name(),
        "demangled_name": demangle(variable.name()),
        "offset": variable.offset(),
        "size": variable.size(),
    }))
}

fn kernels<S: Serializer>(kernels: &[Kernel], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(kernels.iter().map(kernel))
}

fn kernel(kernel: &Kernel) -> Value {
    let layout = kernel.kernarg();
    let hidden = layout.hidden_parameters().iter().map(|hidden| {
        json!({ "offset": hidden.offset(), "size": hidden.size(), "value_kind": hidden.kind().name() })
    });
    let mut arguments: Vec<_> = layout.parameters().iter().map(parameter).chain(hidden).collect();
    arguments.sort_by_key(|argument| argument["offset"].as_u64());
    let (group_size, occupancy) = occupancy(kernel);
    without_nulls(json!({
        "name": kernel.name(),
        "demangled_name": demangle(kernel.name()),
        "symbol": kernel.symbol(),
        "kind": kernel.kind().name(),
        "kernarg_segment_size": layout.size(),
        "kernarg_segment_align": layout.declared_alignment(),
        "group_segment_fixed_size": kernel.lds_size(),
        "private_segment_fixed_size": kernel.private_size(),
        "uses_dynamic_stack": kernel.uses_dynamic_stack(),
        "wavefront_size": kernel.wave_size(),
        "max_flat_workgroup_size": kernel.max_flat_workgroup_size(),
        "reqd_workgroup_size": kernel.required_workgroup_size(),
        "uniform_work_group_size": u32::from(kernel.needs_uniform_groups()),
        "sgpr_count": kernel.sgpr_count(),
        "vgpr_count": kernel.vgpr_count(),
        "agpr_count": kernel.agpr_count(),
        "sgpr_spill_count": kernel.sgpr_spill_count(),
        "vgpr_spill_count": kernel.vgpr_spill_count(),
        "occupancy": {
            "workgroup_size": group_size,
            "waves_per_simd": occupancy.waves_per_simd,
            "max_waves_per_simd": occupancy.max_waves_per_simd,
            "limited_by": occupancy.limit.to_string(),
        },
        "args": layout.is_described().then_some(arguments),
    }))
}

fn parameter(parameter: &Parameter) -> Value {
    without_nulls(json!({
        "name": parameter.name(),
        "type_name": parameter.type_name(),
        "offset": parameter.offset(),
        "size": parameter.size(),
        "value_kind": parameter.kind().name(),
        "pointee_align": (parameter.kind() == ParameterKind::DynamicLds).then(|| parameter.pointee_alignment()),
    }))
}

/// The metadata leaves out a key that has no value, and so does this.
fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

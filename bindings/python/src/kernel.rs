//! Kernels and their arguments.

use aqlrt::Access;
use pyo3::prelude::*;

use crate::error::Raise;
use crate::stream::Buffer;

type GroupSize = (u32, u32, u32);

/// One explicit parameter of a kernel. `name` and `type_name` are None unless the compiler kept them.
#[pyclass(frozen, get_all, module = "aqlrt")]
pub struct Parameter {
    name: Option<String>,
    type_name: Option<String>,
    offset: usize,
    size: usize,
    /// The metadata's value kind: "by_value", "global_buffer", "dynamic_shared_pointer" and so on.
    kind: &'static str,
}

#[pymethods]
impl Parameter {
    fn __repr__(&self) -> String {
        let declared = [&self.type_name, &self.name].into_iter().flatten().map(|word| format!("{word} "));
        format!("<{}{}, {} bytes at {}>", declared.collect::<String>(), self.kind, self.size, self.offset)
    }
}

#[pyclass(frozen, module = "aqlrt._native")]
pub struct Kernel(pub aqlrt::Kernel);

#[pymethods]
impl Kernel {
    /// The name, the static LDS, the wave size, the largest workgroup and the required one.
    fn describe(&self) -> (&str, u32, u32, u32, Option<GroupSize>) {
        let info = self.0.info();
        let required = info.required_workgroup_size().map(Into::into);
        (info.name(), info.lds_size(), info.wave_size(), info.max_flat_workgroup_size(), required)
    }

    fn parameters(&self) -> Vec<Parameter> {
        let parameters = self.0.params().iter().map(|parameter| Parameter {
            name: parameter.name().map(Into::into),
            type_name: parameter.type_name().map(Into::into),
            offset: parameter.offset(),
            size: parameter.size(),
            kind: parameter.kind().name(),
        });
        parameters.collect()
    }

    fn args(&self) -> Args {
        Args { kernel: self.0.clone(), args: self.0.args() }
    }
}

#[pyclass(module = "aqlrt._native")]
pub struct Args {
    pub kernel: aqlrt::Kernel,
    pub args: aqlrt::Args,
}

#[pymethods]
impl Args {
    fn value(&mut self, index: usize, contents: &[u8]) -> PyResult<()> {
        self.args.bytes(index, contents).or_raise()
    }

    fn buffer(&mut self, index: usize, buffer: &Buffer, offset: usize) -> PyResult<()> {
        self.args.buffer(index, &buffer.0, offset, Access::ReadWrite).or_raise()
    }

    fn null(&mut self, index: usize) -> PyResult<()> {
        self.args.address(index, 0).or_raise()
    }

    fn local(&mut self, index: usize, size: u32) -> PyResult<()> {
        self.args.local(index, size).or_raise()
    }

    fn uses(&mut self, buffer: &Buffer) {
        self.args.uses(&buffer.0, Access::ReadWrite);
    }
}

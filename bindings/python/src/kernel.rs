//! Kernels, and the binding of Python's values to their parameters.

use std::sync::Arc;

use aqlrt::half::{bf16, f16};
use aqlrt::loader::{Declaration, ParameterAccess, ParameterKind, Scalar, Type};
use aqlrt::{Access, Args, LaunchError};
use parking_lot::Mutex;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyFloat, PyInt, PyTuple, PyType};

use crate::bytes::with_bytes;
use crate::device::Module;
use crate::error::Raise;
use crate::grid::Grid;
use crate::memory::{Memory, Span};

type GroupSize = (u32, u32, u32);

/// One explicit parameter of a kernel. `name` and `type_name` are None unless the file has them.
#[pyclass(frozen, module = "aqlrt")]
#[derive(Clone)]
pub struct Parameter {
    #[pyo3(get)]
    name: Option<String>,
    #[pyo3(get)]
    type_name: Option<String>,
    #[pyo3(get)]
    offset: usize,
    #[pyo3(get)]
    size: usize,
    /// The metadata's value kind: "by_value", "global_buffer", "dynamic_shared_pointer" and so on.
    #[pyo3(get)]
    kind: &'static str,
    /// Whether it is a pointer that the file declares `const`, or shows to be only read.
    #[pyo3(get)]
    is_read_only: bool,
    /// The type of its numbers, or of those that it points to, if that is known.
    scalar: Option<Scalar>,
    is_one_number: bool,
}

impl Parameter {
    fn new(
        parameter: &aqlrt::loader::Parameter,
        Declaration { name, spelling, ty, .. }: &Declaration,
    ) -> Self {
        let is_pointer = parameter.kind() != ParameterKind::Value;
        let scalar = match is_pointer {
            // C's pointer to bytes may point to anything.
            true => ty.target().filter(|target| target.size() != Some(1)).and_then(Type::element),
            false => ty.element(),
        };
        let is_const = matches!(ty, Type::Pointer { is_const: true, .. });
        Self {
            name: name.clone(),
            type_name: parameter.type_name().map(Into::into).or_else(|| spelling.clone()),
            offset: parameter.offset(),
            size: parameter.size(),
            kind: parameter.kind().name(),
            is_read_only: parameter.access().map_or(is_const, |access| access == ParameterAccess::ReadOnly),
            scalar,
            is_one_number: !is_pointer && matches!(ty, Type::Scalar(_)),
        }
    }

    fn takes(&self, given: Option<Scalar>) -> bool {
        given.zip(self.scalar).is_none_or(|(given, wanted)| aqlrt::stands_for(given, wanted))
    }
}

#[pymethods]
impl Parameter {
    /// Rust's name for the type of its numbers.
    #[getter]
    fn _scalar(&self) -> Option<&'static str> {
        self.scalar.map(Scalar::name)
    }

    fn _takes(&self, scalar: &str) -> bool {
        self.takes(crate::memory::scalar_named(scalar))
    }

    /// A number as the bytes of the parameter's type, or None if that type cannot hold it.
    fn _encode(&self, number: &Bound<'_, PyAny>) -> Option<Vec<u8>> {
        let scalar = self.scalar?;
        Some(encode(number, scalar)?[..scalar.size()].to_vec())
    }

    fn __repr__(&self) -> String {
        let declared = [&self.type_name, &self.name].into_iter().flatten().map(|word| format!("{word} "));
        format!("<{}{}, {} bytes at {}>", declared.collect::<String>(), self.kind, self.size, self.offset)
    }
}

/// Converts a number to a type, whose bytes come first in the result. It gives nothing if the type cannot hold the number.
fn encode(number: &Bound<'_, PyAny>, scalar: Scalar) -> Option<[u8; 8]> {
    let bits = if scalar.is_float() {
        let value: f64 = number.extract().ok()?;
        let (bits, is_infinite) = match scalar {
            Scalar::F16 => (f16::from_f64(value).to_bits().into(), f16::from_f64(value).is_infinite()),
            Scalar::Bf16 => (bf16::from_f64(value).to_bits().into(), bf16::from_f64(value).is_infinite()),
            Scalar::F32 => ((value as f32).to_bits().into(), (value as f32).is_infinite()),
            _ => (value.to_bits(), value.is_infinite()),
        };
        (is_infinite == value.is_infinite()).then_some(bits)?
    } else {
        let value = number
            .extract::<i64>()
            .map(i128::from)
            .or_else(|_| number.extract::<u64>().map(i128::from))
            .ok()?;
        let width = 8 * scalar.size();
        let range = match scalar {
            Scalar::Bool => 0..2,
            Scalar::U8 | Scalar::U16 | Scalar::U32 | Scalar::U64 => 0..1 << width,
            _ => -(1 << (width - 1))..1 << (width - 1),
        };
        range.contains(&value).then_some(value as u64)?
    };
    Some(bits.to_le_bytes())
}

/// The base of `aqlrt.Kernel`, whose `_convert` handles every argument that is not a suitable buffer or plain number.
#[pyclass(frozen, subclass, module = "aqlrt._native")]
pub struct Kernel {
    pub kernel: aqlrt::Kernel,
    parameters: Vec<Parameter>,
    /// The NumPy scalar types that `_convert` has accepted, each with the index of its parameter.
    accepted: Mutex<Vec<(usize, Py<PyType>)>>,
    /// The emptied lists of an earlier launch, so that the next one need not allocate them.
    spare: Mutex<Option<Binding>>,
}

/// The arguments of one launch, and the memory that they name.
pub struct Binding {
    pub args: Args,
    pub memories: Vec<Arc<Memory>>,
}

impl Binding {
    fn set_buffer(&mut self, index: usize, parameter: &Parameter, span: &Span) -> aqlrt::Result<()> {
        let access =
            if span.is_writable && !parameter.is_read_only { Access::ReadWrite } else { Access::Read };
        self.memories.push(Arc::clone(&span.memory));
        self.args.buffer(index, &span.view(), 0, access)
    }

    /// Sets an argument that needs no conversion, and says whether it was one.
    fn set_directly(
        &mut self,
        index: usize,
        parameter: &Parameter,
        value: &Bound<'_, PyAny>,
    ) -> aqlrt::Result<bool> {
        let is_number = || {
            value.is_exact_instance_of::<PyInt>()
                || value.is_exact_instance_of::<PyFloat>()
                || value.is_instance_of::<PyBool>()
        };
        if let Ok(span) = value.cast::<Span>().map(Bound::get) {
            if !span.is_contiguous || !parameter.takes(span.scalar) {
                return Ok(false);
            }
            self.set_buffer(index, parameter, span)?;
        } else if value.is_none() {
            self.args.address(index, 0)?;
        } else if let Ok(bytes) = value.cast_exact::<PyBytes>() {
            self.args.bytes(index, bytes.as_bytes())?;
        } else {
            let scalar = parameter.scalar.filter(|_| parameter.is_one_number && is_number());
            let Some(bytes) = scalar.and_then(|scalar| encode(value, scalar)) else { return Ok(false) };
            self.args.bytes(index, &bytes[..parameter.size])?;
        }
        Ok(true)
    }
}

impl Kernel {
    fn has_accepted(&self, index: usize, value: &Bound<'_, PyAny>) -> bool {
        let wanted = (index, value.get_type_ptr().cast());
        self.accepted.lock().iter().any(|(index, kind)| (*index, kind.as_ptr()) == wanted)
    }

    /// Lets go of a binding's buffers, and keeps its lists for the next launch.
    pub fn recycle(&self, mut binding: Binding) {
        binding.args.clear();
        binding.memories.clear();
        *self.spare.lock() = Some(binding);
    }

    pub fn bind(
        this: &Bound<'_, Self>,
        arguments: &Bound<'_, PyTuple>,
        uses: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Binding> {
        let Self { kernel, parameters, .. } = this.get();
        if arguments.len() != parameters.len() {
            let problem = LaunchError::ArgumentCount { expected: parameters.len(), given: arguments.len() };
            return Err(aqlrt::Error::Launch { kernel: kernel.name().into(), problem }).or_raise();
        }
        let spare = this.get().spare.lock().take();
        let mut binding = spare.unwrap_or_else(|| Binding { args: kernel.args(), memories: Vec::new() });
        for (index, (value, parameter)) in arguments.iter_borrowed().zip(parameters).enumerate() {
            if binding.set_directly(index, parameter, &value).or_raise()? {
                continue;
            }
            if this.get().has_accepted(index, &value) {
                with_bytes(&value, |bytes| binding.args.bytes(index, bytes))?.or_raise()?;
                continue;
            }
            // `_convert` gives a buffer, bytes, or the size of an argument in LDS.
            let converted = this.call_method1(intern!(this.py(), "_convert"), (index, value))?;
            if !binding.set_directly(index, parameter, &converted).or_raise()? {
                binding.args.local(index, converted.extract()?).or_raise()?;
            }
        }
        for buffer in uses.map(PyAnyMethods::try_iter).transpose()?.into_iter().flatten() {
            let buffer = buffer?;
            let span = buffer.cast::<Span>()?.get();
            binding.args.uses(&span.view(), if span.is_writable { Access::ReadWrite } else { Access::Read });
            binding.memories.push(Arc::clone(&span.memory));
        }
        Ok(binding)
    }
}

#[pymethods]
impl Kernel {
    #[new]
    fn new(py: Python<'_>, module: &Module, name: &str) -> PyResult<Self> {
        crate::blocking::blocking(py, || {
            let kernel = module.0.kernel(name)?;
            let parameters = kernel
                .params()
                .iter()
                .zip(kernel.declarations())
                .map(|(each, declared)| Parameter::new(each, declared));
            Ok(Self {
                parameters: parameters.collect(),
                kernel,
                accepted: Mutex::default(),
                spare: Mutex::default(),
            })
        })
    }

    /// Lets later launches pass scalars of this NumPy type for a parameter without calling `_convert`.
    fn _accept(&self, index: usize, scalar_type: Py<PyType>) {
        self.accepted.lock().push((index, scalar_type));
    }

    /// The name of its symbol.
    #[getter]
    fn name(&self) -> &str {
        self.kernel.name()
    }

    /// Static LDS per workgroup, in bytes.
    #[getter]
    fn lds_size(&self) -> u32 {
        self.kernel.info().lds_size()
    }

    /// Static scratch per work-item, in bytes.
    #[getter]
    fn private_size(&self) -> u32 {
        self.kernel.info().private_size()
    }

    /// The vector registers that it uses.
    #[getter]
    fn vgpr_count(&self) -> u32 {
        self.kernel.info().vgpr_count()
    }

    /// Work-items per wave.
    #[getter]
    fn wave_size(&self) -> u32 {
        self.kernel.info().wave_size()
    }

    /// The most work-items in a workgroup.
    #[getter]
    fn max_group_size(&self) -> u32 {
        self.kernel.info().max_flat_workgroup_size()
    }

    /// The one workgroup size that it works with, if it has one.
    #[getter]
    fn required_group_size(&self) -> Option<GroupSize> {
        self.kernel.info().required_workgroup_size().map(Into::into)
    }

    /// The most groups that a cooperative launch can have, if they have the size, LDS and stack of those of `grid`.
    fn resident_groups(&self, grid: &Grid) -> u32 {
        self.kernel.resident_groups(grid.0)
    }

    /// The explicit parameters. Hidden ones are filled in by the launch.
    #[getter]
    fn parameters<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.parameters.clone())
    }
}

//! Kernels and what their metadata says.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;

use aqlrt::Kernel;
use aqlrt::loader::ParameterKind;

use crate::pointers::{at, c_string, give, required, text};
use crate::status::{guard, release};
use crate::{aqlrt_grid, aqlrt_module, aqlrt_status};

/// A kernel of a module.
pub struct aqlrt_kernel {
    pub(crate) kernel: Kernel,
    name: CString,
    /// Each parameter's name and type.
    parameter_texts: Vec<[Option<CString>; 2]>,
}

/// What a kernel needs.
#[repr(C)]
pub struct aqlrt_kernel_info {
    /// Its name in the metadata. It lives as long as the handle.
    pub name: *const c_char,
    /// Its explicit parameters. Hidden ones are filled in by the launch.
    pub parameter_count: usize,
    /// Static LDS per workgroup.
    pub lds_size: u32,
    /// Static scratch per work-item.
    pub private_size: u32,
    /// Work-items per wave.
    pub wave_size: u32,
    /// The most work-items in a workgroup.
    pub max_group_size: u32,
    /// The one workgroup size that it works with, or zeroes.
    pub required_group_size: [u32; 3],
    /// The scalar registers that it uses.
    pub sgpr_count: u32,
    /// The vector registers that it uses.
    pub vgpr_count: u32,
    /// Whether the grid must be a whole number of workgroups.
    pub needs_uniform_groups: bool,
}

/// How a parameter is passed.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum aqlrt_parameter_kind {
    /// A scalar, vector or struct: see aqlrt_args_set_value.
    Value = 0,
    /// A pointer: see aqlrt_args_set_buffer.
    Pointer = 1,
    /// OpenCL's `local` pointer: see aqlrt_args_set_local.
    Local = 2,
    /// An image, sampler, pipe or queue, which aqlrt cannot make.
    Other = 3,
}

/// One explicit parameter. Its strings live as long as the kernel's handle.
#[repr(C)]
pub struct aqlrt_parameter {
    /// Its name, or NULL if the compiler did not keep it.
    pub name: *const c_char,
    /// Its type as the source spells it, or NULL.
    pub type_name: *const c_char,
    /// Its offset among the arguments.
    pub offset: usize,
    /// Its size.
    pub size: usize,
    /// How it is passed.
    pub kind: aqlrt_parameter_kind,
}

/// Finds a kernel by its name or, for C++, its demangled name.
pub unsafe extern "C" fn aqlrt_kernel_find(
    module: Option<&aqlrt_module>,
    name: *const c_char,
    out: Option<&mut MaybeUninit<Box<aqlrt_kernel>>>,
) -> aqlrt_status {
    let find = || {
        // SAFETY: the crate's rule for pointers.
        let kernel = required(module, "module")?.module.kernel(&unsafe { text(name, "name") }?)?;
        let parameter_texts = kernel
            .params()
            .iter()
            .map(|each| [each.name(), each.type_name()].map(|text| text.map(c_string)))
            .collect();
        Ok(Box::new(aqlrt_kernel { name: c_string(kernel.name()), parameter_texts, kernel }))
    };
    guard(|| give(out, find))
}

/// Describes a kernel.
pub extern "C" fn aqlrt_kernel_describe(
    kernel: Option<&aqlrt_kernel>,
    out: Option<&mut MaybeUninit<aqlrt_kernel_info>>,
) -> aqlrt_status {
    let describe = || {
        let aqlrt_kernel { kernel, name, .. } = required(kernel, "kernel")?;
        let info = kernel.info();
        Ok(aqlrt_kernel_info {
            name: name.as_ptr(),
            parameter_count: kernel.params().len(),
            lds_size: info.lds_size(),
            private_size: info.private_size(),
            wave_size: info.wave_size(),
            max_group_size: info.max_flat_workgroup_size(),
            required_group_size: info.required_workgroup_size().unwrap_or_default(),
            sgpr_count: info.sgpr_count(),
            vgpr_count: info.vgpr_count(),
            needs_uniform_groups: info.needs_uniform_groups(),
        })
    };
    guard(|| give(out, describe))
}

/// Describes one of a kernel's parameters.
pub extern "C" fn aqlrt_kernel_parameter(
    kernel: Option<&aqlrt_kernel>,
    index: usize,
    out: Option<&mut MaybeUninit<aqlrt_parameter>>,
) -> aqlrt_status {
    let describe = || {
        let aqlrt_kernel { kernel, parameter_texts, .. } = required(kernel, "kernel")?;
        let parameter = at(kernel.params(), index, "parameter")?;
        let [name, type_name] = parameter_texts[index]
            .each_ref()
            .map(|text| text.as_ref().map_or(std::ptr::null(), |text| text.as_ptr()));
        let kind = match parameter.kind() {
            ParameterKind::Value => aqlrt_parameter_kind::Value,
            ParameterKind::Buffer => aqlrt_parameter_kind::Pointer,
            ParameterKind::DynamicLds => aqlrt_parameter_kind::Local,
            _ => aqlrt_parameter_kind::Other,
        };
        Ok(aqlrt_parameter { name, type_name, offset: parameter.offset(), size: parameter.size(), kind })
    };
    guard(|| give(out, describe))
}

/// Gives the most workgroups that aqlrt_stream_launch_cooperative accepts for a kernel, if they have the size, LDS and
/// stack of those of `grid`.
pub extern "C" fn aqlrt_kernel_resident_groups(
    kernel: Option<&aqlrt_kernel>,
    grid: Option<&aqlrt_grid>,
    out: Option<&mut MaybeUninit<u32>>,
) -> aqlrt_status {
    let count = || Ok(required(kernel, "kernel")?.kernel.resident_groups(required(grid, "grid")?.checked()?));
    guard(|| give(out, count))
}

/// Frees the handle.
pub extern "C" fn aqlrt_kernel_free(kernel: Option<Box<aqlrt_kernel>>) {
    release(kernel);
}

//! Loaded code and its variables.

use std::ffi::{CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::OnceLock;

use aqlrt::{Error, Module};

use crate::pointers::{at, bytes, c_string, give, required, text, zeroed_bytes};
use crate::status::{guard, release};
use crate::{aqlrt_device, aqlrt_status};

/// Code on a GPU.
pub struct aqlrt_module {
    pub(crate) module: Module,
    kernel_names: OnceLock<Vec<CString>>,
}

/// Loads the best code for the GPU from a code object, an offload bundle or binary, or a HIP program or
/// library. `data` may be reused once the call returns. If the code has constructors they run now, and its
/// destructors run when it is unloaded.
pub unsafe extern "C" fn aqlrt_module_load(
    device: Option<&aqlrt_device>,
    data: *const c_void,
    size: usize,
    out: Option<&mut MaybeUninit<Box<aqlrt_module>>>,
) -> aqlrt_status {
    let load = || {
        let device = &required(device, "device")?.device;
        // SAFETY: the crate's rule for pointers, and the caller vouches for the code as for a launch.
        let module = unsafe { device.load_trusted(bytes(data, size)?, &aqlrt::Externals::new()) }?;
        Ok(Box::new(aqlrt_module { module, kernel_names: OnceLock::new() }))
    };
    guard(|| give(out, load))
}

/// Counts the module's kernels.
pub extern "C" fn aqlrt_module_kernel_count(
    module: Option<&aqlrt_module>,
    out: Option<&mut MaybeUninit<usize>>,
) -> aqlrt_status {
    guard(|| give(out, || Ok(required(module, "module")?.module.exports().kernels().len())))
}

/// Gives the name of a kernel, which lives as long as the handle.
pub extern "C" fn aqlrt_module_kernel_name(
    module: Option<&aqlrt_module>,
    index: usize,
    out: Option<&mut MaybeUninit<*const c_char>>,
) -> aqlrt_status {
    guard(|| {
        let aqlrt_module { module, kernel_names } = required(module, "module")?;
        let names = kernel_names.get_or_init(|| {
            module.exports().kernels().iter().map(|kernel| c_string(kernel.name())).collect()
        });
        give(out, || Ok(at(names, index, "kernel")?.as_ptr()))
    })
}

/// Gives the size of a device variable.
pub unsafe extern "C" fn aqlrt_module_variable_size(
    module: Option<&aqlrt_module>,
    name: *const c_char,
    out: Option<&mut MaybeUninit<usize>>,
) -> aqlrt_status {
    // SAFETY: the crate's rule for pointers.
    guard(|| give(out, || Ok(unsafe { variable(module, name) }?.size() as usize)))
}

/// Reads a whole device variable, once the module's launches have finished.
pub unsafe extern "C" fn aqlrt_module_variable_read(
    module: Option<&aqlrt_module>,
    name: *const c_char,
    data: *mut c_void,
    size: usize,
) -> aqlrt_status {
    guard(|| {
        // SAFETY: the crate's rule for pointers.
        let contents = unsafe { variable(module, name) }?.read::<u8>()?;
        if contents.len() != size {
            return Err(Error::InvalidArgument(format!(
                "the variable has {} bytes, not {size}",
                contents.len()
            )));
        }
        // SAFETY: as above.
        unsafe { zeroed_bytes(data, size) }?.copy_from_slice(&contents);
        Ok(())
    })
}

/// Replaces a whole device variable, once the module's launches have finished.
pub unsafe extern "C" fn aqlrt_module_variable_write(
    module: Option<&aqlrt_module>,
    name: *const c_char,
    data: *const c_void,
    size: usize,
) -> aqlrt_status {
    // SAFETY: the crate's rule for pointers.
    guard(|| unsafe { variable(module, name)?.write(bytes(data, size)?) })
}

unsafe fn variable(module: Option<&aqlrt_module>, name: *const c_char) -> aqlrt::Result<aqlrt::Variable> {
    // SAFETY: the crate's rule for pointers.
    required(module, "module")?.module.variable(&unsafe { text(name, "name") }?)
}

/// Frees the handle.
pub extern "C" fn aqlrt_module_free(module: Option<Box<aqlrt_module>>) {
    release(module);
}

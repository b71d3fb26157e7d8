//! GPUs and the code on them.

use pyo3::prelude::*;

use crate::blocking::blocking;
use crate::error::Raise;
use crate::memory::{Memory, Place, Span};

/// The number of GPUs that have an index: this machine's, or those that AQLRT_EMULATE lists.
#[pyfunction]
pub fn device_count() -> PyResult<usize> {
    aqlrt::Device::count().or_raise()
}

/// Has HIP, and so CuPy and ROCm's libraries, run on aqlrt and see its memory. Call it before they are imported.
#[pyfunction]
pub fn serve_hip(py: Python<'_>) -> PyResult<()> {
    blocking(py, aqlrt_rocm::serve)
}

/// aqlrt's drop-in HSA library calls this as it starts, so that the process has one runtime.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn aqlrt_serve_hip() -> u32 {
    aqlrt_rocm::serve().is_err().into()
}

#[pyclass(frozen, module = "aqlrt._native")]
#[derive(Clone)]
pub struct Device {
    pub gpu: aqlrt::Device,
    /// Whether it is one of the process's GPUs, and not on a software machine of its own.
    pub is_of_process: bool,
}

#[pymethods]
impl Device {
    #[staticmethod]
    pub fn open(py: Python<'_>, index: usize) -> PyResult<Self> {
        Ok(Self { gpu: blocking(py, || aqlrt::Device::open(index))?, is_of_process: true })
    }

    #[staticmethod]
    fn find(py: Python<'_>, name: &str) -> PyResult<Self> {
        Ok(Self { gpu: blocking(py, || aqlrt::Device::find(name))?, is_of_process: true })
    }

    #[staticmethod]
    fn emulated(py: Python<'_>, target: &str) -> PyResult<Self> {
        Ok(Self { gpu: blocking(py, || aqlrt::Device::emulated(target))?, is_of_process: false })
    }

    /// The target id, the memory's size, the compute units, the wave size and the most LDS of a workgroup.
    fn describe(&self) -> (String, u64, u32, u32, u32) {
        let gpu = self.gpu.properties();
        (
            self.gpu.target().to_string(),
            self.gpu.memory_size(),
            gpu.compute_units,
            gpu.wave_size,
            gpu.lds_bytes,
        )
    }

    /// A number that all handles of one GPU share, for as long as any of them exists.
    fn identity(&self) -> usize {
        std::ptr::from_ref(self.gpu.properties()).addr()
    }

    fn load(&self, py: Python<'_>, code: &[u8]) -> PyResult<Module> {
        #[allow(unsafe_code)]
        // SAFETY: the program vouches for its constructors, as it does for the kernels that it launches.
        blocking(py, || unsafe { self.gpu.load_trusted(code, &aqlrt::Externals::new()) }).map(Module)
    }

    fn pinned(&self, py: Python<'_>, size: usize) -> PyResult<Span> {
        blocking(py, || {
            let mut buffer = self.gpu.pinned::<u8>(size)?;
            let address = buffer.write()?.as_mut_ptr().expose_provenance();
            Ok(Span::whole(Memory::new(Place::Host(buffer, address), self)))
        })
    }
}

#[pyclass(frozen, module = "aqlrt._native")]
pub struct Module(pub aqlrt::Module);

#[pymethods]
impl Module {
    fn kernel_names(&self) -> Vec<&str> {
        self.0.exports().kernels().iter().map(|kernel| kernel.name()).collect()
    }

    fn read(&self, py: Python<'_>, name: &str) -> PyResult<Vec<u8>> {
        blocking(py, || self.0.variable(name)?.read())
    }

    fn write(&self, py: Python<'_>, name: &str, contents: &[u8]) -> PyResult<()> {
        blocking(py, || self.0.variable(name)?.write(contents))
    }
}

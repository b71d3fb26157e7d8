//! GPUs and the code on them.

use pyo3::prelude::*;

use crate::error::Raise;
use crate::kernel::Kernel;
use crate::stream::Stream;

/// The number of GPUs that have an index: this machine's, or those that AQLRT_EMULATE lists.
#[pyfunction]
pub fn device_count() -> PyResult<usize> {
    aqlrt::Device::count().or_raise()
}

#[pyclass(frozen, module = "aqlrt._native")]
pub struct Device(aqlrt::Device);

#[pymethods]
impl Device {
    #[staticmethod]
    fn open(py: Python<'_>, index: usize) -> PyResult<Self> {
        py.detach(|| aqlrt::Device::open(index)).map(Self).or_raise()
    }

    #[staticmethod]
    fn find(py: Python<'_>, name: &str) -> PyResult<Self> {
        py.detach(|| aqlrt::Device::find(name)).map(Self).or_raise()
    }

    #[staticmethod]
    fn emulated(py: Python<'_>, target: &str) -> PyResult<Self> {
        py.detach(|| aqlrt::Device::emulated(target)).map(Self).or_raise()
    }

    /// The target id, the memory's size, the compute units and the wave size.
    fn describe(&self) -> (String, u64, u32, u32) {
        let gpu = self.0.properties();
        (self.0.target().to_string(), self.0.memory_size(), gpu.compute_units, gpu.wave_size)
    }

    fn load(&self, py: Python<'_>, code: &[u8]) -> PyResult<Module> {
        #[allow(unsafe_code)]
        // SAFETY: the program vouches for its constructors, as it does for the kernels that it launches.
        py.detach(|| unsafe { self.0.load_trusted(code, &aqlrt::Externals::new()) }).map(Module).or_raise()
    }

    fn stream(&self, py: Python<'_>) -> PyResult<Stream> {
        py.detach(|| Stream::new(&self.0)).or_raise()
    }
}

#[pyclass(frozen, module = "aqlrt._native")]
pub struct Module(aqlrt::Module);

#[pymethods]
impl Module {
    fn kernel_names(&self) -> Vec<&str> {
        self.0.exports().kernels().iter().map(|kernel| kernel.name()).collect()
    }

    fn kernel(&self, name: &str) -> PyResult<Kernel> {
        self.0.kernel(name).map(Kernel).or_raise()
    }

    fn read(&self, py: Python<'_>, name: &str) -> PyResult<Vec<u8>> {
        py.detach(|| self.0.variable(name)?.read()).or_raise()
    }

    fn write(&self, py: Python<'_>, name: &str, contents: &[u8]) -> PyResult<()> {
        py.detach(|| self.0.variable(name)?.write(contents)).or_raise()
    }
}

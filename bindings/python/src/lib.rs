//! The native part of the Python package. It deals in bytes; the Python part adds NumPy's types.

mod device;
mod error;
mod fence;
mod grid;
mod kernel;
mod stream;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::device::{Device, Module, device_count};
    #[pymodule_export]
    use crate::fence::Fence;
    #[pymodule_export]
    use crate::grid::Grid;
    #[pymodule_export]
    use crate::kernel::{Args, Kernel, Parameter};
    #[pymodule_export]
    use crate::stream::{Buffer, Download, Stream};
}

//! The native part of the Python package. It deals in bytes; the Python part adds NumPy's types.

mod blocking;
mod bytes;
mod compile;
mod device;
mod dlpack;
mod error;
mod fence;
mod graph;
mod grid;
mod hip;
mod kernel;
mod memory;
mod stream;
mod turns;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::compile::compile;
    #[pymodule_export]
    use crate::device::{Device, Module, device_count, serve_hip};
    #[pymodule_export]
    use crate::dlpack::{dlpack_device, from_dlpack, to_dlpack};
    #[pymodule_export]
    use crate::fence::Fence;
    #[pymodule_export]
    use crate::graph::Graph;
    #[pymodule_export]
    use crate::grid::Grid;
    #[pymodule_export]
    use crate::kernel::{Kernel, Parameter};
    #[pymodule_export]
    use crate::memory::Span;
    #[pymodule_export]
    use crate::stream::Stream;
}

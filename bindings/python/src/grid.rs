//! The shape of a launch.

use aqlrt::Extent;
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyTuple};

use crate::error::Raise;

/// How many work-items a launch has and how they are grouped. A size is a number, or a tuple of up to three.
#[pyclass(frozen, module = "aqlrt")]
pub struct Grid(pub aqlrt::Grid);

/// The sizes along each axis, with zeroes for the unused ones, and the number of axes.
fn axes(sizes: &Bound<'_, PyAny>) -> PyResult<([u32; 3], usize)> {
    // Programs make a grid for each launch, so the usual types come first and allocate nothing.
    if sizes.is_exact_instance_of::<PyInt>() {
        Ok(([sizes.extract()?, 0, 0], 1))
    } else if let Ok(tuple) = sizes.cast::<PyTuple>() {
        collect_axes(tuple.iter_borrowed().map(|size| size.extract()))
    } else if sizes.hasattr(intern!(sizes.py(), "__len__"))? {
        collect_axes(sizes.extract::<Vec<u32>>()?.into_iter().map(Ok))
    } else {
        Ok(([sizes.extract()?, 0, 0], 1))
    }
}

fn collect_axes(sizes: impl ExactSizeIterator<Item = PyResult<u32>>) -> PyResult<([u32; 3], usize)> {
    let (mut axes, count) = ([0; 3], sizes.len());
    if !(1..=3).contains(&count) {
        return Err(PyValueError::new_err(format!("a grid has one to three axes, not {count}")));
    }
    for (axis, size) in axes.iter_mut().zip(sizes) {
        *axis = size?;
    }
    Ok((axes, count))
}

fn extent(sizes: &Bound<'_, PyAny>) -> PyResult<Extent> {
    Ok(match axes(sizes)? {
        ([x, ..], 1) => x.into(),
        ([x, y, _], 2) => [x, y].into(),
        (all, _) => all.into(),
    })
}

#[pymethods]
impl Grid {
    /// Exactly this many work-items, as HSA and OpenCL count. The last group along an axis may be partial.
    #[staticmethod]
    fn items(items: &Bound<'_, PyAny>, group_size: &Bound<'_, PyAny>) -> PyResult<Self> {
        aqlrt::Grid::items(extent(items)?, extent(group_size)?).map(Self).or_raise()
    }

    /// This many whole groups, as HIP and Triton count.
    #[staticmethod]
    fn groups(groups: &Bound<'_, PyAny>, group_size: &Bound<'_, PyAny>) -> PyResult<Self> {
        aqlrt::Grid::groups(extent(groups)?, extent(group_size)?).map(Self).or_raise()
    }

    /// The fewest whole groups that have this many work-items. The kernel must skip the extra ones.
    #[staticmethod]
    fn covering(items: &Bound<'_, PyAny>, group_size: &Bound<'_, PyAny>) -> PyResult<Self> {
        aqlrt::Grid::covering(extent(items)?, extent(group_size)?).map(Self).or_raise()
    }

    /// The same grid with this many bytes of dynamic LDS for each group, as for `extern __shared__`.
    fn lds(&self, size: u32) -> Self {
        Self(self.0.lds(size))
    }

    /// The same grid with this many bytes of stack for a kernel that recurses or calls through pointers.
    fn stack(&self, size: u32) -> Self {
        Self(self.0.stack(size))
    }

    /// The same grid with all its groups running at once, so that they can wait for each other, as with HIP's `grid.sync()`.
    ///
    /// Kernel.resident_groups says how many there may be. Such a launch cannot be captured into a graph.
    fn cooperative(&self) -> Self {
        Self(self.0.cooperative())
    }

    /// The same grid with OpenCL's global offset.
    fn offset(&self, offset: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(self.0.offset(axes(offset)?.0)))
    }

    fn __repr__(&self) -> String {
        format!("Grid.items({:?}, {:?})", self.0.item_counts(), self.0.group_size())
    }
}

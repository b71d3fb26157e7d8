//! The shape of a launch.

use aqlrt::Extent;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::error::Raise;

/// How many work-items a launch has and how they are grouped. A size is a number, or a tuple of up to three.
#[pyclass(frozen, module = "aqlrt")]
pub struct Grid(pub aqlrt::Grid);

fn axes(sizes: &Bound<'_, PyAny>) -> PyResult<Vec<u32>> {
    let axes = if sizes.hasattr("__len__")? { sizes.extract::<Vec<u32>>()? } else { vec![sizes.extract()?] };
    if (1..=3).contains(&axes.len()) {
        return Ok(axes);
    }
    Err(PyValueError::new_err(format!("a grid has one to three axes, not {}", axes.len())))
}

fn extent(sizes: &Bound<'_, PyAny>) -> PyResult<Extent> {
    let axes = axes(sizes)?;
    Ok(match axes[..] {
        [x, y, z] => [x, y, z].into(),
        [x, y] => [x, y].into(),
        _ => axes[0].into(),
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

    /// The fewest whole groups that have this many work-items. The kernel must pass over the extra ones.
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

    /// The same grid with OpenCL's global offset.
    fn offset(&self, offset: &Bound<'_, PyAny>) -> PyResult<Self> {
        let axes = axes(offset)?;
        Ok(Self(self.0.offset(std::array::from_fn(|axis| axes.get(axis).copied().unwrap_or(0)))))
    }

    fn __repr__(&self) -> String {
        format!("Grid.items({:?}, {:?})", self.0.item_counts(), self.0.group_size())
    }
}

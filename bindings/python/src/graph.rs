//! Work that a stream has recorded.

use std::collections::HashMap;
use std::sync::Arc;

use aqlrt::{Error, Node};
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::blocking::blocking;
use crate::grid::Grid;
use crate::kernel::Kernel;
use crate::memory::Memory;
use crate::turns::Turns;

/// What the binding must know of each recorded step, beside what the runtime keeps.
#[derive(Default)]
pub struct Recording {
    /// The memory that copies and fills use, by its address, so that each is listed once.
    transferred: HashMap<usize, Arc<Memory>>,
    launches: Vec<Recorded>,
}

#[derive(Clone)]
struct Recorded {
    kernel: Arc<Py<Kernel>>,
    memories: Vec<Arc<Memory>>,
}

impl Recording {
    pub fn add_transfer(&mut self, memories: &[Arc<Memory>]) {
        self.transferred
            .extend(memories.iter().map(|memory| (Arc::as_ptr(memory).addr(), Arc::clone(memory))));
    }

    pub fn add_launch(&mut self, kernel: Py<Kernel>, memories: &[Arc<Memory>]) {
        self.launches.push(Recorded { kernel: Arc::new(kernel), memories: memories.to_vec() });
    }

    pub fn add_all(&mut self, other: &Self) {
        self.transferred.extend(other.transferred.clone());
        self.launches.extend_from_slice(&other.launches);
    }

    /// All the memory that the steps use, with no repeats.
    fn memories(&self) -> Vec<Arc<Memory>> {
        let mut all = Self { transferred: self.transferred.clone(), launches: Vec::new() };
        self.launches.iter().for_each(|launch| all.add_transfer(&launch.memories));
        all.transferred.into_values().collect()
    }
}

pub struct Contents {
    pub graph: aqlrt::Graph,
    pub recording: Recording,
    nodes: Vec<Node>,
    /// A cache of `Recording::memories`, which is emptied when a launch gets other buffers.
    memories: Option<Arc<[Arc<Memory>]>>,
}

impl Contents {
    pub fn memories(&mut self) -> Arc<[Arc<Memory>]> {
        Arc::clone(self.memories.get_or_insert_with(|| self.recording.memories().into()))
    }
}

/// Launches, copies and fills that Stream.capture has recorded, for Stream.replay. It keeps their kernels and buffers.
#[pyclass(frozen, module = "aqlrt")]
pub struct Graph(Turns<Option<Contents>>);

impl Graph {
    pub fn fill(&self, graph: aqlrt::Graph, recording: Recording) -> aqlrt::Result<()> {
        let nodes = graph.launches().map(|(node, _)| node).collect();
        self.0.take(|contents| {
            *contents = Some(Contents { graph, recording, nodes, memories: None });
            Ok(())
        })
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut Contents) -> aqlrt::Result<T>) -> aqlrt::Result<T> {
        let unfinished = || {
            Error::InvalidArgument(
                "the graph's capture is unfinished or has failed; use the graph after its `with` block has ended without an error".into(),
            )
        };
        self.0.take(|contents| work(contents.as_mut().ok_or_else(unfinished)?))
    }

    fn launch(&self, py: Python<'_>, index: usize) -> PyResult<(Node, Arc<Py<Kernel>>)> {
        let find = |contents: &mut Contents| {
            Ok(contents
                .recording
                .launches
                .get(index)
                .map(|launch| (contents.nodes[index], Arc::clone(&launch.kernel))))
        };
        blocking(py, || self.with(find))?.ok_or_else(|| {
            PyIndexError::new_err(format!("the graph has no launch {index}; `kernels` lists them"))
        })
    }
}

#[pymethods]
impl Graph {
    #[new]
    fn new() -> Self {
        Self(Turns::new(None))
    }

    /// The kernel of each launch, in order.
    #[getter]
    fn kernels(&self, py: Python<'_>) -> PyResult<Vec<Py<Kernel>>> {
        let launches = blocking(py, || self.with(|contents| Ok(contents.recording.launches.clone())))?;
        Ok(launches.iter().map(|launch| launch.kernel.clone_ref(py)).collect())
    }

    /// Gives a launch other arguments, as Stream.launch takes them. The next replay first waits for the previous one.
    #[pyo3(signature = (index, *arguments, uses=None))]
    fn set_arguments(
        &self,
        py: Python<'_>,
        index: usize,
        arguments: &Bound<'_, PyTuple>,
        uses: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let (node, kernel) = self.launch(py, index)?;
        let binding = Kernel::bind(kernel.bind(py), arguments, uses)?;
        blocking(py, || {
            self.with(|contents| {
                *contents.graph.args_mut(node)? = binding.args;
                let earlier =
                    std::mem::replace(&mut contents.recording.launches[index].memories, binding.memories);
                let now = contents.recording.launches[index].memories.iter();
                contents.memories.take_if(|_| !earlier.iter().map(Arc::as_ptr).eq(now.map(Arc::as_ptr)));
                Ok(())
            })
        })
    }

    /// Gives a launch another grid. The next replay first waits for the previous one.
    fn set_grid(&self, py: Python<'_>, index: usize, grid: &Grid) -> PyResult<()> {
        let (node, _) = self.launch(py, index)?;
        blocking(py, || self.with(|contents| contents.graph.set_grid(node, grid.0)))
    }
}

//! Work that is recorded once and replayed many times.

mod capture;
mod replay;

use std::sync::atomic::{AtomicU64, Ordering};

use self::replay::Built;
use super::buffer::{Memory, MemoryMut, OwnedRegion, Region, check_same_size};
use super::launch::{Args, Grid};
use super::module::Kernel;
use super::order::Order;
use crate::base::{Result, invalid};
use crate::hsa::channel::Command;
use crate::hsa::schedule::Needs;

/// A list of launches, copies and fills that run in order. It owns their arguments and keeps their buffers and kernels.
/// Push them one by one, or have [`Stream::capture`](crate::Stream::capture) record ordinary calls.
///
/// The first [`Stream::replay`](crate::Stream::replay) builds the packets and kernarg segments. Later ones
/// only copy the packets, and rewrite the segments of the launches that were changed.
pub struct Graph {
    id: u64,
    steps: Vec<Step>,
    changed: Vec<usize>,
    built: Option<Built>,
}

/// Names one launch of a [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    graph: u64,
    index: usize,
}

#[derive(Clone)]
enum Step {
    Launch(Launch),
    /// A copy or a fill, with the memory that it uses.
    Transfer(Command, Vec<OwnedRegion>),
}

#[derive(Clone)]
struct Launch {
    kernel: Kernel,
    grid: Grid,
    args: Args,
    is_changed: bool,
}

impl Step {
    fn regions(&self, visit: impl FnMut(Region<'_>)) {
        match self {
            Self::Launch(Launch { kernel, args, .. }) => kernel.regions(args, visit),
            Self::Transfer(_, regions) => regions.iter().map(OwnedRegion::borrow).for_each(visit),
        }
    }

    fn launch(&self) -> Option<&Launch> {
        match self {
            Self::Launch(launch) => Some(launch),
            Self::Transfer(..) => None,
        }
    }
}

impl Default for Graph {
    fn default() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self { id, steps: Vec::new(), changed: Vec::new(), built: None }
    }
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a launch, and checks it. [`TypedKernel::bind`](crate::TypedKernel::bind) makes `args` of a tuple.
    pub fn push(&mut self, kernel: &Kernel, grid: Grid, args: Args) -> Result<Node> {
        kernel.check_independent(&grid)?;
        kernel.check(&kernel.code().get()?.context.vm, &grid, &args)?;
        self.add([Step::Launch(Launch { kernel: kernel.clone(), grid, args, is_changed: false })]);
        Ok(Node { graph: self.id, index: self.steps.len() - 1 })
    }

    /// Adds a copy between buffers or views of one length. The GPU that replays it must reach both.
    pub fn push_copy<M: MemoryMut>(
        &mut self,
        source: &impl Memory<Element = M::Element>,
        destination: &mut M,
    ) -> Result<()> {
        let (source, destination) = (source.region(), destination.region());
        check_same_size::<M::Element>(source.bytes, destination.bytes)?;
        self.record_beside(destination, |order| order.copy(source, destination))
    }

    /// Adds a fill of a buffer or view.
    pub fn push_fill<M: MemoryMut>(&mut self, destination: &mut M, value: M::Element) -> Result<()> {
        let destination = destination.region();
        self.record_beside(destination, |order| order.fill(destination, bytemuck::bytes_of(&value)))
    }

    /// Adds the steps that a stream on a region's GPU would make of some work.
    fn record_beside(
        &mut self,
        region: Region<'_>,
        work: impl FnOnce(&mut Order) -> Result<()>,
    ) -> Result<()> {
        let mut order = Order::new(&region.lease.get()?.context, Needs::default())?;
        order.begin_capture()?;
        work(&mut order)?;
        self.add(order.end_capture()?.steps);
        Ok(())
    }

    fn add(&mut self, steps: impl IntoIterator<Item = Step>) {
        self.steps.extend(steps);
        self.built = None;
    }

    /// Its launches in order, each with its kernel. This is how to find one that was captured.
    pub fn launches(&self) -> impl Iterator<Item = (Node, &Kernel)> {
        let steps = self.steps.iter().enumerate();
        steps.filter_map(|(index, step)| Some((Node { graph: self.id, index }, &step.launch()?.kernel)))
    }

    /// The arguments of a launch, to change. The next replay waits on the host for the one before it,
    /// since it rewrites them in place.
    pub fn args_mut(&mut self, node: Node) -> Result<&mut Args> {
        Ok(&mut self.change(node)?.args)
    }

    /// Changes the grid of a launch, at the same cost as [`args_mut`](Self::args_mut).
    pub fn set_grid(&mut self, node: Node, grid: Grid) -> Result<()> {
        self.change(node).map(|launch| launch.grid = grid)
    }

    fn change(&mut self, Node { graph, index }: Node) -> Result<&mut Launch> {
        let Some(Step::Launch(launch)) = self.steps.get_mut(index).filter(|_| graph == self.id) else {
            return Err(invalid!(
                "launch {index} belongs to a different graph; use the node that this graph's `push` returned"
            ));
        };
        if !std::mem::replace(&mut launch.is_changed, true) {
            self.changed.push(index);
        }
        Ok(launch)
    }

    /// The number of its steps, by which a fault gives its position. A launch is one step, as is a plain copy or fill of
    /// up to 4 GiB. Other copies and fills may take several.
    pub fn len(&self) -> usize {
        self.steps.len()
    }

    /// Whether it has no steps.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }
}

impl std::fmt::Debug for Graph {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Graph({} steps)", self.len())
    }
}

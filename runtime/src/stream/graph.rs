//! Launches that are recorded once and replayed many times.

use std::collections::HashMap;
use std::sync::Arc;

use kfd_sys::aql::RawPacket;

use super::engine::Commands;
use super::{Compute, Lane};
use crate::buffer::sealed::Located;
use crate::buffer::{OwnedRegion, Region};
use crate::error::invalid;
use crate::launch::Payload;
use crate::{Access, Args, Grid, Kernel, Pinned, Result};

/// A list of launches that run in order. It owns their arguments and keeps their buffers and kernels.
///
/// The first [`Stream::replay`](crate::Stream::replay) builds the packets and kernarg segments. Later ones
/// only copy the packets, and rewrite the segments of the launches that were changed.
#[derive(Default)]
pub struct Graph {
    launches: Vec<Launch>,
    changed: Vec<usize>,
    built: Option<Built>,
}

/// Names one launch of a [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node(usize);

struct Launch {
    kernel: Kernel,
    grid: Grid,
    args: Args,
    is_changed: bool,
    /// The addresses of the blocks that `args` had at the last build, with their access.
    blocks: Vec<(usize, Access)>,
}

impl Launch {
    /// Says whether its buffers are others than the last time.
    fn update_blocks(&mut self) -> bool {
        let (mut count, mut differs) = (0, false);
        self.kernel.regions(&self.args, |region| {
            let block = (Arc::as_ptr(region.lease.block()).addr(), region.access);
            if self.blocks.get(count) != Some(&block) {
                self.blocks.truncate(count);
                self.blocks.push(block);
                differs = true;
            }
            count += 1;
        });
        differs | (self.blocks.drain(count..).len() > 0)
    }
}

struct Built {
    /// Kernargs hold the address of their queue, so they are built for one.
    queue: u64,
    kernargs: Pinned<u8>,
    offsets: Vec<usize>,
    packets: Vec<RawPacket>,
    /// Each block once, with the strongest access of any launch.
    regions: Vec<OwnedRegion>,
    is_untracked: bool,
    /// The most scratch that a wave needs, and the launch that needs it.
    scratch: (u64, usize),
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a launch, and checks it. [`TypedKernel::bind`](crate::TypedKernel::bind) makes `args` of a tuple.
    pub fn push(&mut self, kernel: &Kernel, grid: Grid, args: Args) -> Result<Node> {
        kernel.check(&kernel.code().context()?.vm, &grid, &args)?;
        self.launches.push(Launch {
            kernel: kernel.clone(),
            grid,
            args,
            is_changed: false,
            blocks: Vec::new(),
        });
        self.built = None;
        Ok(Node(self.launches.len() - 1))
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

    fn change(&mut self, Node(index): Node) -> Result<&mut Launch> {
        let launch =
            self.launches.get_mut(index).ok_or_else(|| invalid!("launch {index} is of another graph"))?;
        if !std::mem::replace(&mut launch.is_changed, true) {
            self.changed.push(index);
        }
        Ok(launch)
    }

    /// The number of launches.
    pub fn len(&self) -> usize {
        self.launches.len()
    }

    /// Whether it has no launches.
    pub fn is_empty(&self) -> bool {
        self.launches.is_empty()
    }

    /// Brings the packets and kernargs up to date for a stream. After an error they are built anew.
    fn build(&mut self, lane: &Lane<Compute>) -> Result<&Built> {
        let queue = lane.engine.descriptor;
        let is_own = |built: &Built| {
            built.kernargs.region().lease.context().is_ok_and(|c| Arc::ptr_eq(c, &lane.context))
        };
        let (mut built, stale) = match self.built.take().filter(|built| built.queue == queue && is_own(built))
        {
            Some(built) => (built, std::mem::take(&mut self.changed)),
            None => (self.lay_out(lane, queue)?, (0..self.launches.len()).collect()),
        };
        self.changed.clear();
        stale.iter().for_each(|&index| self.launches[index].is_changed = false);

        let mut buffers_changed = built.regions.is_empty();
        if !stale.is_empty() {
            let (base, segments) = (built.kernargs.address(), built.kernargs.write()?);
            for index in stale {
                buffers_changed |= self.launches[index].update_blocks();
                let Launch { kernel, grid, args, .. } = &self.launches[index];
                let (launch, offset) = (kernel.check(&lane.context.vm, grid, args)?, built.offsets[index]);
                let segment = &mut segments[offset..offset + launch.layout.size()];
                launch.write_kernargs(segment, kernel.constant_hidden(), queue);
                built.packets[index] = launch.packet(base + offset as u64);
                built.is_untracked |= args.is_untracked();
                built.scratch = built.scratch.max((launch.wave_scratch, index));
            }
        }
        if buffers_changed {
            built.regions = self.regions(built.kernargs.region());
        }
        Ok(self.built.insert(built))
    }

    fn lay_out(&self, lane: &Lane<Compute>, queue: u64) -> Result<Built> {
        let mut end = 0usize;
        let place = |launch: &Launch| {
            let layout = launch.kernel.info().kernarg();
            let offset = end.next_multiple_of(layout.alignment().max(64));
            end = offset + layout.size();
            offset
        };
        let offsets = self.launches.iter().map(place).collect();
        // Whole pages start on a page, which no segment's alignment exceeds.
        let kernargs = Pinned::stale(&lane.context, (end + 1).next_multiple_of(4096))?;
        let packets = vec![RawPacket::default(); self.launches.len()];
        Ok(Built {
            queue,
            kernargs,
            offsets,
            packets,
            regions: Vec::new(),
            is_untracked: false,
            scratch: (0, 0),
        })
    }

    fn regions(&self, kernargs: Region<'_>) -> Vec<OwnedRegion> {
        let mut regions = HashMap::new();
        let mut add = |region: Region<'_>| {
            let known = regions.entry(Arc::as_ptr(region.lease.block())).or_insert_with(|| region.to_owned());
            if region.access > known.borrow().access {
                *known = region.to_owned();
            }
        };
        add(kernargs);
        for Launch { kernel, args, .. } in &self.launches {
            kernel.regions(args, &mut add);
            add(kernel.code().region(0, Access::Read));
        }
        regions.into_values().collect()
    }
}

impl std::fmt::Debug for Graph {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Graph({} launches)", self.len())
    }
}

impl Lane<Compute> {
    pub(super) fn replay(&mut self, graph: &mut Graph) -> Result<()> {
        self.begin()?;
        // A time stamp takes a signal for each launch, and printf a fresh buffer.
        if self.profiler.is_some()
            || graph.built.is_none() && graph.launches.iter().any(|l| l.kernel.prints_to_buffer())
        {
            return graph
                .launches
                .iter()
                .try_for_each(|launch| self.enqueue(&launch.kernel, &launch.grid, &launch.args));
        }
        let (wave_bytes, hungriest) = graph.build(self)?.scratch;
        let (Some(built), Some(launch)) = (&graph.built, graph.launches.get(hungriest)) else {
            return Ok(());
        };
        self.reserve_scratch(&launch.kernel, wave_bytes)?;
        built.regions.iter().try_for_each(|region| self.order.prepare(region.borrow()))?;
        self.push_waits()?;

        let mut packets = &built.packets[..];
        while !packets.is_empty() {
            self.engine.make_room(&mut self.order)?;
            if built.is_untracked {
                self.order.widen_fences();
            }
            built.regions.iter().for_each(|region| self.order.record(region.borrow()));
            let fitting;
            (fitting, packets) =
                packets.split_at(packets.len().min(self.engine.free_packets(&self.order) as usize));
            self.engine.push_dispatches(&mut self.order, fitting);
        }
        Ok(())
    }
}

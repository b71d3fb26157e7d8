//! Work that is recorded once and replayed many times.

use std::mem::MaybeUninit;

use aqlrt::{Error, Graph, Kernel, Node};

use crate::pointers::{at, give, required};
use crate::status::{guard, release};
use crate::stream::{give_fence, launching};
use crate::{aqlrt_args, aqlrt_fence, aqlrt_grid, aqlrt_status, aqlrt_stream};

/// Launches, copies and fills that were captured. It keeps their kernels, arguments and buffers.
pub struct aqlrt_graph {
    graph: Graph,
    launches: Vec<(Node, Kernel)>,
}

/// Makes a stream record its launches, copies, fills and replays, and run none of them. Meanwhile, reading, waiting and
/// resizing are refused. A buffer that is created meanwhile is zeroed in each replay, and a write
/// saves its data for the replays.
pub extern "C" fn aqlrt_stream_begin_capture(stream: Option<&mut aqlrt_stream>) -> aqlrt_status {
    guard(|| launching(stream)?.begin_capture())
}

/// Ends the capture and gives what the stream has recorded. Later work on the stream runs as usual.
pub extern "C" fn aqlrt_stream_end_capture(
    stream: Option<&mut aqlrt_stream>,
    out: Option<&mut MaybeUninit<Box<aqlrt_graph>>>,
) -> aqlrt_status {
    guard(|| {
        give(out, || {
            let graph = launching(stream)?.end_capture()?;
            let launches = graph.launches().map(|(node, kernel)| (node, kernel.clone())).collect();
            Ok(Box::new(aqlrt_graph { graph, launches }))
        })
    })
}

/// Queues all of a graph's work behind one doorbell. `fence` may be NULL. The rule of aqlrt_stream_launch holds for each launch.
pub unsafe extern "C" fn aqlrt_stream_replay(
    stream: Option<&mut aqlrt_stream>,
    graph: Option<&mut aqlrt_graph>,
    fence: Option<&mut MaybeUninit<Box<aqlrt_fence>>>,
) -> aqlrt_status {
    guard(|| {
        // SAFETY: the caller vouches for the kernels, and the host has no Rust reference into any buffer.
        let done = unsafe { launching(stream)?.replay(&mut required(graph, "graph")?.graph) }?;
        give_fence(fence, done);
        Ok(())
    })
}

/// The number of launches in a graph, or 0 for NULL.
pub extern "C" fn aqlrt_graph_launch_count(graph: Option<&aqlrt_graph>) -> usize {
    graph.map_or(0, |graph| graph.launches.len())
}

/// Changes the arguments or the grid of a launch in a graph. `index` counts only launches, and the kernel stays the same.
/// Pass NULL for the one to keep. The next replay first waits for the previous replay to finish.
pub extern "C" fn aqlrt_graph_set_launch(
    graph: Option<&mut aqlrt_graph>,
    index: usize,
    args: Option<&aqlrt_args>,
    grid: Option<&aqlrt_grid>,
) -> aqlrt_status {
    guard(|| {
        let aqlrt_graph { graph, launches } = required(graph, "graph")?;
        let ((node, kernel), grid) =
            (at(launches, index, "launch")?, grid.map(aqlrt_grid::checked).transpose()?);
        if let Some(given) = args {
            if given.kernel.object() != kernel.object() {
                let (own, other) = (kernel.name(), given.kernel.name());
                return Err(Error::InvalidArgument(format!(
                    "launch {index} runs {own}, and these arguments are for {other}; create the arguments from the same kernel"
                )));
            }
            graph.args_mut(*node)?.clone_from(&given.args);
        }
        grid.map_or(Ok(()), |grid| graph.set_grid(*node, grid))
    })
}

/// Frees the handle. It does not block.
pub extern "C" fn aqlrt_graph_free(graph: Option<Box<aqlrt_graph>>) {
    release(graph);
}

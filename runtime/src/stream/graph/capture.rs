//! A stream that records its calls into a graph, and runs none of them.

use super::{Graph, Launch, Step};
use crate::base::{Result, invalid};
use crate::hsa::channel::Command;
use crate::stream::buffer::Region;
use crate::stream::order::Order;
use crate::stream::{Fence, Stream};

impl Order {
    pub(crate) fn begin_capture(&mut self) -> Result<()> {
        self.timeline().check()?;
        self.refuse_in_capture("start another capture")?;
        self.finish();
        (self.capture, self.is_direct, self.latest.sequence) = (Some(Box::default()), false, Fence::CAPTURED);
        Ok(())
    }

    pub(crate) fn end_capture(&mut self) -> Result<Graph> {
        let graph = self
            .capture
            .take()
            .ok_or_else(|| invalid!("the stream is not capturing a graph; begin a capture first"))?;
        self.is_direct = self.profiler.is_none();
        self.finish();
        Ok(*graph)
    }

    pub(crate) fn refuse_in_capture(&self, action: &str) -> Result<()> {
        match self.capture {
            Some(_) => Err(invalid!(
                "a stream that is capturing a graph cannot {action}; do that outside the capture"
            )),
            None => Ok(()),
        }
    }
}

impl Graph {
    pub(crate) fn add_transfer(&mut self, command: Command, regions: &[Region<'_>]) {
        self.add([Step::Transfer(command, regions.iter().copied().map(Region::to_owned).collect())]);
    }

    /// Adds the steps of another graph, as they are now.
    pub(super) fn add_all(&mut self, other: &Self) {
        self.add(other.steps.iter().cloned().map(|step| match step {
            Step::Launch(launch) => Step::Launch(Launch { is_changed: false, ..launch }),
            transfer => transfer,
        }));
    }
}

/// Ends a capture that a panic has cut short.
struct Capturing<'a>(&'a mut Stream);

impl Drop for Capturing<'_> {
    fn drop(&mut self) {
        _ = self.0.end_capture();
    }
}

impl Stream {
    /// Records the launches, copies, fills and replays that `work` makes on this stream, and runs none of them.
    ///
    /// The graph keeps every buffer that they use, also those made and dropped inside. A buffer from `zeros` or `upload`
    /// gets its contents in each replay, and the graph holds a copy of what is uploaded or written. Calls that need a
    /// result, such as `download` or a wait for a captured fence, are refused.
    ///
    /// ```
    /// let gpu = aqlrt::Device::emulated("gfx1100")?;
    /// let mut stream = gpu.stream()?;
    /// let (mut input, mut state) = (gpu.pinned::<u32>(2)?, stream.zeros::<u32>(4)?);
    /// let mut shift_in = stream.capture(|stream| {
    ///     stream.copy_within(&mut state, 2.., 0)?;
    ///     stream.copy(&input, &mut state.slice_mut(2..)?)
    /// })?;
    /// for pair in [[1, 2], [3, 4]] {
    ///     input.write()?.copy_from_slice(&pair);
    ///     // SAFETY: the graph launches no kernel, and no host view of `input` is alive.
    ///     unsafe { stream.replay(&mut shift_in) }?;
    /// }
    /// assert_eq!(stream.download(&state)?, [1, 2, 3, 4]);
    /// # Ok::<(), aqlrt::Error>(())
    /// ```
    pub fn capture<R>(&mut self, work: impl FnOnce(&mut Self) -> Result<R>) -> Result<Graph> {
        self.begin_capture()?;
        let capturing = Capturing(self);
        work(capturing.0)?;
        capturing.0.end_capture()
    }

    /// Starts what [`capture`](Self::capture) does, for callers that have no closure to give.
    pub fn begin_capture(&mut self) -> Result<()> {
        self.order.get_mut()?.begin_capture()
    }

    /// Gives what has been recorded since [`begin_capture`](Self::begin_capture). Later calls run again.
    pub fn end_capture(&mut self) -> Result<Graph> {
        self.order.get_mut()?.end_capture()
    }

    /// Whether its calls are being recorded.
    pub fn is_capturing(&self) -> bool {
        self.order.peek().capture.is_some()
    }
}

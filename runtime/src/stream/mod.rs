//! Streams: queues whose work runs in order, and whose memory is tracked.
#![allow(unsafe_code)]

mod batch;
mod compute;
mod copying;
mod engine;
mod fence;
mod graph;
mod lane;
mod launch;
mod order;
mod profile;
mod sdma;
mod timeline;
mod trace;
mod transfer;
mod untracked;
mod usage;

use std::fmt;

use bytemuck::Pod;

pub use self::batch::Batch;
pub use self::compute::Compute;
pub use self::copying::Copying;
pub use self::engine::Engine;
pub use self::fence::{Fence, FenceFuture};
pub use self::graph::{Graph, Node};
pub(crate) use self::lane::{Lane, MakeEngine};
pub use self::profile::Span;
pub(crate) use self::timeline::{Epilogue, SpareTimelines, Timeline};
pub(crate) use self::trace::Trace;
pub(crate) use self::usage::Usage;
use crate::buffer::sealed::Located;
use crate::buffer::{Lease, byte_size, check_same_size};
use crate::error::invalid;
use crate::fork::LeakInChild;
use crate::launch::Typed;
use crate::sync::lock;
use crate::{Access, Args, Arguments, Buffer, Device, Grid, Kernel, Memory, MemoryMut};
use crate::{QueueOptions, Result, TypedKernel};

/// Launches and copies that run in order on one hardware queue.
///
/// Work also waits, on the GPU, for the conflicting work of other streams and devices on the buffers that
/// it uses. Calls return once the work is queued, and block only while 1,024 submissions are unfinished.
/// Dropping a stream does not block, and its work still runs.
///
/// One thread submits at a time, so that a launch needs no lock:
/// ```compile_fail,E0596
/// fn shared(stream: &aqlrt::Stream) {
///     stream.zeros::<f32>(1);
/// }
/// ```
pub struct Stream<E: Engine = Compute> {
    lane: LeakInChild<Lane<E>>,
}

/// A stream for copies and fills alone, which overlap with kernels. It runs on a copy engine if the GPU
/// has a queue to spare there.
pub type CopyStream = Stream<Copying>;

impl Device {
    /// A stream for launches and copies. It takes a hardware queue and tens of megabytes, so keep it.
    pub fn stream(&self) -> Result<Stream> {
        let spare = self.helpers()?.give_up_prompt();
        spare.map_or_else(|| self.stream_with(&QueueOptions::default()), |lane| Ok(Stream::new(lane)))
    }

    /// A stream with a priority, a share of the compute units or time stamps.
    pub fn stream_with(&self, options: &QueueOptions) -> Result<Stream> {
        Ok(Stream::new(Lane::new(self.context()?, options, Compute::new)?))
    }

    /// A stream for copies and fills.
    pub fn copy_stream(&self) -> Result<CopyStream> {
        self.copy_stream_with(&QueueOptions::default())
    }

    /// A copy stream with options, of which a copy engine heeds only profiling.
    pub fn copy_stream_with(&self, options: &QueueOptions) -> Result<CopyStream> {
        Ok(Stream::new(Lane::new(self.context()?, options, Copying::new)?))
    }
}

impl<E: Engine> Stream<E> {
    fn new(lane: Lane<E>) -> Self {
        Self { lane: LeakInChild::disposed_by(lane, Lane::dispose) }
    }

    /// A buffer with stale contents, which the caller overwrites on this stream.
    fn allocate<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let lane = self.lane.get()?;
        let lease =
            Lease::on_device(&lane.context, byte_size::<T>(len), align_of::<T>() as u64, lane.timeline())?;
        Ok(Buffer::new(lease, len))
    }

    /// A buffer of zeroes. With warm pools it makes no system call.
    pub fn zeros<T: Pod>(&mut self, len: usize) -> Result<Buffer<T>> {
        let buffer = self.allocate(len)?;
        let region = buffer.region();
        let whole_words = region.bytes.next_multiple_of(4).min(region.lease.block().size);
        self.lane.get_mut()?.fill(region.part(0, whole_words), &[0])?;
        Ok(buffer)
    }

    /// A buffer with a copy of `elements`, which are free again on return.
    pub fn upload<T: Pod>(&mut self, elements: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.allocate(elements.len())?;
        self.write(elements, &mut buffer)?;
        Ok(buffer)
    }

    /// Copies from ordinary memory, which is free again on return. Beyond 6 MiB that means waiting for the GPU.
    pub fn write<M: MemoryMut>(&mut self, source: &[M::Element], destination: &mut M) -> Result<Fence> {
        check_same_size::<M::Element>(size_of_val(source) as u64, destination.region().bytes)?;
        self.lane.get_mut()?.write(bytemuck::cast_slice(source), destination.region())
    }

    /// The elements, once the work that writes them has finished. It waits for nothing else, unless this
    /// stream has unfinished launches with untracked pointers. A fault in that work arrives here.
    pub fn download<M: Memory>(&mut self, source: &M) -> Result<Vec<M::Element>> {
        let bytes = source.region().bytes;
        let mut elements =
            bytemuck::try_zeroed_vec((bytes / byte_size::<M::Element>(1)) as usize).map_err(|()| {
                invalid!("the host has no room for {bytes} bytes; download the buffer in slices")
            })?;
        self.read(source, &mut elements)?;
        Ok(elements)
    }

    /// As [`download`](Self::download), into memory that the caller has.
    pub fn read<M: Memory>(&mut self, source: &M, destination: &mut [M::Element]) -> Result<()> {
        check_same_size::<M::Element>(source.region().bytes, size_of_val(destination) as u64)?;
        self.lane.get_mut()?.read(source.region(), bytemuck::cast_slice_mut(destination))
    }

    /// Copies between any two buffers or views of one length, on any GPU or the host, and returns at once.
    /// GPUs with no peer link go through host memory.
    ///
    /// The two cannot overlap:
    /// ```compile_fail,E0502
    /// fn onto_itself(stream: &mut aqlrt::Stream, mut buffer: aqlrt::Buffer<f32>) {
    ///     stream.copy(&buffer, &mut buffer);
    /// }
    /// ```
    /// Only memory that the runtime owns is copied while the caller goes on:
    /// ```compile_fail,E0277
    /// fn borrowed(stream: &mut aqlrt::Stream, buffer: &aqlrt::Buffer<f32>, mut local: Vec<f32>) {
    ///     stream.copy(buffer, &mut local);
    /// }
    /// ```
    pub fn copy<M: MemoryMut>(
        &mut self,
        source: &impl Memory<Element = M::Element>,
        destination: &mut M,
    ) -> Result<Fence> {
        check_same_size::<M::Element>(source.region().bytes, destination.region().bytes)?;
        self.lane.get_mut()?.copy(source.region(), destination.region().with(Access::ReadWrite))
    }

    /// Sets every element, and returns at once.
    pub fn fill<M: MemoryMut>(&mut self, destination: &mut M, value: M::Element) -> Result<Fence> {
        self.lane.get_mut()?.fill(destination.region(), bytemuck::bytes_of(&value))
    }

    /// Makes later work wait, on the GPU, for a fence of any stream. Only work that shares no buffer needs this.
    pub fn wait_for(&mut self, fence: &Fence) -> Result<()> {
        self.lane.get_mut()?.wait_for(fence)
    }

    /// The fence of all the work so far.
    pub fn fence(&mut self) -> Result<Fence> {
        let lane = self.lane.get_mut()?;
        lane.check().map(|()| lane.finish())
    }

    /// Blocks until all the work so far has finished.
    pub fn synchronize(&mut self) -> Result<()> {
        self.lane.get_mut()?.finish().wait()?;
        self.lane.get()?.check()
    }

    /// Waits for the work and drops the stream, reporting a fault that a plain drop would leave to others.
    pub fn close(mut self) -> Result<()> {
        self.synchronize()
    }

    /// Waits for the work so far, and takes the times of its launches and copies. The stream must have been
    /// made with [`QueueOptions::profiling`].
    pub fn take_spans(&mut self) -> Result<Vec<Span>> {
        self.synchronize()?;
        let spans = self.lane.get()?.profiler.as_ref().and_then(|profiler| profiler.spans.as_ref());
        let spans = spans.ok_or_else(|| {
            invalid!("this stream has no time stamps; make it with `QueueOptions::profiling`")
        })?;
        Ok(std::mem::take(&mut lock(spans)))
    }
}

impl Stream {
    /// Queues a launch. It is checked first, and a refusal leaves the stream as it was. The fence is lent, since
    /// most are never used: wait on it at once, or clone it to keep it.
    ///
    /// With room in the stream's rings it makes no system call, allocates nothing and takes no lock. The
    /// exceptions are a launch that needs more scratch than any before it, one that must wait for another
    /// stream, and one that uses OpenCL's printf.
    ///
    /// # Safety
    /// The runtime cannot see what a kernel does. It must
    /// - take the types that [`Kernel::typed`] was given;
    /// - touch only the buffers passed to it, within their lengths, and write only those passed by `&mut`;
    /// - use an [`Address`](crate::Address) only while the memory there is alive and the host leaves it alone.
    ///
    /// ```compile_fail,E0133
    /// fn careless(stream: &mut aqlrt::Stream, kernel: &aqlrt::TypedKernel<()>, grid: aqlrt::Grid) {
    ///     stream.launch(kernel, grid, ());
    /// }
    /// ```
    #[inline]
    pub unsafe fn launch<S>(
        &mut self,
        kernel: &TypedKernel<S>,
        grid: Grid,
        arguments: impl Arguments<S>,
    ) -> Result<&Fence> {
        let lane = self.lane.get_mut()?;
        lane.enqueue(kernel, &grid, &Typed::new(&arguments))?;
        Ok(lane.finish_and_lend())
    }

    /// As [`launch`](Self::launch), with arguments that were put together at run time.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch), with each buffer used as its [`Access`] says. No host view of a
    /// pinned buffer in `args` may be alive, unless both only read.
    #[inline]
    pub unsafe fn launch_dyn(&mut self, kernel: &Kernel, grid: Grid, args: &Args) -> Result<Fence> {
        let lane = self.lane.get_mut()?;
        lane.enqueue(kernel, &grid, args)?;
        Ok(lane.finish())
    }

    /// Starts a list of launches that go to the GPU together.
    pub fn batch(&mut self) -> Batch<'_> {
        Batch(self)
    }

    /// Queues every launch of a graph, behind one doorbell.
    ///
    /// # Safety
    /// As for [`launch_dyn`](Self::launch_dyn), for each launch.
    pub unsafe fn replay(&mut self, graph: &mut Graph) -> Result<Fence> {
        let lane = self.lane.get_mut()?;
        let replayed = lane.replay(graph);
        let fence = lane.finish();
        replayed.map(|()| fence)
    }
}

impl<E: Engine> fmt::Debug for Stream<E> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let timeline = self.lane.peek().timeline();
        write!(formatter, "Stream({} on GPU {})", timeline.id, timeline.vm.index)
    }
}

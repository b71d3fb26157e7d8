//! Streams: queues whose work runs in order, and whose memory is tracked.
#![allow(unsafe_code)]

mod batch;
pub(crate) mod buffer;
mod context;
mod cooperate;
mod engine;
mod enqueue;
mod fence;
mod graph;
pub(crate) mod launch;
pub(crate) mod module;
mod order;
mod profile;
mod services;
mod trace;
mod transfer;
mod uses;

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use bytemuck::Pod;

pub use self::batch::Batch;
use self::buffer::sealed::Located;
use self::buffer::{Buffer, Growable, Lease, Memory, MemoryMut, byte_size, check_same_size, resolve};
pub(crate) use self::context::DeviceContext;
pub use self::engine::{Compute, Copying, Engine};
use self::enqueue::Grouping;
pub use self::fence::{Fence, FenceFuture};
pub use self::graph::{Graph, Node};
use self::launch::{Args, Arguments, Grid, Typed, TypedKernel};
use self::module::Kernel;
use self::order::Order;
pub use self::profile::Span;
pub(crate) use self::services::Services;
pub use self::trace::QueueTrace;
pub(crate) use self::trace::Trace;
pub use self::transfer::Rectangle;
use crate::base::{Error, LeakInChild, Result, invalid, zeroed_vec};
use crate::hsa::heap::MemoryKind;
use crate::hsa::queue::QueueOptions;
use crate::hsa::schedule::Needs;

/// Launches and copies that run in order.
///
/// Work also waits for the conflicting work of other streams and devices on the buffers that it uses. Calls return
/// once the work is queued, and block only while at least 1,024 submissions are unfinished. A stream borrows a
/// hardware queue while it has work, so an idle one is cheap. Dropping a stream does not block, and its work still
/// runs.
///
/// One thread submits at a time, so that a launch needs no lock:
/// ```compile_fail,E0596
/// fn shared(stream: &aqlrt::Stream) {
///     stream.zeros::<f32>(1);
/// }
/// ```
pub struct Stream<E: Engine = Compute> {
    order: LeakInChild<Order>,
    engine: PhantomData<fn() -> E>,
}

/// A stream for copies and fills alone, which overlap with kernels. It runs on a copy engine if the GPU
/// has a queue to spare there.
pub type CopyStream = Stream<Copying>;

impl<E: Engine> Stream<E> {
    pub(crate) fn new(context: &Arc<DeviceContext>, options: &QueueOptions) -> Result<Self> {
        let needs =
            Needs { setup: options.check(&context.vm.gpu)?, prefers_sdma: E::ONLY_COPIES, is_urgent: false };
        Ok(Self { order: LeakInChild::new(Order::new(context, needs)?), engine: PhantomData })
    }

    /// A buffer with stale contents, which the caller overwrites on this stream.
    fn allocate<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let order = self.order.get()?;
        // A graph writes it later, and perhaps on another stream.
        let writer = Some(&**order.timeline()).filter(|_| order.capture.is_none());
        Ok(Buffer::new(Lease::allocate::<T>(&order.context, MemoryKind::VRAM, len, writer)?, len))
    }

    /// Queues some work, and gives the fence after it.
    fn queue(&mut self, work: impl FnOnce(&mut Order) -> Result<()>) -> Result<Fence> {
        let order = self.order.get_mut()?;
        work(order).map(|()| order.finish().clone())
    }

    /// A buffer of zeroes. With warm pools it makes no system call.
    pub fn zeros<T: Pod>(&mut self, len: usize) -> Result<Buffer<T>> {
        let buffer = self.allocate(len)?;
        self.order.get_mut()?.fill(buffer.region(), &[0])?;
        Ok(buffer)
    }

    /// A buffer that holds whatever was in its memory, for elements that will be written before they are read. It queues
    /// no work. Reading an element that was never set gives any value, and is a finding under the checker.
    pub fn empty<T: Pod>(&mut self, len: usize) -> Result<Buffer<T>> {
        let order = self.order.get()?;
        order.timeline().check()?;
        Ok(Buffer::new(Lease::allocate_blank::<T>(&order.context, len, order.timeline())?, len))
    }

    /// A buffer with a copy of `elements`, which the caller may reuse as soon as this returns.
    pub fn upload<T: Pod>(&mut self, elements: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.allocate(elements.len())?;
        self.write(elements, &mut buffer)?;
        Ok(buffer)
    }

    /// Makes a growable buffer `len` elements long, where it is. New elements are zero. It does not wait for the GPU.
    pub fn resize<T: Pod>(&mut self, buffer: &mut Growable<T>, len: usize) -> Result<Fence> {
        self.order.get()?.refuse_in_capture("resize a buffer")?;
        buffer.truncate(len);
        self.queue(|order| buffer.append(order, len - buffer.len(), |order, added| order.fill(added, &[0])))
    }

    /// Adds a copy of `elements` to the end of a growable buffer, as [`write`](Self::write) copies.
    pub fn extend<T: Pod>(&mut self, buffer: &mut Growable<T>, elements: &[T]) -> Result<Fence> {
        self.order.get()?.refuse_in_capture("extend a buffer")?;
        let bytes = bytemuck::cast_slice(elements);
        self.queue(|order| buffer.append(order, elements.len(), |order, added| order.write(bytes, added)))
    }

    /// Copies from ordinary memory, which the caller may reuse as soon as this returns. Beyond 6 MiB that means waiting
    /// for the GPU.
    pub fn write<M: MemoryMut>(&mut self, source: &[M::Element], destination: &mut M) -> Result<Fence> {
        check_same_size::<M::Element>(size_of_val(source) as u64, destination.region().bytes)?;
        self.queue(|order| order.write(bytemuck::cast_slice(source), destination.region()))
    }

    /// The elements, once the work that writes them has finished. It waits for nothing else, unless this
    /// stream has unfinished launches with untracked pointers. A fault in that work arrives here.
    pub fn download<M: Memory>(&mut self, source: &M) -> Result<Vec<M::Element>> {
        let mut elements = zeroed_vec((source.region().bytes / byte_size::<M::Element>(1)) as usize)?;
        self.read(source, &mut elements)?;
        Ok(elements)
    }

    /// As [`download`](Self::download), into memory that the caller has.
    pub fn read<M: Memory>(&mut self, source: &M, destination: &mut [M::Element]) -> Result<()> {
        check_same_size::<M::Element>(source.region().bytes, size_of_val(destination) as u64)?;
        self.order.get_mut()?.read(source.region(), bytemuck::cast_slice_mut(destination))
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
        self.queue(|order| order.copy(source.region(), destination.region()))
    }

    /// Copies the elements of `range` so that they start at index `to`, as the slice method does. The two may overlap,
    /// which may take up to 32 MiB of GPU memory meanwhile. It returns at once.
    pub fn copy_within<M: MemoryMut>(
        &mut self,
        memory: &mut M,
        range: impl RangeBounds<usize>,
        to: usize,
    ) -> Result<Fence> {
        let (whole, size) = (memory.region(), byte_size::<M::Element>);
        let len = (whole.bytes / size(1)) as usize;
        let from = resolve(range, len)?;
        let to = resolve(to..to.saturating_add(from.len()), len)?;
        let [source, destination] = [from, to].map(|range| whole.part(size(range.start), size(range.len())));
        self.queue(|order| order.copy_within(source, destination))
    }

    /// Copies rows that lie apart, such as a block of a matrix, and returns at once. The first row starts at the first
    /// element of each side, so slice them to start elsewhere.
    ///
    /// ```
    /// use aqlrt::Rectangle;
    ///
    /// let mut stream = aqlrt::Device::emulated("gfx1100")?.stream()?;
    /// let (matrix, mut corner) = (stream.upload(&[1, 2, 3, 4, 5, 6, 7, 8, 9])?, stream.empty::<i32>(4)?);
    /// let shape = Rectangle { width: 2, height: 2, source_pitch: 3, destination_pitch: 2 };
    /// stream.copy_pitched(&matrix.slice(4..)?, &mut corner, shape)?;
    /// assert_eq!(stream.download(&corner)?, [5, 6, 8, 9]);
    /// # Ok::<(), aqlrt::Error>(())
    /// ```
    pub fn copy_pitched<M: MemoryMut>(
        &mut self,
        source: &impl Memory<Element = M::Element>,
        destination: &mut M,
        shape: Rectangle,
    ) -> Result<Fence> {
        let (source, destination) = (source.region(), destination.region());
        let rows = shape.rows::<M::Element>(source, destination)?;
        self.queue(|order| order.copy_rows(source, destination, rows))
    }

    /// Sets every element, and returns at once.
    pub fn fill<M: MemoryMut>(&mut self, destination: &mut M, value: M::Element) -> Result<Fence> {
        self.queue(|order| order.fill(destination.region(), bytemuck::bytes_of(&value)))
    }

    /// Fills the destination with repeats of a pattern, and returns at once. Its length must be a multiple of the
    /// pattern's.
    pub fn fill_pattern<M: MemoryMut>(
        &mut self,
        destination: &mut M,
        pattern: &[M::Element],
    ) -> Result<Fence> {
        let (destination, size) = (destination.region(), byte_size::<M::Element>);
        if pattern.is_empty() || !destination.bytes.is_multiple_of(size(pattern.len())) {
            let (len, given) = (destination.bytes / size(1), pattern.len());
            return Err(invalid!("{len} elements are not a whole number of patterns of {given}; slice them"));
        }
        self.queue(|order| order.fill(destination, bytemuck::cast_slice(pattern)))
    }

    /// Makes later work wait for a fence of any stream. Only work that shares no buffer needs this.
    pub fn wait_for(&mut self, fence: &Fence) -> Result<()> {
        self.order.get_mut()?.wait_for(fence)
    }

    /// The fence of all the work so far.
    pub fn fence(&mut self) -> Result<Fence> {
        self.queue(|order| order.timeline().check())
    }

    /// As [`fence`](Self::fence), and the GPU notes when it gets there, for [`Fence::duration_since`]. That takes one
    /// packet, on any stream, and does not split batches or graphs.
    ///
    /// ```
    /// let mut stream = aqlrt::Device::emulated("gfx1100")?.stream()?;
    /// let start = stream.timed_fence()?;
    /// stream.zeros::<f32>(1 << 16)?;
    /// println!("it took {:?}", stream.timed_fence()?.duration_since(&start)?);
    /// # Ok::<(), aqlrt::Error>(())
    /// ```
    pub fn timed_fence(&mut self) -> Result<Fence> {
        self.order.get_mut()?.timed_fence()
    }

    /// Blocks until all the work so far has finished.
    pub fn synchronize(&mut self) -> Result<()> {
        self.order.get_mut()?.finish().wait()?;
        self.order.get()?.timeline().check()
    }

    /// Ends whatever it is running, an endless kernel too, and drops the rest of its work. That work, the work of
    /// other streams that needs its results and every later call on this stream fail with [`Error::Cancelled`].
    /// Another thread can do the same through [`Fence::cancel_stream`].
    pub fn cancel(&self) -> Result<()> {
        self.order.get()?.timeline().cancel(Error::Cancelled);
        Ok(())
    }

    /// Waits for the work and drops the stream, reporting any fault. A plain drop reports nothing.
    pub fn close(mut self) -> Result<()> {
        self.synchronize()
    }

    /// Waits for the work so far, and takes the times of its launches and copies. The stream must have been
    /// made with [`QueueOptions::profiling`].
    pub fn take_spans(&mut self) -> Result<Vec<Span>> {
        self.synchronize()?;
        let spans = self.order.get()?.profiler.as_ref().and_then(|profiler| profiler.spans.as_ref());
        let spans = spans.ok_or_else(|| {
            invalid!("this stream does not record times; create it with `QueueOptions::profiling`")
        })?;
        Ok(std::mem::take(&mut spans.lock()))
    }
}

impl Stream {
    /// Queues a launch. It is checked first, and a refusal leaves the stream as it was. The fence is returned by
    /// reference, since most are never used: wait on it at once, or clone it to keep it.
    ///
    /// While the stream has a queue with room, it makes no system call, allocates nothing and takes no lock. The
    /// exceptions are a launch that needs more scratch than any before it, the stream's first with a module or a
    /// buffer, one that must follow another stream, and one that uses OpenCL's printf.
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
        let order = self.order.get_mut()?;
        order.launch(kernel, &grid, &Typed::new(&arguments), Grouping::ALONE)?;
        Ok(&order.latest)
    }

    /// As [`launch`](Self::launch), with arguments that were put together at run time.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch), with each buffer used as its [`Access`](crate::Access) says. No host view of a
    /// pinned buffer in `args` may be alive, unless both only read.
    #[inline]
    pub unsafe fn launch_dyn(&mut self, kernel: &Kernel, grid: Grid, args: &Args) -> Result<Fence> {
        let order = self.order.get_mut()?;
        order.launch(kernel, &grid, args, Grouping::ALONE)?;
        Ok(order.latest.clone())
    }

    /// Starts a list of launches that go to the GPU together.
    pub fn batch(&mut self) -> Batch<'_> {
        Batch::new(self)
    }

    /// Queues every step of a graph. They share one doorbell, unless the stream is profiled or a kernel may print.
    ///
    /// # Safety
    /// As for [`launch_dyn`](Self::launch_dyn), for each launch. No host view of a pinned buffer that the graph
    /// copies or fills may be alive, unless both only read.
    pub unsafe fn replay(&mut self, graph: &mut Graph) -> Result<Fence> {
        self.queue(|order| order.replay(graph))
    }
}

impl<E: Engine> fmt::Debug for Stream<E> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let timeline = self.order.peek().timeline();
        write!(formatter, "Stream({} on GPU {})", timeline.id, timeline.vm().index)
    }
}

//! Where streams, buffers and modules come from.
#![allow(unsafe_code)]

use std::io::Write;
use std::os::fd::AsFd;

use aqlrt_loader::CodeObject;
use bytemuck::Pod;

use super::Device;
use crate::base::Result;
use crate::hsa::queue::QueueOptions;
use crate::stream::buffer::{Buffer, Growable, Pinned};
use crate::stream::module::{Externals, Module};
use crate::stream::{CopyStream, Stream};

impl Device {
    /// A stream for launches and copies. It makes no system call, and a program may have thousands.
    pub fn stream(&self) -> Result<Stream> {
        self.stream_with(&QueueOptions::default())
    }

    /// A stream with a priority, a share of the compute units or time stamps.
    pub fn stream_with(&self, options: &QueueOptions) -> Result<Stream> {
        Stream::new(self.open_context()?, options)
    }

    /// A stream for copies and fills.
    pub fn copy_stream(&self) -> Result<CopyStream> {
        self.copy_stream_with(&QueueOptions::default())
    }

    /// A copy stream with options. On a copy engine, only the profiling option has an effect.
    pub fn copy_stream_with(&self, options: &QueueOptions) -> Result<CopyStream> {
        Stream::new(self.open_context()?, options)
    }

    /// Zeroed host memory that every open GPU can read and write directly.
    pub fn pinned<T: Pod>(&self, len: usize) -> Result<Pinned<T>> {
        let mut buffer = Pinned::stale(self.open_context()?, len)?;
        buffer.write()?.fill(T::zeroed());
        Ok(buffer)
    }

    /// Lets every open GPU use a vector where it is, with no copy. [`Pinned::into_vec`] gives it back.
    /// On an error the vector is dropped.
    pub fn register<T: Pod + Send>(&self, elements: Vec<T>) -> Result<Pinned<T>> {
        if elements.is_empty() { self.pinned(0) } else { Pinned::register(self.open_context()?, elements) }
    }

    /// An empty buffer that can grow to `max_len` elements without moving, through [`Stream::resize`] and
    /// [`Stream::extend`]. Until it grows it reserves addresses and no memory, so the limit may be far above the GPU's
    /// memory.
    pub fn growable<T: Pod>(&self, max_len: usize) -> Result<Growable<T>> {
        Growable::reserve(self.open_context()?, max_len)
    }

    /// Maps a dma-buf of this GPU's memory, as many whole elements as it holds.
    pub fn import<T: Pod>(&self, dmabuf: impl AsFd) -> Result<Buffer<T>> {
        Buffer::import(self.open_context()?, dmabuf.as_fd())
    }

    /// A buffer over memory of this GPU that another library of the process owns, such as what `hipMalloc` gives on
    /// `aqlrt_rocm::serve`. `owner` is dropped, on a thread of the runtime, once the buffer has been dropped and the
    /// work that uses it has finished. Only this GPU's kernels can use the buffer.
    ///
    /// # Safety
    /// The memory stays allocated for as long as `owner` lives. No other buffer or library uses it while work on this buffer
    /// is unfinished, unless both only read.
    pub unsafe fn adopt<T: Pod>(
        &self,
        start: *mut T,
        len: usize,
        owner: impl Send + 'static,
    ) -> Result<Buffer<T>> {
        Buffer::adopt(self.open_context()?, start as u64, len, Box::new(owner))
    }

    /// Loads the best code for this GPU from a code object, an offload bundle (compressed or not), an offload
    /// binary or a host program that embeds them. It blocks until the code can be launched.
    ///
    /// None of the code runs. Code with constructors or destructors needs [`load_trusted`](Self::load_trusted).
    pub fn load(&self, file: &[u8]) -> Result<Module> {
        self.load_with(file, &Externals::new())
    }

    /// As [`load`](Self::load), for code that has external variables.
    pub fn load_with(&self, file: &[u8], externals: &Externals) -> Result<Module> {
        Module::load(self.open_context()?, self.select(file)?, externals, false)
    }

    /// As [`load_with`](Self::load_with). If the code has constructors they run now, and its destructors run when it
    /// is unloaded.
    ///
    /// # Safety
    /// The constructors and destructors touch only the module's own variables and its externals, within their lengths.
    pub unsafe fn load_trusted(&self, file: &[u8], externals: &Externals) -> Result<Module> {
        Module::load(self.open_context()?, self.select(file)?, externals, true)
    }

    pub(super) fn select<'a>(&self, file: &'a [u8]) -> Result<CodeObject<'a>> {
        Ok(CodeObject::select(file, self.target(), self.stand_in)?)
    }

    /// Sends what this GPU's kernels print, `assert` messages included, to `sink` instead of stdout and stderr.
    ///
    /// Output has been written by the time that a wait for its kernel returns. The sink may be called on any
    /// thread, and must not wait for work that prints.
    pub fn set_output(&self, sink: impl Write + Send + 'static) -> Result<()> {
        self.open_context()?.services.console.redirect(Box::new(sink));
        Ok(())
    }
}

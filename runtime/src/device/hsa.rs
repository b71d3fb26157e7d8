//! What an HSA agent tells of its GPU, and where queues, signals and untracked code come from.

use std::os::fd::AsFd;
use std::sync::Arc;

use kfd_sys::CardInfo;
use kfd_sys::ioctl::kfd_ioctl_get_clock_counters_args;

use super::Device;
use crate::base::{Fault, Result};
use crate::hsa::queue::QueueOptions;
use crate::hsa::queue::QueueSetup;
use crate::hsa::{Clock, CopyEngine, CopyQueue, Linked, LoadedCode, Queue, Signal, Signals};
use crate::stream::QueueTrace;

impl Device {
    /// A queue whose ring holds `packets` packets: a power of two from 64 to 131,072.
    pub fn queue(&self, packets: u32) -> Result<Queue> {
        self.queue_with(packets, &QueueOptions::default())
    }

    /// A queue with a priority, a share of the compute units or time stamps.
    pub fn queue_with(&self, packets: u32, options: &QueueOptions) -> Result<Queue> {
        let context = self.context()?;
        Queue::new(context, packets, &options.check(&context.vm.gpu)?)
    }

    /// The process's one queue on this GPU whose kernels can use the global wave sync. A launch on it fails unless
    /// every wave that the GPU can hold gets scratch memory. While it exists, streams cannot make
    /// [cooperative](crate::Grid::cooperative) launches.
    pub fn cooperative_queue(&self, packets: u32) -> Result<Queue> {
        let context = self.context()?;
        Queue::new(context, packets, &QueueSetup::cooperative(&context.vm.gpu)?)
    }

    /// If `AQLRT_TRACE` names a file, adds a row to that trace for the queue with this number.
    pub fn queue_trace(&self, number: u64) -> Result<Option<QueueTrace>> {
        let context = self.open_context()?;
        Ok(context.services.trace.as_ref().map(|trace| QueueTrace::new(trace, context.vm.index, number)))
    }

    /// A queue for copies that signals order.
    pub fn copy_queue(&self, engine: CopyEngine) -> Result<CopyQueue> {
        Ok(CopyQueue::new(self.context()?, engine))
    }

    /// A signal with a first value. It rarely makes a system call.
    pub fn signal(&self, value: i64) -> Result<Signal> {
        Signal::new(self.context()?, value)
    }

    /// The raw signals of this GPU's system.
    pub fn signals(&self) -> Result<Signals> {
        Ok(Signals::new(self.context()?))
    }

    /// Picks the code for this GPU as [`load`](Self::load) does, places it in VRAM and links it. `resolve` gives the
    /// address of each external variable. The GPU does nothing yet.
    ///
    /// A debugger reads the code from `file`, so keep `file` in memory for as long as the code may be debugged.
    pub fn link(&self, file: &[u8], resolve: impl FnMut(&str) -> Option<u64>) -> Result<LoadedCode> {
        let context = self.context()?;
        Ok(LoadedCode::new(context, Linked::new(context, self.select(file)?, true, resolve)?))
    }

    /// A clock for this GPU's time stamps.
    pub fn clock(&self) -> Result<Clock> {
        Clock::of(&self.context()?.vm)
    }

    /// The GPU's clock and the host's, sampled together. It makes a system call.
    pub fn clock_counters(&self) -> Result<kfd_ioctl_get_clock_counters_args> {
        let vm = &self.context()?.vm;
        Ok(vm.driver.kfd.clock_counters(vm.gpu_id)?)
    }

    /// Has `handler` called, on a thread of its own, if a page fault or a reset ends this process's use of the
    /// GPU. It replaces any earlier handler.
    pub fn on_loss(&self, handler: impl FnOnce(Arc<Fault>) + Send + 'static) -> Result<()> {
        let gpu = self.context()?;
        gpu.on_loss.set(Box::new(handler));
        gpu.on_loss.report(gpu.vm.check(), &gpu.core.monitor.worker);
        Ok(())
    }

    /// The bytes of its memory that can still be allocated, by any process.
    pub fn available_memory(&self) -> Result<u64> {
        let vm = &self.context()?.vm;
        Ok(vm.driver.kfd.available_memory(vm.gpu_id)?)
    }

    /// What the graphics driver knows of the card.
    pub fn card_info(&self) -> Result<CardInfo> {
        Ok(self.context()?.vm.render.card_info()?)
    }

    /// The minor version of the driver's interface.
    pub fn driver_version(&self) -> Result<u32> {
        Ok(self.context()?.vm.driver.minor_version)
    }

    /// Whether the process's own pages are locked as the driver's shared virtual memory.
    pub fn uses_svm(&self) -> Result<bool> {
        Ok(self.context()?.vm.driver.has_svm)
    }

    /// Keeps a `struct r_debug` up to date with the code that is loaded on any GPU of its system, for a library that
    /// exports one to debuggers. Only the first that a system is given is used.
    pub fn list_code_in(&self, r_debug: &'static [std::sync::atomic::AtomicU64; 5]) -> Result<()> {
        self.context()?.vm.driver.code_list.export_in(r_debug);
        Ok(())
    }

    /// The topology's `gpu_id` of the GPU that owns a dma-buf's memory. It need not be this device.
    pub fn dmabuf_owner(&self, dmabuf: impl AsFd) -> Result<u32> {
        Ok(self.context()?.vm.driver.kfd.dmabuf_info(dmabuf.as_fd())?.gpu_id)
    }
}

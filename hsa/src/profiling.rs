//! Time stamps of launches and copies, and the log of copies.

use std::sync::atomic::{AtomicBool, Ordering};

use aqlrt::hsa::Clock;
use foldhash::HashMap;

use crate::agent::{Agent, GpuAgent};
use crate::ffi::{Address, Handle, In, Out};
use crate::queue::HardwareQueue;
use crate::runtime::Runtime;
use crate::signal::checked;
use crate::status::{Result, Status, complain};
use crate::sync::Mutex;

const HSA_AMD_LOG_FLAG_BLIT_KERNEL_PKTS: u32 = 0;
const HSA_AMD_LOG_FLAG_SDMA: u32 = 1;

#[derive(Default)]
pub struct Profiling {
    times_copies: AtomicBool,
    /// By completion signal, the agent on whose clock a copy was timed.
    copiers: Mutex<HashMap<Handle, Handle>>,
    has_copiers: AtomicBool,
    /// The `FILE` that copies are logged to, which is stderr if it is null.
    log: Mutex<Option<Address>>,
}

impl Profiling {
    /// Call before the copy is submitted. It says whether to time it.
    pub fn note_copy(
        &self,
        agent: &Agent,
        signal: Handle,
        description: std::fmt::Arguments<'_>,
    ) -> Result<bool> {
        let is_timed = self.times_copies.load(Ordering::Relaxed);
        if is_timed {
            agent.gpu.as_ref().map(GpuAgent::clock).transpose()?;
            self.copiers.lock().insert(signal, agent.handle);
            self.has_copiers.store(true, Ordering::Release);
        }
        match *self.log.lock() {
            Some(0) => complain(description),
            Some(file) => {
                let line = format!("aqlrt: {description}\n");
                // SAFETY: the program gave this stream for the log.
                unsafe { libc::fwrite(line.as_ptr().cast(), 1, line.len(), file as *mut libc::FILE) };
            }
            None => {}
        }
        Ok(is_timed)
    }

    #[inline]
    pub fn forget(&self, signal: Handle) {
        if self.has_copiers.load(Ordering::Acquire) {
            self.copiers.lock().remove(&signal);
        }
    }
}

impl GpuAgent {
    fn clock(&self) -> Result<&Clock> {
        self.clock.get(|| Ok(self.device()?.clock()?))
    }
}

impl HardwareQueue {
    /// A queue that is traced always has its packets timed.
    pub fn set_profiling(&self, runtime: &Runtime, is_on: bool) -> Result {
        runtime.gpu(self.agent)?.clock()?;
        Ok(self.queue.set_profiling(is_on || runtime.tools.tracing.is_some())?)
    }
}

api!(
    fn hsa_amd_profiling_set_profiler_enabled(runtime: &Runtime, queue: Address, enable: i32) -> Result {
        runtime.queues.get(queue)?.hardware()?.set_profiling(runtime, enable != 0)
    }

    fn hsa_amd_profiling_async_copy_enable(runtime: &Runtime, enable: bool) -> Result {
        runtime.profiling.times_copies.store(enable, Ordering::Relaxed);
        Ok(())
    }

    fn hsa_amd_profiling_get_dispatch_time(
        runtime: &Runtime,
        agent: Handle,
        signal: Handle,
        time: Out<[u64; 2]>,
    ) -> Result {
        let stamps = time.check().and(runtime.agent(agent)).and(checked(signal))?.time_stamps();
        let stamps =
            runtime.tools.tracing.as_ref().and_then(|tracing| tracing.stamps_for(signal)).unwrap_or(stamps);
        time.set(runtime.gpu(agent)?.clock()?.span(stamps)?.into())
    }

    fn hsa_amd_profiling_get_async_copy_time(
        runtime: &Runtime,
        signal: Handle,
        time: Out<[u64; 2]>,
    ) -> Result {
        let stamps = time.check().and(checked(signal))?.time_stamps();
        let agent = runtime.profiling.copiers.lock().get(&signal).copied().ok_or(Status::ERROR)?;
        match &runtime.agent(agent)?.gpu {
            Some(gpu) => time.set(gpu.clock()?.span(stamps)?.into()),
            None => time.set(stamps.into()),
        }
    }

    fn hsa_amd_profiling_convert_tick_to_system_domain(
        runtime: &Runtime,
        agent: Handle,
        tick: u64,
        time: Out<u64>,
    ) -> Result {
        time.check()?;
        time.set(runtime.gpu(agent)?.clock()?.span((tick, tick))?.0)
    }

    fn hsa_amd_enable_logging(runtime: &Runtime, flags: In<u8>, file: Address) -> Result {
        let of_copies = 1 << HSA_AMD_LOG_FLAG_BLIT_KERNEL_PKTS | 1 << HSA_AMD_LOG_FLAG_SDMA;
        *runtime.profiling.log.lock() = (flags.get()? & of_copies != 0).then_some(file);
        Ok(())
    }
);

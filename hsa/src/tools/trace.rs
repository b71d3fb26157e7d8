//! `AQLRT_TRACE`: the times of the kernels on the program's queues.
//!
//! The program may reuse a signal as soon as it is complete. So each dispatch gets one of the tracer's, and the
//! program's moves to a barrier right behind it.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, Weak};

use aqlrt::QueueTrace;
use aqlrt::hsa::{Clock, Condition, LoadedCode, Queue};
use aqlrt::kfd_sys::aql::{HSA_PACKET_TYPE_KERNEL_DISPATCH, RawPacket};
use aqlrt::loader::demangle;
use foldhash::HashMap;

use super::intercept::barrier;
use crate::agent::GpuAgent;
use crate::ffi::{Address, Handle};
use crate::runtime::Runtime;
use crate::signal::OwnSignal;
use crate::status::Result;
use crate::sync::Mutex;

/// What the tracers of all queues share.
#[derive(Default)]
pub struct Tracing {
    /// By the address of the kernel's descriptor.
    names: Mutex<HashMap<Address, Arc<str>>>,
    /// By a signal of the program's, the one that has the time stamps of its last dispatch.
    substitutes: Mutex<HashMap<Handle, Arc<OwnSignal>>>,
    tracers: Mutex<Vec<Weak<Tracer>>>,
}

/// The tracer of one queue.
pub struct Tracer {
    row: QueueTrace,
    clock: Clock,
    unwritten: Mutex<VecDeque<(Arc<OwnSignal>, Arc<str>)>>,
}

fn kernels(code: &LoadedCode) -> impl Iterator<Item = (Address, &str)> {
    code.exports().kernels().iter().map(|kernel| (code.base() + kernel.descriptor_offset(), kernel.name()))
}

impl Tracing {
    pub fn new() -> Self {
        static TRACED_PROCESS: OnceLock<u32> = OnceLock::new();
        // Few programs stop the runtime, and a forked child has none of the signals.
        extern "C" fn write_the_rest() {
            let runtime =
                Runtime::current().ok().filter(|_| TRACED_PROCESS.get() == Some(&std::process::id()));
            let Some(tracing) = runtime.and_then(|runtime| runtime.tools.tracing.as_ref()) else { return };
            tracing.tracers.lock().iter().filter_map(Weak::upgrade).for_each(|tracer| tracer.write_all());
        }
        if TRACED_PROCESS.set(std::process::id()).is_ok() {
            // SAFETY: the library is never unloaded.
            unsafe { libc::atexit(write_the_rest) };
        }
        Self::default()
    }

    pub fn note_code(&self, code: &LoadedCode) {
        self.names.lock().extend(kernels(code).map(|(address, name)| (address, name.into())));
    }

    pub fn forget_code(&self, code: &LoadedCode) {
        let mut names = self.names.lock();
        kernels(code).for_each(|(address, _)| _ = names.remove(&address));
    }

    /// The time stamps of a dispatch that was to leave them in a signal.
    pub fn stamps_for(&self, signal: Handle) -> Option<(u64, u64)> {
        self.substitutes.lock().get(&signal).map(|own| own.0.time_stamps())
    }

    pub fn forget_signal(&self, signal: Handle) {
        self.substitutes.lock().remove(&signal);
    }

    pub fn tracer(&self, gpu: &GpuAgent, queue: &Queue, number: u64) -> Result<Option<Arc<Tracer>>> {
        let Some(row) = gpu.device()?.queue_trace(number)? else { return Ok(None) };
        let tracer = Arc::new(Tracer { row, clock: gpu.device()?.clock()?, unwritten: Mutex::default() });
        queue.set_profiling(true)?;
        let mut tracers = self.tracers.lock();
        tracers.retain(|each| each.strong_count() > 0);
        tracers.push(Arc::downgrade(&tracer));
        Ok(Some(tracer))
    }
}

impl Tracer {
    /// What goes to the hardware in place of a packet. If no signal can be had, the kernel is left out of the trace.
    pub fn rewrite(self: &Arc<Self>, mut packet: RawPacket) -> [Option<RawPacket>; 2] {
        let Ok(runtime) = Runtime::current() else { return [Some(packet), None] };
        let (Some(tracing), completion) = (&runtime.tools.tracing, packet[7]) else {
            return [Some(packet), None];
        };
        tracing.forget_signal(completion);
        let is_dispatch = packet[0] as u8 == HSA_PACKET_TYPE_KERNEL_DISPATCH;
        let Some(Ok(own)) = is_dispatch.then(|| OwnSignal::new(runtime, 1).map(Arc::new)) else {
            return [Some(packet), None];
        };
        packet[7] = own.0.handle();
        if completion != 0 {
            tracing.substitutes.lock().insert(completion, Arc::clone(&own));
        }
        let name = tracing.names.lock().get(&packet[4]).cloned();
        let mut unwritten = self.unwritten.lock();
        if unwritten.is_empty() {
            self.write_after(runtime, &own);
        }
        unwritten.push_back((own, name.unwrap_or_else(|| format!("the kernel at {:#x}", packet[4]).into())));
        [Some(packet), (completion != 0).then(|| barrier(completion))]
    }

    /// Only the oldest dispatch is watched, so that the handlers' list stays short.
    fn write_after(self: &Arc<Self>, runtime: &Runtime, oldest: &OwnSignal) {
        let tracer = Arc::downgrade(self);
        let handler = move |_| {
            let Some((tracer, runtime)) = tracer.upgrade().zip(Runtime::current().ok()) else { return false };
            let mut unwritten = tracer.unwritten.lock();
            while unwritten.pop_front_if(|(signal, name)| tracer.write(signal, name)).is_some() {}
            unwritten.front().inspect(|(signal, _)| tracer.write_after(runtime, signal));
            false
        };
        _ = runtime.with_handlers(|handlers| handlers.when(oldest.0, Condition::Equal(0), handler));
    }

    /// Writes a dispatch if it has finished, and says whether it has.
    fn write(&self, signal: &OwnSignal, name: &str) -> bool {
        let is_finished = signal.0.load() == 0;
        if is_finished && let Ok(span) = self.clock.span(signal.0.time_stamps()) {
            self.row.add(demangle(name).unwrap_or_else(|| name.into()), span);
        }
        is_finished
    }

    pub fn write_all(&self) {
        self.unwritten.lock().retain(|(signal, name)| !self.write(signal, name));
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        self.write_all();
    }
}

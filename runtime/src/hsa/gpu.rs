//! What all of a system's GPUs share, and what the handles of one GPU do.

use std::any::Any;
use std::ops::Deref;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use aqlrt_loader::Target;

use super::builtin::Builtin;
use super::channel::Materials;
use super::heap::{MemoryKind, Store};
use super::queue::{FaultHandler, QueueList};
use super::schedule::{Scheduler, Station};
use super::signal::SignalPool;
use crate::base::Result;
use crate::base::sync::Lock;
use crate::driver::{Driver, Vm};
use crate::wait::Monitor;

pub(crate) struct Core {
    pub driver: Arc<Driver>,
    pub monitor: Arc<Monitor>,
    pub scheduler: Arc<Scheduler>,
    pub queues: Arc<QueueList>,
    /// Users' signals interrupt. Those of timelines do not, and no user ever gets one.
    pub signals: Arc<SignalPool>,
    silent_signals: Arc<SignalPool>,
    pub(super) gpus: Lock<Vec<(Arc<Vm>, Arc<FaultHandler>)>>,
}

/// The core with its two threads. Dropping it stops them, ends all work and releases whatever waited for that.
pub(crate) struct RunningCore {
    pub core: Arc<Core>,
    monitor_thread: Option<JoinHandle<()>>,
    scheduler_thread: Option<JoinHandle<()>>,
}

impl RunningCore {
    /// The driver takes even the event page only by way of a GPU.
    pub fn start(vm: &Arc<Vm>, has_queue_exceptions: bool) -> Result<Self> {
        let monitor = Monitor::new(vm)?;
        let core = Arc::new(Core {
            driver: Arc::clone(&vm.driver),
            scheduler: Scheduler::new(&monitor.worker),
            queues: QueueList::new(&vm.driver, &monitor, has_queue_exceptions),
            signals: SignalPool::new(&vm.driver, Some(monitor.events.signal)),
            silent_signals: SignalPool::new(&vm.driver, None),
            gpus: Lock::default(),
            monitor,
        });
        let mut running = Self { core: Arc::clone(&core), monitor_thread: None, scheduler_thread: None };
        running.scheduler_thread = Some(core.scheduler.start()?);
        running.monitor_thread = Some(core.monitor.start(Arc::clone(&core) as _)?);
        _ = vm.driver.supply.queues.set(Arc::downgrade(&core.scheduler) as _);
        Ok(running)
    }
}

impl Drop for RunningCore {
    fn drop(&mut self) {
        let Core { monitor, scheduler, .. } = &*self.core;
        self.monitor_thread.take().into_iter().for_each(|thread| monitor.stop(thread));
        self.scheduler_thread.take().into_iter().for_each(|thread| scheduler.stop(thread));
        monitor.sleepers.sweep();
    }
}

/// How a GPU is to be used.
pub(crate) struct GpuSettings {
    pub target: Target,
    pub avoids_copy_engines: bool,
}

/// What stays of a GPU between the times that it is opened.
pub(crate) struct OpenGpu {
    pub vm: Arc<Vm>,
    pub core: Arc<Core>,
    pub station: Arc<Station>,
    pub target: Target,
    pub on_loss: Arc<FaultHandler>,
    heaps: [OnceLock<Arc<Store>>; MemoryKind::COUNT],
}

impl OpenGpu {
    pub fn new(core: &Arc<Core>, vm: &Arc<Vm>, settings: GpuSettings) -> Result<Arc<Self>> {
        let GpuSettings { target, avoids_copy_engines } = settings;
        vm.announce_scratch_addresses()?;
        let materials = Materials {
            builtin: Builtin::load(vm, target, core)?,
            vm: Arc::clone(vm),
            queues: Arc::clone(&core.queues),
            signals: Arc::clone(&core.signals),
            silent_signals: Arc::clone(&core.silent_signals),
            tables: (0..vm.queue_limit()).map(|_| OnceLock::new()).collect(),
            needs_hostcall_buffers: false.into(),
        };
        let has_sdma = !avoids_copy_engines && kfd_sys::sdma::Traits::of(vm.gpu.gfx).is_usable;
        let (station, on_loss) = (Station::new(&core.scheduler, materials, has_sdma), Arc::default());
        core.gpus.lock().push((Arc::clone(vm), Arc::clone(&on_loss)));
        let (vm, core) = (Arc::clone(vm), Arc::clone(core));
        Ok(Arc::new(Self { vm, core, station, target, on_loss, heaps: Default::default() }))
    }

    /// The one heap for a kind of memory.
    #[inline]
    pub fn heap(&self, kind: MemoryKind) -> &Arc<Store> {
        self.heaps[kind.index()].get_or_init(|| Store::new(&self.vm, &self.core.scheduler, kind))
    }

    /// Gives idle queues and all that its heaps keep back to the driver.
    pub fn trim(&self) {
        self.vm.driver.supply.destroy_idle_queues();
        self.heaps.iter().filter_map(OnceLock::get).for_each(|heap| _ = heap.trim());
    }
}

/// Every public handle holds one. Whatever waits for the GPU in order to be released must not, so
/// that dropping the last handle of a system ends its connection.
pub(crate) struct Context {
    pub gpu: Arc<OpenGpu>,
    _connection: Arc<dyn Any + Send + Sync>,
}

impl Context {
    pub fn new(connection: Arc<dyn Any + Send + Sync>, gpu: &Arc<OpenGpu>) -> Arc<Self> {
        gpu.vm.openings.fetch_add(1, Ordering::AcqRel);
        Arc::new(Self { gpu: Arc::clone(gpu), _connection: connection })
    }
}

impl Deref for Context {
    type Target = OpenGpu;

    #[inline]
    fn deref(&self) -> &OpenGpu {
        &self.gpu
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.vm.openings.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.trim();
        }
    }
}

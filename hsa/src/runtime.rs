//! Starting and stopping, and the state that lies between.

use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use aqlrt::hsa::{Handlers, Signals};
use aqlrt::{Device, Error, System};

use crate::agent::{Agent, GpuAgent};
use crate::code::Code;
use crate::environment::Environment;
use crate::event::{Event, EventHandler};
use crate::ffi::Handle;
use crate::image::Images;
use crate::memory::Memory;
use crate::profiling::Profiling;
use crate::queue::AnyQueue;
use crate::status::{Result, Status, complain, guard, log};
use crate::sync::{Lazy, Mutex};
use crate::table::Table;
use crate::tools::Tools;

static STARTS: Mutex<i32> = Mutex::new(0);
static CURRENT: AtomicPtr<Runtime> = AtomicPtr::new(ptr::null_mut());

/// Making one reads the topology. A GPU is opened when something first needs it.
///
/// The fields are dropped in this order, so that queues stop before memory goes.
pub struct Runtime {
    pub queues: Table<AnyQueue>,
    pub tools: Tools,
    /// Held while a queue that callers share is looked for, made or ended.
    pub sharing_queues: Mutex<()>,
    /// CPUs, then GPUs.
    pub agents: Vec<Agent>,
    pub code: Code,
    pub images: Images,
    pub memory: Memory,
    pub signal_groups: Table<Vec<Handle>>,
    pub event_handlers: Mutex<Vec<EventHandler>>,
    pub profiling: Profiling,
    pub environment: Environment,
    handlers: Mutex<Option<Handlers>>,
    signals: Lazy<&'static Signals>,
}

impl Runtime {
    /// It lasts until the last `hsa_shut_down`, which HSA does not allow while other calls are under way.
    #[inline]
    pub fn current() -> Result<&'static Self> {
        // SAFETY: the pointer is null or from `hsa_init`, and is cleared before the runtime is dropped.
        unsafe { CURRENT.load(Ordering::Acquire).as_ref() }.ok_or(Status::NOT_INITIALIZED)
    }

    /// Runs `work` for one of the library's own threads, while nobody can stop the runtime.
    pub fn pinned<R>(work: impl FnOnce(&Self) -> R) -> Option<R> {
        let _starts = STARTS.lock();
        Self::current().ok().map(work)
    }

    fn new() -> Result<Self> {
        let environment = Environment::read();
        // A status cannot carry the cure, and only a machine without an AMD GPU needs none.
        let agents =
            System::current().and_then(|system| Agent::all(&system, &environment)).map_err(|error| {
                match error {
                    Error::NoDriver | Error::NoGpu => Status::from(error),
                    error => {
                        complain(error);
                        Status::OUT_OF_RESOURCES
                    }
                }
            })?;
        log(format_args!("the HSA library has started with {} agents", agents.len()));
        Ok(Self {
            queues: Table::new(Status::INVALID_QUEUE),
            tools: Tools::new(),
            sharing_queues: Mutex::default(),
            agents,
            code: Code::new(),
            images: Images::new(),
            memory: Memory::default(),
            signal_groups: Table::new(Status::INVALID_SIGNAL_GROUP),
            event_handlers: Mutex::default(),
            profiling: Profiling::default(),
            environment,
            handlers: Mutex::default(),
            signals: Lazy::default(),
        })
    }

    pub fn gpus(&self) -> impl Iterator<Item = &GpuAgent> {
        self.agents.iter().filter_map(|agent| agent.gpu.as_ref())
    }

    /// The driver takes even host memory only by way of a GPU. One that is open already is preferred.
    pub fn any_device(&self) -> Result<&Device> {
        let open = self.gpus().find_map(|gpu| gpu.open_device().filter(|device| device.status().is_ok()));
        let first = || self.gpus().next().ok_or_else(|| Status::from(Error::NoGpu))?.device();
        open.map_or_else(first, Ok)
    }

    #[inline]
    pub fn signals(&self) -> Result<&'static Signals> {
        self.signals.get(|| Ok(crate::signal::install(self.any_device()?.signals()?))).copied()
    }

    /// Gives `work` the thread that runs the program's handlers.
    pub fn with_handlers(&self, work: impl FnOnce(&Handlers) -> aqlrt::Result<()>) -> Result {
        let signals = self.signals()?;
        Ok(match &mut *self.handlers.lock() {
            Some(handlers) => work(handlers),
            none => work(none.insert(signals.handlers()?)),
        }?)
    }
}

export! {
    hsa_init() -> Status {
        guard("hsa_init", || {
            let mut starts = STARTS.lock();
            if *starts == 0 {
                CURRENT.store(Box::into_raw(Box::new(Runtime::new()?)), Ordering::Release);
                Runtime::current()?.tools.load();
            }
            *starts = starts.checked_add(1).ok_or(Status::REFCOUNT_OVERFLOW)?;
            Ok(())
        })
    }

    hsa_shut_down() -> Status {
        guard("hsa_shut_down", || {
            let handlers_of_last = {
                let starts = STARTS.lock();
                Runtime::current().ok().filter(|_| *starts == 1).map(Runtime::current_event_handlers)
            };
            Event::shutdown().announce(&handlers_of_last.unwrap_or_default());
            let mut starts = STARTS.lock();
            let runtime = Runtime::current()?;
            if *starts == 1 {
                runtime.tools.unload();
            }
            // A handler that is running may still make calls, and even add handlers.
            while let Some(handlers) = (*starts == 1).then(|| runtime.handlers.lock().take()).flatten() {
                drop((starts, handlers));
                starts = STARTS.lock();
            }
            Runtime::current()?;
            *starts -= 1;
            if *starts == 0 {
                // SAFETY: the pointer is from `hsa_init`, and no other call is under way.
                let runtime = unsafe { Box::from_raw(CURRENT.swap(ptr::null_mut(), Ordering::AcqRel)) };
                // The signals keep a GPU open for good, and with it whatever its heaps keep.
                let devices: Vec<_> = runtime.gpus().filter_map(GpuAgent::open_device).cloned().collect();
                drop(runtime);
                devices.iter().for_each(|device| _ = device.trim());
            }
            Ok(())
        })
    }
}

//! What the handles of one open GPU share.

use std::ops::Deref;
use std::sync::{Arc, Weak};

use crate::buffer::Pool;
use crate::driver::Kind;
use crate::queue::Client;
use crate::stream::{Compute, Lane, MakeEngine};
use crate::sync::{Mutex, lock};
use crate::system::{Connection, OpenGpu};
use crate::{QueueOptions, Result, Settings};

/// Every public handle holds one. Whatever waits for the GPU in order to be released must not, so
/// that dropping the last handle of a system ends its connection.
pub(crate) struct Context {
    pub device_memory: Pool,
    pub host_memory: Pool,
    pub avoids_copy_engines: bool,
    helpers: Mutex<Weak<Helpers>>,
    gpu: Arc<OpenGpu>,
    _connection: Arc<Connection>,
}

impl Context {
    pub fn new(connection: Arc<Connection>, gpu: Arc<OpenGpu>, settings: &Settings) -> Self {
        Self {
            device_memory: Pool::new(&gpu, Kind::Device, settings.guard_pages),
            host_memory: Pool::new(&gpu, Kind::SharedHost, settings.guard_pages),
            avoids_copy_engines: settings.avoid_copy_engines,
            helpers: Mutex::default(),
            gpu,
            _connection: connection,
        }
    }

    /// The runtime's own streams. They hold the context, so it is devices and modules that hold them.
    pub fn helpers(self: &Arc<Self>) -> Arc<Helpers> {
        let mut known = lock(&self.helpers);
        known.upgrade().unwrap_or_else(|| {
            let helpers =
                Helpers { context: Arc::clone(self), prompt: Mutex::default(), relay: Mutex::default() };
            let helpers = Arc::new(helpers);
            *known = Arc::downgrade(&helpers);
            helpers
        })
    }
}

impl Deref for Context {
    type Target = OpenGpu;

    #[inline]
    fn deref(&self) -> &OpenGpu {
        &self.gpu
    }
}

/// Two streams, each made on first use.
pub(crate) struct Helpers {
    pub context: Arc<Context>,
    prompt: Mutex<Option<Lane<Compute>>>,
    relay: Mutex<Option<Lane<Compute>>>,
}

impl Helpers {
    /// The stream for work that the host waits for. Nothing put on it may depend on unfinished work.
    pub fn prompt<R>(&self, work: impl FnOnce(&mut Lane<Compute>) -> Result<R>) -> Result<R> {
        self.with(&self.prompt, Compute::new, work)
    }

    /// The stream for work that this GPU must do after the user's, on behalf of another engine or GPU.
    pub fn relay<R>(&self, work: impl FnOnce(&mut Lane<Compute>) -> Result<R>) -> Result<R> {
        self.with(&self.relay, Compute::small, work)
    }

    /// Gives up the prompt stream if it is idle. A program that loads its code and then makes a stream thus needs
    /// one queue, and each pins tens of megabytes.
    pub fn give_up_prompt(&self) -> Option<Lane<Compute>> {
        self.prompt.try_lock().ok()?.take_if(|lane| lane.check().is_ok() && lane.timeline().is_idle())
    }

    fn with<R>(
        &self,
        place: &Mutex<Option<Lane<Compute>>>,
        make_engine: MakeEngine<Compute>,
        work: impl FnOnce(&mut Lane<Compute>) -> Result<R>,
    ) -> Result<R> {
        let mut place = lock(place);
        place.take_if(|lane| lane.check().is_err()).into_iter().for_each(Lane::dispose);
        match &mut *place {
            Some(lane) => work(lane),
            None => work(place.insert(Lane::new(&self.context, &QueueOptions::default(), make_engine)?)),
        }
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        [&self.prompt, &self.relay]
            .into_iter()
            .filter_map(|place| lock(place).take())
            .for_each(Lane::dispose);
    }
}

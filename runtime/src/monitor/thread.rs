//! The monitor thread's life.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use kfd_sys::ioctl::{WAIT_FOREVER, kfd_event_data};
use kfd_sys::{CallError, Errno};

use super::{Events, Monitor, SignalPool};
use crate::driver::Vm;
use crate::sync::lock;
use crate::{FaultKind, Result};

/// While someone waits for the end of a train of short kernels, each of them interrupts. After this many quick
/// interrupts that end no wait, the monitor pauses between looks, which delays a waiter by no more than the pause.
const STORM: u32 = 4;
const STORM_PAUSE: Duration = Duration::from_micros(100);

/// Dropping it stops the thread, destroys every queue and releases whatever waited for them.
pub(crate) struct MonitorThread {
    pub monitor: Arc<Monitor>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl MonitorThread {
    pub fn start(vm: &Arc<Vm>) -> Result<Self> {
        let events = Events::create(vm)?;
        let monitor = Arc::new(Monitor {
            driver: Arc::clone(&vm.driver),
            signals: Arc::new(SignalPool::new(events.signal)),
            events,
            sleepers: Default::default(),
            queues: Default::default(),
            timeline_count: 0.into(),
            gpus: Default::default(),
        });
        let stop = Arc::new(AtomicBool::new(false));
        let (own_monitor, own_stop) = (Arc::clone(&monitor), Arc::clone(&stop));
        let thread = spawn("aqlrt-monitor", move || own_monitor.run(&own_stop))?;
        Ok(Self { monitor, stop, thread: Some(thread) })
    }
}

pub(crate) fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    std::thread::Builder::new().name(name.into()).spawn(run).map_err(|error| {
        CallError { call: "pthread_create", errno: Errno::from_raw(error.raw_os_error().unwrap_or(0)) }.into()
    })
}

/// Waits for a thread, unless this is that thread: a waker or a sink may drop the last handle.
pub(crate) fn join(thread: Option<JoinHandle<()>>) {
    if let Some(thread) = thread.filter(|thread| thread.thread().id() != std::thread::current().id()) {
        _ = thread.join();
    }
}

impl Drop for MonitorThread {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Release);
        self.monitor.alert();
        join(self.thread.take());
        let queues = std::mem::take(&mut *lock(&self.monitor.queues));
        queues.iter().for_each(|queue| queue.destroy());
        self.monitor.sleepers.sweep();
    }
}

impl Monitor {
    fn run(&self, stop: &AtomicBool) {
        let (mut false_alarms, mut last_look) = (0u32, Instant::now());
        loop {
            self.serve_queues();
            let sweep = self.sleepers.sweep_for_monitor();
            if stop.load(Ordering::Acquire) {
                return;
            }
            let is_false_alarm = sweep.listening && !sweep.woke_any && last_look.elapsed() < STORM_PAUSE;
            false_alarms = if is_false_alarm { false_alarms.saturating_add(1) } else { 0 };
            if false_alarms >= STORM {
                std::thread::sleep(STORM_PAUSE);
            }
            last_look = Instant::now();
            match self.sleep(sweep.listening) {
                Ok(()) => {}
                Err(error) if error.errno == Errno::ENOMEM => std::thread::sleep(Duration::from_millis(1)),
                Err(error) => {
                    self.lose_all(&FaultKind::Driver(error));
                    return self.sleepers.sweep();
                }
            }
        }
    }

    /// Waits for any event, and deals with those that report the loss of a GPU.
    fn sleep(&self, listening: bool) -> Result<(), CallError> {
        let (Events { signal, service, page_fault, reset }, kfd) = (&self.events, &self.driver.kfd);
        let mut events = [page_fault.id(), reset.id(), service.id, signal.id]
            .map(|event_id| kfd_event_data { event_id, ..Default::default() });
        kfd.wait_any(&mut events[..3 + usize::from(listening)], WAIT_FOREVER)?;
        // The driver fills in only the events that fired, and no GPU has the id 0.
        let (fault, exception) = (events[0].memory_exception_data, events[1].hw_exception_data());
        if exception.gpu_id != 0 {
            let rearmed = reset.rearm(kfd);
            self.on_reset(&exception);
            rearmed?;
        }
        if fault.gpu_id != 0 {
            let rearmed = page_fault.rearm(kfd);
            self.on_page_fault(&fault);
            rearmed?;
        }
        Ok(())
    }
}

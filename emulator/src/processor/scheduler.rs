//! The GPU's threads. Each serves every queue and then runs a slice of some dispatch.
//!
//! With nothing to run, one thread goes on polling, ever more slowly, and the others sleep.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use kfd_sys::Errno;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::aql::AqlQueue;
use super::grid::Grid;
use super::sdma::SdmaQueue;
use super::{Context, Format, QueueSpec, Ring, Watch, take_doorbell};
use crate::Rule;
use crate::hardware::{Hardware, SILENT_DOORBELL, Stop, require};
use crate::sync::{Mutex, unpoisoned};

/// How long the poller spins after the last sign of life.
const SPIN: Duration = Duration::from_micros(100);
/// With kernels skipped somebody is timing the host, and the poller's sleep must not count as its cost.
const BENCHMARK_SPIN: Duration = Duration::from_millis(20);
const LONGEST_SLEEP: Duration = Duration::from_millis(4);
/// How often queues are checked for hangs.
const AUDIT_PERIOD: Duration = Duration::from_millis(50);

pub(crate) struct Scheduler(Arc<Shared>);

struct Shared {
    hardware: Arc<Hardware>,
    max_threads: Option<usize>,
    state: Mutex<State>,
    poller: Condvar,
    helpers: Condvar,
    nudged: AtomicBool,
}

struct State {
    queues: BTreeMap<u32, Queue>,
    /// The queue whose turn it was last.
    turn: u32,
    threads: Vec<JoinHandle<()>>,
    max_threads: usize,
    poller_sleeps: bool,
    resting_helpers: usize,
    last_work: Instant,
    last_audit: Instant,
    shutting_down: bool,
}

type Guard<'a> = MutexGuard<'a, State>;

struct Queue {
    spec: QueueSpec,
    engine: Engine,
    has_been_active: bool,
    watch: Watch,
}

enum Engine {
    Aql(Box<AqlQueue>),
    Sdma(SdmaQueue),
}

impl Scheduler {
    pub fn new(hardware: Arc<Hardware>, max_threads: Option<usize>) -> Self {
        let state = State {
            queues: BTreeMap::new(),
            turn: 0,
            threads: Vec::new(),
            max_threads: 1,
            poller_sleeps: false,
            resting_helpers: 0,
            last_work: Instant::now(),
            last_audit: Instant::now(),
            shutting_down: false,
        };
        Self(Arc::new(Shared {
            hardware,
            max_threads,
            state: Mutex::new(state),
            poller: Condvar::new(),
            helpers: Condvar::new(),
            nudged: AtomicBool::new(false),
        }))
    }

    pub fn add(&self, spec: QueueSpec) -> Result<(), Errno> {
        let mut state = self.0.state.lock();
        if state.threads.is_empty() {
            let cores = || thread::available_parallelism().map_or(1, usize::from);
            state.max_threads = self.0.max_threads.unwrap_or_else(cores);
            self.0.spawn(&mut state).or(Err(Errno::ENOMEM))?;
        }
        let engine = match spec.format {
            Format::Aql => Engine::Aql(Box::default()),
            Format::Sdma => Engine::Sdma(SdmaQueue::default()),
        };
        let mut queue = Queue { spec, engine, has_been_active: spec.ring.active, watch: Watch::default() };
        queue.serve(&self.0.hardware, Queue::start);
        state.queues.insert(spec.id, queue);
        state.last_work = Instant::now();
        self.look_again();
        Ok(())
    }

    /// Takes the queue off the hardware and puts it back, as every update does.
    pub fn update(&self, id: u32, ring: Ring) {
        let mut state = self.0.state.lock();
        let Some(queue) = state.queues.get_mut(&id) else { return };
        queue.spec.ring = ring;
        queue.has_been_active |= ring.active;
        if let Engine::Aql(aql) = &mut queue.engine {
            aql.remap(ring.active);
        }
        queue.serve(&self.0.hardware, Queue::write_back);
        self.wait_for_slices(queue.spec.gpu);
        self.look_again();
    }

    /// When this returns, nothing of the queue runs any more.
    pub fn remove(&self, id: u32) {
        let mut state = self.0.state.lock();
        let Some(mut queue) = state.queues.remove(&id) else { return };
        if let Engine::Aql(aql) = &mut queue.engine {
            aql.remap(false);
        }
        take_doorbell(&self.0.hardware.devices[queue.spec.gpu], queue.spec.doorbell);
        self.wait_for_slices(queue.spec.gpu);
    }

    /// A slice holds the page table's read lock from start to end.
    fn wait_for_slices(&self, gpu: usize) {
        drop(self.0.hardware.devices[gpu].pages.write());
    }

    /// Ends the poller's sleep, since a process that calls the driver may have rung a doorbell.
    pub fn look_again(&self) {
        self.0.nudged.store(true, Ordering::Release);
        self.0.poller.notify_one();
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        let threads = {
            let mut state = self.0.state.lock();
            state.shutting_down = true;
            std::mem::take(&mut state.threads)
        };
        self.0.poller.notify_all();
        self.0.helpers.notify_all();
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}

impl Shared {
    fn spawn(self: &Arc<Self>, state: &mut State) -> std::io::Result<()> {
        let (shared, is_poller) = (Arc::clone(self), state.threads.is_empty());
        let work = move || {
            if shared.hardware.skips_kernels {
                leave_the_process_its_cores();
            }
            // A bug in the emulator must not leave the process waiting.
            if catch_unwind(AssertUnwindSafe(|| shared.work(is_poller))).is_err() {
                for device in &shared.hardware.devices {
                    shared
                        .hardware
                        .stop(device, Stop::Violation(Rule::NotEmulated, "the emulator panicked".into()));
                }
            }
        };
        state.threads.push(thread::Builder::new().name("aqlrt-gpu".into()).spawn(work)?);
        Ok(())
    }

    fn work(self: &Arc<Self>, is_poller: bool) {
        let mut spare_workgroups = Vec::new();
        let mut state = self.state.lock();
        while !state.shutting_down {
            let progressed = state.poll(&self.hardware);
            state = match state.next_grid(&self.hardware) {
                Some(grid) => {
                    // Most launches end within their first turn, sooner than another thread could wake.
                    let first_turn = grid.take_turn();
                    if !first_turn {
                        self.recruit(&mut state);
                    }
                    self.after_work(state, || {
                        grid.run_slice(&self.hardware, first_turn, &mut spare_workgroups)
                    })
                }
                None if progressed => self.after_work(state, || self.let_a_caller_in()),
                None if is_poller => self.back_off(state),
                None => self.rest(state),
            };
        }
    }

    /// Runs `work` with the state unlocked.
    fn after_work<'a>(&'a self, state: Guard<'a>, work: impl FnOnce()) -> Guard<'a> {
        drop(state);
        work();
        let mut state = self.state.lock();
        state.last_work = Instant::now();
        state
    }

    /// The lock is not fair, and a call that has just been made may be waiting for it.
    fn let_a_caller_in(&self) {
        if self.nudged.swap(false, Ordering::AcqRel) {
            thread::yield_now();
        }
    }

    /// Gets one more thread to look for work.
    fn recruit(self: &Arc<Self>, state: &mut State) {
        if state.poller_sleeps {
            self.poller.notify_one();
        } else if state.resting_helpers > 0 {
            self.helpers.notify_one();
        } else if state.threads.len() < state.max_threads {
            // Without the thread the work only takes longer.
            let _ = self.spawn(state);
        }
    }

    /// A helper leaves the watch to the poller, which may have slept through the latest work.
    fn rest<'a>(&self, mut state: Guard<'a>) -> Guard<'a> {
        self.poller.notify_one();
        state.resting_helpers += 1;
        let mut state = unpoisoned(self.helpers.wait(state));
        state.resting_helpers -= 1;
        state
    }

    fn back_off<'a>(&'a self, mut state: Guard<'a>) -> Guard<'a> {
        if self.nudged.swap(false, Ordering::AcqRel) {
            // This gives a few short sleeps and no spin, since the caller may be about to sleep for long.
            state.last_work = state.last_work.max(Instant::now() - SPIN);
            return state;
        }
        let idle = state.last_work.elapsed();
        let spin = if self.hardware.skips_kernels { BENCHMARK_SPIN } else { SPIN };
        if idle < spin && !state.queues.is_empty() {
            drop(state);
            thread::yield_now();
            return self.state.lock();
        }
        state.poller_sleeps = true;
        let mut state = if state.queues.is_empty() {
            unpoisoned(self.poller.wait(state))
        } else {
            unpoisoned(self.poller.wait_timeout(state, (idle / 2).min(LONGEST_SLEEP))).0
        };
        state.poller_sleeps = false;
        state
    }
}

/// Moves this thread to the cores that a pinned benchmark does not use, if there are any. On a shared core, a
/// runtime that spins would wait a whole time slice for each packet.
fn leave_the_process_its_cores() {
    if let Ok(taken) = sched_getaffinity(None) {
        let mut others = CpuSet::new();
        (0..CpuSet::MAX_CPU).filter(|&core| !taken.is_set(core)).for_each(|core| others.set(core));
        let _ = sched_setaffinity(None, &others);
    }
}

impl State {
    /// Serves every queue, and says whether any moved.
    fn poll(&mut self, hardware: &Hardware) -> bool {
        let mut progressed = false;
        for queue in self.queues.values_mut().filter(|queue| queue.spec.ring.active) {
            progressed |= queue.serve(hardware, Queue::poll);
        }
        if self.last_audit.elapsed() > AUDIT_PERIOD {
            self.last_audit = Instant::now();
            self.queues.values_mut().for_each(|queue| queue.serve(hardware, Queue::audit));
            self.find_stray_doorbells(hardware);
        }
        progressed
    }

    fn find_stray_doorbells(&self, hardware: &Hardware) {
        for device in &hardware.devices {
            let registers = device.existing_doorbells().map_or(&[][..], |block| block.words());
            let is_stray = |doorbell: &usize| {
                let owns = |queue: &Queue| {
                    (queue.spec.gpu, queue.spec.doorbell as usize) == (device.index, *doorbell)
                };
                registers[*doorbell].load(Ordering::Relaxed) != SILENT_DOORBELL
                    && !self.queues.values().any(owns)
            };
            if let Some(doorbell) = (0..registers.len()).find(is_stray) {
                let detail =
                    format!("the doorbell at byte {:#x} of the block belongs to no queue", doorbell * 8);
                hardware.stop(device, Stop::Violation(Rule::StrayDoorbell, detail));
            }
        }
    }

    /// The dispatch to run next. Queues take turns.
    fn next_grid(&mut self, hardware: &Hardware) -> Option<Arc<Grid>> {
        let later = self.queues.range((Bound::Excluded(self.turn), Bound::Unbounded));
        let (id, grid) =
            later.chain(self.queues.range(..=self.turn)).find_map(|(&id, queue)| match &queue.engine {
                Engine::Aql(aql) if !hardware.devices[queue.spec.gpu].is_stopped() => {
                    Some((id, aql.next_grid()?))
                }
                _ => None,
            })?;
        self.turn = id;
        Some(grid)
    }
}

impl Queue {
    /// Runs `step` unless the GPU has stopped, and stops the GPU if it fails.
    fn serve<T: Default>(
        &mut self,
        hardware: &Hardware,
        step: fn(&mut Self, Context<'_>) -> Result<T, Stop>,
    ) -> T {
        let (spec, device) = (self.spec, &hardware.devices[self.spec.gpu]);
        if device.is_stopped() {
            return T::default();
        }
        let pages = device.pages.read();
        step(self, Context { hardware, device, pages: &pages, queue: &spec }).unwrap_or_else(|cause| {
            hardware.stop(device, cause);
            T::default()
        })
    }

    fn start(&mut self, context: Context<'_>) -> Result<(), Stop> {
        match &mut self.engine {
            Engine::Aql(aql) => aql.start(context),
            Engine::Sdma(sdma) => sdma.start(context),
        }
    }

    fn poll(&mut self, context: Context<'_>) -> Result<bool, Stop> {
        match &mut self.engine {
            Engine::Aql(aql) => aql.poll(context),
            Engine::Sdma(sdma) => sdma.poll(context),
        }
    }

    fn write_back(&mut self, context: Context<'_>) -> Result<(), Stop> {
        match &self.engine {
            Engine::Aql(aql) => aql.write_back(context),
            Engine::Sdma(_) => Ok(()),
        }
    }

    /// Looks for what would hang forever.
    fn audit(&mut self, context: Context<'_>) -> Result<(), Stop> {
        let never_runs = !self.has_been_active && context.pages.load(self.spec.write_pointer)? != 0;
        require!(
            !self.watch.has_expired(context, never_runs, 0),
            SilentHang,
            "queue {} has work, and was made with a percentage of 0",
            self.spec.id
        );
        match &mut self.engine {
            _ if !self.spec.ring.active => Ok(()),
            Engine::Aql(aql) => aql.audit(context),
            Engine::Sdma(sdma) => sdma.audit(context),
        }
    }
}

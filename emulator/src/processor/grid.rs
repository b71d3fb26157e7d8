//! A running dispatch, whose workgroups threads take and run in slices.

use crate::check::Reachable;
use crate::memory::Fault;
use kfd_sys::PAGE_SIZE;
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use aqlrt_check::{Dispatched, Finding, GroupChecker, GroupState, Work};
use aqlrt_shader::{Error, Inspector, Launch, Progress, Workgroup};
use kfd_sys::ioctl::EC_QUEUE_WAVE_ABORT;

use super::bus::QueueBus;
use super::packet::Packet;
use super::scratch::ScratchRing;
use super::{Context, QueueSpec};
use crate::hardware::{Hardware, Stop, require};
use crate::sync::Mutex;

/// The wave-instructions of a slice, after which the page table is unlocked and other queues have a turn.
const SLICE: u64 = 50_000;
const FIRST_SLICE: u64 = 4_000;
/// What starting a workgroup counts as, so that a slice of empty workgroups ends too.
const START_COST: u64 = 20;
/// After so many pauses in a row another workgroup is started, in case the paused ones wait for it.
const PAUSES_BEFORE_NEW_GROUP: u32 = 4;
/// Bounds the memory that paused workgroups take.
const MAX_RESIDENT_GROUPS: u32 = 1024;
/// How often each workgroup of a cooperative launch may sleep in turn while others have no room to start.
const ROUNDS_OF_SLEEP: u32 = 200;
/// The most workgroups that a thread claims at once. Neighbours mostly use the same pages, which threads share badly.
const MAX_CLAIM: u64 = 32;
/// How long a thread rests when all the waves that it ran are asleep.
const REST: Duration = Duration::from_micros(50);

pub(super) struct Grid {
    launch: Launch,
    queue: QueueSpec,
    /// The index of its packet.
    packet: u64,
    scratch: Option<Arc<ScratchRing>>,
    /// What the checker knows it as.
    pub work: Option<Arc<Work>>,
    groups: u64,
    max_resident: u32,
    /// Whether its workgroups may wait for each other, and so all start at once.
    is_cooperative: bool,
    refused_pages: Mutex<BTreeSet<u64>>,
    pool: Mutex<Pool>,
    turns: AtomicU64,
    active: AtomicBool,
    has_paused: AtomicBool,
    /// Whether an interrupt of some wave has reached the process.
    was_heard: AtomicBool,
}

#[derive(Default)]
struct Pool {
    started: u64,
    /// Workgroups that have been claimed and are not known to have finished.
    resident: u32,
    /// Those of them that have halted for good.
    halted: u32,
    paused: VecDeque<Box<Resident>>,
    /// The numbers of those that were claimed and then given back.
    unbegun: VecDeque<Range<u64>>,
    pauses_in_a_row: u32,
    /// How many workgroups in a row have done nothing but sleep.
    sleeps_in_a_row: u32,
}

/// Workgroups in a row, which one thread runs without the pool's lock.
#[derive(Default)]
struct Claim {
    unbegun: Range<u64>,
    finished: u32,
    instructions: u64,
}

#[derive(Default)]
pub(super) struct Resident {
    workgroup: Workgroup,
    checks: GroupState,
    scratch_slot: u32,
}

/// Finished workgroups, which a thread keeps for their allocations.
pub(super) type Spares = Vec<Box<Resident>>;

impl Grid {
    /// The GPU has `room` for so many of its workgroups at a time.
    pub fn new(
        context: Context<'_>,
        packet: &Packet,
        launch: Launch,
        scratch: Option<Arc<ScratchRing>>,
        room: u32,
    ) -> Self {
        let is_cooperative = context.device.wave_sync.lock().queue == Some(context.queue.id);
        let work = context.hardware.checks.full().map(|checker| {
            let dispatch = Dispatched {
                launch: &launch,
                kernel_object: packet.as_dispatch().kernel_object,
                is_cooperative,
            };
            checker.begin(context.queue.key(), packet.index, packet.header.barrier, Some(dispatch))
        });
        Self {
            groups: launch
                .group_counts()
                .into_iter()
                .fold(1, |product, count| product.saturating_mul(count.into())),
            max_resident: room.clamp(1, if is_cooperative { u32::MAX } else { MAX_RESIDENT_GROUPS }),
            is_cooperative,
            refused_pages: Mutex::default(),
            launch,
            queue: *context.queue,
            packet: packet.index,
            scratch,
            work,
            pool: Mutex::default(),
            turns: AtomicU64::new(0),
            active: AtomicBool::new(true),
            has_paused: AtomicBool::new(false),
            was_heard: AtomicBool::new(false),
        }
    }

    pub fn uses_scratch(&self) -> bool {
        self.scratch.is_some()
    }

    pub fn set_active(&self, active: bool) {
        self.active.store(active, Ordering::Release);
    }

    pub fn turns(&self) -> u64 {
        self.turns.load(Ordering::Relaxed)
    }

    /// Counts a turn, and says whether it is the first.
    pub fn take_turn(&self) -> bool {
        self.turns.fetch_add(1, Ordering::Relaxed) == 0
    }

    pub fn is_finished(&self) -> bool {
        let pool = self.pool.lock();
        pool.started == self.groups && pool.resident == 0
    }

    /// Whether the dispatch is not stuck behind halted waves.
    pub fn is_live(&self) -> bool {
        let has_running_groups = {
            let pool = self.pool.lock();
            pool.resident > pool.halted
        };
        has_running_groups || self.has_work() || self.is_finished()
    }

    /// Whether a thread would find a workgroup to run.
    pub fn has_work(&self) -> bool {
        let pool = self.pool.lock();
        let has_scratch =
            || self.scratch.as_ref().is_none_or(|ring| ring.has_room(self.launch.waves_per_group()));
        self.active.load(Ordering::Acquire)
            && (!pool.paused.is_empty()
                || !pool.unbegun.is_empty()
                || (self.can_start(&pool) && has_scratch()))
    }

    fn can_start(&self, pool: &Pool) -> bool {
        pool.started < self.groups && pool.resident < self.max_resident
    }

    /// How many new workgroups a thread claims if it has time for `wanted`. It leaves most of them to the others.
    fn claim_size(&self, pool: &Pool, wanted: u64) -> u64 {
        let is_plain =
            self.scratch.is_none() && self.work.is_none() && !self.is_cooperative && pool.paused.is_empty();
        let room = (self.groups - pool.started).min((self.max_resident - pool.resident).into());
        if is_plain { wanted.min(room / 4).clamp(1, MAX_CLAIM) } else { 1 }
    }

    fn next_workgroup(&self, claim: &mut Claim, wanted: u64, spare: &mut Spares) -> Option<Box<Resident>> {
        let mut scratch_slot = 0;
        if claim.unbegun.is_empty() {
            let mut pool = self.pool.lock();
            let wants_new = self.is_cooperative
                || pool.paused.is_empty()
                || pool.pauses_in_a_row >= PAUSES_BEFORE_NEW_GROUP;
            let take_scratch =
                || self.scratch.as_ref().map_or(Some(0), |ring| ring.take(self.launch.waves_per_group()));
            if let Some(numbers) = pool.unbegun.pop_front() {
                claim.unbegun = numbers;
            } else if let Some(slot) = (wants_new && self.can_start(&pool)).then(take_scratch).flatten() {
                let count = self.claim_size(&pool, wanted);
                (claim.unbegun, scratch_slot) = (pool.started..pool.started + count, slot);
                (pool.started, pool.resident) = (claim.unbegun.end, pool.resident + count as u32);
                (pool.pauses_in_a_row, pool.sleeps_in_a_row) = (0, 0);
            } else {
                return pool.paused.pop_front();
            }
        }
        let number = claim.unbegun.next()?;
        let [columns, rows, _] = self.launch.group_counts().map(u64::from);
        let id = [number % columns, number / columns % rows, number / columns / rows].map(|id| id as u32);
        let mut resident = spare.pop().unwrap_or_default();
        resident.workgroup.start(&self.launch, id, scratch_slot);
        resident.scratch_slot = scratch_slot;
        self.work.iter().for_each(|work| resident.checks.start(work, number));
        Some(resident)
    }

    /// Tells the pool what has become of a claim, but for the workgroup that ran last.
    fn settle(&self, context: Context<'_>, Claim { unbegun, finished, instructions }: Claim) {
        context.hardware.report.count(|counters| counters.wave_instructions += instructions);
        if finished != 0 || !unbegun.is_empty() {
            let mut pool = self.pool.lock();
            pool.resident -= finished;
            pool.unbegun.extend(Some(unbegun).filter(|numbers| !numbers.is_empty()));
        }
    }

    /// Runs workgroups for a short while.
    pub fn run_slice(&self, hardware: &Hardware, is_first: bool, spare: &mut Spares) {
        let device = &hardware.devices[self.queue.gpu];
        let pages = device.pages.read();
        let context = Context { hardware, device, pages: &pages, queue: &self.queue };
        let outcome = self.run_workgroups(context, if is_first { FIRST_SLICE } else { SLICE }, spare);
        drop(pages);
        match outcome {
            Ok(Slice::Busy) => {}
            Ok(Slice::Faulted(fault)) => {
                if !hardware.serve_fault(device, fault) {
                    self.refused_pages.lock().insert(fault.address / PAGE_SIZE);
                }
            }
            Ok(Slice::Asleep) => std::thread::sleep(REST),
            Err(cause) => hardware.stop(device, cause),
        }
    }

    fn run_workgroups(&self, context: Context<'_>, budget: u64, spare: &mut Spares) -> Result<Slice, Stop> {
        let mut bus = QueueBus::new(context, self.packet, Some(&self.launch));
        bus.refused_pages = context.hardware.retries_faults().then_some(&self.refused_pages);
        let checks = &context.hardware.checks;
        let (reachable, mut spent) = (Reachable(context.pages, context.hardware), 0);
        let goes_on =
            |spent| spent < budget && self.active.load(Ordering::Acquire) && !context.device.is_stopped();
        let (mut claim, mut cost) = (Claim::default(), budget);
        while !claim.unbegun.is_empty() || goes_on(spent) {
            let wanted = budget.saturating_sub(spent) / cost;
            let Some(mut resident) = self.next_workgroup(&mut claim, wanted, spare) else { break };
            let before = resident.workgroup.instructions();
            let Resident { workgroup, checks: state, .. } = &mut *resident;
            let mut checker = self
                .work
                .as_ref()
                .map(|work| GroupChecker::new(&checks.checker, (work, &self.launch), &reachable, state));
            let inspector = checker.as_mut().map(|checker| checker as &mut dyn Inspector);
            let progress = workgroup.run_with(&self.launch, &bus, &context.device.code, budget, inspector);
            drop(checker);
            let instructions = resident.workgroup.instructions() - before;
            cost = instructions + START_COST;
            (spent, claim.instructions) = (spent + cost, claim.instructions + instructions);
            if matches!(progress, Ok(Progress::Finished)) && !claim.unbegun.is_empty() && goes_on(spent) {
                claim.finished += 1;
                spare.push(resident);
                continue;
            }
            // No other thread learns that a workgroup has ended until its claim is settled.
            bus.publish();
            self.settle(context, std::mem::take(&mut claim));
            let progress = match progress {
                Ok(progress) => progress,
                Err(_) if let Some(fault) = bus.retried.take() => {
                    self.pool.lock().paused.push_front(resident);
                    return Ok(Slice::Faulted(fault));
                }
                Err(error) => {
                    return self.fail(context, &bus, &resident.workgroup, error).map(|()| Slice::Busy);
                }
            };
            let was_heard =
                self.was_heard.fetch_or(bus.was_heard.get(), Ordering::AcqRel) || bus.was_heard.get();
            match progress {
                Progress::Finished => {
                    self.scratch.iter().for_each(|ring| ring.give_back(resident.scratch_slot));
                    spare.push(resident);
                    spare.truncate(2);
                    let mut pool = self.pool.lock();
                    if (pool.started, pool.resident) == (self.groups, 1) {
                        let findings = self.conclude(context);
                        if checks.stops && !findings.is_empty() {
                            drop(pool);
                            return self.abort(context, &findings).map(|()| Slice::Busy);
                        }
                    }
                    (pool.resident, pool.pauses_in_a_row) = (pool.resident - 1, 0);
                    pool.sleeps_in_a_row = 0;
                }
                Progress::Paused => {
                    if let Some(site) = resident.workgroup.whereabouts() {
                        self.has_paused.store(true, Ordering::Relaxed);
                        checks.note_running(self.queue.key(), &self.launch, site);
                    }
                    let mut pool = self.pool.lock();
                    pool.paused.push_back(resident);
                    pool.pauses_in_a_row = pool.pauses_in_a_row.saturating_add(1);
                    pool.sleeps_in_a_row =
                        if instructions < budget / 2 { pool.sleeps_in_a_row.saturating_add(1) } else { 0 };
                    if self.is_cooperative {
                        self.check_room(&pool)?;
                        // Those that the sleepers wait for may be further down the line.
                        if pool.sleeps_in_a_row <= pool.resident {
                            continue;
                        }
                    }
                    return Ok(if spent < budget / 2 { Slice::Asleep } else { Slice::Busy });
                }
                // It stays resident, so the dispatch never completes.
                Progress::Halted => {
                    self.pool.lock().halted += 1;
                    self.conclude(context);
                    require!(
                        was_heard,
                        SilentHang,
                        "a wave of queue {} halted, and no exception reached the process; that takes RUNTIME_ENABLE, \
                     an error word in the save area's header and a trap handler that interrupts",
                        self.queue.id
                    );
                }
            }
        }
        Ok(Slice::Busy)
    }

    /// A workgroup starts whenever it can, so if all sleep for long while one has not, they are waiting for it.
    fn check_room(&self, pool: &Pool) -> Result<(), Stop> {
        require!(
            pool.started == self.groups || pool.sleeps_in_a_row / ROUNDS_OF_SLEEP < pool.resident,
            GridNotResident,
            "a cooperative launch has {} workgroups, and the {} that the GPU's registers, LDS and scratch have room for \
             wait for the others",
            self.groups,
            pool.resident
        );
        Ok(())
    }

    /// Gives what the checker has found, now that the dispatch is over.
    fn conclude(&self, context: Context<'_>) -> Vec<Finding> {
        let checks = &context.hardware.checks;
        if self.has_paused.load(Ordering::Relaxed) {
            checks.forget_running(self.queue.key());
        }
        self.work.iter().flat_map(|work| checks.checker.conclude(work)).collect()
    }

    /// Ends the queue as a wave's abort does. The caller's workgroup stays resident, so the dispatch never completes.
    fn abort(&self, context: Context<'_>, findings: &[Finding]) -> Result<(), Stop> {
        context.hardware.checks.note_findings(self.queue.key(), findings);
        self.pool.lock().halted += 1;
        self.set_active(false);
        if context.send_exception(1 << (EC_QUEUE_WAVE_ABORT - 1)) { Ok(()) } else { Err(Stop::Finding) }
    }

    /// Tells of a workgroup's failure, and of where it happened.
    #[cold]
    fn fail(
        &self,
        context: Context<'_>,
        bus: &QueueBus<'_>,
        workgroup: &Workgroup,
        error: Error,
    ) -> Result<(), Stop> {
        let (checks, stray_store) = (&context.hardware.checks, bus.stray_store.take());
        let address = if let Error::PageFault { address, .. } = error { Some(address) } else { stray_store };
        let site = workgroup.culprit(address);
        let mut findings = self.conclude(context);
        if let Some((site, address)) = site.zip(stray_store) {
            let store = (site, workgroup.culprit_pieces());
            findings = checks.checker.refuse_store(context.pages, &self.launch, store, address);
        }
        if matches!(error, Error::Vetoed { .. }) && !bus.has_veto() {
            return self.abort(context, &findings);
        }
        if checks.stops && !findings.is_empty() {
            checks.note_findings(self.queue.key(), &findings);
        }
        site.inspect(|&site| checks.note_stop(self.queue.key(), &self.launch, site));
        Err(match (bus.explain(error), site) {
            (Stop::Violation(rule, detail), Some(site)) => {
                Stop::Violation(rule, format!("{detail}, {}", checks.checker.position(&self.launch, site)))
            }
            (cause, _) => cause,
        })
    }
}

enum Slice {
    Busy,
    Asleep,
    /// A workgroup waits for the driver to serve this.
    Faulted(Fault),
}

//! Judges the instructions of one workgroup.

use std::sync::atomic::Ordering;
use std::sync::{Arc, MutexGuard};

use aqlrt_shader::{
    Inspector, Launch, MemoryUse, Misuse, Origin, Piece, Site, Space, SyncStep, Turn, Verb, Veto,
};

use crate::blocks::Open;
use crate::finding::bytes;
use crate::global::GlobalShadow;
use crate::local::{LdsConflict, LdsShadow, ScratchShadow};
use crate::lock;
use crate::report::{Mistake, Party};
use crate::stall::Stall;
use crate::work::{Knowledge, Moment, Usage, Work};
use crate::{Allocation, Checker, FindingKind, Memory, MemoryKind};

/// The bit of `COMPUTE_PGM_RSRC1` that lets a workgroup's waves run on two compute units.
const WGP_MODE: u32 = 1 << 29;
/// LDS reads as zero outside its bounds, and Tensile's kernels clear their accumulators by loading from here.
const TENSILE_ZERO: u64 = 0xF0_0000;

/// What is known of a workgroup between its slices. Reusing one saves its allocations.
#[derive(Default)]
pub struct GroupState {
    work: Option<Arc<Work>>,
    /// Its number in the grid.
    pub(crate) number: u32,
    pub(crate) waves: Vec<WaveState>,
    /// As [`Judge::waited_stores`](crate::race::Judge::waited_stores).
    pub(crate) waited_stores: Vec<(u32, u32)>,
    /// What its waves have brought to barriers, at each of the two strengths.
    shared: [Knowledge; 2],
    lds: LdsShadow,
    pub(crate) stall: Stall,
    /// Addresses that were admitted, the latest first, and the version of the blocks at that time.
    pub(crate) open: ([Open; 4], u64),
}

#[derive(Clone, Default)]
pub(crate) struct WaveState {
    pub arrivals: u32,
    pub departures: u32,
    pub accesses: u32,
    /// Whether it waits for other workgroups, however long they take.
    awaits_grid: bool,
    /// At how many barriers it had arrived when it last emptied its caches.
    invalidated_after: Option<u32>,
    /// What it has acquired for any access, and what only for those that pass its caches by.
    pub knowledge: [Knowledge; 2],
    scratch: ScratchShadow,
}

impl GroupState {
    /// Makes it that of a workgroup of a dispatch, which is about to start.
    pub fn start(&mut self, work: &Arc<Work>, number: u64) {
        let Some(kernel) = &work.kernel else { return };
        let is_new_kernel = self.work.replace(Arc::clone(work)).is_none_or(|last| !Arc::ptr_eq(&last, work));
        self.waves.resize_with(kernel.launch.waves_per_group() as usize, WaveState::default);
        for wave in &mut self.waves {
            wave.scratch.start();
            *wave = WaveState { scratch: std::mem::take(&mut wave.scratch), ..WaveState::default() };
        }
        let dispatch = kernel.launch.dispatch();
        let spans_units = dispatch.gfx_target_version >= 100_000 && dispatch.program.rsrc1 & WGP_MODE != 0;
        self.waited_stores.clear();
        self.waited_stores.resize(if spans_units { self.waves.len() } else { 0 }, (0, 0));
        self.lds.start(dispatch.lds_bytes, self.waves.len(), is_new_kernel);
        (self.number, self.shared, self.stall) = (number as u32, Default::default(), Stall::default());
        if is_new_kernel {
            self.open = Default::default();
        }
    }
}

impl std::fmt::Debug for GroupState {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("GroupState").field(&self.number).finish()
    }
}

/// The inspector of a workgroup, for one slice.
pub struct GroupChecker<'a> {
    pub(crate) checker: &'a Checker,
    pub(crate) work: &'a Arc<Work>,
    pub(crate) launch: &'a Launch,
    pub(crate) memory: &'a dyn Memory,
    pub(crate) state: &'a mut GroupState,
    /// From the start of an access to global memory until its end, so that it happens in the order in which it is judged.
    pub(crate) global: Option<MutexGuard<'a, GlobalShadow>>,
}

impl std::fmt::Debug for GroupChecker<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("GroupChecker").field(self.work).field(self.state).finish()
    }
}

impl From<Space> for MemoryKind {
    fn from(space: Space) -> Self {
        match space {
            Space::Global => Self::Global,
            Space::Lds => Self::Lds,
            Space::Scratch => Self::Scratch,
        }
    }
}

/// The first address and the size of all that a piece's lane touches in a row with it.
pub(crate) fn whole_of(pieces: &[Piece], piece: &Piece) -> (u64, u64) {
    let own = pieces.chunk_by(|one, next| {
        one.lane == next.lane && one.address.wrapping_add(one.bytes.into()) == next.address
    });
    let mut runs =
        own.filter(|run| run.iter().any(|each| (each.lane, each.address) == (piece.lane, piece.address)));
    runs.next().map_or((piece.address, piece.bytes.into()), |run| {
        (run[0].address, run.iter().map(|each| u64::from(each.bytes)).sum())
    })
}

impl<'a> GroupChecker<'a> {
    /// `state` has been started for a workgroup of `work`, which is `launch`.
    pub fn new(
        checker: &'a Checker,
        (work, launch): (&'a Arc<Work>, &'a Launch),
        memory: &'a dyn Memory,
        state: &'a mut GroupState,
    ) -> Self {
        if !state.stall.is_spinning() {
            checker.progress.fetch_add(1, Ordering::Relaxed);
        }
        Self { checker, work, launch, memory, state, global: None }
    }

    pub(crate) fn party(&self, site: Site, action: &'static str) -> Party<'a> {
        Party { work: self.work, site: Some(site), action }
    }

    /// Reports the first piece that lies outside a segment of so many bytes.
    fn check_segment(&self, access: &MemoryUse<'_>, space: Space, limit: u64) {
        let is_outside =
            |piece: &&Piece| piece.space == space && piece.address.saturating_add(piece.bytes.into()) > limit;
        let Some(piece) = access.pieces.iter().find(is_outside) else { return };
        if (space, access.verb, piece.address) == (Space::Lds, Verb::Load, TENSILE_ZERO) {
            return;
        }
        let culprit = self.party(
            Site { lane: piece.lane, ..access.site },
            Usage::of(access.verb, access.coherence, true).action(),
        );
        self.checker.note(
            Mistake { kind: FindingKind::OutOfBounds, memory: Some(space.into()), culprit, other: None },
            || {
                let (offset, count) = whole_of(access.pieces, piece);
                let (segment, name) = (
                    Allocation::seen_from(0..limit, offset, count),
                    if space == Space::Lds { "workgroup's LDS" } else { "work-item's scratch" },
                );
                let access =
                    format!("the {} of {} at offset {}", culprit.action, bytes(count), offset as i64);
                (format!("{access} {} the {name}, of {}", segment.relation(), bytes(limit)), Some(segment))
            },
        );
    }

    fn access_lds(&mut self, access: &mut MemoryUse<'_>) {
        let (limit, barriers) = (
            self.launch.dispatch().lds_bytes.into(),
            self.state.waves[usize::from(access.site.wave)].departures,
        );
        self.check_segment(access, Space::Lds, limit);
        let Some(LdsConflict { earlier, action, piece, is_unlanded }) =
            self.state.lds.access(access, limit, barriers)
        else {
            return;
        };
        let culprit = self.party(
            Site { lane: piece.lane, ..access.site },
            Usage::of(access.verb, access.coherence, true).action(),
        );
        let kind = if is_unlanded { FindingKind::MissingWait } else { FindingKind::Race };
        let other = Some(self.party(earlier, if is_unlanded { "load into LDS" } else { action }));
        self.checker.note(Mistake { kind, memory: Some(MemoryKind::Lds), culprit, other }, || {
            let (own, offset) = (culprit.action, piece.address);
            let message = match is_unlanded {
                true => format!("offset {offset} of LDS is read while a load is yet to fill it; wait for vmcnt first"),
                false => format!("the {own} at offset {offset} of LDS and another wave's {action} have no barrier between them"),
            };
            (message, Some(Allocation::seen_from(0..limit, offset, 1)))
        });
    }

    /// Reports that an undefined value decides something.
    #[cold]
    pub(crate) fn note_undefined(&self, site: Site, what: &'static str, origin: Origin) {
        let load = origin.load.map(|(_, pc)| Site { pc, mnemonic: "", ..site });
        let (culprit, memory) =
            (self.party(site, what), origin.load.map_or(MemoryKind::Register, |(space, _)| space.into()));
        if let Some(load) = load.filter(|_| origin.is_past_the_end) {
            let (kind, other) = (FindingKind::OutOfBounds, Some(culprit));
            let message = || {
                (
                    format!(
                        "a scalar load goes past the end of its allocation, and what it finds decides the {what}"
                    ),
                    None,
                )
            };
            self.checker.note(
                Mistake { kind, memory: Some(memory), culprit: self.party(load, "load"), other },
                message,
            );
            return;
        }
        let other = load.map(|load| self.party(load, "load"));
        self.checker.note(
            Mistake { kind: FindingKind::Uninitialised, memory: Some(memory), culprit, other },
            || {
                let source = match memory {
                    MemoryKind::Global => "global memory",
                    MemoryKind::Lds => "LDS",
                    MemoryKind::Scratch => "scratch",
                    MemoryKind::Register => "a register",
                };
                (format!("the {what} depends on {source} that nothing has set"), None)
            },
        );
    }
}

impl Inspector for GroupChecker<'_> {
    fn begin_access(&mut self, access: &mut MemoryUse<'_>) {
        let spaces = access.pieces.iter().fold(0, |spaces, piece| spaces | 1 << piece.space as u8);
        let uses = |space: Space| spaces >> space as u8 & 1 != 0;
        if uses(Space::Global) {
            self.access_global(access);
        }
        if uses(Space::Lds) {
            self.access_lds(access);
        }
        if uses(Space::Scratch) {
            let limit = self.launch.dispatch().private_bytes.next_multiple_of(4).into();
            self.check_segment(access, Space::Scratch, limit);
            self.state.waves[usize::from(access.site.wave)].scratch.access(access, limit);
        }
    }

    fn end_access(&mut self) {
        self.global = None;
    }

    fn misuse(&mut self, site: Site, misuse: Misuse) {
        match misuse {
            Misuse::Branch(origin) => self.note_undefined(site, "branch", origin),
            Misuse::Address(origin) => self.note_undefined(site, "address", origin),
            Misuse::Early { register: (file, number), load, counter } => {
                let (culprit, other) = (self.party(site, "use"), Some(self.party(load, "load")));
                let mistake = Mistake {
                    kind: FindingKind::MissingWait,
                    memory: Some(MemoryKind::Register),
                    culprit,
                    other,
                };
                self.checker.note(mistake, || {
                    (
                        format!(
                            "{file}{number} is used while a load is yet to fill it; wait for {counter} first"
                        ),
                        None,
                    )
                });
            }
        }
    }

    fn synchronise(&mut self, number: u8, step: SyncStep) {
        let GroupState { waves, waited_stores, shared, lds, stall, number: own, .. } = self.state;
        let own = *own;
        let wave = &mut waves[usize::from(number)];
        match step {
            SyncStep::Arrive(tickets) => {
                wave.arrivals += 1;
                if let Some(waited) = waited_stores.get_mut(usize::from(number)) {
                    *waited = (wave.arrivals, tickets.stores_done);
                }
                shared.iter_mut().zip(&wave.knowledge).for_each(|(shared, own)| shared.join(own));
                lds.arrive(number.into(), wave.arrivals, tickets.loads_done);
            }
            SyncStep::Leave => {
                wave.departures = wave.arrivals;
                wave.knowledge.iter_mut().zip(&*shared).for_each(|(own, shared)| own.join(shared));
                lds.leave(number.into(), wave.departures);
                stall.end();
                // Up to ROCm 6.4, `grid.sync()` empties the caches before its two barriers and not after them.
                // That is enough, since every wave of the grid does so after its last load.
                let is_cooperative = self.work.kernel.as_ref().is_some_and(|kernel| kernel.is_cooperative);
                if is_cooperative && wave.invalidated_after.is_some_and(|then| then + 2 == wave.arrivals) {
                    let [for_all, for_coherent] = &mut wave.knowledge;
                    for_all.join(for_coherent);
                }
            }
            // It counts as an atomic operation on the first channel.
            SyncStep::ArriveInGrid(tickets) => {
                (wave.accesses, wave.awaits_grid) = (wave.accesses.saturating_add(1), true);
                let moment =
                    Moment { phase: wave.arrivals, order: wave.accesses, stores_done: tickets.stores_done };
                let [columns, rows, _] = self.launch.group_counts();
                let group = [own % columns, own / columns % rows, own / columns / rows];
                lock(&self.checker.global).release(self.work, (group, number), moment, 1, &wave.knowledge[1]);
            }
            SyncStep::LeaveInGrid => {
                wave.awaits_grid = false;
                wave.knowledge[1].join(&lock(&self.checker.global).channels[0]);
            }
            SyncStep::Invalidate => {
                wave.invalidated_after = Some(wave.arrivals);
                let [for_all, for_coherent] = &mut wave.knowledge;
                for_all.join(for_coherent);
            }
        }
    }

    fn keeps_waiting(&mut self, turn: Turn) -> Result<(), Veto> {
        if self.state.waves[usize::from(turn.site.wave)].awaits_grid
            || !self.state.stall.is_final(&turn, self.checker.progress.load(Ordering::Relaxed))
        {
            return Ok(());
        }
        let (culprit, other) =
            (self.party(turn.barrier, "barrier"), Some(self.party(turn.site, "endless loop")));
        let message =
            || ("some waves wait at a barrier, and another of their workgroup spins for ever".into(), None);
        if self.checker.note(Mistake { kind: FindingKind::Barrier, memory: None, culprit, other }, message) {
            Err(Veto)
        } else {
            Ok(())
        }
    }
}

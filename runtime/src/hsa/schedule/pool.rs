//! One GPU's channels, and who gets one.
//!
//! A GPU runs only a few queues at once, and makes further ones take turns. So work that waits for other work gets
//! none past that number. Independent work does: at once up to twice the number, and up to the driver's limit if no
//! queue comes free. The last queue within that limit is kept for work that is sure to end, so that loads and copies
//! go on however many kernels are stuck.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use kfd_sys::{CallError, Errno};

use super::agenda::{Agenda, Loan};
use super::line::Line;
use super::{LAZY_LOOK, Needs, Schedule, Station, Timeline};
use crate::base::Error;
use crate::hsa::channel::{Channel, ChannelKind};

/// How long work waits with no queue coming free before it gets one past its [`Line::share`].
const PATIENCE: Duration = Duration::from_millis(50);
/// The same for a stage while only stages hold the queues. Those are likely its own pipeline's, which is merely slow.
const PATIENCE_AMONG_STAGES: Duration = Duration::from_secs(1);
/// The queues on copy engines are few, and shared by every process on the machine.
const MOST_SDMA_CHANNELS: usize = 4;
const SDMA_RETRY: Duration = Duration::from_secs(1);
/// Queues past the GPU's number are destroyed once they have been unused for about this long.
const TRIM_PERIOD: Duration = Duration::from_millis(250);

pub(super) struct Pool {
    pub station: Arc<Station>,
    pub free: Vec<Box<Channel>>,
    pub borrowers: Vec<u64>,
    /// The places of all channels, those being made too, and whether each is on a copy engine.
    places: Vec<Option<bool>>,
    /// The place of the one channel that has the global wave sync.
    cooperative_place: Option<usize>,
    /// The timelines that wait for a queue, and since when, for each [`Line`].
    waiting: [VecDeque<(u64, Instant)>; Line::ALL.len()],
    /// When one of them last got a queue that was not made for it.
    last_turn: Instant,
    /// Until when the driver is not asked again for an AQL queue, and for one on a copy engine.
    retry_times: [Instant; 2],
    next_trim: Instant,
    /// The channel that the first of them needs made.
    pub wish: Option<Wish>,
}

#[derive(Clone)]
pub(super) struct Wish {
    pub timeline: Arc<Timeline>,
    pub kind: ChannelKind,
}

/// How strong a claim to a queue is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Claim {
    /// To one that exists.
    Existing,
    /// To a new one within the GPU's number.
    Modest,
    Any,
}

pub(super) enum Offer {
    Channel(Box<Channel>),
    Make(ChannelKind),
    Nothing,
}

fn serves(kind: &ChannelKind, needs: &Needs, is_sdma: bool) -> bool {
    match kind {
        ChannelKind::Sdma => is_sdma,
        ChannelKind::Aql(setup) => {
            let wanted = &needs.setup;
            !is_sdma
                && (setup.priority, &setup.mask, setup.is_cooperative)
                    == (wanted.priority, &wanted.mask, wanted.is_cooperative)
        }
    }
}

impl Pool {
    pub fn new(station: &Arc<Station>) -> Self {
        let now = Instant::now();
        Self {
            station: Arc::clone(station),
            free: Vec::new(),
            borrowers: Vec::new(),
            places: vec![None; station.materials.tables.len()],
            cooperative_place: None,
            waiting: Default::default(),
            last_turn: now,
            retry_times: [now; 2],
            next_trim: now,
            wish: None,
        }
    }

    fn hardware_queues(&self) -> usize {
        self.station.materials.vm.gpu.hardware_queues as usize
    }

    fn count(&self, is_sdma: bool) -> usize {
        self.places.iter().filter(|place| **place == Some(is_sdma)).count()
    }

    /// How many more queues the driver would give.
    fn unmade(&self) -> usize {
        let made = self.places.iter().flatten().count() + self.station.own_queues.load(Ordering::Acquire);
        self.places.len().saturating_sub(made)
    }

    /// How many more could be lent.
    fn unlent(&self) -> usize {
        self.unmade() + self.free.len()
    }

    pub fn has_waiters(&self) -> bool {
        self.waiting.iter().any(|list| !list.is_empty())
    }

    pub fn has_waiters_in(&self, line: Line) -> bool {
        !self.waiting[line as usize].is_empty()
    }

    /// Takes a place for a channel that is about to be made.
    pub fn take_place(&mut self, kind: &ChannelKind) -> Option<usize> {
        let place = self.places.iter().position(Option::is_none)?;
        if matches!(kind, ChannelKind::Aql(setup) if setup.is_cooperative) {
            self.cooperative_place.is_none().then(|| self.cooperative_place = Some(place))?;
        }
        self.places[place] = Some(*kind == ChannelKind::Sdma);
        Some(place)
    }

    /// Notes that a channel could not be made. It gives the error back if waiting or copying with kernels cannot help.
    pub fn refused(&mut self, place: usize, error: Error) -> Option<Error> {
        tracing::debug!(%error, "no further queue");
        let is_sdma = self.places[place].take() == Some(true);
        // No other channel can stand in for a cooperative one. Its wave sync may be with a queue that is yet to go.
        let is_needed =
            self.cooperative_place.take_if(|own| *own == place).is_some() || self.count(false) == 0;
        let may_pass =
            matches!(error, Error::TooManyQueues { .. } | Error::Call(CallError { errno: Errno::EBUSY, .. }));
        if !is_sdma && is_needed && !may_pass {
            return Some(error);
        }
        self.retry_times[usize::from(is_sdma)] = Instant::now() + if is_sdma { SDMA_RETRY } else { PATIENCE };
        None
    }
}

impl Schedule {
    /// Finds a channel for a timeline that has none. Only one that `may_use_aql` gets other than a copy engine.
    pub(super) fn offer(
        &mut self,
        timeline: &Timeline,
        claim: Claim,
        is_brief: bool,
        may_use_aql: bool,
    ) -> Offer {
        let (gpu, needs) = (timeline.station.index, &timeline.needs);
        if self.pools[gpu].unlent() <= 1 {
            self.take_back_all_idle(gpu);
        }
        if self.pools[gpu].unlent() <= usize::from(!is_brief) {
            return Offer::Nothing;
        }
        let engines = [(true, needs.prefers_sdma && timeline.station.has_sdma), (false, may_use_aql)];
        for (is_sdma, _) in engines.into_iter().filter(|(_, may_use)| *may_use) {
            let pool = &self.pools[gpu];
            let may_make = claim > Claim::Existing
                && Instant::now() >= pool.retry_times[usize::from(is_sdma)]
                && !(needs.setup.is_cooperative && pool.cooperative_place.is_some());
            let is_full =
                pool.count(is_sdma) >= if is_sdma { MOST_SDMA_CHANNELS } else { pool.hardware_queues() };
            // Streams that take turns would otherwise take one queue from each other at every launch.
            let wants_its_own =
                timeline.was_displaced.load(Ordering::Relaxed) && may_make && !is_full && pool.unmade() > 1;
            if let Some(channel) = self.find_idle(gpu, !wants_its_own, |kind| serves(kind, needs, is_sdma)) {
                return Offer::Channel(channel);
            }
            if !may_make {
                continue;
            }
            if is_sdma && is_full {
                continue;
            }
            // An idle channel of another kind gives way.
            let is_at_limit = self.pools[gpu].unmade() == 0;
            let gives_way = |kind: &ChannelKind| is_at_limit || *kind != ChannelKind::Sdma;
            match (is_full || is_at_limit).then(|| self.find_idle(gpu, true, gives_way)) {
                Some(Some(channel)) => self.discard(gpu, channel),
                Some(None) if is_at_limit || claim < Claim::Any => continue,
                _ => {}
            }
            return Offer::Make(if is_sdma {
                ChannelKind::Sdma
            } else {
                ChannelKind::Aql(needs.setup.clone())
            });
        }
        Offer::Nothing
    }

    /// A channel that is free, or else one whose borrower has no work on it. A borrower that may launch again
    /// goes last, and only if the caller `may_displace` it.
    fn find_idle(
        &mut self,
        gpu: usize,
        may_displace: bool,
        is_wanted: impl Fn(&ChannelKind) -> bool,
    ) -> Option<Box<Channel>> {
        let is_sound = |channel: &Channel| channel.queue().health.check().is_ok();
        if let Some(position) =
            self.pools[gpu].free.iter().rposition(|channel| is_wanted(&channel.kind) && is_sound(channel))
        {
            return Some(self.pools[gpu].free.remove(position));
        }
        let idle = |id: &u64| {
            let Agenda { timeline, loan, .. } = &**self.agendas.get(id)?;
            let is_candidate = is_wanted(&loan.as_ref()?.kind) && (may_displace || timeline.is_closed());
            (is_candidate && timeline.is_idle()).then(|| Arc::clone(timeline))
        };
        let mut candidates: Vec<_> = self.pools[gpu].borrowers.iter().filter_map(idle).collect();
        candidates.sort_by_cached_key(|timeline| !timeline.is_closed());
        let displaced = candidates.into_iter().find(|timeline| self.take_back_from(timeline.id))?;
        displaced.was_displaced.store(true, Ordering::Relaxed);
        self.pools[gpu].free.pop()
    }

    pub(super) fn take_back_all_idle(&mut self, gpu: usize) {
        self.pools[gpu].borrowers.clone().into_iter().for_each(|id| _ = self.take_back_from(id));
    }

    fn take_back_from(&mut self, id: u64) -> bool {
        let Some(mut agenda) = self.agendas.remove(&id) else { return false };
        let is_taken = self.take_back_if_idle(&mut agenda);
        // Its sleepers may have been counting on an alarm of that queue.
        self.runnable.extend(is_taken.then_some(id));
        self.put_back(agenda);
        is_taken
    }

    /// Moves a timeline's channel to the end of the free list if all its work has completed, and says whether it did.
    pub(super) fn take_back_if_idle(&mut self, agenda: &mut Agenda) -> bool {
        let timeline = &agenda.timeline;
        let is_idle = |loan: &mut Loan| {
            timeline.is_idle()
                && !timeline.is_claimed.load(Ordering::Relaxed)
                && loan.queue.health.check().is_ok()
                && loan.recall(timeline).is_drained(&timeline.progress)
        };
        let Some(loan) = agenda.loan.take_if(is_idle) else { return false };
        let channel = self.end_loan(timeline, loan);
        self.pools[timeline.station.index].free.push(channel);
        true
    }

    pub(super) fn lend_to(&mut self, agenda: &mut Agenda, channel: Box<Channel>) {
        let (pool, mut loan) =
            (&mut self.pools[agenda.timeline.station.index], Loan::new(&agenda.timeline, channel));
        loan.allowance = (pool.unlent() == 0 && !agenda.backlog.is_empty()).then_some(1);
        pool.borrowers.push(agenda.timeline.id);
        agenda.loan = Some(loan);
    }

    pub(super) fn end_loan(&mut self, timeline: &Timeline, loan: Loan) -> Box<Channel> {
        self.pools[timeline.station.index].borrowers.retain(|&id| id != timeline.id);
        loan.into_channel(timeline)
    }

    /// Has a channel destroyed once the lock is released.
    pub(super) fn discard(&mut self, gpu: usize, channel: Box<Channel>) {
        self.pools[gpu].places[channel.place] = None;
        self.pools[gpu].cooperative_place.take_if(|place| *place == channel.place);
        self.discarded.push(channel);
    }

    /// Whether a timeline may put a barrier on a queue, which it gets here if it has none. That saves the host's
    /// latency, but is not worth making other work wait for a queue.
    pub(super) fn may_wait_on_queue(&mut self, agenda: &mut Agenda) -> bool {
        let (timeline, pool) = (&agenda.timeline, &self.pools[agenda.timeline.station.index]);
        // Other streams' cooperative launches would have to wait too.
        if timeline.needs.setup.is_cooperative {
            return false;
        }
        if agenda.loan.as_ref().is_some_and(|loan| loan.kind == ChannelKind::Sdma || !timeline.is_idle()) {
            return true;
        }
        let others = pool.borrowers.iter().filter_map(|id| self.agendas.get(id));
        let busy = others.filter(|other| {
            other.loan.as_ref().is_some_and(|loan| loan.kind != ChannelKind::Sdma)
                && !other.timeline.is_idle()
        });
        let is_spare = !pool.has_waiters() && busy.count() + 1 < pool.hardware_queues();
        if agenda.loan.is_some() {
            return is_spare;
        }
        let Offer::Channel(channel) = self.offer(timeline, Claim::Existing, false, is_spare) else {
            return false;
        };
        self.lend_to(agenda, channel);
        true
    }

    /// Lines a timeline up whose next submission could run now.
    pub(super) fn await_queue(&mut self, agenda: &mut Agenda) {
        if std::mem::replace(&mut agenda.awaits_queue, true) {
            return;
        }
        let is_brief = agenda.backlog.front().is_some_and(|next| next.work.is_brief());
        let Timeline { id, station, .. } = &*agenda.timeline;
        self.pools[station.index].waiting[Line::of(&agenda.timeline, is_brief) as usize]
            .push_back((*id, Instant::now()));
    }

    /// Whether a timeline's next work would stand behind others that wait for a queue, or behind its own work that does.
    pub(super) fn is_behind_others(&self, agenda: &Agenda, is_brief: bool) -> bool {
        let pool = &self.pools[agenda.timeline.station.index];
        let has_waiters = pool.has_waiters_in(Line::of(&agenda.timeline, is_brief));
        agenda.loan.is_none() && (agenda.awaits_queue || !agenda.holds_work() && has_waiters)
    }

    /// Gives a queue to one timeline that waits, and says whether the line has moved.
    pub(super) fn serve_one(&mut self, gpu: usize) -> bool {
        self.pools[gpu].wish = None;
        let front =
            |line| self.pools[gpu].waiting[line as usize].front().map(|&(id, since)| (since, id, line));
        let mut fronts = Line::ALL.map(front);
        fronts.sort_unstable();
        for (since, id, line) in fronts.into_iter().flatten() {
            let Some(agenda) = self.agendas.get(&id).filter(|agenda| !agenda.backlog.is_empty()) else {
                return self.pools[gpu].waiting[line as usize].pop_front().is_some();
            };
            let timeline = Arc::clone(&agenda.timeline);
            let is_overdue = since.max(self.pools[gpu].last_turn).elapsed() >= self.patience_of(&timeline);
            let pool = &self.pools[gpu];
            let is_within_share =
                line.share().is_none_or(|share| pool.count(false) < share * pool.hardware_queues());
            let claim = if is_overdue || is_within_share { Claim::Any } else { Claim::Modest };
            match self.offer(&timeline, claim, line.is_brief(), true) {
                Offer::Channel(channel) => {
                    self.pools[gpu].last_turn = Instant::now();
                    self.hand_over(&timeline, channel);
                    return true;
                }
                Offer::Make(kind) => _ = self.pools[gpu].wish.get_or_insert(Wish { timeline, kind }),
                // The cooperative channel's borrower has one launch and adds no more.
                Offer::Nothing
                    if line == Line::Cooperative && self.pools[gpu].cooperative_place.is_some() =>
                {
                    self.ask_back(gpu, false)
                }
                Offer::Nothing => self.ask_back(gpu, is_overdue),
            }
        }
        false
    }

    fn patience_of(&self, waiter: &Timeline) -> Duration {
        let is_stage = |timeline: &Timeline| timeline.is_pipelined.load(Ordering::Relaxed);
        let mut holders =
            self.pools[waiter.station.index].borrowers.iter().filter_map(|id| self.agendas.get(id));
        if is_stage(waiter) && holders.all(|holder| is_stage(&holder.timeline)) {
            PATIENCE_AMONG_STAGES
        } else {
            PATIENCE
        }
    }

    /// Gives a channel to a timeline if that is still first in its line, and else to the pool.
    pub(super) fn hand_over(&mut self, timeline: &Timeline, channel: Box<Channel>) {
        let pool = &mut self.pools[timeline.station.index];
        let is_in_line =
            pool.waiting.iter_mut().any(|list| list.pop_front_if(|(id, _)| *id == timeline.id).is_some());
        let Some(mut agenda) = is_in_line.then(|| self.agendas.remove(&timeline.id)).flatten() else {
            return pool.free.push(channel);
        };
        agenda.awaits_queue = false;
        self.lend_to(&mut agenda, channel);
        self.visit(agenda);
    }

    /// Arranges to hear when a borrowed queue has drained. If that `is_overdue`, the borrowers may add nothing more.
    fn ask_back(&mut self, gpu: usize, is_overdue: bool) {
        for id in &self.pools[gpu].borrowers {
            let Some(agenda) = self.agendas.get_mut(id) else { continue };
            let (timeline, Some(loan)) = (&agenda.timeline, &mut agenda.loan) else { continue };
            if is_overdue {
                loan.allowance = Some(0);
                loan.recall(timeline);
            }
            loan.alarm_by_the_end(timeline);
            agenda.lend();
        }
        self.look_within(LAZY_LOOK);
    }

    /// Destroys the unused queues past the GPU's number, or all unused ones if the GPU is not open.
    pub(super) fn trim_surplus(&mut self, gpu: usize) {
        let pool = &mut self.pools[gpu];
        let is_open = pool.station.materials.vm.is_open();
        let has_surplus = |pool: &Pool| match is_open {
            true => pool.count(false) > pool.hardware_queues(),
            false => pool.count(false) + pool.count(true) > 0,
        };
        if has_surplus(pool) && Instant::now() >= pool.next_trim {
            pool.next_trim = Instant::now() + TRIM_PERIOD;
            for id in pool.borrowers.clone() {
                let Some(Agenda { timeline, loan: Some(loan), .. }) =
                    self.agendas.get_mut(&id).map(|agenda| &mut **agenda)
                else {
                    continue;
                };
                let issued = timeline.progress.issued();
                if std::mem::replace(&mut loan.issued_at_last_trim, issued) == issued {
                    self.take_back_from(id);
                }
            }
            while has_surplus(&self.pools[gpu])
                && let Some(position) =
                    self.pools[gpu].free.iter().position(|each| !is_open || each.kind != ChannelKind::Sdma)
            {
                let channel = self.pools[gpu].free.remove(position);
                self.discard(gpu, channel);
            }
        }
        if has_surplus(&self.pools[gpu]) {
            self.look_within(TRIM_PERIOD);
        }
    }
}

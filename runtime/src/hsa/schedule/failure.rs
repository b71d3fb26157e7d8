//! Lost work. A failure spreads to the work that needs what was lost, and to no other.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::agenda::{Agenda, Barrier};
use super::{Point, Schedule, Timeline};
use crate::base::{Error, Unfinished};
use crate::hsa::queue::HardwareQueue;

impl Schedule {
    pub(super) fn cancel(&mut self, timeline: &Arc<Timeline>, reason: Error) {
        let mut agenda = self.take_agenda(timeline);
        if timeline.vm().check().is_ok() {
            self.take_back_if_idle(&mut agenda);
        }
        self.abort(&mut agenda, reason);
        self.revisit(agenda);
    }

    pub(super) fn abort(&mut self, agenda: &mut Agenda, reason: Error) {
        let timeline = Arc::clone(&agenda.timeline);
        let has_stopped = agenda.channel().is_none_or(|channel| channel.queue().destroy());
        // On a lost GPU a kernel may have completed although it faulted, so only what was seen before counts.
        let completed =
            if timeline.vm().check().is_ok() { timeline.catch_up() } else { timeline.progress.completed() };
        self.lose(agenda, completed + 1, reason);
        if has_stopped {
            timeline.progress.void(completed + 1);
        }
        if let Some(mut loan) = agenda.loan.take() {
            let barriers = std::mem::take(&mut loan.barriers);
            let channel = self.end_loan(&timeline, loan);
            if has_stopped {
                self.discard(timeline.station.index, channel);
            } else {
                // The queue may run on, so whatever it could still use stays, and no output of it is waited for.
                timeline.is_stuck.store(true, Ordering::Relaxed);
                let finished = agenda.aftermath.partition_point(|(sequence, _)| *sequence <= completed);
                std::mem::forget((channel, barriers, agenda.aftermath.split_off(finished)));
            }
        }
        self.check_all_barriers();
    }

    /// Declares that no submission from `first` on will complete. Those before it still run.
    pub(super) fn lose(&mut self, agenda: &mut Agenda, first: u64, reason: Error) {
        agenda.channel();
        let Timeline { progress, failure, .. } = &*agenda.timeline;
        if first < progress.lost_from() {
            *failure.lock() = Some(reason);
            progress.lose(first);
            progress.void(first.max(progress.issued() + 1));
            (agenda.backlog, agenda.backlog_weight, agenda.batch) = Default::default();
            self.check_all_barriers();
            self.runnable.push(agenda.timeline.id);
        }
    }

    fn check_all_barriers(&mut self) {
        for id in self.pools.iter().flat_map(|pool| &pool.borrowers) {
            if let Some(loan) = self.agendas.get_mut(id).and_then(|agenda| agenda.loan.as_mut()) {
                loan.must_check_barriers = true;
                self.runnable.push(*id);
            }
        }
    }

    /// Deals with a queue that has stopped, or whose barriers wait for lost work.
    pub(super) fn check_loan(&mut self, agenda: &mut Agenda) {
        let timeline = Arc::clone(&agenda.timeline);
        let status = timeline
            .vm()
            .check()
            .and_then(|()| agenda.loan.iter().try_for_each(|loan| loan.queue.health.check()));
        if let (Err(reason), true) = (status, agenda.loan.is_some() || agenda.holds_work()) {
            return self.abort(agenda, reason);
        }
        let Some(loan) = &mut agenda.loan else { return };
        let completed = timeline.catch_up();
        while loan.barriers.pop_front_if(|barrier| barrier.waiter <= completed).is_some() {}
        while loan.alarms.pop_front_if(|sequence| *sequence <= completed).is_some() {}
        if std::mem::take(&mut loan.must_check_barriers) {
            self.check_barriers(agenda);
        }
        // A queue that stands at a barrier for good is ended once the work before that has completed.
        if timeline.progress.is_lost(completed + 1) && !self.take_back_if_idle(agenda) {
            self.abort(agenda, timeline.failure());
        }
    }

    fn check_barriers(&mut self, agenda: &mut Agenda) {
        let Some(own) = &agenda.loan else { return };
        let lost = || own.barriers.iter().filter(|barrier| barrier.point.is_lost());
        let is_free_to_go = |Barrier { point: Point { timeline, sequence }, guard, .. }: &&Barrier| {
            guard.is_none() && timeline.is_done(timeline.last_sound(*sequence))
        };
        let released: Vec<_> = lost().filter(is_free_to_go).collect();
        if !released.is_empty() {
            let borrowers = self.pools.iter().flat_map(|pool| &pool.borrowers);
            let loans = borrowers.filter_map(|id| self.agendas.get(id)?.loan.as_ref()).chain([own]);
            let doomed = loans.flat_map(|loan| &loan.barriers).filter(|barrier| barrier.point.is_lost());
            doomed.flat_map(|barrier| &barrier.guard).for_each(|guard| guard.store(1));
            released.iter().for_each(|barrier| barrier.signal.store(0));
        }
        if let Some(Barrier { waiter, point, .. }) = lost().find(|barrier| barrier.guard.is_some()) {
            let (first, reason) = (*waiter, point.timeline.failure());
            self.lose(agenda, first, reason);
        }
    }

    /// Where a borrowed queue stands: the index of its packet, and that launch's position in its batch or graph.
    pub fn position_of(&mut self, queue: &HardwareQueue) -> Option<(u64, Option<usize>)> {
        let has_it =
            |id: &&u64| self.agendas[*id].loan.as_ref().is_some_and(|loan| std::ptr::eq(&*loan.queue, queue));
        let id = *self.pools.iter().flat_map(|pool| &pool.borrowers).find(has_it)?;
        Some(self.agendas.get_mut(&id)?.position().unwrap_or((u64::MAX, None)))
    }

    /// What a wait for a timeline reports when it has run out of time.
    pub(super) fn unfinished(&mut self, timeline: &Timeline, waited: Duration) -> Unfinished {
        let Some((queue, index)) = self.running_packet(timeline) else { return waited.into() };
        let (driver, packet) = (&queue.vm.driver, queue.packets_from(index).next());
        let kernel = packet.and_then(|packet| driver.table.kernel_name(packet.kernel_object));
        let answer = driver.port().describe(queue.vm.gpu_id, Some(queue.id()));
        Unfinished { waited, kernel, position: answer.map(|answer| answer.text().into()) }
    }

    /// The queue and index of the packet that a timeline is running, or that it waits for, however indirectly.
    fn running_packet(&mut self, timeline: &Timeline) -> Option<(Arc<HardwareQueue>, u64)> {
        let mut id = timeline.id;
        // Work that completes meanwhile could lead in a circle.
        for _ in 0..self.agendas.len() {
            let agenda = self.agendas.get_mut(&id)?;
            let oldest = agenda.timeline.catch_up() + 1;
            let on_queue =
                agenda.loan.iter().flat_map(|loan| &loan.barriers).filter(|barrier| barrier.waiter == oldest);
            let on_host = agenda.backlog.front().filter(|_| oldest > agenda.timeline.progress.issued());
            let mut dependencies = on_queue.map(|barrier| &barrier.point).chain(
                on_host.into_iter().flat_map(|submission| &submission.dependencies).map(|each| &each.point),
            );
            match dependencies.find(|point| !point.is_over()) {
                Some(point) => id = point.timeline.id,
                None => {
                    let (index, queue) = (agenda.position()?.0, &agenda.loan.as_ref()?.queue);
                    return Some((Arc::clone(queue), index));
                }
            }
        }
        None
    }
}

impl Agenda {
    /// It records no progress, since it is also called after a page fault.
    fn position(&mut self) -> Option<(u64, Option<usize>)> {
        let timeline = Arc::clone(&self.timeline);
        let channel = self.channel()?;
        let mut unseen = timeline.progress.completed() + 1..=timeline.progress.issued();
        let position = unseen
            .find(|&sequence| !timeline.signal_is_zero(sequence))
            .map(|oldest| channel.position_in(oldest));
        self.lend();
        position
    }
}

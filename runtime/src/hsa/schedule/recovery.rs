//! Gets back what waves had borrowed from the host when their queue was destroyed.
//!
//! Nothing tells their loans from those of waves that still run, so that takes a moment at which the GPU runs nothing.
//! Until one comes, every launch goes through the scheduler, which so cannot miss it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use super::agenda::Agenda;
use super::{Schedule, Station};
use crate::hsa::channel::ChannelKind;

#[derive(Default)]
pub(crate) struct Recovery {
    take_back: OnceLock<Box<dyn Fn() + Send + Sync>>,
    /// These two change only under the scheduler's lock.
    is_due: AtomicBool,
    is_given_up: AtomicBool,
}

impl Recovery {
    pub(super) fn is_due(&self) -> bool {
        self.is_due.load(Ordering::Relaxed)
    }
}

impl Station {
    /// Has `take_back` called while the GPU runs nothing, after waves have been ended. It runs under the scheduler's lock.
    pub fn recover_with(&self, take_back: impl Fn() + Send + Sync + 'static) {
        _ = self.recovery.take_back.set(Box::new(take_back));
    }

    /// For when waves that borrow may run on a queue whose progress the scheduler cannot see.
    pub fn give_up_recovery(&self) {
        if !self.recovery.is_given_up.load(Ordering::Relaxed) {
            self.scheduler.lock().give_up_recovery(self);
        }
    }
}

impl Schedule {
    pub(super) fn give_up_recovery(&mut self, Station { recovery, .. }: &Station) {
        recovery.is_given_up.store(true, Ordering::Relaxed);
        recovery.is_due.store(false, Ordering::Relaxed);
    }

    /// Notes that a queue has been destroyed. Its agenda has been taken out of the schedule.
    pub(super) fn note_ended_waves(&mut self, station @ Station { recovery, index, .. }: &Station) {
        if recovery.take_back.get().is_none() || recovery.is_given_up.load(Ordering::Relaxed) {
            return;
        }
        recovery.is_due.store(true, Ordering::Relaxed);
        for id in &self.pools[*index].borrowers {
            self.agendas.get_mut(id).and_then(|other| other.channel());
        }
        self.recover_if_idle(station);
    }

    /// Recovery must be due, and the agenda that the caller has taken out of the schedule must run no kernel.
    pub(super) fn recover_if_idle(&self, Station { recovery, index, materials, .. }: &Station) {
        let mut others = self.pools[*index].borrowers.iter().filter_map(|id| self.agendas.get(id));
        if !materials.vm.is_lost() && others.all(|other| other.runs_no_kernel()) {
            recovery.take_back.get().inspect(|take_back| take_back());
            recovery.is_due.store(false, Ordering::Relaxed);
        }
    }
}

impl Agenda {
    pub(super) fn runs_no_kernel(&self) -> bool {
        self.loan.as_ref().is_none_or(|loan| loan.kind == ChannelKind::Sdma || self.timeline.is_idle())
    }
}

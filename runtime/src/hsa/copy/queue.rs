//! Copies that signals order.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use kfd_sys::aql::Scope;
use kfd_sys::sdma::Rows;

use super::row_commands;
use crate::base::sync::{Lock, Rank};
use crate::base::{Error, LeakInChild, Result};
use crate::hsa::channel::{Command, MAX_STEPS, Work};
use crate::hsa::gpu::Context;
use crate::hsa::schedule::{Needs, Point, Producer, Submission};
use crate::hsa::signal::{Incarnation, RawSignal, Signals};

/// What runs a [`CopyQueue`]'s copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyEngine {
    /// A copy engine if the GPU has a queue to spare there, and else kernels. It suits copies over a link.
    Dma,
    /// Kernels, which are faster within one GPU's memory.
    Kernels,
}

/// Runs copies in order, each once its signals say so. Threads share it by reference.
///
/// Dropping it ends its copies, finished or not.
pub struct CopyQueue(LeakInChild<Copier>);

struct Copier {
    log: Lock<CopyLog>,
    needs: Needs,
    signals: Signals,
}

struct CopyLog {
    producer: Producer,
    unfinished: VecDeque<(Point, SignalledCopy)>,
}

struct SignalledCopy {
    copies: Vec<Rows>,
    after: Vec<Incarnation>,
    done: Incarnation,
    is_timed: bool,
}

impl CopyQueue {
    pub(crate) fn new(context: &Arc<Context>, engine: CopyEngine) -> Self {
        let needs = Needs { prefers_sdma: engine == CopyEngine::Dma, is_urgent: true, ..Needs::default() };
        let log =
            CopyLog { producer: Producer::new(&context.station, needs.clone()), unfinished: VecDeque::new() };
        let copier = Copier { log: Lock::new(Rank::CopyQueue, log), needs, signals: Signals::new(context) };
        Self(LeakInChild::disposed_by(copier, |copier| {
            copier.log.lock().producer.timeline().cancel(Error::QueueDropped)
        }))
    }

    /// Copies once every signal of `after` is 0, and then takes 1 from `done`, which gets time stamps if the copy
    /// `is_timed`. It returns at once, unless over 1,000 copies are unfinished. If one of `after` [is
    /// lost](RawSignal::is_lost), nothing is copied and `done` is abandoned.
    ///
    /// Where a PCIe slot carries no atomics, nothing else may change `done` until then.
    ///
    /// # Safety
    /// The queue's GPU maps every row. Until the copy has finished, the memory and the signals stay alive, and
    /// from its start nothing else uses the destination or writes the source.
    pub unsafe fn copy(
        &self,
        copies: impl IntoIterator<Item = Rows>,
        after: &[RawSignal<'_>],
        done: RawSignal<'_>,
        is_timed: bool,
    ) -> Result<()> {
        let (copier, copies) = (self.0.get()?, copies.into_iter().collect());
        let after = after.iter().map(|signal| signal.incarnation()).collect();
        let mut log = copier.log.lock();
        while log.unfinished.pop_front_if(|(point, _)| point.is_done()).is_some() {}
        copier.submit(&mut log, SignalledCopy { copies, after, done: done.incarnation(), is_timed })
    }

    /// [Abandons](RawSignal::abandon) the completion signal of each copy that will never finish, because its GPU or
    /// a signal that it waits for is lost. The other copies go on. It does nothing while an earlier copy is under
    /// way, and does not block. So call it again for as long as it says that it found such a copy.
    pub fn abandon_lost(&self) -> Result<bool> {
        let copier = self.0.get()?;
        let mut log = copier.log.lock();
        while log.unfinished.pop_front_if(|(point, _)| point.is_done()).is_some() {}
        let first_lost = log.unfinished.iter().position(|(point, copy)| copier.is_lost(point, copy));

        // The queue stands at that copy for good. So it is ended, and those behind it start afresh on another.
        if first_lost == Some(0) {
            let timeline = Arc::clone(log.producer.timeline());
            timeline.cancel(Error::Cancelled);
            log.producer = Producer::new(&timeline.station, copier.needs.clone());
            for (_, copy) in
                std::mem::take(&mut log.unfinished).into_iter().filter(|(point, _)| !point.is_done())
            {
                let done = copy.done;
                copier.submit(&mut log, copy).unwrap_or_else(|_| copier.abandon(done));
            }
        }
        Ok(first_lost.is_some())
    }
}

impl Copier {
    fn is_lost(&self, point: &Point, copy: &SignalledCopy) -> bool {
        point.timeline.check().is_err() || self.waits_for_lost_signal(copy)
    }

    fn waits_for_lost_signal(&self, copy: &SignalledCopy) -> bool {
        copy.after.iter().any(|&signal| self.signals.find(signal).is_some_and(RawSignal::is_lost))
    }

    fn abandon(&self, done: Incarnation) {
        self.signals.find(done).filter(|signal| signal.load() != 0).inspect(|signal| signal.abandon());
    }

    fn submit(&self, log: &mut CopyLog, copy: SignalledCopy) -> Result<()> {
        if self.waits_for_lost_signal(&copy) {
            self.abandon(copy.done);
            return Ok(());
        }
        let SignalledCopy { copies, after, done, is_timed } = &copy;
        let value = self.signals.find(*done).map_or(1, RawSignal::peek);
        let commands = (after.iter().map(|signal| Command::Await(signal.handle)))
            .chain(is_timed.then_some(Command::Start(done.handle)))
            .chain(copies.iter().copied().flat_map(row_commands))
            .chain([Command::Complete { signal: done.handle, value, is_timed: *is_timed }]);
        // The last command releases at system scope.
        let empty = || Work::new(Scope::System, Scope::Agent);
        let mut work = empty();
        for command in commands {
            if work.steps() + command.steps() > MAX_STEPS {
                log.producer.submit(Submission::new(std::mem::replace(&mut work, empty())))?;
            }
            work.push(command);
        }
        log.unfinished.push_back((log.producer.submit(Submission::new(work))?, copy));
        Ok(())
    }
}

impl fmt::Debug for CopyQueue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("CopyQueue")
    }
}

//! Where streams leave launches while every queue is taken, so that they need not wait for the scheduler's lock.
//!
//! A GPU's inbox is open only while independent launches wait for a queue. A further one could not run before the
//! scheduler next takes its lock anyway, which it is sure to do, and whoever takes that lock first empties the inbox.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kfd_sys::aql::Scope;

use super::line::Line;
use super::producer::FULL_BACKLOG;
use super::{Producer, Schedule, Submission, Timeline};
use crate::base::sync::{Guard, Lock};
use crate::hsa::channel::{LaunchForm, Work};

/// The bytes at which an inbox is full. The next launch takes the scheduler's lock, and so empties it.
const CAPACITY: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Inbox {
    /// It changes only under both the scheduler's lock and that of the mail.
    is_open: AtomicBool,
    mail: Lock<Mail>,
}

/// Launches in the order in which they were accepted, and their kernargs end to end.
#[derive(Default)]
pub(super) struct Mail {
    launches: Vec<(Arc<Timeline>, LaunchForm, Scope)>,
    /// It keeps its greatest length, so that no byte is zeroed only to be written again.
    kernargs: Vec<u8>,
    kernargs_used: usize,
}

/// An open inbox with room for a launch. No permit of its timeline can be taken away while it lives.
pub(crate) struct OpenInbox<'a> {
    timeline: &'a Arc<Timeline>,
    mail: Guard<'a, Mail>,
}

impl Inbox {
    /// Comes between two launches, as [`Handoff::interpose`](super::handoff::Handoff::interpose) does. The caller
    /// holds the scheduler's lock.
    pub(super) fn interpose(&self) {
        if self.is_open.load(Ordering::Relaxed) {
            drop(self.mail.lock());
        }
    }
}

impl Producer {
    /// The inbox, if a launch with so many bytes of kernargs would have to wait for a queue, and may be left there.
    #[inline]
    pub fn inbox(&self, kernargs: usize) -> Option<OpenInbox<'_>> {
        let timeline = self.timeline();
        let (inbox, progress) = (&timeline.station.inbox, &timeline.progress);
        let held_back = (progress.accepted() - progress.issued()) * Submission::weight_of(1, kernargs);
        let may_post = inbox.is_open.load(Ordering::Relaxed)
            && !timeline.has_loan.load(Ordering::Relaxed)
            && Line::of(timeline, false) == Line::Independent
            && held_back < FULL_BACKLOG;
        let mail = may_post.then(|| inbox.mail.lock())?;
        let bytes = mail.kernargs_used + kernargs + size_of_val(&*mail.launches);
        (inbox.is_open.load(Ordering::Relaxed) && bytes <= CAPACITY).then_some(OpenInbox { timeline, mail })
    }
}

impl OpenInbox<'_> {
    /// Accepts a launch that waits for nothing, and gives its number. Its timeline must have no open batch.
    #[inline]
    pub fn post(&mut self, form: LaunchForm, release: Scope, write_kernargs: impl FnOnce(&mut [u8])) -> u64 {
        let (mail, progress) = (&mut *self.mail, &self.timeline.progress);
        let segment = mail.kernargs_used..mail.kernargs_used + form.size;
        if mail.kernargs.len() < segment.end {
            mail.kernargs.resize(segment.end, 0);
        }
        mail.kernargs_used = segment.end;
        write_kernargs(&mut mail.kernargs[segment]);
        mail.launches.push((Arc::clone(self.timeline), form, release));
        let sequence = progress.accepted() + 1;
        progress.accept(sequence);
        sequence
    }
}

impl Schedule {
    /// Moves the launches of all inboxes to their backlogs.
    pub(super) fn empty_inboxes(&mut self) {
        for gpu in 0..self.pools.len() {
            if self.pools[gpu].station.inbox.is_open.load(Ordering::Relaxed) {
                self.empty_inbox(gpu, true);
            }
        }
    }

    /// Opens or closes each inbox as its line demands, and says whether that brought launches in.
    pub(super) fn adjust_inboxes(&mut self) -> bool {
        let mut has_brought_any = false;
        for gpu in 0..self.pools.len() {
            let pool = &self.pools[gpu];
            let is_wanted = pool.has_waiters_in(Line::Independent);
            if pool.station.inbox.is_open.load(Ordering::Relaxed) != is_wanted {
                has_brought_any |= self.empty_inbox(gpu, is_wanted);
            }
        }
        has_brought_any
    }

    fn empty_inbox(&mut self, gpu: usize, leaves_it_open: bool) -> bool {
        let (inbox, mut mail) = (&self.pools[gpu].station.inbox, std::mem::take(&mut self.spare_mail));
        {
            let mut waiting = inbox.mail.lock();
            inbox.is_open.store(leaves_it_open, Ordering::Relaxed);
            if !waiting.launches.is_empty() {
                std::mem::swap(&mut *waiting, &mut mail);
            }
        }
        let (has_any, mut start) = (!mail.launches.is_empty(), 0);
        for (timeline, form, release) in mail.launches.drain(..) {
            let (kernargs, mut work) =
                (&mail.kernargs[start..][..form.size], Work::new(Scope::Agent, release));
            start += form.size;
            work.push_launch(form, |segment| segment.copy_from_slice(kernargs));
            self.take_in(&timeline, Submission::new(work));
        }
        self.spare_mail = Mail { kernargs_used: 0, ..mail };
        has_any
    }

    /// Puts a submission that has its number at the end of its backlog.
    fn take_in(&mut self, timeline: &Arc<Timeline>, submission: Submission) {
        // All that a failed timeline had not issued is lost already.
        if timeline.has_failed() {
            return;
        }
        let mut agenda = self.take_agenda(timeline);
        let is_behind_others = self.is_behind_others(&agenda, false);
        // It may have been lent a queue since, into which nothing may be written ahead of the backlog.
        agenda.channel();
        agenda.add_to_backlog(submission);
        if is_behind_others {
            self.await_queue(&mut agenda);
            self.put_back(agenda);
        } else {
            self.revisit(agenda);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Device;
    use crate::hsa::channel::Footprint;
    use crate::hsa::schedule::Needs;

    #[test]
    fn a_queue_that_comes_just_after_a_launch_was_posted_takes_nothing_ahead_of_it() {
        let gpu = Device::emulated("gfx1100").unwrap();
        let producer = Producer::new(&gpu.context().unwrap().station, Needs::default());
        let (timeline, nothing) =
            (producer.timeline(), || Submission::new(Work::new(Scope::Agent, Scope::Agent)));
        producer.submit(nothing()).unwrap().reach().unwrap();
        let may_launch = || {
            let (_schedule, progress) = (timeline.station.scheduler.lock(), &timeline.progress);
            let footprint = Footprint { steps: 1, kernargs: 0, alignment: 16 };
            timeline.channel.enter().unwrap().launcher(progress, footprint, 0).is_some()
        };
        assert!(may_launch());

        // This is what posting does, and then emptying the inbox.
        timeline.progress.accept(2);
        assert!(!may_launch());
        timeline.station.scheduler.lock().take_in(timeline, nothing());
        timeline.at(2).reach().unwrap();
        assert!(may_launch());
    }
}

//! Which submissions use a buffer.
//!
//! Each timeline that uses it has a seat, with a permit to read or to write. While it holds that, nobody else has
//! used the buffer in a way that conflicts, so it notes further uses without the scheduler, from within its channel's
//! handoff or its GPU's inbox. Whoever wants a conflicting use takes the permit away and then passes through those two,
//! after which the seat shows every use that the permit allowed.

use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;

use super::Access;
use crate::base::sync::{AtomicU64, Lock, Ordering, Rank};
use crate::hsa::schedule::{Dependency, Point, Timeline};

/// The bits of an id that choose a branch.
const BITS: u32 = 2;
const MASK: u64 = (1 << BITS) - 1;
/// No timeline has this id.
const NOBODY: u64 = 0;
/// The number of entries up to which a record is not searched for stale ones.
const FEW_ENTRIES: usize = 8;

pub struct Usage {
    seats: Seat,
    record: Lock<Record>,
}

/// Seats form a tree. A timeline sits somewhere on the path that the digits of its id spell.
#[derive(Default)]
struct Seat {
    holder: AtomicU64,
    /// A permit is its holder's id. The seat may go to another at any time, so one load has to tell whose it is.
    may_read: AtomicU64,
    may_write: AtomicU64,
    branches: [OnceLock<Box<Seat>>; 1 << BITS],
    /// Padded, so that threads that read one buffer do not fight over a cache line.
    latest: CachePadded<Latest>,
}

/// The numbers of submissions, or 0.
#[derive(Default)]
struct Latest {
    any: AtomicU64,
    write: AtomicU64,
}

#[derive(Clone, Default)]
struct Record {
    seated: Vec<Arc<Timeline>>,
    /// The one of them that wrote last. No other has a permit to write.
    writer: Option<Arc<Timeline>>,
    /// Uses that the last write came after. They matter only because that write may be lost while they still run.
    earlier: Vec<Point>,
    entries_after_pruning: usize,
}

impl Seat {
    #[inline(always)]
    fn branch(&self, id: u64, depth: u32) -> &OnceLock<Box<Self>> {
        &self.branches[(id.rotate_right(depth * BITS) & MASK) as usize]
    }

    #[inline(always)]
    fn permit(&self, access: Access) -> &AtomicU64 {
        match access {
            Access::Read => &self.may_read,
            Access::ReadWrite => &self.may_write,
        }
    }

    #[inline(always)]
    fn find(&self, id: u64) -> Option<&Self> {
        self.find_by(id, |seat| &seat.holder)
    }

    /// The seat that has a timeline's id in some field.
    #[inline(always)]
    fn find_by(&self, id: u64, field: impl Fn(&Self) -> &AtomicU64) -> Option<&Self> {
        let (mut seat, mut depth) = (self, 0);
        while field(seat).load(Ordering::Relaxed) != id {
            // Most buffers have one user, who has the first seat.
            std::hint::cold_path();
            (seat, depth) = (seat.branch(id, depth).get()?, depth + 1);
        }
        Some(seat)
    }

    /// Takes away the permits that conflict with another's use, and says whether there were any.
    fn revoke_for(&self, access: Access) -> bool {
        let revoke = |permit: &AtomicU64| permit.swap(NOBODY, Ordering::Relaxed) != NOBODY;
        let could_write = revoke(&self.may_write);
        let could_read = access == Access::ReadWrite && revoke(&self.may_read);
        could_write || could_read
    }

    /// Only the holder of the record's lock calls this.
    fn take_vacant(&self, id: u64) -> &Self {
        let (mut seat, mut depth) = (self, 0);
        while seat.holder.load(Ordering::Relaxed) != NOBODY {
            (seat, depth) = (seat.branch(id, depth).get_or_init(Box::default), depth + 1);
        }
        seat.latest.write.store(0, Ordering::Relaxed);
        seat.holder.store(id, Ordering::Relaxed);
        seat
    }

    #[inline(always)]
    fn note(&self, sequence: u64, access: Access) {
        self.latest.any.store(sequence, Ordering::Relaxed);
        if access == Access::ReadWrite {
            self.latest.write.store(sequence, Ordering::Relaxed);
        }
    }
}

impl Usage {
    pub fn new() -> Self {
        Self { seats: Seat::default(), record: Lock::new(Rank::Usage, Record::default()) }
    }

    /// A record of the same uses and permits, for a caller who keeps everybody else from adding any.
    pub fn duplicate(&self) -> Self {
        let (record, seats) = (self.record.lock().clone(), Seat::default());
        for user in &record.seated {
            let (seat, copy) = (self.seat_of(user), seats.take_vacant(user.id));
            let pairs = [
                (&seat.may_read, &copy.may_read),
                (&seat.may_write, &copy.may_write),
                (&seat.latest.any, &copy.latest.any),
                (&seat.latest.write, &copy.latest.write),
            ];
            pairs.iter().for_each(|(from, to)| to.store(from.load(Ordering::Relaxed), Ordering::Relaxed));
        }
        Self { seats, record: Lock::new(Rank::Usage, record) }
    }

    /// Whether a use by the timeline with this id has nothing to wait for.
    #[inline(always)]
    pub fn permits(&self, id: u64, access: Access) -> bool {
        self.seats.find_by(id, |seat| seat.permit(access)).is_some()
    }

    /// Notes a use that was found to be permitted within the same use of the timeline's channel or inbox.
    #[inline(always)]
    pub fn note(&self, id: u64, sequence: u64, access: Access) {
        self.seats.find(id).inspect(|seat| seat.note(sequence, access));
    }

    /// Takes away the permits that conflict with a use, and gives what that has to wait for. The caller holds the
    /// schedule's lock from here until it has called [`admit`](Self::admit) or given up.
    pub fn contest(&self, user: &Timeline, access: Access) -> Vec<Dependency> {
        if self.permits(user.id, access) {
            return Vec::new();
        }
        let record = self.record.lock();
        let rivals = match access {
            Access::Read => record.writer.as_slice(),
            Access::ReadWrite => &record.seated[..],
        };
        for rival in rivals.iter().filter(|rival| rival.id != user.id) {
            if self.seat_of(rival).revoke_for(access) {
                rival.interpose();
            }
        }
        self.conflicts_in(&record, access).filter(|each| each.point.timeline.id != user.id).collect()
    }

    /// Notes a use that has been contested, and gives its timeline the permit for more like it.
    pub fn admit(&self, Point { timeline, sequence }: &Point, access: Access) {
        let mut record = self.record.lock();
        if access == Access::ReadWrite {
            let Record { seated, writer, earlier, .. } = &mut *record;
            earlier.extend(
                seated.extract_if(.., |other| other.id != timeline.id).map(|other| self.unseat(other)),
            );
            *writer = Some(Arc::clone(timeline));
        }
        self.prune(&mut record);
        let seat = self.seats.find(timeline.id).unwrap_or_else(|| {
            record.seated.push(Arc::clone(timeline));
            self.seats.take_vacant(timeline.id)
        });
        seat.note(*sequence, access);
        seat.may_read.store(timeline.id, Ordering::Relaxed);
        seat.permit(access).store(timeline.id, Ordering::Relaxed);
    }

    /// Forgets what is over for good, whenever the record has doubled.
    fn prune(&self, record: &mut Record) {
        let Record { seated, writer, earlier, entries_after_pruning } = record;
        if seated.len() + earlier.len() < FEW_ENTRIES.max(2 * *entries_after_pruning) {
            return;
        }
        let is_writer = |user: &Timeline| writer.as_ref().is_some_and(|writer| writer.id == user.id);
        let has_left = |user: &mut Arc<Timeline>| {
            user.is_closed() && !is_writer(user) && self.last_use(user).is_settled()
        };
        seated.extract_if(.., has_left).for_each(|user| _ = self.unseat(user));
        earlier.retain(|point| !point.is_settled());
        *entries_after_pruning = seated.len() + earlier.len();
    }

    fn seat_of(&self, user: &Timeline) -> &Seat {
        self.seats.find(user.id).expect("every timeline of the record has a seat")
    }

    fn last_use(&self, user: &Arc<Timeline>) -> Point {
        user.at(self.seat_of(user).latest.any.load(Ordering::Relaxed))
    }

    fn unseat(&self, timeline: Arc<Timeline>) -> Point {
        let seat = self.seat_of(&timeline);
        seat.revoke_for(Access::ReadWrite);
        seat.holder.store(NOBODY, Ordering::Relaxed);
        Point { sequence: seat.latest.any.load(Ordering::Relaxed), timeline }
    }

    fn last_write_in(&self, record: &Record) -> Option<Point> {
        record
            .writer
            .as_ref()
            .map(|writer| writer.at(self.seat_of(writer).latest.write.load(Ordering::Relaxed)))
    }

    /// A use needs the last write, which stays spoilt if it is lost. A write must only not overtake the reads.
    fn conflicts_in<'a>(
        &'a self,
        record: &'a Record,
        access: Access,
    ) -> impl Iterator<Item = Dependency> + 'a {
        let readers = if access == Access::ReadWrite { &record.seated[..] } else { &[] };
        let reads =
            readers.iter().map(|reader| Dependency { point: self.last_use(reader), is_needed: false });
        self.last_write_in(record).map(|point| Dependency { point, is_needed: true }).into_iter().chain(reads)
    }

    pub fn last_write(&self) -> Option<Point> {
        self.last_write_in(&self.record.lock())
    }

    /// What a use by the host has to wait for. Only a point in an open batch is unsubmitted.
    pub fn conflicts(&self, access: Access) -> Vec<Dependency> {
        let conflicts: Vec<_> = self.conflicts_in(&self.record.lock(), access).collect();
        // Another thread may have noted a launch and be about to submit it.
        let early = conflicts.iter().filter(|each| each.point.is_unsubmitted());
        early.for_each(|each| each.point.timeline.channel.interpose());
        conflicts
    }

    /// The points after which no GPU touches the buffer.
    pub fn uses(&self) -> Vec<Point> {
        let record = self.record.lock();
        record.seated.iter().map(|user| self.last_use(user)).chain(record.earlier.iter().cloned()).collect()
    }
}

//! A channel's unfinished submissions: the signal of each, and where it lies in the rings.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use kfd_sys::aql::Scope;

use super::{Cursor, DEPTH, Progress, prefetch};
use crate::base::Result;
use crate::driver::{Effort, Vm};
use crate::hsa::signal::{SignalPool, SignalSlot};

/// Stands for the position of a launch that is in no batch or graph.
const NO_POSITION: u32 = u32::MAX;

/// Where a submission lies in the rings.
#[derive(Clone, Copy, Default)]
pub(super) struct Stretch {
    pub start: Cursor,
    pub packets: u32,
    first_launch: u32,
}

impl Stretch {
    /// The position of its first launch in a batch or graph, cut to 32 bits.
    pub fn first_launch(&self) -> Option<usize> {
        (self.first_launch != NO_POSITION).then_some(self.first_launch as usize)
    }
}

/// What a launch reads and writes for its submission, together so that one prefetch brings both.
#[derive(Clone, Copy)]
struct Entry {
    stretch: Stretch,
    /// The address of its signal.
    signal: u64,
}

/// The signal of each of a channel's submissions, by number modulo the depth. Threads read it without a lock, so it
/// outlives its channel and then serves another.
pub(crate) struct SignalTable {
    addresses: [AtomicU64; DEPTH],
    pool: Arc<SignalPool>,
}

impl SignalTable {
    #[inline]
    pub(super) fn address(&self, sequence: u64) -> u64 {
        self.addresses[sequence as usize % DEPTH].load(Ordering::Relaxed)
    }

    #[inline]
    pub fn is_zero(&self, sequence: u64) -> bool {
        #[allow(unsafe_code)]
        // SAFETY: the table only ever holds addresses from this pool.
        unsafe {
            self.pool.is_zero(self.address(sequence))
        }
    }
}

pub(super) struct Ledger {
    pub table: Arc<SignalTable>,
    pool: Arc<SignalPool>,
    /// All these are by number modulo the depth. A signal that something else may be reading moves to `held`.
    entries: Box<[Entry; DEPTH]>,
    signals: Vec<Option<SignalSlot>>,
    held: BTreeMap<usize, Arc<SignalSlot>>,
    /// The number of the submission that is being written, where it starts, and the fence that it needs at its end.
    pub open: u64,
    pub open_stretch: Stretch,
    release: Scope,
    /// The last submission that is known here to have completed.
    pub retired: u64,
}

impl Ledger {
    pub fn new(vm: &Arc<Vm>, pool: &Arc<SignalPool>, table: &OnceLock<Arc<SignalTable>>) -> Result<Self> {
        let signals = pool.take_many(vm, DEPTH, Effort::Queues)?;
        let make_table = || {
            let addresses = std::array::from_fn(|index| signals[index].address().into());
            Arc::new(SignalTable { addresses, pool: Arc::clone(pool) })
        };
        let table = Arc::clone(table.get_or_init(make_table));
        for (address, signal) in table.addresses.iter().zip(&signals) {
            address.store(signal.address(), Ordering::Relaxed);
        }
        let entry = |signal: &SignalSlot| Entry { stretch: Stretch::default(), signal: signal.address() };
        let entries: Box<[_]> = signals.iter().map(entry).collect();
        Ok(Self {
            table,
            pool: Arc::clone(pool),
            entries: entries.try_into().ok().expect("there is a signal for each"),
            signals: signals.into_iter().map(Some).collect(),
            held: BTreeMap::new(),
            open: 1,
            open_stretch: Stretch::default(),
            release: Scope::Agent,
            retired: 0,
        })
    }

    #[inline(always)]
    fn open_index(&self) -> usize {
        self.open as usize % DEPTH
    }

    /// Whether anything has been written for the open submission, with the rings at `next`.
    #[inline(always)]
    pub fn has_open_part(&self, next: Cursor) -> bool {
        next.packets != self.open_stretch.start.packets
    }

    /// Whether nothing is due before the open submission. A launch that was left in an inbox just before the timeline
    /// got this channel must not be overtaken.
    #[inline(always)]
    pub fn is_next(&self, progress: &Progress) -> bool {
        progress.accepted() < self.open
    }

    /// Whether the submission that last had the open one's signal has completed.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.open <= self.retired + DEPTH as u64
    }

    /// Whether something else may still be reading the open submission's signal.
    #[inline(always)]
    pub fn is_signal_held(&self) -> bool {
        !self.held.is_empty() && self.signals[self.open_index()].is_none()
    }

    pub fn stretch(&self, sequence: u64) -> Stretch {
        if sequence < self.open { self.entries[sequence as usize % DEPTH].stretch } else { self.open_stretch }
    }

    /// Notes work that is about to join the open submission.
    #[inline(always)]
    pub fn begin(&mut self, next: Cursor, position: Option<u32>) {
        if !self.has_open_part(next) {
            self.open_stretch.first_launch = position.unwrap_or(NO_POSITION);
        }
    }

    /// Makes the fence at the end of the open submission at least this wide.
    #[inline(always)]
    pub fn widen_release(&mut self, release: Scope) {
        if release == Scope::System {
            self.release = release;
        }
    }

    pub fn hold_signal(&mut self, sequence: u64) -> Arc<SignalSlot> {
        let index = sequence as usize % DEPTH;
        let share = || Arc::new(self.signals[index].take().expect("a signal is in one of the two"));
        Arc::clone(self.held.entry(index).or_insert_with(share))
    }

    pub fn renew_signal(&mut self, vm: &Arc<Vm>) -> Result<()> {
        let index = self.open_index();
        let Some(held) = self.held.remove(&index) else { return Ok(()) };
        let signal = Arc::try_unwrap(held).or_else(|held| {
            self.pool.take(vm, 0, Effort::Heaps).inspect_err(|_| _ = self.held.insert(index, held))
        })?;
        self.table.addresses[index].store(signal.address(), Ordering::Relaxed);
        self.entries[index].signal = signal.address();
        self.signals[index] = Some(signal);
        Ok(())
    }

    /// Sets the open submission's signal to 1 and counts it as issued. It gives the signal, and the fence before it.
    #[inline(always)]
    pub fn issue(&mut self, progress: &Progress) -> (u64, Scope) {
        let signal = self.entries[self.open_index()].signal;
        self.pool.note_set(signal);
        #[allow(unsafe_code)]
        // SAFETY: the entries and the table only ever hold addresses from this pool.
        unsafe { self.pool.fields_at(signal) }.value.store(1, Ordering::Release);
        progress.issue(self.open);
        (signal, std::mem::replace(&mut self.release, Scope::Agent))
    }

    /// Opens the next submission, with the rings at `next`.
    #[inline(always)]
    pub fn advance(&mut self, next: Cursor) {
        let packets = (next.packets - self.open_stretch.start.packets) as u32;
        self.entries[self.open_index()].stretch = Stretch { packets, ..self.open_stretch };
        (self.open, self.open_stretch.start) = (self.open + 1, next);
    }

    /// Fetches the signal that is so many submissions ahead, and the entry that will tell the one after that.
    #[inline(always)]
    pub fn prefetch(&self, ahead: u64) {
        let entry = |sequence: u64| &self.entries[sequence as usize % DEPTH];
        prefetch(entry(self.open + ahead).signal);
        prefetch(std::ptr::from_ref(entry(self.open + 2 * ahead)) as u64);
    }
}

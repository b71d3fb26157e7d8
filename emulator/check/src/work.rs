//! One packet or command, and what its waves learn of each other through atomics and flags.
//!
//! Machine code has no release or acquire. A release is any atomic or flag that a wave writes once it has waited for
//! its stores. An acquire is any coherent read of that, and it serves plain loads once the wave has emptied its caches.

use std::sync::Mutex;

use aqlrt_shader::{Coherence, Launch, Verb};
use foldhash::HashMap;
use kfd_sys::tool::Argument;

use crate::lock;
use crate::order::Clock;

/// Flags are told apart only by their address modulo this many words, which keeps what a wave knows small.
pub(crate) const CHANNELS: usize = 32;
/// How many releases of one wave are kept apart. Older ones are merged, which can only hide a race.
const MOST_RELEASES: usize = 4;

/// A dispatch, a copy, or a packet that does neither.
pub struct Work {
    /// Its queue's place in the clocks, and its own number on that queue, from 1.
    pub(crate) slot: usize,
    pub(crate) number: u64,
    /// What was over when it started.
    pub(crate) clock: Clock,
    pub(crate) kernel: Option<Kernel>,
    /// The numbers of the findings that it has added to.
    pub(crate) findings: Mutex<Vec<usize>>,
    releases: Mutex<HashMap<[u32; 3], Vec<Release>>>,
    /// What its waves have learnt the end of.
    pub(crate) acquired: Mutex<Clock>,
}

pub(crate) struct Kernel {
    pub launch: Launch,
    /// The parts of blocks that it was given, if the runtime has said.
    pub arguments: Vec<Argument>,
    pub is_cooperative: bool,
    pub code_version: u64,
}

/// The ways of touching memory that differ in what they race with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    Load,
    CoherentLoad,
    Store,
    /// A store on a GPU whose atomic stores look like any other.
    PossibleFlag,
    CoherentStore,
    /// A swap or a compare-and-swap, of which locks and other atomics are made.
    Exchange,
    Arithmetic,
}

impl Usage {
    /// A GPU `marks_stores` if an atomic store has bits of its own.
    pub fn of(verb: Verb, coherence: Coherence, marks_stores: bool) -> Self {
        match (verb, coherence > Coherence::Workgroup) {
            (Verb::Load, false) => Self::Load,
            (Verb::Load, true) => Self::CoherentLoad,
            (Verb::Store, _) if !marks_stores => Self::PossibleFlag,
            (Verb::Store, false) => Self::Store,
            (Verb::Store, true) => Self::CoherentStore,
            (Verb::Atomic { name, .. }, _)
                if ["swap", "xchg", "cmpst"].iter().any(|part| name.contains(part)) =>
            {
                Self::Exchange
            }
            (Verb::Atomic { .. }, _) => Self::Arithmetic,
        }
    }

    pub fn is_load(self) -> bool {
        matches!(self, Self::Load | Self::CoherentLoad)
    }

    pub fn is_store(self) -> bool {
        matches!(self, Self::Store | Self::PossibleFlag | Self::CoherentStore)
    }

    pub fn action(self) -> &'static str {
        match self {
            _ if self.is_load() => "load",
            _ if self.is_store() => "store",
            _ => "atomic operation",
        }
    }

    /// Whether the two, of which one writes, must be ordered.
    pub fn conflicts_with(self, other: Self) -> bool {
        use Usage::*;
        let is_harmless = |one, other| match one {
            // A loop around a compare-and-swap starts with a plain load.
            Load => other == Exchange,
            PossibleFlag => matches!(other, CoherentLoad | Exchange),
            CoherentLoad | CoherentStore | Exchange | Arithmetic => {
                !matches!(other, Load | Store | PossibleFlag)
            }
            Store => false,
        };
        !is_harmless(self, other) && !is_harmless(other, self)
    }
}

/// How far a wave had got at one of its accesses.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Moment {
    /// How many barriers it had arrived at.
    pub phase: u32,
    /// How many accesses to global memory it had made.
    pub order: u32,
    /// The last store that it had waited for.
    pub stores_done: u32,
}

/// A wave's making public of what it and its workgroup had done by some moment.
struct Release {
    wave: u8,
    moment: Moment,
    /// A bit for each channel that it was made on, and the first tick at which it was.
    channels: u32,
    tick: u32,
}

/// What a wave knows to be over, besides what was when its dispatch started.
#[derive(Clone, Default)]
pub(crate) struct Knowledge {
    pub works: Clock,
    /// For each channel, the tick up to which it knows the releases.
    pub ticks: [u32; CHANNELS],
    pub is_any: bool,
}

impl Knowledge {
    pub fn join(&mut self, other: &Self) {
        if other.is_any {
            self.works.join(&other.works);
            self.ticks.iter_mut().zip(other.ticks).for_each(|(own, other)| *own = other.max(*own));
            self.is_any = true;
        }
    }

    /// A bit for each channel on which it knows a tick.
    fn channels_at(&self, tick: u32) -> u32 {
        (0..).zip(self.ticks).map(|(channel, known)| u32::from(known >= tick) << channel).sum()
    }
}

pub(crate) fn channel_of(address: u64) -> u32 {
    1 << (address / 4 % CHANNELS as u64)
}

impl Work {
    pub(crate) fn new(slot: usize, number: u64, clock: Clock, kernel: Option<Kernel>) -> Self {
        let (findings, releases, acquired) = Default::default();
        Self { slot, number, clock, kernel, findings, releases, acquired }
    }

    pub(crate) fn final_clock(&self) -> Clock {
        let mut clock = Clock::after(self);
        clock.join(&lock(&self.acquired));
        clock
    }

    pub(crate) fn release(&self, (group, wave): ([u32; 3], u8), moment: Moment, channels: u32, tick: u32) {
        let mut all = lock(&self.releases);
        let releases = all.entry(group).or_default();
        let mut own = (0..releases.len()).filter(|&index| releases[index].wave == wave);
        if let (Some(first), Some(second), true) = (own.next(), own.next(), own.count() + 2 >= MOST_RELEASES)
        {
            let (later, Release { moment, channels, .. }) = (releases.remove(second), &mut releases[first]);
            moment.phase = moment.phase.max(later.moment.phase);
            moment.order = moment.order.max(later.moment.order);
            moment.stores_done = moment.stores_done.max(later.moment.stores_done);
            *channels |= later.channels;
        }
        releases.push(Release { wave, moment, channels, tick });
    }

    /// Whether an access has been released, and a wave knows that. A store has its `ticket`, and other accesses 0.
    pub(crate) fn has_released(
        &self,
        (group, wave): ([u32; 3], u8),
        access: Moment,
        ticket: u32,
        knowledge: &Knowledge,
    ) -> bool {
        let covers = |Release { wave: own, moment, .. }: &Release| {
            let is_over =
                access.order == moment.order || access.order < moment.order && ticket <= moment.stores_done;
            access.phase < moment.phase || *own == wave && is_over
        };
        let is_known = |release: &Release| release.channels & knowledge.channels_at(release.tick) != 0;
        lock(&self.releases)
            .get(&group)
            .is_some_and(|all| all.iter().any(|each| covers(each) && is_known(each)))
    }
}

impl std::fmt::Debug for Work {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Work").field(&self.slot).field(&self.number).finish()
    }
}

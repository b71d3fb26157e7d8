//! The queues of one GPU, and which of them are on the hardware.
//!
//! A GPU has `num_cp_queues` slots for compute queues, and with more queues than that the firmware has them
//! take turns (`pm_calc_rlib_size`). A card also gives turns to idle and blocked queues, which only costs
//! time. Here a queue gets a slot when it could move, and gives it up when it cannot or its quantum is spent.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use super::eviction::EvictionTimer;
use super::grid::Grid;
use super::queue::Queue;
use super::{Format, Ring};
use crate::config::Evictions;
use crate::hardware::{Device, Hardware};

/// The steps of a turn. A step is a slice of a dispatch, or a poll in which the queue moved. Kernels that wait
/// for each other spin through whole turns, so a longer one slows them in proportion.
const QUANTUM: u32 = 2;

pub(super) struct Runlist {
    entries: BTreeMap<u32, Entry>,
    slots: usize,
    /// The compute queues that hold a slot, in the order in which they got it.
    holders: VecDeque<u32>,
    /// The compute queues that wait for a slot, in the order in which they will get one.
    line: VecDeque<u32>,
    /// The queue that had the last slice.
    last_served: u32,
    evictions: EvictionTimer,
}

struct Entry {
    queue: Queue,
    place: Place,
    /// The steps since the queue came onto the hardware.
    steps: u32,
    moved_at_last_poll: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    OffHardware,
    InLine,
    OnHardware,
}

impl Entry {
    fn poll(&mut self, hardware: &Hardware) -> bool {
        self.moved_at_last_poll = self.queue.serve(hardware, Queue::poll);
        self.steps = self.steps.saturating_add(self.moved_at_last_poll.into());
        self.moved_at_last_poll
    }

    /// Puts the queue on the hardware, and says whether it moved.
    fn begin_turn(&mut self, hardware: &Hardware) -> bool {
        (self.place, self.steps) = (Place::OnHardware, 0);
        self.queue.serve(hardware, Queue::load);
        self.poll(hardware)
    }

    fn end_turn(&mut self, hardware: &Hardware) {
        if self.place == Place::OnHardware {
            self.queue.serve(hardware, Queue::save);
        }
        self.place = Place::OffHardware;
    }
}

impl Runlist {
    pub fn new(device: &Device, evictions: Evictions) -> Self {
        Self {
            entries: BTreeMap::new(),
            slots: device.hardware_queues(),
            holders: VecDeque::new(),
            line: VecDeque::new(),
            last_served: 0,
            evictions: EvictionTimer::new(evictions, device.index),
        }
    }

    pub fn queues(&mut self) -> impl Iterator<Item = &mut Queue> {
        self.entries.values_mut().map(|entry| &mut entry.queue)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn add(&mut self, hardware: &Hardware, queue: Queue) {
        let entry = Entry { queue, place: Place::OffHardware, steps: 0, moved_at_last_poll: false };
        self.entries.insert(entry.queue.spec.id, entry);
        let live = self.queues().filter(|queue| queue.spec.format == Format::Aql).count() as u64;
        hardware
            .report
            .count(|counters| counters.peak_compute_queues = counters.peak_compute_queues.max(live));
    }

    /// Takes a queue off the hardware and gives it new settings, with which it may come back.
    pub fn update(&mut self, hardware: &Hardware, id: u32, ring: Ring) {
        self.withdraw(id);
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.end_turn(hardware);
            entry.queue.update(ring);
        }
    }

    pub fn remove(&mut self, id: u32) -> Option<Queue> {
        self.withdraw(id);
        self.entries.remove(&id).map(|entry| entry.queue)
    }

    fn withdraw(&mut self, id: u32) {
        self.holders.retain(|&other| other != id);
        self.line.retain(|&other| other != id);
    }

    /// Serves every queue, and says whether any moved or an eviction went on.
    pub fn poll(&mut self, hardware: &Hardware) -> bool {
        self.evictions.count_poll();
        if self.evictions.is_evicting() {
            // The queues could come back at any of these polls, so each is checked as if they did.
            self.remap(hardware);
            return true;
        }
        let mut moved = false;
        for (&id, entry) in self.entries.iter_mut().filter(|(_, entry)| entry.queue.spec.ring.active) {
            match entry.place {
                Place::OnHardware => moved |= entry.poll(hardware),
                // The driver makes no more SDMA queues than the engines hold.
                Place::OffHardware if entry.queue.spec.format == Format::Sdma => {
                    moved |= entry.begin_turn(hardware)
                }
                Place::OffHardware if entry.queue.serve(hardware, Queue::wants_a_turn) => {
                    entry.place = Place::InLine;
                    self.line.push_back(id);
                }
                Place::OffHardware | Place::InLine => {}
            }
        }
        moved |= self.give_turns(hardware);
        if moved {
            self.count_step(hardware);
        }
        moved
    }

    /// Gives slots to the queues in line for as long as any can be had, and says whether one of them moved.
    fn give_turns(&mut self, hardware: &Hardware) -> bool {
        let mut moved = false;
        while !self.line.is_empty() && (self.holders.len() < self.slots || self.end_a_turn(hardware)) {
            let Some(entry) = self.line.pop_front().and_then(|id| self.entries.get_mut(&id)) else { break };
            self.holders.push_back(entry.queue.spec.id);
            moved |= entry.begin_turn(hardware);
        }
        moved
    }

    /// Takes the slot from a queue that has no use for it, or else from one whose quantum is spent. Says whether
    /// there was one.
    fn end_a_turn(&mut self, hardware: &Hardware) -> bool {
        let holders = || self.holders.iter().map(|id| &self.entries[id]);
        let position = holders()
            .position(|entry| !entry.moved_at_last_poll && !entry.queue.has_live_grid())
            .or_else(|| holders().position(|entry| entry.steps >= QUANTUM));
        let id = position.and_then(|position| self.holders.remove(position));
        let Some(entry) = id.and_then(|id| self.entries.get_mut(&id)) else { return false };
        entry.end_turn(hardware);
        hardware.report.count(|counters| counters.queue_turns += 1);
        true
    }

    /// Takes every queue off the hardware, and puts it back.
    pub fn remap(&mut self, hardware: &Hardware) {
        for entry in self.entries.values_mut().filter(|entry| entry.place == Place::OnHardware) {
            entry.queue.serve(hardware, Queue::save);
            entry.queue.serve(hardware, Queue::load);
        }
    }

    fn count_step(&mut self, hardware: &Hardware) {
        if self.evictions.count_step() {
            hardware.report.count(|counters| counters.evictions += 1);
        }
    }

    /// The dispatch that gets the next slice. The queues on the hardware share the threads evenly.
    pub fn next_grid(&mut self, hardware: &Hardware) -> Option<Arc<Grid>> {
        if self.evictions.is_evicting() {
            return None;
        }
        let later = self.entries.range((Bound::Excluded(self.last_served), Bound::Unbounded));
        let (id, grid) = later
            .chain(self.entries.range(..=self.last_served))
            .filter(|(_, entry)| entry.place == Place::OnHardware)
            .find_map(|(&id, entry)| Some((id, entry.queue.next_grid()?)))?;
        self.last_served = id;
        self.entries.entry(id).and_modify(|entry| entry.steps = entry.steps.saturating_add(1));
        self.count_step(hardware);
        Some(grid)
    }
}

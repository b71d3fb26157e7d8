//! When a GPU's queues are evicted.
//!
//! Linux takes them off the hardware at moments that a process cannot foresee: when its memory moves
//! (`kfd_process_evict_queues`), and before gfx11 whenever any process makes a queue (`execute_queues_cpsch`).
//! Here the moments are counted in steps of work, so an idle GPU costs nothing and a slow host changes nothing.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::config::Evictions;

/// The most polls for which the queues stay off the hardware.
const LONGEST_EVICTION: u64 = 32;

pub(super) struct EvictionTimer {
    settings: Evictions,
    gpu: usize,
    draws: u64,
    /// The steps before the next eviction, or 0 if there will be none.
    steps_left: u64,
    /// The coming polls at which the queues will be off the hardware.
    polls_left: u64,
    is_evicting: bool,
}

impl EvictionTimer {
    pub fn new(settings: Evictions, gpu: usize) -> Self {
        let mut timer = Self { settings, gpu, draws: 0, steps_left: 0, polls_left: 0, is_evicting: false };
        timer.wind();
        timer
    }

    /// The seed's next number from 1 to `most`.
    fn draw(&mut self, most: u64) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.settings.seed, self.gpu, self.draws).hash(&mut hasher);
        self.draws += 1;
        1 + hasher.finish() % most
    }

    fn wind(&mut self) {
        if self.settings.mean_steps != 0 {
            self.steps_left = self.draw(2 * u64::from(self.settings.mean_steps) - 1);
        }
    }

    /// Counts a step of work, and says whether it makes an eviction begin at the next poll.
    ///
    /// That wait lets a poll and a slice happen between any two evictions, so neither can starve.
    pub fn count_step(&mut self) -> bool {
        if self.polls_left > 0 {
            return false;
        }
        let begins = self.steps_left == 1;
        self.steps_left = self.steps_left.saturating_sub(1);
        if begins {
            self.polls_left = self.draw(LONGEST_EVICTION);
            self.wind();
        }
        begins
    }

    /// Whether the queues were off the hardware at the last poll.
    pub fn is_evicting(&self) -> bool {
        self.is_evicting
    }

    pub fn count_poll(&mut self) {
        self.is_evicting = self.polls_left > 0;
        self.polls_left = self.polls_left.saturating_sub(1);
    }
}

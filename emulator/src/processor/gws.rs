//! The global wave sync unit: barriers among the workgroups of a cooperative launch.

use aqlrt_shader::GridStep;

use crate::Rule;
use crate::hardware::{Stop, require};

/// How many barriers a GPU has.
pub(crate) const RESOURCES: u32 = 64;

#[derive(Clone, Copy, Default)]
struct Barrier {
    /// How many waves are to arrive before the last one. Nothing until it is initialised.
    others: Option<u32>,
    releases: u64,
}

/// One process's share of a GPU's unit.
pub(crate) struct WaveSync {
    /// The one queue whose waves may use it.
    pub queue: Option<u32>,
    barriers: [Barrier; RESOURCES as usize],
}

impl WaveSync {
    pub fn of(queue: Option<u32>) -> Self {
        Self { queue, barriers: [Barrier::default(); _] }
    }

    /// Takes a wave's step, and gives how often the barrier had opened before it.
    pub fn step(&mut self, queue: u32, resource: u32, step: GridStep) -> Result<u64, Stop> {
        require!(
            self.queue == Some(queue),
            BadGridBarrier,
            "a wave of queue {queue} uses the global wave sync, which that queue has not been given; launch \
             cooperatively"
        );
        let barrier = &mut self.barriers[(resource % RESOURCES) as usize];
        let before = barrier.releases;
        match (step, barrier.others) {
            (GridStep::Initialise { others }, _) => barrier.others = Some(others),
            (GridStep::Arrive { .. }, None) => {
                let detail =
                    format!("a wave arrives at the global barrier {resource}, which nothing has initialised");
                return Err(Stop::Violation(Rule::BadGridBarrier, detail));
            }
            (GridStep::Arrive { others_next }, Some(0)) => {
                *barrier = Barrier { others: Some(others_next), releases: before + 1 }
            }
            (GridStep::Arrive { .. }, Some(others)) => barrier.others = Some(others - 1),
            (GridStep::Look, _) => {}
        }
        Ok(before)
    }
}

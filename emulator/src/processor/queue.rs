//! A queue of either format, as the scheduler handles it.

use std::sync::Arc;

use super::aql::AqlQueue;
use super::grid::Grid;
use super::sdma::SdmaQueue;
use super::{Context, Format, QueueSpec, Ring, Watch};
use crate::hardware::{Hardware, Stop, require};

pub(super) struct Queue {
    pub spec: QueueSpec,
    engine: Engine,
    has_been_active: bool,
    watch: Watch,
}

enum Engine {
    Aql(Box<AqlQueue>),
    Sdma(SdmaQueue),
}

impl Queue {
    pub fn new(spec: QueueSpec) -> Self {
        let engine = match spec.format {
            Format::Aql => Engine::Aql(Box::default()),
            Format::Sdma => Engine::Sdma(SdmaQueue::default()),
        };
        Self { spec, engine, has_been_active: spec.ring.active, watch: Watch::default() }
    }

    /// Runs `step` unless the GPU has stopped, and stops the GPU if it fails.
    pub fn serve<T: Default>(
        &mut self,
        hardware: &Hardware,
        step: fn(&mut Self, Context<'_>) -> Result<T, Stop>,
    ) -> T {
        let (spec, device) = (self.spec, &hardware.devices[self.spec.gpu]);
        if device.is_stopped() {
            return T::default();
        }
        loop {
            let outcome = step(self, Context { hardware, device, pages: &device.pages.read(), queue: &spec });
            match outcome {
                Ok(result) => return result,
                // A copy engine goes on from the last bytes that it has finished.
                Err(Stop::Fault(fault))
                    if spec.format == Format::Sdma && hardware.serve_fault(device, fault) => {}
                Err(cause) => {
                    hardware.stop(device, cause);
                    return T::default();
                }
            }
        }
    }

    /// Takes the driver's new settings.
    pub fn update(&mut self, ring: Ring) {
        self.spec.ring = ring;
        self.has_been_active |= ring.active;
        if let Engine::Aql(aql) = &mut self.engine {
            aql.update(ring.active);
        }
    }

    pub fn next_grid(&self) -> Option<Arc<Grid>> {
        match &self.engine {
            Engine::Aql(aql) => aql.next_grid(),
            Engine::Sdma(_) => None,
        }
    }

    pub fn has_live_grid(&self) -> bool {
        matches!(&self.engine, Engine::Aql(aql) if aql.has_live_grid())
    }

    pub fn start(&mut self, context: Context<'_>) -> Result<(), Stop> {
        match &mut self.engine {
            Engine::Aql(aql) => aql.start(context),
            Engine::Sdma(sdma) => sdma.start(context),
        }
    }

    pub fn poll(&mut self, context: Context<'_>) -> Result<bool, Stop> {
        match &mut self.engine {
            Engine::Aql(aql) => aql.poll(context),
            Engine::Sdma(sdma) => sdma.poll(context),
        }
    }

    /// Whether a queue that is off the hardware would move if it were on it.
    pub fn wants_a_turn(&mut self, context: Context<'_>) -> Result<bool, Stop> {
        match &mut self.engine {
            Engine::Aql(aql) => aql.wants_a_turn(context),
            Engine::Sdma(_) => Ok(true),
        }
    }

    /// What the firmware does as the queue leaves the hardware.
    pub fn save(&mut self, context: Context<'_>) -> Result<(), Stop> {
        match &self.engine {
            Engine::Aql(aql) => aql.save(context),
            Engine::Sdma(_) => Ok(()),
        }
    }

    /// What the firmware does as the queue comes onto the hardware.
    pub fn load(&mut self, context: Context<'_>) -> Result<(), Stop> {
        match &mut self.engine {
            Engine::Aql(aql) => aql.load(context),
            Engine::Sdma(sdma) => sdma.load(context),
        }
    }

    /// Looks for what would hang forever.
    pub fn audit(&mut self, context: Context<'_>) -> Result<(), Stop> {
        let never_runs = !self.has_been_active && context.pages.load(self.spec.write_pointer)? != 0;
        require!(
            !self.watch.has_expired(context, never_runs, 0),
            SilentHang,
            "queue {} has work, but its queue_percentage is 0, so it never runs",
            self.spec.id
        );
        match &mut self.engine {
            _ if !self.spec.ring.active => Ok(()),
            Engine::Aql(aql) => aql.audit(context),
            Engine::Sdma(sdma) => sdma.audit(context),
        }
    }
}

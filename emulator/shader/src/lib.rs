//! The software GPU's shader core: runs AMDGPU machine code.

mod bus;
mod dispatch;
mod error;

pub use bus::{Access, Bus, Span};
pub use dispatch::{Dispatch, Program, Scratch, TrapHandler};
pub use error::Error;

/// One GPU's decoded instructions, shared by its threads. Stale until invalidated.
#[derive(Debug, Default)]
pub struct InstructionCache {}

impl InstructionCache {
    /// Forgets every instruction.
    pub fn invalidate(&self) {}
}

/// A checked dispatch, shared by the threads that run its workgroups.
#[derive(Debug)]
pub struct Launch(Dispatch);

impl Launch {
    /// Checks `dispatch` and reads any preloaded kernel arguments through `bus`.
    pub fn new(dispatch: Dispatch, _bus: &dyn Bus) -> Result<Self, Error> {
        Ok(Self(dispatch))
    }

    /// The number of workgroups on each axis, partial ones included.
    pub fn group_counts(&self) -> [u32; 3] {
        std::array::from_fn(|axis| self.0.grid_size[axis].div_ceil(self.0.group_size[axis]))
    }

    /// The number of waves in a full workgroup, which is the number of scratch slots that it takes.
    pub fn waves_per_group(&self) -> u32 {
        self.0.group_size.iter().product::<u32>().div_ceil(32)
    }
}

/// Why [`Workgroup::run`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Every wave has ended.
    Finished,
    /// The budget is used up, or every wave sleeps; run it again.
    Paused,
    /// The waves that are left are halted, or wait at a barrier for one that is. It will never finish.
    Halted,
}

/// The waves and LDS of one workgroup. Reusing one saves its allocations.
#[derive(Debug, Default)]
pub struct Workgroup {}

impl Workgroup {
    /// Sets up group `id` of `launch`. Its waves use the scratch slots from `first_scratch_slot` on.
    pub fn start(&mut self, _launch: &Launch, _id: [u32; 3], _first_scratch_slot: u32) {}

    /// Runs for about `budget` wave-instructions at most. `launch` is the one given to `start`.
    pub fn run(
        &mut self,
        launch: &Launch,
        _bus: &dyn Bus,
        _cache: &InstructionCache,
        _budget: u64,
    ) -> Result<Progress, Error> {
        Err(Error::UnsupportedTarget(launch.0.gfx_target_version))
    }

    /// The number of wave-instructions run since `start`.
    pub fn instructions(&self) -> u64 {
        0
    }
}

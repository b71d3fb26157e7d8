//! Interleaves the waves of one workgroup.

use std::fmt;
use std::ops::Range;

use crate::cache::{Fetcher, RecentBlocks};
use crate::execute::{Machine, TurnEnd};
use crate::inspect::{Inspection, Shadow};
use crate::memory::Memory;
use crate::plan::Staging;
use crate::simd::{Simd, widest};
use crate::wave::{POISON, State, Wave, scalar};
use crate::{Bus, Error, Inspector, InstructionCache, Launch, Piece, Site, Turn};

/// How many instructions a wave runs before the next has its turn, so that one may spin on another.
const TURN_INSTRUCTIONS: u64 = 2048;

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
#[derive(Default)]
pub struct Workgroup {
    /// Those past `wave_count` are spare.
    waves: Vec<Wave>,
    wave_count: usize,
    /// Whose turn is next.
    next: usize,
    lds: Vec<u32>,
    ranges: Vec<Range<u64>>,
    staging: AlignedStaging,
    elements: Vec<f64>,
    pieces: Vec<Piece>,
    culprit: Option<Site>,
    /// One for each wave, once it is inspected.
    shadows: Vec<Shadow>,
    recent: RecentBlocks,
    executed: u64,
}

#[repr(align(64))]
struct AlignedStaging(Staging);

impl Default for AlignedStaging {
    fn default() -> Self {
        Self(bytemuck::Zeroable::zeroed())
    }
}

impl Workgroup {
    /// Sets up group `id` of `launch`. Its waves use the scratch slots from `first_scratch_slot` on.
    pub fn start(&mut self, launch: &Launch, id: [u32; 3], first_scratch_slot: u32) {
        let count = launch.waves_in(launch.size_of(id));
        (self.wave_count, self.next, self.executed) = (count as usize, 0, 0);
        if self.waves.len() < self.wave_count {
            self.waves.resize_with(self.wave_count, Wave::new);
        }
        self.lds.resize(launch.lds_words(), POISON);
        widest(
            Simd::detect(),
            #[inline(always)]
            || {
                // Reading it back from the stack would wait for all the stores of the last workgroup.
                let size = launch.size_of(id);
                for (index, wave) in (0..count).zip(&mut self.waves) {
                    launch.start_wave(wave, (id, size), index, first_scratch_slot.wrapping_add(index));
                }
                self.lds.fill(POISON);
            },
        );
    }

    /// Runs for about `budget` wave-instructions at most. `launch` is the one given to `start`.
    pub fn run(
        &mut self,
        launch: &Launch,
        bus: &dyn Bus,
        cache: &InstructionCache,
        budget: u64,
    ) -> Result<Progress, Error> {
        self.run_with(launch, bus, cache, budget, None)
    }

    /// As [`run`](Self::run). A workgroup that has an inspector has the same one from its start.
    pub fn run_with(
        &mut self,
        launch: &Launch,
        bus: &dyn Bus,
        cache: &InstructionCache,
        budget: u64,
        mut inspector: Option<&mut dyn Inspector>,
    ) -> Result<Progress, Error> {
        if inspector.is_some() && self.executed == 0 {
            self.shadows.resize_with(self.shadows.len().max(self.wave_count), Shadow::new);
            let waves = self.waves[..self.wave_count].iter();
            self.shadows.iter_mut().zip(waves).for_each(|(shadow, wave)| shadow.start(launch, wave));
        }
        let mut machine = Machine {
            launch,
            memory: Memory::new(bus),
            lds: &mut self.lds,
            ranges: &mut self.ranges,
            staging: &mut self.staging.0,
            elements: &mut self.elements,
            pieces: &mut self.pieces,
            culprit: None,
            simd: Simd::detect(),
            executed: self.executed,
        };
        let mut fetcher = Fetcher::new(cache, &mut self.recent);
        let waves = &mut self.waves[..self.wave_count];
        let limit = self.executed.saturating_add(budget);
        let is_shared = self.executed == 0 && inspector.is_none() && launch.starts_waves_alike();
        let opening =
            if is_shared { share_opening(&mut machine, waves, &mut fetcher, limit) } else { Ok(()) };
        let progress = opening.and_then(|()| {
            take_turns(&mut machine, waves, &mut self.next, limit, |machine, waves, index, limit| {
                match &mut inspector {
                    Some(inspector) => {
                        let mut inspection =
                            Inspection { inspector: &mut **inspector, shadow: &mut self.shadows[index] };
                        let end = inspection.run(machine, &mut waves[index], &mut fetcher, limit)?;
                        show_waiting(inspection, waves, index).map(|()| end)
                    }
                    None => machine.run::<false>(&mut waves[index], &mut fetcher, limit),
                }
            })
        });
        (self.executed, self.culprit) = (machine.executed, machine.culprit);
        progress
    }

    /// The instruction that [`run`](Self::run) failed on. Its lane is one that touches the word at `address`, if any does.
    pub fn culprit(&self, address: Option<u64>) -> Option<Site> {
        let touches = |piece: &&Piece| address.is_some_and(|address| piece.holds_global(address));
        self.culprit.map(|site| Site {
            lane: self.pieces.iter().find(touches).map_or(site.lane, |piece| piece.lane),
            ..site
        })
    }

    /// What the instruction that [`run`](Self::run) failed on touches.
    pub fn culprit_pieces(&self) -> &[Piece] {
        &self.pieces
    }

    /// Where a wave is that has not ended, and if possible one that does not wait for the others.
    pub fn whereabouts(&self) -> Option<Site> {
        let live =
            self.waves[..self.wave_count].iter().filter(|wave| wave.state != State::Ended && !wave.in_trap);
        live.min_by_key(|wave| wave.state != State::Running).map(|wave| wave.site(wave.pc, ""))
    }

    /// The number of wave-instructions run since `start`.
    pub fn instructions(&self) -> u64 {
        self.executed
    }
}

impl fmt::Debug for Workgroup {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let waves = self.waves[..self.wave_count].iter();
        formatter
            .debug_list()
            .entries(waves.map(|wave| format!("{:?} at {:#x}", wave.state, wave.pc)))
            .finish()
    }
}

/// Tells the inspector if a wave that goes on running keeps others waiting at a barrier.
fn show_waiting(
    Inspection { inspector, shadow }: Inspection<'_>,
    waves: &[Wave],
    index: usize,
) -> Result<(), Error> {
    let (wave, waiting) = (&waves[index], waves.iter().find(|wave| wave.state == State::AtBarrier));
    let Some(waiting) = waiting.filter(|_| wave.state == State::Running && !wave.in_trap) else {
        return Ok(());
    };
    let turn = Turn {
        site: wave.site(wave.pc, ""),
        fingerprint: shadow.fingerprint(wave),
        running: waves.iter().map(|wave| u32::from(wave.state == State::Running) << wave.number).sum(),
        barrier: waiting.site(waiting.pc - 4, "s_barrier"),
    };
    inspector.keeps_waiting(turn).or(Err(Error::Vetoed { pc: wave.pc }))
}

/// Runs the scalar code that a kernel opens with, which loads and tests its arguments, once for all the waves that
/// start alike. It is as if they ran it at the same moment.
fn share_opening(
    machine: &mut Machine,
    waves: &mut [Wave],
    fetcher: &mut Fetcher,
    limit: u64,
) -> Result<(), Error> {
    let Some((first, others @ [_, ..])) = waves.split_first_mut() else { return Ok(()) };
    let (exec, turn_limit) = (first.exec(), TURN_INSTRUCTIONS.min(limit / (1 + others.len() as u64)));
    machine.run::<true>(first, fetcher, turn_limit)?;
    let instructions = machine.executed;
    if instructions != 0 && first.state == State::Running && !first.in_trap {
        for wave in others.iter_mut().filter(|wave| wave.exec() == exec) {
            wave.scalars[..scalar::DISCARD.into()].copy_from_slice(&first.scalars[..scalar::DISCARD.into()]);
            (wave.pc, wave.scc) = (first.pc, first.scc);
            machine.executed += instructions;
        }
    }
    Ok(())
}

/// `run` gives one of the waves a turn, up to a count of instructions.
fn take_turns(
    machine: &mut Machine,
    waves: &mut [Wave],
    next: &mut usize,
    limit: u64,
    mut run: impl FnMut(&mut Machine, &mut [Wave], usize, u64) -> Result<TurnEnd, Error>,
) -> Result<Progress, Error> {
    loop {
        release_barrier(waves);
        if waves.iter().all(|wave| wave.state != State::Running) {
            let finished = waves.iter().all(|wave| wave.state == State::Ended);
            return Ok(if finished { Progress::Finished } else { Progress::Halted });
        }
        let mut all_slept = true;
        for _ in 0..waves.len() {
            if machine.executed >= limit {
                return Ok(Progress::Paused);
            }
            if waves[*next].state == State::Running {
                let turn_limit = limit.min(machine.executed + TURN_INSTRUCTIONS);
                all_slept &= run(machine, waves, *next, turn_limit)? == TurnEnd::Slept;
            }
            *next = if *next + 1 < waves.len() { *next + 1 } else { 0 };
        }
        if all_slept {
            return Ok(Progress::Paused);
        }
    }
}

/// Lets go the waves whose barrier every wave that has not ended has arrived at.
fn release_barrier(waves: &mut [Wave]) {
    let completed = waves.iter().filter(|wave| wave.state != State::Ended).map(|wave| wave.arrivals).min();
    for wave in
        waves.iter_mut().filter(|wave| wave.state == State::AtBarrier && Some(wave.arrivals) == completed)
    {
        wave.state = State::Running;
    }
}

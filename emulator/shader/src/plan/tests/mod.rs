//! Compares the steps with the general path, for each kind of vector instructions that this processor has.

mod alu;
mod matrix;
mod memory;

use super::*;
use crate::memory::{Exception, Memory};
use crate::{Bus, Dispatch};

fn noise(seed: u64) -> u32 {
    let mixed = seed.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    (mixed.wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as u32
}

fn launch(bus: &dyn Bus, gfx_target_version: u32, width: Width) -> Launch {
    let mut dispatch = Dispatch { gfx_target_version, group_size: [1; 3], ..Dispatch::default() };
    dispatch.program.properties = u16::from(width == Width::Wave32) << 10;
    Launch::new(dispatch, bus).unwrap()
}

/// `None` stands for the general path on a processor without AVX2, which no other test reaches on one with it.
fn with_machine<R>(
    (launch, bus, lds): (&Launch, &dyn Bus, &mut [u32]),
    simd: Option<Simd>,
    test: impl FnOnce(&mut Machine) -> R,
) -> R {
    let (memory, ranges, pieces, staging) =
        (Memory::new(bus), &mut Vec::new(), &mut Vec::new(), &mut [[0; 8]; 64]);
    test(&mut Machine {
        launch,
        memory,
        lds,
        ranges,
        staging,
        elements: &mut Vec::new(),
        pieces,
        culprit: None,
        simd,
        executed: 0,
    })
}

/// Runs an instruction as a block would, and says whether its steps did all of it.
fn run_planned(machine: &mut Machine, wave: &mut Wave, operation: &Operation) -> Result<bool, Exception> {
    let mut steps = Vec::new();
    plan_instruction(machine.simd, machine.launch, (operation, wave.mode()), &mut steps);
    match Step::run(wave, machine, &steps).flow() {
        Flow::Next => Ok(true),
        Flow::General => machine.general(wave, operation).map(|()| false),
        Flow::Vetoed => Err(Exception::Vetoed),
    }
}

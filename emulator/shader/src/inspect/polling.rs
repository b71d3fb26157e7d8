//! Tells the loads that wait for a flag in LDS from those of data. An atomic load of LDS has no bits of its own.

use super::Footprint;
use crate::Launch;
use crate::decode::Instruction;
use crate::memory::Memory;
use crate::operation::{Action, Address, Control, Operation};
use crate::wave::Wave;

/// How far after a load the end of its loop may be, and how long that may be.
const REACH_BYTES: u64 = 384;

/// The instructions from an address on, up to one that no polling loop has.
fn code(launch: &Launch, memory: &mut Memory, mut pc: u64) -> Vec<(u64, Instruction)> {
    let (end, mut code) = (pc.saturating_add(REACH_BYTES), Vec::new());
    while pc < end {
        let words = std::array::from_fn(|index| memory.fetch(pc + 4 * index as u64).unwrap_or(0));
        let instruction = Instruction::decode(launch.isa, launch.width, words);
        match instruction.operation {
            Operation::Control(Control::Barrier { .. } | Control::Call { .. }) | Operation::Unknown => break,
            _ => pc += u64::from(instruction.length),
        }
        code.push((pc - u64::from(instruction.length), instruction));
    }
    code
}

/// The registers and the offset that make up the address of a load which may be of a word of LDS.
fn loaded_word(instruction: &Instruction, wave: &Wave) -> Option<(Vec<u16>, i32)> {
    let Operation::Memory(op) = &instruction.operation else { return None };
    let is_of_word = matches!(op.action, Action::Load { bytes: ..=8, .. }) && op.second_offset.is_none();
    let registers = || Footprint::of(instruction, wave).reads.iter().map(|part| part.register).collect();
    (is_of_word && matches!(op.address, Address::Lds { .. } | Address::Flat(_)))
        .then(|| (registers(), op.offset))
}

/// Whether a load is in, or leads into, a loop that loads the same word again and touches no other memory. A compiler
/// leaves such a load in its loop only if it is atomic or volatile.
pub(super) fn polls(launch: &Launch, memory: &mut Memory, wave: &Wave, pc: u64, load: &Instruction) -> bool {
    let Some(word) = loaded_word(load, wave) else { return false };
    let moves_address = |(_, instruction): &(u64, Instruction)| {
        Footprint::of(instruction, wave).writes.iter().any(|part| word.0.contains(&part.register))
    };
    let ahead = code(launch, memory, pc);
    ahead.iter().take_while(|each| !moves_address(each)).any(|(end, instruction)| {
        let Operation::Control(Control::Branch { offset: offset @ ..0, .. }) = instruction.operation else {
            return false;
        };
        let mut body = code(launch, memory, (end + 4).wrapping_add_signed(offset.into()));
        body.retain(|(address, _)| address <= end);
        let is_access = |instruction: &&Instruction| {
            matches!(
                instruction.operation,
                Operation::Memory(_) | Operation::ScalarMemory(_) | Operation::Texture(_)
            )
        };
        let accesses = body.iter().map(|(_, instruction)| instruction).filter(is_access);
        body.last().is_some_and(|(last, _)| last == end)
            && accesses.map(|access| loaded_word(access, wave)).eq([Some(word.clone())])
            && !body.iter().any(moves_address)
    })
}

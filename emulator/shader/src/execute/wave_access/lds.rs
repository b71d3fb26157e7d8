//! Loads and stores of whole, aligned dwords of LDS.
//!
//! LDS beyond the workgroup's allocation reads as 0 and ignores writes.

use super::active_words;
use crate::lanes::{Register, lanes_in};
use crate::operation::{Action, MemoryOp};
use crate::simd::Avx2;
use crate::wave::Wave;

/// Each lane's address is `base` plus its word of the register `vector`. Gives `None` if one is not aligned.
#[inline(always)]
pub(super) fn access<const LANES: usize>(
    simd: Avx2,
    lds: &mut [u32],
    wave: &mut Wave,
    op: &MemoryOp,
    (vector, base): (u16, u32),
) -> Option<()> {
    let has_all_lanes = wave.exec() == u64::MAX >> (64 - LANES);
    let addresses = active_words::<LANES>(wave, vector);
    let offsets =
        [base.wrapping_add_signed(op.offset), base.wrapping_add_signed(op.second_offset.unwrap_or(0))];
    if !(offsets[0] | offsets[1]).is_multiple_of(4) || !simd.all_lack(3, addresses.as_chunks().0) {
        return None;
    }
    let offsets = &offsets[..1 + usize::from(op.second_offset.is_some())];
    let Action::Load { bytes, .. } = op.action else {
        store(lds, &{ *addresses }, offsets, wave, op);
        return Some(());
    };

    // If each eight lanes stay within the eight dwords from their first lane's, as uniform and contiguous addresses
    // do, they take one load.
    let (mut firsts, mut indices, mut highest) = ([0; 8], [[0; 8]; 8], 0);
    for (octet, addresses) in addresses.as_chunks().0.iter().enumerate() {
        (firsts[octet], indices[octet]) = (addresses[0] as usize / 4, simd.indices(addresses));
        highest = firsts[octet].max(highest);
    }
    let dwords = bytes as usize / 4;
    let furthest = highest + offsets[0].max(offsets[offsets.len() - 1]) as usize / 4 + dwords + 7;
    if !has_all_lanes || furthest > lds.len() || !simd.all_lack(!7, &indices[..LANES / 8]) {
        load_scattered(lds, &{ *addresses }, offsets, wave, (op.destination, dwords));
        return Some(());
    }
    let mut destination = op.destination;
    for &offset in offsets {
        for dword in 0..dwords {
            let values = wave.vector_mut(destination).0.as_chunks_mut().0;
            for octet in 0..LANES / 8 {
                let first = firsts[octet] + offset as usize / 4 + dword;
                let window = lds[first..first + 8].try_into().expect("it has eight dwords");
                values[octet] = simd.pick(window, indices[octet]);
            }
            destination += 1;
        }
    }
    Some(())
}

#[inline(never)]
fn load_scattered<const LANES: usize>(
    lds: &[u32],
    addresses: &[u32; LANES],
    offsets: &[u32],
    wave: &mut Wave,
    (mut destination, dwords): (u16, usize),
) {
    let (exec, width, mut values) = (wave.exec(), wave.width, Register::ZERO);
    for &offset in offsets {
        for dword in 0..dwords as u32 {
            gather(lds, addresses, offset.wrapping_add(4 * dword), &mut values);
            wave.vector_mut(destination).merge(width, &values, exec, u32::MAX);
            destination += 1;
        }
    }
}

/// Inlined, this has the compiler keep a counter for every lane.
#[inline(never)]
fn gather<const LANES: usize>(lds: &[u32], addresses: &[u32; LANES], offset: u32, values: &mut Register) {
    for (value, address) in values.0.iter_mut().zip(addresses) {
        *value = lds.get(address.wrapping_add(offset) as usize / 4).copied().unwrap_or(0);
    }
}

#[inline(never)]
fn store<const LANES: usize>(
    lds: &mut [u32],
    addresses: &[u32; LANES],
    offsets: &[u32],
    wave: &Wave,
    op: &MemoryOp,
) {
    for (&offset, data) in offsets.iter().zip(op.data) {
        match &wave.vectors[data.into()..][..op.action.bytes() as usize / 4] {
            // The commonest case gets a loop of its own.
            registers @ [_] => scatter(lds, addresses, (offset, wave.exec()), &registers[..1]),
            registers => scatter(lds, addresses, (offset, wave.exec()), registers),
        }
    }
}

#[inline(always)]
fn scatter<const LANES: usize>(
    lds: &mut [u32],
    addresses: &[u32; LANES],
    (offset, exec): (u32, u64),
    registers: &[Register],
) {
    for lane in lanes_in(exec) {
        for (dword, register) in (0..).zip(registers) {
            let address = addresses[lane % LANES].wrapping_add(offset).wrapping_add(4 * dword);
            if let Some(word) = lds.get_mut(address as usize / 4) {
                *word = register.0[lane];
            }
        }
    }
}

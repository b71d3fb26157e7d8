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
    let (addresses, exec, width) = (active_words::<LANES>(wave, vector), wave.exec(), wave.width);
    let constants = base | (op.offset | op.second_offset.unwrap_or(0)) as u32;
    if !constants.is_multiple_of(4) || !simd.all_lack(3, addresses.as_chunks().0) {
        return None;
    }
    let (dwords, parts) = (op.action.bytes() as usize / 4, 1 + usize::from(op.second_offset.is_some()));
    let offsets =
        [base.wrapping_add_signed(op.offset), base.wrapping_add_signed(op.second_offset.unwrap_or(0))];
    if let Action::Store { .. } = op.action {
        for (offset, data) in offsets.into_iter().zip(op.data).take(parts) {
            match &wave.vectors[data.into()..][..dwords] {
                // The commonest case gets a loop of its own.
                registers @ [_] => write(lds, &addresses, (offset, exec), &registers[..1]),
                registers => write(lds, &addresses, (offset, exec), registers),
            }
        }
        return Some(());
    }

    let mut indices = [0; LANES];
    for (indices, addresses) in indices.as_chunks_mut().0.iter_mut().zip(addresses.as_chunks().0) {
        *indices = simd.indices(addresses);
    }
    let indices = simd.all_lack(!7, indices.as_chunks().0).then_some(&indices);
    let registers = &mut wave.vectors[op.destination.into()..][..parts * dwords];
    for (index, register) in registers.iter_mut().enumerate() {
        let (start, dword) = if index < dwords { (offsets[0], index) } else { (offsets[1], index - dwords) };
        let offset = start.wrapping_add(4 * dword as u32);
        if exec == u64::MAX >> (64 - LANES) {
            read(simd, lds, (&addresses, indices), offset, register);
        } else {
            let mut values = Register::ZERO;
            read(simd, lds, (&addresses, indices), offset, &mut values);
            register.merge(width, &values, exec, u32::MAX);
        }
    }
    Some(())
}

/// There are `indices` if each eight lanes stay within the eight dwords from their first lane's, as uniform and
/// contiguous addresses do. Eight lanes then take one load.
#[inline(always)]
fn read<const LANES: usize>(
    simd: Avx2,
    lds: &[u32],
    (addresses, indices): (&[u32; LANES], Option<&[u32; LANES]>),
    offset: u32,
    to: &mut Register,
) {
    let place = |lane: usize| addresses[lane].wrapping_add(offset) as usize / 4;
    for (octet, values) in to.0.as_chunks_mut::<8>().0[..LANES / 8].iter_mut().enumerate() {
        let first = place(8 * octet);
        if let Some(indices) = indices
            && let Some(window) = lds.get(first..first + 8).and_then(<[u32]>::first_chunk)
        {
            *values = simd.pick(*window, indices.as_chunks().0[octet]);
        } else {
            for (lane, value) in (8 * octet..).zip(values) {
                *value = lds.get(place(lane)).copied().unwrap_or(0);
            }
        }
    }
}

#[inline(always)]
fn write<const LANES: usize>(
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

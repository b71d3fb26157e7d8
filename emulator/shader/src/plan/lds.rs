//! Steps for loads and stores of LDS whose lanes all stay within the workgroup's allocation.

use bytemuck::{bytes_of, cast, cast_slice, cast_slice_mut};

use super::Planner;
use super::transfer::{Halves, Narrow, active_words, all, are_all, are_in_rows, exec, gather, has_all_lanes};
use crate::execute::Machine;
use crate::lanes::lanes_in;
use crate::operation::{Action, Address, Field, MemoryOp, Operand};
use crate::simd::Simd;
use crate::slot::{Slot, each};
use crate::step::Flow;
use crate::wave::Wave;

/// Each lane's address is its word of a register, plus an offset for each of one or two parts.
#[derive(Clone, Copy)]
struct Addresses {
    register: Halves,
    offsets: [u32; 2],
    /// How far past its word of the register a lane reaches.
    reach: u32,
}

impl Addresses {
    /// Whether some lane is active, and none of these words of the register reaches past the allocation.
    #[inline(always)]
    fn fit<const LANES: usize>(&self, simd: Simd, words: &[u32; LANES], wave: &Wave, lds: &[u32]) -> bool {
        let end = (size_of_val(lds) as u32 + 1).saturating_sub(self.reach);
        all(simd, words, |word| word < end) && exec::<LANES>(wave) != 0
    }
}

impl Planner<'_> {
    pub(super) fn lds_access<const LANES: usize>(&mut self, op: &MemoryOp) -> Option<()> {
        let Address::Lds { vector, scalar: Operand::ZERO } = op.address else { return None };
        let [first, second] = [op.offset, op.second_offset.unwrap_or(op.offset)].map(u32::try_from);
        let offsets = [first.ok()?, second.ok()?];
        let addresses = Addresses {
            register: Slot::halves(vector),
            offsets,
            reach: offsets[0].max(offsets[1]) + op.action.bytes(),
        };
        let (to, data) = (Slot::halves(op.destination), op.data.map(Slot::halves));
        match (&op.action, op.second_offset.is_some()) {
            (&Action::Load { bytes: bytes @ (1 | 2), signed, field }, false) => {
                self.narrow_lds_load::<LANES>(addresses, to, Narrow::new(bytes, signed, field))
            }
            (Action::Load { bytes: 4, .. }, false) => self.lds_load::<LANES, 1, 1>(addresses, to),
            (Action::Load { bytes: 8, .. }, false) => self.lds_load::<LANES, 2, 1>(addresses, to),
            (Action::Load { bytes: 12, .. }, false) => self.lds_load::<LANES, 3, 1>(addresses, to),
            (Action::Load { bytes: 16, .. }, false) => self.lds_load::<LANES, 4, 1>(addresses, to),
            (Action::Load { bytes: 4, .. }, true) => self.lds_load::<LANES, 1, 2>(addresses, to),
            (Action::Load { bytes: 8, .. }, true) => self.lds_load::<LANES, 2, 2>(addresses, to),
            (&Action::Store { bytes, high_half }, has_two_parts) => {
                let form = (1 + u8::from(has_two_parts), Field::half(high_half).first as u8);
                match bytes {
                    1 => self.lds_store::<LANES, 1>(addresses, data, form),
                    2 => self.lds_store::<LANES, 2>(addresses, data, form),
                    4 => self.lds_store::<LANES, 4>(addresses, data, form),
                    8 => self.lds_store::<LANES, 8>(addresses, data, form),
                    16 => self.lds_store::<LANES, 16>(addresses, data, form),
                    _ => return None,
                }
            }
            _ => return None,
        }
        Some(())
    }

    fn narrow_lds_load<const LANES: usize>(
        &mut self,
        addresses: Addresses,
        destination: Halves,
        narrow: Narrow,
    ) {
        self.push(
            #[inline(always)]
            move |simd: Simd, wave: &mut Wave, machine: &mut Machine| {
                let words = active_words::<LANES>(simd, wave, addresses.register, 0);
                if !addresses.fit(simd, &words, wave, machine.lds) {
                    return Flow::General;
                }
                let bytes = &cast_slice(machine.lds)[addresses.offsets[0] as usize..];
                narrow.gather(simd, (bytes, &words), (wave, destination), machine.launch.dispatch.sram_ecc);
                machine.memory.forget_untouched();
                Flow::Next
            },
        );
    }

    fn lds_load<const LANES: usize, const DWORDS: usize, const PARTS: usize>(
        &mut self,
        addresses: Addresses,
        destination: Halves,
    ) {
        let (load, is_aligned) =
            ((addresses, destination), (addresses.offsets[0] | addresses.offsets[1]).is_multiple_of(4));
        self.push(
            #[inline(always)]
            move |simd: Simd, wave: &mut Wave, machine: &mut Machine| {
                machine.memory.forget_untouched();
                if is_aligned
                    && load_windows::<LANES, DWORDS, PARTS>(simd, machine.lds, wave, &load).is_some()
                {
                    return Flow::Next;
                }
                simd.run(
                    (wave, machine, &load),
                    #[inline(always)]
                    |simd, wave, machine, &(addresses, destination)| {
                        let words = active_words::<LANES>(simd, wave, addresses.register, 0);
                        if !addresses.fit(simd, &words, wave, machine.lds) {
                            return Flow::General;
                        }
                        for (part, &offset) in addresses.offsets[..PARTS].iter().enumerate() {
                            let bytes = &cast_slice(machine.lds)[offset as usize..];
                            gather::<LANES, DWORDS>(
                                simd,
                                (bytes, &words),
                                (wave, destination, part * DWORDS),
                            );
                        }
                        Flow::Next
                    },
                )
            },
        );
    }

    fn lds_store<const LANES: usize, const BYTES: usize>(
        &mut self,
        addresses: Addresses,
        data: [Halves; 2],
        (parts, shift): (u8, u8),
    ) {
        self.push(
            #[inline(always)]
            move |simd: Simd, wave: &mut Wave, machine: &mut Machine| {
                // Compilers do not branch around a store alone.
                if exec::<LANES>(wave) == 0 {
                    return Flow::Next;
                }
                let words = active_words::<LANES>(simd, wave, addresses.register, 0);
                if !addresses.fit(simd, &words, wave, machine.lds) {
                    return Flow::General;
                }
                for (&offset, data) in addresses.offsets.iter().zip(&data).take(parts.into()) {
                    let bytes = &mut cast_slice_mut(machine.lds)[offset as usize..];
                    scatter::<LANES, BYTES>(simd, (bytes, &words), (wave, data), shift);
                }
                machine.memory.forget_untouched();
                Flow::Next
            },
        );
    }
}

/// If each eight lanes stay within the eight aligned dwords from their first lane's, as uniform and contiguous
/// addresses do, they take one load. Otherwise this changes nothing.
#[inline(always)]
fn load_windows<const LANES: usize, const DWORDS: usize, const PARTS: usize>(
    simd: Simd,
    lds: &[u32],
    wave: &mut Wave,
    (addresses, destination): &(Addresses, Halves),
) -> Option<()> {
    has_all_lanes::<LANES>(wave).then_some(())?;
    let mut values = [[[[[0; 8]; 4]; DWORDS]; PARTS]; 2];
    for (values, &slot) in values[..LANES / 32].iter_mut().zip(&addresses.register) {
        let words = wave.vectors.at(slot, 0);
        let distances = simd.distances_in_eights(words);
        simd.all_lack(!0b11100, distances).then_some(())?;
        let indices: [[u32; 8]; 4] = cast(each(&distances, |distance| distance / 4));
        for (eight, indices) in indices.into_iter().enumerate() {
            // This makes a misaligned address too large.
            let first = words[8 * eight].rotate_right(2) as usize;
            for (values, offset) in values.iter_mut().zip(addresses.offsets) {
                let near = lds.get(first + offset as usize / 4..first + offset as usize / 4 + DWORDS + 7)?;
                for (dword, values) in values.iter_mut().enumerate() {
                    values[eight] = simd.pick(*near[dword..].first_chunk()?, indices);
                }
            }
        }
    }
    for (values, &slot) in values[..LANES / 32].iter().zip(destination) {
        for (later, values) in values.as_flattened().iter().enumerate() {
            *wave.vectors.at_mut(slot, later) = simd.whole(cast(*values));
        }
    }
    Some(())
}

/// Where lanes overlap, the highest wins. `shift` picks the part of a register that a narrow store takes.
#[inline(always)]
fn scatter<const LANES: usize, const BYTES: usize>(
    simd: Simd,
    (bytes, offsets): (&mut [u8], &[u32; LANES]),
    (wave, data): (&Wave, &Halves),
    shift: u8,
) {
    let mut lanes = exec::<LANES>(wave);
    if are_all(simd, offsets, offsets[0]) {
        lanes = 1 << lanes.ilog2();
    }
    for (half, (offsets, &data)) in offsets.as_chunks::<32>().0.iter().zip(data).enumerate() {
        let lanes = (lanes >> (32 * half)) as u32;
        if BYTES == 4 && lanes == u32::MAX && are_in_rows(simd, offsets, 4) {
            for (eight, values) in wave.vectors.at(data, 0).as_chunks::<8>().0.iter().enumerate() {
                bytes[offsets[8 * eight] as usize..][..32].copy_from_slice(bytes_of(values));
            }
            continue;
        }
        for lane in lanes_in(lanes.into()).map(|lane| lane % 32) {
            let place = &mut bytes[offsets[lane] as usize..offsets[lane] as usize + BYTES];
            for (later, place) in place.chunks_mut(4).enumerate() {
                let word = wave.vectors.at(data, later)[lane] >> if BYTES < 4 { shift } else { 0 };
                place.copy_from_slice(&word.to_le_bytes()[..BYTES.min(4)]);
            }
        }
    }
}

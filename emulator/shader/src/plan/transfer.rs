//! What the steps that load and store share: the lanes' addresses, and moves from plain bytes into registers.

use bytemuck::{cast, pod_read_unaligned};

use crate::execute::loaded;
use crate::operation::Field;
use crate::simd::Simd;
use crate::slot::{Slot, Words, each};
use crate::wave::{Wave, scalar};

/// A gather from no more than so many times 32 dwords is quicker by permuting them all.
const MOST_TABLES: usize = 5;

/// The two halves of a register. A wave32 has only the first.
pub(super) type Halves = [Slot; 2];

#[inline(always)]
pub(super) fn exec<const LANES: usize>(wave: &Wave) -> u64 {
    if LANES == 32 { wave.scalar(scalar::EXEC).into() } else { wave.pair(scalar::EXEC) }
}

#[inline(always)]
pub(super) fn exec_of_half(wave: &Wave, half: usize) -> u32 {
    wave.scalar(scalar::EXEC + half as u8)
}

#[inline(always)]
pub(super) fn has_all_lanes<const LANES: usize>(wave: &Wave) -> bool {
    exec::<LANES>(wave) == u64::MAX >> (64 - LANES)
}

/// The lanes of a register, or of one `later` than it.
#[inline(always)]
pub(super) fn all_words<const LANES: usize>(wave: &Wave, register: Halves, later: usize) -> [u32; LANES] {
    let mut words = [0; LANES];
    for (words, slot) in words.as_chunks_mut().0.iter_mut().zip(register) {
        *words = *wave.vectors.at(slot, later);
    }
    words
}

#[inline(always)]
pub(super) fn word_of<const LANES: usize>(wave: &Wave, register: Halves, later: usize, lane: u32) -> u32 {
    wave.vectors.at(register[lane as usize % LANES / 32], later)[lane as usize % 32]
}

/// As [`all_words`], but each inactive lane repeats the first active one.
#[inline(always)]
pub(super) fn active_words<const LANES: usize>(
    simd: Simd,
    wave: &Wave,
    register: Halves,
    later: usize,
) -> [u32; LANES] {
    let mut words = all_words::<LANES>(wave, register, later);
    if !has_all_lanes::<LANES>(wave) {
        let first = word_of::<LANES>(wave, register, later, exec::<LANES>(wave).trailing_zeros());
        for (half, words) in words.as_chunks_mut().0.iter_mut().enumerate() {
            *words = simd.select(exec_of_half(wave, half), *words, [first; 32]);
        }
    }
    words
}

/// The lowest and the highest. Addresses mostly rise with the lanes, and a `guess` takes less time to check.
#[inline(always)]
pub(super) fn extremes<const LANES: usize>(
    simd: Simd,
    words: &[u32; LANES],
    guess: (u32, u32),
) -> (u32, u32) {
    if all(simd, words, |word| (guess.0 <= word) & (word <= guess.1)) {
        return guess;
    }
    let (mut lowest, mut highest) = (u32::MAX, 0);
    for words in words.as_chunks().0 {
        lowest = lowest.min(simd.lowest(simd.whole(*words)));
        highest = highest.max(!simd.lowest(simd.whole(each(words, |word| !word))));
    }
    (lowest, highest)
}

/// Whether every word passes a test.
#[inline(always)]
pub(super) fn all<const LANES: usize>(simd: Simd, words: &[u32; LANES], test: impl Fn(u32) -> bool) -> bool {
    let mut failures = 0;
    for words in words.as_chunks().0 {
        failures |= simd.bits_of(each(&simd.whole(*words), |word| u32::from(!test(word)).wrapping_neg()));
    }
    failures == 0
}

#[inline(always)]
pub(super) fn are_all<const LANES: usize>(simd: Simd, words: &[u32; LANES], value: u32) -> bool {
    let mut are_equal = true;
    for words in words.as_chunks().0 {
        are_equal &= simd.all_lack(u32::MAX, each(&simd.whole(*words), |word| word ^ value));
    }
    are_equal
}

/// Whether, within each eight lanes, every address is `step` past the one before. They may wrap at 32 bits.
#[inline(always)]
pub(super) fn are_in_rows(simd: Simd, addresses: &Words, step: u32) -> bool {
    let mut errors = simd.distances_in_eights(addresses);
    let expected = simd.whole(std::array::from_fn(|lane| lane as u32 % 8 * step));
    for (error, expected) in errors.iter_mut().zip(expected) {
        *error ^= expected;
    }
    simd.all_lack(u32::MAX, errors)
}

/// How a load of one or two bytes fills its register.
#[derive(Clone, Copy)]
pub(super) struct Narrow {
    is_byte: bool,
    signed: bool,
    first: u8,
    count: u8,
}

impl Narrow {
    pub fn new(bytes: u32, signed: bool, Field { first, count }: Field) -> Self {
        Self { is_byte: bytes == 1, signed, first: first as u8, count: count as u8 }
    }

    /// [`gather`] for such a load.
    #[inline(always)]
    pub fn gather<const LANES: usize>(
        self,
        simd: Simd,
        (bytes, offsets): (&[u8], &[u32; LANES]),
        (wave, destination): (&mut Wave, Halves),
        sram_ecc: bool,
    ) {
        let field = Field { first: self.first.into(), count: self.count.into() };
        let form = (2 - u32::from(self.is_byte), self.signed, field);
        for (half, offsets) in offsets.as_chunks().0.iter().enumerate() {
            let mut values = match self.is_byte {
                _ if let Some([values]) = pick_dwords(simd, bytes, offsets) => values,
                true => each(offsets, |offset| bytes[offset as usize].into()),
                false => each(offsets, |offset| {
                    pod_read_unaligned::<u16>(&bytes[offset as usize..offset as usize + 2]).into()
                }),
            };
            let (exec, register) = (exec_of_half(wave, half), wave.vectors.at_mut(destination[half], 0));
            for (value, &old) in values.iter_mut().zip(&*register) {
                *value = loaded(old, *value, form, sram_ecc);
            }
            simd.merge(register, values, exec);
        }
    }
}

/// The dwords at each offset, if the `bytes` are few enough to permute.
#[inline(always)]
fn pick_dwords<const DWORDS: usize>(simd: Simd, bytes: &[u8], offsets: &Words) -> Option<[Words; DWORDS]> {
    let (tables @ [_, ..], []) = bytes.as_chunks::<{ size_of::<Words>() }>() else { return None };
    if !simd.has_avx512() || tables.len() > MOST_TABLES {
        return None;
    }
    // A lane's bytes need not be aligned, so they reach into one more dword.
    let (offsets, mut aligned) = (simd.whole(*offsets), [[0; 32]; 5]);
    for (first, table) in (0..).step_by(32).zip(tables) {
        for (dword, words) in (0..).zip(&mut aligned[..=DWORDS]) {
            let indices = each(&offsets, |offset| offset / 4 + dword);
            let is_reached = simd.bits_of(each(&indices, |index| u32::from(index >= first).wrapping_neg()));
            *words = simd.select(is_reached, simd.look_up(cast(*table), indices), *words);
        }
    }
    let mut values = [[0; 32]; DWORDS];
    for (dword, values) in values.iter_mut().enumerate() {
        let (low, high) = (simd.whole(aligned[dword]), simd.whole(aligned[dword + 1]));
        for lane in 0..32 {
            let shift = 8 * (offsets[lane] % 4);
            values[lane] = low[lane] >> shift | high[lane].unbounded_shl(32 - shift);
        }
    }
    Some(values)
}

/// Gives each active lane the dwords at its offset into `bytes`, in the registers from one `later` than `destination`.
/// The offsets of inactive lanes must be valid too.
#[inline(always)]
pub(super) fn gather<const LANES: usize, const DWORDS: usize>(
    simd: Simd,
    (bytes, offsets): (&[u8], &[u32; LANES]),
    (wave, destination, later): (&mut Wave, Halves, usize),
) {
    for (half, offsets) in offsets.as_chunks::<32>().0.iter().enumerate() {
        let (exec, mut values) = (exec_of_half(wave, half), [[[0; 8]; 4]; DWORDS]);
        if let Some(values) = pick_dwords::<DWORDS>(simd, bytes, offsets) {
            for (dword, values) in values.into_iter().enumerate() {
                simd.merge(wave.vectors.at_mut(destination[half], later + dword), values, exec);
            }
            continue;
        }
        for (eight, offsets) in offsets.as_chunks::<8>().0.iter().enumerate() {
            let columns = simd.transpose::<DWORDS>(
                #[inline(always)]
                |lane| {
                    pod_read_unaligned(&bytes[offsets[lane] as usize..offsets[lane] as usize + 4 * DWORDS])
                },
            );
            for (values, column) in values.iter_mut().zip(columns) {
                values[eight] = column;
            }
        }
        for (dword, values) in values.iter().enumerate() {
            simd.merge(wave.vectors.at_mut(destination[half], later + dword), cast(*values), exec);
        }
    }
}

//! The bytes of one line, and masks that have a bit for each.

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use std::sync::atomic::{AtomicU64, Ordering};

use aqlrt_shader::LINE_BYTES;

/// The memory behind a line.
pub(super) type Backing = [AtomicU64; 8];

#[derive(Clone, Copy, Default)]
pub(super) struct Contents([u64; 8]);

/// The mask of `count` bytes from byte `first` on. There is at least one.
#[inline(always)]
pub(super) fn byte_mask(first: u64, count: u64) -> u64 {
    u64::MAX >> (LINE_BYTES - count) << first
}

/// The bits of word `index` that belong to the bytes of `mask`.
#[inline(always)]
fn bits_in_word(mask: u64, index: usize) -> u64 {
    const BITS: [u64; 256] = {
        let (mut table, mut bytes) = ([0; 256], 1usize);
        while bytes < 256 {
            table[bytes] = table[bytes & (bytes - 1)] | 0xFF << (8 * bytes.trailing_zeros());
            bytes += 1;
        }
        table
    };
    BITS[usize::from((mask >> (8 * index)) as u8)]
}

/// Asks the host to bring a line near, if there is one at that address.
#[inline(always)]
#[allow(unsafe_code)]
pub(super) fn prefetch<T>(line: *const T) {
    // SAFETY: every x86-64 processor has the instruction, which accepts any address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(line.cast()) }
}

/// Likewise for a line that is about to be written, so that other processors give theirs up.
#[inline(always)]
#[allow(unsafe_code)]
pub(super) fn prefetch_to_write<T>(line: *const T) {
    // SAFETY: it accepts any address, and the x86-64 processors that lack it take it for a no-op.
    unsafe { std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags)) }
}

/// The positions of the bits that are set.
#[inline(always)]
pub(super) fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (bits != 0).then_some(bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(position)
    })
}

impl Contents {
    #[inline(always)]
    pub fn of(memory: &Backing) -> Self {
        let word = |index: usize| memory[index].load(Ordering::Relaxed);
        Self([word(0), word(1), word(2), word(3), word(4), word(5), word(6), word(7)])
    }

    /// Is 0 if memory has exactly these bytes.
    #[inline(always)]
    pub fn differing_bits(&self, memory: &Backing) -> u64 {
        (0..8).fold(0, |bits, index| bits | self.0[index] ^ memory[index].load(Ordering::Relaxed))
    }

    /// Those bytes of `mask` in which the two differ.
    #[inline(always)]
    pub fn differences(&self, other: &Self, mask: u64) -> u64 {
        const LOW_BITS: u64 = 0x7F7F_7F7F_7F7F_7F7F;
        /// Moves the top bit of each byte into the top byte.
        const GATHER: u64 = 0x0002_0408_1020_4081;
        let mut bytes = 0;
        if mask != 0 {
            for index in 0..8 {
                let bits = self.0[index] ^ other.0[index];
                if bits != 0 {
                    let top_bits = (((bits & LOW_BITS) + LOW_BITS) | bits) & !LOW_BITS;
                    bytes |= top_bits.wrapping_mul(GATHER) >> 56 << (8 * index);
                }
            }
        }
        bytes & mask
    }

    /// Takes the bytes of `mask` from memory.
    #[inline(always)]
    pub fn take(&mut self, memory: &Backing, mask: u64) {
        match mask {
            0 => {}
            u64::MAX => *self = Self::of(memory),
            _ => {
                for (index, (own, word)) in self.0.iter_mut().zip(memory).enumerate() {
                    *own ^= (*own ^ word.load(Ordering::Relaxed)) & bits_in_word(mask, index);
                }
            }
        }
    }

    /// Puts the bytes of `mask` in memory, where others may be writing the rest.
    #[inline(always)]
    pub fn put(&self, memory: &Backing, mask: u64) {
        if mask == u64::MAX {
            return (0..8).for_each(|index| memory[index].store(self.0[index], Ordering::Release));
        }
        for (index, (&own, word)) in self.0.iter().zip(memory).enumerate() {
            match bits_in_word(mask, index) {
                0 => {}
                u64::MAX => word.store(own, Ordering::Release),
                bits => _ = word.update(Ordering::Release, Ordering::Relaxed, |old| old & !bits | own & bits),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn masks_pick_single_bytes(old: [u64; 8], noise: [u64; 8], changed: u64, mask: u64) {
            let new: [u64; 8] = std::array::from_fn(|index| old[index] ^ noise[index] & bits_in_word(changed, index));
            let [old_bytes, new_bytes]: [[u8; 64]; 2] = bytemuck::cast([old, new]);
            let chosen = |byte: usize| mask >> byte & 1 != 0;
            let differing = (0..64).filter(|&byte| chosen(byte) && old_bytes[byte] != new_bytes[byte]);
            let differences = Contents(old).differences(&Contents(new), mask);
            prop_assert_eq!(Vec::from_iter(ones(differences)), Vec::from_iter(differing));

            let mixed: [u8; 64] = std::array::from_fn(|byte| if chosen(byte) { new_bytes[byte] } else { old_bytes[byte] });
            let (mut taken, memory) = (Contents(old), old.map(AtomicU64::new));
            taken.take(&new.map(AtomicU64::new), mask);
            Contents(new).put(&memory, mask);
            prop_assert_eq!([taken.0, Contents::of(&memory).0], [bytemuck::cast::<_, [u64; 8]>(mixed); 2]);
        }
    }
}

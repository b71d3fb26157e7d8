//! Vector registers and lane masks.

use std::ops::{Deref, DerefMut};

/// How many lanes a wave has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Width {
    Wave32,
    Wave64,
}

impl Width {
    #[inline(always)]
    pub fn lanes(self) -> usize {
        if self == Self::Wave64 { 64 } else { 32 }
    }

    /// The mask of every lane.
    #[inline(always)]
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.lanes())
    }

    /// The first lane of each run of 32. Loops of that fixed length compile to straight vector code.
    #[inline(always)]
    pub fn halves(self) -> impl Iterator<Item = usize> {
        (0..self.lanes() / 32).map(|half| half % 2 * 32)
    }
}

/// One vector register. A wave32 uses the first half.
#[derive(Clone, Debug)]
#[repr(C, align(64))]
pub(crate) struct Register(pub [u32; 64]);

impl Register {
    pub const ZERO: Self = Self([0; 64]);

    /// Replaces each lane with `change(lane, value)`.
    #[inline(always)]
    pub fn update(&mut self, width: Width, change: impl Fn(usize, u32) -> u32) {
        for first in width.halves() {
            for lane in 0..32 {
                self.0[first + lane] = change(first + lane, self.0[first + lane]);
            }
        }
    }

    /// Takes the bits of `from` that are in `bits`, in the lanes that are in `lanes`.
    #[inline(always)]
    pub fn merge(&mut self, width: Width, from: &Self, lanes: u64, bits: u32) {
        for first in width.halves() {
            let (old, new) = (&mut self.0[first..first + 32], &from.0[first..first + 32]);
            let lanes = (lanes >> first) as u32;
            if lanes & bits == u32::MAX {
                old.copy_from_slice(new);
                continue;
            }
            if lanes == 0 {
                continue;
            }
            // Knowing that all bits are taken, the compiler would use masked stores, which are slow on AMD.
            let bits = std::hint::black_box(bits);
            for lane in 0..32 {
                let taken = (lanes >> lane & 1).wrapping_neg() & bits;
                old[lane] = old[lane] & !taken | new[lane] & taken;
            }
        }
    }
}

/// A wave's vector registers, with room after them for the emulator's own.
#[derive(Debug)]
pub(crate) struct RegisterFile(Box<[Register; Self::LENGTH]>);

impl RegisterFile {
    pub const LENGTH: usize = 568;

    pub fn filled(word: u32) -> Self {
        Self(vec![Register([word; 64]); Self::LENGTH].try_into().expect("the length is right"))
    }

    #[inline(always)]
    pub fn pair(&self, first: u16) -> &[Register; 2] {
        self.0[first.into()..].first_chunk().expect("no operand is the last register")
    }

    #[inline(always)]
    pub fn pair_mut(&mut self, first: u16) -> &mut [Register; 2] {
        self.0[first.into()..].first_chunk_mut().expect("no operand is the last register")
    }

    /// One lane of one register, or of two if `wide`.
    #[inline(always)]
    pub fn lane(&self, first: u16, lane: usize, wide: bool) -> u64 {
        let [low, high] = self.pair(first);
        join(low.0[lane], if wide { high.0[lane] } else { 0 })
    }

    #[inline(always)]
    pub fn set_lane(&mut self, first: u16, lane: usize, value: u64, wide: bool) {
        let [low, high] = self.pair_mut(first);
        low.0[lane] = value as u32;
        if wide {
            high.0[lane] = (value >> 32) as u32;
        }
    }

    /// [`Register::merge`] within the file.
    #[inline(always)]
    pub fn merge(&mut self, width: Width, to: u16, from: u16, lanes: u64, bits: u32) {
        if let Ok([to, from]) = self.0.get_disjoint_mut([to.into(), usize::from(from)]) {
            to.merge(width, from, lanes, bits);
        }
    }
}

impl Deref for RegisterFile {
    type Target = [Register; Self::LENGTH];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for RegisterFile {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// The lanes that are set in `mask`, in ascending order.
#[inline(always)]
pub(crate) fn lanes_in(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % 64)?;
        mask &= mask - 1;
        Some(lane)
    })
}

/// `count` bits of `word` from bit `first` up.
#[inline(always)]
pub(crate) fn bits(word: u32, first: u32, count: u32) -> u32 {
    word >> first & u32::MAX >> (32 - count)
}

/// Like [`bits`], sign-extended.
#[inline(always)]
pub(crate) fn signed_bits(word: u32, first: u32, count: u32) -> i32 {
    (word << (32 - first - count)) as i32 >> (32 - count)
}

#[inline(always)]
pub(crate) fn bit(word: u32, index: u32) -> bool {
    word >> index & 1 != 0
}

#[inline(always)]
pub(crate) fn join(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

//! Places in a register file that are checked once, when an instruction is planned, and not at each use.
#![allow(unsafe_code)]

use crate::lanes::{Register, RegisterFile};

/// The 32 lanes that one step works on.
pub(crate) type Words = [u32; 32];

/// A loop that the compiler vectorises.
#[inline(always)]
pub(crate) fn each(words: &Words, change: impl Fn(u32) -> u32) -> Words {
    let mut changed = [0; 32];
    for lane in 0..32 {
        changed[lane] = change(words[lane]);
    }
    changed
}

/// How many registers a slot reaches, its own included.
const REACH: usize = 8;
const REGISTER_WORDS: usize = size_of::<Register>() / 4;

/// The first or the second 32 lanes of a register, as a count of words from the start of the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot(u16);

impl Slot {
    pub fn new(register: u16, half: u8) -> Self {
        assert!(usize::from(register) + REACH <= RegisterFile::LENGTH && half < 2);
        Self(register * REGISTER_WORDS as u16 + 32 * u16::from(half))
    }

    pub fn halves(register: u16) -> [Self; 2] {
        [0, 1].map(|half| Self::new(register, half))
    }

    #[inline(always)]
    fn word(self, later: usize) -> usize {
        usize::from(self.0) + later % REACH * REGISTER_WORDS
    }
}

impl RegisterFile {
    /// A slot's lanes, in the register that is so many `later` than its own.
    #[inline(always)]
    pub fn at(&self, slot: Slot, later: usize) -> &Words {
        // SAFETY: `Slot::new` has seen that all the registers in reach exist, and they consist of words.
        unsafe { &*self.as_ptr().cast::<u32>().add(slot.word(later)).cast() }
    }

    #[inline(always)]
    pub fn at_mut(&mut self, slot: Slot, later: usize) -> &mut Words {
        // SAFETY: as in `at`.
        unsafe { &mut *self.as_mut_ptr().cast::<u32>().add(slot.word(later)).cast() }
    }
}

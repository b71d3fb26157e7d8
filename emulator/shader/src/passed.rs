//! The lines that the observer has passed for scalar loads, since it last heard of anything else from this thread.
//!
//! Every wave of a workgroup loads the same kernel arguments. A load that finds what an earlier one found might as well
//! have come at that time, so the observer need not hear of it.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::LINE_BYTES;

const LINES: usize = 8;
/// No line has this address.
const NONE: u64 = 1;
static NO_WORDS: [AtomicU64; 8] = [const { AtomicU64::new(0) }; 8];

pub(crate) struct PassedLines<'a> {
    addresses: Cell<[u64; LINES]>,
    words: [&'a [AtomicU64; 8]; LINES],
    /// What those held just before they were passed.
    values: [[u64; 8]; LINES],
}

fn index_of(address: u64) -> usize {
    (address / LINE_BYTES) as usize % LINES
}

impl<'a> PassedLines<'a> {
    pub fn new() -> Self {
        Self { addresses: Cell::new([NONE; LINES]), words: [&NO_WORDS; LINES], values: [[0; 8]; LINES] }
    }

    #[inline(always)]
    pub fn forget(&self) {
        self.addresses.set([NONE; LINES]);
    }

    /// Copies a line, and keeps that if the observer then `passes` it.
    #[inline(always)]
    pub fn offer(&mut self, line: u64, words: &'a [AtomicU64; 8], passes: impl FnOnce() -> bool) {
        let index = index_of(line);
        for (value, word) in self.values[index].iter_mut().zip(words) {
            *value = word.load(Ordering::Acquire);
        }
        self.words[index] = words;
        self.addresses.get_mut()[index] = if passes() { line } else { NONE };
    }

    /// The dwords at an aligned address, if they lie in a passed line and memory still has them.
    #[inline(always)]
    pub fn repeat<const DWORDS: usize>(&mut self, address: u64) -> Option<[u32; DWORDS]> {
        let (index, first) = (index_of(address), (address % LINE_BYTES / 4) as usize);
        if self.addresses.get_mut()[index] != address & !(LINE_BYTES - 1) || first + DWORDS > 16 {
            return None;
        }
        let (words, values, mut differences) = (self.words[index], &self.values[index], 0);
        for word in (0..=DWORDS / 2).map(|later| (first / 2 + later) % 8) {
            differences |= words[word].load(Ordering::Acquire) ^ values[word];
        }
        bytemuck::cast_slice(values)[first..].first_chunk().copied().filter(|_| differences == 0)
    }
}

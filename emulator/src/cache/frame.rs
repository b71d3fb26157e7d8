//! The lines of one page that are simply held, in a form that a load can check without a lock.
//!
//! Most lines are only ever read, and have no other record. One that has a [`Line`](super::line::Line) is mirrored
//! here while no store to it is still to be seen or released. Everything here changes under the set's lock alone.

use std::sync::atomic::{AtomicU64, Ordering};

use aqlrt_shader::LINE_BYTES;
use kfd_sys::PAGE_SIZE;

use super::bytes::{Backing, Contents, ones, prefetch, prefetch_to_write};
use super::line::FenceCounts;

pub(super) const LINES: usize = (PAGE_SIZE / LINE_BYTES) as usize;

/// In lines.
const MEMORY_LOOK_AHEAD: usize = 24;
const FRAME_LOOK_AHEAD: usize = 8;

/// The memory behind a page.
pub(super) type PageBacking = [Backing; LINES];

/// Each mask has a bit for each line.
#[repr(C, align(64))]
pub(super) struct Frame {
    /// The count of L2's invalidations whose effects `held` has taken.
    l2_invalidations: AtomicU64,
    /// The lines that the caches hold whole, as they are in `contents`.
    held: AtomicU64,
    /// The lines that have a record.
    recorded: AtomicU64,
    near: Near,
    contents: Lines,
}

/// Barriers change this all the time, so it lies apart from what every load reads.
#[derive(Default)]
#[repr(align(64))]
struct Near {
    /// The count of invalidations whose effects `lines` has taken.
    invalidations: AtomicU64,
    /// The held lines that a cache above L2 holds.
    lines: AtomicU64,
}

#[repr(align(64))]
struct Lines(PageBacking);

/// What a frame knew of a line, at the time of some fences.
pub(super) struct Held {
    pub contents: Contents,
    pub is_near: bool,
    pub near_invalidations: u64,
    pub l2_invalidations: u64,
}

#[inline(always)]
fn read(word: &AtomicU64) -> u64 {
    word.load(Ordering::Acquire)
}

/// The set's lock keeps other writers away.
#[inline(always)]
fn change(word: &AtomicU64, change: impl FnOnce(u64) -> u64) {
    word.store(change(read(word)), Ordering::Release);
}

/// A kernel that brings one line in is mostly about to read those after it.
#[inline(always)]
pub(super) fn look_ahead(memory: &PageBacking, line: usize) {
    prefetch(memory.as_ptr().wrapping_add(line + MEMORY_LOOK_AHEAD));
}

impl Frame {
    pub fn new() -> Box<Self> {
        let (l2_invalidations, held, near, recorded) = Default::default();
        let contents = Lines([const { [const { AtomicU64::new(0) }; 8] }; LINES]);
        Box::new(Self { l2_invalidations, held, near, recorded, contents })
    }

    /// Asks the host for what the first loads of a page will change.
    pub fn prefetch_start(&self) {
        prefetch_to_write(self);
        self.prefetch_near();
        self.contents.0[..FRAME_LOOK_AHEAD].iter().for_each(|line| prefetch_to_write(line));
    }

    #[inline(always)]
    pub fn prefetch_near(&self) {
        prefetch_to_write(&self.near);
    }

    pub fn clear(&self) {
        for mask in [&self.near.lines, &self.held, &self.recorded] {
            change(mask, |_| 0);
        }
    }

    /// Whether the lines are all held, and memory is as they have it. It needs no lock.
    #[inline(always)]
    pub fn holds(&self, lines: u64, memory: &PageBacking, fences: &FenceCounts) -> bool {
        if read(&self.l2_invalidations) != fences.l2_invalidations || lines & !read(&self.held) != 0 {
            return false;
        }
        let mut differences = 0;
        for line in ones(lines) {
            differences |= self.differing_bits(line, memory);
        }
        differences == 0
    }

    /// Unlike [`Contents::differing_bits`] this reads both sides a word at a time. A copy of the line would spill to the stack.
    #[inline(always)]
    fn differing_bits(&self, line: usize, memory: &PageBacking) -> u64 {
        let pairs = self.contents.0[line % LINES].iter().zip(&memory[line % LINES]);
        pairs.fold(0, |bits, (own, word)| bits | own.load(Ordering::Relaxed) ^ word.load(Ordering::Relaxed))
    }

    /// Whether a cache above L2 holds all the lines. It needs no lock.
    #[inline(always)]
    pub fn has_near(&self, lines: u64, fences: &FenceCounts) -> bool {
        read(&self.near.invalidations) == fences.near_invalidations && lines & !read(&self.near.lines) == 0
    }

    /// Each mask is cleared before its count is stored, for those who read without the lock.
    #[inline(always)]
    pub fn catch_up(&self, fences: &FenceCounts) {
        if read(&self.l2_invalidations) != fences.l2_invalidations {
            change(&self.near.lines, |_| 0);
            change(&self.held, |_| 0);
            change(&self.l2_invalidations, |_| fences.l2_invalidations);
        }
        if read(&self.near.invalidations) != fences.near_invalidations {
            change(&self.near.lines, |_| 0);
            change(&self.near.invalidations, |_| fences.near_invalidations);
        }
    }

    /// A load that the nearest cache may serve. Gives the lines that are left, which need a record.
    #[inline(always)]
    pub fn load(&self, lines: u64, memory: &PageBacking) -> u64 {
        let (held, recorded) = (read(&self.held), read(&self.recorded));
        let mut left = lines & !held & recorded;
        for line in ones(lines & held) {
            left |= u64::from(self.differing_bits(line, memory) != 0) << line;
        }
        for line in ones(lines & !held & !recorded) {
            look_ahead(memory, line);
            prefetch_to_write(
                self.contents.0.as_ptr().wrapping_add((line + FRAME_LOOK_AHEAD).min(LINES - 1)),
            );
            Contents::of(&memory[line % LINES]).put(&self.contents.0[line % LINES], u64::MAX);
        }
        change(&self.held, |held| held | lines & !left);
        change(&self.near.lines, |near| near | lines & !left);
        left
    }

    /// A cache above L2 has taken some lines. Gives those of them that only a record can note that for.
    pub fn bring_near(&self, lines: u64) -> u64 {
        change(&self.near.lines, |near| near | lines & read(&self.held));
        lines & !read(&self.held) & read(&self.recorded)
    }

    /// Takes a copy of a line that every cache holds.
    pub fn mirror(&self, line: usize, contents: &Contents) {
        contents.put(&self.contents.0[line], u64::MAX);
        change(&self.held, |held| held | 1 << line);
        change(&self.near.lines, |near| near | 1 << line);
    }

    pub fn is_held(&self, line: usize) -> bool {
        read(&self.held) >> line & 1 != 0
    }

    /// Leaves a line to its record.
    #[inline(always)]
    pub fn hand_over(&self, line: usize) -> Option<Held> {
        if read(&self.recorded) >> line & 1 == 0 {
            change(&self.recorded, |recorded| recorded | 1 << line);
        }
        if !self.is_held(line) {
            return None;
        }
        let is_near = read(&self.near.lines) >> line & 1 != 0;
        change(&self.near.lines, |near| near & !(1 << line));
        change(&self.held, |held| held & !(1 << line));
        Some(Held {
            contents: Contents::of(&self.contents.0[line]),
            is_near,
            near_invalidations: read(&self.near.invalidations),
            l2_invalidations: read(&self.l2_invalidations),
        })
    }
}

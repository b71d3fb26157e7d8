//! Works out which bytes of global memory an instruction is about to touch, for the bus's observer.

use std::ops::Range;

use super::Machine;
use super::memory::{Locate, Location};
use crate::lanes::lanes_in;
use crate::memory::Exception;
use crate::operation::{Action, Address, MemoryOp};
use crate::wave::Wave;
use crate::{Coherence, Effect, WaveEvent};

impl Action {
    pub(crate) fn effect(&self) -> Effect {
        match *self {
            Self::Load { .. } | Self::LoadToLds { .. } | Self::LoadTiles { .. } => Effect::Load,
            Self::Store { .. } => Effect::Store,
            Self::Atomic { name, .. } => Effect::Atomic { operation: name },
        }
    }

    /// The bytes that one lane touches.
    pub(crate) fn bytes(&self) -> u32 {
        match *self {
            Self::Load { bytes, .. } | Self::LoadToLds { bytes, .. } | Self::Store { bytes, .. } => bytes,
            // Eight elements of so many bits.
            Self::LoadTiles { element } => element,
            Self::Atomic { ref update, .. } => 4 << u32::from(update.result.is_wide()),
        }
    }
}

/// Adds the `size` bytes at a location, joining them to the last range if they start in it or at its end.
#[inline(always)]
pub(crate) fn include(ranges: &mut Vec<Range<u64>>, location: Location, size: u32) {
    let Location::Global(start) = location else { return };
    let end = start.saturating_add(size.into());
    match ranges.last_mut() {
        Some(last) if last.start <= start && start <= last.end => last.end = last.end.max(end),
        _ => ranges.push(start..end),
    }
}

impl Machine<'_> {
    #[inline(always)]
    pub(super) fn announce_lanes(
        &mut self,
        wave: &Wave,
        op: &MemoryOp,
        locate: &impl Locate,
    ) -> Result<(), Exception> {
        if !self.memory.is_observed || matches!(op.address, Address::Lds { .. } | Address::Scratch { .. }) {
            return Ok(());
        }
        let bytes = op.action.bytes();
        // A buffer checks and swizzles each dword by itself.
        let size = if matches!(op.address, Address::Buffer { .. }) { bytes.min(4) } else { bytes };
        let lanes = match op.action {
            Action::LoadTiles { .. } if wave.exec() != 0 => wave.width.mask(),
            _ => wave.exec(),
        };
        self.ranges.clear();
        for lane in lanes_in(lanes) {
            let mut byte = 0;
            while byte < bytes {
                include(self.ranges, locate(lane, op.offset + byte as i32, size), size);
                byte += size;
            }
        }
        self.announce_ranges(&op.action, op.coherence)
    }

    /// Announces an access to pieces of `size` bytes each.
    #[inline(always)]
    pub(super) fn announce_pieces(
        &mut self,
        (action, coherence): (&Action, Coherence),
        pieces: impl IntoIterator<Item = Location>,
        size: u32,
    ) -> Result<(), Exception> {
        if !self.memory.is_observed {
            return Ok(());
        }
        self.ranges.clear();
        pieces.into_iter().for_each(|location| include(self.ranges, location, size));
        self.announce_ranges(action, coherence)
    }

    pub(super) fn announce_ranges(&self, action: &Action, coherence: Coherence) -> Result<(), Exception> {
        if self.ranges.is_empty() {
            return Ok(());
        }
        self.memory.announce(WaveEvent::Access { effect: action.effect(), coherence, ranges: self.ranges })
    }
}

//! The copy engines' packets, as ROCr's `BlitSdma` builds them from `sdma_registers.h`.
//!
//! A packet is a run of 32-bit words, and a zero word is a no-op.

use crate::GfxVersion;

/// The most bytes of one fill packet.
pub const MAX_FILL_BYTES: u64 = 0x3F_FFE0;

/// Makes the CPU's earlier writes to VRAM land.
pub const HDP_FLUSH: [u32; 6] = [0x8, 0, 0x8000_0000, 0, 0, 0];
/// Writes back and drops what the GPU's caches hold, before a copy.
pub const CACHES_BEFORE: [u32; 5] = [0x111, 0, 0xC3C0_0000, 0, 0];
/// Writes back what the GPU's caches hold, after a copy.
pub const CACHES_AFTER: [u32; 5] = [0x111, 0, 0x8040_0000, 0, 0];

/// What differs between the copy engines of different GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traits {
    /// The most bytes of one copy packet. It is a multiple of 32, so that splitting keeps alignment.
    pub max_copy_bytes: u64,
    /// The fewest words that one doorbell may announce.
    pub min_submission_words: usize,
    /// Whether the engine sits behind the L2 cache and needs [`CACHES_BEFORE`] and [`CACHES_AFTER`].
    pub behind_caches: bool,
    /// How often a [`poll`] must be sent. One alone may end early on the first gfx9 chips.
    pub poll_repeats: usize,
}

impl Traits {
    /// The copy engine of a chip.
    pub fn of(gfx: GfxVersion) -> Self {
        let packed = gfx.packed();
        Self {
            max_copy_bytes: if packed == 90010 || packed >= 100300 { 0x3FFF_FFE0 } else { 0x3F_FFE0 },
            min_submission_words: if matches!(packed, 90000..=90004 | 90012) { 64 } else { 0 },
            behind_caches: gfx.major >= 10,
            poll_repeats: if packed < 90100 && packed != 90010 { 2 } else { 1 },
        }
    }
}

const fn halves(address: u64) -> [u32; 2] {
    [address as u32, (address >> 32) as u32]
}

/// Copies from 1 to [`Traits::max_copy_bytes`] bytes, at any alignment.
pub const fn copy(destination: u64, source: u64, bytes: u64) -> [u32; 7] {
    let ([source_low, source_high], [low, high]) = (halves(source), halves(destination));
    [0x1, bytes as u32 - 1, 0, source_low, source_high, low, high]
}

/// Fills from 4 to [`MAX_FILL_BYTES`] bytes with aligned words.
pub const fn fill(destination: u64, word: u32, bytes: u64) -> [u32; 5] {
    let [low, high] = halves(destination);
    [0x8000_000B, low, high, word, bytes as u32 - 4]
}

/// Writes one word once all earlier packets have finished.
pub const fn fence(gfx: GfxVersion, address: u64, word: u32) -> [u32; 4] {
    const UNCACHED: u32 = 3 << 16;
    let [low, high] = halves(address);
    [if gfx.major >= 10 { 0x5 | UNCACHED } else { 0x5 }, low, high, word]
}

/// Waits, for ever if need be, until a word in memory has a value.
pub const fn poll(address: u64, word: u32) -> [u32; 6] {
    let [low, high] = halves(address);
    [0xB000_0008, low, high, word, u32::MAX, 0x0FFF_0004]
}

/// Interrupts the host for an event.
pub const fn trap(event_id: u32) -> [u32; 2] {
    [0x6, event_id]
}

/// Writes the GPU's 64-bit clock to an address that is a multiple of 8.
pub const fn time_stamp(address: u64) -> [u32; 3] {
    let [low, high] = halves(address);
    [0x20D, low, high]
}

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
    /// Whether a [`poll`] can be trusted. On the first gfx9 chips it sometimes ends early, even when it is sent twice,
    /// so ROCr's `BlitSdma::SubmitCommand` waits on the host there.
    pub can_poll: bool,
    /// Whether user queues work at all. ROCr's `GpuAgent::InitDma` leaves out gfx1013.
    pub is_usable: bool,
    /// The engine that a queue for copies in any direction must ask for. The first engine of gfx90a can only
    /// copy from the host (`GpuAgent::DmaCopyOnEngine`).
    pub engine: Option<u32>,
}

impl Traits {
    /// The copy engine of a chip.
    pub fn of(gfx: GfxVersion) -> Self {
        let packed = gfx.packed();
        Self {
            max_copy_bytes: if packed == 90010 || packed >= 100300 { 0x3FFF_FFE0 } else { 0x3F_FFE0 },
            min_submission_words: if matches!(packed, 90000..=90004 | 90012) { 64 } else { 0 },
            behind_caches: gfx.major >= 10,
            is_usable: packed != 100103,
            engine: (packed == 90010).then_some(1),
            can_poll: packed >= 90100 || packed == 90010,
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

/// Rows of bytes to copy, each a pitch after the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rows {
    /// Where the first row goes.
    pub destination: u64,
    /// Where it is.
    pub source: u64,
    /// The bytes of each row.
    pub bytes: u64,
    /// The number of rows.
    pub count: u64,
    /// The bytes from one row of the destination to the next.
    pub destination_pitch: u64,
    /// The same for the source.
    pub source_pitch: u64,
}

/// Copies some of the rows and says how many, unless they are too wide, too far apart or not aligned to 4.
pub fn copy_rows(gfx: GfxVersion, rows: Rows) -> Option<([u32; 13], u64)> {
    const MAX_SIDE: u64 = 1 << 14;
    let pitch_shift = if gfx.major >= 12 { 16 } else { 13 };
    let places = rows.destination | rows.source | rows.destination_pitch | rows.source_pitch;
    let element = (places | rows.bytes | 16).trailing_zeros();
    let field = |value: u64, limit: u64| (1..=limit).contains(&value).then(|| value as u32 - 1);
    let pitch = |bytes: u64| Some(field(bytes >> element, 1 << (32 - pitch_shift))? << pitch_shift);
    let ([from_low, from_high], [to_low, to_high]) = (halves(rows.source), halves(rows.destination));
    let (from_pitch, to_pitch) = (pitch(rows.source_pitch)?, pitch(rows.destination_pitch)?);
    let count = rows.count.min(MAX_SIDE);
    let sides = field(rows.bytes >> element, MAX_SIDE)? | field(count, MAX_SIDE)? << 16;
    let header = 0x401 | element << 29;
    let packet = [header, from_low, from_high, 0, from_pitch, 0, to_low, to_high, 0, to_pitch, 0, sides, 0];
    places.is_multiple_of(4).then_some((packet, count))
}

/// Subtracts 1 from a 64-bit word once all earlier packets have finished. In host memory that needs PCIe atomics.
pub const fn decrement(address: u64) -> [u32; 8] {
    let [low, high] = halves(address);
    [0x5E00_000A, low, high, u32::MAX, u32::MAX, 0, 0, 0]
}

/// Fills from 4 to [`MAX_FILL_BYTES`] bytes with aligned words.
pub const fn fill(destination: u64, word: u32, bytes: u64) -> [u32; 5] {
    let [low, high] = halves(destination);
    [0x8000_000B, low, high, word, bytes as u32 - 4]
}

/// Writes one word of host memory once all earlier packets have finished.
pub const fn fence(gfx: GfxVersion, address: u64, word: u32) -> [u32; 4] {
    const UNCACHED: u32 = 3 << 16;
    const IN_HOST_MEMORY: u32 = 1 << 20;
    let [low, high] = halves(address);
    let options = match gfx.major {
        ..10 => 0,
        10 | 11 => UNCACHED,
        12.. => UNCACHED | IN_HOST_MEMORY,
    };
    [0x5 | options, low, high, word]
}

/// Waits, with no timeout, until a word in memory has a value.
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

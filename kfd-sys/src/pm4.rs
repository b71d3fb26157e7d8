//! The PM4 commands that ride in an AQL vendor packet, as ROCr's `AqlQueue::ExecutePM4` and
//! `GpuAgent::InvalidateCodeCaches` build them.

use crate::GfxVersion;
use crate::aql::RawPacket;

/// The vendor packet format that jumps to a buffer of PM4 commands.
pub const VENDOR_FORMAT_INDIRECT_BUFFER: u16 = 1;
/// The command that runs a buffer of commands.
pub const OPCODE_INDIRECT_BUFFER: u8 = 0x3F;
/// The command that flushes and invalidates caches.
pub const OPCODE_ACQUIRE_MEM: u8 = 0x58;

const INDIRECT_BUFFER_VALID: u32 = 1 << 23;
/// Instruction cache, scalar cache, L2 and L2 write-back, in gfx9's `COHER_CNTL`.
const GFX9_CACHES: u32 = 1 << 29 | 1 << 27 | 1 << 23 | 1 << 18;
/// Instruction, scalar, vector, L1 and L2 caches, in the later `GCR_CNTL`.
const GFX10_CACHES: u32 = 1 | 1 << 7 | 1 << 8 | 1 << 9 | 1 << 14;

/// The first word of a type 3 command that has `words` words in all.
pub const fn header(opcode: u8, words: u32) -> u32 {
    3 << 30 | (words - 2) << 16 | (opcode as u32) << 8
}

/// The commands that drop every cached copy of code, at any address.
pub fn invalidate_code_caches(gfx: GfxVersion) -> &'static [u32] {
    const GFX9: [u32; 7] = [header(OPCODE_ACQUIRE_MEM, 7), GFX9_CACHES, u32::MAX, 0xFF, 0, 0, 0];
    const GFX10: [u32; 8] = [header(OPCODE_ACQUIRE_MEM, 8), 0, u32::MAX, 0xFF, 0, 0, 0, GFX10_CACHES];
    if gfx.major < 10 { &GFX9 } else { &GFX10 }
}

/// The AQL packet that runs `words` words of commands at `address`, which must be executable and
/// stay unchanged until the packet completes.
pub fn indirect_buffer_packet(address: u64, words: u32, completion_signal: u64) -> RawPacket {
    const WORDS_AFTER_THE_JUMP: u32 = 10;
    let mut packet = [0; 16];
    packet[..6].copy_from_slice(&[
        u32::from(VENDOR_FORMAT_INDIRECT_BUFFER) << 16,
        header(OPCODE_INDIRECT_BUFFER, 4),
        address as u32,
        (address >> 32) as u32,
        words | INDIRECT_BUFFER_VALID,
        WORDS_AFTER_THE_JUMP,
    ]);
    let mut packet: RawPacket = bytemuck::cast(packet);
    packet[7] = completion_signal;
    packet
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The words are those that ROCr 6.3.3 sends.
    #[test]
    fn commands_match_rocr() {
        let on = |packed| invalidate_code_caches(GfxVersion::from_packed(packed));
        assert_eq!(on(90402), [0xC005_5800, 0x2884_0000, u32::MAX, 0xFF, 0, 0, 0]);
        assert_eq!(on(110000), [0xC006_5800, 0, u32::MAX, 0xFF, 0, 0, 0, 0x4381]);
        let packet: [u32; 16] = bytemuck::cast(indirect_buffer_packet(0x7F12_3456_7000, 8, 0x1_0000_0040));
        assert_eq!(packet[..6], [0x0001_0000, 0xC002_3F00, 0x3456_7000, 0x7F12, 0x0080_0008, 10]);
        assert_eq!(packet[6..], [0, 0, 0, 0, 0, 0, 0, 0, 0x40, 1]);
    }
}

//! AQL packets: plain 64-byte values, from `hsa.h`.

c_struct! {
    /// Runs a kernel. `setup` is the number of dimensions, and the grid counts work-items.
    hsa_kernel_dispatch_packet_t: 64 {
        0 header: u16,
        2 setup: u16,
        4 workgroup_size_x: u16,
        6 workgroup_size_y: u16,
        8 workgroup_size_z: u16,
        10 reserved0: u16,
        12 grid_size_x: u32,
        16 grid_size_y: u32,
        20 grid_size_z: u32,
        24 private_segment_size: u32,
        28 group_segment_size: u32,
        32 kernel_object: u64,
        40 kernarg_address: u64,
        48 reserved2: u64,
        56 completion_signal: u64,
    }

    /// Holds a queue until signals reach 0. A barrier-OR packet has the same layout.
    hsa_barrier_and_packet_t: 64 {
        0 header: u16,
        2 reserved0: u16,
        4 reserved1: u32,
        8 dep_signal: [u64; 5],
        48 reserved2: u64,
        56 completion_signal: u64,
    }
}

/// The size of every packet.
pub const PACKET_SIZE: u64 = 64;

/// A vendor's packet. Zeroed memory reads as this, so a new ring must be filled with invalid headers.
pub const HSA_PACKET_TYPE_VENDOR_SPECIFIC: u8 = 0;
/// An empty slot.
pub const HSA_PACKET_TYPE_INVALID: u8 = 1;
/// A kernel dispatch.
pub const HSA_PACKET_TYPE_KERNEL_DISPATCH: u8 = 2;
/// Waits for all of its signals.
pub const HSA_PACKET_TYPE_BARRIER_AND: u8 = 3;
/// Waits for any of its signals.
pub const HSA_PACKET_TYPE_BARRIER_OR: u8 = 5;

/// Who a packet's memory fence makes data visible to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// No fence.
    None = 0,
    /// Later work on this GPU.
    Agent = 1,
    /// The host and every GPU.
    System = 2,
}

/// The first 16 bits of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// One of the `HSA_PACKET_TYPE_*` values.
    pub packet_type: u8,
    /// Whether the packet waits for all earlier ones of its queue to complete.
    pub barrier: bool,
    /// The fence before the packet runs.
    pub acquire: Scope,
    /// The fence before its completion is signalled.
    pub release: Scope,
}

impl Header {
    /// The header as it is stored.
    #[inline]
    pub const fn bits(self) -> u16 {
        self.packet_type as u16
            | (self.barrier as u16) << 8
            | (self.acquire as u16) << 9
            | (self.release as u16) << 11
    }

    /// Decodes a header, unless a fence has the reserved scope 3.
    pub fn from_bits(bits: u16) -> Option<Self> {
        let scope = |shift: u16| {
            [Scope::None, Scope::Agent, Scope::System].get(usize::from(bits >> shift & 3)).copied()
        };
        Some(Self {
            packet_type: bits as u8,
            barrier: bits & 1 << 8 != 0,
            acquire: scope(9)?,
            release: scope(11)?,
        })
    }
}

/// Any packet, as the words of a ring slot.
pub type RawPacket = [u64; 8];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn header_fields_sit_where_hsa_puts_them() {
        let header = Header {
            packet_type: HSA_PACKET_TYPE_KERNEL_DISPATCH,
            barrier: true,
            acquire: Scope::Agent,
            release: Scope::System,
        };
        assert_eq!(header.bits(), 0x1302);
        assert_eq!(Header::from_bits(0x1302), Some(header));
        assert_eq!(Header::from_bits(0x0602), None);
    }
}

//! A copy or a fill as a launch of one of the kernels of `blit.c`.

use kfd_sys::aql::{RawPacket, hsa_kernel_dispatch_packet_t};
use kfd_sys::sdma::Rows;

use super::Command;
use crate::hsa::builtin::Builtin;

const GROUP_SIZE: u64 = 64;
/// The bytes that a work-item moves at a time.
const CHUNK_BYTES: u64 = 16;

pub(crate) struct Blit {
    kernel_object: u64,
    items: u64,
    arguments: [u64; 7],
}

impl Blit {
    pub const KERNARG_BYTES: usize = size_of::<[u64; 7]>();

    /// The command copies or fills at least one byte.
    pub fn new(builtin: &Builtin, command: Command) -> Self {
        let (kernel_object, [to, from, bytes], rest @ [count, ..]) = match command {
            Command::Fill { address, word, bytes } => {
                (builtin.fill, [address, word.into(), bytes], [1, 0, 0])
            }
            Command::Copy(Rows { destination, source, bytes, count, destination_pitch, source_pitch }) => (
                if count == 1 { builtin.copy } else { builtin.copy_rows },
                [destination, source, bytes],
                [count, destination_pitch, source_pitch],
            ),
            _ => unreachable!("only copies and fills have a kernel of the runtime's"),
        };
        let groups = (bytes.div_ceil(CHUNK_BYTES) * count).div_ceil(GROUP_SIZE).min(builtin.most_groups);
        let items = groups * GROUP_SIZE;
        Self { kernel_object, items, arguments: [to, from, bytes, items, rest[0], rest[1], rest[2]] }
    }

    /// Fills a kernarg segment, and gives the packet without its header.
    pub fn write(&self, kernarg_address: u64, segment: &mut [u8]) -> RawPacket {
        segment[..Self::KERNARG_BYTES].copy_from_slice(bytemuck::bytes_of(&self.arguments));
        bytemuck::must_cast(hsa_kernel_dispatch_packet_t {
            setup: 1,
            workgroup_size_x: GROUP_SIZE as u16,
            workgroup_size_y: 1,
            workgroup_size_z: 1,
            grid_size_x: self.items as u32,
            grid_size_y: 1,
            grid_size_z: 1,
            kernel_object: self.kernel_object,
            kernarg_address,
            ..Default::default()
        })
    }
}

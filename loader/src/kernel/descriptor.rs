//! The 64 bytes from which the command processor starts a kernel's waves.

use bytemuck::{Pod, Zeroable};

use crate::{Features, Processor};

/// A kernel descriptor, with the field names of LLVM's `kernel_descriptor_t`.
///
/// A dispatch packet's `kernel_object` is the address of one of these.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct KernelDescriptor {
    /// Static LDS per workgroup, in bytes.
    pub group_segment_fixed_size: u32,
    /// Static scratch per work-item, in bytes.
    pub private_segment_fixed_size: u32,
    /// The size of the arguments. Hand-written kernels often leave it 0.
    pub kernarg_size: u32,
    /// Zero.
    pub reserved0: [u8; 4],
    /// From the descriptor to the first instruction, in bytes.
    pub kernel_code_entry_byte_offset: i64,
    /// Zero.
    pub reserved1: [u8; 20],
    /// The `COMPUTE_PGM_RSRC3` register.
    pub compute_pgm_rsrc3: u32,
    /// The `COMPUTE_PGM_RSRC1` register.
    pub compute_pgm_rsrc1: u32,
    /// The `COMPUTE_PGM_RSRC2` register.
    pub compute_pgm_rsrc2: u32,
    /// The user SGPRs, the wave size and the dynamic stack flag.
    pub kernel_code_properties: u16,
    /// Which arguments are loaded into user SGPRs.
    pub kernarg_preload: u16,
    /// Zero.
    pub reserved3: [u8; 4],
}

const _: () = {
    assert!(size_of::<KernelDescriptor>() == 64);
    assert!(std::mem::offset_of!(KernelDescriptor, compute_pgm_rsrc3) == 44);
    assert!(std::mem::offset_of!(KernelDescriptor, kernarg_preload) == 58);
};

bitflags::bitflags! {
    /// The values that a kernel wants in its first SGPRs. They arrive in this order.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct UserSgprs: u16 {
        /// The queue's scratch descriptor: 4 registers.
        const PRIVATE_SEGMENT_BUFFER = 1 << 0;
        /// The address of the dispatch packet: 2 registers.
        const DISPATCH_PTR = 1 << 1;
        /// The address of the queue: 2 registers.
        const QUEUE_PTR = 1 << 2;
        /// The address of the arguments: 2 registers.
        const KERNARG_SEGMENT_PTR = 1 << 3;
        /// The packet's index: 2 registers.
        const DISPATCH_ID = 1 << 4;
        /// The address of the queue's scratch memory: 2 registers.
        const FLAT_SCRATCH_INIT = 1 << 5;
        /// Scratch bytes per work-item: 1 register.
        const PRIVATE_SEGMENT_SIZE = 1 << 6;
    }
}

/// The floating-point state in which a wave starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FloatMode {
    /// Rounding of 32-bit results: 0 to nearest even, 1 up, 2 down, 3 towards zero.
    pub round_32: u8,
    /// Rounding of 16- and 64-bit results.
    pub round_16_64: u8,
    /// 32-bit denormals: bit 0 keeps them in inputs, bit 1 in results.
    pub denorm_32: u8,
    /// 16- and 64-bit denormals.
    pub denorm_16_64: u8,
    /// Clamping turns NaN into 0. Always so from gfx12.
    pub dx10_clamp: bool,
    /// Signalling NaNs are quieted and passed on. Always so from gfx12.
    pub ieee: bool,
    /// 16-bit results that overflow become the largest finite value.
    pub fp16_overflow: bool,
}

const fn bits(word: u32, shift: u32, width: u32) -> u32 {
    (word >> shift) & ((1 << width) - 1)
}

const fn bit(word: u32, shift: u32) -> bool {
    bits(word, shift, 1) != 0
}

impl KernelDescriptor {
    /// The alignment of a descriptor.
    pub const ALIGNMENT: u64 = 64;
    /// The alignment of a kernel's first instruction.
    pub const ENTRY_ALIGNMENT: u64 = 256;

    /// The address of the first instruction, if the descriptor is at `address`.
    pub fn entry(&self, address: u64) -> u64 {
        address.wrapping_add_signed(self.kernel_code_entry_byte_offset)
    }

    /// Lanes per wave: 32 or 64.
    #[inline]
    pub fn wave_size(&self) -> u32 {
        if bit(self.kernel_code_properties.into(), 10) { 32 } else { 64 }
    }

    /// Whether the kernel needs more stack than `private_segment_fixed_size`, by an unknown amount.
    pub fn uses_dynamic_stack(&self) -> bool {
        bit(self.kernel_code_properties.into(), 11)
    }

    /// The values wanted in user SGPRs, before any preloaded arguments.
    pub fn user_sgprs(&self) -> UserSgprs {
        UserSgprs::from_bits_truncate(self.kernel_code_properties)
    }

    /// How many user SGPRs there are, preloaded arguments included. System SGPRs follow them.
    pub fn user_sgpr_count(&self, processor: Processor) -> u32 {
        bits(self.compute_pgm_rsrc2, 1, if processor.version() >= (12, 5, 0) { 6 } else { 5 })
    }

    /// How many 32-bit words of the arguments are loaded into user SGPRs.
    pub fn kernarg_preload_length(&self) -> u32 {
        bits(self.kernarg_preload.into(), 0, 7)
    }

    /// The first of those words.
    pub fn kernarg_preload_offset(&self) -> u32 {
        bits(self.kernarg_preload.into(), 7, 9)
    }

    /// Whether waves get scratch: an SGPR with their offset, or an architected `FLAT_SCRATCH`.
    pub fn enables_private_segment(&self) -> bool {
        bit(self.compute_pgm_rsrc2, 0)
    }

    /// Which of the workgroup's x, y and z ids arrive in system SGPRs.
    pub fn workgroup_id_sgprs(&self) -> [bool; 3] {
        [7, 8, 9].map(|shift| bit(self.compute_pgm_rsrc2, shift))
    }

    /// Whether the workgroup information word arrives in a system SGPR.
    pub fn workgroup_info_sgpr(&self) -> bool {
        bit(self.compute_pgm_rsrc2, 10)
    }

    /// How many of the work-item's x, y and z ids arrive in VGPRs: 1 to 3.
    pub fn work_item_id_count(&self) -> u32 {
        (bits(self.compute_pgm_rsrc2, 11, 2) + 1).min(3)
    }

    /// The vector registers that each wave gets, AGPRs included where they share the file.
    pub fn vgpr_count(&self, processor: Processor) -> u32 {
        (bits(self.compute_pgm_rsrc1, 0, 6) + 1) * processor.vgpr_encoding_granule(self.wave_size())
    }

    /// The scalar registers that each wave gets.
    pub fn sgpr_count(&self, processor: Processor) -> u32 {
        if processor.major() >= 10 { 128 } else { (bits(self.compute_pgm_rsrc1, 6, 4) + 1) * 8 }
    }

    /// The index of the first AGPR, where VGPRs and AGPRs share one file.
    pub fn accumulation_offset(&self, processor: Processor) -> Option<u32> {
        processor.has(Features::UNIFIED_REGISTER_FILE).then(|| (bits(self.compute_pgm_rsrc3, 0, 6) + 1) * 4)
    }

    /// Whether a workgroup may spread over both compute units of a workgroup processor (gfx10 and later).
    pub fn workgroup_processor_mode(&self) -> bool {
        bit(self.compute_pgm_rsrc1, 29)
    }

    /// The initial floating-point state.
    pub fn float_mode(&self, processor: Processor) -> FloatMode {
        let word = self.compute_pgm_rsrc1;
        let [round_32, round_16_64, denorm_32, denorm_16_64] =
            [12, 14, 16, 18].map(|shift| bits(word, shift, 2) as u8);
        // gfx12 gave these two bits other meanings.
        let [dx10_clamp, ieee] = [21, 23].map(|shift| processor.major() >= 12 || bit(word, shift));
        FloatMode {
            round_32,
            round_16_64,
            denorm_32,
            denorm_16_64,
            dx10_clamp,
            ieee,
            fp16_overflow: bit(word, 26),
        }
    }
}

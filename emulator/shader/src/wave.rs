//! The registers of one wave.

use std::hint::cold_path;
use std::ops::Range;

use crate::Site;
use crate::lanes::{Register, RegisterFile, Width, join};
use crate::operation::{Condition, Operand};

/// Indices into [`Wave::scalars`]. Up to EXEC they are gfx10's operand numbers.
pub(crate) mod scalar {
    pub const VCC: u8 = 106;
    pub const TTMP: u8 = 108;
    pub const M0: u8 = 124;
    pub const EXEC: u8 = 126;
    pub const FLAT_SCRATCH: u8 = 160;
    /// The base and limit of the LDS aperture, then those of the scratch aperture; 64 bits each.
    pub const APERTURES: u8 = 162;
    /// Takes writes to the null register.
    pub const DISCARD: u8 = 224;
    /// A pair that holds a value from one step of an instruction to another.
    pub const HELD: u8 = 244;
    /// The lanes that a DPP source leaves to be written.
    pub const SHUFFLED_EXEC: u8 = 246;
    /// Always 0.
    pub const ZERO: u8 = 248;
}

/// Indices into [`Wave::vectors`].
pub(crate) mod vector {
    pub const ACCUMULATORS: u16 = 256;
    /// A pair for each modified source, past the longest tuple that can start in the last accumulator.
    pub const SOURCES: [u16; 3] = [544, 546, 548];
    /// A pair for the result of each of two operations, until it is written.
    pub const RESULTS: [u16; 2] = [550, 552];
    /// Four times the lane number.
    pub const LANE_OFFSET: u16 = 554;
    /// The 64-bit mask of the lanes below each lane.
    pub const LANES_BELOW: u16 = LANE_OFFSET + 1;
    /// Always 0, as is the next.
    pub const ZERO: u16 = 557;
    /// Ten bits for each axis. They are kept for the next workgroup, which mostly has the same size.
    pub const WORK_ITEM_IDS: u16 = 559;
}

/// Indices into [`Wave::hardware`]: the numbers of `s_getreg_b32`.
pub(crate) mod hardware {
    pub const MODE: usize = 1;
    pub const STATUS: usize = 2;
    pub const TRAPSTS: usize = 3;
    pub const GFX12_STATE_PRIV: usize = 4;
    pub const SH_MEM_BASES: usize = 15;
    pub const GFX12_EXCP_FLAG_PRIV: usize = 17;
    pub const FLAT_SCRATCH_LO: usize = 20;
    pub const FLAT_SCRATCH_HI: usize = 21;
    pub const GFX12_SCHED_MODE: usize = 26;
    pub const SHADER_CYCLES: usize = 29;
    pub const GFX12_SHADER_CYCLES_HI: usize = 30;
}

/// Bits of the `MODE` register.
pub(crate) mod mode {
    pub const DX10_CLAMP: u32 = 1 << 8;
    pub const IEEE: u32 = 1 << 9;
    /// gfx9 only.
    pub const VGPR_INDEXING: u32 = 1 << 27;
    /// gfx9 only.
    pub const SKIP_VECTORS: u32 = 1 << 28;
}

/// Fills what hardware leaves undefined. It is a NaN at every float width and a huge index.
pub const POISON: u32 = 0x7ffb_7fad;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Running,
    AtBarrier,
    Halted,
    Ended,
}

#[derive(Debug)]
#[repr(C, align(64))]
pub(crate) struct Wave {
    pub scalars: [u32; 256],
    pub hardware: [u32; 64],
    pub vectors: RegisterFile,
    /// The address of the next instruction.
    pub pc: u64,
    pub scc: bool,
    pub width: Width,
    pub state: State,
    /// Whether a trap handler is running, during which the halt bit has no effect.
    pub in_trap: bool,
    /// How many times the wave has arrived at the workgroup's barrier.
    pub arrivals: u64,
    /// While it waits at a global barrier, how often that had opened before.
    pub awaited_opening: Option<u64>,
    /// The wave's slot in scratch memory.
    pub scratch: Range<u64>,
    /// Its workgroup's id, and its own number there.
    pub group: [u32; 3],
    pub number: u8,
    /// The workgroup's size, the first work-item and the count that [`vector::WORK_ITEM_IDS`] was worked out for.
    pub ids_are_for: u64,
}

impl Wave {
    pub fn new() -> Self {
        let mut vectors = RegisterFile::filled(POISON);
        let constants = &mut vectors[vector::LANE_OFFSET.into()..];
        constants[0].update(Width::Wave64, |lane, _| 4 * lane as u32);
        constants[1].update(Width::Wave64, |lane, _| !(u64::MAX << lane) as u32);
        constants[2].update(Width::Wave64, |lane, _| (!(u64::MAX << lane) >> 32) as u32);
        vectors.pair_mut(vector::ZERO).fill(Register::ZERO);
        let mut scalars = [POISON; 256];
        scalars[usize::from(scalar::ZERO)] = 0;
        Self {
            scalars,
            vectors,
            hardware: [0; 64],
            scc: false,
            pc: 0,
            width: Width::Wave64,
            state: State::Ended,
            in_trap: false,
            arrivals: 0,
            awaited_opening: None,
            scratch: 0..0,
            group: [0; 3],
            number: 0,
            ids_are_for: 0,
        }
    }

    /// The first active lane, or else lane 0.
    #[inline(always)]
    pub fn first_lane(&self) -> u8 {
        (self.exec().trailing_zeros() % 64) as u8
    }

    #[inline(always)]
    pub fn site(&self, pc: u64, mnemonic: &'static str) -> Site {
        Site { pc, mnemonic, group: self.group, wave: self.number, lane: self.first_lane() }
    }

    #[inline(always)]
    pub fn scalar(&self, index: u8) -> u32 {
        self.scalars[usize::from(index)]
    }

    #[inline(always)]
    pub fn pair(&self, index: u8) -> u64 {
        join(self.scalar(index), self.scalar(index.wrapping_add(1)))
    }

    #[inline(always)]
    pub fn scalar_mut(&mut self, index: u8) -> &mut u32 {
        &mut self.scalars[usize::from(index)]
    }

    /// Writes one scalar register, or two if `wide`.
    #[inline(always)]
    pub fn set(&mut self, index: u8, value: u64, wide: bool) {
        self.scalars[usize::from(index)] = value as u32;
        if wide {
            self.scalars[usize::from(index.wrapping_add(1))] = (value >> 32) as u32;
        }
    }

    #[inline(always)]
    pub fn set_mask(&mut self, index: u8, lanes: u64) {
        self.set(index, lanes, self.width == Width::Wave64);
    }

    #[inline(always)]
    pub fn exec(&self) -> u64 {
        self.pair(scalar::EXEC) & self.width.mask()
    }

    #[inline(always)]
    pub fn mode(&self) -> u32 {
        self.hardware[hardware::MODE]
    }

    #[inline(always)]
    pub fn holds(&self, condition: Condition) -> bool {
        match condition {
            Condition::Always => true,
            Condition::Scc => self.scc,
            Condition::VccZero => self.pair(scalar::VCC) & self.width.mask() == 0,
            Condition::ExecZero => self.exec() == 0,
        }
    }

    /// The value of an operand that is the same in every lane: 64 bits if `wide`, else 32.
    #[inline(always)]
    pub fn uniform(&self, operand: Operand, wide: bool) -> u64 {
        match operand {
            Operand::Scalar(index) if wide => self.pair(index),
            Operand::Scalar(index) => self.scalar(index).into(),
            Operand::Constant(value) => value,
            Operand::Condition(condition) => {
                cold_path();
                self.holds(condition).into()
            }
            Operand::Vector(index) => {
                cold_path();
                self.vectors.lane(index, 0, wide)
            }
        }
    }

    #[inline(always)]
    pub fn word(&self, operand: Operand) -> u32 {
        self.uniform(operand, false) as u32
    }

    #[inline(always)]
    pub fn vector(&self, index: u16) -> &Register {
        &self.vectors[usize::from(index)]
    }

    #[inline(always)]
    pub fn vector_mut(&mut self, index: u16) -> &mut Register {
        &mut self.vectors[usize::from(index)]
    }
}

/// A word of a scalar register or of a constant, in a form that is read with no branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, packed)]
pub(crate) struct Uniform {
    constant: u32,
    pub register: u8,
}

impl Uniform {
    pub const ZERO: Self = Self { constant: 0, register: scalar::ZERO };

    pub fn scalar(register: u8) -> Self {
        Self { constant: 0, register }
    }

    /// The low and the high word of an operand, as [`Wave::uniform`] reads it.
    pub fn words_of(operand: Operand, wide: bool) -> Option<[Self; 2]> {
        match operand {
            Operand::Scalar(index) if wide => Some([index, index.wrapping_add(1)].map(Self::scalar)),
            Operand::Scalar(index) => Some([Self::scalar(index), Self::ZERO]),
            Operand::Constant(value) => {
                Some([value as u32, (value >> 32) as u32].map(|constant| Self { constant, ..Self::ZERO }))
            }
            Operand::Vector(_) | Operand::Condition(_) => None,
        }
    }

    pub fn of(operand: Operand) -> Option<Self> {
        Self::words_of(operand, false).map(|[low, _]| low)
    }

    #[inline(always)]
    pub fn read(&self, wave: &Wave) -> u32 {
        wave.scalar(self.register) | self.constant
    }
}

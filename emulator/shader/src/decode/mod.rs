//! Machine code to [`Operation`]s.
//!
//! The opcode tables give a mnemonic, the mnemonic gives the meaning, and the modules here know where each
//! family keeps an encoding's fields.

mod coherence;
mod cross_lane;
mod matrix;
mod memory;
mod opcodes;
mod operand;
mod packed;
mod scalar;
mod texture;
mod vector;
mod wait;

use std::cell::Cell;

use crate::Error;
use crate::isa::{Family, Isa};
use crate::lanes::{Width, bits, signed_bits};
use crate::operation::Operation;

/// The length of the longest instruction.
pub(crate) const MAX_WORDS: usize = 5;
const UNKNOWN: &str = "unknown";

pub(crate) struct Instruction {
    pub operation: Operation,
    /// In bytes.
    pub length: u8,
    pub mnemonic: &'static str,
    pub words: [u32; MAX_WORDS],
}

impl Instruction {
    pub fn decode(isa: &'static Isa, width: Width, words: [u32; MAX_WORDS]) -> Self {
        let decoder = Decoder { isa, width, words, used: Cell::new(1), mnemonic: Cell::new(UNKNOWN) };
        let operation = decoder.operation().unwrap_or(Operation::Unknown);
        Self { operation, length: decoder.used.get() * 4, mnemonic: decoder.mnemonic.get(), words }
    }

    /// The error for executing this at `pc` when that cannot be done.
    pub fn unknown(&self, pc: u64) -> Error {
        let bytes = self.words.iter().flat_map(|word| word.to_le_bytes()).take(self.length.into()).collect();
        Error::UnknownInstruction { pc, bytes, mnemonic: self.mnemonic }
    }
}

/// What the decoder makes of one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decoded {
    /// LLVM's name for it (for dual issue, for its first half) with no encoding suffix, or `unknown`.
    pub mnemonic: &'static str,
    /// Its length in bytes.
    pub length: usize,
    /// Whether the shader core can execute it.
    pub implemented: bool,
}

/// Decodes the instruction that `code` starts with, in the GPU's default wave size.
pub fn decode(gfx_target_version: u32, code: &[u32]) -> Result<Decoded, Error> {
    let isa = Isa::of(gfx_target_version)?;
    let width = if isa.family == Family::Gfx9 { Width::Wave64 } else { Width::Wave32 };
    let words = std::array::from_fn(|index| code.get(index).copied().unwrap_or(0));
    let Instruction { operation, length, mnemonic, .. } = Instruction::decode(isa, width, words);
    Ok(Decoded { mnemonic, length: length.into(), implemented: !matches!(operation, Operation::Unknown) })
}

/// Decodes one instruction. Its methods return `None` for what is not implemented.
struct Decoder {
    isa: &'static Isa,
    width: Width,
    words: [u32; MAX_WORDS],
    /// How many words the instruction is known to have.
    used: Cell<u8>,
    mnemonic: Cell<&'static str>,
}

impl Decoder {
    fn operation(&self) -> Option<Operation> {
        use Family::{Gfx9, Gfx10, Gfx11, Gfx12};
        let family = self.isa.family;
        match (self.field(26, 6), family) {
            (0x00..=0x1f, _) => self.short_vector(),
            (0x20..=0x2f, _) => self.scalar(),
            (0x30, Gfx9) | (0x3d, Gfx10 | Gfx11 | Gfx12) => self.sized(2).scalar_memory(),
            (0x32, Gfx11 | Gfx12) => self.sized(2).dual(),
            (0x33, Gfx10 | Gfx11 | Gfx12) if self.field(24, 2) == 0 => self.sized(2).packed(),
            (0x34, Gfx9) if self.field(23, 3) == 7 => self.sized(2).packed(),
            (0x34, Gfx9) | (0x35, Gfx10 | Gfx11 | Gfx12) => self.sized(2).long_vector(),
            (0x36, _) => self.sized(2).lds(),
            (0x37, Gfx9 | Gfx10 | Gfx11) => self.sized(2).flat(),
            (0x3b, Gfx12) => self.sized(3).flat(),
            (0x38, Gfx9 | Gfx10 | Gfx11) => self.sized(2).buffer(),
            (0x31, Gfx12) => self.sized(3).buffer(),
            (0x3c, Gfx9 | Gfx10 | Gfx11) => self.sized(2).image("image"),
            (0x34, Gfx12) => self.sized(3).image("image"),
            (0x39, Gfx12) => self.sized(3).image("sample"),
            _ => {
                self.sized(2);
                None
            }
        }
    }

    /// Notes that the instruction has at least `words` words.
    fn sized(&self, words: u8) -> &Self {
        self.used.set(self.used.get().max(words));
        self
    }

    /// A field, by its position in the whole instruction. None crosses a word boundary.
    fn field(&self, first: u32, count: u32) -> u32 {
        bits(self.words[first as usize / 32], first % 32, count)
    }

    fn signed_field(&self, first: u32, count: u32) -> i32 {
        signed_bits(self.words[first as usize / 32], first % 32, count)
    }

    fn flag(&self, index: u32) -> bool {
        self.field(index, 1) != 0
    }

    /// Looks up and records the mnemonic, and returns it without its first part, such as `v_`.
    fn name(&self, encoding: &'static str, opcode: u32) -> Option<&'static str> {
        let mnemonic = opcodes::mnemonic(self.isa, encoding, opcode)?;
        self.mnemonic.set(mnemonic);
        Some(mnemonic.split_once('_')?.1)
    }
}

//! Why a dispatch cannot start or go on.

use crate::Access;

/// Why a dispatch cannot start or a workgroup cannot go on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An access to memory that is not mapped, or not with the permission needed.
    #[error("page fault: {access:?} access to {address:#x} by the instruction at {pc:#x}")]
    PageFault {
        /// The address accessed.
        address: u64,
        /// The kind of access.
        access: Access,
        /// Whether the page is mapped, so that only the permission was lacking.
        mapped: bool,
        /// The address of the instruction.
        pc: u64,
    },
    /// An instruction that the software GPU does not know or does not implement.
    #[error("cannot execute the instruction at {pc:#x} ({mnemonic}, bytes {bytes:02x?})")]
    UnknownInstruction {
        /// The address of the instruction.
        pc: u64,
        /// Its encoding.
        bytes: Vec<u8>,
        /// Its name, or `unknown`.
        mnemonic: &'static str,
    },
    /// The kernel did something that would silently corrupt state on a card.
    #[error("the instruction at {pc:#x} {what}")]
    Violation {
        /// The address of the instruction.
        pc: u64,
        /// What it did.
        what: String,
    },
    /// An instruction's descriptor asks for something that the software GPU lacks.
    #[error("the instruction at {pc:#x} uses {what}, which the software GPU does not model")]
    NotEmulated {
        /// The address of the instruction.
        pc: u64,
        /// What it uses.
        what: &'static str,
    },
    /// The bus's observer would not let an instruction run.
    #[error("an observer stopped the instruction at {pc:#x}")]
    Vetoed {
        /// The address of the instruction.
        pc: u64,
    },
    /// The shader core has no instruction set for this GPU.
    #[error("the software GPU has no instruction set for gfx_target_version {0}")]
    UnsupportedTarget(u32),
    /// The dispatch cannot be launched as described.
    #[error("cannot launch the kernel: {0}")]
    InvalidDispatch(String),
}

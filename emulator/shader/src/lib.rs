//! The software GPU's shader core: runs AMDGPU machine code for gfx9 (with CDNA), gfx10, gfx11 and gfx12.
//!
//! A command processor describes a [`Dispatch`] and checks it into a [`Launch`]. Each of its threads then
//! keeps a [`Workgroup`], starts it on one group id after another, and runs it against a [`Bus`] and the
//! GPU's [`InstructionCache`].
//!
//! Inside, `decode` turns machine code into the family-neutral forms of `operation`, `alu` says what each
//! computes, and `execute` applies them to a `wave`. That general path is slow, so `plan` turns each block of instructions
//! into `step`s, which do the common cases directly. With an [`Inspector`], `inspect` runs one instruction at a time.

mod alu;
mod bus;
mod cache;
mod decode;
mod dispatch;
mod error;
mod event;
mod execute;
mod inspect;
mod isa;
mod lanes;
mod launch;
mod memory;
mod modifier;
mod operation;
mod passed;
mod plan;
mod simd;
mod slot;
mod step;
mod texture;
mod trap;
mod wave;
mod workgroup;

pub use bus::{Access, Backing, Bus, GridStep, LINE_BYTES, Span};
pub use cache::InstructionCache;
pub use decode::{Decoded, decode};
pub use dispatch::{Dispatch, Program, Scratch, TrapHandler};
pub use error::Error;
pub use event::{CacheControl, Coherence, Effect, Veto, WaveEvent};
pub use inspect::{Inspector, MemoryUse, Misuse, Origin, Piece, Site, Space, SyncStep, Tickets, Turn, Verb};
pub use launch::Launch;
pub use wave::POISON;
pub use workgroup::{Progress, Workgroup};

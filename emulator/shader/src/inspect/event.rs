//! What an inspected workgroup tells its inspector.

use crate::{Coherence, Veto};

/// Follows one workgroup, instruction by instruction. The trap handler's instructions are left out.
pub trait Inspector {
    /// An instruction is about to touch memory. For a load, the inspector fills in which bits are undefined.
    fn begin_access(&mut self, access: &mut MemoryUse<'_>);

    /// That instruction has had its effect, or has faulted.
    fn end_access(&mut self);

    /// A wave has made a mistake that its registers show.
    fn misuse(&mut self, site: Site, misuse: Misuse);

    /// A wave takes a step in synchronising with others.
    fn synchronise(&mut self, wave: u8, step: SyncStep);

    /// A wave's turn is over, while another waits at a barrier. A veto ends the workgroup.
    fn keeps_waiting(&mut self, turn: Turn) -> Result<(), Veto>;
}

/// An instruction, as one lane of a wave runs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    /// Its address.
    pub pc: u64,
    /// Its name, if that is known.
    pub mnemonic: &'static str,
    /// The workgroup's id.
    pub group: [u32; 3],
    /// The wave's number in its workgroup.
    pub wave: u8,
    /// The lane concerned, or else the first active one.
    pub lane: u8,
}

/// The memories that a kernel has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// What every kernel can reach.
    Global,
    /// The workgroup's own.
    Lds,
    /// The work-item's own.
    Scratch,
}

/// Bytes within one aligned word that one lane touches.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    /// An address, or a sign-extended offset into the workgroup's LDS or the work-item's scratch.
    pub address: u64,
    /// What is stored, in the low bytes.
    pub value: u32,
    /// The bits of that, or of what is loaded, that nothing has set.
    pub undefined: u32,
    /// Where it lies.
    pub space: Space,
    /// How many bytes it has.
    pub bytes: u8,
    /// Whose it is. A lane's pieces come in a row.
    pub lane: u8,
    /// The register that it comes from or goes to, and its first byte there.
    pub(crate) register: u16,
    pub(crate) first_byte: u8,
}

impl Piece {
    /// Whether the byte at an address of global memory is one of its bytes.
    pub fn holds_global(&self, address: u64) -> bool {
        self.space == Space::Global && address.wrapping_sub(self.address) < self.bytes.into()
    }
}

/// Where an undefined value came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// The memory that it was first loaded from and the load's address, or nothing for a register that was never set.
    pub load: Option<(Space, u64)>,
    /// Whether it has been through arithmetic, and not only moved about.
    pub is_computed: bool,
    /// Whether that load was a scalar one that reached past its allocation, as compilers let those do.
    pub is_past_the_end: bool,
}

/// What is done to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// It is read.
    Load,
    /// It is written.
    Store,
    /// It is changed in one step.
    Atomic {
        /// The operation, such as `add_u32`.
        name: &'static str,
        /// Whether the wave gets the old value.
        returns: bool,
    },
}

/// How far a wave's accesses have got. Each is numbered from 1 on the counter that `s_waitcnt` watches for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tickets {
    /// The number of this access, if it is a store to global memory or a load into LDS.
    pub own: u32,
    /// The last store to global memory that the wave has waited for.
    pub stores_done: u32,
    /// The last load from global memory that it has waited for.
    pub loads_done: u32,
}

/// One instruction's use of memory, by all its lanes.
#[derive(Debug)]
pub struct MemoryUse<'a> {
    /// The instruction.
    pub site: Site,
    /// What it does.
    pub verb: Verb,
    /// How far it is coherent.
    pub coherence: Coherence,
    /// Whether it serves the whole wave at once.
    pub is_scalar: bool,
    /// Whether it is the second half of a load into LDS.
    pub is_direct: bool,
    /// Whether it is a load that the code repeats until another wave changes the word.
    pub polls: bool,
    /// How far the wave's accesses have got.
    pub tickets: Tickets,
    /// What it touches.
    pub pieces: &'a mut [Piece],
    /// Where the undefined bits of the pieces are from.
    pub origin: Origin,
    /// The workgroup's LDS, as it is before the instruction.
    pub lds: &'a [u32],
}

/// A mistake in the use of registers.
#[derive(Clone, Copy, Debug)]
pub enum Misuse {
    /// An undefined value decides a branch, or which lanes run.
    Branch(Origin),
    /// An undefined value is part of an address.
    Address(Origin),
    /// A register is used while a load is yet to fill it.
    Early {
        /// The register, as a letter and a number.
        register: (char, u16),
        /// The load.
        load: Site,
        /// The name of the counter to wait for.
        counter: &'static str,
    },
}

/// A step in synchronising with other waves.
#[derive(Clone, Copy, Debug)]
pub enum SyncStep {
    /// The wave arrives at the workgroup's barrier.
    Arrive(Tickets),
    /// It goes on from there.
    Leave,
    /// It arrives at a barrier of the whole grid.
    ArriveInGrid(Tickets),
    /// It goes on from there.
    LeaveInGrid,
    /// It empties the caches between it and the other workgroups.
    Invalidate,
}

/// Where a workgroup stands while some of its waves wait at a barrier.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    /// Where the wave that has just run is.
    pub site: Site,
    /// A hash of that wave's registers.
    pub fingerprint: u64,
    /// A bit for each wave that can run.
    pub running: u32,
    /// Where one of the others waits.
    pub barrier: Site,
}

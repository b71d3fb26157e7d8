//! The family-neutral form that every instruction is decoded into.

use crate::alu::{Float8, Function, Type};
use crate::{CacheControl, Coherence};

/// With an explicit tag, the interpreter finds the variant by one load.
#[repr(u8)]
pub(crate) enum Operation {
    /// A hint, or a wait for something that is not modelled.
    Nop,
    /// Every access completes at once, so only an inspector cares.
    Wait(Wait),
    Scalar(ScalarOp),
    Vector(Box<VectorOp>),
    /// Two operations that both read before either writes: dual issue, packed maths and swaps.
    Pair(Box<[VectorOp; 2]>),
    CrossLane(CrossLane),
    Matrix(Box<MatrixOp>),
    Memory(Box<MemoryOp>),
    ScalarMemory(Box<ScalarMemoryOp>),
    /// An access that converts between registers and a format in memory.
    Texture(Box<TextureOp>),
    /// `ds_append` and `ds_consume`: adds `step` for each active lane to the LDS word at M0 plus `offset`.
    Count {
        destination: u16,
        offset: u32,
        step: i32,
    },
    CacheControl(CacheControl),
    Control(Control),
    Unknown,
}

impl Operation {
    /// Whether it works on vector registers.
    pub fn is_vector(&self) -> bool {
        !matches!(
            self,
            Self::Nop
                | Self::Wait(_)
                | Self::Scalar(_)
                | Self::ScalarMemory(_)
                | Self::CacheControl(_)
                | Self::Control(_)
                | Self::Unknown
        )
    }
}

/// The kinds of access that a wave can wait for apart. Before gfx12 some share a counter of the hardware.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Counter {
    Loads,
    Stores,
    Lds,
    Scalar,
    /// gfx12 only.
    Samples,
}

pub(crate) const COUNTERS: usize = 5;

/// For each [`Counter`], how many accesses may still be under way afterwards.
#[derive(Clone, Copy)]
pub(crate) struct Wait(pub [Option<u8>; COUNTERS]);

/// Where a value comes from. A 64-bit value continues in the next register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operand {
    /// An index into [`Wave::scalars`](crate::wave::Wave::scalars).
    Scalar(u8),
    /// An index into [`Wave::vectors`](crate::wave::Wave::vectors).
    Vector(u16),
    Constant(u64),
    Condition(Condition),
}

impl Operand {
    pub const ZERO: Self = Self::Constant(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Always,
    Scc,
    VccZero,
    ExecZero,
}

/// Some of the bits of a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Field {
    pub first: u32,
    pub count: u32,
}

impl Field {
    pub const WORD: Self = Self { first: 0, count: 32 };

    pub fn half(high: bool) -> Self {
        Self { first: u32::from(high) * 16, count: 16 }
    }

    pub fn byte(index: u32) -> Self {
        Self { first: index * 8, count: 8 }
    }

    #[inline(always)]
    pub fn mask(self) -> u32 {
        u32::MAX >> (32 - self.count) << self.first
    }

    /// `word` with this field set to the low bits of `value`.
    #[inline(always)]
    pub fn insert(self, word: u32, value: u32) -> u32 {
        word & !self.mask() | value << self.first & self.mask()
    }
}

/// How M0 indexes an operand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Relative {
    /// The part of M0 that is added to the first source's register number.
    pub source: Option<Field>,
    pub destination: Option<Field>,
}

pub(crate) struct ScalarOp {
    pub function: Function,
    pub sources: [Operand; 3],
    pub destination: u8,
    /// For the `saveexec` and `wrexec` forms: the result goes to EXEC too.
    pub exec: Option<ExecCopy>,
    pub relative: Option<Relative>,
    /// Whether any operand is a float, and so needs the denormal mode applied.
    pub has_floats: bool,
}

/// Which value of EXEC the destination gets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ExecCopy {
    Old,
    New,
}

/// A vector source with its modifiers, which apply in the order of the fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Source {
    pub operand: Operand,
    pub field: Field,
    pub sign_extend: bool,
    /// For a packed operand: whether its low and its high half each come from the high half.
    pub halves: Option<[bool; 2]>,
    /// Bits of the most significant word to clear (`abs`), and then to invert (`neg`).
    pub clear: u32,
    pub invert: u32,
}

impl Source {
    pub fn plain(operand: Operand) -> Self {
        Self { operand, field: Field::WORD, sign_extend: false, halves: None, clear: 0, invert: 0 }
    }

    pub fn with_signs(self, kind: Type, absolute: bool, negated: bool) -> Self {
        Self { clear: kind.sign() * u32::from(absolute), invert: kind.sign() * u32::from(negated), ..self }
    }
}

/// What becomes of the destination's bits outside its field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unused {
    Zero,
    SignExtend,
    Preserve,
}

pub(crate) struct VectorOp {
    pub function: Function,
    pub sources: [Source; 3],
    /// A vector register, or a scalar one that gets the result of scalar sources.
    pub destination: Operand,
    pub field: Field,
    pub unused: Unused,
    /// The scalar register with each lane's flag: its carry or condition.
    pub flags_in: Operand,
    pub flags_out: u8,
    /// Whether the flags go to EXEC too.
    pub writes_exec: bool,
    /// The output modifier's factor for a float result, and whether it is then limited to 0..=1.
    pub scale: f32,
    pub clamp: bool,
    pub shuffle: Option<Dpp>,
    pub relative: Option<Relative>,
}

/// Data-parallel primitives: each lane reads one source from another lane.
#[derive(Clone, Debug)]
pub(crate) struct Dpp {
    /// Which source.
    pub source: usize,
    /// The lane that each lane reads; `None` beyond the edge of a row.
    pub origins: Box<[Option<u8>; 64]>,
    /// The lanes that the row and bank masks leave.
    pub enabled: u64,
    pub fetch_inactive: bool,
    /// Whether a lane with no origin reads 0 instead of being disabled.
    pub zero_fill: bool,
}

pub(crate) enum CrossLane {
    /// Reads lane `lane`, or the first active one.
    Read {
        destination: u8,
        source: u16,
        lane: Option<Operand>,
    },
    Write {
        destination: u16,
        value: Operand,
        lane: Operand,
    },
    /// Each lane reads `source` in the lane that `pattern` gives.
    Gather {
        destination: u16,
        source: u16,
        pattern: Pattern,
        fetch_inactive: bool,
        zero_fill: bool,
    },
    /// `ds_permute_b32`: each lane sends `source` to the lane that it addresses.
    Scatter {
        destination: u16,
        source: u16,
        address: u16,
        offset: u32,
    },
    /// Exchanges the odd runs of `run` lanes of the first register with the even runs of the second.
    SwapRuns {
        registers: [u16; 2],
        run: usize,
    },
}

#[derive(Clone, Copy)]
pub(crate) enum Pattern {
    /// `ds_bpermute_b32`: four times the lane number, in a register.
    Addressed { address: u16, offset: u32 },
    /// `ds_swizzle_b32`, with its offset field.
    Swizzle(u32),
    /// A lane of the same row or of the `other` one, from sixteen nibbles in two scalars.
    Row { selectors: [Operand; 2], other: bool },
    /// Likewise, from each lane of a register.
    VariableRow { selectors: u16, other: bool },
    /// The same lane of the other half of a wave64.
    OtherHalf,
}

/// The type of a matrix's elements.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Element {
    Integer { size: u32, signed: bool },
    Float8(Float8),
    F16,
    Bf16,
    F32,
    F64,
}

/// Where each element of a matrix is, in the order block, row (for B, column), then the other index.
pub(crate) struct Matrix {
    pub operand: Operand,
    pub element: Element,
    /// The bits at which elements start in a lane, counting from the start of the first register.
    pub parts: Vec<u16>,
    /// For each element, 64 times the position of its part among those, plus its lane.
    pub indices: Vec<u16>,
    /// For an 8-bit float, the value of each byte.
    pub byte_values: Vec<f32>,
    /// Sign bits to clear and then to invert, in each 32-bit word or at the top of an f64.
    pub clear: u32,
    pub invert: u32,
}

/// D = A × B + C for each of several blocks of square results.
pub(crate) struct MatrixOp {
    pub size: usize,
    pub depth: usize,
    pub inputs: [Matrix; 3],
    /// D is laid out like C.
    pub destination: u16,
    pub saturate: bool,
    /// Whether denormal inputs and results count as zero.
    pub flushes: bool,
}

/// What a memory instruction does at each address.
pub(crate) enum Action {
    /// A load of under 4 bytes is extended to fill `field`.
    Load {
        bytes: u32,
        signed: bool,
        field: Field,
    },
    /// A load whose data goes to LDS, at M0 plus the offset plus the lane's place.
    LoadToLds {
        bytes: u32,
        signed: bool,
    },
    /// gfx12's transposing load: each of 32 lanes addresses a row of eight elements of this many bits.
    LoadTiles {
        element: u32,
    },
    Store {
        bytes: u32,
        high_half: bool,
    },
    Atomic {
        name: &'static str,
        update: Function,
        returns: bool,
    },
}

/// How a vector memory instruction finds each lane's address, before its constant offset.
#[derive(Clone, Copy)]
pub(crate) enum Address {
    /// 64 bits, which may lie in the LDS or the scratch aperture.
    Flat(u16),
    /// 64 bits; or with a scalar base, 32 unsigned bits.
    Global {
        vector: u16,
        base: Option<u8>,
    },
    Scratch {
        vector: Option<u16>,
        scalar: Operand,
    },
    Lds {
        vector: u16,
        scalar: Operand,
    },
    Buffer {
        resource: u8,
        index: Option<u16>,
        offset: Option<u16>,
        scalar: Operand,
    },
}

pub(crate) struct MemoryOp {
    pub action: Action,
    pub coherence: Coherence,
    pub address: Address,
    pub offset: i32,
    /// For the two-address LDS instructions: the offset at which the second value is.
    pub second_offset: Option<i32>,
    /// What is stored, or an atomic's operands.
    pub data: [u16; 2],
    /// For gfx950's transposing LDS loads: the size of an element in bits.
    pub transposed: Option<u32>,
    pub destination: u16,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TextureAction {
    Load,
    Store,
    /// It filters by the sampler in these registers.
    Sample(u8),
    /// It gives one component of each of the four texels that a linear filter would read.
    Gather(u8),
    /// It gives the image's sizes.
    Query,
}

/// Which coordinates an image instruction has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    Line,
    Lines,
    Plane,
    /// A volume, or an array of planes.
    Planes,
    /// On gfx9 the resource says, but an array's layer is given only if the instruction declares one.
    OfResource {
        has_layer: bool,
    },
}

/// The address registers of an image instruction.
pub(crate) struct ImageAddress {
    pub resource: u8,
    /// The first few. The rest follow the last of these.
    pub registers: Vec<u16>,
    pub shape: Shape,
    /// Whether two derivatives for each axis come first.
    pub has_gradients: bool,
    /// Whether a mipmap level comes last.
    pub has_level: bool,
    /// Whether each register holds two values of 16 bits.
    pub is_packed: bool,
    pub is_unnormalised: bool,
}

pub(crate) enum TextureAddress {
    Buffer { resource: u8, index: Option<u16>, offset: Option<u16>, scalar: Operand, constant: u32 },
    Image(ImageAddress),
}

pub(crate) struct TextureOp {
    pub action: TextureAction,
    pub address: TextureAddress,
    pub coherence: Coherence,
    /// A bit for each of red, green, blue and alpha that the registers hold.
    pub components: u8,
    pub data: u16,
    /// Whether each register holds two components of 16 bits.
    pub is_packed: bool,
}

pub(crate) struct ScalarMemoryOp {
    pub action: Action,
    pub coherence: Coherence,
    /// The registers with the address, or with a buffer resource.
    pub base: u8,
    pub is_buffer: bool,
    pub offset: i32,
    pub scalar_offset: Operand,
    pub data: u8,
}

#[derive(Clone, Copy)]
pub(crate) enum Control {
    /// Jumps `offset` bytes from the next instruction if `condition` is `expected`.
    Branch {
        condition: Condition,
        expected: bool,
        offset: i32,
    },
    /// Saves the next instruction's address, then jumps to `target` (or that address) plus `offset`.
    Call {
        link: u8,
        target: Option<Operand>,
        offset: i32,
    },
    End,
    Sleep,
    Barrier {
        signal: bool,
        wait: bool,
    },
    /// `ds_gws_init`, or `ds_gws_barrier` if it `waits`. M0 has a number to add to `resource`.
    GlobalBarrier {
        resource: u32,
        count: u16,
        waits: bool,
    },
    Trap(u32),
    Illegal,
    ReturnFromTrap(Operand),
    Interrupt {
        halt: bool,
    },
    /// The doorbell id, to a register.
    Doorbell(u8),
    Clock {
        destination: u8,
        wide: bool,
    },
    GetRegister {
        register: usize,
        field: Field,
        destination: u8,
    },
    SetRegister {
        register: usize,
        field: Field,
        source: Operand,
    },
    /// gfx9's VGPR indexing: sets any of the index, the operands that it applies to, and the switch.
    Indexing {
        index: Option<Operand>,
        operands: Option<u32>,
        enable: Option<bool>,
    },
    /// `s_setvskip`: vector instructions do nothing from here on if bit `index` of `word` is set.
    SkipVectors {
        word: Operand,
        index: Operand,
    },
    InvalidateInstructions,
}

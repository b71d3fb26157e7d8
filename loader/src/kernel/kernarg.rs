//! Where a kernel's arguments go.

use super::hidden::{BLOCK_SIZE, BLOCK_WORDS};
use super::metadata::{ArgumentMetadata, text};
use crate::error::malformed;
use crate::{HiddenArguments, HiddenKind, HiddenParameter, Limit, Result, Services};

/// How an explicit argument is passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ParameterKind {
    /// A scalar, vector or struct, copied into the segment.
    Value,
    /// The address of global or constant memory.
    Buffer,
    /// An offset into LDS that the launch allots (OpenCL's `local` pointer).
    DynamicLds,
    /// The address of a sampler descriptor.
    Sampler,
    /// The address of an image descriptor.
    Image,
    /// The address of an OpenCL pipe.
    Pipe,
    /// The address of an OpenCL device queue.
    Queue,
}

impl ParameterKind {
    /// The metadata's `.value_kind`, such as `global_buffer`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Value => "by_value",
            Self::Buffer => "global_buffer",
            Self::DynamicLds => "dynamic_shared_pointer",
            Self::Sampler => "sampler",
            Self::Image => "image",
            Self::Pipe => "pipe",
            Self::Queue => "queue",
        }
    }

    fn from_name(name: &[u8]) -> Option<Self> {
        [Self::Value, Self::Buffer, Self::DynamicLds, Self::Sampler, Self::Image, Self::Pipe, Self::Queue]
            .into_iter()
            .find(|kind| kind.name().as_bytes() == name)
    }
}

/// What a kernel does with the memory behind a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterAccess {
    /// It reads it at most.
    ReadOnly,
    /// It writes it, and does not read it.
    WriteOnly,
    /// It reads and writes it.
    ReadWrite,
}

impl ParameterAccess {
    /// The metadata's word for it, such as `read_only`.
    pub fn name(self) -> &'static str {
        match self {
            Self::ReadOnly => "read_only",
            Self::WriteOnly => "write_only",
            Self::ReadWrite => "read_write",
        }
    }

    fn from_name(name: &[u8]) -> Option<Self> {
        [Self::ReadOnly, Self::WriteOnly, Self::ReadWrite]
            .into_iter()
            .find(|each| each.name().as_bytes() == name)
    }
}

/// One explicit parameter of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    offset: u32,
    size: u32,
    pointee_alignment: u32,
    kind: ParameterKind,
    access: Option<ParameterAccess>,
    is_const: bool,
    name: Option<Box<str>>,
    type_name: Option<Box<str>>,
}

impl Parameter {
    /// Its name, if the compiler kept it.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Its type as the source spells it. Only OpenCL C records this.
    pub fn type_name(&self) -> Option<&str> {
        self.type_name.as_deref()
    }

    /// What the compiler found that the kernel does through it (`.actual_access`), or else what the source
    /// declares (`.access`). LLVM records this only for `restrict` pointers, images and pipes.
    pub fn access(&self) -> Option<ParameterAccess> {
        self.access
    }

    /// Whether the metadata says that it points to constants. Only OpenCL C records this.
    pub fn is_const(&self) -> bool {
        self.is_const
    }

    /// Its offset in the segment. The whole parameter lies inside the segment.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset as usize
    }

    /// Its size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.size as usize
    }

    /// How it is passed.
    #[inline]
    pub fn kind(&self) -> ParameterKind {
        self.kind
    }

    /// For [`ParameterKind::DynamicLds`], the power of two to which its LDS must be aligned.
    #[inline]
    pub fn pointee_alignment(&self) -> u32 {
        self.pointee_alignment
    }
}

/// The layout of a kernel's argument segment.
#[derive(Clone, Debug)]
pub struct KernargLayout {
    size: u32,
    alignment: u32,
    described: bool,
    services: Services,
    parameters: Box<[Parameter]>,
    hidden: Box<[HiddenParameter]>,
    block: Option<Box<WholeBlock>>,
}

/// The usual case: the segment ends with a whole v5 block, and each hidden argument is at its place in it.
#[derive(Clone, Debug)]
struct WholeBlock {
    /// Ones over the arguments that the metadata lists.
    mask: [u64; BLOCK_WORDS],
}

impl KernargLayout {
    /// The least alignment that the hardware takes.
    const MINIMUM_ALIGNMENT: u32 = 16;
    /// Suits every type but OpenCL's widest vectors, for which compilers state the alignment.
    const DEFAULT_POINTEE_ALIGNMENT: u32 = 16;

    /// Lays out `arguments`. `declared_size` is 0 if neither the metadata nor the descriptor gives one.
    pub(super) fn new(
        arguments: &[ArgumentMetadata<'_>],
        declared_size: u32,
        alignment: u32,
    ) -> Result<Self> {
        Limit::KernargSize.check(declared_size.into())?;
        let alignment = power_of_two(alignment.max(1), "the arguments")?;
        Limit::KernargAlignment.check(alignment.into())?;

        let explicit = arguments.iter().filter(|argument| !argument.is_hidden()).count();
        let mut parameters = Vec::with_capacity(explicit);
        let mut hidden = Vec::with_capacity(arguments.len() - explicit);
        let (mut size, mut cursor) = (declared_size, 0);
        for (index, argument) in arguments.iter().enumerate() {
            let (offset, end) = place(argument, cursor);
            Limit::KernargSize.check(end)?;
            cursor = end;
            let (offset, end) = (offset as u32, end as u32);
            if declared_size == 0 {
                size = size.max(end);
            }
            if argument.is_hidden() {
                // LLVM lists the whole block even when told to cut it short. Kinds newer than ours stay zero.
                if let Some(kind) = HiddenKind::from_name(argument.value_kind).filter(|_| end <= size) {
                    hidden.push(HiddenParameter { kind, offset, size: end - offset });
                }
            } else if end > size {
                return Err(malformed(format_args!(
                    "argument {index} ends at byte {end} of a kernarg segment of {size} bytes"
                )));
            } else {
                parameters.push(Self::parameter(argument, offset, end - offset)?);
            }
        }

        let described = !arguments.is_empty() || size == 0;
        if !described {
            parameters.push(Self::parameter(&ArgumentMetadata::default(), 0, size)?);
        }
        Ok(Self {
            size,
            alignment,
            described,
            services: hidden.iter().map(|parameter| parameter.kind.service()).collect(),
            block: WholeBlock::find(&hidden, size as usize),
            parameters: parameters.into(),
            hidden: hidden.into(),
        })
    }

    fn parameter(argument: &ArgumentMetadata<'_>, offset: u32, size: u32) -> Result<Parameter> {
        let kind = match argument.value_kind {
            [] => ParameterKind::Value,
            name => ParameterKind::from_name(name).ok_or_else(|| {
                malformed(format_args!("an argument has the unknown .value_kind {:?}", text(name)))
            })?,
        };
        let pointee_alignment = argument.pointee_align.unwrap_or(Self::DEFAULT_POINTEE_ALIGNMENT);
        Ok(Parameter {
            offset,
            size,
            pointee_alignment: power_of_two(pointee_alignment, "an LDS argument")?,
            kind,
            access: ParameterAccess::from_name(argument.actual_access)
                .or_else(|| ParameterAccess::from_name(argument.access)),
            is_const: argument.is_const,
            name: argument.name.map(|name| text(name).into()),
            type_name: argument.type_name.map(|name| text(name).into()),
        })
    }

    /// The segment's size in bytes. It may be 0.
    #[inline]
    pub fn size(&self) -> usize {
        self.size as usize
    }

    /// The alignment that the segment needs: a power of two from 16 to 4096.
    #[inline]
    pub fn alignment(&self) -> usize {
        self.alignment.max(Self::MINIMUM_ALIGNMENT) as usize
    }

    /// The alignment that the metadata states, which may be less.
    pub fn declared_alignment(&self) -> usize {
        self.alignment as usize
    }

    /// The explicit parameters, in the order of the source.
    #[inline]
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// Whether the metadata lists the arguments. If not, as in some assembly, the whole segment is
    /// presented as one [`ParameterKind::Value`] parameter.
    pub fn is_described(&self) -> bool {
        self.described
    }

    /// The hidden parameters that lie inside the segment.
    pub fn hidden_parameters(&self) -> &[HiddenParameter] {
        &self.hidden
    }

    /// The services that the hidden parameters point to.
    #[inline]
    pub fn services(&self) -> Services {
        self.services
    }

    /// Writes every hidden argument and zeroes the rest of the segment. Write the explicit arguments after.
    ///
    /// This never reads `segment`, allocates or locks.
    ///
    /// # Panics
    /// If `segment` is shorter than [`size`](Self::size).
    #[inline(always)]
    pub fn fill(&self, segment: &mut [u8], values: &HiddenArguments) {
        self.fill_with(segment, || *values);
    }

    /// As [`fill`](Self::fill), with values that are gathered only as they are written, which spares copies.
    #[inline(always)]
    pub fn fill_with(&self, segment: &mut [u8], values: impl FnOnce() -> HiddenArguments) {
        const FEW_ARGUMENTS: usize = 64;
        let segment = &mut segment[..self.size()];
        if let Some(block) = &self.block
            && let Some(start) = segment.len().checked_sub(BLOCK_SIZE)
        {
            // A fill of known length needs no call. What it takes of the block is written again.
            segment[..FEW_ARGUMENTS].fill(0);
            let (explicit, implicit) = segment.split_at_mut(start);
            let (words, slots) = (values().block(), implicit.as_chunks_mut::<8>().0);
            for index in 0..BLOCK_WORDS {
                slots[index] = (words[index] & block.mask[index]).to_le_bytes();
            }
            // Calls come last, so that no value has to be saved across them.
            if start > FEW_ARGUMENTS {
                explicit[FEW_ARGUMENTS..].fill(0);
            }
        } else if self.hidden.is_empty() {
            segment.fill(0);
        } else {
            self.scatter(segment, values);
        }
    }

    /// Copies each hidden argument on its own: for code object v4, a block cut short or a hand-made layout.
    #[inline(never)]
    fn scatter(&self, segment: &mut [u8], values: impl FnOnce() -> HiddenArguments) {
        let words = values().block();
        segment.fill(0);
        for parameter in &self.hidden {
            let source = parameter.source();
            let value = (words[source.start / 8] >> (source.start % 8 * 8)).to_le_bytes();
            let slot = &mut segment[parameter.offset()..];
            // A copy of known length needs no call, and a v4 block has only these two.
            match source.len() {
                0 => {}
                8 => slot[..8].copy_from_slice(&value),
                size => slot.iter_mut().zip(value).take(size).for_each(|(slot, byte)| *slot = byte),
            }
        }
    }
}

impl WholeBlock {
    fn find(hidden: &[HiddenParameter], segment_size: usize) -> Option<Box<Self>> {
        let start = segment_size.checked_sub(BLOCK_SIZE).filter(|_| !hidden.is_empty())?;
        let mut mask = [[0; 8]; BLOCK_WORDS];
        for parameter in hidden {
            let source = parameter.source();
            if parameter.offset() != start + source.start {
                return None;
            }
            mask.as_flattened_mut()[source].fill(0xff);
        }
        Some(Box::new(Self { mask: mask.map(u64::from_le_bytes) }))
    }
}

/// An argument's start and end. Without an offset it follows the one before, aligned as a scalar would be.
fn place(argument: &ArgumentMetadata<'_>, cursor: u64) -> (u64, u64) {
    let size = u64::from(argument.size);
    let natural = || cursor.next_multiple_of(1 << size.trailing_zeros().min(3));
    let offset = argument.offset.map_or_else(natural, u64::from);
    (offset, offset + size)
}

fn power_of_two(alignment: u32, owner: &str) -> Result<u32> {
    if alignment.is_power_of_two() {
        return Ok(alignment);
    }
    Err(malformed(format_args!("the alignment of {owner} is {alignment}, not a power of two")))
}

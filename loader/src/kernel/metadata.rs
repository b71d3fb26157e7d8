//! The `NT_AMDGPU_METADATA` note. Every key is optional here, because assembly often leaves some out.

use std::borrow::Cow;

use super::msgpack::{Reader, Wanted};
use crate::{Error, Result};

#[derive(Clone, Copy, Default)]
pub(super) struct ArgumentMetadata<'a> {
    pub name: Option<&'a [u8]>,
    pub type_name: Option<&'a [u8]>,
    pub value_kind: &'a [u8],
    pub offset: Option<u32>,
    pub size: u32,
    pub pointee_align: Option<u32>,
    pub access: &'a [u8],
    pub actual_access: &'a [u8],
    pub is_const: bool,
}

impl ArgumentMetadata<'_> {
    pub fn is_hidden(&self) -> bool {
        self.value_kind.starts_with(b"hidden_")
    }
}

/// The `.args` of the kernel being read. Neighbours often have the same, as a template's instances do,
/// and then it is decoded once.
#[derive(Default)]
pub(super) struct Signature<'a> {
    pub arguments: Vec<ArgumentMetadata<'a>>,
    /// Whether the kernel before had these very arguments.
    pub repeated: bool,
    encoded: &'a [u8],
}

impl<'a> Signature<'a> {
    fn read(&mut self, reader: &mut Reader<'a>) -> Result<(), Wanted> {
        self.repeated = !self.encoded.is_empty() && reader.skip_exactly(self.encoded);
        if !self.repeated {
            let start = reader.rest();
            self.arguments.clear();
            for _ in 0..reader.array()? {
                self.arguments.push(read_argument(reader)?);
            }
            self.encoded = &start[..start.len() - reader.rest().len()];
        }
        Ok(())
    }
}

/// One entry of `amdhsa.kernels`. A number that is absent reads 0 unless 0 has a meaning.
#[derive(Clone, Copy, Default)]
pub(super) struct KernelMetadata<'a> {
    pub name: Option<&'a [u8]>,
    pub symbol: Option<&'a [u8]>,
    pub kind: &'a [u8],
    pub kernarg_segment_size: u32,
    pub kernarg_segment_align: u32,
    pub group_segment_fixed_size: u32,
    pub private_segment_fixed_size: u32,
    pub max_flat_workgroup_size: u32,
    pub reqd_workgroup_size: [u32; 3],
    pub uniform_work_group_size: bool,
    pub uses_dynamic_stack: bool,
    pub sgpr_count: Option<u32>,
    pub vgpr_count: Option<u32>,
    pub agpr_count: u32,
    pub sgpr_spill_count: u32,
    pub vgpr_spill_count: u32,
}

/// Names are UTF-8 in practice; any that is not still has to be shown.
pub(crate) fn text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

/// Calls `visit` with each kernel of a note and its arguments, and returns the note's printf formats.
pub(super) fn read<'a>(
    note: &'a [u8],
    mut visit: impl FnMut(&KernelMetadata<'a>, &Signature<'a>) -> Result<()>,
) -> Result<Vec<Box<str>>> {
    let mut reader = Reader::new(note);
    let mut printf = Vec::new();
    let mut signature = Signature::default();
    let mut document = || -> Result<Option<Error>, Wanted> {
        for _ in 0..reader.map()? {
            match reader.text()? {
                b"amdhsa.kernels" => {
                    for _ in 0..reader.array()? {
                        let kernel = read_kernel(&mut reader, &mut signature)?;
                        if let Err(refusal) = visit(&kernel, &signature) {
                            return Ok(Some(refusal));
                        }
                    }
                }
                b"amdhsa.printf" => {
                    for _ in 0..reader.array()? {
                        printf.push(text(reader.text()?).into());
                    }
                }
                _ => reader.skip()?,
            }
        }
        Ok(None)
    };
    match document() {
        Ok(None) => Ok(printf),
        Ok(Some(refusal)) => Err(refusal),
        Err(wanted) => Err(reader.explain(wanted)),
    }
}

fn read_kernel<'a>(
    reader: &mut Reader<'a>,
    signature: &mut Signature<'a>,
) -> Result<KernelMetadata<'a>, Wanted> {
    let mut kernel = KernelMetadata::default();
    let mut has_arguments = false;
    for _ in 0..reader.map()? {
        match reader.text()? {
            b".name" => kernel.name = reader.name()?,
            b".symbol" => kernel.symbol = reader.name()?,
            b".kind" => kernel.kind = reader.text()?,
            b".kernarg_segment_size" => kernel.kernarg_segment_size = reader.number()?,
            b".kernarg_segment_align" => kernel.kernarg_segment_align = reader.number()?,
            b".group_segment_fixed_size" => kernel.group_segment_fixed_size = reader.number()?,
            b".private_segment_fixed_size" => kernel.private_segment_fixed_size = reader.number()?,
            b".max_flat_workgroup_size" => kernel.max_flat_workgroup_size = reader.number()?,
            b".reqd_workgroup_size" => kernel.reqd_workgroup_size = reader.triple()?,
            b".uniform_work_group_size" => kernel.uniform_work_group_size = reader.number()? != 0,
            b".uses_dynamic_stack" => kernel.uses_dynamic_stack = reader.number()? != 0,
            b".sgpr_count" => kernel.sgpr_count = Some(reader.number()?),
            b".vgpr_count" => kernel.vgpr_count = Some(reader.number()?),
            b".agpr_count" => kernel.agpr_count = reader.number()?,
            b".sgpr_spill_count" => kernel.sgpr_spill_count = reader.number()?,
            b".vgpr_spill_count" => kernel.vgpr_spill_count = reader.number()?,
            b".args" if !has_arguments => {
                has_arguments = true;
                signature.read(reader)?;
            }
            _ => reader.skip()?,
        }
    }
    if !has_arguments {
        *signature = Signature::default();
    }
    Ok(kernel)
}

fn read_argument<'a>(reader: &mut Reader<'a>) -> Result<ArgumentMetadata<'a>, Wanted> {
    let (mut argument, mut size) = (ArgumentMetadata::default(), None);
    for _ in 0..reader.map()? {
        match reader.text()? {
            b".name" => argument.name = reader.name()?,
            b".type_name" => argument.type_name = reader.name()?,
            b".value_kind" => argument.value_kind = reader.text()?,
            b".offset" => argument.offset = Some(reader.number()?),
            b".size" => size = Some(reader.number()?),
            b".access" => argument.access = reader.name()?.unwrap_or_default(),
            b".actual_access" => argument.actual_access = reader.name()?.unwrap_or_default(),
            b".is_const" => argument.is_const = reader.number()? != 0,
            b".pointee_align" => argument.pointee_align = Some(reader.number()?),
            _ => reader.skip()?,
        }
    }
    Ok(ArgumentMetadata { size: size.ok_or(Wanted::ArgumentSize)?, ..argument })
}

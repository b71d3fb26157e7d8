//! A kernel's arguments as they are written on the command line.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use aqlrt_loader::Type;

use super::element::{Element, is_number};
use super::npy;
use crate::input::Input;
use crate::output::counted;

pub const HELP: &str = "\
Kernel arguments, one for each of the kernel's parameters:
  TYPE:VALUE[,VALUE...]     a scalar or vector: u32:1000, f32:0.5,1,2,4
  TYPE:VALUE/TYPE:VALUE...  a struct, laid out as in C: i8:1/f64:2.5
  in:TYPE:VALUE,...         a buffer with these values
  in:FILE.npy               a buffer with a NumPy array, from a file of any name or a pipe
  inout:...                 like in:, but writable, and printed afterwards
  out:TYPE:N[xM...]         a zeroed buffer, printed afterwards: out:f32:64x64
  local:BYTES               LDS, for an OpenCL `local` pointer
  null                      a null pointer
Types: i8 u8 i16 u16 i32 u32 i64 u64 f16 bf16 f32 f64
TYPE: may be left out if the file records the parameter's type, which source always does.

Each result is printed as one line, unless --save is given.

Example:
  aqlrt run add.hip add --items 3 in:1,2,3 in:b.npy out:3 3";

/// NumPy's limit, which also keeps a header short.
const MAX_DIMENSIONS: usize = 64;

/// The type and extents of a buffer.
#[derive(Clone)]
pub struct Shape {
    pub element: Element,
    pub extents: Vec<usize>,
    /// In bytes.
    pub size: usize,
}

impl Shape {
    pub fn new(element: Element, extents: Vec<usize>) -> anyhow::Result<Self> {
        ensure!(
            extents.len() <= MAX_DIMENSIONS,
            "it has {} dimensions, past the limit of {MAX_DIMENSIONS}",
            extents.len()
        );
        let size = extents.iter().try_fold(element.size, |size, &extent| size.checked_mul(extent));
        Ok(Self { element, extents, size: size.context("its size does not fit in 64 bits")? })
    }
}

pub enum Contents {
    Zeroes,
    Listed(Vec<u8>),
    File { input: Input, start: usize },
}

impl Contents {
    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Zeroes => None,
            Self::Listed(bytes) => Some(bytes),
            Self::File { input, start } => Some(&input.bytes()[*start..]),
        }
    }
}

pub enum Operand {
    /// `widest` is the type of its widest field.
    Value {
        bytes: Vec<u8>,
        widest: Element,
    },
    Buffer {
        shape: Shape,
        contents: Contents,
        is_result: bool,
    },
    Local(u32),
    Null,
}

impl Operand {
    /// What the word leaves open is taken from the `declared` type of its parameter.
    pub fn parse(word: &OsStr, declared: &Type) -> anyhow::Result<Self> {
        let text = word.to_string_lossy();
        let (kind, rest) = text.split_once(':').unwrap_or((&text, ""));
        let (is_result, target) = (kind != "in", declared.target().unwrap_or(&Type::Unknown));
        Ok(match kind {
            "null" if rest.is_empty() => Self::Null,
            "local" => Self::Local(rest.parse().context("write local:BYTES")?),
            "out" => {
                Self::Buffer { shape: parse_shape(rest, target)?, contents: Contents::Zeroes, is_result }
            }
            "in" | "inout" => {
                let path =
                    Path::new(OsStr::from_bytes(word.as_bytes().get(kind.len() + 1..).unwrap_or_default()));
                let (shape, contents) = if is_list(rest, path) {
                    let (element, bytes) = parse_values(rest, target)?;
                    (Shape::new(element, vec![bytes.len() / element.size])?, Contents::Listed(bytes))
                } else {
                    npy::read(Input::open(path).context("a buffer is a list of numbers or a .npy file")?)?
                };
                Self::Buffer { shape, contents, is_result }
            }
            _ if is_named_npy(&text) => bail!("write in: or inout: before a file's name"),
            _ if declared.target().is_some() && !text.contains(':') => {
                bail!("the kernel takes a pointer here; write in:, inout:, out:, local: or null")
            }
            _ => parse_value(&text, declared)?,
        })
    }

    pub fn element(&self) -> Option<Element> {
        match self {
            Self::Value { widest, .. } => Some(*widest),
            Self::Buffer { shape, .. } => Some(shape.element),
            Self::Local(_) | Self::Null => None,
        }
    }

    pub fn is_result(&self) -> bool {
        matches!(self, Self::Buffer { is_result: true, .. })
    }
}

fn is_named_npy(text: &str) -> bool {
    text.to_ascii_lowercase().ends_with(".npy")
}

/// Whether a buffer is given by its values. A file may have any name that is not such a list.
fn is_list(text: &str, path: &Path) -> bool {
    match text.split_once(':') {
        Some((name, values)) if Element::from_name(name).is_ok() && values.split(',').all(is_number) => true,
        // It is a list with a mistake, unless there is such a file.
        Some(_) => !text.contains('/') && !is_named_npy(text) && !path.exists(),
        None => text.split(',').all(is_number),
    }
}

/// Takes `TYPE:` off the front, or else goes by the declaration.
fn split_type<'a>(text: &'a str, declared: &Type) -> anyhow::Result<(Element, &'a str)> {
    let Some((name, rest)) = text.split_once(':') else {
        let lacking = "the file does not give this parameter's type, so write it, as in u32:5 or f32:0.5";
        return Ok((Element::of(declared).context(lacking)?, text));
    };
    Ok((Element::from_name(name)?, rest))
}

fn parse_values(text: &str, declared: &Type) -> anyhow::Result<(Element, Vec<u8>)> {
    let (element, values) = split_type(text, declared)?;
    Ok((element, element.parse_list(values)?))
}

fn parse_value(text: &str, declared: &Type) -> anyhow::Result<Operand> {
    let Some(size) = declared.size().filter(|_| !text.contains(':')) else { return parse_fields(text) };
    let (mut bytes, mut fields) = (vec![0; size], text.split('/'));
    fill(&mut bytes, declared, &mut fields)?;
    ensure!(fields.next().is_none(), "it has more fields than {declared}");
    Ok(Operand::Value { bytes, widest: Element::from_name("u8")? })
}

/// Puts a list of values at each scalar, vector or array of a declared type.
fn fill<'a>(
    bytes: &mut [u8],
    declared: &Type,
    lists: &mut impl Iterator<Item = &'a str>,
) -> anyhow::Result<()> {
    if let Type::Struct(layout) = declared
        && !layout.fields.is_empty()
    {
        return layout.fields.iter().try_for_each(|field| fill(&mut bytes[field.offset..], &field.ty, lists));
    }
    let (element, values) =
        parse_values(lists.next().context("it has too few fields; put / between them")?, declared)?;
    let wanted = match declared {
        Type::Vector { length, .. } => *length,
        _ => declared.size().unwrap_or(0) / element.size,
    };
    let given = values.len() / element.size;
    ensure!(given == wanted, "{declared} takes {}, got {given}", counted(wanted, "value"));
    bytes[..values.len()].copy_from_slice(&values);
    Ok(())
}

/// Lays out fields that each have their type, as C would.
fn parse_fields(text: &str) -> anyhow::Result<Operand> {
    let mut fields = text.split('/').map(|field| parse_values(field, &Type::Unknown));
    let (mut widest, mut bytes) = fields.next().context("it is empty")??;
    for field in fields {
        let (element, values) = field?;
        bytes.resize(bytes.len().next_multiple_of(element.size), 0);
        bytes.extend(values);
        widest = std::cmp::max_by_key(widest, element, |element| element.size);
    }
    bytes.resize(bytes.len().next_multiple_of(widest.size), 0);
    Ok(Operand::Value { bytes, widest })
}

fn parse_shape(text: &str, declared: &Type) -> anyhow::Result<Shape> {
    const FORM: &str = "write out:TYPE:N or out:TYPE:NxM, as in out:f32:1024";
    let extents = text.rsplit(':').next().unwrap_or_default().split('x').map(|extent| extent.parse().ok());
    let mut extents: Vec<_> = extents.collect::<Option<_>>().context(FORM)?;
    let (element, _) = split_type(text, declared)?;
    // Without a type, it counts what the kernel's pointer points to, such as vectors of four.
    let width = declared.size().filter(|_| !text.contains(':')).map(|size| size / element.size);
    extents.extend(width.filter(|&width| width > 1));
    Shape::new(element, extents)
}

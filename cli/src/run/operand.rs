//! A kernel's arguments as they are written on the command line.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, bail, ensure};

use super::element::Element;
use super::npy;
use crate::input::Input;

pub const HELP: &str = "\
Kernel arguments, one for each of the kernel's parameters:
  TYPE:VALUE[,VALUE...]     a scalar or vector: u32:1000, f32:0.5,1,2,4
  TYPE:VALUE/TYPE:VALUE...  a struct, laid out as in C: i8:1/f64:2.5
  in:TYPE:VALUE,...         a buffer with these values
  in:FILE.npy               a buffer with a NumPy array
  inout:...                 the same, and a result
  out:TYPE:N[xM...]         a buffer of zeroes, and a result: out:f32:64x64
  local:BYTES               LDS, for an OpenCL `local` pointer
  null                      a null pointer
Types: i8 u8 i16 u16 i32 u32 i64 u64 f16 bf16 f32 f64

Each result is printed as one line, unless --save is given.

Example:
  aqlrt run add.hsaco add --items 3 in:f32:1,2,3 in:b.npy out:f32:3 u32:3";

/// NumPy's limit, which also keeps a header short.
const MAX_DIMENSIONS: usize = 64;

/// The type and extents of a buffer.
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
    pub fn parse(word: &OsStr) -> anyhow::Result<Self> {
        let text = word.to_string_lossy();
        let (kind, rest) = text.split_once(':').unwrap_or((&text, ""));
        let is_result = kind != "in";
        Ok(match kind {
            "null" if rest.is_empty() => Self::Null,
            "local" => Self::Local(rest.parse().context("write local:BYTES")?),
            "out" => Self::Buffer { shape: parse_shape(rest)?, contents: Contents::Zeroes, is_result },
            "in" | "inout" if rest.ends_with(".npy") => {
                let input = Input::open(Path::new(OsStr::from_bytes(&word.as_bytes()[kind.len() + 1..])))?;
                let (shape, start) = npy::parse(input.bytes())?;
                Self::Buffer { shape, contents: Contents::File { input, start }, is_result }
            }
            "in" | "inout" => {
                let (element, bytes) =
                    parse_values(rest).context("a buffer is TYPE:VALUE,... or FILE.npy")?;
                let shape = Shape::new(element, vec![bytes.len() / element.size])?;
                Self::Buffer { shape, contents: Contents::Listed(bytes), is_result }
            }
            _ if text.ends_with(".npy") => bail!("write in: or inout: before a file's name"),
            _ => parse_fields(&text)?,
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

fn parse_values(text: &str) -> anyhow::Result<(Element, Vec<u8>)> {
    let (name, values) = text.split_once(':').context("a value needs its type, as in u32:5 or f32:0.5")?;
    let element = Element::from_name(name)?;
    Ok((element, element.parse_list(values)?))
}

fn parse_fields(text: &str) -> anyhow::Result<Operand> {
    let mut fields = text.split('/');
    let (mut widest, mut bytes) = parse_values(fields.next().unwrap_or_default())?;
    for field in fields {
        let (element, values) = parse_values(field)?;
        bytes.resize(bytes.len().next_multiple_of(element.size), 0);
        bytes.extend(values);
        widest = std::cmp::max_by_key(widest, element, |element| element.size);
    }
    bytes.resize(bytes.len().next_multiple_of(widest.size), 0);
    Ok(Operand::Value { bytes, widest })
}

fn parse_shape(text: &str) -> anyhow::Result<Shape> {
    const FORM: &str = "write out:TYPE:N or out:TYPE:NxM, as in out:f32:1024";
    let (name, extents) = text.split_once(':').context(FORM)?;
    let extents =
        extents.split('x').map(|extent| extent.parse().ok()).collect::<Option<_>>().context(FORM)?;
    Shape::new(Element::from_name(name)?, extents)
}

//! The number types of arguments, to and from text.

use std::io::{self, Write};

use aqlrt_loader::{Scalar, Type};
use half::{bf16, f16};

use crate::output::printable;

/// A type of scalar or of a buffer's elements.
#[derive(Clone, Copy)]
pub struct Element {
    pub name: &'static str,
    scalar: Scalar,
    pub size: usize,
    /// NumPy's code for it, without the byte order. It has none for bf16.
    pub numpy: Option<&'static str>,
    parse: fn(&str, &mut Vec<u8>) -> Option<()>,
    write: fn(&mut dyn Write, &[u8]) -> io::Result<()>,
}

macro_rules! element {
    ($number:ident, $scalar:ident, $numpy:expr, $parse:expr) => {
        Element {
            name: stringify!($number),
            scalar: Scalar::$scalar,
            size: size_of::<$number>(),
            numpy: $numpy,
            parse: |text, bytes| $parse(text).map(|value: $number| bytes.extend(value.to_le_bytes())),
            // Debug gives the shortest text that reads back the same, with an exponent where that helps.
            write: |out, bytes| write!(out, "{:?}", bytemuck::pod_read_unaligned::<$number>(bytes)),
        }
    };
}

const ELEMENTS: [Element; 12] = [
    element!(i8, I8, Some("i1"), integer),
    element!(u8, U8, Some("u1"), integer),
    element!(i16, I16, Some("i2"), integer),
    element!(u16, U16, Some("u2"), integer),
    element!(i32, I32, Some("i4"), integer),
    element!(u32, U32, Some("u4"), integer),
    element!(i64, I64, Some("i8"), integer),
    element!(u64, U64, Some("u8"), integer),
    element!(f16, F16, Some("f2"), |text| float(text, f16::is_infinite)),
    element!(bf16, Bf16, None, |text| float(text, bf16::is_infinite)),
    element!(f32, F32, Some("f4"), |text| float(text, f32::is_infinite)),
    element!(f64, F64, Some("f8"), |text| float(text, f64::is_infinite)),
];

fn integer<T: TryFrom<i128>>(text: &str) -> Option<T> {
    let value = match text {
        "true" => Ok(1),
        "false" => Ok(0),
        _ => text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| i128::from_str_radix(digits, 16)),
    };
    value.ok()?.try_into().ok()
}

/// Whether some type could hold it.
pub fn is_number(text: &str) -> bool {
    integer::<i128>(text.trim()).is_some() || text.trim().parse::<f64>().is_ok()
}

/// A number too large for the type is refused, not turned into infinity.
fn float<T: Copy + std::str::FromStr>(text: &str, is_infinite: fn(T) -> bool) -> Option<T> {
    text.parse().ok().filter(|&value| !is_infinite(value) || !text.contains(|c: char| c.is_ascii_digit()))
}

impl Element {
    pub fn from_name(name: &str) -> anyhow::Result<Self> {
        ELEMENTS.into_iter().find(|element| element.name == name).ok_or_else(|| {
            let names = ELEMENTS.map(|element| element.name).join(" ");
            anyhow::anyhow!("{name:?} is not a type; the types are {names}")
        })
    }

    pub fn from_numpy(code: &str) -> Option<Self> {
        // A boolean is a byte that is 0 or 1.
        let code = if code == "b1" { "u1" } else { code };
        ELEMENTS.into_iter().find(|element| element.numpy == Some(code))
    }

    /// The numbers that a declared type consists of, if they are all of one kind.
    pub fn of(declared: &Type) -> Option<Self> {
        match declared.element()? {
            Scalar::Bool => Self::from_name("u8").ok(),
            scalar => Self::from_name(scalar.name()).ok(),
        }
    }

    /// As for a typed launch, but C also keeps 16-bit floats in `unsigned short`, and an array's file cannot be cast.
    pub fn is_misread_as(self, wanted: Self) -> bool {
        let is_raw = wanted.size == 1 || (wanted.scalar == Scalar::U16 && self.size == 2);
        self.size > 1 && !is_raw && !aqlrt::stands_for(self.scalar, wanted.scalar)
    }

    /// The bytes of comma-separated values.
    pub fn parse_list(self, values: &str) -> anyhow::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for value in values.split(',') {
            (self.parse)(value.trim(), &mut bytes).ok_or_else(|| {
                anyhow::anyhow!("\"{}\" is not a number that fits in {}", printable(value), self.name)
            })?;
        }
        Ok(bytes)
    }

    /// Writes the values in `bytes` as one line.
    pub fn write_line(self, out: &mut dyn Write, bytes: &[u8]) -> io::Result<()> {
        for (index, value) in bytes.chunks_exact(self.size).enumerate() {
            if index > 0 {
                out.write_all(b" ")?;
            }
            (self.write)(out, value)?;
        }
        writeln!(out)
    }
}

//! NumPy's `.npy` files, for arrays of plain numbers. The format is that of `numpy.lib.format`.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, ensure};

use super::element::Element;
use super::operand::Shape;
use crate::output::printable;

const MAGIC: &[u8] = b"\x93NUMPY";

/// An array's shape, and where its data starts in the file.
pub fn parse(file: &[u8]) -> anyhow::Result<(Shape, usize)> {
    let (header, data) = split(file).context("it is not a whole .npy file; write it with numpy.save")?;
    let field = |key: &str| header.split_once(&format!("'{key}':")).map(|(_, rest)| rest.trim_start());
    let between = |key, open, close| Some(field(key)?.strip_prefix(open)?.split_once(close)?.0);

    let descr = between("descr", '\'', '\'').unwrap_or("a struct");
    let element = descr.strip_prefix(['<', '|']).and_then(Element::from_numpy).with_context(|| {
        format!(
            "its type is {}; convert it to little-endian integers or floats with astype",
            printable(descr)
        )
    })?;
    let extents = between("shape", '(', ')').and_then(|list| {
        list.split(',')
            .map(str::trim)
            .filter(|extent| !extent.is_empty())
            .map(|extent| extent.parse().ok())
            .collect()
    });
    let shape = Shape::new(element, extents.context("its header has no shape; write it with numpy.save")?)?;
    ensure!(
        field("fortran_order").is_some_and(|order| order.starts_with("False")),
        "it is in Fortran order; convert it with numpy.ascontiguousarray"
    );
    ensure!(
        data.len() == shape.size,
        "its shape needs {} bytes and it has {}; write it again",
        shape.size,
        data.len()
    );
    Ok((shape, file.len() - data.len()))
}

fn split(file: &[u8]) -> Option<(&str, &[u8])> {
    let (length, rest) = match file.strip_prefix(MAGIC)? {
        [1, _, a, b, rest @ ..] => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        [2 | 3, _, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        _ => return None,
    };
    let (header, data) = rest.split_at_checked(length as usize)?;
    Some((str::from_utf8(header).ok()?, data))
}

/// Writes an array. NumPy has no bf16, so that is widened to f32, which loses nothing.
pub fn save(path: &Path, shape: &Shape, data: &[u8]) -> std::io::Result<()> {
    let widened: Vec<u8>;
    let (code, data) = match shape.element.numpy {
        Some(code) => (code, data),
        None => {
            widened = data.as_chunks().0.iter().flat_map(|&[low, high]| [0, 0, low, high]).collect();
            ("f4", &widened[..])
        }
    };
    let extents: String = shape.extents.iter().map(|extent| format!("{extent},")).collect();
    let header = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({extents})}}");
    // The magic number, version and length take 10 bytes, and the data starts at a multiple of 64.
    let length = (10 + header.len() + 1).next_multiple_of(64) - 10;
    let mut file = File::create(path)?;
    let header = format!("{header:<0$}\n", length - 1);
    file.write_all(&[MAGIC, &[1, 0], &(length as u16).to_le_bytes(), header.as_bytes()].concat())?;
    file.write_all(data)
}

//! NumPy's `.npy` files, for arrays of plain numbers. The format is that of `numpy.lib.format`.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, ensure};

use super::element::Element;
use super::operand::{Contents, Shape};
use crate::input::Input;
use crate::output::printable;

const MAGIC: &[u8] = b"\x93NUMPY";

/// An array's shape, and its elements in C order and little-endian.
pub fn read(input: Input) -> anyhow::Result<(Shape, Contents)> {
    let file = input.bytes();
    let (header, data) = split(file).context("it is not a whole .npy file; write it with numpy.save")?;
    let field = |key: &str| header.split_once(&format!("'{key}':")).map(|(_, rest)| rest.trim_start());
    let between = |key, open, close| Some(field(key)?.strip_prefix(open)?.split_once(close)?.0);

    let descr = between("descr", '\'', '\'').unwrap_or("a struct");
    let element =
        descr.strip_prefix(['<', '>', '|', '=']).and_then(Element::from_numpy).with_context(|| {
            format!("its type is {}; convert it to integers or floats with astype", printable(descr))
        })?;
    let extents = between("shape", '(', ')').and_then(|list| {
        list.split(',')
            .map(str::trim)
            .filter(|extent| !extent.is_empty())
            .map(|extent| extent.trim_end_matches('L').parse().ok())
            .collect()
    });
    let shape = Shape::new(element, extents.context("its header has no shape; write it with numpy.save")?)?;
    ensure!(
        data.len() == shape.size,
        "its shape needs {} bytes and it has {}; write it again",
        shape.size,
        data.len()
    );
    let is_fortran = field("fortran_order").is_some_and(|order| order.starts_with("True"));
    let is_big_endian = descr.starts_with('>');
    if !is_fortran && !is_big_endian {
        let start = file.len() - data.len();
        return Ok((shape, Contents::File { input, start }));
    }
    let mut bytes = if is_fortran { in_c_order(data, &shape) } else { data.to_vec() };
    if is_big_endian {
        bytes.chunks_exact_mut(element.size).for_each(<[u8]>::reverse);
    }
    Ok((shape, Contents::Listed(bytes)))
}

/// Reorders elements whose first index runs fastest, so that the last does.
fn in_c_order(data: &[u8], shape: &Shape) -> Vec<u8> {
    // Each axis that moves, with the bytes from one of its elements to the next and the index that it has reached.
    let (mut axes, mut stride) = (Vec::new(), shape.element.size);
    for &extent in shape.extents.iter().filter(|&&extent| extent != 1) {
        axes.push((extent, stride, 0));
        stride *= extent;
    }
    let (mut bytes, mut offset) = (Vec::with_capacity(data.len()), 0);
    while bytes.len() < data.len() {
        bytes.extend_from_slice(&data[offset..][..shape.element.size]);
        for (extent, stride, index) in axes.iter_mut().rev() {
            if *index + 1 < *extent {
                (*index, offset) = (*index + 1, offset + *stride);
                break;
            }
            (*index, offset) = (0, offset - *index * *stride);
        }
    }
    bytes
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

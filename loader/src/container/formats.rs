//! The headers of offload bundles, compressed bundles and offload binaries.

use std::io::{self, Read};

use miniz_oxide::inflate::stream::{InflateState, inflate};
use miniz_oxide::{DataFormat, MZFlush};
use ruzstd::decoding::StreamingDecoder;

use crate::error::{malformed, slice};
use crate::kernel::text;
use crate::{Container, Error, Limit, Result};

pub(super) const BUNDLE_MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
pub(super) const COMPRESSED_MAGIC: &[u8] = b"CCOB";
pub(super) const OFFLOAD_BINARY_MAGIC: &[u8] = b"\x10\xff\x10\xad";

/// Labels are triples and target ids. Anything longer is cut, so that it cannot flood a message.
const MAX_LABEL_SIZE: usize = 128;

/// Reads little-endian fields one after another.
struct Fields<'a> {
    data: &'a [u8],
    position: u64,
    part: &'static str,
}

impl<'a> Fields<'a> {
    fn bytes(&mut self, size: u64) -> Result<&'a [u8]> {
        let bytes = slice(self.data, self.position, size, self.part)?;
        self.position += size;
        Ok(bytes)
    }

    fn number(&mut self, size: u64) -> Result<u64> {
        Ok(self.bytes(size)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }
}

/// One member of a container.
pub(super) struct Entry<'a> {
    pub label: String,
    pub data: &'a [u8],
}

fn label(bytes: &[u8]) -> String {
    let bytes = &bytes[..bytes.len().min(MAX_LABEL_SIZE)];
    text(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// The device entries of the bundle that starts `data`, and the bundle's length.
pub(super) fn bundle(data: &[u8]) -> Result<(Vec<Entry<'_>>, usize)> {
    let mut fields = Fields { data, position: BUNDLE_MAGIC.len() as u64, part: "the bundle's header" };
    let (mut entries, mut end, mut total) = (Vec::new(), 0, 0u64);
    for _ in 0..fields.number(8)? {
        let (offset, size, id_size) = (fields.number(8)?, fields.number(8)?, fields.number(8)?);
        let id = fields.bytes(id_size)?;
        if size == 0 {
            continue;
        }
        let entry = slice(data, offset, size, "an image in the bundle")?;
        end = end.max(offset + size);
        total = total.saturating_add(size);
        if !id.starts_with(b"host-") {
            entries.push(Entry { label: label(id), data: entry });
        }
    }
    let end = end.max(fields.position);
    // Shared bytes would be read once for each entry, at every level of nesting.
    if total > end - fields.position {
        return Err(malformed(format_args!(
            "the images in the bundle overlap: they claim {total} of its {end} bytes"
        )));
    }
    Ok((entries, end as usize))
}

/// The image of the offload binary that starts `data`, and the binary's length.
pub(super) fn offload_binary(data: &[u8]) -> Result<(Entry<'_>, usize)> {
    let part = "the offload binary";
    let mut header = Fields { data, position: OFFLOAD_BINARY_MAGIC.len() as u64, part };
    let version = header.number(4)? as u32;
    if version != 1 {
        let cure = "extract the code object with llvm-offload-binary";
        return Err(Error::UnsupportedVersion { format: "offload binary", version, cure });
    }
    let (size, entry_offset) = (header.number(8)?, header.number(8)?);
    let data = slice(data, 0, size, part)?;

    // The kinds and flags come first. The image itself tells more.
    let mut entry = Fields { data, position: entry_offset.saturating_add(8), part };
    let (strings_offset, string_count) = (entry.number(8)?, entry.number(8)?);
    let image = slice(data, entry.number(8)?, entry.number(8)?, part)?;

    let mut strings = Fields { data, position: strings_offset, part };
    let string_at =
        |offset: u64| usize::try_from(offset).ok().and_then(|offset| data.get(offset..)).unwrap_or_default();
    let (mut triple, mut arch) = (&[][..], &[][..]);
    for _ in 0..string_count {
        let (key, value) = (string_at(strings.number(8)?), string_at(strings.number(8)?));
        if key.starts_with(b"triple\0") {
            triple = value;
        } else if key.starts_with(b"arch\0") {
            arch = value;
        }
    }
    Ok((Entry { label: format!("{}--{}", label(triple), label(arch)), data: image }, data.len()))
}

/// A compressed bundle whose header has been read.
pub(super) struct Compressed<'a> {
    pub container: Container,
    pub decompressed_size: u64,
    header_size: usize,
    /// Version 1 does not record its length, so its payload runs to the end of the data.
    payload: &'a [u8],
    has_length: bool,
}

impl<'a> Compressed<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self> {
        let part = "the compressed bundle";
        let mut fields = Fields { data, position: COMPRESSED_MAGIC.len() as u64, part };
        let (version, method) = (fields.number(2)? as u32, fields.number(2)?);
        let (length, decompressed_size) = match version {
            1 => (data.len() as u64, fields.number(4)?),
            2 => (fields.number(4)?, fields.number(4)?),
            3 => (fields.number(8)?, fields.number(8)?),
            _ => {
                let cure = "build it without --offload-compress";
                return Err(Error::UnsupportedVersion { format: "compressed bundle", version, cure });
            }
        };
        let _hash = fields.bytes(8)?;
        let container = match method {
            0 => Container::Zlib,
            1 => Container::Zstd,
            _ => {
                return Err(malformed(format_args!(
                    "the bundle's compression method {method} is neither zlib nor zstd"
                )));
            }
        };
        Limit::BundleSize.check(decompressed_size)?;
        let header_size = fields.position as usize;
        let payload = slice(data, 0, length, part)?.get(header_size..);
        let payload = payload.ok_or_else(|| {
            malformed(format_args!("the compressed bundle claims to be {length} bytes long"))
        })?;
        Ok(Self { container, decompressed_size, header_size, payload, has_length: version > 1 })
    }

    /// The bytes inside, and the compressed bundle's length.
    pub fn decompress(&self) -> Result<(Vec<u8>, usize)> {
        let (mut rest, mut output) = (self.payload, Vec::new());
        // Memory grows with what really comes out, not with what the header claims.
        let limit = self.decompressed_size + 1;
        let outcome = match self.container {
            Container::Zlib => Inflater::new(&mut rest).take(limit).read_to_end(&mut output),
            _ => StreamingDecoder::new(&mut rest)
                .map_err(io::Error::other)
                .and_then(|decoder| decoder.take(limit).read_to_end(&mut output)),
        };
        outcome.map_err(|error| {
            malformed(format_args!("the compressed bundle is damaged or truncated ({error})"))
        })?;
        if output.len() as u64 != self.decompressed_size {
            return Err(malformed(format_args!(
                "the compressed bundle does not hold the {} bytes that it declares",
                self.decompressed_size
            )));
        }
        Ok((output, self.header_size + self.payload.len() - if self.has_length { 0 } else { rest.len() }))
    }
}

/// Reads one zlib stream, and leaves `input` at the first byte after it.
struct Inflater<'a, 'b> {
    input: &'a mut &'b [u8],
    state: Box<InflateState>,
}

impl<'a, 'b> Inflater<'a, 'b> {
    fn new(input: &'a mut &'b [u8]) -> Self {
        Self { input, state: InflateState::new_boxed(DataFormat::Zlib) }
    }
}

impl Read for Inflater<'_, '_> {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        let step = inflate(&mut self.state, self.input, output, MZFlush::None);
        *self.input = &self.input[step.bytes_consumed..];
        step.status
            .map(|_| step.bytes_written)
            .map_err(|error| io::Error::other(format!("zlib: {error:?} error")))
    }
}

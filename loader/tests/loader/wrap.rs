//! Writes containers. `scripts/interop containers` checks the loader on those of the real tools.

use ruzstd::encoding::{CompressionLevel, compress_to_vec};

use crate::build::{elf, pad, put};

pub const ZLIB: usize = 0;
pub const ZSTD: usize = 1;
pub const GFX1032: &str = "hipv4-amdgcn-amd-amdhsa--gfx1032";

pub fn bundle(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let entries = [&[("host-x86_64-unknown-linux-gnu-", &[][..])], entries].concat();
    let mut file = b"__CLANG_OFFLOAD_BUNDLE__".to_vec();
    put(&mut file, &[(entries.len(), 8)]);
    let mut offset = file.len() + entries.iter().map(|(id, _)| 24 + id.len()).sum::<usize>();
    for (id, contents) in &entries {
        put(&mut file, &[(offset, 8), (contents.len(), 8), (id.len(), 8)]);
        file.extend(id.bytes());
        offset += contents.len();
    }
    file.extend(entries.iter().flat_map(|(_, contents)| *contents));
    file
}

pub fn compressed(version: usize, method: usize, contents: &[u8]) -> Vec<u8> {
    let payload = match method {
        ZLIB => miniz_oxide::deflate::compress_to_vec_zlib(contents, 1),
        _ => compress_to_vec(contents, CompressionLevel::Fastest),
    };
    let mut file = b"CCOB".to_vec();
    put(&mut file, &[(version, 2), (method, 2)]);
    match version {
        1 => put(&mut file, &[(contents.len(), 4)]),
        2 => put(&mut file, &[(24 + payload.len(), 4), (contents.len(), 4)]),
        _ => put(&mut file, &[(32 + payload.len(), 8), (contents.len(), 8)]),
    }
    put(&mut file, &[(0, 8)]);
    file.extend(payload);
    file
}

pub fn offload_binary(triple: &str, arch: &str, image: &[u8]) -> Vec<u8> {
    const STRINGS: usize = 32 + 40 + 2 * 16;
    let mut body = format!("triple\0arch\0{triple}\0{arch}\0").into_bytes();
    let image_offset = STRINGS + body.len();
    body.extend(image);
    pad(&mut body, 8);
    let mut file = b"\x10\xff\x10\xad".to_vec();
    put(&mut file, &[(1, 4), (STRINGS + body.len(), 8), (32, 8), (40, 8)]);
    put(&mut file, &[(1, 2), (1, 2), (0, 4), (72, 8), (2, 8), (image_offset, 8), (image.len(), 8)]);
    put(&mut file, &[(STRINGS, 8), (STRINGS + 12, 8), (STRINGS + 7, 8), (STRINGS + 13 + triple.len(), 8)]);
    file.extend(body);
    file
}

/// An x86-64 library with one section.
pub fn host_file(section: &str, contents: &[u8]) -> Vec<u8> {
    elf(62, 0, &[(section, 1, contents)])
}

//! Writes ELF files, for metadata that no compiler would emit and for objects of any size.

use serde_json::{Value, json};

/// Appends little-endian fields, each a value and its width.
pub fn put(out: &mut Vec<u8>, fields: &[(usize, usize)]) {
    for &(value, width) in fields {
        out.extend_from_slice(&(value as u64).to_le_bytes()[..width]);
    }
}

pub fn pad(out: &mut Vec<u8>, alignment: usize) {
    out.resize(out.len().next_multiple_of(alignment), 0);
}

/// Where [`elf`] puts the first section.
const FIRST_SECTION: usize = 256;

/// A shared object with one segment over all `sections`: name, type and contents. Each links to the next.
pub fn elf(machine: usize, flags: usize, sections: &[(&str, usize, &[u8])]) -> Vec<u8> {
    let mut names = b"\0.shstrtab\0".to_vec();
    let mut table = vec![0; 64];
    let mut file = vec![0; FIRST_SECTION];
    let mut add = |name: usize, kind: usize, contents: &[u8]| {
        let (offset, next) = (file.len(), table.len() / 64 + 1);
        put(&mut table, &[(name, 4), (kind, 4), (2, 8), (offset, 8), (offset, 8), (contents.len(), 8)]);
        put(&mut table, &[(next, 4), (0, 4), (4, 8), (0, 8)]);
        file.extend_from_slice(contents);
        pad(&mut file, 8);
    };
    for &(name, kind, contents) in sections {
        add(names.len(), kind, contents);
        names.extend(name.bytes().chain([0]));
    }
    add(1, 3, &names);

    let (size, count) = (file.len(), table.len() / 64);
    let mut header = b"\x7fELF\x02\x01\x01\x40\x03\0\0\0\0\0\0\0".to_vec();
    put(&mut header, &[(3, 2), (machine, 2), (1, 4), (0, 8), (64, 8), (size, 8), (flags, 4)]);
    put(&mut header, &[(64, 2), (56, 2), (1, 2), (64, 2), (count, 2), (count - 1, 2)]);
    put(&mut header, &[(1, 4), (5, 4), (0, 8), (0, 8), (0, 8), (size, 8), (size, 8), (4096, 8)]);
    file[..header.len()].copy_from_slice(&header);
    file.extend(table);
    file
}

/// A gfx1032 code object with a descriptor for each name, and one note for each MessagePack document.
pub fn with_notes(names: &[&str], documents: &[Vec<u8>]) -> Vec<u8> {
    let (mut text, mut symbols, mut strings) = (Vec::new(), vec![0; 24], vec![0]);
    for name in names {
        let descriptor = FIRST_SECTION + text.len() + 192;
        put(&mut symbols, &[(strings.len(), 4), (0x11, 2), (1, 2), (descriptor, 8), (64, 8)]);
        strings.extend(name.bytes().chain(*b".kd\0"));
        text.resize(text.len() + 192 + 16, 0);
        text.extend((-192i64).to_le_bytes());
        pad(&mut text, 256);
    }
    let mut notes = Vec::new();
    for document in documents {
        put(&mut notes, &[(7, 4), (document.len(), 4), (32, 4)]);
        notes.extend(b"AMDGPU\0\0".iter().chain(document));
        pad(&mut notes, 4);
    }
    elf(
        224,
        0x38,
        &[(".text", 1, &text), (".dynsym", 11, &symbols), (".dynstr", 3, &strings), (".note", 7, &notes)],
    )
}

pub fn document(kernels: &[Value]) -> Vec<u8> {
    rmp_serde::to_vec(&json!({ "amdhsa.kernels": kernels, "amdhsa.version": [1, 2] })).unwrap()
}

/// A gfx1032 code object with these entries in `amdhsa.kernels`.
pub fn code_object(kernels: &[Value]) -> Vec<u8> {
    let names: Vec<_> = kernels.iter().map(|kernel| kernel[".name"].as_str().unwrap()).collect();
    with_notes(&names, &[document(kernels)])
}

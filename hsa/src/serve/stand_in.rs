//! A shared library that is made in memory. It has ROCr's name and no code: each symbol is the address of one of this
//! program's functions. The dynamic linker then takes it for every library that needs ROCr.

use std::ffi::CString;
use std::fs::File;
use std::io::Write;
use std::os::fd::IntoRawFd;

use aqlrt::{Error, Result};
use nix::sys::memfd::{MFdFlags, memfd_create};
use object::write::elf::{FileHeader, ProgramHeader, Sym, Verdef, Writer};
use object::{Endianness, elf};

use crate::tools::Library;

const VERSION: &str = "ROCR_1";
/// Index 1 is that of the file itself.
const VERSION_INDEX: u16 = 2;
const BUCKETS: u32 = 127;

fn image(soname: &str, functions: &[(&'static str, *const ())]) -> object::write::Result<Vec<u8>> {
    const DYNAMIC_ENTRIES: usize = 10;
    let mut bytes = Vec::new();
    let mut writer = Writer::new(Endianness::Little, true, &mut bytes);
    let versions = [soname, VERSION].map(|name| (name, writer.add_dynamic_string(name.as_bytes())));
    let names: Vec<_> =
        functions.iter().map(|(name, _)| writer.add_dynamic_string(name.as_bytes())).collect();
    functions.iter().for_each(|_| _ = writer.reserve_dynamic_symbol_index());
    let count = writer.dynamic_symbol_count();
    writer.reserve_dynsym_section_index();
    writer.reserve_dynstr_section_index();
    writer.reserve_hash_section_index();
    writer.reserve_gnu_versym_section_index();
    writer.reserve_gnu_verdef_section_index();
    writer.reserve_dynamic_section_index();
    writer.reserve_shstrtab_section_index();

    // The one segment starts at address 0, so offsets are addresses.
    writer.reserve_file_header();
    writer.reserve_program_headers(3);
    let (symbols, strings) = (writer.reserve_dynsym(), writer.reserve_dynstr()?);
    let (hash, symbol_versions) = (writer.reserve_hash(BUCKETS, count), writer.reserve_gnu_versym());
    let (definitions, dynamic) = (writer.reserve_gnu_verdef(2, 2), writer.reserve_dynamic(DYNAMIC_ENTRIES));
    let end = writer.reserved_len();
    writer.reserve_shstrtab()?;
    writer.reserve_section_headers();

    writer.write_file_header(&FileHeader {
        e_type: elf::ET_DYN,
        e_machine: elf::EM_X86_64,
        ..Default::default()
    })?;
    writer.write_align_program_headers();
    // Without the last, the dynamic linker would make every stack executable.
    for (p_type, start, size) in
        [(elf::PT_LOAD, 0, end), (elf::PT_DYNAMIC, dynamic, end - dynamic), (elf::PT_GNU_STACK, 0, 0)]
    {
        writer.write_program_header(&ProgramHeader {
            p_type,
            p_flags: elf::PF_R | elf::PF_W,
            p_offset: start,
            p_vaddr: start,
            p_paddr: start,
            p_filesz: size,
            p_memsz: size,
            p_align: if p_type == elf::PT_LOAD { 4096 } else { 8 },
        });
    }
    writer.write_null_dynamic_symbol();
    for (&name, &(_, address)) in names.iter().zip(functions) {
        writer.write_dynamic_symbol(&Sym {
            section: None,
            st_name: writer.dynamic_string_offset(Some(name)),
            st_info: elf::SymbolInfo::new(elf::STB_GLOBAL, elf::STT_FUNC),
            st_other: Default::default(),
            st_shndx: elf::SHN_ABS,
            st_value: address as u64,
            st_size: 0,
        });
    }
    writer.write_dynstr();
    writer.write_hash(BUCKETS, count, |index| {
        Some(elf::hash(functions[index.checked_sub(1)? as usize].0.as_bytes()))
    });
    writer.write_null_gnu_versym();
    functions.iter().for_each(|_| writer.write_gnu_versym(elf::VersymIndex(VERSION_INDEX)));
    writer.write_align_gnu_verdef();
    for (index, (name, id)) in (1..).zip(versions) {
        writer.write_gnu_verdef(&Verdef {
            version: elf::VER_DEF_CURRENT,
            flags: if index == VERSION_INDEX { Default::default() } else { elf::VER_FLG_BASE },
            index: elf::VersionIndex(index),
            aux_count: 1,
            name: writer.dynamic_string_offset(Some(id)),
            hash: elf::hash(name.as_bytes()),
        });
    }
    writer.write_align_dynamic();
    let entries: [_; DYNAMIC_ENTRIES] = [
        (elf::DT_SONAME, writer.dynamic_string_offset(Some(versions[0].1)).into()),
        (elf::DT_SYMTAB, symbols),
        (elf::DT_SYMENT, size_of::<elf::Sym64<Endianness>>() as u64),
        (elf::DT_STRTAB, strings),
        (elf::DT_STRSZ, writer.dynstr_len().into()),
        (elf::DT_HASH, hash),
        (elf::DT_VERSYM, symbol_versions),
        (elf::DT_VERDEF, definitions),
        (elf::DT_VERDEFNUM, 2),
        (elf::DT_NULL, 0),
    ];
    entries.into_iter().try_for_each(|(tag, value)| writer.write_dynamic(tag, value))?;

    writer.write_shstrtab();
    writer.write_null_section_header();
    writer.write_dynsym_section_header(symbols, 1);
    writer.write_dynstr_section_header(strings);
    writer.write_hash_section_header(hash);
    writer.write_gnu_versym_section_header(symbol_versions);
    writer.write_gnu_verdef_section_header(definitions);
    writer.write_dynamic_section_header(dynamic);
    writer.write_shstrtab_section_header();
    Ok(bytes)
}

/// Loads one under a soname, for good.
pub fn load(soname: &str, functions: &[(&'static str, *const ())]) -> Result<()> {
    let attempt = || -> Result<_, Box<dyn std::error::Error>> {
        let mut file = File::from(memfd_create(soname, MFdFlags::MFD_CLOEXEC)?);
        file.write_all(&image(soname, functions)?)?;
        // The descriptor stays open, since the dynamic linker would take another file with its number for this one.
        Ok(Library::open(&CString::new(format!("/proc/self/fd/{}", file.into_raw_fd()))?)?)
    };
    attempt().map(drop).map_err(|problem| {
        Error::InvalidArgument(format!(
            "a stand-in for {soname} could not be loaded from memory ({problem}); mount /proc, or preload aqlrt's own file"
        ))
    })
}

//! From the address of an instruction to its function and its line of source.

mod position;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use addr2line::Context;
use gimli::{Dwarf, EndianArcSlice, LittleEndian};
pub use position::{Frame, Position};

use crate::elf::{Elf, Function};
use crate::{Result, demangle};

/// The deepest nesting of debug entries that is read, since `addr2line` recurses into inlined calls.
const DEEPEST: isize = 256;

/// The functions and the DWARF line tables of one ELF image.
pub struct SourceMap {
    code: Vec<Range<u64>>,
    /// In order of address.
    functions: Vec<Function>,
    dwarf: Option<Context<EndianArcSlice<LittleEndian>>>,
}

impl SourceMap {
    /// Copies what it needs from a bare ELF image. Debug information that is damaged counts as absent.
    ///
    /// # Errors
    /// If the image is not a code object.
    pub fn new(elf: &[u8]) -> Result<Self> {
        let elf = Elf::parse(elf)?;
        // The linker has applied the relocations of these sections, even where it was told to keep them.
        let dwarf: gimli::Result<_> = Dwarf::load(|id| {
            let bytes = elf.debug_section(id.name()).map_or_else(Arc::default, Arc::from);
            Ok(EndianArcSlice::new(bytes, LittleEndian))
        });
        Ok(Self {
            code: elf.instruction_ranges(),
            functions: elf.functions(),
            dwarf: dwarf.ok().filter(is_shallow).and_then(|dwarf| Context::from_dwarf(dwarf).ok()),
        })
    }

    /// Whether an ELF virtual address is in executable code.
    pub fn contains(&self, address: u64) -> bool {
        self.code.iter().any(|range| range.contains(&address))
    }

    /// The position of the instruction at an ELF virtual address. An instruction that has no line gets the line
    /// of the nearest instruction before it in its function.
    pub fn locate(&self, address: u64) -> Position {
        if !self.contains(address) {
            return Position { offset: address, ..Position::default() };
        }
        let before = &self.functions[..self.functions.partition_point(|each| each.address <= address)];
        // Assembly often gives its functions no size.
        let function = before.last().filter(|last| last.size == 0 || address - last.address < last.size);
        let start = function.map_or(0, |function| function.address);
        Position {
            symbol: function.map(|function| readable(&function.name)),
            offset: address - start,
            frames: self.frames(start, address).unwrap_or_default(),
        }
    }

    fn frames(&self, start: u64, mut address: u64) -> Option<Vec<Frame>> {
        let dwarf = self.dwarf.as_ref()?;
        if dwarf.find_location(address).ok()??.line.is_none() {
            let rows = dwarf.find_location_range(start, address).ok()?;
            let with_lines = rows.filter(|(.., location)| location.line.is_some());
            address = with_lines.map(|(first, ..)| first.max(start)).max().unwrap_or(address);
        }
        let (mut found, mut frames) = (dwarf.find_frames(address).skip_all_loads().ok()?, Vec::new());
        while let Some(frame) = found.next().ok()? {
            let Some(location) = frame.location else { continue };
            frames.push(Frame {
                file: location.file.unwrap_or("?").trim_start_matches("./").to_owned(),
                line: location.line.unwrap_or(0),
                function: frame.function.and_then(|name| Some(readable(&name.raw_name().ok()?))),
            });
        }
        Some(frames)
    }
}

fn is_shallow(dwarf: &Dwarf<EndianArcSlice<LittleEndian>>) -> bool {
    let check = || -> gimli::Result<bool> {
        let mut units = dwarf.units();
        while let Some(unit) = units.next()? {
            let abbreviations = dwarf.abbreviations(&unit)?;
            let mut entries = unit.entries_raw(&abbreviations, None)?;
            while !entries.is_empty() {
                if entries.next_depth().abs() > DEEPEST {
                    return Ok(false);
                }
                if let Some(abbreviation) = entries.read_abbreviation()? {
                    entries.skip_attributes(abbreviation.attributes())?;
                }
            }
        }
        Ok(true)
    };
    check().unwrap_or(false)
}

fn readable(symbol: &str) -> String {
    demangle(symbol).unwrap_or_else(|| symbol.to_owned())
}

impl fmt::Debug for SourceMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SourceMap").field("functions", &self.functions.len()).finish_non_exhaustive()
    }
}

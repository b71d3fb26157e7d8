//! Dynamic relocations: checked when the file is read, applied when the image's address is known.

use foldhash::HashMap;
use object::SymbolIndex;
use object::elf;
use object::read::elf::{SectionHeader, Sym};

use super::{Elf, LE};
use crate::kernel::text;
use crate::{Content, Error, Result};

const R_AMDGPU_NONE: u32 = 0;
const R_AMDGPU_ABS32_LO: u32 = 1;
const R_AMDGPU_ABS32_HI: u32 = 2;
const R_AMDGPU_ABS64: u32 = 3;
const R_AMDGPU_ABS32: u32 = 6;
const R_AMDGPU_RELATIVE64: u32 = 13;

/// The part of an address that is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Field {
    Whole,
    Low,
    High,
    /// The low half, when the high half must be zero.
    Narrow,
}

/// What the addend is added to.
#[derive(Clone, Copy, Debug)]
enum Anchor {
    Image,
    Zero,
    External(usize),
}

#[derive(Debug)]
struct Relocation {
    offset: u64,
    field: Field,
    anchor: Anchor,
    addend: u64,
}

#[derive(Debug)]
struct External {
    name: Box<str>,
    weak: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Relocations {
    list: Vec<Relocation>,
    externals: Vec<External>,
}

impl Elf<'_> {
    pub fn relocations(&self) -> Result<Relocations> {
        let mut names = self.symbol_table(elf::SHT_DYNSYM)?;
        let mut relocations = Relocations::default();
        let mut external_indices = HashMap::default();
        // Sections that are not loaded hold static relocations, which the linker has applied.
        for section in self.sections.iter().filter(|section| section.sh_flags(LE).0 & elf::SHF_ALLOC.0 != 0) {
            if let elf::SHT_REL
            | elf::SHT_RELR
            | elf::SHT_CREL
            | elf::SHT_ANDROID_REL
            | elf::SHT_ANDROID_RELA
            | elf::SHT_ANDROID_RELR = section.sh_type(LE)
            {
                return Err(Error::NotLoadable(Content::PackedRelocations));
            }
            for entry in section.rela(LE, self.data)?.map_or(&[][..], |(entries, _)| entries) {
                let (place, kind) = (entry.r_offset.get(LE), entry.r_type(LE, false).0);
                let Some(field) = self.field(kind, place)? else { continue };
                let index = entry.r_sym(LE, false) as usize;
                let (anchor, value) = if kind == R_AMDGPU_RELATIVE64 {
                    (Anchor::Image, self.segments.image_offset(0))
                } else if index == 0 {
                    (Anchor::Zero, 0)
                } else {
                    let symbol = names.table.symbol(SymbolIndex(index))?;
                    if symbol.is_undefined(LE) {
                        let next = relocations.externals.len();
                        let external = *external_indices.entry(index).or_insert(next);
                        if external == next {
                            let name = text(names.name(symbol)?).into();
                            relocations.externals.push(External { name, weak: symbol.is_weak() });
                        }
                        (Anchor::External(external), 0)
                    } else if symbol.is_absolute(LE) {
                        (Anchor::Zero, symbol.st_value(LE))
                    } else {
                        (Anchor::Image, self.segments.image_offset(symbol.st_value(LE)))
                    }
                };
                let (offset, addend) =
                    (self.segments.image_offset(place), value.wrapping_add_signed(entry.r_addend.get(LE)));
                relocations.list.push(Relocation { offset, field, anchor, addend });
            }
        }
        Ok(relocations)
    }

    /// What a relocation of type `kind` stores at `place`, if anything.
    fn field(&self, kind: u32, place: u64) -> Result<Option<Field>> {
        let refuse = |reason| Err(Error::Relocation { offset: place, reason });
        let (field, size) = match kind {
            R_AMDGPU_NONE => return Ok(None),
            R_AMDGPU_ABS64 | R_AMDGPU_RELATIVE64 => (Field::Whole, 8),
            R_AMDGPU_ABS32_LO => (Field::Low, 4),
            R_AMDGPU_ABS32_HI => (Field::High, 4),
            R_AMDGPU_ABS32 => (Field::Narrow, 4),
            _ => return refuse(format!("type {kind} is not a dynamic relocation; link with ld.lld -shared")),
        };
        if !self.segments.contain(place, size) {
            return refuse("it lies outside the loaded segments; copy or build the file again".to_owned());
        }
        Ok(Some(field))
    }
}

impl Relocations {
    pub fn externals(&self) -> impl Iterator<Item = &str> {
        self.externals.iter().map(|external| &*external.name)
    }

    /// Patches `image`, which will be at `base`, without reading it.
    pub fn apply(
        &self,
        image: &mut [u8],
        base: u64,
        resolve: &mut dyn FnMut(&str) -> Option<u64>,
    ) -> Result<()> {
        let address_of = |external: &External| {
            resolve(&external.name)
                .or(external.weak.then_some(0))
                .ok_or_else(|| Error::UndefinedSymbol(external.name.to_string()))
        };
        let externals = self.externals.iter().map(address_of).collect::<Result<Vec<_>>>()?;
        for &Relocation { offset, field, anchor, addend } in &self.list {
            let value = addend.wrapping_add(match anchor {
                Anchor::Image => base,
                Anchor::Zero => 0,
                Anchor::External(index) => externals[index],
            });
            if field == Field::Narrow && value > u32::MAX.into() {
                let reason = format!(
                    "{value:#x} does not fit in 32 bits; use a 64-bit word, or @abs32@lo and @abs32@hi"
                );
                return Err(Error::Relocation { offset, reason });
            }
            let bytes = value.to_le_bytes();
            let stored = match field {
                Field::Whole => &bytes[..],
                Field::Low | Field::Narrow => &bytes[..4],
                Field::High => &bytes[4..],
            };
            image[offset as usize..][..stored.len()].copy_from_slice(stored);
        }
        Ok(())
    }
}

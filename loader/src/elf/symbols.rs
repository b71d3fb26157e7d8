//! The data symbols: kernel descriptors and variables.

use foldhash::{HashMap, HashMapExt};
use object::elf::{self, Sym64};
use object::read::elf::{SectionHeader, Sym, SymbolTable};
use object::{LittleEndian, SectionIndex};

use super::{Elf, LE, RawHeader};
use crate::error::malformed;
use crate::kernel::text;
use crate::{Result, Variable};

/// Reads symbol names, and stops when they add up to far more than the file, as they do if many
/// symbols point into one long string.
pub(super) struct NameReader<'a> {
    pub table: SymbolTable<'a, RawHeader>,
    budget: usize,
}

impl<'a> NameReader<'a> {
    pub fn name(&mut self, symbol: &Sym64<LittleEndian>) -> Result<&'a [u8]> {
        let name = self.table.symbol_name(LE, symbol)?;
        self.budget =
            self.budget.checked_sub(name.len()).ok_or_else(|| malformed("the symbol names overlap"))?;
        Ok(name)
    }
}

/// The `.kd` symbols, by their names without that suffix.
pub(crate) struct Descriptors<'a> {
    /// The address of each, until its metadata claims it.
    addresses: HashMap<&'a [u8], Option<u64>>,
}

impl<'a> Descriptors<'a> {
    pub fn len(&self) -> usize {
        self.addresses.len()
    }

    /// The address of a descriptor, the first time that it is asked for.
    pub fn claim(&mut self, stem: &[u8]) -> Result<Option<u64>> {
        self.addresses.get_mut(stem).map(Option::take).ok_or_else(|| {
            malformed(format_args!("the metadata names a kernel {:?} that has no .kd symbol", text(stem)))
        })
    }

    /// Those that no metadata claimed, in order of address.
    pub fn unclaimed(self) -> Vec<(&'a [u8], u64)> {
        let mut rest: Vec<_> =
            self.addresses.into_iter().filter_map(|(stem, address)| Some((stem, address?))).collect();
        rest.sort_unstable_by_key(|&(stem, address)| (address, stem));
        rest
    }
}

impl<'a> Elf<'a> {
    pub(super) fn symbol_table(&self, kind: elf::SectionType) -> Result<NameReader<'a>> {
        Ok(NameReader {
            table: self.sections.symbols(LE, self.data, kind)?,
            budget: self.data.len().saturating_mul(4),
        })
    }

    /// The descriptors, and the variables with their offsets moved by `start`: exported ones first.
    pub fn data_symbols(&self, start: u64) -> Result<(Descriptors<'a>, Vec<Variable>)> {
        let (exported, all) = (self.symbol_table(elf::SHT_DYNSYM)?, self.symbol_table(elf::SHT_SYMTAB)?);
        let mut addresses = HashMap::with_capacity(exported.table.len() / 2);
        let mut variables = Vec::new();
        for (mut names, local) in [(exported, false), (all, true)] {
            for symbol in names.table.symbols() {
                let (address, size) = (symbol.st_value(LE), symbol.st_size(LE));
                let is_data = matches!(symbol.st_type(), elf::STT_OBJECT | elf::STT_NOTYPE);
                let is_placed = !symbol.is_undefined(LE) && !symbol.is_absolute(LE);
                if !is_data || !is_placed || (symbol.st_bind() == elf::STB_LOCAL) != local {
                    continue;
                }
                let name = names.name(symbol)?;
                if let Some(stem) = name.strip_suffix(b".kd") {
                    addresses.entry(stem).or_insert(Some(address));
                } else if symbol.st_type() == elf::STT_OBJECT && self.segments.contain(address, size) {
                    let section = self.sections.section(SectionIndex(symbol.st_shndx(LE).0.into())).ok();
                    variables.push(Variable {
                        name: text(name).into(),
                        offset: start + self.segments.image_offset(address),
                        size,
                        alignment: section.map_or(1, |section| section.sh_addralign(LE).max(1)),
                        constant: section
                            .is_some_and(|section| section.sh_flags(LE).0 & elf::SHF_WRITE.0 == 0),
                        exported: !local,
                    });
                }
            }
        }
        Ok((Descriptors { addresses }, variables))
    }
}

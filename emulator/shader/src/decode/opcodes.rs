//! The generated opcode tables, which give each opcode its LLVM mnemonic.

use std::collections::HashMap;
use std::sync::OnceLock;

use crate::isa::{Family, ISAS, Isa};

/// Mnemonics by the encoding's name and the opcode.
type Table = HashMap<(&'static str, u32), &'static str>;

pub(super) fn mnemonic(isa: &Isa, encoding: &'static str, opcode: u32) -> Option<&'static str> {
    static TABLES: [OnceLock<Table>; ISAS.len()] = [const { OnceLock::new() }; ISAS.len()];
    let index = ISAS.iter().position(|known| known.name == isa.name)?;
    TABLES[index].get_or_init(|| parse(isa)).get(&(encoding, opcode)).copied()
}

fn parse(isa: &Isa) -> Table {
    let text = match isa.family {
        Family::Gfx9 => include_str!("../../tables/gfx9.txt"),
        Family::Gfx10 => include_str!("../../tables/gfx10.txt"),
        Family::Gfx11 => include_str!("../../tables/gfx11.txt"),
        Family::Gfx12 => include_str!("../../tables/gfx12.txt"),
    };
    let mut table = Table::new();
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let mut words = line.split(' ');
        if let (Some(encoding), Some(targets), Some(Ok(first))) =
            (words.next(), words.next(), words.next().map(str::parse))
            && targets.split(',').any(|target| target == "*" || target == isa.name)
        {
            table.extend((first..).map(|opcode| (encoding, opcode)).zip(words));
        }
    }
    table
}

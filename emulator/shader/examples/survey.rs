//! Decodes all the GPU code in some files, and says which instructions the shader core lacks.
//!
//! ```sh
//! cargo run --release -p aqlrt-shader --example survey librocblas.so.5
//! ```
//!
//! Each line has a target, a mnemonic, `implemented` or `absent`, a count, and the words of one instance.

use std::collections::{BTreeMap, HashMap};
use std::error::Error;

use aqlrt_loader::for_each_image;
use aqlrt_shader::{Decoded, decode};

#[derive(Default)]
struct Survey {
    /// By an instruction's words. Decoding takes far longer than looking up.
    known: HashMap<Vec<u32>, (Decoded, u64)>,
}

impl Survey {
    fn add(&mut self, version: u32, mut code: &[u32]) -> Result<(), aqlrt_shader::Error> {
        while !code.is_empty() {
            let known = (1..=code.len().min(3)).find(|&length| self.known.contains_key(&code[..length]));
            let length = match known {
                Some(length) => length,
                None => {
                    let decoded = decode(version, code)?;
                    let length = code.len().min(decoded.length / 4);
                    self.known.insert(code[..length].to_vec(), (decoded, 0));
                    length
                }
            };
            self.known.get_mut(&code[..length]).expect("it was found or inserted").1 += 1;
            code = &code[length..];
        }
        Ok(())
    }

    fn print(&self, target: &str) {
        let mut rows = BTreeMap::new();
        for (words, (decoded, count)) in &self.known {
            let (total, instance) = rows.entry((decoded.mnemonic, decoded.implemented)).or_insert((0, words));
            (*total, *instance) = (*total + count, words.min(instance));
        }
        for ((mnemonic, implemented), (count, words)) in rows {
            let support = if implemented { "implemented" } else { "absent" };
            println!("{target} {mnemonic} {support} {count} {words:08X?}");
        }
    }
}

/// The words of a code object's executable segment.
fn code_of(elf: &[u8]) -> Option<Vec<u32>> {
    const EXECUTABLE: usize = 1;
    let field = |at: usize, size: usize| {
        Some(elf.get(at..at + size)?.iter().rfold(0, |value, &byte| value << 8 | usize::from(byte)))
    };
    let (first, size, count) = (field(32, 8)?, field(54, 2)?, field(56, 2)?);
    let mut headers = (0..count).map(|index| first + index * size);
    let header = headers.find(|header| field(header + 4, 4).is_some_and(|flags| flags & EXECUTABLE != 0))?;
    let bytes = elf.get(field(header + 8, 8)?..)?.get(..field(header + 32, 8)?)?;
    Some(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect())
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut surveys = BTreeMap::<_, Survey>::new();
    for path in std::env::args().skip(1) {
        let file = std::fs::read(&path).map_err(|error| format!("{path}: {error}"))?;
        for_each_image(&file, |image| {
            let (Ok(target), Some(code)) = (image.target(), code_of(image.bytes)) else { return };
            let (name, (major, minor, stepping)) = (target.processor().name(), target.processor().version());
            if let Err(error) =
                surveys.entry(name).or_default().add(major * 10_000 + minor * 100 + stepping, &code)
            {
                eprintln!("{path}: {error}");
            }
        })
        .map_err(|error| format!("{path}: {error}"))?;
    }
    surveys.iter().for_each(|(target, survey)| survey.print(target));
    Ok(())
}

//! Names instructions: reads one a line as hexadecimal words, and prints its mnemonic and length.
//!
//! ```sh
//! echo BFB00000 | cargo run -p aqlrt-shader --example decode 110000
//! ```

use std::error::Error;
use std::io::{self, BufWriter, Write};

fn main() -> Result<(), Box<dyn Error>> {
    let version = std::env::args().nth(1).ok_or("usage: decode GFX_TARGET_VERSION")?.parse()?;
    let mut output = BufWriter::new(io::stdout());
    for line in io::stdin().lines() {
        let words: Result<Vec<_>, _> =
            line?.split_whitespace().map(|word| u32::from_str_radix(word, 16)).collect();
        let decoded = aqlrt_shader::decode(version, &words?)?;
        let support = if decoded.implemented { "implemented" } else { "absent" };
        writeln!(output, "{} {} {support}", decoded.mnemonic, decoded.length)?;
    }
    Ok(output.flush()?)
}

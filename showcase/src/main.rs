//! Continues a text with GPT-2, always by the likeliest token.

mod model;
mod weights;
mod kernels {
    include!(concat!(env!("OUT_DIR"), "/kernels.rs"));
}

use std::fs::File;
use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

const USAGE: &str = "usage: gpt2 [--model FOLDER_OR_NAME] [--tokens COUNT] [--logits FILE] PROMPT";
const END_OF_TEXT: u32 = 50256;

fn main() -> Result<()> {
    let mut arguments = pico_args::Arguments::from_env();
    ensure!(!arguments.contains(["-h", "--help"]), USAGE);
    let name = arguments.opt_value_from_str("--model")?.unwrap_or("distilbert/distilgpt2".to_owned());
    let count: usize = arguments.opt_value_from_str("--tokens")?.unwrap_or(20);
    let mut logits_file =
        arguments.opt_value_from_str::<_, PathBuf>("--logits")?.map(File::create).transpose()?;
    let prompt: String = arguments.free_from_str().context(USAGE)?;
    ensure!(arguments.finish().is_empty(), USAGE);

    let tokenizer = tiktoken_rs::r50k_base()?;
    let mut model = model::Model::load(&aqlrt::Device::open(0)?, &name)?;
    let (mut tokens, mut out) = (tokenizer.encode_ordinary(&prompt), stdout());
    write!(out, "{prompt}")?;
    for _ in 0..count {
        out.flush()?;
        let logits = model.feed(&tokens)?;
        if let Some(file) = &mut logits_file {
            file.write_all(aqlrt::bytemuck::cast_slice(&logits))?;
        }
        let likeliest =
            (0..).zip(logits).max_by(|a, b| a.1.total_cmp(&b.1)).map_or(END_OF_TEXT, |(token, _)| token);
        if likeliest == END_OF_TEXT {
            break;
        }
        tokens = vec![likeliest];
        // A token may end in the middle of a character.
        out.write_all(&tokenizer.decode_bytes(&tokens)?)?;
    }
    Ok(writeln!(out)?)
}

//! A file of kernels: code, or source that is compiled for a GPU.

use std::borrow::Cow;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use aqlrt_compile::{Language, Source};
use aqlrt_loader::{Content, Error, Target, for_each_image};

use crate::input::Input;
use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "Compiling")]
pub struct Compiling {
    /// Define a macro
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    defines: Vec<String>,
    /// Look for headers in this folder too
    #[arg(short = 'I', value_name = "FOLDER")]
    folders: Vec<PathBuf>,
    /// Pass this to the compiler, as in --flag=-ffast-math
    #[arg(long = "flag", value_name = "FLAG", allow_hyphen_values = true)]
    flags: Vec<OsString>,
    /// hip, cuda, opencl, c, assembly or rust [default: as the file's name says]
    #[arg(short = 'x', long, value_name = "LANGUAGE")]
    language: Option<Language>,
}

pub enum File {
    Code(Input),
    Source(Box<Source>),
}

impl File {
    pub fn open(path: &Path, options: &Compiling) -> anyhow::Result<Self> {
        let language = options.language.or_else(|| Language::of_path(path));
        let mut source = match language {
            Some(Language::Rust) if path.is_dir() => Source::file(path).language(Language::Rust),
            _ => {
                let input = Input::open(path)?;
                // Code is known by its contents, whatever it is called.
                let is_text = matches!(
                    for_each_image(input.bytes(), |_| ()),
                    Err(Error::NotLoadable(Content::Text | Content::Unknown))
                );
                match (language, input) {
                    (Some(language), Input::Piped(text)) if is_text => {
                        Source::text(language, text).named(path)
                    }
                    (Some(language), _) if is_text => Source::file(path).language(language),
                    (_, input) => {
                        let Compiling { defines, folders, flags, .. } = options;
                        ensure!(
                            is_text || defines.len() + folders.len() + flags.len() == 0,
                            "-D, -I and --flag apply only to source files, and this file is already compiled; leave them out"
                        );
                        return Ok(Self::Code(input));
                    }
                }
            }
        };
        for define in &options.defines {
            let (name, value) = define.split_once('=').unwrap_or((define, "1"));
            source = source.define(name, value);
        }
        source = options.folders.iter().fold(source, Source::include);
        Ok(Self::Source(Box::new(options.flags.iter().fold(source, Source::flag))))
    }

    /// What it was built or written for. Most sources suit any GPU, and give none.
    pub fn targets(&self) -> aqlrt_loader::Result<Vec<Target>> {
        let mut targets = Vec::new();
        match self {
            Self::Code(input) => for_each_image(input.bytes(), |image| targets.extend(image.target()))?,
            Self::Source(source) => targets.extend(source.stated_target()),
        }
        Ok(targets)
    }

    /// `name` is what messages call the file.
    pub fn code_for(&self, target: Target, name: &str) -> anyhow::Result<Cow<'_, [u8]>> {
        match self {
            Self::Code(input) => Ok(input.bytes().into()),
            Self::Source(source) => {
                // Loading says so if it does not suit the GPU, and --accept may let it in.
                let code = source.compile(source.stated_target().unwrap_or(target));
                let code = code.map_err(|error| match error {
                    aqlrt_compile::Error::Source(diagnostics) => {
                        output::progress(diagnostics + "\n");
                        anyhow!("{name} does not compile")
                    }
                    other => other.into(),
                })?;
                output::progress(code.warnings());
                Ok(code.into_bytes().into())
            }
        }
    }
}

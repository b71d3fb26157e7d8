//! What is compiled, and with which options.

use std::borrow::Cow;
use std::ffi::OsString;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use aqlrt_loader::{Features, Target};

use crate::{Code, Compiler, Error, Result};

/// The language of a [`Source`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Language {
    /// HIP, as C++17. A warp is a wave, of 32 or 64 lanes.
    Hip,
    /// CUDA-style C++17. A warp has 32 lanes on every GPU.
    Cuda,
    /// OpenCL C 2.0.
    OpenCl,
    /// Freestanding C.
    C,
    /// Assembly, after the C preprocessor.
    Assembly,
    /// A `no_std` crate of Rust.
    Rust,
}

impl Language {
    /// The language that a file's name implies. A `Cargo.toml`, or a folder with one, is Rust.
    pub fn of_path(path: &Path) -> Option<Self> {
        if path.ends_with("Cargo.toml") || path.join("Cargo.toml").is_file() {
            return Some(Self::Rust);
        }
        path.extension()?.to_str()?.parse().ok()
    }

    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::Hip => "hip",
            Self::Cuda => "cu",
            Self::OpenCl => "cl",
            Self::C => "c",
            Self::Assembly => "s",
            Self::Rust => "rs",
        }
    }
}

impl FromStr for Language {
    type Err = Error;

    /// Parses a language's name or file extension, ignoring case.
    fn from_str(name: &str) -> Result<Self> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "hip" | "cpp" | "cc" | "cxx" => Self::Hip,
            "cuda" | "cu" => Self::Cuda,
            "opencl" | "cl" => Self::OpenCl,
            "c" => Self::C,
            "assembly" | "asm" | "s" => Self::Assembly,
            "rust" => Self::Rust,
            _ => {
                let known = "hip, cuda, opencl, c, assembly and rust";
                return Err(Error::Invalid(format!(
                    "{name:?} is not a known language; the languages are {known}"
                )));
            }
        })
    }
}

/// A kernel's source with its options. It is optimised, and has debug information.
#[derive(Clone, Debug)]
#[must_use]
pub struct Source {
    /// The file, or the name that a text goes by.
    pub(crate) path: PathBuf,
    pub(crate) text: Option<Vec<u8>>,
    language: Option<Language>,
    pub(crate) defines: Vec<(String, String)>,
    pub(crate) folders: Vec<PathBuf>,
    pub(crate) flags: Vec<OsString>,
    pub(crate) has_debug_info: bool,
    wave_size: Option<u32>,
}

impl Source {
    /// A file, whose name gives its language: `.hip`, `.cu`, `.cl`, `.c`, `.s`, or a Rust crate's folder.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            text: None,
            language: None,
            defines: Vec::new(),
            folders: Vec::new(),
            flags: Vec::new(),
            has_debug_info: true,
            wave_size: None,
        }
    }

    /// Source text.
    pub fn text(language: Language, text: impl AsRef<[u8]>) -> Self {
        let named = Self::file(format!("source.{}", language.extension()));
        Self { text: Some(text.as_ref().to_vec()), ..named }.language(language)
    }

    /// Text in HIP.
    pub fn hip(text: impl AsRef<[u8]>) -> Self {
        Self::text(Language::Hip, text)
    }

    /// Text in CUDA-style C++.
    pub fn cuda(text: impl AsRef<[u8]>) -> Self {
        Self::text(Language::Cuda, text)
    }

    /// Text in OpenCL C.
    pub fn opencl(text: impl AsRef<[u8]>) -> Self {
        Self::text(Language::OpenCl, text)
    }

    /// Sets the language, whatever the file is called.
    pub fn language(self, language: Language) -> Self {
        Self { language: Some(language), ..self }
    }

    /// Sets the file name that diagnostics, faults and findings show for source text. A file keeps its own name.
    pub fn named(self, name: impl Into<PathBuf>) -> Self {
        if self.text.is_some() { Self { path: name.into(), ..self } } else { self }
    }

    /// Defines a macro, or for Rust a `cfg`. The name may have parameters, as in `SQUARE(x)`.
    pub fn define(mut self, name: impl Into<String>, value: impl Display) -> Self {
        self.defines.push((name.into(), value.to_string()));
        self
    }

    /// Adds a folder in which to look for headers.
    pub fn include(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folders.push(folder.into());
        self
    }

    /// Adds one word to clang's or rustc's command line, after ours. `-Wl,...` goes to the linker.
    pub fn flag(mut self, flag: impl Into<OsString>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Turns debug information on or off. It provides the source lines of faults, and parameters' names and types.
    pub fn debug_info(self, has_debug_info: bool) -> Self {
        Self { has_debug_info, ..self }
    }

    /// Asks for waves of 32 or 64 lanes. The default is 32 wherever the GPU has them.
    pub fn wave_size(self, lanes: u32) -> Self {
        Self { wave_size: Some(lanes), ..self }
    }

    /// Compiles it for a GPU's target with the [default compiler](Compiler::new), or finds it in the cache.
    pub fn compile(&self, target: Target) -> Result<Code> {
        Compiler::new().compile(self, target)
    }

    /// The target that assembly says it is for, in an `.amdgcn_target` line.
    pub fn stated_target(&self) -> Option<Target> {
        let contents =
            self.chosen_language().is_ok_and(|each| each == Language::Assembly).then(|| self.contents())?;
        let text = String::from_utf8_lossy(contents.as_ref().ok()?);
        let mut stated = text.lines().filter_map(|line| line.trim_start().strip_prefix(".amdgcn_target"));
        // With several, the preprocessor chooses.
        stated.next().filter(|_| stated.next().is_none())?.split('"').nth(1)?.parse().ok()
    }

    pub(crate) fn chosen_language(&self) -> Result<Language> {
        self.language.or_else(|| Language::of_path(&self.path)).ok_or_else(|| {
            Error::Invalid(format!(
                "{:?} is not a .hip, .cu, .cl, .c or .s file, or a folder with a Cargo.toml; name its language",
                self.path
            ))
        })
    }

    pub(crate) fn contents(&self) -> Result<Cow<'_, [u8]>> {
        let Some(text) = &self.text else {
            // A pipe would be empty by the time that clang reads it.
            if !self.path.metadata().map_err(Error::io("read", &self.path))?.is_file() {
                return Err(Error::Invalid(format!("{:?} is not a regular file; pass its text", self.path)));
            }
            return std::fs::read(&self.path).map(Cow::Owned).map_err(Error::io("read", &self.path));
        };
        Ok(Cow::Borrowed(text))
    }

    pub(crate) fn lanes_on(&self, target: Target) -> Result<u32> {
        let has_wave32 = target.processor().has(Features::WAVE32);
        let by_flag = self.flags.iter().any(|flag| flag == "-mwavefrontsize64").then_some(64);
        match self.wave_size.or(by_flag) {
            None | Some(32) if has_wave32 => Ok(32),
            None | Some(64) if target.processor().has(Features::WAVE64) => Ok(64),
            lanes => Err(Error::Invalid(format!(
                "{target} has no waves of {} lanes; leave the wave size unset",
                lanes.unwrap_or_default()
            ))),
        }
    }
}

impl<P: AsRef<Path>> From<P> for Source {
    /// As [`Source::file`].
    fn from(path: P) -> Self {
        Self::file(path.as_ref())
    }
}

//! The tools and the cache with which sources are compiled.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::{env, fmt};

use aqlrt_loader::{CodeObject, Target};

use crate::cache::Cache;
use crate::process::Runner;
use crate::{Error, Language, Result, Source, cargo, clang};

/// Says which tools and which cache to use. It looks them up again for each source, and threads may share it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Compiler {
    pub(crate) clang: Option<PathBuf>,
    pub(crate) uses_rocm: bool,
    pub(crate) cargo_folder: Option<PathBuf>,
    cache_folder: Option<PathBuf>,
    cache_size: Option<u64>,
}

/// The value of an environment variable that is set and not empty.
pub(crate) fn setting(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

impl Default for Compiler {
    fn default() -> Self {
        Self::new()
    }
}

impl Compiler {
    /// Follows `AQLRT_CLANG`, `AQLRT_NO_ROCM`, `AQLRT_CACHE_DIR` and `AQLRT_CACHE_SIZE`.
    pub fn new() -> Self {
        let caches = setting("XDG_CACHE_HOME").filter(|folder| folder.is_absolute());
        let caches = caches.or_else(|| Some(env::home_dir()?.join(".cache")));
        Self {
            clang: setting("AQLRT_CLANG"),
            uses_rocm: setting("AQLRT_NO_ROCM").is_none_or(|value| value.as_os_str() == "0"),
            cargo_folder: None,
            cache_folder: setting("AQLRT_CACHE_DIR").or_else(|| Some(caches?.join("aqlrt"))),
            cache_size: None,
        }
    }

    /// Uses this clang, by its path or by its name on `PATH`.
    pub fn clang(self, program: impl Into<PathBuf>) -> Self {
        Self { clang: Some(program.into()), ..self }
    }

    /// Ignores ROCm's clang, headers and device libraries, even where they are installed.
    pub fn without_rocm(self) -> Self {
        Self { uses_rocm: false, ..self }
    }

    /// Keeps the cache in this folder.
    pub fn cache_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache_folder: Some(folder.into()), ..self }
    }

    /// Limits the cache's size, which is 1 GiB by default. A size of 0 turns it off.
    pub fn cache_size(self, bytes: u64) -> Self {
        Self { cache_size: Some(bytes), ..self }
    }

    /// Compiles a source for a target, or finds it in the cache.
    pub fn compile(&self, source: &Source, target: Target) -> Result<Code> {
        self.run(source, target, None)
    }

    /// Like [`compile`](Self::compile), but calls `should_go_on` on this thread every few milliseconds while a tool
    /// runs. Once it returns false, the tool is killed and the error is [`Error::Cancelled`].
    pub fn compile_while(
        &self,
        source: &Source,
        target: Target,
        mut should_go_on: impl FnMut() -> bool,
    ) -> Result<Code> {
        self.run(source, target, Some(&mut should_go_on))
    }

    fn run(
        &self,
        source: &Source,
        target: Target,
        should_go_on: Option<&mut dyn FnMut() -> bool>,
    ) -> Result<Code> {
        let mut runner = Runner::new(should_go_on);
        match source.chosen_language()? {
            Language::Rust => cargo::compile(self, source, target, &mut runner),
            language => clang::compile(self, source, language, target, &mut runner),
        }
    }

    pub(crate) fn cache(&self) -> Result<Option<Cache>> {
        let size = match (self.cache_size, setting("AQLRT_CACHE_SIZE")) {
            (Some(bytes), _) => bytes,
            (None, None) => 1 << 30,
            (None, Some(text)) => {
                let mebibytes = text.to_str().and_then(|text| text.parse::<u64>().ok());
                let wrong =
                    || Error::Invalid(format!("AQLRT_CACHE_SIZE is {text:?}; set it to a number of MiB"));
                mebibytes.ok_or_else(wrong)?.saturating_mul(1 << 20)
            }
        };
        Ok(self.cache_folder.as_deref().filter(|_| size > 0).and_then(|folder| Cache::open(folder, size)))
    }
}

/// A code object. It dereferences to its bytes, so `gpu.load(&code)` loads it.
#[derive(Clone)]
pub struct Code {
    pub(crate) bytes: Vec<u8>,
    pub(crate) warnings: String,
    pub(crate) is_cached: bool,
    pub(crate) inputs: Vec<PathBuf>,
}

impl Code {
    /// Takes what a tool wrote. Flags can make that something else than a code object.
    pub(crate) fn read(path: &Path, warnings: String) -> Result<Self> {
        let bytes = std::fs::read(path).unwrap_or_default();
        CodeObject::parse(&bytes)
            .map_err(|error| Error::ToolFailed(format!("{warnings}the result cannot be loaded: {error}")))?;
        Ok(Self { bytes, warnings, is_cached: false, inputs: Vec::new() })
    }

    /// What the compiler printed, even if the code came from the cache. It is usually empty.
    pub fn warnings(&self) -> &str {
        &self.warnings
    }

    /// Whether it came from the cache.
    pub fn is_cached(&self) -> bool {
        self.is_cached
    }

    /// The files that it was made from: sources, headers and tools.
    pub fn inputs(&self) -> &[PathBuf] {
        &self.inputs
    }

    /// Its bytes.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}

impl Deref for Code {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl AsRef<[u8]> for Code {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Code({} bytes)", self.bytes.len())
    }
}

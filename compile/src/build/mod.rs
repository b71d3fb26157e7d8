//! Compiling from a build script.

mod bindings;
mod bundle;
mod names;
mod types;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use aqlrt_loader::{Processor, Target};

use self::bindings::Bindings;
use crate::clang::CLANG_VARIABLES;
use crate::clang::toolchain::{Toolchain, oldest_for};
use crate::compiler::setting;
use crate::process::Runner;
use crate::{Code, Compiler, Error, Language, Result, Source, files};

/// Code for these runs on every GPU that aqlrt supports.
const PORTABLE: &str =
    "gfx9-generic gfx908 gfx90a gfx9-4-generic gfx10-1-generic gfx10-3-generic gfx11-generic gfx12-generic";

const OUR_VARIABLES: &str =
    "AQLRT_TARGETS AQLRT_CLANG AQLRT_NO_ROCM ROCM_PATH HIP_PATH HIP_DEVICE_LIB_PATH CONDA_PREFIX";

/// Compiles sources into one bundle, and writes Rust bindings for their kernels. It is meant for `build.rs`:
///
/// ```no_run
/// aqlrt_compile::Build::new().source("kernels/add.hip").define("TILE", 16).generate("kernels");
/// ```
///
/// The crate then has them in a module, and needs `aqlrt` among its dependencies:
///
/// ```text
/// mod kernels {
///     include!(concat!(env!("OUT_DIR"), "/kernels.rs"));
/// }
///
/// let kernels = kernels::Kernels::load(&gpu)?;
/// unsafe { stream.launch(&kernels.add, grid, (&a, &b, &mut sum, count)) }?;
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Build {
    sources: Vec<Source>,
    defines: Vec<(String, String)>,
    folders: Vec<PathBuf>,
    flags: Vec<OsString>,
    targets: Option<Vec<String>>,
    compiler: Option<Compiler>,
}

impl Build {
    /// No sources yet, for all GPUs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a file, a Rust crate's folder, or a [`Source`] with options of its own. Each is compiled and linked separately.
    pub fn source(mut self, source: impl Into<Source>) -> Self {
        self.sources.push(source.into());
        self
    }

    /// As [`Source::define`], for all sources but Rust crates.
    pub fn define(mut self, name: impl Into<String>, value: impl Display) -> Self {
        self.defines.push((name.into(), value.to_string()));
        self
    }

    /// As [`Source::include`], for all sources but Rust crates.
    pub fn include(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folders.push(folder.into());
        self
    }

    /// As [`Source::flag`], for all sources but Rust crates.
    pub fn flag(mut self, flag: impl Into<OsString>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Builds only for these targets, such as `gfx1100` or `gfx11-generic`. `AQLRT_TARGETS` overrides them.
    pub fn targets(self, targets: impl IntoIterator<Item = impl Display>) -> Self {
        Self { targets: Some(targets.into_iter().map(|target| target.to_string()).collect()), ..self }
    }

    /// Uses these tools and this cache. The default keeps its cache beside the bindings.
    pub fn compiler(self, compiler: Compiler) -> Self {
        Self { compiler: Some(compiler), ..self }
    }

    /// Writes `NAME.bundle` and `NAME.rs` into `OUT_DIR`, and tells cargo when to run the script again. Warnings and
    /// errors are reported through cargo, so an error fails the build once the script has ended.
    pub fn generate(&self, name: &str) {
        let folder = setting("OUT_DIR")
            .ok_or_else(|| Error::Invalid("OUT_DIR is not set; call this from build.rs".into()));
        match folder.and_then(|folder| self.generate_in(&folder, name)) {
            Ok(instructions) => print!("{instructions}"),
            Err(error) => print!("{}", for_cargo("error", &error.to_string())),
        }
    }

    /// Writes the two files into any folder, and returns the lines that a build script should print for cargo.
    pub fn generate_in(&self, folder: &Path, name: &str) -> Result<String> {
        let folder = std::path::absolute(folder).map_err(Error::io("find", folder))?;
        let mut compiler = self.compiler.clone().unwrap_or_else(|| {
            Compiler::new()
                .cache_folder(setting("AQLRT_CACHE_DIR").unwrap_or_else(|| folder.join("aqlrt-cache")))
        });
        compiler.cargo_folder = Some(folder.join("aqlrt-cargo"));
        let sources = self.configured_sources()?;
        let mut warnings = Vec::new();
        let targets = self.chosen_targets(&compiler, &mut warnings)?;
        let codes = compile_all(&compiler, &sources, &targets)?;

        let (mut file, mut bindings) = (Vec::new(), Bindings::new());
        let paths: Vec<_> = sources.iter().map(|source| source.path.as_path()).collect();
        for (index, codes) in codes.chunks(targets.len()).enumerate() {
            let images: Vec<_> = targets.iter().copied().zip(codes.iter().map(|code| &code[..])).collect();
            bundle::append(&mut file, &images);
            images.iter().try_for_each(|&(target, image)| bindings.add(index, &paths, target, image))?;
            // The other targets mostly repeat them.
            warnings.extend(codes.iter().map(|code| code.warnings.clone()).find(|text| !text.is_empty()));
        }
        let bundle = folder.join(format!("{name}.bundle"));
        let not_text = || Error::Invalid(format!("Rust cannot include {bundle:?}, whose path is not UTF-8"));
        let rust = bindings.render(bundle.to_str().ok_or_else(not_text)?, targets.len());
        files::write(&bundle, file)?;
        files::write(&folder.join(format!("{name}.rs")), rust)?;
        Ok(rerun_conditions(&sources, &codes, &folder) + &for_cargo("warning", &warnings.concat()))
    }

    fn configured_sources(&self) -> Result<Vec<Source>> {
        if self.sources.is_empty() {
            return Err(Error::Invalid("there is nothing to build; add a source".into()));
        }
        let configure = |source: &Source| {
            let mut source = source.clone();
            if source.chosen_language()? != Language::Rust {
                // A source's own defines and flags come last and so win, and its own folders are searched first.
                source.defines.splice(..0, self.defines.iter().cloned());
                source.flags.splice(..0, self.flags.iter().cloned());
                source.folders.extend(self.folders.iter().cloned());
            }
            Ok(source)
        };
        self.sources.iter().map(configure).collect()
    }

    fn chosen_targets(&self, compiler: &Compiler, warnings: &mut Vec<String>) -> Result<Vec<Target>> {
        let list = setting("AQLRT_TARGETS").map(|list| list.to_string_lossy().into_owned());
        let list = list.or_else(|| self.targets.as_ref().map(|targets| targets.join(" ")));
        let mut targets = Vec::new();
        for name in list.as_deref().unwrap_or(PORTABLE).split([' ', ',']).filter(|name| !name.is_empty()) {
            let target: Target = name.parse().map_err(|error| Error::Invalid(format!("{error}")))?;
            targets.extend(Some(target).filter(|target| !targets.contains(target)));
        }
        if targets.is_empty() {
            return Err(Error::Invalid("the list of targets is empty; name one, such as gfx1100".into()));
        }
        let needs_clang = self
            .sources
            .iter()
            .any(|source| source.chosen_language().is_ok_and(|each| each != Language::Rust));
        if list.is_some() || !needs_clang {
            return Ok(targets);
        }
        // With a clang that lacks a generic target, those of its members that it knows take its place.
        let major = Toolchain::find(compiler, crate::clang::toolchain::OLDEST, &mut Runner::new(None))?.major;
        let is_known = |processor: &Processor| oldest_for(*processor) <= major;
        let stand_ins = |processor: Processor| match is_known(&processor) {
            true => vec![processor],
            false => processor.members().collect(),
        };
        let (known, unknown): (Vec<_>, Vec<_>) =
            targets.iter().flat_map(|target| stand_ins(target.processor())).partition(is_known);
        if !unknown.is_empty() {
            let names = unknown.iter().map(|processor| processor.name()).collect::<Vec<_>>().join(", ");
            warnings.push(format!(
                "clang {major} cannot compile for {names}; install clang 20 or later for those GPUs\n"
            ));
        }
        Ok(known.into_iter().map(Target::new).collect())
    }
}

/// The code of each source for each target, in that order. It stops at the first error.
fn compile_all(compiler: &Compiler, sources: &[Source], targets: &[Target]) -> Result<Vec<Code>> {
    let jobs: Vec<_> =
        sources.iter().flat_map(|source| targets.iter().map(move |&target| (source, target))).collect();
    let threads = std::env::var("NUM_JOBS").ok().and_then(|count| count.parse().ok());
    let threads = threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from);
    let (next, results) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let work = || {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(&(source, target)) = jobs.get(index) else { return };
            let result = compiler.compile(source, target);
            if result.is_err() {
                next.store(jobs.len(), Ordering::Relaxed);
            }
            results.lock().unwrap_or_else(PoisonError::into_inner).push((index, result));
        }
    };
    std::thread::scope(|scope| (0..threads.min(jobs.len())).for_each(|_| _ = scope.spawn(work)));
    let mut results = results.into_inner().unwrap_or_else(PoisonError::into_inner);
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

fn rerun_conditions(sources: &[Source], codes: &[Code], output: &Path) -> String {
    let mut watched: BTreeSet<_> =
        codes.iter().flat_map(|code| code.inputs.iter().map(PathBuf::as_path)).collect();
    // A new header can hide an old one, so the folders that are searched count too. Cargo looks at all that is in a
    // folder, so one that holds its own output would always seem to have changed.
    let real_output = output.canonicalize().unwrap_or_else(|_| output.to_owned());
    let is_apart =
        |folder: &&Path| folder.canonicalize().is_ok_and(|folder| !real_output.starts_with(folder));
    for source in
        sources.iter().filter(|source| source.chosen_language().is_ok_and(|each| each != Language::Rust))
    {
        let own = source.path.parent().filter(|_| source.text.is_none());
        watched.extend(source.folders.iter().map(PathBuf::as_path).chain(own).filter(is_apart));
    }
    let paths = watched.iter().filter(|path| !path.starts_with(output));
    // A path that a line cannot hold turns into one that does not exist, for which cargo always runs the script.
    let paths = paths.map(|path| {
        format!("cargo::rerun-if-changed={}\n", path.to_string_lossy().replace(['\n', '\r'], "?"))
    });
    let variables = OUR_VARIABLES.split(' ').chain(CLANG_VARIABLES);
    paths.chain(variables.map(|name| format!("cargo::rerun-if-env-changed={name}\n"))).collect()
}

fn for_cargo(level: &str, text: &str) -> String {
    text.lines().map(|line| format!("cargo::{level}={line}\n")).collect()
}

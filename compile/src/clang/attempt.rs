//! One compilation, and the key under which the cache keeps it.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use super::job::{Job, SHOWN_FOLDER};
use super::{CLANG_VARIABLES, noise, scan};
use crate::cache::{Cache, Key, KeyBuilder};
use crate::compiler::setting;
use crate::process::Runner;
use crate::{Code, Error, Result, files};

/// A job with its temporary folder, which a hit in the cache may never need.
pub(super) struct Attempt<'a> {
    job: &'a Job<'a>,
    prelude: String,
    folder: OnceCell<TempDir>,
}

/// All that the code depends on.
#[derive(PartialEq)]
struct Survey {
    /// There is none if the assembler reads files, since nothing lists those.
    key: Option<Key>,
    inputs: Vec<PathBuf>,
}

impl<'a> Attempt<'a> {
    pub fn new(job: &'a Job<'a>, text: &str) -> Result<Self> {
        Ok(Self { job, prelude: job.prelude(text)?, folder: OnceCell::new() })
    }

    fn folder(&self) -> Result<&Path> {
        if let Some(folder) = self.folder.get() {
            return Ok(folder.path());
        }
        let made = tempfile::Builder::new().prefix("aqlrt-").tempdir();
        let made = made.map_err(Error::io("make a folder in", &env::temp_dir()))?;
        self.job.write_files(made.path(), &self.prelude)?;
        Ok(self.folder.get_or_init(|| made).path())
    }

    pub fn run(&self, cache: Option<&Cache>, runner: &mut Runner<'_>) -> Result<Code> {
        let survey = self.survey(runner)?;
        let entry = cache.zip(survey.key);
        if let Some((bytes, warnings)) = entry.and_then(|(cache, key)| cache.find(key)) {
            return Ok(Code { bytes, warnings, is_cached: true, inputs: survey.inputs });
        }
        let code = self.compile(runner)?;
        // A file that was saved meanwhile would leave this code under the key of its old contents.
        if let Some((cache, key)) = entry
            && self.survey(runner).is_ok_and(|again| again == survey)
        {
            cache.store(key, &code, &code.warnings);
        }
        Ok(Code { inputs: survey.inputs, ..code })
    }

    /// The diagnostics of a source that does not compile. Here the cache keeps either answer, and no code.
    pub fn problem(&self, cache: Option<&Cache>, runner: &mut Runner<'_>) -> Result<Option<String>> {
        let entry = match self.survey(runner) {
            Err(Error::Source(problem)) => return Ok(Some(problem)),
            survey => cache.zip(survey?.key.map(|key| key.derive("problem"))),
        };
        if let Some((has_failed, problem)) = entry.and_then(|(cache, key)| cache.find(key)) {
            return Ok((has_failed == [1]).then_some(problem));
        }
        let problem = match self.compile(runner) {
            Err(Error::Source(problem)) => Some(problem),
            // A crash need not happen again, so it is not kept.
            Err(Error::ToolFailed(problem)) => return Ok(Some(problem)),
            outcome => outcome.map(|_| None)?,
        };
        if let Some((cache, key)) = entry {
            cache.store(key, &[problem.is_some().into()], problem.as_deref().unwrap_or_default());
        }
        Ok(problem)
    }

    fn compile(&self, runner: &mut Runner<'_>) -> Result<Code> {
        let folder = self.folder()?;
        let (object, output) = (folder.join("code.o"), folder.join("code.hsaco"));
        let mut warnings = self.tool(self.job.clang(folder).arg("-c").arg("-o").arg(&object), runner)?.1;
        warnings += &self.tool(&mut self.job.linker(&object, &output), runner)?.1;
        Code::read(&output, warnings)
    }

    /// A tool's output and its diagnostics.
    fn tool(&self, command: &mut Command, runner: &mut Runner<'_>) -> Result<(Vec<u8>, String)> {
        let finished = runner.run(command)?;
        let diagnostics = finished.stderr.replace(&*self.folder()?.to_string_lossy(), SHOWN_FOLDER);
        let diagnostics = noise::remove(&diagnostics, self.job.language);
        match finished.has_succeeded {
            true => Ok((finished.stdout, diagnostics)),
            // Clang catches its own crashes.
            false if finished.stderr.contains("\nStack dump:\n") => Err(Error::ToolFailed(diagnostics)),
            // A full disk says nothing of the source.
            false if finished.stderr.contains("No space left on device") => {
                Err(Error::ToolFailed(diagnostics))
            }
            false => Err(Error::Source(diagnostics)),
        }
    }

    fn survey(&self, runner: &mut Runner<'_>) -> Result<Survey> {
        let Job { source, toolchain, rocm, language, .. } = self.job;
        let contents = source.contents()?;
        let mut key = KeyBuilder::default();
        key.add(&toolchain.identity)
            .add(&self.prelude)
            .add(&contents)
            .add(source.path.as_os_str().as_bytes());
        let shown = Path::new(SHOWN_FOLDER);
        for word in self.job.clang(shown).get_args().chain(self.job.linker(shown, shown).get_args()) {
            key.add(word.as_bytes());
        }
        for (path, contents) in self.job.headers() {
            key.add(path).add(contents);
        }
        let variables = CLANG_VARIABLES.map(setting);
        key.add(format!("{variables:?}"));

        let mut inputs = vec![toolchain.clang.clone(), toolchain.linker.clone()];
        inputs.extend(source.text.is_none().then(|| source.path.clone()));
        if let Some(libraries) = &rocm.libraries {
            let mut listed: Vec<_> =
                fs::read_dir(libraries).into_iter().flatten().flatten().map(|file| file.path()).collect();
            listed.sort();
            listed.iter().for_each(|library| _ = key.add(files::stamp(library)));
            inputs.push(libraries.clone());
        }

        let is_plain =
            source.flags.is_empty() && source.folders.is_empty() && variables.iter().all(Option::is_none);
        let defines = source.defines.iter().map(|(_, value)| value.as_str());
        let text = String::from_utf8_lossy(&contents);
        if is_plain
            && rocm.headers.is_none()
            && defines.chain([&*text]).all(|text| scan::is_self_contained(text, *language))
        {
            return Ok(Survey { key: Some(key.finish()), inputs });
        }
        let is_complete = self.preprocess(&mut key, &mut inputs, runner)?;
        Ok(Survey { key: is_complete.then(|| key.finish()), inputs })
    }

    /// Has clang search for the headers, as it would to compile, so that one which newly hides another is noticed.
    /// It says whether the key now covers all that the code depends on.
    fn preprocess(
        &self,
        key: &mut KeyBuilder,
        inputs: &mut Vec<PathBuf>,
        runner: &mut Runner<'_>,
    ) -> Result<bool> {
        let folder = self.folder()?;
        let listing = folder.join("code.d");
        let mut clang = self.job.clang(folder);
        // The driver's own -MD does nothing for HIP's device side.
        for word in ["-sys-header-deps", "-MT", "code", "-dependency-file"]
            .map(OsStr::new)
            .into_iter()
            .chain([listing.as_os_str()])
        {
            clang.arg("-Xclang").arg(word);
        }
        let (text, _) = self.tool(clang.args(["-E", "-P", "-o", "-"]), runner)?;
        key.add(&text);
        let text = String::from_utf8_lossy(&text);
        let mut is_complete = !text.contains(".incbin") && !text.contains(".include");

        let listed = files::prerequisites(&fs::read(&listing).map_err(Error::io("read", &listing))?);
        let headers = listed.into_iter().filter(|path| !path.starts_with(folder));
        // A flag may name a file, such as bitcode or an object to link.
        let words =
            self.job.source.flags.iter().flat_map(|flag| flag.as_bytes().split(|byte| b"=,@".contains(byte)));
        let named = words.map(|word| PathBuf::from(OsStr::from_bytes(word))).filter(|path| path.is_file());
        for path in headers.chain(named) {
            // The preprocessed text lacks the lines and columns that debug information has.
            match fs::read(&path) {
                Ok(contents) => _ = key.add(path.as_os_str().as_bytes()).add(contents),
                Err(_) => is_complete = false,
            }
            inputs.push(path);
        }
        Ok(is_complete)
    }
}

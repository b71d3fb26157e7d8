//! The files and command lines of one compilation.

use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use aqlrt_loader::{Features, Target};

use super::rocm::Rocm;
use super::toolchain::Toolchain;
use super::{headers, scan};
use crate::{Error, Language, Result, Source, files};

/// What debug information and diagnostics call the temporary folder. The loader knows that lines under its
/// `include` are not the user's.
pub(super) const SHOWN_FOLDER: &str = "/aqlrt-compile";

pub(super) struct Job<'a> {
    pub source: &'a Source,
    pub language: Language,
    pub target: Target,
    pub lanes: u32,
    pub toolchain: &'a Toolchain,
    pub rocm: Rocm,
}

fn joined(first: &str, path: &Path, last: &str) -> OsString {
    [first.as_ref(), path.as_os_str(), last.as_ref()].join(OsStr::new(""))
}

impl Job<'_> {
    /// The headers to write, by their paths under `include`.
    pub fn headers(&self) -> impl Iterator<Item = &'static (&'static str, &'static str)> {
        let public = if self.rocm.headers.is_some() { &[] } else { headers::public(self.language) };
        headers::private().iter().chain(public)
    }

    /// What is included before the source.
    ///
    /// The user's macros follow the header, since one called `N` or `T` would break it. Only those that are meant
    /// for it come first.
    pub fn prelude(&self, text: &str) -> Result<String> {
        let (mut before, mut after) = (String::new(), String::new());
        for (name, value) in &self.source.defines {
            check_define(name, value)?;
            let is_for_header = name.starts_with("__") || name.starts_with("HIP_") || name == "NDEBUG";
            let bare = name.split('(').next().unwrap_or_default();
            _ = writeln!(
                if is_for_header { &mut before } else { &mut after },
                "#undef {bare}\n#define {name} {value}"
            );
        }
        let header = match (self.language, &self.rocm.headers) {
            // HIP 6 needs a macro that clang 22 no longer defines. A source may set others before it includes HIP.
            (Language::Hip, Some(_)) => format!(
                "#ifndef __AMDGCN_WAVEFRONT_SIZE\n#define __AMDGCN_WAVEFRONT_SIZE {}\n#endif\n\
                 #define HIP_ENABLE_WARP_SYNC_BUILTINS\n{}",
                self.lanes,
                match text.contains("hip/hip_runtime.h") && after.is_empty() {
                    true => "",
                    false => "#include <hip/hip_runtime.h>\n",
                }
            ),
            (Language::Hip, None) => "#include <aqlrt/hip.h>\n".into(),
            (Language::Cuda, _) => "#define __AQLRT_CUDA\n#include <aqlrt/hip.h>\n".into(),
            (Language::OpenCl, _) if self.rocm.has_all_built_ins => {
                "#include <aqlrt/printf_buffer.h>\n".into()
            }
            (Language::OpenCl, _) => {
                let may_round = !self.source.flags.is_empty()
                    || scan::may_name_a_rounding(text)
                    || scan::may_name_a_rounding(&after);
                let switch = if may_round { "#define __AQLRT_MAY_ROUND\n" } else { "" };
                format!("{switch}#include <aqlrt/opencl.h>\n#include <aqlrt/printf_buffer.h>\n")
            }
            _ => String::new(),
        };
        Ok(format!("#pragma clang system_header\n{before}{header}{after}"))
    }

    /// Fills the temporary folder.
    pub fn write_files(&self, folder: &Path, prelude: &str) -> Result<()> {
        for (path, contents) in self.headers().chain(&[("defines.h", "")]) {
            let contents = if *path == "defines.h" { prelude } else { contents };
            files::write(&folder.join("include").join(path), contents)?;
        }
        let Some(text) = &self.source.text else { return Ok(()) };
        let name: String =
            self.source.path.as_os_str().as_bytes().iter().map(|byte| format!("\\{byte:03o}")).collect();
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        files::write(&self.input(folder), [format!("#line 1 \"{name}\"\n").as_bytes(), text].concat())
    }

    fn input(&self, folder: &Path) -> PathBuf {
        let path = &self.source.path;
        match (&self.source.text, path.as_os_str().as_bytes()) {
            (Some(_), _) => folder.join("source").with_extension(self.language.extension()),
            // Clang would take these for an option and a file of options.
            (None, [b'-' | b'@', ..]) => Path::new(".").join(path),
            (None, _) => path.clone(),
        }
    }

    /// Clang with all but what it is to make.
    pub fn clang(&self, folder: &Path) -> Command {
        let mut clang = Command::new(&self.toolchain.clang);
        clang.args(["--no-default-config", "-fno-crash-diagnostics", "-fno-color-diagnostics"]);
        clang.args(["-O3", "-Wno-unused-command-line-argument"]).env("TMPDIR", folder);
        self.add_language(&mut clang);

        let processor = self.target.processor();
        clang.arg(format!("-mcode-object-version={}", if processor.is_generic() { 6 } else { 5 }));
        clang.args((self.lanes == 64 && processor.has(Features::WAVE32)).then_some("-mwavefrontsize64"));
        clang.arg(format!("-D__AQLRT_WAVE_SIZE={}", self.lanes));
        match &self.rocm.libraries {
            Some(libraries) => {
                clang.arg(joined("--rocm-device-lib-path=", libraries, "")).arg("-D__AQLRT_DEVICE_LIBRARIES")
            }
            None => clang.arg("-nogpulib"),
        };
        // Otherwise a struct that is only pointed to has no layout.
        clang.args(["-g", "-fstandalone-debug"].iter().filter(|_| self.source.has_debug_info));
        clang.arg(joined("-ffile-prefix-map=", folder, &format!("={SHOWN_FOLDER}")));
        clang.arg("-fdebug-compilation-dir=.");

        // A second HIP in the user's folders would clash with ours, while a <math.h> of their own should win.
        let search = if self.language == Language::C { "-isystem" } else { "-I" };
        clang.arg(search).arg(folder.join("include")).arg("-include").arg(folder.join("include/defines.h"));
        clang.args(self.source.folders.iter().map(|folder| joined("-I", &Path::new(".").join(folder), "")));
        clang.args(self.source.flags.iter().filter(|flag| linker_words(flag).is_none()));
        clang.arg(self.input(folder));
        clang
    }

    fn add_language(&self, clang: &mut Command) {
        if let Language::Hip | Language::Cuda = self.language {
            clang.args(["-x", "hip", "-std=c++17", "--cuda-device-only", "--no-gpu-bundle-output"]);
            clang
                .args(["-fhip-emit-relocatable", "-fuse-cuid=none"])
                .arg(format!("--offload-arch={}", self.target));
            match &self.rocm.headers {
                Some((root, version)) => {
                    clang.arg(joined("--hip-path=", root, "")).arg(format!("--hip-version={version}"))
                }
                None => clang.arg("-nogpuinc"),
            };
            return;
        }
        clang.args(["-target", "amdgcn-amd-amdhsa"]).arg(format!("-mcpu={}", self.target));
        clang.args::<&[&str], _>(match self.language {
            Language::OpenCl => &[
                "-x",
                "cl",
                "-cl-std=CL2.0",
                "-cl-kernel-arg-info",
                "-cl-fp32-correctly-rounded-divide-sqrt",
            ],
            // LLVM lowers printf only while it is a built-in, which -ffreestanding would end.
            Language::C => &[
                "-x",
                "c",
                "-nostdlibinc",
                "-fvisibility=hidden",
                "-fno-math-errno",
                "-fconvergent-functions",
            ],
            _ => &["-x", "assembler-with-cpp"],
        });
    }

    pub fn linker(&self, object: &Path, output: &Path) -> Command {
        let mut linker = Command::new(&self.toolchain.linker);
        linker.args(["-shared", "-z", "defs"]).arg(object).arg("-o").arg(output);
        linker.args(self.source.flags.iter().filter_map(|flag| linker_words(flag)).flatten());
        linker
    }
}

fn linker_words(flag: &OsStr) -> Option<impl Iterator<Item = &OsStr>> {
    Some(flag.as_bytes().strip_prefix(b"-Wl,")?.split(|&byte| byte == b',').map(OsStr::from_bytes))
}

/// A define is one line, and must not be able to become more.
fn check_define(name: &str, value: &str) -> Result<()> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let (bare, parameters) =
        name.strip_suffix(')').and_then(|name| name.split_once('(')).unwrap_or((name, ""));
    let is_name = bare.starts_with(|c: char| !c.is_numeric()) && bare.chars().all(is_word);
    if !is_name || !parameters.chars().all(|c| is_word(c) || ", .".contains(c)) {
        return Err(Error::Invalid(format!("{name:?} cannot be the name of a macro")));
    }
    if value.contains(['\n', '\r', '\0']) || value.trim_end().ends_with('\\') || leaves_comment_open(value) {
        return Err(Error::Invalid(format!(
            "the value of {name} continues past the end of its line; write it on one line"
        )));
    }
    Ok(())
}

fn leaves_comment_open(value: &str) -> bool {
    let (mut rest, mut quote) = (value.as_bytes(), None);
    loop {
        (rest, quote) = match (rest, quote) {
            ([] | [_], _) | ([b'/', b'/', ..], None) => return false,
            ([b'/', b'*', inside @ ..], None) => match inside.windows(2).position(|pair| pair == b"*/") {
                Some(end) => (&inside[end + 2..], None),
                None => return true,
            },
            ([b'\\', _, after @ ..], Some(_)) => (after, quote),
            ([mark @ (b'"' | b'\''), after @ ..], None) => (after, Some(*mark)),
            ([byte, after @ ..], _) => (after, quote.filter(|mark| mark != byte)),
        };
    }
}

//! Compiles the C family and assembly, through the cache.

mod attempt;
mod headers;
mod job;
mod noise;
pub(crate) mod rocm;
mod scan;
pub(crate) mod toolchain;

use std::path::Path;

use aqlrt_loader::Target;

use self::attempt::Attempt;
use self::job::Job;
use self::rocm::Rocm;
use self::toolchain::Toolchain;
use crate::cache::Cache;
use crate::compiler::setting;
use crate::process::Runner;
use crate::{Code, Compiler, Error, Language, Result, Source};

/// The variables by which clang, or Nix's wrapper of it, can be made to give other code.
pub(crate) const CLANG_VARIABLES: [&str; 7] = [
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "CCC_OVERRIDE_OPTIONS",
    "COMPILER_PATH",
    "SOURCE_DATE_EPOCH",
    "NIX_CFLAGS_COMPILE",
];

const GET_LIBRARIES: &str = "note: more built-in functions, and `malloc`, come with AMD's device libraries: install \
    ROCm, or run `conda install -c conda-forge rocm-device-libs`. HIP_DEVICE_LIB_PATH names their `amdgcn/bitcode` folder.\n";

pub(crate) fn compile(
    compiler: &Compiler,
    source: &Source,
    language: Language,
    target: Target,
    runner: &mut Runner<'_>,
) -> Result<Code> {
    let text = String::from_utf8_lossy(&source.contents()?).into_owned();
    let language = if language == Language::Hip && scan::is_cuda(&text) { Language::Cuda } else { language };
    if language != Language::Assembly && source.flags.iter().any(|flag| flag == "-mcode-object-version=4") {
        return Err(Error::Invalid(
            "the headers need code object version 5 or 6; leave that flag out".into(),
        ));
    }
    // The assembler insists on the very target that the source states, while a GPU's has xnack and sramecc settled.
    let target = source.stated_target().filter(|stated| stated.runs_on(target)).unwrap_or(target);
    let (lanes, cache) = (source.lanes_on(target)?, compiler.cache()?);
    let toolchain = Toolchain::find(compiler, toolchain::oldest_for(target.processor()), runner)?;
    let mut job = Job { source, language, target, lanes, toolchain: &toolchain, rocm: Rocm::default() };

    let mut passed_over = String::new();
    if compiler.uses_rocm && matches!(language, Language::Hip | Language::Cuda | Language::OpenCl) {
        // HIP's headers take seconds to read, so a source that asks for no header gets ours.
        let wants_headers = language == Language::Hip && scan::has_includes(&text);
        job.rocm = usable_rocm(&job, wants_headers, cache.as_ref(), runner, &mut passed_over)?;
    }
    match Attempt::new(&job, &text)?.run(cache.as_ref(), runner) {
        Err(Error::Source(diagnostics)) => {
            let lacks_libraries = job.rocm.libraries.is_none()
                && !matches!(language, Language::C | Language::Assembly)
                && diagnostics.lines().any(|line| line.contains("undefined") && line.contains("symbol: "));
            let advice = if lacks_libraries { GET_LIBRARIES } else { "" };
            Err(Error::Source(format!("{diagnostics}{passed_over}{advice}").trim_end().to_owned()))
        }
        // What the user has pointed to is not dropped in silence.
        Ok(code)
            if ["ROCM_PATH", "HIP_PATH", "HIP_DEVICE_LIB_PATH"]
                .into_iter()
                .any(|name| setting(name).is_some()) =>
        {
            Ok(Code { warnings: code.warnings + &passed_over, ..code })
        }
        outcome => outcome,
    }
}

/// As much of the installed ROCm as compiles a small kernel. Its bitcode and headers work only with some versions
/// of clang and for some GPUs, and nothing in them says which.
fn usable_rocm(
    job: &Job<'_>,
    wants_headers: bool,
    cache: Option<&Cache>,
    runner: &mut Runner<'_>,
    passed_over: &mut String,
) -> Result<Rocm> {
    let Some(libraries) = rocm::libraries(Some(job.toolchain)) else { return Ok(Rocm::default()) };
    let (headers, has_all_built_ins) =
        (wants_headers.then(rocm::headers).flatten(), job.language == Language::OpenCl);
    let text = match job.language {
        // Clang has changed how it mangles a generic pointer, and older libraries lack the new names.
        Language::OpenCl => {
            "kernel void probe(global float *x) { x[get_global_id(0)] = sincos(*x, (float *)x); }"
        }
        _ => "__global__ void probe(float *x) { x[threadIdx.x] = sinf(*x); }",
    };
    let source = Source::text(job.language, text);
    let mut probe = Job {
        source: &source,
        rocm: Rocm { libraries: Some(libraries.clone()), headers, has_all_built_ins },
        ..*job
    };
    while let Some(problem) = Attempt::new(&probe, text)?.problem(cache, runner)? {
        let reason = problem.lines().find(|line| line.contains("error")).unwrap_or_default();
        let mut pass_over = |what: &str, path: &Path| {
            *passed_over +=
                &format!("note: ROCm's {what} in {path:?} are not used, since this clang says: {reason}\n");
        };
        if let Some((root, _)) = probe.rocm.headers.take() {
            pass_over("headers", &root);
        } else if !std::mem::take(&mut probe.rocm.has_all_built_ins) {
            pass_over("device libraries", &libraries);
            return Ok(Rocm::default());
        }
    }
    Ok(probe.rocm)
}

//! Finds the parts of ROCm, where AMD's packages, distributions and conda put them.

use std::path::{Path, PathBuf};

use super::toolchain::Toolchain;
use crate::compiler::setting;
use crate::files::find_program;

/// The parts that a compilation uses. The headers need the libraries.
#[derive(Clone, Default)]
pub(crate) struct Rocm {
    /// The folder of the device libraries' bitcode.
    pub libraries: Option<PathBuf>,
    /// The folder that has `include/hip`, and HIP's version.
    pub headers: Option<(PathBuf, String)>,
    /// Whether the libraries give all of OpenCL C's built-in functions, so that our header is not needed.
    pub has_all_built_ins: bool,
}

fn roots() -> Vec<PathBuf> {
    let usual = || setting("CONDA_PREFIX").into_iter().chain(["/opt/rocm".into(), "/usr".into()]).collect();
    setting("ROCM_PATH").map_or_else(usual, |root| vec![root])
}

pub(super) fn clang() -> Option<PathBuf> {
    let of = |root: &PathBuf| {
        find_program(root.join("lib/llvm/bin/clang")).or(find_program(root.join("llvm/bin/clang")))
    };
    roots().iter().find_map(of)
}

pub(crate) fn libraries(toolchain: Option<&Toolchain>) -> Option<PathBuf> {
    let resources = toolchain.map(|tools| tools.home.join(format!("../lib/clang/{}", tools.major)));
    let within = |root: PathBuf| {
        ["", "lib", "lib64", "lib/x86_64-linux-gnu"].map(|folder| root.join(folder).join("amdgcn/bitcode"))
    };
    // Those in clang's own folder were built for it, so only the user's word comes before them.
    let mut usual = setting("ROCM_PATH").into_iter().chain(resources).chain(roots()).flat_map(within);
    setting("HIP_DEVICE_LIB_PATH").or_else(|| usual.find(|folder| folder.join("ockl.bc").is_file()))
}

pub(super) fn headers() -> Option<(PathBuf, String)> {
    setting("HIP_PATH")
        .into_iter()
        .chain(roots())
        .find_map(|root| hip_version(&root).map(|version| (root, version)))
}

fn hip_version(root: &Path) -> Option<String> {
    let header = std::fs::read_to_string(root.join("include/hip/hip_version.h")).ok()?;
    let number = |name| header.split_once(name)?.1.split_whitespace().next()?.parse::<u32>().ok();
    Some(format!("{}.{}.0", number("#define HIP_VERSION_MAJOR")?, number("#define HIP_VERSION_MINOR")?))
}

//! What does not depend on a real compiler. `scripts/interop compiling build_script` runs real ones.

mod bindings;
mod cache;
mod errors;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use aqlrt_compile::{Code, Compiler, Result, Source, Target};
use tempfile::TempDir;

const KERNELS: &[u8] = include_bytes!("../../../loader/tests/kernels/types_debug.hsaco");

/// A folder with a fake clang and lld, and a cache. Its name has all that a shell or Make would trip over.
struct Bench(TempDir);

impl Bench {
    fn new() -> Self {
        Self::with_clang(22)
    }

    fn with_clang(major: u32) -> Self {
        let bench = Self(tempfile::Builder::new().prefix("a b#$'c").tempdir().unwrap());
        for name in ["clang", "ld.lld"] {
            symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fake/tool"), bench.path(name)).unwrap();
        }
        bench.write("version", major.to_string());
        bench.write("code", KERNELS);
        bench.write("header.h", "");
        bench.write("calls", "");
        bench
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn compiler(&self) -> Compiler {
        Compiler::new()
            .clang(self.path("clang"))
            .without_rocm()
            .cache_folder(self.path("cache"))
            .cache_size(1 << 30)
    }

    fn compile(&self, source: &Source) -> Result<Code> {
        self.compiler().compile(source, target("gfx1032"))
    }

    /// The words of all compilations so far.
    fn words(&self) -> Vec<String> {
        fs::read_to_string(self.path("calls")).unwrap().lines().map(str::to_owned).collect()
    }
}

fn target(id: &str) -> Target {
    id.parse().unwrap()
}

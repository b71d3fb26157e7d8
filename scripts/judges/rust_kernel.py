"""The checked-in code of the example kernel in Rust is what its source compiles to."""

import shutil
import tempfile
from pathlib import Path

from . import context as tools
from .context import ROOT, Context, expect
from .kernels import PORTABLE, bundle

CRATE = ROOT / "examples/kernels/collatz"
BUNDLE = CRATE.with_suffix(".bundle")


def rust_source() -> dict[str, str]:
    """The environment in which cargo finds the source of `core` without rustup's component."""
    version = tools.run("rustc", "--version").stdout.split()[1]
    library = tools.conda(f"rust-src-{version}", f"rust-src={version}", dependencies=False)
    return {"__CARGO_TESTS_ONLY_SRC_ROOT": str(library / "lib/rustlib/src/rust/library")}


def compile_crate(crate: Path, name: str, target: str) -> Path:
    """Builds a `cdylib` for a GPU, with `core` from source, which takes half a minute the first time."""
    output = tools.CACHE / f"rust-kernel-{target}"
    env = {
        **rust_source(),
        "CARGO_TARGET_DIR": str(output),
        "RUSTC_BOOTSTRAP": "1",
        "RUSTFLAGS": f"-Ctarget-cpu={target}",
    }
    build = ["cargo", "build", "--release", "-Zbuild-std=core", "--target=amdgcn-amd-amdhsa"]
    tools.run(*build, cwd=crate, env=env, timeout=1800)
    return output / f"amdgcn-amd-amdhsa/release/{name}.elf"


def compile_example(target: str, work: Path) -> Path:
    """Builds a copy, which keeps cargo's lock file out of the source tree."""
    return compile_crate(Path(shutil.copytree(CRATE, work / target)), CRATE.name, target)


def rebuild() -> None:
    with tempfile.TemporaryDirectory() as work:
        bundle({target: compile_example(target, Path(work)) for target in PORTABLE}, False, BUNDLE)


def run(context: Context) -> None:
    for target in PORTABLE if context.long else ["gfx11-generic"]:
        code = compile_example(target, context.work).read_bytes()
        expect(
            code in BUNDLE.read_bytes(),
            f"{BUNDLE} is out of date for {target}; run scripts/build-rust-kernel",
        )

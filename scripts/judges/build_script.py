"""A crate builds its kernels from build.rs, launches them through the bindings, and follows changes to them."""

import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from . import context as tools
from .compiling import SOURCES
from .context import ROOT, Argument, Context, expect
from .rust_kernel import rust_source


def outside_folder(context: Context) -> Path:
    """Where crates outside the workspace are built, so that they share one build of the runtime."""
    return context.built.with_name("outside")


def cargo(
    context: Context, crate: Path, *arguments: str, env: Mapping[str, str] | None = None, check: bool = True
) -> subprocess.CompletedProcess[str]:
    usual = {"CARGO_TARGET_DIR": str(outside_folder(context)), "CARGO_PROFILE_DEV_DEBUG": "false"}
    usual |= {"CARGO_INCREMENTAL": "0", "AQLRT_CLANG": str(tools.llvm() / "clang")}
    return tools.run("cargo", *arguments, cwd=crate, env={**usual, **(env or {})}, check=check, timeout=3600)


def copy_application(context: Context) -> Path:
    crate = Path(
        shutil.copytree(SOURCES / "application", context.work / "application", copy_function=shutil.copy)
    )
    edit(crate / "Cargo.toml", '"ROOT/', f'"{ROOT}/')
    # With the same versions of other crates as the showcase, it shares their builds.
    shutil.copy(ROOT / "showcase/Cargo.lock", crate)
    return crate


def edit(file: Path, old: str, new: str) -> None:
    expect(old in file.read_text(), f"{file} lacks {old}")
    file.write_text(file.read_text().replace(old, new))


def output_on(context: Context, target: str, program: str) -> str:
    command: list[Argument] = [context.aqlrt, "check", "--emulate", target, "--hsa", "system", "--"]
    return tools.run(*command, outside_folder(context) / "debug" / program).stdout


def check_bindings(context: Context, crate: Path) -> None:
    def expect_results(factor: int, *targets: str) -> None:
        for target in targets:
            triple = [1, 2, 3] if target == "gfx1100" else [0, 0, 0]
            wanted = f"[{5.0 * factor + 1}, 21113.5, 2.0] [8, 7, 1]\n[-3] [{triple}]\n"
            printed = output_on(context, target, "application")
            expect(printed == wanted, f"on {target} it prints {printed}, not {wanted}")

    cargo(context, crate, "build")
    expect_results(2, *context.targets, "gfx900", "gfx908", "gfx950", "gfx1010")
    expect("Compiling" not in cargo(context, crate, "build").stderr, "it is built again with no change")

    few = {"AQLRT_TARGETS": "gfx1100,gfx90a"}
    cargo(context, crate, "build", env=few)
    for file, factor in (("headers/factor.h", 3), ("kernels/factor.h", 4)):
        (crate / file).write_text(f"#define FACTOR {factor}\n")
        cargo(context, crate, "build", env=few)
        expect_results(factor, "gfx1100")

    source = crate / "kernels/shapes.hip"
    for old, new, words in (
        ("const float *in", "const int *in", "In<i32>"),
        ("int count", "int count, oops", "shapes.hip:9:"),
    ):
        edit(source, old, new)
        result = cargo(context, crate, "build", env=few, check=False)
        expect(result.returncode != 0 and words in result.stderr, f"with {new}: {result.stderr}")
        edit(source, new, old)


def check_rust(context: Context, crate: Path) -> None:
    env = {**rust_source(), "HIP_DEVICE_LIB_PATH": str(tools.device_libraries()), "AQLRT_TARGETS": "gfx1100"}
    cargo(context, crate, "build", "--example=rust", env=env)
    printed = output_on(context, "gfx1100", "examples/rust")
    sums = [sum(n * n for n in range(length)) for length in (10, 2000)]
    wanted = [
        "item 0 picks 9\n",
        "item 1 picks 9\n",
        "\n7 bytes\n",
        f"{sums}\n",
        "the len is 10 but the index is 10",
        "trapped",
    ]
    expect(all(words in printed for words in wanted), f"the Rust kernel prints {printed}")


def run(context: Context) -> None:
    crate = copy_application(context)
    check_bindings(context, crate)
    check_rust(context, crate)

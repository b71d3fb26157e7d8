"""The checked-in code objects are what their sources compile to."""

import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import context as tools
from .context import ROOT, Context, expect

PORTABLE = (
    *(f"gfx{family}-generic" for family in ("9", "9-4", "10-1", "10-3", "11", "12")),
    "gfx908",
    "gfx90a",
)
DIRECTIVE = "// build:"
DEVICE_LIBRARIES = "--device-libs"


def sources() -> list[Path]:
    listed = tools.run("git", "ls-files", "-coz", "--exclude-standard", "*/kernels/*", cwd=ROOT).stdout
    paths = (ROOT / name for name in listed.split("\0"))
    return [path for path in paths if path.suffix in (".c", ".cl", ".hip", ".s") and path.exists()]


def compile_kernel(source: Path, target: str, flags: list[str], output: Path) -> None:
    """Compiles and links one code object."""
    command: list[str | Path] = [tools.llvm() / "clang", "-O2", "-fno-ident", f"-ffile-prefix-map={ROOT}=."]
    amdgcn = ["-target", "amdgcn-amd-amdhsa", *([] if target == "any" else [f"-mcpu={target}"])]
    match source.suffix:
        case ".c":
            command += [*amdgcn, "-nogpulib", "-ffreestanding", "-fvisibility=hidden"]
        case ".s":
            command += [*amdgcn, "-nogpulib", "-x", "assembler-with-cpp", "-Wno-unused-command-line-argument"]
        case ".hip":
            linked = DEVICE_LIBRARIES in flags
            flags = [flag for flag in flags if flag != DEVICE_LIBRARIES]
            libraries = [f"--rocm-device-lib-path={tools.device_libraries()}" if linked else "-nogpulib"]
            command += ["-x", "hip", f"--offload-arch={target}", "--cuda-device-only", "-fuse-cuid=none"]
            command += ["--no-gpu-bundle-output", "-nogpuinc", *libraries]
        case _:
            # printf links only when the source is bitcode first.
            command += [*amdgcn, f"--rocm-device-lib-path={tools.device_libraries()}"]
            bitcode = output.with_suffix(".bc")
            tools.run(*command, "-cl-std=CL2.0", *flags, "-c", "-emit-llvm", source, "-o", bitcode)
            source = bitcode
    if output_is_bitcode := "-emit-llvm" in flags:
        # Bitcode keeps its source's path as it was given.
        source = source.relative_to(ROOT)
    tools.run(*command, *flags, source, "-o", output, cwd=ROOT if output_is_bitcode else None)


def bundle(objects: dict[str, Path], compress: bool, output: Path) -> None:
    targets = ",".join(f"hipv4-amdgcn-amd-amdhsa--{target}" for target in objects)
    inputs = [f"--input={path}" for path in objects.values()]
    tools.run(
        tools.llvm() / "clang-offload-bundler",
        "--type=o",
        "--bundle-align=8",
        f"--targets=host-x86_64-unknown-linux-gnu,{targets}",
        "--input=/dev/null",
        *inputs,
        *(["--compress", "--compression-level=19"] if compress else []),
        f"--output={output}",
    )


def build(source: Path) -> Iterator[tuple[Path, bytes]]:
    """The file that each `// build:` line of a source asks for, and its contents."""
    for line in source.read_text().splitlines():
        if not line.startswith(DIRECTIVE):
            continue
        name, listed, *flags = shlex.split(line.removeprefix(DIRECTIVE))
        targets = [
            each for word in listed.split(",") for each in (PORTABLE if word == "portable" else [word])
        ]
        compiler_flags = [flag for flag in flags if flag != "--compress"]
        with tempfile.TemporaryDirectory() as work:
            objects = {target: Path(work, f"{index}.hsaco") for index, target in enumerate(targets)}
            for target, path in objects.items():
                compile_kernel(source, target, compiler_flags, path)
            output = objects[targets[0]]
            if name.endswith(".bundle"):
                output = Path(work, "bundle")
                bundle(objects, "--compress" in flags, output)
            yield source.with_name(name), output.read_bytes()


def check(paths: list[Path]) -> None:
    built = [pair for source in paths for pair in build(source)]
    stale = [str(path) for path, contents in built if not path.exists() or path.read_bytes() != contents]
    expect(not stale, f"out of date; run scripts/build-kernels: {', '.join(stale)}")
    print(f"{len(built)} files match their sources")


def run(context: Context) -> None:
    check(sources())

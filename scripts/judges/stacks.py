"""ROCm as Debian's unstable and experimental suites have it, unpacked and not installed.

Their versions cannot be pinned, so the judges that use them run only with --long.
"""

import re
import shlex
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .clients import LIBRARIES, emulated
from .context import PROGRAMS, Argument, Context, Lacking, debian, expect, llvm, run
from .hsa_common import on_our_library

APPLICATIONS = PROGRAMS / "applications"
# The values of `aqlrt exec --hsa`. ROCr is the control: what fails on it too is no fault of our library.
RUNTIMES = {"system": "ROCr", "aqlrt": "our library"}


@dataclass(frozen=True)
class Stack:
    """Folders of packages. The first has the libc that all of them need, and so their dynamic linker."""

    roots: tuple[Path, ...]

    def plus(self, root: Path) -> "Stack":
        return Stack((*self.roots, root))

    def find(self, pattern: str) -> Path:
        return next(path for root in self.roots for path in sorted(root.glob(pattern)))

    def library(self, name: str) -> Path:
        return self.find(f"{LIBRARIES}/lib{name}.so.*")

    @property
    def linker(self) -> Path:
        return self.roots[0] / LIBRARIES / "ld-linux-x86-64.so.2"

    @property
    def search_path(self) -> str:
        folders = [root / LIBRARIES / part for root in self.roots for part in ("", "blas")]
        return ":".join(str(folder) for folder in folders if folder.is_dir())

    @property
    def shell_path(self) -> str:
        """The folder that `aqlrt exec` adds stays first, as it is ahead of an installed ROCm."""
        return '"${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}"' + shlex.quote(self.search_path)

    def command(self, *program: Argument) -> list[Argument]:
        return ["sh", "-c", f'exec "$0" --library-path {self.shell_path} "$@"', self.linker, *program]

    def launcher(self, program: Path) -> Path:
        """A script for a program that names `linker` itself, so that it can start `/proc/self/exe` again."""
        script = program.with_name(f"{program.name}.sh")
        script.write_text(
            f'#!/bin/sh\nLD_LIBRARY_PATH={self.shell_path} exec {shlex.quote(str(program))} "$@"\n'
        )
        script.chmod(0o755)
        return script

    def link_flags(self, *libraries: str) -> list[Argument]:
        # The libraries need their suite's libc, which is there only when the program runs.
        return [*map(self.library, libraries), "-Wl,--allow-shlib-undefined"]

    def build(self, context: Context, source: Path, *libraries: str) -> Path:
        """A C++ program with no kernels of its own."""
        program = context.work / source.stem
        flags = ["-O1", "-Wall", "-Werror", "-D__HIP_PLATFORM_AMD__"]
        flags += [f"-idirafter{root}/usr/include" for root in self.roots]
        run(llvm() / "clang++", *flags, source, *self.link_flags(*libraries), "-o", program)
        return program


def rocm7() -> Stack:
    """HIP with its headers, OpenCL, rocm-smi and ROCr."""
    packages = ["libamdhip64-dev", "rocm-opencl-icd", "rocm-device-libs-22", "rocm-smi", "libroctx64-4"]
    return Stack((debian("experimental", *packages, dependencies=True),))


def hip_flags(stack: Stack) -> list[str]:
    """Clang's flags for the HIP of `rocm7`."""
    bitcode = stack.find("usr/lib/llvm-*/lib/clang/*/amdgcn/bitcode")
    return [f"--hip-path={stack.roots[0]}/usr", "--hip-version=7.2.0", f"--rocm-device-lib-path={bitcode}"]


def chosen(context: Context, supported: Sequence[str]) -> list[str]:
    """All the targets that an application supports, or those of them that --target names."""
    targets = [target for target in supported if target in context.targets or not context.narrowed]
    if not targets:
        raise Lacking(f"it has kernels only for {', '.join(supported)}")
    return targets


def override(target: str) -> dict[str, str]:
    """Libraries have no kernels for gfx1032, whose owners run those of gfx1030."""
    return {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"} if target == "gfx1032" else {}


def expect_both_ranks(output: str, where: str, lengths: int) -> None:
    """Checks that each of two processes printed `ok COUNT` for every length. Their lines may interleave."""
    ranks = Counter(re.findall(r"ok (\d+)\n", output))
    expect(list(ranks.values()) == [2] * lengths, f"on {where}:\n{output[-2000:]}")


def on_runtime(
    context: Context,
    hsa: str,
    machine: str,
    *program: Argument,
    env: Mapping[str, str] | None = None,
    launches: bool = True,
    check: bool = True,
    timeout: float = 900,
) -> subprocess.CompletedProcess[str]:
    """Runs a program on one of `RUNTIMES`."""
    if hsa == "aqlrt":
        return on_our_library(
            context, machine, *program, env=env, launches=launches, check=check, timeout=timeout
        )
    return emulated(context, machine, *program, env=env, check=check, timeout=timeout)

"""CuPy gives NumPy's results on HIP 7.2, on ROCr and on our HSA library."""

import os
import shlex
from pathlib import Path

from . import context as tools
from . import stacks
from .clients import LIBRARIES, expect_scenarios
from .context import Argument, Context, debian, llvm, virtual_environment
from .stacks import APPLICATIONS, RUNTIMES, Stack, on_runtime

SCENARIOS = ["elementwise", "reduction", "scan", "sort", "selection", "raw_kernel"]


def write_roctracer(root: Path) -> None:
    (root / LIBRARIES).mkdir(parents=True)
    (root / "versions").write_text("ROCTRACER_4.0 { roctracer_*; };")
    flags = ["-shared", "-fPIC", f"-Wl,--version-script={root}/versions"]
    library = root / LIBRARIES / "libroctracer64.so.4"
    tools.run(llvm() / "clang", *flags, APPLICATIONS / "roctracer.c", "-o", library)


def write_hipcc(root: Path, stack: Stack) -> None:
    """CuPy asks `hipcc` where the headers are. Debian's needs its suite installed."""
    headers = [f"-idirafter{folder}/usr/include" for folder in stack.roots]
    clang = shlex.join([str(llvm() / "clang++"), *stacks.hip_flags(stack), *headers])
    (root / "bin").mkdir()
    (root / "bin/hipcc").write_text(f'#!/bin/sh\nexec {clang} "$@"\n')
    (root / "bin/hipcc").chmod(0o755)


def install(context: Context) -> tuple[list[Argument], dict[str, str]]:
    """The command for a Python that has CuPy, and its environment."""
    python = virtual_environment("cupy-14.2.0", "cupy-rocm-7-0==14.2.0") / "python"
    packages = ["librocfft0", "librocthrust-dev", "libhipcub-dev", "librocprim-dev"]
    stack, stand_ins = stacks.rocm7().plus(debian("experimental", *packages)), context.work / "rocm"
    write_roctracer(stand_ins)
    write_hipcc(stand_ins, stack)
    env = {
        "PATH": f"{stand_ins}/bin:{os.environ['PATH']}",
        "CUPY_CACHE_DIR": str(context.work / "kernels"),
        "AMD_COMGR_CACHE": "0",
    }
    return stack.plus(stand_ins).command(python), env


def run(context: Context) -> None:
    python, env = install(context)
    command = [*python, APPLICATIONS / "arrays.py"]
    for target in context.targets:
        for hsa, runtime in RUNTIMES.items():
            result = on_runtime(context, hsa, target, *command, env=env | stacks.override(target))
            expect_scenarios(result, f"{runtime}, {target}", SCENARIOS)

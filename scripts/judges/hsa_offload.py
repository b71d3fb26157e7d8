"""LLVM's offloading runs on our HSA library: liboffload 22, and OpenMP through the libomptarget of LLVM 19."""

import re

from . import context as tools
from .clients import LIBRARIES, expect_scenarios, hsa_kernels
from .context import PROGRAMS, Context, apt, debian, device_libraries, expect, llvm
from .hsa_common import on_our_library

# Debian's LLVM 22 has no OpenMP library for the GPU.
LLVM_19 = [
    *("clang-19", "clang-tools-19", "libclang-cpp19", "libclang-common-19-dev", "lld-19", "llvm-19"),
    *("llvm-19-linker-tools", "libllvm19", "libomp-19-dev", "libomp5-19"),
]


def check_liboffload(context: Context) -> None:
    apt("liboffload-22-dev")
    prefix, program = llvm().parent, context.work / "offload"
    machine = ",".join(context.targets)
    listing = on_our_library(context, machine, prefix / "bin/llvm-offload-device-info", launches=False).stdout
    names = re.findall(r"^\s*Name: (gfx\w+)", listing, re.M)
    expect(names == list(context.targets), f"llvm-offload-device-info lists:\n{listing}")

    flags = ["-Wall", "-Werror", f"-I{prefix}/include/offload", f"-L{prefix}/lib", "-lLLVMOffload"]
    tools.run(llvm() / "clang", PROGRAMS / "offload.c", *flags, "-o", program)
    for target in context.targets:
        result = on_our_library(context, f"{target},{target}", program, hsa_kernels(context, target))
        expect_scenarios(result, target, ["liboffload"])


def check_openmp(context: Context, target: str) -> None:
    root = debian("bookworm", *LLVM_19)
    prefix, program = root / "usr/lib/llvm-19", context.work / "openmp"
    env = {"LD_LIBRARY_PATH": f"{prefix}/lib:{root / LIBRARIES}", "OMP_TARGET_OFFLOAD": "mandatory"}
    flags = ["-O2", "-fopenmp", f"--offload-arch={target}", f"--rocm-device-lib-path={device_libraries()}"]
    tools.run(prefix / "bin/clang", *flags, PROGRAMS / "openmp.c", "-o", program, env=env)
    expect_scenarios(on_our_library(context, f"{target},{target}", program, env=env), target, ["openmp"])


def run(context: Context) -> None:
    check_liboffload(context)
    # LLVM 19 has no OpenMP library for gfx1201.
    for target in context.targets:
        if target != "gfx1201":
            check_openmp(context, target)

"""Debian's ROCm OpenCL and piglit, unpacked and not installed."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from .clients import LIBRARIES
from .context import Argument, Context, debian, rocm


def piglit() -> Path:
    return debian("bookworm", "piglit") / LIBRARIES / "piglit"


@dataclass(frozen=True)
class OpenCl:
    """How to start a program on it. It needs its suite's libc, and so that suite's dynamic linker."""

    linker: list[Argument]
    env: dict[str, str]
    reference: list[Argument]
    """The linker's options that choose the ROCr to compare with."""

    def command(self, hsa: str, *program: Argument) -> list[Argument]:
        return [*self.linker, *(self.reference if hsa == "system" else []), *program]


def install(context: Context, suite: str = "trixie") -> OpenCl:
    root = debian(suite, "rocm-opencl-icd", dependencies=True)
    folders = [root / LIBRARIES, debian("trixie", "ocl-icd-libopencl1") / LIBRARIES, piglit() / "lib"]
    linker: list[Argument] = [root / LIBRARIES / "ld-linux-x86-64.so.2"]
    linker += ["--library-path", ":".join(map(str, folders))]
    env = {"OCL_ICD_VENDORS": str(root / "etc/OpenCL/vendors")}
    if suite == "sid":
        # It is given the ROCr whose version can be pinned. Its compiler takes no overlay.
        return OpenCl(
            linker, env | {"AMD_COMGR_CACHE": "0"}, ["--preload", rocm() / "lib/libhsa-runtime64.so.1"]
        )

    # The compiler's precompiled header names a file by the path at which Debian would install it.
    headers = debian(suite, "libclang-common-17-dev") / "usr/lib/llvm-17"
    remap = {"type": "directory-remap", "name": "/usr/lib/llvm-17", "external-contents": str(headers)}
    overlay = context.work / "overlay.json"
    overlay.write_text(json.dumps({"version": 0, "roots": [remap]}))
    return OpenCl(linker, env | {"AMD_OCL_BUILD_OPTIONS_APPEND": f"-Wf,-ivfsoverlay{overlay}"}, [])


def cases(output: str) -> list[tuple[str, str, str]]:
    """The name, outcome and log of each case in what a piglit program printed."""
    pieces = re.split(r'PIGLIT: {"subtest": {"(.*)" : "(\w+)"}}', output)
    return list(zip(pieces[1::3], pieces[2::3], pieces[::3], strict=False))


def result(output: str) -> str:
    """The outcome of a whole piglit program: `pass`, `fail`, `skip`, `warn`, or `crash` if it gave none."""
    found = re.search(r'PIGLIT: {"result": "(\w+)"', output)
    return found[1] if found else "crash"

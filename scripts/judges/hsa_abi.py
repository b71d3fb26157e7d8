"""Our HSA library has ROCr's exports and the headers' constants and layouts, and nothing is left untested."""

import re
from collections.abc import Iterator
from pathlib import Path

from . import context as tools
from .abi import c_number, facts
from .context import PROGRAMS, ROOT, Context, expect, llvm, rocm
from .hsa_common import build_program

ADDED_IN_6_4 = {"hsa_amd_signal_wait_all", "hsa_ext_sampler_create_v2"}
C_RUNTIME = {"libc.so.6", "libm.so.6", "libgcc_s.so.1", "ld-linux-x86-64.so.2"}
HEADERS = ("stddef.h", "hsa/hsa_ext_amd.h", "hsa/hsa_ven_amd_loader.h")


def symbols(file: Path, which: str) -> set[str]:
    return set(
        tools.run(llvm() / "llvm-nm", "--dynamic", which, "--format=just-symbols", file).stdout.split()
    )


def unversioned(names: set[str]) -> set[str]:
    return {name.split("@")[0] for name in names}


def check_exports(library: Path) -> set[str]:
    theirs = symbols(rocm() / "lib/libhsa-runtime64.so.1", "--defined-only") - {"ROCR_1@@ROCR_1"}
    expect(len(theirs) == 255, f"ROCr has {len(theirs)} exports")
    wanted, ours = theirs | {f"{name}@@ROCR_1" for name in ADDED_IN_6_4}, symbols(library, "--defined-only")
    expect(ours == wanted, f"missing: {sorted(wanted - ours)}; extra: {sorted(ours - wanted)}")
    dynamic = tools.run(llvm() / "llvm-readelf", "--dynamic", library).stdout
    expect("soname: [libhsa-runtime64.so.1]" in dynamic, f"the soname is wrong:\n{dynamic}")
    needed = set(re.findall(r"Shared library: \[(.*)\]", dynamic))
    expect(needed <= C_RUNTIME, f"the library needs {sorted(needed - C_RUNTIME)}")
    print(f"{len(ours)} exports under ROCR_1")
    return unversioned(ours)


def claims(source: str) -> Iterator[str]:
    """Each layout, and each number that stands beside a C name: in a constant, a table or a list."""
    yield from facts(source)
    for name, value in re.findall(r"\b(HSA_[A-Z0-9_]+)(?:: \w+)? = (\d\w*)", source):
        yield f"(long)({name}) == {c_number(value)}"


def check_constants(context: Context) -> None:
    found = {claim for path in (ROOT / "hsa/src").rglob("*.rs") for claim in claims(path.read_text())}
    expect(len(found) > 300, f"only {len(found)} facts were found in hsa/; has its notation changed?")
    lines = [f"#include <{header}>" for header in HEADERS]
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in sorted(found)]
    program = context.work / "abi.c"
    program.write_text("\n".join(lines))
    tools.run(llvm() / "clang", "-fsyntax-only", "-ferror-limit=0", f"-I{rocm()}/include", program)
    print(f"{len(found)} constants, sizes and offsets agree")


def check_coverage(context: Context, exports: set[str]) -> None:
    absent = set(re.findall(r"\bhsa_\w+", (ROOT / "hsa/src/absent.rs").read_text())) | {"_amdgpu_r_debug"}
    section = (ROOT / "docs/hsa.md").read_text().split("## What is not offered")[1].split("\n## ")[0]
    patterns = [name.replace("*", r"\w+") for name in re.findall(r"`((?:hsa|_amdgpu)_[\w*]+)`", section)]
    listed = {name for name in exports if any(re.fullmatch(pattern, name) for pattern in patterns)}
    expect(listed == absent, f"docs/hsa.md and the library disagree on whether {listed ^ absent} are offered")
    program = build_program(context, PROGRAMS / "conformance/main.c", "conformance")
    # It looks up the newer functions by name, since it also runs on ROCr 6.3.3.
    uncalled = exports - absent - ADDED_IN_6_4 - unversioned(symbols(program, "--undefined-only"))
    expect(not uncalled, f"the conformance program does not call {sorted(uncalled)}")
    print(f"{len(exports - absent)} functions are implemented, and the conformance program calls each")


def run(context: Context) -> None:
    exports = check_exports(context.built / "libhsa_runtime64.so")
    check_constants(context)
    check_coverage(context, exports)

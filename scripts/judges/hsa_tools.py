"""A tool that `HSA_TOOLS_LIB` names sees the same calls and packets on our HSA library as on ROCr."""

import re
from collections.abc import Iterator
from pathlib import Path

from . import context as tools
from .clients import emulated, hsa_kernels
from .context import PROGRAMS, ROOT, Context, expect, llvm
from .hsa_common import on_our_library
from .rocr_versions import Rocr, current, pinned

SOURCES = PROGRAMS / "tools"
PARTS = {
    "CoreApiTable": "core_",
    "AmdExtTable": "amd_ext_",
    "FinalizerExtTable": "finalizer_ext_",
    "ImageExtTable": "image_ext_",
    "PcSamplingExtTable": "pc_sampling_ext_",
}
# How often a program polls is up to timing.
POLLS = ("call hsa_queue_load_read_index", "call hsa_signal_wait")


def header_tables(rocr: Rocr) -> dict[str, list[str]]:
    header = (rocr.headers / "hsa/hsa_api_trace.h").read_text()
    bodies = dict(re.findall(r"^struct (\w+) \{(.*?)^\};", header, re.M | re.S))
    return {table: re.findall(r"(\w+)_fn;", bodies[table]) for table in PARTS}


def layout_claims(rocr: Rocr) -> Iterator[str]:
    """A header may be older than our tables, which then have more entries at their ends."""
    source = (ROOT / "hsa/src/exports.rs").read_text()
    for table, theirs in header_tables(rocr).items():
        ((versions, body),) = re.findall(rf": {table} \((.*?)\) \{{(.*?)\}}", source, re.S)
        ours = re.findall(r"(\w+)(?: \| \w+)?,", body)
        major, step = re.findall(r"(\w+) = (\d+)", versions)
        yield f"{major[0]} == {major[1]}"
        yield f"{step[0]} {'==' if len(ours) == len(theirs) else '<'} {step[1]}"
        yield f"sizeof({table}) <= {16 + 8 * len(ours)}"
        for position, name in enumerate(ours[: len(theirs)]):
            yield f"offsetof({table}, {name}_fn) == {16 + 8 * position}"


def check_layouts(context: Context, rocr: Rocr) -> None:
    claims = list(layout_claims(rocr))
    lines = ["#define AMD_INTERNAL_BUILD", "#include <hsa/hsa_api_trace.h>"]
    program = context.work / "tables.cpp"
    program.write_text("\n".join([*lines, *(f"static_assert({claim});" for claim in claims)]))
    tools.run(llvm() / "clang++", "-fsyntax-only", "-std=c++20", f"-I{rocr.headers}", program)
    print(f"{len(claims)} facts of the tables agree with the headers of {rocr.version}")


def build_tool(context: Context, rocr: Rocr, name: str, *flags: str) -> Path:
    entries = header_tables(rocr).items()
    lines = [f"ENTRY({PARTS[table]}, {entry})" for table, names in entries for entry in names]
    (context.work / "entries.h").write_text("\n".join(lines))
    options = ["-std=c++20", "-shared", "-fPIC", "-fno-exceptions", f"-I{rocr.headers}", f"-I{context.work}"]
    # ROCr closes a tool within `hsa_shut_down`, to whose hook it then returns.
    options.append("-Wl,-z,nodelete")
    tools.run(llvm() / "clang", *options, *flags, SOURCES / "tracer.cpp", "-o", context.work / name)
    return context.work / name


def by_kind(output: str) -> dict[str, list[str]]:
    """Packets may be passed on in batches and by another thread, so only lines of one kind have an order."""
    lines = [line for line in output.splitlines() if not line.startswith(POLLS)]
    kinds = ("call", "before", "after", "marker", "load", "unload", "ok")
    return {kind: [line for line in lines if line.startswith(kind)] for kind in kinds}


def compare(context: Context, rocr: Rocr) -> None:
    check_layouts(context, rocr)
    tool = build_tool(context, rocr, "a tool.so", "-DINTERCEPT")
    program = rocr.build(context, SOURCES / "traced.c")
    env = {"HSA_TOOLS_LIB": f'absent.so "{tool}"'}
    for target in context.targets if context.long or context.narrowed else ["gfx1100"]:
        command = [*program, hsa_kernels(context, target)]
        result = on_our_library(context, target, *command, env=env)
        expect('the tool "absent.so" is not used' in result.stderr, f"no word of a tool:\n{result.stderr}")
        ours, theirs = by_kind(result.stdout), by_kind(emulated(context, target, *command, env=env).stdout)
        for kind, lines in theirs.items():
            unlike = [pair for pair in zip(lines, ours[kind], strict=False) if pair[0] != pair[1]]
            expect(lines and lines == ours[kind], f"{kind}: {len(lines)} and {len(ours[kind])}; {unlike[:3]}")
        print(f"{target}: {len(ours['call'])} calls and {len(ours['after'])} packets, as on {rocr.version}")


def check_preloaded(context: Context) -> None:
    """A tool that the program links needs no variable."""
    tool = build_tool(context, pinned(), "marked.so", "-DPRIORITY=1")
    program = pinned().build(context, SOURCES / "traced.c", "-Wl,--no-as-needed", tool)
    seen = by_kind(on_our_library(context, "gfx1100", *program, hsa_kernels(context, "gfx1100")).stdout)
    expect(len(seen["load"]) == 2 and "call hsa_queue_create" in seen["call"], f"a linked tool saw {seen}")


def run(context: Context) -> None:
    compare(context, pinned())
    check_preloaded(context)
    if context.long:
        compare(context, current())

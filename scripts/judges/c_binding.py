"""The C API works from C, its header suits C and C++, and its example is clean under valgrind."""

import re
from pathlib import Path

from . import context as tools
from .context import ROOT, Argument, Context, expect

BINDING = ROOT / "bindings/c"
HEADER = BINDING / "include/aqlrt.h"
EXAMPLE = BINDING / "examples/vector_add.c"
KERNELS = ROOT / "bindings/kernels/example.bundle"
STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic")


def compile_c(context: Context, source: Path, *flags: Argument) -> Path:
    program = context.work / source.stem
    tools.run(tools.llvm() / "clang", "-std=c99", "-gdwarf-4", *STRICT, source, *flags, "-o", program)
    return program


def run(context: Context) -> None:
    tools.run(tools.llvm() / "clang", "-x", "c++", "-fsyntax-only", *STRICT, HEADER)
    declared = set(re.findall(r"^[a-z].*?\b(aqlrt_\w+)\(", HEADER.read_text(), re.MULTILINE))
    symbols = tools.run(tools.llvm() / "llvm-nm", "-DUj", context.built / "libaqlrt_c.so").stdout
    expect(
        declared == set(symbols.split()), f"header and library differ in {declared ^ set(symbols.split())}"
    )
    test = BINDING / "tests/api.c"
    untested = declared - set(re.findall(r"aqlrt_\w+", test.read_text()))
    expect(not untested, f"{test.name} does not call {untested}")

    shared = [f"-I{HEADER.parent}", f"-L{context.built}", "-laqlrt_c", f"-Wl,-rpath,{context.built}"]
    api = compile_c(context, test, *shared)
    for target in context.targets:
        tools.run(api, KERNELS, env={"AQLRT_EMULATE": f"{target},{target}"}, timeout=120)

    tools.apt("valgrind")
    valgrind = ["valgrind", "--error-exitcode=9", "--fair-sched=yes", "--leak-check=full"]
    # Rust keeps the main thread's handle, and static hash tables, through pointers into their middles.
    valgrind.append("--errors-for-leak-kinds=definite,indirect")
    result = tools.run(
        *valgrind, compile_c(context, EXAMPLE, *shared), KERNELS, env={"AQLRT_EMULATE": "no-driver"}
    )
    expect(result.stdout == "1000 sums, 0 wrong\n", result.stdout + result.stderr)
    print(f"{len(declared)} functions work; valgrind finds no error and no leak")

"""The table of processors, target ids and occupancy agree with clang for every processor that it knows."""

import re
from pathlib import Path

from . import context as tools
from .command import inspect
from .context import PROGRAMS, Context, expect

# What shows in the assembly of `occupancy.c` if, and only if, a processor has the feature.
EVIDENCE = {
    "WAVE32": r"\.amdhsa_wavefront_size32 1",
    "ARCHITECTED_FLAT_SCRATCH": r"\.amdhsa_enable_private_segment",
    "ARCHITECTED_SGPRS": r"ttmp9",
    "PACKED_WORK_ITEM_IDS": r"v_bfe_u32 v\d+, v0, 10, 10",
    "KERNARG_PRELOAD": r"\.amdhsa_user_sgpr_kernarg_preload_length",
    "ACCUMULATION_REGISTERS": r"\.agpr_count",
    "UNIFIED_REGISTER_FILE": r"\.amdhsa_accum_offset",
}


def build(context: Context, target: str, *flags: str) -> Path | None:
    """What clang makes of `occupancy.c`, or nothing if it refuses the target or a flag."""
    output = context.work / ("k.s" if "-S" in flags else "k.hsaco")
    clang: list[str | Path] = [tools.llvm() / "clang", "-target", "amdgcn-amd-amdhsa", f"-mcpu={target}"]
    clang += ["-nogpulib", "-O2", "-Werror", *flags, PROGRAMS / "occupancy.c", "-o", output]
    return output if tools.run(*clang, check=False).returncode == 0 else None


def check_occupancy(context: Context, target: str, *flags: str) -> tuple[str, bytes]:
    """Gives the assembly and the code object, which are empty if clang refuses the flags."""
    listing, code = build(context, target, "-S", *flags), build(context, target, *flags)
    if not listing or not code:
        return "", b""
    assembly = listing.read_text()
    (image,) = inspect(context, code)
    expect(image["target"] == target, f"{target} is read as {image['target']}")
    ours = {kernel["name"]: kernel["occupancy"]["waves_per_simd"] for kernel in image["kernels"]}
    theirs = dict(zip(ours, map(int, re.findall(r"; Occupancy: (\d+)", assembly)), strict=True))
    different = {name: (ours[name], theirs[name]) for name in ours if ours[name] != theirs[name]}
    expect(not different, f"{target} {flags}: occupancy (ours, clang's): {different}")
    return assembly, code.read_bytes()


def check_processor(context: Context, name: str, machine: int, features: set[str]) -> None:
    assembly, code = check_occupancy(context, name)
    expect(code, f"clang does not build for {name}")
    flags = code[48:52]
    expect(flags[0] == machine, f"{name} is machine {flags[0]:#x}, not {machine:#x}")
    expect(flags[3] == name.endswith("generic"), f"{name} has generic version {flags[3]}")
    seen = {feature for feature, pattern in EVIDENCE.items() if re.search(pattern, assembly)}

    for feature in ("xnack", "sramecc"):
        for target in (f"{name}:{feature}+", f"{name}:{feature}-"):
            if built := build(context, target):
                seen.add(feature.upper())
                expect(inspect(context, built)[0]["target"] == target, f"{target} is misread")
    if "WAVE32" in seen:
        check_occupancy(context, name, "-mcumode")
        assembly, _ = check_occupancy(context, name, "-mwavefrontsize64")
    if ".wavefront_size: 64" in assembly:
        seen.add("WAVE64")
    expect(seen == features, f"{name}: the table and clang differ in {sorted(seen ^ features)}")


def run(context: Context) -> None:
    context.cargo_build("-p", "aqlrt-loader", "--example", "processors")
    rows = [line.split() for line in tools.run(context.built / "examples/processors").stdout.splitlines()]
    listing = tools.run(tools.llvm() / "llc", "-mtriple=amdgcn", "-mcpu=help").stderr
    known = set(re.findall(r"Select the (gfx\S+) processor", listing))
    ours = {row[0] for row in rows}
    expect(ours == known, f"the table and LLVM differ in {sorted(ours ^ known)}")
    for name, machine, _, *features in rows:
        check_processor(context, name, int(machine, 16), set(features))
    print(f"{len(rows)} processors agree with clang")

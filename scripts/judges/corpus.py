"""Prebuilt libraries parse, and their metadata reads as llvm-readelf and llvm-cxxfilt read it.

The short run takes Debian's rocRAND. The long run adds a newer one and the assembly of amd-aiter.
"""

import re
import zipfile
from pathlib import Path
from typing import Any

from . import context as tools
from .command import Json, inspect
from .context import Context, expect

AITER = "amd-aiter==0.1.7.post2.dev18"
KERNEL_KEYS = """name symbol kind kernarg_segment_size kernarg_segment_align group_segment_fixed_size
    private_segment_fixed_size uses_dynamic_stack wavefront_size max_flat_workgroup_size reqd_workgroup_size
    uniform_work_group_size sgpr_count vgpr_count agpr_count sgpr_spill_count vgpr_spill_count""".split()
ARGUMENT_KEYS = ("name", "type_name", "offset", "size", "value_kind", "pointee_align")


def scalar(text: str) -> str | int | bool:
    if re.fullmatch(r"\d+", text):
        return int(text)
    words: dict[str, bool] = {"true": True, "false": False}
    return words.get(text, text.removeprefix("!str ").strip("'"))


def parse_kernels(notes: str) -> list[Json]:
    """Reads `amdhsa.kernels` from llvm-readelf's YAML, whose indentation is fixed."""
    kernels: list[Json] = []
    current: list[Any] = []
    listing = re.search(r"^amdhsa.kernels:.*\n((?: .*\n)*)", notes, re.MULTILINE)
    for line in listing[1].splitlines() if listing else []:
        key, colon, value = (part.strip() for part in line.lstrip(" -.").partition(":"))
        if line.startswith("  - "):
            kernels.append({})
        if line[4] == ".":
            current = []
            kernels[-1][key] = current if value in ("", "[]") else scalar(value)
        elif not colon:
            current.append(scalar(key))
        else:
            if line.startswith("      - "):
                current.append({})
            current[-1][key] = scalar(value)
    return kernels


def compare(image: Json, code: Path) -> int:
    """Checks an image against the code object that it should be, and counts its kernels."""
    report = tools.run(tools.llvm() / "llvm-readelf", "--file-header", "--notes", code).stdout
    version = int(re.findall(r"ABI Version: +(\d+)", report)[0]) + 2
    _, processor, *features = re.findall(r"Flags: +(.*)", report)[0].split(", ")
    target = ":".join([processor, *sorted(feature for feature in features if feature[-1] in "+-")])
    expect(
        (image["target"], image["code_object_version"]) == (target, version),
        f"{code}: not {target} v{version}",
    )

    kernels = parse_kernels(report)
    expect(len(kernels) == len(image["kernels"]), f"{code}: llvm-readelf finds {len(kernels)} kernels")
    for ours, theirs in zip(image["kernels"], kernels, strict=True):
        wanted = {key: theirs[key] for key in KERNEL_KEYS if key in theirs}
        wanted["args"] = [
            {key: argument[key] for key in ARGUMENT_KEYS if key in argument}
            for argument in theirs.get("args", [])
        ]
        different = {key: (ours.get(key), value) for key, value in wanted.items() if ours.get(key) != value}
        expect(not different, f"{code}: {theirs['name']}: (ours, llvm-readelf's): {different}")
    names = "\n".join(kernel["name"] for kernel in kernels)
    declarations = tools.run(tools.llvm() / "llvm-cxxfilt", stdin=names).stdout.splitlines()
    for ours, declaration in zip(image["kernels"], declarations, strict=True):
        expect(ours.get("demangled_name", ours["name"]) == declaration, f"{ours['name']} is {declaration}")
    return len(kernels)


def check_library(context: Context, suite: str) -> None:
    root = tools.debian(suite, "librocrand1")
    (library,) = {path.resolve() for path in root.rglob("librocrand.so.*")}
    images, contents = inspect(context, library), library.read_bytes()
    present = len(re.findall(rb"\x7fELF\x02\x01\x01\x40", contents))
    expect(len(images) == present, f"{library} has {present} code objects, not {len(images)}")
    kernels = 0
    for image in images:
        code = context.work / "image.hsaco"
        code.write_bytes(contents[image["offset"] : image["offset"] + image["size"]])
        kernels += compare(image, code)
    print(f"rocRAND of {suite}: {len(images)} objects, {kernels} kernels")


def check_aiter(context: Context) -> None:
    def unpack(folder: Path) -> None:
        pip = tools.virtual_environment("pip", "pip") / "pip"
        tools.run(pip, "download", "--no-deps", "--python-version", "3.12", AITER, cwd=folder)
        (wheel,) = folder.glob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(
                folder, [name for name in archive.namelist() if name.endswith((".co", ".hsaco"))]
            )
        wheel.unlink()

    objects = sorted(tools.cached("aiter", unpack).rglob("*.*co"))
    expect(len(objects) == 2613, f"the wheel has {len(objects)} objects")
    kernels = sum(compare(inspect(context, code)[0], code) for code in objects)
    print(f"amd-aiter: {len(objects)} objects, {kernels} kernels")


def run(context: Context) -> None:
    check_library(context, "bookworm")
    if context.long:
        check_library(context, "sid")
        check_aiter(context)

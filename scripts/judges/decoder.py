"""The shader core's decoder agrees with llvm-objdump on every instruction of Debian's rocRAND."""

import re
from pathlib import Path

from . import context as tools
from .context import Context, expect

LISTED = re.compile(r"^\t(\w+).*// [0-9A-F]+:((?: [0-9A-F]{8})+)", re.MULTILINE)
SUFFIX = re.compile(r"(_e32|_e64)?(_dpp|_sdwa)?$")
BUNDLED = re.compile(r"^hipv4-amdgcn-amd-amdhsa--(gfx\w+).*$", re.MULTILINE)
TOO_OLD = ("gfx803", "gfx1010")


def compare_with_objdump(context: Context, target: str, code: Path) -> tuple[int, list[str]]:
    """The number of instructions in a code object, and those that are decoded wrongly or not implemented."""
    listing = LISTED.findall(tools.run(tools.llvm() / "llvm-objdump", "-d", code).stdout)
    expected = {words: SUFFIX.sub("", mnemonic, count=1) for mnemonic, words in listing}
    version = int(target[3:-2]) * 10000 + int(target[-2], 16) * 100 + int(target[-1], 16)
    answers = tools.run(context.built / "examples/decode", str(version), stdin="\n".join(expected)).stdout
    faults = {
        mnemonic: f"{target}:{words} is {mnemonic}, and decodes as {answer}"
        for (words, mnemonic), answer in zip(expected.items(), answers.splitlines(), strict=True)
        if answer != f"{mnemonic} {4 * len(words.split())} implemented"
    }
    return len(listing), list(faults.values())


def build_decoder(context: Context) -> None:
    context.cargo_build("-p", "aqlrt-shader", "--example", "decode")


def run(context: Context) -> None:
    build_decoder(context)
    library = next(tools.debian("bookworm", "librocrand1").rglob("librocrand.so.1.*"))
    bundle, code = context.work / "bundle", context.work / "code"
    tools.run(tools.llvm() / "llvm-objcopy", "-O", "binary", "--only-section=.hip_fatbin", library, bundle)
    bundler = [tools.llvm() / "clang-offload-bundler", "--type=o", f"--input={bundle}"]
    entries = [entry for entry in BUNDLED.finditer(tools.run(*bundler, "--list").stdout) if entry[1] not in TOO_OLD]
    expect(entries, f"{library} holds no code objects")
    for entry in sorted(entries, key=lambda entry: entry[0]):
        tools.run(*bundler, "--unbundle", f"--targets={entry[0]}", f"--output={code}")
        count, faults = compare_with_objdump(context, entry[1], code)
        expect(count and not faults, "\n".join(faults) or f"llvm-objdump lists nothing for {entry[0]}")
        print(f"{entry[0].split('--')[1]}: {count} instructions agree")

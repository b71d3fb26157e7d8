"""The shader core's decoder agrees with llvm-objdump on every instruction of Debian's rocRAND."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path

from . import context as tools
from .context import Context, expect

LISTED = re.compile(r"^\t(\w+).*// [0-9A-F]+:((?: [0-9A-F]{8})+)", re.MULTILINE)
SUFFIX = re.compile(r"(_e32|_e64)?(_dpp|_sdwa)?$")
BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"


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


def bundled(library: bytes) -> Iterator[tuple[str, bytes]]:
    """The target and contents of each GPU entry in a library's one offload bundle."""
    bundle = library[library.index(BUNDLE_MAGIC) :]
    (count,), position = struct.unpack_from("<Q", bundle, len(BUNDLE_MAGIC)), len(BUNDLE_MAGIC) + 8
    for _ in range(count):
        offset, size, length = struct.unpack_from("<3Q", bundle, position)
        position += 24 + length
        if target := bundle[position - length : position].decode().partition("--")[2]:
            yield target, bundle[offset : offset + size]


def run(context: Context) -> None:
    build_decoder(context)
    library = next(tools.debian("bookworm", "librocrand1").rglob("librocrand.so.1.*"))
    entries = [entry for entry in bundled(library.read_bytes()) if not entry[0].startswith("gfx8")]
    expect(entries, f"{library} holds no code objects")
    code = context.work / "code"
    for target, contents in entries:
        code.write_bytes(contents)
        count, faults = compare_with_objdump(context, target.partition(":")[0], code)
        expect(count and not faults, "\n".join(faults) or f"llvm-objdump lists nothing for {target}")
        print(f"{target}: {count} instructions agree")

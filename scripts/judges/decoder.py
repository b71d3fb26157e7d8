"""The shader core's decoder agrees with llvm-objdump on every instruction of Debian's rocRAND."""

import re
import struct
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from . import context as tools
from .context import Context, expect

LISTED = re.compile(r"^\t(\w+).*// [0-9A-F]+:((?: [0-9A-F]{8})+)", re.MULTILINE)
SUFFIX = re.compile(r"(_e32|_e64)?(_dpp|_sdwa)?$")
BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
NOT_EMULATED = "gfx8"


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
    """The target and contents of each GPU entry in a library's offload bundles."""
    for magic in re.finditer(BUNDLE_MAGIC, library):
        (count,), position = struct.unpack_from("<Q", library, magic.end()), magic.end() + 8
        for _ in range(count):
            offset, size, length = struct.unpack_from("<3Q", library, position)
            position += 24 + length
            if target := library[position - length : position].decode().partition("--")[2]:
                yield target, library[magic.start() + offset : magic.start() + offset + size]


def run(context: Context) -> None:
    build_decoder(context)
    code = context.work / "code"
    # Only the newer, much larger library has gfx11.
    for suite in ["bookworm", "sid"] if context.long else ["bookworm"]:
        library = next(tools.debian(suite, "librocrand1").rglob("librocrand.so.1.*"))
        counts: Counter[str] = Counter()
        for target, contents in bundled(library.read_bytes()):
            if not target.startswith(NOT_EMULATED):
                code.write_bytes(contents)
                count, faults = compare_with_objdump(context, target.partition(":")[0], code)
                expect(not faults, "\n".join(faults))
                counts[target] += count
        expect(counts.total(), f"llvm-objdump lists no instruction in {library}")
        print(f"{suite}'s rocRAND: {counts.total()} instructions agree, for {', '.join(counts)}")

"""Random C programs give the same bits on the host and on each software GPU."""

import ctypes
import os
import random
import struct
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from . import context as tools
from . import random_c
from .context import PROGRAMS, Context, Failure, expect
from .decoder import build_decoder, compare_with_objdump
from .kernels import compile_kernel
from .launching import launch

ITEMS = 96
"""One and a half wave64s, so that a wave starts partly active."""
LEVELS = ("-O0", "-O2", "-O3")
FLAGS = ["-ffp-contract=off", "-fno-math-errno", "-w", f"-I{PROGRAMS}", f"-DITEMS={ITEMS}"]


def targets(context: Context) -> list[str]:
    """gfx10.1 is compiled for differently, and none of the usual targets stands for it."""
    return [*context.targets, *(["gfx1010"] if len(context.targets) > 1 else [])]


def inputs(seed: int) -> bytes:
    """Words whose halves are each random, small or at an edge."""
    source = random.Random(seed)

    def half() -> int:
        edge = (1 << source.randrange(32)) - source.randrange(2)
        return source.choice([source.getrandbits(32)] * 4 + [source.randint(-4, 40), edge, -edge]) % 2**32

    return struct.pack(f"<{4 * ITEMS + 2}I", *(half() for _ in range(4 * ITEMS + 2)))


@dataclass(frozen=True)
class Batch:
    """The programs of one source file."""

    context: Context
    index: int
    seeds: range

    @property
    def source(self) -> Path:
        return self.context.work / f"batch{self.index}.c"

    def run_on_host(self) -> list[bytes]:
        self.source.write_text('#include "differential.h"\n' + "".join(map(random_c.program, self.seeds)))
        library = self.source.with_suffix(".so")
        tools.run(
            tools.llvm() / "clang", *FLAGS, "-O0", "-shared", "-fPIC", self.source, "-lm", "-o", library
        )
        programs = ctypes.CDLL(str(library))
        buffers = [ctypes.create_string_buffer(inputs(seed)) for seed in self.seeds]
        for seed, buffer in zip(self.seeds, buffers, strict=True):
            programs[f"run_p{seed}"](buffer)
        return [buffer.raw[:-1] for buffer in buffers]

    def check(self) -> list[str]:
        """What went wrong, on any target."""
        expected, faults = self.run_on_host(), []
        for target in targets(self.context):
            flags = [LEVELS[self.index % 3]]
            if self.index % 2 and not target.startswith("gfx9"):
                flags.append("-mwavefrontsize64")
            code = self.source.with_suffix(f".{target}.hsaco")
            compile_kernel(self.source, target, [*FLAGS, *flags], code)
            faults += compare_with_objdump(self.context, target, code)[1]
            for seed, wanted in zip(self.seeds, expected, strict=True):
                try:
                    got = launch(self.context, target, code, f"run_p{seed}", ITEMS, inputs(seed))
                    expect(got == wanted, "differs from the host")
                except Failure as failure:
                    faults.append(f"{target} {' '.join(flags)}, random_c.program({seed}): {failure}")
        return faults


def run(context: Context) -> None:
    build_decoder(context)
    count, size = (1000, 20) if context.long else (36, 6)
    batches = [Batch(context, first // size, range(first, first + size)) for first in range(0, count, size)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        faults = 0
        for fault in chain.from_iterable(pool.map(Batch.check, batches)):
            print(fault, flush=True)
            faults += 1
    expect(not faults, f"{faults} faults")
    print(f"{count} programs agree on each of {', '.join(targets(context))}")

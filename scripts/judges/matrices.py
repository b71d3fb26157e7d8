"""MFMA and WMMA give the products worked out on the host, in the register layouts of AMD's ISA manuals.

The layouts here go from a lane's element to its matrix index; the emulator's go the other way.
"""

import random
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from . import context as tools
from .context import PROGRAMS, Context, expect
from .kernels import compile_kernel
from .launching import launch

Index = tuple[int, int, int]
SLOT = 128
C_TYPES = {"f16": "_Float16", "bf16": "short", "f32": "float", "f64": "double", "i32": "int"}


@dataclass(frozen=True)
class Form:
    """One builtin: `blocks` times a `size` x `depth` matrix by a `depth` x `size` one."""

    builtin: str
    factor: str
    result: str
    size: int = 16
    depth: int = 16
    blocks: int = 1


def forms(target: str, lanes: int) -> Iterator[Form]:
    if not target.startswith("gfx9"):
        suffix = f"_w{lanes}" + "_gfx12" * target.startswith("gfx12")
        pairs = [("f16", "f32"), ("bf16", "f32"), ("f16", "f16"), ("bf16", "bf16"), ("iu8", "i32")]
        yield from (
            Form(f"wmma_{result}_16x16x16_{factor}{suffix}", factor, result) for factor, result in pairs
        )
        return
    shapes = [(32, 4, 2), (16, 4, 4), (4, 4, 16), (32, 8, 1), (16, 16, 1)]
    for size, depth, blocks in shapes:
        yield Form(f"mfma_f32_{size}x{size}x{depth}f16", "f16", "f32", size, depth, blocks)
        yield Form(f"mfma_f32_{size}x{size}x{depth}bf16_1k", "bf16", "f32", size, depth, blocks)
        yield Form(f"mfma_f32_{size}x{size}x{depth // 4}f32", "f32", "f32", size, depth // 4, blocks)
        if target == "gfx90a":
            yield Form(f"mfma_f32_{size}x{size}x{depth // 2}bf16", "bf16", "f32", size, depth // 2, blocks)
        if target == "gfx90a" or blocks > 1:
            yield Form(f"mfma_i32_{size}x{size}x{depth}i8", "i8", "i32", size, depth, blocks)
        else:
            yield Form(f"mfma_i32_{size}x{size}x{depth * 2}_i8", "i8", "i32", size, depth * 2)
    yield Form("mfma_f64_16x16x4f64", "f64", "f64", 16, 4)
    yield Form("mfma_f64_4x4x4f64", "f64", "f64", 4, 4, 4)


def factor_indices(form: Form, target: str, lanes: int, lane: int) -> list[Index]:
    """The block, row of A or column of B, and k of each element that a lane holds."""
    if target.startswith("gfx11"):
        return [(0, lane % 16, k) for k in range(16)]
    count = form.blocks * form.size * form.depth // lanes
    group, block = divmod(lane // form.size, form.blocks)
    return [(block, lane % form.size, group * count + element) for element in range(count)]


def result_indices(form: Form, target: str, lanes: int, lane: int) -> list[Index | None]:
    """The block, row and column of each element that a lane holds; None for an unused half."""
    elements, (group, column) = range(form.blocks * form.size**2 // lanes), divmod(lane, form.size)
    if target.startswith("gfx11"):
        gaps: list[Index | None] = [None] * form.result.endswith("16")
        return [index for e in elements for index in [*gaps, (0, e * lanes // 16 + group, column)]]
    if target.startswith("gfx12"):
        return [(0, group % 2 * 8 + group // 2 * 4 + e, column) for e in elements]
    if form.result == "f64":
        return [
            (0, 4 * e + group, column) if form.size == 16 else (group % 4, group // 4, column)
            for e in elements
        ]
    if form.size == 32:
        return [(e // 16, e % 16 // 4 * 8 + 4 * group + e % 4, column) for e in elements]
    return [(e // 4, 4 * group + e % 4, column) if form.size == 16 else (group, e, column) for e in elements]


def encode(kind: str, values: list[int]) -> bytes:
    if kind == "bf16":
        return b"".join(struct.pack("<f", value)[2:] for value in values)
    code = {"f16": "e", "f32": "f", "f64": "d", "i8": "b", "iu8": "b", "i32": "i"}[kind]
    return struct.pack(f"<{len(values)}{code}", *values)


def definitions(form: Form, target: str, lanes: int) -> list[str]:
    def vector(kind: str, count: int) -> str:
        return C_TYPES[kind] if count == 1 else f"VECTOR({C_TYPES[kind]}, {count})"

    count, arguments = len(factor_indices(form, target, lanes, 0)), "a, b, *c"
    if form.factor == "i8":
        factor = "int" if count == 4 else "long"
    elif form.factor == "iu8":
        factor, arguments = vector("i32", count // 4), "1, a, 1, b, *c, 0"
    else:
        factor = vector(form.factor, count)
    if target.startswith("gfx9"):
        arguments += ", 0, 0, 0"
    elif target.startswith("gfx11") and form.result.endswith("16"):
        arguments += ", 1"
    result = vector(form.result, len(result_indices(form, target, lanes, 0)))
    return [
        f"-DA={factor}",
        f"-DC={result}",
        f"-DBUILTIN=__builtin_amdgcn_{form.builtin}",
        f"-DARGUMENTS={arguments}",
    ]


def check(context: Context, form: Form, target: str, lanes: int) -> None:
    code = context.work / "matrix.hsaco"
    width = [] if target.startswith("gfx9") or lanes == 32 else ["-mwavefrontsize64"]
    compile_kernel(PROGRAMS / "matrices.c", target, [*definitions(form, target, lanes), *width], code)

    # Small integers keep every sum exact in every type.
    source, span = random.Random(form.builtin), range(max(form.size, form.depth))
    a, b, c = (
        {index: source.randint(-3, 3) for index in product(range(form.blocks), span, span)} for _ in "abc"
    )
    data = bytearray()
    for lane in range(lanes):
        factors = factor_indices(form, target, lanes, lane)
        for matrix in (a, b):
            data += encode(form.factor, [matrix[index] for index in factors]).ljust(SLOT, b"\0")
        sums = [c[index] if index else 0 for index in result_indices(form, target, lanes, lane)]
        data += encode(form.result, sums).ljust(SLOT, b"\0")

    got, size = launch(context, target, code, "multiply", lanes, bytes(data)), len(encode(form.result, [0]))
    for lane in range(lanes):
        for element, index in enumerate(result_indices(form, target, lanes, lane)):
            if index:
                block, row, column = index
                wanted = c[index] + sum(a[block, row, k] * b[block, column, k] for k in range(form.depth))
                found = got[(3 * lane + 2) * SLOT + element * size :][:size]
                expect(
                    found == encode(form.result, [wanted]), f"{target}: {form.builtin} is wrong at {index}"
                )


def check_with_triton(context: Context, target: str) -> None:
    """Triton knows the layouts from cards, so it also checks this file's reading of the manuals."""
    python = tools.virtual_environment("triton-3.9.0", "triton==3.9.0", "numpy") / "python"
    env = {"TRITON_CACHE_DIR": str(context.work)}
    tools.run(python, PROGRAMS / "products.py", context.aqlrt, target, env=env, cwd=context.work)
    print(f"{target}: Triton's products agree")


def run(context: Context) -> None:
    check_with_triton(context, "gfx950")
    for target in (target for target in context.targets if not target.startswith("gfx10")):
        check_with_triton(context, target)
        for lanes in [64] if target.startswith("gfx9") else [32, 64]:
            tested = list(forms(target, lanes))
            for form in tested:
                check(context, form, target, lanes)
            print(f"{target} wave{lanes}: {len(tested)} forms agree")

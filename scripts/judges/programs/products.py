# mypy: ignore-errors
"""Has Triton compile a matrix product, a scan and reductions for each element type, and checks them with NumPy.

Usage: products.py AQLRT TARGET. It writes its files in the current folder.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

DEPTH = 64


@triton.jit
def product(a, b, c, size: tl.constexpr, depth: tl.constexpr, element: tl.constexpr):
    outer, inner = tl.arange(0, size), tl.arange(0, depth)
    left = tl.load(a + outer[:, None] * depth + inner[None, :]).to(element)
    right = tl.load(b + inner[:, None] * size + outer[None, :]).to(element)
    d = tl.dot(left, right).to(tl.float32)
    tl.store(c + outer[:, None] * size + outer[None, :], tl.cumsum(d, 1) + tl.max(d, 0)[None, :])


def check(aqlrt, target, element, size):
    wave_size = 64 if target.startswith("gfx9") else 32
    constants = {"size": size, "depth": DEPTH, "element": element}
    signature = {"a": "*fp16", "b": "*fp16", "c": "*fp32"} | dict.fromkeys(constants, "constexpr")
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(3)}
    source = triton.compiler.ASTSource(product, signature, constants, aligned)
    kernel = triton.compile(source, target=GPUTarget("hip", target, wave_size))
    assert "v_wmma" in kernel.asm["amdgcn"] or "v_mfma" in kernel.asm["amdgcn"]
    Path("product.hsaco").write_bytes(kernel.asm["hsaco"])

    # Small whole numbers are exact in every type.
    numbers = numpy.random.default_rng(1)
    a, b = numbers.integers(-7, 8, (size, DEPTH)), numbers.integers(-7, 8, (DEPTH, size))
    numpy.save("a", a.astype("float16"))
    numpy.save("b", b.astype("float16"))
    launch = [
        "--groups=1",
        f"--group={kernel.metadata.num_warps * wave_size}",
        f"--lds={kernel.metadata.shared}",
    ]
    arguments = ["--save=c.npy", "in:a.npy", "in:b.npy", f"out:f32:{size}x{size}", "null", "null"]
    environment = os.environ | {"AQLRT_EMULATE": target}
    subprocess.run(
        [aqlrt, "run", "product.hsaco", "product", *launch, *arguments], env=environment, check=True
    )
    d = a @ b
    assert (numpy.load("c.npy") == d.cumsum(1) + d.max(0)).all(), f"{element} at size {size} is wrong"


aqlrt, target = sys.argv[1:]
eight_bit = {"gfx942": [tl.float8e4b8], "gfx1201": [tl.float8e4nv]}.get(target, [])
is_cdna = target.startswith("gfx9")
for element in [tl.float16, tl.bfloat16, tl.int8, *eight_bit, *[tl.float32] * is_cdna]:
    for size in [16, 64] if is_cdna else [32]:
        check(aqlrt, target, element, size)

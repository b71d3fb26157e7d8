# mypy: ignore-errors
"""Compiles a half-precision matrix multiply with Triton: matmul.py TARGET OUTPUT. Prints how to launch it."""

import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def matmul(a, b, c, n, k, tile: tl.constexpr):
    rows = tl.program_id(0) * tile + tl.arange(0, tile)
    columns = tl.program_id(1) * tile + tl.arange(0, tile)
    total = tl.zeros((tile, tile), dtype=tl.float32)
    for start in range(0, k, tile):
        inner = start + tl.arange(0, tile)
        left = tl.load(a + rows[:, None] * k + inner[None, :])
        right = tl.load(b + inner[:, None] * n + columns[None, :])
        total = tl.dot(left, right, total)
    tl.store(c + rows[:, None] * n + columns[None, :], total)


target, output = sys.argv[1:]
wave_size = 64 if target.startswith("gfx9") else 32
signature = {"a": "*fp16", "b": "*fp16", "c": "*fp32", "n": "i32", "k": "i32", "tile": "constexpr"}
source = triton.compiler.ASTSource(matmul, signature, {"tile": 32})
kernel = triton.compile(source, target=GPUTarget("hip", target, wave_size))
assert "v_wmma" in kernel.asm["amdgcn"] or "v_mfma" in kernel.asm["amdgcn"]
Path(output).write_bytes(kernel.asm["hsaco"])
print(f"--group {kernel.metadata.num_warps * wave_size} --lds {kernel.metadata.shared}")

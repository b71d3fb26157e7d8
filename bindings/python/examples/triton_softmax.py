"""Runs a softmax that is written in Triton, with no ROCm or PyTorch installed: `pip install triton`."""

import sys

import aqlrt
import numpy as np
import triton
import triton.language as tl


@triton.jit
def softmax(inputs, outputs, columns, block: tl.constexpr):
    places = tl.program_id(0) * columns + tl.arange(0, block)
    inside = tl.arange(0, block) < columns
    row = tl.load(inputs + places, mask=inside, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(outputs + places, weights / tl.sum(weights, axis=0), mask=inside)


try:
    gpu = aqlrt.Device(0)
except aqlrt.NoGpuError:
    print("this machine has no AMD GPU; running on a software gfx1100", file=sys.stderr)
    gpu = aqlrt.Device.emulated("gfx1100")

aqlrt.triton.activate()
rows, columns = 64, 781
matrix = np.random.default_rng(1).standard_normal((rows, columns), np.float32)
stream = gpu.stream()
inputs, outputs = stream.upload(matrix), stream.empty(matrix.shape, np.float32)
softmax[(rows,)](inputs, outputs, columns, block=triton.next_power_of_2(columns))

weights = np.exp(matrix - matrix.max(axis=1, keepdims=True))
np.testing.assert_allclose(outputs, weights / weights.sum(axis=1, keepdims=True), rtol=1e-5)
print(f"the softmax of {rows} rows is right on {gpu.target}")

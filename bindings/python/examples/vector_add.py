"""Adds two vectors on an AMD GPU, or on a software one if the machine has none."""

import sys
from pathlib import Path

import aqlrt
import numpy as np

try:
    gpu = aqlrt.Device(0)
except aqlrt.NoGpuError:
    print("this machine has no AMD GPU; running on a software gfx1100", file=sys.stderr)
    gpu = aqlrt.Device.emulated("gfx1100")

vadd = gpu.load(Path(__file__).parents[2] / "kernels/example.bundle").kernel("vadd")
stream = gpu.stream()
xs = np.arange(1000, dtype=np.float32)
a, b, total = stream.upload(xs), stream.upload(2 * xs), stream.zeros(len(xs), np.float32)
stream.launch(vadd, aqlrt.Grid.covering(len(xs), 256), a, b, total, len(xs))
np.testing.assert_array_equal(stream.download(total), 3 * xs)
print(f"{len(xs)} sums are right on {gpu.target}")

"""Runs AMD GPU kernels on NumPy arrays with nothing but the Linux driver.

gpu = aqlrt.Device(0)
vadd = gpu.load("kernels.hsaco").kernel("vadd")
stream = gpu.stream()
a, b, c = stream.upload(xs), stream.upload(ys), stream.zeros(len(xs), numpy.float32)
stream.launch(vadd, aqlrt.Grid.covering(len(xs), 256), a, b, c, len(xs))
print(stream.download(c))
"""

from . import triton
from ._buffer import Buffer
from ._device import Device, from_dlpack
from ._module import Argument, Kernel, Local, Module
from ._native import Fence, Graph, Grid, Parameter, device_count, serve_hip
from ._stream import Stream
from .errors import (
    CancelledError,
    CompileError,
    Error,
    FaultError,
    LaunchError,
    LoadError,
    NoGpuError,
    NotFoundError,
    OutOfMemoryError,
)

__all__ = [
    "Argument",
    "Buffer",
    "CancelledError",
    "CompileError",
    "Device",
    "Error",
    "FaultError",
    "Fence",
    "Graph",
    "Grid",
    "Kernel",
    "LaunchError",
    "LoadError",
    "Local",
    "Module",
    "NoGpuError",
    "NotFoundError",
    "OutOfMemoryError",
    "Parameter",
    "Stream",
    "device_count",
    "from_dlpack",
    "serve_hip",
    "triton",
]

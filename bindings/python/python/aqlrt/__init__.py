"""Runs AMD GPU kernels on NumPy arrays with nothing but the Linux driver.

gpu = aqlrt.Device(0)
vadd = gpu.load("kernels.hsaco").kernel("vadd")
stream = gpu.stream()
a, b, c = stream.upload(xs), stream.upload(ys), stream.zeros(len(xs), numpy.float32)
stream.launch(vadd, aqlrt.Grid.covering(len(xs), 256), a, b, c, numpy.uint32(len(xs)))
print(stream.download(c))
"""

from ._buffer import Buffer
from ._device import Device
from ._module import Argument, Kernel, Local, Module
from ._native import Fence, Grid, Parameter, device_count
from ._stream import Stream
from .errors import (
    CancelledError,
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
    "Device",
    "Error",
    "FaultError",
    "Fence",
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
]

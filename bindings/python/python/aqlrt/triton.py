"""Runs Triton's kernels and its autotuner on aqlrt, with no ROCm or PyTorch.

aqlrt.triton.activate()
add[(blocks,)](x, y, total, count, BLOCK=1024)  # x, y and total are buffers

It is written for Triton 3.9, whose interface for drivers changes between releases.
"""

import functools
import math
import struct
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from . import _dlpack
from ._buffer import Buffer
from ._device import Device, from_dlpack
from ._module import Kernel
from ._native import Fence, Grid
from ._stream import Stream
from .errors import LaunchError

# The format for `struct` of each of Triton's scalars.
FORMATS = {
    **dict(zip(("i1", "i8", "i16", "i32", "i64"), "?bhiq", strict=True)),
    **dict(zip(("u1", "u8", "u16", "u32", "u64"), "?BHIQ", strict=True)),
    **dict(zip(("fp16", "fp32", "f32", "fp64"), "effd", strict=True)),
}
# Between timed runs Triton fills this much memory, to empty the caches. On a GPU that fills slowly, it fills less.
MOST_FLUSHED_BYTES, LONGEST_FLUSH_SECONDS = 256 << 20, 1e-3


class Current(threading.local):
    """Where this thread's launches go."""

    device: Device | None = None
    stream: Stream | None = None
    is_stream_chosen = False

    def choose(self, device: Device) -> None:
        if device is not self.device:
            self.device, self.stream, self.is_stream_chosen = device, None, False

    def get_device(self) -> Device:
        self.device = self.device or Device(0)
        return self.device

    def get_stream(self) -> Stream:
        # A stream that has faulted is replaced. The buffers that the fault damaged still report it.
        if self.stream is None or not self.is_stream_chosen and self.stream._has_failed():
            self.stream = self.get_device().stream()
        return self.stream

    def synchronize(self) -> None:
        if self.stream is not None:
            self.stream.synchronize()


CURRENT = Current()


@dataclass(eq=False)
class Function:
    """A compiled kernel, which is loaded on each GPU of its target as that first runs it."""

    name: str
    code: bytes
    loaded: WeakKeyDictionary[Device, Kernel] = field(default_factory=WeakKeyDictionary)

    def on(self, device: Device) -> Kernel:
        if device not in self.loaded:
            self.loaded[device] = device.load(self.code).kernel(self.name)
        return self.loaded[device]


def flatten(types: Iterable[Any], values: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """Each value that the kernel has a parameter for, with its type."""
    from triton.backends.driver import decompose_descriptor, expand_signature

    for kind, value in zip(types, values, strict=True):
        if isinstance(kind, tuple):
            yield from flatten(kind, value)
        elif kind.startswith("tensordesc"):
            yield from flatten(expand_signature([kind], None, "tensordesc"), decompose_descriptor(value))
        elif kind != "constexpr":
            yield kind, value


def as_argument(name: str, kind: str, value: Any) -> Buffer | bytes | None:
    if kind == "bf16":
        (bits,) = struct.unpack("<I", struct.pack("<f", value))
        return struct.pack("<H", 0x7FC0 if math.isnan(value) else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    if not kind.startswith("*"):
        return struct.pack(f"<{FORMATS[kind]}", value)
    # `triton.reinterpret` wraps a tensor.
    buffer = value if isinstance(value, Buffer) else getattr(value, "base", value)
    if not isinstance(buffer, Buffer | None):
        raise LaunchError(f"{name}: a pointer got {type(value).__name__}; pass a buffer from Stream.upload")
    if buffer is None:
        return None
    # The kernel is told the strides, so a view need not be contiguous.
    flat = buffer if buffer.is_contiguous and value is buffer else buffer._bytes()
    return flat.readonly() if kind.startswith("*k") else flat


class Launcher:
    """Launches one compiled kernel."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self.types, self.metadata = tuple(source.signature.values()), metadata

    def __call__(
        self, x: int, y: int, z: int, stream: Stream, function: Function, _: Any, *rest: Any
    ) -> None:
        description, on_enter, on_exit, *values = rest
        metadata = self.metadata
        arguments = [as_argument(function.name, *each) for each in flatten(self.types, values)]
        # Triton appends two pointers, for scratch and profiling memory.
        for size in (metadata.global_scratch_size, metadata.profile_scratch_size):
            arguments.append(stream.zeros(size * x * y * z, np.uint8) if size else None)
        grid = Grid.groups((x, y, z), metadata.num_warps * metadata.warp_size).lds(metadata.shared)
        if metadata.launch_cooperative_grid:
            grid = grid.cooperative()
        if on_enter is not None:
            on_enter(description)
        stream.launch(function.on(stream.device), grid, *arguments)
        if on_exit is not None:
            on_exit(description)


class Event:
    """What `triton.testing.do_bench` needs of PyTorch's event."""

    fence: Fence

    def __init__(self, enable_timing: bool = True) -> None:
        pass

    def record(self) -> None:
        self.fence = CURRENT.get_stream().timed_fence()

    def elapsed_time(self, end: "Event") -> float:
        return 1000 * end.fence.seconds_since(self.fence)


class Driver:
    """Triton's view of aqlrt. Triton keeps what it compiles by device number, so each number stands for a target."""

    launcher_cls = Launcher

    def __init__(self) -> None:
        self.utils = self
        self.properties: list[dict[str, Any]] = []
        self.flushed_bytes: WeakKeyDictionary[Device, int] = WeakKeyDictionary()

    def get_current_device(self) -> int:
        device = CURRENT.get_device()
        properties = {
            "arch": device.target,
            "warpSize": device.wave_size,
            "max_shared_mem": device.lds_size,
            "multiprocessor_count": device.compute_units,
        }
        if properties not in self.properties:
            self.properties.append(properties)
        return self.properties.index(properties)

    def get_device_properties(self, device: int) -> dict[str, Any]:
        return self.properties[device]

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        device = CURRENT.get_device()
        return GPUTarget("hip", device.target.partition(":")[0], device.wave_size)

    def get_current_stream(self, device: int) -> Stream:
        return CURRENT.get_stream()

    def load_binary(self, name: str, code: bytes, shared: int, device: int) -> tuple[Any, ...]:
        function = Function(name, code)
        kernel = function.on(CURRENT.get_device())
        return function, function, kernel.vgpr_count, kernel.private_size // 4, kernel.max_group_size

    def unload_module(self, function: Function) -> None:
        function.loaded.clear()

    def get_benchmarker(self) -> Any:
        from triton.testing import do_bench

        return do_bench

    def get_device_interface(self) -> Any:
        return SimpleNamespace(Event=Event, synchronize=CURRENT.synchronize)

    def get_empty_cache_for_benchmark(self) -> Buffer:
        stream = CURRENT.get_stream()
        if stream.device not in self.flushed_bytes:
            size = 1 << 16
            while size < MOST_FLUSHED_BYTES and seconds_to_fill(stream, 2 * size) < LONGEST_FLUSH_SECONDS:
                size *= 2
            self.flushed_bytes[stream.device] = size
        return stream.empty(self.flushed_bytes[stream.device], np.uint8)

    def clear_cache(self, cache: Buffer) -> None:
        CURRENT.get_stream().fill(cache, 0)


def seconds_to_fill(stream: Stream, size: int) -> float:
    buffer, start = stream.empty(size, np.uint8), stream.timed_fence()
    stream.fill(buffer, 0)
    return stream.timed_fence().seconds_since(start)


DRIVER = Driver()


def prepare(value: Any) -> Any:
    """Makes a buffer of an array of CuPy, and notes the GPU that an argument is on."""
    if isinstance(value, tuple):
        items = [prepare(item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if not hasattr(value, "data_ptr") and _dlpack.is_on_gpu(value):
        value = from_dlpack(value)
    buffer = value if isinstance(value, Buffer) else getattr(value, "base", None)
    if isinstance(buffer, Buffer) and not (CURRENT.is_stream_chosen or buffer.is_pinned and CURRENT.device):
        CURRENT.choose(buffer.device)
    return value


def following_buffers(run: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `run` to choose the GPU from the arguments, since Triton asks for the device before it reads them."""
    from triton.runtime import driver

    @functools.wraps(run)
    def wrapper(kernel: Any, *values: Any, **named: Any) -> Any:
        if driver.active is DRIVER:
            values, named = prepare(values), {name: prepare(value) for name, value in named.items()}
        return run(kernel, *values, **named)

    return wrapper


def activate(where: Device | Stream | None = None) -> None:
    """Makes `kernel[grid](...)`, the autotuner and `triton.testing.do_bench` run on aqlrt.

    A kernel runs on the GPU of its buffers, on a stream for each thread. Given a stream, this thread's kernels all go to
    that one, as a capture needs. A device is for calls that have no buffer, and is by default the last one used.
    """
    from triton.runtime import Autotuner, JITFunction, driver

    for kind in (JITFunction, Autotuner):
        if not hasattr(kind.run, "__wrapped__"):
            kind.run = following_buffers(kind.run)
    driver.set_active(DRIVER)
    CURRENT.device = where.device if isinstance(where, Stream) else where
    CURRENT.stream = where if isinstance(where, Stream) else None
    CURRENT.is_stream_chosen = CURRENT.stream is not None

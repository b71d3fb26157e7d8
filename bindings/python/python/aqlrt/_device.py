"""GPUs."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NoReturn, Self, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike

from . import _dlpack, _native
from ._buffer import Buffer
from ._module import Module
from ._stream import Stream
from ._types import ShapeLike, layout

FilePath: TypeAlias = str | os.PathLike[str]

# There is one object for each open GPU.
OPEN: WeakValueDictionary[int, "Device"] = WeakValueDictionary()


class Device:
    """An open GPU, chosen by index, UUID or PCI address. It is a software GPU only if AQLRT_EMULATE says so."""

    target: str
    """What code must be built for, such as "gfx942:sramecc+:xnack-"."""
    memory_size: int
    compute_units: int
    wave_size: int
    lds_size: int
    """The most LDS that a workgroup can have, in bytes."""
    _native: _native.Device
    # All its streams, which are listed only while the pytest fixture is using it.
    _streams: list[Stream] | None = None

    def __new__(cls, which: int | str = 0) -> Self:
        return cls._of(_native.Device.find(which) if isinstance(which, str) else _native.Device.open(which))

    @classmethod
    def emulated(cls, target: str) -> Self:
        """A software GPU, such as "gfx1100", on a machine of its own. With "gfx1100,check" it checks every kernel."""
        return cls._of(_native.Device.emulated(target))

    @classmethod
    def _of(cls, native: Any) -> Self:
        device = OPEN.get(native.identity())
        if not isinstance(device, cls):
            device = OPEN[native.identity()] = object.__new__(cls)
            device._native = native
            device.target, device.memory_size, device.compute_units, device.wave_size, device.lds_size = (
                native.describe()
            )
        return device

    def load(self, code: bytes | bytearray | memoryview | FilePath) -> Module:
        """Loads the best code for this GPU from a code object, bundle or HIP library: its bytes, or its path."""
        contents = Path(code).read_bytes() if isinstance(code, str | os.PathLike) else bytes(memoryview(code))
        return Module(self._native.load(contents))

    def compile(
        self,
        source: FilePath,
        language: str | None = None,
        *,
        defines: Mapping[str, object] | None = None,
        include: Iterable[FilePath] = (),
        flags: Iterable[str] = (),
        name: str | None = None,
    ) -> Module:
        """Compiles for this GPU with clang, and loads the code. Results are kept on disk for later runs.

        `source` is the text as a str, or a file as a Path. `language` is "hip", "cuda", "opencl", "c" or "assembly". By
        default text is HIP, and a file goes by its suffix. `name` stands for text in messages.
        """
        if isinstance(include, str) or isinstance(flags, str):
            raise TypeError("`include` and `flags` take lists of strings; wrap a single string in a list")
        origin = (name, source) if isinstance(source, str) else (source, None)
        macros = [
            (key, str(int(value) if isinstance(value, bool) else value))
            for key, value in (defines or {}).items()
        ]
        code, warnings = _native.compile(self._native, origin, language, macros, list(include), list(flags))
        return Module(self._native.load(code), warnings)

    def stream(self) -> Stream:
        """Makes a stream. An idle one is cheap, and a program may have thousands."""
        return Stream(self, only_copies=False)

    def copy_stream(self) -> Stream:
        """Makes a stream for copies and fills alone, which overlap with kernels on a copy engine."""
        return Stream(self, only_copies=True)

    def pinned(self, shape: ShapeLike, dtype: DTypeLike) -> Buffer:
        """Zeroes in host memory that kernels and copies use directly. `numpy()` gives them with no copy."""
        extents, element, size = layout(shape, dtype)
        return Buffer(self, self._native.pinned(size), extents, element)

    def from_dlpack(self, array: Any) -> Buffer:
        """A buffer of this GPU for an array of any library. It is a copy unless the array is on this GPU."""
        buffer = from_dlpack(array) if isinstance(array, Buffer) or _dlpack.is_on_gpu(array) else None
        if buffer is not None and buffer.device is self:
            return buffer
        return self.stream().upload(np.from_dlpack(array) if buffer is None else buffer)

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("an open GPU cannot be pickled; pass its index, and open it in the other process")

    def __repr__(self) -> str:
        return f"<aqlrt.Device {self.target}>"


def from_dlpack(array: Any) -> Buffer:
    """A buffer over the memory of another library's array on a GPU, such as CuPy's. See `serve_hip`."""
    if isinstance(array, Buffer):
        return array
    if not _dlpack.is_on_gpu(array):
        raise BufferError(
            f"this {type(array).__name__} is not on an AMD GPU; Device.from_dlpack copies it to one"
        )
    span, shape, strides, dtype = _dlpack.take(array)
    return Buffer(Device._of(span._native_device()), span, shape, dtype, strides=strides)

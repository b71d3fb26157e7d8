"""GPUs."""

import os
from pathlib import Path

from . import _native
from ._module import Module
from ._stream import Stream


class Device:
    """An open GPU, chosen by index, UUID or PCI address. It is a software GPU only if AQLRT_EMULATE says so."""

    target: str
    """What code must be built for, such as "gfx942:sramecc+:xnack-"."""
    memory_size: int
    compute_units: int
    wave_size: int

    def __init__(self, which: int | str = 0) -> None:
        self._adopt(_native.Device.find(which) if isinstance(which, str) else _native.Device.open(which))

    @classmethod
    def emulated(cls, target: str) -> "Device":
        """A software GPU, such as "gfx1100", on a machine of its own."""
        device = cls.__new__(cls)
        device._adopt(_native.Device.emulated(target))
        return device

    def _adopt(self, native: _native.Device) -> None:
        self._native = native
        self.target, self.memory_size, self.compute_units, self.wave_size = native.describe()

    def load(self, code: bytes | bytearray | memoryview | str | os.PathLike[str]) -> Module:
        """Loads the best code for this GPU from a code object, bundle or HIP library: its bytes, or its path."""
        contents = Path(code).read_bytes() if isinstance(code, str | os.PathLike) else bytes(memoryview(code))
        return Module(self._native.load(contents))

    def stream(self) -> Stream:
        """Makes a stream. An idle one is cheap, and a program may have thousands."""
        return Stream(self._native.stream())

    def __repr__(self) -> str:
        return f"<aqlrt.Device {self.target}>"

"""Loaded code, and the arguments that need NumPy to be understood."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _dlpack, _native
from ._buffer import Buffer
from ._types import NUMPY_NAMES, DType, check_plain, scalar_of
from .errors import LaunchError


@dataclass(frozen=True)
class Local:
    """An argument for OpenCL's `local` pointer: this many bytes of LDS."""

    size: int


class Module:
    """Code on a GPU, from Device.load or Device.compile."""

    warnings: str
    """The compiler's warnings."""

    def __init__(self, native: _native.Module, warnings: str = "") -> None:
        self._native, self.warnings = native, warnings

    @property
    def kernel_names(self) -> list[str]:
        """The names of its kernels."""
        return self._native.kernel_names()

    def kernel(self, name: str) -> "Kernel":
        """Finds a kernel by its name or, for C++, its demangled name."""
        return Kernel(self._native, name)

    def read(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        """The elements of a device variable, once the module's launches have finished."""
        check_plain(np.dtype(dtype))
        return np.frombuffer(self._native.read(name), dtype).copy()

    def write(self, name: str, value: np.generic | NDArray[Any]) -> None:
        """Replaces a device variable, once the module's launches have finished."""
        check_plain(value.dtype)
        self._native.write(name, value.tobytes())


class Kernel(_native.Kernel):
    """A kernel, from Module.kernel. It keeps its module loaded."""

    def __repr__(self) -> str:
        return f"<aqlrt.Kernel {self.name}>"

    def _refusal(self, index: int, problem: str) -> LaunchError:
        return LaunchError(f"{self.name}: argument {index} {problem}")

    def _check_type(self, index: int, given: DType) -> None:
        parameter = self.parameters[index]
        if parameter._scalar and not parameter._takes(scalar_of(given)):
            raise self._refusal(
                index, f"is {parameter.type_name}, got {given}; use {NUMPY_NAMES[parameter._scalar]}"
            )

    def _convert(self, index: int, value: Any) -> Buffer | bytes | int:
        """What a launch passes for an argument that it cannot take as it is: a buffer, bytes, or a size in LDS."""
        parameter = self.parameters[index]
        if parameter.kind == "global_buffer" and _dlpack.is_on_gpu(value) or isinstance(value, Buffer):
            return self._convert_buffer(index, value)
        if isinstance(value, Local):
            if parameter.kind != "dynamic_shared_pointer":
                raise self._refusal(
                    index, "is not a pointer to LDS, got aqlrt.Local; use Grid.lds for dynamic LDS"
                )
            return value.size
        if parameter.kind != "by_value":
            is_local = parameter.kind == "dynamic_shared_pointer"
            cure = "aqlrt.Local(size)" if is_local else "a buffer from Stream.upload, or None"
            raise self._refusal(index, f"is a pointer, got {type(value).__name__}; pass {cure}")
        if isinstance(value, np.generic | np.ndarray):
            check_plain(value.dtype)
            self._check_type(index, value.dtype)
            if isinstance(value, np.number):
                self._accept(index, type(value))
            return value.tobytes()
        return bytes(value) if isinstance(value, bytes) else self._convert_numbers(index, value)

    def _convert_buffer(self, index: int, array: Any) -> Buffer:
        from ._device import from_dlpack

        buffer = from_dlpack(array)
        if not buffer.is_contiguous:
            raise self._refusal(
                index, f"is a view with strides {buffer.strides}, which a kernel cannot know; pass a copy"
            )
        self._check_type(index, buffer.dtype)
        return buffer

    def _convert_numbers(self, index: int, value: object) -> bytes:
        """One of Python's numbers, or a sequence of them for a vector."""
        parameter = self.parameters[index]
        is_vector = isinstance(value, tuple | list)
        numbers: Sequence[object] = value if isinstance(value, tuple | list) else [value]
        # The size alone does not tell an int from a float, and a wrong guess would compute nonsense.
        if not parameter._scalar or not numbers or not all(isinstance(each, int | float) for each in numbers):
            bits = 8 * min(parameter.size, 8)
            cure = f"pass a NumPy value of {parameter.size} bytes, such as numpy.int{bits}(...)"
            raise self._refusal(index, f"needs a definite type, got {type(value).__name__}; {cure}")
        parts = [part for part in map(parameter._encode, numbers) if part is not None]
        if len(parts) < len(numbers):
            raise self._refusal(index, f"is {parameter.type_name}, which cannot hold {value}")
        # OpenCL's vectors of three take the room of four.
        if len(parts) == 3 and parameter.size == 4 * len(parts[0]) and "3" in (parameter.type_name or ""):
            parts.append(bytes(len(parts[0])))
        if len(parts) * len(parts[0]) != parameter.size:
            given = f"{len(parts)} numbers" if is_vector else "one number"
            raise self._refusal(
                index, f"needs a definite type or a tuple for {parameter.type_name}, got {given}"
            )
        return b"".join(parts)


Argument: TypeAlias = (
    Buffer | Local | np.generic | NDArray[Any] | bytes | int | float | Sequence[float] | None
)

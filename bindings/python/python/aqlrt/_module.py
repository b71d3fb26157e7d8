"""Loaded code, and the checking of arguments against its metadata."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._buffer import Buffer, check_plain
from .errors import FaultError, LaunchError

OPENCL_TYPES: dict[str | None, np.dtype[Any]] = {
    name: np.dtype(code)
    for name, code in {
        "char": "i1",
        "uchar": "u1",
        "short": "i2",
        "ushort": "u2",
        "int": "i4",
        "uint": "u4",
        "long": "i8",
        "ulong": "u8",
        "half": "f2",
        "float": "f4",
        "double": "f8",
    }.items()
}


@dataclass(frozen=True)
class Local:
    """An argument for OpenCL's `local` pointer: this many bytes of LDS."""

    size: int


Argument: TypeAlias = Buffer | Local | np.generic | NDArray[Any] | bytes | int | float | None


class Module:
    """Code on a GPU, from Device.load."""

    def __init__(self, native: _native.Module) -> None:
        self._native = native
        # The last launch on each stream.
        self._launches: WeakKeyDictionary[object, _native.Fence] = WeakKeyDictionary()

    @property
    def kernel_names(self) -> list[str]:
        """The names of its kernels."""
        return self._native.kernel_names()

    def kernel(self, name: str) -> "Kernel":
        """Finds a kernel by its name or, for C++, its demangled name."""
        return Kernel(self, self._native.kernel(name))

    def read(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        """The elements of a device variable, once the module's launches have finished."""
        self._wait()
        return np.frombuffer(self._native.read(name), dtype).copy()

    def write(self, name: str, value: np.generic | NDArray[Any]) -> None:
        """Replaces a device variable, once the module's launches have finished."""
        check_plain(value.dtype)
        self._wait()
        self._native.write(name, value.tobytes())

    def _wait(self) -> None:
        """The runtime would wait too, but deaf to Ctrl-C."""
        for fence in list(self._launches.values()):
            # Whether a fault spoils the variables is for the runtime to say.
            with suppress(FaultError):
                fence.wait()


class Kernel:
    """A kernel, from Module.kernel. It keeps its module loaded."""

    name: str
    lds_size: int
    """Static LDS per workgroup, in bytes."""
    wave_size: int
    max_group_size: int
    required_group_size: tuple[int, int, int] | None
    parameters: tuple[_native.Parameter, ...]
    """The explicit parameters. Hidden ones are filled in by the launch."""

    def __init__(self, module: Module, native: _native.Kernel) -> None:
        self._module, self._native = module, native
        self.name, self.lds_size, self.wave_size, self.max_group_size, self.required_group_size = (
            native.describe()
        )
        self.parameters = tuple(native.parameters())

    def __repr__(self) -> str:
        return f"<aqlrt.Kernel {self.name}>"

    def _bind(self, arguments: Sequence[Argument], uses: Iterable[Buffer]) -> _native.Args:
        if len(arguments) != len(self.parameters):
            raise LaunchError(f"{self.name}: takes {len(self.parameters)} arguments, got {len(arguments)}")
        args = self._native.args()
        for index, argument in enumerate(arguments):
            if argument is None:
                args.null(index)
            elif isinstance(argument, Local):
                args.local(index, argument.size)
            elif isinstance(argument, Buffer):
                self._check_type(index, argument.dtype, "*")
                args.buffer(index, argument._memory, argument._offset)
            else:
                args.value(index, self._encode(index, argument))
        for buffer in uses:
            args.uses(buffer._memory)
        return args

    def _refusal(self, index: int, problem: str) -> LaunchError:
        return LaunchError(f"{self.name}: argument {index} {problem}")

    def _check_type(self, index: int, given: np.dtype[Any], suffix: str) -> None:
        """Compares types where the compiler recorded them. The sign of an integer is let pass."""
        name = self.parameters[index].type_name or ""
        wanted = OPENCL_TYPES.get(name.removesuffix(suffix)) if name.endswith(suffix) else None
        if wanted is not None and (
            wanted.itemsize != given.itemsize or (wanted.kind == "f") != (given.kind == "f")
        ):
            raise self._refusal(index, f"is {name}, got {given}; use {wanted}")

    def _encode(self, index: int, value: object) -> bytes:
        parameter = self.parameters[index]
        if parameter.kind != "by_value":
            cure = (
                "aqlrt.Local(size)"
                if parameter.kind == "dynamic_shared_pointer"
                else "a buffer from Stream.upload, or None"
            )
            raise self._refusal(index, f"is a pointer, got {type(value).__name__}; pass {cure}")
        if isinstance(value, np.generic | np.ndarray):
            check_plain(value.dtype)
            self._check_type(index, value.dtype, "")
            return value.tobytes()
        if isinstance(value, bytes):
            return value
        # The size alone does not tell an int from a float, and a wrong guess would compute nonsense.
        wanted = OPENCL_TYPES.get(parameter.type_name)
        if wanted is None or not isinstance(value, int | float):
            bits = 8 * min(parameter.size, 8)
            cure = f"pass a NumPy value of {parameter.size} bytes, such as numpy.int{bits}(...)"
            raise self._refusal(index, f"needs a definite type, got {type(value).__name__}; {cure}")
        if wanted.kind != "f" and not (
            isinstance(value, int) and np.iinfo(wanted).min <= value <= np.iinfo(wanted).max
        ):
            raise self._refusal(index, f"is {parameter.type_name}, which cannot hold {value}")
        return np.array(value, wanted).tobytes()

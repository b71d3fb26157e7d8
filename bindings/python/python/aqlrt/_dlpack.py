"""Arrays to and from other libraries."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._types import DType

if TYPE_CHECKING:
    from ._buffer import Buffer

CPU, ROCM, ROCM_HOST = 1, 10, 11
# DLPack's code for each family of NumPy's types.
CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}


def export(
    buffer: Buffer,
    stream: int | None,
    max_version: tuple[int, int] | None,
    device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    """Does the work of `Buffer.__dlpack__`."""
    own = buffer.__dlpack_device__()
    wanted = own if device is None else (int(device[0]), int(device[1]))
    if wanted == (CPU, 0):
        if copy is False and not buffer.is_pinned:
            raise BufferError(
                "the buffer is in GPU memory, so the host can have only a copy; leave out copy=False"
            )
        array: Any = np.array(buffer) if copy else buffer.numpy()
        return array.__dlpack__(**({"max_version": max_version} if max_version else {}))
    if wanted != own:
        raise BufferError(f"the buffer is on DLPack's device {own}, not {wanted}; copy it there first")
    if stream is not None and (stream < -1 or stream in (1, 2)):
        raise ValueError(f"{stream} is not a HIP stream; pass a hipStream_t, 0 for the default one, or -1")
    code, size = CODES.get(buffer.dtype.name.rstrip("0123456789")), buffer.dtype.itemsize
    if code is None or buffer.dtype.char in "gG":
        raise BufferError(f"DLPack has no type for {buffer.dtype}; pass a view as plain numbers")
    if copy and buffer.is_pinned:
        pinned = buffer.device.pinned(buffer.shape, buffer.dtype)
        pinned[...], buffer = buffer, pinned
    elif copy:
        buffer = buffer.copy()
    layout = (buffer.shape, buffer.stride(), code, 8 * size)
    is_versioned = max_version is not None and max_version[0] >= 1
    return _native.to_dlpack(buffer, layout, max(stream or 0, 0), is_versioned, bool(copy))


def is_on_gpu(array: object) -> bool:
    """Whether it is another library's array in the memory of an AMD GPU."""
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] == ROCM


def take(array: Any) -> tuple[_native.Span, tuple[int, ...], tuple[int, ...], DType]:
    """The memory, shape, strides and type of an array on a GPU. HIP's default stream waits for the work on it."""
    try:
        capsule = array.__dlpack__(stream=0, max_version=(1, 0))
    except TypeError:
        # Producers from before DLPack 1 do not accept `max_version`.
        capsule = array.__dlpack__(stream=0)
    span, (shape, strides, code, bits) = _native.from_dlpack(capsule)
    family = next((name for name, known in CODES.items() if known == code), f"code {code}, bits ")
    try:
        dtype = np.dtype(family if (family, bits) == ("bool", 8) else f"{family}{bits}")
    except TypeError as error:
        cure = "import ml_dtypes first" if family == "bfloat" else "pass a view as integers"
        raise BufferError(f"NumPy has no type for DLPack's {family}{bits}; {cure}") from error
    return span, tuple(shape), tuple(stride * dtype.itemsize for stride in strides), dtype

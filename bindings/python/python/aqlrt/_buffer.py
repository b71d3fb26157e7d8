"""Arrays in GPU memory."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from . import _native


@dataclass(frozen=True, eq=False)
class Buffer:
    """A C-ordered array in GPU memory, from Stream.upload or Stream.zeros.

    It may be dropped at any time: its memory is reused only when the GPU is done with it.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    _memory: _native.Buffer = field(repr=False)
    _offset: int = field(default=0, repr=False)

    @property
    def nbytes(self) -> int:
        """Its size in bytes."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def address(self) -> int:
        """Where kernels see it. If a kernel reaches it through this number, list it in the launch's `uses`."""
        return self._memory.address() + self._offset

    def __getitem__(self, rows: slice) -> "Buffer":
        """A view of some consecutive rows."""
        if not self.shape or not isinstance(rows, slice) or rows.step not in (None, 1):
            raise TypeError(
                "a buffer takes only a slice of its first axis, with step 1; download it to index it"
            )
        start, stop, _ = rows.indices(self.shape[0])
        offset = self._offset + start * math.prod(self.shape[1:]) * self.dtype.itemsize
        return replace(self, shape=(max(stop - start, 0), *self.shape[1:]), _offset=offset)


def check_plain(dtype: np.dtype[Any]) -> None:
    """Refuses a type whose bytes would mean something else to the GPU."""
    if dtype.hasobject or not dtype.isnative:
        raise TypeError(f"the GPU cannot use {dtype!r}; convert to numbers in native byte order with astype")

"""Streams."""

import math
import operator
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native
from ._buffer import Buffer, check_plain
from ._module import Argument, Kernel
from ._native import Fence, Grid

# Copies go through pinned memory in pieces of this many bytes.
PIECE = 8 << 20
# The runtime blocks, deaf to Ctrl-C, when a stream is far ahead of the GPU. Waiting here comes first.
MAX_UNFINISHED = 256


class Stream:
    """Launches and copies that run in order, from Device.stream.

    Work also waits for the work of other streams on the buffers that it uses.
    """

    def __init__(self, native: _native.Stream) -> None:
        self._native = native
        self._start = native.fence()
        self._recent: deque[Fence] = deque(maxlen=MAX_UNFINISHED)

    def _ready(self) -> _native.Stream:
        if len(self._recent) == MAX_UNFINISHED:
            self._recent[0].wait()
        return self._native

    def _submitted(self, fence: Fence) -> Fence:
        self._recent.append(fence)
        return fence

    def zeros(self, shape: int | Sequence[int], dtype: DTypeLike) -> Buffer:
        """A buffer of zeroes."""
        extents = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
        element = np.dtype(dtype)
        check_plain(element)
        if any(extent < 0 for extent in extents):
            raise ValueError(f"the shape {extents} has a negative extent")
        memory, fence = self._ready().zeros(math.prod(extents) * element.itemsize)
        self._submitted(fence)
        return Buffer(extents + element.shape, element.base, memory)

    def upload(self, array: ArrayLike) -> Buffer:
        """A buffer with a copy of an array, which is free again on return."""
        array = np.asarray(array)
        buffer = self.zeros(array.shape, array.dtype)
        self.write(array, buffer)
        return buffer

    def write(self, array: NDArray[Any], destination: Buffer) -> Fence:
        """Copies an array into a buffer of its shape and type. The array is free again on return."""
        check_alike(array, destination)
        contents, pieces = as_bytes(np.ascontiguousarray(array)), list[Fence]()
        for start in range(0, len(contents), PIECE):
            if len(pieces) >= 2:
                pieces[-2].wait()
            piece = contents[start : start + PIECE]
            pieces.append(
                self._submitted(self._ready().write(piece, destination._memory, destination._offset + start))
            )
        return self.fence()

    def download(self, source: Buffer) -> NDArray[Any]:
        """A buffer's contents, once the stream's work and all that writes the buffer has finished."""
        array = np.empty(source.shape, source.dtype)
        contents = as_bytes(array)
        for start in range(0, len(contents), PIECE):
            piece = contents[start : start + PIECE]
            download, fence = self._ready().read(source._memory, source._offset + start, len(piece))
            self._submitted(fence).wait()
            download.copy_to(piece)
        return array

    def copy(self, source: Buffer, destination: Buffer) -> Fence:
        """Queues a copy between buffers of one shape and type, on any GPUs of one machine."""
        check_alike(source, destination)
        if source._memory is destination._memory:
            raise ValueError("a buffer cannot be copied onto itself; go through a second one")
        places = (source._memory, source._offset, destination._memory, destination._offset)
        return self._submitted(self._ready().copy(*places, source.nbytes))

    def launch(self, kernel: Kernel, grid: Grid, *arguments: Argument, uses: Iterable[Buffer] = ()) -> Fence:
        """Checks the arguments against the kernel's metadata, and queues the launch.

        A pointer takes a Buffer, or None for null. A value takes a NumPy scalar, a NumPy array or record for
        a vector or struct, or bytes; where the metadata names its type, also a Python number. `uses` lists
        the buffers that the kernel reaches through their addresses. The kernel must stay inside its buffers.
        """
        fence = self._ready().launch(kernel._bind(arguments, uses), grid)
        kernel._module._launches[self] = fence
        return self._submitted(fence)

    def fence(self) -> Fence:
        """The fence of all the work so far."""
        return self._native.fence()

    def wait_for(self, fence: Fence) -> None:
        """Makes later work wait for a fence. Only work that shares no buffer needs this."""
        self._submitted(self._ready().wait_for(fence))

    def synchronize(self, timeout: float | None = None) -> None:
        """Blocks until all the work so far has finished, as Fence.wait does."""
        self.fence().wait(timeout)

    def cancel(self) -> None:
        """Ends whatever is running, an endless kernel too, and drops the rest of the work. Any thread may call it.

        That work, the work of other streams that needs it and every later call raise CancelledError.
        """
        self._start.cancel_stream()


def as_bytes(contiguous: NDArray[Any]) -> NDArray[np.uint8]:
    return contiguous.reshape(-1).view(np.uint8)


def check_alike(source: Buffer | NDArray[Any], destination: Buffer) -> None:
    if (source.shape, source.dtype) != (destination.shape, destination.dtype):
        raise ValueError(
            f"cannot copy {source.dtype} of shape {source.shape} to {destination.dtype} of shape {destination.shape}"
        )

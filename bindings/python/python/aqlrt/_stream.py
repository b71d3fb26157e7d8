"""Streams."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native, _strides
from ._buffer import Buffer
from ._native import Fence, Graph
from ._types import ShapeLike, layout

if TYPE_CHECKING:
    from ._device import Device


class Stream(_native.Stream):
    """Launches and copies that run in order, from Device.stream or Device.copy_stream.

    Work also waits for the work of other streams on the buffers that it uses.
    """

    device: Device

    def __new__(cls, device: Device, *, only_copies: bool) -> Self:
        stream = super().__new__(cls, device._native, only_copies)
        stream.device = device
        if device._streams is not None:
            device._streams.append(stream)
        return stream

    def zeros(self, shape: ShapeLike, dtype: DTypeLike) -> Buffer:
        """A buffer of zeroes."""
        extents, element, size = layout(shape, dtype)
        return Buffer(self.device, self._allocate(size, True), extents, element)

    def empty(self, shape: ShapeLike, dtype: DTypeLike) -> Buffer:
        """A buffer that holds whatever was in its memory. It queues no work."""
        extents, element, size = layout(shape, dtype)
        return Buffer(self.device, self._allocate(size, False), extents, element)

    def upload(self, array: ArrayLike | Buffer) -> Buffer:
        """A buffer with a copy of an array or of another buffer. The array may be changed once this returns."""
        source = array if isinstance(array, Buffer) else np.asarray(array)
        buffer = self.empty(source.shape, source.dtype)
        if isinstance(source, Buffer):
            self.copy(source, buffer)
        else:
            self.write(source, buffer)
        return buffer

    def write(self, array: NDArray[Any], destination: Buffer) -> Fence:
        """Copies an array into a buffer of its shape and type. The array may be changed once this returns."""
        check_alike(array, destination)
        if destination.is_contiguous:
            return self._write(as_bytes(np.ascontiguousarray(array)), destination)
        return self.copy(self.upload(array), destination)

    def download(self, source: Buffer) -> NDArray[Any]:
        """A buffer's contents, once the stream's work and all that writes the buffer has finished."""
        if not source.is_contiguous and source._extent <= 2 * source.nbytes:
            # With gaps this small, one plain copy is quicker than gathering on the GPU.
            contents = self.download(source._bytes())
            return np.ndarray(source.shape, source.dtype, contents, strides=source.strides).copy()
        array = np.empty(source.shape, source.dtype)
        packed = source if source.is_contiguous else self.upload(source)
        self.synchronize()
        self._read(packed, as_bytes(array))
        return array

    def copy(self, source: Buffer, destination: Buffer) -> Fence:
        """Queues a copy between buffers of one shape and type, pinned or on any GPUs of one machine. They may overlap."""
        check_alike(source, destination)
        start, end = destination.address, destination.address + destination._extent
        if start < source.address + source._extent and source.address < end:
            source = self.upload(source)
        plan = _strides.rectangles(source.shape, source.strides, destination.strides, source.dtype.itemsize)
        return self._copy(source, destination, *plan)

    def fill(self, destination: Buffer, value: Any) -> Fence:
        """Queues the setting of every element to a value, which is converted as NumPy does."""
        element = np.zeros((), destination.dtype)
        element[()] = value
        if destination.is_contiguous:
            return self._fill(destination, element.tobytes() or bytes(1))
        packed = self.empty(destination.shape, destination.dtype)
        self.fill(packed, element)
        return self.copy(packed, destination)

    @contextmanager
    def capture(self) -> Iterator[Graph]:
        """Records this stream's launches, copies, fills and replays into a graph, and runs none of them.

        A buffer from `zeros` or `upload` gets its contents in each replay. Downloads and waits are refused meanwhile.
        """
        graph = Graph()
        self._begin_capture()
        try:
            yield graph
        except BaseException:
            self._end_capture(None)
            raise
        self._end_capture(graph)

    def synchronize(self, timeout: float | None = None) -> None:
        """Blocks until all the work so far has finished, as Fence.wait does."""
        self.fence().wait(timeout)


def as_bytes(contiguous: NDArray[Any]) -> NDArray[np.uint8]:
    return contiguous.reshape(-1).view(np.uint8)


def check_alike(source: Buffer | NDArray[Any], destination: Buffer) -> None:
    if (source.shape, source.dtype) != (destination.shape, destination.dtype):
        raise ValueError(
            f"cannot copy {source.dtype} of shape {source.shape} to {destination.dtype} of shape {destination.shape}"
        )

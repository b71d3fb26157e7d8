"""Arrays in memory that GPUs use."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _dlpack, _native, _strides
from ._types import DType, Shape, ShapeLike, check_plain, scalar_of

if TYPE_CHECKING:
    from ._device import Device


class Buffer(_native.Span):
    """An array in GPU memory, from Stream.upload, zeros or empty, or in host memory, from Device.pinned.

    Indexing, `reshape`, `view` and `transpose` give views of the same memory. Work on a view is ordered as if it used all
    of that. A buffer may be dropped at any time: its memory is reused only when the GPU is done with it.

    A method that moves data does so on a stream of its own, after the work that it depends on.
    """

    __slots__ = ("__weakref__", "_device", "_dtype", "_shape", "_strides")
    _device: Device
    _dtype: DType
    _shape: Shape
    _strides: Shape

    def __new__(
        cls,
        device: Device,
        base: _native.Span,
        shape: Shape,
        dtype: DType,
        *,
        strides: Shape | None = None,
        offset: int = 0,
        is_writable: bool = True,
    ) -> Self:
        is_contiguous = strides is None or _strides.is_in_order(shape, strides, dtype.itemsize)
        if strides is None or is_contiguous:
            strides = _strides.in_order(shape, dtype.itemsize)
        size = _strides.extent(shape, strides, dtype.itemsize)
        buffer = super().__new__(cls, base, offset, size, scalar_of(dtype), is_contiguous, is_writable)
        buffer._device, buffer._dtype, buffer._shape, buffer._strides = device, dtype, shape, strides
        return buffer

    @property
    def device(self) -> Device:
        """The GPU that it was made for."""
        return self._device

    @property
    def dtype(self) -> DType:
        """The type of its elements."""
        return self._dtype

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._shape

    @property
    def strides(self) -> Shape:
        """The bytes from one element to the next along each axis."""
        return self._strides

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._shape)

    @property
    def nbytes(self) -> int:
        """The bytes of all its elements."""
        return self.size * self._dtype.itemsize

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("a buffer with no axes has no length")
        return self._shape[0]

    def __repr__(self) -> str:
        place = "pinned" if self.is_pinned else f"on {self._device.target}"
        return f"<aqlrt.Buffer {self._dtype} {self._shape} {place}>"

    # Views

    def __getitem__(self, key: Any) -> Buffer:
        """A view by NumPy's basic indexing, with no negative step. One element is a buffer with no axes."""
        offset, shape, strides = _strides.index(self._shape, self._strides, key)
        return Buffer(self._device, self, shape, self._dtype, strides=strides, offset=offset)

    def __iter__(self) -> Any:
        return (self[row] for row in range(len(self)))

    def __copy__(self) -> Buffer:
        return self[...]

    def _require_contiguous(self, action: str) -> None:
        if not self.is_contiguous:
            raise ValueError(f"a view with gaps cannot be {action}; use its copy()")

    def reshape(self, *shape: ShapeLike) -> Buffer:
        """A view with another shape, of which one length may be -1."""
        self._require_contiguous("reshaped")
        lengths: Any = shape
        return Buffer(self._device, self, np.empty(self._shape, []).reshape(*lengths).shape, self._dtype)

    def view(self, dtype: DTypeLike) -> Buffer:
        """A view of the same bytes as another type. If that has another size, so has the last axis."""
        element, size = np.dtype(dtype), self._dtype.itemsize
        check_plain(element)
        if element.itemsize == size and not element.shape:
            return Buffer(self._device, self, self._shape, element, strides=self._strides)
        self._require_contiguous("viewed as a type of another size")
        if not self._shape or not element.itemsize or self._shape[-1] * size % element.itemsize:
            raise ValueError(
                f"the last axis of {self!r} is not a whole number of {element}; slice or reshape it"
            )
        shape = (*self._shape[:-1], self._shape[-1] * size // element.itemsize, *element.shape)
        return Buffer(self._device, self, shape, element.base)

    def transpose(self, *axes: int) -> Buffer:
        """A view with its axes in this order, or else reversed."""
        order = [range(self.ndim)[axis] for axis in axes] if axes else range(self.ndim)[::-1]
        if sorted(order) != list(range(self.ndim)):
            raise ValueError(f"{axes} does not name each of the {self.ndim} axes once")
        shape, strides = (tuple(numbers[axis] for axis in order) for numbers in (self._shape, self._strides))
        return Buffer(self._device, self, shape, self._dtype, strides=strides)

    @property
    def T(self) -> Buffer:  # noqa: N802
        """A view with its axes reversed."""
        return self.transpose()

    def readonly(self) -> Buffer:
        """A view that a launch only reads. Such launches do not wait for each other, and their faults leave it usable.

        A parameter that is declared `const` is treated this way without it.
        """
        return Buffer(self._device, self, self._shape, self._dtype, strides=self._strides, is_writable=False)

    def _bytes(self) -> Buffer:
        """A view of all the bytes from its first element to its last, including the gaps."""
        return Buffer(self._device, self, (self._extent,), np.dtype(np.uint8))

    # Data

    def fill(self, value: Any) -> None:
        """Sets every element, and returns at once."""
        self._device.stream().fill(self, value)

    def copy(self) -> Buffer:
        """A contiguous buffer in GPU memory with the same elements."""
        return self._device.stream().upload(self)

    def __setitem__(self, key: Any, value: ArrayLike | Buffer) -> None:
        """Sets some elements to those of a buffer, or to any other value, which is converted as NumPy does."""
        target, stream = self[key], self._device.stream()
        if isinstance(value, Buffer):
            stream.copy(value, target)
        elif (array := np.asarray(value, self._dtype)).ndim == 0:
            stream.fill(target, array)
        else:
            stream.write(np.broadcast_to(array, target.shape), target)

    def numpy(self) -> NDArray[Any]:
        """Its elements, once the work that writes them has finished.

        For a pinned buffer that is a view, which also waits for the readers. Ask again after queuing more work on it.
        """
        if not self.is_pinned:
            return self._device.stream().download(self)
        interface = {
            "version": 3,
            "data": (self._host_address(), not self.is_writable),
            "shape": (self._extent,),
            "typestr": "|u1",
        }
        contents = np.asarray(SimpleNamespace(__array_interface__=interface, owner=self))
        return np.ndarray(self._shape, self._dtype, contents, strides=self._strides)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        is_converted = dtype is not None and np.dtype(dtype) != self._dtype
        if copy is False and (is_converted or not self.is_pinned):
            raise ValueError(
                "an array without a copy needs a pinned buffer of the same type; leave out copy=False"
            )
        return self.numpy().astype(
            self._dtype if dtype is None else dtype, copy=bool(copy) and self.is_pinned
        )

    def item(self) -> Any:
        """Its one element, as a Python value."""
        return self.numpy().item()

    def __bool__(self) -> bool:
        return bool(self._shape or self.item())

    def __eq__(self, other: object) -> Any:
        """Compares elements with numbers and arrays, as NumPy does. Two buffers with axes compare by identity."""
        if other is None or isinstance(other, Buffer) and (self._shape or other._shape):
            return self is other
        return self.numpy() == other

    def __ne__(self, other: object) -> Any:
        return (self == other) ^ True

    __hash__ = object.__hash__

    def __contains__(self, value: object) -> bool:
        return value in self.numpy()

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    # DLPack

    def __dlpack_device__(self) -> tuple[int, int]:
        return _native.dlpack_device(self)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A capsule for another library, once the work on the buffer has finished."""
        return _dlpack.export(self, stream, max_version, dl_device, copy)

    # What Triton and its autotuner call on a tensor, under PyTorch's names

    def data_ptr(self) -> int:
        """Its address."""
        return self.address

    def ptr_range(self) -> int:
        """The bytes from its first element to the end of its last."""
        return self._extent

    def stride(self, axis: int | None = None) -> Any:
        """The elements from one to the next along an axis, or a tuple for all."""
        strides = tuple(stride // self._dtype.itemsize for stride in self._strides)
        return strides if axis is None else strides[axis]

    def zero_(self) -> None:
        """Sets every element to zero."""
        self.fill(np.zeros((), self._dtype))

    def copy_(self, source: Buffer) -> None:
        """Takes the elements of another buffer."""
        self[...] = source

    clone = copy

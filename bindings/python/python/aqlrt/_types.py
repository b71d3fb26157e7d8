"""NumPy's types and shapes, as the GPU can use them."""

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
ShapeLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

# NumPy's name for each type of number, by Rust's.
NUMPY_NAMES = {
    "bool": "bool",
    "bf16": "bfloat16",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
SCALARS = {name: scalar for scalar, name in NUMPY_NAMES.items()} | {"complex64": "f32", "complex128": "f64"}


@lru_cache(maxsize=256)
def scalar_of(dtype: DType) -> str:
    """Rust's name for the type of its numbers, or nothing for a record and the like."""
    return SCALARS.get(dtype.name, "")


def is_native(dtype: DType) -> bool:
    """NumPy's own `isnative` does not look into subarrays."""
    if dtype.subdtype:
        return is_native(dtype.base)
    return all(is_native(field[0]) for field in dtype.fields.values()) if dtype.fields else dtype.isnative


def check_plain(dtype: DType) -> None:
    """Refuses a type whose bytes would mean something else to the GPU."""
    if dtype.hasobject or not is_native(dtype):
        raise TypeError(f"the GPU cannot use {dtype!r}; convert to numbers in native byte order with astype")


def layout(shape: ShapeLike, dtype: DTypeLike) -> tuple[Shape, DType, int]:
    """The shape, the type of an element and the bytes of a new array."""
    axes: Any = shape if isinstance(shape, Sequence) or np.ndim(shape) else [shape]  # type: ignore[arg-type]
    extents, element = tuple(map(operator.index, axes)), np.dtype(dtype)
    # A string type with no length gets a length of 1, as in NumPy.
    element = element if element.itemsize else np.empty(0, element).dtype
    check_plain(element)
    if any(extent < 0 for extent in extents):
        raise ValueError(f"the shape {extents} has a negative extent")
    # The size is capped at 64 bits, so that a huge one fails as out of memory and not as an overflow.
    return extents + element.shape, element.base, min(math.prod(extents) * element.itemsize, 2**64 - 1)

"""Where the elements of a view lie. Strides count bytes, and none is negative."""

import itertools
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._types import Shape


def in_order(shape: Shape, itemsize: int) -> Shape:
    """The strides of C's order."""
    strides = itertools.accumulate(reversed(shape), operator.mul, initial=itemsize)
    return tuple(strides)[-2::-1]


def is_in_order(shape: Shape, strides: Shape, itemsize: int) -> bool:
    wanted = in_order(shape, itemsize)
    return 0 in shape or all(
        length == 1 or a == b for length, a, b in zip(shape, strides, wanted, strict=True)
    )


def extent(shape: Shape, strides: Shape, itemsize: int) -> int:
    """The bytes from the first element to the end of the last."""
    return 0 if 0 in shape else itemsize + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))


def index(shape: Shape, strides: Shape, key: Any) -> tuple[int, Shape, Shape]:
    """The offset, shape and strides that NumPy's basic indexing gives."""
    items = list(key) if isinstance(key, tuple) else [key]
    for item in items:
        is_integer = isinstance(item, int | np.integer) and not isinstance(item, bool)
        if not (is_integer or isinstance(item, slice) or item is None or item is ...):
            raise TypeError(
                "a buffer takes integers, slices, None and ... as indices; download it for others"
            )
    # An array of empty elements takes no memory, and has NumPy's errors for a wrong index.
    np.empty(shape, np.dtype([]))[key]
    if ... not in items:
        items.append(...)
    unnamed = len(shape) - sum(item is not None and item is not ... for item in items)
    items[items.index(...) : items.index(...) + 1] = [slice(None)] * unnamed

    offset, axes, old_axes = 0, list[tuple[int, int]](), zip(shape, strides, strict=True)
    for item in items:
        if item is None:
            axes.append((1, 0))
            continue
        length, stride = next(old_axes)
        chosen = range(length)[item]
        if isinstance(chosen, int):
            offset += chosen * stride
        elif chosen.step < 0 and len(chosen) > 1:
            raise TypeError(
                "a buffer takes no slice with a negative step; reverse it in a kernel or on the host"
            )
        else:
            offset += chosen.start * stride
            axes.append((len(chosen), abs(chosen.step) * stride if len(chosen) > 1 else stride))
    lengths = tuple(length for length, _ in axes)
    return 0 if 0 in lengths else offset, lengths, tuple(stride for _, stride in axes)


@dataclass(frozen=True)
class Axis:
    """One axis of a copy."""

    length: int
    source: int
    destination: int


def rectangles(
    shape: Shape, source: Shape, destination: Shape, itemsize: int
) -> tuple[list[tuple[int, int]], tuple[int, int, int, int]]:
    """Splits a copy into few rectangles. Gives the two offsets of each, and the width, height and pitches of all."""
    if 0 in shape:
        return [], (0, 0, 0, 0)
    # The bytes of an element are the innermost axis.
    axes = [Axis(itemsize, 1, 1)]
    wanted = (Axis(*each) for each in zip(shape, source, destination, strict=True) if each[0] > 1)
    for axis in sorted(wanted, key=lambda axis: axis.destination):
        last = axes[-1]
        if (axis.source, axis.destination) == (last.length * last.source, last.length * last.destination):
            axes[-1] = Axis(last.length * axis.length, last.source, last.destination)
        else:
            axes.append(axis)
    width = axes.pop(0).length
    possible = [axis for axis in axes if min(axis.source, axis.destination) >= width]
    rows = max(possible, key=lambda axis: axis.length, default=Axis(1, width, width))
    offsets = [(0, 0)]
    for axis in axes:
        if axis is not rows:
            steps = range(axis.length)
            offsets = [(a + n * axis.source, b + n * axis.destination) for a, b in offsets for n in steps]
    return offsets, (width, rows.length, rows.source, rows.destination)

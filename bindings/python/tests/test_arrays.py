"""NumPy arrays go in and come out."""

from typing import Any

import aqlrt
import numpy as np
import pytest
from aqlrt import Stream
from numpy.typing import NDArray


@pytest.mark.parametrize(
    "array",
    [
        np.array(3.5),
        np.zeros((0, 4), np.int16),
        np.arange(24, dtype=np.float16).reshape(2, 3, 4).T,
        np.arange(101, dtype=np.uint8)[::-3],
        np.array([True, False]),
        np.array([(1, 2j)], [("count", "i2"), ("phase", "c8")]),
        np.arange(7_000_001, dtype=np.uint32),
    ],
)
def test_round_trip(stream: Stream, array: NDArray[Any]) -> None:
    np.testing.assert_array_equal(stream.download(stream.upload(array)), array, strict=True)


def test_an_array_is_free_again_once_it_is_uploaded(stream: Stream, stall: Any) -> None:
    array = np.arange(1000)
    buffer = stream.upload(array)
    array[:] = 0
    stall.release()
    assert stream.download(buffer).sum() == 499_500


def test_views_are_copied_across_streams(gpu: aqlrt.Device, stream: Stream) -> None:
    source, destination = stream.upload(np.arange(6, dtype=np.int8)), stream.zeros(6, np.int8)
    gpu.stream().copy(source[-3:], destination[1:][:3])
    stream.write(np.array([9], np.int8), destination[5:])
    assert stream.download(destination).tolist() == [0, 3, 4, 5, 0, 9]
    assert (destination[4:2].shape, destination[2:].address - destination.address) == ((0,), 2)


def test_what_would_be_misread_is_refused(stream: Stream) -> None:
    buffer = stream.zeros(4, np.float32)
    for array in (np.array([None]), np.zeros(1, ">f4")):
        with pytest.raises(TypeError, match="astype"):
            stream.upload(array)
    with pytest.raises(ValueError, match="cannot copy float64"):
        stream.write(np.zeros(4), buffer)
    with pytest.raises(ValueError, match="negative"):
        stream.zeros((-2, -2), np.int8)
    with pytest.raises(MemoryError, match="out of GPU memory"):
        stream.zeros(1 << 50, np.int8)
    with pytest.raises(MemoryError, match="out of GPU memory"):
        stream.empty((1 << 40, 1 << 40), np.int8)

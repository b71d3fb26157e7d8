"""Views, fills and pinned arrays behave as NumPy's do."""

import copy
import gc
import random

import aqlrt
import numpy as np
import pytest
from aqlrt import Grid
from conftest import ONE


def random_key(rng, shape):
    def item(length):
        if length and rng.random() < 0.25:
            return rng.randrange(-length, length)
        start, stop = (rng.choice([None, rng.randint(-length - 1, length + 1)]) for _ in range(2))
        return slice(start, stop, rng.choice([None, None, 2, 3]))

    items = [item(length) for length in shape]
    cut = rng.randint(0, len(items))
    key = rng.choice([items, items[:cut], [..., *items[cut:]]])
    if rng.random() < 0.2:
        key.insert(0, None)
    return tuple(key)


@pytest.mark.parametrize("kind", ["stream", "copy_stream"])
def test_random_views_are_read_written_and_filled(gpu, kind):
    rng, stream = random.Random(17), getattr(gpu, kind)()
    for turn in range(150):
        shape = tuple(rng.randint(1, 6) for _ in range(rng.randint(0, 4)))
        host = (
            np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(rng.choice(["u1", "i2", "f4", "c16"]))
        )
        buffer, key = stream.upload(host), random_key(rng, shape)
        view, expected = buffer[key], host[key if ... in key else (*key, ...)]
        if rng.random() < 0.3:
            view, expected = view.T, expected.T
        assert view.is_contiguous == expected.flags.c_contiguous
        np.testing.assert_array_equal(stream.download(view), expected, strict=True)
        if turn % 2:
            stream.fill(view, 7)
            expected[...] = 7
        else:
            expected[...] = np.asarray(expected + 1)
            stream.write(expected, view)
        np.testing.assert_array_equal(np.asarray(buffer), host, strict=True)


def test_a_buffer_is_a_sequence(stream):
    host = np.arange(12, dtype=np.float32).reshape(3, 4)
    buffer = stream.upload(host)
    assert (len(buffer), buffer.size, buffer.ndim, buffer.nbytes, buffer.strides) == (3, 12, 2, 48, (16, 4))
    assert [row.numpy().tolist() for row in buffer] == host.tolist()
    assert (float(buffer[1, -1]), int(buffer[2][0]), bool(buffer[0, 0]), bool(buffer[:0])) == (
        7,
        8,
        False,
        True,
    )
    assert buffer[1, 1] == 5 and buffer[1, 1] != buffer[0, 0] and 6 in buffer[1] and (buffer == host).all()
    assert buffer in {buffer} and buffer != copy.copy(buffer) and copy.copy(buffer.device) is buffer.device
    for target in (buffer, host):
        target[0] = [9, 8, 7, 6]
        target[1:, 2] = -1
        target[1:] = target[:-1]
        target[2].fill(0.5)
    np.testing.assert_array_equal(buffer, host)


def test_reshape_and_view_share_memory(stream):
    buffer = stream.upload(np.arange(8, dtype=np.uint32))
    assert buffer.reshape(2, -1).shape == buffer.reshape((2, 4)).shape == (2, 4)
    buffer.reshape(2, 4).view(np.uint16)[1, 1] = 1
    buffer[:2].view(np.float32).fill(1)
    assert buffer.numpy().tolist() == [0x3F80_0000] * 2 + [2, 3, 0x1_0004, 5, 6, 7]
    assert buffer.view(("u1", 4)).shape == (8, 4)


def test_records_are_filled(stream):
    dtype = np.dtype([("tag", "u1"), ("pair", "f4", 2)])
    buffer, expected = stream.empty(5000, dtype), np.zeros(5000, dtype)
    buffer.fill((3, [1.5, 2.5]))
    expected[...] = (3, [1.5, 2.5])
    np.testing.assert_array_equal(buffer.numpy(), expected)


def test_wrong_views_name_the_cure(module, stream):
    buffer = stream.zeros((4, 3), np.float32)
    cases = [
        (IndexError, "out of bounds", lambda: buffer[4]),
        (IndexError, "too many", lambda: buffer[0, 0, 0]),
        (TypeError, "negative step", lambda: buffer[::-1]),
        (TypeError, "download it", lambda: buffer[[0, 1]]),
        (TypeError, "no length", lambda: len(buffer[0, 0])),
        (ValueError, "cannot reshape", lambda: buffer.reshape(5, -1)),
        (ValueError, r"copy\(\)", lambda: buffer.T.reshape(-1)),
        (ValueError, "whole number of float64", lambda: buffer.view(np.float64)),
        (ValueError, "read-only", lambda: buffer.readonly()[1:].fill(1)),
        (ValueError, "copy=False", lambda: np.asarray(buffer, copy=False)),
        (
            aqlrt.LaunchError,
            "pass a copy",
            lambda: stream.launch(module.kernel("scale"), ONE, buffer[:, 0], 2),
        ),
    ]
    for error, words, call in cases:
        with pytest.raises(error, match=words):
            call()


@pytest.mark.parametrize("dtype", [[("p", ">f4", 3)], [("a", [("b", ">i2", (2, 2))], 2)], (">f8", 2)])
def test_a_foreign_byte_order_is_refused_at_any_depth(gpu, module, stream, dtype):
    array = np.zeros(2, dtype)
    calls = [
        lambda: stream.upload(array),
        lambda: stream.empty(2, dtype),
        lambda: gpu.pinned(2, dtype),
        lambda: stream.zeros(48, np.uint8).view(dtype),
        lambda: module.write("counter", array),
        lambda: stream.launch(module.kernel("unpack"), ONE, array, (0, 0), None, None),
    ]
    for call in calls:
        with pytest.raises(TypeError, match="native byte order"):
            call()


def test_a_pinned_array_is_shared_with_kernels_and_copies(gpu, module, stream, stall):
    pinned, copier = gpu.pinned((2, 64), np.float32), gpu.copy_stream()
    pinned.numpy()[0] = np.arange(64)
    stream.launch(module.kernel("scale"), Grid.items(64, 64), pinned[0], 2)
    staged = copier.upload(pinned[0])
    copied = copier.copy(staged, pinned[1])
    assert not copied.is_done()
    stall.release()
    array = np.asarray(pinned[:, ::2], copy=False)
    del pinned
    gc.collect()
    gpu.pinned((2, 64), np.float32).fill(-1)
    assert array.tolist() == [list(range(0, 128, 4))] * 2
    with pytest.raises(ValueError, match="a copy stream takes no launches"):
        copier.launch(module.kernel("count"), ONE)

"""DLPack with NumPy, and with capsules of our own. `scripts/interop --long python_cupy` has CuPy."""

import gc

import aqlrt
import numpy as np
import pytest
from conftest import ONE


class Foreign:
    """Hides a buffer behind the protocol, as a library from before or after version 1."""

    def __init__(self, buffer, is_versioned):
        self.buffer, self.keywords = buffer, {"stream", "max_version"} if is_versioned else {"stream"}

    def __dlpack_device__(self):
        return self.buffer.__dlpack_device__()

    def __dlpack__(self, **keywords):
        if set(keywords) - self.keywords:
            raise TypeError("unexpected keyword")
        return self.buffer.__dlpack__(**keywords)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "f2", "f4", "c16"])
def test_numpy_gets_a_copy_and_gives_one(gpu, dtype):
    host = np.arange(12).reshape(3, 4).astype(dtype)
    buffer = gpu.from_dlpack(host.T)
    assert buffer.__dlpack_device__() == (10, 0)
    np.testing.assert_array_equal(
        np.from_dlpack(buffer[1:, ::2], device="cpu", copy=True), host.T[1:, ::2], strict=True
    )
    np.testing.assert_array_equal(aqlrt.from_dlpack(Foreign(buffer, True)).numpy(), host.T, strict=True)


def test_an_export_follows_the_work_on_the_buffer(gpu, module, stream, stall):
    pinned = gpu.pinned(1, np.float32)
    pinned[0] = 3
    stream.launch(module.kernel("scale"), ONE, pinned, 2)
    stall.release()
    shared, copied = np.from_dlpack(pinned), np.from_dlpack(pinned, copy=True)
    assert shared == copied == 6
    shared[0] = 8
    assert (stream.download(pinned), copied) == (8, 6)


@pytest.mark.parametrize("is_versioned", [False, True])
def test_a_capsule_of_our_own_is_the_same_memory(gpu, module, stream, is_versioned):
    buffer = stream.upload(np.ones((2, 3), np.float32))
    back = aqlrt.from_dlpack(Foreign(buffer.T, is_versioned))
    assert (back.device, back.address, back.strides) == (gpu, buffer.address, (4, 12))
    stream.launch(module.kernel("scale"), ONE, Foreign(buffer[1], is_versioned), 5)
    del buffer
    gc.collect()
    assert back.numpy().tolist() == [[1, 5], [1, 1], [1, 1]]


def test_a_capsule_that_nobody_takes_frees_its_memory():
    stream = aqlrt.Device.emulated("gfx1100:vram=256M").stream()
    for keywords in ({}, {"max_version": (1, 0)}, {"stream": 0}, {"stream": -1}):
        assert "dltensor" in repr(stream.empty(150 << 20, np.uint8).__dlpack__(**keywords))


def test_what_cannot_be_shared_is_refused(stream):
    buffer = stream.zeros(2, np.float32)
    cases = [
        ("copy=False", lambda: np.from_dlpack(buffer, device="cpu", copy=False)),
        ("copy it there first", lambda: buffer.__dlpack__(dl_device=(2, 0))),
        ("no type for", lambda: buffer.view([("x", "f4")]).__dlpack__()),
        ("read-only", lambda: buffer.readonly().__dlpack__()),
        ("Device.from_dlpack copies", lambda: aqlrt.from_dlpack(np.zeros(2))),
    ]
    for words, call in cases:
        with pytest.raises(BufferError, match=words):
            call()
    assert not aqlrt.from_dlpack(Foreign(buffer.readonly(), True)).is_writable

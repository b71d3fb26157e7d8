# mypy: ignore-errors
"""Passes arrays between aqlrt and CuPy with no copy. Prints "ok NAME" for each case that works."""

import gc
import importlib
import signal
import sys
import threading
import time

import aqlrt
import numpy as np

if "serve" in sys.argv:
    aqlrt.serve_hip()
cupy = importlib.import_module("cupy")

# Both sides have a kernel that is slow enough to be overtaken.
SLOW = """
extern "C" __global__ void slow_add(float *values, float more, int turns) {
    float value = values[threadIdx.x];
    for (volatile int turn = 0; turn < turns; turn = turn + 1);
    values[threadIdx.x] = value + more;
}"""
gpu = aqlrt.Device(0)
stream, grid, TURNS = gpu.stream(), aqlrt.Grid.groups(1, 64), 100_000
ours, theirs = gpu.compile(SLOW).kernel("slow_add"), cupy.RawKernel(SLOW, "slow_add")


def add_in_cupy(array, more, turns=TURNS):
    theirs((1,), (64,), (array, np.float32(more), np.int32(turns)))


def to_cupy():
    buffer = stream.upload(np.arange(64, dtype=np.float32))
    stream.launch(ours, grid, buffer, 1, TURNS)
    array = cupy.from_dlpack(buffer)
    assert array.data.ptr == buffer.address and array.get().tolist() == list(range(1, 65))
    add_in_cupy(array, 2)
    stream.launch(ours, grid, buffer, 4, TURNS)
    assert array.get()[0] == 7
    add_in_cupy(array, 8)
    del array
    assert buffer.numpy()[0] == 15
    view = cupy.from_dlpack(buffer.reshape(8, 8).T[1:])
    assert view.strides == (4, 32) and view.get().tolist() == buffer.numpy().reshape(8, 8).T[1:].tolist()


def from_cupy():
    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.zeros(64, cupy.float32)
        add_in_cupy(array, 1)
        stream.launch(ours, grid, array, 2, TURNS)
        assert array.get().tolist() == [3] * 64
    buffer = aqlrt.from_dlpack(array.reshape(8, 8)[2:, ::2])
    assert (buffer.device, buffer.address, buffer.shape) == (gpu, array.data.ptr + 64, (6, 4))
    gpu.copy_stream().fill(buffer, 5)
    assert array.get().sum() == 3 * 40 + 5 * 24


def lifetimes():
    pool = cupy.get_default_memory_pool()
    gc.collect()
    time.sleep(0.2)
    before = pool.used_bytes()
    buffer = aqlrt.from_dlpack(cupy.asarray(np.full(1000, 7, np.int16)))
    assert pool.used_bytes() > before and buffer.numpy().tolist() == [7] * 1000
    del buffer
    deadline = time.monotonic() + 30
    while pool.used_bytes() > before:
        assert time.monotonic() < deadline, "CuPy never got its memory back"
        time.sleep(0.01)

    with cupy.cuda.Stream(non_blocking=True):
        add_in_cupy(cupy.from_dlpack(stream.zeros(64, np.float32)), 1)
    successors = [stream.zeros(64, np.float32) for _ in range(8)]
    cupy.cuda.Device().synchronize()
    assert not any(each.numpy().any() for each in successors)


def graph():
    array = cupy.zeros(64, cupy.float32)
    with stream.capture() as captured:
        stream.launch(ours, grid, array, 1, TURNS)
    for _ in range(2):
        add_in_cupy(array, 10)
        stream.replay(captured)
    assert array.get()[0] == 22


def ctrl_c():
    array = cupy.zeros(64, cupy.float32)
    buffer = aqlrt.from_dlpack(array)
    add_in_cupy(array, 1, 30 * TURNS)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    try:
        buffer.numpy()
    except KeyboardInterrupt:
        assert not cupy.cuda.Stream.null.done and buffer.numpy()[0] == 1
    else:
        raise AssertionError("the wait for HIP was deaf")


def refusal():
    try:
        cupy.from_dlpack(aqlrt.Device.emulated("gfx1100").stream().zeros(1, np.float32))
    except BufferError as error:
        assert "use Device(0)" in str(error)
    else:
        raise AssertionError("HIP was given memory of another machine")


for case in (to_cupy, from_cupy, lifetimes, graph, ctrl_c, refusal):
    case()
    print("ok", case.__name__, flush=True)
kept_until_the_end = cupy.from_dlpack(stream.zeros(1, np.int8)), aqlrt.from_dlpack(cupy.zeros(1))

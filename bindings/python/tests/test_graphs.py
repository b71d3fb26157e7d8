"""Graphs and timing."""

import time

import numpy as np
import pytest
from aqlrt import Grid
from conftest import ONE


def test_a_graph_replays_launches_copies_and_fills(gpu, module, stream):
    vadd, scale = module.kernel("vadd"), module.kernel("scale")
    given, total, grid = gpu.pinned(8, np.float32), stream.zeros(8, np.float32), Grid.items(8, 8)
    with stream.capture() as graph:
        step = stream.upload(given)
        stream.fill(step[6:], 1)
        stream.launch(scale, grid, step, 2)
        stream.launch(vadd, grid, total, step, total, 8)
    assert graph.kernels == [scale, vadd] and not stream.download(total).any()
    with stream.capture() as twice:
        stream.replay(graph)
        stream.replay(graph)

    given[:] = np.arange(8)
    stream.replay(twice)
    graph.set_arguments(0, step, 10)
    graph.set_grid(0, Grid.items(2, 2))
    gpu.stream().replay(graph)
    step = np.array([0, 1, 2, 3, 4, 5, 1, 1])
    assert total.numpy().tolist() == (4 * step + step * ([10] * 2 + [1] * 6)).tolist()
    with pytest.raises(IndexError, match="no launch 2"):
        graph.set_grid(2, grid)


def test_a_capture_that_fails_leaves_the_stream_running(module, stream):
    buffer = stream.zeros(1, np.int32)
    with pytest.raises(ValueError, match="captured"), stream.capture() as graph:
        stream.fill(buffer, 1)
        stream.download(buffer)
    with pytest.raises(ValueError, match="unfinished or has failed"):
        stream.replay(graph)
    stream.launch(module.kernel("count"), ONE).wait()
    assert stream.download(buffer) == 0


def test_the_time_between_fences_covers_a_stall(gpu, stream, stall):
    other, before = gpu.stream(), time.monotonic()
    start = other.timed_fence()
    end = stream.timed_fence()
    start.wait()
    time.sleep(0.02)
    stall.release()
    assert 0.01 < end.seconds_since(start) < time.monotonic() - before + 0.01
    with pytest.raises(ValueError, match="has no time"):
        stream.fence().seconds_since(start)

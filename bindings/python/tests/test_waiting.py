"""Waits let other threads and Ctrl-C through, and nothing is freed under a kernel."""

import gc
import itertools
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import aqlrt
import numpy as np
import pytest
from aqlrt import Grid, Module, Stream
from conftest import KERNELS, ONE, Stall


def test_a_timeout_cancels_nothing(gpu: aqlrt.Device, stall: Stall) -> None:
    follower = gpu.stream()
    follower.wait_for(stall.fence)
    for timeout in (0, 0.01):
        with pytest.raises(TimeoutError, match="await is still running"):
            follower.synchronize(timeout)
    assert not stall.fence.is_done()
    stall.release()
    follower.synchronize(float("inf"))
    assert stall.fence.is_done()


def test_another_thread_cancels_an_endless_kernel(gpu: aqlrt.Device, module: Module, stream: Stream) -> None:
    stream.launch(module.kernel("await"), ONE, stream.zeros(1, np.int32))
    threading.Timer(0.05, stream.cancel).start()
    with pytest.raises(aqlrt.CancelledError):
        stream.synchronize(60)
    fresh = gpu.stream()
    assert fresh.download(fresh.upload(np.array([3], np.int32))) == 3


def test_another_thread_runs_during_a_wait(stall: Stall) -> None:
    releaser = threading.Timer(0.05, stall.release)
    releaser.start()
    stall.fence.wait(60)
    releaser.join()
    assert stall.fence.is_done()


def assert_interrupted(call: Callable[[], object]) -> None:
    # A shell starts background jobs with SIGINT ignored, and Python then installs no handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        call()


def test_ctrl_c_ends_every_kind_of_wait(
    gpu: aqlrt.Device, module: Module, stream: Stream, stall: Stall
) -> None:
    small, pinned, count = stream.zeros(1, np.int8), gpu.pinned(1, np.int8), module.kernel("count")
    stream.copy(small, pinned)
    with stream.capture() as graph:
        stream.launch(count, ONE)
    stream.replay(graph)
    graph.set_grid(0, ONE)
    end = stream.timed_fence()
    calls: list[Callable[[], object]] = [
        stall.fence.wait,
        small.item,
        small.__dlpack__,
        pinned.numpy,
        lambda: end.seconds_since(end),
        lambda: stream.replay(graph),
        lambda: stream.download(small),
        lambda: stream.upload(np.zeros(40 << 20, np.int8)),
        lambda: module.read("counter", np.int32),
        lambda: [stream.launch(count, ONE) for _ in itertools.count()],
    ]
    for call in calls:
        assert_interrupted(call)
    # Another thread now blocks with the stream in its hands.
    blocked = threading.Thread(target=lambda: [stream.launch(count, ONE) for _ in range(10)])
    blocked.start()
    assert_interrupted(lambda: [stream.fence() for _ in itertools.count()])
    stall.release()
    blocked.join()
    assert stream.download(small) == 0


@pytest.mark.parametrize("allocate", ["zeros", "empty"])
def test_ctrl_c_ends_a_wait_for_memory(allocate: str) -> None:
    gpu = aqlrt.Device.emulated("gfx1100:vram=256M")
    endless, other = gpu.stream(), gpu.stream()
    most = endless.empty(40 << 20, np.int32)
    endless.fill(most[:1], 0)
    endless.launch(gpu.load(KERNELS).kernel("await"), ONE, most)
    del most
    assert_interrupted(lambda: getattr(other, allocate)(40 << 20, np.int32))
    endless.cancel()
    assert len(other.empty(40 << 20, np.int32)) == 40 << 20


def test_a_signal_handler_may_cancel_the_stream_that_is_waited_for(module: Module, stream: Stream) -> None:
    stream.launch(module.kernel("await"), ONE, stream.zeros(1, np.int32))
    signal.signal(signal.SIGUSR1, lambda *_: stream.cancel())
    threading.Timer(0.1, signal.raise_signal, [signal.SIGUSR1]).start()
    with pytest.raises(aqlrt.CancelledError):
        stream.upload(np.zeros(40 << 20, np.int8))


def test_readers_do_not_wait_for_each_other(
    gpu: aqlrt.Device, module: Module, stream: Stream, stall: Stall
) -> None:
    vadd, other = module.kernel("vadd"), gpu.stream()
    shared, early, late = (other.upload(np.ones(1, np.float32)) for _ in range(3))
    stream.launch(vadd, ONE, shared, shared, late, 1)
    other.launch(vadd, ONE, shared, shared, early, 1, uses=[shared.readonly()]).wait(60)
    assert early.item() == 2 and not stall.fence.is_done()


def test_the_collector_cannot_free_what_a_kernel_will_use(
    gpu: aqlrt.Device, stream: Stream, stall: Stall
) -> None:
    xs = np.arange(1024, dtype=np.float32)
    total = stream.zeros(len(xs), np.float32)
    vadd, a, b = gpu.load(KERNELS).kernel("vadd"), stream.upload(xs), stream.upload(xs)
    addresses = {a.address, b.address}
    stream.launch(vadd, Grid.items(len(xs), 256), a, b, total, len(xs))
    del vadd, a, b
    gc.collect()

    other = gpu.stream()
    usurpers = [other.upload(-xs) for _ in range(8)]
    other.synchronize()
    assert addresses.isdisjoint(buffer.address for buffer in usurpers)
    stall.release()
    np.testing.assert_array_equal(stream.download(total), 2 * xs)


def test_threads_share_a_stream_and_a_buffer(module: Module, stream: Stream) -> None:
    count, rows = module.kernel("count"), stream.zeros((4, 100), np.int64)

    def work(row: int) -> bool:
        for _ in range(200):
            stream.launch(count, ONE)
        stream.write(np.full((1, 100), row), rows[row : row + 1])
        return bool((stream.download(rows[row : row + 1]) == row).all())

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))
    assert module.read("counter", np.int32) == 40 + 800


def test_threads_with_a_stream_each_lose_no_update(gpu: aqlrt.Device, module: Module, stream: Stream) -> None:
    vadd, one, total = (
        module.kernel("vadd"),
        stream.upload(np.ones(1, np.float32)),
        stream.zeros(1, np.float32),
    )

    def work(own: Stream) -> None:
        for _ in range(15_000):
            own.launch(vadd, ONE, one, total, total, 1)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, [gpu.stream(), gpu.stream()]))
    assert stream.download(total) == 30_000

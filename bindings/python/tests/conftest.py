"""Each test gets a software GPU of its own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import aqlrt
import numpy as np
import pytest

KERNELS = Path(__file__).parents[2] / "kernels/example.bundle"
ONE = aqlrt.Grid.items(1, 1)


@pytest.fixture
def gpu() -> aqlrt.Device:
    return aqlrt.Device.emulated("gfx1100")


@pytest.fixture
def module(gpu: aqlrt.Device) -> aqlrt.Module:
    return gpu.load(KERNELS)


@pytest.fixture
def stream(gpu: aqlrt.Device) -> aqlrt.Stream:
    return gpu.stream()


@dataclass
class Stall:
    """A kernel that holds up `stream` until `release` is called."""

    fence: aqlrt.Fence
    release: Callable[[], object]


@pytest.fixture
def stall(gpu: aqlrt.Device, module: aqlrt.Module, stream: aqlrt.Stream) -> Iterator[Stall]:
    other, raise_flag = gpu.stream(), module.kernel("raise")
    flag = other.zeros(1, np.int32)
    other.fence().wait()
    fence = stream.launch(module.kernel("await"), ONE, flag)
    stall = Stall(fence, lambda: other.launch(raise_flag, ONE, flag.address))
    yield stall
    stall.release()
    fence.wait()

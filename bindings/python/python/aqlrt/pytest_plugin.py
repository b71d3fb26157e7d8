"""The fixture `aqlrt_gpu`, which pytest finds once the package is installed."""

from collections.abc import Iterator

import pytest

from ._device import Device

DEFAULT_TARGET = "gfx1100"
# How long a test's kernels may go on after its end.
PATIENCE_SECONDS = 60


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--aqlrt-target",
        action="append",
        metavar="GPU",
        help=f"run each test that uses aqlrt_gpu on this software GPU; may repeat (default: {DEFAULT_TARGET})",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "aqlrt_target(*gpus): the software GPUs for this test's aqlrt_gpu")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("aqlrt_target")
    targets = marker.args if marker else metafunc.config.getoption("aqlrt_target")
    if targets and "aqlrt_gpu" in metafunc.fixturenames:
        metafunc.parametrize("aqlrt_gpu", targets, indirect=True)


@pytest.fixture
def aqlrt_gpu(request: pytest.FixtureRequest) -> Iterator[Device]:
    """A fresh software GPU that checks every kernel. A finding or a trap fails the test even if it never waits."""
    gpu = Device.emulated(f"{getattr(request, 'param', DEFAULT_TARGET)},check")
    streams = gpu._streams = []
    yield gpu
    gpu._streams = None
    try:
        unreported = [text for stream in streams if (text := stream._unreported(PATIENCE_SECONDS))]
    finally:
        for stream in streams:
            stream.cancel()
    if unreported:
        pytest.fail("\n".join(dict.fromkeys(unreported)), pytrace=False)

"""The pytest fixture, as a user's test run sees it."""

from conftest import KERNELS

pytest_plugins = ["pytester"]

TESTS = f"""
import aqlrt, numpy as np, pytest

def scale(gpu, length, items):
    stream = gpu.stream()
    values = stream.upload(np.ones(length, np.float32))
    stream.launch(gpu.load({str(KERNELS)!r}).kernel("scale"), aqlrt.Grid.items(items, 1), values, 2)
    return values

def test_sound(aqlrt_gpu):
    assert scale(aqlrt_gpu, 4, 4).numpy().sum() == 8

def test_expected_finding(aqlrt_gpu):
    with pytest.raises(aqlrt.FaultError, match="out-of-bounds"):
        scale(aqlrt_gpu, 4, 5).numpy()

def test_unseen_finding(aqlrt_gpu):
    scale(aqlrt_gpu, 4, 5)

@pytest.mark.aqlrt_target("gfx90a")
def test_marked(aqlrt_gpu):
    assert aqlrt_gpu.target.startswith("gfx90a")
"""


def test_a_finding_fails_a_test_that_never_waits(pytester):
    pytester.makepyfile(TESTS)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=4, errors=1)
    result.stdout.fnmatch_lines(["*teardown of test_unseen_finding*", "*out-of-bounds*"])
    both = pytester.runpytest_subprocess(
        "--aqlrt-target=gfx942", "--aqlrt-target=gfx1201", "-k", "sound or marked"
    )
    both.assert_outcomes(passed=3)

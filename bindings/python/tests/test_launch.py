"""Devices, modules, and arguments checked against the metadata."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import aqlrt
import numpy as np
import pytest
from aqlrt import Grid, Module, Stream
from conftest import KERNELS, ONE


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx1032:small-bar", "gfx1100", "gfx1201"])
def test_vector_add(target: str) -> None:
    gpu = aqlrt.Device.emulated(target)
    stream, xs = gpu.stream(), np.random.default_rng(1).random(10_000, np.float32)
    total = stream.zeros(len(xs), np.float32)
    vadd = gpu.load(KERNELS.read_bytes()).kernel("vadd")
    stream.launch(
        vadd, Grid.covering(len(xs), 256), stream.upload(xs), stream.upload(xs[::-1]), total, len(xs)
    )
    np.testing.assert_array_equal(stream.download(total), xs + xs[::-1])


def test_the_environment_names_the_gpus() -> None:
    def printed(machine: str, code: str) -> str:
        env = {**os.environ, "AQLRT_EMULATE": machine}
        result = subprocess.run(
            [sys.executable, "-c", f"import aqlrt; {code}"], env=env, capture_output=True, text=True
        )
        return result.stdout + result.stderr

    assert printed("gfx1100,gfx1032", "print(aqlrt.device_count(), aqlrt.Device(1).target)") == "2 gfx1032\n"
    assert printed("no-driver", "print(aqlrt.device_count())") == "0\n"
    assert "NoGpuError: the KFD driver is not loaded" in printed("no-driver", "aqlrt.Device()")
    assert "errors.Error: no permission" in printed("gfx1100:no-access", "aqlrt.Device()")


def test_reflection(module: Module) -> None:
    assert module.kernel_names[:2] == ["vadd", "scale"]
    kernel = module.kernel("reverse")
    assert (kernel.required_group_size, kernel.max_group_size, kernel.wave_size) == ((4, 2, 1), 8, 32)
    described = [(each.name, each.type_name, each.offset, each.size, each.kind) for each in kernel.parameters]
    assert described == [
        ("values", "uint*", 0, 8, "global_buffer"),
        ("staging", "uint*", 8, 4, "dynamic_shared_pointer"),
    ]


def test_wrong_files_and_names_are_explained(gpu: aqlrt.Device, module: Module, tmp_path: Path) -> None:
    with pytest.raises(aqlrt.LoadError, match="source code"):
        gpu.load(KERNELS.with_suffix(".cl"))
    with pytest.raises(FileNotFoundError):
        gpu.load(tmp_path / "absent")
    with pytest.raises(aqlrt.NotFoundError, match='did you mean "vadd"'):
        module.kernel("vad")


def test_structs_vectors_and_null(module: Module, stream: Stream) -> None:
    record = np.array((-7, 2.5), np.dtype([("tag", "i1"), ("weight", "f8")], align=True))
    fields = stream.zeros(4, np.float64)
    stream.launch(module.kernel("unpack"), ONE, record, np.array([9, 4], np.int32), fields, None)
    assert stream.download(fields).tolist() == [-7, 2.5, 5, 1]


def test_local_memory_offsets_and_views(module: Module, stream: Stream) -> None:
    values = stream.upload(np.arange(16, dtype=np.uint32).reshape(2, 8))
    grid = Grid.items((4, 2), (4, 2)).offset((0, 100))
    stream.launch(module.kernel("reverse"), grid, values[1:], aqlrt.Local(32))
    assert stream.download(values).tolist() == [list(range(8)), list(range(115, 107, -1))]


def test_a_python_number_takes_the_declared_type(module: Module, stream: Stream) -> None:
    values = stream.upload(np.array([1.5], np.float32))
    for factor in (2, 0.5, np.float32(4)):
        stream.launch(module.kernel("scale"), ONE, values, factor)
    assert stream.download(values) == 6


def test_an_accepted_numpy_type_excuses_no_other_argument(module: Module, stream: Stream) -> None:
    scale, values = module.kernel("scale"), stream.upload(np.array([1], np.float32))
    for factor in (2, 3, 5):
        stream.launch(scale, ONE, values, np.float32(factor))
        with pytest.raises(aqlrt.LaunchError, match="is float, got int32"):
            stream.launch(scale, ONE, values, np.int32(factor))
        with pytest.raises(aqlrt.LaunchError, match="argument 0 is a pointer"):
            stream.launch(scale, ONE, np.float32(factor), 1)
    assert stream.download(values) == 30


@pytest.mark.parametrize("kind", [tuple, list, np.array])
def test_a_size_is_any_sequence_or_integer(kind: Any) -> None:
    assert repr(Grid.groups(kind([2, 3]), kind([4, 5]))) == "Grid.items([8, 15, 1], [4, 5, 1])"
    assert repr(Grid.groups(np.int64(2), kind([4]))) == "Grid.items([8, 1, 1], [4, 1, 1])"


def test_a_kernel_keeps_no_buffer_of_a_finished_launch() -> None:
    gpu = aqlrt.Device.emulated("gfx1100:vram=256M")
    stream, scale = gpu.stream(), gpu.load(KERNELS).kernel("scale")
    for _ in range(3):
        # Two of these do not fit at once.
        most = stream.empty(40 << 20, np.float32)
        stream.fill(most[:1], 3)
        stream.launch(scale, ONE, most, 2, uses=[most])
        assert most[0] == 6
        del most


def test_wrong_arguments_are_refused_and_the_stream_goes_on(module: Module, stream: Stream) -> None:
    floats, doubles = stream.upload(np.array([1], np.float32)), stream.upload([1.0])
    cases: list[tuple[str, list[Any], str]] = [
        ("scale", [floats], "takes 2 arguments, got 1"),
        ("scale", [np.array([1], np.float32), 2], "Stream.upload"),
        ("scale", [doubles, 2], r"is float\*, got float64"),
        ("scale", [floats, np.int32(2)], "is float, got int32"),
        ("scale", [floats, b"12"], "is 4 bytes, got 2"),
        ("scale", [floats, floats], "argument 1"),
        ("scale", [floats, "2"], "got str"),
        ("vadd", [floats, floats, floats, -1], "cannot hold -1"),
        ("vadd", [floats, floats, floats, 1.0], "cannot hold 1.0"),
        ("unpack", [bytes(16), 5, doubles, None], "needs a definite type"),
        ("reverse", [None, 32], "aqlrt.Local"),
        ("reverse", [None, aqlrt.Local(32)], "compiled for groups of"),
    ]
    for name, arguments, words in cases:
        with pytest.raises(aqlrt.LaunchError, match=words):
            stream.launch(module.kernel(name), ONE, *arguments)
    stream.launch(module.kernel("scale"), ONE, floats, 3)
    assert stream.download(floats) == 3


@pytest.mark.parametrize("items", [(), (1, 1, 1, 1), -1, 1 << 32])
def test_impossible_grids(items: Any) -> None:
    with pytest.raises((ValueError, OverflowError)):
        Grid.items(items, 1)


def test_an_empty_grid_launches_nothing(module: Module, stream: Stream) -> None:
    stream.launch(module.kernel("count"), Grid.covering(0, 64))
    assert module.read("counter", np.int32) == 40


def test_variables(module: Module, stream: Stream) -> None:
    assert module.read("counter", np.int32) == 40
    module.write("counter", np.int32(7))
    stream.launch(module.kernel("count"), Grid.groups(3, 5))
    assert module.read("counter", np.int32) == 22
    with pytest.raises(ValueError, match="8"):
        module.write("counter", np.int64(7))


def test_a_trap_is_an_exception_and_other_streams_go_on(
    gpu: aqlrt.Device, module: Module, stream: Stream
) -> None:
    with pytest.raises(aqlrt.FaultError, match="trap"):
        stream.launch(module.kernel("trap"), ONE).wait()
    other = gpu.stream()
    values = other.upload(np.array([2], np.float32))
    other.launch(module.kernel("scale"), ONE, values, 3)
    assert other.download(values) == 6

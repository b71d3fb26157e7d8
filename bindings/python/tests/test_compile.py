"""Source becomes a module. These need clang."""

import signal
import threading

import aqlrt
import numpy as np
import pytest
from aqlrt import Grid
from conftest import ONE

SOURCE = """
extern "C" __global__ void axpy(float a, const float *x, float *y, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + OFFSET;
}
extern "C" __global__ void numbers(double *out, bool b, signed char c, unsigned long u, __half h, float2 v) {
    double all[] = {(double)b, (double)c, (double)u, __half2float(h), v.x, v.y};
    for (int i = 0; i < 6; i++) out[i] = all[i];
}
extern "C" __global__ void fail(const int *declared, int *undeclared, int *output) { __builtin_trap(); }
"""


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("AQLRT_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def compiled(gpu):
    return gpu.compile("#include <hip/hip_fp16.h>" + SOURCE, defines={"OFFSET": 0.5})


def test_plain_numbers_take_the_types_of_the_source(compiled, stream):
    xs = np.arange(100, dtype=np.float32)
    ys, out, numbers = stream.empty(100, np.float32), stream.empty(6, np.float64), compiled.kernel("numbers")
    stream.launch(compiled.kernel("axpy"), Grid.covering(100, 64), 2, stream.upload(xs), ys, len(xs))
    np.testing.assert_array_equal(ys, 2 * xs + 0.5)
    stream.launch(numbers, ONE, out, True, -128, 2**64 - 1, 0.25, (1, 2.5))
    assert out.numpy().tolist() == [1, -128, 2.0**64, 0.25, 1, 2.5]
    for index, wrong in [(0, 2), (1, 128), (2, -1), (3, 1e6), (4, (1, 2, 3)), (4, 1.0)]:
        values = [True, 0, 0, 0, (0, 0)]
        values[index] = wrong
        with pytest.raises(aqlrt.LaunchError, match=f"argument {index + 1} "):
            stream.launch(numbers, ONE, out, *values)


def test_a_trap_spares_what_is_only_read(compiled, gpu, stream):
    declared, said, output = (stream.upload(np.array([value], np.int32)) for value in (1, 2, 3))
    with pytest.raises(aqlrt.FaultError, match="trap"):
        stream.launch(compiled.kernel("fail"), ONE, declared, said.readonly(), output).wait()
    assert (declared.item(), said.item()) == (1, 2)
    with pytest.raises(aqlrt.FaultError):
        output.item()


def test_files_languages_and_includes(gpu, stream, tmp_path):
    (tmp_path / "value.h").write_text("#define VALUE 7")
    text = '#include "value.h"\n#warning careful\nkernel void set(global int *out) { *out = VALUE; }'
    path = tmp_path / "my kernel.cl"
    path.write_text(text)
    for module in (gpu.compile(path), gpu.compile(text, "opencl", include=[tmp_path])):
        out = stream.zeros(1, np.int32)
        stream.launch(module.kernel("set"), ONE, out)
        assert out.item() == 7 and "careful" in module.warnings


def test_errors_are_the_compilers(gpu):
    with pytest.raises(aqlrt.CompileError, match=r"mine.hip:2:\d+: error: use of undeclared identifier 'x'"):
        gpu.compile("\n__global__ void k() { x; }", name="mine.hip")
    with pytest.raises(ValueError, match="fortran"):
        gpu.compile("", "fortran")


@pytest.mark.parametrize(
    "endless",
    [
        "constexpr int spin() { for (long i = 0; i < 1l << 60; i++); return 0; } static_assert(spin() == 0);",
        "static volatile int flag; __attribute__((constructor)) void start(void) { while (!flag); }",
    ],
    ids=["compiler", "constructor"],
)
def test_ctrl_c_ends_a_compiler_or_a_constructor(gpu, stream, endless):
    language = "hip" if "constexpr" in endless else "c"
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(1.5, signal.raise_signal, [signal.SIGINT]).start()
        gpu.compile(endless, language, flags=["-fconstexpr-steps=2147483647"])
    assert stream.download(stream.upload([4])) == 4

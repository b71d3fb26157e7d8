# mypy: ignore-errors
"""Triton's kernels give NumPy's results on aqlrt, under the checker."""

import inspect
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import aqlrt
import numpy as np
import pytest
import triton
import triton.language as tl

RANDOM = np.random.default_rng(17)


@pytest.fixture
def stream(aqlrt_gpu):
    aqlrt.triton.activate()
    return aqlrt_gpu.stream()


def normal(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def softmax_on_host(rows):
    weights = np.exp(rows - rows.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@triton.jit
def softmax(inputs: tl.const, outputs, pitch, columns, block: tl.constexpr):
    row, places = tl.program_id(0), tl.arange(0, block)
    values = tl.load(inputs + row * pitch + places, mask=places < columns, other=-float("inf"))
    weights = tl.exp(values - tl.max(values, axis=0))
    tl.store(outputs + row * columns + places, weights / tl.sum(weights, axis=0), mask=places < columns)


def test_softmax(stream):
    matrix = normal(9, 300)
    inputs, outputs = stream.upload(matrix)[:, 3:200], stream.empty((9, 197), np.float32)
    softmax[(9,)](inputs, outputs, inputs.stride(0), 197, block=256)
    np.testing.assert_allclose(outputs, softmax_on_host(matrix[:, 3:200]), rtol=1e-5)


@triton.autotune(
    [triton.Config({"tile": 16}, num_warps=1), triton.Config({"tile": 32}, num_warps=2)],
    key=["m", "n", "k"],
    restore_value=["c"],
    reset_to_zero=["programs"],
)
@triton.jit
def add_product(a, b, c, programs, m, n, k, b_strides, tile: tl.constexpr):
    rows, columns = tl.program_id(0) * tile + tl.arange(0, tile), tl.program_id(1) * tile + tl.arange(0, tile)
    places, inside = rows[:, None] * n + columns[None, :], (rows[:, None] < m) & (columns[None, :] < n)
    total = tl.load(c + places, mask=inside, other=0)
    for start in range(0, k, tile):
        inner = start + tl.arange(0, tile)
        left = tl.load(a + rows[:, None] * k + inner[None, :], (rows[:, None] < m) & (inner[None, :] < k), 0)
        at = inner[:, None] * b_strides[0] + columns[None, :] * b_strides[1]
        total = tl.dot(left, tl.load(b + at, (inner[:, None] < k) & (columns[None, :] < n), 0), total)
    tl.store(c + places, total, mask=inside)
    tl.atomic_add(programs, 1)


def test_an_autotuned_matmul(stream):
    m, n, k = 45, 37, 50
    a, b, c = normal(m, k, dtype=np.float16), normal(n, k, dtype=np.float16), normal(m, n)
    right, total, programs = stream.upload(b).T, stream.upload(c), stream.zeros(1, np.int32)
    add_product.cache.clear()
    add_product[lambda meta: (triton.cdiv(m, meta["tile"]), triton.cdiv(n, meta["tile"]))](
        stream.upload(a), right, total, programs, m, n, k, right.stride()
    )
    np.testing.assert_allclose(total, c + a.astype(np.float32) @ b.T.astype(np.float32), atol=1e-4)
    assert programs.item() == {16: 9, 32: 4}[add_product.best_config.kwargs["tile"]]
    assert all(0 < median < np.inf for median, *_ in add_product.configs_timings.values())


@triton.jit
def layer_norm(inputs, outputs, gains, biases, columns, epsilon, block: tl.constexpr):
    places = tl.arange(0, block)
    row, inside = tl.program_id(0) * columns + places, places < columns
    values = tl.load(inputs + row, inside, 0).to(tl.float32)
    centred = tl.where(inside, values - tl.sum(values) / columns, 0)
    scaled = centred / tl.sqrt(tl.sum(centred * centred) / columns + epsilon)
    tl.store(
        outputs + row, scaled * tl.load(gains + places, inside) + tl.load(biases + places, inside), inside
    )


def test_layer_norm(stream):
    matrix, gains, biases = normal(7, 333, dtype=np.float16), normal(333), normal(333)
    outputs = stream.empty(matrix.shape, np.float32)
    layer_norm[(7,)](
        stream.upload(matrix), outputs, *map(stream.upload, (gains, biases)), 333, 1e-5, block=512
    )
    wide = matrix.astype(np.float64)
    scaled = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(outputs, scaled * gains + biases, atol=1e-5)


@triton.jit
def attention(queries, keys, values, outputs, length, scale, width: tl.constexpr, tile: tl.constexpr):
    rows, features = tl.program_id(0) * tile + tl.arange(0, tile), tl.arange(0, width)
    head = tl.program_id(1) * length * width
    query = tl.load(queries + head + rows[:, None] * width + features, rows[:, None] < length, 0)
    highest, norm = tl.full([tile], -float("inf"), tl.float32), tl.zeros([tile], tl.float32)
    total = tl.zeros([tile, width], tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * tile, tile):
        seen = start + tl.arange(0, tile)
        places, inside = head + seen[:, None] * width + features, seen[:, None] < length
        scores = tl.dot(query, tl.trans(tl.load(keys + places, inside, 0))) * scale
        scores = tl.where(seen[None, :] <= rows[:, None], scores, -float("inf"))
        raised = tl.maximum(highest, tl.max(scores, 1))
        weights, decay = tl.exp(scores - raised[:, None]), tl.exp(highest - raised)
        total = tl.dot(weights.to(tl.float16), tl.load(values + places, inside, 0), total * decay[:, None])
        highest, norm = raised, norm * decay + tl.sum(weights, 1)
    tl.store(outputs + head + rows[:, None] * width + features, total / norm[:, None], rows[:, None] < length)


def test_causal_attention(stream):
    q, k, v = (normal(2, 70, 32, dtype=np.float16) for _ in range(3))
    outputs = stream.empty(q.shape, np.float32)
    attention[(3, 2)](*map(stream.upload, (q, k, v)), outputs, 70, 32**-0.5, width=32, tile=32, num_warps=2)
    scores = q.astype(np.float64) @ k.transpose(0, 2, 1) * 32**-0.5
    np.testing.assert_allclose(outputs, softmax_on_host(np.where(np.tri(70), scores, -np.inf)) @ v, atol=2e-3)


@triton.jit
def increment(values, count, block: tl.constexpr):
    places = tl.program_id(0) * block + tl.arange(0, block)
    old = tl.load(values + places, mask=places <= count)  # The planted bug, if `count` is the length.
    tl.store(values + places, old + 1, mask=places < count)


def test_a_wrong_mask_is_reported_at_its_line(aqlrt_gpu):
    lines, first = inspect.getsourcelines(increment.fn)
    line = first + next(index for index, text in enumerate(lines) if "planted" in text)
    program = (
        "import aqlrt, test_triton; aqlrt.triton.activate(); values = aqlrt.Device(0).stream().zeros(99, 'i4');"
        "test_triton.increment[(1,)](values, 99, block=128); values.numpy()"
    )
    env = os.environ | {"AQLRT_CHECK": "1", "AQLRT_EMULATE": aqlrt_gpu.target.partition(":")[0]}
    here = os.path.dirname(__file__)
    result = subprocess.run(
        [sys.executable, "-B", "-c", program], env=env, cwd=here, capture_output=True, text=True
    )
    assert f"test_triton.py:{line}: out-of-bounds" in result.stderr


def test_threads_captures_and_launches_after_a_fault(aqlrt_gpu, stream):
    spoilt, values = stream.zeros(99, np.int32), stream.zeros(100, np.int32)
    increment[(1,)](spoilt, 99, block=128)
    with pytest.raises(aqlrt.FaultError):
        spoilt.numpy()
    increment[(1,)](values, 99, block=128, num_warps=1)
    increment[(0,)](values, 99, block=128)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: increment[(1,)](values, 99, block=128, num_warps=1), range(30)))
    aqlrt.triton.activate(stream)
    with stream.capture() as graph:
        increment[(1,)](values, 99, block=128, num_warps=1)
    for _ in range(2):
        stream.replay(graph)
    assert values.numpy().tolist() == [33] * 99 + [0]


@triton.jit
def meet(arrived, seen):
    count = tl.atomic_add(arrived, 1) + 1
    while count < tl.num_programs(0):
        count = tl.atomic_add(arrived, 0)
    tl.store(seen + tl.program_id(0), count)


def test_a_cooperative_grid(stream):
    arrived, seen = stream.zeros(1, np.int32), stream.zeros(4, np.int32)
    meet[(4,)](arrived, seen, num_warps=1, launch_cooperative_grid=True)
    assert seen.numpy().tolist() == [4] * 4
    with pytest.raises(aqlrt.LaunchError, match="cooperative launch has 70000 workgroups"):
        meet[(70_000,)](arrived, seen, num_warps=1, launch_cooperative_grid=True)

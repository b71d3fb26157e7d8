"""Measures a launch from Python: python_rows.py LIBRARY CODE_OBJECT ROW NUMBER

Its output and its method are those of measure.h. Both libraries get the same kernel and the same four arguments.
In the row `enqueue` the grid is made once, and in `enqueue-grid` it is written out in each call.
"""

import ctypes
import importlib
import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

BURST, WARM_UP_BURSTS, BURSTS = 1000, 5, 41
ITEMS = 64
REST_NANOSECONDS = 25_000_000

# A function that launches a burst, and one that waits for it.
Work = tuple[Callable[[], None], Callable[[], None]]
# These are imported by name because only the environment that runs this program has them.
numpy = importlib.import_module("numpy")


def with_cupy(code: str, row: str) -> Work:
    cupy = importlib.import_module("cupy")
    stream = cupy.cuda.Stream().use()
    vadd, count = cupy.RawModule(path=code).get_function("vadd"), numpy.uint32(ITEMS)
    a, b, total = (cupy.empty(ITEMS, numpy.float32) for _ in range(3))
    groups, size = (1,), (ITEMS,)

    def same_grid() -> None:
        for _ in range(BURST):
            vadd(groups, size, (a, b, total, count))

    def new_grid() -> None:
        for _ in range(BURST):
            vadd(((ITEMS + 63) // 64,), (64,), (a, b, total, count))

    return same_grid if row == "enqueue" else new_grid, stream.synchronize


def with_aqlrt(code: str, row: str) -> Work:
    aqlrt = importlib.import_module("aqlrt")
    gpu = aqlrt.Device(0)
    stream, vadd, count = gpu.stream(), gpu.load(code).kernel("vadd"), numpy.uint32(ITEMS)
    a, b, total = (stream.empty(ITEMS, numpy.float32) for _ in range(3))
    grid = aqlrt.Grid.groups(1, ITEMS)

    def same_grid() -> None:
        for _ in range(BURST):
            stream.launch(vadd, grid, a, b, total, count)

    def new_grid() -> None:
        for _ in range(BURST):
            stream.launch(vadd, aqlrt.Grid.covering(ITEMS, 64), a, b, total, count)

    return same_grid if row == "enqueue" else new_grid, stream.synchronize


def main() -> None:
    _, library, code, row, _ = sys.argv
    burst, synchronize = {"CuPy": with_cupy, "Python": with_aqlrt}[library](code, row)
    print_counters = ctypes.CDLL(None).aqlrt_preload_print_counters

    def timed_burst() -> int:
        rested = time.perf_counter_ns() + REST_NANOSECONDS
        while (start := time.perf_counter_ns()) < rested:
            pass
        burst()
        elapsed = time.perf_counter_ns() - start
        synchronize()
        return elapsed

    # These launches go once round the ring, so that its pages are present.
    for _ in range(20):
        burst()
    synchronize()
    for _ in range(WARM_UP_BURSTS):
        timed_burst()
    print_counters()
    value = statistics.median(timed_burst() for _ in range(BURSTS)) / BURST
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print_counters()
    print(json.dumps({"value": value, "operations": BURSTS * BURST, "peak_kib": int(peak)}), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()

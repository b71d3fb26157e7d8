"""Runs a kernel of memory.cl on PoCL, and prints the processor seconds of a launch.

Usage: on_pocl.py KERNEL SIDE FOLDER. It writes the inputs a.npy and b.npy and the result pocl.npy to the folder.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pyopencl as cl


def main(name: str, side: int, folder: Path) -> None:
    # Sums of products of small whole numbers are exact, so every device must give the same bits.
    a, b = np.random.default_rng(1).integers(1, 16, (2, side * side)).astype(np.float32)
    platform = next(each for each in cl.get_platforms() if each.name == "Portable Computing Language")
    context = cl.Context(platform.get_devices())
    queue = cl.CommandQueue(context)
    kernel = cl.Kernel(cl.Program(context, Path(__file__).with_name("memory.cl").read_text()).build(), name)
    result = np.zeros_like(a)
    buffers = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array) for array in (result, a, b)]

    def launch() -> float:
        before = time.process_time()
        kernel(queue, (side, side), (16, 16), *buffers, np.int32(side)).wait()
        return time.process_time() - before

    # The first launch compiles the kernel for its workgroup size.
    launch()
    print(launch())
    cl.enqueue_copy(queue, result, buffers[0])
    for stem, array in {"a": a, "b": b, "pocl": result}.items():
        np.save(folder / f"{stem}.npy", array)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))

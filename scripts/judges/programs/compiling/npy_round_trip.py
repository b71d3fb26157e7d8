# mypy: disable-error-code="import-not-found"
"""Passes arrays that NumPy wrote through a kernel that leaves them alone: npy_round_trip.py AQLRT CODE FOLDER STRIDE"""

import io
import itertools
import subprocess
import sys
from pathlib import Path

import numpy

aqlrt, code, folder, stride = sys.argv[1:]
TYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
SHAPES = [(), (0,), (5,), (1, 4), (3, 0, 2), (2, 3), (2, 1, 3, 4), (2,) + (1,) * 30 + (3,)]
NAMES = ["x.npy", "X.NPY", "f32:1,x", "/dev/stdin"]
cases = list(itertools.product(SHAPES, TYPES, "<>", "CF", [1, 2, 3]))[:: int(stride)]
for (shape, kind, byte_order, order, version), name in zip(cases, itertools.cycle(NAMES)):
    values = numpy.random.default_rng(1).uniform(0, 2 if kind == "?" else 120, shape)
    array = numpy.array(numpy.floor(values) if kind == "?" else values, byte_order + kind, order=order)
    file = io.BytesIO()
    numpy.lib.format.write_array(file, array, version=(version, 0))
    if name != "/dev/stdin":
        Path(folder, name).write_bytes(file.getvalue())
    command = [aqlrt, "run", code, "leave_alone", f"inout:{name}", "--save=saved.npy"]
    subprocess.run(command, cwd=folder, input=file.getvalue(), check=True)
    saved = numpy.load(Path(folder, "saved.npy"))
    if saved.shape != shape or saved.tobytes() != array.astype("<" + kind).tobytes():
        sys.exit(f"{array!r} in {order} order and version {version} comes back as {saved!r}")
print(f"{len(cases)} arrays come back as they were")

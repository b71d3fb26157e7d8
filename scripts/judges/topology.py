"""`aqlrt info` decodes topologies that were captured on real machines.

The captures are not part of the project: AQLRT_TOPOLOGIES names their folder.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple

from . import context as tools
from .context import Context, expect


class Gpu(NamedTuple):
    device_id: int
    target: str
    compute_units: int
    wave_size: int
    memory_size: int | None


MI308X = Gpu(0x74A2, "gfx942", 20, 64, 51539607552)
# For each capture: the number of CPU nodes, whether it is whole, and the GPUs.
CAPTURES = {
    "gfx1032-w6600m": (1, True, [Gpu(0x73E1, "gfx1032", 28, 32, 8573157376)]),
    "gfx1152-apu": (1, True, [Gpu(0x1114, "gfx1152", 8, 32, 46206824448)]),
    "gfx900-mi25": (1, True, [Gpu(0x6860, "gfx900", 64, 64, 17163091968)] * 2),
    "gfx942-mi308x-cpx": (2, True, [MI308X, MI308X, MI308X, MI308X._replace(memory_size=51522830336)] * 8),
    "gfx942-mi300x-cpx": (2, False, [Gpu(0x74A1, "gfx942", 38, 64, None)] * 63),
    "gfx90a-mi210x8": (2, False, [Gpu(0x740F, "gfx90a", 104, 64, None)] * 8),
    "gfx1100-one-file": (0, False, [Gpu(0x744C, "gfx1100", 96, 32, None)]),
    "mixed-six-gpus": (
        1,
        False,
        [
            Gpu(0x66AF, "gfx906", 60, 64, 17163091968),
            Gpu(0x7489, "gfx1102", 28, 32, 8573157376),
            Gpu(0x73EF, "gfx1032", 32, 32, 8573157376),
            Gpu(0x74A1, "gfx942", 304, 64, 206141652992),
            Gpu(0x75A0, "gfx950", 256, 64, 309220868096),
            Gpu(0x7550, "gfx1201", 64, 32, 17095983104),
        ],
    ),
}


def run(context: Context) -> None:
    expect("AQLRT_TOPOLOGIES" in os.environ, "set AQLRT_TOPOLOGIES to the folder of the captures")
    captures = Path(os.environ["AQLRT_TOPOLOGIES"])
    for name, (cpus, whole, gpus) in CAPTURES.items():
        folder = captures / name
        if not folder.exists():
            tools.run("tar", "-xf", captures / f"{name}.tar.gz", "-C", context.work)
            folder = context.work / name
        machine = json.loads(tools.run(context.aqlrt, "info", "--json", "--topology", folder).stdout)
        found = [Gpu(*(gpu[key] for key in Gpu._fields)) for gpu in machine["gpus"]]
        expect((len(machine["cpus"]), found) == (cpus, gpus), f"{name}: {machine['cpus']} {found}")
        missing = [part for node in machine["cpus"] + machine["gpus"] for part in node["missing"]]
        expect(whole != bool(missing), f"{name} is said to lack {missing}")
        text = tools.run(context.aqlrt, "info", "--topology", folder).stdout
        expect(text.count("GPU (node") == len(gpus), f"{name}:\n{text}")
    print(f"{len(CAPTURES)} captures decode as expected")

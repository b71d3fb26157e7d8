"""Our own programs reach the software GPU through the shim, which exercises the Linux side of the seam."""

import json
import re

from . import context as tools
from .clients import emulated
from .context import PROGRAMS, Context, debian, expect, llvm

# Each machine with no usable GPU, and what the error must say.
UNUSABLE = {
    "no-driver": "driver",
    "gfx1100,no-access": "/dev/kfd",
    "gfx1100:no-access": "/dev/dri/renderD128",
    "no-gpu": "GPU",
}
VARIANTS = [
    "gfx1032:small-bar",
    "gfx942:sdma=0",
    "gfx90a,driver=1.14",
    "gfx1151,exact-save-area",
    "gfx1201,driver=1.23",
]


def every_target(context: Context) -> list[str]:
    refusal = emulated(context, "?", "true", check=False).stderr
    return re.findall(r"gfx\w+", refusal)


def check_example(context: Context) -> None:
    """Built without the emulator, it has nothing to fall back on."""
    context.cargo_build("-p", "aqlrt-examples", "--no-default-features", "--example", "vector_add")
    example, recording = context.built / "examples/vector_add", context.work / "example.jsonl"
    machines = [*every_target(context), *VARIANTS]
    for machine in machines:
        emulated(context, machine, example, record=recording)
        kinds = {json.loads(line)["kind"] for line in recording.read_text().splitlines()}
        expect("packet" in kinds, f"vector_add sent no packet to {machine}")
    print(f"vector_add ran on {' '.join(machines)}", flush=True)
    for machine, cause in UNUSABLE.items():
        result = emulated(context, machine, example, check=False)
        expect(result.returncode == 1 and cause in result.stderr, f"on {machine} it says: {result.stderr}")


def check_topology(context: Context) -> None:
    listing = json.loads(
        emulated(context, "gfx942,gfx90a:denied,gfx1032", context.aqlrt, "info", "--json").stdout
    )
    found = [gpu["target"].split(":")[0] for gpu in listing["gpus"] if gpu.get("target")]
    expect(found == ["gfx942", "gfx1032"], f"aqlrt info lists {found}")


def check_descriptors_and_fork(context: Context) -> None:
    headers = debian("trixie", "linux-libc-dev") / "usr/include"
    program = context.work / "raw_client"
    tools.run(
        llvm() / "clang", "-Wall", "-Werror", f"-idirafter{headers}", PROGRAMS / "raw_client.c", "-o", program
    )
    emulated(context, "gfx1100", program)


def run(context: Context) -> None:
    check_topology(context)
    check_descriptors_and_fork(context)
    check_example(context)

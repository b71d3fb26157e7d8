"""What is measured."""

from dataclasses import dataclass
from typing import Literal

# A peer, or aqlrt through its HSA library, its Rust API or its Python package.
Side = Literal["ROCr", "HIP", "CuPy", "C", "Rust", "Python"]


@dataclass(frozen=True)
class Job:
    """One side of a row."""

    side: Side
    work: str
    number: int = 1
    kernels: int = 1
    """How many kernels its code object has."""
    is_llama: bool = False
    """Whether the program is llama.cpp, and not one of this project's."""


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    jobs: tuple[Job, Job]
    """The peer's job and ours, or the same work at a usual size and at a greater one."""
    weight: float = 1
    """Its share of `--rounds`. Work that is timed once in a process needs more processes, and slow work gets fewer."""


def on_both(work: str, number: int = 1, kernels: int = 1, is_llama: bool = False) -> tuple[Job, Job]:
    return Job("ROCr", work, number, kernels, is_llama), Job("C", work, number, kernels, is_llama)


def against_hip(work: str) -> tuple[Job, Job]:
    return Job("HIP", work), Job("Rust", work)


def against_cupy(work: str) -> tuple[Job, Job]:
    return Job("CuPy", work), Job("Python", work)


def growing(side: Side, work: str, usual: int, greater: int) -> tuple[Job, Job]:
    return Job(side, work, usual), Job(side, work, greater)


PEERS = [
    Row("start", "`hsa_init` to first completed launch, one C program", on_both("start"), 7),
    Row("process", "Process start to first completed launch, Rust API", against_hip("process"), 2),
    Row("enqueue", "Enqueue a launch with 4 arguments, Rust stream", against_hip("enqueue")),
    Row("graph", "Replay a graph of 1,000 launches", against_hip("graph")),
    Row("launch", "Launch and wait, C API, the caller's CPU time", on_both("launch"), 2),
    Row("signal", "Create and destroy a signal, C API", on_both("signal")),
    Row("host", "Allocate and free 4 KiB of host memory, warm, C API", on_both("host")),
    Row("vram", "The same in VRAM", on_both("vram")),
    Row("first-loads", "The first 20 loads of a process, together", on_both("first-loads", 20), 7),
    Row("load", "Load and freeze a small object, warm", on_both("load"), 2),
    Row("load1000", "The same with 1,000 kernels", on_both("load", kernels=1000)),
    Row("wait", "Waiting 2 s with 100,000 live signals, share of a core", on_both("wait", 100_000), 1 / 3),
]
GROWTH = [
    Row(
        "pointer",
        "Pointer look-up on ROCr, 1,000 and 10,000 buffers",
        growing("ROCr", "pointer", 1000, 10_000),
        5 / 9,
    ),
    Row(
        "pointer", "Pointer look-up on aqlrt, 1,000 and 10,000 buffers", growing("C", "pointer", 1000, 10_000)
    ),
    Row(
        "signals",
        "Create and destroy a signal, 10,000 and 100,000 live",
        growing("C", "signal", 10_000, 100_000),
    ),
    Row(
        "streams",
        "Enqueue a launch, 10 and 1,000 streams in turn",
        growing("Rust", "enqueue", 10, 1000),
        7 / 9,
    ),
    Row(
        "futures",
        "Launch and await, CPU time, 0 and 100,000 other futures pending",
        growing("Rust", "futures", 0, 100_000),
    ),
    Row(
        "kernels",
        "Find a kernel by name, among 100 and 1,000",
        (Job("Rust", "kernels", 100, 100), Job("Rust", "kernels", 1000, 1000)),
    ),
    Row(
        "threads",
        "Enqueue a launch, 1 and 2 threads with a stream each",
        growing("Rust", "threads", 1, 2),
        7 / 9,
    ),
]
# Their packages cannot be pinned.
APPLICATIONS = [
    Row("python", "Enqueue a launch with 4 arguments, Python", against_cupy("enqueue"), 5 / 9),
    Row("python-grid", "The same, with the grid written in each call", against_cupy("enqueue-grid"), 5 / 9),
    Row("llama-start", "llama.cpp, process start to first token", on_both("process", is_llama=True), 5 / 9),
    Row("llama-tokens", "llama.cpp, a later token, mean of 220", on_both("tokens", is_llama=True)),
    Row("llama-cpu", "The same, CPU time", on_both("tokens-cpu", is_llama=True)),
    Row("llama-token", "The median token", on_both("token", is_llama=True)),
    Row("llama-one-core", "The same, with the program on one core", on_both("token-one-core", is_llama=True)),
]

"""Runs the two sides of a row in turn, each time in a fresh process."""

import json
import statistics
from dataclasses import dataclass

from judges.clients import emulated

from .programs import Command, Programs
from .rows import Job, Row

# The shim's counters that say what a process holds when its work ends. The others count events.
HELD = ("queues", "vram_bytes", "host_bytes")


@dataclass(frozen=True)
class Result:
    values: list[float]
    """One from each process."""
    counts: dict[str, float]
    """Medians: of events for one operation, and of what is held at the end."""

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def quartiles(self) -> tuple[float, float]:
        ordered = sorted(self.values)
        return ordered[len(ordered) // 4], ordered[-1 - len(ordered) // 4]


def sample(programs: Programs, job: Job, command: Command) -> dict[str, float]:
    hsa = "aqlrt" if job.side == "C" else "system"
    output = emulated(programs.context, programs.target, *command.words, hsa=hsa, env=command.env).stdout
    before, after, result = [{}, *map(json.loads, output.splitlines())][-3:]
    counts = {
        name: count if name in HELD else (count - before.get(name, 0)) / result["operations"]
        for name, count in after.items()
    }
    return {"value": result["value"], "peak_bytes": result["peak_kib"] * 1024, **counts}


def measure(programs: Programs, row: Row, rounds: int) -> list[Result]:
    commands = [(job, programs.command(job)) for job in row.jobs]

    def turn() -> list[dict[str, float]]:
        return [sample(programs, job, command) for job, command in commands]

    if row.jobs[0].work in ("start", "process", "first-loads"):
        # These are not warmed up within the process, so a first turn brings their files into the page cache.
        turn()
    turns = [turn() for _ in range(max(1, round(rounds * row.weight)))]
    return [
        Result(
            [each["value"] for each in samples],
            {name: statistics.median(each[name] for each in samples) for name in samples[0]},
        )
        for samples in zip(*turns, strict=True)
    ]

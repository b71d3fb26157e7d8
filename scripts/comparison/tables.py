"""Prints results as Markdown."""

import re
from collections.abc import Sequence
from pathlib import Path

from judges.context import llvm, run

from .programs import Programs
from .rows import Job, Row
from .sampling import Result, measure

MIB = 1 << 20
C_RUNTIME = re.compile(r"libc\.so.*|libm\.so.*|libgcc_s\.so.*|ld-linux.*")
COLUMNS = {
    "ioctls": "Ioctls",
    "mappings": "Mappings",
    "packets": "Packets",
    "doorbells": "Doorbells",
    "interrupts": "Interrupts",
    "agent_fences": "Agent fences",
    "system_fences": "System fences",
    "queues": "Hardware queues",
    "vram_bytes": "VRAM, MiB",
    "host_bytes": "Pinned, MiB",
    "peak_bytes": "Peak memory, MiB",
}


def figure(number: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{float(f'{number:.3g}'):,.10f}".rstrip("0").rstrip(".")


def spread(job: Job, result: Result) -> str:
    units = [(1e9, " s"), (1e6, " ms"), (1e3, " µs"), (0, " ns")] if job.work != "wait" else [(0, "%")]
    scale, unit = next((scale or 1, unit) for scale, unit in units if result.median >= scale)
    low, high = (figure(value / scale) for value in result.quartiles)
    return f"{figure(result.median / scale)}{unit} ({low} to {high})"


def ratio(above: Result, below: Result) -> str:
    """The ratio of the medians, with the least and the greatest ratio that the quartiles give."""
    low, high = above.quartiles[0] / below.quartiles[1], above.quartiles[1] / below.quartiles[0]
    return f"{figure(above.median / below.median)} ({figure(low)} to {figure(high)})"


def print_line(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_head(*cells: str) -> None:
    print()
    print_line(*cells)
    print("|---" * len(cells) + "|")


def print_counts(corner: str, results: Sequence[tuple[Row, Result, Result]]) -> None:
    names = [name for name in COLUMNS if name in results[0][1].counts]
    print_head(corner, *(COLUMNS[name] for name in names))

    def count(result: Result, name: str) -> str:
        return figure(round(result.counts[name] / (MIB if name.endswith("_bytes") else 1), 2))

    for row, first, second in results:
        print_line(row.title, *(f"{count(first, name)} / {count(second, name)}" for name in names))


def print_peers(programs: Programs, rows: Sequence[Row], rounds: int) -> None:
    print_head("Work", "Peer", "aqlrt", "Times faster")
    results = []
    for row in rows:
        (peer, ours), job = measure(programs, row, rounds), row.jobs[0]
        results.append((row, peer, ours))
        faster = ratio(peer, ours) if job.work != "wait" else ""
        print_line(row.title, f"{job.side} {spread(job, peer)}", spread(job, ours), faster)
    print_counts("Peer / aqlrt", results)


def print_growth(programs: Programs, rows: Sequence[Row], rounds: int) -> None:
    print_head("Work", "Usual", "Greater", "Times slower")
    results = []
    for row in rows:
        (usual, greater), job = measure(programs, row, rounds), row.jobs[0]
        results.append((row, usual, greater))
        print_line(row.title, spread(job, usual), spread(job, greater), ratio(greater, usual))
    print_counts("Usual / greater", results)


def print_size(programs: Programs) -> None:
    def libraries(program: Path) -> list[Path]:
        paths = map(Path, re.findall(r"=> (\S+)", run("ldd", program).stdout))
        return [path for path in paths if not C_RUNTIME.fullmatch(path.name)]

    stripped = programs.context.work / "vector_add"
    run(llvm() / "llvm-strip", programs.context.built / "examples/vector_add", "-o", stripped)
    size, linked = stripped.stat().st_size / 1e6, libraries(stripped)
    hip = sum(path.stat().st_size for path in libraries(programs.hip_rows)) / 1e6
    print_head("Footprint", "HIP", "aqlrt")
    print_line(
        "A stripped vector-add program, with the libraries that it links beside the C runtime and `libgcc_s`",
        f"{figure(hip)} MB",
        f"{figure(size)} MB and {', '.join(path.name for path in linked) or 'no library'}",
    )

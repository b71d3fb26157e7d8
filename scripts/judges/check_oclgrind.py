"""The checker and Debian's Oclgrind agree on the planted bugs in OpenCL C, and this is what each costs.

`planted.py` describes the corpus, and how to run one case. The timings need --long, and are named `timing/KERNEL`.
"""

import re
import struct
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import context as tools
from . import planted
from .clients import LIBRARIES
from .context import ROOT, Argument, Context, expect
from .planted import Trial

# The start of each of Oclgrind's messages, and our name for it. The first that matches holds.
KINDS = {
    "Invalid write to read-only buffer": "read-only",
    "Invalid read": "out-of-bounds",
    "Invalid write": "out-of-bounds",
    "Index (": "out-of-bounds",
    "Read-write data race": "race",
    "Write-write data race": "race",
    "Uninitialized": "uninitialised",
    "Controlflow depends on uninitialized value": "uninitialised",
    "Work-group divergence": "barrier",
}
NOT_RUN = {
    "flag_after_barrier/bug": "it runs one work-item at a time, so the one that spins never ends",
}
# The kinds that Oclgrind reports where it differs from us, and why it does.
STRAY_VALUE = {"out-of-bounds", "uninitialised"}, "it reports the value of a stray load a second time"
DIFFERENCES = {
    "past_a_whole_page/bug": STRAY_VALUE,
    "scalar_load_after/bug": STRAY_VALUE,
    "atomic_after/bug": STRAY_VALUE,
    "folded_repeats/bug": STRAY_VALUE,
    "lds_after/bug": STRAY_VALUE,
    "unset_lds_counter/bug": ({"uninitialised"}, "it also reports an atomic whose result is not used"),
    "struct_padding/twin": ({"uninitialised"}, "it reports padding that is copied"),
    "bit_fields/twin": ({"uninitialised"}, "it does not follow which bits a mask keeps"),
    "early_return/twin": ({"barrier"}, "OpenCL forbids what hangs no AMD card"),
}

TIMED = planted.SOURCES / "timed.cl"
TIMED_SOURCES = {"matmul": ROOT / "emulator/benches/programs/memory.cl", "stencil": TIMED, "stream": TIMED}
# The sides of each kernel's square: one that suits Oclgrind, and one for the software GPU alone.
SIDES = {"matmul": (128, 512), "stencil": (512, 2048), "stream": (512, 2048)}
MODES = {
    "unchecked": ("gfx1100,no-store-check", ["--no-check"]),
    "store check": ("gfx1100", ["--no-check"]),
    "checked": ("gfx1100", []),
}

Findings = set[tuple[str, int | None]]


@dataclass(frozen=True)
class Oclgrind:
    """Oclgrind, unpacked and not installed."""

    root: Path
    work: Path

    @property
    def env(self) -> dict[str, str]:
        return {"LD_LIBRARY_PATH": str(self.root / LIBRARIES)}

    def command(
        self, source: Path, kernel: str, items: Sequence[int], group: Sequence[int], arguments: Sequence[str]
    ) -> list[Argument]:
        """How to run a kernel with both of the optional checks."""
        lines = [str(source), kernel, *(" ".join(map(str, sizes)) for sizes in (items, group)), *arguments]
        with tempfile.NamedTemporaryFile("w", suffix=".sim", dir=self.work, delete=False) as simulation:
            simulation.write("\n".join(lines) + "\n")
        headers = self.root / LIBRARIES / "oclgrind/21.10"
        options: list[Argument] = ["--pch-dir", headers, "--data-races", "--uninitialized"]
        return [self.root / "usr/bin/oclgrind-kernel", *options, simulation.name]

    def findings(self, trial: Trial) -> Findings:
        case = trial.case
        size = f"size={4 * case.count} int"
        arguments = [f"<{size} fill=0>", f"<{size} range=0:1:{case.count - 1} ro>"]
        arguments += [f"<size=4 int> {value:d}" for value in (case.count, trial.bug)]
        command = self.command(case.source, case.name, case.items, case.group, arguments)
        result = planted.limited(*command, env=self.env)
        # Each message starts in the first column, and its details are indented.
        messages = re.findall(r"^(\S.*)\n((?:\t.*\n)*)", result.stderr, re.MULTILINE)
        found: Findings = {(f"status {result.returncode}", None)} if result.returncode else set()
        for title, details in messages:
            if "suppressing further errors" not in title:
                kind = next((kind for start, kind in KINDS.items() if title.startswith(start)), title)
                lines = [int(line) for line in re.findall(r"At line (\d+)", details)]
                found |= {(kind, line) for line in lines} or {(kind, None)}
        return found


def install(context: Context) -> Oclgrind:
    tools.apt("libllvm14", "libreadline8", "time")
    return Oclgrind(tools.debian("bookworm", "oclgrind", "liboclgrind-21.10"), context.work)


def key(trial: Trial) -> str:
    return f"{trial.case.name}/{'bug' if trial.bug else 'twin'}"


def listed(findings: Findings) -> str:
    return ", ".join(sorted(f"{kind} at {line}" for kind, line in findings)) or "nothing"


def compare(context: Context, oclgrind: Oclgrind) -> list[str]:
    """Oclgrind knows no targets, so one of ours is enough."""
    every = planted.trials("opencl", context.targets[:1], ["O2"])
    trials = [trial for trial in every if key(trial) not in NOT_RUN]
    code = planted.compile_all(trial.build for trial in trials)
    theirs = planted.in_parallel(oclgrind.findings, trials)
    outcomes = planted.in_parallel(lambda trial: planted.launch(context, trial, code[trial.build]), trials)

    problems, agreed = [], 0
    for trial, other, outcome in zip(trials, theirs, outcomes, strict=True):
        if outcome.findings is None:
            problems.append(f"{trial}: no JSON, and {outcome}")
            continue
        # Oclgrind names both sides of a race, but not the load that an unset value came from.
        ours = {
            (each["kind"], trial.case.line_of(site))
            for each in outcome.findings
            for site in each["sites"][: 1 if each["kind"] == "uninitialised" else None]
        }
        both = f"we find {listed(ours)}, and Oclgrind {listed(other)}"
        if key(trial) in DIFFERENCES:
            kinds, reason = DIFFERENCES[key(trial)]
            meant = {(kind, line) for line in trial.case.finds for kind in trial.case.kinds if trial.bug}
            if ours == meant and ours != other and kinds == {kind for kind, _ in other}:
                print(f"{key(trial)}: {both}, since {reason}")
            else:
                problems.append(f"{trial}: {both}, which is not the listed difference")
        elif ours == other:
            agreed += 1
        else:
            problems.append(f"{trial}: {both}")
    for name in filter(NOT_RUN.__contains__, map(key, every)):
        print(f"{name}: not run on Oclgrind, since {NOT_RUN[name]}")
    print(f"{agreed} of {len(trials)} runs agree in kind and line", flush=True)
    return problems


def measure(context: Context, command: Sequence[Argument], env: Mapping[str, str]) -> tuple[float, float]:
    """The seconds of CPU time and the peak MiB of a run that must find nothing."""
    figures = context.work / "time"
    result = tools.run("time", "--format=%U %S %M", f"--output={figures}", *command, env=env, timeout=3600)
    expect(not result.stderr.strip(), f"a correct kernel gave:\n{result.stderr[:2000]}")
    user, system, peak = map(float, figures.read_text().split())
    return user + system, peak / 1024


def save_ones(path: Path, count: int) -> None:
    """Writes a NumPy array, since a command line could not hold it."""
    header = repr({"descr": "<f4", "fortran_order": False, "shape": (count,)}).ljust(117) + "\n"
    start = b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode()
    path.write_bytes(start + struct.pack("<f", 1) * count)


def time_kernel(context: Context, oclgrind: Oclgrind | None, kernel: str, side: int) -> None:
    code = context.work / "timed.hsaco"
    planted.compile_opencl(TIMED_SOURCES[kernel], "gfx1100", ["-O2", "-g"], code)
    count, ones = side * side, context.work / "ones.npy"
    items, group = ([count, 1, 1], [256, 1, 1]) if kernel == "stream" else ([side, side, 1], [16, 16, 1])
    save_ones(ones, count)
    launch: list[Argument] = [code, kernel, f"--save={context.work}/result.npy"]
    launch += [f"--items={','.join(map(str, items))}", f"--group={','.join(map(str, group))}"]
    launch += [f"out:f32:{count}", f"in:{ones}", f"in:{ones}", f"i32:{side}"]
    command: list[Argument] = [context.aqlrt, "run", *launch]
    # The least of several runs is the steadiest figure.
    costs = [
        min(measure(context, [*command, *options], {"AQLRT_EMULATE": machine}) for _ in range(5))
        for machine, options in MODES.values()
    ]
    if oclgrind:
        arguments = [f"<size={4 * count} float fill={value}>" for value in (0, 1, 1)]
        command = oclgrind.command(
            TIMED_SOURCES[kernel], kernel, items, group, [*arguments, f"<size=4 int> {side}"]
        )
        costs.append(measure(context, command, oclgrind.env))
    cells = "".join(f"{seconds:9.2f} s{peak:6.0f} MiB" for seconds, peak in costs)
    print(f"{kernel:8}{side:5}{3 * 4 * count / 2**20:7.1f} MiB{cells}", flush=True)


def print_costs(context: Context, oclgrind: Oclgrind, kernels: Sequence[str]) -> None:
    print("CPU time and peak memory of the whole process. The side of 16 shows what starting costs.")
    print(f"{'kernel':8}{'side':>5}{'buffers':>11}" + "".join(f"{mode:>21}" for mode in [*MODES, "Oclgrind"]))
    time_kernel(context, oclgrind, "stream", 16)
    for kernel in kernels:
        small, large = SIDES[kernel]
        time_kernel(context, oclgrind, kernel, small)
        time_kernel(context, None, kernel, large)


def run(context: Context) -> None:
    oclgrind = install(context)
    problems = compare(context, oclgrind)
    for problem in problems:
        print(problem, flush=True)
    kernels = [kernel for kernel in SIDES if planted.selected(f"timing/{kernel}")]
    if kernels and context.long:
        print_costs(context, oclgrind, kernels)
    expect(not problems, f"{len(problems)} differences are not meant")

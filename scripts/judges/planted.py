"""The corpus of planted bugs in `programs/check`: how it is described, built, run and compared.

Comments in its sources say what is expected, so that no line number is written by hand.

`// case: NAME OPTION...` starts a case, which runs as a bug and as its repaired twin.
    groups=X[,Y,Z], items=X, group=X[,Y,Z]   The grid. The default is one group of 128.
    count=N        The length of both buffers. The default is the number of work-items.
    targets=LIST   The only targets that have the case.
    alone          The bug may stop the GPU, so it shares no process with others.
    copy           One side of the race is the runtime's copy, which has no line.
`// gives: EXPRESSION` is element `i` of the twin's result in Python, or None where that is padding.
`// finds: KIND[|KIND] FIELD=VALUE...` marks a line of the bug. One finding must have all such lines, and
    these values in itself, its allocation or its first site. `frames` lists functions from the innermost.
    With `optimised`, the bug is not run at -O0, where it is inside a library's function or a larger stack.
    A case with no such line is a twin only.
`// may: KIND[|KIND]` marks a line that findings may name too. They may name no other.
`// calls` marks a line that must be among the inlined callers.

AQLRT_INTEROP_CASE, a regular expression, selects runs by names such as `hip/spin_lock/gfx1100/O2/bug`.
"""

import hashlib
import inspect
import json
import math
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from . import context as tools
from .clients import link_to_rocm
from .context import PROGRAMS, Argument, Context
from .rust_kernel import compile_crate

SOURCES = PROGRAMS / "check"
LANGUAGES = {
    "opencl": SOURCES / "planted.cl",
    "opencl2": SOURCES / "ordering.cl",
    "hip": SOURCES / "planted.hip",
    "rust": SOURCES / "rust/planted.rs",
    "assembly": SOURCES / "planted.S",
    "binding": SOURCES / "binding.cl",
}

Json = dict[str, Any]
T = TypeVar("T")
U = TypeVar("U")


@dataclass(eq=False)
class Case:
    """A bug and its twin, as the comments of a source describe them."""

    language: str
    name: str
    options: dict[str, str]
    lines: set[int] = field(default_factory=set)
    gives: str = ""
    finds: dict[int, set[str]] = field(default_factory=dict)
    may: dict[int, set[str]] = field(default_factory=dict)
    calls: set[int] = field(default_factory=set)
    fields: dict[str, str] = field(default_factory=dict)

    @property
    def source(self) -> Path:
        return LANGUAGES[self.language]

    @property
    def kinds(self) -> set[str]:
        return set().union(*self.finds.values())

    @property
    def group(self) -> list[int]:
        return dimensions(self.options.get("group", "128"))

    @property
    def items(self) -> list[int]:
        if "items" in self.options:
            return dimensions(self.options["items"])
        groups = dimensions(self.options.get("groups", "1"))
        return [count * size for count, size in zip(groups, self.group, strict=True)]

    @property
    def count(self) -> int:
        return int(self.options.get("count", math.prod(self.items)))

    def line_of(self, site: Json) -> int | None:
        """The innermost line of this case that a site names, since a library's code may be inlined there."""
        for place in [site, *site["frames"]]:
            if Path(place["file"] or "").name == self.source.name and place["line"] in self.lines:
                return int(place["line"])
        return None


@dataclass(frozen=True)
class Build:
    """One compilation of a source."""

    language: str
    target: str
    level: str = "O2"
    debug: bool = True
    bug: bool = False
    """Only assembly is built apart for its bugs. The others turn them on by an argument."""


@dataclass(frozen=True)
class Trial:
    """One run of a case."""

    case: Case
    target: str
    level: str
    bug: bool

    def __str__(self) -> str:
        variant = "bug" if self.bug else "twin"
        return f"{self.case.language}/{self.case.name}/{self.target}/{self.level}/{variant}"

    @property
    def build(self) -> Build:
        language = self.case.language
        return Build(language, self.target, self.level, bug=self.bug and language == "assembly")


@dataclass(frozen=True)
class Outcome:
    """What a process under the checker left."""

    result: subprocess.CompletedProcess[str]
    findings: list[Json] | None

    def __str__(self) -> str:
        command = shlex.join(self.result.args)
        return f"status {self.result.returncode} from {command[:600]}\n{self.result.stderr[-1200:]}".strip()


def dimensions(text: str) -> list[int]:
    return [*map(int, text.split(",")), 1, 1][:3]


def settings(words: Iterable[str]) -> dict[str, str]:
    return {word.partition("=")[0]: word.partition("=")[2] for word in words}


def read_cases(language: str) -> list[Case]:
    cases: list[Case] = []
    for number, line in enumerate(LANGUAGES[language].read_text().splitlines(), 1):
        marker = re.search(r"// (case:|gives:|finds:|may:|calls$)(.*)", line)
        key, words = (marker[1], marker[2].split()) if marker else ("", [])
        if key == "case:":
            cases.append(Case(language, words[0], settings(words[1:])))
        if not cases:
            continue
        case = cases[-1]
        case.lines.add(number)
        match key:
            case "gives:":
                case.gives = " ".join(words)
            case "finds:":
                case.finds[number] = set(words[0].split("|"))
                case.fields |= settings(words[1:])
            case "may:":
                case.may[number] = set(words[0].split("|"))
            case "calls":
                case.calls.add(number)
    return cases


def selected(name: object) -> bool:
    return re.search(os.environ.get("AQLRT_INTEROP_CASE", ""), str(name)) is not None


def trials(language: str, targets: Sequence[str], levels: Sequence[str]) -> list[Trial]:
    """The selected runs of a source's cases."""
    every = (
        Trial(case, target, level, bug)
        for case in read_cases(language)
        for target in targets
        if target in case.options.get("targets", target).split(",")
        for level in levels
        for bug in (True, False)
        if not bug or (case.finds and (level != "O0" or "optimised" not in case.fields))
    )
    return [trial for trial in every if selected(trial)]


def in_parallel(function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(function, items))


def compile_opencl(source: Path, target: str, flags: Sequence[str], output: Path) -> None:
    command: list[Argument] = [tools.llvm() / "clang", "-target", "amdgcn-amd-amdhsa", f"-mcpu={target}"]
    command += [f"--rocm-device-lib-path={tools.device_libraries()}", *flags]
    # printf links only when the source is bitcode first.
    tools.run(*command, "-cl-std=CL2.0", "-c", "-emit-llvm", source, "-o", f"{output}.bc")
    tools.run(*command, "-w", f"{output}.bc", "-o", output)


def hip_headers() -> Path:
    return tools.debian("sid", "libamdhip64-dev") / "usr"


def compile_source(build: Build, output: Path) -> None:
    source, target = LANGUAGES[build.language], build.target
    flags = [f"-{build.level}", *(["-g"] if build.debug else [])]
    match source.suffix:
        case ".cl":
            compile_opencl(source, target, flags, output)
        case ".S":
            flags += ["-target", "amdgcn-amd-amdhsa", f"-mcpu={target}", "-nogpulib", f"-DBUG={build.bug:d}"]
            tools.run(tools.llvm() / "clang", *flags, source, "-o", output)
        case ".rs":
            # Building a copy keeps cargo's lock file out of the source tree.
            crate = shutil.copytree(source.parent, output.with_name("crate"), copy_function=shutil.copy)
            shutil.copy(compile_crate(Path(crate), source.stem, target), output)
        case _:
            flags += ["-x", "hip", f"--offload-arch={target}", "-mcode-object-version=5"]
            flags += [f"--hip-path={hip_headers()}", f"--rocm-device-lib-path={tools.device_libraries()}"]
            flags += [f"-D__AMDGCN_WAVEFRONT_SIZE={64 if target.startswith('gfx9') else 32}"]
            # Optimising the host's half would only take time.
            tools.run(
                tools.llvm() / "clang++", *flags, "-Xarch_host", "-O0", "-c", source, "-o", f"{output}.o"
            )
            tools.run(tools.llvm() / "clang++", f"{output}.o", *link_to_rocm("amdhip64"), "-o", output)


def compile_all(builds: Iterable[Build]) -> dict[Build, Path]:
    """Compiles whatever is not in the cache from the same source, recipe and compiler."""
    # Two threads must not install the same tool at once.
    versions = tools.run(tools.llvm() / "clang", "--version").stdout + tools.run("rustc", "--version").stdout
    recipe = [versions, tools.device_libraries(), tools.rocm(), hip_headers()]
    steps: list[Callable[..., object]] = [compile_source, compile_opencl, compile_crate]
    recipe += map(inspect.getsource, steps)

    def compile_one(build: Build) -> Path:
        inputs = [LANGUAGES[build.language], PROGRAMS / "expect.h", SOURCES / "rust/Cargo.toml"]
        key = repr([build, recipe, [path.read_text() for path in inputs]])
        name = f"planted/{hashlib.sha256(key.encode()).hexdigest()[:16]}"
        return tools.cached(name, lambda folder: compile_source(build, folder / "code")) / "code"

    # Cargo uses every core by itself, and its first build installs the library's source.
    distinct = dict.fromkeys(builds)
    code = {build: compile_one(build) for build in distinct if build.language == "rust"}
    others = [build for build in distinct if build not in code]
    return code | dict(zip(others, in_parallel(compile_one, others), strict=True))


def limited(*command: Argument, env: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    """Runs a command that may hang. `timeout` ends its children too, which `run` would leave behind."""
    return tools.run("timeout", "--kill-after=5", "60", *command, env=env, check=False)


def checked(context: Context, target: str, verb: str, *arguments: Argument) -> Outcome:
    """Runs `aqlrt run` or `aqlrt check`, and reads its findings."""
    with tempfile.TemporaryDirectory(dir=context.work) as folder:
        report = Path(folder, "findings.json")
        result = limited(context.aqlrt, verb, "--json", report, *arguments, env={"AQLRT_EMULATE": target})
        try:
            return Outcome(result, json.loads(report.read_text()))
        except (FileNotFoundError, json.JSONDecodeError):
            return Outcome(result, None)


def launch(context: Context, trial: Trial, code: Path) -> Outcome:
    """Runs a case that is one kernel."""
    case = trial.case
    grid = [f"--items={','.join(map(str, case.items))}", f"--group={','.join(map(str, case.group))}"]
    buffers = [f"out:i32:{case.count}", f"in:i32:{','.join(map(str, range(case.count)))}"]
    scalars = [f"i32:{case.count}", f"i32:{trial.bug:d}"]
    return checked(context, trial.target, "run", code, case.name, *grid, *buffers, *scalars)


def wrong_results(case: Case, values: Sequence[int]) -> list[str]:
    if len(values) != case.count:
        return [f"gives {len(values)} numbers, not {case.count}"]
    expected = eval(f"lambda i: {case.gives}")
    wrong = (index for index, value in enumerate(values) if expected(index) not in (value, None))
    return [f"element {index} is {values[index]}, not {expected(index)}" for index in wrong][:1]


def describe(finding: Json) -> str:
    places = (
        f"{Path(site['file']).name}:{site['line']}" if site["file"] else f"{site['symbol']}+{site['offset']}"
        for site in finding["sites"]
    )
    return f"{finding['kind']} at {' and '.join(places)} ({finding['message']})"


def wrong_fields(case: Case, finding: Json) -> list[str]:
    site = finding["sites"][0]
    actual = {**site, **(finding["allocation"] or {}), **finding}
    problems = []
    for key, expected in case.fields.items():
        if key == "frames":
            names, frames = expected.split(","), site["frames"]
            functions = [frame["function"] or "" for frame in frames]
            named = len(functions) == len(names) and all(map(str.__contains__, functions, names))
            if not named or {frame["line"] for frame in frames[1:]} != case.calls:
                problems.append(f"frames are {frames}, not {names} called at {sorted(case.calls)}")
        elif key != "optimised" and re.sub(r'[][" ]', "", json.dumps(actual.get(key))) != expected:
            problems.append(f"{key} is {actual.get(key)}, not {expected}")
    if "__clang_ocl_kern_imp_" in json.dumps(finding["sites"]):
        problems.append("a site names clang's function for the kernel's body")
    if finding["kind"] == "race" and len(finding["sites"]) != 2:
        problems.append(f"a race has {len(finding['sites'])} sites")
    return problems


def wrong_findings(case: Case, findings: Sequence[Json], printed: str) -> list[str]:
    """How the findings of a bug, and their text, differ from what its comments say."""
    marked = case.finds | case.may
    problems, matches = [], []
    for finding in findings:
        lines = [case.line_of(site) for site in finding["sites"]]
        if "copy" in case.options and lines.count(None) == 1:
            lines.remove(None)
        # A value's second site is the load that it came from, which may be any line of the case.
        if finding["kind"] in ("uninitialised", "missing-wait") and None not in lines:
            lines = lines[:1]
        if not lines or any(finding["kind"] not in marked.get(line or 0, ()) for line in lines):
            problems.append(f"unexpected {describe(finding)}")
        elif set(case.finds) <= set(lines):
            matches.append(finding)
    if not matches:
        return [f"no {' or '.join(sorted(case.kinds))} at {case.source.name}:{sorted(case.finds)}", *problems]
    if "count" in case.fields and len(matches) > 1:
        problems.append(f"{len(matches)} findings are not folded into one")
    places = [f"{case.source.name}:{line}" for line in case.finds]
    problems += [
        f"the text does not name {place}" for place in places if not re.search(rf"{place}\b", printed)
    ]
    return problems + min((wrong_fields(case, finding) for finding in matches), key=len)

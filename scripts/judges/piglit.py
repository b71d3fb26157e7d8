"""Piglit's OpenCL kernel tests pass on the software GPU.

They run through piglit's own `cl-program-tester` on Debian's ROCm OpenCL. Its compiler lacks gfx1201, whose
cases `piglit_cases` feeds to aqlrt instead.
"""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import opencl
from .clients import emulated
from .context import Context, Failure, device_libraries, expect
from .hsa_images import linear_images
from .opencl import OpenCl, piglit
from .piglit_cases import run_on_aqlrt

ALWAYS = "amdgcn-mubuf-negative-vaddr.cl"
# What runs through aqlrt, as a pattern for `TARGET FILE`. On gfx9 Debian's LLVM 17 marks a kernel of the second
# test as enqueueing others, and its OpenCL then follows a null device queue.
WITHOUT_OPENCL = r"gfx1201 .*|gfx9.. get-local-size.cl"
WITHOUT_IMAGES = r"(gfx1201|gfx942) (image-.*|sampler).cl"
ALL_GENERATED = ("gfx942", "gfx1100")
# Without --long each target runs every n-th test, from a start of its own.
HAND_WRITTEN_STRIDE = 19
GENERATED_STRIDE = 113

NOT_RUN = {
    "program-tester-check-local-size-test-should-skip.cl": "is written to be skipped",
}
# Cases whose machine code cannot give the expected result, as patterns for `FILE: CASE`.
EXCUSED = {
    r"call-clobbers-amdgcn.cl: Conditional call.*": (
        "it expects v32 to survive a call, and LLVM's callee keeps its return address there"
    ),
    r"call-clobbers-amdgcn.cl: callee saved sgpr": "it expects s40 to survive a call, and LLVM 22 does not save it",
    r"fdiv-modifiers-f\d\d.cl: fdiv 4.0, y": "it expects 4 / 0 to be NaN, which piglit's tester does not check",
    r"vstorea_half-\w+-(global|local|private).cl: .* offset \w+3": (
        "AMD's vstorea_half3 also stores a fourth, undefined half"
    ),
    r"vstorea_half-\w+-private.cl: .* private \w+3": (
        "AMD's vstorea_half3 overruns the test's array by one half, so LLVM drops the store"
    ),
}


def run_on_opencl(context: Context, client: OpenCl, target: str, test: Path) -> dict[str, str]:
    """The cases that fail, each with the first thing that is wrong."""
    command = client.command("system", piglit() / "bin/cl-program-tester", test)
    env = client.env | linear_images(context)
    result = emulated(context, target, *command, env=env, check=False, timeout=550)
    failed = {}
    for name, outcome, log in opencl.cases(result.stdout):
        if outcome != "pass":
            failed[name] = next((line for line in log.splitlines() if line.startswith("Expecting")), outcome)
    ended = (opencl.result(result.stdout), result.returncode) == (("fail", 1) if failed else ("pass", 0))
    expect(
        ended and "contract violation" not in result.stderr,
        f"exit status {result.returncode}\n{result.stdout[-500:]}{result.stderr[-1000:]}",
    )
    return failed


def chosen_tests(context: Context, target: str) -> dict[str, list[Path]]:
    hand_written = sorted((piglit() / "tests/cl/program/execute").rglob("*.cl"))
    generated = sorted((piglit() / "generated_tests/cl").rglob("*.cl"))
    expect((len(hand_written), len(generated)) == (190, 338), "this is not the piglit that the lists are for")
    start = int(target[3:], 16)
    if context.long:
        generated = generated if target in ALL_GENERATED else generated[start % 10 :: 10]
    else:
        share = hand_written[start % HAND_WRITTEN_STRIDE :: HAND_WRITTEN_STRIDE]
        hand_written = [test for test in hand_written if test in share or test.name == ALWAYS]
        generated = generated[start % GENERATED_STRIDE :: GENERATED_STRIDE]
    return {"hand-written": hand_written, "generated": generated}


def verdict(context: Context, client: OpenCl, target: str, test: Path) -> str:
    """Runs one test, and gives `passed`, `excused` or `failed`."""
    if reason := NOT_RUN.get(test.name):
        print(f"{target}: {test.name} is not run: it {reason}", flush=True)
        return "excused"
    if re.fullmatch(WITHOUT_IMAGES, f"{target} {test.name}"):
        print(f"{target}: {test.name} is not run: it needs OpenCL's images", flush=True)
        return "excused"
    try:
        on_aqlrt = re.fullmatch(WITHOUT_OPENCL, f"{target} {test.name}")
        failed = (
            run_on_aqlrt(context, target, test) if on_aqlrt else run_on_opencl(context, client, target, test)
        )
    except Failure as failure:
        failed = {"as a whole": str(failure).strip()}
    outcome = "excused" if failed else "passed"
    for case, detail in failed.items():
        name = f"{test.name}: {case}"
        excuse = next((reason for pattern, reason in EXCUSED.items() if re.fullmatch(pattern, name)), None)
        print(f"{target}: {name}: {f'excused: {excuse}' if excuse else f'FAILED: {detail}'}", flush=True)
        outcome = outcome if excuse else "failed"
    return outcome


def run(context: Context) -> None:
    # Everything is installed before the threads ask for it.
    client = opencl.install(context)
    device_libraries()
    linear_images(context)
    failures = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for target in context.targets:
            for kind, tests in chosen_tests(context, target).items():
                jobs = [pool.submit(verdict, context, client, target, test) for test in tests]
                verdicts = [job.result() for job in jobs]
                counts = ", ".join(
                    f"{verdicts.count(word)} {word}" for word in ("passed", "excused", "failed")
                )
                print(f"{target}: of {len(tests)} {kind} tests, {counts}", flush=True)
                failures += verdicts.count("failed")
    expect(failures == 0, f"{failures} of piglit's tests failed")

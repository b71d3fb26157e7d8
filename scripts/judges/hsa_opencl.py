"""Debian's ROCm OpenCL runs on our HSA library: clinfo, and piglit's `cl` profile with the passes of ROCr."""

import ast
import gzip
import os
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from . import opencl
from .clients import emulated
from .context import Context, Failure, Lacking, debian, expect
from .hsa_common import on_our_library
from .hsa_images import linear_images
from .opencl import OpenCl, piglit

# The lines of clinfo that differ: free memory is counted differently, and cards are named from another copy of
# libdrm's list. Peers are printed as addresses.
MAY_DIFFER = r"GLOBAL_FREE_MEMORY|BOARD_NAME|P2P_DEVICES_AMD +\["
# AMD's `vstorea_half3` also stores a fourth half, which is whatever a register held.
UNDEFINED = r"vector storea_half \w+ offset \w+3$"
# This test must pass whatever ROCr does. Without --long each target runs it, and every n-th from a start of its own.
ALWAYS = "program@execute@amdgcn-mubuf-negative-vaddr"
STRIDE = 29


def check_clinfo(context: Context, client: OpenCl, machine: str) -> None:
    program = debian("trixie", "clinfo") / "usr/bin/clinfo", "--raw"
    ours = on_our_library(
        context, machine, *client.command("aqlrt", *program), env=client.env, launches=False
    )
    theirs = emulated(context, machine, *client.command("system", *program), env=client.env)
    names = re.findall(r"CL_DEVICE_NAME +(gfx\w+)", ours.stdout)
    expect(names == machine.split(","), f"clinfo lists {names} on {machine}")
    differing = set(ours.stdout.splitlines()) ^ set(theirs.stdout.splitlines())
    unlisted = sorted(line for line in differing if not re.search(MAY_DIFFER, line))
    expect(not unlisted, "clinfo differs in:\n" + "\n".join(unlisted))
    print(f"clinfo lists {machine}", flush=True)


def profile() -> dict[str, list[Path]]:
    """The command of each test, by name. The one that needs a display for EGL is left out."""
    tests = {}
    for test in ElementTree.fromstring(gzip.decompress((piglit() / "tests/cl.xml.gz").read_bytes())):
        options = {option.attrib["name"]: ast.literal_eval(option.attrib["value"]) for option in test}
        if "filename" in options:
            tests[test.attrib["name"]] = [piglit() / "bin/cl-program-tester", piglit() / options["filename"]]
        else:
            tests[test.attrib["name"]] = [piglit() / "bin" / options["command"][0]]
    expect(len(tests) > 700, f"piglit's profile has only {len(tests)} tests")
    return {name: tests[name] for name in sorted(tests) if name != "interop@egl_khr_cl_event2"}


def outcomes(output: str) -> Counter[tuple[str, str]]:
    each = [(name, outcome) for name, outcome, _ in opencl.cases(output)]
    defined = [(name, outcome) for name, outcome in each if not re.match(UNDEFINED, name)]
    whole = opencl.result(output)
    # An undefined case can fail the whole test. Any other that fails is counted by itself.
    return Counter([*defined, ("the whole test", "pass" if whole == "fail" and defined != each else whole)])


def verdict(context: Context, client: OpenCl, target: str, name: str, program: list[Path]) -> str:
    """ROCr is asked only about a test in which something does not pass on our library."""
    try:
        ours = on_our_library(
            context,
            target,
            *client.command("aqlrt", *program),
            env=client.env,
            launches=lambda output: name.startswith("program@execute") and opencl.result(output) == "pass",
            check=False,
        )
    except Failure as failure:
        print(f"{target}: {name}: {failure}", flush=True)
        return "differ"
    found = outcomes(ours.stdout)
    if all(outcome == "pass" for _, outcome in found):
        return "pass"
    expect(name != ALWAYS, f"{name} does not pass on {target}:\n{ours.stdout[-1000:]}")
    env = client.env | linear_images(context)
    theirs = emulated(context, target, *client.command("system", *program), env=env, check=False)
    lost = [case for case, outcome in outcomes(theirs.stdout) - found if outcome == "pass"]
    results = opencl.result(ours.stdout), opencl.result(theirs.stdout)
    if results[0] == "pass" and not lost:
        return "pass"
    print(f"{target}: {name}: {results[0]}, and on ROCr {results[1]}; only ROCr passes {lost}", flush=True)
    # A run that the software GPU cut short says nothing of what ROCr passes.
    return "differ" if lost or "contract violation" in theirs.stderr else "do not pass on ROCr either"


def check_piglit(context: Context, client: OpenCl, target: str) -> int:
    """Returns the number of tests that differ."""
    tests = profile()
    share = list(tests)[int(target[3:], 16) % STRIDE :: STRIDE]
    names = list(tests) if context.long else sorted({ALWAYS, *share})
    linear_images(context)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        verdicts = Counter(pool.map(partial(verdict, context, client, target), names, map(tests.get, names)))
    counts = ", ".join(f"{count} {word}" for word, count in verdicts.most_common())
    print(f"{target}: of {len(names)} piglit tests, {counts}", flush=True)
    expect(
        verdicts["pass"] > len(names) * 0.75, "too few tests pass on either library; does the compiler work?"
    )
    return verdicts["differ"]


def run(context: Context) -> None:
    suites = {"trixie": [target for target in context.targets if target != "gfx1201"]}
    # Only unstable's OpenCL knows gfx1201, and its version cannot be pinned.
    if context.long and "gfx1201" in context.targets:
        suites["sid"] = ["gfx1201"]
    if not any(suites.values()):
        raise Lacking("only unstable's OpenCL knows gfx1201; add --long")
    differing = 0
    for suite, targets in suites.items():
        if targets:
            client = opencl.install(context, suite)
            check_clinfo(context, client, ",".join(targets))
            differing += sum(check_piglit(context, client, target) for target in targets)
    expect(differing == 0, f"{differing} of piglit's tests pass on ROCr and not on our library")

"""Debian's ROCm OpenCL runs on our HSA library: clinfo, and piglit with the passes that it has on ROCr."""

import re

from . import piglit
from .clients import emulated
from .context import Context, debian, expect
from .hsa_common import on_our_library

# Without --long each target runs this many of the tests that the piglit judge runs on ROCr.
SAMPLE = 3
# The lines of clinfo that differ: there are no images, free memory is counted differently, and cards are named
# from another copy of libdrm's list. Peers are printed as addresses.
MAY_DIFFER = r"IMAGE|SAMPLERS|EXTENSIONS|GLOBAL_FREE_MEMORY|BOARD_NAME|P2P_DEVICES_AMD +\["


def check_clinfo(context: Context, machine: str) -> None:
    command, env = piglit.tester_command(context)
    command = [*command[:-1], debian("trixie", "clinfo") / "usr/bin/clinfo", "--raw"]
    ours = on_our_library(context, machine, *command, env=env, launches=False).stdout
    theirs = emulated(context, machine, *command, env=env).stdout
    names = re.findall(r"CL_DEVICE_NAME +(gfx\w+)", ours)
    expect(names == machine.split(","), f"clinfo lists {names} on {machine}")
    differing = set(ours.splitlines()) ^ set(theirs.splitlines())
    unlisted = sorted(line for line in differing if not re.search(MAY_DIFFER, line))
    expect(not unlisted, "clinfo differs in:\n" + "\n".join(unlisted))
    print(f"clinfo lists {machine}", flush=True)


def check_piglit(context: Context, target: str) -> None:
    command, env = piglit.tester_command(context)
    tests = [test for kind in piglit.chosen_tests(context, target).values() for test in kind]
    always = next(test for test in tests if test.name == piglit.ALWAYS)
    passed = '"result": "pass"' in on_our_library(context, target, *command, always, env=env).stdout
    sample = tests[1 :: len(tests) // SAMPLE][:SAMPLE]
    verdicts = [piglit.verdict(context, target, test, "aqlrt") for test in sample]
    expect(passed and "failed" not in verdicts, f"piglit fails on {target}")
    print(f"{target}: piglit passes {1 + verdicts.count('passed')} tests", flush=True)


def run(context: Context) -> None:
    piglit.write_overlay(context)
    # This OpenCL does not know gfx1201.
    targets = [target for target in context.targets if target != "gfx1201"]
    if targets:
        check_clinfo(context, ",".join(targets))
    for target in targets:
        check_piglit(context, target)
    if context.long:
        piglit.run(Context(targets, True, context.profile, context.work), "aqlrt")

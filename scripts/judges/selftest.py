"""`aqlrt selftest` passes, faults included, on every GPU that the emulator has."""

import re

from . import context as tools
from .context import Context, expect


def check(context: Context, machine: str, skips: int) -> None:
    command = (context.aqlrt, "selftest", "--faults", "--device=0", "--keep-going")
    report = tools.run(*command, env={"AQLRT_EMULATE": machine}, check=False).stdout
    expect(report.endswith("\nPASSED\n") and report.count(": skipped: ") == skips, f"on {machine}:{report}")


def run(context: Context) -> None:
    # The error for an unknown GPU lists those that there are.
    refusal = tools.run(context.aqlrt, "info", env={"AQLRT_EMULATE": "gfx0"}, check=False).stderr
    targets = sorted(set(re.findall(r"gfx[1-9][0-9a-f]{2,3}\b", refusal)))
    expect(set(context.targets) <= set(targets), f"the emulator's targets are not in: {refusal}")
    for target in targets:
        check(context, f"{target},{target}", skips=0)
    for target in context.targets:
        check(context, f"{target}:small-bar:no-atomics:sdma=0:peer=none,gfx1100,driver=1.6", skips=1)
    print(f"passes on {' '.join(targets)}")

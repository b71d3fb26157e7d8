"""HIP's managed memory, XNACK, registered files and cooperative launches ask of the driver what they do on ROCr.

The same programs pass the checker, and `AQLRT_TRACE` has their launches.
"""

import json
from pathlib import Path

from . import context as tools
from . import hip
from .clients import emulated, expect_scenarios, hsa_client, hsa_kernels
from .context import Argument, Context, expect
from .witness import CALLS, fields

SCENARIOS = ["managed", "mapped_file", "overlapping", "cooperative"]
LAUNCHES = 5 * ["twice(int*, int const*)"] + 2 * ["rotate(int*, int)"]
# The program's own time stamps and its scratch are as without a trace.
TRACED = ["timestamps", "scratch"]
WITH_XNACK = ["managed", "pageable"]
XNACK = {"HSA_XNACK": "1"}
RETRYING_TARGETS = ("gfx90a", "gfx942")
# The first has XNACK and a barrier in GWS, and the second has neither.
USUAL_TARGETS = ("gfx90a", "gfx1100")
SET_ATTRIBUTES = 0
LAYOUTS = {"ALLOC_QUEUE_GWS": "- count", "SET_XNACK_MODE": CALLS["SET_XNACK_MODE"]}


def traffic(recording: Path) -> set[str]:
    """Each list of SVM attributes that is set, and the calls for GWS and XNACK."""
    found = set()
    for line in map(json.loads, recording.read_text().splitlines()):
        name = line.get("name", "").removeprefix("AMDKFD_IOC_")
        if line["kind"] == "svm" and line["operation"] == SET_ATTRIBUTES:
            found.add(f"SVM {line['attributes']}")
        elif line["kind"] == "ioctl" and name in LAYOUTS:
            found |= {" ".join(field) for field in fields(name, LAYOUTS[name], line["words"])}
    return found


def compare(context: Context, target: str, program: Path, scenarios: list[str], env: dict[str, str]) -> None:
    recording, seen = context.work / "recording.jsonl", []
    for hsa in ("system", "aqlrt"):
        result = emulated(context, target, program, *scenarios, hsa=hsa, env=env, record=recording)
        expect_scenarios(result, f"{hsa}, {target}", scenarios)
        seen.append(traffic(recording))
    theirs, ours = seen
    expect(
        theirs == ours and len(ours) > 4,
        f"on {target} with {env}, only ROCr has {sorted(theirs - ours)}, and only aqlrt {sorted(ours - theirs)}",
    )


def check_trace(context: Context, target: str, program: Path) -> None:
    trace = context.work / "trace.json"
    result = emulated(context, target, program, *SCENARIOS, hsa="aqlrt", env={"AQLRT_TRACE": str(trace)})
    expect_scenarios(result, f"traced, {target}", SCENARIOS)
    spans = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    names = [span["name"] for span in spans if span["dur"] > 0 and not span["name"].startswith("__amd_")]
    expect(names == LAUNCHES, f"the trace has {names}")
    client: list[Argument] = [hsa_client(context), hsa_kernels(context, target), *TRACED]
    result = emulated(context, target, *client, hsa="aqlrt", env={"AQLRT_TRACE": str(trace)})
    expect_scenarios(result, f"traced, {target}", TRACED)


def run(context: Context) -> None:
    usual = [target for target in context.targets if target in USUAL_TARGETS]
    for target in context.targets if context.long or not usual else usual:
        program = hip.build(context, target, "hip_together")
        compare(context, target, program, SCENARIOS, {})
        for hsa in ("system", "aqlrt") if context.long else ("aqlrt",):
            result = emulated(context, f"{target},{target}", program, "two_grids", hsa=hsa, timeout=60)
            expect_scenarios(result, f"{hsa}, two of {target}", ["two_grids"])
        check: list[Argument] = [context.aqlrt, "check", "--emulate", target, "--", program]
        tools.run(*check, *SCENARIOS)
        found = tools.run(*check, "race", check=False).stderr
        expect("race" in found and "careless" in found, f"the checker misses a race:\n{found}")
        if target in RETRYING_TARGETS:
            compare(context, target, program, WITH_XNACK, XNACK)
            tools.run(*check, *WITH_XNACK, env=XNACK)
    check_trace(context, target, program)

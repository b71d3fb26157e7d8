"""Programs of unmodified HIP 6.3.3 run on the software GPU with no contract violation."""

import signal
from pathlib import Path

from . import context as tools
from .clients import emulated, expect_scenarios, link_to_rocm
from .context import PROGRAMS, Context, debian, device_libraries, expect, llvm

ORDINARY = ["launch", "memory", "streams", "graph", "backlog", "stack", "maths", "printf", "heap"]
# What the process prints before it aborts.
FATAL = {
    "assert": "assertion `value == 1' failed",
    "fault": "on address 0x123456000. Reason: Page not present",
}


def build(context: Context, target: str, name: str = "hip_client") -> Path:
    """conda-forge's HIP has no headers, so they come from Debian."""
    headers = debian("sid", "libamdhip64-dev") / "usr"
    program = context.work / f"{name}.{target}"
    flags = [
        *("-x", "hip", "-O2", f"--offload-arch={target}", "-mcode-object-version=5"),
        *(f"--hip-path={headers}", f"--rocm-device-lib-path={device_libraries()}"),
        f"-D__AMDGCN_WAVEFRONT_SIZE={64 if target.startswith('gfx9') else 32}",
    ]
    tools.run(llvm() / "clang++", *flags, "-c", PROGRAMS / f"{name}.hip", "-o", f"{program}.o")
    tools.run(llvm() / "clang++", f"{program}.o", *link_to_rocm("amdhip64"), "-o", program)
    return program


def check_ordinary(
    context: Context, machine: str, program: Path, scenarios: list[str], hsa: str = "system"
) -> None:
    result = emulated(context, machine, program, *scenarios, hsa=hsa, timeout=120)
    expect_scenarios(result, machine, scenarios)
    printed = "item 5 says hello 2.50\n" in result.stdout
    expect(printed or "printf" not in scenarios, f"on {machine}, printf gave:\n{result.stdout}")


def check_fatal(context: Context, target: str, program: Path, scenario: str) -> None:
    result = emulated(context, target, program, scenario, check=False, timeout=120)
    aborted = result.returncode == 128 + signal.SIGABRT and "contract violation" not in result.stderr
    output = result.stdout + result.stderr
    expect(aborted and FATAL[scenario] in output, f"{scenario} on {target} ends with:\n{output}")
    print(f"{target}: {scenario}", flush=True)


def run(context: Context) -> None:
    for target in context.targets:
        program = build(context, target)
        check_ordinary(context, target, program, ORDINARY)
        for scenario in FATAL:
            check_fatal(context, target, program, scenario)
        check_ordinary(
            context, f"{target}:small-bar,{target}:small-bar", program, ["launch", "memory", "peers"]
        )
        if context.long:
            check_ordinary(context, f"{target},{target},driver=1.23", program, [*ORDINARY, "peers"])

"""C programs run on our HSA library on every kind of machine, and it keeps the promises of docs/hsa.md."""

import re
import signal
from pathlib import Path

from . import context as tools
from . import rocr
from .clients import emulated, expect_scenarios, first_target, hsa_client, hsa_kernels
from .context import PROGRAMS, ROOT, Argument, Context, expect
from .hsa_common import build_program, on_our_library

EVERYWHERE = ["restart", "share", "failed_copy", "handled_trap", "reused_handle", "threads", "sparse_masks"]
LOCKS = ["nested_locks", "adjacent_locks", "forgotten_lock"]
SVM_LOCKS = ["overlapping_locks", "read_only_lock"]
DIAGNOSES = {
    "unhandled_trap": r"aqlrt: GPU 0: a kernel trapped \(a failed assert, an abort or a panic\)"
    r", at trap\+0x.*; in flight: trap",
    "unhandled_fault": r"in the page after a 4000-byte buffer, at add\+0x.*; in flight: add",
    "unhandled_free": "cannot be freed, since a queue is using it",
}
# All that the log has of the scenario `refusals`. An iteration that its callback ends is no refusal.
LOG = """\
aqlrt: hsa_system_get_info refused the attribute 0x2: HSA_STATUS_ERROR_NOT_INITIALIZED
aqlrt: the HSA library has started with 2 agents
aqlrt: hsa_agent_get_info refused the attribute 0xbeef: HSA_STATUS_ERROR_INVALID_ARGUMENT
aqlrt: hsa_amd_memory_pool_free failed: HSA_STATUS_ERROR_INVALID_ALLOCATION
aqlrt: not offered: performance counters
aqlrt: hsa_amd_spm_acquire failed: HSA_STATUS_ERROR
aqlrt: hsa_amd_portable_close_dmabuf failed: HSA_STATUS_ERROR_RESOURCE_FREE
"""
# A machine, the environment, and what the program then prints.
LISTINGS = [
    ("gfx1100,gfx942", {"ROCR_VISIBLE_DEVICES": "1,0"}, "gfx942 gfx1100"),
    ("gfx1100", {"ROCR_VISIBLE_DEVICES": ""}, ""),
    ("gfx1100:denied,gfx90a", {}, "gfx90a"),
    ("gfx1032,gfx1100", {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}, "gfx1030 gfx1100"),
    ("no-driver", {}, "no runtime"),
]


def check_client(context: Context, machine: str, scenarios: list[str]) -> None:
    code = hsa_kernels(context, first_target(machine))
    result = on_our_library(context, machine, hsa_client(context), code, *scenarios, launches=False)
    expect_scenarios(result, machine, scenarios)


def check_scenario(
    context: Context, machine: str, program: Path, scenario: str, hsa: str = "aqlrt", **env: str
) -> None:
    code = hsa_kernels(context, first_target(machine))
    result = emulated(context, machine, program, code, scenario, hsa=hsa, env=env, timeout=120)
    expect_scenarios(result, machine, [scenario])


def check_abort(context: Context, machine: str, program: Path, scenario: str) -> None:
    code = hsa_kernels(context, first_target(machine))
    result = emulated(context, machine, program, code, scenario, hsa="aqlrt", check=False, timeout=60)
    aborted = result.returncode == 128 + signal.SIGABRT and re.search(DIAGNOSES[scenario], result.stderr)
    expect(aborted, f"{scenario} on {machine} ends with {result.returncode}:\n{result.stdout}{result.stderr}")


def check_log(context: Context, program: Path) -> None:
    command: list[Argument] = [program, hsa_kernels(context, "gfx1100"), "refusals"]
    for value, expected in (("1", LOG), ("0", "")):
        log = emulated(context, "gfx1100", *command, hsa="aqlrt", env={"AQLRT_HSA_LOG": value}).stderr
        expect(log == expected, f"AQLRT_HSA_LOG={value} prints:\n{log}")


def check_environment(context: Context, program: Path) -> None:
    for machine, env, expected in LISTINGS:
        listed = emulated(context, machine, program, "-", "agents", hsa="aqlrt", env=env).stdout.split()[:-2]
        expect(listed == expected.split(), f"{machine} with {env} lists {listed}")
    refused = emulated(context, "gfx1100:no-access", program, "-", "agents", hsa="aqlrt")
    expect("no runtime" in refused.stdout and "usermod" in refused.stderr, f"no cure in {refused.stderr!r}")
    override = {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}
    on_our_library(context, "gfx1032", program, hsa_kernels(context, "gfx1030"), "add", env=override)

    recording, code = context.work / "no-sdma.jsonl", hsa_kernels(context, "gfx1100")
    for value, has_sdma in (("0", False), ("1", True)):
        env = {"HSA_ENABLE_SDMA": value}
        emulated(
            context, "gfx1100", hsa_client(context), code, "copies", hsa="aqlrt", record=recording, env=env
        )
        expect(('"kind":"sdma"' in recording.read_text()) == has_sdma, f"{env} is not followed")

    # With no shim, on the software GPU that is built into the library.
    alone = {"AQLRT_EMULATE": "gfx1100", "LD_PRELOAD": str(context.built / "libhsa_runtime64.so")}
    names = re.findall(r"\bhsa_\w+", (ROOT / "hsa/src/absent.rs").read_text())
    for scenario in ("restart", "absent"):
        tools.run(program, hsa_kernels(context, "gfx1100"), scenario, env=alone, stdin=" ".join(names))


def run(context: Context) -> None:
    program = build_program(context, PROGRAMS / "hsa_promises.c", "hsa_promises")
    for target in context.targets:
        for scenarios in (rocr.ORDINARY, *([scenario] for scenario in rocr.FINAL)):
            check_client(context, target, scenarios)
        for scenario in EVERYWHERE + LOCKS + SVM_LOCKS:
            check_scenario(context, target, program, scenario)
        for scenario in DIAGNOSES:
            check_abort(context, target, program, scenario)
        for scenario in ("successor", "assigned"):
            check_scenario(context, f"{target},{target}", program, scenario)
    for machine, scenarios in rocr.MACHINES.items():
        check_client(context, machine, scenarios)
    for machine in rocr.RELATIVES if context.long else rocr.RELATIVES[::4]:
        check_client(context, machine, ["add", "copies", "rectangle", "scratch", "trap"])
    for scenario in LOCKS:
        check_scenario(context, "gfx1100,no-svm", program, scenario)
    check_client(context, "gfx942,two-sockets", rocr.ORDINARY)
    check_scenario(context, "gfx1201,no-cwsr", program, "handled_trap")
    check_scenario(context, "gfx90a,driver=1.11", program, "handled_trap")
    check_scenario(context, "gfx1032:small-bar", program, "threads")
    check_scenario(context, "gfx1100,gfx1100", program, "many_blocks")
    check_scenario(context, "gfx1100", program, "small_queue")
    for hsa in ("aqlrt", "system"):
        check_scenario(context, "gfx1100", program, "freed_ring", hsa)
        check_scenario(context, "gfx1100", program, "listed_code", hsa)
        check_scenario(context, "gfx1100", program, "share_signal", hsa, HSA_ENABLE_IPC_MODE_LEGACY="0")
    check_scenario(context, "gfx942", program, "discard", HSA_XNACK="1")
    check_log(context, program)
    check_scenario(context, "gfx1100", program, "share_among_many")
    check_environment(context, program)

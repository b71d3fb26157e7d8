"""ROCr's variables do on our HSA library what they do on ROCr, or are named as ignored, once."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from .clients import emulated, hsa_kernels
from .context import PROGRAMS, ROOT, Argument, Context, expect
from .differences import labelled
from .rocr_versions import Rocr, current, pinned

ALL_96 = "0xffffffffffffffff 0xffffffff, status 0"
# The size of the program's buffer in VRAM and of the pages that it locks, and some numbers of kfd_ioctl.h.
BUFFER_BYTES, LOCKED_BYTES = 6 << 20, 8192
UNCACHED, SDMA_QUEUE_TYPES = 1 << 25, (1, 3, 4)
# Strings of ROCr's binary that look like variables and are none.
NOT_VARIABLES = r"HSA_(STATUS|EXTENSION)_\w+|HSA_AMD_TOOL_PRIORITY|HSA_CU_MH|ROCR_1"


@dataclass(frozen=True)
class Case:
    machine: str
    env: dict[str, str]
    expected: dict[str, str]
    """Results by label, which ROCr must give too."""
    named: list[str] = field(default_factory=list)
    """How the lines start that our library prints."""
    code: str = ""
    """The target of some code to load."""
    is_witnessed: bool = True
    """Whether ROCr does the same."""


CASES = [
    Case(
        "gfx1100,gfx1100",
        {},
        {
            "GPU 0 units at first": ALL_96,
            "GPU 0 queues": "128",
            "GPU 0 pools": "3",
            "buffer": "cached",
            "lock": "with SVM",
            "GPUs that use a copy engine": "0",
        },
    ),
    Case(
        "gfx1100,gfx1100",
        {"HSA_CU_MASK": "0:0-15", "HSA_MAX_QUEUES": "8", "HSA_FORCE_FINE_GRAIN_PCIE": "1"},
        {
            "GPU 0 units at first": "0xffff 0, status 0",
            "GPU 0 units of 0xff0": "0xff0 0, status 0",
            "GPU 0 units of a reset": "0xffff 0, status 44",
            "GPU 1 units at first": ALL_96,
            "GPU 0 queues": "8",
            "GPU 0 pools": "4",
        },
    ),
    Case(
        "gfx1100,gfx90a",
        {"HSA_CU_MASK": " 0 : 0,2-4,70; 1:0X300000000000000fF", "ROCR_VISIBLE_DEVICES": "0x1, gpu-50F700"},
        {
            "GPU 0 target": "gfx90a:sramecc+:xnack-",
            "GPU 0 units at first": "0x1d 0x40, status 0",
            "GPU 1 target": "gfx1100",
            "GPU 1 units at first": "0xff 0x3, status 0",
            "GPU 1 units of 0xff0": "0xf0 0, status 44",
        },
    ),
    Case(
        "gfx1100,gfx1100",
        {"HSA_CU_MASK": "0:0-7;1:4-3", "HSA_REV_COPY_DIR": "1"},
        {"GPU 0 units at first": "0xff 0, status 0", "GPU 1 units at first": ALL_96},
        ['HSA_CU_MASK=0:0-7;1:4-3 is ignored from "1:4-3" on'],
    ),
    Case("gfx1100,gfx1100", {"HSA_REV_COPY_DIR": "1"}, {"GPUs that use a copy engine": "1"}),
    Case("gfx1100,gfx1100", {"HSA_ENABLE_PEER_SDMA": "0"}, {"GPUs that use a copy engine": ""}),
    Case("gfx1100,gfx1100", {"HSA_ENABLE_SDMA": "0"}, {"GPUs that use a copy engine": ""}),
    Case("gfx1100", {"HSA_DISABLE_CACHE": "yes"}, {"buffer": "uncached"}),
    Case(
        "gfx1100,gfx1100",
        {"ROCR_VISIBLE_DEVICES": "1,7,0"},
        {"GPUs": "1", "GPU 0 UUID": "GPU-50f7010000000001"},
    ),
    Case(
        "gfx1032,gfx1032",
        {"HSA_OVERRIDE_GFX_VERSION": "10.3.1", "HSA_OVERRIDE_GFX_VERSION_1": "10.3.0"},
        {"GPU 0 target": "gfx1030", "GPU 1 target": "gfx1031", "loads": "yes"},
        code="gfx1030",
    ),
    Case("gfx1032", {}, {"GPU 0 target": "gfx1032", "loads": "no"}, code="gfx1030"),
    Case(
        "gfx90a",
        {"HSA_XNACK": "1"},
        {"GPU 0 target": "gfx90a:sramecc+:xnack+", "loads": "no"},
        code="gfx90a:xnack-",
    ),
    Case(
        "gfx1100",
        {"HSA_XNACK": "1", "HSA_USE_SVM": "0"},
        {"GPU 0 target": "gfx1100", "lock": "without SVM"},
        ["HSA_XNACK=1 is ignored on gfx1100"],
    ),
    Case(
        "gfx90a",
        {"HSA_ENABLE_SRAMECC": "0", "HSA_XNACK": "0"},
        {"GPU 0 target": "gfx90a:sramecc-:xnack-", "loads": "yes"},
        code="gfx90a:sramecc-",
    ),
    # ROCr 6.3.3 does not know this one.
    Case(
        "gfx950,gfx942",
        {"HSA_HIGH_PRECISION_MODE": "1"},
        {"GPUs with precise matrices": "0"},
        is_witnessed=False,
    ),
    # ROCr keeps no record of a new queue's units here.
    Case(
        "gfx1100",
        {"HSA_CU_MASK": "0:0-7", "HSA_CU_MASK_SKIP_INIT": "1"},
        {"GPU 0 units at first": ALL_96, "GPU 0 units of 0xff0": "0xf0 0, status 44"},
        is_witnessed=False,
    ),
    Case(
        "gfx1100,gfx1100",
        {
            "HSA_CU_MASK": "0:1-2;1:100-103",
            "HSA_OVERRIDE_GFX_VERSION_1": "10.3.0",
            "HSA_OVERRIDE_GFX_VERSION_2": "x",
        },
        {"GPU 0 units at first": ALL_96, "GPU 1 units at first": ALL_96, "GPU 0 target": "gfx1100"},
        [
            "HSA_CU_MASK=0:1-2;1:100-103 is ignored on GPU 0, whose units work only in pairs",
            "HSA_CU_MASK=0:1-2;1:100-103 is ignored on GPU 1, whose units are 0 to 95",
            "HSA_OVERRIDE_GFX_VERSION_1=10.3.0 is ignored on gfx1100",
            "HSA_OVERRIDE_GFX_VERSION_2=x is ignored since it names no GPU",
        ],
        is_witnessed=False,
    ),
    # The first three ask for what our library does anyway.
    Case(
        "gfx1100",
        {
            "HSA_NO_SCRATCH_RECLAIM": "1",
            "HSA_ENABLE_IPC_MODE_LEGACY": "0",
            "HSA_TOOLS_LIB": "",
            "HSA_ENABLE_INTERRUPT": "0",
            "HSA_SCRATCH_SINGLE_LIMIT": "0",
            "HSA_ZFB": "1",
        },
        {"GPUs": "1"},
        [
            "HSA_ENABLE_INTERRUPT=0 is ignored",
            "HSA_SCRATCH_SINGLE_LIMIT=0 is ignored",
            "HSA_ZFB=1 is ignored",
        ],
        is_witnessed=False,
    ),
]


def driver_use(recording: Path, results: dict[str, str]) -> dict[str, str]:
    """What the program's calls became."""
    events = [json.loads(line) for line in recording.read_text().splitlines()]

    def calls(name: str) -> list[list[int]]:
        return [event["words"] for event in events if event.get("name") == f"AMDKFD_IOC_{name}"]

    ids = [int(results[f"GPU {index} id"]) for index in range(int(results["GPUs"]))]
    copiers = {ids.index(words[9]) for words in calls("CREATE_QUEUE") if words[10] in SDMA_QUEUE_TYPES}
    flags = [words[9] for words in calls("ALLOC_MEMORY_OF_GPU") if words[2] == BUFFER_BYTES]
    precise = {ids.index(words[4]) for words in calls("SET_MEMORY_POLICY") if words[7]}
    return {
        "lock": "with SVM" if any(words[2] == LOCKED_BYTES for words in calls("SVM")) else "without SVM",
        "GPUs with precise matrices": " ".join(map(str, sorted(precise))),
        "GPUs that use a copy engine": " ".join(map(str, sorted(copiers))),
        "buffer": " ".join("uncached" if each & UNCACHED else "cached" for each in flags),
    }


def faults_of(context: Context, program: list[Argument], case: Case) -> Iterable[str]:
    recording = context.work / "recording.jsonl"
    command = [*program, hsa_kernels(context, case.code)] if case.code else program
    for hsa in ("aqlrt", "system") if case.is_witnessed else ("aqlrt",):
        result = emulated(
            context, case.machine, *command, hsa=hsa, env=case.env, record=recording, timeout=60
        )
        results = labelled(result.stdout)
        results |= driver_use(recording, results)
        where = f"{results['runtime']} on {case.machine} with {case.env}"
        for label, value in case.expected.items():
            if results.get(label) != value:
                yield f"{where}: {label} is {results.get(label)!r}, not {value!r}"
        said = sorted(result.stderr.splitlines())
        starts = [f"aqlrt: {start}" for start in sorted(case.named)]
        if hsa == "aqlrt" and not (len(said) == len(starts) and all(map(str.startswith, said, starts))):
            yield f"{where} prints {said}"


def check_none_is_forgotten(rocr: Rocr) -> None:
    strings = re.findall(rb"(?<=\0)(?:HSA|HSAKMT|ROCR|LOADER)_[A-Z0-9_]+(?=\0)", rocr.library.read_bytes())
    theirs = {name for name in map(bytes.decode, strings) if not re.fullmatch(NOT_VARIABLES, name)}
    expect(len(theirs) > 50, f"only {len(theirs)} variables were found in ROCr {rocr.version}")
    readers = [*(ROOT / "hsa/src").rglob("*.rs"), ROOT / "runtime/src/system/settings.rs"]
    ours = {name for path in readers for name in re.findall(r'"([A-Z0-9_]+)"', path.read_text())}
    expect(theirs <= ours, f"these are neither honoured nor named: {sorted(theirs - ours)}")
    print(f"each of ROCr {rocr.version}'s {len(theirs)} variables is honoured or named")


def run(context: Context) -> None:
    program = pinned().build(context, PROGRAMS / "hsa_environment.c")
    faults = [fault for case in CASES for fault in faults_of(context, program, case)]
    expect(not faults, "\n".join(faults))
    print(f"{len(CASES)} environments have their effect, {sum(c.is_witnessed for c in CASES)} on ROCr too")
    for rocr in (pinned(), current()) if context.long else (pinned(),):
        check_none_is_forgotten(rocr)

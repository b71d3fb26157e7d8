"""aqlrt says to the driver and firmware what ROCr says.

Both run one job under the shim: start, allocate, load, dispatch with scratch, wait and stop. A second job
copies through SDMA. The recordings are boiled down to named facts with no address in them. Each difference
must be one that docs/hardware.md justifies.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from .clients import emulated, first_target, hsa_client, hsa_kernels
from .context import Context, expect

ITEMS = 1024
OTHER_MACHINES = [
    "gfx1032:small-bar:no-atomics",
    "gfx90a,driver=1.14",
    "gfx1100,driver=1.14",
    "gfx1201,driver=1.23",
    "gfx900",
    "gfx1103",
    "gfx1100,no-svm",
    "gfx90c",
]

# Structs, as a name for each 32-bit word. `@` starts a 64-bit address, of which only its presence counts;
# `-` is a word that may differ.
CALLS = {
    "SET_MEMORY_POLICY": "range_start range_start_high range_size range_size_high - default alternate pad",
    "SET_XNACK_MODE": "mode",
    "RUNTIME_ENABLE": "@r_debug . mode_mask capabilities",
    "SET_TRAP_HANDLER": "@code . @data . - pad",
    "SET_SCRATCH_BACKING_VA": "@address . - pad",
    "CREATE_EVENT": "- - trigger type auto_reset - id slot",
    "CREATE_QUEUE": "@ring . @write . @read . @doorbell . - - type percentage priority id @eop . eop_size "
    "eop_size_high @save_area . save_area_size control_stack_size sdma_engine pad",
}
SAVE_AREA = "state0 state1 state2 state3 debug_offset debug_size @error_word . @error_event ."
COMPLETION = "completion signal"
SIGNAL = "kind kind_high value value_high @mailbox . @event . @start . @end . @queue ."
DISPATCH = "header_and_setup group_xy group_z grid_x grid_y grid_z private lds @kernel . @kernargs . @reserved . @done ."
VENDOR_PACKET = "header jump @buffer . control remaining r0 r1 r2 r3 r4 r5 r6 r7 @done ."
DESCRIPTOR = (
    "type features @ring . @doorbell_signal . - reserved1 - - caps r11 r12 r13 - - lds_aperture "
    "scratch_aperture max_cu_id max_wave_id r20 r21 r22 r23 r24 r25 r26 r27 r28 r29 r30 r31 - - "
    "read_index_offset tmpring_size - swizzle scratch_size scratch_format @scratch . scratch_bytes "
    "scratch_bytes_high lane_bytes properties last_used last_used_high @inactive_signal . r50 r51 alt_last_used "
    "alt_last_used_high r54 r55 r56 r57 r58 r59 r60 r61 r62 r63"
)
# SDMA commands by operation. Time stamps are left out.
SDMA = {
    1: ("copy", "header count parameters @source . @target ."),
    5: ("fence", "header @address . -"),
    6: ("trap", "header -"),
    8: ("poll", "header @address . value mask retries"),
    10: ("atomic", "header @address . addend addend_high compare compare_high interval"),
    17: ("cache", "header base control limit limit_high"),
}
SIZED_BUFFERS = ("queue descriptor", "end-of-pipe buffer", "save area", "event page", "scratch")
SET_UP = (
    "GET_VERSION",
    "ACQUIRE_VM",
    "SET_MEMORY_POLICY",
    "RUNTIME_ENABLE",
    "SET_SCRATCH_BACKING_VA",
    "SET_TRAP_HANDLER",
    "CREATE_QUEUE",
)

# The facts that differ on purpose, with the values that aqlrt may have for them. A machine may come first.
JUSTIFIED: dict[str, set[str]] = {
    r"gfx90a,driver=1\.14 SDMA .*": set(),
    r"RUNTIME_ENABLE mode_mask": {"0x1"},
    r"RUNTIME_ENABLE r_debug": {"set"},
    r"dispatch header_and_setup": {"0x10b02"},
    r"descriptor without scratch properties": {"0xa"},
    # In the rest aqlrt does what later releases of ROCr and clr do.
    r"gfx12\S+ dispatch header_and_setup": {"0x10d02"},
    r"gfx12\S+ SDMA fence header": {"0x130005"},
    r"gfx90[0c] SDMA submissions": {"poll:8 copy:1 atomic:5e00000a fence"},
    r"gfx90[0c] SDMA poll (mask|retries)": {"0x0"},
    r"gfx90[0c] SDMA poll header": {"0x8"},
}

Facts = dict[str, set[str]]


def fields(prefix: str, layout: str, words: Sequence[int]) -> Iterator[tuple[str, str]]:
    for position, name in enumerate(layout.split()):
        if name.startswith("@"):
            yield f"{prefix} {name[1:]}", "set" if any(words[position : position + 2]) else "null"
        elif name not in "-.":
            yield f"{prefix} {name}", hex(words[position])


def facts_of(line: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    words = line.get("words", [])
    match line["kind"]:
        case "ioctl":
            name = line["name"].removeprefix("AMDKFD_IOC_")
            label = f"{name} of type {words[3]:#x}" if name == "CREATE_EVENT" else name
            yield from fields(label, CALLS.get(name, ""), words)
            yield "errors", str(line["errno"] and f"{name} {line['errno']}")
        case "svm":
            # A value that names a GPU is the same for both, since the machine is.
            yield "SVM attributes", json.dumps(line["attributes"])
        case "buffer":
            yield f"flags of {line['role']}", hex(line["flags"] or 0)
            if line["role"] in SIZED_BUFFERS:
                yield f"size of {line['role']}", hex(line["size"] or 0)
        case "save-area":
            for xcc, header in enumerate(line["headers"]):
                yield from fields(f"save area {xcc}", SAVE_AREA, header)
        case "descriptor":
            # Word 1 of the scratch descriptor also holds the top of the address.
            words[37] &= 0xFFFF0000
            yield from fields(f"descriptor {'with' if words[35] else 'without'} scratch", DESCRIPTOR, words)
        case "signal" if line["role"] == COMPLETION:
            yield COMPLETION, " ".join(map(" ".join, fields("", SIGNAL, words)))
        case "signal":
            yield from fields(line["role"], SIGNAL, words)
        case "packet" if words[0] & 0xFF == 0:
            yield from fields("invalidation packet", VENDOR_PACKET, words)
        case "packet" if words[0] & 0xFF == 2 and words[3] == ITEMS and words[6]:
            yield from fields("dispatch", DISPATCH, words)
        case "pm4":
            yield "invalidation commands", " ".join(map(hex, words))


def read_facts(recording: Path) -> Facts:
    lines = [json.loads(line) for line in recording.read_text().splitlines()]
    facts: Facts = defaultdict(set)
    for line in lines:
        for name, value in facts_of(line):
            facts[name].add(value)
    calls = dict.fromkeys(
        line["name"].removeprefix("AMDKFD_IOC_") for line in lines if line["kind"] == "ioctl"
    )
    facts["order of set-up"] = {" ".join(call for call in calls if call in SET_UP)}
    # Only at a queue's last doorbell is the write index sure not to have moved on.
    last = {line["queue"]: line for line in lines if line["kind"] == "doorbell"}
    facts["write index less doorbell"] = {str(line["write_index"] - line["value"]) for line in last.values()}
    return facts


def read_copy_facts(recording: Path) -> Facts:
    """The encoding of each kind of SDMA command, and each queue's order of kinds with no repeats."""
    facts: Facts = defaultdict(set)
    orders = defaultdict(list)
    for line in map(json.loads, recording.read_text().splitlines()):
        if line["kind"] == "sdma" and line["words"][0] & 0xFF in SDMA:
            kind, layout = SDMA[line["words"][0] & 0xFF]
            # The options of a fence are a fact of their own.
            orders[line["queue"]].append(kind if kind == "fence" else f"{kind}:{line['words'][0]:x}")
            for name, value in fields(f"SDMA {kind}", layout, line["words"]):
                facts[name].add(value)
    commands = " ".join(kind for order in orders.values() for kind, _ in groupby(order))
    facts["SDMA submissions"] = {submission.strip() for submission in commands.split("trap:6")} - {""}
    return facts


def compare(context: Context, machine: str) -> list[str]:
    """The differences that nothing justifies."""
    code = hsa_kernels(context, first_target(machine))
    theirs, ours = context.work / "rocr.jsonl", context.work / "aqlrt.jsonl"
    emulated(context, machine, hsa_client(context), code, "witness", record=theirs)
    launch = ["private_small", "--items", str(ITEMS), "--group", "64", f"out:u32:{ITEMS}", "u32:3"]
    result = emulated(context, machine, context.aqlrt, "run", "--no-check", code, *launch, record=ours)
    expect(
        result.stdout.split() == [str(2 * item + 3) for item in range(ITEMS)], f"wrong result on {machine}"
    )

    rocr, aqlrt = read_facts(theirs), read_facts(ours)
    for hsa, facts in (("system", rocr), ("aqlrt", aqlrt)):
        emulated(context, machine, hsa_client(context), code, "add", hsa=hsa, record=ours)
        facts.update(read_copy_facts(ours))
    # ROCr's job has a signal that interrupts and one that does not. aqlrt's has the first only if a wait sleeps.
    rocr[COMPLETION] &= aqlrt[COMPLETION]
    # At its shutdown ROCr sometimes sets an event that it has just destroyed.
    rocr["errors"].discard("SET_EVENT EINVAL")
    for needed in (
        COMPLETION,
        "SDMA copy count",
        "dispatch private",
        "descriptor with scratch tmpring_size",
        "invalidation commands",
    ):
        expect(rocr[needed], f"ROCr's recording on {machine} has no {needed}")
    names = sorted(rocr.keys() | aqlrt.keys())
    different = [name for name in names if rocr[name] != aqlrt[name]]
    print(f"{machine}: {len(names) - len(different)} facts agree and {len(different)} differ", flush=True)
    return [
        f"{machine}: {name} is {sorted(rocr[name])} with ROCr and {sorted(aqlrt[name])} with aqlrt"
        for name in different
        if not any(
            re.fullmatch(rf"(\S+ )?{fact}", f"{machine} {name}") and aqlrt[name] == values
            for fact, values in JUSTIFIED.items()
        )
    ]


def run(context: Context) -> None:
    differences = [
        line for machine in [*context.targets, *OTHER_MACHINES] for line in compare(context, machine)
    ]
    expect(not differences, "\n".join(differences))

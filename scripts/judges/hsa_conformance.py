"""One C program calls every function that our HSA library implements, on it and on ROCr 6.3.3, and in a long run 7.2.

Statuses and values agree, except for the listed differences. `docs/hsa.md` has the same list.
"""

import json
from pathlib import Path

from . import context as tools
from .clients import emulated, first_target, hsa_kernels
from .context import PROGRAMS, Argument, Context, llvm
from .differences import ABSENT, Comparison, Difference, labelled
from .rocr_versions import Rocr, current, pinned

SOURCES = PROGRAMS / "conformance"
# ROCr 7.2 gives this flag only where it is asked for. Our library gives it to all memory, as 6.3.3 does.
EXECUTABLE = 1 << 30
LOCKED = r"type 2, {} in, of cpu, flags 2, data \(nil\), for gpu( peer)?"

# Each difference has a label, ROCr's result and ours, under its reason.
EVERY_VERSION = {
    "the specification has the queries say whether an extension is supported, and ROCr says yes to most": [
        Difference(
            r"^extension (0|0x[123]|0x20[23]): hsa_\w+_supported\(extension, (gpus\[0\], )?1,", "0x1", "0"
        ),
        Difference(r"^extension 0x200: hsa_system_major_extension_supported", "0", "0x1"),
    ],
    "ROCr compares the version that is asked for with that of its own table of images, which is 2": [
        Difference(r"^extension 0x1: hsa_system_get_major_extension_table\(extension, 1,", "0x1000", "0"),
    ],
    "ROCr has no text for some numbers of its own headers": [
        Difference("^extension 0x203: hsa_extension_get_name", "0x1001", "0"),
        Difference("^extension 0x203: name", "HSA_EXTENSION_INVALID", "HSA_EXTENSION_AMD_PC_SAMPLING"),
        Difference("^status 0x2e", "0x1001", "0 HSA_STATUS_ERROR_RESOURCE_BUSY"),
        Difference("^status 0x2f", "0x1001", "0 HSA_STATUS_ERROR_NOT_SUPPORTED"),
    ],
    "packaged ROCr makes every mapping writable and maps no host memory; the newest does as our library does": [
        Difference("^changes a mapping by operation 1 with the flags 0xa$", ABSENT, "yes"),
        Difference("^allocates with the flags 0xd6000002 and no address", ABSENT, "yes"),
    ],
    "the specification rounds a small queue up": [Difference(r"CREATE\(gpus\[0\], 32,", "0x1001", "0x40")],
    "with SVM, ROCr keeps no record of locked memory": [
        Difference("^lock: by the host's address$", "type 0", LOCKED.format("8000 bytes, 5000 and 5000")),
        Difference("^lock: fine-grained$", "type 0", LOCKED.format("4096 bytes, 0 and 0")),
    ],
    "the engines for xGMI links are not used, so they are not reported as free": [
        Difference(r"copy_engine_status\(gpus\[0\], cpu", "0x1f|0xffff", "0x3"),
        Difference(r"copy_engine_status\(cpu, gpus", "0xffff", "0x3"),
        Difference(r"copy_engine_status\(cpu, gpus", "0x1e", "0x2"),
    ],
    "the specification has IS_CONST true for a constant, and ROCr has it the wrong way round": [
        Difference(r"symbol table: \w+ 0xa$", "0 00", "0 01"),
        Difference(r"symbol counter: \w+ 0xa$", "0 01", "0 00"),
    ],
    "ROCr's deprecated queries read code as version 2, and so count a kernel and its descriptor": [
        Difference(r"hsa_code_object_iterate_symbols\(object, COLLECT", "0x4", "0x3"),
    ],
}
ONLY_IN = {
    "6.3.3": {
        "our library follows 7.2, on which a long run checks these values": [
            Difference(
                "^reservation: vacant", "type 1", "type 5, 2097152 bytes, 8 and -1 in, nobody's, 0 users"
            ),
            Difference("^mapping: mapped", "type 0", "type 6, 2097152 bytes, 0 and 0 in, gpu, 1 users"),
            Difference(r"vmem_unmap\(start, (4096|3 . PIECE)", "0x1001", "0x1003"),
            Difference("^after hsa_shut_down: shutdowns", "0", "0x1"),
            Difference(r"^agent 2: hsa_agent_iterate_regions\(agent, COLLECT", "0x4", "0x7|0x8"),
            Difference(r"copy_engine_status\(gpus\[0\], gpus\[0\]", "0x1004", "0"),
            Difference(r"lock_to_pool\(words, 4, NULL, 0, kernarg_pool, 1,", "0x1001", "0"),
            Difference(r"preferred_copy_engine\(gpus\[0\], cpu", ABSENT, "0|0x1"),
            Difference(r"preferred_copy_engine\(cpu, gpus", ABSENT, "0|0x2"),
            Difference(r"preferred_copy_engine\(gpus\[0\], gpus", ABSENT, "0"),
            Difference(r"preferred_copy_engine\(cpu, cpu", ABSENT, "0x1000"),
            Difference(r"preferred_copy_engine\(NO", ABSENT, "0x1004"),
            Difference(r"dmabuf_v2\(memory \+ 4096", ABSENT, "0x1000"),
            Difference(r"dmabuf_v2\(.*FOR_PCIE", ABSENT, "0|0x2f"),
            Difference(r"dmabuf_v2\(memory, 0", ABSENT, "0x1001"),
            Difference(r"dmabuf_v2\(&file", ABSENT, "0x1003"),
            Difference(r"pool_allocate\(.*UNCACHED_FLAG", ABSENT, "1"),
            Difference(r"lock_to_pool\(.*UNCACHED_FLAG", ABSENT, "0"),
            Difference("^allocates with the flags 0x[df]6000001", ABSENT, "yes"),
            Difference("struct of 48 bytes: hsa_amd_pointer_info", ABSENT, "0x30"),
            Difference("struct of (56|64) bytes: hsa_amd_pointer_info", ABSENT, "0x38"),
            Difference(r"struct of 48 bytes: value\[REGISTERED", ABSENT, "0xaa"),
            Difference(r"struct of (56|64) bytes: value\[REGISTERED", ABSENT, "0x1"),
            Difference("struct of .* == 0xAA", ABSENT, "1"),
        ],
    },
    "7.2": {
        "ROCr lists the generic target too, and HIP 6.3.3 refuses a GPU with two": [
            Difference(r"hsa_agent_iterate_isas\(agent, COLLECT", "0x2", "0x1"),
        ],
        "our library has no asynchronous scratch reclaim, and answers as ROCr does on older firmware": [
            Difference(r"set_async_scratch_limit\(gpus", "0", "0x1001"),
        ],
        "copies to the host use one engine": [Difference(r"preferred_copy_engine\(cpu, gpus", "0x6", "0x2")],
        "ROCr forgets a mask that it has set": [
            Difference(r"cu_set_mask\(.*0xFF00.*cu_get_mask", "0xffffffff(ffffffff)?", "0xff00"),
        ],
        "host memory of the extended pool is only coherent, as in 6.3.3": [
            Difference("^allocates with the flags 0xd5000004", "yes", ABSENT),
        ],
    },
}
MACHINES = {
    "6.3.3": ["gfx1032:small-bar:no-atomics,gfx1100", "gfx942,gfx942", "gfx1100,no-svm"],
    # Without SVM, an assertion in Debian's build fails on unlocking memory that is not locked.
    "7.2": ["gfx1032:small-bar:no-atomics,gfx1100", "gfx942,gfx942"],
}


def build_kernels(context: Context, source: Path, target: str) -> Path:
    code = context.work / f"{source.parent.name}.{source.stem}.{target}.hsaco"
    flags = ["-target", "amdgcn-amd-amdhsa", f"-mcpu={target}", "-mcode-object-version=5", "-O2", "-nogpulib"]
    tools.run(llvm() / "clang", *flags, "-ffreestanding", "-Wl,-z,undefs", source, "-o", code)
    return code


def results(context: Context, machine: str, command: list[Argument], hsa: str) -> dict[str, str]:
    """What each call gave, by label, and the kinds of memory and of mapping that the driver was asked for."""
    recording = context.work / "recording.jsonl"
    found = labelled(emulated(context, machine, *command, hsa=hsa, record=recording, timeout=120).stdout)
    # Of several GPUs, ROCr names all in one call, and our library each in its own.
    for line in recording.read_text().splitlines() if machine.count("gfx") == 1 else ():
        if '"operation":0' in line and '"svm"' in line:
            found[f"sets the SVM attributes {json.loads(line)['attributes']}"] = "yes"
    for call in (json.loads(line) for line in recording.read_text().splitlines() if '"name"' in line):
        if "ALLOC_MEMORY" in call["name"]:
            address = "" if any(call["words"][:2]) else " and no address"
            found[f"allocates with the flags {call['words'][9] | EXECUTABLE:#x}{address}"] = "yes"
        elif "GEM_VA" in call["name"]:
            found[
                f"changes a mapping by operation {call['words'][2]} with the flags {call['words'][3]:#x}"
            ] = "yes"
    return found


def compare(context: Context, rocr: Rocr) -> None:
    program = rocr.build(context, SOURCES / "main.c")
    comparison = Comparison(rocr.version, EVERY_VERSION, ONLY_IN[rocr.version])
    for machine in [*context.targets, *MACHINES[rocr.version]]:
        target = first_target(machine)
        own = build_kernels(context, SOURCES / "kernels.c", target)
        command = [*program, hsa_kernels(context, target), own, hsa_kernels(context, "gfx906")]
        comparison.add(machine, *(results(context, machine, command, hsa) for hsa in ("system", "aqlrt")))
    comparison.finish()


def run(context: Context) -> None:
    compare(context, pinned())
    if context.long:
        compare(context, current())

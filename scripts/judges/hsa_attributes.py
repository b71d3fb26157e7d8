"""Every attribute in AMD's headers has the same status and value on our HSA library as on ROCr.

The attributes are taken from the headers, so none can be forgotten. A long run adds ROCr 7.2 and its headers.
"""

import re

from .clients import emulated, first_target
from .context import PROGRAMS, Context, expect
from .differences import ABSENT, Comparison, Difference, labelled
from .hsa_conformance import build_kernels
from .rocr_versions import Rocr, current, pinned

SOURCE = PROGRAMS / "hsa_attributes.c"
HEADERS = ("hsa_ext_amd.h", "hsa_ext_finalize.h", "hsa_ven_amd_loader.h")
# A card, an APU, a pair of Instincts, and a card of the newest generation that the CPU cannot map.
MACHINES = ("gfx1100", "gfx1103", "gfx942,gfx942", "gfx1201:small-bar")
# The finalizer's enum, one that hsa_conformance asks for, and one that holds flags for a new signal.
NOT_QUERIED = {"hsa_ext_program_info_t", "hsa_amd_svm_attribute_t", "hsa_amd_signal_attribute_t"}
# Debian builds ROCr with its assertions, and one fails on this deprecated query.
ABORTS_ON = {"7.2": ("HSA_CODE_OBJECT_INFO_TYPE",)}

REFUSED = "status 0x1001"
WIDEST_GRID, GRID = "12 bytes ffffffff ffffffff ffffffff", "12 bytes ffffff7f ffff0000 ffff, then 0"
KERNEL_AS_CODE_SYMBOL = [
    ("TYPE", "u32 0", "u32 1"),
    ("VARIABLE_ALLOCATION", "u32 1", REFUSED),
    ("VARIABLE_SEGMENT", "u32 0", REFUSED),
    ("VARIABLE_(ALIGNMENT|SIZE)", "u32 64", REFUSED),
    ("VARIABLE_IS_CONST", "u8 0", REFUSED),
    ("KERNARG_SEGMENT_SIZE", REFUSED, "u32 8"),
    ("KERNARG_SEGMENT_ALIGNMENT", REFUSED, "u32 16"),
    ("GROUP_SEGMENT_SIZE", REFUSED, "u32 32"),
    ("(PRIVATE_SEGMENT_SIZE|CALL_CONVENTION)", REFUSED, "u32 0"),
    ("DYNAMIC_CALLSTACK", REFUSED, "u8 0"),
    ("WAVEFRONT_SIZE", REFUSED, "u32 (32|64)"),
]

# Each difference has a label, ROCr's result and ours, under its reason.
EVERY_VERSION = {
    "PC sampling is not offered": [
        Difference("AGENT_INFO_EXTENSIONS", "bits 0x1 0x200 0x203", "bits 0x1 0x200")
    ],
    "for a GPU without images ROCr clears only the first of several sizes": [
        Difference(r"IMAGE_[23]D\w*_MAX_ELEMENTS", "u32 0", "u64 0|12 bytes of 0"),
    ],
    "the specification has IS_CONST true for a constant, and ROCr has it the wrong way round": [
        Difference(r"^symbol table: \w+IS_CONST", "u8 0", "u8 1"),
        Difference(r"^symbol counter: \w+IS_CONST", "u8 1", "u8 0"),
    ],
    "the specification defines these for any code object, and ROCr answers only for version 2": [
        Difference("CODE_OBJECT_INFO_VERSION", "status 0x1010", r'char\[64\] "5.0"'),
        Difference("CODE_OBJECT_INFO_ISA", "status 0x1017", r"amdgcn-amd-amdhsa--gfx\w+"),
        Difference("CODE_OBJECT_INFO_MACHINE_MODEL", "status 0x1010", "u32 1"),
        Difference("CODE_OBJECT_INFO_PROFILE", "status 0x1010", "u32 0"),
        Difference("CODE_OBJECT_INFO_DEFAULT_FLOAT", "status 0x1010", "u32 2"),
        *(Difference(rf"^code symbol .*_{name}$", *results) for name, *results in KERNEL_AS_CODE_SYMBOL),
    ],
    "a card's name comes from the system's copy of libdrm's list; ROCr has a newer one, or takes an APU's CPU's": [
        Difference(r"^GPU \d: \w+PRODUCT_NAME", r'char\[64\] ".+"', r'char\[64\] "AMD Radeon Graphics"'),
    ],
}
ONLY_IN = {
    "6.3.3": {
        "ROCr answers only for code of version 2": [Difference("CODE_OBJECT_INFO_TYPE", REFUSED, "u32 0")],
        "our library follows 7.2, on which a long run checks these values": [
            Difference("EXT_VERSION_MINOR", "u16 6", "u16 15"),
            Difference("GRID_MAX_DIM", WIDEST_GRID, GRID),
            Difference("^agent 2 region [5-8] from the end", ABSENT, rf"u\d+ \d+|{REFUSED}"),
        ],
    },
    "7.2": {
        "ROCr lists the generic target too, and HIP 6.3.3 refuses a GPU with two": [
            Difference(r"^agent \d ISA 1: HSA_ISA_INFO_NAME$", r'char\[\d+\] "\S+-generic\S*"', ABSENT),
            Difference(r"^agent \d ISA 1\b(?!.*_NAME$)", r"u\d+ \d+|\d+ bytes .*", ABSENT),
        ],
        "asynchronous scratch reclaim is not offered": [
            Difference("SCRATCH_LIMIT_CURRENT", "u64 25769803776", "u64 0"),
        ],
    },
}


def attribute_enums(rocr: Rocr) -> dict[str, list[str]]:
    """The names in each enum whose own name says that it lists attributes."""
    pattern = r"typedef enum[^{;]*\{([^}]*)\}\s*(hsa_\w+_(?:info|attribute)_t);"
    declarations = rocr.declarations(*HEADERS)
    enums = re.findall(pattern, declarations)
    # Extensions add attributes of agents in enums that have no name.
    extending = re.findall(r"\benum \{([^}]*_AGENT_INFO_[^}]*)\};", declarations)
    enums.append((",".join(extending), "extending_agent_info"))
    fatal = ABORTS_ON.get(rocr.version, ())
    return {
        name: [each for each in re.findall(r"(?:^|,)\s*(HSA_\w+)", body) if each not in fatal]
        for body, name in enums
        if name not in NOT_QUERIED
    }


def compare(context: Context, rocr: Rocr) -> None:
    enums = attribute_enums(rocr)
    lists = context.work / f"attributes.{rocr.version}.h"
    lines = (
        f"#define EACH_{name}(X) {' '.join(f'X({each})' for each in names)}\n"
        for name, names in enums.items()
    )
    lists.write_text("".join(lines))
    program = rocr.build(context, SOURCE, f'-DATTRIBUTE_LISTS="{lists}"')
    comparison = Comparison(rocr.version, EVERY_VERSION, ONLY_IN[rocr.version])
    names = {each for names in enums.values() for each in names}
    for machine in MACHINES:
        code = build_kernels(context, PROGRAMS / "conformance/kernels.c", first_target(machine))
        theirs, ours = (
            labelled(emulated(context, machine, *program, code, hsa=hsa, timeout=120).stdout)
            for hsa in ("system", "aqlrt")
        )
        unasked = names - {label.split()[-1] for label in ours}
        expect(not unasked, f"the program does not ask for {sorted(unasked)}")
        comparison.add(machine, theirs, ours)
    comparison.finish()
    print(
        f"ROCr {rocr.version}: all {len(names)} attributes of {len(enums)} enums agree, or differ as listed"
    )


def run(context: Context) -> None:
    compare(context, pinned())
    if context.long:
        compare(context, current())

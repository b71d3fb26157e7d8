"""Our HSA library has ROCr's exports and the headers' constants and layouts, and nothing is left untested.

ROCr 6.3.3 is the version that can be pinned. A long run adds 7.2, and with it what only that one's headers have.
`AQLRT_ROCR_HEADERS` may name a folder with a still newer `hsa/hsa.h`, against which everything is then checked.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from . import context as tools
from .abi import c_number, facts
from .context import PROGRAMS, ROOT, Context, expect, llvm
from .rocr_versions import Rocr, current, pinned

ADDED_BY_7_2 = {
    "hsa_amd_ais_file_read",
    "hsa_amd_ais_file_write",
    "hsa_amd_memory_get_preferred_copy_engine",
    "hsa_amd_portable_export_dmabuf_v2",
    "hsa_amd_signal_wait_all",
    "hsa_ext_sampler_create_v2",
}
# What HIP's development branch imports besides.
ADDED_LATER = {
    "hsa_amd_counted_queue_acquire",
    "hsa_amd_counted_queue_release",
    "hsa_amd_external_semaphore_handle_close",
    "hsa_amd_external_semaphore_handle_open",
    "hsa_amd_image_create_v2",
    "hsa_amd_interop_map_buffer_with_size",
    "hsa_amd_memory_async_batch_copy",
    "hsa_amd_queue_create",
    "hsa_amd_queue_signal_external_semaphore",
    "hsa_amd_queue_wait_external_semaphore",
    "hsa_amd_svm_discard_batch_async",
    "hsa_amd_vmem_export_fabric_handle",
    "hsa_amd_vmem_import_fabric_handle",
    "hsa_ext_image_create_v2",
    "hsa_ext_image_data_get_info_v2",
    "hsa_ext_image_destroy_v2",
    "hsa_ext_image_mipmap_array_get_level",
}
# The names in our source that 7.2's headers lack, and then those that only 6.3.3's lack.
NAMED_LATER = (
    r"hsa_amd_memory_copy_op_t|HSA_AMD_MEMORY_COPY_OP_|FABRIC_HANDLES|HSA_QUEUE_INFO_"
    r"|XNACK_DISABLED|queue_create_desc_t|compute_queue_params_t|QUEUE_ENGINE|QUEUE_CREATE_DESC"
    r"|QUEUE_INFO_(PREFETCH|PROPERTIES|VM_FAULT)"
    r"|AGENT_INFO_(PM4_EMULATION|[CL]UID|HAS_EXPERT|KERNEL_|CLUSTER_|MAX_DATA_PREFETCH|HOST_ALLOC)"
)
NAMED_BY_7_2 = (
    r"INTERFACE_VERSION_MINOR|SCRATCH_LIMIT|CLOCK_COUNTERS|clock_counters_t|DMABUF_MAPPING|UNCACHED_FLAG"
    r"|SHUTDOWN_EVENT|LOG_FLAG_SDMA|ERROR_NOT_SUPPORTED|registered|HSA_VMEM|RESERVED_ADDR|NO_REGISTER"
    r"|(AMD_EXT|IMAGE)_API_TABLE_STEP"
)
C_RUNTIME = {"libc.so.6", "libm.so.6", "libgcc_s.so.1", "ld-linux-x86-64.so.2"}
HEADERS = ("stddef.h", "hsa/hsa_ext_amd.h", "hsa/hsa_ven_amd_loader.h", "hsa/hsa_api_trace_version.h")


def symbols(file: Path, which: str) -> set[str]:
    return set(
        tools.run(llvm() / "llvm-nm", "--dynamic", which, "--format=just-symbols", file).stdout.split()
    )


def unversioned(names: set[str]) -> set[str]:
    return {name.split("@")[0] for name in names}


def check_exports(library: Path, rocr: Rocr, count: int, added: set[str]) -> set[str]:
    theirs = symbols(rocr.library, "--defined-only") - {"ROCR_1@@ROCR_1"}
    expect(len(theirs) == count, f"ROCr {rocr.version} has {len(theirs)} exports")
    wanted, ours = theirs | {f"{name}@@ROCR_1" for name in added}, symbols(library, "--defined-only")
    expect(ours == wanted, f"missing: {sorted(wanted - ours)}; extra: {sorted(ours - wanted)}")
    dynamic = tools.run(llvm() / "llvm-readelf", "--dynamic", library).stdout
    expect("soname: [libhsa-runtime64.so.1]" in dynamic, f"the soname is wrong:\n{dynamic}")
    needed = set(re.findall(r"Shared library: \[(.*)\]", dynamic))
    expect(needed <= C_RUNTIME, f"the library needs {sorted(needed - C_RUNTIME)}")
    print(f"{len(ours)} exports under ROCR_1, with all {count} of ROCr {rocr.version}")
    return unversioned(ours)


def claims(source: str) -> Iterator[str]:
    """Each layout, and each number that stands beside a C name: in a constant, a table or a list."""
    yield from facts(source)
    for name, value in re.findall(r"\b(HSA_[A-Z0-9_]+)(?:: \w+)? = (\d\w*)", source):
        yield f"(long)({name}) == {c_number(value)}"


def check_constants(context: Context, headers: Path, version: str, left_out: str) -> None:
    found = {claim for path in (ROOT / "hsa/src").rglob("*.rs") for claim in claims(path.read_text())}
    expect(len(found) > 300, f"only {len(found)} facts were found in hsa/; has its notation changed?")
    found = {claim for claim in found if not re.search(left_out, claim)}
    lines = [f"#include <{header}>" for header in HEADERS]
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in sorted(found)]
    program = context.work / "abi.c"
    program.write_text("\n".join(lines))
    tools.run(llvm() / "clang", "-fsyntax-only", "-ferror-limit=0", f"-I{headers}", program)
    print(f"{len(found)} constants, sizes and offsets agree with the headers of {version}")


def check_coverage(context: Context, exports: set[str]) -> None:
    absent = set(re.findall(r"\bhsa_\w+", (ROOT / "hsa/src/absent.rs").read_text()))
    section = (ROOT / "docs/hsa.md").read_text().split("## What is not offered")[1].split("\n## ")[0]
    patterns = [name.replace("*", r"\w+") for name in re.findall(r"`(hsa_[\w*]+)`", section)]
    listed = {name for name in exports if any(re.fullmatch(pattern, name) for pattern in patterns)}
    expect(listed == absent, f"docs/hsa.md and the library disagree on whether {listed ^ absent} are offered")
    called = set()
    for source in ("conformance/main.c", "hsa_images.c", "hsa_promises.c"):
        program = Path(pinned().build(context, PROGRAMS / source)[-1])
        # They look up the newer functions by name, since they also run on ROCr 6.3.3.
        looked_up = set(map(bytes.decode, re.findall(rb"(?<=\0)hsa_\w+(?=\0)", program.read_bytes())))
        called |= unversioned(symbols(program, "--undefined-only")) | looked_up & (ADDED_BY_7_2 | ADDED_LATER)
    # This one is data, which the scenario `listed_code` reads.
    exports = exports - {"_amdgpu_r_debug"}
    uncalled = exports - absent - called
    expect(not uncalled, f"no program of the judges calls {sorted(uncalled)}")
    print(f"{len(exports - absent)} functions are implemented, and each is called")


def run(context: Context) -> None:
    library = context.built / "libhsa_runtime64.so"
    exports = check_exports(library, pinned(), 255, ADDED_BY_7_2 | ADDED_LATER)
    check_constants(context, pinned().headers, "6.3.3", f"{NAMED_BY_7_2}|{NAMED_LATER}")
    if context.long:
        check_exports(library, current(), 261, ADDED_LATER)
        check_constants(context, current().headers, "7.2", NAMED_LATER)
    if headers := os.environ.get("AQLRT_ROCR_HEADERS"):
        # These say which version our library has, and so are right to be older.
        check_constants(
            context,
            Path(headers),
            headers,
            r"VERSION_MINOR\) == 15|EXT_API_TABLE_STEP|sizeof\(hsa_amd_pointer_info_t",
        )
    check_coverage(context, exports)

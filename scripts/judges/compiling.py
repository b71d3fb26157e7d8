"""`aqlrt run` compiles each language with clang and lld alone, and with ROCm's headers and device libraries."""

import json
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from . import context as tools
from .command import inspect
from .context import PROGRAMS, Argument, Context, expect
from .hsa_offload import LLVM_19

SOURCES = PROGRAMS / "compiling"
Environment = Mapping[str, str]


def isolated(context: Context) -> dict[str, str]:
    """With a cache of the judge's own, and without ROCm."""
    return {"AQLRT_CACHE_DIR": str(context.work / "cache"), "AQLRT_NO_ROCM": "1"}


def aqlrt_run(
    context: Context, target: str, *arguments: Argument, env: Environment | None = None, check: bool = True
) -> subprocess.CompletedProcess[str]:
    usual = {"AQLRT_EMULATE": target, **isolated(context)}
    return tools.run(context.aqlrt, "run", *arguments, env={**usual, **(env or {})}, check=check)


def python_with_numpy() -> Path:
    return tools.virtual_environment("numpy-and-hub", "numpy", "huggingface_hub", "safetensors") / "python"


def with_libraries() -> dict[str, str]:
    return {"AQLRT_NO_ROCM": "0", "HIP_DEVICE_LIB_PATH": str(tools.device_libraries())}


def clang_19() -> dict[str, str]:
    """It mangles OpenCL C's built-in functions as those device libraries do, which clang 22 does not."""
    root = tools.debian("bookworm", *LLVM_19)
    libraries = str(root / "usr/lib/x86_64-linux-gnu")
    return {"AQLRT_CLANG": str(root / "usr/lib/llvm-19/bin/clang"), "LD_LIBRARY_PATH": libraries}


def with_headers() -> dict[str, str]:
    return {**with_libraries(), "HIP_PATH": str(tools.debian("sid", "libamdhip64-dev") / "usr")}


def check_hip(context: Context, target: str, env: Environment, *options: str) -> None:
    is_wide = target.startswith("gfx9") or "--flag=-mwavefrontsize64" in options
    lanes = 64 if is_wide and "-DAS_CUDA" not in options else 32

    def run_kernel(*arguments: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        source = SOURCES / "features.hip"
        language = "cuda" if "-DAS_CUDA" in options else "hip"
        all_options = [f"-DLANES={lanes}", f"-x{language}", *options]
        return aqlrt_run(context, target, source, *arguments, *all_options, env=env, check=check)

    where = f"on {target} with {options} and {env}"
    result = run_kernel("features", "--groups=3,2", "--group=128", "--lds=512", "out:8", "out:1", "1")
    wanted = f"{sum(range(768))} 127 -127 31 {-2 * 768} {768 % 100} 9 1\n192.0\n"
    expect((result.stdout, result.stderr) == (wanted, ""), f"{where}: {result.stdout}{result.stderr}")

    names = ["a", "a string of more than the 56 bytes that one packet can carry"]
    lines = [f"{item}: {names[item % 2]}| 0.50|-7  |z|{1 << 40}|%|  ff" for item in range(130)]
    printed = run_kernel("print", "--group=130", "0.5").stdout
    expect(sorted(printed.splitlines()) == sorted(lines), f"printf {where}: {printed[:300]}")

    refusal = run_kernel("refuse", "--group=70", "66", check=False).stderr
    failed = (
        r"features.hip:\d+: void refuse\(int\): Device-side assertion `\(int\)threadIdx.x < limit' failed"
    )
    expect(re.search(failed, refusal) and "trapped" in refusal, f"assert {where}: {refusal}")


def check_heap(context: Context, target: str) -> None:
    arguments: list[Argument] = [
        SOURCES / "features.hip",
        "allocate",
        "--items=3",
        "out:3",
        "-DLANES=warpSize",
        "-DHEAP",
    ]
    printed = aqlrt_run(context, target, *arguments, env=with_libraries()).stdout
    expect(printed == "24.0 25.0 26.0\n", f"new and tgamma on {target}: {printed}")


def check_opencl(context: Context, target: str, env: Environment, *options: str) -> None:
    source = SOURCES / "features.cl"
    launch = [
        "features",
        "--items=200",
        "--group=64",
        "--offset=7",
        "out:200x48",
        "out:4",
        "local:256",
        *options,
    ]
    ours = aqlrt_run(context, target, source, *launch, env=env).stdout.split()
    theirs = aqlrt_run(context, target, source, *launch, "-DONLY_ROCM", env=with_libraries() | clang_19())
    pairs = enumerate(zip(ours, theirs.stdout.split(), strict=True))
    wrong = [(divmod(index, 48), a, b) for index, (a, b) in pairs if a != b]
    expect(not wrong, f"OpenCL C on {target} with {env} differs from the device libraries: {wrong[:9]}")
    printed = aqlrt_run(context, target, source, "print", "--items=2", "0.5", *options, env=env).stdout
    expect(sorted(printed.splitlines()) == ["0: words 0.50 3,-4", "1: words 0.50 3,-4"], f"printf: {printed}")

    swap = context.work / "swap.cl"
    swap.write_text(
        "kernel void swap(global int *x) { local int pair[2]; size_t i = get_local_id(0);\n"
        "pair[i] = x[i]; barrier(CLK_LOCAL_MEM_FENCE); x[i] = pair[1 - i]; }\n"
    )
    result = aqlrt_run(context, target, swap, "swap", "--group=2", "inout:3,4", *options, env=env)
    expect((result.stdout, result.stderr) == ("4 3\n", ""), f"a local array: {result.stdout}{result.stderr}")


def check_c_and_assembly(context: Context, target: str, env: Environment) -> None:
    result = aqlrt_run(context, target, SOURCES / "features.c", "print", "1e22", "1", env=env)
    expect(result.stdout == "0: -0.852201\n", f"C on {target}: {result.stdout}")
    refusal = aqlrt_run(
        context, target, SOURCES / "features.c", "print", "0", "0", env=env, check=False
    ).stderr
    expect("`item < limit' failed" in refusal and ", at " in refusal, f"C's assert on {target}: {refusal}")
    bare = tools.ROOT / "cli/tests/kernels/bare.s"
    printed = aqlrt_run(context, "gfx1030", bare, "store", "u8:0", "out:u32:1", "u32:77", env=env).stdout
    expect(printed == "77\n", f"assembly: {printed}")


def check_mistakes(context: Context, target: str) -> None:
    def refusal(name: str, text: str, *arguments: str, env: Environment | None = None) -> str:
        (context.work / name).write_text(text)
        result = aqlrt_run(context, target, context.work / name, "k", *arguments, env=env, check=False)
        expect(result.returncode == 1, f"{text} gives {result.returncode}: {result.stderr}")
        return result.stderr

    forever = "struct S { __device__ S() { for (volatile int i = 1; i;) {} } };\n__device__ S s;\n"
    allow = ["--flag=-fgpu-allow-device-init", "--timeout=0.3"]
    for message, wanted in (
        (refusal("a b$#.hip", "\n__global__ void k() { oops; }"), "a b$#.hip:2:23: error: use of undeclared"),
        (refusal("k.cu", "__global__ void k(int *x) {\n x[1] = 0; }", "out:1"), "k.cu:2: out-of-bounds"),
        (refusal("k.hip", "__global__ void k(float *x) {}", "out:i32:1"), "float*, got i32; give it as f32"),
        (refusal("k.cl", "kernel void k(global float *x) { *x = tgamma(*x); }"), "rocm-device-libs"),
        (refusal("k.hip", forever + "__global__ void k() {}", *allow), "constructors"),
        (refusal("k.c", "int x;", env={"PATH": "", "AQLRT_CLANG": ""}), "sudo apt install clang-19 lld-19"),
    ):
        expect(wanted in message, f"{message} lacks {wanted}")


def check_cache(context: Context, target: str) -> None:
    """Each change must show, and a wrapper of clang counts the compilations."""
    folder, log = context.work / "with space", context.work / "calls"
    for name in ("first", "second"):
        (folder / name).mkdir(parents=True)
    wrapper = folder / "clang"
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> {log}\nexec {tools.llvm()}/clang "$@"\n')
    wrapper.chmod(0o755)
    (folder / "k.hip").write_text("#include <value.h>\n__global__ void k(int *x) { *x = VALUE + N + T; }\n")

    def step(wanted: int, compiles: int, n: int = 0, **env: str) -> None:
        log.write_text("")
        options = [f"-I{folder}/first", f"-I{folder}/second", f"-DN={n}", "-DT"]
        env["AQLRT_CLANG"] = str(wrapper)
        printed = aqlrt_run(context, target, folder / "k.hip", "k", "out:1", *options, env=env).stdout
        got = (int(printed), log.read_text().count(" -c "))
        expect(got == (wanted, compiles), f"the result and compilations are {got}, not {wanted, compiles}")

    (folder / "second/value.h").write_text("#define VALUE 10\n")
    step(11, 1)
    step(11, 0)
    step(13, 1, n=2)
    (folder / "second/value.h").write_text("#define VALUE 20\n")
    step(21, 1)
    (folder / "first/value.h").write_text("#ifndef VALUE\n#define VALUE 30\n#endif\n")
    step(31, 1)
    step(41, 1, CCC_OVERRIDE_OPTIONS="# +-DVALUE=40")
    step(31, 0)


def compiled(context: Context, target: str, source: Path, folder: Path, *options: str) -> Path:
    """A source's code object, cut from the one entry that it leaves in an empty cache."""
    cache = {"AQLRT_CACHE_DIR": str(folder)}
    message = aqlrt_run(context, target, source, "no such kernel", *options, env=cache, check=False).stderr
    expect("no such kernel" in message, message)
    [entry] = [path.read_bytes() for path in folder.glob("*/*/*")]
    (folder / "code").write_bytes(entry[entry.index(b"\x7fELF") :])
    return folder / "code"


def check_cost_of_debug_info(context: Context, target: str) -> None:
    """LLVM misses a few peepholes around the notes of where variables are. It must come to no more than that."""
    costs = []
    for flag in ("-g", "-g0"):
        options = ["-DLANES=warpSize", f"--flag={flag}"]
        code = compiled(context, target, SOURCES / "features.hip", context.work / f"{target}{flag}", *options)
        kernels = inspect(context, code)[0]["kernels"]
        resources = [(each["occupancy"], each["private_segment_fixed_size"]) for each in kernels]
        costs.append(
            (resources, len(tools.run(tools.llvm() / "llvm-objdump", "-d", code).stdout.splitlines()))
        )
    expect(
        costs[0][0] == costs[1][0] and costs[0][1] < 1.01 * costs[1][1],
        f"-g costs too much on {target}: {costs}",
    )


def check_inspecting(context: Context, target: str) -> None:
    """`aqlrt inspect` shows of a source what it shows of the code that `aqlrt run` makes of it."""
    source, option = SOURCES / "features.hip", "-DLANES=warpSize"
    code = compiled(context, target, source, context.work / f"{target}-inspected", option)
    env = isolated(context)
    shown = tools.run(context.aqlrt, "inspect", "--json", "--target", target, option, source, env=env).stdout
    [image] = json.loads(shown)["images"]
    expect(image["kernels"] == inspect(context, code)[0]["kernels"], f"inspect differs on {target}: {shown}")


def older_clangs(context: Context) -> list[dict[str, str]]:
    found = [clang_19()]
    for major in (18, 20, 21) if context.long else ():
        prefix = tools.conda(f"clang-{major}", f"clang-{major}", f"lld={major}")
        found.append({"AQLRT_CLANG": str(prefix / f"bin/clang-{major}")})
    return found


def run(context: Context) -> None:
    tools.llvm()
    narrow = [target for target in context.targets if not target.startswith("gfx9")]
    wide = [target for target in context.targets if target.startswith("gfx9")]
    some = list(context.targets) if context.long else wide[:1] + narrow[-1:]
    for target in some:
        check_hip(context, target, {})
        check_opencl(context, target, {})
        check_c_and_assembly(context, target, {})
    for target in some if context.long else some[:1]:
        check_hip(context, target, {}, "-DAS_CUDA")
        check_hip(context, target, with_headers(), "-DONLY_ROCM")
        check_opencl(context, target, with_libraries())
        check_cost_of_debug_info(context, target)
    for target in narrow if context.long else narrow[:1]:
        check_hip(context, target, {}, "--flag=-mwavefrontsize64")
    for target in some if context.long else ():
        check_hip(context, target, with_libraries())
        check_hip(context, target, {}, "--flag=-O0")
        check_opencl(context, target, {}, "--flag=-mwavefrontsize64")
    for env in older_clangs(context):
        newest = "gfx11" if env["AQLRT_CLANG"].endswith("18") else "gfx13"
        known = [each for each in some if each.startswith("gfx9") or each < newest]
        for target in known if context.long else known[:1]:
            check_hip(context, target, env)
            check_opencl(context, target, env)
            check_c_and_assembly(context, target, env)
    check_heap(context, some[0])
    check_mistakes(context, some[0])
    check_cache(context, some[0])
    check_inspecting(context, some[0])

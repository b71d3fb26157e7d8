"""Piglit's OpenCL kernel tests pass with aqlrt-compile's own header in place of AMD's device libraries."""

import re
import tempfile
from collections import Counter
from pathlib import Path

from . import context as tools
from .compiling import compiled
from .context import Context, Failure, expect
from .opencl import piglit
from .piglit import EXCUSED, NOT_RUN
from .piglit_cases import parse, run_case

# Without --long, every n-th test runs.
STRIDE = 90
# The functions that the manual lists as needing the device libraries.
ABSENT = (
    r"tgamma|lgamma|lgamma_r|ilogb|logb|maxmag|minmag|nan|remquo|rootn|shuffle2?|(acos|asin|atan2?|tan)pi"
)


# Tests that use images, and cases whose kernels store past the end of the buffers that they ask for.
LEFT_OUT = r"(image-.*|sampler).cl"
OVERRUNS = (
    "pyrit-wpa-psk.cl: Full|"
    r"bswap.cl: v_bswap_v.*|clz-optimizations.cl: v_.*_u16|constant-load.cl: constant load global write int"
)
# These expect NaN of copysign(-4, NaN) and fmod(3, inf), and infinity of pow(2^31, -inf). `kernel_maths` covers them.
MISTAKEN = r"builtin-float-(copysign|fmod|pow)-1.0.generated.cl: .*"


def verdict(context: Context, target: str, test: Path) -> str:
    config, cases = parse(test.read_text(errors="replace"))
    standard = "CL2.0" if int(config.get("clc_version_min", 10)) >= 20 else "CL1.2"
    flags = [
        f"-cl-std={standard}",
        "-Wno-incompatible-pointer-types",
        *config.get("build_options", "").split(),
    ]
    with tempfile.TemporaryDirectory(dir=context.work) as folder:
        try:
            code = compiled(context, target, test, Path(folder), *(f"--flag={flag}" for flag in flags))
        except Failure as failure:
            if re.search(rf"undefined hidden symbol: ({ABSENT})\(", str(failure)):
                return "need the libraries"
            print(f"{test.name}: {str(failure)[:600]}", flush=True)
            return "failed"
        for case in cases:
            name = f"{test.name}: {case.settings['name']}"
            try:
                run_case(context, target, code, case)
            except Failure as failure:
                if not any(re.fullmatch(pattern, name) for pattern in [*EXCUSED, OVERRUNS, MISTAKEN]):
                    print(f"{name}: {str(failure)[-300:]}", flush=True)
                    return "failed"
    return "passed"


def run(context: Context) -> None:
    tools.llvm()
    folders = ("tests/cl/program/execute", "generated_tests/cl")
    tests = [
        test
        for name in folders
        for test in sorted((piglit() / name).rglob("*.cl"))
        if test.name not in NOT_RUN
    ]
    tests = [test for test in tests if not re.fullmatch(LEFT_OUT, test.name)]
    target = context.targets[-1]
    verdicts = Counter(verdict(context, target, test) for test in tests[:: 1 if context.long else STRIDE])
    print(f"{target}:", ", ".join(f"{count} {word}" for word, count in verdicts.items()))
    expect(not verdicts["failed"], "some of piglit's tests failed")

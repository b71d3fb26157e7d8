"""Debian's llama.cpp gives the CPU's logits for a small real model, and ggml's operations pass its own test.

Both run on ROCr and on our HSA library. Debian builds them on ROCm 6.4.
"""

import math
import re
from pathlib import Path

from . import context as tools
from . import stacks
from .clients import LIBRARIES
from .context import Argument, Context, cached, debian, expect, virtual_environment
from .stacks import APPLICATIONS, RUNTIMES, Stack, on_runtime

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "One, two,"
TARGETS = ("gfx906", "gfx90a", "gfx1010", "gfx1032", "gfx1100")
# For each type of weights, the limit on the logits' root-mean-square error, as a share of their standard deviation.
# The two devices round the activations differently, to halves or to 8 bits.
TOLERANCES = {"F16": 0.02, "Q8_0": 0.15}
# The operations whose every case the software GPU finishes in a short time.
OPERATIONS = """
    ABS ADD_ID ARANGE ARGMAX CEIL CLAMP COL2IM_1D CONV_1D_DW CONV_2D_DW COS CROSS_ENTROPY_LOSS
    CROSS_ENTROPY_LOSS_BACK DIAG_MASK_INF DSV4_HC_COMB DSV4_HC_POST DSV4_HC_PRE DUP ELU EXP EXPM1 FLOOR
    GATED_LINEAR_ATTN GEGLU GEGLU_ERF GEGLU_QUICK GELU GELU_ERF GELU_QUICK GET_ROWS_BACK GROUP_NORM
    HARDSIGMOID HARDSWISH L2_NORM LOG MUL_MAT_ID_W4A4 MUL_MAT_ID_W4A8 MUL_MAT_W4A4 MUL_MAT_W4A8 NEG NORM
    OPT_STEP_ADAMW OPT_STEP_SGD OUT_PROD PAD_REFLECT_1D REGLU RELU REPEAT REPEAT_BACK RMS_NORM RMS_NORM_BACK
    ROLL ROUND RWKV_WKV6 RWKV_WKV7 SCALE SET SGN SIGMOID SILU SILU_BACK SIN SOFTPLUS SOFT_MAX_BACK SQR SQRT
    SSM_CONV STEP SWIGLU SWIGLU_CLAMP SWIGLU_OAI TANH TIMESTEP_EMBEDDING TRUNC
""".split()

Logits = list[list[float]]


def weights() -> Path:
    def convert(folder: Path) -> None:
        python = virtual_environment("gguf", "gguf", "huggingface_hub", "safetensors") / "python"
        tools.run(python, APPLICATIONS / "to_gguf.py", MODEL, folder, *TOLERANCES, timeout=1800)

    return cached("-".join([Path(MODEL).name, *TOLERANCES]), convert)


def parse(output: str) -> Logits:
    rows = [[float(word) for word in line.split()] for line in output.splitlines()]
    expect(len(rows) == 2 and all(rows), f"there are {len(rows)} rows of logits")
    return rows


def relative_error(found: list[float], expected: list[float]) -> float:
    mean = sum(expected) / len(expected)
    return math.dist(found, expected) / math.dist(expected, [mean] * len(expected))


def likeliest(logits: Logits) -> list[int]:
    return [row.index(max(row)) for row in logits]


def check_model(context: Context, stack: Stack, kind: str, targets: list[str]) -> None:
    program = stack.build(context, APPLICATIONS / "logits.cpp", "llama", "ggml")
    command = stack.command(program, stack.find(f"{LIBRARIES}/ggml/backends*"), weights() / f"{kind}.gguf")
    expected = parse(tools.run(*command, "CPU", PROMPT).stdout)
    for target in targets:
        for hsa, runtime in RUNTIMES.items():
            where = f"{runtime}, {target}"
            result = on_runtime(context, hsa, target, *command, "ROCm0", PROMPT, env=stacks.override(target))
            expect(
                re.search(r"offloaded (\d+)/\1 layers", result.stderr), f"on {where}, layers stay on the CPU"
            )
            found = parse(result.stdout)
            errors = list(map(relative_error, found, expected))
            right = all(error < TOLERANCES[kind] for error in errors) and likeliest(found) == likeliest(
                expected
            )
            expect(right, f"on {where}, {kind} is off by {errors}, and chooses {likeliest(found)}")
            print(f"{where}: {kind} logits are within {max(errors):.2%} of the CPU's", flush=True)


def check_operations(context: Context, stack: Stack, target: str, hsa: str) -> None:
    where = f"{RUNTIMES[hsa]}, {target}"
    program = stack.find("usr/libexec/*/ggml/test-backend-ops")
    # ggml looks for its backends in the working folder too.
    in_folder: list[Argument] = ["env", "--chdir", stack.find(f"{LIBRARIES}/ggml/backends*")]
    command = [*in_folder, *stack.command(program, "-b", "ROCm0", "-o", ",".join(OPERATIONS))]
    output = on_runtime(context, hsa, target, *command, env=stacks.override(target), timeout=3600).stdout
    passed = re.findall(r"^ +(\w+)\(.*OK", output, re.MULTILINE)
    expect(set(passed) == set(OPERATIONS), f"on {where}, no case of {set(OPERATIONS) - set(passed)} passed")
    print(f"{where}: {len(passed)} cases of {len(OPERATIONS)} operations pass", flush=True)


def run(context: Context) -> None:
    targets = stacks.chosen(context, TARGETS)
    stack = Stack(
        (debian("sid", "llama.cpp-tests", "libllama-dev", "libggml0-backend-hip", dependencies=True),)
    )
    for kind in TOLERANCES:
        check_model(context, stack, kind, targets)
    for hsa in RUNTIMES:
        check_operations(context, stack, targets[-1], hsa)

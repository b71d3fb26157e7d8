"""Triton's own HIP driver launches its kernels on HIP 7.2, on ROCr and on our HSA library."""

from . import stacks
from .clients import expect_scenarios
from .context import Context, virtual_environment
from .stacks import APPLICATIONS, RUNTIMES, on_runtime

# Triton refuses RDNA 2.
TARGETS = ("gfx90a", "gfx942", "gfx1100", "gfx1201")


def run(context: Context) -> None:
    stack, targets = stacks.rocm7(), stacks.chosen(context, TARGETS)
    python = virtual_environment("triton-3.9.0", "triton==3.9.0", "numpy") / "python"
    command = stack.command(python, APPLICATIONS / "triton_launches.py")
    env = {"TRITON_LIBHIP_PATH": str(stack.library("amdhip64")), "TRITON_CACHE_DIR": str(context.work)}
    for target in targets:
        for hsa, runtime in RUNTIMES.items():
            result = on_runtime(context, hsa, target, *command, env=env)
            expect_scenarios(result, f"{runtime}, {target}", ["softmax", "product"])

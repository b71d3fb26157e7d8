"""rocSPARSE 7.2 gives the host's results on ROCr and on our HSA library."""

from . import stacks
from .clients import expect_scenarios
from .context import Context, debian
from .stacks import APPLICATIONS, RUNTIMES, on_runtime

SCENARIOS = ["multiply_vector", "transpose", "square", "solve"]


def run(context: Context) -> None:
    stack = stacks.rocm7().plus(debian("experimental", "librocsparse1", "librocsparse-dev"))
    command = stack.command(stack.build(context, APPLICATIONS / "sparse.cpp", "rocsparse", "amdhip64"))
    for target in context.targets:
        for hsa, runtime in RUNTIMES.items():
            result = on_runtime(context, hsa, target, *command, env=stacks.override(target))
            expect_scenarios(result, f"{runtime}, {target}", SCENARIOS)

"""The Python package and CuPy pass arrays to each other with no copy, and their work stays in order."""

from . import context as tools
from . import cupy_arrays, python_binding, stacks
from .clients import emulated, expect_scenarios
from .context import PROGRAMS, Context, expect

SCENARIOS = ["to_cupy", "from_cupy", "lifetimes", "graph", "ctrl_c", "refusal"]


def run(context: Context) -> None:
    python, env = cupy_arrays.install(context)
    env |= python_binding.install_alone(context, python_binding.build_wheel(context))
    program = [*python, PROGRAMS / "python/with_cupy.py"]
    for target in stacks.chosen(context, ["gfx942", "gfx1100", "gfx1201"]):
        expect_scenarios(
            emulated(context, target, *program, "serve", env=env), f"served, {target}", SCENARIOS
        )
    target = context.targets[-1]
    env |= stacks.override(target)
    expect_scenarios(
        emulated(context, target, *program, hsa="aqlrt", env=env), f"drop-in, {target}", SCENARIOS
    )
    alone = tools.run(*program, "serve", env=env | {"AQLRT_EMULATE": target})
    expect_scenarios(alone, f"with no shim, {target}", SCENARIOS)
    late = emulated(
        context, target, *python, "-c", "import cupy, aqlrt; aqlrt.serve_hip()", env=env, check=False
    )
    expect("before `import cupy`" in late.stderr, f"a late call says {late.stderr}")

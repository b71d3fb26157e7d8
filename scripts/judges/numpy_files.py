"""`aqlrt run` reads every kind of .npy file that NumPy writes for its types, and NumPy reads what it saves."""

from . import context as tools
from .compiling import SOURCES, python_with_numpy
from .context import ROOT, Context


def run(context: Context) -> None:
    code, stride = ROOT / "cli/tests/kernels/command.bundle", "1" if context.long else "13"
    command = [python_with_numpy(), SOURCES / "npy_round_trip.py", context.aqlrt, code, context.work]
    print(tools.run(*command, stride, env={"AQLRT_EMULATE": "gfx1032"}).stdout, end="")

"""The shader core's opcode tables are what llvm-mc says."""

import sys

from . import context as tools
from .context import ROOT, Context


def run(context: Context) -> None:
    tools.llvm()
    tools.run(sys.executable, ROOT / "scripts/generate-opcodes", "--check")

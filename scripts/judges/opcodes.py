"""The shader core's opcode tables are what llvm-mc says today."""

import sys

from judges.context import ROOT, Context, llvm
from judges.context import run as run_command


def run(context: Context) -> None:
    llvm()
    run_command(sys.executable, ROOT / "scripts/generate-opcodes", "--check")

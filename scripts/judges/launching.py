"""Runs one kernel on a software GPU, through `aqlrt run`."""

import tempfile
from pathlib import Path

from . import context as tools
from .context import Context


def launch(context: Context, target: str, code: Path, kernel: str, items: int, data: bytes) -> bytes:
    """Runs one workgroup of a kernel whose only argument is a buffer, and returns what that then holds."""
    with tempfile.TemporaryDirectory(dir=context.work) as folder:
        buffer = Path(folder) / "buffer"
        buffer.write_bytes(data)
        tools.run("/tmp/shader-run/target/debug/shader-run", target, code, kernel, str(items), buffer)
        return buffer.read_bytes()

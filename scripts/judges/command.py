"""Calls to the `aqlrt` command that several judges make."""

import json
from pathlib import Path
from typing import Any

from . import context as tools
from .context import Argument, Context

Json = dict[str, Any]


def inspect(context: Context, file: Path) -> list[Json]:
    """The images of a file."""
    images: list[Json] = json.loads(tools.run(context.aqlrt, "inspect", "--json", file).stdout)["images"]
    return images


def launch(context: Context, target: str, file: Path, *arguments: Argument) -> list[list[float]]:
    """Runs a kernel on a software GPU, and gives the values of each result that is printed."""
    output = tools.run(context.aqlrt, "run", file, *arguments, env={"AQLRT_EMULATE": target}).stdout
    return [[float(word) for word in line.split()] for line in output.splitlines()]

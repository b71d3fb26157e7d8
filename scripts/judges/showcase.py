"""The showcase gives NumPy's logits for distilgpt2, and has no findings under `aqlrt check`.

Without --long the checker runs a small GPT-2 with random weights, since the real one takes many times as long there.
"""

from pathlib import Path

from . import context as tools
from .build_script import cargo, outside_folder
from .compiling import SOURCES, python_with_numpy
from .context import ROOT, Argument, Context, expect

CRATE = ROOT / "showcase"
MODEL = "distilbert/distilgpt2"
# GPT-2's tokens for these words.
PROMPT = {"Hello": 15496, " world": 995}
# The largest error of a logit, as a share of their standard deviation. The GPU sums in single precision.
TOLERANCE = 1e-3


def reference(*arguments: Argument) -> str:
    return tools.run(python_with_numpy(), SOURCES / "gpt2.py", *arguments, timeout=1800).stdout


def check(
    context: Context, command: str, target: str, model: Argument, folder: Path, count: int, repeats: int = 1
) -> None:
    """`command` is `exec` or `check`, which a finding makes fail."""
    logits, program = context.work / "logits", outside_folder(context) / "debug/gpt2"
    options: list[Argument] = ["--model", model, "--tokens", str(count), "--logits", logits]
    on_gpu: list[Argument] = [context.aqlrt, command, "--emulate", target, "--hsa", "system", "--"]
    text = tools.run(*on_gpu, program, *options, "".join(PROMPT) * repeats, timeout=7200).stdout
    rows, error = reference("compare", folder, logits, *map(str, [*PROMPT.values()] * repeats)).split()
    expect(int(rows) == count and float(error) < TOLERANCE, f"{rows} rows of logits are off by {error}")
    print(f"{command} on {target}, {folder.name}: off by {float(error):.1e} in {text[-60:]!r}", flush=True)


def run(context: Context) -> None:
    real = tools.cached("distilgpt2", lambda folder: reference("fetch", MODEL, folder))
    small = context.work / "random weights"
    small.mkdir()
    reference("invent", small)
    cargo(context, CRATE, "fmt", "--check")
    cargo(context, CRATE, "build", "--no-default-features")
    check(context, "exec", context.targets[-1], real, real, 2)
    check(context, "check", context.targets[0], small, small, 2)
    if not context.long:
        return
    for target in context.targets:
        # More positions than a group has work-items.
        check(context, "check", target, small, small, 2, repeats=140)
    cargo(context, CRATE, "clippy", "--", "-Dwarnings")
    cargo(context, CRATE, "build", "--no-default-features", "--features=hub")
    check(context, "exec", context.targets[0], MODEL, real, 12)
    check(context, "check", context.targets[-1], real, real, 2)

"""The wheel builds, and in a clean virtual environment passes its tests and agrees with its type stubs."""

import re
import shutil
import sys

from . import context as tools
from .context import ROOT, Context, expect

BINDING = ROOT / "bindings/python"


def run(context: Context) -> None:
    # Starting from the workspace's lock file and target folder saves building the same crates again.
    shutil.copy(ROOT / "Cargo.lock", BINDING)
    build = {"CARGO_TARGET_DIR": str(context.built.parent)}
    tools.run("cargo", "fmt", "--check", cwd=BINDING)
    tools.run("cargo", "clippy", "--", "-Dwarnings", cwd=BINDING, env=build)
    maturin = tools.virtual_environment("maturin", "maturin>=1.9.4,<2") / "maturin"
    options = ["--profile", context.profile, "--out", str(context.work), "--interpreter", sys.executable]
    tools.run(maturin, "build", *options, cwd=BINDING, env=build, timeout=1800)
    (wheel,) = context.work.glob("*.whl")
    expect("-cp311-abi3-" in wheel.name, f"{wheel.name} is not an abi3 wheel")

    python = context.work / "venv/bin/python"
    tools.run(sys.executable, "-m", "venv", context.work / "venv")
    tools.run(python, "-m", "pip", "install", "-q", wheel, "pytest", "mypy")
    tests = tools.run(
        python, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", BINDING / "tests", cwd=context.work
    )
    print(tests.stdout.splitlines()[-1])
    typed = [BINDING / "python/aqlrt", BINDING / "tests", BINDING / "examples/vector_add.py"]
    tools.run(python, "-m", "mypy", "--strict", *typed, cwd=context.work)
    tools.run(python, "-m", "mypy.stubtest", "aqlrt._native", cwd=context.work)

    (documented,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/bindings.md").read_text(), re.DOTALL)
    tools.run(python, "-c", documented, cwd=ROOT, env={"AQLRT_EMULATE": "gfx1201"})
    no_gpu = {"AQLRT_EMULATE": "no-driver"}
    print(tools.run(python, BINDING / "examples/vector_add.py", env=no_gpu).stdout, end="")
    # Triton's environment has NumPy and nothing of ROCm or PyTorch.
    triton = tools.virtual_environment("triton-3.9.0", "triton==3.9.0", "numpy") / "python"
    tools.run(python, "-m", "pip", "install", "-q", "--no-deps", "--target", context.work / "alone", wheel)
    for machine in ("no-driver", "gfx942"):
        env = {
            "AQLRT_EMULATE": machine,
            "PYTHONPATH": str(context.work / "alone"),
            "TRITON_CACHE_DIR": str(context.work),
        }
        print(tools.run(triton, BINDING / "examples/triton_softmax.py", env=env).stdout, end="")

"""The wheel builds, in a clean environment passes its tests and agrees with its type stubs, and runs Triton."""

import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import context as tools
from .context import PROGRAMS, ROOT, Context, expect

BINDING = ROOT / "bindings/python"
PYTEST = ("-B", "-m", "pytest", "-q", "-p", "no:cacheprovider")
TRITON_TARGETS = ("gfx942", "gfx1100", "gfx1201")


def cargo_environment(context: Context) -> dict[str, str]:
    """Starting from the workspace's lock file and target folder saves building the same crates again."""
    shutil.copy(ROOT / "Cargo.lock", BINDING)
    return {"CARGO_TARGET_DIR": str(context.built.parent)}


def build_wheel(context: Context) -> Path:
    maturin = tools.virtual_environment("maturin", "maturin>=1.9.4,<2") / "maturin"
    options = ["--profile", context.profile, "--out", str(context.work), "--interpreter", sys.executable]
    tools.run(maturin, "build", *options, cwd=BINDING, env=cargo_environment(context), timeout=1800)
    (wheel,) = context.work.glob("*.whl")
    expect("-cp311-abi3-" in wheel.name, f"{wheel.name} is not an abi3 wheel")
    return wheel


def install_alone(context: Context, wheel: Path) -> dict[str, str]:
    """The variables with which another Python that has NumPy finds the package and clang."""
    folder = context.work / "alone"
    tools.run(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, wheel)
    return {"PYTHONPATH": str(folder), **compiler(context)}


def compiler(context: Context) -> dict[str, str]:
    return {"AQLRT_CLANG": str(tools.llvm() / "clang"), "AQLRT_CACHE_DIR": str(context.work / "compiled")}


def check_package(context: Context, wheel: Path) -> None:
    python, env = context.work / "venv/bin/python", compiler(context)
    tools.run(sys.executable, "-m", "venv", context.work / "venv")
    tools.run(python, "-m", "pip", "install", "-q", wheel, "pytest", "mypy")
    print(tools.run(python, *PYTEST, BINDING / "tests", cwd=context.work, env=env).stdout.splitlines()[-1])
    typed = [BINDING / "python/aqlrt", BINDING / "examples/vector_add.py"]
    tools.run(
        python,
        "-m",
        "mypy",
        "--strict",
        "--config-file",
        BINDING / "pyproject.toml",
        *typed,
        cwd=context.work,
    )
    tools.run(
        python,
        "-m",
        "mypy.stubtest",
        "--mypy-config-file",
        BINDING / "pyproject.toml",
        "aqlrt._native",
        cwd=context.work,
    )

    documented = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    tools.run(python, "-c", "\n".join(documented), cwd=ROOT, env=env | {"AQLRT_EMULATE": "gfx1201"})
    no_gpu = {"AQLRT_EMULATE": "no-driver"}
    print(tools.run(python, BINDING / "examples/vector_add.py", env=no_gpu).stdout, end="")
    tools.run("cargo", "fmt", "--check", cwd=BINDING)


def check_triton(context: Context, wheel: Path) -> None:
    """Triton's environment has NumPy, and nothing of ROCm or PyTorch."""
    python = tools.virtual_environment("triton-3.9.0", "triton==3.9.0", "numpy") / "python"
    env = install_alone(context, wheel) | {"TRITON_CACHE_DIR": str(context.work / "triton")}
    tools.run(python, "-m", "pip", "install", "-q", "--target", env["PYTHONPATH"], "pytest")
    targets = [target for target in TRITON_TARGETS if target in context.targets] or ["gfx1100"]
    options = [f"--aqlrt-target={target}" for target in targets]
    tests = tools.run(
        python, *PYTEST, *options, PROGRAMS / "python/test_triton.py", env=env, cwd=context.work
    )
    print(f"Triton on {' '.join(targets)}: {tests.stdout.splitlines()[-1]}")
    example = tools.run(
        python, BINDING / "examples/triton_softmax.py", env=env | {"AQLRT_EMULATE": "no-driver"}
    )
    print(example.stdout, end="")


def run(context: Context) -> None:
    tools.run("cargo", "clippy", "--", "-Dwarnings", cwd=BINDING, env=cargo_environment(context))
    wheel = build_wheel(context)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda check: check(context, wheel), [check_package, check_triton]))
